"""Framing, against TensorFlow, and on damaged files."""

import contextlib
import gzip
import io
import zlib

import numpy as np
import pytest
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.codec import framing
from shardwright.codec.framing import frame_payloads
from support import noise, put
from support.examples import (
    EDITS,
    mutate,
)


@settings(max_examples=15)
@given(st.lists(st.binary(max_size=300), min_size=1, max_size=5))
def test_framing_is_that_of_tensorflow(payloads):
    import tensorflow as tf  # Not at the top: the other tests also run under sanitizers.

    with tf.io.TFRecordWriter("theirs") as writer:
        for payload in payloads:
            writer.write(payload)
    with open("theirs", "rb") as file:
        assert file.read() == frame_payloads(payloads).data.tobytes()


@settings(max_examples=200)
@given(EDITS, st.sampled_from(framing.COMPRESSIONS))
def test_a_mutated_file_never_passes_as_other_records(edits, compression):
    payloads = [b"first", b"", bytes(range(200))]
    pack = {"none": bytes, "gzip": lambda data: gzip.compress(data, mtime=0), "zlib": zlib.compress}[compression]
    file = io.BytesIO(mutate(pack(frame_payloads(payloads).data.tobytes()), edits))
    with contextlib.suppress(framing.Damage):
        for frames in framing.scan(file, compression):
            assert {bytes(frames.payload(row)) for row in range(len(frames)) if row not in frames.damaged()} <= {
                *payloads
            }


def test_a_huge_length_with_a_right_checksum_is_refused_unread():
    header = framing._make_header(2**62)
    with pytest.raises(framing.Damage, match="over the limit"):
        list(framing.scan(io.BytesIO(header + b"rest"), "none"))


def test_records_larger_than_a_read_are_joined_as_by_tensorflow():
    import tensorflow as tf  # Not at the top: the other tests also run under sanitizers.

    payloads = [b"a", bytes(20_000_000), b"b"]
    put("file", frame_payloads(payloads).data.tobytes())
    with open("file", "rb") as file:
        found = [bytes(frames.payload(row)) for frames in framing.scan(file, "none") for row in range(len(frames))]
    assert found == payloads == list(tf.data.TFRecordDataset("file").as_numpy_iterator())


PAYLOADS = st.lists(
    st.binary(max_size=40) | st.integers(0, 30_000).map(lambda size: noise(size).tobytes()), min_size=1, max_size=8
)


@given(PAYLOADS, st.data())
def test_any_flipped_bit_is_found_in_its_record(payloads, data):
    frames = frame_payloads(payloads)
    assert len(frames.up_to_bad_header()) == len(frames) and not len(frames.damaged())
    place = data.draw(st.integers(0, len(frames.data) - 1))
    frames.data[place] ^= 1 << data.draw(st.integers(0, 7))
    row = np.searchsorted(frames.offsets, place, side="right") - 1
    if place - frames.offsets[row] < framing.HEADER:
        assert len(frames.up_to_bad_header()) == row
    else:
        assert frames.damaged().tolist() == [row]


@given(PAYLOADS, st.integers(0, 2**32 - 1))
def test_a_file_s_checksum_follows_from_those_of_its_records(payloads, before):
    frames = frame_payloads(payloads)
    assert frames.add_to_crc(before) == crc32c(frames.data.data, before)


@given(PAYLOADS, st.sampled_from([1, 13, 100, 70_000]), st.sampled_from(framing.COMPRESSIONS))
def test_a_scan_gives_every_record_at_any_size_of_read_and_overwrites_none_that_is_held(payloads, size, compression):
    whole = frame_payloads(payloads * 3)
    pack = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}[compression]
    blocks = list(framing.scan(io.BytesIO(pack(whole.data.tobytes())), compression, read_bytes=size))
    found = [(own.first + row, own.offset(row), bytes(own.payload(row))) for own in blocks for row in range(len(own))]
    assert found == list(zip(range(len(whole)), whole.offsets, payloads * 3, strict=False))


def test_records_are_taken_in_any_order():
    taken = frame_payloads([b"skipped", b"a", b"", b"ccc"]).between(1, 4).take(np.array([2, 0, 2, 1]))
    assert taken.data.tobytes() == frame_payloads([b"ccc", b"a", b"ccc", b""]).data.tobytes()
