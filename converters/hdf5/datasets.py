"""The plainest variable: one HDF5 dataset."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from shardwright.blocks.columns import Column
from shardwright.converters.hdf5.fields import Field, Outline, Reader, Reading, Unreadable, Variable
from shardwright.converters.hdf5.files import MATLAB, NETCDF, attribute, is_matlab_empty, text_attribute
from shardwright.converters.hdf5.leaves import IMAGE, NUMBER, Leaf, leaves_of
from shardwright.converters.hdf5.packing import Packing
from shardwright.converters.hdf5.slabs import Slabs
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.header import sniff

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
MATLAB_NUMBERS = ("double", "single", "logical", *dtypes.INTEGERS)
_FILTER_NAMES = {305: "LZO"}
_SNIFFED_RECORDS, _LARGEST_SNIFFED = 4, 1 << 26


@dataclass(frozen=True)
class DatasetField(Field):
    """`axis` is HDF5's number for the sample axis. MATLAB's other axes are in `reverse`."""

    axis: int
    reverse: bool
    leaves: tuple[Leaf, ...]
    holds_objects: bool

    def features(self) -> dict[str, Feature]:
        return {leaf.name: Feature("bytes") if leaf.form == IMAGE else leaf.feature for leaf in self.leaves}

    @property
    def needs_scan(self) -> bool:
        return any(leaf.form != NUMBER or _may_change_with_gaps(leaf) for leaf in self.leaves)

    @property
    def varies_in_size(self) -> bool:
        return self.holds_objects

    def reader(self, reading: Reading) -> Reader:
        slabs = Slabs(reading.root[self.path], self.axis, reading.stop, reading.budget)

        def read(rows: Array) -> dict[str, Column]:
            records = slabs.take(rows)
            return {leaf.name: leaf.column(records, self.reverse) for leaf in self.leaves}

        return read

    def image_leaves(self, root: Any, declared: Mapping[str, Feature]) -> set[str]:
        """The leaves among whose first values is an image file."""
        leaves = [leaf for leaf in self.leaves if _could_be_files(leaf, declared.get(leaf.name))]
        if not leaves or not self.length or self.record_bytes >= _LARGEST_SNIFFED:
            return set()
        try:
            records = Slabs(root[self.path], self.axis, self.length, 0).read(0, min(_SNIFFED_RECORDS, self.length))
        except OSError:
            return set()
        columns = {leaf.name: replace(leaf, form=IMAGE).column(records, False) for leaf in leaves}
        return {name for name, column in columns.items() if any(map(sniff, column.values.to_pylist()))}

    def with_images(self, names: Collection[str]) -> "DatasetField":
        leaves = tuple(replace(leaf, form=IMAGE) if leaf.name in names else leaf for leaf in self.leaves)
        return replace(self, leaves=leaves)


def _may_change_with_gaps(leaf: Leaf) -> bool:
    """A gap makes a single value optional, and an array of integers one of floats."""
    return leaf.packing is not None and not (leaf.feature.shape and leaf.feature.dtype in dtypes.FLOATS)


def _could_be_files(leaf: Leaf, declared: Feature | None) -> bool:
    is_bytes = (leaf.feature.dtype, len(leaf.feature.shape)) in (("bytes", 0), ("uint8", 1))
    return is_bytes and not leaf.packing and (declared is None or declared.is_image)


@dataclass(frozen=True)
class DatasetVariable(Variable):
    """`casts` lets through a type that needs one."""

    path: str
    dataset: Any
    convention: str
    casts: Mapping[str, str]

    def datasets(self) -> list[Any]:
        return [self.dataset]

    def outline(self) -> Outline:
        dataset = self.dataset
        require_readable(dataset, self.convention)
        shape = self._in_owners_order(dataset.shape)
        is_scale = dataset.is_scale
        return Outline(
            self.path,
            shape,
            math.prod(shape) * dataset.dtype.itemsize,
            members=_count_members(dataset.dtype, self.convention),
            is_text=_is_text(dataset.dtype),
            is_scale=is_scale,
            dimensions=_dimensions(dataset, is_scale),
        )

    def field(self, name: str, axis: int) -> DatasetField:
        dataset, reverse = self.dataset, self.convention == MATLAB
        shape = list(self._in_owners_order(dataset.shape))
        length = shape.pop(axis)
        return DatasetField(
            name,
            self.path,
            length,
            math.prod(shape) * dataset.dtype.itemsize,
            axis=len(shape) - axis if reverse else axis,
            reverse=reverse,
            leaves=self._leaves(name, tuple(shape)),
            holds_objects=dataset.dtype.hasobject,
        )

    def whole(self, name: str) -> list[tuple[Leaf, Column]]:
        """Each leaf, with all of the dataset as the one record of a column."""
        dataset = self.dataset
        leaves = self._leaves(name, self._in_owners_order(dataset.shape))
        records = np.empty((1, *dataset.shape), dataset.dtype)
        records[0] = dataset[()]
        return [(leaf, leaf.column(records, self.convention == MATLAB)) for leaf in leaves]

    def _in_owners_order(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[::-1] if self.convention == MATLAB else shape

    def _leaves(self, name: str, shape: tuple[int, ...]) -> tuple[Leaf, ...]:
        dataset = self.dataset
        leaves = tuple(leaves_of(name, dataset.dtype, shape, self.casts, self.convention == MATLAB))
        first = leaves[0]
        if self.convention == MATLAB and text_attribute(dataset, "MATLAB_class") == "logical":
            return (replace(first, feature=first.feature.retyped(dtype="bool")),)
        if self.convention == NETCDF and dataset.dtype.kind in "iuf":
            packing = Packing.of(dataset)
            if packing and not first.feature.classes:
                feature = first.feature.retyped(dtype=packing.real_dtype(np.dtype(first.feature.dtype)).name)
                return (replace(first, feature=feature, packing=packing),)
            if packing and packing.is_stated:
                return (replace(first, packing=packing),)
        return leaves


def is_bare_dimension(dataset: Any) -> bool:
    """netCDF-4 keeps a dataset with no values for each dimension that has no coordinates."""
    return str(attribute(dataset, "NAME")).startswith(BARE_DIMENSION.rstrip("."))


def require_readable(dataset: Any, convention: str) -> None:
    try:
        dataset.dtype  # noqa: B018 (it raises for time types and quad floats)
    except (TypeError, ValueError) as error:
        raise Unreadable(f"h5py has no type for it ({error}). Store it as plain integers or floats") from error
    if dataset.shape is None or is_matlab_empty(dataset):
        raise Unreadable("it is empty")
    if is_bare_dimension(dataset):
        raise Unreadable("it is a netCDF dimension with no values")
    if text_attribute(dataset, "PSEUDOATOM") == "object":
        raise Unreadable("it holds pickles, which are never loaded")
    if convention == MATLAB:
        matlab_class = text_attribute(dataset, "MATLAB_class")
        if matlab_class not in (None, *MATLAB_NUMBERS):
            raise Unreadable(matlab_object(matlab_class))
    require_filters(dataset)


def matlab_object(matlab_class: str) -> str:
    return f"it is a MATLAB {matlab_class} object. Save its contents as numeric, char, cell or struct arrays"


def require_filters(dataset: Any) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, label in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            title = _FILTER_NAMES.get(code) or label.decode(errors="replace")
            raise Unreadable(
                f"it is compressed with {title} (filter {code}), which neither h5py nor hdf5plugin has. "
                "Repack it where that filter is installed, as with `ptrepack` or `h5repack -f GZIP=4`"
            )


def _count_members(dtype: Any, convention: str) -> int:
    dtype = dtype.base
    if not dtype.names or convention == MATLAB:
        return 1
    return sum(_count_members(dtype[member], convention) for member in dtype.names)


def _is_text(dtype: Any) -> bool:
    dtype = dtype.base
    if dtype.names:
        return all(_is_text(dtype[member]) for member in dtype.names)
    return h5py.check_string_dtype(dtype) is not None


def _dimensions(dataset: Any, is_scale: bool) -> tuple[str | None, ...]:
    if is_scale and dataset.ndim:
        return (str(dataset.name), *[None] * (dataset.ndim - 1))
    if "DIMENSION_LIST" not in dataset.attrs:
        return ()
    return tuple(str(scales[0].name) if len(scales) == 1 else None for scales in dataset.dims)
