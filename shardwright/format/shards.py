"""A shard as a file: write it with its index, read that index, and tell whether the file is the one that was written.

An index is little-endian 64-bit numbers: the byte of the uncompressed shard at which each record starts, and the one at
which the last ends. `shard_reading` reads a shard in order, and `lookup` reads single records.
"""

import functools
import io
import itertools
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.codec.core import crc32c
from shardwright.codec.framing import Frames
from shardwright.errors import DataError, option, spelled
from shardwright.format.manifest import Shard
from shardwright.schema.dtypes import Array

ENTRY_BYTES = 8
INDEX_START = bytes(ENTRY_BYTES)  # The first record starts at byte 0.
MAPPED_RECORDS = 4096  # A longer index is mapped into memory, and a shorter one is read.
_GZIP_LEVEL = 3
_GZIP_WINDOW = 16 + zlib.MAX_WBITS  # The 16 asks zlib for gzip's header and trailer.
_EARLY_WRITE_BYTES = 1 << 18
_DRAINED_BYTES = 1 << 19
_PROBED_PLACES = (1.0, 0.0, 0.5)  # The end comes first, because it holds the checksum of the whole last record.
_PROBE_BYTES = 4096
_PROBES_AT_ONCE = 32
_MOST_PROBED_ON_DISK = 1 << 14


def _advice() -> str:
    return f"Run {spelled(command_line='`shardwright validate`', python='sw.validate')}."


class WrongIndex(DataError):
    """An index has another length than its shard needs. `finding` says so, without the message's advice."""

    def __init__(self, message: str, finding: str = "") -> None:
        super().__init__(message)
        self.finding = finding


def index_entries(frames: Frames, start: int) -> bytes:
    """What some records add to an index, if the first starts at byte `start`: the end of each."""
    ends: Array = frames.offsets[1:] - frames.offsets[0] + start
    return ends.astype("<u8").tobytes()


def checksum_of(crc: int) -> dict[str, str]:
    return {"crc32c": f"{crc:08x}"}


