"""Shards, splits, shuffles, and what a conversion does to the folder that it writes to."""

import glob
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.format.hashing import mix
from shardwright.pipelines import shuffle
from shardwright.pipelines.splits import seeded
from support import batches, cli, column, convert, from_dicts, ids, manifest, noise, numbered, put, tree, write_h5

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


def test_membership_and_order_follow_the_seed_alone():
    for out, options in {"a": {"shards": 1}, "b": {"shards": 150}, "c": {"seed": 1}}.items():
        convert(source(), out, splits=THREE, shuffle=True, **options)
    assert ids("a", "test") == ids("b", "test")
    assert set(ids("a", "test")) != set(ids("c", "test"))
    assert ids("a", "test")[:5] == [937, 40, 413, 186, 195]


def test_shards_are_sized_automatically_or_by_flag():
    assert convert(sw.HDF5(write_h5("a.h5", x=noise(900, 20_000)))).shards == {"train": 4}
    convert(sw.HDF5("a.h5"), "sized", shard_size="1MB")
    assert all(0.9e6 < shard["bytes"] <= 1e6 for shard in manifest("sized")["shards"])
    assert numbered(3, "few", shards=10).shards == {"train": 3}


def test_a_shuffle_through_many_buckets_and_spills_is_the_same_shuffle(monkeypatch):
    convert(source(), "whole", shuffle=True, shards=2, splits=THREE)
    monkeypatch.setattr(shuffle, "BUCKET_BYTES", 2000)
    convert(source(), "pieces", shuffle=True, shards=2, splits=THREE)
    assert tree("whole") == tree("pieces")


def test_every_order_is_equally_likely():
    orders = Counter(tuple(np.argsort(seeded.shuffle_keys(np.arange(4), seed))) for seed in range(4800))
    assert len(orders) == math.factorial(4)
    assert sum((count - 200) ** 2 / 200 for count in orders.values()) < 50  # Chi-squared with 23 degrees, p = 0.001.


@given(st.integers(1, 5000), st.data())
def test_keys_at_ranks_equals_a_sort(count, data):
    keys, ranks = mix(np.arange(count), 1), sorted(data.draw(st.lists(st.integers(0, count - 1), max_size=5)))
    found = seeded.find_keys_at_ranks(lambda: iter(np.array_split(keys, 3)), ranks)
    assert found.tolist() == np.sort(keys)[ranks].tolist()


def test_a_group_stays_in_one_split_across_appends():
    options = {"splits": {"train": 0.8, "val": 0.2}, "split_by": "patient", "append": True}
    convert(sw.Records([{"patient": f"p{i % 300}"} for i in range(900)]), **options)
    convert(sw.Records([{"patient": f"p{i}"} for i in range(500, 100, -1)]), **options)
    train, val = (set(column(sw.open("out", split), "patient")) for split in options["splits"])
    assert not train & val
    assert 70 < len(val) < 130
    with pytest.raises(sw.UsageError, match="keeps each patient in one split"):
        convert(sw.Records([{"patient": "p1"}]), seed=1, **options)


def test_stratify_keeps_class_shares():
    write_h5("a.h5", label=np.repeat([0, 1, 2], [900, 90, 10]))
    cli("convert", "hdf5", "a.h5", "--splits", "train=0.7,val=0.2,test=0.1", "--stratify", "-o", "out")
    for split, share in THREE.items():
        assert np.bincount(column(sw.open("out", split), "label")).tolist() == [round(n * share) for n in (900, 90, 10)]


def test_append_continues_the_numbering_and_rewrites_nothing():
    from_dicts([{"id": 0, "list": [1]}, {"id": 1, "list": []}], shards=2, cast={"id": "int8"})
    before = tree("out")
    data = from_dicts([{"id": 2, "list": [1, 2, 3]}], append=True, compression="gzip")
    assert (ids(), data.schema["id"].dtype, data.schema["list"].max_shape) == ([0, 1, 2], "int8", (3,))
    after = tree("out")
    assert after.keys() - before.keys() == {"train-g1-00002.tfrecord.gz", "index/train-g1-00002.idx"}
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
    assert set(tree("out")) == {*foreign, "manifest.json", "train-g3-00000.tfrecord", "index/train-g3-00000.idx"}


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


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_records_in_are_written_or_rejected_and_others_keep_their_split(is_shuffled):
    options = {"splits": THREE, "shards": 4, "shuffle": is_shuffled}
    schema = sw.Schema({"id": sw.Feature("int64", min=10), "x": sw.Feature("uint8", (50,))})
    for budget in (0, 9, "0.9%"):
        with pytest.raises(sw.DataError, match="record 0: feature 'id': expected at least 10, found 0"):
            convert(source(1000), schema=schema, skip_bad=budget, **options)
    result = convert(source(1000), schema=schema, skip_bad="1%", **options)
    rejects = list(map(json.loads, Path(result.rejects).read_text().splitlines()))
    assert [reject["origin"] for reject in rejects] == [f"a.h5, record {i}" for i in range(10)]
    assert (result.records, result.rejected, manifest()["writes"][0]["records"]) == (990, 10, 1000)
    convert(source(1000), "all", **options)
    assert ids(split="val") == [i for i in ids("all", "val") if i >= 10]


def test_an_error_that_is_kept_does_not_keep_the_source_open():
    schema = sw.Schema({"id": sw.Feature("int64", min=10)}, partial=True)
    with pytest.raises(sw.DataError) as kept:
        convert(source(100), schema=schema, workers=1)
    assert convert(source(200)).records == 200  # HDF5 would refuse to write a file that is open.
    assert "expected at least 10" in str(kept.value)


def test_too_many_gaps_fail_the_conversion():
    with pytest.raises(sw.DataError, match=r"at most 10\.00% missing, found 50\.00%"):
        from_dicts([{"x": 1}, {}], schema=sw.Schema({"x": sw.Feature("int64", max_missing=0.1)}))
    assert not Path("out/manifest.json").exists()


def test_a_dry_run_prints_the_plan_and_writes_nothing():
    source(100)
    text = cli("convert", "hdf5", "a.h5", "-o", "out", "--splits", "a=90%,b=10%", "--shards", 2, "--dry-run").stdout
    assert "uint8[50]" in text
    assert "b  10 records in 2 shards" in text
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"a": 0.5, "b": 0.4}}, "add up to 1"),
        ({"splits": {"a": 0.99, "b": 0.01}}, "'b' would be empty"),
        ({"split": "my-split"}, "letters, digits and underscores"),
        ({"split": "../x"}, "letters, digits and underscores"),
        ({"overwrite": True, "append": True}, "exclude each other"),
        ({"split_by": "id"}, "needs shares"),
        ({"shards": 0}, "from 1 to"),
        ({"shards": 10**6}, "from 1 to 100,000"),
        ({"shard_size": "big"}, "such as 128MB"),
        ({"skip_bad": -1}, "number of records"),
        ({"cast": {"idd": "int8"}}, "Did you mean 'id'"),
        ({"cast": {"id": "text"}}, "cannot be cast"),
        ({"workers": 0}, "from 1 up"),
    ],
)
def test_wrong_options_are_usage_errors(options, message):
    with pytest.raises(sw.UsageError, match=message):
        numbered(5, **options)
    assert not Path("out").exists()
