"""Other people's shards: sort them into splits, sniff them, index them, and observe what their records hold.

The schema of other people's shards.

It is made in three steps. Each name's lists give a feature. A writer that is recognised, TFDS or the Object Detection
API, then gives better ones. The user's features go over both, with the storage that the shards really have.

Names for files and records that are taken for TFRecords of Examples, and are something else.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits, storage
from shardwright.codec import framing
from shardwright.codec.block_parser import find_lists
from shardwright.codec.framing import Frames
from shardwright.codec.tensor_proto import starts_as_tensor
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Context
from shardwright.converters.splits import find_splits, in_order
from shardwright.errors import DataError, StorageError, UsageError, context, listing, suggestion
from shardwright.foreign import object_detection
from shardwright.foreign.inference import ListObservation
from shardwright.foreign.object_detection import ObjectObservation
from shardwright.foreign.tfds import INFO, TfdsFolder
from shardwright.format.manifest import ADOPTED, BareShards, Manifest, Shard, Write
from shardwright.format.shards import INDEX_START, Checksummed, checksum_of, index_entries
from shardwright.images.header import looks_like_image
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.options import DEFAULT_SPLIT
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.feature import LENGTHS_SUFFIX, SHAPE, STEP_COUNTS, STEP_VALUES, Feature, list_name, lists_of
from shardwright.schema.schema import Schema, fitted, is_loose, loose
from shardwright.storage.paths import Path, as_urls

_FILES = {
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or another Riegeli file",
    b"PAR1": "a Parquet file, which `shardwright convert table` reads",
    b"\x89HDF\r\n\x1a\n": "an HDF5 file, which `shardwright convert hdf5` reads",
    b"PK\x03\x04": "a zip archive",
}
# An Event starts with its time, a double, and goes on with a step, a version, a graph or a summary.
_EVENT = re.compile(rb"\x09.{8}[\x10\x1a\x22\x2a]", re.DOTALL)
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HEAD_BYTES = 4096


def file_kind(head: bytes) -> str | None:
    return next((kind for start, kind in _FILES.items() if head.startswith(start)), None)


def record_kind(payload: memoryview) -> str | None:
    """What a record that is no Example looks like."""
    head = bytes(payload[:_HEAD_BYTES])
    if _EVENT.match(head):
        return "a TensorBoard event"
    if starts_as_tensor(head):
        return "a tensor from tf.io.serialize_tensor, with no Example around it"
    if looks_like_image(head):
        return "an image file, with no Example around it"
    if not _CONTROLS.search(head) and "\ufffd" not in head.decode(errors="replace")[:-1]:
        return "text"
    return None


_IS_LOOSE = "schema_is_loose"  # A key of a write's options: its schema is from a schema.pbtxt.


@dataclass(frozen=True)
class Observed:
    """What some intact Examples looked like. `lists` has the names that the parsers give."""

    examples: int = 0
    lists: Mapping[str, ListObservation] = field(default_factory=dict)
    objects: ObjectObservation = field(default_factory=ObjectObservation)

    def merge(self, other: "Observed") -> "Observed":
        lists = dict(self.lists)
        for name, observation in other.lists.items():
            lists[name] = lists[name].merge(observation) if name in lists else observation
        return Observed(self.examples + other.examples, lists, self.objects.merge(other.objects))

    def of(self, name: str, feature: Feature) -> ListObservation:
        """Those of the list that has a feature's values."""
        prefix = STEP_VALUES if feature.is_in_feature_lists else ""
        stored = next(iter(lists_of(feature.stored_as or name, feature)))
        return self.lists.get(prefix + stored, ListObservation())


@dataclass(frozen=True)
class Given:
    """What the user says of some shards. The manifest keeps it, for the splits that are adopted later."""

    schema: Schema | None = None
    label_map: str | None = None

    def recorded(self) -> dict[str, Any]:
        options: dict[str, Any] = {"label_map": self.label_map} if self.label_map else {}
        if self.schema is not None:
            options["schema"] = self.schema.to_json()
        if self.schema is not None and is_loose(self.schema):
            options[_IS_LOOSE] = True
        return options

    def or_recorded(self, options: Mapping[str, Any]) -> "Given":
        schema = self.schema
        if schema is None and "schema" in options:
            schema = Schema.from_json(options["schema"], strict=False)
            schema = loose(schema) if options.get(_IS_LOOSE) else schema
        return Given(schema, self.label_map or options.get("label_map"))


def schema_of(observed: Observed, shards: Mapping[str, int], wishes: Given, decisions: Decisions) -> Schema:
    """`shards` has the number of records of each."""
    features, given = _inferred(observed), wishes.schema
    if_recognised = Decisions()
    better = _by_tfds(features, observed, shards, if_recognised)
    if better is None:
        better = object_detection.recognised(features, observed.objects, shards, wishes.label_map, if_recognised)
    if not (features.keys() - better.keys()) & set(given or ()):  # A schema of the stored names asks for those.
        features = better
        decisions.taken += if_recognised.taken
        decisions.questions += if_recognised.questions
    if given is not None:
        features |= _loosely_given(given, features, observed) if is_loose(given) else _given(given, features, observed)
    for name, feature in features.items():
        if feature.encoding == "bytes_list" and name not in (given or ()) and not feature.shape:
            _say_why_bytes(name, observed.of(name, feature), decisions)
    return Schema(features)


