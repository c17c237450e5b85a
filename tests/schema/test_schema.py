import json

import numpy as np
import pytest

import shardwright as sw
from support import assert_same, convert, from_dicts, manifest, numbered, put


def test_a_schema_survives_its_json():
    schema = sw.Schema(
        {
            "a": {"label": sw.Feature("int64", classes=["cat", "é"]), "x": sw.Feature(np.float32, (None, 3), min=0)},
            "image": sw.Feature("uint8", (None, None, 3), kind="image", optional=True),
            "name": sw.Feature(str, allowed=["x"], provenance=True),
        }
    )
    schema.save("schema.json")
    assert sw.Schema.load("schema.json") == schema
    assert list(schema) == ["a/label", "a/x", "image", "name"]


def test_infer_sees_every_record():
    schema = sw.Schema.infer([{"n": 1, "boxes": []}] * 5 + [{"n": 0.5, "boxes": [[1, 2]], "late": "x"}])
    assert schema == {
        "n": sw.Feature("float64"),
        "boxes": sw.Feature("int64", (None, 2)),
        "late": sw.Feature("text", optional=True),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_loads_as_editors_save_it(encoding):
    put("schema.json", '{"features":\r\n {"é": {"dtype": "int8"}}}\r\n'.encode(encoding))
    assert sw.Schema.load("schema.json") == {"é": sw.Feature("int8")}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"dtype": "flaot32"}', "feature 'x'.*Did you mean 'float32'"),
        ('{"dtype": "int8", "alowed": [1]}', "Did you mean 'allowed'"),
        ('{"dtype": "int8", "min": "0"}', "'min' must be a number"),
        ('{"dtype": "int8", "min": 2, "max": 1}', "above 'max'"),
        ('{"dtype": "int8", "max_missing": 5}', "share from 0 to 1"),
        ('{"dtype": "int8", "finite": "yes"}', "true or false"),
        ('{"dtype": "int8", "shape": [-1]}', "null or None for any size"),
        ('{"dtype": "int8", "shape": 3}', "list of sizes"),
        ('{"dtype": "text", "allowed": "abc"}', "must be a list"),
        ('{"dtype": "float64", "encoding": "float_list"}', "cannot hold float64"),
        ('{"dtype": "int8", "min": 0, "min": 1}', "'min' stands twice"),
        ('{"dtype": "int8",}', "line 1, column"),
        ('{"dtype": "int64", "kind": "boxes"}', "needs float32"),
        ('{"dtype": "float32", "shape": [5, 4], "kind": "points"}', "x, y, visibility"),
        ('{"dtype": "int8", "shape": [4, 4], "kind": "volume"}', "depth, height, width"),
        ('{"dtype": "int8", "shape": [4, null], "kind": "signal"}', "length, channels"),
        ('{"dtype": "text", "shape": [4], "kind": "signal"}', "needs numbers"),
        ('{"dtype": "int8", "shape": [4, 4], "kind": "image", "channels_first": true}', "channels, height, width"),
        ('{"dtype": "int8", "shape": [3, 4, 4], "channels_first": true}', "no 'channels_first'"),
        ('"int8"', "expected an object"),
        ("{}", "'dtype' is missing"),
    ],
)
def test_a_typo_is_named(entry, message):
    put("schema.json", f'{{"features": {{"x": {entry}}}}}')
    with pytest.raises(sw.UsageError, match=f"schema.json.*{message}"):
        sw.Schema.load("schema.json")


@pytest.mark.parametrize("name", ["_mask", "a__length", "a__shape", "a__present"])
def test_reserved_names_are_refused(name):
    with pytest.raises(sw.UsageError, match="reserved"):
        from_dicts([{name: 1}])


def test_unknown_manifest_keys_are_ignored():
    numbered(3)
    document = manifest()
    for part in (document, document["shards"][0], document["writes"][0], document["schema"]["features"]["id"]):
        part["later"] = 1
    put("out/manifest.json", json.dumps(document))
    assert len(sw.open("out")) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 99', "format version is 99"),
        ('"int64_list"', '"zstd"', "Unknown encoding 'zstd'"),
        ('"records": 3', '"records": "3"', "damaged"),
        ('"shards": [', '"shards": [[', "damaged"),
        ('"generation"', '"generatoin"', "'generation' is missing"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_an_error(old, new, message):
    numbered(3)
    put("out/manifest.json", json.dumps(manifest()).replace(old, new))
    with pytest.raises(sw.DataError, match=message):
        sw.open("out")


@pytest.mark.parametrize(
    ("feature", "version"),
    [
        (sw.Feature("uint8", (4, 5, 3), kind="image"), 1),
        (sw.Feature("uint8", (3, 4, 5), kind="image", channels_first=True), 2),
        (sw.Feature("uint8", (4, 5), kind="mask"), 2),
        (sw.Feature("int16", (4, 5, 3), kind="volume"), 2),
        (sw.Feature("float32", (2, 4, 5, 6), kind="volume", channels_first=True), 2),
        (sw.Feature("uint8", (None, 5, 6, 1), kind="volume_mask"), 2),
        (sw.Feature("float32", (None, 2), kind="signal"), 2),
        (sw.Feature("int64", (None,), kind="signal_mask"), 2),
        (sw.Feature(kind="boxes"), 2),
        (sw.Feature("float32", (None, 17, 3), kind="points"), 2),
    ],
    ids=repr,
)
def test_a_kind_is_stored_with_its_values_in_the_oldest_version_that_has_it(feature, version):
    shape = [size or 2 for size in feature.shape]
    value = np.arange(np.prod(shape)).reshape(shape).astype(feature.dtype)
    convert(sw.Records([{"x": value, "n": 1}]), schema=sw.Schema({"x": feature}, partial=True))
    data = sw.open("out")
    assert manifest()["format_version"] == version
    assert data.schema["x"].describe() == feature.describe()
    assert_same(data[0]["x"], value)


def test_boxes_and_points_need_only_their_kind():
    put("schema.json", '{"features": {"a": {"kind": "boxes"}, "b": {"kind": "points"}}}')
    described = [feature.describe() for feature in sw.Schema.load("schema.json").values()]
    assert described == ["float32[?, 4] boxes", "float32[?, 2] points"]


@pytest.mark.parametrize(
    ("kind", "shape", "first"),
    [("volume", (2, 3, 4, 5), True), ("volume", (2, 3, 4, 5), False), ("signal", (9, 6), False)],
)
def test_statistics_go_by_the_declared_channels(kind, shape, first):
    value = np.random.default_rng(0).normal(size=shape)
    feature = sw.Feature("float64", shape, kind=kind, channels_first=first)
    from_dicts([{"x": value}], schema={"x": feature})
    means = [channel["mean"] for channel in manifest()["statistics"]["train"]["x"]["channels"]]
    np.testing.assert_allclose(means, [plane.mean() for plane in np.moveaxis(value, 0 if first else -1, 0)])
