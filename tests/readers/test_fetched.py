"""What TensorFlow would fetch from gs://, worked out from the reads that the graph makes. No store is contacted."""

import os
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from helpers import convert, write_h5
from shardwright.readers import cache
from shardwright.readers.tf import drawing, stream

SETTING = "GCS_READ_CACHE_BLOCK_SIZE_MB"


def fetched_bytes(reads, record_bytes):
    """With no blocks, TensorFlow fetches a buffer at a time until it has the records of a read."""
    _, _, buffers, _, lengths = next(reads.batch(10**5).as_numpy_iterator())
    return (np.ceil(lengths * record_bytes / buffers) * buffers).sum()


@pytest.mark.parametrize(("count", "size"), [(100_000, 40), (4000, 3000), (100, 70_000), (16, 1_100_000)])
def test_a_worker_fetches_little_more_than_it_uses(count, size):
    convert(sw.HDF5(write_h5("a.h5", x=np.zeros((count, size), np.uint8))), shards=2)
    options = {"batch_size": 8, "training": True, "shuffle_memory": count * size // 2}
    plan = sw.Reader("out", **options)._plan
    record_bytes, paths = plan.spans[0].shard.bytes / plan.spans[0].records, ["file:///none"] * 4
    sequence = np.random.default_rng(0).permutation(len(plan.runs.lengths))
    portion = tf.constant([count // 8, count // 4], tf.int64)
    reads, _ = stream.Files(paths[:2], plan.spans, plan.runs)._runs(sequence, *portion)
    ratios = [fetched_bytes(reads, record_bytes) / (count // 8 * record_bytes)]

    subset = np.random.default_rng(0).random(count) < 0.5
    for reader in (sw.Reader({"out": 7, "out/": 3}, **options), sw.Reader("out", indices=subset, **options)):
        plan = reader._plan
        window = plan.order(3, 8).window_at(3, 0)
        reads, _ = drawing.Fetcher(plan, paths[: len(plan.spans)])._joined(tf.constant(window.records))
        ratios.append(fetched_bytes(reads, record_bytes) / (len(window.records) * record_bytes))
    if size < 1000:  # A request for each tiny record of a subset would cost more than the records in between.
        ratios[-1] *= subset.mean()
    assert 0.9 < min(ratios) <= max(ratios) <= 1.5


def test_exact_reads_are_asked_for_in_time_or_else_the_user_is_told(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    urls = ["gs://bucket/shard"]
    cache.ask_for_exact_reads(urls)
    with pytest.warns(UserWarning, match=f"{SETTING}=0 before TensorFlow is imported"):
        cache.warn_of_block_reads(urls)
    monkeypatch.delitem(sys.modules, "tensorflow")
    cache.ask_for_exact_reads(["/local"])
    assert not os.environ
    cache.ask_for_exact_reads(urls)
    assert os.environ == {SETTING: "0"}
    with warnings.catch_warnings(action="error"):
        cache.warn_of_block_reads(urls)
