"""The features that one HDF5 type gives: a leaf for the value itself, or for each member of a compound."""

import functools
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column, same_shapes
from shardwright.converters.hdf5.fields import Pointers, Unreadable
from shardwright.converters.hdf5.packing import Packing
from shardwright.errors import DataError, option
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.header import JPEG, PNG

NUMBER, STRING, OPAQUE, RAGGED, IMAGE = "number", "string", "opaque", "ragged", "image"
MATLAB_COMPLEX = ("real", "imag")


@dataclass(frozen=True)
class Leaf:
    """One feature of a dataset.

    Attributes:
        members: The way to it through a compound type.
        form: How its values are stored.
        swap: Whether h5py gives its variable-length arrays with their bytes in the wrong order.
    """

    name: str
    members: tuple[str, ...]
    form: str
    feature: Feature
    packing: Packing | None = None
    swap: bool = False

    def column(self, records: Array, reverse: bool) -> Column:
        """`records` has a row for each record. With `reverse`, its other axes are turned round."""
        for member in self.members:
            records = records[member]
        if self.form == IMAGE:
            return _image_column(records)
        if self.form == RAGGED:
            return self._ragged_column(records)
        if reverse:
            records = records.transpose(0, *range(records.ndim - 1, 0, -1))
        if self.form in (STRING, OPAQUE):
            values = Column.strings(records.ravel().tolist(), "bytes").values
            return Column(values, same_shapes(len(records), records.shape[1:]))
        if self.packing is not None:
            return self.packing.column(records)
        return Column.dense(self._numbers(records))

    def _ragged_column(self, records: Array) -> Column:
        rows = [row.byteswap() if self.swap else row for row in records]
        rows = [row.astype(row.dtype.newbyteorder("="), copy=False) for row in rows]
        lengths = np.array([len(row) for row in rows], np.int64).reshape(-1, 1)
        values = np.concatenate(rows) if rows else np.zeros(0, np.uint8)
        if values.dtype.kind == "S":
            return Column(Column.strings(values.tolist(), "bytes").values, lengths)
        return Column(values.astype(self.feature.dtype, copy=False), lengths)

    def _numbers(self, records: Array) -> Array:
        if records.dtype.names:
            return as_complex(records)
        if self.feature.dtype == "bool" and (records.dtype != bool or records.view(np.uint8).max(initial=0) > 1):
            return np.not_equal(records, 0)
        if dtypes.is_supported(records.dtype.name):
            return records
        rounded, overflows = cast_numbers(records, self.feature.dtype, rounding=True)
        if overflows.any():
            raise DataError(f"a value is too large for {self.feature.dtype}")
        return rounded


def complex_dtype(parts: Any) -> np.dtype[Any]:
    return np.result_type(parts["real"], np.complex64)


def as_complex(parts: Array) -> Array:
    """MATLAB stores a complex number as a compound of its two parts."""
    numbers = np.empty(parts.shape, complex_dtype(parts.dtype))
    numbers.real, numbers.imag = parts["real"], parts["imag"]
    return numbers


def _image_column(records: Array) -> Column:
    files = [unpadded(bytes(value)) for value in records]
    present = np.array([bool(file) for file in files], bool)
    return Column.strings([file for file in files if file], "bytes", present)


def unpadded(file: bytes) -> bytes:
    """Rows of one width pad their files with zeros. Only these formats never end in a zero of their own."""
    if file.startswith((JPEG, PNG, b"GIF8")) or not file.strip(b"\0"):
        return file.rstrip(b"\0")
    return file


def leaves_of(
    name: str, dtype: Any, shape: tuple[int, ...], casts: Mapping[str, str], matlab: bool, members: tuple[str, ...] = ()
) -> Iterator[Leaf]:
    """Raises Unreadable. A long double is let through only if `casts` names it."""
    if dtype.subdtype:
        dtype, shape = dtype.subdtype[0], shape + dtype.subdtype[1]
    if matlab and dtype.names == MATLAB_COMPLEX:
        yield Leaf(name, members, NUMBER, Feature(complex_dtype(dtype).name, shape))
    elif dtype.names:
        for member in dtype.names:
            yield from leaves_of(f"{name}/{member}", dtype[member], shape, casts, matlab, (*members, member))
    elif h5py.check_ref_dtype(dtype) is not None:
        raise Pointers("it holds references to other objects. Convert the datasets that they point to")
    elif h5py.check_string_dtype(dtype) is not None:
        yield Leaf(name, members, STRING, Feature("bytes", shape))
    elif h5py.check_vlen_dtype(dtype) is not None:
        yield _ragged_leaf(name, members, h5py.check_vlen_dtype(dtype), shape)
    elif dtype.kind == "V":
        yield Leaf(name, members, OPAQUE, Feature("bytes", shape))
    elif dtypes.is_supported(dtype.name):
        yield Leaf(name, members, NUMBER, Feature(dtype.name, shape, classes=_classes(dtype)))
    else:
        narrow = "complex128" if dtype.kind == "c" else "float64"
        if not casts.get(name):
            advice = option("cast", {name: narrow})
            raise Unreadable(f"it is {dtype.name}, which TensorFlow has no type for. {advice} rounds it")
        yield Leaf(name, members, NUMBER, Feature(narrow, shape))


def _ragged_leaf(name: str, members: tuple[str, ...], base: Any, shape: tuple[int, ...]) -> Leaf:
    element = "bytes" if base.kind == "S" else base.name
    if shape or not dtypes.is_supported(element):
        raise Unreadable("it holds several variable-length arrays a record, or ones of a compound type")
    swap = not base.isnative and _h5py_leaves_vlen_unswapped()
    return Leaf(name, members, RAGGED, Feature(element, (None,)), swap=swap)


@functools.cache
def _h5py_leaves_vlen_unswapped() -> bool:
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
