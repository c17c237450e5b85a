"""Fetch any of a plan's records from their shards, still framed, with as few reads as is sensible.

Nothing is mapped into memory: a shard that is cut short is then an error rather than a signal, and what has been read
leaves memory when it is dropped.
"""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardwright import limits, storage
from shardwright.blocks.columns import binary_parts, cut, offsets_of
from shardwright.errors import DataError
from shardwright.format.dtypes import Array
from shardwright.format.shard_reading import read_frames
from shardwright.format.wire import framing
from shardwright.format.wire.compression import READ_BYTES
from shardwright.format.wire.framing import Frames
from shardwright.readers.plan import ReadPlan

_ROW_BITS = 40  # A record's address is its span's number, above its own number in the shard.
_ROW_MASK = (1 << _ROW_BITS) - 1
# Reading through a gap of up to so many bytes costs less than a second read.
_LOCAL_GAP_BYTES = 1 << 13
_REMOTE_GAP_BYTES = 1 << 19
_REMOTE_READS = 16


@dataclass(frozen=True)
class Fetched:
    """Some records, not yet checked. The i-th that was asked for is frame number `places[i]`.

    Attributes:
        addresses: Where each frame is from, for `Shards.error`.
    """

    frames: Frames
    addresses: Array
    places: Array

    def __len__(self) -> int:
        return len(self.places)

    def copied(self, start: int, stop: int) -> "Fetched":
        """The records from `start` up to `stop`, in memory of their own."""
        places, offsets = self.places[start:stop], self.frames.offsets
        starts = offsets[places]
        frames = Frames(*binary_parts(cut(self.frames.data, starts, offsets[places + 1] - starts)))
        return Fetched(frames, self.addresses[places], np.arange(len(places)))


def interleaved(parts: Sequence[Fetched], places: Array) -> Fetched:
    """Of some `copied` parts laid end to end, the records at `places`."""
    offsets = offsets_of(np.concatenate([np.diff(part.frames.offsets) for part in parts]))
    data = _memory(int(offsets[-1]))
    np.concatenate([part.frames.data[: part.frames.offsets[-1]] for part in parts], out=data)
    return Fetched(Frames(data, offsets), np.concatenate([part.addresses for part in parts]), places)


def _memory(size: int) -> Array:
    """Arrow's allocator reuses what was just freed. NumPy's takes new pages, which cost more than filling them."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


class Shards:
    """A plan, and for each of its spans the path at which the shard is read."""

    def __init__(self, plan: ReadPlan, paths: Sequence[str]) -> None:
        self.plan, self.paths = plan, paths
        # From here on, only `extents` looks into the indexes.
        self.record_bytes, self.held_steps = plan.record_bytes, max(1, plan.held_records // plan.batch_size)

    def error(self, address: int, cause: str) -> DataError:
        span = self.plan.spans[address >> _ROW_BITS]
        url = storage.join(span.root, span.shard.path)
        return DataError(f"{storage.shown(url)}, record {address & _ROW_MASK}: {cause}.")

    def extents(self, number: int, rows: Array) -> tuple[Array, Array]:
        """The bytes at which some ascending records of a span's shard start and stop."""
        span, index = self.plan.spans[number], self.plan.indexes[number]
        url = storage.join(span.root, span.shard.index)
        # A long index is mapped, and a look at a part of it that is gone would kill the process.
        if not storage.is_remote(url) and storage.size(url) < index.nbytes:
            raise self.error(_address(number, rows[0]), "its index has been cut short")
        starts, stops = index[rows], index[rows + 1]
        lengths = stops - starts - framing.OVERHEAD
        is_wrong = (starts < np.append(0, stops[:-1])) | (lengths < 0) | (lengths > limits.RECORD_BYTES)
        if span.shard.compression == "none":
            is_wrong |= stops > span.shard.bytes
        if is_wrong.any():
            raise self.error(_address(number, rows[is_wrong.argmax()]), "its index is damaged")
        return starts, stops


def _address(span: int, row: int) -> int:
    return span << _ROW_BITS | int(row)


