"""A saved Preprocessing makes of a raw record what the Reader of evaluation made of the stored one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers import preprocessing
from support import ROOT, assert_same, convert, from_dicts, image_bytes, noise, put, python

GOLDEN = ROOT / "tests" / "golden" / "preprocessing-v1.json"
SCHEMA = sw.Schema(
    {
        "item": sw.Feature("bytes", optional=True),
        "seen": sw.Feature("bytes", (None,)),
        "shop": sw.Feature("int32"),
        "price": sw.Feature("float64", optional=True),
        "size": sw.Feature("float32", (2,)),
        "note": sw.Feature("text", optional=True),
        "photo": sw.Feature("uint8", (None, None, 3), kind="image"),
        "pet": sw.Feature("int64", classes=["cat", "dog"]),
    }
)
ITEM = st.sampled_from([b"", b"a", b"\xff", "é".encode()])
PIXELS = st.builds(noise, st.integers(4, 9), st.integers(4, 9), st.just(3), seed=st.integers(0, 9))
RECORD = st.fixed_dictionaries(
    {
        "item": st.none() | ITEM,
        "seen": st.lists(ITEM, max_size=4),
        "shop": st.integers(-2, 2),
        "price": st.none() | st.floats(-1e9, 1e9),
        "size": st.lists(st.floats(0, 8, width=32), min_size=2, max_size=2),
        "note": st.none() | st.text(max_size=2),
        "photo": PIXELS | PIXELS.map(image_bytes) | PIXELS.map(lambda pixels: image_bytes(pixels, "JPEG")),
        "pet": st.sampled_from(["cat", "dog", 0, 1]),
    }
)
FIRST = {"item": b"a", "seen": [b"b"], "shop": 0, "price": 1.0, "size": [1.0, 2.0], "photo": noise(4, 4, 3), "pet": 0}
STEPS = [
    T.Vocabulary(["item", "seen"], size=4),
    T.Vocabulary("shop"),
    T.Standardize(features=["price", "size"]),
    T.Standardize(features="photo"),
    T.Truncate(2, features="seen"),
    T.OneHot(features="pet"),
    T.ChannelsFirst(),
]


def reloaded(reader):
    reader.preprocessing.save("prep.json")
    return sw.Preprocessing.load("prep.json")


def evaluation(*transforms, **options):
    return sw.Reader("out", batch_size=16, training=False, transforms=transforms, **options)


def assert_same_dict(found, expected):
    assert found.keys() == expected.keys() - {"_mask"}
    for name, value in found.items():
        assert_same(value, expected[name])


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(RECORD, min_size=1, max_size=4),
    st.lists(st.sampled_from(STEPS), unique=True),
    st.sampled_from([[T.CenterCrop(4)], [T.Resize(shorter=5), T.CenterCrop(3)], [T.Resize(6)]]),
    st.booleans(),
)
def test_a_loaded_file_gives_the_reader_s_batch(records, steps, geometry, has_targets):
    raw = [FIRST, *records]
    # A conversion takes pixels or files, and not both.
    files = [one | {"photo": image_bytes(one["photo"])} if hasattr(one["photo"], "shape") else one for one in raw]
    from_dicts(files, schema=SCHEMA, overwrite=True)
    options = {"pad_value": {"price": np.nan, "note": b"\xfe"}, "pad_to": {"seen": np.int64(5)}}
    if has_targets:
        options |= {"inputs": [*SCHEMA.keys() - {"pet"}, "item__present", "seen__length"], "targets": "pet"}
    reader = evaluation(*geometry, *steps, **options)
    expected, prep = next(reader.numpy()), reloaded(reader)
    if has_targets:
        expected, labels, _ = expected
        assert_same(prep(raw, targets=True)[1], labels)
        raw = [{name: value for name, value in record.items() if name != "pet"} for record in raw]
    for each in (prep, reader.preprocessing):
        assert_same_dict(each(raw), expected)
    assert_same_dict(prep(raw[-1]), {name: values[-1] for name, values in expected.items()})


@pytest.mark.slow
def test_the_golden_file_opens_with_no_dataset_and_no_tensorflow():
    program = f"""
