"""DALI's text indexes: a line "offset size" for each record."""

import itertools
from collections.abc import Sequence

from shardwright.format import storage
from shardwright.format.errors import DataError
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.shards import read_index


def require_uncompressed(shards: Sequence[Shard]) -> None:
    for shard in shards:
        if shard.compression != "none":
            raise DataError(
                f"DALI cannot read {shard.compression} shards such as {shard.path}. Convert without --compression."
            )


def write_index(root: str, shard: Shard, url: str) -> None:
    offsets = read_index(root, shard).tolist()
    storage.write(
        url, "".join(f"{start} {stop - start}\n" for start, stop in itertools.pairwise(offsets)).encode(), sync=False
    )


def export_dali(root: str, folder: str | None = None) -> list[tuple[str, str]]:
    """Write an index for each shard that has records, and give the path of each shard and its index."""
    shards = [shard for shard in Manifest.load(root).shards if shard.records]
    require_uncompressed(shards)
    pairs = []
    for shard in shards:
        url = storage.join(folder or storage.join(root, "dali"), shard.index.rpartition("/")[2])
        write_index(root, shard, url)
        pairs.append((storage.join(root, shard.path), url))
    return pairs
