"""Large records go from their files straight into the batch, and come out as any other way gives them."""

import glob
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.codec.batches import BatchDecoder
from shardwright.codec.framing import frame_payloads
from shardwright.codec.memory import Recycler
from shardwright.readers.batches.fetching import Fetcher
from support import convert, flip_bit
from support.reading import first

SIZE = 20_000
LONG = "n" * 600


def noise(seed, size=SIZE):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8)


def large_record(i):
    return {
        "a": 100**i,
        "image": noise(i, 300_000).reshape(3, -1),
        "gappy": None if i % 3 == 1 else noise(i + 10),
        "ragged": noise(i + 20, SIZE - i % 2 * 3000),
        "tokens": np.arange(i * 3000),
        LONG: noise(i + 30),
    }


@pytest.mark.parametrize("training", [True, False])
def test_large_records_need_no_window_and_keep_their_values(training, monkeypatch):
    convert(sw.Records(map(large_record, range(6))), shards=2)
    monkeypatch.delattr(Fetcher, "fetch")
    reader = sw.Reader("out", batch_size=4, training=training, indices=[5, 0, 1, 1, 2, 3, 4, 5])
    for batch in first(reader.numpy(), 4):
        for row, number in enumerate(batch["a"].tolist()):
            for name, value in large_record(len(str(number)) // 2).items():
                expected = np.zeros(0) if value is None else np.ravel(value)
                found = batch[name][row].reshape(-1)
                assert np.array_equal(found[: len(expected)], expected)
                assert not found[len(expected) :].any()


@pytest.mark.parametrize("at", [3, 9, 20, 600, 150_000, 299_000, -30, -1])
def test_a_flipped_bit_anywhere_in_a_large_record_names_it(at):
    convert(sw.Records({"x": noise(i, 300_000), "y": i} for i in range(3)), shards=1)
    (shard,), (index,) = glob.glob("out/*.tfrecord"), glob.glob("out/index/*")
    stream = sw.Reader("out", batch_size=3, training=False).numpy()
    flip_bit(shard, int(np.fromfile(index, "<i8")[1 + (at < 0)]) + at)
    with pytest.raises(sw.DataError, match=f"{shard}, record 1: the record('s header is damaged| fails its checksum)"):
        next(stream)


def test_a_shard_of_large_records_that_is_cut_or_gone_is_an_error():
    convert(sw.Records({"x": noise(i, 100_000)} for i in range(3)), shards=1)
    (shard,), reader = glob.glob("out/*.tfrecord"), sw.Reader("out", batch_size=3, training=False)
    os.truncate(shard, 250_000)
    with pytest.raises(sw.DataError, match=r"record 2: .* cut off"):
        next(reader.numpy())
    os.remove(shard)
    with pytest.raises(sw.DataError, match=shard):
        next(reader.numpy())


def field(number, body):
    size, head = len(body), b""
    while size > 127:
        size, head = size >> 7, head + struct.pack("B", size & 127 | 128)
    return bytes([number << 3 | 2]) + head + bytes([size]) + body


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "out"
    convert(sw.Records([{"x": noise(0), "y": noise(1)}, {"x": None, "y": noise(2, 5)}]), path)
    return sw.open(path).schema


ENTRIES = st.lists(st.tuples(st.sampled_from(["x", "y", "z", LONG]), st.sampled_from([0, 5, SIZE, SIZE, SIZE + 1])))


@settings(max_examples=150)
@given(st.lists(ENTRIES, min_size=1, max_size=3))
def test_a_file_gives_what_memory_gives_for_any_order_of_names_and_any_repeats(schema, records):
    def entry(seed, name, size):
        return field(1, field(1, name.encode()) + field(2, field(1, field(1, noise(seed, size).tobytes()))))

    frames = frame_payloads(
        [field(1, b"".join(entry(seed, *each) for seed, each in enumerate(entries))) for entries in records]
    )
    Path("frames").write_bytes(frames.data.tobytes())
    decoder, rows = BatchDecoder(schema), np.arange(len(records))
    ranges = rows * 0, frames.offsets[:-1], frames.offsets[1:]
    found, expected = ({name: np.full((len(rows), SIZE), fill, np.uint8) for name in "xy"} for fill in (1, 2))
    is_read = decoder.read(["frames"], *ranges, found, rows=rows, memory=Recycler())
    try:
        decoder.decode([frames.data], *ranges, expected)
    except sw.DataError:
        assert not is_read
    else:
        assert is_read
        assert all(np.array_equal(found[name], expected[name]) for name in "xy")
