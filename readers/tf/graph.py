"""One worker's whole tf.data graph.

`stream`, `drawing` or `relayed` gives batches of serialized records. Each gets the position of its first record, from
which follow the seeds of the transforms and the rows that are padding. `preparing` makes tensors of them, and `outputs`
gives them their form. With a service, all of that runs on the service's workers, a stretch of steps at a time.
"""

import math
from typing import Any

import tensorflow as tf

from shardwright.cores import available_cores
from shardwright.readers import routes
from shardwright.readers.draw_plan import DrawPlan
from shardwright.readers.draws import DrawnOrder, ListedOrder
from shardwright.readers.order import PADDING_RECORD, EvaluationOrder, TrainingOrder
from shardwright.readers.plan import ReadPlan
from shardwright.readers.preparation import Preparation
from shardwright.readers.tf import drawing, preparing, relayed, stream
from shardwright.readers.tf.ops import as_is
from shardwright.readers.tf.outputs import TENSORFLOW
from shardwright.readers.tf.service import served

_PREFETCHED_STEPS = 2
_MOST_PARSED_AT_ONCE = 16
# Each stretch starts like a resumed job, by filling its windows, so it must be long enough to repay that.
_WINDOWS_A_STRETCH = 4
_EVALUATION_STRETCH_BYTES = 64_000_000


class Batches:
    """Builds the dataset of one worker, whose share of each step is divided among its `replicas`."""

    def __init__(
        self,
        plan: ReadPlan,
        order: TrainingOrder | EvaluationOrder,
        preparation: Preparation,
        *,
        replicas: int,
        service: str | None,
    ) -> None:
        self._plan = plan
        self._order = order
        self._preparation = preparation
        self._replicas = replicas
        self._service = service
        self._size = order.share // replicas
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
        steps = self._steps_a_stretch()
        starts = tf.data.Dataset.range(start_step, self._last_step, steps)
        stretches = starts.flat_map(as_is(lambda start: self._serialized(start).take(steps * self._replicas)))
        return served(self._prepared(stretches), self._service)

    def _steps_a_stretch(self) -> int:
        plan = self._plan
        if plan.training:
            return math.ceil(_WINDOWS_A_STRETCH * plan.held_records / plan.batch_size)
        return math.ceil(_EVALUATION_STRETCH_BYTES / plan.record_bytes / plan.batch_size)

    def _serialized(self, start_step: Any) -> Any:
        """Pairs of a batch's first position and its serialized records."""

        def placed(count: Any, serialized: Any) -> tuple[Any, Any]:
            step, replica = start_step + count // self._replicas, count % self._replicas
            return self._order.first_position(step) + replica * self._size, serialized

        batches = self._stream.batches(start_step, self._size).enumerate()
        if self._plan.training and not self._preparation.transforms:
            return batches  # Nothing looks at these positions, so a count stands in for them, and saves a stage.
        return batches.map(as_is(placed))

    def _prepared(self, batches: Any) -> Any:
        preparation = self._preparation

        def whole_batch(first_position: Any, serialized: Any) -> Any:
            return self._arranged(self._positions(first_position), preparing.prepared_batch(preparation, serialized))

        def one_record(position: Any, serialized: Any) -> tuple[Any, Any]:
            return position, preparing.prepared_record(preparation, serialized, position)

        if preparing.can_prepare_batches(preparation):
            return batches.map(as_is(whole_batch), num_parallel_calls=min(available_cores(), _MOST_PARSED_AT_ONCE))
        records = batches.map(as_is(lambda first, serialized: (self._positions(first), serialized))).unbatch()
        records = records.map(as_is(one_record), num_parallel_calls=tf.data.AUTOTUNE)
        batches = records.batch(self._size, drop_remainder=True)
        return batches.map(as_is(lambda positions, batch: self._arranged(positions, batch)))

    def _positions(self, first: Any) -> Any:
        return tf.ensure_shape(first + tf.range(self._size, dtype=tf.int64), [self._size])

    def _arranged(self, positions: Any, batch: dict[str, Any]) -> Any:
        outputs = self._preparation.outputs
        if isinstance(self._order, TrainingOrder):
            return outputs.for_training(batch, TENSORFLOW)
        return outputs.for_evaluation(batch, self._order.is_real(positions), self._order.weight, TENSORFLOW)


def _stream_of(
    plan: ReadPlan, order: TrainingOrder | EvaluationOrder, *, is_served: bool
) -> stream.Training | stream.Evaluation | drawing.Drawn | drawing.Listed | relayed.Relayed:
    if not is_served and routes.needs_relay(plan):
        if relayed.can_reach_relay():
            return relayed.Relayed(plan, order)
        routes.warn_of_other_machine(plan)
    paths = routes.own_paths(plan)
    if isinstance(plan, DrawPlan):
        fetcher = drawing.Fetcher(plan, paths, order.workers)
        if isinstance(order, DrawnOrder):
            return drawing.Drawn(fetcher, order)
        assert isinstance(order, ListedOrder)
        return drawing.Listed(fetcher, order, steps=plan.held_records // plan.batch_size)
    if isinstance(order, TrainingOrder):
        return stream.Training(stream.Files(paths, plan.spans, plan.runs), order)
    # A run is read from its start, so this worker's range and the record that pads it get runs of their own.
    runs = plan.runs_cut_at([PADDING_RECORD + 1, order.own_records.start, order.own_records.stop])
    return stream.Evaluation(stream.Files(paths, plan.spans, runs), order)


def _options() -> Any:
    options = tf.data.Options()
    # The order has divided the records among the workers already.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.deterministic = True
    # Autotuning times every record at every stage, and may grow buffers past `shuffle_memory`.
    options.autotune.enabled = False
    return options
