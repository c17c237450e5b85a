"""Compressed sparse matrices, as SciPy, AnnData, 10x Genomics and MATLAB store them.

Such a matrix is stored in *lines*, which are its rows (CSR) or its columns (CSC). Line i has the values
`data[indptr[i]:indptr[i + 1]]`, at the places `indices[indptr[i]:indptr[i + 1]]`. Where the samples are the lines,
they are read where they lie. Where they run across the lines, the survey first transposes the matrix into scratch.

A matrix that states no shape is as wide as its largest index, and a square one that states no format is taken for CSR.
For 10x Genomics a sample is a barcode. A record that is a whole group or file keeps the three datasets as they are.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Column, offsets_of, ranges
from shardwright.converters.arrays.hdf5 import create_scratch_file
from shardwright.converters.arrays.tree import (
    ArrayFile,
    BadRows,
    Tree,
    Unreadable,
    WalkFindings,
    attribute,
    join_path,
    text_attribute,
)
from shardwright.converters.arrays.variables import (
    MATLAB_COMPLEX,
    Field,
    Outline,
    Reader,
    ReadScope,
    Slabs,
    Variable,
    as_complex,
    complex_dtype,
)
from shardwright.errors import DataError, size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

VALUES_AT_ONCE = 1 << 20
_SHAPE_ATTRIBUTES = ("shape", "h5sparse_shape")
_FORMAT_ATTRIBUTES = ("encoding-type", "h5sparse_format", "format")
_LONGEST_AXIS = 1 << 32


@dataclass(frozen=True)
class MatrixPaths:
    """The paths of a matrix's three datasets. MATLAB stores only `indptr` for a matrix of zeros."""

    indptr: str
    indices: str | None
    data: str | None


@dataclass(frozen=True)
class SparseField(Field):
    """Gives each sample as a dense vector or, with `raw`, as `NAME/indices` and `NAME/data`."""

    trio: MatrixPaths
    width: int
    dtype: str
    raw: bool
    is_across: bool  # Whether the samples run across the stored lines.

    def features(self) -> dict[str, Feature]:
        if self.raw:
            return {
                f"{self.name}/data": Feature(self.dtype, (None,)),
                f"{self.name}/indices": Feature("int64", (None,)),
            }
        return {self.name: Feature(self.dtype, (self.width,))}

    @property
    def needs_transposing(self) -> bool:
        return self.is_across

    def transpose(self, tree: Tree, url: str) -> "SparseField":
        with create_scratch_file(url) as copy:
            transpose(tree, self.trio, self.length, copy)
        return replace(self, file=ArrayFile(url), trio=MatrixPaths("indptr", "indices", "data"), is_across=False)

    def reader(self, reading: ReadScope) -> Reader:
        lines = _Lines(reading.tree, self.trio, reading.budget)

        def read(rows: Array) -> dict[str, Column]:
            counts, places, values = lines.take(rows, self.width)
            values = values.astype(self.dtype, copy=False)
            if not self.raw:
                return {self.name: Column.dense(_densify(counts, places, values, self.width))}
            shapes = counts.reshape(-1, 1)
            return {f"{self.name}/data": Column(values, shapes), f"{self.name}/indices": Column(places, shapes)}

        return read


