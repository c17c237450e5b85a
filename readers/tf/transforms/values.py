"""Transforms that change values and leave shapes. Unless `features` names them, class ids are left alone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.format import dtypes
from shardwright.readers.tf.roles import Roles
from shardwright.readers.tf.transforms.base import Names, Record, Transform

_WIDEST_PIXEL_BYTES = 2  # Pixels fill the range of 8 or 16 bits. Wider integers seldom fill theirs.


class _Values(Transform):
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        return record | {name: self._changed(name, record[name], roles) for name in self._names(record, roles)}

    @abstractmethod
    def _changed(self, name: str, value: Any, roles: Roles) -> Any: ...

    def _names(self, record: Record, roles: Roles) -> list[str]:
        """The named features, of any shape, or else the pictures that hold no ids."""
        if not self.features:
            return [name for name, traits in roles.picture_traits(record, None).items() if not traits.holds_ids]
        for name in self.features:
            if name not in record:
                raise unknown("feature", name, record)
        return self.features


class Normalize(_Values):
    """Map images to float32 from `low` to `high`, then subtract `mean` and divide by `std`, by channel.

    The input's range is its integer dtype's, or `source`. Floats without a `source` are only standardised.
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
        self.low = low
        self.high = high
        self.source = source
        self.mean = mean
        self.std = std

    def _changed(self, name: str, value: Any, roles: Roles) -> Any:
        source = self._source_range(name, value.dtype)
        value = tf.cast(value, tf.float32)
        if source is not None:
            value = (value - source[0]) / (source[1] - source[0]) * (self.high - self.low) + self.low
        by_channel = _channel_shape(name, value, roles)
        if self.mean is not None:
            value = value - tf.reshape(tf.cast(self.mean, tf.float32), by_channel)
        if self.std is not None:
            value = value / tf.reshape(tf.cast(self.std, tf.float32), by_channel)
        return value

    def _source_range(self, name: str, dtype: Any) -> tuple[float, float] | None:
        """The range that is mapped to `low` and `high`; None if the values are only standardised."""
        if self.source:
            return self.source
        if dtype.is_integer and dtype.size <= _WIDEST_PIXEL_BYTES:
            return float(dtype.min), float(dtype.max)
        standardises = self.mean is not None or self.std is not None
        if standardises and (self.low, self.high) == (0, 1):
            return None
        raise UsageError(
            f"Feature {name!r} is {dtype.name}, which has no usual range. Pass Normalize(..., source=(low, high))."
        )


def _channel_shape(name: str, value: Any, roles: Roles) -> list[int]:
    """The shape in which one number for each channel broadcasts over `value`."""
    if roles.layout(name, value):
        return [-1, 1, 1]
    if value.shape.rank:
        return [-1]
    return []


class Cast(_Values):
    """`tf.cast` of the images, or of any `features`. Values are not scaled, and may be rounded."""

    def __init__(self, dtype: Any, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.dtype = dtypes.canonical(dtype)
        if dtypes.family(self.dtype) not in ("bool", "number"):
            raise UsageError(f"Cast is for numbers, not {self.dtype}.")

    def _changed(self, name: str, value: Any, roles: Roles) -> Any:
        return tf.cast(value, self.dtype)
