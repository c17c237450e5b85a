"""An order as a stream of fetched records, a group of steps at a time. Read `readers/order/runs.py` first.

Large records are fetched as they are needed. Small ones are too many for a read each, so every lane holds a window of
them, still serialized, and the next one is fetched in the background. A stream may take only every n-th step, as each
of a loader's n processes does. It then holds only the records of those steps.

Fetch any of a plan's records from their shards, still framed, with as few reads as is sensible.

No shard is mapped into memory: one that is cut short is then an error rather than a signal, and what has been read
leaves memory when it is dropped. A shard in a store is read from `readers/cache.py`, which fetches what it lacks.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardwright import limits, storage
from shardwright.blocks.columns import binary_parts, offsets_of
from shardwright.codec import framing
from shardwright.codec.bulk_check import are_intact
from shardwright.codec.compression import READ_BYTES
from shardwright.codec.copying import copied_ranges
from shardwright.codec.framing import Frames
from shardwright.errors import DataError
from shardwright.format.shard_reading import read_frames
from shardwright.readers.cache import CachedShard
from shardwright.readers.order.changes import unchanged
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.order.runs import EvaluationOrder, TrainingOrder
from shardwright.schema.dtypes import Array
from shardwright.storage.cache_space import Space

_ROW_BITS = 40  # A record's address is its span's number, above its own number in the shard.
_ROW_MASK = (1 << _ROW_BITS) - 1
_GAP_BYTES = 1 << 13  # Reading through a gap of up to so many bytes costs less than a second read.
_REMOTE_GAP_SHARE = 0.4  # The gaps that are fetched from a store add at most this much to the records.
_REMOTE_READS = 16
_QUEUED_READS = 256  # Python waits for these as it exits.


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

    def between(self, start: int, stop: int) -> "Fetched":
        return Fetched(self.frames, self.addresses, self.places[start:stop])

    def only(self, picks: Array) -> "Fetched":
        """The records at `picks`. If they are few, the others leave memory."""
        chosen = Fetched(self.frames, self.addresses, self.places[picks])
        if len(picks) >= len(self):
            return chosen
        return gathered([chosen], np.arange(len(picks)))

    def in_order(self) -> Array:
        """The framed records, back to back as they were asked for."""
        starts = self.frames.offsets[self.places]
        return _joined(self.frames.data, starts, self.frames.offsets[self.places + 1] - starts)


def gathered(parts: Sequence[Fetched], places: Array) -> Fetched:
    """Of some parts laid end to end, the records at `places`, in memory of their own."""
    sources = []
    for part in parts:
        starts = part.frames.offsets[part.places]
        sources.append((part.frames.data, starts, part.frames.offsets[part.places + 1] - starts))
    addresses = np.concatenate([part.addresses[part.places] for part in parts])
    return Fetched(Frames(*binary_parts(copied_ranges(sources))), addresses, places)


def _memory(size: int) -> Array:
    """Arrow's allocator reuses what was just freed. NumPy's takes new pages, which cost more than filling them."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


