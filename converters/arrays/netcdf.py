"""netCDF's conventions, which xarray keeps in Zarr too: packing, gaps, times, units and coordinates.

netCDF-3 is no HDF5, so it is copied into the layout of netCDF-4, a slab at a time.

Values are read as the netCDF4 library reads them, unless `raw` is set. `_Unsigned`, `scale_factor` and `add_offset` are
applied. A value is a gap if it equals `_FillValue` (or, without one, netCDF's default fill) or `missing_value`, or lies
outside `valid_range`, `valid_min` or `valid_max`. Inside an array a gap is NaN, which makes integers floats. An
attribute that the variable's type cannot hold is ignored, except that a double marks the nearest value of a float.

A variable in units such as "hours since 1900-01-01" becomes datetime64[us] in UTC, so that files which count from their
own start agree. Calendars that real time lacks (noleap, 360_day, all_leap), the Julian one, and steps of months stay
numbers, whose `units` tell the origin and the calendar. A cast to float64 keeps the numbers of any calendar.

A feature records its `units`, and in `axes` its dimensions and coordinates. Files and appends that differ in these are
refused. Only whole files, as records, may each have coordinates of their own.
"""

import datetime
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.checks import cast_numbers
from shardwright.blocks.columns import Column
from shardwright.converters.arrays.hdf5 import BARE_DIMENSION
from shardwright.converters.arrays.tree import (
    BadRows,
    Tree,
    Unreadable,
    as_text,
    attribute,
    explain_scipy_errors,
    import_scipy_io,
    is_array,
    text_attribute,
)
from shardwright.errors import DataError, option
from shardwright.schema.dtypes import Array

# SciPy maps a netCDF-3 file. It is opened again after this many bytes, so that the pages that were read are let go.
MAPPED_BYTES = 64 << 20
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_MICROSECOND = datetime.timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min
_LISTED_COORDINATES, _MOST_COORDINATES = 6, 1 << 22
_FLOAT_FILL = 9.969209968386869e36
# What netCDF writes in place of a missing value, where a variable names no other. Single bytes have none.
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": _FLOAT_FILL,
    "float64": _FLOAT_FILL,
}


@dataclass(frozen=True)
class ValuePacking:
    """What turns stored numbers into real ones. `fills`, `least` and `most` are stored numbers.

    Attributes:
        is_stated: Whether the variable's attributes ask for any of this. If not, it only has netCDF's default fill.
    """

    unsigned: bool
    fills: tuple[Any, ...]
    least: Any
    most: Any
    scale: Any
    offset: Any
    is_stated: bool

    @classmethod
    def of(cls, dataset: Any, *, has_default_fill: bool) -> "ValuePacking | None":
        """None where the stored numbers are the real ones."""
        dtype = dataset.dtype.newbyteorder("=")
        unsigned = dtype.kind == "i" and str(attribute(dataset, "_Unsigned")).lower() == "true"

        fills = _fills(attribute(dataset, "_FillValue"), dtype)
        defaults = []
        if has_default_fill and not fills and dtype.name in _DEFAULT_FILLS:
            defaults.append(dtype.type(_DEFAULT_FILLS[dtype.name]))
        fills += _fills(attribute(dataset, "missing_value"), dtype)
        fills = [fill for fill in fills if not np.isnan(fill)]

        bounds = _cast_exactly(attribute(dataset, "valid_range"), dtype)
        if len(bounds) != 2:
            bounds = [_first(_cast_exactly(attribute(dataset, name), dtype)) for name in ("valid_min", "valid_max")]
        scale, offset = (_first(list(_numbers(attribute(dataset, name)))) for name in ("scale_factor", "add_offset"))

        is_stated = unsigned or bool(fills) or any(value is not None for value in (*bounds, scale, offset))
        if not is_stated and not defaults:
            return None
        return cls(unsigned, (*fills, *defaults), bounds[0], bounds[1], scale, offset, is_stated)

    def real_dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """The type of the real numbers, where none is missing."""
        dtype = np.dtype(f"u{stored.itemsize}") if self.unsigned else stored.newbyteorder("=")
        factors = [factor for factor in (self.scale, self.offset) if factor is not None]
        return np.result_type(np.float32, dtype, *factors) if factors else dtype

    def unpack(self, stored: Array) -> tuple[Array, Array]:
        """The real numbers, and which of them are gaps."""
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        values = self._apply_sign(stored).astype(self.real_dtype(stored.dtype), copy=False)
        if self.scale is not None:
            values = values * self.scale
        if self.offset is not None:
            values = values + self.offset
        return values, self._gaps(stored)

    def column(self, stored: Array) -> Column:
        """A single value that is filled or invalid is missing. In an array it is NaN, which makes integers floats."""
        values, gaps = self.unpack(stored)
        if not gaps.any():
            return Column.dense(values)
        if values.ndim == 1:
            return Column.dense(values[~gaps], ~gaps)
        floats, changed = cast_numbers(values, np.result_type(np.float32, values.dtype).name)
        if (changed & ~gaps).any():
            raise DataError(
                f"its fill values would need floats, which cannot hold its integers. Pass {option('raw', True)}"
            )
        return Column.dense(np.where(gaps, np.nan, floats))

    def _apply_sign(self, stored: Any) -> Any:
        return stored.view(f"u{stored.itemsize}") if self.unsigned else stored

    def _gaps(self, stored: Array) -> Array:
        gaps = np.zeros(stored.shape, bool)
        for fill in self.fills:
            gaps |= stored == fill
        if self.least is not None:
            gaps |= self._apply_sign(stored) < self._apply_sign(self.least)
        if self.most is not None:
            gaps |= self._apply_sign(stored) > self._apply_sign(self.most)
        return gaps


