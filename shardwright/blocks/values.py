"""One Python or NumPy value as an array of a dtype that holds it exactly."""

import datetime
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.checks import value_text
from shardwright.errors import DataError, listing
from shardwright.format import dtypes
from shardwright.format.dtypes import Array

PYTHON_SCALARS = frozenset({bool, int, float, str, bytes})
LITERAL_TYPES = (float, int, bool)
_INT64_MIN, _INT64_MAX, _UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1
_FLOAT_RANGE = 2**1023  # `float` may overflow on an integer from here on.
_RAGGED = "expected a rectangular array, found nested lists of unequal length"


@dataclass(frozen=True, slots=True)
class Typed:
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


def _with_literals(value: Typed, items: Array, classes: set[type]) -> Typed:
    if len(set(map(_literal, classes))) == 1:
        return value
    return Typed(value.dtype, value.array, np.fromiter(map(_literal, map(type, items.flat)), np.uint8, items.size))


def typed(value: Any) -> Typed:
    """Raises DataError for a value that no dtype holds exactly."""
    if np.ma.is_masked(value):
        raise DataError("expected a whole value, found a masked array with gaps (fill them first)")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        array = np.asarray(value)
        if array.dtype != object:
            return _from_array(array)
    elif isinstance(value, list) and _can_stack(value):
        return typed(np.stack(value))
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


def _from_array(array: Array) -> Typed:
    _require_few_axes(array)
    if array.dtype.kind == "S":
        return Typed("bytes", array.astype(object))
    if array.dtype.kind in "UT":
        return Typed("text", array.astype(object))
    name = _supported_name(array.dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return Typed(name, array)


@functools.cache  # NumPy takes microseconds to spell a dtype's name.
def _supported_name(dtype: np.dtype[Any]) -> str:
    if not dtypes.is_supported(dtype.name):
        raise DataError(f"found {dtype}, which TensorFlow has no type for (convert it first)")
    return dtype.name


def _all_are(classes: set[type], *bases: type) -> bool:
    return all(map(issubclass, classes, repeat(bases)))


def _from_objects(items: Array) -> Typed:
    _require_few_axes(items)
    classes = set(map(type, items.flat))
    if not classes:
        return Typed(None, items)
    if _all_are(classes, str):
        require_unicode(items.flat)
        return Typed("text", items)
    if _all_are(classes, bytes):
        return Typed("bytes", items)
    if _all_are(classes, bool, np.bool_):
        return Typed("bool", items.astype(bool))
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


def _from_integers(items: Array) -> Typed:
    low, high = int(items.min()), int(items.max())
    if low >= _INT64_MIN and high <= _INT64_MAX:
        return Typed("int64", items.astype(np.int64))
    if low >= 0 and high <= _UINT64_MAX:
        return Typed("uint64", items.astype(np.uint64))
    raise DataError(f"expected integers of 64 bits, found {value_text(max(low, high, key=abs))}")


def _from_mixed_numbers(items: Array, classes: set[type]) -> Typed:
    if not _all_are(classes, float):
        for item in items.flat:
            if isinstance(item, int | np.integer) and not _is_exact_as_float(item):
                raise DataError(f"found the integer {value_text(item)} among floats, which cannot hold it")
    if _all_are(classes, int, float, np.integer, np.floating):
        return Typed("float64", items.astype(np.float64))
    return Typed("complex128", items.astype(np.complex128))


def _is_exact_as_float(integer: Any) -> bool:
    return abs(int(integer)) < _FLOAT_RANGE and bool(int(float(integer)) == integer)


def _instant(moment: Any) -> np.datetime64:
    if hasattr(moment, "to_datetime64"):  # A pandas Timestamp has nanoseconds.
        return np.datetime64(moment.to_datetime64())
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")
