"""Files as text: UTF-8, or what a byte-order mark or the user says. Nothing is detected, and there is no fallback."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from shardwright.errors import DataError, option
from shardwright.storage.files import reader, shown

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def encoding_of(head: bytes, given: str | None = None) -> str:
    """`head` is a file's first four bytes or more."""
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), given or "utf-8")


@contextmanager
def open_text(file: BinaryIO, encoding: str | None = None) -> Iterator[TextIO]:
    """An open file as text, with its line ends as they are. Bytes that are no text raise `UnicodeError`."""
    head = file.read(4)
    file.seek(0)
    with io.TextIOWrapper(file, encoding_of(head, encoding), newline="") as text:
        yield text


def read_text(url: str, encoding: str | None = None, *, has_option: bool = False) -> str:
    """A small file, whole. `has_option` tells whether the user can pass `text_encoding`."""
    with reader(url) as file, open_text(file, encoding) as text:
        try:
            return text.read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            advice = f", or name its encoding, as in {option('text_encoding', 'cp1252')}" if has_option else ""
            raise DataError(
                f"{shown(url)}, line {line}: this is not {error.encoding.upper()} text. Save it as UTF-8{advice}."
            ) from None
