"""What a manifest does not hold, from a sample of the records: statistics by column, and percentiles of lengths.

The sample is up to 10,000 records or 32 MB, spread over the shards. Columns are those of boxes, points, and vectors of
up to 16 numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.blocks.columns import Block, Column, offsets_of
from shardwright.describe.summary import number
from shardwright.errors import DataError, StorageError, counted
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.shard_reading import read_blocks
from shardwright.format.statistics import finite_or_none
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_SAMPLE_RECORDS, _SAMPLE_BYTES = 10_000, 32 << 20
_RUNS = 50  # The sample is this many runs of records, evenly spread.
_MOST_COLUMNS = 16
_MOST_FEATURES = 200
_PERCENTILES = (5, 50, 95, 99)
_BOX_COLUMNS, _POINT_COLUMNS = ("xmin", "ymin", "xmax", "ymax"), ("x", "y", "visibility")


@dataclass(frozen=True)
class Details:
    """`features` has JSON for each: "columns", "lengths" or both. It comes from `sampled` of the `records`."""

    sampled: int
    records: int
    features: dict[str, dict[str, Any]]

    def lines(self) -> dict[str, list[str]]:
        """For each feature, a phrase a line."""
        return {name: list(self._lines(found)) for name, found in self.features.items()}

    def _lines(self, found: Mapping[str, Any]) -> Iterator[str]:
        for name, column in found.get("columns", {}).items():
            low, high, mean, deviation = (number(column[key]) for key in ("min", "max", "mean", "sd"))
            yield f"{name}: {low} to {high}, mean {mean}, sd {deviation}"
        if "lengths" in found:
            yield "length percentiles: " + ", ".join(f"{at}% {length:,}" for at, length in found["lengths"].items())
        if self.sampled < self.records:
            yield f"({' and '.join(found)} sampled from {counted(self.sampled, 'record')})"


def length_axis(feature: Feature) -> int | None:
    """The first axis whose size varies, for a feature that is no picture or volume."""
    if None not in feature.shape or feature.traits.spatial_axes > 1:
        return None
    return feature.shape.index(None)


def _column_names(feature: Feature) -> Sequence[str]:
    """For a short vector, or a list of them. Nothing else has columns."""
    if feature.traits.coordinates:
        return (_BOX_COLUMNS if feature.traits.coordinates == "box" else _POINT_COLUMNS)[: feature.shape[-1]]
    is_vectors = len(feature.shape) == 1 or (len(feature.shape) == 2 and feature.shape[0] is None)
    is_plain = feature.dtype in dtypes.INTEGERS + dtypes.FLOATS and not feature.traits.spatial_axes
    if not (is_vectors and is_plain) or feature.traits.holds_ids or not 1 < (feature.shape[-1] or 0) <= _MOST_COLUMNS:
        return ()
    return feature.columns or [f"column {index}" for index in range(feature.shape[-1] or 0)]


def _runs(shards: Sequence[Shard]) -> Iterator[tuple[Shard, int, int]]:
    """A compressed shard can only be read from its start, so its share of the sample lies there."""
    offsets = offsets_of(np.array([shard.records for shard in shards]))
    total, size = int(offsets[-1]), sum(shard.bytes for shard in shards)
    wanted = max(1, min(_SAMPLE_RECORDS, _SAMPLE_BYTES * total // max(1, size)))
    if wanted >= total:
        yield from ((shard, 0, shard.records) for shard in shards)
        return
    runs = min(_RUNS, wanted)
    length, taken = wanted // runs, [0] * len(shards)
    for position in (np.arange(runs) * total // runs).tolist():
        index = int(np.searchsorted(offsets, position, side="right")) - 1
        shard, start = shards[index], position - int(offsets[index])
        if shard.compression == "none":
            yield shard, start, min(shard.records, start + length)
        else:
            taken[index] = min(shard.records, taken[index] + length)
    yield from ((shard, 0, count) for shard, count in zip(shards, taken, strict=True) if count)


def _sample(root: str, shards: Sequence[Shard], features: Mapping[str, Feature]) -> Iterator[Block]:
    """What cannot be read is passed over: to tell of that is the work of `validate`."""
    for shard, start, stop in _runs(shards):
        try:
            yield from read_blocks(root, shard, features, start, stop)
        except StorageError:
            raise
        except (DataError, OSError):
            continue


def _of_column(values: Array) -> dict[str, float | None]:
    with np.errstate(all="ignore"):
        finite = values[np.isfinite(values)]
        if not len(finite):
            return dict.fromkeys(("min", "max", "mean", "sd"))
        wide = finite.astype(np.float64)
        exact = finite if finite.dtype.kind in "iu" else wide
        moments = {"mean": finite_or_none(float(wide.mean())), "sd": finite_or_none(float(wide.std()))}
    return {"min": exact.min().item(), "max": exact.max().item(), **moments}


def _of_feature(feature: Feature, columns: Sequence[Column]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if names := _column_names(feature):
        rows = np.concatenate([column.values for column in columns]).reshape(-1, len(names))
        if len(rows):
            found["columns"] = {name: _of_column(values) for name, values in zip(names, rows.T, strict=True)}
    axis = length_axis(feature)
    if axis is not None:
        lengths = np.concatenate([column.shapes[:, axis] for column in columns])
        if lengths.min() < lengths.max():
            ranked = np.percentile(lengths, _PERCENTILES, method="inverted_cdf")
            found["lengths"] = {str(at): int(length) for at, length in zip(_PERCENTILES, ranked, strict=True)}
    return found


def measure_details(root: str, manifest: Manifest, split: str | None) -> Details:
    """For one split, or for all together. No shard is opened unless some feature has columns or lengths."""
    shards = [shard for shard in manifest.shards if split in (None, shard.split) and shard.records]
    names = [
        name
        for name, feature in manifest.schema.items()
        if not feature.provenance and (_column_names(feature) or length_axis(feature) is not None)
    ]
    wanted = {name: manifest.schema[name] for name in names[:_MOST_FEATURES]}
    blocks = list(_sample(root, shards, wanted)) if wanted and shards else []
    features = {}
    for name, feature in wanted.items():
        columns = [block.columns[name] for block in blocks if len(block.columns[name].shapes)]
        if columns and (found := _of_feature(feature, columns)):
            features[name] = found
    return Details(sum(map(len, blocks)), sum(shard.records for shard in shards), features)
