"""The text indexes with which a DALI pipeline of the user's own reads a dataset."""

import os
import tempfile

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.format.manifest import Manifest, Shard
from shardwright.readers.dali_index import require_uncompressed, write_index


def export_dali(root: str, folder: str | None = None) -> list[tuple[str, str]]:
    """Write an index for each shard that has records, and give the path of each shard and its index."""
    shards = [shard for shard in Manifest.load(root).shards if shard.records]
    require_uncompressed(shards)
    own_folder = storage.join(root, "dali")
    urls = [storage.join(folder or own_folder, shard.index.rpartition("/")[2]) for shard in shards]
    if folder is None:
        storage.require_no_links(own_folder)
    elif folder != own_folder:
        for shard, url in zip(shards, urls, strict=True):
            _require_free(root, shard, url)
    for shard, url in zip(shards, urls, strict=True):
        write_index(root, shard, url)
    return [(storage.join(root, shard.path), url) for shard, url in zip(shards, urls, strict=True)]


def _require_free(root: str, shard: Shard, url: str) -> None:
    """A dataset's own indexes have the same names, and so have DALI's of any other dataset."""
    if not storage.is_file(url):
        return
    with tempfile.TemporaryDirectory() as scratch:
        fresh = os.path.join(scratch, "index")
        write_index(root, shard, fresh)
        if storage.read(fresh) != storage.read(url):
            raise UsageError(f"{storage.shown(url)} is another index, and would be lost. Name a new folder.")
