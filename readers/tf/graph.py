"""One worker's whole tf.data graph.

`stream`, `drawing` or `relayed` gives batches of serialized records. Each gets its number, from which follow the
seeds of the transforms and the rows that are padding. `preparing` makes tensors of them, and `outputs` gives them their
form. With a service, all of that runs on the service's workers.

Batches of serialized records that `readers/relay.py` fetches. Read that module first: this is the side that asks.

Every op here is TensorFlow's own. It waits by short sleeps, which end when the iterator is dropped.
"""

import math
import re
from typing import Any

import tensorflow as tf

from shardwright import storage
from shardwright.cores import available_cores
from shardwright.readers import relay
from shardwright.readers.batches.streams import steps_from
from shardwright.readers.order.changes import Watch
from shardwright.readers.order.draws import DrawnOrder, DrawPlan, ListedOrder
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.order.runs import EvaluationOrder, TrainingOrder
from shardwright.readers.preparation import Preparation
from shardwright.readers.tf import drawing, preparing, stream
from shardwright.readers.tf.ops import TENSORFLOW, as_is, open_run, random_token, slowed
from shardwright.readers.tf.service import served
from shardwright.readers.tf.stream import while_unchanged

_BUFFER_BYTES = 1 << 18
_QUICK_POLLS, _QUICK_MICROSECONDS = 50, 1000
_SLOW_POLLS, _SLOW_MICROSECONDS = 360_000, 10_000  # An hour. Only a relay in a killed process takes so long.
_NO_ANSWER = "The records did not come. Is the temporary folder full, or has the process that built the dataset ended?"


def can_reach_relay() -> bool:
    """Whether a dataset that is built now sees this machine's files. That of a TPU pod's host does not."""
    if not tf.executing_eagerly():
        return True
    return bool(_exists(_literal(relay.own_relay().sign_of_life)))