def _inferred(observed: Observed) -> dict[str, Feature]:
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


def _by_tfds(
    features: Mapping[str, Feature], observed: Observed, shards: Mapping[str, int], decisions: Decisions
) -> dict[str, Feature] | None:
    """None unless TFDS's metadata beside the shards lists them all."""
    try:
        tfds = TfdsFolder.at(os.path.dirname(next(iter(shards))))
        listed = tfds.records if tfds else {}
        if tfds is None or not shards.keys() <= listed.keys():
            return None
        described = tfds.described(features, observed.lists, decisions)
    except StorageError:
        raise
    except DataError as error:
        decisions.take(f"{error} So the features are the plain lists that the records hold.")
        return None
    for url, records in shards.items():
        if records != listed[url]:
            raise DataError(f"{storage.shown(url)} has {records:,} records, and its {INFO} says {listed[url]:,}.")
    return described


def _given(given: Mapping[str, Feature], found: Mapping[str, Feature], observed: Observed) -> dict[str, Feature]:
    features = {}
    for name, feature in given.items():
        if name not in found and not (feature.is_in_feature_lists and observed.of(name, feature).kinds):
            raise DataError(f"The schema has {name!r}, and the shards do not. {suggestion(name, found)}")
        with context(f"Feature {name!r}"):
            features[name] = _as_given(name, feature, found.get(name, feature), observed)
    return features


def _loosely_given(given: Schema, found: Mapping[str, Feature], observed: Observed) -> dict[str, Feature]:
    """The features that a schema.pbtxt admits. The others stay as they were found, to be reported with all else."""
    typed = dict(found)
    for name in given.keys() & found.keys():
        typed[name] = _as_tfx_sees_it(given[name], found[name], observed.of(name, found[name]), observed.examples)
    features = {}
    for name, feature in fitted(given, typed).items():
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


_POOL = "all"  # A split of this name is meant to hold the shards of all others.


@dataclass(frozen=True)
class IndexTask:
    """A bare shard, and where its index goes."""

    url: str
    index_url: str
    split: str


@dataclass(frozen=True)
class IndexResult:
    """A bare shard, as far as it can be followed.

    Attributes:
        refusal: The first reason why something in it is no Example.
    """

    shard: Shard
    observed: Observed
    refusal: str | None


