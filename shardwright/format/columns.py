"""A released path of `shardwright.blocks.columns`."""

from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, same_shapes

__all__ = ["BLOCK_BYTES", "Block", "Column", "Reject", "same_shapes"]
