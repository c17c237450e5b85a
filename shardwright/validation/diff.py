"""`shardwright.diff`: what changed between two datasets, two splits or two schemas. No shard is read.

A change of values is drift if it is large enough to matter, and also some standard errors beyond chance. So a small
split is not said to drift from a large one of the same data.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from shardwright import storage
from shardwright.describe import summary
from shardwright.describe.summary import class_counts, number
from shardwright.errors import listing
from shardwright.format import statistics
from shardwright.format.manifest import NAME
from shardwright.format.schema import Schema, fit_schema, is_loose
from shardwright.format.statistics import Statistics, Summary
from shardwright.format.versions import Address
from shardwright.schema.feature import Feature
from shardwright.storage.paths import Path
from shardwright.validation.report import JSON_VERSION

_STANDARD_ERRORS = 3
_MEAN_SHIFT = 0.25  # In deviations.
_DEVIATION_RATIO = 1.5
_GAP_SHIFT = 0.05
_CLASS_DISTANCE = 0.1
_DISTANCE_PER_ERROR = 0.4  # Half the mean size of a standard normal value: a distance is half a sum of such errors.
_ROUNDING = 1e-9  # The share of a mean by which two sums of the same values may differ.


@dataclass(frozen=True)
class Change:
    """`kind` is "added", "removed", "retyped" or "drift". It `breaks` a reader written for the old data."""

    kind: str
    feature: str
    message: str
    breaks: bool = False


@dataclass(frozen=True)
class Difference:
    """What `diff` found."""

    changes: tuple[Change, ...]

    @property
    def compatible(self) -> bool:
        """Whether a reader of the old dataset can read the new one."""
        return not any(change.breaks for change in self.changes)

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, "compatible": self.compatible, "changes": list(map(asdict, self.changes))}

    def __str__(self) -> str:
        lines = [_line(change) for change in self.changes] or ["No difference in the schema, and no drift."]
        verb = "can" if self.compatible else "cannot"
        return "\n".join([*lines, f"A reader of the old {verb} read the new."])


def _line(change: Change) -> str:
    line = f"{change.kind:<8} {change.feature}: {change.message}"
    if change.breaks:
        line += " (breaks readers)"
    return line


@dataclass(frozen=True)
class _Side:
    """One of the two things that are compared. A schema alone has no statistics."""

    schema: Schema
    statistics: Statistics


def diff(old: Schema | Path, new: Schema | Path) -> Difference:
    """Compare two of: a dataset, one split of it as "DATASET:SPLIT", a schema file, a `Schema`.

    "DATASET@3" and "DATASET@3:SPLIT" name a version.

    A change of `columns`, `axes`, `units` or `swap` breaks readers too, since the numbers then mean something else.
    Values have drifted if their change is beyond chance, and the mean moves by a quarter of a deviation, the deviation
    by half, the share of gaps by 5 points, or a tenth of the class balance.

    >>> print(sw.diff(sw.Schema({"age": sw.Feature("int8")}), sw.Schema({"age": sw.Feature("float32")})))
    retyped  age: int8 is now float32 (breaks readers)
    A reader of the old cannot read the new.

    Returns:
        A summary to print. It is `compatible` if a reader of `old` can read `new`. Each of its `changes` has a
            `feature`, a `message` and a `kind`: "added", "removed", "retyped" or "drift".
    """
    before, after = _load_side(old), _load_side(new)
    if not (is_loose(before.schema) and is_loose(after.schema)):
        before, after = (
            replace(before, schema=fit_schema(before.schema, after.schema)),
            replace(after, schema=fit_schema(after.schema, before.schema)),
        )
    return Difference(tuple(_changes(before, after)))


def _load_side(given: Schema | Path) -> _Side:
    if isinstance(given, Schema):
        return _Side(given, {})
    url = storage.locate(given)
    with storage.explain_errors():
        if storage.is_file(url) and os.path.basename(url) != NAME:
            return _Side(Schema.load(given), {})
        address = Address.parse(url)
        manifest, split = address.load(), address.split
    if split is None:
        return _Side(manifest.schema, summary.split_statistics(manifest, None))
    return _Side(manifest.schema_of(manifest.split_named(split)), summary.split_statistics(manifest, split))


def _changes(old: _Side, new: _Side) -> Iterator[Change]:
    for name, feature in old.schema.items():
        if name not in new.schema and not new.schema.partial:
            yield Change("removed", name, feature.describe(), breaks=True)
    for name, feature in new.schema.items():
        if name not in old.schema and not old.schema.partial:
            yield Change("added", name, feature.describe())
    for name, before in old.schema.items():
        if name not in new.schema:
            continue
        after = new.schema[name]
        yield from _compare_types(name, before, after)
        if name in old.statistics and name in new.statistics:
            for message in _find_drift(before, old.statistics[name], after, new.statistics[name]):
                yield Change("drift", name, message)


def _compare_types(name: str, old: Feature, new: Feature) -> Iterator[Change]:
    if (old.dtype, old.shape, old.kind) != (new.dtype, new.shape, new.kind):
        breaks = (old.dtype, old.traits.holds_json) != (new.dtype, new.traits.holds_json) or not _admits(
            old.shape, new.shape
        )
        yield Change("retyped", name, f"{old.describe()} is now {new.describe()}", breaks)
    if old.encoding != new.encoding and old.dtype == new.dtype:
        message = f"it was stored as {old.encoding}, and is now stored as {new.encoding}"
        yield Change("retyped", name, message, breaks=True)
    elif (old.stored_as, old.stored_ids) != (new.stored_as, new.stored_ids):
        yield Change("retyped", name, "the records hold it under another name, or with other ids", breaks=True)
    elif old.stored_shape and not new.stored_shape:
        yield Change("retyped", name, "its shape is no longer stored", breaks=True)
    if new.optional and not old.optional:
        yield Change("retyped", name, "it can now be missing", breaks=True)
    if old.optional and not new.optional:
        yield Change("retyped", name, "it is no longer missing anywhere")
    if old.classes and new.classes and old.classes != new.classes:
        yield from _other_classes(name, old.classes, new.classes)
    yield from _other_meaning(name, old, new)
    varies_alike = old.variable_axes and old.shape == new.shape
    if varies_alike and old.max_shape and new.max_shape and old.max_shape != new.max_shape:
        yield Change("retyped", name, f"its largest shape went from {list(old.max_shape)} to {list(new.max_shape)}")


def _other_meaning(name: str, old: Feature, new: Feature) -> Iterator[Change]:
    """Numbers that mean something else break a reader, though it parses them. What only one side says does not."""
    for key in ("columns", "axes", "units", "swap"):
        before, after = getattr(old, key), getattr(new, key)
        if before != after:
            message = f"its {key} went from {_meaning_text(before)} to {_meaning_text(after)}"
            yield Change("retyped", name, message, breaks=before is not None and after is not None)
    if old.groups != new.groups:
        yield Change("retyped", name, f"it {'now' if new.groups else 'no longer'} groups the records")


def _meaning_text(meaning: str | Sequence[Any] | None) -> str:
    if meaning is None:
        return "none"
    return repr(meaning) if isinstance(meaning, str) else f"[{listing(list(map(repr, meaning)))}]"


def _admits(old: Sequence[int | None], new: Sequence[int | None]) -> bool:
    """Whether every value of the new shape also has the old one."""
    return len(old) == len(new) and all(was in (None, size) for was, size in zip(old, new, strict=True))


def _other_classes(name: str, old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    known = set(old)
    added = [label for label in new if label not in known]
    if added:
        yield Change("retyped", name, f"it has the new classes {listing(added)}", breaks=True)
    if old[: len(new)] != new[: len(old)]:
        yield Change("retyped", name, "class ids now stand for other classes", breaks=True)
    elif not added:
        yield Change("retyped", name, f"it no longer has the classes {listing(old[len(new) :])}")


def _find_drift(old: Feature, before: Summary, new: Feature, after: Summary) -> Iterator[str]:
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
