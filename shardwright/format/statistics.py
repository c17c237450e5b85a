"""Statistics of features, as JSON objects that merge (docs/format.md lists their keys)."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from shardwright.format.feature import Feature

_MOST_CLASSES = 10_000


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
            merged[name] = _pair(merged.get(name, {}), summary)
    return merged


def _pair(first: Summary, second: Summary) -> Summary:
    both = first | second
    for count in ("records", "missing", "sampled", "values", "nan", "inf"):
        if count in first and count in second:
            both[count] = first[count] + second[count]
    if "min_shape" in first and "min_shape" in second:
        both["min_shape"] = list(map(min, first["min_shape"], second["min_shape"]))
        both["max_shape"] = list(map(max, first["max_shape"], second["max_shape"]))
    if "min_bytes" in first and "min_bytes" in second:
        both["min_bytes"] = min(first["min_bytes"], second["min_bytes"])
        both["max_bytes"] = max(first["max_bytes"], second["max_bytes"])
    if "values" in first and "values" in second:
        both["min"] = min(first["min"], second["min"])
        both["max"] = max(first["max"], second["max"])
        both["mean"], both["m2"] = _moments(first, second)
    if "channels" in first and "channels" in second:
        both["channels"] = list(map(_pair, first["channels"], second["channels"]))
    if "classes" in first and "classes" in second:
        both["classes"] = _class_counts(first, second)
    return both


def _moments(first: Summary, second: Summary) -> tuple[float | None, float | None]:
    """The mean and the `m2` of two parts together, by Chan's formula."""
    if first["mean"] is None or second["mean"] is None:
        return None, None
    gap = second["mean"] - first["mean"]
    share = second["values"] / (first["values"] + second["values"])
    mean = finite_or_none(first["mean"] + gap * share)
    if first["m2"] is None or second["m2"] is None:
        return mean, None
    return mean, finite_or_none(first["m2"] + second["m2"] + gap * gap * share * first["values"])


def _class_counts(first: Summary, second: Summary) -> dict[str, int] | None:
    if first["classes"] is None or second["classes"] is None:
        return None
    return capped(Counter(first["classes"]) + Counter(second["classes"]))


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
