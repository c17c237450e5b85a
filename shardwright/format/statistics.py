"""Statistics of features, as JSON objects that merge (docs/format.md lists their keys). `measuring` takes them.

The values of an array feature are a sample, and a small write is sampled more densely than a large one. So a summary
has a `weight`, the number of values that its sample stands for, and parts merge by their weights. `m2` and the class
counts stay on the scale of the sample, so that `m2 / values` is the variance and a count over `values` is a share.

A block is too small to be judged by its own sample, which is often empty. The blocks of one write are therefore
`pooled`: their weights are estimates from the rate of sampling, and simply add up. A pool is settled when it meets
anything else or enters a manifest: its weight is then corrected to the exact number of its records.
"""

import math
import operator
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from shardwright.schema.feature import Feature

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


def cap_classes(classes: dict[str, int]) -> dict[str, int] | None:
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
            merged[name] = _merge_summaries(merged[name], summary) if name in merged else summary
    return merged


def settle(summary: Summary) -> Summary:
    """The summary as a manifest holds it, with a weight that stands for all of its records."""
    if _is_exact(summary) or _has_unknown_size(summary):
        return summary
    factor = _record_factor(summary)
    if "weighed_records" not in summary:
        factor *= _grid_factor(summary)
    result = scale_weights(summary, factor)
    result.pop("pooled", None)
    result["weighed_records"] = _count_present(summary) if summary.get("sampled") else 0
    for part in _with_channels(result):
        if "weight" in part:
            part["weight"] = round(part["weight"])
    return result


def scale_weights(summary: Summary, factor: float) -> Summary:
    """A copy in which each sampled value stands for `factor` times as many."""
    result = _copy(summary)
    for part in _with_channels(result):
        if "values" in part:
            part["weight"] = _weight(part) * factor
    return result


def _merge_summaries(first: Summary, second: Summary) -> Summary:
    if first.get("pooled") and second.get("pooled"):
        return add(first, second)
    if _has_unknown_size(first) or _has_unknown_size(second):
        # One side can be weighed only by the pixels of its grids, so the other is weighed in the same way.
        first, second = _drop_weights(first), _drop_weights(second)
        return _drop_weights(
            add(scale_weights(first, _record_factor(first)), scale_weights(second, _record_factor(second)))
        )
    return add(settle(first), settle(second))


def _count_present(summary: Summary) -> int:
    return summary.get("records", 0) - summary.get("missing", 0)


def _weight(summary: Summary) -> float:
    return summary.get("weight", summary.get("values", 0))


def _weighed_records(summary: Summary) -> float:
    return summary.get("weighed_records", summary.get("sampled", 0))


def _is_exact(summary: Summary) -> bool:
    """Whether every value was counted, so that no weight is needed."""
    if "weighed_records" in summary or "max_shape" in summary:
        return False
    return summary.get("sampled", 0) == _count_present(summary)


def _record_factor(summary: Summary) -> float:
    """How many times as many records there are as the weight stands for."""
    weighed = _weighed_records(summary)
    return _count_present(summary) / weighed if weighed else 1.0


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


def _drop_weights(summary: Summary) -> Summary:
    result = _copy(summary)
    result.pop("pooled", None)
    result.pop("weighed_records", None)
    for part in _with_channels(result):
        part.pop("weight", None)
    return result


def _copy(summary: Summary) -> Summary:
    result = summary.copy()
    if "channels" in summary:
        result["channels"] = [channel.copy() for channel in summary["channels"]]
    return result


def _with_channels(summary: Summary) -> list[Summary]:
    return [summary, *summary.get("channels", ())]


def add(first: Summary, second: Summary) -> Summary:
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
        both["channels"] = list(map(add, first["channels"], second["channels"]))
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
    return cap_classes({class_id: max(1, round(count)) for class_id, count in counts.items()})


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


# What a manifest may hold. All that uses its statistics relies on these checks.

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
    for split, found in _require_object(statistics, "the statistics").items():
        for name, summary in _require_object(found, f"the statistics of split {split!r}").items():
            place = f"the statistics of {name!r} in split {split!r}"
            _check_summary(summary, place, ("records", "missing"))
            for channel in summary.get("channels", ()):
                _check_summary(channel, f"{place}, for a channel,", ())
            if summary["missing"] > summary["records"]:
                raise ValueError(f"{place} have more gaps than records")
            if "values" in summary and not summary.get("sampled"):
                raise ValueError(f"{place} have values, but from no record")
            if name in features and "max_shape" in summary and not _are_possible_shapes(features[name], summary):
                raise ValueError(f"{place} have shapes that the feature cannot have")


def _require_object(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place} are {reprlib.repr(value)}")
    return value


def _check_summary(summary: Any, place: str, required: tuple[str, ...]) -> None:
    for key, value in _require_object(summary, place).items():
        if key in _FORMS and not _FORMS[key](value):
            raise ValueError(f"{place} have {reprlib.repr(value)} for {key!r}")
        required += _NEEDS.get(key, ())
    for key in required:
        if key not in summary:
            raise ValueError(f"{place} lack {key!r}")


def _are_possible_shapes(feature: Feature, summary: Mapping[str, Any]) -> bool:
    least, most = summary["min_shape"], summary["max_shape"]
    return len(least) == len(most) == len(feature.shape) and all(map(operator.le, least, most))
