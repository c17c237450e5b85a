"""`shardwright.diff`: what changed between two datasets, two splits or two schemas."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from shardwright import storage
from shardwright.describe import summary as summaries
from shardwright.errors import listing
from shardwright.format import statistics
from shardwright.format.feature import Feature
from shardwright.format.manifest import NAME, Manifest
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics, Summary
from shardwright.storage.paths import Path
from shardwright.validation.report import JSON_VERSION

# A change is drift if it is this large, and also three standard errors beyond chance.
_MEAN_SHIFT, _SPREAD_RATIO, _SHARE_SHIFT, _CLASS_DISTANCE, _SIGMAS = 0.25, 1.5, 0.05, 0.1, 3


@dataclass(frozen=True)
class Change:
    """`kind` is "added", "removed", "retyped" or "drift". It `breaks` a reader written for the old data."""

    kind: str
    feature: str
    message: str
    breaks: bool = False


@dataclass(frozen=True)
class Difference:
    changes: tuple[Change, ...]

    @property
    def compatible(self) -> bool:
        """Whether a reader of the old dataset can read the new one."""
        return not any(change.breaks for change in self.changes)

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, "compatible": self.compatible, "changes": list(map(asdict, self.changes))}

    def __str__(self) -> str:
        lines = [f"{c.kind:<8} {c.feature}: {c.message}{' (breaks readers)' * c.breaks}" for c in self.changes]
        verdict = f"A reader of the old {'can' if self.compatible else 'cannot'} read the new."
        return "\n".join([*(lines or ["No difference in the schema, and no drift."]), verdict])


def diff(old: Schema | Path, new: Schema | Path) -> Difference:
    """Compare two of: a dataset, one split of it as "DATASET:SPLIT", a schema file, a `Schema`."""
    (before, old_found), (after, new_found) = _side(old), _side(new)
    changes = [
        Change("removed", name, feature.describe(), True) for name, feature in before.items() if name not in after
    ]
    changes += [Change("added", name, feature.describe()) for name, feature in after.items() if name not in before]
    for name in filter(after.__contains__, before):
        changes += [Change("retyped", name, *found) for found in _retyped(before[name], after[name])]
        if name in old_found and name in new_found:
            changes += [
                Change("drift", name, text)
                for text in _drift(before[name], old_found[name], after[name], new_found[name])
            ]
    return Difference(tuple(changes))


def _side(given: Schema | Path) -> tuple[Schema, Statistics]:
    if isinstance(given, Schema):
        return given, {}
    url, split = storage.locate(given), None
    with storage.explained():
        if storage.is_file(url):
            if os.path.basename(url) != NAME:
                return Schema.load(given), {}
            url = os.path.dirname(url)
        elif ":" in os.path.basename(url) and not storage.is_folder(url):
            url, _, split = url.rpartition(":")
        manifest = Manifest.load(storage.locate(url))
    if split is None:
        return manifest.schema, summaries.merged(manifest, None)
    return manifest.schema_of(manifest.split_named(split)), summaries.merged(manifest, split)


def _retyped(old: Feature, new: Feature) -> Iterator[tuple[str, bool]]:
    if (old.dtype, old.shape, old.kind) != (new.dtype, new.shape, new.kind):
        fits = len(old.shape) == len(new.shape) and all(
            a in (None, b) for a, b in zip(old.shape, new.shape, strict=True)
        )
        yield f"{old.describe()} is now {new.describe()}", old.dtype != new.dtype or not fits
    if old.encoding != new.encoding and old.dtype == new.dtype:
        yield f"it was stored as {old.encoding}, and is now stored as {new.encoding}", True
    elif old.stored_shape and not new.stored_shape:
        yield "its shape is no longer stored", True
    if old.optional != new.optional:
        yield "it can now be missing" if new.optional else "it is no longer missing anywhere", new.optional
    if old.classes and new.classes and old.classes != new.classes:
        if added := [name for name in new.classes if name not in set(old.classes)]:
            yield f"it has the new classes {listing(added)}", True
        if old.classes[: len(new.classes)] != new.classes[: len(old.classes)]:
            yield "class ids now stand for other classes", True
        elif not added:
            yield f"it no longer has the classes {listing(old.classes[len(new.classes) :])}", False
    if (
        old.variable_axes
        and old.shape == new.shape
        and old.max_shape
        and new.max_shape
        and old.max_shape != new.max_shape
    ):
        yield f"its largest shape went from {list(old.max_shape)} to {list(new.max_shape)}", False


def _drift(old: Feature, before: Summary, new: Feature, after: Summary) -> Iterator[str]:
    shares = [found["missing"] / max(1, found["records"]) for found in (before, after)]
    chance = math.sqrt(
        sum(p * (1 - p) / max(1, found["records"]) for p, found in zip(shares, (before, after), strict=True))
    )
    if abs(shares[0] - shares[1]) > max(_SHARE_SHIFT, _SIGMAS * chance):
        yield f"missing values went from {shares[0]:.1%} to {shares[1]:.1%}"
    if (bad := after.get("nan", 0) + after.get("inf", 0)) and not (before.get("nan") or before.get("inf")):
        yield f"it now has {bad:,} NaN or infinite values"
    if not before.get("sampled") or not after.get("sampled"):
        return
    noise = math.sqrt(1 / before["sampled"] + 1 / after["sampled"])  # An array's values are not independent.
    was, now = summaries.class_counts(old, before), summaries.class_counts(new, after)
    if was and now:
        shifts = {
            name: now.get(name, 0) / sum(now.values()) - was.get(name, 0) / sum(was.values()) for name in was | now
        }
        most = max(shifts, key=lambda name: abs(shifts[name]))
        distance = sum(map(abs, shifts.values())) / 2
        if distance > max(_CLASS_DISTANCE, (math.sqrt(len(shifts)) + _SIGMAS) * noise * 0.4):
            yield (
                f"{distance:.0%} of the class balance has moved; most of all {most}, by "
                f"{100 * shifts[most]:+.1f} points"
            )
        return
    spreads = [statistics.deviation(found) for found in (before, after)]
    if spreads[0] is None or spreads[1] is None or before["mean"] is None or after["mean"] is None:
        return
    low, high = sorted((spreads[0], spreads[1]))
    if abs(after["mean"] - before["mean"]) > max(high * max(_MEAN_SHIFT, _SIGMAS * noise), 1e-9 * abs(before["mean"])):
        yield f"the mean went from {summaries.number(before['mean'])} to {summaries.number(after['mean'])}"
    if high > low * max(_SPREAD_RATIO, 1 + _SIGMAS * noise) + 1e-9 * abs(before["mean"]):
        yield f"the deviation went from {summaries.number(spreads[0])} to {summaries.number(spreads[1])}"
