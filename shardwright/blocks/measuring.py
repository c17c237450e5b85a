"""The statistics of a block. `format.statistics` merges them."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow.compute as pc

from shardwright.blocks.columns import SLICE_ELEMENTS, Block, Column, slices
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix
from shardwright.format.resemblance import channel_axis, looks_like_label
from shardwright.format.statistics import GRID_PIXELS, Statistics, Summary, added, capped, finite_or_none, scaled
from shardwright.images import pixels

# A split's sample has about this many values of a feature, and yet at least about this many records.
_SAMPLED_VALUES = 4_000_000
_SAMPLED_RECORDS = 64
_SUMMED_TOGETHER = 8  # NumPy cuts a sum in halves at a multiple of this.


def measure(schema: Mapping[str, Feature], block: Block, total: int) -> Statistics:
    """For a block out of `total` records. Scalars are exact; the values of large arrays are sampled."""
    # Each record draws a number below `total` by its position, and the sample is those with the lowest.
    total = max(1, total)
    draws = mix(block.positions, 0) % np.uint64(total)
    found = {}
    for name, feature in schema.items():
        column = block.columns[name]
        summary = found[name] = outline(column, feature)
        if feature.shape and not looks_like_label(name, feature):
            summary.update(_sampled(name, feature, column, draws, total))
        elif len(column.shapes):
            summary["sampled"] = len(column.shapes)
            summary.update(describe(name, feature, column))
    return found


def _sampled(name: str, feature: Feature, column: Column, draws: Array, total: int) -> Summary:
    """The statistics of the column's share of the sample, weighed for the records that the sample leaves out."""
    if not len(column.shapes):
        return {"weighed_records": 0, "pooled": True}
    sample_size = min(total, _sample_size(column, feature))
    is_drawn = draws < sample_size
    sample = column if is_drawn.all() else column.take(np.flatnonzero(is_drawn))
    stands_for = total / sample_size
    summary: Summary = {"sampled": len(sample.shapes)}
    summary.update(scaled(describe(name, feature, sample), stands_for))
    summary["weighed_records"] = len(sample.shapes) * stands_for
    summary["pooled"] = True
    return summary


def _sample_size(column: Column, feature: Feature) -> int:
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
    summary = _numbers(values, feature.dtype)
    if planes := _channels(column, feature):
        summary["channels"] = [_numbers(plane, feature.dtype) for plane in planes]
    if looks_like_label(name, feature) or _is_mask_of_ids(feature, values):
        summary["classes"] = _class_counts(values)
    return summary


def _class_counts(values: Array) -> dict[str, int] | None:
    counts: Counter[str] = Counter()
    found = None
    for some in slices(len(values)):
        ids, own = np.unique(values[some], return_counts=True)
        counts.update(dict(zip([str(int(class_id)) for class_id in ids], own.tolist(), strict=True)))
        found = capped(counts)
        if found is None:
            break
    return found


def _channels(column: Column, feature: Feature) -> list[Array]:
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
    axis = channel_axis(feature)
    has_one_channel = axis is None or feature.shape[axis] == 1
    return feature.traits.geometry == "nearest" and has_one_channel and values.dtype.kind in "iu"


def _describe_files(name: str, feature: Feature, files: list[bytes]) -> Summary:
    """A large image gives only a grid of its pixels, which weighs as much as all of them."""
    grids: dict[int, list[Array]] = defaultdict(list)  # By their step, and with a row for each pixel.
    pixel_counts: Counter[int] = Counter()
    for data in files:
        image = pixels.stored(data, feature)
        height, width, channels = image.shape
        step = math.isqrt(height * width // GRID_PIXELS) | 1  # Odd, so as not to fall in with JPEG's blocks.
        grids[step].append(image[::step, ::step].reshape(-1, channels).copy())
        pixel_counts[step] += height * width
    summaries = []
    for step, alike in grids.items():
        rows = np.concatenate(alike)
        summary = describe(name, feature, Column.dense(rows[None, None]))
        summaries.append(scaled(summary, pixel_counts[step] / len(rows)))
    return functools.reduce(added, summaries)


def _numbers(values: Array, dtype: str) -> Summary:
    """The bounds and moments of the finite values, and the counts of the others."""
    summary: Summary = {}
    with np.errstate(all="ignore"):
        if dtypes.is_time(dtype):
            values = _where(np.isfinite, values).view(np.int64)
        elif dtype in dtypes.FLOATS + dtypes.COMPLEX:
            finite = _where(np.isfinite, values)
            if len(finite) < len(values):
                nan = _count(np.isnan, values)
                summary = {"nan": nan, "inf": len(values) - len(finite) - nan}
            values = finite
        if dtype in dtypes.COMPLEX or not len(values):
            return summary
        mean, spread = _moments(values)
    summary["values"] = len(values)
    summary["min"], summary["max"] = _bounds(values)
    summary["mean"] = finite_or_none(mean)
    summary["m2"] = finite_or_none(spread)
    return summary


def _count(holds: Callable[[Array], Array], values: Array) -> int:
    return sum(int(np.count_nonzero(holds(values[some]))) for some in slices(len(values)))


def _where(holds: Callable[[Array], Array], values: Array) -> Array:
    """`values[holds(values)]`, with no mask of all values, and no copy where it holds for all."""
    count = _count(holds, values)
    if count == len(values):
        return values
    kept, done = np.empty(count, values.dtype), 0
    for some in slices(len(values)):
        own = values[some][holds(values[some])]
        kept[done : done + len(own)] = own
        done += len(own)
    return kept


def _bounds(values: Array) -> tuple[float, float]:
    lows, highs = [], []
    for some in slices(len(values)):
        own = values[some]
        if own.itemsize < np.float32().itemsize and own.dtype.kind not in "biu":
            own = own.astype(np.float32)  # Half floats compare slowly.
        lows.append(own.min().item())
        highs.append(own.max().item())
    return min(lows) + 0, max(highs) + 0  # Adding 0 turns a bool into an integer, and -0.0 into 0.0.


def _moments(values: Array) -> tuple[float, float]:
    """The mean, and the sum of the squared distances from it."""

    def squares(wide: Array) -> float:
        wide -= mean
        return float(np.square(wide, out=wide).sum())

    if len(values) <= SLICE_ELEMENTS:  # One wide copy serves both sums.
        wide = values.astype(np.float64)
        mean = float(wide.mean())
        return mean, squares(wide)
    mean = _in_halves(lambda wide: float(wide.sum()), values) / len(values)
    return mean, _in_halves(squares, values)


def _in_halves(total: Callable[[Array], float], values: Array) -> float:
    """A sum over the values as float64. It is cut where NumPy cuts its own, so it has the same rounding errors."""
    if len(values) <= SLICE_ELEMENTS:
        return total(values.astype(np.float64))
    half = len(values) // 2 // _SUMMED_TOGETHER * _SUMMED_TOGETHER
    return _in_halves(total, values[:half]) + _in_halves(total, values[half:])