import json, sys, shardwright as sw
prep = sw.Preprocessing.load({str(GOLDEN)!r})
x = prep({{"item": "tea", "seen": ["jam", "new", "tea", "tea"], "shop": 7, "price": 4.0}})
assert "tensorflow" not in sys.modules
print(json.dumps({{name: value.tolist() for name, value in x.items()}}))
"""
    assert json.loads(python("-c", program)) == {"item": 2, "seen": [3, 1, 2], "shop": 3, "price": 2.0}


@pytest.mark.slow
def test_an_image_may_have_a_new_size_where_the_transforms_make_up_for_it():
    schema = sw.Schema({"image": sw.Feature("uint8", (None, None, 3), kind="image")}, partial=True)
    large = {"image": noise(20, 30, 3), "label": 1}
    from_dicts([large], schema=schema)
    expected = next(evaluation(T.Resize(4), T.Normalize()).numpy())
    from_dicts([{"image": noise(8, 8, 3), "label": 0}], schema=schema, overwrite=True)
    prep = reloaded(evaluation(T.Resize(4), T.Normalize()))
    assert_same_dict(prep([large]), expected)
    assert_same_dict(prep([{"image": large["image"]}]), {"image": expected["image"]})
    with pytest.raises(sw.DataError, match=r"need 'image' in the shape \[8, 8, 3\]"):
        reloaded(evaluation(T.Normalize()))(large)


def test_a_target_that_sets_the_size_of_an_input_cannot_be_left_out():
    schema = sw.Schema(
        {name: sw.Feature("uint8", (side, side, 3), kind="image") for name, side in [("a", 16), ("b", 8)]}
    )
    record = {"a": noise(16, 16, 3), "b": noise(8, 8, 3)}
    from_dicts([record], schema=schema)
    assert_same(
        reloaded(evaluation(T.CenterCrop(4), inputs="b", targets="a"))({"b": record["b"]}), record["b"][2:6, 2:6]
    )
    prep = reloaded(evaluation(T.CenterCrop(4), inputs="a", targets="b"))
    assert_same(prep(record), record["a"][4:12, 4:12])
    with pytest.raises(sw.DataError, match="need 'b'"):
        prep({"a": record["a"]})


def test_a_table_s_vector_may_come_as_its_columns():
    convert(sw.Table(put("a.csv", "x1,x2,y\n20,1.5,0.5\n40,2.5,1.5\n"), features={"x": "x*", "y": "y"}))
    prep = reloaded(evaluation(T.Standardize(), inputs=("x",), targets="y"))
    shutil.rmtree("out")
    assert [x.tolist() for x in prep({"x1": 50, "x2": 2.0})] == [[2, 0]]


@pytest.mark.parametrize(
    ("raw", "error", "message"),
    [
        ([{"x": 1, "seen": []}, {"seen": []}], sw.DataError, "Record 1: feature 'x'"),
        ({"x": "one", "seen": []}, sw.DataError, "Record 0: feature 'x'"),
        ({"x": 1.5, "seen": []}, sw.DataError, "Record 0: feature 'x'"),
        ({"x": 1, "seen": ["a"] * 3}, sw.DataError, "Record 0: feature 'seen'.*padding"),
        ({"x": 1, "sene": []}, sw.UsageError, "Did you mean 'seen'"),
        ([], sw.UsageError, "at least one"),
        ([[1]], sw.UsageError, "is a dict"),
    ],
)
def test_a_bad_record_is_named_with_its_fault(raw, error, message):
    from_dicts([{"x": 1, "seen": ["a", "b"]}, {"x": 2, "seen": ["a"]}])
    with pytest.raises(error, match=message):
        evaluation(T.Vocabulary("seen"), inputs=["x", "seen"]).preprocessing(raw)


def test_a_gap_that_the_model_has_never_seen_is_refused():
    from_dicts([{"x": 1.0}], schema=sw.Schema({"x": sw.Feature("float32", optional=True)}))
    with pytest.raises(sw.DataError, match="Record 1: feature 'x'"):
        reloaded(evaluation(inputs="x"))([{"x": 0.123456789}, {}])
    assert reloaded(evaluation(inputs="x", pad_value={"x": -1}))([{}]).tolist() == [-1]


def test_neither_a_function_nor_a_random_transform_is_saved():
    def mine(record, seed):
        return record

    from_dicts([{"word": "a", "image": noise(9, 9, 3)}])
    for transform, message in [(mine, "mine is code of your own"), (T.RandomFlip(), "is random")]:
        prep = evaluation(transform, T.Vocabulary("word")).preprocessing
        assert prep.vocabulary_size("word") == 3
        with pytest.raises(sw.UsageError, match=message):
            prep.save("prep.json")
    assert not Path("prep.json").exists()


def edited(**changes):
    """The golden file with other entries, and their checksum."""
    document = json.loads(GOLDEN.read_text()) | changes
    content = {key: value for key, value in document.items() if key not in ("format", "format_version", "sha256")}
    return json.dumps(document | {"sha256": preprocessing._digest(content)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GOLDEN.read_text()[:-20], "damaged, or is no JSON"),
        (lambda: b"\x80\x04\x95", "damaged, or is no JSON"),
        (lambda: "[" * 100_000, "damaged, or is no JSON"),
        (lambda: '{"format": "shardwright"}', "no file that"),
        (lambda: GOLDEN.read_text().replace("jam", "ham"), "does not match its checksum"),
        (lambda: edited(format_version=99), "Upgrade shardwright"),
        (lambda: edited(transforms=[{"name": "print", "settings": {}}]), "Unknown transform 'print'"),
        (lambda: edited(vocabularies=[]), "No one vocabulary"),
        (lambda: edited(vocabularies=[{"features": ["shop"], "type": "int64", "values": [1, 1]}]), "twice"),
        (lambda: edited(moments={}), "no mean and deviation"),
        (lambda: edited(schema=3), "cannot be used"),
    ],
)
def test_a_damaged_or_foreign_file_is_a_clear_error(make, message):
    with pytest.raises(sw.DataError, match=f"bad.json.*{message}"):
        sw.Preprocessing.load(put("bad.json", make()))


def test_a_missing_file_is_named():
    with pytest.raises(sw.UsageError, match=r"no file at .*nowhere\.json"):
        sw.Preprocessing.load("nowhere.json")
