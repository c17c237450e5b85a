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

from shardwright.cores import available_cores
from shardwright.errors import UsageError
from shardwright.readers.batches.arrays import Arrays, decoded_bytes, padded_arrays, unpadded_records
from shardwright.readers.batches.fetching import Fetched, Shards
from shardwright.readers.batches.iterators import restart_after_forks
from shardwright.readers.batches.mapping import Mapper, RecordFunction
from shardwright.readers.batches.memory import Recycler
from shardwright.readers.batches.streams import map_groups
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.steps import EvaluationOrder
from shardwright.readers.outputs import real_elements
from shardwright.readers.preparation import Preparation, ValueType, tpu_dtypes
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

_GROUP_BYTES = 4 << 20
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
        preparation = self.preparation
        if self.function is not None and not callable(self.function):
            raise UsageError(f"map is a function of a record and a random generator, not {self.function!r}.")
        if self.shards.plan.training:
            preparation.outputs.require_no_mask()
        if self.function is None:
            types = preparation.outputs.used(preparation.untransformed_types())
            try:
                preparation.require_static(types)
            except UsageError as error:
                raise UsageError(f"{error} Without TensorFlow, resize or crop it in map=.") from None

    def batches(self, start_step: int, stride: int = 1) -> Iterator[Any]:
        """The batches of every `stride`-th step. The cores are shared with those who make the other steps."""
        return restart_after_forks(lambda step: self._batches(step, stride), start_step, stride)

    def _batches(self, start_step: int, stride: int) -> Iterator[Any]:
        steps, size = range(start_step, self.order.steps, stride), self.order.share
        mapper = Mapper(self.function, self.preparation) if self.function else None
        threads = max(1, min(available_cores() // stride, _MOST_THREADS))
        decode = functools.partial(self._decode, Recycler())
        groups = map_groups(decode, self.shards, self.order, steps, length=self._group_length(), threads=threads)
        with closing(groups):
            for group, decoded in groups:
                for number, step in enumerate(group):
                    count = self.order.rows_at(step)
                    rows = slice(number * size, number * size + count)
                    if mapper is None:
                        batch = {name: array[rows] for name, array in decoded.items()}
                    else:
                        batch = self._finished(mapper.batch(decoded[rows], self.order.positions(step)[0, :count]))
                    yield self._arrange(batch, step, count)

    def _group_length(self) -> int:
        record_bytes = max(self.shards.record_bytes, decoded_bytes(self.preparation))
        fitting = _GROUP_BYTES // (record_bytes * self.order.share)
        # Windows are never longer than an epoch, and a group that took very many of them would be slow to start.
        return max(1, min(fitting, self.shards.held_steps))

    def _decode(self, memory: Recycler, steps: range, fetched: Fetched) -> _Group:
        """The finished arrays of a group, or its records if `map` has yet to see them."""
        scales = self.preparation.time_scales
        positions = np.concatenate([self.order.positions(step)[0] for step in steps]) if scales.factors else ()
        if self.function is None:
            return steps, self._finished(
                scales.applied(padded_arrays(self.preparation, fetched, memory.empty), positions)
            )
        records = list(unpadded_records(self.preparation, fetched))
        return steps, list(map(scales.applied, records, positions)) if scales.factors else records

    def _finished(self, arrays: Arrays) -> Arrays:
        """The arrays that reach the batch, with `pad_values` in place of zeros, and widened for a TPU."""
        preparation = self.preparation
        types = {name: _type_of(array) for name, array in arrays.items()}
        for name, scalar in preparation.pad_scalars(types).items():
            is_real = real_elements(arrays, name, preparation.variable_axes(name))
            if is_real is not None:
                np.copyto(arrays[name], np.array(scalar, arrays[name].dtype), where=~is_real)
        arrays = preparation.outputs.used(arrays)
        if not preparation.for_tpu:
            return arrays
        widened = tpu_dtypes({name: types[name] for name in arrays})
        return {name: arrays[name].astype(dtypes.numpy_dtype(dtype), copy=False) for name, dtype in widened.items()}

    def _arrange(self, batch: Arrays, step: int, count: int) -> Any:
        outputs = self.preparation.outputs
        if isinstance(self.order, TrainingOrder):
            return outputs.for_training(batch)
        return outputs.for_evaluation(batch, np.arange(count) < self.order.real_rows(step), self.order.weight)


def _type_of(array: Array) -> ValueType:
    return ValueType("string" if array.dtype.hasobject else array.dtype.name, array.shape[1:])
