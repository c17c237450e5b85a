"""SequenceExamples and serialized tensors, held to TensorFlow's own parsers."""

from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.framework.tensor_pb2 import TensorProto

import shardwright as sw
from shardwright.codec import tensor_proto
from shardwright.codec.decoder import decode_columns, decode_record
from shardwright.codec.lists import find_lists_between
from shardwright.schema import dtypes
from support import batches, cli, column, manifest, noise, put
from support.foreign import assert_read_as, described, example, mutated, shard

SEQUENCES = [
    example({"id": [0], "x": [0.5]}, {"x": [[1], [-2]], "pair": [[1.0, 2.0]], "words": [[b"a", b"b"], [], [b"c"]]}),
    example({"id": [1], "x": [1.5]}, {"x": [], "pair": [], "words": []}),
    example({"id": [2], "x": [2.5]}),
    example({"id": [3], "x": [3.5]}, {"x": [[7]], "pair": [[3.0, 4.0], [5.0, 6.0]], "words": [[], []]}),
]


def by_tensorflow(payload, **sequences):
    specs = {name: tf.io.FixedLenSequenceFeature(*spec, allow_missing=True) for name, spec in sequences.items()}
    _, steps = tf.io.parse_single_sequence_example(payload, sequence_features=specs)
    return {name: value.numpy() for name, value in steps.items()}


def test_feature_lists_equal_tensorflow_s_in_every_reader():
    data = sw.adopt(shard("a.tfrecord", SEQUENCES), "out")
    assert described(data.schema) == {
        "id": "int64",
        "pair": "float32[?, 2]",
        "sequence/x": "int64[?]",
        "words": "text[?, ?]",
        "words/step_lengths": "int64[?]",
        "x": "float32",
    }
    assert (manifest()["format_version"], column(data, "x")) == (2, [0.5, 1.5, 2.5, 3.5])
    expected = []
    for payload in SEQUENCES:
        dense = by_tensorflow(payload, x=([], tf.int64), pair=([2], tf.float32))
        words = tf.io.parse_single_sequence_example(payload, None, {"words": tf.io.RaggedFeature(tf.string)})[1][
            "words"
        ]
        expected.append(
            {"sequence/x": dense["x"], "pair": dense["pair"], "words": words.to_tensor().numpy()}
            | {"words/step_lengths": np.int64(words.row_lengths())}
        )
    assert_read_as(expected)
    assert manifest("copy")["format_version"] == 1
    assert "words/step_lengths" in cli("inspect", "a.tfrecord", "--head", 2).stdout


@pytest.mark.slow
def test_real_sequence_examples(shared):
    path = shared / "tfrecord/torchdata/sequence_example.tfrecord"
    sw.adopt(path, "out")
    lists = {"x_byte_seq": ([], tf.string), "x_float_seq": ([10], tf.float32), "x_int_seq": ([10], tf.int64)}
    assert_read_as([by_tensorflow(payload, **lists) for payload in batches(tf.data.TFRecordDataset(str(path)))])
    taxi = shared / "tfrecord/tfx/taxi_sequence.gz"
    parsed = tf.io.parse_sequence_example(
        batches(tf.data.TFRecordDataset(str(taxi), "GZIP")), None, {"s": tf.io.RaggedFeature(tf.string)}
    )[1]["s"]
    found = [[word.encode() for word in value.flat if word] for value in sw.adopt(taxi, "taxi").column("s")]
    assert found == parsed.merge_dims(1, 2).to_list()


def test_expectations_pass_over_the_padding_and_a_wrong_step_is_named():
    path = shard("a.tfrecord", SEQUENCES)
    words = sw.Feature("text", (None, None), allowed=["a", "b"], max_values=2)
    problems = sw.validate(path, schema=sw.Schema({"words": words}, partial=True)).problems
    found = {(problem.code, example.record, example.detail) for problem in problems for example in problem.examples}
    assert found == {("not_allowed", 0, "found 'c'"), ("value_count", 0, "found 3")}
    with pytest.raises(sw.DataError, match=r"(?s)'words'.*record 0.*found 2 values in step 0"):
        sw.adopt(path, "out", schema={"words": sw.Feature("text", (None,))})


def test_records_can_be_deleted_and_only_a_copy_takes_more():
    sw.adopt(shard("a.tfrecord", SEQUENCES), "out")
    put("schema.json", cli("inspect", "out", "--print-schema").stdout)
    assert sw.adopt("a.tfrecord", "again", schema="schema.json").schema == sw.open("out").schema
    with pytest.raises(sw.UsageError, match="convert dataset"):
        sw.convert(sw.Stored("again"), "out", append=True)
    assert "convert dataset" in cli("export", "tfds", "out", status=1).stderr
    cli("convert", "dataset", "out", "-o", "copy", "--schema", "schema.json")
    cli("convert", "dataset", "again", "-o", "copy", "--append", "--again")
    assert column(sw.open("copy"), "sequence/x") == [[1, -2], [], [], [7]] * 2
    cli("delete", "out", "--where", "id=0")
    assert column(sw.open("out"), "sequence/x") == [[], [], [7]]
    assert sw.validate("out").ok


def serialized(value):
    return [tf.io.serialize_tensor(value).numpy()]


