"""Columns to serialized `tf.train.Example`s, a block at a time."""

from collections.abc import Mapping

import numpy as np

from shardwright.blocks.columns import Column, binary_parts, offsets_of
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.names import SHAPE
from shardwright.format.wire.example import BYTES, FLOAT, INT64
from shardwright.format.wire.rope import Rope, varint, varints

_FIRST, _SECOND = 0x0A, 0x12  # The tags of length-prefixed fields 1 and 2.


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
    return Rope.concat(entries).field(_FIRST)


def _entry(name: str, feature: Rope, present: Array | None) -> Rope:
    key = name.encode()
    prefix = Rope.constant(feature.count, bytes([_FIRST]) + varint(len(key)) + key)
    entry = Rope.concat([prefix, feature.field(_SECOND)]).field(_FIRST)
    return entry if present is None or present.all() else entry.regrouped(present)


def _feature(feature: Feature, column: Column) -> Rope:
    if feature.encoding == "int64_list":
        return _integers(column)
    if feature.encoding == "float_list":
        return _as_list(FLOAT, _packed(_raw(column)))
    if feature.encoding == "raw":
        return _as_list(BYTES, _raw(column).field(_FIRST))
    return _as_list(BYTES, _by_record(Rope.ragged(*binary_parts(column.values)).field(_FIRST), column))


def _as_list(kind: int, body: Rope) -> Rope:
    return body.field(kind << 3 | 2)


def _integers(column: Column) -> Rope:
    return _as_list(INT64, _packed(_by_record(varints(column.values.astype(np.int64, copy=False)), column)))


def _by_record(elements: Rope, column: Column) -> Rope:
    return elements if column.encoded or not column.shapes.shape[1] else elements.regrouped(column.sizes)


def _raw(column: Column) -> Rope:
    values = column.values
    if values.dtype == bool:  # A bool read from a file may be any non-zero byte.
        values = values.view(np.uint8) != 0
    data = np.ascontiguousarray(values).view(np.uint8)
    if column.uniform is not None:
        return Rope.matrix(data.reshape(len(column.shapes), len(data) // len(column.shapes)))
    return Rope.ragged(data, offsets_of(column.sizes) * values.itemsize)


def _packed(body: Rope) -> Rope:
    """A packed repeated field, which protobuf leaves out when it is empty."""
    if np.all(body.lengths):
        return body.field(_FIRST)
    if isinstance(body.lengths, int):
        return body
    used = body.lengths > 0
    head = Rope.concat([Rope.constant(int(used.sum()), bytes([_FIRST])), varints(body.lengths[used])])
    return Rope.concat([head.regrouped(used), body])
