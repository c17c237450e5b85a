"""Serialized records in batches, in an order that is a function of seed and step, all inside the graph.

Training position g is record g % B of step g // B, and lies in epoch g // N. Each step's B positions go
to the lanes in equal stretches. An epoch permutes the runs, joins them, and cuts them so that each lane
gets as many records as it has positions in that epoch. A lane shuffles its share within windows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.format import hashing
from shardwright.readers.order import Runs

_COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
_LARGEST_BUFFER = 1 << 20
_REMOTE_READS = 32
_PIECES_A_WINDOW = 64
FOREVER = 1 << 62


def as_is(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spare a function AutoGraph's rewriting, which takes seconds and garbles errors."""
    plain: Callable[..., Any] = tf.autograph.experimental.do_not_convert(function)
    return plain


def _mix(values: Any, key: Any) -> Any:
    """`hashing.mix`, in the graph."""

    def word(number: int) -> Any:
        return tf.constant(np.uint64(number))

    state = tf.cast(values, tf.uint64) * word(hashing.GOLDEN) + (word(key) if isinstance(key, int) else key)
    for shift, factor in hashing.ROUNDS:
        state = tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, word(shift))) * word(factor)
    return tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, word(hashing.LAST_SHIFT)))


def _permutation(count: Any, key: Any) -> Any:
    """The numbers below `count`, by descending hash."""
    hashes = _mix(tf.range(tf.cast(count, tf.int64)), key)
    return tf.math.top_k(hashes, tf.cast(count, tf.int32)).indices


def _ceil_divide(number: Any, divisor: Any) -> Any:
    return (number + divisor - 1) // divisor


class Files:
    """Reads any range of the records, with the runs in a given order."""

    def __init__(self, paths: Sequence[str], compressions: Sequence[str], runs: Runs) -> None:
        self.records, self.runs = int(runs.counts.sum()), len(runs.counts)
        self.longest_run = int(runs.counts.max())
        self.is_remote = any("://" in path for path in paths)
        self._paths = tf.constant(list(paths))
        self._compressions = tf.constant([_COMPRESSIONS[name] for name in compressions])
        self._shards, self._offsets = tf.constant(runs.shards), tf.constant(runs.offsets)
        self._counts = tf.constant(runs.counts)
        # A run is fetched in one read, and nothing beyond it. For a lone record, a buffer is one more copy.
        buffers = np.minimum(runs.sizes, _LARGEST_BUFFER).astype(np.int32)
        self._buffers = tf.constant(buffers * (self.longest_run > 1 or self.is_remote))
        self._seeks = all(name == "none" for name in compressions)

    def read(self, order: Any, start: Any, stop: Any, in_flight: int) -> Any:
        counts = tf.gather(self._counts, order)
        ends = tf.cumsum(counts)
        first, last = tf.unstack(tf.searchsorted(ends, tf.stack([start, stop - 1]), side="right"))
        last = tf.where(start < stop, last + 1, first)
        chosen, starts = order[first:last], (ends - counts)[first:last]
        shards = tf.gather(self._shards, chosen)
        pieces = tf.data.Dataset.from_tensor_slices(
            (
                tf.gather(self._paths, shards),
                tf.gather(self._compressions, shards),
                tf.cast(tf.gather(self._buffers, chosen), tf.int64),
                tf.gather(self._offsets, chosen),
                tf.minimum(counts[first:last], stop - starts),
            )
        )
        if self.is_remote and self._seeks:
            whole = as_is(lambda *piece: _open(*piece).batch(piece[-1]))
            records = pieces.interleave(whole, in_flight, num_parallel_calls=in_flight, deterministic=True).unbatch()
        else:
            records = _opened(pieces).flat_map(as_is(lambda run: run))
        return records.skip(tf.reduce_sum(start - starts[:1]))


def _open(path: Any, compression: Any, buffer: Any, offset: Any, count: Any) -> Any:
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=buffer, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).take(count)


def _opened(pieces: Any) -> Any:
    """`pieces.map(_open)` on the calling thread. Handing each op to the thread pool costs more than the op."""
    function = tf.function(lambda *piece: tf.data.experimental.to_variant(_open(*piece)), autograph=False)
    variant = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(pieces),
        other_arguments=[],
        f=function.get_concrete_function(*pieces.element_spec),
        output_types=[tf.variant],
        output_shapes=[tf.TensorShape([])],
        use_inter_op_parallelism=False,
        preserve_cardinality=True,
    )
    return tf.data.experimental.from_variant(variant, tf.data.DatasetSpec(tf.TensorSpec([], tf.string)))


