"""Other people's shards: sniff them, index them, and infer their schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits, storage
from shardwright.errors import DataError, UsageError, context, suggestion
from shardwright.execution.runner import Runner
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import ADOPTED, Manifest, Shard, Write
from shardwright.format.names import SHAPE
from shardwright.format.schema import Schema
from shardwright.format.shards import INDEX_START, Checksummed, checksum_of, index_entries
from shardwright.format.wire import framing
from shardwright.format.wire.block_parser import find_lists
from shardwright.format.wire.framing import Frames
from shardwright.pipelines.list_inference import ListObservation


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
        examples: How many of its records are intact Examples. Only those are observed.
        refusal: The first reason why something in it is no Example.
    """

    shard: Shard
    examples: int
    observations: dict[str, ListObservation]
    refusal: str | None


class _Observer:
    """Gathers what the records of one shard look like."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.records = self.examples = 0
        self.observations: dict[str, ListObservation] = {}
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
            self.refuse(f"{self._name}, record {frames.first + row}: {lists.errors[row]}")
        for name, entries in lists.entries.items():
            usable = entries.where(is_example[entries.rows])
            if len(usable.rows):
                _merge_into(self.observations, name, ListObservation.of(lists, usable))
        if len(self.observations) > limits.FEATURES:
            raise DataError(f"{self._name} has over {limits.FEATURES:,} features, which is the limit.")
        self.records += len(frames)
        self.examples += int(is_example.sum())


def _merge_into(observations: dict[str, ListObservation], name: str, observation: ListObservation) -> None:
    if name in observations:
        observation = observations[name].merge(observation)
    observations[name] = observation


def index_shard(task: IndexTask) -> IndexResult:
    """Write the index as far as the shard can be followed. Damage is for the validation that follows."""
    name = storage.shown(task.url)
    observer = _Observer(name)
    compression = framing.sniff(storage.read(task.url, 0, framing.HEADER))
    if compression is None:
        observer.refuse(f"{name} is not a TFRecord file, plain, gzip or zlib")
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
    return IndexResult(shard, observer.examples, observer.observations, observer.refusal)


def _indexed(file: Any, compression: str, index: BinaryIO) -> Iterator[Frames]:
    index.write(INDEX_START)
    for frames in framing.scan(file, compression):
        index.write(index_entries(frames, frames.offset(0)))
        yield frames


def draft(splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner) -> Manifest:
    """A manifest for bare shards, with their indexes in `folder`. It has no statistics or largest shapes yet."""
    tasks: list[IndexTask] = []
    for split, urls in splits.items():
        for url in urls:
            tasks.append(IndexTask(url, storage.join(folder, f"{len(tasks)}.idx"), split))
    if len(tasks) > limits.SHARDS:
        raise UsageError(f"That is {len(tasks):,} shards, over the limit of {limits.SHARDS:,}.")
    results = runner.scan("Reading shards", index_shard, tasks)
    shards = tuple(result.shard for result in results)
    options = {"schema": given.to_json()} if given else {}
    write = Write(0, {"kind": ADOPTED}, options, sum(shard.records for shard in shards))
    return Manifest(_schema(results, given or {}), 1, (write,), shards)


def _schema(results: Sequence[IndexResult], given: Mapping[str, Feature]) -> Schema:
    observations: dict[str, ListObservation] = {}
    for result in results:
        for name, observation in result.observations.items():
            _merge_into(observations, name, observation)
    if not observations:
        refusal = next((result.refusal for result in results if result.refusal), "The shards hold no features")
        raise DataError(f"{refusal}.")
    examples = sum(result.examples for result in results)
    stored_shapes = {name + SHAPE for name in observations}
    features = {name: observations[name].feature(examples) for name in sorted(observations.keys() - stored_shapes)}
    for name, feature in given.items():
        if name not in features:
            raise DataError(f"The schema has {name!r}, and the shards do not. {suggestion(name, features)}")
        has_shape, has_kind = name + SHAPE in observations, bool(observations[name].kinds)
        with context(f"Feature {name!r}"):
            features[name] = _as_given(feature, features[name], has_shape, has_kind)
    return Schema(features)


def _as_given(given: Feature, found: Feature, has_shape: bool, has_kind: bool) -> Feature:
    """The user's dtype and shape, with the encoding that the shards really have."""
    encoding = _encoding(given, found.encoding if has_kind else given.encoding)
    try:
        return replace(given, encoding=encoding, stored_shape=has_shape and bool(given.variable_axes), max_shape=None)
    except UsageError as error:
        raise DataError(f"the shards hold {found.describe()}, which cannot be read as {given.describe()}.") from error


def _encoding(given: Feature, found: str) -> str:
    """Lists of numbers are what they are. What strings hold, the user's feature decides."""
    if found not in ("bytes_list", "image"):
        return found
    if given.dtype in dtypes.STRINGS:
        return "bytes_list"
    if given.is_image and "image" in (found, given.encoding):
        return "image"
    return "raw"