class Shards:
    """A plan, and the shards of its spans."""

    def __init__(self, plan: ReadPlan) -> None:
        self.plan, self.paths = plan, [span.url for span in plan.spans]
        self.is_compressed = np.array([span.shard.compression != "none" for span in plan.spans])
        self.is_remote = np.array([storage.is_remote(path) for path in self.paths])
        self.cached = self._cached_shards()
        self._index_urls = [storage.join(span.root, span.shard.index) for span in plan.spans]
        self._ends = np.where(
            self.is_compressed, [index[-1] for index in plan.indexes], [span.shard.bytes for span in plan.spans]
        )
        # From here on, only `extents` looks into the indexes.
        self.record_bytes, self.held_steps = plan.record_bytes, max(1, plan.held_records // plan.batch_size)

    def _cached_shards(self) -> dict[int, CachedShard]:
        """By span, those in a store."""
        remote = np.flatnonzero(self.is_remote).tolist()
        if not remote:
            return {}
        space = Space.from_environment()
        with ThreadPoolExecutor(_REMOTE_READS) as pool:
            found = pool.map(lambda span: CachedShard.of(self.paths[span], self.plan.spans[span].shard, space), remote)
            return dict(zip(remote, found, strict=True))

    def check(self, fetched: Fetched) -> None:
        with_good_headers = len(fetched.frames.up_to_bad_header())
        if with_good_headers < len(fetched.frames):
            raise self.error(int(fetched.addresses[with_good_headers]), framing.BAD_PLACE)
        if not are_intact(fetched.frames, in_place=True):
            raise self.error(int(fetched.addresses[fetched.frames.damaged()[0]]), framing.BAD_CHECKSUM)

    def error(self, address: int, cause: str) -> DataError:
        url = self.paths[address >> _ROW_BITS]
        return DataError(f"{storage.shown(url)}, record {address & _ROW_MASK}: {cause}.")

    def extents(self, addresses: Array) -> tuple[Array, Array]:
        """The bytes of their shards at which the records at ascending `addresses` start and stop."""
        spans, rows = addresses >> _ROW_BITS, addresses & _ROW_MASK
        is_in_next_span = spans[1:] != spans[:-1]
        starts, stops = np.empty_like(rows), np.empty_like(rows)
        for part in _parts(is_in_next_span):
            index, url = self.plan.indexes[spans[part.start]], self._index_urls[spans[part.start]]
            # A long index is mapped, and a look at a part of it that is gone would kill the process.
            if not storage.is_remote(url) and storage.size(url) < index.nbytes:
                raise self.error(addresses[part.start], "its index has been cut short")
            starts[part], stops[part] = index[rows[part]], index[1:][rows[part]]
        lengths = stops - starts - framing.OVERHEAD
        is_wrong = (starts < rows * framing.OVERHEAD) | (stops > self._ends[spans])
        is_wrong |= (lengths < 0) | (lengths > limits.RECORD_BYTES)
        is_wrong[1:] |= (starts[1:] < stops[:-1]) & ~is_in_next_span
        if is_wrong.any():
            raise self.error(addresses[is_wrong.argmax()], "its index is damaged")
        return starts, stops


def _parts(is_cut: Array) -> list[slice]:
    """The slices of a sequence that is cut after each item i for which `is_cut[i]` holds."""
    edges = [0, *(is_cut.nonzero()[0] + 1).tolist(), len(is_cut) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


@dataclass(slots=True)
class _Read:
    """Ascending records of one shard that are read at once: their bytes in it, and the memory that they are to fill."""

    span: int
    addresses: Array
    starts: Array
    stops: Array
    out: Array

    def fill(self, read_into: Callable[[int, memoryview], int], shards: Shards) -> None:
        count = self._filled(read_into)
        if count < len(self.addresses):
            raise shards.error(self.addresses[count], framing.BAD_PLACE)

    def fill_from_cache(self, cached: CachedShard) -> bool:
        """False unless every record is there, and intact."""
        if self._filled(cached.read_kept) < len(self.addresses):
            return False
        if len(self.addresses) == 1:  # For a lone record, setting up arrays would cost more than its checksum.
            with suppress(DataError):
                framing.unframe(self.out.tobytes())
                return True
            return False
        frames = Frames(self.out, offsets_of(self.stops - self.starts))
        return len(frames.up_to_bad_header()) == len(frames) and are_intact(frames, in_place=True)

    def requests(self) -> Iterator["_Read"]:
        """This read in parts that fetch little in vain. It is cut at its longest gaps."""
        gaps = self.starts[1:] - self.stops[:-1]
        by_length = np.argsort(gaps, kind="stable")
        is_cut = np.empty(len(gaps), bool)
        is_cut[by_length] = np.cumsum(gaps[by_length]) > _REMOTE_GAP_SHARE * len(self.out)
        offsets = offsets_of(self.stops - self.starts)
        for part in _parts(is_cut):
            out = self.out[offsets[part.start] : offsets[part.stop]]
            yield _Read(self.span, self.addresses[part], self.starts[part], self.stops[part], out)

    def _filled(self, read_into: Callable[[int, memoryview], int]) -> int:
        """How many of the records there are. Unless that is all, `out` holds nothing of use."""
        start, stop = int(self.starts[0]), int(self.stops[-1])
        has_gaps = stop - start > len(self.out)
        buffer = _memory(stop - start) if has_gaps else self.out
        count = read_into(start, buffer.data)
        if count < len(buffer):
            return int(np.searchsorted(self.stops, start + count, side="right"))
        if has_gaps:
            self.out[:] = _joined(buffer, self.starts - start, self.stops - self.starts)
        return len(self.addresses)


class Fetcher:
    """Reads for one stream of records, and keeps its place in compressed shards. If none is, threads may share it."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._inflating: dict[str, _Inflating] = {}  # By dataset, of which a mix has several.

    def fetch(self, records: Array) -> Fetched:
        """`records` are numbers of the plan's order, in any sequence. One that is repeated is read once."""
        shards = self._shards
        spans, rows = shards.plan.locate(records)
        addresses, places = np.unique(spans.astype(np.int64) << _ROW_BITS | rows, return_inverse=True)
        with unchanged(shards.plan.watches), storage.explained():
            starts, stops = shards.extents(addresses)
            offsets = offsets_of(stops - starts)
            data = _memory(int(offsets[-1]))
            local, remote, compressed = list[_Read](), list[_Read](), list[_Read]()
            for part in self._worth_a_read(addresses >> _ROW_BITS, starts, stops):
                span, out = int(addresses[part.start]) >> _ROW_BITS, data[offsets[part.start] : offsets[part.stop]]
                read = _Read(span, addresses[part], starts[part], stops[part], out)
                if shards.is_compressed[span]:
                    compressed.append(read)
                elif shards.is_remote[span]:
                    remote.append(read)
                else:
                    local.append(read)
            self._read_local(local)
            self._read_remote(remote)
            self._inflate(compressed)
        return Fetched(Frames(data, offsets), addresses, places)

    def _worth_a_read(self, spans: Array, starts: Array, stops: Array) -> list[slice]:
        """The records of a compressed shard are all one read."""
        is_far = starts[1:] - stops[:-1] > _GAP_BYTES
        is_in_next_block = starts[1:] // READ_BYTES != starts[:-1] // READ_BYTES
        can_seek = ~self._shards.is_compressed[spans[1:]]
        return _parts((spans[1:] != spans[:-1]) | ((is_far | is_in_next_block) & can_seek))

    def _read_local(self, reads: list[_Read]) -> None:
        for span, own in groupby(reads, lambda read: read.span):
            with open(self._shards.paths[span], "rb", buffering=0) as file:
                read_into = functools.partial(_read_into, file.fileno())
                for read in own:
                    read.fill(read_into, self._shards)

    def _read_remote(self, reads: list[_Read]) -> None:
        def request(read: _Read) -> None:
            cached = self._shards.cached[read.span]
            with cached.turn_to_fetch(int(read.starts[0])):
                if not read.fill_from_cache(cached):
                    read.fill(cached.fetch, self._shards)

        missing = [read for read in reads if not read.fill_from_cache(self._shards.cached[read.span])]
        requests = [part for read in missing for part in read.requests()]
        if requests:
            with ThreadPoolExecutor(_REMOTE_READS) as pool:
                for start in range(0, len(requests), _QUEUED_READS):
                    list(pool.map(request, requests[start : start + _QUEUED_READS]))

    def _inflate(self, reads: list[_Read]) -> None:
        """A stream will go on in the shard that has the most records left, so that one is read last, and stays open."""
        spans, earlier = self._shards.plan.spans, dict(self._inflating)
        for read in sorted(reads, key=lambda read: spans[read.span].stop - (read.addresses[-1] & _ROW_MASK)):
            root = spans[read.span].root
            inflating = earlier.get(root)
            if inflating is None or not inflating.can_reach(read):
                inflating = _Inflating(self._shards, read.span)
            inflating.fill(read)
            self._inflating[root] = inflating


def _read_into(descriptor: int, start: int, buffer: memoryview) -> int:
    done = 0
    while done < len(buffer) and (count := os.preadv(descriptor, [buffer[done:]], start + done)):
        done += count
    return done


def _joined(data: Array, starts: Array, sizes: Array) -> Array:
    joined, offsets = binary_parts(copied_ranges([(data, starts, sizes)]))
    return joined[: offsets[-1]]


def _all_frames(shards: Shards, span: int) -> Iterator[Frames]:
    own = shards.plan.spans[span]
    if not shards.is_remote[span]:
        yield from read_frames(own.root, own.shard)
        return
    with shards.cached[span].whole() as path:
        yield from read_frames(own.root, replace(own.shard, path=path))


class _Inflating:
    """A place in the compressed shard of a span, which can only move forward."""

    def __init__(self, shards: Shards, span: int) -> None:
        self._span, self._shards = span, shards
        self._coming = _all_frames(shards, span)
        self._frames = Frames(np.zeros(0, np.uint8), np.zeros(1, np.int64))

    def can_reach(self, read: _Read) -> bool:
        return read.span == self._span and bool(read.addresses[0] & _ROW_MASK >= self._frames.first)

    def fill(self, read: _Read) -> None:
        wanted, done, filled = read.addresses & _ROW_MASK, 0, 0
        while done < len(wanted):
            while wanted[done] >= self._frames.first + len(self._frames):
                self._frames = next(self._coming)
            frames = self._frames
            here = slice(done, int(np.searchsorted(wanted, frames.first + len(frames))))
            rows = wanted[here] - frames.first
            sizes = frames.offsets[rows + 1] - frames.offsets[rows]
            is_wrong = sizes != read.stops[here] - read.starts[here]
            if is_wrong.any():
                raise self._shards.error(read.addresses[here][is_wrong][0], framing.BAD_PLACE)
            records = _joined(frames.data, frames.offsets[rows], sizes)
            read.out[filled : filled + len(records)] = records
            done, filled = here.stop, filled + len(records)


_LARGE_RECORD_BYTES = 1 << 16  # From here on, a read for each record costs less than a copy through a window.
_FOREVER = 1 << 62
_T = TypeVar("_T")
_Wanted = tuple[Array, Array | None]  # Records to fetch, and the places of those to give out. None stands for all.


def steps_from(order: TrainingOrder | EvaluationOrder, start_step: int, stride: int = 1) -> range:
    return range(start_step, order.steps if isinstance(order, EvaluationOrder) else _FOREVER, stride)


def processed(
    shards: Shards,
    order: TrainingOrder | EvaluationOrder,
    steps: range,
    length: int,
    threads: int,
    work: Callable[[range, Fetched], _T],
) -> Generator[_T, None, None]:
    """What `work` makes of each `length` of `steps` and their checked records. Each thread is one group ahead."""

    def process(group: range, fetch: Callable[[], Fetched]) -> _T:
        fetched = fetch()
        shards.check(fetched)
        return work(group, fetched)

    with _pool(threads) as filling, _pool(threads) as working:
        pending: deque[Future[_T]] = deque()
        for group, fetch in _groups(shards, order, steps, length, filling):
            pending.append(working.submit(process, group, fetch))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that are not waited for at the end: an abandoned stream may be collected by one of them."""
    pool = ThreadPoolExecutor(threads, "shardwright")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _groups(
    shards: Shards, order: TrainingOrder | EvaluationOrder, steps: range, length: int, pool: Executor
) -> Iterator[tuple[range, Callable[[], Fetched]]]:
    """Each `length` of `steps`, with a function that gives their records in the order of the batches.

    Any thread may call those functions. `pool` fetches the windows.
    """
    can_seek = not shards.is_compressed.any()
    if can_seek and (shards.record_bytes >= _LARGE_RECORD_BYTES or not shards.plan.training):
        fetcher = Fetcher(shards)
        for group in _cut(steps, length):
            yield group, functools.partial(fetcher.fetch, _records(order, group))
        return

    if isinstance(order, TrainingOrder):
        lanes = [_Lane(Fetcher(shards), _windows(shards, order, lane, steps), pool) for lane in order.own_lanes]
    else:  # A subset may come in any order, so a pass through a compressed shard must serve many steps.
        held_steps = max(1, shards.held_steps // steps.step)
        windows = ((_records(order, held), None) for held in _cut(steps, held_steps))
        lanes = [_Lane(Fetcher(shards), windows, pool)]
    turns = order.share // len(lanes)
    for group in _cut(steps, length):
        parts = [part for lane in lanes for part in lane.take(len(group) * turns)]
        by_lane = np.arange(len(group) * order.share).reshape(len(lanes), len(group), turns)
        yield group, functools.partial(gathered, parts, by_lane.transpose(1, 0, 2).reshape(-1))


def _cut(steps: range, length: int) -> Iterator[range]:
    for start in range(0, len(steps), length):
        yield steps[start : start + length]


def _records(order: TrainingOrder | EvaluationOrder, steps: range) -> Array:
    return order.records(steps[0], steps[-1] + 1 - steps[0])[:: steps.step].reshape(-1)


def _windows(shards: Shards, order: TrainingOrder, lane: int, steps: range) -> Iterator[_Wanted]:
    """Window by window, the records that a lane gives to `steps`."""
    turn = steps.start * order.turns_a_step
    while True:
        window = order.window_at(lane, turn)
        picks = window.picks[turn - window.first_turn :]
        steps_on = np.arange(turn, turn + len(picks)) // order.turns_a_step - steps.start
        wanted = picks[steps_on % steps.step == 0]
        if len(wanted) and shards.is_remote.any() and not order.has_lone_records:
            # Some picks lie all over a window, and would take a request each. The cache gives other processes the rest.
            yield window.records, wanted
        elif len(wanted):
            yield window.records[wanted], None
        turn += len(picks)


class _Lane:
    """Gives out the records of one window after another."""

    def __init__(self, fetcher: Fetcher, windows: Iterator[_Wanted], pool: Executor) -> None:
        self._fetcher, self._windows, self._pool = fetcher, windows, pool
        self._held: Fetched | None = None
        self._given = 0
        self._coming: Future[Fetched | None] | None = pool.submit(self._fetch_next)

    def _fetch_next(self) -> Fetched | None:
        records, picks = next(self._windows, (None, None))
        if records is None:
            return None
        fetched = self._fetcher.fetch(records)
        return fetched if picks is None else fetched.only(picks)

    def take(self, count: int) -> list[Fetched]:
        """The next `count` records, in a part for each window."""
        parts = []
        while count:
            if self._held is None:
                assert self._coming is not None
                self._held, self._given, self._coming = self._coming.result(), 0, None
                assert self._held is not None
            stop = min(self._given + count, len(self._held))
            parts.append(self._held.between(self._given, stop))
            count, self._given = count - (stop - self._given), stop
            if self._coming is None and 2 * stop >= len(self._held):  # Any sooner, it would delay the first batch.
                self._coming = self._pool.submit(self._fetch_next)
            if stop == len(self._held):
                self._held = None
        return parts
