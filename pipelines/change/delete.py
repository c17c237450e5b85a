"""`shardwright.delete`: take records out of a dataset, and leave nothing of them in its files.

A first pass reads the features that choose, and finds the rows. A second reads the splits that lose some. It copies the
other records of each shard with a match into a file of the next generation, and measures all that stays, since a
minimum or a class count tells of a record too. The commit is that of a conversion, and ends each earlier version that
has any of the records, or a name that goes with them.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.codec.memory import Recycler
from shardwright.converters.source import digest, within
from shardwright.errors import DataError, UsageError, counted, listing, option, spelled
from shardwright.format import statistics, versions
from shardwright.format.manifest import ADOPTED, ADOPTED_COPY, WORK, Manifest, Shard, Write, shard_name
from shardwright.format.measuring import measure
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_intact_blocks
from shardwright.format.shards import checksum_of, open_shard_writer
from shardwright.format.statistics import Statistics
from shardwright.pipelines.change import traces
from shardwright.pipelines.change.matching import Condition, KeyFile, as_text, as_values, show_value, tidy_line
from shardwright.pipelines.change.search import Search, explain_unmatched
from shardwright.pipelines.commit import SUFFIXES, fill_largest_shapes, shard_number
from shardwright.pipelines.execution.runner import Runner, running
from shardwright.pipelines.replay import add_deleted
from shardwright.pipelines.workspace import Request, Workspace, workspace
from shardwright.questions import Answer, ask
from shardwright.schema.dtypes import Array
from shardwright.storage.paths import Path
from shardwright.tasks import report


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
        return "\n".join(lines)


def delete(
    path: Path,
    where: Mapping[str, Any] | None = None,
    *,
    keys: Path | None = None,
    dry_run: bool = False,
    ignore_case: bool | None = None,
    missing_ok: bool = False,
    workers: int | None = None,
    quiet: bool = False,
) -> Deletion:
    """Delete records from every split. Only the shards that hold one are written again.

    Text and integers match exactly, a float matches the value that prints so, and a time is one instant in ISO form and
    UTC. In a file of keys, blank lines and those that start with "# " are skipped. Every shard is read, so a damaged
    one must be repaired first. A split that loses all its records goes. A delete that would leave none at all is
    refused.

    All else in the folder that could tell of a record goes too. Statistics are measured again, and the earlier versions
    that have it end. A class that loses its last record keeps its id, and is named "(deleted ID)". Lines of rejects
    files that quote a value are blanked, and so is the path of a source file that is named after it, if it is one of
    several; `repair` then needs `source`. What killed jobs left, DALI's indexes and TFDS's metadata are removed. To
    export to TFDS again, first convert the dataset onto itself, as TFDS needs evenly named shards.

    This user's cache on this machine is purged. On any other that has read the dataset, repeat the delete with
    `missing_ok`, or remove the cache. The source, adopted shards, copies, exports, pages from `inspect` and a bucket's
    old versions are not touched.

    Args:
        path: The dataset.
        where: A value, or several, by feature. A record goes if each of these features has one of its values. A label
            takes class names, a list matches by any of its elements, and None matches a gap.
        keys: In place of `where`, a file with a value of `key` on each line. A first line may name another feature.
        dry_run: Count the records, and change nothing.
        ignore_case: Whether text also matches in another case or Unicode form, or with spaces around it. By default
            that is asked, where the dataset has such a value.
        missing_ok: Go on though some value matches no record.
        workers: How many to run. By default one for each core.
        quiet: Show no progress bar.

    Returns:
        A summary to print. Its `records` counts those that went, `splits` and `left` what each split lost and still
            has, and `unmatched` lists the values that no record had.

    Raises:
        DataError: A value matches no record. Nothing is deleted, and the message gives the nearest values.
    """
    root = storage.locate(path)
    if (keys is None) == (not where) or not isinstance(where or {}, Mapping) or isinstance(keys, list | tuple | set):
        example = option("where", {"id": 17})
        raise UsageError(f"Say what to delete, either as in {example} or with a file as {option('keys')}.")
    with running(workers, quiet=quiet, urls=[root]) as runner, storage.explain_errors():
        manifest = Manifest.load(root)
        runner.expect_bytes(sum(shard.bytes for shard in manifest.shards))
        find = partial(_Change.find, root, where=where, keys=keys, ignore_case=ignore_case, runner=runner)
        if dry_run:
            # Where there is work, a killed commit may have left strays, which the next job takes back.
            if not storage.is_folder(storage.join(root, WORK)):
                traces.require_no_strays(root, manifest)
            change = find(manifest)
            change.require_clear(ignore_case, missing_ok, runner)
            return replace(change.summarize(), dry_run=True)
        with workspace(root) as space:
            space.sweep(kinds=("scratch",))
            old = Manifest.load(root)
            traces.require_no_strays(root, old)
            traces.purge_cache(root, old, old)  # The same delete may have run on another machine.
            change = find(old)
            if space.committed and space.committed.job == change.request and not change.rows:
                space.finish(space.committed.folder)
                note = "An earlier delete was stopped just after its commit. Its work files are gone now."
                return replace(change.summarize(), notes=(note,))
            change.require_clear(ignore_case, missing_ok, runner)
            outcome = change.summarize()
            if change.is_empty:
                space.sweep(kinds=("job", "steps"))
            else:
                traces.purge_cache(root, old, change.commit(space, runner))
            return outcome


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
    position, new, writer, memory = task.first, task.new, None, Recycler()
    with ExitStack() as stack:
        if len(task.rows):
            urls = [storage.join(scratch, os.path.basename(name)) for name in (new.path, new.index)]
            writer = stack.enter_context(open_shard_writer(urls[0], urls[1], new.compression))
        for frames, block in read_intact_blocks(root, task.shard, schema):
            going = within(task.rows, frames.first, frames.first + len(frames)) - frames.first
            staying = np.delete(np.arange(len(frames)), going)
            if len(staying):
                kept = replace(block.take(staying), positions=position + np.arange(len(staying)))
                measured = statistics.merge([measured, measure(schema, kept, task.total)])
                position += len(staying)
                if writer:
                    writer.add(frames.take(staying, memory) if len(going) else frames)
            report(len(frames))
    if writer:
        new = replace(new, bytes=writer.size, checksum=checksum_of(writer.crc))
    return _Kept(new, measured)


@dataclass(frozen=True)
class _Change:
    """All that a delete has found, before it writes anything.

    Attributes:
        rejects: By write, the new contents of each rejects file that quotes a value, and in how many lines it does.
        writes: By id, those that lose a name or a path.
    """

    root: str
    old: Manifest
    request: Request
    search: Search
    rejects: dict[int, tuple[bytes, int]]
    writes: dict[int, Write]

    @classmethod
    def find(
        cls,
        root: str,
        old: Manifest,
        *,
        where: Mapping[str, Any] | None,
        keys: Path | None,
        ignore_case: bool | None,
        runner: Runner,
    ) -> "_Change":
        listed = None if keys is None else KeyFile.read(storage.locate(keys), old.schema)
        wanted = {listed.name: listed.values} if listed else where or {}
        conditions = [Condition.of(name, old.schema.require(name), as_values(wanted[name])) for name in wanted]
        # The journal keeps this. It is enough to tell the same command from another, and too little to tell a value.
        values = digest(sorted(map(as_text, condition.given)) for condition in conditions)[:4]
        request = Request(digest(["delete", list(wanted)]), values)
        search = Search.run(root, old, conditions, runner)
        if listed and listed.are_literal:
            tidy = {line: tidy_line(line) for line in search.unmatched.get(listed.name, ()) if tidy_line(line) != line}
            if tidy:
                lines = [value for line in listed.values if (value := tidy.get(line, line))]
                search = Search.run(root, old, [Condition.of(listed.name, old.schema[listed.name], lines)], runner)
        if ignore_case and search.variants:
            search = search.add_variants(root, old, runner)

        gone = [name for names in search.blanks.values() for name in names]
        mentions = traces.Mentions([*gone, *(value for condition in search.conditions for value in condition.given)])
        blanked = {write.id: traces.blank_rejects(root, write, mentions) for write in old.writes}
        rejects = {write_id: (data, count) for write_id, (data, count) in blanked.items() if count}
        if len(conditions) == 1:
            gone += search.conditions[0].texts
        writes = [new for write in old.writes if (new := traces.blank_write(write, search.blanks, gone)) != write]
        return cls(root, old, request, search, rejects, {write.id: write for write in writes})

    @property
    def rows(self) -> dict[str, Array]:
        return self.search.rows

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self.rejects or self.writes or self.search.blanks)

    def require_clear(self, ignore_case: bool | None, missing_ok: bool, runner: Runner) -> None:
        """Stop where the user might else believe that somebody's records are gone, while some stay."""
        variants = [f"the {name} {listing(list(map(show_value, own)))}" for name, own in self.search.variants.items()]
        if self.search.unmatched and not missing_ok:
            lines = list(explain_unmatched(self.root, self.old, self.search, runner))
            if variants and ignore_case is None:
                lines.append(f"{option('ignore_case', True)} also takes {' and '.join(variants)}.")
            skip = option("missing_ok", True)
            raise DataError("\n".join([*lines, f"Nothing was deleted. If that is as it should be, pass {skip}."]))
        if variants and ignore_case is None:
            raise ask(
                f"Other records have {' and '.join(variants)}, which differs from what was given only in case, spaces "
                "or Unicode form. Nothing was deleted.",
                Answer("those are meant too", {"ignore_case": True}),
                Answer("they are others, and stay", {"ignore_case": False}),
            )

    def _count_lost(self) -> Counter[str]:
        lost: Counter[str] = Counter()
        for shard in self.old.shards:
            if shard.path in self.rows:
                lost[shard.split] += len(self.rows[shard.path])
        return lost

    def _find_adopted(self) -> list[Shard]:
        """The shards with a match that belong to somebody else."""
        writes = {write.id for write in self.old.writes if write.source.get("kind") == ADOPTED}
        return [shard for shard in self.old.shards if shard.write in writes and shard.path in self.rows]

    def summarize(self) -> Deletion:
        """Raises where the delete must not go on."""
        lost = self._count_lost()
        left, where = Counter(self.old.splits) - lost, storage.shown(self.root)
        if not left:
            raise DataError(
                f"Every record of {where} matches, and a dataset cannot be empty. Remove its folder instead."
            )
        copy = spelled(command_line="`shardwright convert dataset`", python="sw.convert(sw.Stored(path), new)")
        if inside := [
            shard.path for shard in self._find_adopted() if storage.join(self.root, shard.path) != shard.path
        ]:
            raise DataError(
                f"The records are in {listing(inside, 3)}. Adopted shards are never changed or removed, so they would "
                f"stay in {where}. Make a dataset in another folder with {copy}, and delete from that."
            )
        adopted = {shard.path for shard in self._find_adopted()}
        names = [
            *(self.rows.keys() - adopted),
            *(one.rejects or "" for one in self.old.writes if one.id in self.rejects),
        ]
        if links := sorted(name for name in names if os.path.islink(storage.join(self.root, name))):
            raise DataError(
                f"The records are in {listing(links, 3)}, which is a link, so they would stay in the file behind "
                f"it. Make a dataset in another folder with {copy}, delete from that, and remove the linked files."
            )
        return Deletion(
            self.root, dict(lost), dict(left), len(self.rows), self.search.unmatched, tuple(self._make_notes())
        )

    def _make_notes(self) -> Iterator[str]:
        for name, values in self.search.unmatched.items():
            yield f"Passed over the {name} {listing([show_value(value) for value in values])}, which matched no record."
        if adopted := [storage.shown(shard.path) for shard in self._find_adopted()]:
            yield (
                f"Adopted shards are this dataset's source, so the records are still in {listing(adopted, 3)}. The "
                "dataset gets copies without them."
            )
        for name, names in self.search.blanks.items():
            changes = listing([f"{old!r} to {new!r}" for old, new in names.items()], 3)
            yield f"No record is left with these values of {name}, so the schema changes {changes}."
        if lines := sum(count for _, count in self.rejects.values()):
            yield f"These values are also blanked out of {counted(lines, 'line')} about records that were set aside."
        if any(self.writes.get(write.id, write).source != write.source for write in self.old.writes):
            yield f"The manifest forgets the source files named after them, so a repair needs {option('source')}."
        found = [] if self.is_empty else storage.names(self.root)
        for name, tool in (("dali", "dali"), ("dataset_info.json", "tfds")):
            if name in found:
                yield f"`shardwright export {tool}` must be run again, as the dataset has changed."

    def commit(self, space: Workspace, runner: Runner) -> Manifest:
        old, generation = self.old, self.old.next_generation
        copies = Write(max(write.id for write in old.writes) + 1, {"kind": ADOPTED_COPY}, {}, 0)
        tasks = list(self._make_tasks(generation, copies.id))
        keep = partial(_keep, root=self.root, schema=old.schema, scratch=space.scratch)
        results = runner.map("Rewriting", keep, tasks, [task.shard.records for task in tasks])

        lost = self._count_lost()
        by_path = {task.shard.path: result.shard for task, result in zip(tasks, results, strict=True)}
        shards = [by_path.get(one.path, one) for one in old.shards if one.path in by_path or one.split not in lost]
        measured = {split: found for split, found in old.statistics.items() if split not in lost}
        for result in results:
            split = result.shard.split
            measured[split] = statistics.merge([measured.get(split, {}), result.statistics])
        splits = dict.fromkeys(shard.split for shard in shards)
        measured = {split: measured[split] for split in splits if split in measured}
        schema = fill_largest_shapes(old.schema, measured.values()) if len(measured) == len(splits) else old.schema

        copies = replace(copies, records=sum(shard.records for shard in shards if shard.write == copies.id))
        used = {shard.write for shard in shards}
        writes = [
            self._update_write(write, generation, space.scratch) for write in (*old.writes, copies) if write.id in used
        ]
        schema = traces.blank_schema(schema, self.search.blanks)
        manifest = Manifest(schema, generation, tuple(writes), tuple(shards), measured)
        moves = {name: os.path.basename(name) for name in sorted(manifest.files() - old.files())}
        folder = os.path.basename(space.scratch)
        return space.commit(
            folder, manifest, moves, old, self.request, change=versions.DELETE, may_stay=traces.tells_no_more
        )

    def _make_tasks(self, generation: int, copies_id: int) -> Iterator[_KeepTask]:
        """One for each shard that still has records, of the splits that lose some."""
        adopted = {shard.path for shard in self._find_adopted()}
        for split, lost in self._count_lost().items():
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

    def _update_write(self, write: Write, generation: int, scratch: str) -> Write:
        """A write with the places of the records that it loses. Stages its rejects file, if that changes."""
        write = self.writes.get(write.id, write)
        numbers: dict[str, list[Array]] = {}
        before: Counter[str] = Counter()
        for shard in self.old.shards:
            if shard.write == write.id and not write.is_foreign:
                if shard.path in self.rows:
                    numbers.setdefault(shard.split, []).append(before[shard.split] + self.rows[shard.path])
                before[shard.split] += shard.records
        for split, own in numbers.items():
            write = add_deleted(write, split, np.concatenate(own))
        if write.id not in self.rejects:
            return write
        name = f"{shard_name('write', generation, write.id)}.jsonl"
        storage.write(storage.join(scratch, name), self.rejects[write.id][0])
        return replace(write, rejects=f"rejects/{name}")
