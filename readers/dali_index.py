"""DALI's text indexes: a line "offset size" for each record."""

import itertools
from collections.abc import Sequence

from shardwright import storage
from shardwright.errors import DataError, option
from shardwright.format.manifest import Shard
from shardwright.format.shards import read_index


def require_uncompressed(shards: Sequence[Shard]) -> None:
    for shard in shards:
        if shard.compression != "none":
            raise DataError(
                f"DALI cannot read {shard.compression} shards such as {shard.path}. "
                f"Convert without {option('compression')}."
            )


def write_index(root: str, shard: Shard, url: str) -> None:
    offsets = read_index(root, shard).tolist()
    lines = (f"{start} {stop - start}\n" for start, stop in itertools.pairwise(offsets))
    storage.write(url, "".join(lines).encode(), sync=False)
