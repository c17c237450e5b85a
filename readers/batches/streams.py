"""An order as a stream of fetched records, a group of steps at a time. Read `order/runs.py` first.

Large records are read as they are needed, from a disk straight into the batch. Small ones are too many for a read
each, so every lane holds a window of them, still serialized, and the next one is fetched in the background. A group
only points into the windows: its bytes are not copied before they are parsed. A stream may take only every n-th step,
as each of a loader's n processes does. It then holds only the records of those steps.

Groups come out in the order of their steps, whichever thread is first. Memory is bounded by two windows for each lane,
and a group for each thread.
"""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from shardwright.codec.memory import Recycler
from shardwright.readers.batches.fetching import Fetched, FetchedRecords, Fetcher, Shards
from shardwright.readers.batches.windows import WindowFetcher
from shardwright.readers.order.plan import LARGE_RECORD_BYTES
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.schedule import ScheduledOrder
from shardwright.readers.order.steps import Order
from shardwright.readers.values import BadValue
from shardwright.schema.dtypes import Array

_PLANNED_RECORDS = 8192  # Working out where so many records lie takes little longer than for a few.
_T = TypeVar("_T")
_Wanted = tuple[Array, Array | slice]  # Records to fetch, and the places of those to give out.
_ALL = slice(None)


def map_groups(
    work: Callable[[range, FetchedRecords], _T],
    shards: Shards,
    order: Order,
    steps: range,
    *,
    length: int,
    threads: int,
) -> Generator[_T, None, None]:
    """What `work` makes of each `length` of `steps` and their records. Each thread is one group ahead.

    `work` must check the records. A `BadValue` that it raises gets the name of its row's shard and record.
    """

    def process(group: range, fetch: Callable[[], FetchedRecords]) -> _T:
        fetched = fetch()
        try:
            return work(group, fetched)
        except BadValue as error:
            raise shards.error(fetched.records[error.row], str(error)) from None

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
    shards: Shards, order: Order, steps: range, length: int, pool: Executor
) -> Iterator[tuple[range, Callable[[], FetchedRecords]]]:
    """Each `length` of `steps`, with a function that gives their records in the order of the batches.

    Any thread may call those functions. `pool` fetches the windows.
    """
    if isinstance(order, ScheduledOrder) and steps.start < order.switch:
        early = range(steps.start, order.switch, steps.step)
        yield from _groups(shards, order.first, early, length, pool)
        steps = range(steps.start + len(early) * steps.step, steps.stop, steps.step)
    memory = Recycler()
    is_large, can_seek = shards.record_bytes >= LARGE_RECORD_BYTES, not shards.is_compressed.any()
    size = length * order.share
    stretch_length = length * max(1, _PLANNED_RECORDS // size)
    if can_seek and (is_large or not shards.plan.training):
        fetcher = _open_fetcher(shards, memory)
        is_direct = is_large and not shards.is_remote.any() and shards.plan.series is None
        for stretch in _cut(steps, stretch_length):
            records = _records(order, stretch)
            located = fetcher.locate(records) if is_direct else None
            for group, rows in _divide(stretch, length, size):
                if located is None:
                    yield group, functools.partial(fetcher.fetch, records[rows])
                else:
                    yield group, functools.partial(located.take, rows)
        return

    if isinstance(order, TrainingOrder):
        lanes = [
            _Lane(_open_fetcher(shards, memory), _windows(shards, order, lane, steps), pool) for lane in order.own_lanes
        ]
    else:  # A subset may come in any order, so a pass through a compressed shard must serve many steps.
        held_steps = max(1, shards.held_steps // steps.step)
        windows = ((_records(order, held), _ALL) for held in _cut(steps, held_steps))
        lanes = [_Lane(_open_fetcher(shards, memory), windows, pool)]
    turns = order.share // len(lanes)
    # A stretch that took much of a window would leave the next no time to be fetched.
    for stretch in _cut(steps, min(stretch_length, length * max(1, shards.held_steps // steps.step // 8 // length))):
        parts = [part for lane in lanes for part in lane.take(len(stretch) * turns)]
        held = parts[0].interleave(parts, len(lanes), turns)
        for group, rows in _divide(stretch, length, size):
            yield group, functools.partial(held.take, rows)


def _open_fetcher(shards: Shards, memory: Recycler) -> Any:
    """A `Fetcher`, or one that takes each record for an anchor, and gives its window in the place of a `Fetched`."""
    series = shards.plan.series
    return Fetcher(shards, memory) if series is None else WindowFetcher(shards, series, memory)


def _cut(steps: range, length: int) -> Iterator[range]:
    for start in range(0, len(steps), length):
        yield steps[start : start + length]


def _divide(stretch: range, length: int, size: int) -> Iterator[tuple[range, slice]]:
    """Each `length` steps of a stretch, with the rows of their `size` records."""
    for number, group in enumerate(_cut(stretch, length)):
        yield group, slice(number * size, (number + 1) * size)


def _records(order: Order, steps: range) -> Array:
    return order.records(steps[0], steps[-1] + 1 - steps[0])[:: steps.step].reshape(-1)


def _windows(shards: Shards, order: TrainingOrder, lane: int, steps: range) -> Iterator[_Wanted]:
    """Window by window, the records that a lane gives to `steps`."""
    turn = steps.start * order.turns_a_step
    while True:
        window = order.window_at(lane, turn)
        picks = wanted = window.picks[turn - window.first_turn :]
        if steps.step > 1:
            steps_on = np.arange(turn, turn + len(picks)) // order.turns_a_step - steps.start
            wanted = picks[steps_on % steps.step == 0]
        # In a store, some picks all over a window would take a request each. The cache gives other processes the rest.
        is_cheaper_whole = shards.is_remote.any() and not order.has_lone_records
        if len(wanted) == len(window.picks) or (len(wanted) and is_cheaper_whole):
            yield window.records, wanted
        elif len(wanted):
            yield window.records[wanted], _ALL
        turn += len(picks)


class _Lane:
    """Gives out the records of one window after another."""

    def __init__(self, fetcher: Fetcher, windows: Iterator[_Wanted], pool: Executor) -> None:
        self._fetcher, self._windows, self._pool = fetcher, windows, pool
        self._held: Fetched | None = None
        self._given = 0
        self._coming: Future[Fetched | None] | None = pool.submit(self._fetch_next)

    def _fetch_next(self) -> Fetched | None:
        records, picks = next(self._windows, (None, _ALL))
        if records is None:
            return None
        fetched = self._fetcher.fetch(records, picks)
        # A copy of a few lets the others leave memory.
        return fetched.copy(self._fetcher.memory) if len(fetched) < len(records) else fetched

    def take(self, count: int) -> list[Fetched]:
        """The next `count` records, in a part for each window."""
        parts = []
        while count:
            if self._held is None:
                assert self._coming is not None
                self._held, self._given, self._coming = self._coming.result(), 0, None
                assert self._held is not None
            stop = min(self._given + count, len(self._held))
            parts.append(self._held.take(slice(self._given, stop)))
            count, self._given = count - (stop - self._given), stop
            if self._coming is None and 2 * stop >= len(self._held):  # Any sooner, it would delay the first batch.
                self._coming = self._pool.submit(self._fetch_next)
            if stop == len(self._held):
                self._held = None
        return parts
