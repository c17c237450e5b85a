"""netCDF's packing and fill values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column
from shardwright.converters.hdf5.files import attribute
from shardwright.errors import DataError
from shardwright.format.dtypes import Array


@dataclass(frozen=True)
class Packing:
    """The attributes that turn stored numbers into real ones. `fills` are stored values."""

    unsigned: bool
    fills: tuple[Any, ...]
    scale: Any
    offset: Any

    @classmethod
    def of(cls, dataset: Any) -> "Packing | None":
        def numbers(name: str) -> list[Any]:
            values = np.ravel(attribute(dataset, name))
            return list(values) if values.dtype.kind in "iuf" else []

        unsigned = dataset.dtype.kind == "i" and str(attribute(dataset, "_Unsigned")).lower() == "true"
        fills = tuple(fill for fill in numbers("_FillValue") + numbers("missing_value") if not np.isnan(fill))
        scale, offset = (next(iter(numbers(name)), None) for name in ("scale_factor", "add_offset"))
        is_plain = not unsigned and not fills and scale is None and offset is None
        return None if is_plain else cls(unsigned, fills, scale, offset)

    def column(self, stored: Array) -> Column:
        """A filled single value is a missing value. In an array it is NaN, which makes integers floats."""
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        with np.errstate(all="ignore"):
            gaps = np.isin(stored, [fill.astype(stored.dtype) for fill in self.fills])
        values = stored.view(f"u{stored.itemsize}") if self.unsigned else stored
        factors = [factor for factor in (self.scale, self.offset) if factor is not None]
        if factors:
            values = values.astype(np.result_type(np.float32, values.dtype, *factors))
            values = values if self.scale is None else values * self.scale
            values = values if self.offset is None else values + self.offset
        if not gaps.any():
            return Column.dense(values)
        if values.ndim == 1:
            return Column.dense(values[~gaps], ~gaps)
        floats, changed = cast_numbers(values, np.result_type(np.float32, values.dtype).name)
        if (changed & ~gaps).any():
            raise DataError("its fill values would need floats, which cannot hold its integers. Pass --raw")
        floats[gaps] = np.nan
        return Column.dense(floats)
