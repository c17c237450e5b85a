"""Fetch any of a plan's records from their shards, still framed, with as few reads as is sensible.

No shard is mapped into memory: one that is cut short is then an error rather than a signal, and what has been read
leaves memory when it is dropped. A shard in a store is read from `readers/cache.py`, which fetches what it lacks.
Checksums are left to whoever parses the records, since that reads their bytes anyway.
"""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Column, offsets_of
from shardwright.codec import core, framing
from shardwright.codec.batches import BadRecord, BatchDecoder
from shardwright.codec.framing import READ_BYTES, Frames, gather
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import ENTRY_BYTES, MAPPED_RECORDS
from shardwright.readers.cache import CachedShard
from shardwright.readers.order.changes import blame_changes
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.values import BadValue
from shardwright.schema.dtypes import Array
from shardwright.storage.cache_space import Space

_GAP_BYTES = 1 << 13  # Reading through a gap of up to so many bytes costs less than a second read.
_REMOTE_GAP_SHARE = 0.4  # The gaps that are fetched from a store add at most this much to the records.
_REMOTE_READS = 16
_QUEUED_READS = 256  # Python waits for these as it exits.


class FetchedRecords(ABC):
    """Some records that are yet to be checked and parsed, by their numbers in a plan.

    Both methods raise a `BadValue` for the first record that is damaged or does not fit.
    """

    records: Array

    def __len__(self) -> int:
        return len(self.records)

    @abstractmethod
    def decode(self, decoder: BatchDecoder, out: Mapping[str, Array]) -> dict[str, Column]:
        """Parse the i-th record into row i of `out`, and give the features that are not in `out` as columns."""

    @abstractmethod
    def join_frames(self, memory: Recycler) -> Array:
        """The bytes of a TFRecord file with these records."""


@dataclass(frozen=True)
class Fetched(FetchedRecords):
    """Records in memory. The i-th is `buffers[sources[i]][starts[i]:stops[i]]`."""

    records: Array
    buffers: Sequence[Array]
    sources: Array
    starts: Array
    stops: Array

    def take(self, rows: slice) -> "Fetched":
        """Some of them, without a copy of their bytes."""
        return Fetched(self.records[rows], self.buffers, self.sources[rows], self.starts[rows], self.stops[rows])

    @classmethod
    def interleave(cls, parts: Sequence["Fetched"], lanes: int, turns: int) -> "Fetched":
        """Parts that come lane after lane, as steps in which each lane has so many turns. No bytes are copied."""
        join = functools.partial(by_step, lanes=lanes, turns=turns)
        firsts = accumulate((len(part.buffers) for part in parts[:-1]), initial=0)
        return cls(
            records=join([part.records for part in parts]),
            buffers=[buffer for part in parts for buffer in part.buffers],
            sources=join([part.sources + first for part, first in zip(parts, firsts, strict=True)]),
            starts=join([part.starts for part in parts]),
            stops=join([part.stops for part in parts]),
        )

    def copy(self, memory: Recycler) -> "Fetched":
        """The same records, back to back in one new buffer."""
        data, offsets = gather(self.buffers, self.sources, self.starts, self.stops, memory)
        return Fetched(self.records, [data], np.zeros_like(self.sources), offsets[:-1], offsets[1:])

    def decode(self, decoder: BatchDecoder, out: Mapping[str, Array]) -> dict[str, Column]:
        try:
            return decoder.decode(self.buffers, self.sources, self.starts, self.stops, out)
        except BadRecord as error:
            raise BadValue(str(error), error.index) from None

    def join_frames(self, memory: Recycler) -> Array:
        joined = self.copy(memory)
        joined.decode(BatchDecoder({}), {})
        return joined.buffers[0]


def by_step(columns: Sequence[Array], lanes: int, turns: int) -> Array:
    """Columns that come lane after lane, as one in the order of the steps."""
    return np.concatenate(columns).reshape(lanes, -1, turns).transpose(1, 0, 2).reshape(-1)


