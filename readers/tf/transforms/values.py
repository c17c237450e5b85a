"""Transforms that change values and leave shapes. Unless `features` names them, class ids are left alone."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.errors import Placeholder, UsageError
from shardwright.questions import ask, ask_all
from shardwright.readers.tf import grids
from shardwright.readers.tf.roles import PLANE_AXES, Roles, as_kind
from shardwright.readers.tf.transforms.base import Names, Record, Transform
from shardwright.schema import dtypes
from shardwright.schema.feature import PRESENT, shape_text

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


def _has_columns(name: str, record: Record, roles: Roles) -> bool:
    columns = roles.schema[name].columns if name in roles.schema else None
    return columns is not None and record[name].shape[-1:] == [len(columns)]


class _Values(Transform):
    def check_stored(self, specs: Record, roles: Roles) -> bool:
        self._values(specs, roles)
        return True

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        return record | {value.name: self._changed(value, roles) for value in self._values(record, roles)}

    def _values(self, record: Record, roles: Roles) -> list[_Value]:
        """The named features, of any shape, or else the grids that hold no ids."""
        found = grids.find(record, roles)
        names = self._named(record)
        if not names:
            grids.require_some(found, record)
            if questions := [grid.question for grid in found.values() if grid.question]:
                raise ask_all(questions)
            names = [name for name, grid in found.items() if not grid.holds_ids]
        values = []
        for name in names:
            rank = record[name].shape.rank
            has_channels = name not in found or rank > found[name].layout.spatial_axes
            by_channel = [-1] if rank else []
            if name in found and has_channels and found[name].layout.channels_first:
                by_channel += [1] * (rank - 1)
            values.append(_Value(name, record, by_channel, has_channels or _has_columns(name, record, roles)))
        return values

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
    """Map images, volumes and signals, or `features`, to float32 with the mean 0 and the deviation 1.

    Each channel of a grid, and each entry of a vector, has a mean and a deviation of its own.

    Args:
        split: The split or the slice whose statistics are used, whichever is read. By default "train".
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

    @property
    def _is_fitted(self) -> bool:
        return self.mean is None and self.std is None

    def check_alone(self, roles: Roles) -> None:
        fits = roles.fits
        if fits is None or not self._is_fitted:
            return
        if self.split is not None:
            fits.require(self.split)
        elif _TRAINING_SPLIT not in fits.splits:
            raise ask(
                f"Standardize scales all data as the training data is scaled, and there is no split "
                f"{_TRAINING_SPLIT!r}.",
                *(self._instead(f"you train on {split!r}", split=split) for split in fits.splits),
                self._instead("you train on another dataset", mean=Placeholder("ITS_MEAN"), std=Placeholder("ITS_STD")),
            )
        elif fits.reads_part_of(_TRAINING_SPLIT):
            own = [] if fits.has_indices else [self._instead(f"you train on {fits.read!r}", split=fits.read)]
            raise ask(
                f"Only a part of {_TRAINING_SPLIT!r} is read, and the statistics of all of it would draw on records "
                "that are held out. Give the Readers of training and of validation the same split=.",
                *own,
                self._instead("you train on another slice", split=Placeholder("THAT_SLICE")),
                self._instead(f"all of {_TRAINING_SPLIT!r} may count", split=_TRAINING_SPLIT),
            )

    def _values(self, record: Record, roles: Roles) -> list[_Value]:
        values = super()._values(record, roles)
        for value in values if self._is_fitted else ():
            name, feature = value.name, roles.schema.get(value.name)
            if feature is None or value.has_channels or name in roles.meanings or feature.dtype == "uint8":
                continue
            if len(feature.shape) == PLANE_AXES and feature.shape[-1] not in (None, 1, feature.shape[0]):
                raise ask(
                    f"Feature {name!r} has the shape {shape_text(feature.shape)}, as a grey image has, and as rows of "
                    "several measurements have.",
                    as_kind("each column has a scale of its own", name, "signal"),
                    as_kind("all its values have one scale", name, "image"),
                )
        return values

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
        if not self._is_fitted:
            return (0 if self.mean is None else self.mean), (1 if self.std is None else self.std)
        name, found = value.name, None
        if name in roles.rescaled:
            raise UsageError(f"Feature {name!r} is scaled already, so its statistics do not fit. Scale it once.")
        if roles.fits and name in roles.schema:
            if name in roles.altered and self.split is None:
                raise ask(
                    f"Standardize has the statistics of {name!r} as it is stored, and a function before changes it.",
                    self._instead("the function keeps the scale, as added noise does", split=_TRAINING_SPLIT),
                    self._instead("it does not", mean=Placeholder("THE_MEAN"), std=Placeholder("THE_STD")),
                )
            found = roles.fits.moments(name, self.split or _TRAINING_SPLIT, _stored_channel_axis(value, roles))
        if found is None:
            raise UsageError(f"There is no mean and deviation of {name!r}. Pass Standardize(mean=..., std=...).")
        return found[0], [spread or 1 for spread in found[1]]


def _stored_channel_axis(value: _Value, roles: Roles) -> int | None:
    """Where the channels that a tensor has by now are in the stored feature. None if it has but one."""
    count, shape = value.channel_count, roles.schema[value.name].shape
    if count in (1, None):
        return None
    meaning = roles.meanings.get(value.name)
    for axis in (0,) if meaning and meaning.channels_first else (len(shape) - 1, 0):
        if shape and shape[axis] == count:
            return axis
    raise UsageError(
        f"Feature {value.name!r} has {count} channels by now, and is stored as {shape_text(shape)}. Put Standardize "
        "first, or pass Standardize(mean=..., std=...)."
    )


class Cast(_Values):
    """`tf.cast` of the images, or of any `features`. Values are not scaled, and may be rounded."""

    def __init__(self, dtype: Any, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.dtype = dtypes.canonical(dtype)
        if dtypes.family(self.dtype) not in ("bool", "number"):
            raise UsageError(f"Cast is for numbers, not {self.dtype}.")

    def _changed(self, value: _Value, roles: Roles) -> Any:
        return tf.cast(value.tensor, self.dtype)
