"""TFRecord framing. A file is records back to back, and each is:

    8 bytes    the payload's length
    4 bytes    the checksum of that length
    the payload
    4 bytes    the checksum of the payload

Only a record's length tells where the next one starts. So a damaged payload loses one record, but after a damaged
header the file cannot be followed without an index.

A compression packs the whole file as one stream, which is read from its start.
"""

import gzip
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shardwright import limits
from shardwright.codec import core
from shardwright.codec.memory import Recycler
from shardwright.errors import DataError, size_text
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array

COMPRESSIONS = ("none", "gzip", "zlib")
READ_BYTES = 4 << 20  # Small enough that a block and the arrays which describe it stay in the cache.

_LENGTH = struct.Struct("<Q")
HEADER, FOOTER = 12, 4
OVERHEAD = HEADER + FOOTER
_MASK_DELTA = 0xA282EAD8

BAD_CHECKSUM = "the record fails its checksum"
BAD_PLACE = "the record's header is damaged, or the shard is cut off or does not match its index"

_STREAM_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_PACKED_BYTES = 1 << 16
_INFLATED_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
# A zlib stream has no magic number. Its first byte ends in the method, and its first two are a multiple of 31.
_METHOD_BITS, _DEFLATE, _ZLIB_DIVISOR = 0x0F, 8, 31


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


def as_ranges(buffers: Sequence[Any], sources: Array | None, starts: Array, stops: Array) -> Any:
    """As the core takes them. Range i is `buffers[sources[i]][starts[i]:stops[i]]`, or of the first with None."""
    if sources is not None:
        sources = np.ascontiguousarray(sources, np.int64)
    return tuple(buffers), sources, np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(stops, np.int64)


def name_dtype(dtype: str) -> str:
    """A schema's dtype as the core takes it."""
    return "time" if dtype[-1] == "]" and dtypes.is_time(dtype) else dtype


