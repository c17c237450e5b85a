"""Protobuf's varints: seven bits of a number in each byte, the lowest first.

Every byte but a number's last has its top bit set. A negative int64 is written as the uint64 with the same bits, so it
takes ten bytes.
"""

from typing import Any

import numpy as np

from shardwright.blocks.columns import SLICE_ELEMENTS, slices, words
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array

BITS = 7
MORE = 0x80  # The bit that says that another byte follows.
DIGIT = 0x7F  # The bits that belong to the number.
LONGEST = 10  # The bytes that any int64 fits in.
LONGEST_SIZE = 5  # The bytes that the size of any field fits in.

_WORD = 4  # NumPy decodes so many bytes of every number at a time.
_SIGN = 1 << 63
_UINT64 = (1 << 64) - 1
_FEW_BYTES = 200  # Up to here, a loop in Python is faster than NumPy's calls.
# Element n keeps the digits of a word's first n bytes.
_DIGITS_OF_FIRST = np.array([int.from_bytes(bytes([DIGIT] * count), "little") for count in range(_WORD + 1)], np.uint32)
# Two steps close the gaps between a word's digits. Each moves every second group down by its gap, onto its neighbour.
_CLOSING_STEPS = ((0x7F00_7F00, 1), (0x3FFF_0000, 2))
# The same for a word of eight bytes. By a varint's size: all bits of its bytes, and those that say that more follow.
_LONG_WORD = 8
_LONG_MORE = 0x8080_8080_8080_8080
_FIRST_BYTES = np.array([(1 << 8 * size) - 1 for size in range(_LONG_WORD + 1)], np.uint64)
_FLAGS_OF_SIZE = (_FIRST_BYTES >> 8) & _LONG_MORE
_LONG_CLOSING_STEPS = ((0x7F00_7F00_7F00_7F00, 1), (0x3FFF_0000_3FFF_0000, 2), (0x0FFF_FFFF_0000_0000, 4))
_TOO_LONG = f"a number has more than {LONGEST} bytes"


def varint(value: int) -> bytes:
    """The shortest varint of a number from 0 up."""
    encoded = bytearray()
    while value > DIGIT:
        encoded.append(value & DIGIT | MORE)
        value >>= BITS
    encoded.append(value)
    return bytes(encoded)


def integers(packed: bytes | memoryview) -> Array:
    """The int64 values of whole varints that stand back to back."""
    if len(packed) <= _FEW_BYTES:
        return np.array(_few_integers(packed), np.int64)
    data = np.frombuffer(b"".join([b"\0", packed, bytes(_WORD)]), np.uint8)
    ends = (data[:-_WORD] < MORE).nonzero()[0]  # The byte in front makes the first of them the first start in `packed`.
    sizes = ends[1:] - ends[:-1]
    if sizes.max() <= _WORD:  # Ids and tokens are that short, and each call that is spared counts in a look-up.
        return _digits(words(data[1:], "<u4").take(ends[:-1]), sizes).astype(np.int64)
    if sizes.max() > LONGEST:
        raise DataError(_TOO_LONG)
    return integers_at(data[1:-_WORD], ends[1:])


def _few_integers(packed: bytes | memoryview) -> list[int]:
    values = []
    value = shift = 0
    for byte in packed:
        value |= (byte & DIGIT) << shift
        shift += BITS
        if byte < MORE:
            values.append(((value & _UINT64) ^ _SIGN) - _SIGN)  # The low 64 bits, in two's complement.
            value = shift = 0
        elif shift == LONGEST * BITS:
            raise DataError(_TOO_LONG)
    return values


def integer(packed: bytes) -> int:
    """The value of one varint, or ValueError if the bytes are anything else."""
    if packed[-1] >= MORE:
        raise ValueError
    value = packed[-1]
    for byte in packed[-2::-1]:
        if byte < MORE:
            raise ValueError
        value = value << BITS | byte & DIGIT
    if value < _SIGN:
        return value
    return ((value & _UINT64) ^ _SIGN) - _SIGN


def stops_of(packed: Array) -> Array:
    """The position after each varint."""
    stops = np.flatnonzero(packed < MORE)
    stops += 1
    return stops


def integers_at(packed: Array, stops: Array) -> Array:
    """The int64 values of whole varints that stand back to back, given their `stops_of`."""
    if len(stops) == len(packed):
        return packed.astype(np.int64)
    starts = np.concatenate([[0], stops[:-1]])
    sizes = stops - starts
    # The padding lets every word of a longest varint be read at any start.
    word_at = words(np.concatenate([packed, np.zeros(LONGEST + _WORD, np.uint8)]), "<u4")
    values = _digits(word_at.take(starts), sizes).astype(np.uint64)
    for done in range(_WORD, min(LONGEST, int(sizes.max())), _WORD):
        values |= _digits(word_at[starts + done], sizes - done).astype(np.uint64) << done * BITS
    return values.view(np.int64)


def narrow_integers(packed: Array, edges: Array, dtype: np.dtype[Any]) -> tuple[Array, Array] | None:
    """The values of very many varints as `dtype`, and how many end by each of the ascending `edges`.

    Only a slice of them is ever 64 bits wide. None if one is too long, or does not fit.
    """
    values = np.empty(sum(np.count_nonzero(packed[some] < MORE) for some in slices(len(packed))), dtype)
    before = np.zeros_like(edges)
    start = done = 0
    while start < len(packed):
        stops = stops_of(packed[start : start + SLICE_ELEMENTS])
        if not len(stops) or np.diff(stops, prepend=0).max() > LONGEST:
            return None
        stop = start + int(stops[-1])
        wide, own = integers_at(packed[start:stop], stops), values[done : done + len(stops)]
        own[:] = wide.astype(dtype, copy=False)
        if (own.astype(np.int64, copy=False) != wide).any():
            return None
        ending = slice(*np.searchsorted(edges, [start, stop], side="right"))
        before[ending] = done + np.searchsorted(stops, edges[ending] - start, side="right")
        start, done = stop, done + len(stops)
    return values, before


def lone_integers(data: Array, starts: Array, sizes: Array) -> Array | None:
    """The int64 value of each span of `data`, if every one is a single varint that fits a long word."""
    if not len(starts) or sizes.min() < 1 or sizes.max() > _LONG_WORD or starts.max() + _LONG_WORD > len(data):
        return None
    word = words(data, "<u8")[starts]
    word &= _FIRST_BYTES.take(sizes)
    flags = word & _LONG_MORE
    if (flags != _FLAGS_OF_SIZE.take(sizes)).any():
        return None
    word ^= flags
    return _closed(word, _LONG_CLOSING_STEPS).view(np.int64)


def _digits(word: Array, sizes: Array) -> Array:
    """The number that the first `sizes` bytes of each word spell. This overwrites `word`."""
    word &= _DIGITS_OF_FIRST.take(sizes, mode="clip")
    return _closed(word, _CLOSING_STEPS)


def _closed(word: Array, steps: tuple[tuple[int, int], ...]) -> Array:
    for mask, gap in steps:
        moved = word & mask
        word ^= moved
        moved >>= gap
        word |= moved
    return word
