"""Check a dataset, or compare two, without TensorFlow."""
