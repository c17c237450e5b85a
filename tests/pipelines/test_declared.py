"""How a source is held to the user's schema, or to that of the dataset that it is added to."""

from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import (
    advised,
    assert_same,
    cli,
    column,
    convert,
    from_dicts,
    noise,
    put,
    tree,
    write_h5,
)


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"id": [1], "x": noise(1, 49)}, r"'x': expected shape \[50\], found shape \[49\]"),
        ({"id": [0.5], "x": noise(1, 50)}, "'id': expected a value that int64 holds"),
        ({"id": [1]}, r"x: expected uint8\[50\], found nothing"),
        ({"id": [1], "x": noise(1, 50), "y": [1]}, "y: expected nothing"),
    ],
)
def test_a_split_of_another_schema_is_refused_and_changes_nothing(datasets, message):
    convert(source(5))
    before = tree("out")
    with pytest.raises(sw.DataError, match=message):
        convert(sw.HDF5(write_h5("b.h5", **datasets)), split="test")
    assert tree("out") == before


def test_too_many_gaps_fail_the_conversion():
    with pytest.raises(sw.DataError, match=r"at most 10\.00% missing, found 50\.00%"):
        from_dicts([{"x": 1}, {}], schema=sw.Schema({"x": sw.Feature("int64", max_missing=0.1)}))
    assert not Path("out/manifest.json").exists()


def test_a_partial_schema_makes_a_reshaped_array_an_image():
    schema = sw.Schema({"x": sw.Feature("uint8", (2, 2, 1), kind="image")}, partial=True)
    data = from_dicts([{"id": 0, "x": "1 2 3 4"}], reshape={"x": (2, 2, 1)}, schema=schema)
    assert (list(data.schema), data.schema["x"].encoding) == (["id", "x"], "image")
    assert data[0]["x"].ravel().tolist() == [1, 2, 3, 4]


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


def test_a_declared_float64_is_not_read_by_way_of_float32():
    data = from_dicts([{"x": "0.1 2"}], reshape=["x=2"], schema={"x": sw.Feature("float64", (2,))})
    assert_same(data[0]["x"], np.array([0.1, 2]))
