"""The quantities of a read: how long the runs are, how many lanes there are, and how much a window holds.

`order.py` says what those words mean. Every number here is part of the released order, and must not change.
"""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.format.shards import read_index, record_extents
from shardwright.readers.order.changes import Watch, watches_of
from shardwright.readers.order.runs import EvaluationOrder, TrainingOrder
from shardwright.readers.order.selection import Span, locate
from shardwright.schema.dtypes import Array

SHUFFLE_MEMORY = 256_000_000
_USUAL_LANES = 8
RUNS_HELD = 512  # How many runs the windows of all lanes hold together.
MOST_RUNS = 1 << 19  # The table of runs is a constant of the graph, and is permuted for each epoch.
BOOKKEEPING_BYTES = 64  # The memory that a held record takes beyond its own bytes.
LARGE_RECORD_BYTES = 1 << 16  # From here on, a seek for each record costs less than a copy through a window.
_EVALUATION_RUN_BYTES = 8_000_000
_REMOTE_INDEX_READS = 32
_MOST_CHECKED_ENTRIES = 1 << 22  # Of longer indexes, only the entries at which a read starts or ends are checked.


@dataclass(frozen=True, eq=False)
class Runs:
    """A split's runs in stored order, as columns.

    Attributes:
        spans: The number of each run's span, in `ReadPlan.spans`.
        offsets: The byte at which it starts in the uncompressed shard.
        lengths: Its records.
        sizes: Its bytes.
    """

    spans: Array
    offsets: Array
    lengths: Array
    sizes: Array


@dataclass(frozen=True, kw_only=True)
class ReadPlan:
    """How the records of some `spans` are read. Their indexes are loaded on first use."""

    spans: Sequence[Span]
    batch_size: int
    training: bool
    seed: int
    shuffle_memory: int
    lanes: int | None
    pad: bool

    def order(self, worker: int, workers: int, replicas: int = 1) -> TrainingOrder | EvaluationOrder:
        """The order of one worker. The replicas of all workers must divide the batch size."""
        division = self._division(worker, workers, replicas)
        if not self.training:
            return EvaluationOrder(
                run_lengths=self.runs.lengths,
                **division,
                pad=self.pad,
            )
        lanes = self.lane_count(workers)
        return TrainingOrder(
            run_lengths=self.runs.lengths,
            **division,
            lanes=lanes,
            window=math.ceil(self.held_records / lanes),
            seed=self.seed,
        )

    def _division(self, worker: int, workers: int, replicas: int) -> dict[str, Any]:
        """What every order is told about who shares a batch."""
        return {"batch_size": self.batch_size, "worker": worker, "workers": workers, "replicas": replicas}

    def locate(self, records: Array) -> tuple[Array, Array]:
        """For each of an order's record numbers, its place in `spans`, and its number within that span's shard."""
        return locate(self.spans, records)

    def extents(self, span: int, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The bytes at which some ranges of the records of a span's shard start and end."""
        return record_extents(self.spans[span].root, self.spans[span].shard, self.indexes[span], starts, stops)

    @property
    def record_count(self) -> int:
        return sum(span.records for span in self.spans)

    @property
    def record_bytes(self) -> int:
        """The memory that an average record takes while it is held."""
        stored = sum(
            int(index[span.stop] - index[span.start]) for span, index in zip(self.spans, self.indexes, strict=True)
        )
        return stored // self.record_count + BOOKKEEPING_BYTES

    @property
    def held_records(self) -> int:
        """How many records the windows of all lanes hold together."""
        return max(1, min(self.record_count, self.shuffle_memory // self.record_bytes))

    @functools.cached_property
    def runs(self) -> Runs:
        return self.runs_cut_at([])

    def runs_cut_at(self, records: Sequence[int]) -> Runs:
        """The runs, with one more edge before each of `records`. Only evaluation's order stays the same for that."""
        cut_spans, cut_rows = self.locate(np.array([record for record in records if record < self.record_count], int))
        longest = max(self._wanted_run_length(), math.ceil(self.record_count / MOST_RUNS))
        spans, offsets, lengths, sizes = [], [], [], []
        for number, span in enumerate(self.spans):
            edges = _run_edges(span, longest)
            if number in cut_spans and span.shard.compression == "none":
                edges = np.union1d(edges, cut_rows[cut_spans == number])
            starts, ends = self.extents(number, edges[:-1], edges[1:])
            spans.append(np.full(len(edges) - 1, number, np.int32))
            offsets.append(starts)
            lengths.append(np.diff(edges))
            sizes.append(ends - starts)
        return Runs(np.concatenate(spans), np.concatenate(offsets), np.concatenate(lengths), np.concatenate(sizes))

    @functools.cached_property
    def indexes(self) -> list[Array]:
        """For each span, the index of its whole shard."""
        threads = _REMOTE_INDEX_READS if any(storage.is_remote(span.root) for span in self.spans) else 1
        with ThreadPoolExecutor(threads) as pool:
            indexes = list(pool.map(lambda span: read_index(span.root, span.shard), self.spans))
        checks_all = sum(span.records for span in self.spans) <= _MOST_CHECKED_ENTRIES
        for span, index in zip(self.spans, indexes, strict=True):
            edges = np.arange(span.start, span.stop + 1) if checks_all else np.array([span.start, span.stop])
            record_extents(span.root, span.shard, index, edges[:-1], edges[1:])
        return indexes

    @functools.cached_property
    def watches(self) -> list[Watch]:
        return watches_of(self.spans)

    def _wanted_run_length(self) -> int:
        if not self.training:
            return _EVALUATION_RUN_BYTES // self.record_bytes
        if self.record_bytes >= LARGE_RECORD_BYTES:
            return 1
        return self.held_records // RUNS_HELD

    def lane_count(self, workers: int) -> int:
        if self.lanes is None:
            # A worker count that does not divide the usual lanes gets more of them, and so an order of its own.
            return math.lcm(math.gcd(self.batch_size, _USUAL_LANES), workers)
        if self.lanes % workers:
            raise UsageError(f"{workers} workers cannot share lanes={self.lanes} equally. Use a multiple of {workers}.")
        return self.lanes


def _run_edges(span: Span, longest: int) -> Array:
    """The records at which a span is cut into about equal runs, with its start and its end."""
    if span.shard.compression != "none":  # A compressed shard cannot seek, so it is one run.
        return np.array([span.start, span.stop])
    count = math.ceil(span.records / longest)
    return span.start + np.arange(count + 1) * span.records // count
