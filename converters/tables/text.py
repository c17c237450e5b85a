"""A text file of any encoding, as whole lines of UTF-8."""

import codecs
import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import IO

from shardwright import limits
from shardwright.converters.tables.doubts import Doubt, FileRemarks
from shardwright.converters.tables.files import open_bytes
from shardwright.converters.tables.sample import Sample
from shardwright.errors import DataError, Placeholder, option, size_text

WINDOWS = "cp1252"
_SAMPLE_BYTES = 1 << 20
_HELD_BYTES = 32 << 20
_LOOK_BACK_BYTES = 1 << 17
_ONE_BYTE_ENCODINGS = ("ascii", "cp125", "iso8859-")  # What the names of their codecs start with.
_FEWEST_SAMPLE_LINES, _AMPLE_LINES = 4, 1000
# Western languages have a letter with an accent here and there. Other scripts have whole words of such bytes.
_FOREIGN_WORD = re.compile(rb"[\x80-\xff]{4}")


@dataclass(frozen=True)
class Piece:
    """The lines of a file that end within these bytes. The last piece has no `stop`."""

    start: int = 0
    stop: int | None = None

    @property
    def is_first(self) -> bool:
        return self.start == 0

    @property
    def is_last(self) -> bool:
        return self.stop is None


WHOLE = Piece()


class BadCut(Exception):
    """A piece cannot be read without the rest of its file."""


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def can_be_cut(encoding: str) -> bool:
    """Whether a line can be found, and decoded, without the text before it."""
    return _is_utf8(encoding) or codecs.lookup(encoding).name.startswith(_ONE_BYTE_ENCODINGS)


def text_before(url: str, encoding: str, size: int, piece: Piece) -> tuple[bytes, bytes]:
    """Some whole lines from the last stretch before a piece, and the start of the piece's first line."""
    if piece.is_first:
        return b"", b""
    for reach in (min(_LOOK_BACK_BYTES, size), size):
        data = b"".join(_as_utf8(url, encoding, reach, Piece(piece.start - reach, piece.start)))
        if end := data.rfind(b"\n") + 1:
            return data[data.index(b"\n") + 1 : end], data[end:]
    raise BadCut


class HeldText:
    """The start of a line or a row. A long one waits in a temporary file, since it may turn out to be too long."""

    def __init__(self, start: bytes) -> None:
        self._parts, self._size = [start], len(start)
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return self._size

    def add(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        if self._size > _HELD_BYTES:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            self._file.writelines(self._parts)
            self._parts.clear()

    def take(self, end: bytes | memoryview = b"") -> bytes:
        """All of it, with `end` behind it. Nothing is held after this."""
        if self._file is None:
            whole = b"".join([*self._parts, end])
        else:
            self._file.write(end)
            self._file.seek(0)
            whole = self._file.read()
        self.close()
        return whole

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._parts, self._size, self._file = [], 0, None


def whole_lines(url: str, encoding: str, size: int, piece: Piece = WHOLE) -> Generator[bytes, None, None]:
    """The text in stretches of about `size` bytes that end where a line does. Raises UnicodeError."""
    start, is_first = text_before(url, encoding, size, piece)[1], piece.is_first
    for data in _at_line_ends(start, _as_utf8(url, encoding, size, piece), is_last=piece.is_last):
        yield _checked(data, is_first)
        is_first = False


def _at_line_ends(start: bytes, stretches: Iterator[bytes], *, is_last: bool) -> Iterator[bytes]:
    with closing(HeldText(start)) as held:
        for data in stretches:
            # A carriage return at the very end may be half of a line end.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if end:
                yield held.take(memoryview(data)[:end])
            held.add(data[end:])
            if len(held) > limits.ROW_BYTES:
                raise DataError(f"it has a line of over {size_text(limits.ROW_BYTES)}, which is the limit.")
        if held and is_last:
            yield held.take()


def _as_utf8(url: str, encoding: str, size: int, piece: Piece) -> Iterator[bytes]:
    """`size` must divide the length of a piece that is not the last."""
    decoder = None if _is_utf8(encoding) else codecs.getincrementaldecoder(encoding)()
    with open_bytes(url) as file:
        file.seek(piece.start)
        while (piece.stop is None or file.tell() < piece.stop) and (data := file.read(size)):
            yield data if decoder is None else decoder.decode(data).encode()
    if decoder is not None:
        yield decoder.decode(b"", final=True).encode()


def _checked(data: bytes, is_first: bool) -> bytes:
    if not data.isascii():
        data.decode()
    return data.removeprefix(codecs.BOM_UTF8) if is_first else data


def sample_of(url: str, encoding: str) -> Sample:
    data = b""
    with closing(whole_lines(url, encoding, _SAMPLE_BYTES // 4)) as stretches:
        for stretch in stretches:
            lines = max(data.count(b"\n"), data.count(b"\r"))
            if lines >= _AMPLE_LINES or (len(data) >= _SAMPLE_BYTES and lines >= _FEWEST_SAMPLE_LINES):
                return Sample(data.decode(), is_whole=False)
            data += stretch
    return Sample(data.decode().rstrip("\x1a"), is_whole=True)


def other_encoding(url: str, tried: str, remarks: FileRemarks, *, is_given: bool, is_lookup: bool) -> str:
    """The encoding of a file that is not valid in the one that was tried. A table to look up has no options."""
    name_it = option("text_encoding", Placeholder("NAME"))
    advice = "Save it as UTF-8." if is_lookup else f"Name its encoding with {name_it}."
    if is_given or tried != "utf-8":
        raise DataError(f"it is not valid {tried}. {advice}")
    assumed = "Read as Windows-1252, since it is not UTF-8."
    if _check_windows_lines(url, advice):
        advice = f"If its words are garbled, name the encoding with {name_it}; else pass "
        remarks.doubts.append(Doubt(assumed, f"{advice}{option('text_encoding', WINDOWS)}."))
    else:
        remarks.notes.append(assumed if is_lookup else f"{assumed} {name_it} names another encoding.")
    return WINDOWS


def _check_windows_lines(url: str, advice: str) -> bool:
    """Whether the file seems to be in another script. One with some lines of real UTF-8 is mixed or damaged."""
    first_utf8 = first_other = 0
    seems_foreign = False
    with open_bytes(url) as file:
        stretches = _at_line_ends(b"", iter(lambda: file.read(_SAMPLE_BYTES), b""), is_last=True)
        for number, line in enumerate((line for data in stretches for line in data.splitlines()), 1):
            if line.isascii():
                continue
            if _is_valid(line, "utf-8"):
                first_utf8 = first_utf8 or number
            elif _is_valid(line, WINDOWS):
                first_other = first_other or number
                seems_foreign = seems_foreign or bool(_FOREIGN_WORD.search(line))
            else:
                raise DataError(f"line {number} is neither UTF-8 nor Windows-1252. {advice}")
            if first_utf8 and first_other:
                raise DataError(
                    f"line {first_utf8} is UTF-8 and line {first_other} is not, so it may need repair. {advice}"
                )
    return seems_foreign


def _is_valid(line: bytes, encoding: str) -> bool:
    try:
        line.decode(encoding)
    except UnicodeError:
        return False
    return True
