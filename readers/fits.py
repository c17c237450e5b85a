"""The means and deviations that `Standardize` scales by.

Those of a whole split come from the manifest, if it has them along the axis that is wanted. All others are measured on
a sample of the records, which depends on the dataset alone, so every worker finds the same numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardwright.format.shard_reading import read_blocks
from shardwright.format.statistics import deviation
from shardwright.readers.order.mix import Mix
from shardwright.readers.order.selection import Span, select
from shardwright.readers.values import elements, values_of
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import channel_axis

_SAMPLE_BYTES = 1 << 26
_FEWEST_RUNS, _MOST_RUNS = 8, 64

Moments = tuple[list[float], list[float]]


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
