"""Shards in object stores, and what is kept of them on the local disk. `cache_space` holds that to a limit.

**Ranges.** An uncompressed shard is fetched a range of records at a time. Each range is written at its own offset into
files with holes, which are the shard cut into segments. Nothing notes which ranges are there: a hole, a write that a
kill cut short and a damaged byte all fail the records' own checksums, and whoever finds that fetches them again.

**Copies.** A compressed shard cannot seek, and DALI and other machines need plain files. For these a shard is copied
whole, and checked against the manifest. A shared lock on the copy keeps it from being evicted while it is read.

File names follow from a shard's URL, size and checksum, and those of ranges also from the object's version. So what is
left of an earlier dataset at the same URL is never found.
"""

import fcntl
import os
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.codec.core import crc32c
from shardwright.errors import DataError, spelled
from shardwright.format.manifest import Shard
from shardwright.format.shards import checksum_of
from shardwright.storage.cache_space import (
    COPIES,
    RANGES,
    STAMP_SUFFIX,
    Space,
    cache_folder,
    lock_file,
    open_file,
    shard_name,
)

__all__ = ["CachedShard", "cache_folder", "cache_name", "shard_paths"]

_SEGMENT_BYTES = 16 << 20  # What is evicted at once.
_PAGE_BYTES = 4096  # What a disk takes for a write, however short.
_COPIES_AT_ONCE = 8

_held_copies: dict[str, BinaryIO] = {}  # Others open these by path, at any time, so they stay until this process ends.


def cache_name(url: str, shard: Shard, *version: str) -> str:
    """A name that changes with the shard's contents, so that a stale copy is never found."""
    return shard_name(url, shard.contents, *version)


@dataclass(frozen=True)
class CachedShard:
    """One version of a shard in a store. Where the cache cannot be written, everything comes from the store."""

    url: str
    shard: Shard
    name: str
    space: Space

    @classmethod
    def of(cls, url: str, shard: Shard, space: Space) -> "CachedShard":
        with storage.explain_errors():
            size, version = storage.stamp(url)
        if size != shard.bytes:
            raise DataError(f"{url} has {size:,} bytes, and the manifest says {shard.bytes:,}. {_advice()}")
        return cls(url, shard, cache_name(url, shard, version), space)

    def read_kept(self, start: int, buffer: memoryview) -> int:
        """Like `storage.read_into`, from the disk. The caller must check the records, for there may be holes."""
        if self.space.limit == 0:
            return 0
        done = 0
        with suppress(OSError):
            for path, offset, part in self._segments(start, buffer):
                with open(path, "rb") as file:
                    file.seek(offset)
                    if file.readinto(part) < len(part):
                        break
                done += len(part)
                os.utime(path)
        return done

    def fetch(self, start: int, buffer: memoryview) -> int:
        """Like `storage.read_into`, and what comes is kept."""
        count = storage.read_into(self.url, start, buffer)
        if self.space.limit != 0:
            with _optional(self.space):
                self._keep(start, buffer[:count])
        return count

    @contextmanager
    def turn_to_fetch(self, start: int) -> Iterator[None]:
        """Wait for whoever is fetching the range at `start`. A loader's processes all want the same ones at once."""
        with ExitStack() as stack:
            if self.space.limit != 0:
                path = os.path.join(self.space.folder, "fetching", f"{self.name}-{start}")
                with _optional(self.space):
                    stack.enter_context(lock_file(path))
                    stack.callback(storage.delete, path)
            yield

    @contextmanager
    def whole(self) -> Iterator[str]:
        """The path of a copy, or the shard's own URL if there is no room for one."""
        copy = None
        if self.space.limit != 0:
            with _optional(self.space):
                copy = _held_copy(self.url, self.shard, self.space, past_limit=False)
        if copy is None:
            yield self.url
            return
        with copy:
            yield _copy_path(self.url, self.shard, self.space)

    def _keep(self, start: int, data: memoryview) -> None:
        pages = (start + len(data) - 1) // _PAGE_BYTES - start // _PAGE_BYTES + 1
        with self.space.claim(pages * _PAGE_BYTES) as is_granted:
            if is_granted:
                for path, offset, part in self._segments(start, data):
                    with open_file(path) as file:
                        file.seek(offset)
                        file.write(part)

    def _segments(self, start: int, buffer: memoryview) -> Iterator[tuple[str, int, memoryview]]:
        """For each segment that a range touches, its file, the offset in that, and its part of `buffer`."""
        while len(buffer):
            number, offset = divmod(start, _SEGMENT_BYTES)
            length = _SEGMENT_BYTES - offset
            yield os.path.join(self.space.folder, RANGES, f"{self.name}-{number}"), offset, buffer[:length]
            start, buffer = start + length, buffer[length:]


