"""The values of Caffe and Caffe2 databases, as dicts of NumPy values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.resemblance import channel_axes
from shardwright.images.header import looks_like_image

DATUM, TENSORS, IMAGE, PLAIN = "datum", "tensors", "image", "plain"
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
_TENSOR_TYPES = {
    1: ("float32", "float_data"), 2: ("int32", "int32_data"), 3: ("uint8", None), 5: ("bool", "int32_data"),
    6: ("uint8", "int32_data"), 7: ("int8", "int32_data"), 8: ("uint16", "int32_data"), 9: ("int16", "int32_data"),
    10: ("int64", "int64_data"), 12: ("float16", "int32_data"), 13: ("float64", "double_data"),
}  # fmt: skip
_STRING = 4


@functools.cache
def _classes() -> dict[str, Any]:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="caffe.proto"), descriptor_pb2.FieldDescriptorProto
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


def _parsed(title: str, data: bytes) -> Any:
    try:
        return _classes()[title].FromString(data)
    except message.DecodeError as error:
        raise DataError(f"the value is no Caffe {title} message") from error


def form_of(value: bytes) -> str:
    if looks_like_image(value[:16]):
        return IMAGE
    form = {b"\x0a": TENSORS, b"\x08": DATUM, b"\x22": DATUM}.get(value[:1], PLAIN)
    try:
        return form if form == PLAIN or record_of(value, form, False, ())[0] else PLAIN
    except DataError:
        return PLAIN


def record_of(value: bytes, form: str, swap: bool, names: Sequence[str]) -> tuple[dict[str, Any], bool]:
    """The features of a value, and whether it holds bare colour pixels. `swap` turns those from BGR to RGB."""
    if form in (IMAGE, PLAIN):
        return {"image" if form == IMAGE else "value": value}, False
    record = _datum(value) if form == DATUM else _tensors(value, names)
    pixels = record.get("image")
    if not isinstance(pixels, np.ndarray) or pixels.shape[2:] != (3,):
        return record, False
    return record | {"image": pixels[..., ::-1] if swap else pixels}, True


def _datum(value: bytes) -> dict[str, Any]:
    datum = _parsed("Datum", value)
    label = {"label": datum.label} if datum.HasField("label") else {}
    shape = (datum.channels, datum.height, datum.width)
    if datum.encoded or (not math.prod(shape) and looks_like_image(datum.data[:16])):
        return {"image": datum.data, **label}
    planes = _shaped(
        np.frombuffer(datum.data, np.uint8) if datum.data else np.array(datum.float_data, np.float32), shape
    )
    is_picture = 0 in channel_axes(shape) and min(shape[1:]) > 1
    return {"image": planes.transpose(1, 2, 0), **label} if is_picture else {"data": planes, **label}


def _shaped(values: Array, shape: Sequence[int]) -> Array:
    if min(shape, default=1) < 0 or math.prod(shape) != len(values):
        raise DataError(f"expected {math.prod(shape):,} values for the shape {list(shape)}, found {len(values):,}")
    return values.reshape(shape)


def _tensors(value: bytes, names: Sequence[str]) -> dict[str, Any]:
    tensors = [_parsed("Tensor", data) for data in _parsed("Tensors", value).protos]
    if names and len(names) != len(tensors):
        raise DataError(f"expected {len(names)} tensors, one for each --name, found {len(tensors)}")
    record: dict[str, Any] = {}
    for index, tensor in enumerate(tensors):
        array = _tensor(tensor)
        is_file = array.dtype == object and array.size == 1 and looks_like_image(array.flat[0][:16])
        is_pixels = tensor.data_type == 3 and array.ndim in (2, 3)
        usual = (
            "image"
            if index == 0 and (is_file or is_pixels)
            else "label"
            if index == 1 and array.dtype.kind == "i"
            else f"tensor_{index}"
        )
        name = names[index] if names else tensor.name.decode(errors="replace") or usual
        if name in record:
            raise DataError(f"two tensors are named {name!r}; name them with --name")
        if name == "image" and array.ndim in (2, 3):
            is_planar = channel_axes(array.shape) == [0]
            array = array.transpose(1, 2, 0) if is_planar else np.atleast_3d(array)
        record[name] = array.flat[0] if array.size == 1 and (is_file or name == "label") else array
    return record


def _tensor(tensor: Any) -> Array:
    kind = tensor.data_type if tensor.HasField("data_type") else 1
    if tensor.HasField("segment") or (kind != _STRING and kind not in _TENSOR_TYPES):
        raise DataError(
            "a tensor is a segment of a larger one"
            if tensor.HasField("segment")
            else f"a tensor has the unsupported type {kind}"
        )
    if kind == _STRING:
        return _shaped(np.array(list(tensor.string_data), object), tensor.dims)
    dtype, member = _TENSOR_TYPES[kind]
    raw = tensor.raw_data or tensor.byte_data
    if member and len(getattr(tensor, member)):
        listed = np.array(getattr(tensor, member))
        values = listed.astype(np.uint16).view(dtype) if dtype == "float16" else listed.astype(dtype)
    elif len(raw) % (2 if tensor.data_format == 1 else np.dtype(dtype).itemsize):
        raise DataError(f"a tensor's {len(raw)} bytes are no whole number of {dtype} values")
    elif tensor.data_format == 1:  # bfloat16 is the upper half of a float32.
        values = (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(raw, dtype)
    return _shaped(values, tensor.dims)
