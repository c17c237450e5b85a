"""TFRecord framing: a length, its checksum, the payload and its checksum."""

import functools
import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from crc32c import crc32c

from shardwright import limits
from shardwright.blocks.columns import words
from shardwright.errors import DataError, size_text
from shardwright.format.dtypes import Array
from shardwright.format.wire.rope import Rope

HEADER, FOOTER = 12, 4
OVERHEAD = HEADER + FOOTER
COMPRESSIONS = ("none", "gzip", "zlib")
_READ_BYTES = 4 << 20  # Small enough that the arrays which describe a block stay in the cache.
_LENGTH = struct.Struct("<Q")
_STREAM_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)


class Damage(DataError):
    """A file of records cannot be followed past some point."""

    def __init__(self, cause: str, record: int = 0, offset: int = 0) -> None:
        super().__init__(cause)
        self.record, self.offset = record, offset


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _length_checks(lengths: Array) -> Array:
    distinct, inverse = np.unique(lengths, return_inverse=True)
    return np.array([_length_check(length) for length in distinct.tolist()], np.uint32)[inverse]


@functools.lru_cache(maxsize=1 << 14)
def _length_check(length: int) -> int:
    return int(_masked(crc32c(_LENGTH.pack(length))))


def _payload_checks(data: Array, offsets: Array) -> Array:
    view = data.data
    spans = zip((offsets[:-1] + HEADER).tolist(), (offsets[1:] - FOOTER).tolist(), strict=True)
    checks: Array = _masked(np.array([crc32c(view[start:stop]) for start, stop in spans], np.uint32))
    return checks


@dataclass(frozen=True)
class Frames:
    """Whole framed records, back to back.

    Attributes:
        offsets: Where each starts in `data`, and where the last ends.
        first, base: The number of the first record in its file, and the byte at which `data` starts.
    """

    data: Array
    offsets: Array
    first: int = 0
    base: int = 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def payload(self, row: int) -> memoryview:
        return self.data.data[self.offsets[row] + HEADER : self.offsets[row + 1] - FOOTER]

    @property
    def checks(self) -> Array:
        """The stored checksum of each payload."""
        stored: Array = words(self.data, "<u4")[self.offsets[1:] - FOOTER]
        return stored

    def damaged(self) -> Array:
        """The rows whose payload fails its checksum."""
        return np.flatnonzero(_payload_checks(self.data, self.offsets) != self.checks)


def frame(payloads: Rope) -> Frames:
    count = payloads.count
    if isinstance(payloads.lengths, int):
        head = Rope.constant(count, struct.pack("<QI", payloads.lengths, _length_check(payloads.lengths)))
    else:
        headers = np.empty(count, [("length", "<u8"), ("check", "<u4")])
        headers["length"], headers["check"] = payloads.lengths, _length_checks(payloads.lengths)
        head = Rope.matrix(headers.view(np.uint8).reshape(count, HEADER))
    data, offsets = Rope.concat([head, payloads, Rope.constant(count, bytes(FOOTER))]).joined()
    data = data if data.flags.writeable else data.copy()
    words(data, "<u4")[offsets[1:] - FOOTER] = _payload_checks(data, offsets)
    return Frames(data[: offsets[-1]], offsets)


def unframe(framed: bytes) -> memoryview:
    """The payload of one framed record, checked."""
    length = len(framed) - OVERHEAD
    if length < 0 or framed[:HEADER] != struct.pack("<QI", length, _length_check(length)):
        raise DataError("the record's header is damaged, or the shard is cut off or does not match its index")
    payload = memoryview(framed)[HEADER:-FOOTER]
    if _masked(crc32c(payload)) != int.from_bytes(framed[-FOOTER:], "little"):
        raise DataError("the record fails its checksum")
    return payload


def _is_header(data: bytes) -> bool:
    return len(data) >= HEADER and _masked(crc32c(data[:8])) == int.from_bytes(data[8:HEADER], "little")


def sniff(head: bytes) -> str | None:
    """The compression of a file that starts with `head`; None if it is no TFRecord file."""
    if not head or _is_header(head):
        return "none"
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    return "zlib" if head[0] & 0x0F == 8 and int.from_bytes(head[:2], "big") % 31 == 0 else None


class _Inflater(io.RawIOBase):
    """A zlib stream, inflated no further than is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            pending = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if data := self._inflater.decompress(pending, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not pending:
                raise EOFError("the compressed stream is cut off")
        return 0


def _chunks(file: BinaryIO, compression: str) -> Iterator[bytes]:
    """The inflated file. What precedes a fault in the compressed stream is given before the error."""
    if compression == "none":
        yield from iter(lambda: file.read(_READ_BYTES), b"")
        return
    stream = gzip.GzipFile(fileobj=file) if compression == "gzip" else io.BufferedReader(_Inflater(file))
    held = bytearray()
    try:
        while part := stream.read1(1 << 18):
            held += part
            if len(held) >= _READ_BYTES:
                yield bytes(held)
                held.clear()
    except _STREAM_ERRORS:
        yield bytes(held)
        raise
    yield bytes(held)


def scan(file: BinaryIO, compression: str) -> Iterator[Frames]:
    """The records of a file, some megabytes at a time. Headers are checked; payloads are not yet."""
    first = base = held = needed = 0
    parts: list[bytes] = []
    try:
        for chunk in _chunks(file, compression):
            parts.append(chunk)
            held += len(chunk)
            if held < needed:
                continue
            buffer = b"".join(parts)
            data = np.frombuffer(buffer, np.uint8)
            offsets = _walk(buffer, data)
            end = int(offsets[-1])
            if end:
                yield Frames(data, offsets, first, base)
            first, base, held = first + len(offsets) - 1, base + end, held - end
            parts = [buffer[end:]] if held else []
            needed = _next_size(parts[0], first, base) if held >= HEADER else HEADER
    except _STREAM_ERRORS as error:
        raise Damage(f"the {compression} stream is damaged ({error})", first, base) from error
    if held:
        raise Damage("the file is cut off inside a record", first, base)


def _walk(buffer: bytes, data: Array) -> Array:
    """The offsets of the whole records with a sound header at the start of `buffer`."""
    found, position, size, unpack = [0], 0, len(buffer), _LENGTH.unpack_from
    while position + OVERHEAD <= size and (position := position + unpack(buffer, position)[0] + OVERHEAD) <= size:
        found.append(position)
    offsets = np.array(found, np.int64)
    wrong = np.flatnonzero(_length_checks(np.diff(offsets) - OVERHEAD) != words(data, "<u4")[offsets[:-1] + 8])
    return offsets[: wrong[0] + 1] if len(wrong) else offsets


def _next_size(rest: bytes, record: int, offset: int) -> int:
    if not _is_header(rest[:HEADER]):
        raise Damage("the record's header is damaged", record, offset)
    length: int = _LENGTH.unpack_from(rest)[0]
    if length > limits.RECORD_BYTES:
        raise Damage(f"the record is over the limit of {size_text(limits.RECORD_BYTES)}", record, offset)
    return length + OVERHEAD
