"""The encoder, the two parsers and the framing, against protobuf and TensorFlow."""

import contextlib
import gzip
import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.columns import offsets_of
from shardwright.blocks.conform import Rules
from shardwright.blocks.packing import Packer
from shardwright.codec import framing
from shardwright.codec import lists as usual_form
from shardwright.codec.decoder import decode_column, decode_record
from shardwright.codec.encoder import frame_block as framed
from shardwright.codec.framing import frame_payloads as frames_of
from shardwright.codec.lists import find_lists, split_record, unpack_integers
from support import batches, numbered, put, python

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
INT64 = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 127, 128, 2**14, 2**32 - 1, 2**32, -1])
RECORD = st.fixed_dictionaries(
    {
        "one": st.none() | INT64,
        "ints": st.lists(INT64, max_size=20),
        "floats": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "strings": st.lists(
            st.binary(max_size=5) | st.sampled_from([bytes(127), bytes(128), bytes(20000)]), max_size=3
        ),
        "raw": st.none() | st.tuples(st.integers(0, 9), st.integers(0, 9)).map(lambda shape: np.ones(shape, np.int16)),
        "é" * 100: st.text(max_size=5),
    }
)
RECORDS = st.lists(RECORD, min_size=1, max_size=6)


def encoded(records):
    block, frames = framed(Packer(SCHEMA).pack(records, 0), Rules(SCHEMA))
    assert not block.rejects
    return frames


def by_protobuf(payload):
    features = tf.train.Example.FromString(bytes(payload)).features.feature
    return {name: list(getattr(f, kind).value) for name, f in features.items() if (kind := f.WhichOneof("kind"))}


def by_record(payload):
    readers = {
        usual_form.BYTES: lambda parts: list(map(bytes, parts)),
        usual_form.FLOAT: lambda parts: np.frombuffer(b"".join(parts), "<f4").tolist(),
        usual_form.INT64: lambda parts: unpack_integers(b"".join(parts)).tolist(),
    }
    return {name: readers[kind](parts) for name, (kind, parts) in split_record(payload).items() if kind}


def by_block(frames):
    lists, records = find_lists(frames), [{} for _ in range(len(frames))]
    for name, entries in lists.entries.items():
        for kind in (usual_form.BYTES, usual_form.FLOAT, usual_form.INT64):
            own = entries.where(entries.kinds == kind)
            values, counts = lists.values(own, kind)
            edges = offsets_of(counts)
            for row, start, stop in zip(own.rows, edges, edges[1:], strict=False):
                records[row][name] = values[start:stop].tolist()
    return [None if row in lists.errors else record for row, record in enumerate(records)]


def text(record):
    return repr(sorted(record.items()))  # So that NaN equals NaN.


@given(RECORDS)
def test_protobuf_and_both_parsers_read_what_was_encoded(records):
    frames = encoded(records)
    for row, (record, from_block) in enumerate(zip(records, by_block(frames), strict=True)):
        expected = {name: record[name] for name in ("ints", "floats", "strings")} | {
            "é" * 100: [record["é" * 100].encode()]
        }
        if record["one"] is not None:
            expected["one"] = [record["one"]]
        if record["raw"] is not None:
            expected |= {"raw": [record["raw"].tobytes()], "raw__shape": list(record["raw"].shape)}
        payload = frames.payload(row)
        assert by_protobuf(payload) == by_record(payload) == from_block == expected
        assert len(payload) == tf.train.Example.FromString(bytes(payload)).ByteSize()


@given(RECORDS)
def test_a_record_has_the_same_bytes_in_any_block(records):
    assert encoded(records).data.tobytes() == b"".join(encoded([record]).data.tobytes() for record in records)


@settings(max_examples=15)
@given(st.lists(st.binary(max_size=300), min_size=1, max_size=5))
def test_framing_is_that_of_tensorflow(payloads):
    with tf.io.TFRecordWriter("theirs") as writer:
        for payload in payloads:
            writer.write(payload)
    with open("theirs", "rb") as file:
        assert file.read() == frames_of(payloads).data.tobytes()


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def entry(name, feature):
    return field(1, field(1, name) + field(2, feature))


