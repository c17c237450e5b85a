import os

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import shardwright as sw
from shardwright.foreign import exports
from support import assert_same, cli, convert, flip_bit, image_bytes, noise, numbered, put, tree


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