@dataclass(frozen=True)
class Located(FetchedRecords):
    """Records on a disk, which are read as they are parsed. The i-th is `starts[i]:stops[i]` of span `spans[i]`."""

    records: Array
    fetcher: "Fetcher"
    spans: Array
    starts: Array
    stops: Array

    def take(self, rows: slice) -> "Located":
        return Located(self.records[rows], self.fetcher, self.spans[rows], self.starts[rows], self.stops[rows])

    def decode(self, decoder: BatchDecoder, out: Mapping[str, Array]) -> dict[str, Column]:
        shards, rows = self.fetcher.shards, np.argsort(self.records)
        used, sources = np.unique(self.spans[rows], return_inverse=True)
        paths, memory = [shards.paths[span] for span in used.tolist()], self.fetcher.memory
        with blame_changes(shards.plan.watches):
            if decoder.read(paths, sources, self.starts[rows], self.stops[rows], out, rows=rows, memory=memory):
                return {}
        return self.fetcher.fetch(self.records).decode(decoder, out)

    def join_frames(self, memory: Recycler) -> Array:
        return self.fetcher.fetch(self.records).join_frames(memory)


class Shards:
    """A plan, and the shards of its spans. It pickles."""

    def __init__(self, plan: ReadPlan) -> None:
        self.plan, self.paths = plan, [span.url for span in plan.spans]
        self.is_compressed = np.array([span.shard.compression != "none" for span in plan.spans])
        self.is_remote = np.array([storage.is_remote(path) for path in self.paths])
        self._firsts = offsets_of(np.array([span.records for span in plan.spans]))
        self._indexes, self._space = plan.indexes, Space.from_environment() if self.is_remote.any() else None
        self.record_bytes, self.held_steps = plan.record_bytes, max(1, plan.held_records // plan.batch_size)
        self.cached: dict[int, CachedShard] = {}  # By span. Of many shards, only those that `locate` has met.
        if len(plan.spans) <= limits.CHECKED_SHARDS:
            self._find_in_cache(np.arange(len(plan.spans)))
        else:
            for watch in plan.watches:  # Else each thread would read the long manifest for its first look.
                watch.check()

    def _find_in_cache(self, spans: Array) -> None:
        new = [span for span in spans[self.is_remote[spans]].tolist() if span not in self.cached]
        if new and (space := self._space):
            with ThreadPoolExecutor(_REMOTE_READS) as pool:
                found = pool.map(lambda span: CachedShard.of(self.paths[span], self.plan.spans[span].shard, space), new)
                self.cached.update(zip(new, found, strict=True))

    def error(self, record: int, cause: str) -> DataError:
        """An error that names a record's shard, and its number there."""
        (span,), (row,) = self.plan.locate(np.array([record]))
        return DataError(f"{storage.shown(self.paths[span])}, record {row}: {cause}.")

    def rows_of(self, span: int, records: Array) -> Array:
        """The numbers that some records of a span have in its shard."""
        rows: Array = records + (self.plan.spans[span].start - self._firsts[span])
        return rows

    def locate(self, records: Array) -> tuple[Array, Array, Array]:
        """The span of each of some ascending records, and the bytes of its shard at which it starts and stops."""
        edges = np.searchsorted(records, self._firsts)
        used = np.flatnonzero(np.diff(edges))
        for span in used.tolist():
            own = self.plan.spans[span]
            if own.shard.records <= MAPPED_RECORDS or storage.is_remote(own.root):
                continue
            # A long index is mapped, and a look at a part of it that is gone would kill the process.
            if storage.size(os.path.join(own.root, own.shard.index)) < ENTRY_BYTES * (own.shard.records + 1):
                raise self.error(records[edges[span]], "its index has been cut short")
        self._find_in_cache(used)
        counts = edges[used + 1] - edges[used]
        spans = np.repeat(used, counts)
        rows = records + np.repeat(self._indexes.starts[used] - self._firsts[used], counts)
        starts, stops = self._indexes.look_up(spans, rows)
        lengths = stops - starts - framing.OVERHEAD
        is_wrong = (starts < rows * framing.OVERHEAD) | (stops > np.repeat(self._indexes.sizes[used], counts))
        is_wrong |= (lengths < 0) | (lengths > limits.RECORD_BYTES)
        is_wrong[1:] |= (starts[1:] < stops[:-1]) & (spans[1:] == spans[:-1])
        if is_wrong.any():
            raise self.error(records[is_wrong.argmax()], "its index is damaged")
        return spans, starts, stops


@dataclass(slots=True)
class _Read:
    """Ascending records of one shard that are read at once: their bytes in it, and the memory that they are to fill."""

    span: int
    records: Array
    starts: Array
    stops: Array
    out: Array

    def fill(self, read_into: Callable[[int, memoryview], int], shards: Shards) -> None:
        count = self._read(read_into)
        if count < len(self.records):
            raise shards.error(self.records[count], framing.BAD_PLACE)

    def fill_from_cache(self, cached: CachedShard) -> bool:
        """False unless every record is there, and intact."""
        if self._read(cached.read_kept) < len(self.records):
            return False
        frames = Frames(self.out, offsets_of(self.stops - self.starts))
        return len(frames.up_to_bad_header()) == len(frames) and not len(frames.damaged())

    def requests(self) -> Iterator["_Read"]:
        """This read in parts that fetch little in vain. It is cut at its longest gaps."""
        gaps = self.starts[1:] - self.stops[:-1]
        by_length = np.argsort(gaps, kind="stable")
        is_cut = np.empty(len(gaps), bool)
        is_cut[by_length] = np.cumsum(gaps[by_length]) > _REMOTE_GAP_SHARE * len(self.out)
        offsets = offsets_of(self.stops - self.starts)
        for part in _cut_after(is_cut):
            out = self.out[offsets[part.start] : offsets[part.stop]]
            yield _Read(self.span, self.records[part], self.starts[part], self.stops[part], out)

    def _read(self, read_into: Callable[[int, memoryview], int]) -> int:
        """How many of the records there are. Unless that is all, `out` holds nothing of use."""
        start, stop = int(self.starts[0]), int(self.stops[-1])
        has_gaps = stop - start > len(self.out)
        buffer = np.empty(stop - start, np.uint8) if has_gaps else self.out
        count = read_into(start, buffer.data)
        if count < len(buffer):
            return int(np.searchsorted(self.stops, start + count, side="right"))
        if has_gaps:
            self.out[:] = gather([buffer], None, self.starts - start, self.stops - start)[0]
        return len(self.records)


class Fetcher:
    """Reads for one stream of records, and keeps its place in compressed shards. If none is, threads may share it."""

    def __init__(self, shards: Shards, memory: Recycler) -> None:
        self.shards, self.memory = shards, memory
        self._inflating: dict[str, _Inflating] = {}  # By dataset, of which a mix has several.

    def fetch(self, records: Array, picks: Array | slice = slice(None)) -> Fetched:
        """Read `records`, which may come in any sequence, and give those at `picks`. A repeated one is read once."""
        shards = self.shards
        distinct, places = _sort_distinct(records)
        with blame_changes(shards.plan.watches), storage.explain_errors():
            spans, starts, stops = shards.locate(distinct)
            offsets = offsets_of(stops - starts)
            data = self.memory.take(int(offsets[-1]))
            local, remote, compressed = list[_Read](), list[_Read](), list[_Read]()
            for part in self._join_reads(spans, starts, stops):
                span, out = int(spans[part.start]), data[offsets[part.start] : offsets[part.stop]]
                read = _Read(span, distinct[part], starts[part], stops[part], out)
                if shards.is_compressed[span]:
                    compressed.append(read)
                elif shards.is_remote[span]:
                    remote.append(read)
                else:
                    local.append(read)
            self._read_local(local)
            self._read_remote(remote)
            self._inflate(compressed)
        places = places[picks]
        return Fetched(distinct[places], [data], np.zeros_like(places), offsets[places], offsets[1:][places])

    def locate(self, records: Array) -> Located:
        """The same records without their bytes, if all are in uncompressed shards on a disk."""
        distinct, places = _sort_distinct(records)
        with blame_changes(self.shards.plan.watches), storage.explain_errors():
            return Located(records, self, *(column[places] for column in self.shards.locate(distinct)))

    def _join_reads(self, spans: Array, starts: Array, stops: Array) -> list[slice]:
        """The records of a shard are all one read, unless it is in a store and can seek."""
        is_far = starts[1:] - stops[:-1] > _GAP_BYTES
        is_in_next_block = starts[1:] // READ_BYTES != starts[:-1] // READ_BYTES
        is_ranged = (self.shards.is_remote & ~self.shards.is_compressed)[spans[1:]]
        return _cut_after((spans[1:] != spans[:-1]) | ((is_far | is_in_next_block) & is_ranged))

    def _read_local(self, reads: list[_Read]) -> None:
        for read in reads:
            with open(self.shards.paths[read.span], "rb", buffering=0) as file:
                count = core.read_ranges(file.fileno(), read.starts, read.stops, read.out)
                if count < len(read.records):
                    os.pread(file.fileno(), 1, int(read.starts[count]))  # A failing disk has an error of its own.
                    raise self.shards.error(read.records[count], framing.BAD_PLACE)

    def _read_remote(self, reads: list[_Read]) -> None:
        def request(read: _Read) -> None:
            cached = self.shards.cached[read.span]
            with cached.turn_to_fetch(int(read.starts[0])):
                if not read.fill_from_cache(cached):
                    read.fill(cached.fetch, self.shards)

        missing = [read for read in reads if not read.fill_from_cache(self.shards.cached[read.span])]
        requests = [part for read in missing for part in read.requests()]
        if requests:
            with ThreadPoolExecutor(_REMOTE_READS) as pool:
                for start in range(0, len(requests), _QUEUED_READS):
                    list(pool.map(request, requests[start : start + _QUEUED_READS]))

    def _inflate(self, reads: list[_Read]) -> None:
        """A stream will go on in the shard that has the most records left, so that one is read last, and stays open."""
        spans, earlier = self.shards.plan.spans, dict(self._inflating)
        for read in sorted(
            reads, key=lambda read: spans[read.span].stop - self.shards.rows_of(read.span, read.records[-1])
        ):
            root = spans[read.span].root
            inflating = earlier.get(root)
            if inflating is None or not inflating.can_reach(read):
                inflating = _Inflating(self.shards, read.span)
            inflating.fill(read)
            self._inflating[root] = inflating


def _sort_distinct(records: Array) -> tuple[Array, Array]:
    """`np.unique` with its inverse. A stable sort is much the quicker for a window, which is a few ascending runs."""
    by_number = np.argsort(records, kind="stable")
    ascending = records[by_number]
    is_new = np.concatenate([[True], ascending[1:] != ascending[:-1]])
    places = np.empty_like(by_number)
    places[by_number] = np.cumsum(is_new) - 1
    return ascending[is_new], places


def _cut_after(is_cut: Array) -> list[slice]:
    """The slices of a sequence that is cut after each item i for which `is_cut[i]` holds."""
    edges = [0, *(is_cut.nonzero()[0] + 1).tolist(), len(is_cut) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


class _Inflating:
    """A place in the compressed shard of a span, which can only move forward."""

    def __init__(self, shards: Shards, span: int) -> None:
        self._span, self._shards = span, shards
        self._coming = _all_frames(shards, span)
        self._frames = Frames(np.zeros(0, np.uint8), np.zeros(1, np.int64))

    def can_reach(self, read: _Read) -> bool:
        return read.span == self._span and bool(self._shards.rows_of(read.span, read.records[0]) >= self._frames.first)

    def fill(self, read: _Read) -> None:
        wanted, done, filled = self._shards.rows_of(read.span, read.records), 0, 0
        while done < len(wanted):
            while wanted[done] >= self._frames.first + len(self._frames):
                self._frames = next(self._coming)
            frames = self._frames
            here = slice(done, int(np.searchsorted(wanted, frames.first + len(frames))))
            rows = wanted[here] - frames.first
            sizes = frames.offsets[rows + 1] - frames.offsets[rows]
            is_wrong = sizes != read.stops[here] - read.starts[here]
            if is_wrong.any():
                raise self._shards.error(read.records[here][is_wrong][0], framing.BAD_PLACE)
            records = gather([frames.data], None, frames.offsets[rows], frames.offsets[rows + 1])[0]
            read.out[filled : filled + len(records)] = records
            done, filled = here.stop, filled + len(records)


def _all_frames(shards: Shards, span: int) -> Iterator[Frames]:
    own = shards.plan.spans[span]
    if not shards.is_remote[span]:
        yield from read_frames(own.root, own.shard)
        return
    with shards.cached[span].whole() as path:
        yield from read_frames(own.root, replace(own.shard, path=path))
