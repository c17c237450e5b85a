"""Whether a feature's values have changed between two datasets, by their statistics.

A change is drift if it is large enough to matter, and also some standard errors beyond chance. So a small split is not
said to drift from a large one of the same data.
"""

import math
from collections.abc import Iterator, Mapping

from shardwright.describe.summary import class_counts, number
from shardwright.format import statistics
from shardwright.format.feature import Feature
from shardwright.format.statistics import Summary

_STANDARD_ERRORS = 3
_MEAN_SHIFT = 0.25  # In deviations.
_DEVIATION_RATIO = 1.5
_GAP_SHIFT = 0.05
_CLASS_DISTANCE = 0.1
_DISTANCE_PER_ERROR = 0.4  # Half the mean size of a standard normal value: a distance is half a sum of such errors.
_ROUNDING = 1e-9  # The share of a mean by which two sums of the same values may differ.


def drift(old: Feature, before: Summary, new: Feature, after: Summary) -> Iterator[str]:
    """A phrase for each way in which the values have drifted."""
    yield from _gaps(before, after)
    if _not_finite(after) and not _not_finite(before):
        yield f"it now has {_not_finite(after):,} NaN or infinite values"
    if not before.get("sampled") or not after.get("sampled"):
        return
    # The standard error of a difference, in deviations. It counts records, as an array's values are not independent.
    error = math.sqrt(1 / before["sampled"] + 1 / after["sampled"])
    old_counts, new_counts = class_counts(old, before), class_counts(new, after)
    if old_counts and new_counts:
        yield from _balance(old_counts, new_counts, error)
    else:
        yield from _moments(before, after, error)


def _not_finite(summary: Summary) -> int:
    return int(summary.get("nan", 0) + summary.get("inf", 0))


def _gaps(before: Summary, after: Summary) -> Iterator[str]:
    old_records, new_records = max(1, before["records"]), max(1, after["records"])
    old, new = before["missing"] / old_records, after["missing"] / new_records
    error = math.sqrt(old * (1 - old) / old_records + new * (1 - new) / new_records)
    if abs(new - old) > max(_GAP_SHIFT, _STANDARD_ERRORS * error):
        yield f"missing values went from {old:.1%} to {new:.1%}"


def _balance(old: Mapping[str, int], new: Mapping[str, int], error: float) -> Iterator[str]:
    old_total, new_total = sum(old.values()), sum(new.values())
    shifts = {name: new.get(name, 0) / new_total - old.get(name, 0) / old_total for name in {**old, **new}}
    distance = sum(map(abs, shifts.values())) / 2  # The share of the records that would have to change their class.
    by_chance = (math.sqrt(len(shifts)) + _STANDARD_ERRORS) * error * _DISTANCE_PER_ERROR
    if distance > max(_CLASS_DISTANCE, by_chance):
        most = max(shifts, key=lambda name: abs(shifts[name]))
        yield f"{distance:.0%} of the class balance has moved; most of all {most}, by {100 * shifts[most]:+.1f} points"


def _moments(before: Summary, after: Summary, error: float) -> Iterator[str]:
    old, new = statistics.deviation(before), statistics.deviation(after)
    if old is None or new is None or before["mean"] is None or after["mean"] is None:
        return
    narrower, wider = sorted((old, new))
    rounding = _ROUNDING * abs(before["mean"])
    if abs(after["mean"] - before["mean"]) > max(wider * max(_MEAN_SHIFT, _STANDARD_ERRORS * error), rounding):
        yield f"the mean went from {number(before['mean'])} to {number(after['mean'])}"
    if wider > narrower * max(_DEVIATION_RATIO, 1 + _STANDARD_ERRORS * error) + rounding:
        yield f"the deviation went from {number(old)} to {number(new)}"