class Fetcher:
    """Reads for one stream of records. It keeps its place in compressed shards, which cannot seek."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._inflating: dict[str, _Inflating] = {}  # By dataset, of which a mix has several.

    def fetch(self, records: Array) -> Fetched:
        """`records` are numbers of the plan's order, in any sequence. One that is repeated is read once."""
        spans, rows = self._shards.plan.locate(records)
        addresses, places = np.unique(spans.astype(np.int64) << _ROW_BITS | rows, return_inverse=True)
        numbers, firsts = np.unique(addresses >> _ROW_BITS, return_index=True)
        by_span = list(zip(numbers.tolist(), np.split(addresses & _ROW_MASK, firsts[1:]), strict=True))
        with storage.explained():
            extents = [self._shards.extents(number, rows) for number, rows in by_span]
            offsets = offsets_of(np.concatenate([stops - starts for starts, stops in extents]))
            data = _memory(int(offsets[-1]))
            outs = np.split(data, offsets[firsts[1:]])
            self._fill([_Wanted(*span, *extent, out) for span, extent, out in zip(by_span, extents, outs, strict=True)])
        return Fetched(Frames(data, offsets), addresses, places)

    def _fill(self, by_span: list["_Wanted"]) -> None:
        shards = self._shards
        compressed, requests = [], []
        for wanted in by_span:
            path = shards.paths[wanted.number]
            if shards.plan.spans[wanted.number].shard.compression != "none":
                compressed.append(wanted)
            elif storage.is_remote(path):
                read_into = functools.partial(storage.read_into, path)
                requests += [(part, read_into) for part in wanted.reads(_REMOTE_GAP_BYTES)]
            else:
                with open(path, "rb", buffering=0) as file:
                    for part in wanted.reads(_LOCAL_GAP_BYTES):
                        part.fill(functools.partial(_read_into, file.fileno()), shards)
        if requests:
            with ThreadPoolExecutor(_REMOTE_READS) as pool:
                for request in [pool.submit(part.fill, read_into, shards) for part, read_into in requests]:
                    request.result()
        self._inflate(compressed)

    def _inflate(self, by_span: list["_Wanted"]) -> None:
        """A stream will go on in the shard that has the most records left, so that one is read last, and stays open."""
        spans, earlier = self._shards.plan.spans, dict(self._inflating)
        for wanted in sorted(by_span, key=lambda wanted: spans[wanted.number].stop - wanted.rows[-1]):
            root = spans[wanted.number].root
            inflating = earlier.get(root)
            if inflating is None or not inflating.can_reach(wanted):
                inflating = _Inflating(self._shards, wanted.number)
            inflating.fill(wanted)
            self._inflating[root] = inflating


def _read_into(descriptor: int, start: int, buffer: memoryview) -> int:
    done = 0
    while done < len(buffer) and (count := os.preadv(descriptor, [buffer[done:]], start + done)):
        done += count
    return done


@dataclass(frozen=True)
class _Wanted:
    """Ascending records of the shard of span `number`, their bytes in it, and the memory that they are to fill."""

    number: int
    rows: Array
    starts: Array
    stops: Array
    out: Array

    def reads(self, gap: int) -> Iterator["_Wanted"]:
        """The parts that are each worth one read."""
        is_far = self.starts[1:] - self.stops[:-1] > gap
        is_in_next_block = np.diff(self.starts // READ_BYTES) > 0
        edges = np.flatnonzero(np.concatenate([[True], is_far | is_in_next_block, [True]]))
        offsets = offsets_of(self.stops - self.starts)[edges]
        for (low, high), (start, stop) in zip(pairwise(edges.tolist()), pairwise(offsets.tolist()), strict=True):
            part = slice(low, high)
            yield _Wanted(self.number, self.rows[part], self.starts[part], self.stops[part], self.out[start:stop])

    def fill(self, read_into: Callable[[int, memoryview], int], shards: Shards) -> None:
        """With one read, from the first record to the last."""
        start, stop = int(self.starts[0]), int(self.stops[-1])
        has_gaps = stop - start > len(self.out)
        buffer = _memory(stop - start) if has_gaps else self.out
        count = read_into(start, buffer.data)
        if count < len(buffer):
            lost = self.rows[np.searchsorted(self.stops, start + count, side="right")]
            raise shards.error(_address(self.number, lost), framing.BAD_PLACE)
        if has_gaps:
            self.out[:] = _joined(buffer, self.starts - start, self.stops - self.starts)


def _joined(data: Array, starts: Array, sizes: Array) -> Array:
    joined, offsets = binary_parts(cut(data, starts, sizes))
    return joined[: offsets[-1]]


class _Inflating:
    """A place in a compressed shard, which can only move forward."""

    def __init__(self, shards: Shards, number: int) -> None:
        self.number, self._shards = number, shards
        span = shards.plan.spans[number]
        self._coming = read_frames(span.root, replace(span.shard, path=shards.paths[number]))
        self._frames = Frames(np.zeros(0, np.uint8), np.zeros(1, np.int64))

    def can_reach(self, wanted: _Wanted) -> bool:
        return wanted.number == self.number and bool(wanted.rows[0] >= self._frames.first)

    def fill(self, wanted: _Wanted) -> None:
        done = filled = 0
        while done < len(wanted.rows):
            while wanted.rows[done] >= self._frames.first + len(self._frames):
                self._frames = next(self._coming)
            frames = self._frames
            here = slice(done, int(np.searchsorted(wanted.rows, frames.first + len(frames))))
            rows = wanted.rows[here] - frames.first
            sizes = frames.offsets[rows + 1] - frames.offsets[rows]
            is_wrong = sizes != wanted.stops[here] - wanted.starts[here]
            if is_wrong.any():
                raise self._shards.error(_address(self.number, wanted.rows[here][is_wrong][0]), framing.BAD_PLACE)
            records = _joined(frames.data, frames.offsets[rows], sizes)
            wanted.out[filled : filled + len(records)] = records
            done, filled = here.stop, filled + len(records)
