"""The core by itself: its checksums, and its refusal of arguments that would lead it outside their memory."""

import math

import numpy as np
import pytest
from crc32c import crc32c
from hypothesis import example, given
from hypothesis import strategies as st

from shardwright.codec import core, framing
from shardwright.codec.batches import BadRecord, BatchDecoder
from shardwright.schema import dtypes
from support import noise


@pytest.mark.parametrize("function", [core.crc32c, core.crc32c_by_table])
def test_the_checksum_is_that_of_another_library_at_every_size_and_alignment(function):
    assert function(b"123456789") == 0xE3069283
    data = noise(80_000)
    for size in [
        *range(800),
        *(3 * lane * rounds + off for lane in (1024, 8192) for rounds in (1, 3) for off in (-1, 0, 1, 500)),
    ]:
        own = data[size % 8 :][:size]
        assert function(own, size) == crc32c(own.data, size)


def ranges(starts, stops, sources=None):
    return framing.as_ranges([bytes(40)], sources, np.array(starts), np.array(stops))


@pytest.mark.parametrize(
    "outside",
    [([-1], [20]), ([20], [41]), ([21], [20]), ([-(2**63)], [2**63 - 1]), ([0], [20], [1]), ([0], [20], [-1])],
)
def test_no_function_follows_a_range_out_of_its_buffer(outside):
    outside, counts, marks = ranges(*outside), np.zeros(1, np.int64), np.zeros(1, bool)
    for call in (
        lambda: core.gather(outside, bytearray(21)),
        lambda: core.crc32c_of_ranges(outside, counts),
        lambda: core.add_frames_to_crc(outside, 0),
        lambda: core.count_integers(outside, counts),
        lambda: core.find_lists(outside),
    ):
        with pytest.raises(ValueError):
            call()
    assert not core.unpack_integers(outside, "int64", np.zeros(21, np.int64))
    for mark in (core.mark_bad_headers, core.mark_bad_payloads):
        marks[0] = False
        mark(outside, marks)
        assert marks[0]
    with pytest.raises(BadRecord, match="header is damaged"):
        BatchDecoder({}).decode(*outside, {}, check=False)


def test_an_output_of_the_wrong_size_or_dtype_is_refused():
    inside = ranges([0], [20])
    for out in (bytearray(19), bytearray(21)):
        with pytest.raises(ValueError, match="do not fit"):
            core.gather(inside, out)
        assert not core.unpack_integers(inside, "uint8", out)
    for out, cause in ((np.zeros(2, np.int64), "length"), (np.zeros(1, np.int32), "dtype")):
        with pytest.raises(ValueError, match=cause):
            core.count_integers(inside, out)
    with pytest.raises(BufferError):
        core.gather(inside, bytes(20))


@pytest.mark.parametrize("dtype", ["bool", *dtypes.INTEGERS, *dtypes.FLOATS])
@pytest.mark.parametrize("count", [1, 7, 129, 1000])
def test_moments_are_those_of_the_finite_values(dtype, count):
    values = np.random.default_rng(count).normal(60, 30, 3 * count).clip(0, 127)
    if dtype in dtypes.FLOATS and count > 1:
        values[[0, 6, 9]] = np.nan, -np.inf, 1e-7
    values = values.astype(dtypes.numpy_dtype(dtype))[::3]
    wide = values.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    mean = math.fsum(finite) / len(finite)
    *exact, found_mean, m2 = core.measure_moments(values, dtype)
    assert exact == [len(finite), np.isnan(wide).sum(), finite.min(), finite.max()]
    assert (found_mean, m2) == pytest.approx((mean, math.fsum((finite - mean) ** 2)), rel=1e-13)


def test_the_bounds_of_64_bit_integers_are_exact_and_a_missing_time_is_left_out():
    assert core.measure_moments(np.array([2**64 - 1, 3], np.uint64), "uint64")[2:4] == (3, 2**64 - 1)
    assert core.measure_moments(np.array(["NaT", -5, 2**62 + 1], "m8[s]"), "time")[:4] == (2, 0, -5, 2**62 + 1)


@given(st.lists(st.tuples(st.sampled_from([0, 1, 4096, 4097]), st.integers(0, 50)), max_size=9), st.integers(0, 20_000))
@example([(1, 20)] * 700, 14_000)
def test_ranges_of_a_file_are_read_up_to_the_first_that_is_not_there(gaps_and_sizes, length):
    data = np.random.default_rng(length).bytes(length)
    edges = np.cumsum(np.array(gaps_and_sizes, np.int64).reshape(-1))
    starts, stops = edges[::2].copy(), edges[1::2].copy()
    parts = [data[start:stop] for start, stop in zip(starts, stops, strict=True)]
    count = next((n for n, part in enumerate(parts) if len(part) < gaps_and_sizes[n][1]), len(parts))
    out = bytearray(int((stops - starts).sum()))
    with open("file", "w+b", buffering=0) as file:
        file.write(data)
        assert core.read_ranges(file.fileno(), starts, stops, out) == count
        assert out.startswith(b"".join(parts[:count]))
        assert core.read_ranges(file.fileno(), starts, stops + 1, bytearray()) == 0
