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

Evaluation has no lanes or windows: it reads the records as they are stored. `EvaluationOrder` says who gets which.

Slices and unions are read in the same way. `draws.py` extends all this to `indices`, `balance` and mixes.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.errors import UsageError, counted
from shardwright.format import hashing
from shardwright.schema.dtypes import Array

PADDING_RECORD = 0  # The record that fills evaluation's last batches.
PADDING_ADVICE = "Padding has `_mask` false and weight 0, so Keras then needs weighted_metrics= in place of metrics=."


def ceil_divide(number: Any, divisor: Any) -> Any:
    """Division that rounds up, exactly, for integers and for tensors."""
    return (number + divisor - 1) // divisor


def _least(first: Any, second: Any) -> Any:
    """The minimum, for integers, arrays and tensors alike."""
    return (first + second - abs(first - second)) // 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(ABC):
    """What worker number `worker`, out of `workers`, reads of each global batch of `batch_size`.

    The worker's share of a step is one batch for each of its `replicas`.
    """

    run_lengths: Array
    batch_size: int
    worker: int
    workers: int
    replicas: int = 1

    @functools.cached_property
    def record_count(self) -> int:
        return int(self.run_lengths.sum())

    @property
    def share(self) -> int:
        """The records that this worker reads at each step."""
        return self.batch_size // self.workers

    @property
    def label(self) -> str:
        """What tells this order from the others of one plan."""
        return f"{self.worker}-{self.workers}-{self.replicas}"

    @property
    def rows(self) -> int:
        """The records of one replica's full batch."""
        return self.share // self.replicas

    @abstractmethod
    def records(self, first_step: int, steps: int = 1) -> Array:
        """The numbers of the records that this worker reads, with a row for each step."""

    @abstractmethod
    def position_at(self, step: Any, replica: Any, row: Any) -> Any:
        """The position of a row of one of this worker's batches. The arguments may be arrays or tensors."""

    def positions(self, first_step: int, steps: int = 1) -> Array:
        """The position of each of `records(first_step, steps)`. It seeds the record's random transforms."""
        grid = np.ix_(np.arange(first_step, first_step + steps), np.arange(self.replicas), np.arange(self.rows))
        positions: Array = self.position_at(*grid)
        return positions.reshape(steps, self.share)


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
    """One pass, in which every replica of every worker takes `steps` steps. A record's position is its number.

    With `pad`, a worker reads its own range of the records, and positions past that range hold padding.

    Without it, batches at the end are short, and none is empty. Each step is divided as evenly as can be. If the last
    would have fewer records than there are replicas in all, the step before it hands over one for each. So only the
    last step is ever uneven. With B = 6, three workers and N = 13:

        step       0     1     2
        worker 0   0  1  2     3
        worker 1   4  5  6     7
        worker 2   8  9  10    11 12

    A short batch is still *read* as a full one, whose last rows repeat a record, and is cut to `real_rows` before
    anybody sees it. That keeps every stage before the cut static.

    Attributes:
        by_step: In place of a range for each worker, each step holds neighbouring records, as Keras's `predict` needs
            on several workers. It joins the first replica of every worker, then the second, and so on.
    """

    pad: bool = False
    by_step: bool = False

    def __post_init__(self) -> None:
        if not self.pad and self.record_count < self.steps * self._parts:
            takers = counted(self._parts, "worker" if self.replicas == 1 else "replica")
            larger = f", or use batch_size={2 * self._parts} or more" if self.record_count > self._parts else ""
            raise UsageError(
                f"{counted(self.record_count, 'record')} cannot give each of {takers} a batch in each of "
                f"{counted(self.steps, 'step')}. Pass pad=True{larger}. {PADDING_ADVICE}"
            )

    @property
    def label(self) -> str:
        return f"{super().label}-{self.by_step}"

    @functools.cached_property
    def steps(self) -> int:
        return int(ceil_divide(self.record_count, self.batch_size))

    @functools.cached_property
    def own_records(self) -> range:
        """This worker's range, unless the order is `by_step`."""
        count = self.record_count
        return range(count * self.worker // self.workers, count * (self.worker + 1) // self.workers)

    @property
    def is_static(self) -> bool:
        """Whether every batch has all its rows."""
        return self.pad or self.record_count % self.batch_size == 0

    @property
    def is_first_step_even(self) -> bool:
        return self.pad or self.steps > 1 or self.record_count % self._parts == 0

    @functools.cached_property
    def fills_in_turn(self) -> bool:
        """Whether each of the worker's batches takes all that it can from what is left of the worker's range."""
        has_plain_end = self.replicas == 1 and self._last_length == self.record_count % self.batch_size
        return not self.by_step and (self.is_static or has_plain_end)

    @property
    def weight(self) -> float:
        """What a real record must weigh, for a mean over all rows to be the mean over the real ones."""
        return self.steps * self.batch_size / self.record_count if self.pad else 1.0

    def real_rows(self, step: int) -> int:
        """How many rows at the start of a lone replica's batch are records of their own."""
        first, count = self._stretch(step, 0)
        return int(max(0, min(count, self.own_records.stop - first)) if self.pad else count)

    def position_at(self, step: Any, replica: Any, row: Any) -> Any:
        first, count = self._stretch(step, replica)
        return first + (row if self.is_static else _least(row, count - 1))

    def is_real(self, positions: Any) -> Any:
        """Which positions hold no padding. They may be an array or a tensor."""
        return positions < (self.own_records.stop if self.pad else self.record_count)

    def records(self, first_step: int, steps: int = 1) -> Array:
        positions = self.positions(first_step, steps)
        return np.where(self.is_real(positions), positions, PADDING_RECORD)

    @property
    def _parts(self) -> int:
        """The batches of one step, over all workers."""
        return self.workers * self.replicas

    @functools.cached_property
    def _last_length(self) -> int:
        """The records of the last step, over all workers."""
        left = self.record_count - (self.steps - 1) * self.batch_size
        return left if left >= self._parts else left + self._parts

    def _records_before(self, step: Any) -> Any:
        """The records of all steps before `step`, which is `steps` at most."""
        before_last = _least(step * self.batch_size, self.record_count - self._last_length)
        return before_last + step // self.steps * self._last_length

    def _stretch(self, step: Any, replica: Any) -> tuple[Any, Any]:
        """The first position of a batch, and how many rows it has."""
        if self.fills_in_turn:
            first = self.own_records.start + step * self.share + replica * self.rows
            return first, self.rows if self.is_static else _least(self.rows, self.own_records.stop - first)
        before = self._records_before(step)
        length = self._records_before(step + 1) - before
        part = replica * self.workers + self.worker if self.by_step else self.worker * self.replicas + replica
        into_step = length * part // self._parts
        count = length * (part + 1) // self._parts - into_step
        if self.by_step:
            return before + into_step, count
        into_share = into_step - length * self.worker // self.workers
        return self.own_records.start + before // self.workers + into_share, count