UNUSUAL = {
    "unpacked integers": field(1, entry(b"a", field(3, b"\x08\x01\x08\xff\x01"))),
    "unpacked floats": field(1, entry(b"a", field(2, b"\x0d" + struct.pack("<f", 1.5)))),
    "two packed runs": field(1, entry(b"a", field(3, field(1, b"\x01") + field(1, b"\x02")))),
    "value before key": field(1, field(1, field(2, field(3, field(1, b"\x05"))) + field(1, b"a"))),
    "repeated key": field(1, entry(b"a", field(3, field(1, b"\x01"))) + entry(b"a", field(1, field(1, b"x")))),
    "joined examples": field(1, entry(b"a", field(3, b""))) + field(1, entry(b"b", field(1, b""))),
    "an empty packed run": field(1, entry(b"a", field(3, field(1, b"")))),
    "an unknown field in a list": field(1, entry(b"a", field(3, field(1, b"\x01") + field(7, b"x")))),
    "two kinds": field(1, entry(b"a", field(3, field(1, b"\x01")) + field(1, field(1, b"x")))),
    "no name": field(1, field(1, field(2, field(3, field(1, b"\x05"))))),
    "no feature": field(1, field(1, field(1, b"a"))),
    "no kind": field(1, entry(b"a", b"")),
    "nothing": b"",
}


@pytest.mark.parametrize("form", UNUSUAL)
def test_unusual_but_valid_examples_parse_as_in_protobuf(form):
    payloads = [UNUSUAL[form], field(1, entry(b"a", field(3, field(1, b"\x07"))))]
    assert by_block(frames_of(payloads)) == list(map(by_record, payloads)) == list(map(by_protobuf, payloads))


@pytest.mark.parametrize("is_packed", [True, False])
def test_a_nan_keeps_its_bits(is_packed):
    nans = [struct.pack("<I", bits) for bits in (0x7F80_0001, 0xFFC1_2345, 0x7FBF_FFFF)]
    floats = field(1, b"".join(nans)) if is_packed else b"".join(b"\x0d" + nan for nan in nans)
    payload = field(1, entry(b"floats", field(2, floats)))
    column, _ = decode_column(find_lists(frames_of([payload])), "floats", SCHEMA["floats"])
    record = decode_record({"floats": SCHEMA["floats"]}, payload)
    assert column.values.tobytes() == record["floats"].tobytes() == b"".join(nans)


ONE = field(1, entry(b"a", field(3, field(1, b"\x01"))))
REFUSED = {
    "steps of two kinds": (
        ONE + field(2, entry(b"steps", field(1, field(1, b"")) + field(1, field(2, b"")))),
        usual_form.IsSequenceExample,
    ),
    "a feature list with a second field": (ONE + field(2, entry(b"steps", field(2, b""))), usual_form.NotAnExample),
    "another second field": (ONE + field(2, b"\x10\x01"), usual_form.NotAnExample),
    "a third field": (ONE + field(3, b""), usual_form.NotAnExample),
    "a number as the first field": (b"\x08\x01", usual_form.NotAnExample),
    "a third field in an entry": (field(1, field(1, field(1, b"a") + field(3, b""))), usual_form.NotAnExample),
    "a name that is not UTF-8": (field(1, entry(b"\xff", b"")), usual_form.NotAnExample),
    "half a float": (field(1, entry(b"a", field(2, field(1, b"ab")))), usual_form.NotAnExample),
    "half an integer": (field(1, entry(b"a", field(3, field(1, b"\x80")))), usual_form.NotAnExample),
    "cut off": (ONE[:-1], usual_form.NotAnExample),
}


