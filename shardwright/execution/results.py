"""Plain data with NumPy arrays as bytes, for work files. Unlike a pickle, it cannot run anything."""

import json
from typing import Any

import numpy as np
from crc32c import crc32c

from shardwright.format.dtypes import numpy_dtype


def _tagged(item: Any, buffers: list[Any], ends: list[int]) -> Any:
    if isinstance(item, np.ndarray):
        data = np.ascontiguousarray(item).reshape(-1).view(np.uint8).data
        buffers += [data, bytes(-len(data) % 16)]
        ends.append(ends[-1] + len(data) + len(buffers[-1]))
        return {"array": [item.dtype.name, item.shape, ends[-2], len(data)]}
    if isinstance(item, dict):
        return {"dict": [[key, _tagged(member, buffers, ends)] for key, member in item.items()]}
    if isinstance(item, tuple | list):
        members = [_tagged(member, buffers, ends) for member in item]
        return {"tuple": members} if isinstance(item, tuple) else members
    return item


def dumps(value: Any) -> bytes:
    buffers: list[Any] = []
    header = json.dumps(_tagged(value, buffers, [0])).encode()
    parts = [header + b" " * (-len(header) % 16), *buffers]
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return b"".join([len(parts[0]).to_bytes(8, "little"), crc.to_bytes(8, "little"), *parts])


def loads(data: bytes) -> Any:
    """Raises ValueError for bytes that `dumps` did not write whole."""
    body = 16 + int.from_bytes(data[:8], "little")
    if crc32c(memoryview(data)[16:]) != int.from_bytes(data[8:16], "little"):
        raise ValueError("a work file is damaged")

    def rebuilt(tagged: dict[str, Any]) -> Any:
        ((tag, item),) = tagged.items()
        if tag == "array":
            dtype, shape, start, size = item
            return np.frombuffer(data, np.uint8, size, body + start).view(numpy_dtype(dtype)).reshape(shape)
        return dict(item) if tag == "dict" else tuple(item)

    return json.loads(data[16:body], object_hook=rebuilt)
