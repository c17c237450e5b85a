"""The quantities of a read: how long the runs are, how many lanes there are, and how much a window holds.

`order.py` says what those words mean. Every number here is part of the released order, and must not change.
"""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Shard
from shardwright.format.shards import read_index
from shardwright.readers.order import EvaluationOrder, TrainingOrder

SHUFFLE_MEMORY = 256_000_000
_USUAL_LANES = 8
_RUNS_HELD = 512  # How many runs the windows of all lanes hold together.
_MOST_RUNS = 1 << 19  # The table of runs is a constant of the graph, and is permuted for each epoch.
_BOOKKEEPING_BYTES = 64  # The memory that a held record takes beyond its own bytes.
_LARGE_RECORD_BYTES = 1 << 16  # From here on, a seek for each record costs less than a copy through a window.
_EVALUATION_RUN_BYTES = 8_000_000
_REMOTE_INDEX_READS = 32


@dataclass(frozen=True, eq=False)
class Runs:
    """A split's runs in stored order, as columns.

    Attributes:
        shards: The number of each run's shard, in `ReadPlan.shards`.
        offsets: The byte at which it starts in the uncompressed shard.
        lengths: Its records.
        sizes: Its bytes.
    """

    shards: Array
    offsets: Array
    lengths: Array
    sizes: Array


@dataclass(frozen=True, kw_only=True)
class ReadPlan:
    """How the `shards` of a split, none of them empty, are read. Their indexes are loaded on first use."""

    root: str
    shards: Sequence[Shard]
    batch_size: int
    training: bool
    seed: int
    shuffle_memory: int
    lanes: int | None

    def order(self, worker: int, workers: int) -> TrainingOrder | EvaluationOrder:
        """The order of one worker. `workers` must divide the batch size."""
        if not self.training:
            return EvaluationOrder(
                run_lengths=self.runs.lengths, batch_size=self.batch_size, worker=worker, workers=workers
            )
        lanes = self._lane_count(workers)
        return TrainingOrder(
            run_lengths=self.runs.lengths,
            batch_size=self.batch_size,
            worker=worker,
            workers=workers,
            lanes=lanes,
            window=math.ceil(self.held_records / lanes),
            seed=self.seed,
        )

    @property
    def record_count(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def record_bytes(self) -> int:
        """The memory that an average record takes while it is held."""
        stored = sum(int(index[-1]) for index in self._indexes)
        return stored // self.record_count + _BOOKKEEPING_BYTES

    @property
    def held_records(self) -> int:
        """How many records the windows of all lanes hold together."""
        return max(1, min(self.record_count, self.shuffle_memory // self.record_bytes))

    @functools.cached_property
    def runs(self) -> Runs:
        longest = max(self._wanted_run_length(), math.ceil(self.record_count / _MOST_RUNS))
        shards, offsets, lengths, sizes = [], [], [], []
        for number, (shard, index) in enumerate(zip(self.shards, self._indexes, strict=True)):
            edges = _run_edges(shard, longest)
            shards.append(np.full(len(edges) - 1, number, np.int32))
            offsets.append(index[edges[:-1]])
            lengths.append(np.diff(edges))
            sizes.append(np.diff(index[edges]))
        return Runs(np.concatenate(shards), np.concatenate(offsets), np.concatenate(lengths), np.concatenate(sizes))

    @functools.cached_property
    def _indexes(self) -> list[Array]:
        threads = _REMOTE_INDEX_READS if storage.is_remote(self.root) else 1
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda shard: read_index(self.root, shard), self.shards))

    def _wanted_run_length(self) -> int:
        if not self.training:
            return _EVALUATION_RUN_BYTES // self.record_bytes
        if self.record_bytes >= _LARGE_RECORD_BYTES:
            return 1
        return self.held_records // _RUNS_HELD

    def _lane_count(self, workers: int) -> int:
        if self.lanes is None:
            # A worker count that does not divide the usual lanes gets more of them, and so an order of its own.
            return math.lcm(math.gcd(self.batch_size, _USUAL_LANES), workers)
        if self.lanes % workers:
            raise UsageError(f"{workers} workers cannot share lanes={self.lanes} equally. Use a multiple of {workers}.")
        return self.lanes


def _run_edges(shard: Shard, longest: int) -> Array:
    """The records at which a shard is cut into about equal runs, with its start and its end."""
    if shard.compression != "none":  # A compressed shard cannot seek, so it is one run.
        return np.array([0, shard.records])
    count = math.ceil(shard.records / longest)
    return np.arange(count + 1) * shard.records // count
