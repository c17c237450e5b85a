"""Values of one form, gathered into one array with no Python call for each element.

This is only a short cut. It gives what `values.typed` and `joining.joined` would give, or else None, and then those
take the values one by one and say what is wrong.
"""

import operator
import struct
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES, same_shapes
from shardwright.blocks.values import PYTHON_SCALARS, Typed, are_python_numbers, require_unicode, typed
from shardwright.errors import DataError
from shardwright.format.dtypes import Array

_DTYPE, _SHAPE = operator.attrgetter("dtype"), operator.attrgetter("shape")
_STRUCT_CODES = {"int64": "q", "float64": "d"}


@dataclass(frozen=True)
class Gathered:
    """The flat elements of some values, and a row of `shapes` for each. `is_literal` if they were not NumPy's."""

    elements: Typed
    shapes: Array
    is_literal: bool


def gathered(values: list[Any], classes: set[type]) -> Gathered | None:
    """For scalars, arrays or flat lists of one dtype. `classes` are the values' own."""
    if len(classes) != 1:
        return None
    (value_class,) = classes
    try:
        if value_class is np.ndarray:
            return _arrays(values)
        if value_class is list:
            return _lists(values)
        elements = _scalars(values, value_class)
    except DataError:
        return None
    if elements is None:
        return None
    return Gathered(elements, same_shapes(len(values), ()), is_literal=not issubclass(value_class, np.generic))


def _scalars(values: list[Any], value_class: type) -> Typed | None:
    if value_class is float:
        return _numbers([values], "float64")
    if value_class is int:
        return _numbers([values], "int64") or typed(values)
    if value_class is bool:
        return Typed("bool", np.fromiter(values, bool, len(values)))
    if value_class is str:
        require_unicode(values)
        return Typed("text", np.fromiter(values, object, len(values)))
    if value_class is bytes:
        return Typed("bytes", np.fromiter(values, object, len(values)))
    if value_class is np.timedelta64:  # Each has a unit of its own.
        return typed(np.array(values))
    if issubclass(value_class, np.number | np.bool_):
        return typed(np.fromiter(values, value_class, len(values)))
    if issubclass(value_class, tuple(PYTHON_SCALARS)):
        return typed(values)
    return None


def _numbers(lists: list[list[Any]], dtype: str) -> Typed | None:
    """None if a number does not fit. `struct` reads Python's numbers twice as fast as NumPy does."""
    code = _STRUCT_CODES[dtype]
    try:
        packed = [struct.Struct(f"{len(numbers)}{code}").pack(*numbers) for numbers in lists]
    except struct.error:
        return None
    return Typed(dtype, np.frombuffer(bytearray().join(packed), dtype))


def _arrays(arrays: list[Array]) -> Gathered | None:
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
    return Gathered(typed(elements), table, is_literal=False)


def _lists(lists: list[list[Any]]) -> Gathered | None:
    filled = list(filter(None, lists))
    if not filled:
        return None
    # A bool among integers counts as one, but a list of bools alone does not, so each must start with an integer.
    if all(type(items[0]) is int and are_python_numbers(items) for items in filled):
        elements = _numbers(filled, "int64")
    else:
        items = list(chain.from_iterable(filled))
        classes = set(map(type, items))
        if len(classes) != 1 or not classes <= PYTHON_SCALARS:
            return None
        elements = _scalars(items, classes.pop())
    if elements is None:
        return None
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return Gathered(elements, lengths[:, None], is_literal=True)
