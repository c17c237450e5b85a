"""An order as a stream of fetched records, a group of steps at a time. Read `readers/order.py` first.

Large records are fetched as they are needed. Small ones are too many for a read each, so every lane holds a window of
them, still serialized, and the next one is fetched in the background. A stream may take only every n-th step, as each
of a loader's n processes does. It then holds only the records of those steps.
"""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

import numpy as np

from shardwright.format.dtypes import Array
from shardwright.readers.batches.fetching import Fetched, Fetcher, Shards, gathered
from shardwright.readers.order import EvaluationOrder, TrainingOrder

_LARGE_RECORD_BYTES = 1 << 16  # From here on, a read for each record costs less than a copy through a window.


def groups(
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
        lanes = [_Lane(Fetcher(shards), _windows(order, lane, steps), pool) for lane in order.own_lanes]
    else:  # A subset may come in any order, so a pass through a compressed shard must serve many steps.
        held_steps = max(1, shards.held_steps // steps.step)
        lanes = [_Lane(Fetcher(shards), (_records(order, held) for held in _cut(steps, held_steps)), pool)]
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


def _windows(order: TrainingOrder, lane: int, steps: range) -> Iterator[Array]:
    """Window by window, the records that a lane gives to `steps`."""
    turn = steps.start * order.turns_a_step
    while True:
        window = order.window_at(lane, turn)
        picks = window.picks[turn - window.first_turn :]
        steps_on = np.arange(turn, turn + len(picks)) // order.turns_a_step - steps.start
        wanted = picks[steps_on % steps.step == 0]
        if len(wanted):
            yield window.records[wanted]
        turn += len(picks)


class _Lane:
    """Gives out the records of one window after another."""

    def __init__(self, fetcher: Fetcher, windows: Iterator[Array], pool: Executor) -> None:
        self._fetcher, self._windows, self._pool = fetcher, windows, pool
        self._held: Fetched | None = None
        self._given = 0
        self._coming: Future[Fetched | None] | None = pool.submit(self._fetch_next)

    def _fetch_next(self) -> Fetched | None:
        records = next(self._windows, None)
        if records is None:
            return None
        return self._fetcher.fetch(records)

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
