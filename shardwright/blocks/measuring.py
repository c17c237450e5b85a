"""The statistics of a block. `format.statistics` merges them."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from shardwright.blocks.columns import Block, Column
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix
from shardwright.format.resemblance import channel_axis, looks_like_label
from shardwright.format.statistics import Statistics, Summary, capped, finite_or_none
from shardwright.images import pixels

_SAMPLED_VALUES, _SAMPLED_RECORDS = 4_000_000, 64
_SAMPLED_PIXELS = 1 << 14


def measure(schema: Mapping[str, Feature], block: Block, total: int) -> Statistics:
    """For a block out of `total` records. Scalars are exact; the values of large arrays are sampled."""
    draws = mix(block.positions, 0) % np.uint64(max(1, total))
    found = {}
    for name, feature in schema.items():
        column = block.columns[name]
        summary = found[name] = outline(column, feature)
        if not len(column.shapes):
            continue
        if feature.shape and not looks_like_label(name, feature):
            size = feature.fixed_size if not feature.variable_axes else float(column.shapes.prod(axis=1).mean())
            column = column.take(np.flatnonzero(draws < max(_SAMPLED_RECORDS, _SAMPLED_VALUES // max(1, int(size)))))
        summary["sampled"] = len(column.shapes)
        summary.update(describe(name, feature, column))
    return found


def outline(column: Column, feature: Feature) -> Summary:
    """What is always exact: counts and the bounds of the shape."""
    summary: Summary = {"records": len(column), "missing": len(column) - len(column.shapes)}
    if len(column.shapes) and (feature.variable_axes or feature.is_image):
        summary["min_shape"] = column.shapes.min(axis=0).tolist()
        summary["max_shape"] = column.shapes.max(axis=0).tolist()
    return summary


def describe(name: str, feature: Feature, column: Column) -> Summary:
    if not len(column.values):
        return {}
    if column.encoded:
        grids = [_thinned(pixels.stored(data, feature)) for data in column.values.to_pylist()]
        return describe(name, feature, Column.dense(np.concatenate(grids)[None, None]))
    if feature.dtype in dtypes.STRINGS:
        lengths = pc.min_max(pc.binary_length(column.values)).as_py()
        return {"min_bytes": lengths["min"], "max_bytes": lengths["max"]}
    values = column.values
    summary = _numbers(values, feature.dtype)
    axis = channel_axis(feature)
    if axis == 2:
        summary["channels"] = [_numbers(plane, feature.dtype) for plane in values.reshape(-1, feature.shape[2]).T]
    elif axis == 0 and column.uniform is not None:
        planes = values.reshape(len(column.shapes), feature.shape[0], -1).swapaxes(0, 1)
        summary["channels"] = [_numbers(plane.ravel(), feature.dtype) for plane in planes]
    if looks_like_label(name, feature) or (
        feature.is_image and feature.traits.holds_ids and feature.shape[2] == 1 and values.dtype.kind in "iu"
    ):
        ids, counts = np.unique(values, return_counts=True)
        summary["classes"] = capped(dict(zip(map(str, map(int, ids)), counts.tolist(), strict=True)))
    return summary


def _thinned(image: Array) -> Array:
    """A grid of a large image's pixels, a row each. The step is odd, so as not to fall in with JPEG's blocks."""
    step = math.isqrt(image.shape[0] * image.shape[1] // _SAMPLED_PIXELS) | 1
    return image[::step, ::step].reshape(-1, image.shape[2]).copy()


def _numbers(values: Array, dtype: str) -> Summary:
    summary: Summary = {}
    if dtypes.is_time(dtype):
        values = values[~np.isnat(values)].view(np.int64)
    elif dtype in dtypes.FLOATS + dtypes.COMPLEX:
        with np.errstate(all="ignore"):
            values = values.astype(np.float32) if values.itemsize < 4 else values
            finite = np.isfinite(values)
        if not finite.all():
            nan = int(np.isnan(values).sum())
            summary = {"nan": nan, "inf": len(values) - int(finite.sum()) - nan}
            values = values[finite]
    if dtype in dtypes.COMPLEX or not len(values):
        return summary
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        mean = float(wide.mean())
        wide -= mean
        spread = float(np.square(wide, out=wide).sum())
    bounds = {"min": values.min().item() + 0, "max": values.max().item() + 0}
    return summary | {"values": len(values), **bounds, "mean": finite_or_none(mean), "m2": finite_or_none(spread)}
