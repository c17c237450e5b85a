"""Examples in every form that protobuf allows, and protobuf's own reading of them. This needs no TensorFlow."""

import struct

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.columns import offsets_of
from shardwright.blocks.conform import Rules
from shardwright.blocks.packing import Packer
from shardwright.codec.encoder import frame_block
from shardwright.codec.lists import BYTES, FLOAT, INT64, find_lists, split_record, unpack_integers

# TensorFlow's example.proto and feature.proto.
_FILE = """
name: "example.proto" syntax: "proto3"
message_type { name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "FloatList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type: TYPE_MESSAGE type_name: ".BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type: TYPE_MESSAGE type_name: ".FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type: TYPE_MESSAGE type_name: ".Int64List" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Features.FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" } }
"""
Example = message_factory.GetMessages(
    [text_format.Parse(_FILE, descriptor_pb2.FileDescriptorProto())], descriptor_pool.DescriptorPool()
)["Example"]

SCHEMA = sw.Schema(
    {
        "one": sw.Feature("int64", optional=True),
        "ints": sw.Feature("int64", (None,)),
        "floats": sw.Feature("float32", (None,)),
        "strings": sw.Feature("bytes", (None,)),
        "raw": sw.Feature("int16", (None, None), optional=True),
        "é" * 100: sw.Feature("text"),
    }
)
INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.builds(
    lambda n, less: 2 ** (7 * n) - less, st.integers(0, 8), st.integers(0, 2)
)
RECORD = st.fixed_dictionaries(
    {
        "one": st.none() | INTEGERS,
        "ints": st.lists(INTEGERS, max_size=20),
        "floats": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "strings": st.lists(st.binary(max_size=5) | st.sampled_from([127, 128, 20000]).map(bytes), max_size=3),
        "raw": st.none() | st.tuples(st.integers(0, 9), st.integers(0, 9)).map(lambda shape: np.ones(shape, np.int16)),
        "é" * 100: st.text(max_size=5),
    }
)
RECORDS = st.lists(RECORD, min_size=1, max_size=6)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


def mutate(data, edits):
    data = bytearray(data)
    for at, removed, added in edits:
        at %= len(data) + 1
        data[at : at + removed] = added
    return bytes(data)


def frame_records(records, schema=SCHEMA):
    block, frames = frame_block(Packer(schema).pack(records, 0), Rules(schema))
    assert not block.rejects
    return frames


def by_protobuf(payload):
    features = Example.FromString(bytes(payload)).features.feature
    return {name: list(getattr(f, kind).value) for name, f in features.items() if (kind := f.WhichOneof("kind"))}


def by_record(payload):
    readers = {
        BYTES: lambda parts: list(map(bytes, parts)),
        FLOAT: lambda parts: np.frombuffer(b"".join(parts), "<f4").tolist(),
        INT64: lambda parts: unpack_integers(b"".join(parts)).tolist(),
    }
    return {name: readers[kind](parts) for name, (kind, parts) in split_record(payload).items() if kind}


def by_block(frames):
    lists, records = find_lists(frames), [{} for _ in range(len(frames))]
    for name, entries in lists.entries.items():
        for kind in (BYTES, FLOAT, INT64):
            own = entries.where(entries.kinds == kind)
            values, counts = lists.values(own, kind)
            edges = offsets_of(counts)
            for row, start, stop in zip(own.rows, edges, edges[1:], strict=False):
                records[row][name] = values[start:stop].tolist()
    return [None if row in lists.errors else record for row, record in enumerate(records)]


def as_text(record):
    return repr(sorted(record.items()))  # So that NaN equals NaN.


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def entry(name, feature):
    return field(1, field(1, name) + field(2, feature))


@st.composite
def written_by_others(draw, lists):
    """An Example of `lists`, by name a kind and its values, in any of the forms that protobuf reads alike."""
    sometimes = st.sampled_from([False, False, False, True])

    def unknown():
        return draw(st.sampled_from([field(9, b"?"), b"\x48\x01", b"\x4d" + bytes(4)])) if draw(sometimes) else b""

    def list_of(kind, values):
        if kind == BYTES:
            return field(kind, b"".join(field(1, value) for value in values) + unknown())
        tag, pack = (b"\x0d", struct.Struct("<f").pack) if kind == FLOAT else (b"\x08", varint)
        if draw(sometimes):
            return field(kind, b"".join(tag + pack(value) for value in values) + unknown())
        return field(kind, field(1, b"".join(map(pack, values))) + unknown())

    entries = []
    for name in draw(st.permutations(list(lists))):
        kind, values = lists[name]
        if draw(sometimes):  # The last of a name counts.
            earlier = draw(st.sampled_from([(INT64, [1]), (FLOAT, [2.0]), (BYTES, [b"x"])]))
            entries.insert(0, entry(name.encode(), list_of(*earlier)))
        cut = draw(st.integers(0, len(values)))  # Two lists of one kind are joined.
        parts = [values[:cut], values[cut:]] if draw(sometimes) else [values]
        key, feature = field(1, name.encode()), field(2, b"".join(list_of(kind, part) for part in parts) + unknown())
        entries.append(field(1, feature + key if draw(sometimes) else key + feature))
    cut = draw(st.integers(0, len(entries)))  # So are two messages.
    messages = [entries[:cut], entries[cut:]] if draw(sometimes) else [entries]
    return b"".join(field(1, b"".join(own) + unknown()) for own in messages)


FOREIGN_SCHEMA = {
    "n": sw.Feature("int64"),
    "x": sw.Feature("float32"),
    "ids": sw.Feature("int64", (None,)),
    "floats": sw.Feature("float32", (None,)),
    "words": sw.Feature("bytes", (None,)),
}
_FLOATS = st.floats(width=32, allow_nan=False)
FOREIGN_LISTS = st.fixed_dictionaries(
    {
        "n": st.tuples(st.just(INT64), st.lists(INTEGERS, min_size=1, max_size=1)),
        "x": st.tuples(st.just(FLOAT), st.lists(_FLOATS, min_size=1, max_size=1)),
        "ids": st.tuples(st.just(INT64), st.lists(INTEGERS, max_size=6)),
        "floats": st.tuples(st.just(FLOAT), st.lists(_FLOATS, max_size=6)),
        "words": st.tuples(st.just(BYTES), st.lists(st.binary(max_size=3), max_size=3)),
    }
)
