"""What a task gives back, as bytes. Unlike a pickle, reading them imports nothing and runs nothing.

A result is made of None, booleans, numbers, text, bytes, NumPy arrays, lists, tuples, sets, dicts, Counters and
dataclasses. A dataclass is rebuilt by filling in its fields, and only if its module is loaded already.

The bytes are the header's length, a checksum of the rest, the header as JSON, and then the buffers of arrays and bytes.
"""

import dataclasses
import json
import struct
import sys
from collections import Counter
from typing import Any

import numpy as np
from crc32c import crc32c

from shardwright.format.dtypes import numpy_dtype

_PREFIX = struct.Struct("<QQ")
_ALIGNMENT = 16
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class _Writer:
    """Turns a value into JSON in which every object has one key, which tells its type."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0

    def _stored(self, data: memoryview) -> list[int]:
        span, padding = [self._size, len(data)], bytes(-len(data) % _ALIGNMENT)
        self.buffers += [data, padding]
        self._size += len(data) + len(padding)
        return span

    def tagged(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.generic):
            return self.tagged(value.item())
        if isinstance(value, bytes):
            return {"bytes": self._stored(memoryview(value))}
        if isinstance(value, np.ndarray):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return {"array": [value.dtype.name, value.shape, *self._stored(data)]}
        if isinstance(value, list):
            return [self.tagged(member) for member in value]
        if isinstance(value, dict):
            pairs = [[self.tagged(key), self.tagged(member)] for key, member in value.items()]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if dataclasses.is_dataclass(value):
            members = [[field.name, self.tagged(getattr(value, field.name))] for field in dataclasses.fields(value)]
            return {"dataclass": [type(value).__module__, type(value).__name__, members]}
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {tag: [self.tagged(member) for member in value]}
        raise TypeError(f"A task's result cannot hold a {type(value).__name__}.")


def dumps(value: Any) -> bytes:
    writer = _Writer()
    header = json.dumps(writer.tagged(value)).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    crc = 0
    for part in (header, *writer.buffers):
        crc = crc32c(part, crc)
    return b"".join([_PREFIX.pack(len(header), crc), header, *writer.buffers])


def loads(data: bytes) -> Any:
    """Raises ValueError for bytes that this version's `dumps` did not write whole."""
    if len(data) < _PREFIX.size:
        raise ValueError("a work file is cut off")
    header_size, crc = _PREFIX.unpack_from(data)
    if crc32c(memoryview(data)[_PREFIX.size :]) != crc:
        raise ValueError("a work file is damaged")
    buffers = memoryview(data)[_PREFIX.size + header_size :]

    def rebuilt(tagged: dict[str, Any]) -> Any:
        ((tag, item),) = tagged.items()
        if tag == "bytes":
            start, size = item
            return bytes(buffers[start : start + size])
        if tag == "array":
            dtype, shape, start, size = item
            return np.frombuffer(buffers[start : start + size], np.uint8).view(numpy_dtype(dtype)).reshape(shape)
        if tag == "dataclass":
            return _dataclass(item[0], item[1], dict(item[2]))
        if tag == "dict":
            return dict(item)
        if tag == "counter":
            return Counter(dict(item))
        return _COLLECTIONS[tag](item)

    return json.loads(data[_PREFIX.size : _PREFIX.size + header_size], object_hook=rebuilt)


def _dataclass(module: str, name: str, members: dict[str, Any]) -> Any:
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    is_known = isinstance(kind, type) and dataclasses.is_dataclass(kind)
    if kind is None or not is_known or {field.name for field in dataclasses.fields(kind)} != set(members):
        raise ValueError(f"a work file holds a {name} of another version")
    value = object.__new__(kind)
    for key, member in members.items():
        object.__setattr__(value, key, member)
    return value
