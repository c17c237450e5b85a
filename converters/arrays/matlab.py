"""MATLAB's cell arrays, struct arrays and char arrays.

A cell array is a dataset of references, one to each entry. A struct array is a group with such a dataset for each of
its fields. An entry is an array, a text, or another cell or struct, which gives a feature for each of its members.

MATLAB has no scalars or vectors, and drops trailing axes of size 1, so one feature's entries can differ in rank. They
are therefore scanned with `_RANK` axes each, and then lose the axes that no entry makes use of.

Arrays are as MATLAB shows them, and `axis` counts MATLAB's axes from 0. There is a record for each entry of a struct
array, each cell of a cell array, or each row of a table of cells, whose features are NAME/1, NAME/2 and so on. A char
array gives a text for each row. An entry is a single value if all are 1 x 1, a list if all are rows or all are columns,
and else an array; [] is a gap. Cells within an entry are stacked where they are rows of one length, and else numbered.
Cells that mix text with numbers, function handles, and objects such as tables and strings are left out.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Column
from shardwright.blocks.inference import Observation
from shardwright.blocks.packing import Packer
from shardwright.converters.arrays import sparse
from shardwright.converters.arrays.hdf5 import hold_lock
from shardwright.converters.arrays.tree import BadRows, Tree, Unreadable, WalkFindings, attribute, text_attribute
from shardwright.converters.arrays.variables import (
    MATLAB_COMPLEX,
    ArrayVariable,
    Field,
    Outline,
    Reader,
    ReadScope,
    Variable,
    as_complex,
)
from shardwright.errors import size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

MATLAB_NUMBERS = ("double", "single", "logical", *dtypes.INTEGERS)
_RANK = 8
_PROBED_ENTRIES = 16
Values = dict[str, Array]  # By feature. Text is an array of objects.


def is_text(dataset: Any) -> bool:
    return text_attribute(dataset, "MATLAB_class") == "char"


def _is_empty(dataset: Any) -> bool:
    """Such a dataset holds the shape of an array that has no values."""
    value = np.asarray(attribute(dataset, "MATLAB_empty"))
    return value.dtype.kind in "biuf" and bool(value.any())


def _refuse_object(matlab_class: str) -> str:
    return f"it is a MATLAB {matlab_class} object. Save its contents as numeric, char, cell or struct arrays"


class NumberVariable(ArrayVariable):
    def require_readable(self) -> None:
        super().require_readable()
        if _is_empty(self.array):
            raise Unreadable("it is empty")
        matlab_class = text_attribute(self.array, "MATLAB_class")
        if matlab_class not in (None, *MATLAB_NUMBERS):
            raise Unreadable(_refuse_object(matlab_class))


def holds_entries(dataset: Any) -> bool:
    return is_text(dataset) or h5py.check_ref_dtype(dataset.dtype) is not None


class EntryReader:
    """Reads the values of one record, and stops at the limit of a record's size."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._size = tree, 0

    def values(self, name: str, node: Any, depth: int = 0) -> Values:
        """An empty array is a missing value. Raises BadRows."""
        if depth > limits.NESTING:
            raise BadRows(f"cells and structs may nest {limits.NESTING} deep")
        if isinstance(node, h5py.Group):
            return self._group_values(name, node, depth)
        if not isinstance(node, h5py.Dataset):
            raise BadRows("an entry is neither an array nor a struct")
        matlab_class = text_attribute(node, "MATLAB_class")
        if _is_empty(node):
            return {name: _texts([""])} if matlab_class == "char" else {}
        _require_array(node)
        self._spend(node.nbytes)
        if matlab_class == "char":
            return {name: _texts(_lines(node[()]))}
        if h5py.check_ref_dtype(node.dtype) is not None:
            references = node[()].ravel()
            return _combine_entries(name, [self.values("", node.file[each], depth + 1) for each in references])
        if matlab_class not in (None, *MATLAB_NUMBERS):
            raise BadRows(_refuse_object(matlab_class))
        if node.dtype.kind not in "biufc" and node.dtype.names != MATLAB_COMPLEX:
            raise BadRows(f"an entry is stored as {node.dtype}, which MATLAB never writes")
        numbers = node[()].T
        if matlab_class == "logical" and not numbers.dtype.names:
            return {name: numbers != 0}
        return {name: as_complex(numbers) if numbers.dtype.names else numbers}

    def _group_values(self, name: str, group: Any, depth: int) -> Values:
        if "MATLAB_sparse" in group.attrs:
            matrix = sparse.matlab_matrix(self._tree, name, group, raw=False)
            matrix.outline()  # It checks that the parts fit together.
            self._spend(matrix.field(name, 0).record_bytes * matrix.shape[0])
            return {name: matrix.dense()}
        matlab_class = text_attribute(group, "MATLAB_class")
        if matlab_class not in (None, "struct"):
            raise BadRows(_refuse_object(matlab_class))
        values: Values = {}
        for member in group:
            values |= self.values(f"{name}/{member}", group[member], depth + 1)
        return values

    def _spend(self, size: int) -> None:
        self._size += size
        if self._size > limits.RECORD_BYTES:
            raise BadRows(f"it is over the limit of {size_text(limits.RECORD_BYTES)} for a record")


