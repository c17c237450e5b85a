"""The values of Caffe and Caffe2 databases, as dicts of NumPy values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from shardwright.errors import DataError, option
from shardwright.images.header import RGB, looks_like_image
from shardwright.schema.dtypes import Array
from shardwright.schema.resemblance import channel_axes

DATUM, TENSORS, IMAGE, BYTES = "datum", "tensors", "image", "bytes"
PICTURE_AXES = 3
_SIGNATURE_BYTES = 16
# A message starts with the tag of its first field: protos, channels or data.
_FORM_BY_TAG = {b"\x0a": TENSORS, b"\x08": DATUM, b"\x22": DATUM}
# Field numbers and types by name; "*" marks a repeated field.
_MESSAGES = {
    "Datum": {
        "channels": (1, "int32"), "height": (2, "int32"), "width": (3, "int32"), "data": (4, "bytes"),
        "label": (5, "int32"), "float_data": (6, "*float"), "encoded": (7, "bool"),
    },
    "Tensor": {
        "dims": (1, "*int64"), "data_type": (2, "int32"), "float_data": (3, "*float"), "int32_data": (4, "*int32"),
        "byte_data": (5, "bytes"), "string_data": (6, "*bytes"), "name": (7, "bytes"), "double_data": (9, "*double"),
        "int64_data": (10, "*int64"), "segment": (11, "bytes"), "raw_data": (13, "bytes"),
        "data_format": (15, "uint32"),
    },
    "Tensors": {"protos": (1, "*bytes")},
}  # fmt: skip
# By Caffe2's number for a type: the dtype, and the field that lists its values.
_TENSOR_TYPES = {
    1: ("float32", "float_data"), 2: ("int32", "int32_data"), 3: ("uint8", None), 5: ("bool", "int32_data"),
    6: ("uint8", "int32_data"), 7: ("int8", "int32_data"), 8: ("uint16", "int32_data"), 9: ("int16", "int32_data"),
    10: ("int64", "int64_data"), 12: ("float16", "int32_data"), 13: ("float64", "double_data"),
}  # fmt: skip
_FLOAT, _BYTE, _STRING = 1, 3, 4
_BFLOAT16_FORMAT = 1


@functools.cache
def _classes() -> dict[str, Any]:
    """The message classes, built here so that no generated code is needed."""
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for title, members in _MESSAGES.items():
        described = file.message_type.add(name=title)
        for name, (number, kind) in members.items():
            label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            described.field.add(
                name=name, number=number, label=label, type=getattr(kinds, f"TYPE_{kind.lstrip('*').upper()}")
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {title: message_factory.GetMessageClass(pool.FindMessageTypeByName(title)) for title in _MESSAGES}


def _parse(title: str, data: bytes) -> Any:
    try:
        return _classes()[title].FromString(data)
    except message.DecodeError as error:
        raise DataError(f"the value is no Caffe {title} message") from error


def _is_image_file(data: bytes) -> bool:
    return looks_like_image(data[:_SIGNATURE_BYTES])


def form_of(value: bytes) -> str:
    """Whether a value is an image file, one of Caffe's messages, or plain bytes."""
    if _is_image_file(value):
        return IMAGE
    form = _FORM_BY_TAG.get(value[:1], BYTES)
    try:
        return form if record_of(value, form, ()) else BYTES
    except DataError:
        return BYTES


def record_of(value: bytes, form: str, names: Sequence[str]) -> dict[str, Any]:
    """The features of a value. `names` are for its tensors, if the user gives any."""
    if form == DATUM:
        return _datum(value)
    if form == TENSORS:
        return _tensors(value, names)
    return {"image" if form == IMAGE else "value": value}


def has_colour_pixels(record: dict[str, Any]) -> bool:
    """Whether a record's image is bare pixels of three channels, whose order nothing tells."""
    pixels = record.get("image")
    return isinstance(pixels, np.ndarray) and pixels.shape[2:] == (RGB,)


def _datum(value: bytes) -> dict[str, Any]:
    datum = _parse("Datum", value)
    label = {"label": datum.label} if datum.HasField("label") else {}
    shape = (datum.channels, datum.height, datum.width)
    data = datum.data
    if datum.encoded or (not math.prod(shape) and _is_image_file(data)):
        return {"image": data, **label}
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    planes = _reshape(values, shape)
    if 0 in channel_axes(shape) and min(shape[1:]) > 1:
        return {"image": planes.transpose(1, 2, 0), **label}
    return {"data": planes, **label}


def _reshape(values: Array, shape: Sequence[int]) -> Array:
    if min(shape, default=1) < 0 or math.prod(shape) != len(values):
        raise DataError(f"expected {math.prod(shape):,} values for the shape {list(shape)}, found {len(values):,}")
    return values.reshape(shape)


def _tensors(value: bytes, names: Sequence[str]) -> dict[str, Any]:
    tensors = [_parse("Tensor", data) for data in _parse("Tensors", value).protos]
    if names and len(names) != len(tensors):
        raise DataError(f"expected {len(names)} tensors, one for each of {option('names')}, found {len(tensors)}")
    record: dict[str, Any] = {}
    for index, tensor in enumerate(tensors):
        array = _tensor(tensor)
        is_file = array.dtype == object and array.size == 1 and _is_image_file(array.flat[0])
        is_plane_or_picture = array.ndim in (2, PICTURE_AXES)
        is_image = is_file or (tensor.data_type == _BYTE and is_plane_or_picture)
        own_name = tensor.name.decode(errors="replace") or _usual_name(index, array, is_image)
        name = names[index] if names else own_name
        if name in record:
            raise DataError(f"two tensors are named {name!r}; name them with {option('names')}")
        if name == "image" and is_plane_or_picture:
            is_planar = channel_axes(array.shape) == [0]
            array = array.transpose(1, 2, 0) if is_planar else np.atleast_3d(array)
        is_scalar = array.size == 1 and (is_file or name == "label")
        record[name] = array.flat[0] if is_scalar else array
    return record


def _usual_name(index: int, array: Array, is_image: bool) -> str:
    """Caffe2's own tools write an image and then its label, and name neither."""
    if index == 0 and is_image:
        return "image"
    if index == 1 and array.dtype.kind == "i":
        return "label"
    return f"tensor_{index}"


def _tensor(tensor: Any) -> Array:
    kind = tensor.data_type if tensor.HasField("data_type") else _FLOAT
    if tensor.HasField("segment"):
        raise DataError("a tensor is a segment of a larger one")
    if kind == _STRING:
        return _reshape(np.array(list(tensor.string_data), object), tensor.dims)
    if kind not in _TENSOR_TYPES:
        raise DataError(f"a tensor has the unsupported type {kind}")
    dtype, member = _TENSOR_TYPES[kind]
    if member is None or not len(getattr(tensor, member)):
        return _reshape(_raw_values(tensor, dtype), tensor.dims)
    listed = np.array(getattr(tensor, member))
    if dtype == "float16":  # Each is listed as the integer that has its bits.
        return _reshape(listed.astype(np.uint16).view(dtype), tensor.dims)
    return _reshape(listed.astype(dtype), tensor.dims)


def _raw_values(tensor: Any, dtype: str) -> Array:
    raw = tensor.raw_data or tensor.byte_data
    is_bfloat16 = tensor.data_format == _BFLOAT16_FORMAT
    stored = np.dtype("<u2" if is_bfloat16 else dtype)
    if len(raw) % stored.itemsize:
        raise DataError(f"a tensor's {len(raw)} bytes are no whole number of {dtype} values")
    values = np.frombuffer(raw, stored)
    if is_bfloat16:  # It is the upper half of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values