@pytest.mark.slow
def test_serialized_tensors_get_their_dtype_and_shape():
    records = [
        {"f": noise(2, 3, seed=i) / 7, "u": noise(i, 2 - i % 2, seed=i, dtype=np.uint64), "n": np.int16(i)}
        | {"s": np.array([b"a"] * i, object), "gap": np.array([True, False]) if i else None}
        for i in range(3)
    ]
    values = [
        {name: tf.constant(v, tf.string if name == "s" else None) for name, v in r.items() if v is not None}
        for r in records
    ]
    data = sw.adopt(shard("a", [example({name: serialized(v) for name, v in own.items()}) for own in values]), "out")
    assert described(data.schema) == {
        "f": "float64[2, 3]",
        "gap": "bool[2]?",
        "n": "int16",
        "s": "text[?]",
        "u": "uint64[?, ?]",
    }
    assert_read_as(records)
    as_released = sw.adopt("a", "bytes", schema=dict.fromkeys(data.schema, sw.Feature("bytes", optional=True)))
    assert (as_released[0]["f"], manifest("bytes")["format_version"]) == (serialized(records[0]["f"])[0], 1)
    with pytest.raises(sw.DataError, match="found a tensor of float64"):
        sw.adopt("a", "wrong", schema={"f": sw.Feature("uint8", (None,))})


@pytest.mark.parametrize("dtype", [name for name in dtypes.NAMES if name != "text"])
def test_every_way_to_hold_values_equals_parse_tensor(dtype):
    values = (
        np.array([b"ab", b"", b"\xff"], object)
        if dtype == "bytes"
        else np.array([3, 0, -2]).astype(dtypes.numpy_dtype(dtype))
    )
    whole = TensorProto.FromString(serialized(values)[0])
    listed = TensorProto()
    for value in values:
        listed.MergeFrom(tf.make_tensor_proto(value, whole.dtype))
    ways = [whole, TensorProto(dtype=whole.dtype, tensor_shape=whole.tensor_shape)]
    for size in (3, 5):
        ways.append(TensorProto(tensor_shape={"dim": [{"size": size}]}))
        ways[-1].MergeFrom(listed)
    if dtype == "bytes":
        ways.append(TensorProto(dtype=whole.dtype, tensor_shape=whole.tensor_shape, tensor_content=b"\2\0\1ab\xff"))
    for data in (way.SerializeToString() for way in ways):
        found, expected = tensor_proto.parse(data).array(), tf.io.parse_tensor(data, whole.dtype).numpy()
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize(
    "values",
    [
        [b"\x08\x01\x12\x00"] * 3,
        [*serialized(1.0), *serialized(2.0), serialized(3.0)[0] + b"\xa0\x06\x01"],
        [*serialized(1.0), *serialized(1), *serialized(2)],
        [*serialized([1]), *serialized([[1]]), *serialized([2])],
    ],
    ids=["no values", "an unknown field", "two dtypes", "two ranks"],
)
def test_bytes_that_are_not_all_tensors_of_one_form_stay_bytes(values):
    data = sw.adopt(shard("a", [example({"x": [value]}) for value in values]), "out")
    assert (column(data, "x"), manifest()["format_version"]) == (values, 1)


def test_a_few_bytes_cannot_ask_for_a_huge_array():
    huge = TensorProto(dtype=1, tensor_shape={"dim": [{"size": 1 << 28}]}, float_val=[1]).SerializeToString()
    with pytest.raises(sw.DataError, match="over the limit"):
        tensor_proto.parse(huge)
    with pytest.raises(sw.DataError, match="over the limit"):
        sw.adopt(shard("a", [example({}, {"x": [[1] * 4000] + [[]] * 4000})]), "out")


_MIXED = {
    "t": sw.Feature("int32", (None, 2), encoding="tensor_proto"),
    "s": sw.Feature("text", (None,), encoding="tensor_proto"),
    "words": sw.Feature("text", (None, None), encoding="feature_list"),
    "pair": sw.Feature("float32", (None, 2), encoding="feature_list"),
}
_RECORD = example(
    {"t": serialized([[1, 2], [3, 4]]), "s": serialized(["a", "b"])},
    {"words": [[b"a", b"b"], []], "pair": [[1.0, 2.0]]},
)


@given(mutated(_RECORD))
def test_both_decoders_agree_on_a_mutated_record_or_refuse_it(payload):
    data = np.frombuffer(payload + b"\0", np.uint8)
    columns, causes = decode_columns(find_lists_between(data, np.array([0]), np.array([len(payload)])), _MIXED)
    if causes:
        with pytest.raises(sw.DataError):
            decode_record(_MIXED, payload)
        return
    for name, value in decode_record(_MIXED, payload).items():
        assert repr(columns[name].values.tolist()) == repr(value.ravel().tolist())


_TENSORS = [tf.make_tensor_proto(value, shape=[2, 2]).SerializeToString() for value in (1.5, [1, 2, 3, 4], b"a", 1j)]


@given(st.sampled_from(_TENSORS).flatmap(mutated))
def test_a_mutated_tensor_is_refused_or_equals_tensorflow_s(data):
    with suppress(sw.DataError):
        found = tensor_proto.parse(data).array()
        expected = np.asarray(tf.io.parse_tensor(data, TensorProto.FromString(data).dtype), found.dtype)
        assert found.shape == expected.shape
        np.testing.assert_array_equal(found, expected)


def test_records_of_another_kind_are_called_what_they_are():
    from array_record.python.array_record_module import ArrayRecordWriter

    tf.summary.create_file_writer("logs").close()
    writer = ArrayRecordWriter("records")
    writer.write(SEQUENCES[0])
    writer.close()
    kinds = {
        "logs": "a TensorBoard event",
        "records": "an ArrayRecord",
        shard("t", serialized([1])): "serialize_tensor",
    }
    for path, kind in kinds.items():
        for command in (["adopt", path, "-o", "out"], ["inspect", path], ["validate", path]):
            assert kind in cli(*command, status=1).output


def test_statistics_pass_over_the_padding():
    data = sw.adopt(shard("padded", [example({}, {"x": [[4, 6, 8], [2]]})]), "out")
    assert [data.statistics["x"][key] for key in ("mean", "min", "max_shape")] == [5, 2, [2, 3]]
