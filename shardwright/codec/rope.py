"""Byte strings for a whole block of records at once.

Think of a table with a row for each record. A record's string is its row, read from left to right, and a segment is
one column of the table:

    the same bytes    a uint8 matrix    Arrow strings
    0a 03 61 67 65    12 04             1f
    0a 03 61 67 65    12 05             e8 07

To put a tag and a size before every string, or one feature behind another, only adds segments, and the lengths are
known without looking at a byte. So the encoder nests protobuf's messages from the inside out at almost no cost, and
the bytes are copied when the rope is `joined`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import binary_array, binary_parts, offsets_of
from shardwright.codec.varints import BITS, DIGIT, MORE, varint
from shardwright.schema.dtypes import Array

# Narrow neighbours are merged before Arrow's join. Wider matrices go to it as they are, which saves a copy.
_MERGED_WIDTH = 256
_INTEGER_WIDTHS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Rope:
    """A byte string for each of `count` records.

    Attributes:
        segments: Each is `bytes` (the same for all), a uint8 matrix (a row each) or Arrow strings (one each).
        lengths: The length of each string, or one `int` if no segment is of Arrow strings.
    """

    count: int
    segments: tuple[Any, ...]
    lengths: Any

    @classmethod
    def constant(cls, count: int, data: bytes) -> "Rope":
        return cls(count, (data,), len(data))

    @classmethod
    def matrix(cls, rows: Array) -> "Rope":
        return cls(len(rows), (rows,), rows.shape[1])

    @classmethod
    def ragged(cls, data: Array, offsets: Array) -> "Rope":
        """The strings of `data` between neighbouring `offsets`."""
        lengths = np.diff(offsets)
        if len(lengths) and (lengths == lengths[0]).all():
            return cls.matrix(data[offsets[0] : offsets[-1]].reshape(len(lengths), int(lengths[0])))
        return cls(len(lengths), (binary_array(data, offsets),), lengths)

    @classmethod
    def concat(cls, ropes: Sequence["Rope"]) -> "Rope":
        """For each record, its strings of all the ropes, one behind another."""
        segments = tuple(segment for rope in ropes for segment in rope.segments)
        return cls(ropes[0].count, segments, sum(rope.lengths for rope in ropes))

    def field(self, tag: int) -> "Rope":
        """Each string as a length-prefixed protobuf field."""
        if isinstance(self.lengths, int):
            return Rope.concat([Rope.constant(self.count, bytes([tag]) + varint(self.lengths)), self])
        return Rope.concat([Rope.constant(self.count, bytes([tag])), varints(self.lengths), self])

    def regrouped(self, sizes: Array) -> "Rope":
        """Fewer or more strings, each the join of the next `sizes[i]` of these."""
        data, offsets = self.joined()
        return Rope.ragged(data, offsets[offsets_of(sizes)])

    def joined(self) -> tuple[Array, Array]:
        """All the strings in one buffer, and their offsets."""
        if not self.count:
            return np.zeros(0, np.uint8), np.zeros(1, np.int64)
        if len(self.segments) == 1 and isinstance(self.segments[0], pa.Array):
            return binary_parts(self.segments[0])
        if isinstance(self.lengths, int):
            return _merged(self.segments, self.count).reshape(-1), np.arange(self.count + 1) * self.lengths
        columns = []
        for is_narrow, neighbours in groupby(self.segments, _is_narrow):
            if is_narrow:
                columns.append(_as_strings(_merged(list(neighbours), self.count)))
            else:
                columns.extend(map(_as_strings, neighbours))
        no_separator = pa.scalar(b"", pa.large_binary())
        return binary_parts(pc.binary_join_element_wise(*columns, no_separator))


def _is_narrow(segment: Any) -> bool:
    return isinstance(segment, bytes) or (isinstance(segment, np.ndarray) and segment.shape[1] <= _MERGED_WIDTH)


def _width(segment: bytes | Array) -> int:
    if isinstance(segment, bytes):
        return len(segment)
    return int(segment.shape[1])


def _as_strings(segment: Any) -> pa.Array:
    if isinstance(segment, np.ndarray):
        return binary_array(segment.reshape(-1), np.arange(len(segment) + 1) * segment.shape[1])
    return segment


def _merged(segments: Sequence[bytes | Array], count: int) -> Array:
    """Constants and matrices, side by side, as one matrix."""
    if len(segments) == 1 and isinstance(segments[0], np.ndarray):
        return np.ascontiguousarray(segments[0])
    rows = np.empty((count, sum(map(_width, segments))), np.uint8)
    start = 0
    for is_narrow, group in groupby(segments, _is_narrow):
        neighbours = list(group)
        if is_narrow:  # One wide copy of all the constants is faster than many narrow ones.
            template = _template(neighbours)
            rows[:, start : start + len(template)] = template
        for segment in neighbours:
            width = _width(segment)
            if width and not isinstance(segment, bytes):
                _copy_rows(segment, rows[:, start : start + width])
            start += width
    return rows


def _template(segments: Sequence[bytes | Array]) -> Array:
    """One row of these segments, with zeros in the place of each matrix."""
    parts = [segment if isinstance(segment, bytes) else bytes(segment.shape[1]) for segment in segments]
    return np.frombuffer(b"".join(parts), np.uint8)


def _copy_rows(source: Array, target: Array) -> None:
    """NumPy copies faster if it sees each row as one element, and fastest if that is an integer."""
    width = source.shape[1]
    element = f"u{width}" if width in _INTEGER_WIDTHS else f"V{width}"
    target.view(element)[:] = source.view(element)


def varints(numbers: Array) -> Rope:
    """The shortest protobuf varint of each int64."""
    values: Array = numbers.view(np.uint64)
    largest = int(values.max(initial=0))
    if largest < MORE:
        return Rope.matrix(values.astype(np.uint8)[:, None])
    if largest <= np.iinfo(np.uint32).max:
        values = values.astype(np.uint32)
    # Every number gets a row as wide as the longest varint, with zeros behind its own bytes.
    width = len(varint(largest))
    rows = np.empty((len(values), width), np.uint8)
    lengths = np.ones(len(values), np.uint8)
    for index in range(width):
        rest = values >> BITS
        further_bytes = (rest != 0).view(np.uint8)  # 1 where another byte follows, and 0 elsewhere.
        rows[:, index] = values.astype(np.uint8) & DIGIT | further_bytes * np.uint8(MORE)
        lengths += further_bytes
        values = rest
    if lengths.min() == width:
        return Rope.matrix(rows)
    is_used = rows != 0  # The only zero byte of a shortest varint is the number 0 itself.
    is_used[:, 0] = True
    sizes = lengths.astype(np.int64)
    return Rope(len(sizes), (binary_array(np.compress(is_used.ravel(), rows), offsets_of(sizes)),), sizes)
