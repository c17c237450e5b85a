"""The schema of other people's shards, from what their records were seen to hold.

It is made in three steps. Each name's lists give a feature. A writer that is recognised, TFDS or the Object Detection
API, then gives better ones. The user's features go over both, with the storage that the shards really have.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.blocks.inference import merge_observations
from shardwright.converters.decisions import Decisions
from shardwright.errors import DataError, StorageError, UsageError, context, suggestion
from shardwright.foreign import object_detection
from shardwright.foreign.object_detection import ObjectObservation
from shardwright.foreign.observations import ListObservation
from shardwright.foreign.tfds import INFO, TfdsFolder
from shardwright.format.schema import Schema, fit_schema, is_loose, loose_schema
from shardwright.schema import dtypes
from shardwright.schema.feature import LENGTHS_SUFFIX, SHAPE, STEP_COUNTS, STEP_VALUES, Feature, list_name, lists_of

_IS_LOOSE = "schema_is_loose"  # A key of a write's options: its schema is from a schema.pbtxt.


@dataclass(frozen=True)
class Observed:
    """What some intact Examples looked like. `lists` has the names that the parsers give."""

    examples: int = 0
    lists: Mapping[str, ListObservation] = field(default_factory=dict)
    objects: ObjectObservation = field(default_factory=ObjectObservation)

    def merge(self, other: "Observed") -> "Observed":
        lists = merge_observations([self.lists, other.lists])
        return Observed(self.examples + other.examples, lists, self.objects.merge(other.objects))

    def of(self, name: str, feature: Feature) -> ListObservation:
        """Those of the list that has a feature's values."""
        prefix = STEP_VALUES if feature.is_in_feature_lists else ""
        stored = next(iter(lists_of(feature.stored_as or name, feature)))
        return self.lists.get(prefix + stored, ListObservation())


@dataclass(frozen=True)
class Stated:
    """What the user says of some shards. The manifest keeps it, for the splits that are adopted later."""

    schema: Schema | None = None
    label_map: str | None = None

    def to_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"label_map": self.label_map} if self.label_map else {}
        if self.schema is not None:
            options["schema"] = self.schema.to_json()
        if self.schema is not None and is_loose(self.schema):
            options[_IS_LOOSE] = True
        return options

    def or_recorded(self, options: Mapping[str, Any]) -> "Stated":
        schema = self.schema
        if schema is None and "schema" in options:
            schema = Schema.from_json(options["schema"], strict=False)
            schema = loose_schema(schema) if options.get(_IS_LOOSE) else schema
        return Stated(schema, self.label_map or options.get("label_map"))


def infer_schema(observed: Observed, shards: Mapping[str, int], wishes: Stated, decisions: Decisions) -> Schema:
    """`shards` has the number of records of each."""
    features, given = _infer_from_lists(observed), wishes.schema
    if_recognised = Decisions()
    better = _infer_from_tfds(features, observed, shards, if_recognised)
    if better is None:
        better = object_detection.recognise(features, observed.objects, shards, wishes.label_map, if_recognised)
    if not (features.keys() - better.keys()) & set(given or ()):  # A schema of the stored names asks for those.
        features = better
        decisions.taken += if_recognised.taken
        decisions.questions += if_recognised.questions
    if given is not None:
        features |= (
            _take_loosely_given(given, features, observed)
            if is_loose(given)
            else _take_given(given, features, observed)
        )
    for name, feature in features.items():
        if feature.encoding == "bytes_list" and name not in (given or ()) and not feature.shape:
            _say_why_bytes(name, observed.of(name, feature), decisions)
    return Schema(features)


def _infer_from_lists(observed: Observed) -> dict[str, Feature]:
    lists = observed.lists
    stepped = [name.removeprefix(STEP_COUNTS) for name in lists if name.startswith(STEP_COUNTS)]
    stepped = [name for name in stepped if STEP_VALUES + name in lists]
    companions = {name + SHAPE for name in lists} | {p + name for name in stepped for p in (STEP_COUNTS, STEP_VALUES)}
    features = {name: lists[name].feature(observed.examples) for name in lists.keys() - companions}
    context_names = set(features)
    for stored in sorted(stepped):
        name = list_name(stored, context_names)
        values, lengths = lists[STEP_VALUES + stored].feature_list(lists[STEP_COUNTS + stored])
        for own, feature in ((name, values), (name + LENGTHS_SUFFIX, lengths)):
            if feature is None:
                continue
            if own in features:
                raise DataError(f"The feature list {stored!r} needs the name {own!r}, which another feature has.")
            features[own] = replace(feature, stored_as=None if own == stored else stored)
    return dict(sorted(features.items()))


