"""How records are cut into shards, and the work into tasks."""

import glob

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright import limits
from shardwright.pipelines import sharding
from shardwright.pipelines.options import Options
from support import (
    batches,
    convert,
    ids,
    manifest,
    noise,
    numbered,
    tree,
    write_h5,
)

THREE = {"train": 0.7, "val": 0.2, "test": 0.1}


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"compression": "gzip"}, {"stratify": "id"}])
def test_splits_are_exact_shards_are_even_and_bytes_do_not_depend_on_workers(options):
    for workers in (1, 5):
        convert(source(), f"out{workers}", splits=THREE, shards=7, workers=workers, **options)
    assert tree("out1") == tree("out5")
    assert sw.open("out1").splits == {"train": 702, "val": 201, "test": 100}
    assert sorted(i for split in THREE for i in ids("out1", split)) == list(range(1003))
    assert (ids("out1", "val") == sorted(ids("out1", "val"))) != ("shuffle" in options)
    for split, count in sw.open("out1").splits.items():
        sizes = [shard["records"] for shard in manifest("out1")["shards"] if shard["split"] == split]
        assert (len(sizes), max(sizes) - min(sizes)) == (7, 1)
        files = tf.data.TFRecordDataset(glob.glob(f"out1/{split}-*"), options.get("compression", "").upper())
        assert len(batches(files)) == count


def test_shards_are_sized_automatically_or_by_flag():
    assert convert(sw.HDF5(write_h5("a.h5", x=noise(900, 20_000)))).shards == {"train": 4}
    convert(sw.HDF5("a.h5"), "sized", shard_size="1MB")
    assert all(0.9e6 < shard["bytes"] <= 1e6 for shard in manifest("sized")["shards"])
    assert numbered(3, "few", shards=10).shards == {"train": 3}


def test_shards_grow_where_their_number_would_pass_the_limit():
    counts = sharding.count_shards([9 * 10**8, 10**8], 100_000, Options())
    assert counts == [limits.SHARDS // 2] * 2
    with pytest.raises(sw.UsageError, match="over the limit"):
        sharding.count_shards([10**9], 100_000, Options(shard_size="128MB"))
    with pytest.raises(sw.UsageError, match="over the limit"):
        sharding.count_shards([2**40], 30, Options())


def test_tasks_grow_where_their_number_would_fill_the_driver():
    assert sharding.count_range_tasks(1e12, 2) > 7_000
    assert sharding.count_range_tasks(1e14, 2) == sharding.count_range_tasks(1e15, 2) < 50_000
    assert sharding.count_affordable_tasks(1e14, 2) < 50_000


@pytest.mark.parametrize(("stored", "advice"), [(3, "to make 2 at most, or convert"), (5, "go on, convert into a new")])
def test_an_append_past_the_limit_of_shards_is_refused_before_it_writes(stored, advice, monkeypatch):
    numbered(10, shards=stored)
    monkeypatch.setattr(limits, "SHARDS", 5)
    with pytest.raises(sw.UsageError, match=f"would have {stored + 3} shards, over the limit of 5.*{advice}"):
        numbered(20, shards=3, append=True, dry_run=True)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_task_of_several_shards_writes_the_same_files(compression, monkeypatch):
    """Some shards lose all their records, at the start, in the middle and at the end of the task."""
    values = [-1] * 9 + [1] * 9 + [-1] * 12 + [2] * 9 + [-1] * 9
    records = sw.Records([{"id": i, "v": v} for i, v in enumerate(values)])
    schema = sw.Schema({"v": sw.Feature("int64", min=0)}, partial=True)
    options = {"splits": THREE, "shards": 11, "schema": schema, "skip_bad": 30, "compression": compression}
    convert(records, "many", **options)
    monkeypatch.setattr(sharding, "_FREE_FEATURES", 0)
    convert(records, "one", **options)
    assert 0 in [shard["records"] for shard in manifest("one")["shards"]]
    assert tree("one") | {"manifest.json": b""} == tree("many") | {"manifest.json": b""}
    assert manifest("one")["shards"] == manifest("many")["shards"]


def test_the_tasks_of_a_wide_table_follow_its_cells_and_not_its_shards():
    assert sharding.count_affordable_tasks(150 * 15_000 * 25, 15_000) == 1
    assert sharding.count_affordable_tasks(10**6 * 15_000 * 25, 15_000) > 1000
    assert sharding.count_affordable_tasks(10**9, 2) > 10_000
