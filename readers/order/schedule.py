"""Training's order of a mix whose weights change from a step on. Read `draws.py` and `turns.py` first.

Until the weights first change, the order *is* that of the fixed mix, or of the lone dataset, so any run can be steered.
From then on each pool is a stream that no weight has a say in: the **rest** of the epoch that it was in, and then new
epochs. The stages only tell whose turn each position is. So a later stage changes no earlier batch, and no record
repeats before its pool's epoch ends.

A stage may end at any step, so a stream cannot be shuffled in windows of steps. Instead, its sequence of runs is cut
into **pieces**, and some hundred **cursors** go through a piece each, side by side. With 3 cursors and pieces of 2:

    draw    0  1  2 | 3  4  5 | 6  7  8 | 9 10 11
    place   2  0  4 | 1  5  3 |10  6  8 | 7  9 11

Any stretch of draws thus mixes as many places as a window does, and is one read for each cursor. The cursors form
eight **strands**, and a step's rows take their draws strand by strand, so a worker mostly has its cursors to itself.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import hashing
from shardwright.readers.order.draws import Arithmetic, DrawnOrder, shuffle
from shardwright.readers.order.runs import Ranges, TrainingOrder
from shardwright.readers.order.steps import minimum, starts_of
from shardwright.readers.order.turns import Turns
from shardwright.schema.dtypes import Array

_STRANDS = 8
_FEWEST_CURSORS = 512


def count_cursors(batch_size: int) -> int:
    """A power of two, and so many that a batch seldom holds neighbours."""
    return max(_FEWEST_CURSORS, 1 << (batch_size - 1).bit_length())


@dataclass(frozen=True, eq=False)
class Rests:
    """The members that each pool had yet to give in its epoch, in ranges that are laid end to end.

    Attributes:
        sizes, starts: For each pool, the length of its rest, and the place at which that starts.
        firsts, shifts: For each range, its first place, and what turns one of its places into a member's number.
    """

    sizes: Array
    starts: Array
    firsts: Array
    shifts: Array

    @classmethod
    def join(cls, by_pool: Mapping[int, Ranges], pool_count: int) -> "Rests":
        """`by_pool` is ascending. Any other pool has not begun."""
        sizes = np.zeros(pool_count, np.int64)
        sizes[list(by_pool)] = [lengths.sum() for _, lengths in by_pool.values()]
        members, lengths = map(np.concatenate, zip(*by_pool.values(), strict=True))
        firsts = starts_of(lengths)
        shifts = members - firsts
        is_new = np.append(True, shifts[1:] != shifts[:-1])  # Ranges that touch are one, and so quicker to search.
        return cls(sizes, starts_of(sizes), firsts[is_new], shifts[is_new])


@dataclass(frozen=True, kw_only=True, eq=False)
class ScheduledOrder(DrawnOrder):
    """`first` up to the step `switch`, and then draws in `turns`. Those depend on neither `lanes` nor `window`.

    Attributes:
        turns: Whose turn each position is, among the ingredients.
        piece_lengths: For each pool, how far a cursor goes.
    """

    first: TrainingOrder
    switch: int
    turns: Turns
    rests: Rests
    piece_lengths: Array

    def records(self, first_step: int, steps: int = 1) -> Array:
        early = min(steps, max(0, self.switch - first_step))
        parts = [self.first.records(first_step, early)] if early else []
        return np.vstack([*parts, super().records(first_step + early, steps - early)])

    def window_members(self, arrays: Arithmetic, lane: Any, number: Any) -> tuple[Any, Any]:
        """The turns of a window that come before `switch` mean nothing."""
        take = arrays.take
        positions = arrays.maximum(self.window_positions(arrays, lane, number), self.switch * self.batch_size)
        step_starts = positions // self.batch_size * self.batch_size
        pools, draws, low, high = self.turns.find(arrays, positions, step_starts, step_starts + self.batch_size)
        if max(self.pools.counts) > 1:
            pools, draws = self._draw_classes(arrays, pools, draws)
            low, high = draws, draws + 1

        # Epoch 0 is the rest.
        rests, pool_sizes = take(self.rests.sizes, pools), take(self.pools.sizes, pools)
        epochs = (draws + pool_sizes - rests) // pool_sizes
        is_rest = draws < rests
        sizes = arrays.where(is_rest, rests, pool_sizes)
        epoch_starts = rests + epochs * pool_sizes - sizes
        low, high = arrays.maximum(low - epoch_starts, 0), minimum(high - epoch_starts, sizes)
        draws = _sort_by_strand(arrays, draws - epoch_starts, low, high)

        groups, firsts, _ = arrays.groups(epochs * len(self.pools.sizes) + pools)
        group_pools = take(pools, firsts)
        keys = arrays.mix(take(epochs, firsts), arrays.mix(group_pools, hashing.salt(self.seed, "stages") >> 1))
        places = self._follow_cursors(arrays, draws, sizes, take(self.piece_lengths, pools), take(keys, groups))

        in_rests = arrays.where(is_rest, places + take(self.rests.starts, pools), 0)
        of_rests = in_rests + take(self.rests.shifts, arrays.last_at_most(self.rests.firsts, in_rests))
        return pools, arrays.where(is_rest, of_rests, self.members_at(arrays, places, groups, group_pools, keys))

    @functools.cached_property
    def _classes(self) -> tuple[Array, Array]:
        """For each ingredient, the number of its pools, and the first of them."""
        counts = np.array(self.pools.counts)
        return counts, starts_of(counts)

    def _draw_classes(self, arrays: Arithmetic, ingredients: Any, draws: Any) -> tuple[Any, Any]:
        """The pool of each of an ingredient's draws, and its number there. Classes come in shuffled rounds."""
        take = arrays.take
        counts, first_pools = (take(table, ingredients) for table in self._classes)
        rounds = draws // counts
        groups, firsts, _ = arrays.groups(rounds * len(self.pools.counts) + ingredients)
        keys = arrays.mix(take(rounds, firsts), hashing.salt(self.seed, "rounds") >> 1)
        return first_pools + shuffle(arrays, draws % counts, groups, take(counts, firsts), keys), rounds

    def _follow_cursors(self, arrays: Arithmetic, draws: Any, sizes: Any, pieces: Any, keys: Any) -> Any:
        """The place of each draw in an epoch of `sizes`. The last pieces are longer, and take all that is left."""
        cursors = count_cursors(self.batch_size)
        width, rounds, full_rounds = cursors // _STRANDS, draws // cursors, sizes // cursors
        last_start = arrays.maximum(full_rounds // pieces - 1, 0) * pieces
        starts = minimum(rounds // pieces * pieces, last_start)
        # An odd factor and an offset give each round a new order of a strand's cursors.
        hashes = arrays.mix(rounds, keys) % (width * width)
        own = draws % _STRANDS * width + (draws % cursors // _STRANDS * (2 * hashes + 1) + hashes // width) % width
        own = arrays.where(rounds < full_rounds, own, draws % cursors)
        in_last = own * (full_rounds - starts) + minimum(own, sizes % cursors)
        return starts * cursors + arrays.where(starts < last_start, own * pieces, in_last) + rounds - starts


def _sort_by_strand(arrays: Arithmetic, draws: Any, low: Any, high: Any) -> Any:
    """The draws from `low` up to `high` change places, so that those of strand 0 come first. Up to seven stay last."""
    ranks, each = draws - low, (high - low) // _STRANDS
    divisors = arrays.maximum(each, 1)
    moved = low + (ranks // divisors - low) % _STRANDS + ranks % divisors * _STRANDS
    return arrays.where(ranks < each * _STRANDS, moved, draws)