def _say_why_bytes(name: str, observation: ListObservation, decisions: Decisions) -> None:
    strings = observation.strings
    if not strings.are_mostly_tensors:
        return
    cause = "their dtypes or ranks differ"
    if strings.tensors.count < strings.count:
        cause = f"{strings.count - strings.tensors.count:,} of {strings.count:,} values are none"
    decisions.take(f"{name} has serialized tensors, and stays bytes, as {cause}.")


def _infer_from_tfds(
    features: Mapping[str, Feature], observed: Observed, shards: Mapping[str, int], decisions: Decisions
) -> dict[str, Feature] | None:
    """None unless TFDS's metadata beside the shards lists them all."""
    try:
        tfds = TfdsFolder.at(os.path.dirname(next(iter(shards))))
        listed = tfds.records if tfds else {}
        if tfds is None or not shards.keys() <= listed.keys():
            return None
        described = tfds.describe(features, observed.lists, decisions)
    except StorageError:
        raise
    except DataError as error:
        decisions.take(f"{error} So the features are the plain lists that the records hold.")
        return None
    for url, records in shards.items():
        if records != listed[url]:
            raise DataError(f"{storage.shown(url)} has {records:,} records, and its {INFO} says {listed[url]:,}.")
    return described


def _take_given(given: Mapping[str, Feature], found: Mapping[str, Feature], observed: Observed) -> dict[str, Feature]:
    features = {}
    for name, feature in given.items():
        if name not in found and not (feature.is_in_feature_lists and observed.of(name, feature).kinds):
            raise DataError(f"The schema has {name!r}, and the shards do not. {suggestion(name, found)}")
        with context(f"Feature {name!r}"):
            features[name] = _as_given(name, feature, found.get(name, feature), observed)
    return features


def _take_loosely_given(given: Schema, found: Mapping[str, Feature], observed: Observed) -> dict[str, Feature]:
    """The features that a schema.pbtxt admits. The others stay as they were found, to be reported with all else."""
    typed = dict(found)
    for name in given.keys() & found.keys():
        typed[name] = _as_tfx_sees_it(given[name], found[name], observed.of(name, found[name]), observed.examples)
    features = {}
    for name, feature in fit_schema(given, typed).items():
        if name not in typed or feature.dtype != typed[name].dtype:
            continue
        if not typed[name].optional:  # In a feature that may have gaps, an empty list would count as one.
            feature = replace(feature, optional=False, max_missing=None)
        with suppress(DataError):
            features[name] = _as_given(name, feature, found[name], observed)
    return features


def _as_tfx_sees_it(given: Feature, found: Feature, seen: ListObservation, examples: int) -> Feature:
    if found.is_foreign:
        return found
    if not seen.kinds:  # No record tells its type.
        return replace(given, optional=True)
    demands_presence = not given.optional or given.max_missing is not None
    if demands_presence and seen.lengths.empty and found.encoding.endswith("_list") and not found.shape:
        # We would take an empty list for a missing single value. To TFX it is present.
        return replace(found, shape=(None,), optional=seen.lengths.present < examples, max_shape=None)
    return found


def _as_given(name: str, given: Feature, found: Feature, observed: Observed) -> Feature:
    """The user's dtype and shape, with the storage that the shards really have."""
    if given.is_foreign:
        return replace(given, stored_as=given.stored_as or found.stored_as, max_shape=None)
    seen = observed.of(name, found)
    has_shape = name + SHAPE in observed.lists and bool(given.variable_axes)
    try:
        encoding = _encoding(given, found, seen) if seen.kinds or found.is_foreign else given.encoding
        classes = given.classes or (found.classes if found.stored_ids else None)
        return replace(
            given,
            encoding=encoding,
            stored_shape=has_shape,
            stored_as=given.stored_as or found.stored_as,
            stored_ids=found.stored_ids,
            classes=classes,
            max_shape=None,
        )
    except UsageError as error:
        raise DataError(f"the shards hold {found.describe()}, which cannot be read as {given.describe()}.") from error


def _encoding(given: Feature, found: Feature, seen: ListObservation) -> str:
    """Lists of numbers are what they are. What strings hold, the user's feature decides."""
    if found.encoding not in ("bytes_list", "image", "raw", "tensor_proto"):
        return found.encoding
    is_the_stored_string = given.dtype == "bytes" and given.shape in ((), (1,))
    if seen.strings.are_mostly_tensors and seen.lengths.most == (1,) and not is_the_stored_string:
        return "tensor_proto"
    if given.dtype in dtypes.STRINGS:
        return "bytes_list"
    if given.is_image and "image" in (found.encoding, given.encoding):
        return "image"
    return "raw"
