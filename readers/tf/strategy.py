"""A Reader's datasets under a `tf.distribute` strategy, and `shardwright.MultiWorkerStrategy`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.questions import Answer, ask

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


def distributed(strategy: Any, build: Callable[[Any], Any]) -> Any:
    """The distributed form of the datasets that `build(input_context)` gives."""
    require_synchronous(strategy)
    dataset = strategy.distribute_datasets_from_function(build)
    # For `class_weight`, Keras calls these two, which only a plain dataset has.
    dataset.map = lambda function: distributed(strategy, lambda context: build(context).map(function))
    dataset.prefetch = lambda _: dataset
    return dataset


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):  # type: ignore[misc]
    """`tf.distribute.MultiWorkerMirroredStrategy`, with the one fix that Keras 3's `fit` needs.

    Keras calls `reduce` on whole structures of values, and with `axis=0` on scalars. The stock strategy
    takes neither.
    """

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        stock = super().reduce

        def one(item: Any) -> Any:
            is_scalar = tf.convert_to_tensor(self.experimental_local_results(item)[0]).shape.rank == 0
            return stock(reduce_op, item, axis=None if is_scalar else axis)

        return tf.nest.map_structure(one, value)
