"""Python's and NumPy's values as arrays of a dtype that holds them exactly.

`to_array` takes one value, and `join` makes a column of such arrays, each of its own dtype and shape. `gather` is only
a short cut for values of one form, with no Python call for each element. It gives what those two would, or else None,
and then they take the values one by one and say what is wrong.
"""

import datetime
import functools
import operator
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.checks import can_cast, cast_numbers, value_text
from shardwright.blocks.columns import BLOCK_BYTES, Column, same_shapes
from shardwright.errors import DataError, listing
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

PYTHON_SCALARS = frozenset({bool, int, float, str, bytes})
LITERAL_TYPES = (float, int, bool)
_INT64_MIN, _INT64_MAX, _UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1
_FLOAT_RANGE = 2**1023  # `float` may overflow on an integer from here on.
_RAGGED = "expected a rectangular array, found nested lists of unequal length"

_DTYPE, _SHAPE = operator.attrgetter("dtype"), operator.attrgetter("shape")
_STRUCT_CODES = {"int64": "q", "float64": "d"}


@dataclass(frozen=True, slots=True)
class TypedArray:
    """A value as an array. Strings are Python objects in it. The dtype is None for an empty list.

    Where the elements were of several types, `literals` has the place of each one's in LITERAL_TYPES.
    """

    dtype: str | None
    array: Array
    literals: Array | None = None

    def flat_literals(self) -> Array:
        if self.literals is not None:
            return self.literals
        element_class: type = self.array.dtype.type
        return np.full(self.array.size, _literal(element_class), np.uint8)


@functools.cache
def _literal(element_class: type) -> int:
    if issubclass(element_class, bool | np.bool_):
        return LITERAL_TYPES.index(bool)
    return LITERAL_TYPES.index(int if issubclass(element_class, int | np.integer) else float)


def _with_literals(value: TypedArray, items: Array, classes: set[type]) -> TypedArray:
    if len(set(map(_literal, classes))) == 1:
        return value
    return TypedArray(value.dtype, value.array, np.fromiter(map(_literal, map(type, items.flat)), np.uint8, items.size))


def to_array(value: Any) -> TypedArray:
    """Raises DataError for a value that no dtype holds exactly."""
    if np.ma.is_masked(value):
        raise DataError("expected a whole value, found a masked array with gaps (fill them first)")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        array = np.asarray(value)
        if array.dtype != object:
            return _from_array(array)
    elif isinstance(value, list) and _can_stack(value):
        return to_array(np.stack(value))
    try:
        items = np.array(value, object)
    except ValueError:
        raise DataError(_RAGGED) from None
    return _from_objects(items)


def form_text(dtype: str, rank: int) -> str:
    """A dtype and a number of axes, for a message."""
    if rank == 0:
        return f"a single {dtype} value"
    if rank == 1:
        return f"{dtype} with 1 axis"
    return f"{dtype} with {rank} axes"


def require_unicode(texts: Iterable[str]) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise DataError("expected text, found a string with a lone surrogate") from None


def are_python_numbers(items: Sequence[Any]) -> bool:
    """Whether the items are all Python's own real numbers.

    Adding them up tells that three times as fast as a look at each one's class: a NumPy value would make the sum a
    NumPy value, and a string, a list or None cannot be added.
    """
    try:
        return type(sum(items, 0.0)) is float
    except Exception:  # An object of any class may refuse in its own way.
        return False


def _can_stack(items: list[Any]) -> bool:
    """Whether the items are NumPy values of one dtype and shape."""
    if not all(isinstance(item, np.ndarray | np.number) for item in items):
        return False
    return len({(item.dtype, item.shape) for item in items}) == 1 and items[0].ndim <= limits.RANK


def _require_few_axes(array: Array) -> None:
    if array.ndim > limits.RANK:
        raise DataError(f"it has more than the limit of {limits.RANK} axes")


