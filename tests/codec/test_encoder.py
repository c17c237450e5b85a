"""The encoder, against protobuf and TensorFlow."""

import numpy as np
import pytest
from hypothesis import given, settings

import shardwright as sw
from shardwright.blocks.columns import Column
from shardwright.codec.encoder import encode
from support.examples import (
    RECORDS,
    Example,
    by_block,
    by_protobuf,
    by_record,
    frame_records,
)


@given(RECORDS)
def test_protobuf_and_both_parsers_read_what_was_frame_records(records):
    frames = frame_records(records)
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
        assert len(payload) == Example.FromString(bytes(payload)).ByteSize()


@given(RECORDS)
def test_a_record_has_the_same_bytes_in_any_block(records):
    assert frame_records(records).data.tobytes() == b"".join(
        frame_records([record]).data.tobytes() for record in records
    )


@pytest.mark.parametrize("name", ["a", "abc", "abcd", "n" * 8, "n" * 9, "n" * 100, "n" * 101, "n" * 120])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_a_single_integer_has_the_bytes_that_protobuf_gives_it(name, dtype):
    wide = np.array([2**bits - less for bits in range(63) for less in (0, 1)] + [-1, -(2**63)])
    values = wide.astype(dtype)
    frames = encode({name: sw.Feature(dtype)}, {name: Column.dense(values)}).frame()
    for row, value in enumerate(values.tolist()):
        expected = Example()
        expected.features.feature[name].int64_list.value.append(int(value))
        assert frames.payload(row) == expected.SerializeToString()


def test_a_record_has_any_size_around_those_at_which_a_size_takes_another_byte():
    sizes = np.array([*range(100, 140), *range(16_350, 16_400)])
    column = Column(np.ones(sizes.sum(), np.uint8), sizes[:, None])
    frames = encode({"x": sw.Feature("uint8", (None,), encoding="raw")}, {"x": column}).frame()
    for row, size in enumerate(sizes):
        expected = Example()
        expected.features.feature["x"].bytes_list.value.append(b"\1" * size)
        assert frames.payload(row) == expected.SerializeToString()


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize(("before", "after"), [(0, -1), (-1, 0), (0, 2**40)])
def test_values_that_change_after_they_were_measured_are_an_error(shape, before, after):
    values = np.full((2, *shape), before)
    examples = encode({"x": sw.Feature("int64", shape, encoding="int64_list")}, {"x": Column.dense(values)})
    values[:] = after
    with pytest.raises(sw.DataError, match="changed while"):
        examples.frame()


def test_a_column_with_fewer_values_than_its_shapes_say_is_refused():
    with pytest.raises(ValueError, match="fewer values"):
        encode({"x": sw.Feature("int64", (None,))}, {"x": Column(np.arange(3), np.array([[1], [5]]))})


@settings(max_examples=15)
@given(RECORDS)
def test_tensorflow_parses_what_was_frame_records(records):
    import tensorflow as tf  # Not at the top: the other tests also run under sanitizers.

    frames = frame_records(records)
    kinds = {"ints": tf.int64, "floats": tf.float32, "strings": tf.string}
    parsed = tf.io.parse_example(
        [bytes(frames.payload(row)) for row in range(len(frames))],
        {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()},
    )
    for name in kinds:
        assert parsed[name].to_list() == [record[name] for record in records]
