"""The bytes of shards that a worker fetches from a bucket for each byte that it uses, as a Markdown table.

No store is contacted. "Relay" counts what the read plan asks of a file system that stands in for one, with the cache
off. That is the way of `dataset()`, `numpy()` and `torch()`. "TensorFlow" is calculated from the reads that the graph
would hand to TensorFlow's own gs:// client, started with GCS_READ_CACHE_BLOCK_SIZE_MB=0.
"""

import os
import tempfile
from unittest import mock

import fsspec
import numpy as np
import tensorflow as tf
from fsspec.implementations.local import LocalFileSystem

import shardwright as sw
from shardwright.codec.memory import Recycler
from shardwright.readers import relay
from shardwright.readers.batches.fetching import Fetcher, Shards
from shardwright.readers.order.plan import DrawPlan
from shardwright.readers.order.steps import PADDING_RECORD
from shardwright.readers.relay import Stream
from shardwright.readers.tf import graph

SIZES = {  # The number of records, and the bytes of each.
    "40 B": (40_000, 40),
    "3 kB": (8000, 3000),
    "70 kB": (800, 70_000),
    "1 MB": (64, 1_100_000),
    "20 MB": (16, 20_000_000),
}
BATCH = 8


class Counted(LocalFileSystem):
    """counted:///a/b is the local file /a/b. `ranges` gains the name and the length of each read."""

    protocol = "counted"
    ranges = []  # noqa: RUF012 (fsspec makes the instances)

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("counted://")

    def cat_file(self, path, start=None, end=None, **options):
        data = super().cat_file(path, start, end, **options)
        self.ranges.append((path, len(data)))
        return data

    @classmethod
    def shard_bytes(cls):
        return sum(size for path, size in cls.ranges if ".tfrecord" in path)


fsspec.register_implementation("counted", Counted, clobber=True)


def write(folder, count, size):
    """A dataset of records of one length, and its URL."""
    sw.convert(sw.Records({"x": np.zeros(size, np.uint8)} for _ in range(count)), folder, shards=2, quiet=True)
    return "counted://" + os.path.abspath(folder)


def reads(url, count, size):
    """By name, a Reader and a worker."""
    half = np.random.default_rng(0).random(count) < 0.5
    tenth = np.random.default_rng(0).permutation(count)[: max(BATCH, count // 10)]
    training = {"batch_size": BATCH, "training": True, "shuffle_memory": count * size // 2}
    evaluation = {"batch_size": BATCH, "training": False, "pad": True}
    return {
        "training": (sw.Reader(url, **training), (0, 1)),
        "training, worker 3 of 8": (sw.Reader(url, **training), (3, 8)),
        "evaluation, worker 7 of 8": (sw.Reader(url, "train[1:]", **evaluation), (7, 8)),
        "slice": (sw.Reader(url, "train[25%:75%]", **evaluation), (0, 1)),
        "half of the records": (sw.Reader(url, indices=half, **training), (3, 8)),
        "a tenth, evaluated": (sw.Reader(url, indices=tenth, **evaluation), (0, 1)),
        "mix": (sw.Reader({url: 7, url + "/": 3}, **training), (3, 8)),
    }


def _record_bytes(reader):
    shard = reader._plan.spans[0].shard
    return shard.bytes / shard.records


def through_relay(reader, worker):
    """For the groups of one pass in evaluation, and for one window of each of the worker's lanes in training."""
    plan = reader._plan
    order = plan.order(*worker)
    with mock.patch.dict(os.environ, SHARDWRIGHT_CACHE_SIZE="0"):
        stream = Stream(Shards(plan), order)
    if plan.training:
        windows = [order.window_at(lane, 0) for lane in order.own_lanes]
        wanted, used = [window.records for window in windows], sum(len(window.records) for window in windows)
    else:
        starts = range(0, order.steps, stream.length)
        wanted = [order.records(start, min(stream.length, order.steps - start)).reshape(-1) for start in starts]
        used = sum(len(np.unique(records)) for records in wanted)
    Counted.ranges.clear()
    for records in wanted:
        Fetcher(stream.shards, Recycler()).fetch(records)
    return Counted.shard_bytes() / (used * _record_bytes(reader))


def by_tensorflow(reader, worker):
    """For a first epoch, or a first window of draws. A read takes 1 byte to seek, and then whole buffers."""
    plan = reader._plan
    order = plan.order(*worker)
    with mock.patch.object(relay, "own_paths", lambda plan: ["file:///none"] * len(plan.spans)):
        stream = graph.choose_stream(plan, order, is_served=True)
    if isinstance(plan, DrawPlan):
        wanted = order.records(0, min(plan.held_records // BATCH, reader.steps))
        rows, _ = stream.entries._divide(tf.constant(wanted))
        parts, used = [stream.entries._join_reads(row)[0] for row in rows], wanted.size
    else:
        if plan.training:
            sequence = order.run_sequence(0)
            portions = [order.portion(lane, 0) for lane in order.own_lanes]
            ranges = [(portion.start, portion.start + portion.length) for portion in portions]
        else:
            sequence = np.arange(stream.runs.run_count)
            ranges = [(order.own_records.start, order.own_records.stop)]
            if len(order.own_records) < order.steps * order.share:
                ranges.append((PADDING_RECORD, PADDING_RECORD + 1))
        parts = [stream.runs._runs(sequence, *tf.constant(np.array(places)))[0] for places in ranges]
        used = sum(stop - start for start, stop in ranges)
    fetched = 0
    for part in parts:
        for _, _, buffers, _, lengths in part.batch(10**6).as_numpy_iterator():
            fetched += (1 + np.ceil(lengths * _record_bytes(reader) / buffers) * buffers).sum()
    return fetched / (used * _record_bytes(reader))


def main():
    rows = {}
    for count, size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, (reader, worker) in reads(write(folder + "/data", count, size), count, size).items():
                way = "TensorFlow, only on other machines" if isinstance(reader._plan, DrawPlan) else "TensorFlow"
                rows.setdefault((name, "relay"), []).append(through_relay(reader, worker))
                rows.setdefault((name, way), []).append(by_tensorflow(reader, worker))
    print("| Read | Way | " + " | ".join(SIZES) + " |")
    print("|---|---|" + "--:|" * len(SIZES))
    for (name, way), ratios in rows.items():
        print(f"| {name} | {way} | " + " | ".join(f"{ratio:.2f}" for ratio in ratios) + " |")


if __name__ == "__main__":
    main()
