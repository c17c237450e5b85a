"""The statistics of a block. `format.statistics` merges them.

Statistics of features, as JSON objects that merge (docs/format.md lists their keys).

The values of an array feature are a sample, and a small write is sampled more densely than a large one. So a summary
has a `weight`, the number of values that its sample stands for, and parts merge by their weights. `m2` and the class
counts stay on the scale of the sample, so that `m2 / values` is the variance and a count over `values` is a share.

A block is too small to be judged by its own sample, which is often empty. The blocks of one write are therefore
`pooled`: their weights are estimates from the rate of sampling, and simply add up. A pool is `settled` when it meets
anything else or enters a manifest: its weight is then corrected to the exact number of its records.

Whether a manifest's statistics have the form that docs/format.md gives them. All that uses them relies on it.
"""

import functools
import math
import operator
import re
import reprlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pyarrow.compute as pc

from shardwright.blocks.columns import SLICE_ELEMENTS, Block, Column, slices
from shardwright.format.hashing import mix
from shardwright.images import pixels
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import channel_axis, looks_like_label

_COUNT_BOUND = 2**63
_OF_VALUES = ("values", "min", "max", "mean", "m2")
# A key that is there needs these beside it.
_NEEDS = {
    **dict.fromkeys((*_OF_VALUES, "classes", "weight"), _OF_VALUES),
    **dict.fromkeys(("min_shape", "max_shape"), ("min_shape", "max_shape")),
    **dict.fromkeys(("min_bytes", "max_bytes"), ("min_bytes", "max_bytes")),
}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _COUNT_BOUND


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def _is_weight(value: Any) -> bool:
    return _is_number(value) and 0 <= value < _COUNT_BOUND


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_count, value))


def _are_class_counts(value: Any) -> bool:
    return isinstance(value, dict) and all(
        re.fullmatch(r"-?[0-9]{1,20}", class_id) and _is_count(count) and count for class_id, count in value.items()
    )


_FORMS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("records", "missing", "sampled", "nan", "inf", "min_bytes", "max_bytes"), _is_count),
    **dict.fromkeys(("weight", "weighed_records"), _is_weight),
    **dict.fromkeys(("min_shape", "max_shape"), _is_shape),
    **dict.fromkeys(("min", "max"), _is_number),
    "values": lambda value: _is_count(value) and value > 0,
    "mean": lambda value: value is None or _is_number(value),
    "m2": lambda value: value is None or (_is_number(value) and value >= 0),
    "classes": lambda value: value is None or _are_class_counts(value),
    "channels": lambda value: isinstance(value, list),
}


def check_statistics(statistics: Any, features: Mapping[str, Feature]) -> None:
    """Raises ValueError with the place of the first wrong value. Unknown keys are ignored."""
    for split, found in _object(statistics, "the statistics").items():
        for name, summary in _object(found, f"the statistics of split {split!r}").items():
            place = f"the statistics of {name!r} in split {split!r}"
            _check_summary(summary, place, ("records", "missing"))
            for channel in summary.get("channels", ()):
                _check_summary(channel, f"{place}, for a channel,", ())
            if summary["missing"] > summary["records"]:
                raise ValueError(f"{place} have more gaps than records")
            if "values" in summary and not summary.get("sampled"):
                raise ValueError(f"{place} have values, but from no record")
            if name in features and "max_shape" in summary and not _bound(features[name], summary):
                raise ValueError(f"{place} have shapes that the feature cannot have")


def _object(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place} are {reprlib.repr(value)}")
    return value


def _check_summary(summary: Any, place: str, required: tuple[str, ...]) -> None:
    for key, value in _object(summary, place).items():
        if key in _FORMS and not _FORMS[key](value):
            raise ValueError(f"{place} have {reprlib.repr(value)} for {key!r}")
        required += _NEEDS.get(key, ())
    for key in required:
        if key not in summary:
            raise ValueError(f"{place} lack {key!r}")


def _bound(feature: Feature, summary: Mapping[str, Any]) -> bool:
    least, most = summary["min_shape"], summary["max_shape"]
    return len(least) == len(most) == len(feature.shape) and all(map(operator.le, least, most))


