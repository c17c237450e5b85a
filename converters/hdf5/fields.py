"""How one HDF5 dataset becomes features: its sample axis, and a leaf for each value of its type."""

import functools
import io
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column, same_shapes
from shardwright.converters.hdf5.files import MATLAB, NETCDF, attribute
from shardwright.converters.hdf5.packing import Packing
from shardwright.errors import DataError
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.header import JPEG, PNG

NUMBER, STRING, OPAQUE, RAGGED, IMAGE = "number", "string", "opaque", "ragged", "image"
_FILTERS = {305: "LZO"}
_MATLAB_NUMBERS = ("double", "single", "logical", *dtypes.INTEGERS)


class Unreadable(DataError):
    """A dataset that cannot be converted. The message says why, and what to do."""


@dataclass(frozen=True)
class Leaf:
    """One feature: the dataset's value, or a member of its compound type."""

    name: str
    members: tuple[str, ...]
    form: str
    feature: Feature
    packing: Packing | None = None
    swap: bool = False

    def column(self, records: Array, reverse: bool) -> Column:
        for member in self.members:
            records = records[member]
        if self.form == IMAGE:
            files = [unpadded(bytes(value)) for value in records]
            present = np.array([bool(file) for file in files], bool)
            return Column.strings([file for file in files if file], "bytes", present)
        if self.form == RAGGED:
            rows = [native(row.byteswap() if self.swap else row) for row in records]
            values = np.concatenate(rows) if rows else np.zeros(0, np.uint8)
            if values.dtype.kind == "S":
                return Column(Column.strings(values.tolist(), "bytes").values, _lengths(rows))
            return Column(values.astype(self.feature.dtype, copy=False), _lengths(rows))
        if reverse:
            records = records.transpose(0, *range(records.ndim - 1, 0, -1))
        if self.form in (STRING, OPAQUE):
            values = Column.strings(records.ravel().tolist(), "bytes").values
            return Column(values, same_shapes(len(records), records.shape[1:]))
        if self.packing is not None:
            return self.packing.column(records)
        if records.dtype.names:
            parts = records
            records = np.empty(parts.shape, self.feature.dtype)
            records.real, records.imag = parts["real"], parts["imag"]
        elif self.feature.dtype == "bool":
            records = records != 0
        elif not dtypes.is_supported(records.dtype.name):
            records, overflows = cast_numbers(records, self.feature.dtype, rounding=True)
            if overflows.any():
                raise DataError(f"a value is too large for {self.feature.dtype}")
        return Column.dense(records)


def native(row: Array) -> Array:
    return row.astype(row.dtype.newbyteorder("="), copy=False)


def _lengths(rows: list[Array]) -> Array:
    return np.array([len(row) for row in rows], np.int64).reshape(-1, 1)


def unpadded(file: bytes) -> bytes:
    """Rows of one width pad their files with zeros. Only these formats never end in a zero of their own."""
    return file.rstrip(b"\0") if file.startswith((JPEG, PNG, b"GIF8")) or not file.strip(b"\0") else file


@dataclass(frozen=True)
class Field:
    """A dataset that is read along `axis`, or whole if that is None. MATLAB's axes are in `reverse`."""

    path: str
    axis: int | None
    length: int
    record_bytes: int
    reverse: bool
    leaves: tuple[Leaf, ...]

    def columns(self, records: Array) -> dict[str, Column]:
        return {leaf.name: leaf.column(records, self.reverse) for leaf in self.leaves}

    def with_images(self, names: set[str]) -> "Field":
        return replace(
            self, leaves=tuple(replace(leaf, form=IMAGE) if leaf.name in names else leaf for leaf in self.leaves)
        )


def make_field(name: str, path: str, dataset: Any, axis: int | None, convention: str, casts: Any) -> Field:
    """Raises Unreadable. `casts` lets through a type that needs one."""
    shape = tuple(size for index, size in enumerate(dataset.shape) if index != axis)
    reverse = convention == MATLAB
    dtype = dataset.dtype
    leaves = list(_leaves(name, (), dtype, shape[::-1] if reverse else shape, casts, reverse))
    if reverse and attribute(dataset, "MATLAB_class") == "logical":
        leaves = [replace(leaves[0], feature=leaves[0].feature.retyped(dtype="bool"))]
    if convention == NETCDF and dtype.kind in "iuf":
        leaves = [replace(leaves[0], packing=Packing.of(dataset))]
    length = 1 if axis is None else dataset.shape[axis]
    return Field(path, axis, length, math.prod(shape) * dtype.itemsize, reverse, tuple(leaves))


