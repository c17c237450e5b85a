"""A serialized `TensorProto`, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write it, back to NumPy.

It has a dtype, a shape, and its elements in one of two ways: as their bytes in `content`, or in that dtype's list.
Such a list may be short. Its last value then fills the tensor, or zeros do if it has none.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.codec.lists import load_message_class, unpack_integers
from shardwright.errors import DataError, size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import shape_text

# Floats are read as integers of their width, so that a NaN keeps its bits.
_MESSAGES = """
name: "tensor.proto"
message_type {
  name: "Axis"
  field { name: "size" number: 1 type: TYPE_INT64 }
  field { name: "name" number: 2 type: TYPE_BYTES }
}
message_type {
  name: "Shape"
  field { name: "axes" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Axis" }
}
message_type {
  name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "shape" number: 2 type: TYPE_MESSAGE type_name: ".Shape" }
  field { name: "version" number: 3 type: TYPE_INT32 }
  field { name: "content" number: 4 type: TYPE_BYTES }
  field { name: "float_val" number: 5 label: LABEL_REPEATED type: TYPE_FIXED32 }
  field { name: "double_val" number: 6 label: LABEL_REPEATED type: TYPE_FIXED64 }
  field { name: "int_val" number: 7 label: LABEL_REPEATED type: TYPE_INT32 }
  field { name: "string_val" number: 8 label: LABEL_REPEATED type: TYPE_BYTES }
  field { name: "scomplex_val" number: 9 label: LABEL_REPEATED type: TYPE_FIXED32 }
  field { name: "int64_val" number: 10 label: LABEL_REPEATED type: TYPE_INT64 }
  field { name: "bool_val" number: 11 label: LABEL_REPEATED type: TYPE_BOOL }
  field { name: "dcomplex_val" number: 12 label: LABEL_REPEATED type: TYPE_FIXED64 }
  field { name: "half_val" number: 13 label: LABEL_REPEATED type: TYPE_INT32 }
  field { name: "uint32_val" number: 16 label: LABEL_REPEATED type: TYPE_UINT32 }
  field { name: "uint64_val" number: 17 label: LABEL_REPEATED type: TYPE_UINT64 }
}
"""
# By TensorFlow's number for a dtype: its name, its list, and the dtype whose bits that list gives.
_DTYPES = {
    1: ("float32", "float_val", "uint32"),
    2: ("float64", "double_val", "uint64"),
    3: ("int32", "int_val", "int32"),
    4: ("uint8", "int_val", "uint8"),
    5: ("int16", "int_val", "int16"),
    6: ("int8", "int_val", "int8"),
    7: ("bytes", "string_val", "object"),
    8: ("complex64", "scomplex_val", "uint32"),
    9: ("int64", "int64_val", "int64"),
    10: ("bool", "bool_val", "bool"),
    14: ("bfloat16", "half_val", "uint16"),
    17: ("uint16", "int_val", "uint16"),
    18: ("complex128", "dcomplex_val", "uint64"),
    19: ("float16", "half_val", "uint16"),
    22: ("uint32", "uint32_val", "uint32"),
    23: ("uint64", "uint64_val", "uint64"),
}
_MORE = 0x80  # The bit that all bytes of a varint have but its last.
_DESCRIBING = {"dtype", "shape", "version"}


@dataclass(frozen=True)
class Tensor:
    """A tensor with the elements that are stored for it, which may be fewer than its shape has."""

    dtype: str
    shape: tuple[int, ...]
    stored: Array

    def array(self) -> Array:
        size = math.prod(self.shape)
        if len(self.stored) == size:
            return self.stored.reshape(self.shape)
        filled = np.empty(size, self.stored.dtype)
        filled[: len(self.stored)] = self.stored
        filled[len(self.stored) :] = self.stored[-1:] if len(self.stored) else zero(self.dtype)
        return filled.reshape(self.shape)


def zero(dtype: str) -> Any:
    return b"" if dtype in dtypes.STRINGS else 0


def starts_as_tensor(data: bytes) -> bool:
    """Whether some bytes start with a dtype and a shape, as TensorFlow writes them. It is a cheap first look."""
    return data[0:3:2] == b"\x08\x12" and data[1] in _DTYPES


def parse(data: bytes | memoryview) -> Tensor:
    """Raises DataError unless every byte is accounted for."""
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        message = load_message_class(_MESSAGES, "Tensor").FromString(bytes(data))
    except DecodeError:
        raise _refusal("it is no protobuf message, or one that is cut off") from None
    if any(len(UnknownFieldSet(part)) for part in (message, message.shape, *message.shape.axes)):
        raise _refusal("it has fields that no tensor of a known rank has")
    if message.dtype not in _DTYPES:
        raise _refusal(f"its dtype has the number {message.dtype}")
    dtype, listed, _ = _DTYPES[message.dtype]
    if {field.name for field, _ in message.ListFields()} - _DESCRIBING - {"content", listed}:
        raise _refusal(f"it has values that are no {dtype}")
    shape = tuple(axis.size for axis in message.shape.axes)
    span = math.prod(max(size, 1) for size in shape[: limits.RANK])
    if len(shape) > limits.RANK or min(shape, default=0) < 0 or span > limits.RECORD_BYTES:
        raise _refusal(f"its shape is {shape_text(shape[: limits.RANK + 1])}")
    size = math.prod(shape)
    try:
        stored = _content(message.content, dtype, size) if message.content else _read_listed_values(message)
    except ValueError:
        raise _refusal(f"its values are no {dtype}{shape_text(shape)}") from None
    if len(stored) > size:
        raise _refusal(f"it has {len(stored):,} values for the shape {shape_text(shape)}")
    if (size - len(stored)) * stored.itemsize > limits.FILLED_BYTES:
        limit = size_text(limits.FILLED_BYTES)
        raise _refusal(f"{len(stored):,} values are to fill the shape {shape_text(shape)}, over the limit of {limit}")
    return Tensor(dtype, shape, stored)


def _refusal(cause: str) -> DataError:
    return DataError(f"bytes that are no serialized tensor ({cause})")


def _read_listed_values(message: Any) -> Array:
    dtype, listed, bits = _DTYPES[message.dtype]
    values = getattr(message, listed)
    if dtype == "bytes":
        return np.fromiter(values, object, len(values))
    wide = np.array(values, np.uint64 if bits == "uint64" else np.int64)
    return wide.astype(bits).view(dtypes.numpy_dtype(dtype))


def _content(content: bytes, dtype: str, size: int) -> Array:
    if dtype == "bytes":
        return _strings(content, size)
    values = np.frombuffer(bytearray(content), dtypes.numpy_dtype(dtype)).reshape(size)
    if dtype == "bool" and values.view(np.uint8).max() > 1:
        raise ValueError
    return values


def _strings(content: bytes, size: int) -> Array:
    """The lengths come first, as varints, and then all the strings."""
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) < _MORE)
    if not 0 < size <= len(ends):
        raise ValueError
    position = int(ends[size - 1]) + 1
    lengths = unpack_integers(content[:position]).tolist()
    if min(lengths) < 0 or position + sum(lengths) != len(content):
        raise ValueError
    strings = np.empty(size, object)
    for index, length in enumerate(lengths):
        strings[index] = content[position : position + length]
        position += length
    return strings
