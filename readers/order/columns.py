"""A number for each record, such as its length, which is read once for each shard and then kept in the cache.

A file is named after its shard's URL and checksum, so an append finds those of the earlier shards, and a changed shard
finds none. It counts towards the cache's limit, and a delete purges it, like any other part of a shard.
"""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shardwright.codec.core import crc32c
from shardwright.readers.order.selection import Span
from shardwright.schema.dtypes import Array
from shardwright.storage.cache_space import RANGES, Space, open_file, shard_name

_CHECKSUM_BYTES = 4


def cached_values(spans: Sequence[Span], label: str, compute: Callable[[Span], Array]) -> Array:
    """The values of the spans' records. `compute` gives those of a whole shard, and `label` says what they are."""
    space, parts = Space.from_environment(), []
    for span in spans:
        path = os.path.join(space.folder, RANGES, shard_name(span.url, span.shard.contents, "values", label))
        # Without a checksum, nothing tells a shard from another of its size.
        may_keep = space.limit != 0 and bool(span.shard.checksum)
        values = _load(path) if may_keep else None
        if values is None:
            values = compute(replace(span, start=0, stop=span.shard.records))
            if may_keep:
                _keep(values, path, space)
        parts.append(values[span.start : span.stop])
    return np.concatenate(parts)


def _checksum(data: bytes) -> bytes:
    return crc32c(data, 0).to_bytes(_CHECKSUM_BYTES, "little")


def _load(path: str) -> Array | None:
    """None unless the file is there and whole. Another process may be writing it."""
    with suppress(OSError), open(path, "rb") as file:
        checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        if data and checksum == _checksum(data):
            os.utime(path)
            values: Array = np.load(io.BytesIO(data), allow_pickle=False)
            return values
    return None


def _keep(values: Array, path: str, space: Space) -> None:
    """A full or read-only disk only costs the next Reader some time."""
    buffer = io.BytesIO()
    np.save(buffer, values, allow_pickle=False)
    data = buffer.getvalue()
    with suppress(OSError), space.claim(len(data)) as is_granted:
        if is_granted:
            with open_file(path) as file:
                file.write(_checksum(data) + data)
                file.truncate()