def allocate(sizes: Array, memory: Recycler | None) -> tuple[Array, Array]:
    """Bytes for ranges of these sizes, and their offsets."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return memory.take(int(offsets[-1])) if memory else np.empty(offsets[-1], np.uint8), offsets


def gather(
    buffers: Sequence[Any], sources: Array | None, starts: Array, stops: Array, memory: Recycler | None = None
) -> tuple[Array, Array]:
    """Some ranges (see `as_ranges`) copied back to back, and their offsets."""
    data, offsets = allocate(stops - starts, memory)
    core.gather(as_ranges(buffers, sources, starts, stops), data)
    return data, offsets


def checksum_ranges(data: Array, starts: Array, stops: Array) -> Array:
    """The CRC-32C of each of some ranges, as uint64."""
    crcs = np.empty(len(starts), np.uint64)
    core.crc32c_of_ranges(as_ranges([data], None, starts, stops), crcs)
    return crcs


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

    def take(self, rows: Array, memory: Recycler | None = None) -> "Frames":
        """A copy of the records at `rows`, in that order."""
        return Frames(*gather([self.data], None, self.offsets[:-1][rows], self.offsets[1:][rows], memory))

    @property
    def checks(self) -> Array:
        """The stored checksum of each payload."""
        return gather([self.data], None, self.offsets[1:] - FOOTER, self.offsets[1:])[0].view("<u4")

    def damaged(self) -> Array:
        """The rows whose payload fails its checksum."""
        is_bad = np.empty(len(self), bool)
        core.mark_bad_payloads(as_ranges([self.data], None, self.offsets[:-1], self.offsets[1:]), is_bad)
        return np.flatnonzero(is_bad)

    def add_to_crc(self, crc: int) -> int:
        """The CRC-32C of a file up to the end of these records, given that up to their start.

        It comes from their stored checksums, with no pass over their bytes. So none of them may be `damaged`.
        """
        return core.add_frames_to_crc(as_ranges([self.data], None, self.offsets[:-1], self.offsets[1:]), crc)

    def up_to_bad_header(self) -> "Frames":
        """The rows before the first whose header is not the one that its offsets call for."""
        is_bad = np.empty(len(self), bool)
        core.mark_bad_headers(as_ranges([self.data], None, self.offsets[:-1], self.offsets[1:]), is_bad)
        return self.between(0, int(is_bad.argmax())) if is_bad.any() else self


def _checksum(data: bytes | memoryview) -> bytes:
    """A CRC-32C as TFRecords store it: rotated right by 15 bits, plus a constant."""
    crc = core.crc32c(data)
    return (((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF).to_bytes(FOOTER, "little")


def _make_header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksum(packed)


def _is_header(data: bytes) -> bool:
    return len(data) >= HEADER and data[:HEADER] == _make_header(_LENGTH.unpack_from(data)[0])


def frame_payloads(payloads: Sequence[bytes]) -> Frames:
    """Each of any strings as a record."""
    data = bytearray().join(part for own in payloads for part in (_make_header(len(own)), own, _checksum(own)))
    return Frames(np.frombuffer(data, np.uint8), np.cumsum([0, *(len(own) + OVERHEAD for own in payloads)]))


def unframe(framed: bytes) -> memoryview:
    """The payload of one framed record, checked."""
    if len(framed) < OVERHEAD or framed[:HEADER] != _make_header(len(framed) - OVERHEAD):
        raise DataError(BAD_PLACE)
    payload = memoryview(framed)[HEADER:-FOOTER]
    if _checksum(payload) != framed[-FOOTER:]:
        raise DataError(BAD_CHECKSUM)
    return payload


def sniff(head: bytes) -> str | None:
    """The compression of a file that starts with `head`; None if it is no TFRecord file."""
    if not head or _is_header(head):
        return "none"
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    if head[0] & _METHOD_BITS == _DEFLATE and int.from_bytes(head[:2], "big") % _ZLIB_DIVISOR == 0:
        return "zlib"
    return None


def scan(file: BinaryIO, compression: str, *, read_bytes: int | None = None) -> Iterator[Frames]:
    """The records of a file, about `read_bytes` at a time, or `Damage`. Headers are checked; payloads are not yet.

    All records before any damage are given first.
    """
    stream, memory = _open_stream(file, compression), Recycler()
    usual = size = read_bytes or READ_BYTES
    first = base = 0  # The number and the byte of the first record that is not given yet.
    rest = b""  # What has been read from that byte on.
    while True:
        data = memory.take(size)
        data.data[: len(rest)] = rest
        filled, error = _fill(stream, data.data, len(rest))
        frames = Frames(data[:filled], np.frombuffer(core.find_frames(data[:filled]), np.int64), first, base)
        if len(frames):
            yield frames
        end = int(frames.offsets[-1])
        first, base, rest = first + len(frames), base + end, data[end:filled].tobytes()
        del data, frames  # A large record must be gone before the next one is read.
        needed = _count_needed(rest, first, base)
        if error:
            kind = CutOff if isinstance(error, _StreamCutOff) else Damage
            raise kind(f"the {compression} stream is damaged ({error})", first, base) from error
        if filled < size:
            break
        # Records mostly have one size. Then a read ends with a header, and little is left to copy.
        size = max(1, usual // needed) * needed + HEADER
    if rest:
        raise CutOff("the file is cut off inside a record", first, base)


def _count_needed(rest: bytes, record: int, offset: int) -> int:
    """How many bytes it takes to go on with the record that `rest` begins."""
    if len(rest) < HEADER:
        return HEADER
    if not _is_header(rest):
        raise Damage("the record's header is damaged", record, offset)
    length: int = _LENGTH.unpack_from(rest)[0]
    if length > limits.RECORD_BYTES:
        raise Damage(f"the record is over the limit of {size_text(limits.RECORD_BYTES)}", record, offset)
    return length + OVERHEAD


def _fill(stream: Any, buffer: memoryview, filled: int) -> tuple[int, Exception | None]:
    """Read on into a buffer, to its end or the stream's. Gives how much it then has, and any damage that came next."""
    try:
        while filled < len(buffer) and (size := stream.readinto(buffer[filled:])):
            filled += size
    except _STREAM_ERRORS as error:
        return filled, error
    return filled, None


def _open_stream(file: BinaryIO, compression: str) -> Any:
    """Something whose `readinto` gives the file's plain bytes."""
    return {"gzip": _GzipStream, "zlib": _ZlibStream}[compression](file) if compression != "none" else file


class _StreamCutOff(EOFError):
    """A zlib stream stops before its end."""


class _GzipStream:
    """One step of inflating for each read, so that an error takes no earlier bytes with it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = gzip.GzipFile(fileobj=file)

    def readinto(self, buffer: memoryview) -> int:
        return self._file.readinto1(buffer[:_INFLATED_BYTES])


class _ZlibStream:
    """The same for zlib's own format."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readinto(self, buffer: memoryview) -> int:
        while not self._inflater.eof:
            pending = self._inflater.unconsumed_tail or self._file.read(_PACKED_BYTES)
            if data := self._inflater.decompress(pending, min(len(buffer), _INFLATED_BYTES)):
                buffer[: len(data)] = data
                return len(data)
            if not pending:
                raise _StreamCutOff("the compressed stream is cut off")
        return 0
