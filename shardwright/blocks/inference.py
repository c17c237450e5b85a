"""The narrowest schema that holds what was seen, from summaries that merge in any grouping."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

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
        shapes = column.shapes[:1] if column.uniform is not None else column.shapes
        rank = shapes.shape[1]
        filled = shapes[shapes.any(axis=1)] if rank else shapes
        if not len(filled) and (column.dtype is None or not len(shapes)):
            return cls(len(column.shapes), column.dtype, empty=len(shapes) > 0)
        bounds = filled if len(filled) else shapes
        least, most = tuple(bounds.min(axis=0).tolist()), tuple(bounds.max(axis=0).tolist())
        return cls(len(column.shapes), column.dtype, least, most, len(filled) < len(shapes))

    def merge(self, other: "Observation") -> "Observation":
        """Where the two disagree in family or rank, the first stands, and the other's records will not fit."""
        merged = replace(self, present=self.present + other.present, empty=self.empty or other.empty)
        if self.dtype is None or other.dtype is None:
            merged = replace(merged, dtype=self.dtype or other.dtype)
        elif dtypes.family(self.dtype) == dtypes.family(other.dtype):
            merged = replace(merged, dtype=dtypes.promote(self.dtype, other.dtype))
        if self.least is None or self.most is None:
            return replace(merged, least=other.least, most=other.most)
        if other.least is None or other.most is None or len(other.least) != len(self.least):
            return merged
        return replace(
            merged, least=tuple(map(min, self.least, other.least)), most=tuple(map(max, self.most, other.most))
        )

    def feature(self, records: int) -> Feature:
        """A feature with no value at all is text if it is a scalar and float32 if it is a list."""
        if self.least is None or self.most is None:
            shape: list[int | None] = [None] if self.empty else []
        else:
            shape = [low if low == high else None for low, high in zip(self.least, self.most, strict=True)]
            if self.empty and shape and shape[0] != 0:
                shape[0] = None
        dtype = self.dtype or ("float32" if shape else "text")
        return Feature(dtype, tuple(shape), optional=self.present < records)


def merge_observations(parts: Iterable[Mapping[str, Observation]]) -> dict[str, Observation]:
    merged: dict[str, Observation] = {}
    for part in parts:
        for name, seen in part.items():
            merged[name] = merged[name].merge(seen) if name in merged else seen
    return merged