def _require_array(dataset: Any) -> None:
    """MATLAB stores text as 16-bit codes, and even one character or one cell as an array."""
    is_char = is_text(dataset)
    needs_axes = is_char or h5py.check_ref_dtype(dataset.dtype) is not None
    if dataset.shape is None:
        raise BadRows("an entry has no shape")
    if (needs_axes and not (dataset.shape and dataset.size)) or (is_char and dataset.dtype.kind not in "iu"):
        raise BadRows("it is not stored as MATLAB stores text or cells")


def _lines(codes: Array) -> list[str]:
    """The rows of a char array, which HDF5 has as columns of UTF-16."""
    rows = np.ascontiguousarray(codes.T, "<u2").reshape(codes.shape[-1], -1)
    return [row.tobytes().decode("utf-16-le", errors="replace") for row in rows]


def _texts(lines: list[str]) -> Array:
    return np.array(lines, object).reshape(-1, 1)


def _combine_entries(name: str, entries: list[Values]) -> Values:
    """The entries of an inner cell or struct array: stacked where all are rows of one kind, else each by its number."""
    forms = [{key: (value.shape, value.dtype) for key, value in entry.items()} for entry in entries]
    are_rows = all(value.ndim == 2 and len(value) == 1 for entry in entries for value in entry.values())
    if entries and are_rows and all(form == forms[0] for form in forms):
        return {name + key: np.concatenate([entry[key] for entry in entries]) for key in entries[0]}
    return {f"{name}/{number}{key}": value for number, entry in enumerate(entries, 1) for key, value in entry.items()}


def pad_axes(value: Array) -> Array:
    return value.reshape(value.shape + (1,) * (_RANK - value.ndim))


def used_axes(observation: Observation) -> tuple[int, ...]:
    """The axes of padded entries that stay: none for single values, one for rows or columns, else the leading ones."""
    used = [axis for axis, size in enumerate(observation.most or ()) if size != 1]
    return tuple(used) if len(used) < 2 else tuple(range(used[-1] + 1))


def keep_axes(column: Column, axes: tuple[int, ...]) -> Column:
    return replace(column, shapes=column.shapes[:, list(axes)]) if column.shapes.shape[1] else column


def keep_observed_axes(observation: Observation, axes: tuple[int, ...]) -> Observation:
    if observation.least is None or observation.most is None:
        return observation
    least, most = (tuple(bounds[axis] for axis in axes) for bounds in (observation.least, observation.most))
    return replace(observation, least=least, most=most)


