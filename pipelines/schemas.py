"""Settle the schema of a conversion from the source, the user's wishes and the dataset that is added to."""

from collections.abc import Mapping
from dataclasses import replace

from shardwright.blocks.casting import can_cast
from shardwright.blocks.conform import Rules
from shardwright.converters.source import Survey
from shardwright.errors import DataError, UsageError, unknown
from shardwright.format import dtypes
from shardwright.format.feature import EXPECTATIONS, Feature
from shardwright.format.schema import Schema


def declared_features(wanted: Schema | None, stored: Schema | None) -> dict[str, Feature]:
    """The stored features bind. The user's schema may add expectations to them, or loosen a shape."""
    if wanted is None or stored is None:
        return dict(wanted or stored or {})
    _require_same_names(stored, wanted, "The schema does not match the dataset")
    features = {}
    for name, old in stored.items():
        new = wanted[name]
        loosens = len(new.shape) == len(old.shape) and all(
            a in (None, b) for a, b in zip(new.shape, old.shape, strict=True)
        )
        if (new.dtype, new.classes) != (old.dtype, old.classes) or not loosens or new.stored_shape != old.stored_shape:
            raise DataError(f"Feature {name!r} is stored as {old.describe()}, and the schema says {new.describe()}.")
        expectations = {key: getattr(new, key) for key in EXPECTATIONS}
        features[name] = replace(old, shape=new.shape, optional=old.optional or new.optional, **expectations)
    return features


def settle(
    survey: Survey, declared: Mapping[str, Feature], casts: Mapping[str, str], *, may_widen: bool
) -> tuple[Rules, list[str]]:
    """The rules for the write, and notes. With `may_widen`, new gaps and new image sizes are let in."""
    found = dict(survey.features)
    for name, dtype in casts.items():
        if name not in found:
            raise unknown("feature in --cast:", name, found)
        if name in declared and declared[name].dtype != dtype:
            raise UsageError(f"--cast makes {name!r} {dtype}, but it is declared or stored as {declared[name].dtype}.")
        if not can_cast(found[name].dtype, dtype):
            raise UsageError(f"Feature {name!r} is {found[name].dtype}, which cannot be cast to {dtype}.")
        unlabelled = {} if dtype in dtypes.INTEGERS or found[name].is_image else {"kind": "array", "classes": None}
        found[name] = found[name].retyped(dtype=dtype, **unlabelled)
    features, notes, source_classes = dict(declared or found), [], {}
    if declared:
        # A feature with no value at all in this source is just missing throughout.
        expected = {name: feature for name, feature in declared.items() if name in found or not feature.optional}
        _require_same_names(expected, found, "The source does not match the schema")
    for name in declared.keys() & found.keys():
        old, new = declared[name], found[name]
        if may_widen:
            features[name] = _widened(old, new)
        if new.classes is not None and old.classes is not None and new.classes != old.classes:
            source_classes[name] = new.classes
    for name, feature in declared.items():
        if features[name] != feature:
            gaps = ", with missing values" * features[name].optional
            notes.append(f"Feature {name} is now {features[name].describe()}{gaps}, to take these records in.")
    return Rules(Schema(features), frozenset(casts), dict(survey.recipes), source_classes), notes


def _widened(old: Feature, new: Feature) -> Feature:
    """Only changes under which the shards that exist still read the same."""
    if (
        new.optional
        and old.max_missing is None
        and replace(old, optional=True).needs_stored_shape <= bool(old.stored_shape)
    ):
        old = replace(old, optional=True)
    if old.encoding == "image" and new.is_image:
        sizes = tuple(a if a == b else None for a, b in zip(old.shape[:2], new.shape[:2], strict=True))
        old = replace(old, shape=(*sizes, old.shape[2]))
    return old


def _require_same_names(expected: Mapping[str, Feature], found: Mapping[str, Feature], title: str) -> None:
    lines = [
        f"  {name}: expected {feature.describe()}, found nothing"
        for name, feature in expected.items()
        if name not in found
    ]
    lines += [
        f"  {name}: expected nothing, found {feature.describe()}"
        for name, feature in found.items()
        if name not in expected
    ]
    if lines:
        raise DataError("\n".join([f"{title}:", *lines[:10], "Choose or rename features with --feature."]))
