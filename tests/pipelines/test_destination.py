"""What a write does to the dataset and the files that are there already."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import (
    advised,
    batches,
    cli,
    column,
    convert,
    from_dicts,
    ids,
    manifest,
    numbered,
    put,
    tree,
    write_h5,
)


def test_a_group_stays_in_one_split_across_appends():
    options = {"splits": {"train": 0.8, "val": 0.2}, "split_by": "patient", "append": True}
    convert(sw.Records([{"patient": f"p{i % 300}"} for i in range(900)]), **options)
    convert(sw.Records([{"patient": f"p{i}"} for i in range(500, 100, -1)]), **options)
    train, val = (set(column(sw.open("out", split), "patient")) for split in options["splits"])
    assert not train & val
    assert 70 < len(val) < 130
    with pytest.raises(sw.UsageError, match="keeps each patient in one split"):
        convert(sw.Records([{"patient": "p1"}]), seed=1, **options)


def test_append_continues_the_numbering_and_rewrites_nothing():
    from_dicts([{"id": 0, "list": [1]}, {"id": 1, "list": []}], shards=2, cast={"id": "int8"})
    before = tree("out")
    data = from_dicts([{"id": 2, "list": [1, 2, 3]}], append=True, compression="gzip")
    assert (ids(), data.schema["id"].dtype, data.schema["list"].max_shape) == ([0, 1, 2], "int8", (3,))
    after = tree("out")
    assert after.keys() - before.keys() == {
        "train-g1-00002.tfrecord.gz",
        "index/train-g1-00002.idx",
        "versions/00001.json",
    }
    assert [name for name in before if before[name] != after[name]] == ["manifest.json"]
    assert sorted(batches(sw.Reader("out", batch_size=3, training=True).dataset(), 1)[0]["id"]) == [0, 1, 2]


def test_overwrite_is_needed_replaces_a_generation_and_spares_other_files():
    numbered(4, shards=2)
    numbered(2, start=10, split="test")
    foreign = {
        name: put(f"out/{name}", "mine")
        for name in ("notes.txt", "index/mine", ".work/mine", "train-g7-00000.tfrecord")
    }
    before = tree("out")
    for options in ({}, {"split": "test"}):
        with pytest.raises(sw.UsageError, match="overwrite=True"):
            numbered(1, **options)
    assert tree("out") == before
    numbered(1, start=20, split="test", overwrite=True)
    assert (ids(split="train"), ids(split="test")) == ([0, 1, 2, 3], [20])
    from_dicts([{"other": 1.5}], overwrite=True)
    assert set(tree("out")) == {*foreign, "manifest.json", "train-g4-00000.tfrecord", "index/train-g4-00000.idx"}


@pytest.mark.parametrize("name", ["manifest.json", "train-g1-00000.tfrecord"])
def test_a_foreign_file_in_the_way_is_never_replaced(name):
    put(f"out/{name}", "{}")
    with pytest.raises(sw.Error, match=name):
        numbered(1, overwrite=True)
    assert Path("out", name).read_text() == "{}"


def test_a_manifest_cannot_make_an_overwrite_delete_files_elsewhere():
    numbered(1)
    put("out/manifest.json", json.dumps(manifest()).replace('"train-g1-00000.tfrecord"', '"../precious"'))
    put("precious", "x")
    with pytest.raises(sw.DataError, match="no file that shardwright writes"):
        numbered(1, overwrite=True)
    assert Path("precious").exists()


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
