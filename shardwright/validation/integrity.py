"""Read a shard to its end, and tell how it differs from what the manifest and its index say."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Shard
from shardwright.format.shards import Checksummed, WrongIndex, checksum_of, read_index
from shardwright.format.wire import framing
from shardwright.format.wire.framing import CutOff, Damage, Frames
from shardwright.validation.report import EXAMPLES, Example, Problem, shard_problem


def example_at(shard: str, frames: Frames, row: int, detail: str = "") -> Example:
    return Example(detail, shard, frames.first + row, frames.offset(row))


def _index_problem(example: Example) -> Problem:
    return shard_problem("wrong_index", "indexes are missing or wrong", example)


class ShardReading:
    """One pass over a shard, which goes on past bad records.

    `problems`, `records` and `checksum` are complete once `frames` has ended.
    """

    def __init__(self, root: str, shard: Shard) -> None:
        self.name = storage.shown(shard.path)
        self.problems: list[Problem] = []
        self.records = 0
        self.checksum: dict[str, str] | None = None
        self._root, self._shard = root, shard
        self._size = 0
        self._end = 0  # The byte after the last whole record.
        self._damage: Damage | None = None
        self._wrong_entry: Example | None = None
        self._has_corrupt_records = False

    def frames(self, features: int = 1) -> Iterator[tuple[Frames, Array]]:
        """Some records at a time, with the rows whose payload is damaged."""
        index = self._index()
        try:
            with storage.reader(storage.join(self._root, self._shard.path)) as file:
                checksummed = Checksummed(file)
                yield from self._follow(checksummed, index, features)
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

    def _follow(self, file: Any, index: Array | None, features: int) -> Iterator[tuple[Frames, Array]]:
        try:
            for frames in framing.scan(file, self._shard.compression, features):
                damaged = frames.damaged()
                if len(damaged):
                    self._add_corrupt(frames, damaged)
                if index is not None and self._wrong_entry is None:
                    self._wrong_entry = self._first_wrong_entry(index, frames)
                self.records += len(frames)
                self._end = frames.offset(len(frames))
                yield frames, damaged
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
