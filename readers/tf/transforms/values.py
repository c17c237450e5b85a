"""Transforms that change values and leave shapes. Unless `features` names them, class ids are left alone."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.errors import UsageError, listing, unknown
from shardwright.format import dtypes
from shardwright.format.names import PRESENT
from shardwright.format.resemblance import channel_axis
from shardwright.format.statistics import Statistics, deviation
from shardwright.readers.tf import grids
from shardwright.readers.tf.roles import Layout, Roles
from shardwright.readers.tf.transforms.base import Names, Record, Transform

_WIDEST_PIXEL_BYTES = 2  # Pixels fill the range of 8 or 16 bits. Wider integers seldom fill theirs.
_FARTHEST_SPANS = 4
_TRAINING_SPLIT = "train"


@dataclass(frozen=True)
class _Value:
    """One tensor of a record. `by_channel` is the shape in which one number for each channel broadcasts over it."""

    name: str
    record: Record
    by_channel: list[int]
    has_channels: bool

    @property
    def tensor(self) -> Any:
        return self.record[self.name]

    @property
    def channel_count(self) -> int | None:
        if not (self.has_channels and self.by_channel):
            return 1
        count: int | None = self.tensor.shape[-len(self.by_channel)]
        return count

    def each_channel(self, numbers: Any, dtype: Any = tf.float32) -> Any:
        return tf.reshape(tf.cast(numbers, dtype), self.by_channel)


class _Values(Transform):
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        """Changes the named features, of any shape, or else the grids that hold no ids."""
        found = grids.find(record, roles)
        names = self._named(record)
        if not names:
            grids.require_some(found, record)
            names = [name for name, grid in found.items() if not grid.holds_ids]
        changed = dict(record)
        for name in names:
            rank = record[name].shape.rank
            has_channels = name not in found or rank > found[name].layout.spatial_axes
            by_channel = [-1] if rank else []
            if name in found and has_channels and found[name].layout.channels_first:
                by_channel += [1] * (rank - 1)
            changed[name] = self._changed(_Value(name, record, by_channel, has_channels), roles)
        return changed

    @abstractmethod
    def _changed(self, value: _Value, roles: Roles) -> Any: ...


class Normalize(_Values):
    """Map images to float32 from `low` to `high`, then subtract `mean` and divide by `std`, by channel.

    The input's range is its integer dtype's, or `source`. Floats without a `source` are only standardised.

    Args:
        low, high: What the least and the greatest value of that range become.
        source: The input's range, such as (0, 4095) for 12 bits in a uint16.
        mean, std: A number, or one for each channel, on the scale of `low` to `high`.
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

    def _changed(self, value: _Value, roles: Roles) -> Any:
        source = self._source_range(value.name, value.tensor.dtype)
        floats = tf.cast(value.tensor, tf.float32)
        if source is not None:
            self._require_scaled_moments(value.name)
            floats = (floats - source[0]) / (source[1] - source[0]) * (self.high - self.low) + self.low
        if self.mean is not None:
            floats = floats - value.each_channel(self.mean)
        if self.std is not None:
            floats = floats / value.each_channel(self.std)
        roles.rescaled.add(value.name)
        return floats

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


class Standardize(_Values):
    """Map images, volumes and signals, or `features`, to float32 with the mean 0 and the deviation 1, by channel.

    Args:
        split: The one whose statistics are used, whichever is read. By default "train", or the only one.
        mean, std: Numbers in the stored units, to use in place of the statistics.
    """

    def __init__(
        self,
        *,
        split: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        features: Names = None,
    ) -> None:
        super().__init__(features=features)
        if std is not None and not np.all(np.greater(std, 0)):
            raise UsageError(f"std must be above 0, not {std!r}.")
        self.split = split
        self.mean = mean
        self.std = std

    def _changed(self, value: _Value, roles: Roles) -> Any:
        name, dtype = value.name, value.tensor.dtype
        if not (dtype.is_integer or dtype.is_floating or dtype.is_bool):
            raise UsageError(f"Standardize is for real numbers, and {name!r} is {dtype.name}.")
        mean, std = self._moments(value, roles)
        # A large offset, as in a time, would take all the digits of a float32.
        wide = tf.float32 if dtype.size <= _WIDEST_PIXEL_BYTES or dtype == tf.float32 else tf.float64
        floats = tf.cast(value.tensor, wide) - value.each_channel(np.asarray(mean, np.float64), wide)
        floats = tf.cast(floats / value.each_channel(np.asarray(std, np.float64), wide), tf.float32)
        roles.rescaled.add(name)
        if name + PRESENT in value.record:  # A gap stays 0.
            return tf.where(value.record[name + PRESENT], floats, 0.0)
        return floats

    def _moments(self, value: _Value, roles: Roles) -> tuple[Any, Any]:
        if self.mean is not None or self.std is not None:
            return (0 if self.mean is None else self.mean), (1 if self.std is None else self.std)
        name = value.name
        if name in roles.rescaled:
            raise UsageError(f"Feature {name!r} is scaled already, so its statistics do not fit. Scale it once.")
        summary = self._statistics(roles).get(name, {})
        parts = [summary]
        if len(summary.get("channels", ())) == value.channel_count and _has_channels_as_stored(name, roles):
            parts = summary["channels"]
        elif summary and value.channel_count not in (1, None):
            roles.warn(
                f"The statistics of {name!r} are not by channel, so Standardize uses one mean and one deviation for "
                "all of it. Pass mean=[...] and std=[...], or give it a kind with channels in the conversion's schema."
            )
        if any(part.get("mean") is None or deviation(part) is None for part in parts):
            raise UsageError(f"There is no mean and deviation of {name!r}. Pass Standardize(mean=..., std=...).")
        return [part["mean"] for part in parts], [deviation(part) or 1 for part in parts]

    def _statistics(self, roles: Roles) -> Statistics:
        splits = roles.split_statistics
        if not splits:
            return {}
        if self.split is None and _TRAINING_SPLIT not in splits and len(splits) > 1:
            raise UsageError(
                f"This dataset has no split {_TRAINING_SPLIT!r}. Name the one that all are scaled by, among "
                f"{listing(list(splits))}, with Standardize(split=...)."
            )
        split = self.split or (_TRAINING_SPLIT if _TRAINING_SPLIT in splits else next(iter(splits)))
        if split not in splits:
            raise unknown("split", split, splits)
        return splits[split]


def _has_channels_as_stored(name: str, roles: Roles) -> bool:
    """Whether the axis that the statistics took for channels is the one that the Reader was told of."""
    meaning = roles.meanings.get(name)
    if meaning is None or not meaning.traits.spatial_axes:
        return True
    feature = roles.schema[name]
    layout = Layout(meaning.traits.spatial_axes, meaning.channels_first)
    return layout.channel_axis(len(feature.shape)) == channel_axis(feature)


class Cast(_Values):
    """`tf.cast` of the images, or of any `features`. Values are not scaled, and may be rounded."""

    def __init__(self, dtype: Any, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.dtype = dtypes.canonical(dtype)
        if dtypes.family(self.dtype) not in ("bool", "number"):
            raise UsageError(f"Cast is for numbers, not {self.dtype}.")

    def _changed(self, value: _Value, roles: Roles) -> Any:
        return tf.cast(value.tensor, self.dtype)
