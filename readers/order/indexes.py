"""The indexes of a read's shards, which are loaded as they are needed and held in bounded memory.

Those of a billion records take 8 GB in 100,000 files, and a first batch needs a few entries. So an index in a store is
fetched a *page* at a time. One on a disk is a single page, which is mapped into memory if it is long.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.codec.framing import OVERHEAD
from shardwright.format.shards import MAPPED_RECORDS, damaged_index, read_entries
from shardwright.readers.order.selection import Span
from shardwright.schema.dtypes import Array

_PAGE_RECORDS = 1 << 13  # A power of two.
_HELD_BYTES = 256 << 20
_MAPPING_BYTES = 1 << 20  # What a mapped index counts as. It keeps a file open, and a process may have only 1,024.
_PAGES_AT_ONCE = 64
_REMOTE_READS = 32
_MOST_CHECKED_ENTRIES = 1 << 22  # Of longer indexes, only the entries at which a read starts or ends are checked.

_Key = tuple[str, str, int]


class Pages:
    """Those that are held, by dataset, index and first record. Threads may share it, and a copy is empty."""

    def __init__(self) -> None:
        self.held: dict[_Key, Array] = {}
        self._size = 0

    def add(self, key: _Key, page: Array, size: int) -> None:
        if self._size + size > _HELD_BYTES:  # Training reads at random, so no page is worth more than another.
            self.held, self._size = {}, 0
        self.held[key] = page
        self._size += size

    def __reduce__(self) -> tuple[Any, ...]:
        return Pages, ()


class Indexes:
    """The indexes of some spans. A record is given as the number of its span, and its row in that span's shard."""

    def __init__(self, spans: Sequence[Span], pages: Pages) -> None:
        self._spans, self._pages = spans, pages
        self.starts = np.array([span.start for span in spans])
        self.stops = np.array([span.stop for span in spans])
        self.is_compressed = np.array([span.shard.compression != "none" for span in spans])
        self._is_remote = np.array([storage.is_remote(span.root) for span in spans])
        self._records = np.array([span.shard.records for span in spans])
        # The bytes of each uncompressed shard. Of a compressed one, only its index tells them.
        self.sizes = np.array([span.shard.bytes for span in spans])
        compressed = np.flatnonzero(self.is_compressed)
        self.sizes[compressed] = self.look_up(compressed, self._records[compressed] - 1)[1]

    def look_up(self, spans: Array, rows: Array) -> tuple[Array, Array]:
        """The bytes at which some records start and end, unchecked. It is quickest if they ascend."""
        firsts = (rows & -_PAGE_RECORDS) * self._is_remote[spans]
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (spans[1:] != spans[:-1]) | (firsts[1:] != firsts[:-1])
        places, rows = np.flatnonzero(is_new), rows - firsts
        wanted = list(zip(spans[places].tolist(), firsts[places].tolist(), strict=True))
        starts, ends = np.empty((2, len(rows)), np.int64)
        for (low, high), page in zip(pairwise([*places.tolist(), len(rows)]), self._load(wanted), strict=True):
            starts[low:high], ends[low:high] = page[rows[low:high]], page[1:][rows[low:high]]
        return starts, ends

    def find_extents(self, spans: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The bytes at which some ranges of rows start and end, if the indexes can be right about them.

        A reader that only seeks would take a zeroed entry for the start of the shard, and read good records from there.
        """
        firsts, lasts = self.look_up(np.repeat(spans, 2), np.stack([starts, stops - 1], axis=1).reshape(-1))
        offsets, ends = firsts[::2].copy(), lasts[1::2].copy()
        is_wrong = (offsets < starts * OVERHEAD) | (ends - offsets < (stops - starts) * OVERHEAD)
        is_wrong |= ends > self.sizes[spans]
        if is_wrong.any():
            span = self._spans[spans[is_wrong.argmax()]]
            raise damaged_index(span.root, span.shard, int(starts[is_wrong.argmax()]))
        return offsets, ends

    def measure_spans(self) -> Array:
        """The uncompressed bytes of each span. Only a slice of a shard needs its index for that."""
        sizes: Array = self.sizes.copy()
        cut = np.flatnonzero(self.stops - self.starts < self._records)
        offsets, ends = self.find_extents(cut, self.starts[cut], self.stops[cut])
        sizes[cut] = ends - offsets
        return sizes

    def check(self) -> None:
        """Stop a job before it reads if an index is damaged, as far as that is quick to tell."""
        if len(self._spans) > limits.CHECKED_SHARDS:
            return
        if (self.stops - self.starts).sum() > _MOST_CHECKED_ENTRIES:
            self.find_extents(np.arange(len(self._spans)), self.stops - 1, self.stops)
            return
        # If the whole is possible and no record is too short, each record is possible.
        self.find_extents(np.arange(len(self._spans)), self.starts, self.stops)
        wanted = []
        for number, span in enumerate(self._spans):
            step = _PAGE_RECORDS if self._is_remote[number] else span.shard.records
            wanted += [(number, first) for first in range(span.start - span.start % step, span.stop, step)]
        for (number, first), page in zip(wanted, self._load(wanted), strict=True):
            span = self._spans[number]
            start = max(first, span.start)
            is_short = np.diff(page[start - first : span.stop + 1 - first]) < OVERHEAD
            if is_short.any():
                raise damaged_index(span.root, span.shard, start + int(is_short.argmax()))

    def _load(self, wanted: Sequence[tuple[int, int]]) -> Iterator[Array]:
        """The page of each span and first row. A store is asked for several at once."""
        for start in range(0, len(wanted), _PAGES_AT_ONCE):
            some, held = wanted[start : start + _PAGES_AT_ONCE], self._pages.held
            pages = {place: held.get(self._name_page(*place)) for place in some}
            if remote := [place for place, page in pages.items() if page is None and self._is_remote[place[0]]]:
                with ThreadPoolExecutor(_REMOTE_READS) as pool:
                    pages.update(zip(remote, pool.map(self._read_page, remote), strict=True))
            for place in some:
                if (page := pages[place]) is None:
                    page = pages[place] = self._read_page(place)
                yield page

    def _name_page(self, number: int, first: int) -> _Key:
        return self._spans[number].root, self._spans[number].shard.index, first

    def _read_page(self, place: tuple[int, int]) -> Array:
        """It has one entry more than records, so that it tells where each of them ends."""
        number, first = place
        span, is_remote = self._spans[number], self._is_remote[number]
        stop = min(first + _PAGE_RECORDS, span.shard.records) if is_remote else span.shard.records
        page = read_entries(span.root, span.shard, first, stop)
        is_mapped = not is_remote and stop > MAPPED_RECORDS
        self._pages.add(self._name_page(*place), page, _MAPPING_BYTES if is_mapped else page.nbytes)
        return page
