"""Byte strings for a whole block of records at once, built from columns of segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import binary_array, binary_parts, offsets_of
from shardwright.format.dtypes import Array

# Wider matrices go to the join as they are, which saves a copy.
_MERGED_WIDTH = 256


@dataclass(frozen=True)
class Rope:
    """A byte string for each of `count` records.

    A segment is `bytes` (the same for all), a uint8 matrix (a row each) or Arrow strings (one each).
    `lengths` is a number where all the strings are equally long.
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
        lengths = np.diff(offsets)
        if len(lengths) and (lengths == lengths[0]).all():
            return cls.matrix(data[offsets[0] : offsets[-1]].reshape(len(lengths), int(lengths[0])))
        return cls(len(lengths), (binary_array(data, offsets),), lengths)

    @classmethod
    def concat(cls, ropes: Sequence["Rope"]) -> "Rope":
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
            return self._filled(self.segments).reshape(-1), np.arange(self.count + 1) * self.lengths
        parts = []
        for narrow, group in groupby(self.segments, _is_narrow):
            for segment in [self._filled(list(group))] if narrow else group:
                if isinstance(segment, np.ndarray):
                    segment = binary_array(segment.reshape(-1), np.arange(self.count + 1) * segment.shape[1])
                parts.append(segment)
        return binary_parts(pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary())))

    def _filled(self, segments: Sequence[Any]) -> Array:
        if len(segments) == 1 and isinstance(segments[0], np.ndarray):
            return np.ascontiguousarray(segments[0])
        widths = [len(s) if isinstance(s, bytes) else s.shape[1] for s in segments]
        rows = np.empty((self.count, sum(widths)), np.uint8)
        start = 0
        for narrow, group in groupby(zip(segments, widths, strict=True), lambda pair: _is_narrow(pair[0])):
            members = list(group)
            if narrow:  # One wide copy of a template is faster than many narrow ones.
                template = b"".join(s if isinstance(s, bytes) else bytes(width) for s, width in members)
                rows[:, start : start + len(template)] = np.frombuffer(template, np.uint8)
            for segment, width in members:
                if width and not isinstance(segment, bytes):
                    cell = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
                    rows[:, start : start + width].view(cell)[:] = segment.view(cell)
                start += width
        return rows


def _is_narrow(segment: Any) -> bool:
    return isinstance(segment, bytes) or (isinstance(segment, np.ndarray) and segment.shape[1] <= _MERGED_WIDTH)


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def varints(numbers: Array) -> Rope:
    """The shortest protobuf varint of each int64."""
    values: Array = numbers.view(np.uint64)
    top = int(values.max(initial=0))
    if top < 0x80:
        return Rope.matrix(values.astype(np.uint8)[:, None])
    width = len(varint(top))
    if top < 1 << 32:
        values = values.astype(np.uint32)
    groups = np.empty((len(values), width), np.uint8)
    lengths = np.ones(len(values), np.uint8)
    for index in range(width):
        rest = values >> 7
        more = (rest != 0).view(np.uint8)
        groups[:, index] = values.astype(np.uint8) & 0x7F | more * np.uint8(0x80)
        lengths += more
        values = rest
    if lengths.min() == width:
        return Rope.matrix(groups)
    used = groups != 0  # The only zero byte of a shortest varint is the number 0 itself.
    used[:, 0] = True
    sizes = lengths.astype(np.int64)
    return Rope(len(sizes), (binary_array(np.compress(used.ravel(), groups), offsets_of(sizes)),), sizes)
