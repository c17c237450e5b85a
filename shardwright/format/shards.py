"""Write a shard with its index, and look records up by that index."""

import io
import os
import tempfile
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from crc32c import crc32c

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.errors import DataError, context
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Shard
from shardwright.format.wire import framing
from shardwright.format.wire.framing import Frames

_GZIP_LEVEL = 3
_OPEN_SHARDS = 128


def checksum_of(crc: int) -> dict[str, str]:
    return {"crc32c": f"{crc:08x}"}


class Checksummed(io.RawIOBase):
    """A file whose bytes are counted and checksummed as they are read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.crc = file, 0, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.size, self.crc = self.size + len(data), crc32c(data, self.crc)
        return data

    def drain(self) -> None:
        while self.read(BLOCK_BYTES):
            pass


@dataclass
class ShardWriter:
    """Appends records to an open shard and its index, and keeps count."""

    file: BinaryIO
    index: BinaryIO
    compressor: "zlib._Compress | None"
    records: int = 0
    inflated: int = 0
    size: int = 0
    crc: int = 0

    def add(self, frames: Frames) -> None:
        start, stop = int(frames.offsets[0]), int(frames.offsets[-1])
        self.index.write((frames.offsets[1:] + (self.inflated - start)).astype("<u8").tobytes())
        self.records += len(frames)
        self.inflated += stop - start
        data = frames.data[start:stop].data
        self.emit(self.compressor.compress(data) if self.compressor else data)

    def emit(self, data: bytes | memoryview) -> None:
        self.file.write(data)
        if hasattr(os, "posix_fadvise") and len(data) > 1 << 18:
            # This starts the write to disk now, so the final sync does not wait for the whole shard.
            os.posix_fadvise(self.file.fileno(), self.size, len(data), os.POSIX_FADV_DONTNEED)
        self.size += len(data)
        self.crc = crc32c(data, self.crc)


@contextmanager
def shard_writer(url: str, index_url: str, compression: str) -> Iterator[ShardWriter]:
    with storage.writer(index_url) as index, storage.writer(url) as file:
        index.write(bytes(8))
        writer = ShardWriter(file, index, zlib.compressobj(_GZIP_LEVEL, wbits=31) if compression == "gzip" else None)
        yield writer
        if writer.compressor:
            writer.emit(writer.compressor.flush())


def read_index(root: str, shard: Shard) -> Array:
    """Where each record starts, and the last ends, in the uncompressed shard."""
    url = storage.join(root, shard.index)
    with storage.explained():
        is_mapped = not storage.is_remote(url) and shard.records > 4096 and storage.size(url) > 0
        data = np.memmap(url, np.uint8, "r") if is_mapped else np.frombuffer(storage.read(url), np.uint8)
    if len(data) != 8 * (shard.records + 1):
        raise DataError(f"{storage.shown(url)} is no index of {shard.records:,} records. Run `shardwright validate`.")
    return np.asarray(data).view("<i8")


def require_whole(root: str, shards: Iterable[Shard]) -> None:
    """Stop now, rather than hours into training, if a local shard is missing or has another size."""
    for shard in shards:
        url = storage.join(root, shard.path)
        with storage.explained():
            if not storage.is_remote(url) and (size := storage.size(url)) != shard.bytes:
                raise DataError(
                    f"{storage.shown(url)} has {size:,} bytes, and the manifest says {shard.bytes:,}. "
                    "Run `shardwright validate`."
                )


class _Open:
    """One shard, ready for look-ups. A compressed one is inflated into a temporary file as far as needed."""

    def __init__(self, root: str, shard: Shard) -> None:
        self.url, self.offsets = storage.join(root, shard.path), read_index(root, shard)
        self._compression = shard.compression
        self._inflated: tuple[int, BinaryIO] | None = None
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> bytes:
        if self._compression == "none":
            return storage.read(self.url, start, stop)
        with self._lock:
            if self._inflated is None or self._inflated[0] < stop:
                self._inflated = self._inflate(stop)
            return os.pread(self._inflated[1].fileno(), stop - start, start)

    def _inflate(self, stop: int) -> tuple[int, BinaryIO]:
        # A look at the first records should not inflate the whole shard; any later one does.
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        with storage.reader(self.url) as file:
            for frames in framing.scan(file, self._compression):
                copy.write(frames.data[: frames.offsets[-1]].data)
                if self._inflated is None and copy.tell() >= stop:
                    break
        copy.flush()
        return copy.tell(), copy


class Lookup:
    """Random access to the records of some shards. It is safe across threads and forks."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._open: OrderedDict[str, _Open] = OrderedDict()
        self._lock = threading.Lock()

    def payload(self, shard: Shard, record: int) -> memoryview:
        with self._lock:
            opened = self._open.pop(shard.path, None) or _Open(self._root, shard)
            self._open[shard.path] = opened
            if len(self._open) > _OPEN_SHARDS:
                self._open.popitem(last=False)
        start, stop = opened.offsets[record : record + 2].tolist()
        try:
            if not 0 <= start < stop <= start + framing.OVERHEAD + limits.RECORD_BYTES:
                raise DataError("its index is damaged")
            return framing.unframe(opened.read(start, stop))
        except (DataError, OSError):
            with context(f"{storage.shown(opened.url)}, record {record}"), storage.explained():
                raise
