"""The datasets that a Reader is given: one, or a mix of several with their shares, under one schema.

Weights may change from a step on. What a batch looks like is then settled by the `opening`, the datasets of step 0.
A feature on which the datasets disagree is refused only when it is read. A time comes in batches as a whole number of
one unit, which is the finest that any of the datasets has.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import DataError, UsageError, context
from shardwright.format import statistics
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema
from shardwright.format.shards import require_distinct, require_whole
from shardwright.format.statistics import Statistics
from shardwright.questions import Answer
from shardwright.readers.order.selection import (
    Selection,
    Span,
    join_statistics,
    require_fair,
    require_held_out,
    select,
)
from shardwright.readers.order.steps import Stage, is_whole_number
from shardwright.readers.order.versions import Pins, Read
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import EXPECTATIONS, Feature
from shardwright.storage.paths import Path

_NOT_A_TIME = np.iinfo(np.int64).min
_WORDS = {
    "Y": "years",
    "M": "months",
    "W": "weeks",
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
# What may differ between the datasets of a mix, or is compared by a rule of its own.
_UNCOMPARED = ("shape", "max_shape", "classes", "optional", "provenance", *EXPECTATIONS)
_WEIGHED_RECORDS = 1e12  # Statistics round their weights, so a mix's are scaled to stand for this many records.
_LAST_STAGE = 10**12  # The positions of later steps might not fit an int64.
_UNEVEN = ("Y", "M")  # These are no whole number of days.


@dataclass(frozen=True)
class Ingredient:
    """The selected records of one dataset, and their share of a mix at step 0."""

    root: str
    manifest: Manifest
    selection: Selection
    share: float


@dataclass(frozen=True)
class Mix:
    """One or more ingredients. Their records are numbered from 0, ingredient after ingredient.

    They are sorted by the step at which they join, so one that joins later changes the numbers of no earlier one.

    Attributes:
        schema: Every feature of any ingredient, wide enough for all of them where they agree.
        disagreements: For each feature on which they do not, how. The others can still be read.
        later: The stages after the first, with a share for each ingredient.
    """

    ingredients: Sequence[Ingredient]
    schema: Schema
    disagreements: Mapping[str, str]
    later: Sequence[Stage] = ()

    @classmethod
    def load(cls, path: Path | Mapping[Any, Any], split: str | None, pins: Pins) -> "Mix":
        if not isinstance(path, Mapping):
            only = _load_ingredient(storage.locate(path), split, 1.0, pins)
            return cls([only], only.selection.schema, {})
        roots, (first, *later) = _parse_stages(path)
        ingredients = []
        for root, share in zip(roots, first.weights, strict=True):
            with context(f"In the mix, {storage.shown(root)}"):
                ingredients.append(_load_ingredient(root, split, share, pins))
        return cls(ingredients, *_join_schemas(ingredients), later)

    @functools.cached_property
    def opening(self) -> "Mix":
        """The datasets of step 0, as a fixed mix."""
        if not self.later:
            return self
        ingredients = [ingredient for ingredient in self.ingredients if ingredient.share]
        return Mix(ingredients, *_join_schemas(ingredients))

    @property
    def reads(self) -> list[Read]:
        return [(each.root, each.manifest, each.selection) for each in self.ingredients]

    @property
    def spans(self) -> list[Span]:
        return [span for ingredient in self.ingredients for span in ingredient.selection.spans]

    @property
    def statistics(self) -> Statistics:
        """Those of the splits that are read."""
        return self._weigh([ingredient.selection.statistics for ingredient in self.ingredients])

    @property
    def split_statistics(self) -> dict[str, Statistics]:
        """Those of each split that all the datasets have, whether it is read or not."""
        by_dataset = [ingredient.manifest.statistics for ingredient in self.ingredients]
        splits = [split for split in by_dataset[0] if all(split in found for found in by_dataset)]
        return {split: self._weigh([found[split] for found in by_dataset]) for split in splits}

    def _weigh(self, parts: Sequence[Statistics]) -> Statistics:
        """From a part for each ingredient. Extremes cover them all, and means and deviations go by the shares."""
        if len(parts) == 1:
            return parts[0]
        return join_statistics(
            {
                name: statistics.scale_weights(
                    summary, ingredient.share * _WEIGHED_RECORDS / (summary.get("records") or 1)
                )
                for name, summary in part.items()
                if name not in self.disagreements
            }
            for ingredient, part in zip(self.ingredients, parts, strict=True)
        )

    def require_sound_shards(self) -> None:
        for ingredient in self.ingredients:
            shards = [span.shard for span in ingredient.selection.spans]
            require_whole(ingredient.root, shards)
            require_distinct(ingredient.root, shards, ingredient.manifest.shards)

    def time_factors(self, names: Iterable[str]) -> dict[str, list[int]]:
        """For each time whose unit differs, how many of the mix's unit are one of each ingredient's."""
        factors = {}
        for name in names:
            own = [each.selection.schema[name].dtype for each in self.ingredients]
            if len(set(own)) > 1:
                factors[name] = [_unit_factor(dtype, self.schema[name].dtype) for dtype in own]
        return factors

    def require_fair_slices(self, targets: Sequence[str], *, training: bool) -> None:
        for each in self.ingredients:
            literal = Answer("just those records are meant", {"indices": range(each.selection.records)})
            require_fair(
                each.root, each.manifest, each.selection, targets, [literal] if len(self.ingredients) == 1 else []
            )
            if not training:
                require_held_out(each.root, each.manifest, each.selection, [literal])

    def agreed_schema(self) -> Schema:
        if len(self.disagreements) == len(self.schema):
            self.require_agreement(self.schema)
        return Schema({name: feature for name, feature in self.schema.items() if name not in self.disagreements})

    def require_agreement(self, names: Iterable[str]) -> None:
        lines = [f"  {name}: {self.disagreements[name]}" for name in names if name in self.disagreements]
        if lines:
            advice = "Convert them with one schema=, or read only the features that agree with features=[...]."
            raise DataError("\n".join(["The datasets of the mix disagree:", *lines, advice]))


def _load_ingredient(root: str, split: str | None, share: float, pins: Pins) -> Ingredient:
    manifest = pins.load(root)
    selection = select(root, manifest, split)
    if not selection.records:
        raise DataError(f"Split {selection.name!r} of {storage.shown(root)} has no records.")
    return Ingredient(root, manifest, selection, share)


def _parse_stages(mix: Mapping[Any, Any]) -> tuple[list[str], list[Stage]]:
    """Each dataset that ever has weight, and the stages with each one's share of all the weight."""
    changes = {path: _parse_weights(path, weights) for path, weights in mix.items()}
    joins = {path: min(step for step in own if own[step]) for path, own in changes.items() if any(own.values())}
    paths = sorted(joins, key=joins.__getitem__)
    stages: list[Stage] = []
    weights = [0.0] * len(paths)
    for step in sorted({0}.union(*(changes[path] for path in paths))):
        weights = [changes[path].get(step, weight) for path, weight in zip(paths, weights, strict=True)]
        total = math.fsum(weights)
        if not total:
            when = f" from step {step} on" if any(own.keys() - {0} for own in changes.values()) else ""
            raise UsageError(f"A mix needs a dataset with a weight above 0{when}, as in {{'a/': 0.7, 'b/': 0.3}}.")
        shares = [weight / total for weight in weights]
        if not stages or shares != stages[-1].weights:
            stages.append(Stage(step, shares))
    return list(map(storage.locate, paths)), stages