class _Observer:
    """Gathers what the records of one shard look like."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.records = 0
        self.observed = Observed()
        self.refusal: str | None = None

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def add(self, frames: Frames) -> None:
        lists = find_lists(frames)
        is_example = np.ones(len(frames), bool)
        is_example[frames.damaged()] = False
        is_example[list(lists.errors)] = False
        if lists.errors:
            row = min(lists.errors)
            kind = record_kind(frames.payload(row))
            cause = f"this is not a tf.train.Example, but {kind}" if kind else lists.errors[row]
            self.refuse(f"{self._name}, record {frames.first + row}: {cause}")
        observations = {}
        for name, entries in lists.entries.items():
            usable = entries.where(is_example[entries.rows])
            if len(usable.rows):
                observations[name] = ListObservation.of(lists, usable)
        added = Observed(int(is_example.sum()), observations, ObjectObservation.of(lists, is_example))
        self.observed = self.observed.merge(added)
        if len(self.observed.lists) > limits.FEATURES:
            raise DataError(f"{self._name} has over {limits.FEATURES:,} features, which is the limit.")
        self.records += len(frames)


def index_shard(task: IndexTask) -> IndexResult:
    """Write the index as far as the shard can be followed. Damage is for the validation that follows."""
    name = storage.shown(task.url)
    observer = _Observer(name)
    head = storage.read(task.url, 0, framing.HEADER)
    compression = framing.sniff(head)
    if compression is None:
        kind = file_kind(head)
        observer.refuse(f"{name} is not a TFRecord file, {f'but {kind}' if kind else 'plain, gzip or zlib'}")
        compression = "none"
    with storage.reader(task.url) as file, storage.writer(task.index_url) as index:
        checksummed = Checksummed(file)
        try:
            for frames in _indexed(checksummed, compression, index):
                observer.add(frames)
        except framing.Damage as damage:
            observer.refuse(f"{name}, record {damage.record}, byte {damage.offset}: {damage}")
        checksummed.drain()
    shard = Shard(
        path=task.url,
        index=task.index_url,
        split=task.split,
        write=0,
        records=observer.records,
        bytes=checksummed.size,
        compression=compression,
        checksum=checksum_of(checksummed.crc),
    )
    return IndexResult(shard, observer.observed, observer.refusal)


def _indexed(file: Any, compression: str, index: BinaryIO) -> Iterator[Frames]:
    index.write(INDEX_START)
    for frames in framing.scan(file, compression):
        index.write(index_entries(frames, frames.offset(0)))
        yield frames


def splits_of(
    paths: Path | Iterable[Path],
    found: BareShards,
    decisions: Decisions,
    split: str | None = None,
    own_splits: bool | None = None,
) -> dict[str, list[str]]:
    """The shards that `paths` stand for, by split. Of several splits of their own, `split` may choose one."""
    for note in found.notes:
        decisions.take(note)
    is_pooled = own_splits is False or split == _POOL
    own = _tfds_splits(as_urls(paths), found.urls, decisions)
    if own is None:
        own = {DEFAULT_SPLIT: found.urls} if is_pooled else _named_splits(found.urls, own_splits, decisions)
    urls = [url for shards in own.values() for url in shards]
    if is_pooled or (split is not None and len(own) == 1):
        return {split or DEFAULT_SPLIT: urls}
    if split is None:
        return own
    pooled = Answer(f"all of them are to be in {split}", {"own_splits": False})
    if split not in own:
        raise decisions.stop(
            f"These shards have the splits {listing(list(own))}, and none is {split}.",
            Answer("they are to keep their own splits", without=["split"]),
            pooled,
        )
    decisions.take(f"Of the splits {listing(list(own))}, took only the shards of {split}.", other=pooled)
    return {split: own[split]}


def splits_to_look_at(paths: Path | Iterable[Path], found: BareShards, decisions: Decisions) -> dict[str, list[str]]:
    """For a command that writes nothing, and so need not ask: where the names leave a doubt, there is one split."""
    trial = Decisions()
    splits_of(paths, found, trial)
    return splits_of(paths, found, decisions, own_splits=False if trial.questions else None)


def remarks(decisions: Decisions) -> list[str]:
    """What such a command says. It has none of the options that select other readings."""
    return [entry.text for entry in decisions.taken] + [question.text for question in decisions.questions]


def _tfds_splits(paths: Sequence[str], urls: Sequence[str], decisions: Decisions) -> dict[str, list[str]] | None:
    """None unless these are a folder of TFDS, or some of the shards that its metadata lists."""
    if len(paths) == 1 and storage.is_folder(paths[0]):
        tfds = TfdsFolder.at(paths[0])
        if tfds is None or not tfds.splits:
            return None
        tfds.require_shards()
        if unlisted := sorted(set(urls) - tfds.records.keys()):
            decisions.take(
                f"Skipped {listing(list(map(storage.shown, unlisted)))}, which TFDS's metadata does not list."
            )
        return {split: list(shards) for split, shards in tfds.splits.items()}
    try:
        tfds = TfdsFolder.at(os.path.dirname(urls[0]))
    except DataError:  # It is said where the features are inferred.
        return None
    given = set(urls)
    if tfds is None or not given <= tfds.records.keys():
        return None
    return {split: own for split, shards in tfds.splits.items() if (own := [url for url in shards if url in given])}


def _named_splits(urls: Sequence[str], own_splits: bool | None, decisions: Decisions) -> dict[str, list[str]]:
    root = os.path.commonprefix([os.path.dirname(url) + "/" for url in urls]).rpartition("/")[0]  # noqa: RUF071 (URLs)
    context = Context(_no_tasks, "", own_splits=own_splits, decisions=decisions)
    named = find_splits([url[len(root) + 1 :] for url in urls], context, root)
    if named is None:
        return {DEFAULT_SPLIT: list(urls)}
    splits: dict[str, list[str]] = {split: [] for split in in_order(named.splits)}
    for url, split in zip(urls, named.splits, strict=True):
        splits[split].append(url)
    if len(splits) > 1 and own_splits is None:
        decisions.take(
            f"The shards' names tell the splits {listing(list(splits))}.",
            other=Answer("they are one split", {"own_splits": False}),
        )
    return splits


def _no_tasks(label: str, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """Names are all that is looked at, so no worker is needed."""
    return list(map(function, tasks))


def draft_manifest(
    splits: Mapping[str, Sequence[str]], folder: str, given: Given, runner: Runner, decisions: Decisions
) -> Manifest:
    """A manifest for bare shards, with their indexes in `folder`. It has no statistics or largest shapes yet."""
    tasks: list[IndexTask] = []
    for split, urls in splits.items():
        for url in urls:
            tasks.append(IndexTask(url, storage.join(folder, f"{len(tasks)}.idx"), split))
    if len(tasks) > limits.SHARDS:
        raise UsageError(f"That is {len(tasks):,} shards, over the limit of {limits.SHARDS:,}.")
    results = runner.scan("Reading shards", index_shard, tasks)
    observed = functools.reduce(Observed.merge, (result.observed for result in results), Observed())
    if not observed.lists:
        refusal = next((result.refusal for result in results if result.refusal), "The shards hold no features")
        raise DataError(f"{refusal}.")
    shards = tuple(result.shard for result in results)
    schema = schema_of(observed, {shard.path: shard.records for shard in shards}, given, decisions)
    write = Write(0, {"kind": ADOPTED}, given.recorded(), sum(shard.records for shard in shards))
    return Manifest(schema, 1, (write,), shards)
