"""A stream of dicts to blocks of columns, with nothing changed on the way.

`batch_records` cuts the stream into batches of flat records that share no memory with it. That runs once for each
record, in one process, so it sets the pace. Most records have the names and the classes of values of the one before.
They are flat if it was, and share its `_Form`, which says which few values need more than the dict's own copy.

`Packer` then makes each feature of a batch a column: a value is typed, fitted to what the feature is declared or was
first seen to be, and joined with the others. One that fails a step makes its record a reject, and the rest go on.
Lists that fit no array are kept whole, as JSON.
"""

import functools
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.checks import can_cast, cast_numbers, prints_back, value_text
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, block_bytes
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.json_values import JsonValue, dumps, has_json_form, json_column
from shardwright.blocks.labels import GAP, ClassIds
from shardwright.blocks.values import PYTHON_SCALARS, TypedArray, are_python_numbers, form_text, gather, join, to_array
from shardwright.errors import DataError, listing, size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, flatten

_BATCH_VALUES = 200_000
# Rough sizes in memory, in bytes.
_ARRAY_OVERHEAD = 100
_DICT = 200
_UNKNOWN_OBJECT = 32
_NUMPY_NUMBERS = [np.dtype(name).type(1) for name in ("bool", *dtypes.INTEGERS, "float32", "float64")]
_FIXED_SIZES: dict[type, int] = {type(number): sys.getsizeof(number) for number in (True, 1, 1.0, *_NUMPY_NUMBERS)}
_FIXED_SIZES[type(None)] = _UNKNOWN_OBJECT
# A dict of these needs no flattening.
_PLAIN_NAMES = frozenset({str})
_PLAIN_VALUES = frozenset({*_FIXED_SIZES, str, bytes, list, np.ndarray})


@dataclass(frozen=True)
class _Form:
    """What the classes of a record's values say of it. A place is a value's number in the dict.

    Attributes:
        fixed_size: The bytes of the numbers and the gaps, which need neither a copy nor a look.
        strings: The places of the values that need no copy, but differ in size.
        others: The places of the values that may need a copy.
    """

    fixed_size: int
    strings: tuple[int, ...]
    others: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def _form(classes: tuple[type, ...]) -> _Form:
    fixed_size = 0
    strings, others = [], []
    for place, value_class in enumerate(classes):
        if value_class in _FIXED_SIZES:
            fixed_size += _FIXED_SIZES[value_class]
        elif value_class in (str, bytes):
            strings.append(place)
        else:
            others.append(place)
    return _Form(fixed_size, tuple(strings), tuple(others))


def batch_records(
    records: Iterable[Any], shrinking: Container[str] = (), *, whole: Container[str] = ()
) -> Iterator[list[Any]]:
    """Lists of a few megabytes of flat, copied records. A generator may reuse its buffers.

    A record that cannot be read keeps its place in the list, as a `DataError`. So does one that is over the limit,
    for which an element of the `shrinking` features counts as one byte, since they may be stored in another form.
    A dict under a name in `whole` is one value, and is not flattened.
    """
    batch: list[Any] = []
    size = values = 0
    names: list[str] = []
    classes: list[type] = []
    form = _form(())
    most_size, most_values = BLOCK_BYTES, _BATCH_VALUES
    for record in records:
        if type(record) is dict and list(record) == names and list(map(type, record.values())) == classes:
            flat = record.copy()
        else:
            try:
                flat = _flat_copy(record, whole)
            except DataError as error:
                batch.append(error)
                continue
            names, classes = list(flat), list(map(type, flat.values()))
            form = _form(tuple(classes))
            most_size, most_values = block_bytes(len(names)), block_bytes(len(names), _BATCH_VALUES)
        size += form.fixed_size
        if form.strings or form.others:
            try:
                size += _detach(flat, names, form)
            except DataError as error:
                batch.append(error)
                continue
        batch.append(flat)
        values += len(flat) + 1
        if size >= most_size or values >= most_values:
            if size > limits.RECORD_BYTES:
                batch[-1] = _within_limit(flat, shrinking)
            yield batch
            batch, size, values = [], 0, 0
            names = []  # A batch's first record names its columns, so its own names must be checked.
    if batch:
        yield batch


def _within_limit(flat: dict[str, Any], shrinking: Container[str]) -> dict[str, Any] | DataError:
    size = sum(_least_bytes(value, name in shrinking) for name, value in flat.items())
    if size > limits.RECORD_BYTES:
        return DataError(f"it takes {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}")
    return flat


