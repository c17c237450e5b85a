"""The value of a feature in one of the encodings that only other writers use (docs/format.md has them).

Each is a plain function of one record, which both decoders call. A record is a function that gives the list of a name.
"""

import zlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from shardwright import limits
from shardwright.codec import tensor_proto
from shardwright.codec.lists import BYTES, FLOAT, INT64, KIND_NAMES, UNSET, ValueList, unpack_integers
from shardwright.errors import DataError, size_text
from shardwright.images.header import header_of
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import (
    IMAGE,
    NO_LABEL,
    STEP_COUNTS,
    STEP_LENGTHS,
    STEP_VALUES,
    Feature,
    list_dtype,
    lists_of,
    shape_text,
)

Record: TypeAlias = Callable[[str], ValueList]
_KIND_OF_LIST = {"int64": INT64, "float32": FLOAT, "string": BYTES}


def decode_value(record: Record, name: str, feature: Feature) -> Array | None:
    """None if it is missing. The message of a DataError says what was found in place of the feature."""
    try:
        value = _DECODERS[feature.encoding](record, feature.stored_as or name, feature)
    except ValueError as error:
        raise DataError(f"values that do not fit it ({error})") from None
    if value is None:
        return None
    sizes = zip(feature.shape, value.shape, strict=False)
    if value.ndim != len(feature.shape) or any(wanted not in (None, size) for wanted, size in sizes):
        raise DataError(f"shape {shape_text(value.shape)}")
    return _cast_to_feature(value, feature)


def list_stored_names(name: str, feature: Feature) -> list[str]:
    """The names of the lists that a feature of any encoding is read from, as the parsers give them."""
    name = feature.stored_as or name
    if feature.is_in_feature_lists:
        return [STEP_VALUES + name, STEP_COUNTS + name]
    return list(lists_of(name, feature))


def step_values(record: Record, name: str, feature: Feature) -> Array:
    """The values of all steps of a feature list, with no padding between them."""
    stored = STEP_VALUES + (feature.stored_as or name)
    return _cast_to_feature(_list(record, stored, list_dtype(feature)), feature)


def _cast_to_feature(value: Array, feature: Feature) -> Array:
    if feature.dtype == "text":
        try:
            return np.fromiter((item.decode() for item in value.flat), object, value.size).reshape(value.shape)
        except UnicodeDecodeError:
            raise DataError("bytes that are not UTF-8") from None
    typed = value.astype(dtypes.numpy_dtype(feature.dtype), copy=False)
    if typed is not value and (typed.astype(value.dtype) != value).any():
        raise DataError("a value that is out of range")
    return typed


def _list(record: Record, name: str, dtype: str) -> Array:
    """The values of a list that is to have one of TensorFlow's three dtypes. An absent list is empty."""
    kind, parts = record(name)
    if kind not in (UNSET, _KIND_OF_LIST[dtype]):
        raise DataError(KIND_NAMES[kind])
    if dtype == "string":
        return np.fromiter(map(bytes, parts), object, len(parts))
    if dtype == "int64":
        return unpack_integers(b"".join(parts))
    return np.frombuffer(bytearray().join(parts), "<f4")


def _string(record: Record, name: str) -> bytes | None:
    strings = _list(record, name, "string")
    if len(strings) > 1:
        raise DataError(f"{len(strings):,} bytes values")
    return next(iter(strings), None)


def _step_lengths(record: Record, name: str, feature: Feature) -> Array:
    return _list(record, STEP_COUNTS + name, "int64")


def _feature_list(record: Record, name: str, feature: Feature) -> Array:
    values = _list(record, STEP_VALUES + name, list_dtype(feature))
    lengths = _step_lengths(record, name, feature)
    if feature.variable_axes == 1:
        wrong = np.flatnonzero(lengths != feature.fixed_size)
        if len(wrong):
            raise DataError(f"{lengths[wrong[0]]:,} values in step {wrong[0]}")
        return values.reshape(len(lengths), *feature.shape[1:])
    shape = (len(lengths), int(lengths.max(initial=0)))
    if (shape[0] * shape[1] - len(values)) * values.itemsize > limits.FILLED_BYTES:
        limit = size_text(limits.FILLED_BYTES)
        raise DataError(f"steps so unequal that their padding to {shape_text(shape)} is over the limit of {limit}")
    padded = np.empty(shape, values.dtype)
    padded.fill(tensor_proto.zero(feature.dtype))
    padded[np.arange(shape[1]) < lengths[:, None]] = values
    return padded


def _tensor(record: Record, name: str, feature: Feature) -> Array | None:
    data = _string(record, name)
    if data is None:
        return None
    tensor = tensor_proto.parse(data)
    if tensor.dtype != ("bytes" if feature.dtype == "text" else feature.dtype):
        raise DataError(f"a tensor of {tensor.dtype}")
    return tensor.array()


def _object_list(record: Record, name: str, feature: Feature) -> Array:
    values = _list(record, name, list_dtype(feature))
    if feature.stored_ids is None:
        return values
    ids = [value.decode() if isinstance(value, bytes) else value for value in values.tolist()]
    for stored in ids:
        if stored not in feature.stored_ids:
            raise DataError(f"the unknown class {stored!r}")
    return np.array([feature.stored_ids.index(stored) for stored in ids], np.int64)


def _coordinates(record: Record, name: str, feature: Feature) -> Array:
    """The API has a list for each column, in shares of the image's sides."""
    lists = lists_of(name, feature)
    file = _string(record, IMAGE)
    if file is None:
        raise DataError("no image")
    height, width = header_of(file).stored_size
    columns = []
    for own, dtype in lists.items():
        if own != IMAGE:
            columns.append(_list(record, own, dtype).astype(np.float32))
    if len({len(column) for column in columns}) > 1:
        raise DataError(f"lists of the lengths {[len(column) for column in columns]}")
    scale = [width, height, width, height] if feature.encoding == "object_boxes" else [width, height, 1]
    with np.errstate(all="ignore"):
        pixels: Array = np.stack(columns, axis=1) * np.array(scale[: len(columns)], np.float32)
    return pixels.reshape(-1, *feature.shape[1:])


def _tfds_tensor(record: Record, name: str, feature: Feature) -> Array | None:
    values, *shapes = lists_of(name, feature)
    data = _string(record, values)
    if data is None:
        return None
    shape = [-1 if size is None else size for size in feature.shape]
    if shapes:
        shape = _list(record, shapes[0], "int64").tolist()
        if min(shape, default=-1) < 0:
            raise DataError(f"the stored shape {shape}")
    if feature.encoding == "tfds_zlib":
        data = _inflate(data)
    return np.frombuffer(bytearray(data), dtypes.numpy_dtype(feature.dtype)).reshape(shape)


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, limits.RECORD_BYTES)
    except zlib.error:
        raise DataError("bytes that zlib cannot inflate") from None
    if not inflater.eof:
        raise DataError("a zlib stream that is cut off, or is over the limit for a record")
    return inflated


def _tfds_label(record: Record, name: str, feature: Feature) -> Array | None:
    ids = _list(record, name, "int64")
    if ids.tolist() in ([], [NO_LABEL]):
        return None
    return ids.reshape(())


_DECODERS: dict[str, Callable[[Record, str, Feature], Array | None]] = {
    "feature_list": _feature_list,
    **dict.fromkeys(STEP_LENGTHS, _step_lengths),
    "tensor_proto": _tensor,
    "object_list": _object_list,
    "object_boxes": _coordinates,
    "object_points": _coordinates,
    "tfds_bytes": _tfds_tensor,
    "tfds_zlib": _tfds_tensor,
    "tfds_label": _tfds_label,
}
