"""One worker's batches as NumPy arrays, equal to those of the graph in `tf/graph.py`.

The steps are taken in groups of a few megabytes, because a block of records is decoded by columns at a cost that hardly
depends on its length. `streams` tells each group's records. Several threads fetch, check, decode and pad the groups,
in calls that mostly release Python's lock. The caller's thread cuts them into batches, and runs any `map`.

A worker's NumPy batches as the iterator that a user holds: it outlives a fork, and Keras can start it anew.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from shardwright.codec.block_decoder import decode_columns
from shardwright.codec.block_parser import find_lists
from shardwright.cores import available_cores
from shardwright.errors import UsageError
from shardwright.readers.batches import streams
from shardwright.readers.batches.arrays import Arrays, decoded_bytes, padded_arrays, unpadded_records
from shardwright.readers.batches.mapping import Mapper, RecordFunction
from shardwright.readers.batches.streams import Fetched, Shards
from shardwright.readers.order.runs import EvaluationOrder, TrainingOrder
from shardwright.readers.outputs import real_elements
from shardwright.readers.preparation import Preparation, ValueType, tpu_dtypes
from shardwright.readers.values import BadValue
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

# The streams that a forked process took over. Closing one would wait for locks that no thread here will release.
_inherited: list[Iterator[Any]] = []


def across_forks(start: Callable[[int], Iterator[Any]], step: int, stride: int) -> Iterator[Any]:
    """The batches of `start(step)`. A forked process has none of a stream's threads, so it starts one of its own."""
    while True:
        owner, batches = os.getpid(), start(step)
        for batch in batches:
            try:
                yield batch
            finally:
                if os.getpid() != owner:
                    _inherited.append(batches)
            step += stride
            if os.getpid() != owner:
                break
        else:
            return


class OnePass:
    """An iterator over the batches of some steps, which also gives each by its number."""

    def __init__(self, batches: Callable[[int, int], Iterator[Any]], steps: range) -> None:
        super().__init__()
        self._batches, self._steps = batches, steps
        self._coming, self._next = batches(steps.start, 1), 0
        self._lock = threading.Lock()  # Keras may still be fetching ahead for one epoch as it starts the next.

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> "OnePass":
        return self

    def __next__(self) -> Any:
        batch = next(self._coming)
        self._next += 1
        return batch

    def __getitem__(self, number: int) -> Any:
        with self._lock:
            if number != self._next or number >= len(self):
                self._coming, self._next = self._batches(self._steps[number], 1), number
            return next(self)


def one_pass(batches: Callable[[int, int], Iterator[Any]], steps: range) -> Iterator[Any]:
    """`batches(first_step, stride)` as an iterator that Keras can validate on in every epoch.

    Of a spent generator, Keras replays the first two batches in silence. A `PyDataset` it reads anew. Whoever has not
    imported Keras is spared that import.
    """
    keras = sys.modules.get("keras")
    base = getattr(getattr(keras, "utils", None), "PyDataset", None)
    return _derived_from(object if base is None or _shards_by_itself(keras) else base)(batches, steps)


def _shards_by_itself(keras: Any) -> bool:
    """Keras would divide a `PyDataset` among its processes once more. Any other iterator it refuses, with the fix."""
    distribution = keras.distribution.distribution()
    return getattr(distribution, "auto_shard_dataset", False) and getattr(distribution, "num_data_shards", 1) > 1


@functools.cache
def _derived_from(base: type) -> type[OnePass]:
    return cast(type[OnePass], type(OnePass.__name__, (OnePass, base), {}))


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
        return across_forks(lambda step: self._batches(step, stride), start_step, stride)

    def _batches(self, start_step: int, stride: int) -> Iterator[Any]:
        steps, size = streams.steps_from(self.order, start_step, stride), self.order.share
        mapper = Mapper(self.function, self.preparation) if self.function else None
        threads = max(1, min(available_cores() // stride, _MOST_THREADS))
        groups = streams.processed(self.shards, self.order, steps, self._group_length(), threads, self._decoded_group)
        with closing(groups):
            for group, decoded in groups:
                for number, step in enumerate(group):
                    count = self._row_count(step)
                    rows = slice(number * size, number * size + count)
                    if mapper is None:
                        batch = {name: array[rows] for name, array in decoded.items()}
                    else:
                        batch = self._finished(mapper.batch(decoded[rows], self.order.positions(step)[0, :count]))
                    yield self._arranged(batch, step, count)

    def _row_count(self, step: int) -> int:
        order = self.order
        return order.share if isinstance(order, TrainingOrder) or order.is_static else order.real_rows(step)

    def _group_length(self) -> int:
        record_bytes = max(self.shards.record_bytes, decoded_bytes(self.preparation))
        fitting = _GROUP_BYTES // (record_bytes * self.order.share)
        # Windows are never longer than an epoch, and a group that took very many of them would be slow to start.
        return max(1, min(fitting, self.shards.held_steps))

    def _decoded_group(self, steps: range, fetched: Fetched) -> _Group:
        try:
            return steps, self._decoded(steps, fetched)
        except BadValue as error:
            raise self.shards.error(int(fetched.addresses[fetched.places[error.row]]), str(error)) from None

    def _decoded(self, steps: range, fetched: Fetched) -> Arrays | list[dict[str, Any]]:
        """The finished arrays of a group, or its records if `map` has yet to see them."""
        columns, causes = decode_columns(find_lists(fetched.frames, fetched.places), self.preparation.features)
        if causes:
            raise BadValue(causes[min(causes)], min(causes))
        scales = self.preparation.time_scales
        positions = np.concatenate([self.order.positions(step)[0] for step in steps]) if scales.factors else ()
        if self.function is None:
            return self._finished(scales.applied(padded_arrays(self.preparation, columns), positions))
        records = unpadded_records(self.preparation, columns)
        return list(map(scales.applied, records, positions)) if scales.factors else records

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

    def _arranged(self, batch: Arrays, step: int, count: int) -> Any:
        outputs = self.preparation.outputs
        if isinstance(self.order, TrainingOrder):
            return outputs.for_training(batch)
        return outputs.for_evaluation(batch, np.arange(count) < self.order.real_rows(step), self.order.weight)


def _type_of(array: Array) -> ValueType:
    return ValueType("string" if array.dtype.hasobject else array.dtype.name, array.shape[1:])
