"""Training's order of `indices`, `balance` and mixes. Read `runs.py` and `deals.py` first.

The deal gives each position a pool and a draw, and so one of that pool's epochs. Within an epoch a pool is
read as a whole split is: its members are cut into runs, the runs are put in a new sequence, and each lane gets one
portion of that sequence, as long as the number of the epoch's draws that fall to the lane.

A window is a fixed number of a lane's turns. Its turns of one pool and one epoch are a **group**. A group takes the
next members of the lane's portion, and shuffles them among its own turns, so no position changes its pool or epoch.

There may be thousands of pools, and a rare class may go through thousands of epochs in one window. So no sequence is
ever listed: `shuffle` tells where one number goes. The records of a window are then some arithmetic on arrays, which
is written once, here. `Arithmetic` has the few operations that NumPy and TensorFlow spell differently.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import hashing
from shardwright.readers.order.deals import Deal, Pools
from shardwright.readers.order.runs import Ranges, TrainingOrder, Window
from shardwright.readers.order.steps import starts_of
from shardwright.schema.dtypes import Array

_ROUNDS = 16  # Each round of a shuffle halves the chance that two neighbours stay together.


class Arithmetic:
    """Operations on int64 arrays, in NumPy. Products wrap around."""

    arange: Callable[..., Any] = staticmethod(np.arange)
    maximum: Callable[..., Any] = staticmethod(np.maximum)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return other + (chosen - other) * condition  # `np.where` branches, which is slow for tossed coins.

    def take(self, values: Any, places: Any) -> Any:
        return values[places]

    def below_so_far(self, table: Array, bound: Any) -> Any:
        """For each place in `table`, and for its end, how many earlier values are below `bound`."""
        return np.concatenate([[0], np.cumsum(table < bound)])

    def last_at_most(self, table: Array, values: Any) -> Any:
        """For each value, the last place in an ascending `table` that holds no more than it."""
        return np.searchsorted(table, values, side="right") - 1

    def groups(self, values: Any) -> tuple[Any, Any, Any]:
        """The group of each value, where equal values are a group; and each group's first place and size."""
        _, firsts, groups, sizes = np.unique(values, return_index=True, return_inverse=True, return_counts=True)
        return groups, firsts, sizes

    def mix(self, values: Any, keys: Any) -> Any:
        values, keys = np.broadcast_arrays(values, keys)
        return hashing.mix(values, keys.astype(np.uint64)).view(np.int64)

    def repeat(self, times: int, step: Callable[[Any, Any], Any], values: Any) -> Any:
        """`values`, after `step(number, values)` for each number below `times`."""
        for number in range(times):
            values = step(number, values)
        return values


def shuffle(arrays: Arithmetic, values: Any, groups: Any, counts: Any, keys: Any) -> Any:
    """Where each value goes, if its group's numbers below `counts[group]` are shuffled under `keys[group]`.

    This is the swap-or-not shuffle. A round pairs every number with its mirror image about a pivot, and tosses one coin
    for each pair, which says whether the two swap.
    """
    own_counts, all_keys = arrays.take(counts, groups), arrays.mix(arrays.arange(_ROUNDS)[:, None], keys)

    def one_round(number: Any, values: Any) -> Any:
        round_keys = arrays.take(all_keys, number)
        partners = arrays.take(round_keys % counts, groups) - values
        partners = arrays.where(partners < 0, partners + own_counts, partners)
        swaps = (arrays.maximum(values, partners) + 1) * arrays.take(round_keys, groups) < 0
        return arrays.where(swaps, partners, values)

    return arrays.repeat(_ROUNDS, one_round, values)


@dataclass(frozen=True, kw_only=True, eq=False)
class DrawnOrder(TrainingOrder):
    """An endless order of draws from pools, each window of which is worked out by itself.

    Attributes:
        run_lengths: For each pool, the members in each of its runs. A last run may be shorter.
        window: The turns of a window, which are whole steps.
    """

    pools: Pools

    def window_at(self, lane: int, turn: int) -> Window:
        number = turn // self.window
        window = self._last_windows.get(lane)
        if window is None or window.first_turn != number * self.window:
            records, picks = np.unique(self.window_records(Arithmetic(), lane, number), return_inverse=True)
            window = self._last_windows[lane] = Window(number * self.window, records, picks)
        return window

    @functools.cached_property
    def _last_windows(self) -> dict[int, Window]:
        """By lane, so that asking for one step after another is cheap."""
        return {}

    def window_records(self, arrays: Arithmetic, lane: Any, number: Any) -> Any:
        """The record at each turn of a lane's window."""
        pools, members = self.window_members(arrays, lane, number)
        members += arrays.take(self.pools.starts, pools)
        return members if self.pools.members is None else arrays.take(self.pools.members, members)

    @abstractmethod
    def window_members(self, arrays: Arithmetic, lane: Any, number: Any) -> tuple[Any, Any]:
        """The pool at each turn of a lane's window, and the member's number within that."""

    def window_positions(self, arrays: Arithmetic, lane: Any, number: Any) -> Any:
        turns = number * self.window + arrays.arange(self.window)
        return turns // self.turns_a_step * (self.batch_size - self.turns_a_step) + lane * self.turns_a_step + turns

    def members_at(self, arrays: Arithmetic, places: Any, groups: Any, group_pools: Any, keys: Any) -> Any:
        """The member at each place of its epoch's sequence of runs."""
        take = arrays.take
        sizes, lengths = take(self.pools.sizes, group_pools), take(self.run_lengths, group_pools)
        whole_runs, own_lengths = sizes // lengths, take(lengths, groups)
        # A short last run is not shuffled with the others. Turning the whole sequence lets it come anywhere.
        places = (places + take(keys % sizes, groups)) % take(sizes, groups)
        runs = places // own_lengths
        if self.run_lengths.max() > _ROUNDS:  # Then it pays to move each run once, and not each of its members.
            own, firsts, _ = arrays.groups(groups * int(self.pools.sizes.max()) + runs)
            moved = take(shuffle(arrays, take(runs, firsts), take(groups, firsts), whole_runs, keys), own)
        else:
            moved = shuffle(arrays, runs, groups, whole_runs, keys)
        return arrays.where(runs < take(whole_runs, groups), places + (moved - runs) * own_lengths, places)