@dataclass(frozen=True)
class EntryField(Field):
    """A record for each entry along `axis` (HDF5's number). The other axis of a table of cells gives `NAME/1`, ...

    Attributes:
        axes: The axes that each feature keeps; empty until the entries are scanned.
    """

    axis: int
    axes: tuple[tuple[str, tuple[int, ...]], ...] = ()

    needs_scan = True

    def features(self) -> dict[str, Feature]:
        return {}

    def settled(self, observations: Mapping[str, Observation]) -> "EntryField":
        axes = tuple((name, used_axes(observation)) for name, observation in observations.items() if self.gives(name))
        return replace(self, axes=axes)

    def reader(self, reading: ReadScope) -> Reader:
        dataset, axes = reading.tree[self.path], dict(self.axes)

        def read(rows: Array) -> dict[str, Column]:
            with hold_lock():
                records = self.records(reading.tree, dataset, rows)
            block = Packer().pack([{name: pad_axes(value) for name, value in each.items()} for each in records], 0)
            if block.rejects:
                raise BadRows(block.rejects[0].reason)
            columns = block.columns.items()
            return {name: keep_axes(column, axes[name]) if name in axes else column for name, column in columns}

        return read

    def records(self, tree: Tree, dataset: Any, rows: Array) -> list[Values]:
        first = int(rows[0])
        slab = dataset[(slice(None),) * self.axis + (slice(first, int(rows[-1]) + 1),)]
        if is_text(dataset):
            return [{self.name: _texts([line])} for line in _lines(slab[..., rows - first])]
        root, records = dataset.file, []
        for references in np.moveaxis(slab, self.axis, 0)[rows - first]:
            reader = EntryReader(tree)
            record: Values = {}
            for number, reference in enumerate(references.ravel(), 1):
                name = self.name if references.size == 1 else f"{self.name}/{number}"
                if reference:
                    record |= reader.values(name, root[reference])
            records.append(record)
        return records


@dataclass(frozen=True)
class EntryVariable(Variable):
    """A char array, a cell array or one field of a struct array.

    The rows of a char array, and a row or a column of cells, have one axis in their outline.
    """

    dataset: Any

    def arrays(self) -> list[Any]:
        return [self.dataset]

    def whole(self, name: str, findings: WalkFindings) -> dict[str, Any]:
        """One line of text is a single value, and the texts of a cell array are a list."""
        values: dict[str, Any] = EntryReader(self.tree).values(name, self.dataset)
        for feature, value in values.items():
            if value.dtype == object:
                values[feature] = value.item() if is_text(self.dataset) and value.size == 1 else value.ravel()
        return values

    def _stored_axes(self) -> list[int]:
        """HDF5's number for each axis of the outline."""
        shape = self.dataset.shape
        if is_text(self.dataset):
            return [len(shape) - 1]
        if max(shape) == self.dataset.size:
            return [shape.index(max(shape))]
        return list(reversed(range(len(shape))))

    def field(self, name: str, axis: int) -> EntryField:
        stored_axis = self._stored_axes()[axis]
        length = self.dataset.shape[stored_axis]
        return EntryField(name, self.tree.file, self.path, length, 0, stored_axis, varies_in_size=True)

    def outline(self) -> Outline:
        self.tree.require_readable(self.dataset)
        if _is_empty(self.dataset):
            raise Unreadable("it is empty")
        kinds: dict[str, bool] = {}  # Whether each feature is text.
        size = count = 0
        try:
            _require_array(self.dataset)
            shape = tuple(self.dataset.shape[axis] for axis in self._stored_axes())
            longest = shape.index(max(shape))
            field = self.field(self.path, longest)
            probed = min(_PROBED_ENTRIES, field.length)
            for row in range(probed):
                for name, value in field.records(self.tree, self.dataset, np.array([row]))[0].items():
                    size, count = size + value.nbytes, count + value.size
                    if kinds.setdefault(name, value.dtype == object) != (value.dtype == object):
                        # Such cells are a list of settings, and no samples.
                        raise Unreadable("its entries mix text with numbers. Save each kind as an array of its own")
        except BadRows as error:
            raise Unreadable(str(error)) from error
        members, dtype = max(1, math.ceil(count / probed)), "text" if all(kinds.values()) else "cells"
        size = size * field.length // probed
        return Outline(self.path, shape, size, members, dtype, is_plain=False, usual_axis=longest)
