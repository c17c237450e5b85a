"""The narrowest schema that holds some values, from observations that merge in any grouping."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from shardwright.blocks.columns import Column
from shardwright.blocks.json_values import has_json_form
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature


@dataclass(frozen=True)
class Observation:
    """What some values of one feature looked like.

    Attributes:
        present: How many records had a value.
        least, most: The bounds of each axis; None while only empty lists were seen.
        empty: Whether an empty list was among them.
        has_lists: Whether some were Python's lists, which become JSON if other values do not suit them.
        are_mixed: Whether some do not suit the first, though JSON holds both.
        is_json: Whether they fit no array.
    """

    present: int = 0
    dtype: str | None = None
    least: tuple[int, ...] | None = None
    most: tuple[int, ...] | None = None
    empty: bool = False
    has_lists: bool = False
    are_mixed: bool = False
    is_json: bool = False

    @classmethod
    def of(cls, column: Column) -> "Observation":
        present = len(column.shapes)
        if not present:
            return cls(0, column.dtype)
        if column.given == "json":
            return cls(present, "text", (), (), is_json=True)
        shapes, has_lists = column.shapes, column.given == "lists"
        if column.uniform is not None:
            shapes = shapes[:1]
        # An empty list says nothing of the inner axes, so the bounds come from the other values.
        is_scalar = shapes.shape[1] == 0
        filled = shapes if is_scalar else shapes[shapes.any(axis=1)]
        has_empty = len(filled) < len(shapes)
        if not len(filled):
            if column.dtype is None:
                return cls(present, empty=True, has_lists=has_lists)
            filled = shapes
        least, most = tuple(filled.min(axis=0).tolist()), tuple(filled.max(axis=0).tolist())
        return cls(present, column.dtype, least, most, has_empty, has_lists)

    def merge(self, other: "Observation") -> "Observation":
        """Where two disagree in family or rank and cannot be JSON, the first stands, and the other will not fit."""
        present, has_lists = self.present + other.present, self.has_lists or other.has_lists
        are_mixed = self.are_mixed or other.are_mixed or self._disagrees_with(other)
        if self.is_json or other.is_json or (are_mixed and has_lists):
            return Observation(present, "text", (), (), is_json=True)
        least, most = self.least, self.most
        if least is None or most is None:
            least, most = other.least, other.most
        elif other.least is not None and other.most is not None and len(other.least) == len(least):
            least = tuple(map(min, least, other.least))
            most = tuple(map(max, most, other.most))
        dtype = _merged_dtype(self.dtype, other.dtype)
        return Observation(present, dtype, least, most, self.empty or other.empty, has_lists, are_mixed)

    def _disagrees_with(self, other: "Observation") -> bool:
        """Whether no array holds the values of both, though JSON does."""
        if not (self.present and other.present and has_json_form(self.dtype) and has_json_form(other.dtype)):
            return False
        if self.least is None or other.least is None:  # Empty lists suit all but scalars.
            return () in (self.least, other.least)
        families = {dtypes.family(dtype) for dtype in (self.dtype, other.dtype) if dtype}
        return len(self.least) != len(other.least) or len(families) > 1

    def feature(self, records: int) -> Feature:
        """A feature with no value at all is text if it is a scalar and float32 if it is a list."""
        if self.is_json:
            return Feature("text", kind="json", optional=self.present < records)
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


class _Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


_Seen = TypeVar("_Seen", bound=_Mergeable)


def merge_observations(parts: Iterable[Mapping[str, _Seen]]) -> dict[str, _Seen]:
    """The observations of several parts, merged by feature."""
    merged: dict[str, _Seen] = {}
    for part in parts:
        for name, observation in part.items():
            if name in merged:
                merged[name] = merged[name].merge(observation)
            else:
                merged[name] = observation
    return merged
