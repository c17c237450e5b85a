"""The quantities of a read that has `indices`, `balance` or a mix. `draws.py` says what the words mean.

Once released, every number here that `DrawnOrder` is given is part of the order, and must not change.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.format.dtypes import Array
from shardwright.readers.draws import DrawnOrder, ListedOrder
from shardwright.readers.order import ceil_divide, starts_of
from shardwright.readers.plan import BOOKKEEPING_BYTES, LARGE_RECORD_BYTES, MOST_RUNS, RUNS_HELD, ReadPlan
from shardwright.readers.pools import Deal, Pools, dealt

_MOST_HELD = 1 << 17  # More records would only make the runs longer, and the first batch later.
_UNSHUFFLED_BYTES, _UNSHUFFLED_RECORDS = 32_000_000, 1 << 14  # What is fetched at once where no shuffle needs more.
_MEASURED_RECORDS = 4096
_ENTRY_BYTES, _ENTRY_RECORDS = 4096, 16  # Chosen records that lie this close together share an entry.


@dataclass(frozen=True, eq=False)
class Entries:
    """The places at which a read may start, in stored order. An entry serves the chosen records up to the next one.

    Attributes:
        records, spans: The number of each entry's first record, and that of its span.
        offsets, ends: The bytes of the uncompressed shard between which its records lie.
    """

    records: Array
    spans: Array
    offsets: Array
    ends: Array


@dataclass(frozen=True, kw_only=True)
class DrawPlan(ReadPlan):
    """How `pools` of the spans' records are read. Evaluation has one pool, which is read as it is listed."""

    pools: Pools

    def __post_init__(self) -> None:
        if self.training:
            _ = self._deal  # It refuses a share that is too small, which a Reader must do as it is built.

    def by_seat(self, values: Sequence[int]) -> Array:
        """A value for each ingredient, as one for each seat of the deal."""
        return np.repeat(values, self.pools.counts)[self._deal.pools]

    def order(self, worker: int, workers: int, replicas: int = 1) -> DrawnOrder | ListedOrder:
        division = self._division(worker, workers, replicas)
        if not self.training:
            assert self.pools.members is not None
            return ListedOrder(
                run_lengths=self.pools.sizes,
                listed=self.pools.members,
                **division,
                pad=self.pad,
            )
        lanes = self.lane_count(workers)
        return DrawnOrder(
            pools=self.pools,
            deal=self._deal,
            run_lengths=self._run_lengths,
            **division,
            lanes=lanes,
            window=self.held_records // lanes,
            seed=self.seed,
        )

    @property
    def record_count(self) -> int:
        return int(self.pools.sizes.sum())

    @functools.cached_property
    def record_bytes(self) -> int:
        """The memory that an average record takes, from an even sample of what is read."""
        pools = self.pools
        shares_so_far, members_so_far = np.cumsum([0, *pools.pool_shares]), np.cumsum([0, *pools.sizes])
        sample = np.interp((np.arange(_MEASURED_RECORDS) + 0.5) / _MEASURED_RECORDS, shares_so_far, members_so_far)
        members = sample.astype(np.int64)
        records = np.sort(members if pools.members is None else pools.members[members])
        measured = self._entries(records, records)
        return int((measured.ends - measured.offsets).sum()) // _MEASURED_RECORDS + BOOKKEEPING_BYTES

    @property
    def held_records(self) -> int:
        """How many records all workers hold together. They are whole steps."""
        if self._is_compressed.any() or (self.training and self._run_lengths.max() > 1):
            return self._fitting(self.shuffle_memory)
        return self._fitting(min(self.shuffle_memory, _UNSHUFFLED_BYTES, _UNSHUFFLED_RECORDS * self.record_bytes))

    @functools.cached_property
    def entries(self) -> Entries:
        pools, span_starts = self.pools, self._span_starts
        if pools.members is None:
            by_pool = map(np.arange, pools.starts, pools.starts + pools.sizes, self._run_lengths)
            firsts = np.unique(np.concatenate([span_starts, *by_pool]))
            return self._entries(firsts, np.append(firsts[1:], self.record_count) - 1)
        chosen = np.sort(pools.members)
        cells = chosen // max(1, min(_ENTRY_RECORDS, _ENTRY_BYTES // self.record_bytes))
        cells += np.searchsorted(span_starts, chosen, side="right")  # No cell reaches into another span.
        places = np.flatnonzero(np.diff(cells, prepend=-1))
        return self._entries(chosen[places], chosen[np.append(places[1:], len(chosen)) - 1])

    def _entries(self, firsts: Array, lasts: Array) -> Entries:
        """The entries for some ascending ranges of records, each of which lies in one span."""
        spans, rows = self.locate(firsts)
        stops = rows + (lasts - firsts) + 1
        offsets, ends = np.empty_like(rows), np.empty_like(rows)
        edges = np.searchsorted(spans, np.arange(len(self.spans) + 1))
        for number in range(len(self.spans)):
            own = slice(edges[number], edges[number + 1])
            offsets[own], ends[own] = self.extents(number, rows[own], stops[own])
        return Entries(firsts, spans, offsets, ends)

    def _fitting(self, memory: int) -> int:
        """The records of as many steps as fit into `memory`, and of one at least."""
        return max(1, min(memory // self.record_bytes, _MOST_HELD) // self.batch_size) * self.batch_size

    @functools.cached_property
    def _deal(self) -> Deal:
        return dealt(self.pools, self.batch_size, self.seed)

    @functools.cached_property
    def _span_starts(self) -> Array:
        return starts_of(np.array([span.records for span in self.spans]))

    @functools.cached_property
    def _is_compressed(self) -> Array:
        return np.array([span.shard.compression != "none" for span in self.spans])

    @functools.cached_property
    def _run_lengths(self) -> Array:
        """For each pool. Every pool gets as many runs into the windows as a whole split does, so each mixes as well."""
        pools = self.pools
        lengths = np.ones_like(pools.sizes)
        if len(self._deal.pools) % self.batch_size:  # The seats drift through the lanes, so no lane can keep to runs.
            return lengths
        if self.record_bytes < LARGE_RECORD_BYTES:
            held = self._fitting(self.shuffle_memory) * self._deal.quotas // len(self._deal.pools)
            lengths = np.maximum(lengths, np.minimum(held, pools.sizes) // RUNS_HELD)
        if pools.members is None:
            lengths = np.maximum(lengths, ceil_divide(pools.sizes, math.ceil(MOST_RUNS / len(lengths))))
        if self._is_compressed.any():
            for pool, (start, size) in enumerate(zip(pools.starts, pools.sizes, strict=True)):
                touched = self._spans_of(start, size)
                if self._is_compressed[touched].any():  # Every read inflates its shard from the start, so few are best.
                    lengths[pool] = size // len(touched)
        return lengths

    def _spans_of(self, start: int, size: int) -> Array:
        """The spans that hold a pool."""
        if self.pools.members is None:
            return np.flatnonzero((start <= self._span_starts) & (self._span_starts < start + size))
        return np.unique(np.searchsorted(self._span_starts, self.pools.members[start : start + size], side="right") - 1)
