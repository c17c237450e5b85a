"""The features that all segments have in common."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.blocks.inference import Observation
from shardwright.converters.hdf5.anndata import CategoryField
from shardwright.converters.hdf5.parts import Run
from shardwright.errors import DataError, option
from shardwright.format import dtypes
from shardwright.format.feature import Feature


def with_common_classes(runs: Sequence[Run]) -> list[Run]:
    """Each AnnData file numbers its categories by itself, so the same code can be two classes."""
    classes: dict[str, dict[str, None]] = {}
    for field in (field for run in runs for field in run.fields if isinstance(field, CategoryField)):
        classes.setdefault(field.name, {}).update(dict.fromkeys(field.categories))
    common = {name: tuple(names) for name, names in classes.items()}
    changed = []
    for run in runs:
        fields = [replace(f, classes=common[f.name]) if isinstance(f, CategoryField) else f for f in run.fields]
        changed.append(replace(run, fields=tuple(fields)))
    return changed


def common_features(runs: Sequence[Run], advice: str) -> tuple[dict[str, Feature], list[str]]:
    """The features as the headers tell them, and notes. `advice` ends the error where shapes differ."""
    firsts: dict[str, tuple[Feature, Run]] = {}
    observations: dict[str, Observation] = {}
    widened: dict[str, None] = {}
    for run in runs:
        for name, feature in _features(run).items():
            first, first_run = firsts.setdefault(name, (feature, run))
            if (
                dtypes.family(first.dtype) != dtypes.family(feature.dtype)
                or feature.retyped(dtype=first.dtype) != first
            ):
                raise _mismatch(name, (first, first_run), (feature, run), advice)
            if feature.dtype != first.dtype:
                widened[name] = None
            observation = Observation(run.stop - run.start, feature.dtype)
            observations[name] = observations[name].merge(observation) if name in observations else observation

    features = {}
    for name, observation in observations.items():
        merged = observation.feature(runs[-1].stop)
        features[name] = firsts[name][0].retyped(dtype=merged.dtype, optional=merged.optional)
    notes = [f"The files differ in the dtype of {name}; {features[name].dtype} holds them all." for name in widened]
    return features, notes


def _features(run: Run) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for field in run.fields:
        for name, feature in field.features().items():
            if name in features:
                raise DataError(f"{run.shown}: two values would be named {name}. Rename one with {option('features')}.")
            features[name] = feature
    return features


def _mismatch(name: str, first: tuple[Feature, Run], other: tuple[Feature, Run], advice: str) -> DataError:
    expected, found = first[0].describe(), other[0].describe()
    if expected == found:
        found += " with other classes"
    text = f"{other[1].shown}: feature {name!r}: expected {expected} as in {first[1].shown}, found {found}."
    return DataError(f"{text} {advice}" if first[0].shape != other[0].shape else text)
