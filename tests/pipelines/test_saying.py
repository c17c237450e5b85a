"""The options with which a user says what the splits, the shapes and the classes are, and what is said back."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import (
    advised,
    asked,
    assert_same,
    cli,
    column,
    convert,
    from_dicts,
    ids,
    noise,
    put,
    stored,
    tree,
    write_h5,
)

FACES = (
    "emotion,pixels,Usage\n0,70 80 82 1,Training\n1,5 6 7 255,PublicTest\n0,0 0 0 9,Training\n2,1 2 3 4,PrivateTest\n"
)


def test_a_conversion_ends_by_saying_how_it_read_the_source():
    records = [{"id": i, **dict.fromkeys("abcde", 0.5), "kind": "xy"[i % 2], "gap": i or None} for i in range(10)]
    schema = sw.Schema({"kind": sw.Feature("int64", classes=["x", "y"])}, partial=True)
    result = convert(sw.Records(records), schema=schema, splits="train=0.8,val=0.2", stratify=True)
    assert result.reading.splitlines() == [
        "One record is one of the given dicts, with:",
        "  id       int64",
        "  a ... e  5 features, each float64",
        "  kind     int64 label of 2 classes: x, y",
        "  gap      int64, with gaps",
        "Splits: train, val (drawn with seed 0, stratified by kind).",
    ]


def test_a_column_of_splits_is_taken_unless_it_is_to_be_pooled():
    command = ["convert", "table", put("a.csv", FACES), "--strict"]
    said = cli(*command, "-o", "out").stderr
    assert sw.open("out").splits == {"Training": 2, "PrivateTest": 1, "PublicTest": 1}
    assert column(sw.open("out", "PublicTest"), "emotion") == [1]
    assert sw.validate("out", against_source=True).ok
    cli(*command, "-o", "pooled", *advised(said, "--no-own-splits"))
    assert sw.open("pooled").splits == {"train": 4}
    assert convert(sw.Table("a.csv"), "own", own_splits=True).splits == sw.open("out").splits


def test_a_column_that_is_only_named_like_a_split_is_a_feature():
    assert convert(sw.Records([{"mode": mode} for mode in ("train", "bus", "car")])).splits == {"train": 3}


@pytest.mark.parametrize(
    ("values", "splits"),
    [([2, 0, 2], {"0": 1, "2": 2}), (["public test", " train", "train"], {"train": 2, "public_test": 1})],
)
def test_values_become_the_names_of_splits(values, splits):
    assert convert(sw.Records([{"s": value} for value in values]), split_column="s").splits == splits


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["train", None], "record 1: feature 's' has no value"),
        (["train", "Train"], "too alike"),
        (["train", ""], "1 to 64 letters"),
        (range(101), "1 to 100 distinct values"),
    ],
)
def test_values_that_name_no_split_are_refused(values, message):
    with pytest.raises(sw.DataError, match=message):
        convert(sw.Records([{"s": value} for value in values]), split_column="s")


def test_own_splits_of_a_source_that_has_none_are_refused():
    with pytest.raises(sw.UsageError, match="finds no train, val or test"):
        convert(sw.Records([{"id": 1}]), own_splits=True)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ordered_splits_are_consecutive_ranges(is_shuffled):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(100)))
    convert(source, splits="train=0.7,val=0.2,test=0.1", ordered=True, shards=3, shuffle=is_shuffled)
    found = [sorted(ids(split=split)) for split in ("train", "val", "test")]
    assert found == [list(range(70)), list(range(70, 90)), list(range(90, 100))]
    assert sw.validate("out", against_source=True).ok


def test_text_of_pixels_becomes_an_array_and_takes_appends():
    command = ["convert", "table", put("a.csv", FACES), "-o", "out", "--no-own-splits", "--reshape", "pixels=2x2x1"]
    cli(*command, "--cast", "pixels=uint8")
    cli(*command, "--append", "--again")
    for index in (1, 5):
        assert_same(sw.open("out")[index]["pixels"], np.uint8([5, 6, 7, 255]).reshape(2, 2, 1))
    assert sw.validate("out", against_source=True).ok


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.integers(-999, 999) | st.floats(allow_nan=False), min_size=2, max_size=2), min_size=1, max_size=4
    ),
    st.sampled_from([" ", ", ", ";", "\t"]),
    st.sampled_from(["{}", "[{}]", " ({}) "]),
)
def test_numbers_in_text_print_back_as_they_were_written(rows, separator, frame):
    records = [{"x": frame.format(separator.join(map(repr, row)))} for row in rows]
    data = from_dicts(records, reshape={"x": (1, 2)}, overwrite=True)
    assert [[float(str(value)) for value in record["x"][0]] for record in data] == rows


def test_a_declared_float64_is_not_read_by_way_of_float32():
    data = from_dicts([{"x": "0.1 2"}], reshape=["x=2"], schema={"x": sw.Feature("float64", (2,))})
    assert_same(data[0]["x"], np.array([0.1, 2]))


def test_arrays_are_reshaped_in_c_order_and_one_size_may_be_left_open():
    flat = noise(5, 24)
    data = stored(sw.HDF5(write_h5("a.h5", x=flat)), reshape={"x": "-1x4x3"})
    assert data.schema["x"].shape == (2, 4, 3)
    assert_same(data[4]["x"], flat[4].reshape(2, 4, 3))
    ragged = from_dicts([{"x": [1, 2, 3, 4]}, {"x": None}, {"x": [5, 6]}], "ragged", reshape={"x": (-1, 2)})
    assert column(ragged, "x") == [[[1, 2], [3, 4]], None, [[5, 6]]]


def test_a_partial_schema_makes_a_reshaped_array_an_image():
    schema = sw.Schema({"x": sw.Feature("uint8", (2, 2, 1), kind="image")}, partial=True)
    data = from_dicts([{"id": 0, "x": "1 2 3 4"}], reshape={"x": (2, 2, 1)}, schema=schema)
    assert (list(data.schema), data.schema["x"].encoding) == (["id", "x"], "image")
    assert data[0]["x"].ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 2 3", r"its 3 values do not make the shape \[2\]"), ("1 x", "expected numbers, found 'x'")],
)
def test_a_record_that_does_not_take_the_shape_is_bad(text, message):
    records = [{"x": "1 2"}, {"x": text}]
    with pytest.raises(sw.DataError, match=f"record 1: feature 'x': {message}"):
        from_dicts(records, reshape={"x": [2]})
    assert_same(from_dicts(records, reshape={"x": [2]}, skip_bad=1)[0]["x"], np.array([1, 2]))


@pytest.mark.parametrize(
    ("shape", "message"), [("5x5", "has 24 values"), ("-1x-1", "one may be -1"), ("2by3", "sizes")]
)
def test_a_shape_that_no_record_takes_is_a_usage_error(shape, message):
    with pytest.raises(sw.UsageError, match=message):
        convert(sw.HDF5(write_h5("a.h5", x=noise(5, 24))), reshape={"x": shape})


def test_a_partial_schema_file_types_some_features_and_leaves_the_others():
    put("some.json", '{"partial": true, "features": {"zip": {"dtype": "text"}, "n": {"dtype": "uint8", "max": 9}}}')
    cli("convert", "table", put("a.csv", "id,zip,n\n1,1234,5\n"), "-o", "out", "--schema", "some.json")
    assert sw.open("out")[0] == {"id": 1, "zip": "1234", "n": 5}
    assert not sw.open("out").schema.partial
    assert sw.validate("out", schema="some.json").problems == ()
    assert sw.diff("some.json", "out").changes == sw.diff("out", "some.json").changes == ()
    assert sw.Schema.load(put("again.json", sw.Schema.load("some.json").dumps())).partial
    with pytest.raises(sw.DataError, match="expected at most 9"):
        convert(sw.Table(put("b.csv", "id,zip,n\n2,1,10\n")), schema="some.json", append=True)
    with pytest.raises(sw.DataError, match=r"has 'zip', and the source does not\. Did you mean 'zap'"):
        convert(sw.Table(put("c.csv", "zap,n\n1,1\n")), "other", schema="some.json")


def test_a_new_class_is_refused_with_advice_that_gives_it_the_next_id():
    cli("convert", "table", put("a.csv", "kind,n\ncat,0\ndog,1\n"), "--label", "kind", "-o", "out")
    command = ["convert", "table", put("b.csv", "kind,n\ndog,2\nant,3\n"), "-o", "out", "--append"]
    said = cli(*command, status=1).stderr
    assert "skip-bad" not in said
    cli(*command, *advised(said, "--new-classes"))
    from_dicts([{"kind": "bee", "n": 4}, {"kind": "cat", "n": 5}], append=True, new_classes=True)
    data = sw.open("out")
    assert data.schema["kind"].classes == ("cat", "dog", "ant", "bee")
    assert column(data, "kind") == [0, 1, 1, 2, 3, 0]


def test_writing_some_splits_again_names_the_split_that_would_go():
    command = ["convert", "hdf5", write_h5("a.h5", id=np.arange(10)), "-o", "out"]
    cli(*command, "--splits", "train=0.6,val=0.2,test=0.2")
    test, before = ids(split="test"), tree("out")
    command += ["--splits", "train=0.9,val=0.1"]
    said = cli(*command, status=2).stderr
    assert "--overwrite replaces the whole dataset, and so deletes test (2 records)" in said
    assert "Would delete test (2 records)" in cli(*command, "--overwrite", "--dry-run").stdout
    assert tree("out") == before
    assert "Replaced train (6 records), val (2 records)" in cli(*command, *advised(said, "--replace")).stdout
    assert (sw.open("out").splits, ids(split="test")) == ({"test": 2, "train": 9, "val": 1}, test)
    assert sw.validate("out", against_source=True).ok
    assert "Deleted test (2 records)" in cli(*command, "--overwrite").stdout


def test_leaving_out_most_of_a_file_is_asked_about():
    with h5py.File("a.h5", "w") as file:
        for case in range(2):
            file[f"{case}/age"] = 30 + case
            scan = file.create_dataset(f"{case}/scan", (900,), "u1", compression=32999, allow_unknown_filter=True)
            scan.id.write_direct_chunk((0,), bytes(900))
    (command,) = asked("convert", "hdf5", "a.h5", "--per-group", "*", "-o", "out").values()
    cli(*command)
    assert column(sw.open("out"), "age") == [30, 31]


def test_strict_stops_where_a_row_would_be_skipped():
    command = ["convert", "table", put("a.csv", "name,n\na,1\nb,2\nc,4\nTotal,7\n"), "-o", "out"]
    assert "--strict changes nothing" in cli(*command, "--strict", status=1).stderr
    assert not Path("out/manifest.json").exists()
    cli(*command)
    assert column(sw.open("out"), "n") == [1, 2, 4]


def test_the_advice_to_skip_bad_records_keeps_all_the_others():
    command = ["convert", "table", put("a.csv", "id,x\n0,1\n1\n2,3\n3,4\n4,5\n"), "-o", "out"]
    cli(*command, *advised(cli(*command, status=1).stderr, "--skip-bad"))
    assert ids() == [0, 2, 3, 4]


def test_the_only_warning_is_about_a_cost():
    wide = sw.Records([{f"c{i}": 1 for i in range(2000)}] * 4)
    assert "shards=1 is faster" in convert(wide, shards=2, dry_run=True).warnings[0]
    assert convert(wide, shards=1, dry_run=True).warnings == ()
