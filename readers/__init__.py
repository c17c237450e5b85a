"""Datasets as NumPy values, tf.data or DALI. Only `tf` and `dali` import TensorFlow, and only for tensors."""
