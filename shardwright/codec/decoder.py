"""One Example back to NumPy by a schema, for a look-up."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.codec import example, foreign, varints
from shardwright.codec.example import NO_VALUE, Shortcuts, ValueList
from shardwright.codec.usual_form import BYTES, FLOAT, FLOAT_BYTES, INT64, KIND_NAMES, UNSET
from shardwright.errors import DataError
from shardwright.images.pixels import stored_pixels
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature

KIND_OF_ENCODING = {"int64_list": INT64, "float_list": FLOAT, "bytes_list": BYTES, "raw": BYTES, "image": BYTES}
ONE_STRING = ("raw", "image")  # The encodings that keep a whole value in one string.
_FLOAT32 = np.dtype("<f4")


def empty_is_missing(feature: Feature) -> bool:
    """Other writers mark a gap with an empty list, where that cannot be a value, or nothing else tells it from one."""
    if feature.encoding in ONE_STRING or (not feature.variable_axes and feature.fixed_size > 0):
        return True
    return feature.optional and not feature.stored_shape  # TensorFlow's parser sees no difference.


def decode_record(
    schema: Mapping[str, Feature], payload: bytes | memoryview, shortcuts: Shortcuts | None = None
) -> dict[str, Any]:
    """NumPy values, `str` and `bytes` by name; None for a missing value. `shortcuts` are the schema's."""
    lists = example.parse(payload, shortcuts or {})
    record: dict[str, Any] = {}
    for name, feature in schema.items():
        found = lists.get(name, NO_VALUE) if feature.stored_as is None else NO_VALUE
        try:
            record[name] = _value(lists, name, feature) if type(found) is ValueList else found
        except DataError as error:
            raise DataError(f"feature {name!r}: {error}") from None
    return record


def shortcuts_of(schema: Mapping[str, Feature]) -> Shortcuts:
    """The quick way to a scalar number, which most of a table's features are."""
    shortcuts = {}
    value_of: Callable[[bytes], Any]
    for name, feature in schema.items():
        if feature.shape or feature.stored_shape or feature.stored_as:
            continue
        if feature.encoding == "float_list":
            sizes, value_of = range(FLOAT_BYTES, FLOAT_BYTES + 1), _float
        elif feature.encoding == "int64_list" and feature.dtype in dtypes.INTEGERS:
            sizes, value_of = range(1, varints.LONGEST + 1), _integer_function(feature.dtype)
        else:
            continue
        for size in sizes:
            shortcuts[example.head(name, KIND_OF_ENCODING[feature.encoding], size)] = name, size, value_of
    return shortcuts


def _float(packed: bytes) -> Any:
    return np.frombuffer(packed, _FLOAT32)[0]  # Python's own floats would change the bits of a NaN.


@functools.cache
def _integer_function(dtype: str) -> Callable[[bytes], Any]:
    scalar, least, most = np.dtype(dtype).type, np.iinfo(dtype).min, np.iinfo(dtype).max

    def value_of(packed: bytes) -> Any:
        value = varints.integer(packed)
        if not least <= value <= most:
            raise ValueError
        return scalar(value)

    return value_of


def _value(lists: Mapping[str, ValueList], name: str, feature: Feature) -> Any:
    if feature.encoding not in KIND_OF_ENCODING:
        return _foreign_value(lists, name, feature)
    kind, parts = lists.get(feature.stored_as or name, NO_VALUE)
    if kind == UNSET or (not parts and empty_is_missing(feature)):
        if not feature.optional:
            raise DataError(f"expected {feature.describe()}, found no value")
        return None
    if kind != KIND_OF_ENCODING[feature.encoding]:
        raise DataError(f"expected {KIND_NAMES[KIND_OF_ENCODING[feature.encoding]]}, found {KIND_NAMES[kind]}")
    if feature.encoding in ONE_STRING and len(parts) != 1:
        raise DataError(f"expected one bytes value, found {len(parts)}")
    if feature.encoding == "image":
        return stored_pixels(bytes(parts[0]), feature)
    try:
        return _elements(feature, parts).reshape(_shape(lists, name, feature))[()]
    except ValueError as error:
        raise DataError(f"the stored value is no {feature.describe()} ({error})") from None


def _foreign_value(lists: Mapping[str, ValueList], name: str, feature: Feature) -> Any:
    try:
        value = foreign.value_of(lambda stored: lists.get(stored, NO_VALUE), name, feature)
    except DataError as error:
        raise DataError(f"expected {feature.describe()}, found {error}") from None
    if value is None and not feature.optional:
        raise DataError(f"expected {feature.describe()}, found no value")
    return None if value is None else value[()]


def _elements(feature: Feature, parts: list[memoryview]) -> Array:
    """The flat values, in memory of their own that the caller may write to."""
    dtype = dtypes.numpy_dtype(feature.dtype)
    if feature.encoding == "bytes_list":
        strings = np.empty(len(parts), object)
        if feature.dtype == "text":
            strings[:] = [str(part, "utf-8") for part in parts]
        else:
            strings[:] = [bytes(part) for part in parts]
        return strings
    if feature.encoding == "int64_list":
        if len(parts) == 1 and len(parts[0]) > BLOCK_BYTES:
            narrow = varints.narrow_integers(np.frombuffer(parts[0], np.uint8), np.zeros(0, np.int64), dtype)
            if narrow is not None:
                return narrow[0]
        wide = varints.integers(b"".join(parts))
        values = wide.astype(dtype, copy=False)
        if values is not wide and (values.astype(np.int64) != wide).any():
            raise ValueError("a value is out of range")
        return values
    return np.frombuffer(bytearray().join(parts), dtype)


def _shape(lists: Mapping[str, ValueList], name: str, feature: Feature) -> list[int]:
    """The shape as `reshape` takes it."""
    if not feature.stored_shape:
        return [-1 if size is None else size for size in feature.shape]
    kind, parts = lists.get(name + SHAPE, NO_VALUE)
    shape: list[int] = varints.integers(b"".join(parts)).tolist() if kind == INT64 else []
    if len(shape) != len(feature.shape) or min(shape, default=0) < 0:
        raise ValueError(f"its stored shape is {shape}")
    return shape
