"""netCDF's packing, fill values and valid ranges, read as the netCDF4 library reads them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column
from shardwright.converters.hdf5.files import attribute
from shardwright.errors import DataError, option
from shardwright.format.dtypes import Array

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
_ATTRIBUTES = (
    "_Unsigned",
    "_FillValue",
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
)


@dataclass(frozen=True)
class Packing:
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
    def of(cls, dataset: Any) -> "Packing | None":
        """None where the stored numbers are the real ones."""
        dtype = dataset.dtype.newbyteorder("=")
        names = set(dataset.attrs)
        given = {name: attribute(dataset, name) for name in _ATTRIBUTES if name in names}
        unsigned = dtype.kind == "i" and str(given.get("_Unsigned")).lower() == "true"

        fills = _fills(given.get("_FillValue"), dtype)
        defaults = []
        if not fills and dtype.name in _DEFAULT_FILLS:
            defaults.append(dtype.type(_DEFAULT_FILLS[dtype.name]))
        fills += _fills(given.get("missing_value"), dtype)
        fills = [fill for fill in fills if not np.isnan(fill)]

        bounds = _exactly(given.get("valid_range"), dtype)
        if len(bounds) != 2:
            bounds = [_first(_exactly(given.get(name), dtype)) for name in ("valid_min", "valid_max")]
        scale, offset = (_first(list(_numbers(given.get(name)))) for name in ("scale_factor", "add_offset"))

        is_stated = unsigned or bool(fills) or any(value is not None for value in (*bounds, scale, offset))
        if not is_stated and not defaults:
            return None
        return cls(unsigned, (*fills, *defaults), bounds[0], bounds[1], scale, offset, is_stated)

    def real_dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """The type of the real numbers, where none is missing."""
        dtype = np.dtype(f"u{stored.itemsize}") if self.unsigned else stored.newbyteorder("=")
        factors = [factor for factor in (self.scale, self.offset) if factor is not None]
        return np.result_type(np.float32, dtype, *factors) if factors else dtype

    def column(self, stored: Array) -> Column:
        """A single value that is filled or invalid is missing. In an array it is NaN, which makes integers floats."""
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        gaps = self._gaps(stored)
        values = self._signed_rightly(stored).astype(self.real_dtype(stored.dtype), copy=False)
        if self.scale is not None:
            values = values * self.scale
        if self.offset is not None:
            values = values + self.offset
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

    def _signed_rightly(self, stored: Any) -> Any:
        return stored.view(f"u{stored.itemsize}") if self.unsigned else stored

    def _gaps(self, stored: Array) -> Array:
        gaps = np.zeros(stored.shape, bool)
        for fill in self.fills:
            gaps |= stored == fill
        if self.least is not None:
            gaps |= self._signed_rightly(stored) < self._signed_rightly(self.least)
        if self.most is not None:
            gaps |= self._signed_rightly(stored) > self._signed_rightly(self.most)
        return gaps


def _numbers(value: Any) -> Array:
    values = np.ravel(value)
    return values if values.dtype.kind in "iuf" else np.zeros(0)


def _first(values: list[Any]) -> Any:
    return values[0] if values else None


def _exactly(value: Any, dtype: np.dtype[Any]) -> list[Any]:
    """An attribute's numbers in the variable's type. An attribute that this type cannot hold does not count."""
    numbers = _numbers(value)
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return list(cast) if np.array_equal(cast, numbers, equal_nan=True) else []


def _fills(value: Any, dtype: np.dtype[Any]) -> list[Any]:
    """Like `_exactly`, but the double -999.9 on a float variable can only mean the float nearest to it."""
    if dtype.kind != "f":
        return _exactly(value, dtype)
    numbers = _numbers(value)
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return list(cast[np.isinf(cast) == np.isinf(numbers)])