def _least_bytes(value: Any, may_shrink: bool, depth: int = 0) -> int:
    if isinstance(value, np.ndarray):
        may_be_varints = value.ndim == 1 and value.dtype.kind in "iumM"
        return value.size if may_shrink or may_be_varints or value.dtype.kind in "OSUT" else value.nbytes
    if isinstance(value, list | tuple) and depth <= limits.RANK:
        return sum(_least_bytes(item, may_shrink, depth + 1) for item in value)
    return len(value) if isinstance(value, str | bytes) else 1


def _flat_copy(record: Any, whole: Container[str]) -> dict[str, Any]:
    """A new dict with no nesting, whose values are still the record's own."""
    has_plain_names = type(record) is dict and _PLAIN_NAMES.issuperset(map(type, record))
    if has_plain_names and _PLAIN_VALUES.issuperset(map(type, record.values())):
        return dict(record)
    if isinstance(record, DataError):  # A source's way to reject a record that it cannot read.
        raise record
    if not isinstance(record, Mapping):
        raise DataError(f"expected a dict of features, found {type(record).__name__}")
    return flatten(record, whole=whole)


def _detach(flat: dict[str, Any], names: list[str], form: _Form) -> int:
    """Put a copy in the place of each value that could change. Gives the bytes beyond the form's fixed size."""
    size = 0
    for place in form.strings:
        size += flat[names[place]].__sizeof__()  # What `sys.getsizeof` gives, in a third of its time.
    for place in form.others:
        name = names[place]
        try:
            flat[name], taken = _snapshot(flat[name])
        except DataError as error:
            raise DataError(f"feature {name!r}: {error}") from None
        size += taken
    return size


