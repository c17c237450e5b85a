"""Datasets as a source."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import (
    advised,
    asked,
    cli,
    column,
    convert,
    flip_bit,
    ids,
    image_bytes,
    manifest,
    noise,
    numbered,
    put,
    stored,
    tree,
)


def shard_bytes(out, split="train"):
    files = [Path(out, shard["path"]).read_bytes() for shard in manifest(out)["shards"] if shard["split"] == split]
    return b"".join(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data for data in files)


def pets(out, classes, size=8, count=6, **options):
    records = [
        {"image": image_bytes(noise(size, size, 3, seed=i), "JPEG"), "label": classes[i % len(classes)]}
        for i in range(count)
    ]
    schema = sw.Schema({"label": sw.Feature("int64", classes=classes)}, partial=True)
    convert(sw.Records(records, images=["image"]), out, schema=schema, **options)
    return records


def names(out, split=None):
    data = sw.open(out, split)
    return [data.schema["label"].classes[label] for label in column(data, "label")]


def test_resharding_and_recompressing_keep_splits_schema_and_every_record_s_bytes():
    pets("a", ["cat", "dog"], count=30, splits="train=0.7,val=0.3", shards=4)
    cli("convert", "dataset", "a", "-o", "b", "--shards", 3, "--compression", "gzip")
    result = convert(sw.Stored("b"), "c", shards=5)
    assert result.shards == {"train": 5, "val": 5}
    for out in ("b", "c"):
        assert manifest(out)["schema"] == manifest("a")["schema"]
        assert [shard_bytes(out, split) for split in ("train", "val")] == [shard_bytes("a"), shard_bytes("a", "val")]
        assert sw.validate(out, against_source=True).ok


def test_a_merge_matches_classes_by_name_and_takes_images_of_other_sizes():
    first, second = pets("a", ["cat", "dog"]), pets("b", ["eel", "dog"], size=12)
    data = stored(sw.Stored(["a", "b"]))
    assert data.schema["label"].classes == ("cat", "dog", "eel")
    assert data.schema["image"].shape == (None, None, 3)
    assert names("out") == [record["label"] for record in first + second]
    assert all(record["image"] in shard_bytes("out") for record in first + second)
    assert manifest()["statistics"]["train"]["label"]["classes"] == {"0": 3, "1": 6, "2": 3}
    assert sw.validate("out", against_source=True).ok


def test_a_merge_tells_how_schemas_disagree_and_its_advice_works():
    convert(sw.Records([{"id": 1, "x": np.int32(5), "v": np.zeros(2), "only": "a"}]), "a")
    convert(sw.Records([{"id": 2, "x": np.int64(1 << 40), "v": np.zeros(3)}]), "b")
    command = ["convert", "dataset", "a", "b", "-o", "out"]
    said = cli(*command, status=1).stderr
    assert "x: int32 in a, int64 in b." in said
    assert "v: float64[2] in a, float64[3] in b." in said
    assert "only: text in a, absent from b." in said
    cli(*command, *advised(said, "--cast", "--feature"), "--feature", "x")
    assert list(sw.open("out")) == [{"id": 1, "x": 5}, {"id": 2, "x": 1 << 40}]


def test_new_splits_divide_only_train_and_ask_about_a_split_that_is_there():
    numbered(40, "a", splits="train=0.5,val=0.25,test=0.25")
    assert convert(sw.Stored("a"), "b", splits="train=0.9,dev=0.1").splits == {
        "train": 18,
        "dev": 2,
        "val": 10,
        "test": 10,
    }
    assert ids("b", "test") == ids("a", "test")
    found = []
    for command in asked(
        "convert", "dataset", "a", "--splits", "train=0.9,val=0.1", "-o", "out", "--overwrite"
    ).values():
        cli(*command)
        found.append(sw.open("out").splits)
        assert sw.validate("out", against_source=True).ok
    assert found == [
        {"train": 20, "val": 10, "test": 10},
        {"train": 27, "val": 3, "test": 10},
        {"train": 36, "val": 4},
    ]
    convert(sw.Stored(["a:train", "a:val"]), "c", split="all", own_splits=False)
    assert ids("c") == ids("a", "train") + ids("a", "val")
    assert convert(sw.Stored("a:test"), "d").splits == {"test": 10}


def test_overwriting_a_dataset_from_one_of_its_splits_asks_about_the_others():
    numbered(20, "d", splits="train=0.5,test=0.5")
    test, before = ids("d", "test"), tree("d")
    keep, apart = asked(
        "convert", "dataset", "d:train", "-o", "d", "--splits", "train=0.8,val=0.2", "--overwrite"
    ).values()
    cli(*apart)
    assert (sw.open("d-new").splits, tree("d")) == ({"train": 8, "val": 2}, before)
    cli(*keep)
    assert (sw.open("d").splits, ids("d", "test")) == ({"test": 10, "train": 8, "val": 2}, test)


def test_features_are_chosen_renamed_labelled_and_added_and_images_are_changed():
    records = [{"image": noise(8, 6, 3, seed=i), "city": "yx"[i % 2], "n": i} for i in range(4)]
    convert(sw.Records(records, images=["image"]), "a")
    flags = ["--feature", "photo=image", "--feature", "label=city", "--label", "label", "--resize", 4, "--channels", 1]
    cli("convert", "dataset", "a", "-o", "b", *flags)
    assert {name: feature.describe() for name, feature in sw.open("b").schema.items()} == {
        "photo": "uint8[4, 4, 1] image",
        "label": "int64 label of 2 classes",
    }
    assert names("b") == list("yxyx")
    data = stored(sw.Stored("a", encoding="raw").map(lambda record: record | {"m": record["n"] + 1}))
    assert column(data, "m") == [1, 2, 3, 4]
    assert column(data, "image") == [record["image"].tolist() for record in records]
    with pytest.raises(sw.UsageError, match="Did you mean 'city'"):
        convert(sw.Stored("a", features=["citty"]), "c")


def test_a_dataset_replaces_itself_and_is_then_not_its_own_source():
    numbered(9, shards=3)
    convert(sw.Stored("out"), overwrite=True, shuffle=True, shards=2)
    assert sorted(ids()) == list(range(9)) != ids()
    assert sorted(path.name for path in Path("out").glob("train*")) == [f"train-g2-0000{n}.tfrecord" for n in (0, 1)]
    assert [problem.code for problem in sw.validate("out", against_source=True).errors] == ["source"]


def test_adopted_shards_become_a_dataset_s_own():
    convert(sw.Records([{"b": i, "a": [0.5] * i} for i in range(1, 8)]), "a")
    put("theirs/part-0", gzip.compress(shard_bytes("a")))
    sw.adopt("theirs", "adopted", quiet=True)
    data = stored(sw.Stored("adopted"), shards=3)
    assert column(data, "b") == list(range(1, 8))
    assert sw.validate("out", against_source=True).ok


def test_a_damaged_record_stops_the_conversion_and_is_named():
    numbered(10, "a")
    flip_bit("a/train-g1-00000.tfrecord", -6)
    with pytest.raises(sw.DataError, match=r"a/train-g1-00000.tfrecord, record 9: the record fails its checksum"):
        convert(sw.Stored("a"))


def test_records_of_an_opened_split_keep_their_files_and_class_names():
    pets("a", ["cat", "dog"])
    pets("b", ["dog", "cat"], split="val")
    assert convert(sw.Records(sw.open("b"))).splits == {"train": 6}
    assert shard_bytes("out") == shard_bytes("b", "val")
    convert(sw.Records(sw.open("b")), "a", append=True)
    assert names("a") == ["cat", "dog"] * 3 + ["dog", "cat"] * 3


def test_class_ids_keep_their_meaning_where_an_opened_split_is_read_as_dicts():
    for out, classes in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        schema = sw.Schema({"label": sw.Feature("int64", classes=classes)}, partial=True)
        convert(sw.Records([{"x": noise(4, 4, 3), "label": name} for name in classes]), out, schema=schema)
    convert(sw.Records(sw.open("a"), images=["x"]))
    convert(sw.Records(sw.open("b"), images=["x"]), append=True, again=True)
    assert names("out") == ["cat", "dog", "dog", "cat"]


def test_a_resize_moves_stored_boxes():
    schema = sw.Schema({"box": sw.Feature("float32", (None, 4), kind="boxes")}, partial=True)
    convert(sw.Records([{"x": noise(4, 4, 3), "box": [[0.0, 0.0, 4.0, 4.0]]}], images=["x"]), "a", schema=schema)
    convert(sw.Stored("a", resize=2))
    assert sw.open("out")[0]["box"].tolist() == [[0, 0, 2, 2]]
