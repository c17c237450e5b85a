"""Check the tags of a MAT-file of v5 to v7 before SciPy reads it, as SciPy crashes the process on some wrong ones.

Such a file is a row of elements, each with a tag that gives its type and its size. A variable is a matrix element,
which may be compressed. It holds elements for its flags, its shape and its name, and then its values or more matrices.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from shardwright import limits

HEADER_BYTES = 128
BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}  # By the header's last bytes.
_TAG_BYTES, _READ_BYTES = 8, 1 << 16
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18})
_CELL, _CHAR, _SPARSE, _NUMBERS = 1, 4, 5, range(6, 16)
_CLASS_BITS, _COMPLEX_FLAG = 0xFF, 0x800


@dataclass(frozen=True)
class _Tag:
    """`start` is where the element's data lies, and `stop` where the next element does."""

    kind: int
    size: int
    start: int
    stop: int


class _Element:
    """The bytes of one variable, read forwards only. Those that are passed over are inflated only if need be."""

    def __init__(self, stream: BinaryIO, start: int, size: int, is_compressed: bool, order: str) -> None:
        self._stream, self._start, self._left, self.order = stream, start, size, order
        self._inflater = zlib.decompressobj() if is_compressed else None
        self._held, self._held_start = b"", 0
        stream.seek(start)

    def read(self, position: int, size: int) -> bytes:
        if self._inflater is None:
            self._stream.seek(self._start + position)
            return self._stream.read(size)
        while self._held_start + len(self._held) < position + size:
            passed = min(len(self._held), position - self._held_start)
            packed = self._inflater.unconsumed_tail
            if not packed:
                packed = self._stream.read(min(self._left, _READ_BYTES))
                self._left -= len(packed)
            more = self._inflater.decompress(packed, _READ_BYTES)
            if not more and (self._inflater.eof or not packed):
                raise ValueError("a variable ends early")
            self._held, self._held_start = self._held[passed:] + more, self._held_start + passed
        start = position - self._held_start
        return self._held[start : start + size]

    def tag(self, position: int) -> _Tag:
        kind, size = struct.unpack(f"{self.order}II", self.read(position, _TAG_BYTES))
        if kind >> 16:  # Up to four bytes of data share the tag's eight.
            return _Tag(kind & 0xFFFF, kind >> 16, position + 4, position + _TAG_BYTES)
        start = position + _TAG_BYTES
        return _Tag(kind, size, start, start + size + -size % _TAG_BYTES)

    def integers(self, tag: _Tag) -> tuple[int, ...]:
        count = min(tag.size // 4, limits.NESTING)
        return struct.unpack(f"{self.order}{count}I", self.read(tag.start, 4 * count))


def checked_sizes(stream: BinaryIO, limit: int) -> Iterator[int]:
    """The bytes of each variable before compression. A fault in any that is within `limit` raises an error."""
    stream.seek(0)
    order = BYTE_ORDERS.get(stream.read(HEADER_BYTES)[-4:])
    position, end = HEADER_BYTES, os.fstat(stream.fileno()).st_size
    while order and position < end:
        stream.seek(position)
        kind, size = struct.unpack(f"{order}II", stream.read(_TAG_BYTES))
        is_compressed = kind == _COMPRESSED
        element = _Element(stream, position + _TAG_BYTES if is_compressed else position, size, is_compressed, order)
        matrix = element.tag(0)
        if matrix.size <= limit:
            _check_matrix(element, matrix, 0)
        yield matrix.size
        position += _TAG_BYTES + size


def _check_matrix(element: _Element, matrix: _Tag, depth: int) -> None:
    if matrix.kind != _MATRIX:
        raise ValueError(f"an element has the unknown type {matrix.kind}")
    if depth > limits.NESTING:
        raise ValueError(f"cells and structs may nest {limits.NESTING} deep")
    if not matrix.size:
        return
    flags_tag = element.tag(matrix.start)
    flags = element.integers(flags_tag)[0]
    matlab_class = flags & _CLASS_BITS
    position, values = flags_tag.stop, 0
    while position < matrix.start + matrix.size:
        tag = element.tag(position)
        if tag.kind in _VALUE_TYPES:
            values += 1
        else:
            _check_matrix(element, tag, depth + 1)
        if values == 1 and matlab_class == _CELL and math.prod(element.integers(tag)) * _TAG_BYTES > matrix.size:
            raise ValueError("a cell array has fewer entries than its shape says")
        position = tag.stop
    if _value_count(flags) not in (None, values):
        raise ValueError("an array has other parts than its flags say")


def _value_count(flags: int) -> int | None:
    """How many elements follow an array's flags: its shape, its name, any indexes, and its real and imaginary parts."""
    matlab_class = flags & _CLASS_BITS
    parts = 2 if flags & _COMPLEX_FLAG else 1
    if matlab_class == _SPARSE:
        return 4 + parts
    return 2 + parts if matlab_class == _CHAR or matlab_class in _NUMBERS else None
