"""Validate, compare, adopt, describe and export datasets, without TensorFlow."""
