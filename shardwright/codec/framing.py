"""TFRecord framing. A file is records back to back, and each is:

    8 bytes    the payload's length
    4 bytes    the checksum of that length
    the payload
    4 bytes    the checksum of the payload

Only a record's length tells where the next one starts. So a damaged payload loses one record, but after a damaged
header the file cannot be followed without an index.
"""

import functools
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from crc32c import crc32c

from shardwright import limits
from shardwright.blocks.columns import words
from shardwright.codec.compression import COMPRESSIONS as COMPRESSIONS
from shardwright.codec.compression import STREAM_ERRORS, StreamCutOff, compression_of, inflated
from shardwright.codec.rope import Rope
from shardwright.errors import DataError, size_text
from shardwright.schema.dtypes import Array

_LENGTH = struct.Struct("<Q")
_HEADER = struct.Struct("<QI")
HEADER, FOOTER = _HEADER.size, 4
OVERHEAD = HEADER + FOOTER

BAD_CHECKSUM = "the record fails its checksum"
BAD_PLACE = "the record's header is damaged, or the shard is cut off or does not match its index"
_MASK_DELTA = 0xA282EAD8


class Damage(DataError):
    """A file of records cannot be followed past some point.

    Attributes:
        record, offset: The number of the first record that is lost, and its byte in the uncompressed file.
    """

    def __init__(self, cause: str, record: int = 0, offset: int = 0) -> None:
        super().__init__(cause)
        self.record, self.offset = record, offset


class CutOff(Damage):
    """The file ends too early."""


def _masked(crc: Any) -> Any:
    """A CRC-32C as TFRecords store it: rotated right by 15 bits, plus a constant. For a number or a uint32 array."""
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1 << 14)
def _length_check(length: int) -> int:
    return int(_masked(crc32c(_LENGTH.pack(length))))


def _length_checks(lengths: Array) -> Array:
    distinct, inverse = np.unique(lengths, return_inverse=True)
    return np.array([_length_check(length) for length in distinct.tolist()], np.uint32)[inverse]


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

    def offset(self, row: int) -> int:
        """The byte of the uncompressed file at which a row starts."""
        return self.base + int(self.offsets[row])

    def between(self, start: int, stop: int) -> "Frames":
        """The rows from `start` up to `stop`, without a copy."""
        return Frames(self.data, self.offsets[start : stop + 1], self.first + start, self.base)

    @property
    def checks(self) -> Array:
        """The stored checksum of each payload."""
        stored: Array = words(self.data, "<u4")[self.offsets[1:] - FOOTER]
        return stored

    def damaged(self) -> Array:
        """The rows whose payload fails its checksum."""
        return np.flatnonzero(_payload_checks(self.data, self.offsets) != self.checks)

    def up_to_bad_header(self) -> "Frames":
        """The rows before the first whose header is not the one that its offsets call for."""
        starts, lengths = self.offsets[:-1], np.diff(self.offsets) - OVERHEAD
        is_wrong = words(self.data, "<i8")[starts] != lengths
        is_wrong |= words(self.data, "<u4")[starts + _LENGTH.size] != _length_checks(lengths)
        if is_wrong.any():
            return self.between(0, int(is_wrong.argmax()))
        return self


def frame(payloads: Rope) -> Frames:
    """Each string as a record."""
    count = payloads.count
    if isinstance(payloads.lengths, int):
        head = Rope.constant(count, _HEADER.pack(payloads.lengths, _length_check(payloads.lengths)))
    else:
        headers = np.empty(count, [("length", "<u8"), ("check", "<u4")])
        headers["length"], headers["check"] = payloads.lengths, _length_checks(payloads.lengths)
        head = Rope.matrix(headers.view(np.uint8).reshape(count, HEADER))
    data, offsets = Rope.concat([head, payloads, Rope.constant(count, bytes(FOOTER))]).joined()
    if not data.flags.writeable:
        data = data.copy()
    words(data, "<u4")[offsets[1:] - FOOTER] = _payload_checks(data, offsets)
    return Frames(data[: offsets[-1]], offsets)


def unframe(framed: bytes) -> memoryview:
    """The payload of one framed record, checked."""
    length = len(framed) - OVERHEAD
    if length < 0 or framed[:HEADER] != _HEADER.pack(length, _length_check(length)):
        raise DataError(BAD_PLACE)
    payload = memoryview(framed)[HEADER:-FOOTER]
    if _masked(crc32c(payload)) != int.from_bytes(framed[-FOOTER:], "little"):
        raise DataError(BAD_CHECKSUM)
    return payload


def _is_header(data: bytes) -> bool:
    if len(data) < HEADER:
        return False
    length, check = _HEADER.unpack_from(data)
    return bool(check == _length_check(length))


def sniff(head: bytes) -> str | None:
    """The compression of a file that starts with `head`; None if it is no TFRecord file."""
    if not head or _is_header(head):
        return "none"
    return compression_of(head)


def scan(file: BinaryIO, compression: str, features: int = 1) -> Iterator[Frames]:
    """The records of a file, some megabytes at a time, or `Damage`. Headers are checked; payloads are not yet."""
    first = base = 0  # The number and the byte of the first record that is not given yet.
    pending = io.BytesIO()  # What has been read from that byte on. It grows in place, and gives its value uncopied.
    held = needed = 0
    try:
        for data in inflated(file, compression, features):
            if held:
                pending.write(data)
            else:
                pending = _holding(data)
            held += len(data)
            if held < needed:
                continue
            buffer = pending.getvalue()
            frames = Frames(np.frombuffer(buffer, np.uint8), _follow_lengths(buffer), first, base).up_to_bad_header()
            if len(frames):
                yield frames
            end = int(frames.offsets[-1])
            first, base = first + len(frames), base + end
            rest = buffer[end:]
            del buffer, frames  # A large record must be gone before the next one is read.
            pending, held, needed = _holding(rest), len(rest), _bytes_needed(rest, first, base)
    except StreamCutOff as error:
        raise CutOff(f"the {compression} stream is damaged ({error})", first, base) from error
    except STREAM_ERRORS as error:
        raise Damage(f"the {compression} stream is damaged ({error})", first, base) from error
    if held:
        raise CutOff("the file is cut off inside a record", first, base)


def _holding(data: bytes) -> io.BytesIO:
    stream = io.BytesIO(data)
    stream.seek(0, io.SEEK_END)
    return stream


def _follow_lengths(buffer: bytes) -> Array:
    """The offsets of the whole records at the start of `buffer`, if their lengths are to be believed."""
    offsets, position = [0], 0
    size, unpack = len(buffer), _LENGTH.unpack_from
    while position + OVERHEAD <= size:
        position += unpack(buffer, position)[0] + OVERHEAD
        if position > size:
            break
        offsets.append(position)
    return np.array(offsets, np.int64)


def _bytes_needed(rest: bytes, record: int, offset: int) -> int:
    """How many bytes it takes to go on with the record that `rest` begins."""
    if len(rest) < HEADER:
        return HEADER
    if not _is_header(rest):
        raise Damage("the record's header is damaged", record, offset)
    length: int = _LENGTH.unpack_from(rest)[0]
    if length > limits.RECORD_BYTES:
        raise Damage(f"the record is over the limit of {size_text(limits.RECORD_BYTES)}", record, offset)
    return length + OVERHEAD
