"""`Standardize`, and the means and deviations that it is fitted to.

Those of a whole split come from the manifest, if it has them along the axis that is wanted. All others are measured on
a sample of the records, which depends on the dataset alone, so every worker finds the same numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.errors import Placeholder, UsageError
from shardwright.format.shard_reading import read_blocks
from shardwright.format.statistics import deviation
from shardwright.questions import ask
from shardwright.readers.order.mix import Mix
from shardwright.readers.order.selection import Span, select
from shardwright.readers.outputs import with_rank
from shardwright.readers.transforms.backend import Backend
from shardwright.readers.transforms.base import Names, Record
from shardwright.readers.transforms.roles import PLANE_AXES, Roles, Types, answer_with_kind
from shardwright.readers.transforms.values import (
    WIDEST_PIXEL_BYTES,
    Change,
    Elementwise,
    Value,
    as_plain,
    require_deviation,
    require_real,
)
from shardwright.readers.values import elements, values_of
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import PRESENT, Feature, shape_text
from shardwright.schema.resemblance import channel_axis

_TRAINING_SPLIT = "train"
_SAMPLE_BYTES = 1 << 26
_FEWEST_RUNS, _MOST_RUNS = 8, 64

Moments = tuple[list[float], list[float]]


class Standardize(Elementwise):
    """Map images, volumes and signals, or `features`, to float32 with the mean 0 and the deviation 1.

    Each channel of a grid, and each entry of a vector, has a mean and a deviation of its own.

    Args:
        split: The split or the slice whose statistics are used, whichever is read. By default "train".
        mean, std: Numbers in the stored units, to use in place of the statistics.

    >>> sw.transforms.Standardize(mean=40, std=10, features="age")({"age": [30, 60]}, seed=(0, 0))["age"].tolist()
    [-1.0, 2.0]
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
        require_deviation(std)
        self.split = split
        self.mean = as_plain(mean)
        self.std = as_plain(std)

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

    def _choose_values(self, types: Types, roles: Roles) -> list[Value]:
        values = super()._choose_values(types, roles)
        for value in values if self._is_fitted else ():
            name, feature = value.name, roles.schema.get(value.name)
            if feature is None or value.channel_axis or name in roles.meanings or feature.dtype == "uint8":
                continue
            if len(feature.shape) == PLANE_AXES and feature.shape[-1] not in (None, 1, feature.shape[0]):
                raise ask(
                    f"Feature {name!r} has the shape {shape_text(feature.shape)}, as a grey image has, and as rows of "
                    "several measurements have.",
                    answer_with_kind("each column has a scale of its own", name, "signal"),
                    answer_with_kind("all its values have one scale", name, "image"),
                )
        return values

    def _plan_value(self, value: Value, roles: Roles) -> Change:
        require_real(self, value)
        name, dtype = value.name, value.type.dtype
        mean, std = self._moments(value, roles)
        # A large offset, as in a time, would take all the digits of a float32.
        wide = (
            "float32" if dtypes.numpy_dtype(dtype).itemsize <= WIDEST_PIXEL_BYTES or dtype == "float32" else "float64"
        )
        origin, factor = np.asarray(value.spread(mean, "mean"), wide), np.asarray(1 / value.spread(std, "std"), wide)
        roles.rescaled.add(name)

        def standardize(record: Record, xp: Backend) -> Any:
            floats = xp.cast(xp.rescale(record[name], origin, factor), "float32")
            if name + PRESENT in record:  # A gap stays 0.
                return xp.where(with_rank(record[name + PRESENT], len(floats.shape)), floats, 0.0)
            return floats

        return "float32", standardize

    def _moments(self, value: Value, roles: Roles) -> tuple[Any, Any]:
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


def _stored_channel_axis(value: Value, roles: Roles) -> int | None:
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


