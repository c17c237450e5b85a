"""The narrowest schema that holds some values, from observations that merge in any grouping."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shardwright.blocks.columns import Column
from shardwright.format import dtypes
from shardwright.format.feature import Feature


@dataclass(frozen=True)
class Observation:
    """What some values of one feature looked like.

    Attributes:
        present: How many records had a value.
        least, most: The bounds of each axis; None while only empty lists were seen.
        empty: Whether an empty list was among them.
    """

    present: int = 0
    dtype: str | None = None
    least: tuple[int, ...] | None = None
    most: tuple[int, ...] | None = None
    empty: bool = False

    @classmethod
    def of(cls, column: Column) -> "Observation":
        present = len(column.shapes)
        if not present:
            return cls(0, column.dtype)
        shapes = column.shapes
        if column.uniform is not None:
            shapes = shapes[:1]
        # An empty list says nothing of the inner axes, so the bounds come from the other values.
        is_scalar = shapes.shape[1] == 0
        filled = shapes if is_scalar else shapes[shapes.any(axis=1)]
        has_empty = len(filled) < len(shapes)
        if not len(filled):
            if column.dtype is None:
                return cls(present, empty=True)
            filled = shapes
        least, most = tuple(filled.min(axis=0).tolist()), tuple(filled.max(axis=0).tolist())
        return cls(present, column.dtype, least, most, has_empty)

    def merge(self, other: "Observation") -> "Observation":
        """Where the two disagree in family or rank, the first stands, and the other's records will not fit."""
        least, most = self.least, self.most
        if least is None or most is None:
            least, most = other.least, other.most
        elif other.least is not None and other.most is not None and len(other.least) == len(least):
            least = tuple(map(min, least, other.least))
            most = tuple(map(max, most, other.most))
        dtype = _merged_dtype(self.dtype, other.dtype)
        return Observation(self.present + other.present, dtype, least, most, self.empty or other.empty)

    def feature(self, records: int) -> Feature:
        """A feature with no value at all is text if it is a scalar and float32 if it is a list."""
        shape = self._shape()
        dtype = self.dtype
        if dtype is None:
            dtype = "float32" if shape else "text"
        return Feature(dtype, shape, optional=self.present < records)

    def _shape(self) -> tuple[int | None, ...]:
        if self.least is None or self.most is None:
            return (None,) if self.empty else ()
        shape = [low if low == high else None for low, high in zip(self.least, self.most, strict=True)]
        if self.empty and shape and shape[0] != 0:
            shape[0] = None
        return tuple(shape)


def _merged_dtype(first: str | None, second: str | None) -> str | None:
    if first is None or second is None:
        return first or second
    if dtypes.family(first) == dtypes.family(second):
        return dtypes.promote(first, second)
    return first


def merge_observations(parts: Iterable[Mapping[str, Observation]]) -> dict[str, Observation]:
    """The observations of several parts, merged by feature."""
    merged: dict[str, Observation] = {}
    for part in parts:
        for name, observation in part.items():
            if name in merged:
                merged[name] = merged[name].merge(observation)
            else:
                merged[name] = observation
    return merged