def _parse_weights(path: Any, weights: Any) -> dict[int, float]:
    """A dataset's weight from each step on. A plain number holds from step 0."""
    by_step = weights if isinstance(weights, Mapping) else {0: weights}
    for step, weight in by_step.items():
        if not is_whole_number(step) or not 0 <= step <= _LAST_STAGE:
            raise UsageError(
                f"The weights of {storage.shown(str(path))} in a mix go by step, a whole number from 0 to 10^12, as in "
                f"{{0: 0.8, 5000: 0.2}}. {step!r} is none."
            )
        if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise UsageError(
                f"The weight of {storage.shown(str(path))} in a mix must be a number from 0 up, not {weight!r}."
            )
    return {int(step): float(weight) for step, weight in by_step.items()}


def _join_schemas(ingredients: Sequence[Ingredient]) -> tuple[Schema, dict[str, str]]:
    features: dict[str, Feature] = {}
    disagreements = {}
    for name in dict.fromkeys(name for ingredient in ingredients for name in ingredient.selection.schema):
        found = [(storage.shown(each.root), each.selection.schema.get(name)) for each in ingredients]
        if unit := _shared_time_unit(name, ingredients):
            found = [(place, feature and replace(feature, dtype=unit)) for place, feature in found]
        present = [(place, feature) for place, feature in found if feature is not None]
        # Whatever agrees with the longest list of classes agrees with all the others.
        home, features[name] = max(present, key=lambda pair: len(pair[1].classes or ()))
        for place, feature in found:
            if feature is None:
                disagreements[name] = f"it is in {home}, and not in {place}"
            elif difference := _difference(features[name], feature):
                disagreements[name] = f"{difference[0]} in {home}, and {difference[1]} in {place}"
        if name not in disagreements:
            features[name] = _widen(features[name], [feature for _, feature in present])
    return Schema(features), disagreements


