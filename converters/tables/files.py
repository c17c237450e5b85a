"""Open a table file, and tell its format by its content."""

import gzip
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow as pa

from shardwright import storage
from shardwright.converters import formats
from shardwright.errors import DataError, context

CSV, JSONL, PARQUET, NPY, NPZ, WORKBOOK, FRAME = "csv", "jsonl", "parquet", "npy", "npz", "a workbook", "a frame"
NPY_MAGIC = b"\x93NUMPY"
_HEAD_BYTES = 4096
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_MAGICS = {b"PAR1": PARQUET, NPY_MAGIC: NPY, b"\xd0\xcf\x11\xe0": WORKBOOK}
_WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
_BYTE_ORDER_MARKS = {
    b"\xff\xfe\0\0": "utf-32",
    b"\0\0\xfe\xff": "utf-32",
    b"\xff\xfe": "utf-16",
    b"\xfe\xff": "utf-16",
}
_DAMAGE = (pa.ArrowException, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError)


@contextmanager
def open_bytes(url: str) -> Iterator[BinaryIO]:
    """The file, unpacked if it is gzipped."""
    with storage.reader(url) as file:
        is_gzip = file.read(len(_GZIP)) == _GZIP
        file.seek(0)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file


def is_packed(url: str) -> bool:
    return storage.read(url, 0, len(_GZIP)) == _GZIP


@contextmanager
def damage_explained() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(f"it is damaged or cut off ({error}).") from error
    except (RuntimeError, OSError, lzma.LZMAError) as error:  # A password, an unknown method, or a wrong offset.
        if not formats.raised_by("zipfile", error):
            raise
        storage.raise_if_disk_failed(error, "the archive")
        raise DataError(f"it cannot be unzipped ({error}).") from error


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Name the file in any error, and turn those of the libraries into ours."""
    with context(storage.shown(url)), damage_explained():
        yield


def head_of(url: str) -> bytes:
    with open_bytes(url) as file:
        return file.read(_HEAD_BYTES)


def marked_encoding(head: bytes) -> str:
    """The encoding by a byte order mark, or by where the zero bytes are. Otherwise it is UTF-8 until refuted."""
    for mark, name in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return name
    head = head[:2000]
    even, odd = head[::2].count(0), head[1::2].count(0)
    # Mostly ASCII in UTF-16 has a zero in every second byte, and hardly any in the others.
    if max(even, odd) > max(len(head) // 6, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def is_named_json_lines(url: str) -> bool:
    return url.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def format_of(url: str) -> str:
    head = head_of(url)
    for magic, found in _MAGICS.items():
        if head.startswith(magic):
            return found
    if head.startswith(_ZIP):
        return _format_of_archive(url)
    # Only what is not plain text, or is a pointer to a file, is worth another read.
    may_be_foreign = not head.isascii() or b"\0" in head or head.startswith((b"version ", b"BZh"))
    if may_be_foreign and (redirection := formats.redirection(url, "table")):
        raise DataError(f"{redirection}.")
    text = head.decode(marked_encoding(head), errors="ignore").lstrip("\ufeff").lstrip()
    if re.match(r"\[\s*[{\[]", text) or _is_json_list(text.partition("\n")[0]):
        raise DataError(
            "it is one JSON array, or has one on each line. JSON Lines has one object on each line; "
            "`jq -c '.[]'` writes that from an array of objects."
        )
    if re.match(r"<(\?xml|!doctype|html|table)\b", text, re.IGNORECASE):
        raise DataError("it is XML or a web page, and not a table. Save the table as CSV.")
    return JSONL if re.match(r'\{\s*["}]', text) or is_named_json_lines(url) else CSV


def _is_json_list(line: str) -> bool:
    try:
        return line.startswith("[") and len(json.loads(line)) > 1
    except (ValueError, RecursionError):
        return False


def _format_of_archive(url: str) -> str:
    with open_bytes(url) as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if any(name.endswith(".npy") for name in names):
        return NPZ
    if _WORKBOOK_MEMBERS.isdisjoint(names):
        raise DataError("it is a ZIP archive with no NumPy arrays, and no workbook. Unpack it first.")
    return WORKBOOK
