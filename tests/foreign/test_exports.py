"""Exports, read back by Arrow and by stock TensorFlow."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import tensorflow as tf
from google.protobuf import text_encoding

import shardwright as sw
from shardwright.foreign import exports
from support import assert_same, cli, convert, flip_bit, image_bytes, noise, numbered, put, tree
from support.detection_sets import CLASSES, HEIGHT, WIDTH, edit_json, seen, write_coco


def record(index):
    return {
        "id": np.uint64(2**64 - 1 - index),
        "float": np.float32([0.0, -0.0, np.nan, 0.1][index % 4]),
        "half": np.float16(index / 3),
        "grid": None if index == 2 else noise(2, 3, seed=index, dtype=np.int16),
        "ragged": noise(1 + index % 2, 1 + index % 3),
        "text": None if index == 1 else "é" * index,
        "when": np.datetime64(10**18 + index, "ns"),
        "meta/flag": np.bool_(index % 2),
        "label": ["zebra", "ant"][index % 2],
        "image": None if index == 3 else image_bytes(noise(8, 8 + index, 3), "JPEG"),
    }


def test_convert_table_reads_back_values_splits_class_names_and_image_files():
    schema = sw.Schema({"label": sw.Feature("int64", classes=["zebra", "unused", "ant"])}, partial=True)
    convert(sw.Records(list(map(record, range(8))), images=["image"]), splits="train=0.5,test=0.5", schema=schema)
    assert "8 records in 2 files" in cli("export", "parquet", "out", "-o", "table").stdout
    cli("convert", "table", "table/*.parquet", "--own-splits", "--label", "label", "--strict", "-o", "back")
    assert dict(sw.open("out").schema).items() <= dict(sw.open("back").schema).items()
    for split in ("train", "test"):
        for found, expected in zip(sw.open("back", split), sw.open("out", split), strict=True):
            for name, value in expected.items():
                assert_same(found[name], value)
    frame = pd.read_parquet("table").sort_values("when")
    assert frame["id"].tolist() == [2**64 - 1 - index for index in range(8)]
    assert frame["image"].iloc[0]["bytes"] == record(0)["image"]


def test_a_large_shard_is_written_in_row_groups(monkeypatch):
    monkeypatch.setattr(exports, "_ROW_GROUP_BYTES", 1)
    pixels = noise(24, 1 << 20)
    convert(sw.Records([{"x": row.tobytes()} for row in pixels]), shards=1)
    cli("export", "parquet", "out:train", "-o", "table")
    file = pyarrow.parquet.ParquetFile("table/train-00000-of-00001.parquet")
    assert file.num_row_groups > 1
    assert b"".join(file.read()["x"].to_pylist()) == pixels.tobytes()


@pytest.mark.parametrize("is_there", [False, True])
def test_a_damaged_shard_leaves_no_export(is_there):
    numbered(4, shards=2)
    flip_bit("out/train-g1-00001.tfrecord", 26)
    if is_there:
        os.mkdir("table")
    assert "train-g1-00001.tfrecord" in cli("export", "parquet", "out", "-o", "table", status=1).stderr
    assert sorted(os.listdir()) == (["out", "table"] if is_there else ["out"])
    assert tree("table") == {}


def test_a_folder_with_files_is_left_alone():
    numbered(2)
    put("table/train-00000-of-00001.parquet", "mine")
    assert "already holds" in cli("export", "parquet", "out", "-o", "table", status=2).stderr
    assert tree("table") == {"train-00000-of-00001.parquet": b"mine"}


SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
SPEC = {
    **{
        f"image/{name}": tf.io.FixedLenFeature([], tf.string) for name in ("encoded", "format", "filename", "source_id")
    },
    **{f"image/{name}": tf.io.FixedLenFeature([], tf.int64) for name in ("height", "width")},
    **dict.fromkeys(SIDES, tf.io.VarLenFeature(tf.float32)),
    "image/object/class/label": tf.io.VarLenFeature(tf.int64),
    "image/object/class/text": tf.io.VarLenFeature(tf.string),
}


def parsed(pattern, spec=SPEC):
    records = []
    for data in tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(str(pattern)))):
        record = tf.io.parse_single_example(data, spec)
        records.append({name: getattr(value, "values", value).numpy() for name, value in record.items()})
    return records


@pytest.mark.slow
@pytest.mark.parametrize("encoding", [None, "raw", "jpeg"])
def test_the_boxes_lie_on_the_pixels(encoding):
    convert(sw.Detection(write_coco(), encoding=encoding))
    assert "Left out objects/id, objects/category_id." in cli("export", "tfod", "out", "-o", "api").output
    records = parsed("api/train-*")
    assert sorted(record["image/source_id"] for record in records) == [b"10", b"11", b"12"]
    for record in records:
        shown = seen(tf.io.decode_image(record["image/encoded"]).numpy())
        names = [CLASSES[label - 1] for label in record["image/object/class/label"]]
        assert sorted(names) == sorted(shown) and names == [text.decode() for text in record["image/object/class/text"]]
        boxes = np.stack([record[side] for side in SIDES], axis=1) * [WIDTH, HEIGHT, WIDTH, HEIGHT]
        np.testing.assert_allclose(boxes.ravel(), np.ravel([shown[name] for name in names]), atol=1e-4)
        assert record["image/format"].decode() == ("jpeg" if encoding == "jpeg" else "png")


def test_crowds_keypoints_and_boxes_over_the_edge():
    write_coco()
    change = {"bbox": [-1, 0, 62, 20], "iscrowd": 1, "keypoints": [30, 10, 2, 0, 0, 0]}
    edit_json("set/annotations/instances_val2017.json", lambda document: document["annotations"][0].update(change))
    convert(sw.Detection("set"))
    assert "Clipped the boxes of 1 object" in cli("export", "tfod", "out:val", "-o", "api").output
    more = {"is_crowd": tf.int64, "keypoint/x": tf.float32, "keypoint/y": tf.float32, "keypoint/visibility": tf.int64}
    spec = SPEC | {f"image/object/{name}": tf.io.VarLenFeature(dtype) for name, dtype in more.items()}
    (record,) = parsed("api/*.tfrecord", spec)
    assert [record[side][0] for side in SIDES] == [0, 0, 1, 0.5]
    assert [record[f"image/object/{name}"].tolist() for name in more] == [[1], [0.5, 0], [0.25, 0], [2, 0]]


@pytest.mark.slow
def test_real_records_come_out_as_they_went_in(shared):
    folder = shared / "detection" / "tfod"
    # One record has an object with the id 0, which is no class.
    originals = [record for record in parsed(folder / "*.tfrecord") if record["image/object/class/label"].all()]
    records = []
    for own in originals:
        boxes = np.stack([own[side] for side in SIDES], axis=1) * ([own["image/width"], own["image/height"]] * 2)
        objects = {"box": np.float32(boxes), "label": own["image/object/class/label"] - 1}
        records.append({"image": own["image/encoded"], "key": own["image/filename"].decode(), "objects": objects})
    features = {
        "objects/box": sw.Feature(kind="boxes"),
        "objects/label": sw.Feature("int64", (None,), classes=[f"label_{number}" for number in range(10)]),
    }
    convert(sw.Records(records, images=["image"]), schema=sw.Schema(features, partial=True))
    cli("export", "tfod", "out", "-o", "api")
    for found, original in zip(parsed("api/*.tfrecord"), originals, strict=True):
        for name in SPEC:
            assert np.array_equal(found[name], original[name]), name
    assert Path("api/label_map.pbtxt").read_text().split() == (folder / "label_map.pbtxt").read_text().split()


@pytest.mark.slow
def test_a_class_name_stays_text_in_the_label_map():
    name = "café' }\nitem { id: 9"
    write_coco()
    for path in Path("set/annotations").iterdir():
        edit_json(path, lambda document: document["categories"][-1].update(name=name))
    convert(sw.Detection("set"))
    cli("export", "tfod", "out", "-o", "api")
    line = Path("api/label_map.pbtxt").read_text().splitlines()[2]
    assert text_encoding.CUnescape(line.removeprefix("  name: '").removesuffix("'")).decode() == name


@pytest.mark.slow
def test_an_export_is_whole_or_absent():
    convert(sw.Detection(write_coco()))
    flip_bit("out/val-g1-00000.tfrecord", 40)
    assert "val-g1-00000.tfrecord" in cli("export", "tfod", "out", "-o", "api", status=1).output
    assert not Path("api").exists()
    assert "already holds" in cli("export", "tfod", "out:train", "-o", "set", status=2).output


@pytest.mark.slow
def test_what_the_api_cannot_take_is_refused():
    record = {"image": np.zeros((8, 8, 3), np.uint8), "box": np.float32([[0, 0, 4, 4]]), "label": [0, 0]}
    features = {
        "image": sw.Feature("uint8", (8, 8, 3), kind="image"),
        "label": sw.Feature("int64", (None,), classes=["a"]),
    }
    convert(sw.Records([record]), "plain", schema=sw.Schema(features, partial=True))
    assert "needs a feature of kind 'boxes'" in cli("export", "tfod", "plain", "-o", "api", status=2).output
    convert(sw.Records([record]), schema=sw.Schema(features | {"box": sw.Feature(kind="boxes")}))
    assert "record 0: 'label' has no entry for each box" in cli("export", "tfod", "out", "-o", "api", status=1).output
