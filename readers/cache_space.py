"""The cache's folder and its size limit, which any number of processes share.

A ledger holds a count of the bytes in use. Whoever is about to write locks it, and adds to the count first, so a kill
can only leave the count too high. When it would pass the limit, the files are measured, and those that were used
longest ago are deleted. A file's time of modification is its last use. One that is locked is in use, and stays.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from shardwright.storage.paths import parse_size

RANGES, COPIES = "ranges", "shards"  # The folders that count: parts of shards, in files with holes, and whole shards.
STAMP_SUFFIX = ".lock"  # Such a file goes with the copy that it is named after.
_LIMIT_SETTING = "SHARDWRIGHT_CACHE_SIZE"
_USUAL_LIMIT = 50_000_000_000
_KEPT_SHARE = 0.9  # Of the limit, after an eviction. The rest is filled before the files are measured again.
_COUNT_BYTES = 8
_STAT_BLOCK_BYTES = 512


def cache_folder(*names: str) -> str:
    """A path inside the cache."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("SHARDWRIGHT_CACHE") or os.path.join(home, "shardwright")
    return os.path.join(os.path.abspath(root), *names)


def opened(path: str) -> BinaryIO:
    """A file to read and write at any place. It and its folder are made if they are missing."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")


@contextmanager
def locked(path: str) -> Iterator[BinaryIO]:
    """Such a file, while no other thread or process has it."""
    with opened(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            file.flush()
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough: a child that was forked meanwhile has it open.


@dataclass(frozen=True)
class Space:
    """The cache at `folder`. Without a `limit` in bytes, it takes the usual one, or half of the room on its disk."""

    folder: str
    limit: int | None

    @classmethod
    def from_environment(cls) -> "Space":
        text = os.environ.get(_LIMIT_SETTING, "").strip()
        if not text:
            return cls(cache_folder(), None)
        if text == "0":
            return cls(cache_folder(), 0)
        return cls(cache_folder(), parse_size(text, f"${_LIMIT_SETTING}"))

    @contextmanager
    def claim(self, size: int, *, past_limit: bool = False) -> Iterator[bool]:
        """Make room for `size` more bytes, and tell whether they may be written. Nothing is evicted in the block."""
        with locked(os.path.join(self.folder, "ledger")) as ledger:
            count = ledger.read()
            used = int.from_bytes(count, "little")
            limit = self._limit(used)
            if len(count) != _COUNT_BYTES or used + size > limit:
                used = self._evict(size)
            is_granted = past_limit or used + size <= self._limit(used)
            if is_granted:
                used += size
            ledger.seek(0)
            ledger.write(used.to_bytes(_COUNT_BYTES, "little"))
            ledger.truncate()
            yield is_granted

    def _limit(self, used: int) -> int:
        if self.limit is not None:
            return self.limit
        return min(_USUAL_LIMIT, (shutil.disk_usage(self.folder).free + used) // 2)

    def _evict(self, wanted: int) -> int:
        """Delete files until `wanted` bytes fit with some to spare, and tell how many are still in use."""
        files = sorted(self._files())
        used = sum(size for _, size, _ in files)
        limit = self._limit(used)
        if wanted > limit:  # The others need not go for what will never fit.
            wanted = 0
        for _, size, path in files:
            if used + wanted <= limit * _KEPT_SHARE:
                break
            if _delete_unless_in_use(path):
                used -= size
        return used

    def _files(self) -> Iterator[tuple[int, int, str]]:
        """The last use, the size and the path of each file. A copy that is still being fetched counts in full."""
        for kind in (RANGES, COPIES):
            with suppress(FileNotFoundError), os.scandir(os.path.join(self.folder, kind)) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        size = status.st_size if kind == COPIES else status.st_blocks * _STAT_BLOCK_BYTES
                        if not entry.name.endswith(STAMP_SUFFIX):
                            yield status.st_mtime_ns, size, entry.path


def _delete_unless_in_use(path: str) -> bool:
    try:
        with suppress(FileNotFoundError), open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.remove(path)
            os.remove(path + STAMP_SUFFIX)
    except (BlockingIOError, PermissionError):
        return False
    return True
