"""`shardwright.open`: records by index as NumPy values, without TensorFlow."""

import bisect
import operator
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, SupportsIndex, overload

from shardwright import storage
from shardwright.describe import summary
from shardwright.errors import DataError, context, counted
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import Lookup
from shardwright.format.wire.decoder import decode_record
from shardwright.storage.paths import Path


class Dataset:
    """One split, as a read-only sequence of dicts. It pickles, so loaders can send it to their workers.

    A dataset of several splits may be opened without naming one, to see its `schema` and `splits`.
    """

    def __init__(self, root: str, manifest: Manifest, split: str | None) -> None:
        self.path = root
        self._manifest = manifest
        self._split: str | None = None
        self._shards: list[Shard] = []
        if split is not None or len(manifest.splits) == 1:
            self._split = manifest.split_named(split)
            self._shards = manifest.shards_of(self._split)
        self._ends = list(accumulate(shard.records for shard in self._shards))
        self._lookup = Lookup(root)

    @property
    def schema(self) -> Schema:
        return self._manifest.schema

    @property
    def splits(self) -> dict[str, int]:
        """The number of records in each split of the whole dataset."""
        return self._manifest.splits

    @property
    def split(self) -> str:
        return self._require_split()

    def _require_split(self) -> str:
        """The split's name, or the error that asks for one of several."""
        return self._split or self._manifest.split_named(None)

    def __len__(self) -> int:
        self._require_split()
        return self._ends[-1]

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> dict[str, Any] | list[dict[str, Any]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"There is no record {position} in a split of {counted(count, 'record')}.")
        if position < 0:
            position += count
        number = bisect.bisect_right(self._ends, position)
        shard = self._shards[number]
        record = position - (self._ends[number] - shard.records)
        with storage.explained():
            return self._decoded(shard, record, self._lookup.payload(shard, record))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._require_split()
        for shard in self._shards:
            for frames in read_frames(self.path, shard):
                for row in range(len(frames)):
                    yield self._decoded(shard, frames.first + row, frames.payload(row))

    def _decoded(self, shard: Shard, record: int, payload: memoryview) -> dict[str, Any]:
        try:
            return decode_record(self._manifest.schema, payload)
        except DataError:
            with context(f"{storage.shown(storage.join(self.path, shard.path))}, record {record}"):
                raise

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self._manifest, self._split)

    def __repr__(self) -> str:
        # Grain compares this across restarts, so it holds no address.
        if self._split is None:
            return f"<shardwright.Dataset {self.path!r}, splits {self.splits}>"
        return f"<shardwright.Dataset {self.path!r}, split {self._split!r}, {counted(len(self), 'record')}>"

    def _repr_html_(self) -> str:
        return summary.notebook_html(self.path, self._manifest, self._split)


def open(path: Path, split: str | None = None) -> Dataset:
    """Open a dataset for look-ups. `split` may be left out where there is only one."""
    root = storage.locate(path)
    return Dataset(root, Manifest.load(root), split)
