"""A shard's values are computed once, and never taken from a damaged or a stale file."""

import shutil

import numpy as np

from shardwright.format.manifest import Manifest
from shardwright.readers.order.columns import cached_values
from shardwright.readers.order.selection import select
from support import flip_bit, numbered


def count_computed(split="train", label="rows"):
    computed = []

    def compute(span):
        computed.append(span)
        return np.arange(span.start, span.stop)

    spans = select("out", Manifest.load("out"), split).spans
    expected = [row for span in spans for row in range(span.start, span.stop)]
    assert cached_values(spans, label, compute).tolist() == expected
    return len(computed)


def test_values_are_kept_by_shard_and_label(tmp_path, monkeypatch):
    numbered(30, shards=3)
    assert [count_computed("train[2:12]"), count_computed(), count_computed(), count_computed(label="x")] == [
        2,
        1,
        0,
        3,
    ]
    for path in (tmp_path / "cache" / "ranges").iterdir():
        flip_bit(path, 140)
    assert [count_computed(), count_computed()] == [3, 0]
    shutil.rmtree("out")
    numbered(30, start=50, shards=3)
    assert count_computed() == 3
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "0")
    assert count_computed() == 3
