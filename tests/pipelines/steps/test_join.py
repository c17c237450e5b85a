"""join, against pandas, and on keys as people type them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.pipelines.steps import join
from support import asked, cli, column, convert, noise, put, save_image, stored, tree, write_h5


def keyed(keys):
    return sw.Records([{"id": key, "n": n} for n, key in enumerate(keys)])


def table(*keys):
    return put("t.csv", "id,row\n" + "".join(f"{key},{row}\n" for row, key in enumerate(keys)))


def rows(source, **options):
    """The table's row for each record that has one."""
    data = stored(source, overwrite=True, **options)
    return dict(zip(column(data, "n"), column(data, "row"), strict=True))


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.integers(0, 6), max_size=12), st.lists(st.integers(0, 6), max_size=6), st.booleans())
def test_the_result_is_that_of_a_merge_on_the_keys_that_the_table_has_once(ours, theirs, as_text):
    ours, theirs = [*ours, 9], [9, *theirs]
    left, right = pd.DataFrame({"id": ours}).reset_index(names="n"), pd.read_csv(table(*theirs))
    merged = left.merge(right.drop_duplicates("id", keep=False), on="id")
    source = keyed(map(str, ours) if as_text else ours).join("t.csv", on="id")
    assert rows(source, skip_bad="100%") == dict(zip(merged["n"], merged["row"], strict=True))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["7", "007", "7.0"], ["007", "7.0", "7"], {0: 2, 1: 0, 2: 1}),
        ([7, 8], ["8.0", "7.0"], {0: 1, 1: 0}),
        ([7.0, 8.0], ["8", "7"], {0: 1, 1: 0}),
        ([7, 100], ["007", "100"], {1: 1}),
        ([7, 8], ["7", "7.0", "8"], {1: 2}),
        (["1.1", "1.2", "1000"], ["1.10", "1.2", "1e3"], {1: 1}),
        ([2**53, 2**53 + 1], [2**53 + 1, 5], {1: 0}),
        (["a", "A", "a ", "", None], ["a", ""], {0: 0}),
        ([1.0, np.nan], ["1", "nan"], {0: 0}),
        (np.array(["2020-01-02", "NaT", "2020-01-01T06"], "M8[s]"), ["2020-01-01", "2020-01-02", ""], {0: 1}),
    ],
)
def test_a_key_matches_only_its_own_spelling_or_number(ours, theirs, expected):
    assert rows(keyed(ours).join(table(*theirs), on="id"), skip_bad="100%") == expected


def test_missing_and_doubled_keys_are_bad_records_and_unused_rows_are_noted():
    source = keyed([1, 2, 3, None]).join(table(1, 2, 2, 5), on="id")
    with pytest.raises(sw.DataError, match=r"(?s)t.csv has 2 rows with the id '2'.*no row with the id '3'.*skip_bad=3"):
        convert(source)
    result = convert(source, skip_bad=3)
    assert [json.loads(line)["position"] for line in Path(result.rejects).read_text().splitlines()] == [1, 2, 3]
    assert any("did not use 3 rows of t.csv" in note for note in result.notes)


def test_keys_that_may_have_been_rounded_are_asked_about():
    put("a.csv", "id,n\n1.1,0\n2.5,1\n")
    command = ["convert", "table", "a.csv", "--join", put("t.csv", "id,row\n1.10,0\n2.5,1\n"), "--on", "id"]
    name, number = asked(*command, "-o", "out", "--overwrite", "--skip-bad", 1).values()
    for answer, expected in ((name, [1]), (number, [0, 1])):
        cli(*answer)
        assert column(sw.open("out"), "row") == expected
    with pytest.raises(sw.AmbiguityError, match="lost digits"):
        convert(keyed(np.float32([2**24 + 1])).join(table(2**24), on="id"), "rounded")


def test_names_do_not_match_stems_until_a_function_makes_them():
    for name in ("a.1.png", "a.png"):
        save_image(f"in/{name}", noise(4, 4, 3))
    put("t.csv", "file,row\na,0\na.1,1\n")
    with pytest.raises(sw.DataError, match=r"The records have 'a.*png', and the table has 'a', 'a.1'"):
        convert(sw.Files("in").join("t.csv", on="key=file"), skip_bad="100%")
    stems = sw.Files("in").map(lambda record: {"file": Path(record["key"]).stem})
    data = stored(stems.join("t.csv", on="file"))
    assert dict(zip(column(data, "file"), column(data, "row"), strict=True)) == {"a": 0, "a.1": 1}


def test_images_keep_their_bytes_and_a_label_matches_by_its_name():
    for index, name in enumerate(["10", "2"]):
        save_image(f"in/{name}/{index}.jpg", noise(8, 8, 3, seed=index))
    kinds = sw.Table(put("t.csv", "label,kind\n0,zero\n1,one\n2,two\n10,ten\n"), label="kind")
    data = stored(sw.ImageFolder("in").join(kinds, on="label"), shuffle=False)
    assert [data.schema["kind"].classes[kind] for kind in column(data, "kind")] == ["two", "ten"]
    assert Path("in/2/1.jpg").read_bytes() in tree("out")["train-g1-00000.tfrecord"]


def test_a_table_that_is_read_in_stretches_gives_the_same_bytes(monkeypatch):
    order = np.random.default_rng(0).permutation(200)
    vectors = sw.HDF5(write_h5("v.h5", id=order, vector=noise(200, 50)))
    source, options = keyed(np.arange(300) % 200).join(vectors, on="id"), {"splits": "a=0.7,b=0.3", "shuffle": True}
    options["split_by"] = "none"
    convert(source, **options)
    assert all((noise(200, 50)[order == record["id"]] == record["vector"]).all() for record in sw.open("out", "a"))
    monkeypatch.setattr(join, "_HELD_BYTES", 500)
    convert(source, "small", **options)
    assert tree("small")["a-g1-00000.tfrecord"] == tree("out")["a-g1-00000.tfrecord"]


@pytest.mark.parametrize(
    ("text", "on", "message"),
    [("id,n\n1,2\n", "id", "both have n"), ("ID,x\n1,2\n", "id", "of t.csv to join on"), ("x,y\n1,2\n", "x", "'x'")],
)
def test_a_join_that_cannot_work_is_refused(text, on, message):
    with pytest.raises(sw.UsageError, match=message):
        convert(keyed([1]).join(put("t.csv", text), on=on))


def test_a_doubt_about_the_table_is_settled_by_joining_it_as_a_dataset():
    command = ["convert", "table", put("a.csv", "id,n\na,0\nb,1\n"), "--join"]
    put("t.csv", "id,age,town\na,3,Köln\nb,4,Ulm\n".encode("cp1252"))
    said = cli(*command, "t.csv", "--on", "id", "-o", "first", status=2).stderr
    assert "convert it with them first" in " ".join(said.split())
    assert "t.csv: t.csv" not in said
    cli("convert", "table", "t.csv", "--text-encoding", "cp1252", "-o", "ages")
    cli(*command, "ages", "--on", "id", "-o", "out", "--strict")
    assert column(sw.open("out"), "age") == [3, 4]
    assert sw.validate("out", against_source=True).ok
