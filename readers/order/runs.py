"""Training's order of a split or slice. This is the specification, and `tf/stream.py` streams it in a graph.

**Runs.** The records are cut into runs of neighbours, each of which is one read from a shard. An order knows only the
runs' lengths. Every epoch puts the runs in a new sequence, which mixes records that are stored far apart.

**Lanes.** Training fills an endless row of positions. With a global batch of B, position g is in step g // B and in
epoch g // N, so an epoch may end inside a batch. Each step is divided equally among the lanes. A lane counts its own
positions from 0, and those are its *turns*. With B = 4, two lanes and N = 7:

    position   0  1  2  3 | 4  5  6  7 | 8  9 10 11 |12 13 14 15
    lane       0  0  1  1 | 0  0  1  1 | 0  0  1  1 | 0  0  1  1
    turn       0  1  0  1 | 2  3  2  3 | 4  5  4  5 | 6  7  6  7
    epoch      0  0  0  0 | 0  0  0  1 | 1  1  1  1 | 1  1  2  2

An epoch's sequence of runs is cut into one *portion* for each lane, with as many records as the lane has turns in that
epoch: here 4 and 3, and then 4 and 3 again. A worker reads whole lanes, and no lane depends on another. That is why
every worker count that divides the lanes gives the same global batches.

**Windows.** A lane reads its portion a window at a time, and gives out each window shuffled, which parts the
neighbours of a run. Where every run is a lone record, the sequence of runs is a perfect shuffle already, and stays.

Each shuffle is a hash of the seed and of the epoch, lane and window. Resumed jobs depend on this order, so it never
changes. `draws.py` extends it to `indices`, `balance` and mixes.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import hashing
from shardwright.readers.order.steps import Order, ceil_divide, minimum, starts_of
from shardwright.schema.dtypes import Array


@dataclass(frozen=True, kw_only=True)
class Portion:
    """A lane's part of an epoch's sequence, in integers or tensors.

    Attributes:
        first_turn: The turn at which the lane starts on it.
        start, length: Its first place in the sequence, and its records.
        window: The records of each of its windows but the last, which may have fewer.
    """

    first_turn: Any
    start: Any
    length: Any
    window: Any


@dataclass(frozen=True, eq=False)
class Window:
    """Records that a lane holds at once. At turn `first_turn + i` it gives `records[picks[i]]`.

    `records` are in the sequence in which they are read. Where an order repeats a record, so may `picks`.
    """

    first_turn: int
    records: Array
    picks: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingOrder(Order):
    """An endless order. `workers` divides `lanes`, which divides `batch_size`. A lane holds up to `window` records.

    `records` shuffles every window that it touches, so ask for many steps at once, or go by `window_at`.
    """

    run_lengths: Array
    lanes: int
    window: int
    seed: int

    @property
    def turns_a_step(self) -> int:
        """The records that each lane gives to a step."""
        return self.batch_size // self.lanes

    @property
    def own_lanes(self) -> range:
        count = self.lanes // self.workers
        return range(self.worker * count, (self.worker + 1) * count)

    @functools.cached_property
    def has_lone_records(self) -> bool:
        return bool(self.run_lengths.max() == 1)

    @property
    def runs_key(self) -> int:
        return hashing.salt(self.seed, "runs")

    @property
    def windows_key(self) -> int:
        return hashing.salt(self.seed, "windows")

    def position_at(self, step: Any, replica: Any, row: Any) -> Any:
        return step * self.batch_size + self.worker * self.share + replica * self.rows + row

    def records(self, first_step: int, steps: int = 1) -> Array:
        start, stop = first_step * self.turns_a_step, (first_step + steps) * self.turns_a_step
        by_lane = [self._lane_records(lane, start, stop) for lane in self.own_lanes]
        return np.hstack([records.reshape(steps, self.turns_a_step) for records in by_lane])

    def window_at(self, lane: int, turn: int) -> Window:
        """The window from which a lane gives its record at `turn`."""
        step, into_step = divmod(turn, self.turns_a_step)
        epoch = (step * self.batch_size + lane * self.turns_a_step + into_step) // self.record_count

        portion = self.portion(lane, epoch)
        number = (turn - portion.first_turn) // portion.window
        done = number * portion.window
        size = min(portion.window, portion.length - done)
        records = _sequence_runs(self, epoch).records_between(portion.start + done, portion.start + done + size)
        picks = (
            np.arange(size) if self.has_lone_records else _permute(size, _subkey(self.windows_key, epoch, lane, number))
        )
        return Window(portion.first_turn + done, records, picks)

    def portion(self, lane: Any, epoch: Any) -> Portion:
        """A lane's part of an epoch. The arguments may be tensors."""

        def turns_before(position: Any, lanes: Any) -> Any:
            """How many of the positions below `position` belong to the first `lanes` lanes."""
            width = lanes * self.turns_a_step
            return position // self.batch_size * width + minimum(position % self.batch_size, width)

        first, last = epoch * self.record_count, (epoch + 1) * self.record_count
        start = turns_before(last, lane) - turns_before(first, lane)
        length = turns_before(last, lane + 1) - turns_before(first, lane + 1) - start
        # A portion's windows are about equal, so that the last is no sliver that hardly mixes. In a split that is
        # smaller than a batch, a portion can be empty.
        window_count = ceil_divide(length, self.window)
        is_empty = 1 - minimum(length, 1)
        return Portion(
            first_turn=turns_before(first, lane + 1) - turns_before(first, lane),
            start=start,
            length=length,
            window=ceil_divide(length, window_count + is_empty) + is_empty,
        )

    def run_sequence(self, epoch: int) -> Array:
        """The numbers of the runs, as they follow each other in an epoch."""
        return _permute(len(self.run_lengths), _subkey(self.runs_key, epoch))

    def _lane_records(self, lane: int, start: int, stop: int) -> Array:
        """What a lane gives at the turns from `start` up to `stop`."""
        records = np.empty(stop - start, np.int64)
        turn = start
        while turn < stop:
            window = self.window_at(lane, turn)
            picks = window.picks[turn - window.first_turn : stop - window.first_turn]
            records[turn - start : turn - start + len(picks)] = window.records[picks]
            turn += len(picks)
        return records


