"""The task that checks one shard, in one pass: its bytes against the manifest and the index, then its records.

It goes on past bad records, as far as the shard can be followed. It keeps no block, only what judging the whole
dataset needs: problems, which are grouped as they come, and a few facts about each feature.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Column, block_bytes
from shardwright.codec import framing
from shardwright.codec.core import crc32c
from shardwright.codec.framing import CutOff, Damage, Frames
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError
from shardwright.format import statistics
from shardwright.format.manifest import Shard
from shardwright.format.schema import Schema
from shardwright.format.shards import ChecksumReader, WrongIndex, checksum_of, read_index
from shardwright.format.statistics import Statistics
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.resemblance import looks_like_label
from shardwright.tasks import report
from shardwright.validation import duplicates
from shardwright.validation.records import CheckedBlock, check_block, example_at
from shardwright.validation.report import EXAMPLES, Example, Problem, group_problems, shard_problem

_MOST_PROBLEMS = 1000  # A shard with this many gets no more warnings of unknown names, as each record may have its own.
_MOST_CLASSES = 100_000
_FIRST_LOOK = 8  # The records that are hashed first. They nearly always show that a feature varies.
_Visit = Callable[[Frames, Array], None]  # Given some records, and the rows whose payload is damaged.


@dataclass(frozen=True)
class Place:
    """Where a shard stands in its split, which decides the records that statistics sample."""

    first: int
    split_records: int


@dataclass(frozen=True)
class ScanTask:
    """A shard, and what is wanted of it beyond its problems.

    Attributes:
        expected: The user's features, for those whose dtype is the stored one.
        hashes: Where to save the records' hashes, for finding duplicates.
        checks: Where to save the records' checksums, for a comparison with the source.
        place: Given to gather statistics.
    """

    root: str
    shard: Shard
    schema: Schema
    expected: Mapping[str, Feature] = field(default_factory=dict)
    hashes: str | None = None
    checks: str | None = None
    place: Place | None = None

    def where(self) -> str:
        return storage.shown(storage.join(self.root, self.shard.path))


@dataclass(frozen=True)
class ValueObservation:
    """What the values of one feature looked like, as far as judging a split needs it.

    Attributes:
        classes: The ids that occur, if the feature looks like a label.
        hashes: Those of different values. They are gathered only until there are two, which show that it varies.
    """

    missing: int = 0
    classes: frozenset[int] = frozenset()
    hashes: frozenset[int] = frozenset()

    def add(self, name: str, feature: Feature, column: Column) -> "ValueObservation":
        classes, hashes = self.classes, self.hashes
        if looks_like_label(name, feature) and len(classes) <= _MOST_CLASSES:
            classes = classes.union(map(int, np.unique(column.values).tolist()))
        for count in (_FIRST_LOOK, len(column)):
            if len(hashes) < 2:
                first = column.first(count)
                hashes = hashes.union(np.unique(duplicates.hash_records([first], len(first)))[:2].tolist())
        return ValueObservation(self.missing + len(column) - len(column.shapes), classes, hashes)


@dataclass(frozen=True)
class ScanResult:
    """`records` counts those that could be followed, good or bad. `checksum` is None for a shard that is unreadable."""

    problems: tuple[Problem, ...]
    records: int
    checksum: dict[str, str] | None
    observations: dict[str, ValueObservation]
    statistics: Statistics


def scan_shard(task: ScanTask) -> ScanResult:
    shard = _ShardPass(task.root, task.shard)
    records = _RecordPass(task, shard.name)
    shard.run(records.add, block_bytes(len(task.schema), framing.READ_BYTES))
    records.save()
    problems = (*group_problems(shard.problems), *records.problems)
    return ScanResult(problems, shard.records, shard.checksum, records.observations, records.statistics)


class _RecordPass:
    """Checks the records of one shard, a block at a time, and keeps what its task wants of them."""

    def __init__(self, task: ScanTask, name: str) -> None:
        self._task, self._name = task, name
        self.problems: list[Problem] = []
        self.observations = dict.fromkeys(task.schema, ValueObservation())
        self.statistics: Statistics = {}
        self._memory = Recycler()
        self._hashes: list[Array] = []
        self._hashed_records: list[Array] = []
        self._checks = [np.zeros(0, np.uint32)]

    def add(self, frames: Frames, damaged: Array) -> None:
        task = self._task
        checked = check_block(self._name, frames, damaged, task.schema, task.expected, self._memory)
        self.problems += checked.problems
        room = max(0, _MOST_PROBLEMS - len(self.problems))
        self.problems = group_problems(self.problems + checked.unknown[:room])
        for name, column in checked.block.columns.items():
            self.observations[name] = self.observations[name].add(name, task.schema[name], column)
        if task.hashes:
            block = checked.block.take(checked.sound)
            values = [column for name, column in block.columns.items() if not task.schema[name].provenance]
            self._hashes.append(duplicates.hash_records(values, len(block)))
            self._hashed_records.append(block.positions)
        if task.checks:
            self._checks.append(frames.checks)
        if task.place and len(checked.sound):
            self.statistics = statistics.merge([self.statistics, _measure(task.schema, checked, task.place)])
        report(len(frames))

    def save(self) -> None:
        if self._task.hashes and self._hashes:
            duplicates.save(self._task.hashes, np.concatenate(self._hashes), np.concatenate(self._hashed_records))
        if self._task.checks:
            with storage.writer(self._task.checks, sync=False) as file:
                np.save(file, np.concatenate(self._checks))


def _measure(schema: Schema, checked: CheckedBlock, place: Place) -> Statistics:
    """Of the sound records. Padding counts for a feature's shape, and is none of its values."""
    from shardwright.format.measuring import measure  # It loads Arrow, and only adopted shards are measured.

    block = replace(checked.block, positions=checked.block.positions + place.first)
    measured = measure(schema, block.take(checked.sound), place.split_records)
    flat = {name: Feature(schema[name].dtype, (None,)) for name in checked.unpadded}
    held = replace(block, columns=checked.unpadded).take(checked.sound)
    for name, summary in measure(flat, held, place.split_records).items():
        if "max_shape" in summary:
            summary["min_shape"], summary["max_shape"] = measured[name]["min_shape"], measured[name]["max_shape"]
        measured[name] = summary
    return measured


