"""A stream of dicts, cut into batches of flat records that share no memory with the stream.

This runs once for each record, in one process, so it sets the pace of a conversion from dicts. Most records have
the names and the classes of values of the one before. They are flat if it was, and share its `_Form`, which says
which few values need more than the dict's own copy.
"""

import functools
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, block_bytes
from shardwright.blocks.json_values import JsonValue
from shardwright.blocks.values import PYTHON_SCALARS, are_python_numbers
from shardwright.errors import DataError, size_text
from shardwright.format import dtypes
from shardwright.format.names import flatten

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


def batched(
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
