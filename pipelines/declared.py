"""Settle the schema of a conversion from the source, the user's wishes and the dataset that is added to.

A feature is *found* by the survey, *stored* in the dataset that is added to, or *wanted* by the user's schema. What
is stored or wanted is *declared*, and binds: the source's values must fit it. A stored feature changes only in ways
under which its shards still read the same: it may come to have gaps, images of other sizes, or further classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.checks import can_cast
from shardwright.blocks.conform import Rules
from shardwright.blocks.labels import find_classes
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import (
    Mapper,
    Part,
    Survey,
    scan_spans,
)
from shardwright.errors import DataError, UsageError, listing, option, suggestion, unknown
from shardwright.format.schema import Schema, fit_schema
from shardwright.schema import dtypes
from shardwright.schema.feature import EXPECTATIONS, Feature

_LINES_SHOWN = 10


@dataclass(frozen=True)
class Declared:
    """The features that bind.

    Attributes:
        is_partial: Whether the source may have others beside them.
        fixed: Those that the user's schema names. The others may widen to take new records in.
    """

    features: dict[str, Feature]
    is_partial: bool
    fixed: frozenset[str]

    @classmethod
    def of(cls, wanted: Schema | None, stored: Schema | None) -> "Declared":
        fixed = frozenset(wanted or ())
        if stored is None:
            return cls(dict(wanted or {}), wanted is None or wanted.partial, fixed)
        if foreign := [name for name, feature in stored.items() if not feature.is_writable]:
            raise UsageError(
                f"Nothing can be added to this dataset, as it has {listing(foreign, 3)} in another writer's form. "
                "`shardwright convert dataset DATASET -o NEW` writes a copy that can be added to."
            )
        features = dict(stored)
        if wanted is not None:
            wanted = fit_schema(wanted, stored)
            expected = {name: stored[name] for name in stored if name in wanted or not wanted.partial}
            _require_same_names(expected, wanted, "The schema does not match the dataset")
            features |= {name: _apply_wishes(name, stored[name], wanted[name]) for name in wanted}
        return cls(features, False, fixed)


def _apply_wishes(name: str, stored: Feature, wanted: Feature) -> Feature:
    """A stored feature binds. The user's schema may add expectations to it, or loosen its shape."""
    loosens = len(wanted.shape) == len(stored.shape) and all(
        new in (None, old) for new, old in zip(wanted.shape, stored.shape, strict=True)
    )
    is_same = (wanted.dtype, wanted.classes, wanted.stored_shape) == (stored.dtype, stored.classes, stored.stored_shape)
    if not (is_same and loosens):
        raise DataError(f"Feature {name!r} is stored as {stored.describe()}, and the schema says {wanted.describe()}.")
    expectations = {key: getattr(wanted, key) for key in EXPECTATIONS}
    return replace(stored, shape=wanted.shape, optional=stored.optional or wanted.optional, **expectations)


def settle_schema(survey: Survey, declared: Declared, casts: Mapping[str, str], notes: list[str]) -> Rules:
    """The rules for the write. `notes` gains one for each feature that is widened."""
    found = _apply_casts(survey.features, casts, declared.features)
    # A feature with no value at all in this source is just missing throughout.
    expected = {name: feature for name, feature in declared.features.items() if name in found or not feature.optional}
    if declared.is_partial:
        for name in expected:
            if name not in found:
                raise DataError(f"The schema has {name!r}, and the source does not. {suggestion(name, found)}")
        features = found | declared.features
    else:
        _require_same_names(expected, found, "The source does not match the schema")
        features = dict(declared.features)

    source_classes = {}
    for name, old in declared.features.items():
        new = found.get(name)
        if new is None:
            continue
        if name not in declared.fixed and (wider := _widen(old, new)) != old:
            features[name] = wider
            gaps = ", with missing values" if wider.optional else ""
            notes.append(f"Feature {name} is now {wider.describe()}{gaps}, to take these records in.")
        if new.classes is not None and old.classes is not None and new.classes != old.classes:
            source_classes[name] = new.classes
    return Rules(Schema(features), frozenset(casts), dict(survey.recipes), source_classes)