def _numbers(value: Any) -> Array:
    values = np.ravel(value)
    return values if values.dtype.kind in "iuf" else np.zeros(0)


def _first(values: list[Any]) -> Any:
    return values[0] if values else None


def _cast_exactly(value: Any, dtype: np.dtype[Any]) -> list[Any]:
    """An attribute's numbers in the variable's type. An attribute that this type cannot hold does not count."""
    numbers = _numbers(value)
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return list(cast) if np.array_equal(cast, numbers, equal_nan=True) else []


def _fills(value: Any, dtype: np.dtype[Any]) -> list[Any]:
    """Like `_cast_exactly`, but the double -999.9 on a float variable can only mean the float nearest to it."""
    if dtype.kind != "f":
        return _cast_exactly(value, dtype)
    numbers = _numbers(value)
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return list(cast[np.isinf(cast) == np.isinf(numbers)])


@dataclass(frozen=True)
class Clock:
    """Turns "hours since 1900-01-01" into real times. `origin` and `step` count `unit`s, and the first from 1970."""

    origin: int
    step: int
    unit: str

    @classmethod
    def of(cls, units: str, calendar: str) -> "Clock | None":
        """None for a model's calendar, such as 360_day, and for months and years, which have no one length."""
        import cftime  # Slow to load.

        if calendar not in _REAL_CALENDARS:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                origin, second = cftime.num2date([0, 1], units.replace("nanosecond", "microsecond"), calendar)
                since_1970 = (origin - cftime.datetime(1970, 1, 1, calendar=calendar)) // _MICROSECOND
        except (ValueError, TypeError, OverflowError):
            return None
        if "nanosecond" in units:  # xarray writes these, and cftime has none.
            return cls(1000 * since_1970, 1, "ns") if abs(1000 * since_1970) < 2**63 else None
        return cls(since_1970, (second - origin) // _MICROSECOND, "us")

    @property
    def dtype(self) -> str:
        return f"datetime64[{self.unit}]"

    def column(self, numbers: Array, gaps: Array) -> Column:
        """A gap is a missing value, or NaT inside an array."""
        gaps = gaps | (np.isnan(numbers) if numbers.dtype.kind == "f" else numbers == _NOT_A_TIME)
        numbers = np.where(gaps, 0, numbers)
        if np.abs(numbers.astype(float)).max(initial=0) * self.step + abs(self.origin) >= 2**63:
            raise BadRows(f"it has a time that {self.dtype} cannot hold")
        whole = numbers.astype(np.int64)
        ticks = whole * self.step + self.origin
        if numbers.dtype.kind == "f":
            ticks += np.rint((numbers.astype(float) - whole) * self.step).astype(np.int64)
        times = np.where(gaps, _NOT_A_TIME, ticks).view(self.dtype)
        return Column.dense(times[~gaps], ~gaps) if times.ndim == 1 and gaps.any() else Column.dense(times)


def units_of(tree: Tree, path: str, array: Any) -> tuple[str | None, str]:
    """An array's units and its calendar. The bounds of a coordinate have those of the coordinate."""
    units = text_attribute(array, "units")
    if units is None and path.endswith(("_bnds", "_bounds")):
        coordinate = tree.find(path.rpartition("_")[0])
        if coordinate is not None and text_attribute(coordinate, "bounds") == path.rpartition("/")[2]:
            array, units = coordinate, text_attribute(coordinate, "units")
    calendar = text_attribute(array, "calendar") if units else None
    return (units or "").strip() or None, (calendar or "standard").lower()


def describe_axis(tree: Tree, dimension: str | None) -> str:
    """A text that is equal for two axes if they run over the same: "level: 500, 850"."""
    name = (dimension or "").rpartition("/")[2]
    array: Any = tree.find(dimension) if dimension else None
    with suppress(Unreadable):
        if is_array(array):
            tree.require_readable(array)
            if array.ndim == 1 and 0 < array.size <= _MOST_COORDINATES:
                units, _ = units_of(tree, "", array)
                since = f" {units}" if units and " since " in units else ""
                return f"{name}: {_summarize(np.asarray(array[()]))}{since}"
    return name


def _summarize(values: Array) -> str:
    if values.dtype.kind in "iuf":  # One grid is saved as integers, as floats or as doubles.
        values = values.astype("<f4") + np.float32(0)
        content = values.tobytes()
    else:
        content = "\0".join(map(as_text, values.tolist())).encode(errors="replace")
    if len(values) <= _LISTED_COORDINATES:
        return ", ".join(map(as_text, values))
    return f"{len(values)} values from {as_text(values[0])} to {as_text(values[-1])}, CRC {zlib.crc32(content):08x}"


@contextmanager
def _open_mapped(path: str) -> Iterator[Any]:
    """No array of the file may outlive the block, or SciPy cannot unmap it."""
    netcdf_file = import_scipy_io().netcdf_file
    with open(path, "rb") as stream:
        with explain_scipy_errors(), warnings.catch_warnings(action="ignore"):
            file = netcdf_file(stream, mmap=True)
        # SciPy sets the file's attributes on its own object, where one named "mode" would make it write on closing.
        vars(file).update(mode="r", fp=stream)
        yield file
        file.close()


def copy_netcdf3(path: str, root: Any) -> None:
    with _open_mapped(path) as file:
        slabs = _copy_header(file, root)
    while slabs:
        with _open_mapped(path) as file:
            mapped = 0
            while slabs and mapped < MAPPED_BYTES:
                name, rows, reach = slabs.pop()
                root[_decode_name(name)][rows] = np.array(file.variables[name].data[rows])
                mapped += reach


def _decode_name(name: str) -> str:
    """Names are UTF-8, and SciPy reads them as Latin-1."""
    return name.encode("latin-1").decode(errors="replace")


def _copy_header(file: Any, root: Any) -> list[tuple[str, Any, int]]:
    """Gives the slabs that are left to copy: a variable, its rows, and over how many bytes those stretch."""
    root.attrs["_nc3_strict"] = 1
    _copy_attributes(file, root)
    slabs: list[tuple[str, Any, int]] = []
    for name, variable in file.variables.items():
        if not isinstance(variable.dimensions, tuple) or "data" in _attributes(variable):
            raise DataError(
                f"SciPy cannot read {name}, which has an attribute named data or dimensions. "
                "Convert the file with `nccopy -k nc4 OLD NEW`."
            )
        data = variable.data
        _copy_attributes(variable, root.create_dataset(_decode_name(name), data.shape, data.dtype))
        if not data.shape:
            slabs.append((name, (), data.itemsize))
        elif data.size:
            stride = data.strides[0]
            step = max(1, MAPPED_BYTES // stride)
            reach = min(step, len(data)) * stride
            slabs += [(name, slice(start, start + step), reach) for start in range(0, len(data), step)]
    _copy_dimensions(file, root)
    return slabs[::-1]


def _copy_dimensions(file: Any, root: Any) -> None:
    scales: dict[str, Any] = {}
    for name, variable in file.variables.items():
        dataset = root[_decode_name(name)]
        for axis, dimension in enumerate(variable.dimensions):
            if dimension not in scales:
                scales[dimension] = _scale(file, root, dimension, dataset.shape[axis])
            if scales[dimension] is not None and dimension != name:
                dataset.dims[axis].attach_scale(scales[dimension])


def _scale(file: Any, root: Any, dimension: str, size: int) -> Any:
    """The dataset that stands for a dimension; None if a variable along other dimensions has its name."""
    name = _decode_name(dimension)
    if dimension not in file.variables:
        scale = root.create_dataset(name, (size,), "f4")
        scale.make_scale(f"{BARE_DIMENSION}.")
    elif file.variables[dimension].dimensions[:1] == (dimension,):
        scale = root[name]
        scale.make_scale(name)
    else:
        return None
    return scale


def _attributes(node: Any) -> dict[str, Any]:
    return dict(vars(node).get("_attributes", {}))


def _copy_attributes(node: Any, target: Any) -> None:
    for name, value in _attributes(node).items():
        target.attrs[_decode_name(name)] = np.bytes_(value) if isinstance(value, bytes) else value
