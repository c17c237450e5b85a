"""Take the statistics of a block of records. `statistics` says how they merge.

Counts, shapes, scalars and labels are exact. The values of arrays are a sample, which is drawn by the records'
positions. The core sums in a fixed order, so the same blocks give the same digits on any machine.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from shardwright.blocks.columns import Block, Column, slices
from shardwright.codec import core
from shardwright.codec.framing import name_dtype
from shardwright.format.hashing import mix
from shardwright.format.statistics import (
    GRID_PIXELS,
    Statistics,
    Summary,
    add,
    cap_classes,
    finite_or_none,
    scale_weights,
)
from shardwright.images import pixels
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import channel_axis, looks_like_label

# A split's sample has about this many values of a feature, and yet at least about this many records.
_SAMPLED_VALUES = 4_000_000
_SAMPLED_RECORDS = 64


def measure(schema: Mapping[str, Feature], block: Block, total: int) -> Statistics:
    """For a block out of `total` records. Scalars are exact; the values of large arrays are sampled."""
    total = max(1, total)
    draws = None
    found = {}
    for name, feature in schema.items():
        column = block.columns[name]
        summary = found[name] = outline(column, feature)
        if feature.shape and not looks_like_label(name, feature):
            if draws is None:  # Each record draws a number below `total` by its position; the lowest are sampled.
                draws = mix(block.positions, 0) % np.uint64(total)
            summary.update(_describe_sample(name, feature, column, draws, total))
        elif len(column.shapes):
            summary["sampled"] = len(column.shapes)
            summary.update(describe(name, feature, column))
    return found


def _describe_sample(name: str, feature: Feature, column: Column, draws: Array, total: int) -> Summary:
    """The statistics of the column's share of the sample, weighed for the records that the sample leaves out."""
    if not len(column.shapes):
        return {"weighed_records": 0, "pooled": True}
    sample_size = min(total, _choose_sample_size(column, feature))
    is_drawn = draws < sample_size
    sample = column if is_drawn.all() else column.take(np.flatnonzero(is_drawn))
    stands_for = total / sample_size
    summary: Summary = {"sampled": len(sample.shapes)}
    summary.update(scale_weights(describe(name, feature, sample), stands_for))
    summary["weighed_records"] = len(sample.shapes) * stands_for
    summary["pooled"] = True
    return summary


def _choose_sample_size(column: Column, feature: Feature) -> int:
    """How many records like these to sample from a whole split."""
    size = feature.fixed_size
    if feature.variable_axes:
        size = int(column.shapes.prod(axis=1).mean())
    return max(_SAMPLED_RECORDS, _SAMPLED_VALUES // max(1, size))


def outline(column: Column, feature: Feature) -> Summary:
    """What is always exact: counts and the bounds of the shape."""
    summary: Summary = {"records": len(column), "missing": len(column) - len(column.shapes)}
    if len(column.shapes) and (feature.variable_axes or feature.is_image):
        summary["min_shape"] = column.shapes.min(axis=0).tolist()
        summary["max_shape"] = column.shapes.max(axis=0).tolist()
    return summary


def describe(name: str, feature: Feature, column: Column) -> Summary:
    """The statistics of a column's elements."""
    if not len(column.values):
        return {}
    if column.encoded:
        return _describe_files(name, feature, column.values.to_pylist())
    if feature.dtype in dtypes.STRINGS:
        lengths = pc.min_max(pc.binary_length(column.values)).as_py()
        return {"min_bytes": lengths["min"], "max_bytes": lengths["max"]}
    values = column.values
    summary = _describe_numbers(values, feature.dtype)
    if feature.shape and (planes := _split_channels(column, feature)):
        summary["channels"] = [_describe_numbers(plane, feature.dtype) for plane in planes]
    if looks_like_label(name, feature) or _is_mask_of_ids(feature, values):
        summary["classes"] = _count_classes(values)
    return summary


def _count_classes(values: Array) -> dict[str, int] | None:
    counts: Counter[str] = Counter()
    found = None
    for some in slices(len(values)):
        ids, own = np.unique(values[some], return_counts=True)
        counts.update(dict(zip([str(int(class_id)) for class_id in ids], own.tolist(), strict=True)))
        found = cap_classes(counts)
        if found is None:
            break
    return found


def _split_channels(column: Column, feature: Feature) -> list[Array]:
    """The elements of each channel, where the feature has channels."""
    axis = channel_axis(feature)
    if axis is not None and axis > 0:
        return list(column.values.reshape(-1, feature.shape[axis]).T)
    if axis == 0 and column.uniform is None:
        records = np.split(column.values, np.cumsum(column.sizes)[:-1])
        return list(np.hstack([record.reshape(feature.shape[0] or 0, -1) for record in records]))
    if axis == 0:
        planes = column.values.reshape(len(column.shapes), feature.shape[0], -1).swapaxes(0, 1)
        return [plane.ravel() for plane in planes]
    return []


def _is_mask_of_ids(feature: Feature, values: Array) -> bool:
    if feature.traits.geometry != "nearest" or values.dtype.kind not in "iu":
        return False
    axis = channel_axis(feature)
    return axis is None or feature.shape[axis] == 1


def _describe_files(name: str, feature: Feature, files: list[bytes]) -> Summary:
    """A large image gives only a grid of its pixels, which weighs as much as all of them."""
    grids: dict[int, list[Array]] = defaultdict(list)  # By their step, and with a row for each pixel.
    pixel_counts: Counter[int] = Counter()
    for data in files:
        image = pixels.decode_stored(data, feature)
        height, width, channels = image.shape
        step = math.isqrt(height * width // GRID_PIXELS) | 1  # Odd, so as not to fall in with JPEG's blocks.
        grids[step].append(image[::step, ::step].reshape(-1, channels).copy())
        pixel_counts[step] += height * width
    summaries = []
    for step, alike in grids.items():
        rows = np.concatenate(alike)
        summary = describe(name, feature, Column.dense(rows[None, None]))
        summaries.append(scale_weights(summary, pixel_counts[step] / len(rows)))
    return functools.reduce(add, summaries)


def _describe_numbers(values: Array, dtype: str) -> Summary:
    """The bounds and moments of the finite values, and the counts of the others."""
    if dtype in dtypes.COMPLEX:  # They have no order, so they are only counted.
        finite = sum(int(np.isfinite(values[some]).sum()) for some in slices(len(values)))
        nan = sum(int(np.isnan(values[some]).sum()) for some in slices(len(values)))
        return {"nan": nan, "inf": len(values) - finite - nan} if finite < len(values) else {}
    stored = name_dtype(dtype)
    finite, nan, least, most, mean, m2 = core.measure_moments(
        values.astype(dtypes.numpy_dtype(dtype), copy=False), stored
    )
    summary: Summary = {}
    if finite < len(values) and stored != "time":
        summary = {"nan": nan, "inf": len(values) - finite - nan}
    if finite:
        summary |= {"values": finite, "min": least, "max": most, "mean": finite_or_none(mean), "m2": finite_or_none(m2)}
    return summary
