"""A released path of `shardwright.blocks.packing`."""

from shardwright.blocks.packing import Packer, batched

__all__ = ["Packer", "batched"]
