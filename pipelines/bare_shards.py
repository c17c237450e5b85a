"""Other people's shards: sort them into splits, sniff them, index them, and observe what their records hold."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits, storage
from shardwright.describe.notes import tell
from shardwright.errors import DataError, UsageError, listing
from shardwright.execution.runner import Runner
from shardwright.format.manifest import ADOPTED, Manifest, Shard, Write
from shardwright.format.schema import Schema, is_loose
from shardwright.format.shards import INDEX_START, Checksummed, checksum_of, index_entries
from shardwright.format.targets import BareShards
from shardwright.format.wire import framing
from shardwright.format.wire.block_parser import find_lists
from shardwright.format.wire.framing import Frames
from shardwright.pipelines import other_records
from shardwright.pipelines.bare_schema import Observed, schema_of
from shardwright.pipelines.list_inference import ListObservation
from shardwright.pipelines.object_records import ObjectObservation
from shardwright.pipelines.options import DEFAULT_SPLIT
from shardwright.pipelines.tfds_folder import TfdsFolder
from shardwright.storage.paths import Path, as_urls

IS_LOOSE = "schema_is_loose"  # A key of a write's options: its schema is from a schema.pbtxt.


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
            kind = other_records.record_kind(frames.payload(row))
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
        kind = other_records.file_kind(head)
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
    paths: Path | Iterable[Path], found: BareShards, split: str | None = None, quiet: bool = False
) -> dict[str, list[str]]:
    """The shards that `paths` stand for, by split. A TFDS folder has its own splits, of which `split` may name one."""
    folder, *others = as_urls(paths)
    tfds = None if others or not storage.is_folder(folder) else TfdsFolder.at(folder)
    if tfds is None or not tfds.splits:
        tell(found.notes, quiet)
        return {split or DEFAULT_SPLIT: found.urls}
    tfds.require_shards()
    if unlisted := sorted(set(found.urls) - tfds.records.keys()):
        tell([f"Skipped {listing(list(map(storage.shown, unlisted)))}, which TFDS's metadata does not list."], quiet)
    if split is None:
        return {name: list(shards) for name, shards in tfds.splits.items()}
    if split not in tfds.splits and len(tfds.splits) > 1:
        tell([f"Warning: TFDS's splits {listing(list(tfds.splits))} are all pooled in split {split}."], quiet)
    return {split: list(tfds.splits.get(split, tfds.records))}


def draft(
    splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner, quiet: bool = False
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
    options: dict[str, Any] = {"schema": given.to_json()} if given else {}
    if given and is_loose(given):
        options[IS_LOOSE] = True
    notes: list[str] = []
    schema = schema_of(observed, {shard.path: shard.records for shard in shards}, given, notes)
    tell(notes, quiet)
    write = Write(0, {"kind": ADOPTED}, options, sum(shard.records for shard in shards))
    return Manifest(schema, 1, (write,), shards)