def require_readable(dataset: Any, convention: str) -> None:
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError) as error:
        raise Unreadable(f"h5py has no type for it ({error}). Store it as plain integers or floats") from error
    if dataset.shape is None or attribute(dataset, "MATLAB_empty"):
        raise Unreadable("it is empty")
    if str(attribute(dataset, "NAME")).startswith("This is a netCDF dimension but not"):
        raise Unreadable("it is a netCDF dimension with no values")
    if attribute(dataset, "PSEUDOATOM") == "object":
        raise Unreadable("it holds pickles, which are never loaded")
    kind = attribute(dataset, "MATLAB_class")
    if convention == MATLAB and kind not in (None, *_MATLAB_NUMBERS):
        held = " (held as references)" * (h5py.check_ref_dtype(dtype) is not None)
        raise Unreadable(f"it is a MATLAB {kind} array{held}. Save its contents as numeric arrays")
    properties = dataset.id.get_create_plist()
    for code, _, _, label in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            title = _FILTERS.get(code) or label.decode(errors="replace")
            raise Unreadable(
                f"it is compressed with {title} (filter {code}), which neither h5py nor hdf5plugin has. "
                "Repack it where that filter is installed, as with `ptrepack --complib zlib` or `h5repack -f GZIP=4`"
            )
    for source in virtual_files(dataset):
        if not os.path.exists(source):  # HDF5 would give fill values in silence.
            raise Unreadable(f"it is a virtual dataset whose source {source} is missing")


def virtual_files(dataset: Any) -> set[str]:
    names = {source.file_name for source in dataset.virtual_sources()} - {"."} if dataset.is_virtual else set()
    beside = {name: os.path.join(os.path.dirname(dataset.file.filename), name) for name in names if "%b" not in name}
    return {
        os.path.abspath(name if not os.path.exists(path) and os.path.exists(name) else path)
        for name, path in beside.items()
    }


def _leaves(
    name: str, members: tuple[str, ...], dtype: Any, shape: tuple[int, ...], casts: Any, matlab: bool
) -> Iterator[Leaf]:
    if dtype.subdtype:
        dtype, shape = dtype.subdtype[0], shape + dtype.subdtype[1]
    if matlab and dtype.names == ("real", "imag"):
        yield Leaf(name, members, NUMBER, Feature(np.result_type(dtype["real"], np.complex64).name, shape))
    elif dtype.names:
        for member in dtype.names:
            yield from _leaves(f"{name}/{member}", (*members, member), dtype[member], shape, casts, matlab)
    elif h5py.check_ref_dtype(dtype) is not None:
        raise Unreadable("it holds references to other objects. Convert the datasets that they point to")
    elif h5py.check_string_dtype(dtype) is not None:
        yield Leaf(name, members, STRING, Feature("bytes", shape))
    elif (base := h5py.check_vlen_dtype(dtype)) is not None:
        element = "bytes" if base.kind == "S" else base.name
        if shape or not dtypes.is_supported(element):
            raise Unreadable("it holds several variable-length arrays a record, or ones of a compound type")
        yield Leaf(
            name, members, RAGGED, Feature(element, (None,)), swap=not base.isnative and _leaves_vlen_unswapped()
        )
    elif dtype.kind == "V":
        yield Leaf(name, members, OPAQUE, Feature("bytes", shape))
    elif dtypes.is_supported(dtype.name):
        yield Leaf(name, members, NUMBER, Feature(dtype.name, shape, classes=_classes(dtype)))
    elif casts.get(name):
        yield Leaf(name, members, NUMBER, Feature("complex128" if dtype.kind == "c" else "float64", shape))
    else:
        narrow = "complex128" if dtype.kind == "c" else "float64"
        raise Unreadable(f"it is {dtype.name}, which TensorFlow has no type for. --cast {name}={narrow} rounds it")


@functools.cache
def _leaves_vlen_unswapped() -> bool:
    """Whether this h5py gives big-endian variable-length arrays unswapped, yet labelled as native."""
    with h5py.File(io.BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(np.dtype(">u4")))
        probe[0] = np.array([1, 1], ">u4")
        return bool(probe[0][0] != 1)


def _classes(dtype: Any) -> tuple[str, ...] | None:
    """An enum is a label if it counts from 0. Any other keeps its numbers, which renumbering would change."""
    members = h5py.check_enum_dtype(dtype)
    if members and sorted(members.values()) == list(range(len(members))):
        return tuple(sorted(members, key=members.__getitem__))
    return None