class _ShardPass:
    """One pass over a shard, which goes on past bad records.

    `problems`, `records` and `checksum` are complete once `run` has ended.
    """

    def __init__(self, root: str, shard: Shard) -> None:
        self.name = storage.shown(shard.path)
        self.problems: list[Problem] = []
        self.records = 0
        self.checksum: dict[str, str] | None = None
        self._root, self._shard = root, shard
        self._size = 0
        self._end = 0  # The byte after the last whole record.
        self._crc = 0  # Of the uncompressed bytes before that.
        self._damage: Damage | None = None
        self._wrong_entry: Example | None = None
        self._has_corrupt_records = False

    def run(self, visit: _Visit, read_bytes: int) -> None:
        index = self._index()
        try:
            with storage.reader(storage.join(self._root, self._shard.path)) as file:
                checksummed = ChecksumReader(file)
                if self._shard.compression == "none":  # The records' checksums give the file's, as far as they go.
                    self._follow(file, index, visit, read_bytes)
                    checksummed.size, checksummed.crc = file.seek(self._end), self._crc
                else:
                    self._follow(checksummed, index, visit, read_bytes)
                checksummed.drain()
        except OSError as error:
            storage.raise_if_disk_failed(error, self.name)
            self.problems.append(self._unreadable(error))
            return
        self._size, self.checksum = checksummed.size, checksum_of(checksummed.crc)
        if problem := self._verdict():
            self.problems.append(problem)

    def _index(self) -> Array | None:
        try:
            return read_index(self._root, self._shard)
        except WrongIndex as error:
            detail = error.finding
        except DataError as error:
            detail = str(error)
        self.problems.append(_index_problem(Example(detail, self.name)))
        return None

    def _follow(self, file: Any, index: Array | None, visit: _Visit, read_bytes: int) -> None:
        try:
            for frames in framing.scan(file, self._shard.compression, read_bytes=read_bytes):
                damaged = frames.damaged()
                if len(damaged):
                    self._add_corrupt(frames, damaged)
                    self._crc = crc32c(frames.data[: frames.offsets[-1]], self._crc)
                else:
                    self._crc = frames.add_to_crc(self._crc)
                if index is not None and self._wrong_entry is None:
                    self._wrong_entry = self._first_wrong_entry(index, frames)
                self.records += len(frames)
                self._end = frames.offset(len(frames))
                visit(frames, damaged)
                del frames  # The next block then takes its memory, which is still in the cache.
        except Damage as damage:
            self._damage = damage

    def _add_corrupt(self, frames: Frames, rows: Array) -> None:
        examples = tuple(example_at(self.name, frames, row) for row in rows[:EXAMPLES].tolist())
        message = "records fail their checksum"
        self.problems.append(Problem("corrupt_record", message, count=len(rows), unit="record", examples=examples))
        self._has_corrupt_records = True

    def _first_wrong_entry(self, index: Array, frames: Frames) -> Example | None:
        listed = index[frames.first : frames.first + len(frames) + 1]
        wrong = np.flatnonzero(listed != frames.offsets[: len(listed)] + frames.base)
        if not len(wrong):
            return None
        row = int(wrong[0])
        return example_at(self.name, frames, row, f"{self._shard.index} says byte {listed[row]}")

    def _unreadable(self, error: OSError) -> Problem:
        example = Example(error.strerror or "", self.name)
        if isinstance(error, FileNotFoundError):
            return shard_problem("missing_shard", "shards are missing", example)
        return shard_problem("unreadable_shard", "shards cannot be read", example)

    def _verdict(self) -> Problem | None:
        """The one most telling thing: a cut-off shard also has a wrong count and a wrong checksum."""
        shard, damage = self._shard, self._damage
        is_short = self._size < shard.bytes
        # A short shard whose records are not where its index has them is another shard, and not a part of this one.
        if isinstance(damage, CutOff) or (is_short and not self._wrong_entry):
            detail = f"it has {self._size:,} of {shard.bytes:,} bytes" if is_short else "it ends inside a record"
            example = Example(detail, self.name, self.records, self._end)
            return shard_problem("truncated_shard", "shards are cut off", example)
        if damage:
            example = Example(str(damage), self.name, damage.record, damage.offset)
            return shard_problem("corrupt_shard", "shards cannot be read to their end", example)
        if self._has_changed() and not self._has_corrupt_records:
            detail = (
                f"it has {self.records:,} records in {self._size:,} bytes; the manifest says {shard.records:,} in "
                f"{shard.bytes:,}, with another checksum"
            )
            return shard_problem("changed_shard", "shards are not those that were written", Example(detail, self.name))
        if self.records != shard.records:
            detail = f"it has {self.records:,} records, not {shard.records:,}"
            return shard_problem("manifest", "the manifest miscounts shards", Example(detail, self.name))
        if self._wrong_entry:
            return _index_problem(self._wrong_entry)
        return None

    def _has_changed(self) -> bool:
        written = self._shard.checksum.get("crc32c")
        found = (self.checksum or {}).get("crc32c")
        return self._size != self._shard.bytes or (written is not None and written != found)


def _index_problem(example: Example) -> Problem:
    return shard_problem("wrong_index", "indexes are missing or wrong", example)
