"""Copy many long ranges of bytes together in one call, which releases Python's lock and reuses Arrow's memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardwright.schema.dtypes import Array

SHORTEST_RANGE = 13  # Arrow keeps a shorter string inside its view.
# Arrow's view of a string. Its offset has only 31 bits, so long data is given as a buffer for each gigabyte.
_VIEW = np.dtype([("size", "<i4"), ("prefix", "<i4"), ("buffer", "<i4"), ("offset", "<i4")])
_BUFFER_BITS = 30
_CAN_BUILD_VIEWS = pa.cpp_version_info.major >= 19


def copied_ranges(sources: Sequence[tuple[Array, Array, Array]]) -> pa.Array:
    """Each source is some bytes, and the starts and sizes of ranges in them. All ranges come as large Arrow strings."""
    if not _CAN_BUILD_VIEWS:
        return pa.array(_ranges(sources), pa.large_binary())
    views = np.zeros(sum(len(starts) for _, starts, _ in sources), _VIEW)
    buffers: list[pa.Buffer] = []
    done = 0
    for data, starts, sizes in sources:
        own = views[done : done + len(starts)]
        own["size"] = sizes
        own["buffer"] = len(buffers) + (starts >> _BUFFER_BITS)
        own["offset"] = starts & ((1 << _BUFFER_BITS) - 1)
        buffers += [pa.py_buffer(data[start:]) for start in range(0, len(data), 1 << _BUFFER_BITS)]
        done += len(starts)
    strings = pa.Array.from_buffers(pa.binary_view(), len(views), [None, pa.py_buffer(views.view(np.uint8)), *buffers])
    return strings.cast(pa.large_binary())


def _ranges(sources: Sequence[tuple[Array, Array, Array]]) -> list[memoryview]:
    return [
        data.data[start : start + size]
        for data, starts, sizes in sources
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)
    ]