@contextmanager
def _optional(space: Space) -> Iterator[None]:
    """A full or read-only disk need not stop a job. The errors of a store pass."""
    try:
        yield
    except OSError as error:
        if isinstance(error, DataError) or storage.is_remote(str(error.filename)):
            raise
        warnings.warn(
            f"The cache at {space.folder} cannot be written ({error.strerror}), so every epoch is fetched again. "
            "Set $SHARDWRIGHT_CACHE to another folder.",
            stacklevel=1,
        )


def shard_paths(root: str, shards: Sequence[Shard]) -> list[str]:
    """A local path for each shard. Those in a store are copied now, whatever the cache's limit."""

    def path(shard: Shard) -> str:
        url = storage.join(root, shard.path)
        if not storage.is_remote(url):
            return url
        space = Space.from_environment()
        with storage.explain_errors():
            copy = _held_copy(url, shard, space, past_limit=True)
        assert copy is not None
        own = _copy_path(url, shard, space)
        with _held_copies.get(own) or ExitStack():  # An earlier hold is closed.
            _held_copies[own] = copy
        return own

    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        return list(pool.map(path, shards))


def _copy_path(url: str, shard: Shard, space: Space) -> str:
    return os.path.join(space.folder, COPIES, cache_name(url, shard) + ".tfrecord")


def _held_copy(url: str, shard: Shard, space: Space, *, past_limit: bool) -> BinaryIO | None:
    """A checked copy, which stays for as long as this file is open. None if there is no room."""
    path = _copy_path(url, shard, space)
    # The lock file also holds the stamp of the copy that passed its checksum. A touched copy is fetched again.
    with lock_file(path + STAMP_SUFFIX) as stamp, ExitStack() as stack:
        copy: BinaryIO | None = None
        with suppress(FileNotFoundError):
            found = stack.enter_context(open(path, "rb"))
            fcntl.flock(found, fcntl.LOCK_SH)
            if stamp.read() == str(storage.stamp(path)).encode():
                copy = found
        if copy is None:
            stack.close()
            partial = f"{path}.{uuid.uuid4().hex}.partial"
            with space.claim(shard.bytes, past_limit=past_limit) as is_granted:
                if not is_granted:
                    return None
                copy = stack.enter_context(open_file(partial))
                stack.callback(storage.delete, partial)
                fcntl.flock(copy, fcntl.LOCK_SH)
                copy.truncate(shard.bytes)
            _copy_checked(url, shard, copy)
            os.replace(partial, path)
        os.utime(path)
        stamp.seek(0)
        stamp.write(str(storage.stamp(path)).encode())
        stamp.truncate()
        stack.pop_all()
        return copy


def _copy_checked(url: str, shard: Shard, copy: BinaryIO) -> None:
    crc = 0
    with storage.reader(url) as source:
        while data := source.read(BLOCK_BYTES):
            crc = crc32c(data, crc)
            copy.write(data)
    copy.flush()
    os.fsync(copy.fileno())
    if copy.tell() != shard.bytes or shard.checksum.get("crc32c") not in (None, checksum_of(crc)["crc32c"]):
        raise DataError(f"{url} does not match its checksum in the manifest. {_advice()}")


def _advice() -> str:
    return f"Run {spelled(command_line='`shardwright validate`', python='sw.validate(path)')}."
