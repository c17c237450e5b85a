"""The orders of a split or slice as graphs that give batches of serialized records. Read `order/runs.py` first.

The specification looks up the records of a step. The graph streams instead: each lane goes through its epochs, reads
its portion of each, and shuffles it window by window. To resume, a lane starts at the window that holds its turn.
A graph opens its shards anew for every run, so `while_unchanged` holds it to the rule of `order/changes.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.format import hashing
from shardwright.readers.order.changes import Watch
from shardwright.readers.order.plan import Runs
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.selection import Span
from shardwright.readers.order.steps import FOREVER, PADDING_RECORD, EvaluationOrder, ceil_divide
from shardwright.readers.tf.ops import as_is, open_whole_run, read_runs

_COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
_LARGEST_BUFFER = 1 << 20
TRAINING_READS = 32  # Reads from an object store that one worker keeps in flight, over all its lanes.
_FEWEST_READS_A_LANE = 2
_EVALUATION_READS = 8  # Fewer than in training, because these runs are long.
_GATHERS_A_WINDOW = 64
_SMALL_BYTES = 1024
_PAUSE_FOR_A_BYTE = 1e-6  # A graph has no `stat`, and must read the manifest, so it looks at a long one less often.


def while_unchanged(dataset: Any, watches: Sequence[Watch]) -> Any:
    """The same elements, and an error in place of any that may have been read from another dataset."""
    if not watches:
        return dataset

    def check(state: tuple[Any, Any], element: Any) -> tuple[tuple[Any, Any], Any]:
        next_look, urls = state  # As constants, the URLs would be read only once, when the graph is optimised.
        now = tf.timestamp()
        return (tf.cond(now < next_look, lambda: next_look, lambda: now + _look(watches, urls)), urls), element

    return dataset.scan((tf.constant(0, tf.float64), tf.constant([watch.url for watch in watches])), as_is(check))


def _look(watches: Sequence[Watch], urls: Any) -> Any:
    """Check each manifest, and give the seconds until the next look."""
    pause = tf.constant(max(watch.pause for watch in watches), tf.float64)
    for watch, url in zip(watches, tf.unstack(urls), strict=True):
        text = tf.io.read_file(url)
        words = tf.compat.v1.string_split([text], '"').values
        missing = tf.sets.difference(tf.constant([sorted(watch.checksums)], tf.string), words[tf.newaxis]).values
        with tf.control_dependencies([tf.debugging.Assert(tf.size(missing) < 1, [watch.message])]):
            pause += _PAUSE_FOR_A_BYTE * tf.cast(tf.strings.length(text), tf.float64)
    return pause


def _word(number: int) -> Any:
    return tf.constant(np.uint64(number))


def mix(values: Any, key: Any) -> Any:
    """`hashing.mix`, in the graph. `key` is an int or a tensor."""
    if isinstance(key, int):
        key = _word(key)
    state = tf.cast(values, tf.uint64) * _word(hashing.GOLDEN) + key
    for shift, factor in hashing.ROUNDS:
        state = tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, _word(shift))) * _word(factor)
    return tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, _word(hashing.LAST_SHIFT)))


def _permute(count: Any, key: Any) -> Any:
    """The numbers below `count`, by descending hash."""
    hashes = mix(tf.range(tf.cast(count, tf.int64)), key)
    return tf.math.top_k(hashes, tf.cast(count, tf.int32)).indices


class ShardTable:
    """The shard of each span, as constants of the graph."""

    def __init__(self, paths: Sequence[str], spans: Sequence[Span]) -> None:
        self.is_remote = any("://" in path for path in paths)
        self.is_compressed = any(span.shard.compression != "none" for span in spans)
        self._paths = tf.constant(list(paths))
        self._compressions = tf.constant([_COMPRESSIONS[span.shard.compression] for span in spans])

    def reads(self, spans: Any, offsets: Any, lengths: Any, sizes: Any) -> Any:
        """A dataset of `open_run`'s arguments, for runs of `lengths` records and `sizes` bytes."""
        # TensorFlow always fills its buffer. Equal parts of a run fetch nothing beyond it.
        buffer_sizes = ceil_divide(sizes, ceil_divide(sizes, _LARGEST_BUFFER))
        if not self.is_remote:  # For a lone record on a disk, a buffer is only one more copy.
            buffer_sizes *= tf.cast(lengths > 1, tf.int64)
        paths, compressions = tf.gather(self._paths, spans), tf.gather(self._compressions, spans)
        return tf.data.Dataset.from_tensor_slices((paths, compressions, buffer_sizes, offsets, lengths))