class _Lines:
    """Reads stored lines."""

    def __init__(self, tree: Tree, trio: MatrixPaths, budget: int) -> None:
        def slabs(path: str) -> Slabs:
            return Slabs(tree, tree[path], 0, len(tree[path]), budget // 2)

        self._starts, self._stops = slabs(trio.indptr), slabs(trio.indptr)
        self._entries = (slabs(trio.indices), slabs(trio.data)) if trio.indices and trio.data else None
        self._stored = len(tree[trio.data]) if trio.data else 0

    def take(self, rows: Array, width: int) -> tuple[Array, Array, Array]:
        """How many values each line has, and the places and the values of all of them."""
        starts, stops = self._starts.take(rows).astype(np.int64), self._stops.take(rows + 1).astype(np.int64)
        counts = stops - starts
        if starts[0] < 0 or stops[-1] > self._stored or (counts < 0).any() or (starts[1:] < stops[:-1]).any():
            raise BadRows("its indptr is out of order")
        if self._entries is None or not counts.any():
            return counts, np.zeros(0, np.int64), np.zeros(0)
        wanted = ranges(starts, counts)
        places, values = (slabs.take(wanted) for slabs in self._entries)
        places = places.astype(np.int64)
        if places.min() < 0 or places.max() >= width:
            raise BadRows(f"it has an index outside its width of {width:,}")
        return counts, places, as_complex(values) if values.dtype.names else values


def _densify(counts: Array, places: Array, values: Array, width: int) -> Array:
    flat = np.repeat(np.arange(len(counts)) * width, counts) + places
    dense = np.zeros(len(counts) * width, values.dtype)
    if (np.diff(flat) > 0).all():
        dense[flat] = values
    else:  # A place may be listed twice, and then stands for the sum.
        np.add.at(dense, flat, values)
    return dense.reshape(len(counts), width)


@dataclass(frozen=True)
class SparseVariable(Variable):
    """A matrix whose `line_axis` is 0 for CSR and 1 for CSC."""

    trio: MatrixPaths
    shape: tuple[int, int]
    line_axis: int
    raw: bool
    is_logical: bool = False

    def arrays(self) -> list[Any]:
        return [self.tree[path] for path in (self.trio.indptr, self.trio.indices, self.trio.data) if path]

    def outline(self) -> Outline:
        for dataset in self.arrays():
            self.tree.require_readable(dataset)
        indptr, *entries = self.arrays()
        if not all(0 <= length < _LONGEST_AXIS for length in self.shape):
            raise Unreadable(f"it is a sparse matrix of the shape {self.shape}")
        if len(indptr) != self.shape[self.line_axis] + 1:
            raise Unreadable(f"it is a sparse matrix whose indptr does not fit its shape {self.shape}")
        if any(len(dataset) < indptr[-1] for dataset in entries) or (len(entries) < 2 and indptr[-1]):
            raise Unreadable("it is a sparse matrix with fewer values than its indptr counts")
        if not dtypes.is_supported(self._dtype):
            raise Unreadable(f"it is a sparse matrix of {self._dtype}, which TensorFlow has no type for")
        size = sum(dataset.nbytes for dataset in self.arrays())
        return Outline(self.path, self.shape, size, dtype=self._dtype, is_plain=False)

    @property
    def _dtype(self) -> str:
        if self.is_logical:
            return "bool"
        stored = self.tree[self.trio.data].dtype if self.trio.data else np.dtype(float)
        return str((complex_dtype(stored) if stored.names == MATLAB_COMPLEX else stored).name)

    def field(self, name: str, axis: int) -> SparseField:
        length, width = self.shape[axis], self.shape[1 - axis]
        record_bytes = width * np.dtype(self._dtype).itemsize
        if self.raw:
            record_bytes = math.ceil(sum(dataset.nbytes for dataset in self.arrays()) / max(1, length))
        is_across = axis != self.line_axis
        start = (name, self.tree.file, self.path, length, record_bytes)
        return SparseField(*start, self.trio, width, self._dtype, self.raw, is_across, varies_in_size=self.raw)

    def whole(self, name: str, findings: WalkFindings) -> dict[str, Any]:
        if math.prod(self.outline().shape) * np.dtype(self._dtype).itemsize > limits.RECORD_BYTES:
            raise BadRows(f"it is over the limit of {size_text(limits.RECORD_BYTES)} for a record")
        return {name: self.dense()}

    def dense(self) -> Array:
        count, width = self.shape[self.line_axis], self.shape[1 - self.line_axis]
        counts, places, values = _Lines(self.tree, self.trio, VALUES_AT_ONCE).take(np.arange(count), width)
        lines = _densify(counts, places, values.astype(self._dtype), width)
        return lines.T if self.line_axis else lines


def matlab_matrix(tree: Tree, path: str, group: Any, raw: bool) -> SparseVariable:
    def member(name: str) -> str | None:
        return join_path(group.name, name) if name in group else None

    trio = MatrixPaths(join_path(group.name, "jc"), member("ir"), member("data"))
    rows = np.ravel(attribute(group, "MATLAB_sparse"))
    is_whole = "jc" in group and all(_is_part(group[name], name) for name in ("jc", "ir", "data") if name in group)
    if not is_whole or not len(group["jc"]) or rows.shape != (1,) or not _are_lengths(rows):
        raise BadRows(f"{path} is not stored as MATLAB stores a sparse matrix.")
    shape = (int(rows[0]), len(group["jc"]) - 1)
    is_logical = text_attribute(group, "MATLAB_class") == "logical"
    return SparseVariable(tree, path, trio, shape, 1, raw, is_logical)


def _is_part(node: Any, name: str) -> bool:
    if not isinstance(node, h5py.Dataset) or len(node.shape or ()) != 1:
        return False
    if name == "data":
        return node.dtype.kind in "biuf" or node.dtype.names == MATLAB_COMPLEX
    return node.dtype.kind in "iu"


def _are_lengths(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iuf" and bool(np.isfinite(value).all())


def find_matrix(
    tree: Tree, datasets: Mapping[str, Any], indptr: str, raw: bool
) -> tuple[SparseVariable, list[str]] | None:
    """The matrix that a dataset named `...indptr` is part of, and the paths of all its parts.

    They are the members of a group, or have a common prefix, as in X_data, X_indices and X_indptr.
    """
    prefix = indptr.removesuffix("indptr")
    values = f"{prefix}data" if f"{prefix}data" in datasets else f"{prefix}values"
    parts = [indptr, f"{prefix}indices", values]
    trio = MatrixPaths(*parts)
    if not all(path in datasets and datasets[path].ndim == 1 for path in parts):
        return None
    pointers, indices, data = (datasets[path] for path in parts)
    are_integers = pointers.dtype.kind in "iu" and indices.dtype.kind in "iu"
    if not are_integers or data.dtype.kind not in "biufc" or not len(pointers):
        return None

    shape, form = _read_stated(tree, datasets, prefix, parts)
    lines = len(pointers) - 1
    if shape:
        rows, columns = shape
    else:
        width = max((int(indices[span].max()) + 1 for span in _spans(len(indices))), default=0)
        rows, columns = (width, lines) if "csc" in form else (lines, width)
    path = prefix.rstrip("/_.-") or "matrix"
    if f"{prefix}barcodes" in datasets and columns == lines:  # 10x Genomics has a column for each cell.
        return SparseVariable(tree, path, trio, (columns, rows), 0, raw), parts
    line_axis = 1 if "csc" in form or ("csr" not in form and rows != lines) else 0
    return SparseVariable(tree, path, trio, (rows, columns), line_axis, raw), parts


def _read_stated(tree: Tree, datasets: Mapping[str, Any], prefix: str, parts: list[str]) -> tuple[list[int], str]:
    """A matrix's shape, if it is stated, and all that is said of its format. `parts` gains the datasets that say so."""
    group = tree[prefix.rpartition("/")[0]]
    stated = [attribute(group, name) for name in _SHAPE_ATTRIBUTES]
    form = " ".join(str(attribute(group, name)) for name in _FORMAT_ATTRIBUTES)
    if f"{prefix}shape" in datasets and datasets[f"{prefix}shape"].shape == (2,):
        stated.append(datasets[f"{prefix}shape"][()])
        parts.append(f"{prefix}shape")
    if f"{prefix}format" in datasets and datasets[f"{prefix}format"].shape == ():
        form += str(datasets[f"{prefix}format"][()])
        parts.append(f"{prefix}format")
    shapes = [shape for shape in stated if np.shape(shape) == (2,) and _are_lengths(shape)]
    return list(map(int, shapes[0])) if shapes else [], form


def _spans(count: int) -> Iterator[slice]:
    return (slice(start, min(count, start + VALUES_AT_ONCE)) for start in range(0, count, VALUES_AT_ONCE))


def transpose(tree: Tree, trio: MatrixPaths, length: int, copy: Any) -> None:
    """Write the matrix with its other axis, of `length`, as the lines. Memory does not grow with its values.

    The new lines are cut into bands that fit in memory. Each value is sent to its band, and then each band is sorted.
    """
    old_indptr = tree[trio.indptr][()].astype(np.int64)
    stored = int(old_indptr[-1])
    if old_indptr[0] or (np.diff(old_indptr) < 0).any():
        raise DataError(f"{trio.indptr} is out of order.")
    if not trio.indices or not trio.data:
        copy.update(indptr=np.zeros(length + 1, np.int64), indices=np.zeros(0, np.int64), data=np.zeros(0))
        return
    indices, data = tree[trio.indices], tree[trio.data]
    copy["indptr"] = indptr = offsets_of(_count_by_index(indices, stored, length))
    firsts = np.unique(np.searchsorted(indptr, np.arange(0, stored, VALUES_AT_ONCE), side="right") - 1)
    edges = np.append(indptr[firsts], stored)
    types = {"lines": np.int64, "indices": np.int64, "data": data.dtype}
    targets = [copy.create_dataset(name, (stored,), dtype) for name, dtype in types.items()]

    cursors = edges[:-1].copy()
    for span in _spans(stored):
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
    for span in _spans(stored):
        some = indices[span].astype(np.int64)
        if some.min() < 0 or some.max() >= length:
            raise DataError("a sparse matrix has an index outside its shape.")
        counts += np.bincount(some, minlength=length)
    return counts
