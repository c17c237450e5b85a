"""An order as a stream of fetched records, a group of steps at a time. Read `readers/order.py` first.

Large records are fetched as they are needed. Small ones are too many for a read each, so every lane holds a window of
them, still serialized, and the next one is fetched in the background. A stream may take only every n-th step, as each
of a loader's n processes does. It then holds only the records of those steps.
"""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from shardwright.format.dtypes import Array
from shardwright.readers.batches.fetching import Fetched, Fetcher, Shards, gathered
from shardwright.readers.order import EvaluationOrder, TrainingOrder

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
