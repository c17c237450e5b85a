"""A large value is worked on in slices. That must give just what the whole would."""

import io
import zlib

import numpy as np
import pytest

import shardwright as sw
from shardwright.blocks.checks import cast_numbers
from shardwright.blocks.columns import BLOCK_BYTES, SLICE_ELEMENTS, Column
from shardwright.codec.decoder import decode_column
from shardwright.codec.encoder import encode
from shardwright.codec.framing import Frames
from shardwright.codec.lists import _MESSAGES, find_lists, load_message_class
from shardwright.format.measuring import describe
from shardwright.format.shards import ShardWriter
from support import assert_same, convert, noise

COUNT = 2 * SLICE_ELEMENTS + 12_345


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
def test_the_statistics_of_a_large_value_are_numpys_own(dtype):
    values = (np.random.default_rng(0).random(COUNT) * 200).astype(dtype)
    if dtype != "uint8":
        values[[5, -7, SLICE_ELEMENTS]] = np.nan, np.nan, np.inf
    found = describe("x", sw.Feature(dtype, (COUNT,)), Column.dense(values[None]))
    finite = values[np.isfinite(values)].astype(np.float64)
    assert (found["values"], found["min"], found["max"]) == (len(finite), finite.min(), finite.max())
    assert (found.get("nan"), found.get("inf")) == ((None, None) if dtype == "uint8" else (2, 1))
    tolerance = 0 if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else 1e-12  # Older ones sum by buffers.
    expected = finite.mean(), np.square(finite - finite.mean()).sum()
    assert (found["mean"], found["m2"]) == pytest.approx(expected, rel=tolerance, abs=0)


def test_the_classes_of_a_large_mask_are_all_counted():
    mask = np.zeros((1, 1500, 1500, 1), np.int32)
    mask[0, 0, :3], mask[0, -1, :2] = 7, 4
    found = describe("m", sw.Feature("int32", mask.shape[1:], kind="mask"), Column.dense(mask))
    assert list(found["classes"].items()) == [("0", mask.size - 5), ("4", 2), ("7", 3)]


def test_a_cast_finds_a_bad_element_in_any_slice():
    values = np.arange(COUNT) % 100
    values[[3, -1]] = 300
    cast, wrong = cast_numbers(values, "uint8")
    assert np.flatnonzero(wrong).tolist() == [3, COUNT - 1]
    assert (cast[~wrong] == values[~wrong]).all()


def test_long_lists_of_integers_are_what_protobuf_reads_and_come_back():
    lengths = [0, SLICE_ELEMENTS, 0, 3, SLICE_ELEMENTS - 1, 0]
    values = noise(sum(lengths), dtype=np.uint16).view(np.int16)
    schema = {"x": sw.Feature("int16", (None,))}
    frames = encode(schema, {"x": Column(values, np.array(lengths)[:, None])}).frame()
    assert len(frames.data) > BLOCK_BYTES
    for row, expected in enumerate(np.split(values, np.cumsum(lengths)[:-1])):
        example = load_message_class(_MESSAGES, "Example").FromString(bytes(frames.payload(row)))
        assert list(example.features.entries[0].feature.int64_list.value) == expected.tolist()
    column, faults = decode_column(find_lists(frames), "x", schema["x"])
    assert not faults and column.shapes[:, 0].tolist() == lengths
    assert_same(column.values, values)
    _, faults = decode_column(find_lists(frames), "x", sw.Feature("int8", (None,)))
    assert faults[0].rows.tolist() == [1, 3, 4]


def test_large_values_come_back_from_a_shuffle_and_may_be_written_to():
    records = [{"list": np.full(size, -3, np.int8), "raw": noise(3000, 3000, seed=size)} for size in (900_000, 2)]
    convert(sw.Records(records), shuffle=True, shards=1)
    data = sw.open("out")
    for found in (list(data), [{name: data.column(name)[row] for name in data.schema} for row in range(2)]):
        for record, expected in zip(sorted(found, key=lambda record: -len(record["list"])), records, strict=True):
            for name, value in record.items():
                assert_same(value, expected[name])
                assert value.flags.writeable


def test_a_large_record_is_compressed_to_the_bytes_of_one_call(tmp_path):
    data = np.resize(noise(100_003) % 4, BLOCK_BYTES + 500_000)
    with open(tmp_path / "shard", "w+b") as file:
        writer = ShardWriter(file, io.BytesIO(), zlib.compressobj(1))
        writer.add(Frames(data, np.array([0, 77])))
        writer.add(Frames(data, np.array([77, len(data)])))
        writer.emit(writer.compressor.flush())
    assert (tmp_path / "shard").read_bytes() == zlib.compress(data.data, 1)
