"""The parser with no schema, against protobuf and TensorFlow, also on what other writers produce."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.codec.decoder import decode_column, decode_record
from shardwright.codec.framing import frame_payloads
from shardwright.codec.lists import IsSequenceExample, NotAnExample, find_lists, split_record, unpack_integers
from support import numbered, python
from support.examples import (
    EDITS,
    FOREIGN_LISTS,
    INTEGERS,
    RECORD,
    SCHEMA,
    Example,
    as_text,
    by_block,
    by_protobuf,
    by_record,
    entry,
    field,
    frame_records,
    mutate,
    varint,
    written_by_others,
)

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
    assert by_block(frame_payloads(payloads)) == list(map(by_record, payloads)) == list(map(by_protobuf, payloads))


@pytest.mark.parametrize("is_packed", [True, False])
def test_a_nan_keeps_its_bits(is_packed):
    nans = [struct.pack("<I", bits) for bits in (0x7F80_0001, 0xFFC1_2345, 0x7FBF_FFFF)]
    floats = field(1, b"".join(nans)) if is_packed else b"".join(b"\x0d" + nan for nan in nans)
    payload = field(1, entry(b"floats", field(2, floats)))
    column, _ = decode_column(find_lists(frame_payloads([payload])), "floats", SCHEMA["floats"])
    record = decode_record({"floats": SCHEMA["floats"]}, payload)
    assert column.values.tobytes() == record["floats"].tobytes() == b"".join(nans)


ONE = field(1, entry(b"a", field(3, field(1, b"\x01"))))
REFUSED = {
    "steps of two kinds": (
        ONE + field(2, entry(b"steps", field(1, field(1, b"")) + field(1, field(2, b"")))),
        IsSequenceExample,
    ),
    "a feature list with a second field": (ONE + field(2, entry(b"steps", field(2, b""))), NotAnExample),
    "another second field": (ONE + field(2, b"\x10\x01"), NotAnExample),
    "a third field": (ONE + field(3, b""), NotAnExample),
    "a number as the first field": (b"\x08\x01", NotAnExample),
    "a third field in an entry": (field(1, field(1, field(1, b"a") + field(3, b""))), NotAnExample),
    "a name that is not UTF-8": (field(1, entry(b"\xff", b"")), NotAnExample),
    "half a float": (field(1, entry(b"a", field(2, field(1, b"ab")))), NotAnExample),
    "half an integer": (field(1, entry(b"a", field(3, field(1, b"\x80")))), NotAnExample),
    "an integer of eleven bytes": (field(1, entry(b"a", field(3, field(1, b"\x80" * 10 + b"\1")))), NotAnExample),
    "cut off": (ONE[:-1], NotAnExample),
}


@pytest.mark.parametrize("case", REFUSED)
def test_both_parsers_tell_by_class_why_a_record_is_no_example(case):
    payload, error = REFUSED[case]
    with pytest.raises(error):
        split_record(payload)
    errors = find_lists(frame_payloads([ONE, payload])).errors
    assert {row: type(found) for row, found in errors.items()} == {1: error}


@given(st.lists(INTEGERS, min_size=1, max_size=8), st.sampled_from([1, 300]))
def test_short_and_long_lists_of_integers_decode_as_protobuf_wrote_them(values, repeats):
    example = Example()
    example.features.feature["ints"].int64_list.SetInParent()
    example.features.feature["ints"].int64_list.value.extend(values * repeats)
    payload = example.SerializeToString()
    assert by_record(payload) == by_block(frame_payloads([payload]))[0] == {"ints": values * repeats}


@pytest.mark.parametrize("before", [*range(9), 1000])
def test_a_number_of_eleven_bytes_is_refused(before):
    with pytest.raises(ValueError, match="more than 10 bytes"):
        unpack_integers(bytes(before) + b"\x80" * 10 + b"\x01")


def test_a_look_up_in_a_usual_shard_does_not_load_protobuf():
    numbered(1)
    program = "import sys, shardwright as sw; print(sw.open('out')[0]['id'], 'google.protobuf' in sys.modules)"
    assert python("-c", program).split() == ["0", "False"]


@pytest.mark.slow
@settings(max_examples=400)
@given(RECORD.map(lambda record: record | {"strings": [b"ab"]}), EDITS, st.booleans())
def test_a_mutated_example_gives_an_error_or_what_protobuf_gives(record, edits, in_place):
    good = bytes(frame_records([record]).payload(0))
    edits = [(at, len(added), added) for at, _, added in edits] if in_place else edits
    payload = mutate(good, edits)
    frames = frame_payloads([good, payload, good])
    found = by_block(frames)
    assert found[0] == found[2] == by_protobuf(good)
    if found[1] is None:
        with pytest.raises(sw.DataError):
            split_record(payload)
    else:
        assert as_text(found[1]) == as_text(by_record(payload)) == as_text(by_protobuf(payload))
    lists = find_lists(frames)
    for name, feature in SCHEMA.items():
        assert all(set(fault.rows) == {1} for fault in decode_column(lists, name, feature)[1])
    with contextlib.suppress(sw.DataError):
        decode_record(SCHEMA, payload)


@given(FOREIGN_LISTS, st.data())
def test_any_form_of_an_example_is_read_as_by_protobuf(lists, data):
    payloads = [data.draw(written_by_others(lists)) for _ in range(2)]
    expected = [{name: values for name, (_, values) in lists.items()}] * 2
    assert by_block(frame_payloads(payloads)) == list(map(by_record, payloads)) == expected
    assert list(map(by_protobuf, payloads)) == expected


@settings(max_examples=30)
@given(FOREIGN_LISTS, st.data())
def test_any_form_of_an_example_is_read_as_by_tensorflow(lists, data):

    payload = data.draw(written_by_others(lists))
    features = Example.FromString(payload).features.feature
    assert by_record(payload) == {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}


def test_thousands_of_names_in_another_order_in_each_record():
    orders = [np.random.default_rng(seed).permutation(3000).tolist() for seed in range(2)]
    payloads = [field(1, b"".join(entry(b"%d" % n, field(3, field(1, varint(n)))) for n in own)) for own in orders]
    lists = find_lists(frame_payloads(payloads))
    assert list(lists.entries) == list(map(str, orders[0]))
    assert all(lists.values(entries, 3)[0].tolist() == [int(name)] * 2 for name, entries in lists.entries.items())