class RunTable:
    """The table of runs as constants of the graph, and the reading of them."""

    def __init__(self, paths: Sequence[str], spans: Sequence[Span], runs: Runs) -> None:
        shards = ShardTable(paths, spans)
        self.run_count = len(runs.lengths)
        self._shards = shards
        self._spans = tf.constant(runs.spans)
        self._offsets = tf.constant(runs.offsets)
        self._lengths = tf.constant(runs.lengths)
        self._sizes = tf.constant(runs.sizes)
        # A run that is fetched ahead is held whole, and a compressed run is a whole shard.
        self._fetches_ahead = shards.is_remote and not shards.is_compressed
        self._has_small_records = not shards.is_compressed and runs.sizes.sum() < _SMALL_BYTES * runs.lengths.sum()

    def read(self, sequence: Any, start: Any, stop: Any, in_flight: int, watches: Sequence[Watch] = ()) -> Any:
        """The records at the places from `start` up to `stop`, where the runs are joined in `sequence`.

        `watches` are checked as each run is opened.
        """
        runs, early = self._runs(sequence, start, stop)
        runs = while_unchanged(runs, watches)
        records = self._whole(runs, in_flight).unbatch() if self._fetches_ahead else read_runs(runs)
        return records.skip(early)

    def windows(self, sequence: Any, start: Any, stop: Any, in_flight: int, size: Any) -> Any:
        """The same records in batches of `size`."""
        if not self._has_small_records:
            return self.read(sequence, start, stop, in_flight).batch(size)
        # Each stage costs more for a record than a copy of a small one does, so these travel run by run.
        runs, early = self._runs(sequence, start, stop)
        numbered = self._whole(runs, in_flight).enumerate()
        return numbered.map(as_is(lambda number, run: run[early * tf.cast(number < 1, tf.int64) :])).rebatch(size)

    def _runs(self, sequence: Any, start: Any, stop: Any) -> tuple[Any, Any]:
        """A dataset of the runs that hold some places, and how many records of the first come before `start`."""
        lengths = tf.gather(self._lengths, sequence)
        ends = tf.cumsum(lengths)
        first, last = tf.unstack(tf.searchsorted(ends, tf.stack([start, stop - 1]), side="right"))
        needed = tf.range(first, tf.where(start < stop, last + 1, first))
        chosen, starts = tf.gather(sequence, needed), tf.gather(ends - lengths, needed)
        runs = self._shards.reads(
            tf.gather(self._spans, chosen),
            tf.gather(self._offsets, chosen),
            tf.minimum(tf.gather(lengths, needed), stop - starts),
            tf.gather(self._sizes, chosen),
        )
        return runs, tf.reduce_sum(start - starts[:1])  # The sum is 0 where no run is needed.

    def _whole(self, runs: Any, in_flight: int) -> Any:
        """Each run as one batch."""
        if self._fetches_ahead:
            return runs.interleave(as_is(open_whole_run), in_flight, num_parallel_calls=in_flight, deterministic=True)
        return runs.flat_map(as_is(open_whole_run))