def _from_array(array: Array) -> TypedArray:
    _require_few_axes(array)
    if array.dtype.kind == "S":
        return TypedArray("bytes", array.astype(object))
    if array.dtype.kind in "UT":
        return TypedArray("text", array.astype(object))
    name = _supported_name(array.dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return TypedArray(name, array)


@functools.cache  # NumPy takes microseconds to spell a dtype's name.
def _supported_name(dtype: np.dtype[Any]) -> str:
    if not dtypes.is_supported(dtype.name):
        raise DataError(f"found {dtype}, which TensorFlow has no type for (convert it first)")
    return dtype.name


def _all_are(classes: set[type], *bases: type) -> bool:
    return all(map(issubclass, classes, repeat(bases)))


def _from_objects(items: Array) -> TypedArray:
    _require_few_axes(items)
    classes = set(map(type, items.flat))
    if not classes:
        return TypedArray(None, items)
    if _all_are(classes, str):
        require_unicode(items.flat)
        return TypedArray("text", items)
    if _all_are(classes, bytes):
        return TypedArray("bytes", items)
    if _all_are(classes, bool, np.bool_):
        return TypedArray("bool", items.astype(bool))
    if _all_are(classes, int, np.integer):
        return _with_literals(_from_integers(items), items, classes)
    if _all_are(classes, int, float, complex, np.number):
        return _with_literals(_from_mixed_numbers(items, classes), items, classes)
    if classes == {datetime.date}:
        return _from_array(items.astype("datetime64[D]"))
    if _all_are(classes, datetime.date):
        return _from_array(np.array([_instant(item) for item in items.flat]).reshape(items.shape))
    if _all_are(classes, datetime.timedelta):
        return _from_array(items.astype("timedelta64[us]"))
    if any(issubclass(found, list | tuple | np.ndarray) for found in classes):
        raise DataError(_RAGGED)
    names = listing(sorted(found.__name__ for found in classes))
    raise DataError(f"expected numbers, text, bytes or an array of one of these, found {names}")


def _from_integers(items: Array) -> TypedArray:
    low, high = int(items.min()), int(items.max())
    if low >= _INT64_MIN and high <= _INT64_MAX:
        return TypedArray("int64", items.astype(np.int64))
    if low >= 0 and high <= _UINT64_MAX:
        return TypedArray("uint64", items.astype(np.uint64))
    raise DataError(f"expected integers of 64 bits, found {value_text(max(low, high, key=abs))}")


def _from_mixed_numbers(items: Array, classes: set[type]) -> TypedArray:
    if not _all_are(classes, float):
        for item in items.flat:
            if isinstance(item, int | np.integer) and not _is_exact_as_float(item):
                raise DataError(f"found the integer {value_text(item)} among floats, which cannot hold it")
    if _all_are(classes, int, float, np.integer, np.floating):
        return TypedArray("float64", items.astype(np.float64))
    return TypedArray("complex128", items.astype(np.complex128))


def _is_exact_as_float(integer: Any) -> bool:
    return abs(int(integer)) < _FLOAT_RANGE and bool(int(float(integer)) == integer)


def _instant(moment: Any) -> np.datetime64:
    if hasattr(moment, "to_datetime64"):  # A pandas Timestamp has nanoseconds.
        return np.datetime64(moment.to_datetime64())
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


@dataclass(frozen=True)
class FlatValues:
    """The flat elements of some values, and a row of `shapes` for each. `is_literal` if they were not NumPy's."""

    elements: TypedArray
    shapes: Array
    is_literal: bool


def gather(values: list[Any], classes: set[type]) -> FlatValues | None:
    """For scalars, arrays or flat lists of one dtype. `classes` are the values' own."""
    if len(classes) != 1:
        return None
    (value_class,) = classes
    try:
        if value_class is np.ndarray:
            return _gather_arrays(values)
        if value_class is list:
            return _gather_lists(values)
        elements = _gather_scalars(values, value_class)
    except DataError:
        return None
    if elements is None:
        return None
    return FlatValues(elements, same_shapes(len(values), ()), is_literal=not issubclass(value_class, np.generic))


def _gather_scalars(values: list[Any], value_class: type) -> TypedArray | None:
    if value_class is float:
        return _pack_numbers([values], "float64")
    if value_class is int:
        return _pack_numbers([values], "int64") or to_array(values)
    if value_class is bool:
        return TypedArray("bool", np.fromiter(values, bool, len(values)))
    if value_class is str:
        require_unicode(values)
        return TypedArray("text", np.fromiter(values, object, len(values)))
    if value_class is bytes:
        return TypedArray("bytes", np.fromiter(values, object, len(values)))
    if value_class is np.timedelta64:  # Each has a unit of its own.
        return to_array(np.array(values))
    if issubclass(value_class, np.number | np.bool_):
        return to_array(np.fromiter(values, value_class, len(values)))
    if issubclass(value_class, tuple(PYTHON_SCALARS)):
        return to_array(values)
    return None


def _pack_numbers(lists: list[list[Any]], dtype: str) -> TypedArray | None:
    """None if a number does not fit. `struct` reads Python's numbers twice as fast as NumPy does."""
    code = _STRUCT_CODES[dtype]
    try:
        packed = [struct.Struct(f"{len(numbers)}{code}").pack(*numbers) for numbers in lists]
    except struct.error:
        return None
    return TypedArray(dtype, np.frombuffer(bytearray().join(packed), dtype))


def _gather_arrays(arrays: list[Array]) -> FlatValues | None:
    if len(set(map(_DTYPE, arrays))) != 1 or arrays[0].dtype == object:
        return None
    shapes = list(map(_SHAPE, arrays))
    if shapes.count(shapes[0]) == len(shapes):
        table = same_shapes(len(shapes), shapes[0])
    elif len(set(map(len, shapes))) == 1:
        table = np.array(shapes, np.int64)
    else:
        return None
    is_block_by_itself = len(arrays) == 1 and arrays[0].nbytes >= BLOCK_BYTES
    elements = arrays[0].ravel() if is_block_by_itself else np.concatenate(arrays, axis=None)
    return FlatValues(to_array(elements), table, is_literal=False)


def _gather_lists(lists: list[list[Any]]) -> FlatValues | None:
    filled = list(filter(None, lists))
    if not filled:
        return None
    # A bool among integers counts as one, but a list of bools alone does not, so each must start with an integer.
    if all(type(items[0]) is int and are_python_numbers(items) for items in filled):
        elements = _pack_numbers(filled, "int64")
    else:
        items = list(chain.from_iterable(filled))
        classes = set(map(type, items))
        if len(classes) != 1 or not classes <= PYTHON_SCALARS:
            return None
        elements = _gather_scalars(items, classes.pop())
    if elements is None:
        return None
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return FlatValues(elements, lengths[:, None], is_literal=True)


def join(values: dict[int, TypedArray], errors: dict[int, str]) -> Column:
    """The column of some values, which are given by row. A row that cannot share it gets an entry in `errors`.

    The first value that has a dtype leads: it sets the rank, and which other dtypes may join. All are widened to
    one dtype. An empty list has no dtype, and joins any column of arrays.
    """
    leader, rank = _leading_form(values)
    sharing = _sharing_dtypes(values, leader)
    common = functools.reduce(dtypes.promote, sorted(sharing)) if sharing else None
    elements, shapes, kept = [], [], []
    for row, value in values.items():
        dtype, array = value.dtype, value.array
        if dtype is None and rank and array.ndim == rank:
            shapes.append(array.shape)
            continue
        if dtype is None and rank and array.shape == (0,):
            shapes.append((0,) * rank)
            continue
        if common is None or dtype not in sharing or array.ndim != rank:
            errors[row] = f"expected {form_text(leader or '', rank)}, found {dtype or 'a list'}{list(array.shape)}"
            continue
        if dtype != common:
            cast, changed = cast_numbers(array, common)
            if changed.any():
                errors[row] = f"expected a value that {common} holds exactly, found {array[changed].flat[0]}"
                continue
            array = cast
        elements.append(array.reshape(-1))
        shapes.append(array.shape)
        kept.append(value)
    column = _column(elements, common, np.array(shapes, np.int64).reshape(len(shapes), rank))
    if kept and (len(sharing) > 1 or any(value.literals is not None for value in kept)):
        return replace(column, literals=np.concatenate([value.flat_literals() for value in kept]))
    return column


def _leading_form(values: dict[int, TypedArray]) -> tuple[str | None, int]:
    """The dtype and the rank that the other values must suit."""
    for value in values.values():
        if value.dtype is not None:
            return value.dtype, value.array.ndim
    return None, max((value.array.ndim for value in values.values()), default=0)


def _sharing_dtypes(values: dict[int, TypedArray], leader: str | None) -> set[str]:
    if leader is None:
        return set()
    if leader in dtypes.STRINGS:  # Text and bytes can be cast to each other, but do not mix.
        return {leader}
    found = {value.dtype for value in values.values()}
    return {dtype for dtype in found if dtype is not None and can_cast(dtype, leader)}


def _column(elements: list[Array], dtype: str | None, shapes: Array) -> Column:
    if dtype is None or not elements:
        return Column(Column.absent(0).values, shapes)
    flat = np.concatenate(elements)
    if dtype in dtypes.STRINGS:
        return Column(Column.strings(flat, dtype).values, shapes)
    return Column(flat, shapes)
