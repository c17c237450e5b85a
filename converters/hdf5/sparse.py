"""Compressed sparse matrices, as SciPy, AnnData, 10x Genomics and MATLAB store them.

Such a matrix is stored in *lines*, which are its rows (CSR) or its columns (CSC). Line i has the values
`data[indptr[i]:indptr[i + 1]]`, at the places `indices[indptr[i]:indptr[i + 1]]`. Where the samples are the lines,
they are read where they lie. Where they run across the lines, the survey first transposes the matrix into scratch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright.blocks.columns import Column, ranges
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.datasets import require_filters
from shardwright.converters.hdf5.fields import BadRows, Field, Outline, Reader, Reading, Unreadable, Variable
from shardwright.converters.hdf5.leaves import MATLAB_COMPLEX, as_complex, complex_dtype
from shardwright.converters.hdf5.slabs import Slabs
from shardwright.converters.hdf5.transposing import VALUES_AT_ONCE, Trio, spans, transpose
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

_SHAPE_ATTRIBUTES = ("shape", "h5sparse_shape")
_FORMAT_ATTRIBUTES = ("encoding-type", "h5sparse_format", "format")
_LONGEST_AXIS = 1 << 32


@dataclass(frozen=True)
class SparseField(Field):
    """Gives each sample as a dense vector or, with `raw`, as `NAME/indices` and `NAME/data`.

    Attributes:
        is_across: Whether the samples run across the stored lines.
        copy: The transposed matrix, once it is staged.
    """

    trio: Trio
    width: int
    dtype: str
    raw: bool
    is_across: bool
    copy: str | None = None

    def features(self) -> dict[str, Feature]:
        if self.raw:
            return {
                f"{self.name}/data": Feature(self.dtype, (None,)),
                f"{self.name}/indices": Feature("int64", (None,)),
            }
        return {self.name: Feature(self.dtype, (self.width,))}

    @property
    def varies_in_size(self) -> bool:
        return self.raw

    @property
    def needs_staging(self) -> bool:
        return self.is_across

    def staged(self, root: Any, url: str) -> "SparseField":
        with files.scratch_file(url) as copy:
            transpose(root, self.trio, self.length, copy)
        return replace(self, trio=Trio("indptr", "indices", "data"), is_across=False, copy=url)

    def reader(self, reading: Reading) -> Reader:
        root = reading.stack.enter_context(files.open_root(self.copy)) if self.copy else reading.root
        lines = _Lines(root, self.trio, reading.budget)

        def read(rows: Array) -> dict[str, Column]:
            counts, places, values = lines.take(rows, self.width)
            values = values.astype(self.dtype, copy=False)
            if not self.raw:
                return {self.name: Column.dense(_dense(counts, places, values, self.width))}
            shapes = counts.reshape(-1, 1)
            return {f"{self.name}/data": Column(values, shapes), f"{self.name}/indices": Column(places, shapes)}

        return read


class _Lines:
    """Reads stored lines."""

    def __init__(self, root: Any, trio: Trio, budget: int) -> None:
        def slabs(path: str) -> Slabs:
            return Slabs(root[path], 0, len(root[path]), budget // 2)

        self._starts, self._stops = slabs(trio.indptr), slabs(trio.indptr)
        self._entries = (slabs(trio.indices), slabs(trio.data)) if trio.indices and trio.data else None
        self._stored = len(root[trio.data]) if trio.data else 0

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


def _dense(counts: Array, places: Array, values: Array, width: int) -> Array:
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

    path: str
    root: Any
    trio: Trio
    shape: tuple[int, int]
    line_axis: int
    raw: bool
    is_logical: bool = False

    def datasets(self) -> list[Any]:
        return [self.root[path] for path in (self.trio.indptr, self.trio.indices, self.trio.data) if path]

    def outline(self) -> Outline:
        for dataset in self.datasets():
            require_filters(dataset)
        indptr, *entries = self.datasets()
        if not all(0 <= length < _LONGEST_AXIS for length in self.shape):
            raise Unreadable(f"it is a sparse matrix of the shape {self.shape}")
        if len(indptr) != self.shape[self.line_axis] + 1:
            raise Unreadable(f"it is a sparse matrix whose indptr does not fit its shape {self.shape}")
        if any(len(dataset) < indptr[-1] for dataset in entries) or (len(entries) < 2 and indptr[-1]):
            raise Unreadable("it is a sparse matrix with fewer values than its indptr counts")
        if not dtypes.is_supported(self._dtype):
            raise Unreadable(f"it is a sparse matrix of {self._dtype}, which TensorFlow has no type for")
        size = sum(dataset.nbytes for dataset in self.datasets())
        return Outline(self.path, self.shape, size, is_dataset=False)

    @property
    def _dtype(self) -> str:
        if self.is_logical:
            return "bool"
        stored = self.root[self.trio.data].dtype if self.trio.data else np.dtype(float)
        return str((complex_dtype(stored) if stored.names == MATLAB_COMPLEX else stored).name)

    def field(self, name: str, axis: int) -> SparseField:
        length, width = self.shape[axis], self.shape[1 - axis]
        record_bytes = width * np.dtype(self._dtype).itemsize
        if self.raw:
            record_bytes = math.ceil(sum(dataset.nbytes for dataset in self.datasets()) / max(1, length))
        is_across = axis != self.line_axis
        return SparseField(name, self.path, length, record_bytes, self.trio, width, self._dtype, self.raw, is_across)

    def whole(self) -> Array:
        count, width = self.shape[self.line_axis], self.shape[1 - self.line_axis]
        counts, places, values = _Lines(self.root, self.trio, VALUES_AT_ONCE).take(np.arange(count), width)
        lines = _dense(counts, places, values.astype(self._dtype), width)
        return lines.T if self.line_axis else lines


def matlab_matrix(path: str, group: Any, raw: bool) -> SparseVariable:
    def member(name: str) -> str | None:
        return f"{group.name}/{name}" if name in group else None

    trio = Trio(f"{group.name}/jc", member("ir"), member("data"))
    rows = np.ravel(files.attribute(group, "MATLAB_sparse"))
    is_whole = "jc" in group and all(_is_part(group[name], name) for name in ("jc", "ir", "data") if name in group)
    if not is_whole or not len(group["jc"]) or rows.shape != (1,) or not _are_lengths(rows):
        raise BadRows(f"{path} is not stored as MATLAB stores a sparse matrix.")
    shape = (int(rows[0]), len(group["jc"]) - 1)
    is_logical = files.text_attribute(group, "MATLAB_class") == "logical"
    return SparseVariable(path, group.file, trio, shape, 1, raw, is_logical)


def _is_part(node: Any, name: str) -> bool:
    if not isinstance(node, h5py.Dataset) or len(node.shape or ()) != 1:
        return False
    if name == "data":
        return node.dtype.kind in "biuf" or node.dtype.names == MATLAB_COMPLEX
    return node.dtype.kind in "iu"


def _are_lengths(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iuf" and bool(np.isfinite(value).all())


def find_matrix(
    root: Any, datasets: Mapping[str, Any], indptr: str, raw: bool
) -> tuple[SparseVariable, list[str]] | None:
    """The matrix that a dataset named `...indptr` is part of, and the paths of all its parts.

    They are the members of a group, or have a common prefix, as in X_data, X_indices and X_indptr.
    """
    prefix = indptr.removesuffix("indptr")
    values = f"{prefix}data" if f"{prefix}data" in datasets else f"{prefix}values"
    parts = [indptr, f"{prefix}indices", values]
    trio = Trio(*parts)
    if not all(path in datasets and datasets[path].ndim == 1 for path in parts):
        return None
    pointers, indices, data = (datasets[path] for path in parts)
    are_integers = pointers.dtype.kind in "iu" and indices.dtype.kind in "iu"
    if not are_integers or data.dtype.kind not in "biufc" or not len(pointers):
        return None

    shape, form = _stated(root, datasets, prefix, parts)
    lines = len(pointers) - 1
    if shape:
        rows, columns = shape
    else:
        width = max((int(indices[span].max()) + 1 for span in spans(len(indices))), default=0)
        rows, columns = (width, lines) if "csc" in form else (lines, width)
    path = prefix.rstrip("/_.-") or "matrix"
    if f"{prefix}barcodes" in datasets and columns == lines:  # 10x Genomics has a column for each cell.
        return SparseVariable(path, root, trio, (columns, rows), 0, raw), parts
    line_axis = 1 if "csc" in form or ("csr" not in form and rows != lines) else 0
    return SparseVariable(path, root, trio, (rows, columns), line_axis, raw), parts


def _stated(root: Any, datasets: Mapping[str, Any], prefix: str, parts: list[str]) -> tuple[list[int], str]:
    """A matrix's shape, if it is stated, and all that is said of its format. `parts` gains the datasets that say so."""
    group = root[prefix.rpartition("/")[0] or "/"]
    stated = [files.attribute(group, name) for name in _SHAPE_ATTRIBUTES]
    form = " ".join(str(files.attribute(group, name)) for name in _FORMAT_ATTRIBUTES)
    if f"{prefix}shape" in datasets and datasets[f"{prefix}shape"].shape == (2,):
        stated.append(datasets[f"{prefix}shape"][()])
        parts.append(f"{prefix}shape")
    if f"{prefix}format" in datasets and datasets[f"{prefix}format"].shape == ():
        form += str(datasets[f"{prefix}format"][()])
        parts.append(f"{prefix}format")
    shapes = [shape for shape in stated if np.shape(shape) == (2,) and _are_lengths(shape)]
    return list(map(int, shapes[0])) if shapes else [], form
