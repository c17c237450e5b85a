"""One worker's whole tf.data graph.

`stream`, `drawing` or `relayed` gives batches of serialized records. Each gets its number, from which follow the
seeds of the transforms and the rows that are padding. `preparing` makes tensors of them, and `outputs` gives them their
form. With a service, all of that runs on the service's workers.
"""

import math
from typing import Any

import tensorflow as tf

from shardwright import storage
from shardwright.cores import available_cores
from shardwright.readers import relay
from shardwright.readers.order.changes import Watch
from shardwright.readers.order.draws import DrawnOrder
from shardwright.readers.order.plan import DrawPlan, ReadPlan
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.schedule import ScheduledOrder
from shardwright.readers.order.steps import FOREVER, EvaluationOrder, ListedOrder
from shardwright.readers.preparation import Preparation
from shardwright.readers.tf import drawing, preparing, stream
from shardwright.readers.tf.ops import TENSORFLOW, as_is, slow_down
from shardwright.readers.tf.relayed import Relayed, can_reach_relay
from shardwright.readers.tf.service import hand_to_service
from shardwright.readers.tf.stream import while_unchanged
from shardwright.readers.tf.windows import RelayedWindows, WindowParser, WindowTable

_PREFETCHED_STEPS = 2
_MOST_PARSED_AT_ONCE = 16
# Each stretch starts like a resumed job, by filling its windows, so it must be long enough to repay that.
_WINDOWS_A_STRETCH = 4
_FIRST_BATCH_SECONDS, _NEXT_BATCH_SECONDS = 300, 60  # How long an evaluation waits for the service.
_LOST_BATCHES = (
    "The service has stopped sending before the end of the evaluation: one of its workers has died or cannot be "
    "reached. See that a worker is running, and evaluate again."
)


