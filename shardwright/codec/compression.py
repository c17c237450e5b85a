"""The compressions of a file of records. Each packs the whole file as one stream, which is read from its start."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from shardwright.blocks.columns import block_bytes

COMPRESSIONS = ("none", "gzip", "zlib")
STREAM_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
READ_BYTES = 4 << 20  # Small enough that the arrays which describe a block stay in the cache.

_PACKED_BYTES = 1 << 16
_INFLATED_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
# A zlib stream has no magic number. Its first byte ends in the method, and its first two are a multiple of 31.
_METHOD_BITS, _DEFLATE, _ZLIB_DIVISOR = 0x0F, 8, 31


class StreamCutOff(EOFError):
    """A zlib stream stops before its end."""


def compression_of(head: bytes) -> str | None:
    """Whether a file that starts with `head`, which is not empty, looks like "gzip" or "zlib"."""
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    if head[0] & _METHOD_BITS == _DEFLATE and int.from_bytes(head[:2], "big") % _ZLIB_DIVISOR == 0:
        return "zlib"
    return None


class _Inflater(io.RawIOBase):
    """A zlib stream, inflated no further than is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            pending = self._inflater.unconsumed_tail or self._file.read(_PACKED_BYTES)
            if data := self._inflater.decompress(pending, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not pending:
                raise StreamCutOff("the compressed stream is cut off")
        return 0


def inflated(file: BinaryIO, compression: str, features: int = 1) -> Iterator[bytes]:
    """The file's plain bytes, some megabytes at a time. What precedes damage is given before the error."""
    size = block_bytes(features, READ_BYTES)
    if compression == "none":
        while data := file.read(size):
            yield data
        return
    stream = gzip.GzipFile(fileobj=file) if compression == "gzip" else io.BufferedReader(_Inflater(file))
    held = bytearray()
    try:
        while data := stream.read1(_INFLATED_BYTES):
            held += data
            if len(held) >= size:
                yield bytes(held)
                held.clear()
    except STREAM_ERRORS:
        yield bytes(held)
        raise
    yield bytes(held)