@dataclass(frozen=True, eq=False)
class _RunSequence:
    """The runs of one epoch: the place at which each ends, and what turns one of its places into a record's number."""

    ends: Array
    shifts: Array

    def records_between(self, start: int, stop: int) -> Array:
        first, last = np.searchsorted(self.ends, [start, stop - 1], side="right")
        lengths = np.diff(self.ends[first:last], prepend=start, append=stop)
        records: Array = np.arange(start, stop) + np.repeat(self.shifts[first : last + 1], lengths)
        return records


@functools.lru_cache(maxsize=2)  # All windows of an epoch need it, and near an epoch's end lanes are in two.
def _sequence_runs(order: TrainingOrder, epoch: int) -> _RunSequence:
    lengths, sequence = order.run_lengths, order.run_sequence(epoch)
    return _RunSequence(
        ends=np.cumsum(lengths[sequence]), shifts=starts_of(lengths)[sequence] - starts_of(lengths[sequence])
    )


def _subkey(key: int, *numbers: int) -> int:
    for number in numbers:
        key = int(hashing.mix(np.array([number]), key)[0])
    return key


def _permute(count: int, key: int) -> Array:
    """The numbers below `count`, by descending hash."""
    # Sorting is several times quicker than `argsort`, so each number travels in the lowest bits of its hash.
    numbers, low = np.arange(count, dtype=np.uint64), np.uint64((1 << int(count).bit_length()) - 1)
    hashes = hashing.mix(numbers, key)
    ascending: Array = np.sort(hashes & ~low | numbers)
    if ((ascending[1:] ^ ascending[:-1]) <= low).any():  # Two hashes differ in those bits alone.
        return np.argsort(hashes)[::-1]
    ascending &= low
    return ascending.view(np.int64)[::-1]
