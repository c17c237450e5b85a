"""A source's block as the bytes that a shard holds."""

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import SLICE_ELEMENTS, Block
from shardwright.blocks.conform import Rules, conform
from shardwright.codec.encoder import encode
from shardwright.codec.framing import Frames, frame
from shardwright.codec.rope import Rope
from shardwright.errors import size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array


def framed(block: Block, rules: Rules) -> tuple[Block, Frames]:
    """The records of a source's block that fit, and their stored bytes."""
    block, records = encoded_block(block, rules)
    return block, frame(records)


def encoded_block(block: Block, rules: Rules) -> tuple[Block, Rope]:
    """The records that fit, and their Examples, which are not copied together yet."""
    block = conform(_within_limit(block, _least_lengths(block, rules)), rules)
    records = encode(rules.schema, block.columns)
    kept = _within_limit(block, np.broadcast_to(records.lengths, len(block)))
    if kept is block:
        return block, records
    return kept, encode(rules.schema, kept.columns)


def _least_lengths(block: Block, rules: Rules) -> Array:
    """What each record's arrays will take. A cast to a wider dtype would spend that before it is checked."""
    lengths = np.zeros(len(block), np.int64)
    for name, column in block.columns.items():
        feature = rules.schema.get(name)
        if feature is None or len(column.values) <= SLICE_ELEMENTS:
            continue
        if feature.encoding in ("raw", "float_list") and not feature.traits.is_picture:  # That may yet be resized.
            lengths[column.rows] += column.sizes * dtypes.numpy_dtype(feature.dtype).itemsize
    return lengths


def _within_limit(block: Block, lengths: Array) -> Block:
    limit = size_text(limits.RECORD_BYTES)
    large = np.flatnonzero(lengths > limits.RECORD_BYTES).tolist()
    return block.without({row: f"it takes {size_text(lengths[row])}, over the limit of {limit}" for row in large})
