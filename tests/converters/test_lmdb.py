"""Messages are built byte by byte here, so that they do not share the converter's field table."""

import struct
from pathlib import Path

import lmdb
import numpy as np
import pytest

import shardwright as sw
from helpers import assert_same, cli, column, convert, image_bytes, noise, stored

PIXELS = noise(4, 5, 3)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def number(tag, value):
    return bytes([tag]) + varint(value)


def blob(tag, data):
    return number(tag, len(data)) + data


def datum(planes, label):
    head = b"".join(map(number, (0x08, 0x10, 0x18), planes.shape))
    if planes.dtype == np.uint8:
        return head + blob(0x22, planes.tobytes()) + number(0x28, label)
    return head + number(0x28, label) + b"".join(b"\x35" + struct.pack("<f", value) for value in planes.flat)


def tensor(dims, kind, body):
    return blob(0x0A, b"".join(number(0x08, size) for size in dims) + (number(0x10, kind) if kind else b"") + body)


def database(values, keys=None):
    with lmdb.open("db", map_size=1 << 24) as environment, environment.begin(write=True) as transaction:
        for index, value in enumerate(values):
            transaction.put(keys[index] if keys else b"%08d_name" % (3 * index), value)
    return "db"


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_bare_datums_are_bgr_unless_told_otherwise(dtype):
    database([datum(PIXELS.transpose(2, 0, 1).astype(dtype), -1)])
    assert "--channel-order rgb" in cli("convert", "lmdb", "db", "-o", "out").stderr
    record = sw.open("out")[0]
    assert_same(record["image"], PIXELS[..., ::-1].astype(dtype))
    assert (record["label"], record["key"]) == (-1, "00000000_name")
    assert_same(stored(sw.LMDB("db", channel_order="rgb"), "rgb")[0]["image"], PIXELS.astype(dtype))


@pytest.mark.parametrize(
    "value",
    [
        blob(0x22, image_bytes(PIXELS)) + number(0x28, 7) + number(0x38, 1),
        tensor([1], 4, blob(0x32, image_bytes(PIXELS))) + tensor([1], 2, blob(0x22, b"\x07")),
        tensor([4, 5, 3], 3, blob(0x2A, PIXELS[..., ::-1].tobytes())) + tensor([], 2, blob(0x22, b"\x07")),
    ],
    ids=["encoded datum", "encoded tensor", "raw tensor"],
)
def test_an_image_and_its_label(value):
    record = stored(sw.LMDB(database([value])))[0]
    assert_same(record["image"], PIXELS)
    assert_same(record["label"][()].astype(int), 7)


def test_tensor_types_and_names():
    values = [np.float32([1.5, 2]), np.float16([0.1]), np.float64([0.1]), np.int64([-(2**40)]), np.uint16([513])]
    database(
        [
            tensor([2], 0, blob(0x1A, values[0].tobytes()))
            + tensor([1], 12, blob(0x22, varint(int(values[1].view(np.uint16)[0]))))
            + tensor([1], 13, blob(0x4A, values[2].tobytes()))
            + tensor([1], 10, blob(0x52, varint(-(2**40))))
            + tensor([1], 8, blob(0x2A, values[4].tobytes()))
        ]
    )
    record = stored(sw.LMDB("db", names=list("abcde")))[0]
    for name, value in zip("abcde", values, strict=True):
        assert_same(record[name], value)


def test_many_entries_split_and_shuffle_and_a_bad_one_is_named():
    values = [datum(np.full((1, 2, 2), index % 256, np.uint8), index) for index in range(1000)]
    values[700] = values[700][:-8]
    with pytest.raises(sw.DataError, match="key '00002100_name'"):
        convert(sw.LMDB(database(values)))
    convert(sw.LMDB("db"), splits={"a": 0.99, "b": 0.01}, shards=4, skip_bad=1)
    records = [record for split in "ab" for record in sw.open("out", split)]
    assert sorted(column(records, "label")) == [index for index in range(1000) if index != 700]
    assert all(record["key"] == f"{3 * record['label']:08d}_name" for record in records)


def test_a_cut_off_database_is_an_error():
    path = Path(database([bytes(9000)] * 20), "data.mdb")
    path.write_bytes(path.read_bytes()[:40_000])
    with pytest.raises(sw.DataError, match="cut off"):
        convert(sw.LMDB("db"))


def test_real_caffe2_tensors(shared):
    data, entries = (shared / "lmdb/caffe2_minidb_not_lmdb/HEMT_DC_1_eval.minidb").read_bytes(), {}
    while data:
        key, value = struct.unpack("<ii", data[:8])
        entries[data[8 : 8 + key]], data = data[8 + key : 8 + key + value], data[8 + key + value :]
    records = list(stored(sw.LMDB(database(list(entries.values()), list(entries)))))
    assert len(records) == 100
    for record in records:
        key = record.pop("key")
        assert [value.tobytes() in entries[key.encode()] for value in record.values()] == [True] * 3