@dataclass(frozen=True)
class Training:
    """One worker's endless share of the global batches."""

    runs: RunTable
    order: TrainingOrder
    watches: Sequence[Watch] = ()

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        own = self.order.own_lanes
        start_step = tf.cast(start_step, tf.int64)
        by_lane = tf.data.Dataset.range(own.start, own.stop).interleave(
            as_is(lambda lane: self._lane(lane, start_step)),
            cycle_length=len(own),
            block_length=1,
            num_parallel_calls=len(own),
            deterministic=True,
        )
        shares = by_lane.batch(len(own), drop_remainder=True).map(as_is(lambda share: tf.reshape(share, [-1])))
        if self.order.has_lone_records:  # There are no windows to check.
            shares = while_unchanged(shares, self.watches)
        if size == self.order.share:  # Each regrouping copies the records, so the usual case, one replica, has none.
            return shares
        return shares.rebatch(size, drop_remainder=True)

    def _lane(self, lane: Any, start_step: Any) -> Any:
        """What a lane gives to each step."""
        order = self.order
        first_turn = start_step * order.turns_a_step
        first_position = start_step * order.batch_size + lane * order.turns_a_step
        epochs = tf.data.Dataset.range(first_position // order.record_count, FOREVER)
        records = epochs.flat_map(as_is(lambda epoch: self._portion(lane, epoch, first_turn)))
        if order.has_lone_records:
            return records.batch(order.turns_a_step, drop_remainder=True)
        return records.rebatch(order.turns_a_step, drop_remainder=True)

    def _portion(self, lane: Any, epoch: Any, first_turn: Any) -> Any:
        """A lane's records of one epoch, less those before `first_turn`: lone ones singly, and others in groups."""
        order = self.order
        portion = order.portion(lane, epoch)
        start, stop, window_size = portion.start, portion.start + portion.length, portion.window
        done = tf.clip_by_value(first_turn - portion.first_turn, 0, portion.length)
        sequence = _permute(self.runs.run_count, mix(epoch, order.runs_key))
        in_flight = max(_FEWEST_READS_A_LANE, TRAINING_READS // len(order.own_lanes))
        if order.has_lone_records:
            return self.runs.read(sequence, start + done, stop, in_flight)

        first_window = done // window_size
        lane_key = mix(lane, mix(epoch, order.windows_key))

        def shuffle(number: Any, window: Any) -> Any:
            return self._shuffle(window, mix(number, lane_key), skip=tf.maximum(done - number * window_size, 0))

        windows = self.runs.windows(sequence, start + first_window * window_size, stop, in_flight, window_size)
        return while_unchanged(windows, self.watches).enumerate(first_window).flat_map(as_is(shuffle))

    def _shuffle(self, window: Any, key: Any, skip: Any) -> Any:
        picks = _permute(tf.size(window), key)
        # Gathering copies the records, so it takes a few at a time, and the window is not held twice.
        at_once = max(self.order.turns_a_step, self.order.window // _GATHERS_A_WINDOW)
        starts = tf.data.Dataset.range(skip, tf.size(window, tf.int64), at_once)
        return starts.map(as_is(lambda start: tf.gather(window, picks[start : start + at_once])))


@dataclass(frozen=True)
class Evaluation:
    """One worker's own range of the records, in full batches. The rows that the range does not fill repeat a record."""

    runs: RunTable
    order: EvaluationOrder
    watches: Sequence[Watch] = ()

    @staticmethod
    def edges(order: EvaluationOrder) -> list[int]:
        """The records at which reads start and stop. A run is read from its start, so the runs are cut there."""
        other = PADDING_RECORD + 1 if order.fills_in_turn else _first_record(order, _full_steps(order))
        return [other, order.own_records.start, order.own_records.stop]

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        start_step = tf.cast(start_step, tf.int64)
        if self.order.fills_in_turn:
            return self._fill_in_turn(start_step, size)
        order, full_steps = self.order, _full_steps(self.order)
        edge, stop = _first_record(order, full_steps), order.own_records.stop
        full = self._read(_first_record(order, start_step), edge).batch(size, drop_remainder=True)

        picks = order.positions(full_steps, order.steps - full_steps).reshape(-1, size) - edge
        rows = tf.data.Dataset.from_tensor_slices(picks).skip(tf.maximum(start_step - full_steps, 0) * order.replicas)
        rest = self._read(edge, stop).batch(stop - edge)
        return full.concatenate(rest.flat_map(as_is(lambda held: rows.map(as_is(lambda row: tf.gather(held, row))))))

    def _fill_in_turn(self, start_step: Any, size: int) -> Any:
        order = self.order
        start, stop = _first_record(order, start_step), order.own_records.stop
        missing = tf.maximum(_first_record(order, order.steps) - tf.maximum(start, stop), 0)
        filler = self._read(PADDING_RECORD, PADDING_RECORD + tf.minimum(missing, 1), in_flight=1)
        padding = filler.flat_map(as_is(lambda record: tf.data.Dataset.from_tensors(record).repeat(missing)))
        return self._read(start, stop).concatenate(padding).batch(size, drop_remainder=True)

    def _read(self, start: Any, stop: Any, in_flight: int = _EVALUATION_READS) -> Any:
        start, stop = (tf.convert_to_tensor(record, tf.int64) for record in (start, stop))
        return self.runs.read(tf.range(self.runs.run_count), tf.minimum(start, stop), stop, in_flight, self.watches)


def _full_steps(order: EvaluationOrder) -> int:
    """Only the last two steps can have short batches."""
    return max(0, order.steps - 2)


def _first_record(order: EvaluationOrder, step: Any) -> Any:
    """Where the worker's share of a step starts, if all batches before it are full."""
    return order.own_records.start + step * order.share
