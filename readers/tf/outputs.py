"""What `readers/outputs.py` needs in order to give a batch of tensors its form."""

import tensorflow as tf

from shardwright.readers.weights import Library

TENSORFLOW = Library(as_float32=lambda values: tf.cast(values, tf.float32))
