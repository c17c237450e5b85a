"""One schema for the records of several datasets, or an error that tells how theirs disagree."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardwright import limits
from shardwright.converters.source import Context
from shardwright.errors import DataError, Placeholder, listing, option
from shardwright.schema import dtypes
from shardwright.schema.feature import EXPECTATIONS, Feature

_LINES_SHOWN = 10


def merge_features(
    datasets: Mapping[str, Mapping[str, Feature]], context: Context, notes: list[str]
) -> dict[str, Feature]:
    """`datasets` holds the features of each, by the name that messages give it."""
    merged, lines, disputed = {}, [], []
    for name in dict.fromkeys(name for features in datasets.values() for name in features):
        having = {dataset: features[name] for dataset, features in datasets.items() if name in features}
        lacking = [dataset for dataset in datasets if dataset not in having]
        alike = _retype_as_wanted(name, list(having.values()), context)
        may_lack = any(feature.optional for feature in (*alike, context.declared.get(name, alike[0])))
        advice = _advise(name, alike)
        if advice is None and (may_lack or not lacking):
            merged[name] = _merge(name, alike, bool(lacking), notes)
            continue
        found = [f"{_describe(feature)} in {dataset}" for dataset, feature in having.items()]
        if lacking:
            found.append(f"absent from {listing(lacking, 3)}")
        lines.append(f"  {name}: {listing(found, 4)}. {advice or ''}".rstrip())
        disputed.append(name)
    if disputed:
        raise _disagreement(lines, list(merged))
    return merged


def _disagreement(lines: list[str], agreed: list[str]) -> DataError:
    shown = lines[:_LINES_SHOWN]
    if len(lines) > len(shown):
        shown.append(f"  ... and {len(lines) - len(shown):,} more.")
    if 0 < len(agreed) <= _LINES_SHOWN:
        shown.append(f"To merge only the other features, pass {option('features', agreed)}.")
    elif agreed:
        shown.append(f"To merge only the other features, choose them with {option('features')}.")
    return DataError("\n".join(["The datasets' features disagree:", *shown]))


def _describe(feature: Feature) -> str:
    if feature.is_image and feature.encoding == "raw":
        return f"raw {feature.describe()}"
    return feature.describe()


def _retype_as_wanted(name: str, features: list[Feature], context: Context) -> list[Feature]:
    """A cast or a schema settles a difference of dtypes, and a schema one of sizes."""
    dtype, declared = context.wanted_dtype(name), context.declared.get(name)
    found = {feature.dtype for feature in features}
    if dtype is None and set(map(dtypes.family, found)) in ({"datetime64"}, {"timedelta64"}):
        dtype = functools.reduce(dtypes.promote, found)  # The finest unit.
    if dtype is not None and len(found) > 1:
        features = [feature.retyped(dtype=dtype) for feature in features]
    shapes = {feature.shape for feature in features}
    if declared is not None and len(shapes) > 1 and all(len(shape) == len(declared.shape) for shape in shapes):
        features = [feature.retyped(shape=declared.shape, max_shape=None) for feature in features]
    return features


def _advise(name: str, features: Sequence[Feature]) -> str | None:
    """None if the features can be one. If not, a sentence on how they could, which is empty where there is no way."""
    first = features[0]
    if len({(feature.kind, feature.channels_first, len(feature.shape)) for feature in features}) > 1:
        return ""
    found = list(dict.fromkeys(feature.dtype for feature in features))
    if len(found) > 1:
        if not set(found) <= {*dtypes.INTEGERS, *dtypes.FLOATS}:
            return ""
        return f"Pass {option('cast', {name: functools.reduce(dtypes.promote, found)})} to make them one type."
    if first.is_image:
        channels = {feature.shape[2] or 0 for feature in features}
        if len(channels) > 1:
            return f"Pass {option('channels', max(channels))} to make them alike."
        if len({feature.encoding for feature in features}) > 1:
            return f"Pass {option('encoding', 'raw')} to make them alike."
        return None
    for sizes in zip(*(feature.shape for feature in features), strict=True):
        if None not in sizes and len(set(sizes)) > 1:
            return f"If the size may vary, say so in {option('schema', Placeholder('FILE'))}."
    return None


def _merge(name: str, features: Sequence[Feature], has_gaps: bool, notes: list[str]) -> Feature:
    """The first feature, loosened until it holds the values of all."""
    merged = first = features[0]
    axes = zip(*(feature.shape for feature in features), strict=True)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
    optional = has_gaps or any(feature.optional for feature in features)
    if (shape, optional) != (first.shape, first.optional):
        merged = merged.retyped(shape=shape, optional=optional, max_shape=None)
    if first.classes is not None:
        merged = _with_all_classes(name, merged, features, notes)
    unshared = [key for key in EXPECTATIONS if len({getattr(feature, key) for feature in features}) > 1]
    if unshared:
        notes.append(f"The datasets expect different things of {name}, so it has no {listing(unshared)}.")
        merged = replace(merged, **{key: getattr(Feature(merged.dtype), key) for key in unshared})
    return merged


def _with_all_classes(name: str, merged: Feature, features: Sequence[Feature], notes: list[str]) -> Feature:
    """The first dataset's classes keep their ids, and the others' get the next."""
    classes = tuple(dict.fromkeys(label for feature in features for label in feature.classes or ()))
    if len(classes) > limits.CLASSES:
        raise DataError(f"Feature {name!r} would have over {limits.CLASSES:,} classes, which is the limit.")
    if len({feature.classes for feature in features}) > 1:
        notes.append(f"The classes of {name} were matched by name. Those of the first dataset keep their ids.")
    if len(classes) - 1 > np.iinfo(merged.dtype).max:
        merged = merged.retyped(dtype="int64")
    return replace(merged, classes=classes)
