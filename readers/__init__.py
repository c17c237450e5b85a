"""Datasets as NumPy values, tf.data or DALI. Only the modules that need TensorFlow import it."""