class Graph:
    """Builds the dataset of one worker, which has a batch for each of its replicas at each step."""

    def __init__(
        self,
        plan: ReadPlan,
        order: TrainingOrder | EvaluationOrder,
        preparation: Preparation,
        *,
        service: str | None = None,
    ) -> None:
        self._plan = plan
        self._order = order
        self._preparation = preparation
        self._replicas = order.replicas
        self._service = service
        self._size = order.rows
        parser = WindowParser(preparation) if preparation.cutting else None
        self._stream: drawing.Stream = choose_stream(plan, order, is_served=service is not None, parser=parser)
        if isinstance(order, ScheduledOrder):
            first = choose_stream(plan.first, order.first, is_served=service is not None, parser=parser)
            self._stream = drawing.Switched(first, self._stream, order)

    def dataset(self, start_step: int = 0, *, repeat: bool = False) -> Any:
        """The batches from `start_step` on. With `repeat`, evaluation starts again after its last step."""
        count = tf.data.INFINITE_CARDINALITY
        if self._plan.training:
            dataset = self._one_pass(start_step)
        elif repeat:
            dataset = self._repeat_passes(start_step % self._order.steps)
        else:
            start_step = min(start_step, self._order.steps)
            dataset = self._one_pass(start_step)
            count = (self._order.steps - start_step) * self._replicas
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
        options = _options()
        if not preparing.can_prepare_batches(self._preparation):
            # Whole records keep the cores busy, so dividing an op among them only costs.
            options.threading.max_intra_op_parallelism = 1
        return dataset.prefetch(_PREFETCHED_STEPS * self._replicas).with_options(options)

    def _repeat_passes(self, start_step: int) -> Any:
        passes = self._one_pass(0).repeat()
        if start_step == 0:
            return passes
        return self._one_pass(start_step).concatenate(passes)

    def _one_pass(self, start_step: int) -> Any:
        if self._service is None:
            return self._prepare(self._read(start_step))
        if self._plan.training:
            steps = math.ceil(_WINDOWS_A_STRETCH * self._plan.held_records / self._plan.batch_size)
            return hand_to_service(self._in_stretches(start_step, steps), self._service)
        # The service interleaves stretches as they come, and predictions must keep the stored order. So there is one.
        batches = hand_to_service(self._in_stretches(start_step, self._order.steps), self._service)
        return _all_or_an_error(batches, (self._order.steps - start_step) * self._replicas)

    def _in_stretches(self, start_step: int, steps: int) -> Any:
        """The service deals each stretch of `steps` steps to one of its workers."""
        starts = tf.data.Dataset.range(start_step, self._order.steps, steps)
        stretches = starts.flat_map(as_is(lambda start: self._read(start).take(steps * self._replicas)))
        return self._prepare(stretches)

    def _read(self, start_step: Any) -> Any:
        """Pairs of a batch's number among all of this worker's, and its serialized records."""
        batches = self._stream.batches(start_step, self._size)
        if isinstance(self._plan, DrawPlan):  # The plain streams check each window or run, which costs less.
            batches = while_unchanged(batches, _local_watches(self._plan))
        return batches.enumerate(start_step * self._replicas)

    def _prepare(self, batches: Any) -> Any:
        preparation = self._preparation

        def whole_batch(number: Any, serialized: Any) -> Any:
            positions = self._positions(number)
            return self._arrange(positions, preparing.prepare_batch(preparation, serialized, positions))

        def one_record(position: Any, serialized: Any) -> tuple[Any, Any]:
            return position, preparing.prepare_record(preparation, serialized, position)

        if preparing.can_prepare_batches(preparation):
            return batches.map(as_is(whole_batch), num_parallel_calls=min(available_cores(), _MOST_PARSED_AT_ONCE))
        records = batches.map(as_is(lambda number, serialized: (self._positions(number), serialized))).unbatch()
        records = records.map(as_is(one_record), num_parallel_calls=_count_records_at_once(self._order.share))
        batches = records.batch(self._size, drop_remainder=True)
        return batches.map(as_is(lambda positions, batch: self._arrange(positions, batch)))

    def _positions(self, number: Any) -> Any:
        rows = tf.range(self._size, dtype=tf.int64)
        positions = self._order.position_at(number // self._replicas, number % self._replicas, rows)
        return tf.ensure_shape(positions, [self._size])

    def _arrange(self, positions: Any, batch: dict[str, Any]) -> Any:
        outputs = self._preparation.outputs
        if isinstance(self._order, TrainingOrder):
            return outputs.for_training(batch, TENSORFLOW)
        arranged = outputs.for_evaluation(batch, self._order.is_real(positions), self._order.weight, TENSORFLOW)
        if self._order.is_static:
            return arranged
        count = positions[-1] - positions[0] + 1  # The rows that fill a short batch repeat its last position.
        return tf.nest.map_structure(lambda value: value[:count], arranged)


def _count_records_at_once(share: int) -> int:
    """More than the cores, so that none waits to be handed its next record, where a step has that many anyway."""
    cores = available_cores()
    return min(cores + _MOST_PARSED_AT_ONCE, max(share, min(cores, _MOST_PARSED_AT_ONCE)))


def _all_or_an_error(batches: Any, count: int) -> Any:
    """The `count` batches of a service.

    TensorFlow waits for a dead worker for ever, and drops the rest of its work if it comes back. Either way no more
    batches come, so a clock ticks beside them, and too many ticks in a row are an error.
    """
    optional = tf.experimental.Optional
    seconds = slow_down(tf.data.Dataset.range(FOREVER), 1_000_000)
    ticks = seconds.map(as_is(lambda _: optional.empty(batches.element_spec)))
    arrivals = batches.enumerate().map(as_is(lambda _, batch: optional.from_value(batch)))  # A bare tuple is unpacked.

    def count_down(left: Any, event: Any) -> tuple[Any, Any]:
        left = tf.where(event.has_value(), _NEXT_BATCH_SECONDS, left - 1)
        with tf.control_dependencies([tf.debugging.Assert(left > 0, [_LOST_BATCHES])]):
            return tf.identity(left), event

    events = tf.data.Dataset.from_tensor_slices([arrivals, ticks]).interleave(
        as_is(lambda source: source), cycle_length=2, num_parallel_calls=2, deterministic=False
    )
    events = events.scan(tf.constant(_FIRST_BATCH_SECONDS), as_is(count_down))
    return events.filter(as_is(lambda event: event.has_value())).map(as_is(lambda event: event.get_value())).take(count)


def _local_watches(plan: ReadPlan) -> list[Watch]:
    """Of stores, the relay keeps watch itself."""
    return [watch for watch in plan.watches if not storage.is_remote(watch.url)]


def choose_stream(
    plan: ReadPlan, order: TrainingOrder | EvaluationOrder, *, is_served: bool, parser: WindowParser | None = None
) -> stream.Training | stream.Evaluation | drawing.Drawn | drawing.Listed | Relayed | RelayedWindows:
    if not is_served and relay.needs_relay(plan):
        if can_reach_relay():
            return RelayedWindows(Relayed(plan, order), parser) if parser else Relayed(plan, order)
        relay.warn_of_other_machine(plan)
    paths = relay.own_paths(plan)
    if isinstance(plan, DrawPlan):
        entries = (
            WindowTable(plan, paths, order.workers, parser)
            if parser
            else drawing.EntryTable(plan, paths, order.workers)
        )
        if isinstance(order, DrawnOrder):
            return drawing.Drawn(entries, order)
        assert isinstance(order, ListedOrder)
        return drawing.Listed(entries, order, steps=plan.held_records // plan.batch_size)
    if isinstance(order, TrainingOrder):
        return stream.Training(stream.RunTable(paths, plan.spans, plan.runs), order, _local_watches(plan))
    runs = plan.cut_runs(stream.Evaluation.edges(order))
    return stream.Evaluation(stream.RunTable(paths, plan.spans, runs), order, _local_watches(plan))


def _options() -> Any:
    options = tf.data.Options()
    # The order has divided the records among the workers already.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.deterministic = True
    # Autotuning times every record at every stage, and may grow buffers past `shuffle_memory`.
    options.autotune.enabled = False
    return options
