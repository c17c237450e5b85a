"""The read order, in NumPy alone. This is the specification; `tf/stream.py` builds the same order as a graph.

A split's N records are numbered from 0 as they are stored. An order says which numbers a worker reads at each step.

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

Each shuffle is a hash of the seed and of the epoch, lane and window. Nothing is carried from step to step, so a far
step costs no more than the first.

Evaluation has no lanes or windows: each worker reads its own range of the records as they are stored.

Slices and unions are read in the same way. `draws.py` extends all this to `indices`, `balance` and mixes.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import hashing
from shardwright.format.dtypes import Array

PADDING_RECORD = 0  # The record that fills evaluation's last batches.


def ceil_divide(number: Any, divisor: Any) -> Any:
    """Division that rounds up, exactly, for integers and for tensors."""
    return (number + divisor - 1) // divisor


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(ABC):
    """What worker number `worker`, out of `workers`, reads of each global batch of `batch_size`."""

    run_lengths: Array
    batch_size: int
    worker: int
    workers: int

    @functools.cached_property
    def record_count(self) -> int:
        return int(self.run_lengths.sum())

    @property
    def share(self) -> int:
        """The records that this worker reads at each step."""
        return self.batch_size // self.workers

    @abstractmethod
    def records(self, first_step: int, steps: int = 1) -> Array:
        """The numbers of the records that this worker reads, with a row for each step."""

    @abstractmethod
    def first_position(self, step: Any) -> Any:
        """The position at which this worker's share of a step starts. `step` may be a tensor."""

    def positions(self, first_step: int, steps: int = 1) -> Array:
        """The position of each of `records(first_step, steps)`. It seeds the record's random transforms."""
        firsts: Array = self.first_position(np.arange(first_step, first_step + steps))
        return firsts[:, np.newaxis] + np.arange(self.share)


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

    def first_position(self, step: Any) -> Any:
        return step * self.batch_size + self.worker * self.share

    def records(self, first_step: int, steps: int = 1) -> Array:
        start, stop = first_step * self.turns_a_step, (first_step + steps) * self.turns_a_step
        by_lane = [self._lane_records(lane, start, stop) for lane in self.own_lanes]
        return np.hstack([records.reshape(steps, self.turns_a_step) for records in by_lane])

    def window_at(self, lane: int, turn: int) -> Window:
        """The window from which a lane gives its record at `turn`."""
        step, into_step = divmod(turn, self.turns_a_step)
        epoch = (step * self.batch_size + lane * self.turns_a_step + into_step) // self.record_count

        earlier_turns = self._turns_before(epoch * self.record_count)
        portions = self._turns_before((epoch + 1) * self.record_count) - earlier_turns
        first_turn, portion = int(earlier_turns[lane]), int(portions[lane])

        # A portion's windows are about equal, so that the last is no sliver that hardly mixes.
        window_size = ceil_divide(portion, ceil_divide(portion, self.window))
        number = (turn - first_turn) // window_size
        start = number * window_size
        size = min(window_size, portion - start)

        places = portions[:lane].sum() + start + np.arange(size)
        if self.has_lone_records:
            picks = np.arange(size)
        else:
            picks = _permutation(size, _subkey(self.windows_key, epoch, lane, number))
        return Window(first_turn + start, _run_sequence(self, epoch).records_at(places), picks)

    def _turns_before(self, position: int) -> Array:
        """For each lane, how many of the positions below `position` are its own."""
        step, into_step = divmod(position, self.batch_size)
        lane_starts = np.arange(self.lanes) * self.turns_a_step
        return step * self.turns_a_step + np.clip(into_step - lane_starts, 0, self.turns_a_step)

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
    """The runs in one epoch's sequence: each one's first record, and the place at which it starts in the epoch."""

    first_records: Array
    starts: Array

    def records_at(self, places: Array) -> Array:
        runs = np.searchsorted(self.starts, places, side="right") - 1
        records: Array = self.first_records[runs] + (places - self.starts[runs])
        return records


@functools.lru_cache(maxsize=2)  # All windows of an epoch need it, and near an epoch's end lanes are in two.
def _run_sequence(order: TrainingOrder, epoch: int) -> _RunSequence:
    lengths = order.run_lengths
    sequence = _permutation(len(lengths), _subkey(order.runs_key, epoch))
    return _RunSequence(first_records=starts_of(lengths)[sequence], starts=starts_of(lengths[sequence]))


def starts_of(lengths: Array) -> Array:
    """Where each of some things starts, if they are laid end to end."""
    starts: Array = np.cumsum(lengths) - lengths
    return starts


def _subkey(key: int, *numbers: int) -> int:
    for number in numbers:
        key = int(hashing.mix(np.array([number]), key)[0])
    return key


def _permutation(count: int, key: int) -> Array:
    """The numbers below `count`, by descending hash."""
    return np.argsort(hashing.mix(np.arange(count), key))[::-1]


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluationOrder(Order):
    """One pass over this worker's range of the records, padded so that every worker takes `steps` steps.

    A record's position is its number. Positions past the range hold padding.
    """

    @property
    def steps(self) -> int:
        return int(ceil_divide(self.record_count, self.batch_size))

    @property
    def own_records(self) -> range:
        count = self.record_count
        return range(count * self.worker // self.workers, count * (self.worker + 1) // self.workers)

    @property
    def weight(self) -> float:
        """What a real record must weigh, for a mean over all rows to be the mean over the real ones."""
        return self.steps * self.batch_size / self.record_count

    def first_position(self, step: Any) -> Any:
        return self.own_records.start + step * self.share

    def is_real(self, positions: Any) -> Any:
        """Which positions hold no padding. They may be an array or a tensor."""
        return positions < self.own_records.stop

    def records(self, first_step: int, steps: int = 1) -> Array:
        positions = self.positions(first_step, steps)
        return np.where(self.is_real(positions), positions, PADDING_RECORD)
