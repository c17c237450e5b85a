"""Look single records up by their shards' indexes. Each is checked before it is given."""

import os
import tempfile
import threading
from collections import OrderedDict
from typing import BinaryIO

from shardwright import limits, storage
from shardwright.codec import framing
from shardwright.errors import DataError, context
from shardwright.format.manifest import Shard
from shardwright.format.shards import ENTRY_BYTES, read_entries, read_index

_OPEN_SHARDS = 128
_USED_FOR_INDEX = 4  # An index is fetched whole once look-ups have used so many times its size.


class _OpenShard:
    """One shard, ready for look-ups. A compressed one is inflated into a temporary file as far as needed."""

    def __init__(self, root: str, shard: Shard) -> None:
        self.url, self._root, self._shard = storage.join(root, shard.path), root, shard
        self._offsets = None if storage.is_remote(storage.join(root, shard.index)) else read_index(root, shard)
        self._look_ups = 0
        self._compression = shard.compression
        self._inflated: BinaryIO | None = None
        self._inflated_bytes = 0
        self._lock = threading.Lock()

    def extent(self, record: int) -> list[int]:
        """The bytes at which a record starts and stops."""
        if self._offsets is None:
            shard = self._shard
            self._look_ups += 1
            if self._look_ups * shard.bytes / shard.records < _USED_FOR_INDEX * ENTRY_BYTES * shard.records:
                return list(map(int, read_entries(self._root, shard, record, record + 1)))
            self._offsets = read_index(self._root, shard)
        extent: list[int] = self._offsets[record : record + 2].tolist()
        return extent

    def read(self, start: int, stop: int) -> bytes:
        if self._compression == "none":
            return storage.read(self.url, start, stop)
        with self._lock:
            if self._inflated is None or self._inflated_bytes < stop:
                self._inflated = self._inflate(stop)
                self._inflated_bytes = self._inflated.tell()
            return os.pread(self._inflated.fileno(), stop - start, start)

    def _inflate(self, stop: int) -> BinaryIO:
        # A look at the first records should not inflate the whole shard; any later one does.
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        with storage.reader(self.url) as file:
            for frames in framing.scan(file, self._compression):
                copy.write(frames.data[: frames.offsets[-1]].data)
                if self._inflated is None and copy.tell() >= stop:
                    break
        copy.flush()
        return copy


class Lookup:
    """Random access to the records of some shards. It is safe across threads and forks."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._open: OrderedDict[str, _OpenShard] = OrderedDict()
        self._lock = threading.Lock()

    def _open_shard(self, shard: Shard) -> _OpenShard:
        """Only the shards that were last used stay open."""
        with self._lock:
            opened = self._open.pop(shard.path, None) or _OpenShard(self._root, shard)
            self._open[shard.path] = opened
            if len(self._open) > _OPEN_SHARDS:
                self._open.popitem(last=False)
        return opened

    def payload(self, shard: Shard, record: int) -> memoryview:
        """The serialized Example of a record, checked."""
        opened = self._open_shard(shard)
        start, stop = opened.extent(record)
        try:
            if not 0 <= start < stop <= start + framing.OVERHEAD + limits.RECORD_BYTES:
                raise DataError("its index is damaged")
            return framing.unframe(opened.read(start, stop))
        except (DataError, OSError):
            with context(f"{storage.shown(opened.url)}, record {record}"), storage.explain_errors():
                raise
