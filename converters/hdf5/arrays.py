"""Survey files whose variables share a sample axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardwright import limits, storage
from shardwright.converters import guarding, own_splits
from shardwright.converters.hdf5 import files, matlab, remarks
from shardwright.converters.hdf5.attributes import PREFIX
from shardwright.converters.hdf5.choices import Choices
from shardwright.converters.hdf5.common import common_features, with_common_classes
from shardwright.converters.hdf5.datasets import DatasetField
from shardwright.converters.hdf5.fields import Field
from shardwright.converters.hdf5.files import File
from shardwright.converters.hdf5.leaves import OPAQUE, Leaf
from shardwright.converters.hdf5.parts import ArraysPart, Run
from shardwright.converters.hdf5.segments import Segment, Segmenter, path_of, per_file_advice, splits_of
from shardwright.converters.hdf5.split_views import splits_by_path
from shardwright.converters.scanning import Observations, scan
from shardwright.converters.source import Context, Survey, file_stamps, scan_spans
from shardwright.errors import DataError, option, size_text, unknown
from shardwright.errors import context as naming
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.prepare import Recipe


def survey_arrays(sources: Sequence[File], choices: Choices, context: Context) -> Survey:
    segments = guarding.apart(lambda own: Segmenter(sources, choices, own).segments(), context)
    warnings = remarks.layout_warnings(segments, choices)
    splits = _splits(segments, context, warnings)
    runs = with_common_classes(_runs(segments))
    images = set() if choices.raw else guarding.apart(partial(_image_leaves, runs), context)
    if not images:
        choices.images.require_unused()
    runs = _changed(runs, lambda field: field.with_images(images) if isinstance(field, DatasetField) else field)
    features, notes = common_features(runs, per_file_advice(choices))
    _require_chosen_attributes(choices, segments, features)
    runs = _staged(runs, context)

    count = runs[-1].stop
    found = _Found(features, {name: _record_bytes(feature) * count for name, feature in features.items()}, {})
    unsure = sorted({field.name for run in runs for field in run.fields if field.needs_scan})
    if unsure and count:
        observed = scan(context, partial(ArraysPart.of, runs), scan_spans(count), only=unsure, images=sorted(images))
        runs = _changed(runs, lambda field: field.settled(observed.features))
        found = _with_scanned(found, observed, runs, choices, context)

    unwritten = {path for segment in segments for path in segment.layout.backing.unwritten}
    notes += remarks.turn_notes(segments) + remarks.unwritten_notes(unwritten)
    notes += remarks.packing_notes(_unpacked(runs, features, found.features))
    linked = {url for segment in segments for url in segment.layout.backing.linked}
    return Survey(
        found.features,
        count,
        sum(found.sizes.values()),
        partial(ArraysPart.of, runs),
        partial(file_stamps, [*(source.url for source in sources), *sorted(linked)]),
        notes,
        found.recipes,
        splits,
        record=remarks.record_phrase(segments, choices),
        warnings=warnings,
        left_out=remarks.left_out_of(segments),
    )


def _runs(segments: Sequence[Segment]) -> list[Run]:
    runs, start = [], 0
    for segment in segments:
        fields = (*segment.layout.fields, *segment.constants)
        record_bytes = sum(field.record_bytes for field in fields)
        if record_bytes > limits.RECORD_BYTES:
            raise DataError(
                f"{segment.shown}: a record would take {size_text(record_bytes)}, over the limit of "
                f"{size_text(limits.RECORD_BYTES)}. Check {option('axis')}, "
                f"or choose datasets with {option('features')}."
            )
        stop = start + segment.layout.length
        runs.append(Run(segment.file.twin or segment.file.url, segment.shown, start, stop, fields))
        start = stop
    return runs


def _changed(runs: Sequence[Run], change: Callable[[Field], Field]) -> list[Run]:
    return [replace(run, fields=tuple(map(change, run.fields))) for run in runs]


def _splits(segments: Sequence[Segment], context: Context, warnings: list[str]) -> tuple[list[str], Array] | None:
    counts = [segment.layout.length for segment in segments]
    splits = [split for split in splits_of(segments) if split]
    if context.own_splits and len(splits) == len(segments):
        names = own_splits.in_order(splits)
        return names, np.repeat(np.array([names.index(split) for split in splits], np.uint8), counts)
    what = "groups" if segments[0].group else "files"
    return splits_by_path(list(map(path_of, segments)), counts, context, warnings, what)


def _require_chosen_attributes(choices: Choices, segments: Sequence[Segment], features: Mapping[str, Feature]) -> None:
    for name, path in (choices.features or {}).items():
        if path.startswith(PREFIX) and not any(f"{known}/".startswith(f"{name}/") for known in features):
            raise unknown("attribute", path, [PREFIX + known for known in segments[0].attributes])


def _image_leaves(runs: Sequence[Run], context: Context) -> set[str]:
    run = next((run for run in runs if run.stop > run.start), runs[0])
    with files.open_root(run.url) as root:
        fields = [field for field in run.fields if isinstance(field, DatasetField)]
        return {name for field in fields for name in field.image_leaves(root, context.declared)}


@dataclass(frozen=True)
class _StagingTask:
    url: str
    shown: str
    field: Field
    copy: str


def _stage(task: _StagingTask) -> Field:
    with files.open_root(task.url) as root, naming(task.shown), files.structure():
        return task.field.staged(root, task.copy)


def _staged(runs: Sequence[Run], context: Context) -> list[Run]:
    pending = [(run, field) for run in runs for field in run.fields if field.needs_staging]
    tasks = [
        _StagingTask(run.url, run.shown, field, storage.join(context.scratch, f"transposed-{number}.h5"))
        for number, (run, field) in enumerate(pending)
    ]
    staged = iter(context.map("Transposing", _stage, tasks) if tasks else [])
    return _changed(runs, lambda field: next(staged) if field.needs_staging else field)


@dataclass(frozen=True)
class _Found:
    """`sizes` has the bytes of each feature's values in all records."""

    features: dict[str, Feature]
    sizes: dict[str, float]
    recipes: dict[str, Recipe]


