"""A shard as frames and as blocks, against stock TensorFlow."""

import os

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.columns import offsets_of
from shardwright.codec import framing
from shardwright.format.manifest import Manifest
from shardwright.format.shard_reading import read_blocks, read_frames
from support import batches, convert, flip_bit, image_bytes, noise, numbered

SHARD, INDEX = "out/train-g1-00000.tfrecord", "out/index/train-g1-00000.idx"
RECORD = 31  # The bytes of a framed {"id": n}.
COUNT = 40


@pytest.fixture(autouse=True)
def _small_reads(monkeypatch):
    """So that a small shard takes many blocks."""
    monkeypatch.setattr(framing, "READ_BYTES", 500)
    monkeypatch.setattr(framing, "_INFLATED_BYTES", 500)


def opened():
    manifest = Manifest.load(os.path.abspath("out"))
    return os.path.abspath("out"), manifest.shards[0], manifest.schema


def by_record(column):
    """Each record's flat values, and none for a gap."""
    values, edges = column.values.tolist(), offsets_of(column.sizes)
    found = {row: values[start:stop] for row, start, stop in zip(column.rows, edges, edges[1:], strict=False)}
    return [found.get(row, []) for row in range(len(column))]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_any_range_and_any_features_are_what_tensorflow_parses(compression):
    records = [
        {
            "id": -i * 10**12,
            "gap": np.float32(i / 3) if i % 3 else None,
            "tokens": list(range(i % 5)),
            "name": "é" * i,
            "raw": noise(2, 3, seed=i, dtype=np.uint16),
            "photo": image_bytes(noise(4, 2 + i % 3, 3, seed=i)),
        }
        for i in range(COUNT)
    ]
    convert(sw.Records(records, images=["photo"]), compression=compression, shards=1)
    root, shard, schema = opened()
    serialized = batches(tf.data.TFRecordDataset(f"out/{shard.path}", "GZIP" if compression == "gzip" else ""))
    stored = {"id": tf.int64, "gap": tf.float32, "tokens": tf.int64, "name": tf.string, "raw": tf.string}
    parsed = tf.io.parse_example(
        serialized, {name: tf.io.RaggedFeature(stored.get(name, tf.string)) for name in schema}
    )
    expected = {name: values.to_list() for name, values in parsed.items()}
    expected["name"] = [[text.decode()] for (text,) in expected["name"]]
    expected["raw"] = tf.io.decode_raw(parsed["raw"].values, tf.uint16).numpy().tolist()
    shapes = [list(tf.io.decode_png(file).shape) for (file,) in expected["photo"]]
    assert len(list(read_frames(root, shard))) > 1

    @settings(max_examples=30)
    @given(
        st.just([0, COUNT]) | st.lists(st.integers(0, COUNT), min_size=2, max_size=2),
        st.sets(st.sampled_from([*schema])),
    )
    def check(ends, names):
        start, stop = sorted(ends)
        frames = list(read_frames(root, shard, start, stop))
        assert [bytes(some.payload(row)) for some in frames for row in range(len(some))] == serialized[start:stop]
        blocks = list(read_blocks(root, shard, {name: schema[name] for name in names}, start, stop))
        assert [position for block in blocks for position in block.positions] == list(range(start, stop))
        assert all(set(block.columns) == names for block in blocks)
        for name in names:
            assert [value for block in blocks for value in by_record(block.columns[name])] == expected[name][start:stop]
        if "photo" in names:
            assert [shape for block in blocks for shape in block.columns["photo"].shapes.tolist()] == shapes[start:stop]

    check()


def ids_until(error, *ends, features=None):
    root, shard, schema = opened()
    found = []
    with pytest.raises(sw.DataError, match=error):
        for block in read_blocks(root, shard, features or schema, *ends):
            found += block.columns["id"].values.tolist()
    return found


DAMAGE = {
    "payload": (lambda: flip_bit(SHARD, 25 * RECORD + 20), "fails its checksum"),
    "length": (lambda: flip_bit(SHARD, 25 * RECORD + 3), "header is damaged"),
    "checksum of the length": (lambda: flip_bit(SHARD, 25 * RECORD + 9), "header is damaged"),
    "cut off": (lambda: os.truncate(SHARD, 25 * RECORD + 5), "cut off"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_records_before_damage_are_given_and_then_the_shard_and_record_are_named(kind):
    numbered(COUNT, shards=1)
    damage, cause = DAMAGE[kind]
    damage()
    assert ids_until(f"^{SHARD}, record 25: .*{cause}") == list(range(25))
    assert ids_until(f"^{SHARD}, record 25: .*{cause}", 3, 30) == list(range(3, 25))
    root, shard, _ = opened()
    assert sum(map(len, read_frames(root, shard, 3, 25))) == 22


@pytest.mark.parametrize("byte", [0, 1, 5, 7])
def test_a_wrong_index_never_gives_other_records(byte):
    numbered(COUNT, shards=1)
    flip_bit(INDEX, 8 * 20 + byte)
    assert ids_until("record 19: .*does not match its index", 10, 30) == list(range(10, 19))
    assert ids_until("record 20: .*does not match its index", 20, 30) == []


def test_a_shard_that_has_lost_whole_records_or_is_missing_is_an_error():
    numbered(COUNT, shards=1)
    os.truncate(SHARD, 25 * RECORD)
    assert ids_until("has 25 records, and the manifest says 40") == list(range(25))
    os.remove(SHARD)
    assert ids_until(f"{SHARD}: No such file") == ids_until(f"{SHARD}: No such file", 1, 2) == []


def test_a_value_that_does_not_fit_names_its_record_and_feature():
    numbered(COUNT, start=100, shards=1)
    found = ids_until("record 28: feature 'id': .*int8.*found 128", features={"id": sw.Feature("int8")})
    assert found == list(range(100, 128))


def test_a_range_outside_the_shard_is_refused():
    numbered(3)
    root, shard, _ = opened()
    with pytest.raises(IndexError, match="no records 2 to 4"):
        list(read_frames(root, shard, 2, 4))