def _snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A copy that later changes to `value` do not reach, and about how many bytes it takes."""
    if isinstance(value, np.ndarray):
        is_huge = value.nbytes > limits.RECORD_BYTES  # It ends its batch, and is most likely refused.
        return value if is_huge else value.copy(), value.nbytes + _ARRAY_OVERHEAD
    if depth > limits.NESTING:
        raise DataError(f"lists and dicts may nest {limits.NESTING} deep, and these go deeper")
    if isinstance(value, list | tuple):
        if value and type(value[0]) in (int, float) and are_python_numbers(value):
            return list(value), len(value) * _FIXED_SIZES[type(value[0])]
        if PYTHON_SCALARS.issuperset(map(type, value)):
            return list(value), sum(map(sys.getsizeof, value))
        copies = [_snapshot(item, depth + 1) for item in value]
        return [item for item, _ in copies], sum(size for _, size in copies)
    if isinstance(value, str):
        return value, value.__sizeof__()
    if isinstance(value, Mapping):
        copies = [_snapshot(item, depth + 1) for item in value.values()]
        return dict(zip(value, (item for item, _ in copies), strict=True)), sum(size for _, size in copies) + _DICT
    if isinstance(value, JsonValue):
        inner, size = _snapshot(value.value)
        return JsonValue(inner), size
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if isinstance(value, np.generic):
        return value, sys.getsizeof(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _snapshot(np.asarray(value))
    return value, _UNKNOWN_OBJECT


@dataclass(frozen=True)
class _FirstValue:
    """What the first value of an undeclared feature was."""

    dtype: str
    rank: int

    def suits(self, dtype: str | None, rank: int) -> bool:
        return rank == self.rank and dtype is not None and dtypes.family(dtype) == dtypes.family(self.dtype)


class Packer:
    """Turns batches of flat records into blocks.

    `declared` features are taken at their word, and with `closed` no other name is allowed. For any other
    feature, the first value sets the family and the rank, and a later one that differs is rejected, unless the feature
    has lists that JSON holds: then the block's column is JSON, and `Observation` makes the whole feature so.

    Attributes:
        whole: The features that are declared as JSON, for `batch_records`.
        spellings: For each declared label, the names that were given and are not exactly those of its classes.
    """

    def __init__(self, declared: Mapping[str, Feature] | None = None, *, closed: bool = False) -> None:
        self._declared = declared or {}
        self._closed = closed
        self._class_ids = {
            name: ClassIds(feature.classes) for name, feature in self._declared.items() if feature.classes
        }
        self._first: dict[str, _FirstValue] = {}
        self._with_lists: set[str] = set()
        self.whole = {name for name, feature in self._declared.items() if feature.traits.holds_json}
        self.spellings: dict[str, set[str]] = {name: set() for name in self._class_ids}

    def pack(self, records: Sequence[Any], start: int) -> Block:
        """The block of some flat dicts and `DataError`s, whose positions count from `start`."""
        reasons = {row: str(record) for row, record in enumerate(records) if isinstance(record, DataError)}
        flat: list[dict[str, Any]] = [{} if row in reasons else record for row, record in enumerate(records)]
        columns = {}
        for name, values in self._by_feature(flat):
            errors: dict[int, str] = {}
            if self._closed and name not in self._declared:
                rows = [row for row, value in enumerate(values) if value is not None]
                errors = dict.fromkeys(rows, f"expected only {listing(list(self._declared))}, found this too")
            else:
                columns[name] = self._column(name, values, errors)
            for row, error in errors.items():
                reasons.setdefault(row, f"feature {name!r}: {error}")
        return Block(np.arange(start, start + len(flat)), columns).without(reasons)

    def _by_feature(self, records: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
        """Each name, in the order of appearance, with a value or None for each record."""
        if not records:
            return
        names = list(records[0])
        have_same_names = all(list(record) == names for record in records)
        if not have_same_names:
            names = list(dict.fromkeys(chain.from_iterable(records)))
        if len(self._first.keys() | names) > limits.FEATURES:
            raise DataError(f"The records have over {limits.FEATURES:,} features, which is the limit.")
        if have_same_names:
            values: list[Any] = []
            for record in records:
                values.extend(record.values())
            for place, name in enumerate(names):
                yield name, values[place :: len(names)]
        else:
            for name in names:
                yield name, [record.get(name) for record in records]

    def _column(self, name: str, values: list[Any], errors: dict[int, str]) -> Column:
        """The column of a value or None for each row. A value that cannot be in it gets an entry in `errors`."""
        classes = set(map(type, values))
        is_json = name in self.whole
        if JsonValue in classes:
            is_json |= name not in self._declared and any(map(_is_nested_json, values))
            values = [value.value if type(value) is JsonValue else value for value in values]
            classes = set(map(type, values))
            self._with_lists.add(name)
        if is_json:
            return json_column(values, errors)
        if name in self._class_ids and not self._declared[name].shape and str in classes:
            values = self._mark_gaps(name, values)
            classes = set(map(type, values))
        if list in classes:
            self._with_lists.add(name)
        column = self._array_column(name, values, classes, errors)
        if name in self._declared:
            return replace(column, given="values")
        if errors and name in self._with_lists and self._need_json(name, values, errors):
            errors.clear()
            return json_column(values, errors)
        return replace(column, given="lists" if name in self._with_lists else "values")

    def _mark_gaps(self, name: str, values: list[Any]) -> list[Any]:
        """A label's values, with None for words such as NA."""
        given = {value for value in values if type(value) is str}
        gaps = {text for text in given if self._class_ids[name].id_of(text) == GAP}
        self.spellings[name] |= gaps
        return [None if type(value) is str and value in gaps else value for value in values] if gaps else values

    def _need_json(self, name: str, values: list[Any], errors: dict[int, str]) -> bool:
        """Whether JSON holds a value that no array does, or both one that is unlike the first, and the first."""
        first = self._first.get(name)
        for row in errors:
            value = values[row]
            try:
                dumps(value, takes_arrays=False)
            except DataError as error:
                if isinstance(value, list) and any(isinstance(item, dict) for item in value):
                    errors[row] = str(error)  # Nobody meant that for an array.
                continue
            try:
                found = to_array(value)
            except DataError:
                if isinstance(value, list):
                    return True
                continue
            if first is None or (has_json_form(first.dtype) and not first.suits(found.dtype, found.array.ndim)):
                return True
        return False

    def _array_column(self, name: str, values: list[Any], classes: set[type], errors: dict[int, str]) -> Column:
        present = np.ones(len(values), bool)
        if NoneType in classes:
            classes = classes - {NoneType}
            present = np.array([value is not None for value in values])
            values = [value for value in values if value is not None]
        column = self._all_at_once(name, values, classes)
        if column is None:
            by_row = dict(zip(np.flatnonzero(present).tolist(), values, strict=True))
            column = self._one_by_one(name, by_row, errors)
            present[list(errors)] = False
        if present.all():
            return column
        return replace(column, present=present)

    def _all_at_once(self, name: str, values: list[Any], classes: set[type]) -> Column | None:
        """The column, if the values have one form and none is at fault."""
        if name in self._declared and self._declared[name].is_image and classes != {bytes}:
            return None  # Fitting may add an axis to each, and they are few.
        found = gather(values, classes)
        if found is None or found.shapes.shape[1] > limits.RANK:
            return None
        try:
            elements = self._fit(name, found.elements, found.shapes.shape[1], found.is_literal)
        except DataError:
            return None
        if elements.dtype in dtypes.STRINGS:
            return Column(Column.strings(elements.array, elements.dtype).values, found.shapes)
        return Column(elements.array, found.shapes)

    def _one_by_one(self, name: str, values: dict[int, Any], errors: dict[int, str]) -> Column:
        """The values that can share a column. Any other gets an entry in `errors`."""
        fitted = {}
        for row, value in values.items():
            try:
                found = to_array(value)
                is_literal = not isinstance(value, np.ndarray | np.generic)
                fitted[row] = self._fit(name, found, found.array.ndim, is_literal)
            except DataError as error:
                errors[row] = str(error)
        return join(fitted, errors)

    def _fit(self, name: str, value: TypedArray, rank: int, is_literal: bool) -> TypedArray:
        """The value as its feature takes it, or a DataError. `is_literal` tells Python's numbers from NumPy's."""
        if value.dtype is None:
            return value
        feature = self._declared.get(name)
        if feature is None:
            if name not in self._first:
                self._first[name] = _FirstValue(value.dtype, rank)
            first = self._first[name]
            if not first.suits(value.dtype, rank):
                raise _misfit(f"{form_text(first.dtype, first.rank)}, as in the records before it", value, rank)
            return value
        if feature.is_image:
            if rank == 2 and value.dtype != "bytes":
                return TypedArray(value.dtype, np.atleast_3d(value.array))
            return value
        is_class_name = value.dtype == "text" and feature.traits.names_classes
        if rank != len(feature.shape) or not (is_class_name or can_cast(value.dtype, feature.dtype)):
            raise _misfit(feature.describe(), value, rank)
        if feature.classes and value.dtype == "text":
            # Records may mix names and ids, which could not share a column, so this cannot be left to `conform`.
            ids = _as_ids(value.array, self._class_ids[name])
            self.spellings[name].update(text for text in set(value.array.flat) if text not in self._class_ids[name])
            return ids
        if is_literal and value.dtype == "float64" and feature.dtype == "float32":
            return _as_float32(value)
        return value


