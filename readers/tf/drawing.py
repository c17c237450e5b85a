"""The orders of `readers/order/draws.py` as a graph that gives batches of serialized records. Read that module first.

The graph works out the record numbers of a worker's next window, in the order in which they are due, and then fetches
them. Fetching knows nothing of pools: it sorts the distinct numbers, joins near ones into one read, drops the records
in between as they pass, and gathers each batch from the rest. So the graph is the same for two pools and for 10,000.
Large records on a disk skip all that, and are read one by one as they are due.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from shardwright.cores import available_cores
from shardwright.readers.order.draws import Arithmetic, DrawnOrder
from shardwright.readers.order.plan import LARGE_RECORD_BYTES, DrawPlan
from shardwright.readers.order.schedule import ScheduledOrder
from shardwright.readers.order.steps import FOREVER, PADDING_RECORD, ListedOrder, ceil_divide
from shardwright.readers.order.turns import Turns
from shardwright.readers.tf import stream
from shardwright.readers.tf.ops import as_is, read_runs
from shardwright.schema.dtypes import Array

_MOST_LOCAL_READS = 8
_FEWEST_RECORDS_A_ROW = 4  # Rows are filled up with a record that is fetched again for each.
_NEW_READ_BYTES = 1 << 16  # Starting a read on a disk costs as much as passing over this many bytes.
_PASSING_BYTES = 1 << 10  # Passing over a record costs as much as this many bytes, beside its own.
_REQUEST_BYTES = 2048  # About what a request to an object store and its answer take beside the data.
_SIFTED_BYTES = 1 << 20  # How much is read before the records that nobody wants are dropped.
_CHEAPLY_COPIED_BYTES = 2048
_FEWEST_TURNS_AT_ONCE = 1024
_LARGE_RECORDS_A_TURN = 8


class _Tensors(Arithmetic):
    """The operations of `Arithmetic` in the graph. Each NumPy table becomes one tensor, which all functions share."""

    maximum = staticmethod(tf.maximum)
    where = staticmethod(tf.where)

    def __init__(self) -> None:
        self._tables: dict[int, tuple[Array, Any]] = {}

    def table(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        if id(values) not in self._tables:
            is_narrow = np.abs(values).max() <= np.iinfo(np.int32).max
            with tf.init_scope():  # Inside a function, it would be copied each time that the function is optimised.
                self._tables[id(values)] = values, tf.constant(values.astype(np.int32) if is_narrow else values)
        return self._tables[id(values)][1]

    def arange(self, count: Any) -> Any:
        return tf.range(count, dtype=tf.int64)

    def take(self, values: Any, places: Any) -> Any:
        return tf.cast(tf.gather(self.table(values), places), tf.int64)

    def below_so_far(self, table: Array, bound: Any) -> Any:
        return tf.pad(tf.cumsum(tf.cast(tf.cast(self.table(table), tf.int64) < bound, tf.int64)), [[1, 0]])

    def last_at_most(self, table: Array, values: Any) -> Any:
        known = self.table(table)
        # A value that is too large for the table's dtype comes after all of the table anyway.
        values = tf.cast(tf.minimum(values, known.dtype.max), known.dtype)
        return tf.searchsorted(known[tf.newaxis], values[tf.newaxis], side="right", out_type=tf.int64)[0] - 1

    def groups(self, values: Any) -> tuple[Any, Any, Any]:
        _, groups, sizes = tf.unique_with_counts(values, tf.int64)
        return groups, tf.math.unsorted_segment_min(self.arange(tf.size(values)), groups, tf.size(sizes)), sizes

    def mix(self, values: Any, keys: Any) -> Any:
        return tf.bitcast(stream.mix(values, keys if isinstance(keys, int) else tf.bitcast(keys, tf.uint64)), tf.int64)

    def repeat(self, times: int, step: Callable[[Any, Any], Any], values: Any) -> Any:
        def advance(number: Any, values: Any) -> tuple[Any, Any]:
            return number + 1, tf.reshape(step(number, values), tf.shape(values))

        return tf.while_loop(lambda number, _: number < times, advance, (0, values), parallel_iterations=1)[1]


class EntryTable:
    """A plan's entries as constants of the graph, and the reading of any chosen records by their numbers."""

    def __init__(self, plan: DrawPlan, paths: Sequence[str], workers: int) -> None:
        self.tensors = _Tensors()
        self._entries = plan.entries
        self._shards = stream.ShardTable(paths, plan.spans)
        self._record_bytes = plan.record_bytes
        self._reads = min(available_cores(), _MOST_LOCAL_READS)
        if self._shards.is_remote:
            self._reads = max(1, min(stream.TRAINING_READS, plan.held_records // workers // _FEWEST_RECORDS_A_ROW))
        # The most records that are passed over to save a read. In a compressed shard, a read starts from the beginning.
        gap = _NEW_READ_BYTES // (plan.record_bytes + _PASSING_BYTES)
        if self._shards.is_remote:
            gap = _REQUEST_BYTES // plan.record_bytes
        self._gaps = np.array([gap if span.shard.compression == "none" else span.records for span in plan.spans])
        can_seek = not (self._shards.is_remote or self._shards.is_compressed)
        has_own_entries = plan.pools.members is not None or len(plan.entries.records) == plan.record_count
        self._reads_in_order = can_seek and has_own_entries and plan.record_bytes >= LARGE_RECORD_BYTES

    def batches(self, windows: Any, size: int, *, fetch_ahead: bool) -> Any:
        """The records of a dataset of their numbers, each element of which is a whole number of batches of `size`."""
        if self._reads_in_order:
            return self._in_order(windows, size)

        def gather(records: Any, picks: Any) -> Any:
            rows = tf.data.Dataset.from_tensor_slices(tf.reshape(picks, [-1, size]))
            return rows.map(as_is(lambda row: tf.gather(records, row)))

        fetched = windows.map(as_is(self._divide)).prefetch(1).flat_map(as_is(self._fetch))
        if fetch_ahead:
            fetched = fetched.prefetch(1)
        return fetched.flat_map(as_is(lambda records, picks: gather(tf.reshape(records, [-1]), picks)))

    def _in_order(self, windows: Any, size: int) -> Any:
        """Large records on a disk are read as they are due, since sifting and gathering would each copy them."""
        entries, take = self._entries, self.tensors.take
        at_once = math.gcd(size, _LARGE_RECORDS_A_TURN)

        def locate(numbers: Any) -> Any:
            own = self._entries_of(tf.reshape(numbers, [-1]))
            columns = take(entries.spans, own), take(entries.offsets, own), take(entries.ends, own)
            return tf.data.Dataset.from_tensor_slices(tuple(tf.reshape(column, [-1, at_once]) for column in columns))

        def read(spans: Any, offsets: Any, ends: Any) -> Any:
            return read_runs(self._shards.reads(spans, offsets, tf.ones_like(offsets), ends - offsets))

        records = windows.flat_map(as_is(locate)).interleave(
            as_is(read), self._reads, block_length=at_once, num_parallel_calls=self._reads, deterministic=True
        )
        return records.batch(size, drop_remainder=True)

    def _divide(self, numbers: Any) -> tuple[Any, Any]:
        """The distinct numbers, ascending, in a row for each parallel read; and the place of each number among them."""
        distinct, places = tf.unique(tf.reshape(numbers, [-1]))
        count = tf.size(distinct)
        ascending = tf.math.top_k(-distinct, count).indices
        filled = tf.minimum(tf.range(ceil_divide(count, self._reads) * self._reads), count - 1)
        rows = tf.reshape(tf.gather(distinct, tf.gather(ascending, filled)), [self._reads, -1])
        return rows, tf.gather(tf.math.invert_permutation(ascending), places)

    def _fetch(self, rows: Any, picks: Any) -> Any:
        by_row = tf.data.Dataset.from_tensor_slices(rows).interleave(
            as_is(self._row), cycle_length=self._reads, num_parallel_calls=self._reads, deterministic=True
        )
        return tf.data.Dataset.zip((by_row.batch(self._reads), tf.data.Dataset.from_tensors(picks)))

    def _row(self, wanted: Any) -> Any:
        """A dataset with one element: the records of some ascending numbers."""
        reads, places = self._join_reads(wanted)
        at_once = max(1, _SIFTED_BYTES // self._record_bytes)
        edges = tf.searchsorted(places, tf.range(0, places[-1] + 1 + at_once, at_once, tf.int64))

        def sift(number: Any, records: Any) -> Any:
            return tf.gather(records, places[edges[number] : edges[number + 1]] - number * at_once)

        kept = read_runs(reads).batch(at_once).enumerate().map(as_is(sift))
        if self._record_bytes <= _CHEAPLY_COPIED_BYTES:
            return kept.rebatch(tf.size(wanted, tf.int64))
        return kept.unbatch().batch(tf.size(wanted, tf.int64))  # This moves each record, and copies none.

    def _join_reads(self, wanted: Any) -> tuple[Any, Any]:
        """The reads for some ascending numbers, and the place of each number among all records that those give."""
        entries, take = self._entries, self.tensors.take
        served_by = self._entries_of(wanted)
        starts, spans = take(entries.records, served_by), take(entries.spans, served_by)
        is_far = starts[1:] - wanted[:-1] - 1 > take(self._gaps, spans[1:])
        is_break = is_far | tf.not_equal(spans[1:], spans[:-1])
        firsts = tf.where(tf.concat([[True], is_break], 0))[:, 0]
        lasts = tf.where(tf.concat([is_break, [True]], 0))[:, 0]

        first_records, offsets = take(starts, firsts), take(entries.offsets, take(served_by, firsts))
        lengths = take(wanted, lasts) + 1 - first_records
        sizes = take(entries.ends, take(served_by, lasts)) - offsets
        reads = self._shards.reads(take(spans, firsts), offsets, lengths, sizes)
        own_reads = tf.cumsum(tf.concat([[0], tf.cast(is_break, tf.int32)], 0))
        return reads, wanted + take(tf.cumsum(lengths, exclusive=True) - first_records, own_reads)

    def _entries_of(self, numbers: Any) -> Any:
        """The entry that serves each of some record numbers."""
        return self.tensors.last_at_most(self._entries.records, numbers)


@dataclass(frozen=True)
class Drawn:
    """One worker's endless share of the global batches."""

    entries: EntryTable
    order: DrawnOrder

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        order, own = self.order, self.order.own_lanes
        fetched_steps = order.window // order.turns_a_step
        if order.has_lone_records:  # Then the windows do not change the order, and short ones are slow to work out.
            order = replace(order, window=order.window * ceil_divide(_FEWEST_TURNS_AT_ONCE, order.window))
        steps = order.window // order.turns_a_step
        start_step = tf.cast(start_step, tf.int64)
        first_window = start_step // steps

        def lane_window(count: Any) -> Any:
            return order.window_records(self.entries.tensors, own.start + count % len(own), count // len(own))

        def by_step(number: Any, by_lane: Any) -> Any:
            lanes = tf.unstack(tf.reshape(by_lane, [len(own), steps, order.turns_a_step]))  # A transpose would log.
            return tf.concat(lanes, axis=1)[tf.maximum(start_step - number * steps, 0) :]

        lane_windows = tf.data.Dataset.range(first_window * len(own), FOREVER).map(as_is(lane_window))
        windows = lane_windows.batch(len(own)).enumerate(first_window).map(as_is(by_step))
        if fetched_steps < steps:
            windows = windows.rebatch(fetched_steps)
        return self.entries.batches(windows, size, fetch_ahead=order.has_lone_records)


class Stream(Protocol):
    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""


@dataclass(frozen=True)
class Switched:
    """A schedule: the stream of its first stage, and then that of all others. Neither is started before it is due."""

    first: Stream
    later: Stream
    order: ScheduledOrder

    def batches(self, start_step: Any, size: int) -> Any:
        start_step = tf.cast(start_step, tf.int64)
        later_step = tf.maximum(start_step, self.order.switch)
        early = self.first.batches(start_step, size).take((later_step - start_step) * (self.order.share // size))
        return early.concatenate(self.later.batches(later_step, size))


@dataclass(frozen=True)
class Listed:
    """One worker's part of the listed records, in full batches, `steps` steps at a time."""

    entries: EntryTable
    order: ListedOrder
    steps: int

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        order = self.order

        def window(step: Any) -> Any:
            steps = tf.range(step, tf.minimum(step + self.steps, order.steps))[:, tf.newaxis, tf.newaxis]
            replicas, rows = tf.range(order.replicas, dtype=tf.int64), tf.range(size, dtype=tf.int64)
            positions = tf.reshape(order.position_at(steps, replicas[:, tf.newaxis], rows), [-1])
            real = tf.where(order.is_real(positions), positions, tf.constant(PADDING_RECORD, tf.int64))
            return self.entries.tensors.take(order.listed, real)

        starts = tf.data.Dataset.range(tf.cast(start_step, tf.int64), order.steps, self.steps)
        return self.entries.batches(starts.map(as_is(window)), size, fetch_ahead=False)


def take_turns(datasets: Sequence[Any], turns: Turns, steps: range, *, replicas: int, repeat: bool) -> Any:
    """For each of `steps`, a batch for each replica from the dataset whose turn it is. `repeat` goes on at step 0."""
    tensors = _Tensors()

    def choose(own: range) -> Any:
        numbers = tf.data.Dataset.range(own.start * replicas, min(own.stop * replicas, FOREVER))
        choices = numbers.batch(_FEWEST_TURNS_AT_ONCE).map(as_is(lambda each: turns.find(tensors, each // replicas)[0]))
        return choices.unbatch()

    choices, count = choose(steps), len(steps) * replicas
    if repeat:
        choices = choices.concatenate(choose(range(steps.stop)).repeat())
    if repeat or steps.stop == FOREVER:
        count = tf.data.INFINITE_CARDINALITY
    return tf.data.Dataset.choose_from_datasets(datasets, choices).apply(tf.data.experimental.assert_cardinality(count))
