"""One worker's batches as NumPy arrays, equal to those of the graph in `tf/graph.py`. Here records become a batch.

The steps are taken in groups of a few megabytes, so that Python's share of the work is small. Several threads fetch,
check and parse the groups, in calls that release Python's lock. The caller's thread cuts them into batches, and runs
any `map`. A group's memory is used again once the user has dropped all of its batches, and never before.
"""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.codec.memory import Recycler
from shardwright.cores import available_cores
from shardwright.readers.batches.arrays import Arrays
from shardwright.readers.batches.batcher import Batcher, RecordFunction
from shardwright.readers.batches.fetching import FetchedRecords, Shards
from shardwright.readers.batches.iterators import restart_after_forks
from shardwright.readers.batches.streams import map_groups
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.steps import EvaluationOrder
from shardwright.readers.preparation import Preparation

_GROUP_BYTES = 8 << 20
_MOST_THREADS = 8  # Each holds a group, and more would only wait for Python's lock.

_Group = tuple[range, Any]  # Some steps, and their records in some form.


@dataclass(frozen=True)
class Pipeline:
    """All that it takes to make a worker's batches. It pickles, if `function` does."""

    shards: Shards
    order: TrainingOrder | EvaluationOrder
    preparation: Preparation
    function: RecordFunction | None

    def __post_init__(self) -> None:
        Batcher(self.preparation, self.function)  # So that a mistake is raised before the first batch is asked for.
        if self.shards.plan.training:
            self.preparation.outputs.require_no_mask()

    def batches(self, start_step: int, stride: int = 1) -> Iterator[Any]:
        """The batches of every `stride`-th step. The cores are shared with those who make the other steps."""
        return restart_after_forks(lambda step: self._batches(step, stride), start_step, stride)

    def _batches(self, start_step: int, stride: int) -> Iterator[Any]:
        steps, size = range(start_step, self.order.steps, stride), self.order.share
        batcher = Batcher(self.preparation, self.function)
        threads = max(1, min(available_cores() // stride, _MOST_THREADS))
        prepare, length = functools.partial(self._prepare, batcher, Recycler()), self._group_length(batcher.row_bytes)
        groups = map_groups(prepare, self.shards, self.order, steps, length=length, threads=threads)
        with closing(groups):
            for group, prepared in groups:
                for number, step in enumerate(group):
                    count = self.order.rows_at(step)
                    rows = slice(number * size, number * size + count)
                    yield self._arrange(batcher.take(prepared, rows), step, count)

    def _group_length(self, row_bytes: int) -> int:
        record_bytes = max(self.shards.record_bytes, row_bytes)
        fitting = _GROUP_BYTES // (record_bytes * self.order.share)
        # Windows are never longer than an epoch, and a group that took very many of them would be slow to start.
        return max(1, min(fitting, self.shards.held_steps))

    def _prepare(self, batcher: Batcher, memory: Recycler, steps: range, records: FetchedRecords) -> _Group:
        positions = None
        if batcher.needs_positions:
            positions = self.order.positions(steps[0], steps[-1] - steps[0] + 1)[:: steps.step].reshape(-1)
        return steps, batcher.prepare(records, positions, memory.empty)

    def _arrange(self, batch: Arrays, step: int, count: int) -> Any:
        outputs = self.preparation.outputs
        if isinstance(self.order, TrainingOrder):
            return outputs.for_training(batch)
        return outputs.for_evaluation(batch, np.arange(count) < self.order.real_rows(step), self.order.weight)
