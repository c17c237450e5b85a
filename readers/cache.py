"""Shards in object stores: local copies where TensorFlow cannot read the store, and its setting where it can."""

import fcntl
import hashlib
import itertools
import os
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from crc32c import crc32c

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.errors import DataError, spelled
from shardwright.format.manifest import Shard
from shardwright.format.shards import checksum_of
from shardwright.readers.selection import Span

CLOUD_STORAGE = "gs://"  # The one object store that TensorFlow reads by itself.
_BLOCK_SETTING = "GCS_READ_CACHE_BLOCK_SIZE_MB"
_COPIES_AT_ONCE = 8
_NAME_LENGTH = 32


def ask_for_exact_reads(urls: Sequence[str]) -> None:
    """TensorFlow would fetch a block of 64 MiB for each run, however short. It takes this setting as it is imported."""
    if "tensorflow" not in sys.modules and any(url.startswith(CLOUD_STORAGE) for url in urls):
        os.environ.setdefault(_BLOCK_SETTING, "0")


def warn_of_block_reads(urls: Sequence[str]) -> None:
    if _BLOCK_SETTING not in os.environ and any(url.startswith(CLOUD_STORAGE) for url in urls):
        warnings.warn(
            f"TensorFlow fetches 64 MiB from {CLOUD_STORAGE} for every read, far more than is used. "
            f"Set the environment variable {_BLOCK_SETTING}=0 before TensorFlow is imported.",
            stacklevel=4,
        )


def cache_folder(*names: str) -> str:
    """A path inside the cache."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("SHARDWRIGHT_CACHE") or os.path.join(home, "shardwright")
    return os.path.join(os.path.abspath(root), *names)


def cache_name(url: str, shard: Shard) -> str:
    """A name that changes with the shard's contents, so that a stale copy is never found."""
    return hashlib.sha256(ascii([url, shard.bytes, shard.checksum]).encode()).hexdigest()[:_NAME_LENGTH]


def shard_paths(root: str, shards: Sequence[Shard], direct: tuple[str, ...] = ()) -> list[str]:
    """A path for each shard: its own if it is local or starts with one of `direct`, else a copy's."""

    def path(shard: Shard) -> str:
        url = storage.join(root, shard.path)
        if not storage.is_remote(url) or url.startswith(direct):
            return url
        with storage.explained():
            return _cached(url, shard)

    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        return list(pool.map(path, shards))


def span_paths(spans: Sequence[Span], direct: tuple[str, ...] = ()) -> list[str]:
    """`shard_paths` for spans, which may be of several datasets."""
    by_root = itertools.groupby(spans, lambda span: span.root)
    return [path for root, own in by_root for path in shard_paths(root, [span.shard for span in own], direct)]


def _cached(url: str, shard: Shard) -> str:
    path = cache_folder("shards", cache_name(url, shard) + ".tfrecord")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # The lock file also holds the stamp of the copy that passed its checksum. A touched copy is fetched again.
    with open(path + ".lock", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if os.path.isfile(path) and lock.read() == str(storage.stamp(path)):
            return path
        _copy_checked(url, shard, path)
        lock.truncate(0)
        lock.write(str(storage.stamp(path)))
    return path


def _copy_checked(url: str, shard: Shard, path: str) -> None:
    with storage.reader(url) as source, storage.writer(path) as copy:
        crc = 0
        while data := source.read(BLOCK_BYTES):
            crc = crc32c(data, crc)
            copy.write(data)
        expected = shard.checksum.get("crc32c")
        if copy.tell() != shard.bytes or expected not in (None, checksum_of(crc)["crc32c"]):
            validate = spelled(command_line="`shardwright validate`", python="sw.validate(path)")
            raise DataError(f"{url} does not match its checksum in the manifest. Run {validate}.")