@dataclass(frozen=True)
class Training:
    """One worker's endless share of the global batches. `window` is in records, for one lane."""

    files: Files
    batch_size: int
    lanes: int
    window: int
    seed: int
    worker: int
    workers: int

    @property
    def _stretch(self) -> int:
        """The records that each lane gives to a step."""
        return self.batch_size // self.lanes

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        own = self.lanes // self.workers
        lanes = tf.data.Dataset.range(self.worker * own, (self.worker + 1) * own)
        start = tf.cast(start_step, tf.int64)
        parts = lanes.interleave(
            as_is(lambda lane: self._lane(lane, start)), own, block_length=1, num_parallel_calls=own, deterministic=True
        )
        shares = parts.batch(own, drop_remainder=True).map(as_is(lambda share: tf.reshape(share, [-1])))
        # Each regrouping copies the records, so the usual case, one replica, has none.
        return shares if size == self.batch_size // self.workers else shares.rebatch(size, drop_remainder=True)

    def _before(self, position: Any) -> Any:
        """How many of the positions below `position` each lane has."""
        into = position % self.batch_size - tf.range(self.lanes, dtype=tf.int64) * self._stretch
        return position // self.batch_size * self._stretch + tf.clip_by_value(into, 0, self._stretch)

    def _lane(self, lane: Any, start_step: Any) -> Any:
        first_epoch = (start_step * self.batch_size + lane * self._stretch) // self.files.records
        epochs = tf.data.Dataset.range(first_epoch, FOREVER)
        shuffled = epochs.flat_map(as_is(lambda epoch: self._epoch(lane, epoch, start_step * self._stretch)))
        regroup = shuffled.batch if self.files.longest_run == 1 else shuffled.rebatch
        return regroup(self._stretch, drop_remainder=True)

    def _epoch(self, lane: Any, epoch: Any, resume_at: Any) -> Any:
        """A lane's windows (or lone records) of one epoch, from its `resume_at`-th record of all time on."""
        before = self._before(epoch * self.files.records)
        counts = self._before((epoch + 1) * self.files.records) - before
        start, count = tf.reduce_sum(counts[:lane]), counts[lane]
        window = tf.maximum(_ceil_divide(count, tf.maximum(_ceil_divide(count, self.window), 1)), 1)
        done = tf.clip_by_value(resume_at - before[lane], 0, count)
        order = _permutation(self.files.runs, _mix(epoch, hashing.salt(self.seed, "runs")))
        key = _mix(lane, _mix(epoch, hashing.salt(self.seed, "windows")))
        in_flight = max(2, _REMOTE_READS * self.workers // self.lanes)
        if self.files.longest_run == 1:  # The order of the runs is a perfect shuffle, so no window is held.
            return self.files.read(order, start + done, start + count, in_flight)
        records = self.files.read(order, start + done // window * window, start + count, in_flight)

        def shuffled(number: Any, held: Any) -> Any:
            picks = _permutation(tf.size(held), _mix(number, key))
            # Gathering copies the records, so it takes a piece at a time, and the window is not held twice.
            piece = max(self._stretch, self.window // _PIECES_A_WINDOW)
            starts = tf.data.Dataset.range(tf.maximum(done - number * window, 0), tf.size(held, tf.int64), piece)
            return starts.map(as_is(lambda at: tf.gather(held, picks[at : at + piece])))

        return records.batch(window).enumerate(done // window).flat_map(as_is(shuffled))


@dataclass(frozen=True)
class Evaluation:
    """One worker's own range of the records, padded to `steps` steps."""

    files: Files
    batch_size: int
    steps: int
    worker: int
    workers: int

    @property
    def bounds(self) -> tuple[int, int]:
        return self.files.records * self.worker // self.workers, self.files.records * (self.worker + 1) // self.workers

    def batches(self, start_step: Any, size: int) -> Any:
        low, high = (tf.constant(bound, tf.int64) for bound in self.bounds)
        share, order = self.batch_size // self.workers, tf.range(self.files.runs)
        start = low + tf.cast(start_step, tf.int64) * share
        real = self.files.read(order, tf.minimum(start, high), high, _REMOTE_READS // 4)
        padding = tf.maximum(low + self.steps * share - tf.maximum(start, high), 0)
        first = self.files.read(order, low * 0, tf.minimum(padding, 1), 1)
        filler = first.flat_map(as_is(lambda record: tf.data.Dataset.from_tensors(record).repeat(padding)))
        return real.concatenate(filler).batch(size, drop_remainder=True)
