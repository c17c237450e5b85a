"""The mask and the weights of an evaluation batch, as tensors."""

from typing import Any

import tensorflow as tf

from shardwright.readers.outputs import Outputs, weight_shape


def evaluation_batch(outputs: Outputs, batch: dict[str, Any], is_real: Any, weight: float) -> Any:
    """A batch in its final form, in which each real row weighs `weight` and padding weighs nothing."""

    def weights_of(target: Any) -> Any:
        rows = tf.cast(is_real, tf.float32) * weight
        return tf.reshape(rows, weight_shape(target.shape.as_list(), target.dtype.is_floating))

    return outputs.for_evaluation(batch, is_real, weights_of)
