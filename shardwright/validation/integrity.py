"""Read a shard to its end, and tell how it differs from what the manifest and its index say."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Shard
from shardwright.format.shards import Checksummed, checksum_of, read_index
from shardwright.format.wire import framing
from shardwright.format.wire.framing import Frames
from shardwright.validation.report import EXAMPLES, Example, Problem


def records_problem(
    code: str, message: str, shard: str, frames: Frames, rows: Array, detail: Any, **about: Any
) -> Problem:
    """A problem of some rows of a block; `detail(i)` words that of `rows[i]`."""
    examples = tuple(
        Example(detail(index), shard, frames.first + row, frames.base + int(frames.offsets[row]))
        for index, row in enumerate(rows[:EXAMPLES].tolist())
    )
    return Problem(code, message, count=len(rows), unit="record", examples=examples, **about)


def shard_problem(code: str, message: str, example: Example) -> Problem:
    return Problem(code, message, unit="shard", examples=(example,))


class ShardReading:
    """One pass over a shard. `problems`, `records` and `checksum` are complete once `blocks` has ended."""

    def __init__(self, root: str, shard: Shard) -> None:
        self._root, self._shard, self.name = root, shard, storage.shown(shard.path)
        self.problems: list[Problem] = []
        self.records = 0
        self.checksum: dict[str, str] | None = None

    def blocks(self) -> Iterator[tuple[Frames, Array]]:
        """Each block, with the rows whose payload is damaged."""
        url, index = storage.join(self._root, self._shard.path), self._index()
        wrong_entry, damage, end = None, None, 0
        try:
            with storage.reader(url) as file:
                counted: Any = Checksummed(file)
                try:
                    for frames in framing.scan(counted, self._shard.compression):
                        damaged = frames.damaged()
                        if len(damaged):
                            message = "records fail their checksum"
                            self.problems.append(
                                records_problem("corrupt_record", message, self.name, frames, damaged, lambda _: "")
                            )
                        wrong_entry = wrong_entry or self._compare(index, frames)
                        self.records, end = self.records + len(frames), frames.base + int(frames.offsets[-1])
                        yield frames, damaged
                except framing.Damage as error:
                    damage = Example(str(error), self.name, error.record, error.offset)
                counted.drain()
        except OSError as error:
            code, message = (
                ("missing_shard", "shards are missing")
                if isinstance(error, FileNotFoundError)
                else ("unreadable_shard", "shards cannot be read")
            )
            self.problems.append(shard_problem(code, message, Example(error.strerror or "", self.name)))
            return
        self.checksum = checksum_of(counted.crc)
        self._conclude(counted.size, end, damage, wrong_entry)

    def _index(self) -> Array | None:
        try:
            return read_index(self._root, self._shard)
        except DataError as error:
            detail = str(error).removesuffix(" Run `shardwright validate`.")
            self.problems.append(
                shard_problem("wrong_index", "indexes are missing or wrong", Example(detail, self.name))
            )
            return None

    def _compare(self, index: Array | None, frames: Frames) -> Example | None:
        if index is None:
            return None
        listed = index[frames.first : frames.first + len(frames) + 1]
        wrong = np.flatnonzero(listed != frames.offsets[: len(listed)] + frames.base)
        if not len(wrong):
            return None
        row = int(wrong[0])
        return Example(
            f"{self._shard.index} says byte {listed[row]}",
            self.name,
            frames.first + row,
            frames.base + int(frames.offsets[row]),
        )

    def _conclude(self, size: int, end: int, damage: Example | None, wrong_entry: Example | None) -> None:
        """Name the one most telling thing: a cut-off shard also has a wrong count and a wrong checksum."""
        shard = self._shard
        is_unchanged = (
            size == shard.bytes
            and self.checksum is not None
            and shard.checksum.get("crc32c") in (None, self.checksum["crc32c"])
        )
        if (damage and "cut off" in damage.detail) or (size < shard.bytes and not wrong_entry):
            detail = f"it has {size:,} of {shard.bytes:,} bytes" if size < shard.bytes else "it ends inside a record"
            problem = shard_problem(
                "truncated_shard", "shards are cut off", Example(detail, self.name, self.records, end)
            )
        elif damage:
            problem = shard_problem("corrupt_shard", "shards cannot be read to their end", damage)
        elif not is_unchanged and not any(found.code == "corrupt_record" for found in self.problems):
            detail = (
                f"it has {self.records:,} records in {size:,} bytes; the manifest says {shard.records:,} in "
                f"{shard.bytes:,}, with another checksum"
            )
            problem = shard_problem(
                "changed_shard", "shards are not those that were written", Example(detail, self.name)
            )
        elif self.records != shard.records:
            detail = f"it has {self.records:,} records, not {shard.records:,}"
            problem = shard_problem("manifest", "the manifest miscounts shards", Example(detail, self.name))
        elif wrong_entry:
            problem = shard_problem("wrong_index", "indexes are missing or wrong", wrong_entry)
        else:
            return
        self.problems.append(problem)
