"""A text file of any encoding, as whole lines of UTF-8."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing

from shardwright.converters.tables.doubts import Doubt, FileRemarks
from shardwright.converters.tables.files import open_bytes
from shardwright.converters.tables.sample import Sample
from shardwright.errors import DataError, Placeholder, option, size_text

ROW_BYTES = 256 << 20
WINDOWS = "cp1252"
_SAMPLE_BYTES = 1 << 20
_FEWEST_SAMPLE_LINES, _AMPLE_LINES = 4, 1000
# Western languages have a letter with an accent here and there. Other scripts have whole words of such bytes.
_FOREIGN_WORD = re.compile(rb"[\x80-\xff]{4}")


def whole_lines(url: str, encoding: str, size: int) -> Generator[bytes, None, None]:
    """The text in stretches of about `size` bytes that end where a line does. Raises UnicodeError."""
    held: list[bytes] = []
    held_bytes = 0
    is_first = True
    for data in _as_utf8(url, encoding, size):
        # A carriage return at the very end may be half of a line end.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield _checked(b"".join([*held, memoryview(data)[:end]]), is_first)
            held, held_bytes, is_first = [], 0, False
        held.append(data[end:])
        held_bytes += len(data) - end
        if held_bytes > ROW_BYTES:
            raise DataError(f"it has a line of over {size_text(ROW_BYTES)}, which is the limit.")
    if held_bytes:
        yield _checked(b"".join(held), is_first)


def _as_utf8(url: str, encoding: str, size: int) -> Iterator[bytes]:
    with open_bytes(url) as file:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            yield from iter(lambda: file.read(size), b"")
            return
        text = io.TextIOWrapper(file, encoding, newline="")
        while stretch := text.read(size):
            yield stretch.encode()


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


def other_encoding(url: str, tried: str, is_given: bool, remarks: FileRemarks) -> str:
    """The encoding of a file that is not valid in the one that was tried."""
    name_it = option("text_encoding", Placeholder("NAME"))
    if is_given or tried != "utf-8":
        raise DataError(f"it is not valid {tried}. Name its encoding with {name_it}.")
    assumed = "Read as Windows-1252, since it is not UTF-8."
    if _check_windows_lines(url, name_it):
        advice = f"If its words are garbled, name the encoding with {name_it}; else pass "
        remarks.doubts.append(Doubt(assumed, f"{advice}{option('text_encoding', WINDOWS)}."))
    else:
        remarks.notes.append(f"{assumed} {name_it} names another encoding.")
    return WINDOWS


def _check_windows_lines(url: str, name_it: str) -> bool:
    """Whether the file seems to be in another script. One with some lines of real UTF-8 is mixed or damaged."""
    first_utf8 = first_other = 0
    seems_foreign = False
    with open_bytes(url) as file:
        for number, line in enumerate(iter(lambda: file.readline(ROW_BYTES), b""), 1):
            if line.isascii():
                continue
            if _is_valid(line, "utf-8"):
                first_utf8 = first_utf8 or number
            elif _is_valid(line, WINDOWS):
                first_other = first_other or number
                seems_foreign = seems_foreign or bool(_FOREIGN_WORD.search(line))
            else:
                raise DataError(f"line {number} is neither UTF-8 nor Windows-1252. Name the encoding with {name_it}.")
            if first_utf8 and first_other:
                raise DataError(
                    f"line {first_utf8} is UTF-8 and line {first_other} is not. "
                    f"Repair it, or name one encoding with {name_it}."
                )
    return seems_foreign


def _is_valid(line: bytes, encoding: str) -> bool:
    try:
        line.decode(encoding)
    except UnicodeError:
        return False
    return True
