"""A released path of `shardwright.interop.adopt`."""

from shardwright.interop.adopt import adopt

__all__ = ["adopt"]