def _shared_time_unit(name: str, ingredients: Sequence[Ingredient]) -> str | None:
    """The finest dtype that a time has in any dataset, if it holds the times of all."""
    own = [each.selection.schema[name].dtype for each in ingredients if name in each.selection.schema]
    unit = _finest_unit(own)
    if unit is None or len(own) < len(ingredients):
        return None
    for dtype, each in zip(own, ingredients, strict=True):
        summary = each.selection.statistics.get(name, {})
        extremes = np.array([summary[key] for key in ("min", "max") if key in summary], dtype)
        if (extremes.astype(unit).astype(dtype) != extremes).any():
            return None
    return unit


def _difference(ours: Feature, theirs: Feature) -> tuple[str, str] | None:
    """The first thing that keeps two features from being read as one, as each has it."""
    are_image_files = ours.encoding == theirs.encoding == "image"
    shapes_agree = ours.shape[-1] == theirs.shape[-1] if are_image_files else ours.shape == theirs.shape
    if ours.dtype != theirs.dtype or ours.kind != theirs.kind or not shapes_agree:
        return f"it is {ours.describe()}", theirs.describe()
    for class_id, (our_name, their_name) in enumerate(zip(ours.classes or (), theirs.classes or (), strict=False)):
        if our_name != their_name:
            return f"class {class_id} is {our_name!r}", repr(their_name)
    for name in (each.name for each in fields(Feature)):
        our_value, their_value = getattr(ours, name), getattr(theirs, name)
        if name not in _UNCOMPARED and our_value != their_value:
            return f"its {name} is {our_value!r}", repr(their_value)
    return None


def _widen(model: Feature, features: Sequence[Feature]) -> Feature:
    """`model`, with room for the values of all `features`, and only the expectations that they all have."""
    shape = tuple(
        sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f.shape for f in features), strict=True)
    )
    largest = [feature.max_shape for feature in features if feature.max_shape is not None]
    max_shape = tuple(map(max, zip(*largest, strict=True))) if len(largest) == len(features) else None
    unshared = {
        field.name: field.default
        for field in fields(Feature)
        if field.name in EXPECTATIONS and len({getattr(feature, field.name) for feature in features}) > 1
    }
    changes: dict[str, Any] = {"optional": any(feature.optional for feature in features), **unshared}
    return replace(model, shape=shape, max_shape=max_shape, **changes)


def units_of(feature: Feature) -> str | None:
    """What a feature's numbers count in a batch, in the words of the CF conventions."""
    if not dtypes.is_time(feature.dtype):
        return feature.units
    word = _WORDS[np.datetime_data(feature.dtype)[0]]
    return f"{word} since 1970-01-01" if feature.dtype.startswith("datetime") else word


def _finest_unit(names: Sequence[str]) -> str | None:
    """The dtype of which one unit of each of some dtypes is a whole number, if they are times of one sort."""
    if not all(map(dtypes.is_time, names)) or len(set(map(dtypes.family, names))) > 1:
        return None
    if len({np.datetime_data(name)[0] in _UNEVEN for name in names}) > 1:
        return None
    return np.result_type(*names).name


def _unit_factor(own: str, finer: str) -> int:
    """How many units of the finer dtype are one of the other."""
    return int(np.ones((), own).astype(finer).astype(np.int64))


@dataclass(frozen=True)
class TimeScales:
    """`factors` has, for each time that needs it, a factor for each seat of the deal: that of the seat's dataset."""

    factors: Mapping[str, Array] = field(default_factory=dict)

    def applied(self, values: Mapping[str, Any], positions: Any, library: Any = np) -> dict[str, Any]:
        """A record at one position, or a batch at several, in the mix's units. `library` is NumPy, or one like it."""
        scaled = dict(values)
        for name in self.factors.keys() & values.keys():
            table, value = self.factors[name], values[name]
            factors = library.take(table, positions % len(table))
            by_row = factors[(..., *[None] * (len(value.shape) - len(factors.shape)))]
            scaled[name] = library.where(library.equal(value, _NOT_A_TIME), value, value * by_row)
        return scaled
