"""A stream of dicts, cut into batches of flat records that share no memory with the stream."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.blocks.values import PYTHON_SCALARS
from shardwright.errors import DataError
from shardwright.format.names import flatten

_BATCH_VALUES = 200_000
# Rough sizes in memory, in bytes.
_ARRAY_OVERHEAD = 100
_UNKNOWN_OBJECT = 32


def batched(records: Iterable[Any]) -> Iterator[list[Any]]:
    """Lists of a few megabytes of flat, copied records. A generator may reuse its buffers.

    A record that cannot be read keeps its place in the list, as a `DataError`.
    """
    batch: list[Any] = []
    size = values = 0
    for record in records:
        try:
            flat = _flattened(record)
        except DataError as error:
            batch.append(error)
            continue
        for name, value in flat.items():
            if type(value) in PYTHON_SCALARS:
                size += sys.getsizeof(value)
            else:
                flat[name], taken = _snapshot(value)
                size += taken
        batch.append(flat)
        values += len(flat) + 1
        if size >= BLOCK_BYTES or values >= _BATCH_VALUES:
            yield batch
            batch, size, values = [], 0, 0
    if batch:
        yield batch


def _flattened(record: Any) -> dict[str, Any]:
    if isinstance(record, DataError):  # A source's way to reject a record that it cannot read.
        raise record
    if not isinstance(record, Mapping):
        raise DataError(f"expected a dict of features, found {type(record).__name__}")
    return flatten(record)


def _snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A copy that later changes to `value` do not reach, and about how many bytes it takes."""
    if isinstance(value, list | tuple) and depth <= limits.RANK:
        if all(type(item) in PYTHON_SCALARS for item in value):
            return list(value), sum(map(sys.getsizeof, value))
        copies = [_snapshot(item, depth + 1) for item in value]
        return [item for item, _ in copies], sum(size for _, size in copies)
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if isinstance(value, np.ndarray):
        return value.copy(), value.nbytes + _ARRAY_OVERHEAD
    if isinstance(value, np.generic):
        return value, sys.getsizeof(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _snapshot(np.asarray(value))
    return value, _UNKNOWN_OBJECT
