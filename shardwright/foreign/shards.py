"""Other people's shards: sort them into splits, index them, and draft a manifest from what their records hold.

Every shard is read to its end, and none is changed. Damage stops nothing here, as the validation that follows names
it. Only where no record at all is an Example is there an error, which tells what the files seem to be instead.

A side file in a folder is skipped. No file is taken for one if the user names it or a glob matches it, if its name ends
as a shard's does, or if it differs from a shard's name only in its numbers.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits, storage
from shardwright.codec import framing
from shardwright.codec.framing import Frames
from shardwright.codec.lists import find_lists
from shardwright.codec.tensor_proto import starts_as_tensor
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Context
from shardwright.converters.splits import find_splits, sort_splits
from shardwright.errors import DataError, UsageError, listing
from shardwright.foreign.inference import Observed, Stated, infer_schema
from shardwright.foreign.object_detection import ObjectObservation
from shardwright.foreign.observations import CONTROLS, ListObservation
from shardwright.foreign.tfds import TfdsFolder
from shardwright.format.discovery import BareShards
from shardwright.format.manifest import ADOPTED, Manifest, Shard, Write
from shardwright.format.shards import INDEX_START, ChecksumReader, checksum_of, index_entries
from shardwright.images.header import looks_like_image
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.options import DEFAULT_SPLIT
from shardwright.questions import Answer
from shardwright.storage.paths import Path, as_urls

_FILES = {
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or another Riegeli file",
    b"PAR1": "a Parquet file, which `shardwright convert table` reads",
    b"\x89HDF\r\n\x1a\n": "an HDF5 file, which `shardwright convert hdf5` reads",
    b"PK\x03\x04": "a zip archive",
}
# An Event starts with its time, a double, and goes on with a step, a version, a graph or a summary.
_EVENT = re.compile(rb"\x09.{8}[\x10\x1a\x22\x2a]", re.DOTALL)
_HEAD_BYTES = 4096

_POOL = "all"  # A split of this name is meant to hold the shards of all others.


def sort_into_splits(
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
    own = _split_by_tfds(as_urls(paths), found.urls, decisions)
    if own is None:
        own = {DEFAULT_SPLIT: found.urls} if is_pooled else _split_by_names(found.urls, own_splits, decisions)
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
    sort_into_splits(paths, found, trial)
    return sort_into_splits(paths, found, decisions, own_splits=False if trial.questions else None)


def remarks(decisions: Decisions) -> list[str]:
    """What such a command says. It has none of the options that select other readings."""
    return [entry.text for entry in decisions.taken] + [question.text for question in decisions.questions]


def _split_by_tfds(paths: Sequence[str], urls: Sequence[str], decisions: Decisions) -> dict[str, list[str]] | None:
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


def _split_by_names(urls: Sequence[str], own_splits: bool | None, decisions: Decisions) -> dict[str, list[str]]:
    root = os.path.commonprefix([os.path.dirname(url) + "/" for url in urls]).rpartition("/")[0]  # noqa: RUF071 (URLs)
    context = Context(_no_tasks, "", own_splits=own_splits, decisions=decisions)
    named = find_splits([url[len(root) + 1 :] for url in urls], context, root)
    if named is None:
        return {DEFAULT_SPLIT: list(urls)}
    splits: dict[str, list[str]] = {split: [] for split in sort_splits(named.splits)}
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
    splits: Mapping[str, Sequence[str]], folder: str, given: Stated, runner: Runner, decisions: Decisions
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
    schema = infer_schema(observed, {shard.path: shard.records for shard in shards}, given, decisions)
    write = Write(0, {"kind": ADOPTED}, given.to_options(), sum(shard.records for shard in shards))
    return Manifest(schema, 1, (write,), shards)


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
            kind = _guess_record(frames.payload(row))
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
        kind = _guess_file(head)
        observer.refuse(f"{name} is not a TFRecord file, {f'but {kind}' if kind else 'plain, gzip or zlib'}")
        compression = "none"
    with storage.reader(task.url) as file, storage.writer(task.index_url) as index:
        checksummed = ChecksumReader(file)
        try:
            for frames in _write_index(checksummed, compression, index):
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


def _write_index(file: Any, compression: str, index: BinaryIO) -> Iterator[Frames]:
    index.write(INDEX_START)
    for frames in framing.scan(file, compression):
        index.write(index_entries(frames, frames.offset(0)))
        yield frames


def _guess_file(head: bytes) -> str | None:
    return next((kind for start, kind in _FILES.items() if head.startswith(start)), None)


def _guess_record(payload: memoryview) -> str | None:
    """What a record that is no Example looks like."""
    head = bytes(payload[:_HEAD_BYTES])
    if _EVENT.match(head):
        return "a TensorBoard event"
    if starts_as_tensor(head):
        return "a tensor from tf.io.serialize_tensor, with no Example around it"
    if looks_like_image(head):
        return "an image file, with no Example around it"
    if not re.search(CONTROLS.encode(), head) and "\ufffd" not in head.decode(errors="replace")[:-1]:
        return "text"
    return None
