"""Each kind of value comes back bit for bit, by every way of reading."""

import glob

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from support import assert_same, batches, cli, from_dicts

NUMERIC = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
SHAPES = {
    "scalar": [()] * 4,
    "vector": [(3,)] * 4,
    "cube": [(2, 1, 3)] * 4,
    "list": [(0,), (3,), (1,), (200,)],
    "rows": [(2, 2), (0, 2), (1, 2), (3, 2)],
    "gaps": [(), None, (), None],
    "vector_gaps": [None, (2,), (2,), None],
    "list_gaps": [(0,), None, (2,), (1,)],
}
PER_RECORD = {"columns": [(2, 1), (2, 3), (2, 0), (2, 2)], "grid": [(1, 2), (3, 1), (0, 4), None], "empty": [(0,)] * 4}


def values(dtype, shape, rng):
    """Random bits, so that NaN payloads, denormals and the extremes all occur."""
    size = int(np.prod(shape))
    if dtype in ("text", "bytes"):
        pool = ["", "é\0", "007", "猫" * 50] if dtype == "text" else [b"", b"\0", b"\xff\0\0", b"x" * 200]
        return np.array([pool[i] for i in rng.integers(0, 4, size)], object).reshape(shape)[()]
    if dtype == "bool":
        return (rng.random(shape) < 0.5) if shape else np.bool_(rng.random() < 0.5)
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return np.frombuffer(rng.bytes(size * kind.itemsize), kind).reshape(shape)[()]


def make(dtype, shapes):
    rng = np.random.default_rng(0)
    records = [{n: None if s[i] is None else values(dtype, s[i], rng) for n, s in shapes.items()} for i in range(4)]
    if dtype in ("text", "bytes"):  # An empty array of objects says nothing of its type.
        records = [{name: value for name, value in record.items() if name != "empty"} for record in records]
    return records


def as_tensor_value(value):
    if isinstance(value, str):
        return value.encode()
    if getattr(value, "dtype", None) == np.dtype(object):
        return np.array([as_tensor_value(item) for item in value.flat], object).reshape(value.shape)
    return value.view(np.int64) if getattr(value, "dtype", np.dtype(int)).kind in "mM" else value


def unpadded(batch, row, name, feature):
    if feature.optional and not batch[f"{name}__present"][row]:
        return None
    if feature.variable_axes > 1:
        shape = batch[f"{name}__shape"][row]
    else:
        shape = [batch[f"{name}__length"][row] if size is None else size for size in feature.shape]
    return batch[name][(row, *map(slice, shape))]


QUICK = ["bool", "int8", "uint64", "bfloat16", "float32", "complex128", "text", "bytes", "datetime64[ms]"]
SLOW = [pytest.param(dtype, marks=pytest.mark.slow) for dtype in NUMERIC.split() if dtype not in QUICK]


@pytest.mark.parametrize("dtype", QUICK + SLOW)
def test_values_come_back_exactly(dtype):
    records = make(dtype, SHAPES | PER_RECORD)
    data = from_dicts(records)
    assert {feature.dtype for feature in data.schema.values()} == {dtype}
    for index, record in enumerate(records):
        for name, value in record.items():
            assert_same(data[index][name], value)

    # All features force parsing by record; the simpler ones alone are parsed by batch.
    for names in (list(data.schema), list(SHAPES)):
        dataset = sw.Reader("out", batch_size=4, training=False, features=names).dataset()
        assert all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
        (batch,) = batches(dataset)
        for row, record in enumerate(records):
            for name in names:
                assert_same(unpadded(batch, row, name, data.schema[name]), as_tensor_value(record[name]))

    program = {}
    exec(cli("inspect", "out", "--snippet").stdout, program)
    for parsed, record in zip(batches(program["dataset"]), records, strict=True):
        for name, value in record.items():
            if value is None:
                assert np.size(parsed[name]) == 0
            else:
                is_wrapped = data.schema[name].optional and not data.schema[name].variable_axes
                assert_same(parsed[name][0] if is_wrapped else parsed[name], as_tensor_value(value))
    assert sw.validate("out").ok


def test_stock_protobuf_sees_the_documented_encodings():
    record = {
        "f": np.float32(0.5),
        "i": -3,
        "flag": False,
        "text": "",
        "nested": {"wide": np.array([1700000001.0], ">f8"), "big": np.uint64(2**63)},
        "tokens": [1, 2],
    }
    from_dicts([record, record | {"tokens": [], "i": None}])
    files = tf.data.TFRecordDataset(glob.glob("out/train-*"))
    first, second = (tf.train.Example.FromString(data).features.feature for data in batches(files))
    assert first["f"].float_list.value == [0.5]
    assert (first["i"].int64_list.value, first["flag"].int64_list.value) == ([-3], [0])
    assert first["text"].bytes_list.value == [b""]
    assert first["nested/wide"].bytes_list.value == [np.array([1700000001.0], "<f8").tobytes()]
    assert first["nested/big"].bytes_list.value == [(2**63).to_bytes(8, "little")]
    assert first["tokens"].int64_list.value == [1, 2]
    assert second["tokens"].WhichOneof("kind") == "int64_list"
    assert "i" not in second


def test_parse_gives_one_row_of_a_batch():
    from_dicts(make("int16", SHAPES))
    reader = sw.Reader("out", batch_size=4, training=False)
    (batch,) = batches(reader.dataset())
    for row, parsed in enumerate(batches(tf.data.TFRecordDataset(glob.glob("out/train-*")).map(reader.parse))):
        assert set(parsed) == set(batch) - {"_mask"}
        for name, value in parsed.items():
            assert_same(value, batch[name][row])