@dataclass(frozen=True)
class Fits:
    """What can be fitted on the datasets of a Reader. `has_indices` says that it picks records by their numbers."""

    mix: Mix
    has_indices: bool = False
    _known: dict[tuple[str, str, int | None], Moments | None] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        """Those that all the datasets have."""
        first, *others = (ingredient.manifest.splits for ingredient in self.mix.ingredients)
        return [split for split in first if all(split in other for other in others)]

    @property
    def read(self) -> str:
        """The split or the slices that the Reader was given."""
        return self.mix.ingredients[0].selection.name

    def reads_part_of(self, split: str) -> bool:
        for ingredient in self.mix.ingredients:
            count = sum(span.records for span in ingredient.selection.spans if span.shard.split == split)
            if count and (self.has_indices or count < ingredient.manifest.splits[split]):
                return True
        return False

    def require(self, split: str) -> None:
        """Fail unless all the datasets have this split, or these slices."""
        for ingredient in self.mix.ingredients:
            select(ingredient.root, ingredient.manifest, split)

    def moments(self, name: str, split: str, axis: int | None) -> Moments | None:
        """The mean and the deviation of each entry along a stored feature's `axis`, or one of each for all its values.

        None if it has no finite value.
        """
        key = (name, split, axis)
        if key not in self._known:
            self._known[key] = self._recorded(*key) or self._measured(*key)
        return self._known[key]

    def _recorded(self, name: str, split: str, axis: int | None) -> Moments | None:
        summary = self.mix.split_statistics.get(split, {}).get(name, {})
        if axis is not None and axis != channel_axis(self.mix.schema[name]):
            return None
        parts = [summary] if axis is None else summary.get("channels", [])
        means, deviations = [part.get("mean") for part in parts], [deviation(part) for part in parts]
        if not parts or None in means + deviations:
            return None
        return [mean or 0 for mean in means], [spread or 0 for spread in deviations]

    def _measured(self, name: str, split: str, axis: int | None) -> Moments | None:
        pieces = []
        for ingredient in self.mix.ingredients:
            selection = select(ingredient.root, ingredient.manifest, split)
            runs = _sample(selection.spans)
            weight = ingredient.share / max(1, sum(run.records for run in runs))
            for rows in _rows(runs, name, selection.schema[name], axis):
                counts, means, variances = _column_moments(rows)
                pieces.append((counts * weight, means, variances))
        if not any(weights.any() for weights, _, _ in pieces):
            return None
        weights, means, variances = map(np.array, zip(*pieces, strict=True))
        totals = weights.sum(axis=0)
        shares = weights / np.where(totals, totals, 1)
        # Distances from one of the means are exactly 0 in a column that never changes, and so is its deviation.
        origin = np.take_along_axis(means, shares.argmax(axis=0)[np.newaxis], axis=0)[0]
        mean = origin + (shares * (means - origin)).sum(axis=0)
        variance = (shares * (variances + np.square(means - mean))).sum(axis=0)
        return mean.tolist(), np.sqrt(variance).tolist()


def _sample(spans: Sequence[Span]) -> list[Span]:
    """All records if they are few, and otherwise evenly spaced runs of them."""
    records = sum(span.records for span in spans)
    size = sum(span.shard.bytes * span.records / span.shard.records for span in spans)
    wanted = max(_FEWEST_RUNS, int(records * _SAMPLE_BYTES / max(1, size)))
    if wanted >= records:
        return list(spans)
    count = min(wanted, _MOST_RUNS)
    starts, length = [records * index // count for index in range(count)], wanted // count
    runs, first = [], 0
    for span in spans:
        for start in starts:
            low, high = max(start - first, 0), min(start + length - first, span.records)
            if low < high:
                runs.append(Span(span.root, span.shard, span.start + low, span.start + high))
        first += span.records
    return runs


def _rows(runs: Sequence[Span], name: str, feature: Feature, axis: int | None) -> Iterator[Array]:
    """The feature's values in pieces, each with a column for every entry along `axis`."""
    width = 1 if axis is None else feature.shape[axis] or 1
    for run in runs:
        for block in read_blocks(run.root, run.shard, {name: feature}, run.start, run.stop):
            column = block.columns[name]
            if not column.encoded and axis in (None, len(feature.shape) - 1):
                yield elements(column).reshape(-1, width)
                continue
            for value in values_of(column, feature):
                if value is not None:
                    yield (value if axis is None else np.moveaxis(value, axis, -1)).reshape(-1, width)


def _column_moments(rows: Array) -> tuple[Array, Array, Array]:
    """The count, the mean and the variance of each column's finite values. All three are 0 where there are none."""
    values = rows.astype(np.float64)
    is_finite = np.isfinite(values)
    counts = is_finite.sum(axis=0)
    divisors = np.maximum(counts, 1)
    origin = np.where(counts, values.min(axis=0, where=is_finite, initial=np.inf), 0)
    values -= origin
    means = values.sum(axis=0, where=is_finite) / divisors
    return counts, origin + means, np.square(values - means).sum(axis=0, where=is_finite) / divisors
