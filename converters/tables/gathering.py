"""Many columns as one array in each record."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.blocks.casting import cast_numbers
from shardwright.blocks.columns import Column, same_shapes
from shardwright.blocks.inference import Observation
from shardwright.errors import UsageError, listing, option
from shardwright.format import dtypes


@dataclass(frozen=True)
class Gathered:
    """The columns of one array, in order, and the dtype that holds them all."""

    name: str
    columns: tuple[str, ...]
    dtype: str

    @classmethod
    def of(cls, name: str, columns: Sequence[str], seen: Mapping[str, Observation], wanted: str | None) -> "Gathered":
        found = {seen[column].dtype or "" for column in columns if seen[column].present}
        nested = [column for column in columns if seen[column].most or seen[column].empty]
        if nested or len(set(map(dtypes.family, found))) > 1 or "bytes" in found:
            what = f"{nested[0]} holds lists" if nested else f"they are {listing(sorted(found))}"
            raise UsageError(f"The columns of {name!r} cannot make one array: {what}.")
        dtype = functools.reduce(dtypes.promote, sorted(found)) if found else "text"
        if dtype in dtypes.INTEGERS and wanted in dtypes.FLOATS:
            dtype = "float64"
        return cls(name, tuple(columns), dtype)

    def column(self, members: Sequence[Column], reasons: dict[int, str]) -> Column:
        """A missing cell is an empty text or NaN. Among other values it makes its row bad."""
        count = len(members[0])
        shapes = same_shapes(count, (len(members),))
        if self.dtype == "text":
            return Column(_interleaved(members, count), shapes)
        values = np.zeros((len(members), count), dtypes.numpy_dtype(self.dtype))
        for row, column, member in zip(values, self.columns, members, strict=True):
            if member.present is not None and self.dtype in dtypes.FLOATS:
                row[:] = np.nan
            elif member.present is not None:
                for missing in np.flatnonzero(~member.present).tolist():
                    reasons.setdefault(missing, gap_reason(self.name, column))
            if len(member.shapes):
                row[member.rows], changed = cast_numbers(member.values, self.dtype)
                for inexact in member.rows[changed].tolist():
                    reasons.setdefault(inexact, f"feature {self.name!r}: {self.dtype} cannot hold its {column} exactly")
        return Column(values.T.reshape(-1), shapes)


def gap_reason(name: str, column: str) -> str:
    return f"feature {name!r}: its {column} is missing ({option('cast', {name: 'float64'})} stores a gap as NaN)"


def _interleaved(members: Sequence[Column], count: int) -> pa.Array:
    """The cells row by row, from cells column by column."""
    parts = [pa.array([""], pa.large_string())]
    places = np.zeros((len(members), count), np.int64)
    start = 1
    for row, member in zip(places, members, strict=True):
        if len(member.shapes):
            row[member.rows] = np.arange(start, start + len(member.values))
            parts.append(member.values)
            start += len(member.values)
    return pa.concat_arrays(parts).take(places.T.reshape(-1))
