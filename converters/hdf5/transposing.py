"""Turn a sparse matrix's stored columns into rows, or its rows into columns, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.columns import offsets_of
from shardwright.errors import DataError
from shardwright.format.dtypes import Array

VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Trio:
    """The paths of a matrix's three datasets. MATLAB stores only `indptr` for a matrix of zeros."""

    indptr: str
    indices: str | None
    data: str | None


def spans(count: int) -> Iterator[slice]:
    return (slice(start, min(count, start + VALUES_AT_ONCE)) for start in range(0, count, VALUES_AT_ONCE))


def transpose(root: Any, trio: Trio, length: int, copy: Any) -> None:
    """Write the matrix with its other axis, of `length`, as the lines. Memory does not grow with its values.

    The new lines are cut into bands that fit in memory. Each value is sent to its band, and then each band is sorted.
    """
    old_indptr = root[trio.indptr][()].astype(np.int64)
    stored = int(old_indptr[-1])
    if old_indptr[0] or (np.diff(old_indptr) < 0).any():
        raise DataError(f"{trio.indptr} is out of order.")
    if not trio.indices or not trio.data:
        copy.update(indptr=np.zeros(length + 1, np.int64), indices=np.zeros(0, np.int64), data=np.zeros(0))
        return
    indices, data = root[trio.indices], root[trio.data]
    copy["indptr"] = indptr = offsets_of(_count_by_index(indices, stored, length))
    firsts = np.unique(np.searchsorted(indptr, np.arange(0, stored, VALUES_AT_ONCE), side="right") - 1)
    edges = np.append(indptr[firsts], stored)
    types = {"lines": np.int64, "indices": np.int64, "data": data.dtype}
    targets = [copy.create_dataset(name, (stored,), dtype) for name, dtype in types.items()]

    cursors = edges[:-1].copy()
    for span in spans(stored):
        lines = indices[span].astype(np.int64)
        places = np.searchsorted(old_indptr, np.arange(span.start, span.stop), side="right") - 1
        order = np.argsort(lines, kind="stable")
        columns = [lines[order], places[order], data[span][order]]
        cuts = np.append(np.searchsorted(columns[0], firsts), len(order))
        for band in np.flatnonzero(np.diff(cuts)):
            count = cuts[band + 1] - cuts[band]
            for target, column in zip(targets, columns, strict=True):
                target[cursors[band] : cursors[band] + count] = column[cuts[band] : cuts[band + 1]]
            cursors[band] += count

    for span in map(slice, edges[:-1], edges[1:]):
        order = np.argsort(copy["lines"][span], kind="stable")
        for name in ("indices", "data"):
            copy[name][span] = copy[name][span][order]


def _count_by_index(indices: Any, stored: int, length: int) -> Array:
    counts = np.zeros(length, np.int64)
    for span in spans(stored):
        some = indices[span].astype(np.int64)
        if some.min() < 0 or some.max() >= length:
            raise DataError(f"{indices.name} has an index outside the matrix's shape.")
        counts += np.bincount(some, minlength=length)
    return counts
