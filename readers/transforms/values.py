"""Transforms that change values one by one. Unless `features` names them, class ids are left alone."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.questions import ask_all
from shardwright.readers.transforms import grids
from shardwright.readers.transforms.backend import Backend
from shardwright.readers.transforms.base import Names, Operation, Record, Transform
from shardwright.readers.transforms.roles import Roles, Types, ValueType
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import shape_text

WIDEST_PIXEL_BYTES = 2  # Pixels fill the range of 8 or 16 bits. Wider integers seldom fill theirs.
_FARTHEST_SPANS = 4

Change = tuple[
    str, Callable[[Record, Backend], Any]
]  # A value's new dtype, and what makes it from a record or a batch.


@dataclass(frozen=True)
class Value:
    """One value of a record. `channel_axis` counts from the end, and is None if it has no channels or columns."""

    name: str
    type: ValueType
    channel_axis: int | None

    @property
    def channel_count(self) -> int | None:
        return 1 if self.channel_axis is None else self.type.shape[self.channel_axis]

    def spread(self, numbers: Any, what: str) -> Array:
        """One number, or one for each channel, in a shape that broadcasts over the value."""
        array, axis = np.asarray(numbers, np.float64), self.channel_axis or -1
        if array.size == 1:
            return array.reshape(())
        if not self.type.rank or self.type.shape[axis] not in (None, array.size):
            raise UsageError(
                f"{what} has {array.size} numbers, and {self.name!r} has the shape {shape_text(self.type.shape)}. Give "
                "one number, or one for each channel."
            )
        return array.reshape(-1, *[1] * (-axis - 1))


class Elementwise(Transform):
    """A transform of each element by itself, which therefore may run on a whole batch."""

    @abstractmethod
    def _plan_value(self, value: Value, roles: Roles) -> Change: ...

    def plan(self, types: Types, roles: Roles) -> Operation:
        changes = {value.name: self._plan_value(value, roles) for value in self._choose_values(types, roles)}
        return Operation(
            {name: replace(types[name], dtype=dtype) for name, (dtype, _) in changes.items()},
            lambda record, xp, draws: {name: make(record, xp) for name, (_, make) in changes.items()},
            is_elementwise=True,
        )

    def _choose_values(self, types: Types, roles: Roles) -> list[Value]:
        """The named features, of any shape, or else the grids that hold no ids."""
        found = grids.find(types, roles)
        names = self._require_features(types)
        if not names:
            grids.require_some(found, types)
            if questions := [grid.question for grid in found.values() if grid.question]:
                raise ask_all(questions)
            names = [name for name, grid in found.items() if not grid.holds_ids]
        values = []
        for name in names:
            rank = types[name].rank
            axis: int | None
            if name in found and rank > found[name].layout.spatial_axes:
                axis = -rank if found[name].layout.channels_first else -1
            else:
                axis = -1 if rank and (name not in found or _has_columns(name, types[name], roles)) else None
            values.append(Value(name, types[name], axis))
        return values


def _has_columns(name: str, value: ValueType, roles: Roles) -> bool:
    columns = roles.schema[name].columns if name in roles.schema else None
    return columns is not None and value.shape[-1] == len(columns)


def require_real(transform: Transform, value: Value) -> None:
    if not value.type.is_numeric or value.type.dtype in dtypes.COMPLEX:
        raise UsageError(f"{type(transform).__name__} is for real numbers, and {value.name!r} is {value.type.dtype}.")


def require_deviation(std: Any) -> None:
    if std is not None and not np.all(np.greater(std, 0)):
        raise UsageError(f"std must be above 0, not {std!r}.")


def as_plain(numbers: Any) -> Any:
    """NumPy's numbers and arrays as Python's, which JSON can hold."""
    return None if numbers is None else np.asarray(numbers).tolist()


class Normalize(Elementwise):
    """Map images to float32 from `low` to `high`, then subtract `mean` and divide by `std`, by channel.

    The input's range is its integer dtype's, or `source`. Floats without a `source` are only standardised.

    Args:
        low, high: What the least and the greatest value of that range become.
        source: The input's range, such as (0, 4095) for 12 bits in a uint16.
        mean, std: A number, or one for each channel, on the scale of `low` to `high`.

    >>> sw.transforms.Normalize(-1, 1)({"image": np.uint8([[0, 255]])}, seed=(0, 0))["image"].tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        low: float = 0.0,
        high: float = 1.0,
        *,
        source: tuple[float, float] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        features: Names = None,
    ) -> None:
        super().__init__(features=features)
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise UsageError(f"Normalize takes a range, as in Normalize(-1, 1), not ({low!r}, {high!r}).")
        if source is not None and not (np.shape(source) == (2,) and source[0] != source[1]):
            raise UsageError(f"source is the input's range, as in source=(0, 4095), not {source!r}.")
        require_deviation(std)
        self.low = low
        self.high = high
        self.source = as_plain(source)
        self.mean = as_plain(mean)
        self.std = as_plain(std)

    def _plan_value(self, value: Value, roles: Roles) -> Change:
        require_real(self, value)
        origin = value.spread(0 if self.mean is None else self.mean, "mean")
        factor = 1 / value.spread(1 if self.std is None else self.std, "std")
        if source := self._source_range(value):
            self._require_scaled_moments(value.name)
            stretch = (self.high - self.low) / (source[1] - source[0])
            origin, factor = source[0] + (origin - self.low) / stretch, factor * stretch
        origin, factor = np.asarray(origin, np.float32), np.asarray(factor, np.float32)
        roles.rescaled.add(value.name)
        return "float32", lambda record, xp: xp.rescale(record[value.name], origin, factor)

    def _require_scaled_moments(self, name: str) -> None:
        """A mean or a deviation that is far beyond the range can only be meant for the stored values."""
        middle, reach = (self.low + self.high) / 2, _FARTHEST_SPANS * (self.high - self.low)
        is_mean_far = self.mean is not None and np.abs(np.subtract(self.mean, middle)).max() > reach
        if is_mean_far or (self.std is not None and np.max(self.std) > reach):
            raise UsageError(
                f"Normalize first maps {name!r} to the range from {self.low:g} to {self.high:g}, and the mean and std "
                f"do not fit that. For numbers in the stored units use Standardize(mean={self.mean}, std={self.std}), "
                "or just Standardize() for the dataset's own."
            )

    def _source_range(self, value: Value) -> tuple[float, float] | None:
        """The range that is mapped to `low` and `high`; None if the values are only standardised."""
        if self.source:
            return self.source[0], self.source[1]
        dtype = value.type.dtype
        if value.type.is_integer and np.dtype(dtype).itemsize <= WIDEST_PIXEL_BYTES:
            return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        standardises = self.mean is not None or self.std is not None
        if standardises and (self.low, self.high) == (0, 1):
            return None
        raise UsageError(
            f"Feature {value.name!r} is {dtype}, which has no usual range. Pass Normalize(..., source=(low, high))."
        )


class Cast(Elementwise):
    """Change the dtype of the images, or of any `features`. Values are not scaled, and may be rounded.

    >>> sw.transforms.Cast("float32", features="age")({"age": 41}, seed=(0, 0))["age"].dtype
    dtype('float32')
    """

    def __init__(self, dtype: Any, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.dtype = dtypes.canonical_name(dtype)
        if dtypes.family(self.dtype) not in ("bool", "number"):
            raise UsageError(f"Cast is for numbers, not {self.dtype}.")

    def _plan_value(self, value: Value, roles: Roles) -> Change:
        if not value.type.is_numeric:
            raise UsageError(f"Cast is for numbers, and {value.name!r} is {value.type.dtype}.")
        return self.dtype, lambda record, xp: xp.cast(record[value.name], self.dtype)