_MOST_CLASSES = 10_000
GRID_PIXELS = 1 << 14  # About how many pixels are sampled from a large image file.
_LARGE_IMAGE_PIXELS = 4 * GRID_PIXELS  # Below this, all of them are.


class Summary(TypedDict, total=False):
    """The statistics of one feature, or of one of its channels. A key is absent where it does not apply."""

    records: int
    missing: int
    min_shape: list[int]
    max_shape: list[int]
    sampled: int
    values: int
    min: float
    max: float
    mean: float | None
    m2: float | None
    nan: int
    inf: int
    min_bytes: int
    max_bytes: int
    channels: list["Summary"]
    classes: dict[str, int] | None
    weight: float
    weighed_records: float
    pooled: bool


Statistics: TypeAlias = dict[str, Summary]


def capped(classes: dict[str, int]) -> dict[str, int] | None:
    """Counts in the order of their class ids; None where there are too many to keep."""
    if len(classes) > _MOST_CLASSES:
        return None
    return {class_id: classes[class_id] for class_id in sorted(classes, key=int)}


def finite_or_none(number: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if math.isfinite(number) else None


def merge(parts: Iterable[Mapping[str, Summary]]) -> Statistics:
    """The statistics of all the parts' records together, by feature."""
    merged: Statistics = {}
    for part in parts:
        for name, summary in part.items():
            merged[name] = _merged(merged[name], summary) if name in merged else summary
    return merged


def settled(summary: Summary) -> Summary:
    """The summary as a manifest holds it, with a weight that stands for all of its records."""
    if _is_exact(summary) or _has_unknown_size(summary):
        return summary
    factor = _record_factor(summary)
    if "weighed_records" not in summary:
        factor *= _grid_factor(summary)
    result = scaled(summary, factor)
    result.pop("pooled", None)
    result["weighed_records"] = _present(summary) if summary.get("sampled") else 0
    for part in _with_channels(result):
        if "weight" in part:
            part["weight"] = round(part["weight"])
    return result


def scaled(summary: Summary, factor: float) -> Summary:
    """A copy in which each sampled value stands for `factor` times as many."""
    result = _copied(summary)
    for part in _with_channels(result):
        if "values" in part:
            part["weight"] = _weight(part) * factor
    return result


def _merged(first: Summary, second: Summary) -> Summary:
    if first.get("pooled") and second.get("pooled"):
        return added(first, second)
    if _has_unknown_size(first) or _has_unknown_size(second):
        # One side can be weighed only by the pixels of its grids, so the other is weighed in the same way.
        first, second = _unweighed(first), _unweighed(second)
        return _unweighed(added(scaled(first, _record_factor(first)), scaled(second, _record_factor(second))))
    return added(settled(first), settled(second))


def _present(summary: Summary) -> int:
    return summary.get("records", 0) - summary.get("missing", 0)


def _weight(summary: Summary) -> float:
    return summary.get("weight", summary.get("values", 0))


def _weighed_records(summary: Summary) -> float:
    return summary.get("weighed_records", summary.get("sampled", 0))


def _is_exact(summary: Summary) -> bool:
    """Whether every value was counted, so that no weight is needed."""
    if "weighed_records" in summary or "max_shape" in summary:
        return False
    return summary.get("sampled", 0) == _present(summary)


def _record_factor(summary: Summary) -> float:
    """How many times as many records there are as the weight stands for."""
    weighed = _weighed_records(summary)
    return _present(summary) / weighed if weighed else 1.0


def _grid_factor(summary: Summary) -> float:
    """For a summary with no weight: how many times as many pixels its images have as their grids."""
    if "values" not in summary or "max_shape" not in summary or summary["max_shape"] != summary["min_shape"]:
        return 1.0
    counted = summary["values"] + summary.get("nan", 0) + summary.get("inf", 0)
    return summary["sampled"] * math.prod(summary["max_shape"]) / counted


def _has_unknown_size(summary: Summary) -> bool:
    """Whether a summary with no weight may come from grids of large images, whose sizes it does not tell."""
    if "weighed_records" in summary or len(summary.get("max_shape", ())) != 3:
        return False
    height, width, _ = summary["max_shape"]
    return summary["max_shape"] != summary["min_shape"] and height * width >= _LARGE_IMAGE_PIXELS


def _unweighed(summary: Summary) -> Summary:
    result = _copied(summary)
    result.pop("pooled", None)
    result.pop("weighed_records", None)
    for part in _with_channels(result):
        part.pop("weight", None)
    return result


def _copied(summary: Summary) -> Summary:
    result = summary.copy()
    if "channels" in summary:
        result["channels"] = [channel.copy() for channel in summary["channels"]]
    return result


def _with_channels(summary: Summary) -> list[Summary]:
    return [summary, *summary.get("channels", ())]


def added(first: Summary, second: Summary) -> Summary:
    """Two summaries as one, by their weights as they are."""
    both = first | second
    for count in ("records", "missing", "sampled", "values", "nan", "inf"):
        if count in first and count in second:
            both[count] = first[count] + second[count]
    if "weighed_records" in both:
        both["weighed_records"] = _weighed_records(first) + _weighed_records(second)
    if "weight" in both:
        both["weight"] = _weight(first) + _weight(second)
    if "min_shape" in first and "min_shape" in second:
        both["min_shape"] = list(map(min, first["min_shape"], second["min_shape"]))
        both["max_shape"] = list(map(max, first["max_shape"], second["max_shape"]))
    if "min_bytes" in first and "min_bytes" in second:
        both["min_bytes"] = min(first["min_bytes"], second["min_bytes"])
        both["max_bytes"] = max(first["max_bytes"], second["max_bytes"])
    if "values" in first and "values" in second:
        both["min"] = min(first["min"], second["min"])
        both["max"] = max(first["max"], second["max"])
        both["mean"], both["m2"] = _merge_moments(first, second)
    if "channels" in first and "channels" in second:
        both["channels"] = list(map(added, first["channels"], second["channels"]))
    if "classes" in first and "classes" in second:
        both["classes"] = _merge_class_counts(first, second)
    return both


def _corrections(first: Summary, second: Summary) -> tuple[float, float]:
    """What each part's sample is multiplied by, to have the share of both samples that is due to its weight."""
    first_density = _weight(first) / first["values"]
    second_density = _weight(second) / second["values"]
    if math.isclose(first_density, second_density):
        return 1, 1
    density = (_weight(first) + _weight(second)) / (first["values"] + second["values"])
    return first_density / density, second_density / density


def _merge_moments(first: Summary, second: Summary) -> tuple[float | None, float | None]:
    """The mean and the `m2` of two parts together, by Chan's formula."""
    if first["mean"] is None or second["mean"] is None:
        return None, None
    first_factor, second_factor = _corrections(first, second)
    gap = second["mean"] - first["mean"]
    share = second["values"] * second_factor / (first["values"] + second["values"])
    mean = finite_or_none(first["mean"] + gap * share)
    if first["m2"] is None or second["m2"] is None:
        return mean, None
    within = first["m2"] * first_factor + second["m2"] * second_factor
    between = gap * gap * share * first["values"] * first_factor
    return mean, finite_or_none(within + between)


def _merge_class_counts(first: Summary, second: Summary) -> dict[str, int] | None:
    if first["classes"] is None or second["classes"] is None:
        return None
    counts: dict[str, float] = {}
    for classes, factor in zip((first["classes"], second["classes"]), _corrections(first, second), strict=True):
        for class_id, count in classes.items():
            counts[class_id] = counts.get(class_id, 0) + count * factor
    # A class that was seen is never rounded away.
    return capped({class_id: max(1, round(count)) for class_id, count in counts.items()})


def deviation(summary: Summary) -> float | None:
    """The standard deviation of the finite values, if it is known."""
    m2 = summary.get("m2")
    return None if m2 is None else math.sqrt(m2 / summary["values"])


def excess_gaps(feature: Feature, summary: Mapping[str, Any]) -> str | None:
    """The problem, if more values are missing than the feature's `max_missing` allows."""
    missing, records = summary.get("missing", 0), summary.get("records", 0)
    if feature.max_missing is None or not records or missing / records <= feature.max_missing:
        return None
    return (
        f"expected at most {feature.max_missing:.2%} missing, found {missing / records:.2%} ({missing:,} of "
        f"{records:,})"
    )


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
