"""The tf.data graph: the read order, parsing, transforms and the form of a batch."""
