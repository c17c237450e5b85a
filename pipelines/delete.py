"""`shardwright.delete`: take records out of a dataset, and leave nothing of them in its files.

A first pass reads the features that choose, and finds the rows. A second reads the splits that lose some. It copies the
other records of each shard with a match into a file of the next generation, and measures all that stays, since a
minimum or a class count tells of a record too. The commit is that of a conversion.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.measuring import measure
from shardwright.converters.source import digest, within
from shardwright.errors import DataError, UsageError, counted, listing, option, spelled
from shardwright.execution.runner import Runner, running
from shardwright.execution.session import report
from shardwright.format import statistics
from shardwright.format.dtypes import Array
from shardwright.format.manifest import ADOPTED, ADOPTED_COPY, Manifest, Shard, Write, shard_name
from shardwright.format.schema import Schema
from shardwright.format.shards import checksum_of, shard_writer
from shardwright.format.statistics import Statistics
from shardwright.pipelines import traces
from shardwright.pipelines.commit import SUFFIXES, shard_number, with_largest_shapes
from shardwright.pipelines.deletions import with_deleted
from shardwright.pipelines.intact import intact_blocks
from shardwright.pipelines.key_files import KeyFile, tidied
from shardwright.pipelines.matching import Condition, as_values, shown
from shardwright.pipelines.passing import taken
from shardwright.pipelines.workspace import Request, Workspace, workspace
from shardwright.storage.paths import Path


@dataclass(frozen=True)
class Deletion:
    """What `delete` took out or, in a dry run, would take out.

    Attributes:
        splits, left: The records that each split lost, and those that it still has.
        shards: How many shards held them.
        unmatched: By feature, the values that no deleted record has.
    """

    path: str
    splits: dict[str, int]
    left: dict[str, int]
    shards: int
    unmatched: dict[str, list[Any]]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    dry_run: bool = False

    @property
    def records(self) -> int:
        return sum(self.splits.values())

    def __str__(self) -> str:
        verb = "Would delete" if self.dry_run else "Deleted"
        lines = [f"{verb} {counted(self.records, 'record')} from {storage.shown(self.path)}"]
        if self.shards:
            lines[0] += f", in {counted(self.shards, 'shard')}"
        width = max(map(len, self.splits), default=0)
        for split, count in self.splits.items():
            left = f"{self.left[split]:,} left" if split in self.left else "none left, so the split goes"
            lines.append(f"  {split:<{width}}  {counted(count, 'record')}; {left}")
        lines += [f"Note: {note}" for note in self.notes]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(lines)


def delete(
    path: Path,
    where: Mapping[str, Any] | None = None,
    *,
    keys: Path | None = None,
    dry_run: bool = False,
    strict: bool = False,
    workers: int | None = None,
    quiet: bool = False,
) -> Deletion:
    """Delete records from every split. Only the shards that hold one are written again.

    Args:
        path: The dataset.
        where: A value, or several, by feature. A record goes if each of these features has one of its values. A label
            takes class names, a list matches by any of its elements, and None matches a gap.
        keys: In place of `where`, a file with a value of `key` on each line. A first line may name another feature.
        dry_run: Count the records, and change nothing.
        strict: Change nothing if there is a warning, as for a value that matches no record.
        workers: How many to run. By default one for each core.
        quiet: Show no progress bar.

    Returns:
        A summary to print. Its `records` counts those that went, `splits` and `left` what each split lost and still
            has, and `unmatched` lists the values that no record had.
    """
    root = storage.locate(path)
    if (keys is None) == (not where) or not isinstance(where or {}, Mapping):
        example = option("where", {"id": 17})
        raise UsageError(f"Say what to delete, either as in {example} or with {option('keys')}.")
    with running(workers, quiet=quiet, in_process=root.startswith("memory://")) as runner, storage.explained():
        manifest = Manifest.load(root)
        runner.expect_bytes(sum(shard.bytes for shard in manifest.shards))
        if dry_run:
            change = _Change.find(root, manifest, where, keys, runner)
            return replace(change.outcome(strict), dry_run=True)
        with workspace(root) as space:
            space.sweep(kinds=("scratch",))
            change = _Change.find(root, Manifest.load(root), where, keys, runner)
            request = Request(digest(["delete", where and list(where), keys and storage.locate(keys)]), "")
            if change.is_empty and space.committed and space.committed.job == request:
                space.finish(space.committed.folder)
                note = "An earlier delete was stopped just after its commit. Its work files are gone now."
                outcome = change.outcome(strict=False)
                return replace(outcome, notes=(note, *outcome.notes))
            outcome = change.outcome(strict)
            if not change.is_empty:
                change.commit(space, runner, request)
            return outcome


@dataclass(frozen=True)
class _Matches:
    """The rows of a shard that go, and for each condition the indexes of the values that they have."""

    rows: Array
    values: list[Array]


def _search_shard(shard: Shard, root: str, schema: Schema, conditions: Sequence[Condition]) -> _Matches:
    nothing = np.zeros(0, np.int64)
    rows, values = [nothing], [nothing for _ in conditions]
    for _, block in intact_blocks(root, shard, {condition.name: schema[condition.name] for condition in conditions}):
        are_met = [condition.met_by(block.columns[condition.name]) for condition in conditions]
        matched = block.take(np.flatnonzero(np.logical_and.reduce(are_met)))
        if len(matched):
            rows.append(matched.positions)
            for index, condition in enumerate(conditions):
                values[index] = np.union1d(values[index], condition.found_in(matched.columns[condition.name]))
        report(len(block))
    return _Matches(np.concatenate(rows), values)


def _search(
    root: str, manifest: Manifest, conditions: Sequence[Condition], runner: Runner
) -> tuple[dict[str, Array], dict[str, list[Any]]]:
    """The rows that go, by the path of each shard that has some, and the values that none of them has, by feature."""
    search = partial(_search_shard, root=root, schema=manifest.schema, conditions=conditions)
    results = runner.map("Searching", search, manifest.shards, [shard.records for shard in manifest.shards])
    unmatched = {}
    for index, condition in enumerate(conditions):
        is_found = np.zeros(len(condition.given), bool)
        for result in results:
            is_found[result.values[index]] = True
        if not is_found.all():
            unmatched[condition.name] = [condition.given[number] for number in np.flatnonzero(~is_found).tolist()]
    by_shard = zip(manifest.shards, results, strict=True)
    return {shard.path: result.rows for shard, result in by_shard if len(result.rows)}, unmatched


@dataclass(frozen=True)
class _KeepTask:
    """A shard of a split that loses records.

    Attributes:
        rows: Those that go.
        new: Its entry in the new manifest, but for the size and the checksum of a file that is yet to be written.
        first, total: Of the records that the split keeps, how many come before this shard, and how many there are.
    """

    shard: Shard
    rows: Array
    new: Shard
    first: int
    total: int


@dataclass(frozen=True)
class _Kept:
    shard: Shard
    statistics: Statistics


def _keep(task: _KeepTask, root: str, schema: Schema, scratch: str) -> _Kept:
    measured: Statistics = {}
    position, new, writer = task.first, task.new, None
    with ExitStack() as stack:
        if len(task.rows):
            urls = [storage.join(scratch, os.path.basename(name)) for name in (new.path, new.index)]
            writer = stack.enter_context(shard_writer(urls[0], urls[1], new.compression))
        for frames, block in intact_blocks(root, task.shard, schema):
            going = within(task.rows, frames.first, frames.first + len(frames)) - frames.first
            staying = np.delete(np.arange(len(frames)), going)
            if len(staying):
                kept = replace(block.take(staying), positions=position + np.arange(len(staying)))
                measured = statistics.merge([measured, measure(schema, kept, task.total)])
                position += len(staying)
                if writer:
                    writer.add(taken(frames, staying))
            report(len(frames))
    if writer:
        new = replace(new, bytes=writer.size, checksum=checksum_of(writer.crc))
    return _Kept(new, measured)


@dataclass(frozen=True)
class _Change:
    """All that a delete has found, before it writes anything.

    Attributes:
        rows: The rows that go, by the path of each shard that has some.
        rejects: By write, the new contents of each rejects file that quotes a value, and in how many lines it does.
    """

    root: str
    old: Manifest
    conditions: Sequence[Condition]
    rows: dict[str, Array]
    unmatched: dict[str, list[Any]]
    rejects: dict[int, tuple[bytes, int]]

    @classmethod
    def find(
        cls, root: str, old: Manifest, where: Mapping[str, Any] | None, keys: Path | None, runner: Runner
    ) -> "_Change":
        listed = None if keys is None else KeyFile.read(storage.locate(keys), old.schema)
        wanted = {listed.name: listed.values} if listed else where or {}
        conditions = [Condition.of(name, old.schema.require(name), as_values(wanted[name])) for name in wanted]
        rows, unmatched = _search(root, old, conditions, runner)
        if listed and listed.are_literal:
            tidy = {line: tidied(line) for line in unmatched.get(listed.name, ()) if tidied(line) != line}
            if tidy:
                values = [value for line in listed.values if (value := tidy.get(line, line))]
                conditions = [Condition.of(listed.name, old.schema[listed.name], values)]
                rows, unmatched = _search(root, old, conditions, runner)
        mentions = traces.Mentions(conditions)
        blanked = {write.id: traces.blanked_rejects(root, write, mentions) for write in old.writes}
        rejects = {write_id: (data, count) for write_id, (data, count) in blanked.items() if count}
        return cls(root, old, conditions, rows, unmatched, rejects)

    @property
    def is_empty(self) -> bool:
        return not self.rows and not self.rejects

    def _lost(self) -> Counter[str]:
        lost: Counter[str] = Counter()
        for shard in self.old.shards:
            if shard.path in self.rows:
                lost[shard.split] += len(self.rows[shard.path])
        return lost

    def _adopted(self) -> list[Shard]:
        """The shards with a match that belong to somebody else."""
        writes = {write.id for write in self.old.writes if write.source.get("kind") == ADOPTED}
        return [shard for shard in self.old.shards if shard.write in writes and shard.path in self.rows]

    def outcome(self, strict: bool) -> Deletion:
        """Raises where the delete must not go on."""
        lost = self._lost()
        left, where = Counter(self.old.splits) - lost, storage.shown(self.root)
        if not left:
            raise DataError(
                f"Every record of {where} matches, and a dataset cannot be empty. Remove its folder instead."
            )
        if inside := [shard.path for shard in self._adopted() if storage.join(self.root, shard.path) != shard.path]:
            copy = spelled(command_line="`shardwright convert dataset`", python="sw.convert(sw.Stored(path), new)")
            raise DataError(
                f"The records are in {listing(inside, 3)}. Adopted shards are never changed or removed, so they would "
                f"stay in {where}. Make a dataset in another folder with {copy}, and delete from that."
            )
        warnings = tuple(self._warnings())
        if strict and warnings:
            raise DataError("\n".join([*warnings, f"Nothing was deleted, because of {option('strict', True)}."]))
        return Deletion(
            self.root, dict(lost), dict(left), len(self.rows), self.unmatched, tuple(self._notes()), warnings
        )

    def _warnings(self) -> Iterator[str]:
        for name, values in self.unmatched.items():
            others = " that meets the other conditions" if len(self.conditions) > 1 else ""
            yield f"No record{others} has the {name} {listing([shown(value) for value in values])}."
        if adopted := [storage.shown(shard.path) for shard in self._adopted()]:
            yield (
                f"Adopted shards are never changed, so the records are still in {listing(adopted, 3)}. The dataset "
                "gets copies without them."
            )
        yield from traces.stray_warnings(self.root, self.old, commits=not self.is_empty)

    def _notes(self) -> Iterator[str]:
        if lines := sum(count for _, count in self.rejects.values()):
            yield f"These values are also blanked out of {counted(lines, 'line')} about records that were set aside."
        if self.rows:
            yield from traces.manifest_notes(self.old, self.conditions)
            yield from traces.export_notes(self.root)

    def commit(self, space: Workspace, runner: Runner, request: Request) -> None:
        old, generation = self.old, self.old.generation + 1
        copies = Write(max(write.id for write in old.writes) + 1, {"kind": ADOPTED_COPY}, {}, 0)
        tasks = list(self._tasks(generation, copies.id))
        keep = partial(_keep, root=self.root, schema=old.schema, scratch=space.scratch)
        results = runner.map("Rewriting", keep, tasks, [task.shard.records for task in tasks])

        lost = self._lost()
        by_path = {task.shard.path: result.shard for task, result in zip(tasks, results, strict=True)}
        shards = [by_path.get(one.path, one) for one in old.shards if one.path in by_path or one.split not in lost]
        measured = {split: found for split, found in old.statistics.items() if split not in lost}
        for result in results:
            split = result.shard.split
            measured[split] = statistics.merge([measured.get(split, {}), result.statistics])
        splits = dict.fromkeys(shard.split for shard in shards)
        measured = {split: measured[split] for split in splits if split in measured}
        schema = with_largest_shapes(old.schema, measured.values()) if len(measured) == len(splits) else old.schema

        copies = replace(copies, records=sum(shard.records for shard in shards if shard.write == copies.id))
        used = {shard.write for shard in shards}
        writes = [
            self._changed(write, generation, space.scratch) for write in (*old.writes, copies) if write.id in used
        ]
        manifest = Manifest(schema, generation, tuple(writes), tuple(shards), measured)
        moves = {name: os.path.basename(name) for name in sorted(manifest.files() - old.files())}
        space.commit(os.path.basename(space.scratch), manifest, moves, old, request)

    def _tasks(self, generation: int, copies_id: int) -> Iterator[_KeepTask]:
        """One for each shard that still has records, of the splits that lose some."""
        adopted = {shard.path for shard in self._adopted()}
        for split, lost in self._lost().items():
            first, total = 0, self.old.splits[split] - lost
            for shard in self.old.shards_of(split):
                rows = self.rows.get(shard.path, np.zeros(0, np.int64))
                new = shard
                if len(rows):
                    stem = shard_name(split, generation, shard_number(shard))
                    compression = "none" if shard.compression == "none" else "gzip"
                    write = copies_id if shard.path in adopted else shard.write
                    path, records = stem + SUFFIXES[compression], shard.records - len(rows)
                    new = Shard(path, f"index/{stem}.idx", split, write, records, 0, compression, {})
                if new.records:
                    yield _KeepTask(shard, rows, new, first, total)
                first += new.records

    def _changed(self, write: Write, generation: int, scratch: str) -> Write:
        """A write with the places of the records that it loses. Stages its rejects file, if that changes."""
        numbers: dict[str, list[Array]] = {}
        before: Counter[str] = Counter()
        for shard in self.old.shards:
            if shard.write == write.id and not write.is_foreign:
                if shard.path in self.rows:
                    numbers.setdefault(shard.split, []).append(before[shard.split] + self.rows[shard.path])
                before[shard.split] += shard.records
        for split, own in numbers.items():
            write = with_deleted(write, split, np.concatenate(own))
        if write.id not in self.rejects:
            return write
        name = f"{shard_name('write', generation, write.id)}.jsonl"
        storage.write(storage.join(scratch, name), self.rejects[write.id][0])
        return replace(write, rejects=f"rejects/{name}")
