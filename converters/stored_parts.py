"""The shards of some datasets as one row of positions, and the parts that read them.

Positions run through the datasets in the order in which they are given, split by split and shard by shard.
"""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.labels import UNKNOWN
from shardwright.converters.source import Rows, within
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.shard_reading import read_blocks


@dataclass(frozen=True)
class Reading:
    """How the shards of one dataset become blocks.

    Attributes:
        stored: The dataset's own features.
        names: What each feature of the blocks is called in the dataset.
        class_ids: For a label whose classes a merge has renumbered, the new id of each stored one.
    """

    root: str
    stored: Mapping[str, Feature]
    names: Mapping[str, str]
    class_ids: Mapping[str, Array]


@dataclass(frozen=True)
class PlacedShard:
    """A shard whose first record has the position `start`."""

    reading: Reading
    shard: Shard
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.shard.records

    def blocks(self, positions: Array, only: Sequence[str] | None = None) -> Iterator[Block]:
        """The records at some of its positions."""
        reading = self.reading
        names = {name: own for name, own in reading.names.items() if only is None or name in only}
        features = {own: reading.stored[own] for own in names.values()}
        first, last = int(positions[0]) - self.start, int(positions[-1]) - self.start
        for stored in read_blocks(reading.root, self.shard, features, first, last + 1):
            columns = {name: stored.columns[own] for name, own in names.items()}
            for name in reading.class_ids.keys() & columns.keys():
                columns[name] = _renumbered(columns[name], reading.class_ids[name])
            block = Block(stored.positions + self.start, columns)
            low = int(block.positions[0])
            wanted = within(positions, low, low + len(block))
            if len(wanted):
                yield block.take(wanted - low)


def _renumbered(column: Column, class_ids: Array) -> Column:
    ids = column.values.astype(np.int64)
    is_known = (ids >= 0) & (ids < len(class_ids))
    return replace(column, values=np.where(is_known, class_ids.take(ids, mode="clip"), UNKNOWN))


@dataclass(frozen=True)
class StoredPart:
    rows: Rows
    shards: Sequence[PlacedShard]

    def by_shard(self) -> Iterator[tuple[PlacedShard, Array]]:
        """Each shard that holds some of the rows, with their positions."""
        positions = self.rows.positions()
        for placed in self.shards:
            own = within(positions, placed.start, placed.stop)
            if len(own):
                yield placed, own

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        for placed, positions in self.by_shard():
            yield from placed.blocks(positions, only)

    def origin(self, position: int) -> str:
        placed = next(placed for placed in self.shards if position < placed.stop)
        url = storage.join(placed.reading.root, placed.shard.path)
        return f"{storage.shown(url)}, record {position - placed.start}"


@dataclass(frozen=True)
class StoredSplit:
    """One split of one dataset. It has at least one record, and so has each of its `shards`."""

    name: str
    manifest: Manifest
    shards: Sequence[PlacedShard]

    @property
    def start(self) -> int:
        return self.shards[0].start

    @property
    def stop(self) -> int:
        return self.shards[-1].stop


class StoredParts:
    """The `part` of a survey of datasets. Whatever changes the records puts its own in the place of this."""

    def __init__(self, splits: Sequence[StoredSplit]) -> None:
        self.splits = splits
        self._shards = [placed for split in splits for placed in split.shards]
        self._stops = [placed.stop for placed in self._shards]

    def __call__(self, rows: Rows) -> StoredPart:
        first, last = bisect.bisect_right(self._stops, rows.start), bisect.bisect_left(self._stops, rows.stop)
        spanned = StoredPart(rows, self._shards[first : last + 1])
        # A task with rows of several splits spans all the shards between them, and need not be sent those.
        return StoredPart(rows, [placed for placed, _ in spanned.by_shard()])
