"""`shardwright.MultiWorkerStrategy`."""

from typing import Any

import tensorflow as tf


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
