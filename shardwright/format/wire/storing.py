"""A source's block as the bytes that a shard holds."""

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Block
from shardwright.blocks.conform import Rules, conform
from shardwright.errors import size_text
from shardwright.format.wire.encoder import encode
from shardwright.format.wire.framing import Frames, frame
from shardwright.format.wire.rope import Rope


def framed(block: Block, rules: Rules) -> tuple[Block, Frames]:
    """The records of a source's block that fit, and their stored bytes."""
    block, records = encoded_block(block, rules)
    return block, frame(records)


def encoded_block(block: Block, rules: Rules) -> tuple[Block, Rope]:
    """The records that fit, and their Examples, which are not copied together yet."""
    block = conform(block, rules)
    records = encode(rules.schema, block.columns)
    lengths = np.broadcast_to(records.lengths, len(block))
    if lengths.max(initial=0) > limits.RECORD_BYTES:
        limit = size_text(limits.RECORD_BYTES)
        large = np.flatnonzero(lengths > limits.RECORD_BYTES).tolist()
        block = block.without({row: f"it takes {size_text(lengths[row])}, over the limit of {limit}" for row in large})
        records = encode(rules.schema, block.columns)
    return block, records
