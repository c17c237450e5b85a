"""The text indexes with which a DALI pipeline of the user's own reads a dataset."""

from shardwright import storage
from shardwright.format.manifest import Manifest
from shardwright.readers.dali_index import require_uncompressed, write_index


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
