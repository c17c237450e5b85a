"""Statistics of features, as JSON objects that merge (docs/format.md lists their keys)."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from shardwright.format.feature import Feature

Summary: TypeAlias = dict[str, Any]
Statistics: TypeAlias = dict[str, Summary]

_MOST_CLASSES = 10_000
_SUMS = ("records", "missing", "sampled", "nan", "inf")


def capped(classes: dict[str, int]) -> dict[str, int] | None:
    return dict(sorted(classes.items(), key=lambda item: int(item[0]))) if len(classes) <= _MOST_CLASSES else None


def finite_or_none(number: float) -> float | None:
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
            both[key] = None if a is None or b is None else capped(Counter(a) + Counter(b))
    if "values" in first and "values" in second:
        both["mean"] = both["m2"] = None
        if first["mean"] is not None and second["mean"] is not None:
            gap, share = second["mean"] - first["mean"], second["values"] / both["values"]
            both["mean"] = finite_or_none(first["mean"] + gap * share)
            if first["m2"] is not None and second["m2"] is not None:
                both["m2"] = finite_or_none(first["m2"] + second["m2"] + gap * gap * share * first["values"])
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
