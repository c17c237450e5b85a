"""The fixed quantities of a read order: runs, lanes and windows. `stream` turns them into a graph."""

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

SHUFFLE_MEMORY = 256_000_000
_RUNS_A_WINDOW = 512
_MOST_RUNS = 1 << 19
_BOOKKEEPING = 64  # The memory that a held record takes beyond its bytes.
_LARGE_RECORD_BYTES = 1 << 16  # From here on, a seek for each record costs less than a copy through a window.
_EVALUATION_RUN_BYTES = 8_000_000


@dataclass(frozen=True)
class Runs:
    """Stretches of consecutive records, in stored order. A compressed shard cannot seek, so it is one run."""

    shards: Array
    offsets: Array
    counts: Array
    sizes: Array


@dataclass(frozen=True)
class Extent:
    """The shards of a split with their indexes. Empty shards are left out."""

    shards: Sequence[Shard]
    indexes: Sequence[Array]

    @classmethod
    def load(cls, root: str, shards: Sequence[Shard]) -> "Extent":
        shards = [shard for shard in shards if shard.records]
        with ThreadPoolExecutor(32 if storage.is_remote(root) else 1) as pool:
            return cls(shards, list(pool.map(lambda shard: read_index(root, shard), shards)))

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def record_bytes(self) -> int:
        return sum(int(index[-1]) for index in self.indexes) // self.records + _BOOKKEEPING

    def runs(self, length: int) -> Runs:
        length = max(1, length, math.ceil(self.records / _MOST_RUNS))
        parts = []
        for number, (shard, index) in enumerate(zip(self.shards, self.indexes, strict=True)):
            count = math.ceil(shard.records / length) if shard.compression == "none" else 1
            edges = np.arange(count + 1) * shard.records // count
            parts.append((np.full(count, number, np.int32), index[edges[:-1]], np.diff(edges), np.diff(index[edges])))
        return Runs(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def held_records(self, memory: int) -> int:
        """How many records all lanes' windows hold together."""
        return max(1, min(self.records, memory // self.record_bytes))

    def training_runs(self, memory: int) -> Runs:
        is_large = self.record_bytes >= _LARGE_RECORD_BYTES
        return self.runs(1 if is_large else self.held_records(memory) // _RUNS_A_WINDOW)

    def evaluation_runs(self) -> Runs:
        return self.runs(_EVALUATION_RUN_BYTES // self.record_bytes)


def lane_count(batch_size: int, lanes: int | None, workers: int) -> int:
    """The lanes for this many workers. All worker counts that divide the result get the same batches."""
    if lanes is None:
        return math.lcm(math.gcd(batch_size, 8), workers)
    if lanes % workers:
        raise UsageError(f"{workers} workers cannot share lanes={lanes} equally. Use a multiple of {workers}.")
    return lanes
