"""A released path of `shardwright.readers.tf.strategy`."""

from shardwright.readers.tf.strategy import MultiWorkerStrategy

__all__ = ["MultiWorkerStrategy"]
