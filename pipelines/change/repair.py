"""`shardwright.repair`: rebuild the damaged files of a dataset, to the very bytes that its manifest describes.

The manifest stays as it is. Files are rebuilt in `.work`, and move into place only when every one of them has been
found right. Each move replaces a bad file by a good one, so a kill leaves the dataset no worse than it was.
"""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES, offsets_of
from shardwright.blocks.conform import Rules
from shardwright.codec.core import crc32c
from shardwright.codec.encoder import frame_block
from shardwright.codec.framing import Frames
from shardwright.codec.memory import Recycler
from shardwright.converters import descriptions
from shardwright.converters.source import Part, PartTask, Rows, Source
from shardwright.converters.stored import IN_PLACE
from shardwright.errors import DataError, Error, Placeholder, counted, listing, option
from shardwright.format.manifest import Manifest, Shard, Write, is_own_name
from shardwright.format.shard_reading import NotIntact, has_checksum, read_intact_frames
from shardwright.format.shards import INDEX_START, ChecksumReader, index_entries, open_shard_writer
from shardwright.pipelines.execution.runner import Runner, running
from shardwright.pipelines.replay import (
    UNRECORDED,
    OtherCount,
    Replay,
    Unrecorded,
    match_sources_to_writes,
    require_source_at,
)
from shardwright.pipelines.splits.seeded import shuffle_keys
from shardwright.pipelines.workspace import workspace
from shardwright.schema.dtypes import Array
from shardwright.storage.paths import Path
from shardwright.tasks import report

_LISTED = 3


@dataclass(frozen=True)
class Repair:
    """What `repair` rebuilt, by the paths in the manifest. `indexes` are those whose shards were sound."""

    path: str
    shards: tuple[str, ...]
    indexes: tuple[str, ...]

    def __str__(self) -> str:
        if not self.shards and not self.indexes:
            return f"Nothing to repair: the shards and indexes of {storage.shown(self.path)} are as they were written."
        lines = [f"Repaired {storage.shown(self.path)}"]
        lines += [f"  {name} (from the source)" for name in self.shards]
        lines += [f"  {name} (from its shard)" for name in self.indexes]
        return "\n".join(lines)


def repair(
    path: Path,
    source: Source | Sequence[Source] | Path | None = None,
    *,
    workers: int | None = None,
    quiet: bool = False,
) -> Repair:
    """Rebuild the shards and indexes that are damaged or missing: all of them, or else none.

    A shard gets the very bytes that it had, and a deleted record never comes back. The source must have the same number
    of records, with those of the damaged shards unchanged. Images that were encoded anew need the same Pillow, and gzip
    the same zlib. An index needs only its shard. Manifests, rejects files, and the shards of `adopt` and `WriteDataset`
    cannot be rebuilt.

    Args:
        path: The dataset.
        source: Where the source is now, if it has moved; or the source itself, if the manifest cannot build it again;
            or a list with the sources of several writes.
        workers: How many to run. By default one for each core.
        quiet: Show no progress bar.
    """
    root = storage.locate(path)
    given = descriptions.parse_given(source)
    places = [given] if isinstance(given, str) else [url for own in given or () for url in own.urls]
    with running(workers, quiet=quiet, urls=[root, *places]) as runner, storage.explain_errors():
        manifest = Manifest.load(root)  # Before the lock, which would make a folder where there is no dataset.
        if isinstance(given, str):
            require_source_at(manifest, given)
        with workspace(root) as space:
            space.sweep(kinds=("scratch",))
            manifest, runner = Manifest.load(root), replace(runner, scratch=space.scratch)
            runner.expect_bytes(sum(shard.bytes for shard in manifest.shards))
            examine = partial(_examine, root=root, scratch=space.scratch)
            findings = runner.map("Checking", examine, manifest.shards, [shard.records for shard in manifest.shards])
            by_shard = list(zip(manifest.shards, findings, strict=True))
            damaged = [shard for shard, finding in by_shard if not finding.is_intact]
            indexes = [shard.index for shard, finding in by_shard if finding.has_new_index]
            _rebuild_all(root, manifest, damaged, given, runner)
            space.put_back([*(name for shard in damaged for name in (shard.path, shard.index)), *indexes])
    return Repair(root, tuple(shard.path for shard in damaged), tuple(indexes))