def _apply_casts(
    surveyed: Mapping[str, Feature], casts: Mapping[str, str], declared: Mapping[str, Feature]
) -> dict[str, Feature]:
    found = dict(surveyed)
    for name, dtype in casts.items():
        if name not in found:
            raise unknown(f"feature in {option('cast')}", name, found)
        feature = found[name]
        if name in declared and declared[name].dtype != dtype:
            raise UsageError(
                f"{option('cast')} makes {name!r} {dtype}, but it is declared or stored as {declared[name].dtype}."
            )
        if not can_cast(feature.dtype, dtype):
            raise UsageError(f"Feature {name!r} is {feature.dtype}, which cannot be cast to {dtype}.")
        if feature.traits.names_classes and dtype not in dtypes.INTEGERS:
            feature = replace(feature, kind="array", classes=None)
        found[name] = feature.retyped(dtype=dtype)
    return found


def _widen(old: Feature, new: Feature) -> Feature:
    """Only changes under which the shards that exist still read the same."""
    if new.optional and old.max_missing is None:
        with_gaps = replace(old, optional=True)
        if old.stored_shape or not with_gaps.needs_stored_shape:
            old = with_gaps
    if old.encoding == "image" and new.is_image:
        sizes = tuple(a if a == b else None for a, b in zip(old.shape[:2], new.shape[:2], strict=True))
        old = replace(old, shape=(*sizes, old.shape[2]))
    return old


def _require_same_names(expected: Mapping[str, Feature], found: Mapping[str, Feature], title: str) -> None:
    lines = [f"  {name}: expected {expected[name].describe()}, found nothing" for name in expected if name not in found]
    lines += [f"  {name}: expected nothing, found {found[name].describe()}" for name in found if name not in expected]
    if lines:
        advice = f"Choose or rename features with {option('features')}."
        raise DataError("\n".join([f"{title}:", *lines[:_LINES_SHOWN], advice]))


def find_unknown_classes(survey: Survey, rules: Rules, scan: Mapper, decisions: Decisions) -> dict[str, list[str]]:
    """The names that some record has and its label lacks, by feature, in the order in which they get their ids."""
    unknown = {}
    for name, feature in rules.schema.items():
        found = survey.features.get(name)
        if not feature.classes or found is None:
            continue
        known = set(feature.classes)
        if found.dtype == "text" or not known.issuperset(found.classes or ()):
            parts = [survey.part(rows) for rows in scan_spans(survey.count)]
            used = set[str]().union(
                *scan(f"Reading {name}", partial(_find_used_classes, name=name, classes=found.classes), parts)
            )
            classes = find_classes(used, feature.classes, has_gaps=not feature.shape)
            for change in classes.changes(name):
                decisions.take(change, changes_data=True)
            if classes.new:
                own = [label for label in found.classes or () if label in classes.new]
                unknown[name] = list(dict.fromkeys([*own, *classes.new]))
    return unknown


def _find_used_classes(part: Part, name: str, classes: tuple[str, ...] | None) -> set[str]:
    """A label's blocks hold its names, or ids into `classes`."""
    used: set[str] = set()
    for block in part.blocks([name]):
        column = block.columns.get(name)
        if column is not None and column.dtype == "text":
            used.update(pc.unique(column.values).to_pylist())
        elif column is not None and column.dtype in dtypes.INTEGERS and classes:
            used.update(classes[index] for index in np.unique(column.values).tolist() if 0 <= index < len(classes))
    return used


def add_classes(rules: Rules, unknown: dict[str, list[str]], notes: list[str]) -> Rules:
    features = dict(rules.schema)
    for name, new in unknown.items():
        classes = (*(features[name].classes or ()), *new)
        if len(classes) > limits.CLASSES:
            raise DataError(f"Feature {name!r} would have over {limits.CLASSES:,} classes, which is the limit.")
        features[name] = replace(features[name], classes=classes)
        notes.append(f"Feature {name} has new classes, with ids from {len(classes) - len(new)}: {listing(new)}.")
    return replace(rules, schema=Schema(features))


def refuse_classes(unknown: dict[str, list[str]]) -> DataError:
    lines = [
        f"Feature {name!r} has classes that the dataset lacks: {listing([repr(label) for label in new])}."
        for name, new in unknown.items()
    ]
    return DataError("\n".join([*lines, f"Pass {option('new_classes', True)} to give them the next ids."]))
