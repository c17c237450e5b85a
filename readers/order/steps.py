"""Which records make a step: the `Order` that every way of reading asks, and evaluation's order.

The chosen records are numbered from 0 as they are stored. A step is one global batch, and each of its rows has a
*position*, which seeds that row's random transforms. Nothing is carried from step to step, so a far step costs no more
than the first. Training's orders are in `runs.py` and `draws.py`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.errors import UsageError, counted
from shardwright.schema.dtypes import Array

FOREVER = 1 << 62  # A position that no job reaches.
PADDING_RECORD = 0  # The record that fills evaluation's last batches.
PADDING_ADVICE = "Padding has `_mask` false and weight 0, so Keras then needs weighted_metrics= in place of metrics=."


def is_whole_number(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def ceil_divide(number: Any, divisor: Any) -> Any:
    """Division that rounds up, exactly, for integers and for tensors."""
    return (number + divisor - 1) // divisor


def minimum(first: Any, second: Any) -> Any:
    """The minimum, for integers, arrays and tensors alike."""
    return (first + second - abs(first - second)) // 2


def starts_of(lengths: Array) -> Array:
    """Where each of some things starts, if they are laid end to end."""
    starts: Array = np.cumsum(lengths) - lengths
    return starts


@dataclass(frozen=True)
class Stage:
    """From `start` until the next stage, each dataset or bucket has its one of `weights`."""

    start: int
    weights: Sequence[float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(ABC):
    """What worker number `worker`, out of `workers`, reads of each global batch of `batch_size`.

    The worker's share of a step is one batch for each of its `replicas`.
    """

    record_count: int
    batch_size: int
    worker: int
    workers: int
    replicas: int = 1

    @property
    def steps(self) -> int:
        """The step at which the order ends. Training never gets there."""
        return FOREVER // self.batch_size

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

    def rows_at(self, step: int) -> int:
        """How many of this worker's records of a step reach the batch, if it has one replica."""
        return self.share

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
        row_weight: The `weight` under `pad`, where this pass is only a part of an evaluation.
    """

    pad: bool = False
    by_step: bool = False
    row_weight: float | None = None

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
        return (self.row_weight or self.steps * self.batch_size / self.record_count) if self.pad else 1.0

    def rows_at(self, step: int) -> int:
        return self.share if self.is_static else self.real_rows(step)

    def real_rows(self, step: int) -> int:
        """How many rows at the start of a lone replica's batch are records of their own."""
        first, count = self._place_batch(step, 0)
        return int(max(0, min(count, self.own_records.stop - first)) if self.pad else count)

    def position_at(self, step: Any, replica: Any, row: Any) -> Any:
        first, count = self._place_batch(step, replica)
        return first + (row if self.is_static else minimum(row, count - 1))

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
        before_last = minimum(step * self.batch_size, self.record_count - self._last_length)
        return before_last + step // self.steps * self._last_length

    def _place_batch(self, step: Any, replica: Any) -> tuple[Any, Any]:
        """The first position of a batch, and how many rows it has."""
        if self.fills_in_turn:
            first = self.own_records.start + step * self.share + replica * self.rows
            return first, self.rows if self.is_static else minimum(self.rows, self.own_records.stop - first)
        before = self._records_before(step)
        length = self._records_before(step + 1) - before
        part = replica * self.workers + self.worker if self.by_step else self.worker * self.replicas + replica
        into_step = length * part // self._parts
        count = length * (part + 1) // self._parts - into_step
        if self.by_step:
            return before + into_step, count
        into_share = into_step - length * self.worker // self.workers
        return self.own_records.start + before // self.workers + into_share, count


@dataclass(frozen=True, kw_only=True, eq=False)
class ListedOrder(EvaluationOrder):
    """One pass over the `listed` records, as they are given. A position is a place in that list."""

    listed: Array

    def records(self, first_step: int, steps: int = 1) -> Array:
        records: Array = self.listed[super().records(first_step, steps)]
        return records