@pytest.mark.parametrize("case", REFUSED)
def test_both_parsers_tell_by_class_why_a_record_is_no_example(case):
    payload, error = REFUSED[case]
    with pytest.raises(error):
        split_record(payload)
    errors = find_lists(frames_of([ONE, payload])).errors
    assert {row: type(found) for row, found in errors.items()} == {1: error}


@given(st.lists(INT64, min_size=1, max_size=8), st.sampled_from([1, 300]))
def test_short_and_long_lists_of_integers_decode_as_protobuf_wrote_them(values, repeats):
    feature = tf.train.Feature(int64_list=tf.train.Int64List(value=values * repeats))
    payload = tf.train.Example(features=tf.train.Features(feature={"ints": feature})).SerializeToString()
    assert by_record(payload) == by_block(frames_of([payload]))[0] == {"ints": values * repeats}


@pytest.mark.parametrize("before", [0, 1000])
def test_a_number_of_eleven_bytes_is_refused(before):
    with pytest.raises(ValueError, match="more than 10 bytes"):
        unpack_integers(bytes(before) + b"\x80" * 10 + b"\x01")


def test_a_look_up_in_a_usual_shard_does_not_load_protobuf():
    numbered(1)
    program = "import sys, shardwright as sw; print(sw.open('out')[0]['id'], 'google.protobuf' in sys.modules)"
    assert python("-c", program).split() == ["0", "False"]


EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


def mutated(data, edits):
    data = bytearray(data)
    for at, removed, added in edits:
        at %= len(data) + 1
        data[at : at + removed] = added
    return bytes(data)


@pytest.mark.slow
@settings(max_examples=400)
@given(RECORD.map(lambda record: record | {"strings": [b"ab"]}), EDITS, st.booleans())
def test_a_mutated_example_gives_an_error_or_what_protobuf_gives(record, edits, in_place):
    good = bytes(encoded([record]).payload(0))
    edits = [(at, len(added), added) for at, _, added in edits] if in_place else edits
    payload = mutated(good, edits)
    frames = frames_of([good, payload, good])
    found = by_block(frames)
    assert found[0] == found[2] == by_protobuf(good)
    if found[1] is None:
        with pytest.raises(sw.DataError):
            split_record(payload)
    else:
        with contextlib.suppress(sw.DataError):  # Only the parser of one record refuses an 11-byte number.
            assert text(found[1]) == text(by_record(payload)) == text(by_protobuf(payload))
    lists = find_lists(frames)
    for name, feature in SCHEMA.items():
        assert all(set(fault.rows) == {1} for fault in decode_column(lists, name, feature)[1])
    with contextlib.suppress(sw.DataError):
        decode_record(SCHEMA, payload)


@settings(max_examples=200)
@given(EDITS, st.sampled_from(framing.COMPRESSIONS))
def test_a_mutated_file_never_passes_as_other_records(edits, compression):
    payloads = [b"first", b"", bytes(range(200))]
    pack = {"none": bytes, "gzip": lambda data: gzip.compress(data, mtime=0), "zlib": zlib.compress}[compression]
    file = io.BytesIO(mutated(pack(frames_of(payloads).data.tobytes()), edits))
    with contextlib.suppress(framing.Damage):
        for frames in framing.scan(file, compression):
            assert {bytes(frames.payload(row)) for row in range(len(frames)) if row not in frames.damaged()} <= {
                *payloads
            }


def test_a_huge_length_with_a_right_checksum_is_refused_unread():
    header = framing._make_header(2**62)
    with pytest.raises(framing.Damage, match="over the limit"):
        list(framing.scan(io.BytesIO(header + b"rest"), "none"))


def test_records_larger_than_a_read_are_joined():
    payloads = [b"a", bytes(20_000_000), b"b"]
    put("file", frames_of(payloads).data.tobytes())
    with open("file", "rb") as file:
        found = [bytes(frames.payload(row)) for frames in framing.scan(file, "none") for row in range(len(frames))]
    assert found == payloads == batches(tf.data.TFRecordDataset("file"))