def explain_missing_source(write: Write) -> str | None:
    """Why the manifest alone does not lead to a write's source, and what to do instead, as the end of a sentence."""
    if descriptions.is_on_record(write.source):
        return None
    if write.is_foreign:
        return "the records were adopted, so there is no source. Restore them from a copy."
    if write.source.get("kind") == "beam":
        return "a pipeline of your own wrote the records. Restore them from a copy, or run it again."
    call = "sw.repair(path, source=source)"
    if write.source.get(IN_PLACE):
        return f"the dataset has replaced its own source. If you kept a copy, pass it as a source: {call}."
    made = "steps, and a manifest never runs code" if "steps" in write.source else "Python, and not from files"
    return f"the records came from {made}. Pass the same source again: {call}."


def _stage_url(scratch: str, name: str) -> str:
    if not is_own_name(name):
        raise DataError(f"The manifest names {name}, which is no file that shardwright may write.")
    return storage.join(scratch, os.path.basename(name))


@dataclass(frozen=True)
class _Finding:
    is_intact: bool
    has_new_index: bool = False


def _examine(shard: Shard, root: str, scratch: str) -> _Finding:
    """Stages an index where that alone is wrong."""
    crc = crc32c(INDEX_START)
    try:
        for frames in read_intact_frames(root, shard):
            crc = crc32c(index_entries(frames, frames.offset(0)), crc)
            report(len(frames))
    except NotIntact:
        return _Finding(is_intact=False)
    if _compute_crc(storage.join(root, shard.index)) == crc:
        return _Finding(is_intact=True)
    with storage.writer(_stage_url(scratch, shard.index)) as index:
        index.write(INDEX_START)
        index.writelines(index_entries(frames, frames.offset(0)) for frames in read_intact_frames(root, shard))
    return _Finding(is_intact=True, has_new_index=True)


def _compute_crc(url: str) -> int | None:
    if not storage.is_file(url):
        return None
    with storage.reader(url) as file:
        checksummed = ChecksumReader(file)
        checksummed.drain()
    return checksummed.crc


@dataclass(frozen=True)
class _RebuildTask(PartTask):
    """A shard and its rows of the source. `seed` is that of the shuffle, if they are stored in one."""

    shard: Shard
    seed: int | None


def _rebuild_all(
    root: str, manifest: Manifest, damaged: Sequence[Shard], given: list[Source] | str | None, runner: Runner
) -> None:
    """Stage every damaged shard with its index, or tell why not."""
    reasons = []
    sources = match_sources_to_writes(manifest, given) if isinstance(given, list) and damaged else {}
    for write in manifest.writes:
        shards = [shard for shard in damaged if shard.write == write.id]
        if not shards:
            continue
        own = sources.get(write.id, given if isinstance(given, str) else None)
        reason = _rebuild_write(root, manifest, write, shards, own, runner)
        # Sources that look alike, such as lists of dicts, are told apart by the bytes that they give.
        others = (
            [source for source in sources.values() if source is not own]
            if reason and explain_missing_source(write)
            else []
        )
        if reason and all(_rebuild_write(root, manifest, write, shards, other, runner) for other in others):
            reasons.append(f"{listing([storage.shown(shard.path) for shard in shards], _LISTED)}: {reason}")
    if reasons:
        title = f"{storage.shown(root)} has {counted(len(damaged), 'damaged or missing shard')}, and was left as it is."
        raise DataError("\n".join([title, *(f"Cannot rebuild {reason}" for reason in reasons)]))


