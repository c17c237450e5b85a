"""Local copies of shards in stores that TensorFlow cannot read."""

import fcntl
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from crc32c import crc32c

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.errors import DataError
from shardwright.format.manifest import Shard
from shardwright.format.shards import checksum_of


def cache_folder(*names: str) -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(
        os.path.abspath(os.environ.get("SHARDWRIGHT_CACHE") or os.path.join(home, "shardwright")), *names
    )


def cache_name(url: str, shard: Shard) -> str:
    return hashlib.sha256(ascii([url, shard.bytes, shard.checksum]).encode()).hexdigest()[:32]


def shard_paths(root: str, shards: Sequence[Shard], direct: tuple[str, ...] = ()) -> list[str]:
    """A path for each shard: its own if it is local or starts with one of `direct`, else a copy's."""

    def path(shard: Shard) -> str:
        url = storage.join(root, shard.path)
        with storage.explained():
            return url if not storage.is_remote(url) or url.startswith(direct) else _cached(url, shard)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(path, shards))


def _cached(url: str, shard: Shard) -> str:
    path = cache_folder("shards", cache_name(url, shard) + ".tfrecord")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # The lock file also holds the stamp of the copy that passed its checksum. A touched copy is fetched again.
    with open(path + ".lock", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if os.path.isfile(path) and lock.read() == str(storage.stamp(path)):
            return path
        with storage.reader(url) as source, storage.writer(path) as copy:
            crc = 0
            while data := source.read(BLOCK_BYTES):
                crc = crc32c(data, crc)
                copy.write(data)
            if copy.tell() != shard.bytes or shard.checksum.get("crc32c") not in (None, checksum_of(crc)["crc32c"]):
                raise DataError(f"{url} does not match its checksum in the manifest. Run `shardwright validate`.")
        lock.truncate(0)
        lock.write(str(storage.stamp(path)))
    return path