@dataclass(frozen=True, kw_only=True, eq=False)
class DealtOrder(DrawnOrder):
    """Draws in fixed shares.

    Unless all runs have the length 1, the deal's seats must be a multiple of the batch, so that a seat is always in the
    same lane.
    """

    deal: Deal

    def window_members(self, arrays: Arithmetic, lane: Any, number: Any) -> tuple[Any, Any]:
        take, positions = arrays.take, self.window_positions(arrays, lane, number)
        pools, draws = self._draws_at(arrays, positions)
        sizes = take(self.pools.sizes, pools)
        epochs = draws // sizes

        groups, firsts, counts = arrays.groups(epochs * len(self.pools.sizes) + pools)
        group_pools = take(pools, firsts)
        keys = self._epoch_keys(arrays, group_pools, take(epochs, firsts))
        if self.has_lone_records:  # The sequence is a perfect shuffle, which needs no portions and no second shuffle.
            members = shuffle(arrays, draws % sizes, groups, take(sizes, firsts), keys)
        else:
            places = self._places(arrays, lane, pools, draws, epochs * sizes, sizes)
            first_places = take(take(places, firsts), groups)
            window_keys = arrays.mix(take(positions, firsts), keys)
            places = first_places + shuffle(arrays, places - first_places, groups, counts, window_keys)
            members = self.members_at(arrays, places, groups, group_pools, keys)
        return pools, members

    def rests_at(self, step: int) -> list[Ranges]:
        arrays, sizes, pools = Arithmetic(), self.pools.sizes, np.arange(len(self.pools.sizes))
        draws = self.deal.draws_before(step * self.batch_size)
        keys, epoch_starts = self._epoch_keys(arrays, pools, draws // sizes), draws // sizes * sizes
        if self.has_lone_records:
            left = [np.arange(draws[pool] - epoch_starts[pool], sizes[pool]) for pool in pools]
            members = shuffle(arrays, np.concatenate(left), np.repeat(pools, list(map(len, left))), sizes, keys)
            return [(own, np.ones_like(own)) for own in np.split(members, np.cumsum(list(map(len, left)))[:-1])]

        number, done = divmod(step * self.turns_a_step, self.window)
        ends = epoch_starts + sizes
        after = np.minimum(self.deal.draws_before((number + 1) * self.window * self.lanes), ends)
        starts, stops = (
            np.array([self._places(arrays, lane, pools, edge, epoch_starts, sizes) for lane in range(self.lanes)])
            for edge in (after, ends)
        )
        rests = []
        for pool, held in enumerate(self._held_members(number, done, ends)):
            # What the lanes have yet to read is cut wherever a run of the turned sequence starts.
            turned = (np.arange(0, sizes[pool], self.run_lengths[pool]) - keys[pool] % sizes[pool]) % sizes[pool]
            edges = np.unique(np.concatenate([turned, starts[:, pool], stops[:, pool]]))
            lanes = arrays.last_at_most(starts[:, pool], edges[:-1])
            is_left = (lanes >= 0) & (edges[:-1] < stops[lanes, pool])
            places = edges[:-1][is_left]
            firsts = self.members_at(arrays, places, np.zeros_like(places), pools[[pool]], keys[[pool]])
            rests.append(
                (np.concatenate([held, firsts]), np.concatenate([np.ones_like(held), np.diff(edges)[is_left]]))
            )
        return rests

    def _held_members(self, number: int, done: int, ends: Array) -> list[Array]:
        """For each pool, its draws below `ends` after the first `done` turns of all lanes' window, run by run."""
        arrays, found = Arithmetic(), []
        for lane in range(self.lanes):
            pools, draws = self._draws_at(arrays, self.window_positions(arrays, lane, number)[done:])
            members = self.window_members(arrays, lane, number)[1][done:]
            found.append(np.stack([pools, members])[:, draws < ends[pools]])
        pools, members = np.hstack(found)
        by_run = np.lexsort([members, hashing.mix(members // self.run_lengths[pools], self.windows_key), pools])
        return np.split(members[by_run], np.cumsum(np.bincount(pools, minlength=len(ends)))[:-1])

    def _draws_at(self, arrays: Arithmetic, positions: Any) -> tuple[Any, Any]:
        """The pool of each position, and the number of its draw."""
        take, deal = arrays.take, self.deal
        seats = positions % len(deal.pools)
        pools = take(deal.pools, seats)
        return pools, positions // len(deal.pools) * take(deal.quotas, pools) + take(deal.ranks, seats)

    def _epoch_keys(self, arrays: Arithmetic, pools: Any, epochs: Any) -> Any:
        return arrays.mix(epochs, arrays.mix(pools, self.runs_key >> 1))  # An int64 holds 63 bits.

    @functools.cached_property
    def _seat_lanes(self) -> Array:
        lanes: Array = self.deal.seats % self.batch_size // self.turns_a_step
        return lanes

    def _places(self, arrays: Arithmetic, lane: Any, pools: Any, draws: Any, epoch_starts: Any, sizes: Any) -> Any:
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