def _record_bytes(feature: Feature) -> float:
    return feature.fixed_size * dtypes.numpy_dtype(feature.dtype).itemsize


def _leaves(runs: Sequence[Run]) -> list[Leaf]:
    return [leaf for run in runs for field in run.fields if isinstance(field, DatasetField) for leaf in field.leaves]


def _with_scanned(
    found: _Found, observed: Observations, runs: Sequence[Run], choices: Choices, context: Context
) -> _Found:
    """What the headers told, completed by what the values showed."""
    for name, observation in observed.features.items():
        if name not in found.features:  # The entries of a MATLAB cell or struct array.
            observed.features[name] = matlab.observed_with_axes(observation, matlab.used_axes(observation))
    scanned, recipes = observed.infer(choices.images, context)
    opaque = {leaf.name for leaf in _leaves(runs) if leaf.form == OPAQUE}
    features = dict(found.features)
    for name, feature in scanned.items():
        told = features.get(name)
        if told is None or feature.is_image:
            features[name] = feature
        elif told.dtype == "bytes":
            is_text = name not in opaque and name not in observed.binary
            features[name] = told.retyped(dtype="text" if is_text else "bytes", optional=feature.optional)
        elif told.variable_axes or (told.classes and feature.dtype in dtypes.INTEGERS):
            features[name] = told.retyped(optional=feature.optional)
        else:
            features[name] = feature
    return _Found(features, found.sizes | observed.sizes, recipes)


def _unpacked(runs: Sequence[Run], told: Mapping[str, Feature], scanned: Mapping[str, Feature]) -> set[str]:
    """The features whose attributes asked for unpacking, and those in which netCDF's default fill was met."""
    leaves = _leaves(runs)
    return {
        leaf.name
        for leaf in leaves
        if leaf.packing and (leaf.packing.is_stated or told[leaf.name] != scanned[leaf.name])
    }
