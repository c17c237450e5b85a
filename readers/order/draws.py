"""The quantities of a read that has `indices`, `balance` or a mix. `draws.py` says what the words mean.

Once released, every number here that `DrawnOrder` is given is part of the order, and must not change.

The orders of `indices`, `balance` and mixes. Read `order.py` and `pools.py` first.

In training, the deal gives each position a pool and a draw, and so one of that pool's epochs. Within an epoch a pool is
read as a whole split is: its members are cut into runs, the runs are put in a new sequence, and each lane gets one
portion of that sequence, as long as the number of the epoch's draws that fall to the lane.

A window is a fixed number of a lane's turns. Its turns of one pool and one epoch are a **group**. A group takes the
next members of the lane's portion, and shuffles them among its own turns, so no position changes its pool or epoch.

There may be thousands of pools, and a rare class may go through thousands of epochs in one window. So no sequence is
ever listed: `_shuffled` tells where one number goes. The records of a window are then some arithmetic on arrays, which
is written once, here. `Arrays` has the few operations that NumPy and TensorFlow spell differently.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import hashing
from shardwright.readers.order.plan import BOOKKEEPING_BYTES, LARGE_RECORD_BYTES, MOST_RUNS, RUNS_HELD, ReadPlan
from shardwright.readers.order.pools import Deal, Pools, dealt
from shardwright.readers.order.runs import EvaluationOrder, TrainingOrder, Window, ceil_divide, starts_of
from shardwright.schema.dtypes import Array

_ROUNDS = 16  # Each round of a shuffle halves the chance that two neighbours stay together.


class Arrays:
    """Operations on int64 arrays, in NumPy. Products wrap around."""

    arange: Callable[..., Any] = staticmethod(np.arange)
    maximum: Callable[..., Any] = staticmethod(np.maximum)
    where: Callable[..., Any] = staticmethod(np.where)

    def take(self, values: Any, places: Any) -> Any:
        return values[places]

    def below_so_far(self, table: Array, bound: Any) -> Any:
        """For each place in `table`, and for its end, how many earlier values are below `bound`."""
        return np.concatenate([[0], np.cumsum(table < bound)])

    def groups(self, values: Any) -> tuple[Any, Any, Any]:
        """The group of each value, where equal values are a group; and each group's first place and size."""
        _, firsts, groups, sizes = np.unique(values, return_index=True, return_inverse=True, return_counts=True)
        return groups, firsts, sizes

    def mix(self, values: Any, keys: Any) -> Any:
        values, keys = np.broadcast_arrays(values, keys)
        return hashing.mix(values, keys.astype(np.uint64)).view(np.int64)

    def repeated(self, times: int, step: Callable[[Any, Any], Any], values: Any) -> Any:
        """`values`, after `step(number, values)` for each number below `times`."""
        for number in range(times):
            values = step(number, values)
        return values


def _shuffled(arrays: Arrays, values: Any, groups: Any, counts: Any, keys: Any) -> Any:
    """Where each value goes, if its group's numbers below `counts[group]` are shuffled under `keys[group]`.

    This is the swap-or-not shuffle. A round pairs every number with its mirror image about a pivot, and tosses one coin
    for each pair, which says whether the two swap.
    """
    own_counts = arrays.take(counts, groups)

    def one_round(number: Any, values: Any) -> Any:
        round_keys = arrays.mix(number, keys)
        partners = arrays.take(round_keys % counts, groups) - values
        partners = arrays.where(partners < 0, partners + own_counts, partners)
        swaps = (arrays.maximum(values, partners) + 1) * arrays.take(round_keys, groups) < 0
        return arrays.where(swaps, partners, values)

    return arrays.repeated(_ROUNDS, one_round, values)


