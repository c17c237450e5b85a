"""A released path of `shardwright.images.prepare`."""

from shardwright.images.prepare import Recipe

__all__ = ["Recipe"]
