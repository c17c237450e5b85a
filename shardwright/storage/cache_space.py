"""The cache's folder and its size limit, which any number of one user's processes share.

It holds records of private buckets, so nobody else may read it. A file's name tells its dataset and its shard, so that
a delete can `purge` it.

A ledger holds a count of the bytes in use. Whoever is about to write locks it, and adds to the count first, so a kill
can only leave the count too high. When it would pass the limit, the files are measured, and those that were used
longest ago are deleted. A file's time of modification is its last use. One that is locked is in use, and stays.
"""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from shardwright.storage.paths import parse_size

RANGES, COPIES = "ranges", "shards"  # The folders that count: parts of shards, in files with holes, and whole shards.
STAMP_SUFFIX = ".lock"  # Such a file goes with the copy that it is named after.
_FOLDERS, _LEDGER = (RANGES, COPIES, "fetching", "dali"), "ledger"
_SHARD_NAME = re.compile(r"(?P<folder>[0-9a-f]{16})-[0-9a-f]{32}")
_LIMIT_SETTING = "SHARDWRIGHT_CACHE_SIZE"
_USUAL_LIMIT = 50_000_000_000
_KEPT_SHARE = 0.9  # Of the limit, after an eviction. The rest is filled before the files are measured again.
_COUNT_BYTES = 8
_STAT_BLOCK_BYTES = 512


def cache_folder(*names: str) -> str:
    """A path inside the cache. What the cache already holds is closed to other users."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.path.abspath(os.environ.get("SHARDWRIGHT_CACHE") or os.path.join(home, "shardwright"))
    folders = [os.path.join(root, name) for name in _FOLDERS]
    for folder in folders:
        with suppress(OSError):
            _close_to_others(folder)
    with suppress(OSError):
        if any(os.stat(path).st_uid != os.geteuid() for path in (root, *folders) if os.path.exists(path)):
            root = os.path.join(root, f"user-{os.geteuid()}")
            _close_to_others(root)
        # The user may have named a folder that has other uses, such as /tmp.
        elif set(os.listdir(root)) <= {*_FOLDERS, _LEDGER} and not os.stat(root).st_mode & stat.S_ISVTX:
            _close_to_others(root)
    return os.path.join(root, *names)


def _close_to_others(folder: str) -> None:
    status = os.stat(folder)
    if status.st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, "it belongs to another user", folder)
    if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        os.chmod(folder, stat.S_IRWXU)


def open_file(path: str) -> BinaryIO:
    """A file to read and write at any place. It and its folder are made if they are missing."""
    folder = os.path.dirname(path)
    if os.path.basename(folder) in _FOLDERS and os.path.basename(path) != _LEDGER:
        if not os.path.isdir(folder):
            os.makedirs(os.path.dirname(folder), stat.S_IRWXU, exist_ok=True)
            os.makedirs(folder, stat.S_IRWXU, exist_ok=True)
        _close_to_others(folder)
    else:
        os.makedirs(folder, stat.S_IRWXU, exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, stat.S_IRUSR | stat.S_IWUSR), "r+b")


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]


def _folder_name(url: str) -> str:
    return _digest(url.partition("://")[2].rpartition("/")[0], 16)  # Without the scheme, since gs:// is also gcs://.


def shard_name(url: str, contents: object, *version: str) -> str:
    """How the names of a shard's files start. It changes with `contents`, so that a stale copy is never found."""
    name = f"{_folder_name(url)}-{_digest([url, contents], 32)}"
    return f"{name}.{_digest(version, 16)}" if version else name


def purge(urls: Iterable[str], spared: Collection[str]) -> None:
    """Delete all that was ever kept of shards in the folders of `urls`, but for the `shard_name`s that are `spared`."""
    folders = set(map(_folder_name, urls))
    for kind in (RANGES, COPIES):
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache_folder(kind)) as entries:
            for entry in entries:
                name = _SHARD_NAME.match(entry.name)
                # The names of version 0.1 do not tell their dataset, and are never read again.
                is_unnamed = re.match(r"[0-9a-f]{32}[-.]", entry.name) is not None
                if is_unnamed or (name and name["folder"] in folders and name[0] not in spared):
                    with suppress(FileNotFoundError):
                        os.remove(entry.path)


@contextmanager
def lock_file(path: str) -> Iterator[BinaryIO]:
    """Such a file, while no other thread or process has it."""
    with open_file(path) as file:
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
        with lock_file(os.path.join(self.folder, _LEDGER)) as ledger:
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