def _is_nested_json(value: Any) -> bool:
    return type(value) is JsonValue and isinstance(value.value, list | dict)


def _misfit(expected: str, value: TypedArray, rank: int) -> DataError:
    if rank:
        return DataError(f"expected {expected}, found {value.dtype}{list(value.array.shape)}")
    return DataError(f"expected {expected}, found {value.dtype} {value_text(value.array.flat[0])}")


def _as_ids(names: Array, class_ids: ClassIds) -> TypedArray:
    ids = class_ids.of(Column.strings(names.ravel(), "text").values).reshape(names.shape)
    if (ids < 0).any():
        raise DataError(f"expected {class_ids.expected}, found {names[ids < 0][0]!r}")
    return TypedArray("int64", ids)


def _as_float32(value: TypedArray) -> TypedArray:
    """Python has no float32, so a typed 0.1 stands for the float32 that prints as 0.1.

    A number that stands for none is kept as it is, for `conform` to judge. It does not count against the others.
    """
    narrow, changed = cast_numbers(value.array, "float32")
    if changed.any():
        fits = ~changed | prints_back(value.array.ravel()).reshape(changed.shape)
        if not fits.all():
            return TypedArray("float64", np.where(fits, narrow, value.array))
    return TypedArray("float32", narrow)


def infer_features(records: Iterable[Mapping[str, Any]]) -> dict[str, Feature]:
    """The narrowest features that hold all of the records exactly."""
    packer, count = Packer(), 0
    observed: dict[str, Observation] = {}
    for batch in batch_records(records):
        block = packer.pack(batch, count)
        if block.rejects:
            raise DataError(f"record {block.rejects[0].position}: {block.rejects[0].reason}.")
        in_block = {name: Observation.of(column) for name, column in block.columns.items()}
        observed = merge_observations([observed, in_block])
        count += len(batch)
    if not observed:
        raise DataError("A schema cannot be inferred from no values.")
    return {name: observation.feature(count) for name, observation in observed.items()}
