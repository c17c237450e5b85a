"""Columns to framed `tf.train.Example`s, a block at a time.

A record's bytes depend on nothing but its values and the schema. It has the usual form (see `lists`), with its entries
in the schema's order, none for a gap, and the shortest varints.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import SLICE_ELEMENTS, Block, Column, binary_parts, offsets_of
from shardwright.blocks.conform import Rules, conform
from shardwright.codec import core
from shardwright.codec.framing import OVERHEAD, Frames, allocate, name_dtype
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError, size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature


@dataclass(frozen=True)
class Examples:
    """Records that are measured, and not yet written. They refer to their columns, which must stay as they are.

    Attributes:
        sources: The columns, as the core takes them.
        lengths: The bytes of each Example.
    """

    sources: tuple[Any, ...]
    lengths: Array

    def frame(self, memory: Recycler | None = None) -> Frames:
        """The records as a shard holds them."""
        data, offsets = allocate(self.lengths + OVERHEAD, memory)
        if not core.write_examples(self.sources, self.lengths, data):
            raise DataError("the values changed while they were being written")
        return Frames(data, offsets)


def encode(schema: Mapping[str, Feature], columns: Mapping[str, Column]) -> Examples:
    """The Example of each record. The columns must already conform to the schema."""
    sources = tuple(
        source for name, feature in schema.items() for source in _list_sources(name, feature, columns[name])
    )
    lengths = np.empty(len(columns[next(iter(schema))]), np.int64)
    core.measure_examples(sources, lengths)
    return Examples(sources, lengths)


def _list_sources(name: str, feature: Feature, column: Column) -> Iterator[tuple[Any, ...]]:
    """A source for each entry that the feature has in a record."""
    if not len(column.shapes):
        return
    present = None if column.present is None else np.ascontiguousarray(column.present)
    are_alike = column.encoded or column.uniform is not None
    sizes = len(column.values) // len(column.shapes) if are_alike else column.sizes
    if feature.encoding in ("bytes_list", "image"):
        data, string_edges = binary_parts(column.values)
        yield name, "bytes_list", "uint8", data, *_lay_out(sizes, present), string_edges, present
    else:
        values = np.ascontiguousarray(column.values, dtypes.numpy_dtype(feature.dtype))
        if feature.dtype == "bool" and values.view(np.uint8).max(initial=0) > 1:  # In a file, any byte but 0 is true.
            values = values.view(np.uint8) != 0
        yield name, feature.encoding, name_dtype(feature.dtype), values, *_lay_out(sizes, present), None, present
    if feature.stored_shape:
        shapes = np.ascontiguousarray(column.shapes, np.int64)
        yield name + SHAPE, "int64_list", "int64", shapes, *_lay_out(shapes.shape[1], present), None, present


def _lay_out(sizes: int | Array, present: Array | None) -> tuple[int, Array | None]:
    """From the elements of each present record: their number if all records have that, or else every record's edges."""
    if present is None:
        return (sizes, None) if isinstance(sizes, int) else (0, offsets_of(sizes))
    with_gaps = np.zeros(len(present), np.int64)
    with_gaps[present] = sizes
    return 0, offsets_of(with_gaps)


def encode_block(block: Block, rules: Rules) -> tuple[Block, Examples]:
    """The records of a source's block that fit, and their Examples."""
    block = conform(_reject_large(block, _measure_arrays(block, rules)), rules)
    examples = encode(rules.schema, block.columns)
    kept = _reject_large(block, examples.lengths)
    return kept, examples if kept is block else encode(rules.schema, kept.columns)


def frame_block(block: Block, rules: Rules) -> tuple[Block, Frames]:
    """The records of a source's block that fit, and their stored bytes."""
    block, examples = encode_block(block, rules)
    return block, examples.frame()


def _measure_arrays(block: Block, rules: Rules) -> Array:
    """What each record's arrays will take. A cast to a wider dtype would spend that before it is checked."""
    lengths = np.zeros(len(block), np.int64)
    for name, column in block.columns.items():
        feature = rules.schema.get(name)
        if feature is None or len(column.values) <= SLICE_ELEMENTS:
            continue
        if feature.encoding in ("raw", "float_list") and not feature.traits.is_picture:  # That may yet be resized.
            lengths[column.rows] += column.sizes * dtypes.numpy_dtype(feature.dtype).itemsize
    return lengths


def _reject_large(block: Block, lengths: Array) -> Block:
    limit = size_text(limits.RECORD_BYTES)
    large = np.flatnonzero(lengths > limits.RECORD_BYTES).tolist()
    return block.without({row: f"it takes {size_text(lengths[row])}, over the limit of {limit}" for row in large})
