"""A `Preparation` in NumPy: from fetched records to finished arrays, by the built-in transforms and then `map`.

The arrays are those that `tf/preparing.py` gives. Built-in transforms run on the reading threads. A user's `map` runs
on the thread that takes the batch, one record after another, so it may seed or use a library's global state.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from shardwright.errors import DataError, UsageError, listing
from shardwright.format import hashing
from shardwright.readers.batches.arrays import Arrays, corner, parse_into_arrays, parse_into_records
from shardwright.readers.batches.windows import FetchedWindows
from shardwright.readers.chain import plan_chain, require_batchable
from shardwright.readers.outputs import names_in
from shardwright.readers.preparation import Padding, Preparation, leading_axes, parse_pad_to
from shardwright.readers.transforms.backend import NUMPY, Backend, Empty, SeededDraws
from shardwright.readers.transforms.base import Record
from shardwright.readers.transforms.roles import Types, ValueType, dtype_name
from shardwright.readers.values import BadValue
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import PRESENT, shape_text

RecordFunction: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


@dataclass(frozen=True)
class _Unmapped:
    """Transformed records that `map` has yet to see."""

    records: list[Record]
    positions: Array
    empty: Empty


class Batcher:
    """Makes the batches of one stream. All that is wrong with a preparation is raised as this is built.

    Attributes:
        needs_positions: Whether `prepare` reads its `positions`.
        row_bytes: About how much memory one record of a prepared group takes.
    """

    def __init__(self, preparation: Preparation, function: RecordFunction | None) -> None:
        if function is None:
            require_batchable(preparation)
        elif not callable(function):
            raise UsageError(f"map is a function of a record and a random generator, not {function!r}.")
        self._preparation, self._function = preparation, function
        self._chain = plan_chain(preparation)
        self._paddings, self._types = self._chain.paddings(), self._chain.padded_types()
        self._takes_batches = function is None and self._chain.takes_batches
        self._mapped_types: Types | None = None
        self._looked_up = {name for step in self._chain.steps for name in step.looked_up}
        self._as_read = replace(preparation, undecoded=self._chain.croppable_files)
        is_stacked_last = function is not None or self._chain.frames
        self._record_steps, self._batch_steps = (
            (self._chain.steps, []) if is_stacked_last else self._chain.split_steps()
        )
        self.needs_positions = not self._takes_batches or bool(preparation.time_scales.factors)
        self.row_bytes = sum(map(self._estimate_bytes, self._types))

    def prepare(self, records: Any, positions: Any, empty: Empty) -> Arrays | _Unmapped:
        """The work on the fetched records of some whole batches that any thread may do. It raises `BadValue`."""
        preparation = self._preparation
        if isinstance(records, FetchedWindows):
            return self._prepare_windows(records, positions, empty)
        if self._takes_batches:
            arrays = parse_into_arrays(preparation, records, empty, coded=self._looked_up)
            arrays = preparation.time_scales.applied(arrays, positions)
            arrays = self._chain.run_on_batch(arrays, Backend(empty))
            return preparation.finish(arrays, self._types, self._paddings, NUMPY)
        transformed = self.transform(parse_into_records(self._as_read, records), positions)
        if self._function is not None:
            return _Unmapped(list(transformed), positions, empty)
        return self.stack(transformed, len(positions), empty)

    def _prepare_windows(self, windows: FetchedWindows, positions: Any, empty: Empty) -> Arrays | _Unmapped:
        preparation, chain = self._preparation, self._chain
        assert chain.frames is not None
        are_real = windows.series.are_real(windows.records) if windows.series.stencil.pads else None
        if self._takes_batches:
            arrays = preparation.time_scales.applied(windows.padded_frames(preparation, empty), positions)
            arrays = chain.frames.fill_and_cut(chain.run_on_batch(arrays, Backend(empty)), are_real, NUMPY, axis=1)
            return preparation.finish(arrays, self._types, self._paddings, NUMPY)
        draws = [SeededDraws(preparation.draw_key(index), positions) for index in range(len(chain.steps))]

        def transform(row: int, window: Record) -> Record:
            flags, own = None if are_real is None else are_real[row], [one[row] for one in draws]
            try:
                return chain.run_on_window(window, positions[row], flags, _pad_frame, NUMPY, own)
            except DataError as error:
                raise BadValue(str(error), row) from None

        transformed = starmap(transform, enumerate(windows.unpadded_frames(self._as_read)))
        if self._function is not None:
            return _Unmapped(list(transformed), positions, empty)
        return self.stack(transformed, len(positions), empty)

    def take(self, group: Arrays | _Unmapped, rows: slice) -> Arrays:
        """One batch of a prepared group."""
        if not isinstance(group, _Unmapped):
            return {name: array[rows] for name, array in group.items()}
        records = group.records[rows]
        return self.stack(map(self._map, records, group.positions[rows].tolist()), len(records), group.empty)

    def transform(self, records: Iterable[Record], positions: Array) -> Iterator[Record]:
        """Each record after its own steps, as it is taken, so that its pixels stay in the cache."""
        preparation, steps = self._preparation, self._record_steps
        draws = [SeededDraws(preparation.draw_key(index), positions) for index in range(len(steps))]
        for row, record in enumerate(records):
            record = preparation.time_scales.applied(record, positions[row])
            try:
                for step, own in zip(steps, draws, strict=True):
                    record = step.run(record, NUMPY, own[row])
            except DataError as error:
                raise BadValue(str(error), row) from None
            yield self._chain.drop_unasked(record)

    def stack(self, records: Iterable[Record], count: int, empty: Empty = np.empty) -> Arrays:
        """The finished arrays of `count` records, each of which is written into its row as it comes."""
        arrays: Arrays = {}
        sizes: Arrays = {}
        for row, record in enumerate(records):
            for name, value in record.items():
                array, padding = _as_array(name, value), self._paddings.get(name)
                if not row and (padding or self._mapped_types or self._types[name].is_static):
                    arrays[name] = empty((count, *(padding.shape if padding else array.shape)), array.dtype)
                    if padding:
                        arrays[name].fill(b"" if array.dtype.hasobject else 0)
                        sizes[name] = np.empty((count, array.ndim), np.int64)
                if padding:
                    self._require_room(name, array.shape, row)
                    arrays[name][row][corner(array.shape)], sizes[name][row] = array, array.shape
                elif name in arrays:  # What has no static shape is not among the outputs.
                    arrays[name][row, ...] = array
        for name, shapes in sizes.items():
            arrays |= {key: size.copy() for key, size in self._paddings[name].companion(name, shapes).items()}
        for step in self._batch_steps:
            arrays = step.run_on_batch(arrays, Backend(empty))
        types = {name: ValueType.of(array[0, ...]) for name, array in arrays.items()}
        return self._preparation.finish(arrays, types, self._paddings, NUMPY)

    def _estimate_bytes(self, name: str) -> int:
        value, feature = self._types[name], self._preparation.features.get(name)
        shape = value.within(feature.max_shape if feature else None)
        dtype = dtypes.numpy_dtype("bytes" if value.dtype == "string" else value.dtype)
        return math.prod(size or 1 for size in shape) * dtype.itemsize

    def _require_room(self, name: str, shape: tuple[int, ...], row: int) -> None:
        room = self._paddings[name].shape
        if all(size <= most for size, most in zip(shape, room, strict=True)):
            return
        excess = f"the shape {shape_text(shape)}, more than its padding ({shape_text(room)}). Nothing is cut in silence"
        if self._function is None:
            raise BadValue(f"feature {name!r} has {excess}: pad to more with pad_to, or use Truncate", row)
        raise UsageError(f"map gave {name!r} {excess}: pad to more with pad_to, or cut it in map.")

    def _map(self, record: Record, position: int) -> Arrays:
        """The function's result, which is held to the names, dtypes and shapes of its first."""
        assert self._function is not None
        presence = self._preparation.outputs.presence_in(record)
        rng = np.random.default_rng([hashing.salt(self._preparation.seed, "map"), position])
        returned = self._function(record, rng)
        if not isinstance(returned, Mapping):
            raise UsageError(f"map must return the record as a dict, and it gave {type(returned).__name__}.")
        result = {name: _as_array(name, value) for name, value in {**presence, **returned}.items()}
        if self._mapped_types is None:
            self._adopt(result)
        self._require_like_the_first(result)
        return result

    def _adopt(self, result: Arrays) -> None:
        """Settle from the first result what is padded, and check the names that only it can show."""
        preparation = self._preparation
        self._chain.require_names(made=result)
        for name in names_in(preparation.outputs.targets):
            if name + PRESENT in result and name + PRESENT not in self._types:
                raise UsageError(
                    f"map marks gaps in the target {name!r}, and only those of a stored feature can be given the "
                    "weight 0. Keep the target's stored name."
                )
        # The function may have made something else of a variable feature.
        kept = [
            name for name in self._paddings if name in result and self._chain.types[name].admits(result[name].shape)
        ]
        self._paddings = {name: self._paddings[name] for name in kept}
        framed = set(preparation.cutting.sources if preparation.cutting else ())
        for name in preparation.pad_to.keys() & result.keys() - kept - framed:
            axes, shape = leading_axes(preparation.pad_to[name]), result[name].shape
            varying = tuple(None if axis in axes else size for axis, size in enumerate(shape))
            self._paddings[name] = Padding(axes, parse_pad_to(name, varying, preparation.pad_to[name]))
        self._mapped_types = {name: self._mapped_type(name, array) for name, array in result.items()}

    def _mapped_type(self, name: str, array: Array) -> ValueType:
        axes = self._paddings[name].axes if name in self._paddings else ()
        shape = tuple(None if axis in axes else size for axis, size in enumerate(array.shape))
        return ValueType(dtype_name(array.dtype), shape)

    def _require_like_the_first(self, result: Arrays) -> None:
        first, types = (
            self._mapped_types or {},
            {name: self._mapped_type(name, array) for name, array in result.items()},
        )
        if types == first:
            return
        if types.keys() != first.keys():
            odd = listing(sorted(types.keys() ^ first.keys()))
            raise UsageError(f"map must give every record the same names, and only some have {odd}.")
        name = next(name for name in types if types[name] != first[name])
        one, other = (value.dtype + shape_text(value.shape) for value in (first[name], types[name]))
        raise UsageError(
            f"map gave {name!r} as {one} for one record and as {other} for another, and batches need one dtype and "
            f"one shape. Cast or crop it in map, or pad it with pad_to={{{name!r}: N}}."
        )


def _pad_frame(name: str, frame: Array, padding: Padding) -> Record:
    if any(size > room for size, room in zip(frame.shape, padding.shape, strict=True)):
        raise DataError(
            f"a frame of {name!r} has the shape {shape_text(frame.shape)}, more than its padding "
            f"({shape_text(padding.shape)}). Nothing is cut in silence: pad to more with pad_to, or use Truncate"
        )
    padded = np.full(padding.shape, b"" if frame.dtype.hasobject else 0, frame.dtype)
    padded[corner(frame.shape)] = frame
    return {name: padded} | padding.companion(name, np.array(frame.shape, np.int64))


def _as_array(name: str, value: Any) -> Array:
    """Strings become objects of `bytes`, as in every batch."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"What map gave for {name!r} is no array ({error}).") from None
    if array.dtype.kind not in "OSUT":
        return array
    items = np.array(value, object).reshape(-1)  # NumPy's own string dtypes drop trailing NULs.
    for index, item in enumerate(items):
        if not isinstance(item, str | bytes):
            raise UsageError(f"map gave a {type(item).__name__} for {name!r}, which is no number, array or string.")
        items[index] = item.encode() if isinstance(item, str) else bytes(item)
    return items.reshape(array.shape)
