"""Columns to serialized `tf.train.Example`s, a block at a time.

Each function makes one level of the usual form (see `usual_form`) for all records at once, as a `Rope`.
"""

import io
from collections.abc import Mapping

import numpy as np

from shardwright.blocks.columns import SLICE_ELEMENTS, Column, binary_parts, offsets_of, slices
from shardwright.codec.rope import Rope, varints
from shardwright.codec.usual_form import BYTES, FIRST, FLOAT, INT64, SECOND, tag_of
from shardwright.codec.varints import varint
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature


def encode(schema: Mapping[str, Feature], columns: Mapping[str, Column]) -> Rope:
    """The Example of each record. The columns must already conform to the schema."""
    entries = []
    for name, feature in schema.items():
        column = columns[name]
        if not len(column.shapes):
            entries.append(Rope.constant(len(column), b""))
            continue
        entries.append(_entry(name, _feature(feature, column), column.present))
        if feature.stored_shape:
            shapes = Column.dense(column.shapes)
            entries.append(_entry(name + SHAPE, _integers(shapes), column.present))
    return Rope.concat(entries).field(FIRST)


def _entry(name: str, feature: Rope, present: Array | None) -> Rope:
    """`feature` has a string for each present record. The result has one for every record, empty at a gap."""
    key = name.encode()
    named = Rope.constant(feature.count, bytes([FIRST]) + varint(len(key)) + key)
    entry = Rope.concat([named, feature.field(SECOND)]).field(FIRST)
    if present is None or present.all():
        return entry
    return entry.regrouped(present)


def _feature(feature: Feature, column: Column) -> Rope:
    if feature.encoding == "int64_list":
        return _integers(column)
    if feature.encoding == "float_list":
        return _packed(_raw(column)).field(tag_of(FLOAT))
    if feature.encoding == "raw":
        return _raw(column).field(FIRST).field(tag_of(BYTES))
    strings = Rope.ragged(*binary_parts(column.values)).field(FIRST)
    return _by_record(strings, column).field(tag_of(BYTES))


def _integers(column: Column) -> Rope:
    if len(column.values) > SLICE_ELEMENTS:
        body = _varints_in_slices(column)
    else:
        body = _by_record(varints(column.values.astype(np.int64, copy=False)), column)
    return _packed(body).field(tag_of(INT64))


def _varints_in_slices(column: Column) -> Rope:
    """The varints of each record. Making one takes some forty bytes, so only a slice of them is made at a time."""
    edges = offsets_of(column.sizes)
    packed, offsets = io.BytesIO(), np.zeros_like(edges)
    for some in slices(len(column.values)):
        data, own = varints(column.values[some].astype(np.int64, copy=False)).joined()
        ending = slice(*np.searchsorted(edges, [some.start, some.stop], side="right"))
        offsets[ending] = packed.tell() + own[edges[ending] - some.start]
        packed.write(data[: own[-1]].data)
    return Rope.ragged(np.frombuffer(packed.getvalue(), np.uint8), offsets)


def _by_record(elements: Rope, column: Column) -> Rope:
    """From a string for each element to one for each record."""
    is_scalar = column.shapes.shape[1] == 0
    if column.encoded or is_scalar:
        return elements
    return elements.regrouped(column.sizes)


def _raw(column: Column) -> Rope:
    """The bytes that each record's elements have in memory."""
    values = column.values
    if values.dtype == bool and values.view(np.uint8).max(initial=0) > 1:  # In a file, any byte but 0 is true.
        values = values.view(np.uint8) != 0
    data = np.ascontiguousarray(values).view(np.uint8)
    if column.uniform is not None:
        return Rope.matrix(data.reshape(len(column.shapes), len(data) // len(column.shapes)))
    return Rope.ragged(data, offsets_of(column.sizes) * values.itemsize)


def _packed(body: Rope) -> Rope:
    """A packed repeated field, which protobuf leaves out when it is empty."""
    if np.all(body.lengths):
        return body.field(FIRST)
    if isinstance(body.lengths, int):
        return body
    is_filled = body.lengths > 0
    head = Rope.concat([Rope.constant(int(is_filled.sum()), bytes([FIRST])), varints(body.lengths[is_filled])])
    return Rope.concat([head.regrouped(is_filled), body])