@dataclass(frozen=True, kw_only=True, eq=False)
class DrawnOrder(TrainingOrder):
    """An endless order of draws from pools.

    Attributes:
        run_lengths: For each pool, the members in each of its runs. A last run may be shorter. Unless all are 1, the
            deal's seats must be a multiple of the batch, so that a seat is always in the same lane.
        window: The turns of a window, which are whole steps.
    """

    pools: Pools
    deal: Deal

    @functools.cached_property
    def record_count(self) -> int:
        return int(self.pools.sizes.sum())

    def window_at(self, lane: int, turn: int) -> Window:
        number = turn // self.window
        window = self._last_windows.get(lane)
        if window is None or window.first_turn != number * self.window:
            records, picks = np.unique(self.window_records(Arrays(), lane, number), return_inverse=True)
            window = self._last_windows[lane] = Window(number * self.window, records, picks)
        return window

    @functools.cached_property
    def _last_windows(self) -> dict[int, Window]:
        """By lane, so that asking for one step after another is cheap."""
        return {}

    def window_records(self, arrays: Arrays, lane: Any, number: Any) -> Any:
        """The record at each turn of a lane's window."""
        take, deal, seat_count = arrays.take, self.deal, len(self.deal.pools)
        turns = number * self.window + arrays.arange(self.window)
        steps = turns // self.turns_a_step
        positions = steps * (self.batch_size - self.turns_a_step) + lane * self.turns_a_step + turns
        seats = positions % seat_count
        pools = take(deal.pools, seats)
        draws = positions // seat_count * take(deal.quotas, pools) + take(deal.ranks, seats)
        sizes = take(self.pools.sizes, pools)
        epochs = draws // sizes

        groups, firsts, counts = arrays.groups(epochs * len(deal.quotas) + pools)
        group_pools = take(pools, firsts)
        keys = arrays.mix(take(epochs, firsts), arrays.mix(group_pools, self.runs_key >> 1))  # An int64 holds 63 bits.
        if self.has_lone_records:  # The sequence is a perfect shuffle, which needs no portions and no second shuffle.
            members = _shuffled(arrays, draws % sizes, groups, take(sizes, firsts), keys)
        else:
            places = self._places(arrays, lane, pools, draws, epochs * sizes, sizes)
            first_places = take(take(places, firsts), groups)
            window_keys = arrays.mix(take(positions, firsts), keys)
            places = first_places + _shuffled(arrays, places - first_places, groups, counts, window_keys)
            members = self._members_at(arrays, places, groups, group_pools, keys)

        members += take(self.pools.starts, pools)
        if self.pools.members is None:
            return members
        return take(self.pools.members, members)

    @functools.cached_property
    def _seat_lanes(self) -> Array:
        lanes: Array = self.deal.seats % self.batch_size // self.turns_a_step
        return lanes

    def _places(self, arrays: Arrays, lane: Any, pools: Any, draws: Any, epoch_starts: Any, sizes: Any) -> Any:
        """Each draw's place in its epoch: after the earlier lanes' portions, and its own lane's earlier draws."""
        take = arrays.take
        quotas, first_seats = take(self.deal.quotas, pools), take(starts_of(self.deal.quotas), pools)

        def draws_between(seats_before: Any, start: Any, stop: Any) -> Any:
            """How many of a pool's draws from `start` up to `stop` are at the seats that `seats_before` counts."""
            in_a_table = take(seats_before, first_seats + quotas) - take(seats_before, first_seats)
            partial = take(seats_before, first_seats + stop % quotas) - take(seats_before, first_seats + start % quotas)
            return (stop // quotas - start // quotas) * in_a_table + partial

        earlier = arrays.below_so_far(self._seat_lanes, lane)
        own = arrays.below_so_far(self._seat_lanes, lane + 1) - earlier
        return draws_between(earlier, epoch_starts, epoch_starts + sizes) + draws_between(own, epoch_starts, draws)

    def _members_at(self, arrays: Arrays, places: Any, groups: Any, group_pools: Any, keys: Any) -> Any:
        """The member at each place of its epoch's sequence of runs."""
        take = arrays.take
        sizes, lengths = take(self.pools.sizes, group_pools), take(self.run_lengths, group_pools)
        whole_runs, own_lengths = sizes // lengths, take(lengths, groups)
        # A short last run is not shuffled with the others. Turning the whole sequence lets it come anywhere.
        places = (places + take(keys % sizes, groups)) % take(sizes, groups)
        runs = places // own_lengths
        moved = _shuffled(arrays, runs, groups, whole_runs, keys)
        return arrays.where(runs < take(whole_runs, groups), places + (moved - runs) * own_lengths, places)


@dataclass(frozen=True, kw_only=True, eq=False)
class ListedOrder(EvaluationOrder):
    """One pass over the `listed` records, as they are given. A position is a place in that list."""

    listed: Array

    def records(self, first_step: int, steps: int = 1) -> Array:
        records: Array = self.listed[super().records(first_step, steps)]
        return records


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