class ChecksumReader(io.RawIOBase):
    """A file whose bytes are counted and checksummed as they are read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.crc = file, 0, 0

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self.size, self.crc = self.size + size, crc32c(memoryview(buffer)[:size], self.crc)
        return size

    def drain(self) -> None:
        """Read what is left, so that `size` and `crc` are those of the whole file."""
        buffer = np.empty(_DRAINED_BYTES, np.uint8)
        while self.readinto(buffer):
            pass


@dataclass
class ShardWriter:
    """Appends records to an open shard and its index, and keeps count.

    Attributes:
        inflated: The bytes of the records so far.
        size, crc: Those of the file, after any compression.
    """

    file: BinaryIO
    index: BinaryIO
    compressor: "zlib._Compress | None"
    records: int = 0
    inflated: int = 0
    size: int = 0
    crc: int = 0

    def add(self, frames: Frames) -> None:
        start, stop = int(frames.offsets[0]), int(frames.offsets[-1])
        self.index.write(index_entries(frames, self.inflated))
        self.records += len(frames)
        data = frames.data[start:stop].data
        if self.compressor:
            # A cut at a multiple of deflate's window leaves the compressed bytes as they would be without it.
            cuts = range(BLOCK_BYTES - self.inflated % BLOCK_BYTES, len(data), BLOCK_BYTES)
            for low, high in itertools.pairwise([0, *cuts, len(data)]):
                self.emit(self.compressor.compress(data[low:high]))
        else:
            self.emit(data)
        self.inflated += len(data)

    def emit(self, data: bytes | memoryview) -> None:
        self.file.write(data)
        if hasattr(os, "posix_fadvise") and len(data) > _EARLY_WRITE_BYTES:
            # This starts the write to disk now, so the final sync does not wait for the whole shard. It also frees
            # what is on the disk already, so that the same few pages serve again, and no other file leaves the cache.
            os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.size += len(data)
        self.crc = crc32c(data, self.crc)


@contextmanager
def open_shard_writer(url: str, index_url: str, compression: str) -> Iterator[ShardWriter]:
    """A shard and its index, which appear whole when the block ends, or not at all."""
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW) if compression == "gzip" else None
    with storage.writer(index_url) as index, storage.writer(url) as file:
        index.write(INDEX_START)
        writer = ShardWriter(file, index, compressor)
        yield writer
        if writer.compressor:
            writer.emit(writer.compressor.flush())


def read_index(root: str, shard: Shard) -> Array:
    """Where each record starts, and the last ends, in the uncompressed shard."""
    url = storage.join(root, shard.index)
    with storage.explain_errors():
        is_mapped = not storage.is_remote(url) and shard.records > MAPPED_RECORDS and storage.size(url) > 0
        data = np.memmap(url, np.uint8, "r") if is_mapped else np.frombuffer(storage.read(url), np.uint8)
    if len(data) != ENTRY_BYTES * (shard.records + 1):
        finding = f"{storage.shown(url)} is no index of {shard.records:,} records."
        raise WrongIndex(f"{finding} {_advice()}", finding)
    return np.asarray(data).view("<i8")


def read_entries(root: str, shard: Shard, start: int, stop: int) -> Array:
    """The part of the index for the records from `start` up to `stop`. From a store, no more is fetched."""
    url = storage.join(root, shard.index)
    if storage.is_remote(url):
        is_last = stop == shard.records  # Then all that follows is read, so an index that is too long is noticed.
        with storage.explain_errors():
            data = storage.read(url, start * ENTRY_BYTES, None if is_last else (stop + 1) * ENTRY_BYTES)
        if len(data) == (stop + 1 - start) * ENTRY_BYTES:
            return np.frombuffer(data, "<i8")
    return read_index(root, shard)[start : stop + 1]


def damaged_index(root: str, shard: Shard, record: int) -> DataError:
    return DataError(f"{storage.shown(storage.join(root, shard.index))} is damaged near record {record:,}. {_advice()}")


def require_whole(root: str, shards: Iterable[Shard]) -> None:
    """Stop now, rather than hours into training, if a local shard is missing or has another size."""
    for shard in shards:
        url = storage.join(root, shard.path)
        if storage.is_remote(url):
            continue
        with storage.explain_errors():
            size = storage.size(url)
        if size != shard.bytes:
            finding = f"{storage.shown(url)} has {size:,} bytes, and the manifest says {shard.bytes:,}."
            raise DataError(f"{finding} {_advice()}")


def require_distinct(root: str, shards: Iterable[Shard], others: Iterable[Shard]) -> None:
    """Stop if one of `shards` was overwritten by a copy of one of `others`, which would pass every record's checksum.

    Only shards of one size can be mistaken for each other, and a few bytes nearly always tell those apart. A shard is
    read whole only if it looks like another from which the manifest says that it differs. Each look is a request,
    so of very many such shards only some are looked at, and the rest is left to `validate`.
    """
    wanted = {shard.path for shard in shards}

    def find_suspects(candidates: Sequence[Shard], looks: Iterable[object]) -> list[Shard]:
        groups = defaultdict(list)
        for shard, look in zip(candidates, looks, strict=True):
            if look is not None:
                groups[shard.bytes, look].append(shard)
        return [
            shard
            for group in groups.values()
            if len({shard.checksum["crc32c"] for shard in group}) > 1 and any(shard.path in wanted for shard in group)
            for shard in group
        ]

    alike = [shard for shard in others if "crc32c" in shard.checksum]
    alike = find_suspects(alike, [shard.bytes for shard in alike])
    alike = alike[: limits.CHECKED_SHARDS if storage.is_remote(root) else _MOST_PROBED_ON_DISK]
    with storage.explain_errors(), ThreadPoolExecutor(_PROBES_AT_ONCE if storage.is_remote(root) else 1) as pool:
        for place in _PROBED_PLACES:
            alike = find_suspects(alike, pool.map(functools.partial(_probe, root, place), alike))
        for shard in alike:
            if shard.path in wanted:
                _require_checksum(storage.join(root, shard.path), shard)


def _probe(root: str, place: float, shard: Shard) -> int | None:
    """A checksum of some bytes of a shard. None if it is missing, which is an error only for whoever reads it."""
    start = int(place * max(0, shard.bytes - _PROBE_BYTES))
    try:
        return crc32c(storage.read(storage.join(root, shard.path), start, min(start + _PROBE_BYTES, shard.bytes)))
    except FileNotFoundError:
        return None


def _require_checksum(url: str, shard: Shard) -> None:
    with storage.reader(url) as file:
        checked = ChecksumReader(file)
        checked.drain()
    if checksum_of(checked.crc)["crc32c"] != shard.checksum["crc32c"]:
        finding = f"{storage.shown(url)} does not match its checksum, and looks like a copy of another shard."
        raise DataError(f"{finding} {_advice()}")


def require_uncompressed(shards: Sequence[Shard]) -> None:
    for shard in shards:
        if shard.compression != "none":
            raise DataError(
                f"DALI cannot read {shard.compression} shards such as {shard.path}. "
                f"Convert without {option('compression')}."
            )


def write_index(root: str, shard: Shard, url: str) -> None:
    """DALI's form of an index: a line "offset size" for each record."""
    offsets = read_index(root, shard).tolist()
    lines = (f"{start} {stop - start}\n" for start, stop in itertools.pairwise(offsets))
    storage.write(url, "".join(lines).encode(), sync=False)