def _rebuild_write(
    root: str, manifest: Manifest, write: Write, shards: Sequence[Shard], given: Source | str | None, runner: Runner
) -> str | None:
    """Gives the reason, if some of the shards cannot be staged."""
    reason = explain_missing_source(write)
    if write.is_foreign or (reason and not isinstance(given, Source)):
        return reason
    original = f"Name the original with {option('source', Placeholder('PATH'))}."
    try:
        replay = Replay.of(root, manifest, write, given, runner)
        tasks = list(_make_tasks(replay, shards))
        rebuild = partial(_rebuild, rules=replay.plan.rules, scratch=runner.scratch)
        failures = runner.map("Rebuilding", rebuild, tasks, [task.shard.records for task in tasks])
    except Unrecorded as error:
        return f"its write {error} Repair it with that release, or convert it again."
    except OtherCount as error:
        return f"the source has changed: it {error}. {original}"
    except (Error, TypeError) as error:
        moved = f"If it has moved, say where with {option('source', Placeholder('PATH'))}."
        return f"the source cannot be read as it was. {error}\n{moved}"
    if failure := next(filter(None, failures), None):
        doubt = "" if replay.is_sure else f" Or it is read otherwise: its write {UNRECORDED}."
        return f"{failure}{doubt} {original}"
    return None


def _make_tasks(replay: Replay, shards: Sequence[Shard]) -> Iterator[_RebuildTask]:
    seed = replay.plan.options.seed if replay.plan.options.shuffle else None
    wanted = {shard.path for shard in shards}
    for split in dict.fromkeys(shard.split for shard in shards):
        for shard, positions in replay.placed(split):
            if shard.path in wanted:
                # A shard whose records were all set aside has no rows, and a part needs some. It is never read.
                rows = Rows.of(np.sort(positions)) if shard.records else Rows.span(0, 1)
                yield _RebuildTask(rows, replay.plan.survey.part(rows), shard, seed)


class _NowBad(Exception):
    """A record that was stored would be set aside today."""


def _rebuild(task: _RebuildTask, rules: Rules, scratch: str) -> str | None:
    """Gives a sentence on what is wrong, if the shard does not come out as it was."""
    shard = task.shard
    records = _encode_part(task.part, rules) if shard.records else iter(())
    if task.seed is not None and shard.records:
        records = _reorder(records, np.argsort(shuffle_keys(task.rows.positions(), task.seed)))
    try:
        with open_shard_writer(
            _stage_url(scratch, shard.path), _stage_url(scratch, shard.index), shard.compression
        ) as writer:
            for frames in records:
                writer.add(frames)
    except _NowBad as bad:
        return f"the source has changed: {bad}."
    if has_checksum(shard, writer.size, writer.crc):
        return None
    return "the source gives other bytes now. It has changed, or a library that encodes images or compresses has."


def _encode_part(part: Part, rules: Rules) -> Iterator[Frames]:
    for block in part.blocks():
        if len(block):
            block, frames = frame_block(block, rules)
        if block.rejects:
            raise _NowBad(f"{part.origin(block.rejects[0].position)}: {block.rejects[0].reason}")
        if len(block):
            yield frames
        report(len(block))


def _reorder(records: Iterator[Frames], order: Array) -> Iterator[Frames]:
    """The records in another order, by way of a temporary file, as a shard may be larger than the memory."""
    with tempfile.TemporaryFile() as file:
        lengths = []
        for frames in records:
            file.write(frames.data[frames.offsets[0] : frames.offsets[-1]].data)
            lengths.append(np.diff(frames.offsets))
        file.flush()
        data, sizes = np.memmap(file, np.uint8, "r"), np.concatenate(lengths)
        whole, memory = Frames(data, offsets_of(sizes)), Recycler()
        for rows in np.array_split(order, min(len(order), math.ceil(len(data) / BLOCK_BYTES))):
            yield whole.take(rows, memory)