def _literal(path: str) -> str:
    """A pattern that matches only `path`."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", path)


def _exists(pattern: Any) -> Any:
    return tf.size(tf.io.matching_files(pattern)) > 0


class Relayed:
    """One worker's share of the global batches."""

    def __init__(self, plan: ReadPlan, order: TrainingOrder | EvaluationOrder) -> None:
        own = relay.own_relay()
        self._sign_of_life = own.sign_of_life
        self._prefix, self._stream = own.add(plan, order)

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step."""
        order, length = self._stream.order, self._stream.length
        last_step = steps_from(order, 0).stop

        def group(token: Any, step: Any) -> Any:
            name = tf.strings.join(["", tf.as_string(token), tf.as_string(step)], relay.SEPARATOR)
            count = tf.minimum(last_step - step, length) * order.share
            return self._answer(name).flat_map(as_is(lambda path: _records(path, count).batch(size, True)))

        def one_iterator(first: Any) -> Any:
            token = random_token()
            return tf.data.Dataset.range(first, last_step, length).flat_map(as_is(lambda step: group(token, step)))

        groups = tf.data.Dataset.from_tensors(tf.cast(start_step, tf.int64)).flat_map(as_is(one_iterator))
        return groups.prefetch(length * order.share // size)

    def _answer(self, name: Any) -> Any:
        """Ask, and give a dataset that waits, and then has the path of the records."""
        path, pattern = self._prefix + name, _literal(self._prefix) + name
        with tf.control_dependencies([tf.io.read_file(self._sign_of_life) + name]):
            asked = tf.io.write_file(path + relay.QUESTION, "")
        with tf.control_dependencies([asked]):
            quick = slowed(tf.data.Dataset.range(_QUICK_POLLS), _QUICK_MICROSECONDS)
        polls = quick.concatenate(slowed(tf.data.Dataset.range(_SLOW_POLLS), _SLOW_MICROSECONDS))

        def is_over(poll: Any) -> Any:
            return tf.equal(poll, _SLOW_POLLS - 1) | ~_exists(pattern + relay.QUESTION)

        def checked(_: Any) -> Any:
            is_answered = _exists(pattern + relay.RECORDS) & ~_exists(pattern + relay.QUESTION)
            message = tf.cond(
                _exists(pattern + relay.ERROR), lambda: tf.io.read_file(path + relay.ERROR), lambda: _NO_ANSWER
            )
            with tf.control_dependencies([tf.debugging.Assert(is_answered, [message])]):
                return path + relay.RECORDS

        return polls.filter(as_is(is_over)).take(1).map(as_is(checked))


def _records(path: Any, count: Any) -> Any:
    return open_run(path, "", tf.constant(_BUFFER_BYTES, tf.int64), tf.constant(0, tf.int64), count)


_PREFETCHED_STEPS = 2
_MOST_PARSED_AT_ONCE = 16
# Each stretch starts like a resumed job, by filling its windows, so it must be long enough to repay that.
_WINDOWS_A_STRETCH = 4
_FIRST_BATCH_SECONDS, _NEXT_BATCH_SECONDS = 300, 60  # How long an evaluation waits for the service.
_LOST_BATCHES = (
    "The service has stopped sending before the end of the evaluation: one of its workers has died or cannot be "
    "reached. See that a worker is running, and evaluate again."
)


class Batches:
    """Builds the dataset of one worker, which has a batch for each of its replicas at each step."""

    def __init__(
        self,
        plan: ReadPlan,
        order: TrainingOrder | EvaluationOrder,
        preparation: Preparation,
        *,
        service: str | None,
    ) -> None:
        self._plan = plan
        self._order = order
        self._preparation = preparation
        self._replicas = order.replicas
        self._service = service
        self._size = order.rows
        self._stream = _stream_of(plan, order, is_served=service is not None)
        self._last_step = order.steps if isinstance(order, EvaluationOrder) else stream.FOREVER // order.batch_size

    def dataset(self, start_step: int, *, repeat: bool) -> Any:
        """The batches from `start_step` on. With `repeat`, evaluation starts again after its last step."""
        count = tf.data.INFINITE_CARDINALITY
        if self._plan.training:
            dataset = self._one_pass(start_step)
        elif repeat:
            dataset = self._repeated(start_step % self._last_step)
        else:
            start_step = min(start_step, self._last_step)
            dataset = self._one_pass(start_step)
            count = (self._last_step - start_step) * self._replicas
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
        options = _options()
        if self._preparation.transforms:  # Whole records keep the cores busy, so dividing an op among them only costs.
            options.threading.max_intra_op_parallelism = 1
        return dataset.prefetch(_PREFETCHED_STEPS * self._replicas).with_options(options)

    def _repeated(self, start_step: int) -> Any:
        passes = self._one_pass(0).repeat()
        if start_step == 0:
            return passes
        return self._one_pass(start_step).concatenate(passes)

    def _one_pass(self, start_step: int) -> Any:
        if self._service is None:
            return self._prepared(self._serialized(start_step))
        if self._plan.training:
            steps = math.ceil(_WINDOWS_A_STRETCH * self._plan.held_records / self._plan.batch_size)
            return served(self._in_stretches(start_step, steps), self._service)
        # The service interleaves stretches as they come, and predictions must keep the stored order. So there is one.
        batches = served(self._in_stretches(start_step, self._last_step), self._service)
        return _all_or_an_error(batches, (self._last_step - start_step) * self._replicas)

    def _in_stretches(self, start_step: int, steps: int) -> Any:
        """The service deals each stretch of `steps` steps to one of its workers."""
        starts = tf.data.Dataset.range(start_step, self._last_step, steps)
        stretches = starts.flat_map(as_is(lambda start: self._serialized(start).take(steps * self._replicas)))
        return self._prepared(stretches)

    def _serialized(self, start_step: Any) -> Any:
        """Pairs of a batch's number among all of this worker's, and its serialized records."""
        batches = self._stream.batches(start_step, self._size)
        if isinstance(self._plan, DrawPlan):  # The plain streams check each window or run, which costs less.
            batches = while_unchanged(batches, _local_watches(self._plan))
        return batches.enumerate(start_step * self._replicas)

    def _prepared(self, batches: Any) -> Any:
        preparation = self._preparation

        def whole_batch(number: Any, serialized: Any) -> Any:
            positions = self._positions(number)
            return self._arranged(positions, preparing.prepared_batch(preparation, serialized, positions))

        def one_record(position: Any, serialized: Any) -> tuple[Any, Any]:
            return position, preparing.prepared_record(preparation, serialized, position)

        if preparing.can_prepare_batches(preparation):
            return batches.map(as_is(whole_batch), num_parallel_calls=min(available_cores(), _MOST_PARSED_AT_ONCE))
        records = batches.map(as_is(lambda number, serialized: (self._positions(number), serialized))).unbatch()
        records = records.map(as_is(one_record), num_parallel_calls=tf.data.AUTOTUNE)
        batches = records.batch(self._size, drop_remainder=True)
        return batches.map(as_is(lambda positions, batch: self._arranged(positions, batch)))

    def _positions(self, number: Any) -> Any:
        rows = tf.range(self._size, dtype=tf.int64)
        positions = self._order.position_at(number // self._replicas, number % self._replicas, rows)
        return tf.ensure_shape(positions, [self._size])

    def _arranged(self, positions: Any, batch: dict[str, Any]) -> Any:
        outputs = self._preparation.outputs
        if isinstance(self._order, TrainingOrder):
            return outputs.for_training(batch, TENSORFLOW)
        arranged = outputs.for_evaluation(batch, self._order.is_real(positions), self._order.weight, TENSORFLOW)
        if self._order.is_static:
            return arranged
        count = positions[-1] - positions[0] + 1  # The rows that fill a short batch repeat its last position.
        return tf.nest.map_structure(lambda value: value[:count], arranged)


def _all_or_an_error(batches: Any, count: int) -> Any:
    """The `count` batches of a service.

    TensorFlow waits for a dead worker for ever, and drops the rest of its work if it comes back. Either way no more
    batches come, so a clock ticks beside them, and too many ticks in a row are an error.
    """
    optional = tf.experimental.Optional
    seconds = slowed(tf.data.Dataset.range(stream.FOREVER), 1_000_000)
    ticks = seconds.map(as_is(lambda _: optional.empty(batches.element_spec)))
    arrivals = batches.enumerate().map(as_is(lambda _, batch: optional.from_value(batch)))  # A bare tuple is unpacked.

    def counted_down(left: Any, event: Any) -> tuple[Any, Any]:
        left = tf.where(event.has_value(), _NEXT_BATCH_SECONDS, left - 1)
        with tf.control_dependencies([tf.debugging.Assert(left > 0, [_LOST_BATCHES])]):
            return tf.identity(left), event

    events = tf.data.Dataset.from_tensor_slices([arrivals, ticks]).interleave(
        as_is(lambda source: source), cycle_length=2, num_parallel_calls=2, deterministic=False
    )
    events = events.scan(tf.constant(_FIRST_BATCH_SECONDS), as_is(counted_down))
    return events.filter(as_is(lambda event: event.has_value())).map(as_is(lambda event: event.get_value())).take(count)


def _local_watches(plan: ReadPlan) -> list[Watch]:
    """Of stores, the relay keeps watch itself."""
    return [watch for watch in plan.watches if not storage.is_remote(watch.url)]


def _stream_of(
    plan: ReadPlan, order: TrainingOrder | EvaluationOrder, *, is_served: bool
) -> stream.Training | stream.Evaluation | drawing.Drawn | drawing.Listed | Relayed:
    if not is_served and relay.needs_relay(plan):
        if can_reach_relay():
            return Relayed(plan, order)
        relay.warn_of_other_machine(plan)
    paths = relay.own_paths(plan)
    if isinstance(plan, DrawPlan):
        fetcher = drawing.Fetcher(plan, paths, order.workers)
        if isinstance(order, DrawnOrder):
            return drawing.Drawn(fetcher, order)
        assert isinstance(order, ListedOrder)
        return drawing.Listed(fetcher, order, steps=plan.held_records // plan.batch_size)
    if isinstance(order, TrainingOrder):
        return stream.Training(stream.Files(paths, plan.spans, plan.runs), order, _local_watches(plan))
    runs = plan.runs_cut_at(stream.Evaluation.edges(order))
    return stream.Evaluation(stream.Files(paths, plan.spans, runs), order, _local_watches(plan))


def _options() -> Any:
    options = tf.data.Options()
    # The order has divided the records among the workers already.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.deterministic = True
    # Autotuning times every record at every stage, and may grow buffers past `shuffle_memory`.
    options.autotune.enabled = False
    return options
