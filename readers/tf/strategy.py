"""A Reader's datasets under a `tf.distribute` strategy, and `shardwright.MultiWorkerStrategy`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.questions import Answer, ask
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.steps import PADDING_ADVICE, EvaluationOrder

_TRAINING_JOBS = ("chief", "worker")
_ASYNCHRONOUS = (
    tf.distribute.experimental.ParameterServerStrategy,
    tf.compat.v1.distribute.experimental.ParameterServerStrategy,
)


def require_synchronous(strategy: Any = None) -> None:
    """None stands for the strategy in whose scope the caller is."""
    if isinstance(strategy or tf.distribute.get_strategy(), _ASYNCHRONOUS):
        raise UsageError(
            "ParameterServerStrategy tells every worker that it is the only one, so all would read the same batches. "
            "Use sw.MultiWorkerStrategy()."
        )


def require_lone_worker() -> None:
    """Keras distributes a plain dataset by itself, and with auto-sharding off every worker then gets all of it."""
    resolver = tf.distribute.get_strategy().cluster_resolver or tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if runs_on_tpu(tf.distribute.get_strategy()) or resolver.task_type not in _TRAINING_JOBS:
        return
    jobs = resolver.cluster_spec().as_dict()
    workers = sum(len(jobs.get(job, ())) for job in _TRAINING_JOBS)
    if workers > 1:
        raise ask(
            f"This process is one of {workers} workers, and dataset() would give each of them the same records. To "
            "divide the records among them, use reader.distribute(strategy).",
            Answer("this process is to read all records by itself", {"worker": (0, 1)}),
        )


def runs_on_tpu(strategy: Any) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy | tf.distribute.experimental.TPUStrategy)


def distribute(strategy: Any, build: Callable[[Any], Any]) -> Any:
    """The distributed form of the datasets that `build(input_context)` gives."""
    require_synchronous(strategy)
    dataset = strategy.distribute_datasets_from_function(build)
    # For `class_weight`, Keras calls these two, which only a plain dataset has.
    dataset.map = lambda function: distribute(strategy, lambda context: build(context).map(function))
    dataset.prefetch = lambda _: dataset
    return dataset


def order_for_context(
    plan: ReadPlan, context: Any, *, has_targets: bool
) -> tuple[ReadPlan, TrainingOrder | EvaluationOrder]:
    """The order of the worker that a `tf.distribute.InputContext` describes, and the plan that can read it."""
    require_synchronous()
    replicas, workers = context.num_replicas_in_sync, context.num_input_pipelines
    plan.require_divisible(replicas, "replicas")
    if replicas % workers:
        raise UsageError("Every worker must have the same number of replicas.")
    # Keras's `predict` joins the workers' outputs step by step, and they must come out in stored order.
    by_step = workers > 1 and not (plan.training or plan.pad)
    if by_step:
        plan = plan.listed
    order = plan.order(context.input_pipeline_id, workers, replicas // workers)
    if isinstance(order, TrainingOrder):
        return plan, order
    if has_targets and not order.is_first_step_even:  # `evaluate` builds the model on the mean of the first batches.
        smaller = order.record_count - order.record_count % replicas
        advice = f"Use batch_size={smaller}, or pass pad=True" if smaller > replicas else "Pass pad=True"
        raise UsageError(
            f"The {order.record_count} records are less than one batch, which {replicas} replicas cannot share "
            f"equally, as Keras needs for a first step. {advice}. {PADDING_ADVICE}"
        )
    return plan, replace(order, by_step=by_step)


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):  # type: ignore[misc]
    """`tf.distribute.MultiWorkerMirroredStrategy`, with the one fix that Keras 3's `fit` needs.

    Keras calls `reduce` on whole structures of values, and with `axis=0` on scalars. The stock strategy
    takes neither. Make it before any other use of TensorFlow, and pass it to `Reader.distribute`.
    """

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        stock = super().reduce

        def one(item: Any) -> Any:
            is_scalar = tf.convert_to_tensor(self.experimental_local_results(item)[0]).shape.rank == 0
            return stock(reduce_op, item, axis=None if is_scalar else axis)

        return tf.nest.map_structure(one, value)
