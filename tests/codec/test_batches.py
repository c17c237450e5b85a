"""Records straight into rows, against the values that were given, and against the decoder of columns."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.columns import Column
from shardwright.codec.batches import BadRecord, BatchDecoder, decode_plain
from shardwright.codec.decoder import decode_columns, decode_record
from shardwright.codec.encoder import encode
from shardwright.codec.framing import frame_payloads
from shardwright.codec.lists import find_lists
from shardwright.schema import dtypes
from support import assert_same, noise
from support.examples import (
    FOREIGN_LISTS,
    FOREIGN_SCHEMA,
    RECORDS,
    SCHEMA,
    entry,
    field,
    frame_records,
    mutate,
    varint,
    written_by_others,
)


def decode(frames, features, shapes, order=None, **options):
    """Into arrays full of rubbish. `shapes` has the padded shape of each feature that is to be in one."""
    order = np.arange(len(frames)) if order is None else order
    out = {}
    for name, shape in shapes.items():
        out[name] = np.ones((len(order), *shape), dtypes.numpy_dtype(features[name].dtype))
        out[name + "__shape"] = np.full((len(order), len(shape)), -7)
        out[name + "__present"] = np.arange(len(order)) % 2 == 0
    decoder = pickle.loads(pickle.dumps(BatchDecoder(features, options.pop("pad_values", None))))
    ranges = [frames.data, frames.data.copy()], order % 2, frames.offsets[:-1][order], frames.offsets[1:][order]
    return out, decoder.decode(*ranges, out, **options)


@given(RECORDS, st.data())
def test_each_record_fills_its_whole_row_and_the_other_features_come_as_columns(records, data):
    order = np.array(data.draw(st.lists(st.integers(0, len(records) - 1), min_size=1, max_size=8)))
    rows = np.array(data.draw(st.permutations(range(len(order)))))
    shapes, pads = {"one": (), "ints": (20,), "floats": (41,), "raw": (9, 10)}, {"one": -1, "raw": 258, "floats": 0.5}
    out, columns = decode(frame_records(records), SCHEMA, shapes, order, rows=rows, pad_values=pads)
    for row, record in zip(rows, (records[index] for index in order), strict=True):
        for name, shape in shapes.items():
            expected, value = np.full(shape, pads.get(name, 0), SCHEMA[name].dtype), record[name]
            if value is not None:
                expected[tuple(map(slice, np.shape(value)))] = value
            assert out[name][row].tobytes() == expected.tobytes()
            assert out[name + "__present"][row] == (value is not None)
            assert tuple(out[name + "__shape"][row]) == (np.shape(value) or (0,) * len(shape))
    assert columns.keys() == {"strings", "é" * 100}
    assert columns["strings"].values.to_pylist() == [one for index in order for one in records[index]["strings"]]


@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (None, 2), (2, None), (None, 2, None)])
@pytest.mark.parametrize("dtype", ["bool", *dtypes.INTEGERS, *dtypes.FLOATS, *dtypes.COMPLEX, "datetime64[s]"])
def test_every_dtype_and_shape_comes_back_bit_for_bit(dtype, shape):
    real, wanted = (4, *(3 if size is None else size for size in shape)), dtypes.numpy_dtype(dtype)
    values = (noise(math.prod(real) * wanted.itemsize) % (2 if dtype == "bool" else 255)).view(wanted).reshape(real)
    features = {"x": sw.Feature(dtype, shape)}
    frames = encode(features, {"x": Column.dense(values)}).frame()
    out, _ = decode(frames, features, {"x": tuple(5 if size is None else size for size in shape)})
    assert out["x"][tuple(map(slice, real))].tobytes() == values.tobytes()
    assert decode_columns(find_lists(frames), features)[0]["x"].values.tobytes() == values.tobytes()
    assert_same(
        decode_record(features, frames.payload(3))["x"].reshape(-1).view(np.uint8), values[3].reshape(-1).view(np.uint8)
    )
    if None not in shape:
        assert decode_plain(frames, features)["x"].values.tobytes() == values.tobytes()


@given(st.lists(FOREIGN_LISTS, min_size=1, max_size=3), st.data())
def test_any_form_of_an_example_reaches_its_row(records, data):
    frames = frame_payloads([data.draw(written_by_others(lists)) for lists in records])
    rows = np.arange(len(records))[::-1]
    out, columns = decode(frames, FOREIGN_SCHEMA, {"n": (), "x": (), "ids": (6,), "floats": (6,)}, rows=rows)
    for row, lists in zip(rows, records, strict=True):
        for name in ("n", "x", "ids", "floats"):
            count = out[name + "__shape"][row].prod()
            assert out[name][row].reshape(-1)[:count].tolist() == lists[name][1]
    assert columns["words"].values.to_pylist() == [word for lists in records for word in lists["words"][1]]


def cell(number):
    return entry(b"x", field(3, field(1, varint(number))))


UNPACKED = field(1, entry(b"x", field(3, b"\x08\x01")))


@pytest.mark.parametrize("before", [field(1, cell(1)), UNPACKED])
@pytest.mark.parametrize(
    ("payload", "flipped", "cause"),
    [
        (field(1, cell(1)), 3, "header is damaged"),
        (field(1, cell(1)), 14, "fails its checksum"),
        (field(1, cell(300)), None, "feature 'x': expected a value that int8 holds, found 300"),
        (field(1, cell(1) + entry(b"x", field(1, b"\n\0"))), None, "feature 'x': expected int64_list, found bytes"),
        (field(1, entry(b"x", field(3, field(1, b"\1\2")))), None, "feature 'x': expected int8, found 2 values"),
        (b"", None, "feature 'x': .*no value"),
        (b"\xff", None, "not a tf.train.Example"),
    ],
)
def test_a_bad_record_is_named_with_its_cause(before, payload, flipped, cause):
    frames = frame_payloads([before, before, payload, before])
    if flipped:
        frames.data[frames.offsets[2] + flipped] ^= 1
    with pytest.raises(BadRecord, match=cause) as caught:
        decode(frames, {"x": sw.Feature("int8")}, {"x": ()})
    assert caught.value.index == 2


def test_the_last_cell_of_a_name_counts_also_where_two_features_read_it():
    frames = frame_payloads([field(1, cell(300) + cell(5)), field(1, cell(6) + cell(7))] * 2)
    assert decode(frames, {"x": sw.Feature("int8")}, {"x": ()})[0]["x"].tolist() == [5, 7, 5, 7]
    out, _ = decode(frames, {"x": sw.Feature("int8"), "y": sw.Feature("int32", stored_as="x")}, {"x": (), "y": ()})
    assert out["x"].tolist() == out["y"].tolist() == [5, 7, 5, 7]


def test_a_value_larger_than_its_row_is_never_cut():
    features = {"x": sw.Feature("int64", (None,))}
    with pytest.raises(BadRecord, match=r"feature 'x': expected a shape of at most \[2\], found \[3\]"):
        decode(frame_records([{"x": [1, 2, 3]}], sw.Schema(features)), features, {"x": (2,)})


@pytest.mark.parametrize(
    ("array", "rows"),
    [
        (np.zeros(1, np.int8), None),
        (np.zeros(2, np.int8), np.array([0, 2])),
        (np.zeros(2, np.int8), np.array([0, -1])),
        (np.zeros(2, np.int16), None),
        (np.zeros((2, 1), np.int8), None),
        (np.zeros(4, np.int8)[::2], None),
    ],
)
def test_arrays_that_do_not_suit_the_records_are_refused(array, rows):
    frames = frame_payloads([field(1, cell(1))] * 2)
    with pytest.raises(ValueError):
        BatchDecoder({"x": sw.Feature("int8")}).decode(
            [frames.data], None, frames.offsets[:-1], frames.offsets[1:], {"x": array}, rows
        )
    assert not array.any()


TABLE = sw.Schema(
    {
        "wide": sw.Feature("int64"),
        "narrow": sw.Feature("uint8", optional=True),
        "f": sw.Feature("float32"),
        "pair": sw.Feature("int16", (2,)),
    }
)


@pytest.mark.parametrize("byte", [0x00, 0x02, 0x0A, 0x7F, 0x81])
def test_all_three_decoders_agree_whichever_byte_is_changed(byte):
    row = {"wide": 2**20, "narrow": 200, "f": 0.5, "pair": np.ones(2, "i2")}
    good = bytes(frame_records([row], TABLE).payload(0))
    for at in range(len(good)):
        frames = frame_payloads([good, mutate(good, [(at, 1, bytes([byte]))])])
        columns, causes = decode_columns(find_lists(frames), TABLE)
        plain = decode_plain(frames, TABLE)
        if causes:
            assert plain is None
            with pytest.raises(sw.DataError):
                decode_record(TABLE, frames.payload(1))
            continue
        record = decode_record(TABLE, frames.payload(1))
        out, _ = decode(frames, TABLE, {name: feature.shape for name, feature in TABLE.items()})
        for name, column in columns.items():
            assert_same(out[name][out[name + "__present"]].ravel(), column.values)
            assert plain is None or plain[name].values.tobytes() == column.values.tobytes()
            assert (record[name] is not None) == out[name + "__present"][1]
            assert record[name] is None or record[name].tobytes() == out[name][1].tobytes()


def test_a_plain_block_has_no_other_name_and_no_shape_beyond_its_bytes():
    frames = frame_payloads([field(1, cell(1) + entry(b"other", b""))])
    assert decode_plain(frames, {"x": sw.Feature("int8")}) is None
    assert decode_plain(frames, {"x": sw.Feature("int8")}, refuse_other_names=False)["x"].values.tolist() == [1]
    assert decode_plain(frames, {"x": sw.Feature("int8", (2**30, 2**30))}) is None
