"""Statistics of features, as JSON objects that merge (docs/format.md lists their keys)."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc

from shardwright.format import dtypes
from shardwright.format.columns import Block, Column
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix
from shardwright.format.images import pixels
from shardwright.format.schema import Schema

Summary: TypeAlias = dict[str, Any]
Statistics: TypeAlias = dict[str, Summary]

_SAMPLED_VALUES, _SAMPLED_RECORDS = 4_000_000, 64
_SAMPLED_PIXELS = 1 << 14
_MOST_CLASSES = 10_000
_LABEL_NAMES = frozenset({"label", "labels", "class", "classes", "target", "targets", "y"})
_SUMS = ("records", "missing", "sampled", "nan", "inf")


def counts_classes(name: str, feature: Feature) -> bool:
    """Whether a feature is a label, by its kind or as a single integer with a label's name."""
    if feature.kind == "label":
        return True
    single = feature.dtype in ("bool", *dtypes.INTEGERS) and feature.shape in ((), (1,))
    return single and name.rpartition("/")[2].lower() in _LABEL_NAMES


def channel_axis(feature: Feature) -> int | None:
    """Where the channels are, for an image or an array that is shaped like one."""
    if len(feature.shape) != 3 or feature.dtype not in dtypes.INTEGERS + dtypes.FLOATS:
        return None
    if feature.is_image or feature.shape[2] in (1, 3, 4):
        return 2
    return 0 if feature.shape[0] in (1, 3, 4) else None


def gather(schema: Schema, block: Block, total: int) -> Statistics:
    """For a block out of `total` records. Scalars are exact; the values of large arrays are sampled."""
    draws = mix(block.positions, 0) % np.uint64(max(1, total))
    found = {}
    for name, feature in schema.items():
        column = block.columns[name]
        summary = found[name] = outline(column, feature)
        if not len(column.shapes):
            continue
        if feature.shape and not counts_classes(name, feature):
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
    if counts_classes(name, feature) or (
        feature.kind == "mask" and feature.shape[2] == 1 and values.dtype.kind in "iu"
    ):
        ids, counts = np.unique(values, return_counts=True)
        summary["classes"] = _capped(dict(zip(map(str, map(int, ids)), counts.tolist(), strict=True)))
    return summary


def _thinned(image: Array) -> Array:
    """A grid of a large image's pixels, a row each. The step is odd, so as not to fall in with JPEG's blocks."""
    step = math.isqrt(image.shape[0] * image.shape[1] // _SAMPLED_PIXELS) | 1
    return image[::step, ::step].reshape(-1, image.shape[2]).copy()


def _capped(classes: dict[str, int]) -> dict[str, int] | None:
    return dict(sorted(classes.items(), key=lambda item: int(item[0]))) if len(classes) <= _MOST_CLASSES else None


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
    return summary | {"values": len(values), **bounds, "mean": _finite(mean), "m2": _finite(spread)}


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def merge(parts: Iterable[Mapping[str, Summary]]) -> Statistics:
    merged: Statistics = {}
    for part in parts:
        for name, summary in part.items():
            merged[name] = _pair(merged.get(name, {}), summary)
    return merged


def _pair(first: Summary, second: Summary) -> Summary:
    both = first | second
    for key in first.keys() & second.keys():
        a, b = first[key], second[key]
        pick = min if key.startswith("min") else max
        if key in _SUMS or key == "values":
            both[key] = a + b
        elif key in ("min_shape", "max_shape"):
            both[key] = list(map(pick, a, b))
        elif key in ("min", "max", "min_bytes", "max_bytes"):
            both[key] = pick(a, b)
        elif key == "channels":
            both[key] = list(map(_pair, a, b))
        elif key == "classes":
            both[key] = None if a is None or b is None else _capped(Counter(a) + Counter(b))
    if "values" in first and "values" in second:
        both["mean"] = both["m2"] = None
        if first["mean"] is not None and second["mean"] is not None:
            gap, share = second["mean"] - first["mean"], second["values"] / both["values"]
            both["mean"] = _finite(first["mean"] + gap * share)
            if first["m2"] is not None and second["m2"] is not None:
                both["m2"] = _finite(first["m2"] + second["m2"] + gap * gap * share * first["values"])
    return both


def deviation(summary: Summary) -> float | None:
    return None if summary.get("m2") is None else math.sqrt(summary["m2"] / summary["values"])


def excess_gaps(feature: Feature, summary: Summary) -> str | None:
    """The problem, if more values are missing than the feature's `max_missing` allows."""
    missing, records = summary.get("missing", 0), summary.get("records", 0)
    if feature.max_missing is None or not records or missing / records <= feature.max_missing:
        return None
    return (
        f"expected at most {feature.max_missing:.2%} missing, found {missing / records:.2%} ({missing:,} of "
        f"{records:,})"
    )
