"""Tell a table file's format by its content, and spool it."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shardwright import storage
from shardwright.converters import spool
from shardwright.converters.tables import binary
from shardwright.converters.tables.delimited import read_delimited
from shardwright.converters.tables.dialect import guess_encoding, open_bytes
from shardwright.converters.tables.jsonl import read_jsonl
from shardwright.converters.tables.units import CSV, JSONL, NPY, NPZ, PARQUET, Piece, Unit
from shardwright.errors import DataError, UsageError, context

_FORMATS = {b"PAR1": PARQUET, b"\x93NUMPY": NPY, b"PK\x03\x04": NPZ}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "it is an Excel workbook. Save it as CSV.",
    b"\x89HDF": "it is HDF5. Use `convert hdf5`.",
    b"BZh91AY": "it is packed with bzip2. Unpack it, or use gzip.",
    b"\xfd7zXZ": "it is packed with xz. Unpack it, or use gzip.",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it, or use gzip.",
}


@contextmanager
def reading(url: str) -> Iterator[None]:
    with context(storage.shown(url)):
        try:
            yield
        except (pa.ArrowException, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
            raise DataError(f"it is damaged or cut off ({error}).") from error


def _head(url: str) -> bytes:
    with open_bytes(url) as file:
        return file.read(4096)


def format_of(url: str) -> str:
    head = _head(url)
    for magic, found in (_FORMATS | _REFUSED).items():
        if head.startswith(magic):
            if magic in _REFUSED:
                raise DataError(found)
            return found
    text = head.decode(guess_encoding(head), errors="ignore").lstrip()
    if re.match(r"\[\s*[{\[]", text):
        raise DataError("it is one JSON array. JSON Lines has one object on each line; `jq -c '.[]'` writes that.")
    return JSONL if re.match(r'\{\s*["}]', text) or re.search(r"\.(jsonl|ndjson)(\.gz)?$", url.lower()) else CSV


def units_of(urls: Sequence[str], template: Unit) -> list[Unit]:
    """The tasks that read some files. `template` has the user's options, and the folder to spool to."""
    units: list[Unit] = []
    for url in urls:
        with reading(url):
            found = format_of(url)
            if units and found != units[0].format:
                raise UsageError(f"it is {found}, and the files before it are {units[0].format}. Add it with --append.")
            runs = binary.row_group_runs(url) if found == PARQUET else []
        for first_row, groups in runs or [(0, ())]:
            scratch = storage.join(template.scratch, f"table-{len(units)}")
            units.append(
                replace(
                    template, url=url, format=found, scratch=scratch, row_groups=groups, first_row=first_row, facts={}
                )
            )
    return units


def spool_unit(unit: Unit) -> dict[str, Any]:
    def saved(pieces: Iterator[Piece]) -> list[spool.SpooledBlock]:
        where = storage.shown(unit.url)
        return [
            spool.save(f"{unit.scratch}-{i}", p.block, f"{where}, {p.noun} ", p.numbers) for i, p in enumerate(pieces)
        ]

    notes: list[str] = []
    with reading(unit.url):
        if unit.format in (PARQUET, NPY, NPZ):
            chunks = saved(binary.read_parquet(unit) if unit.format == PARQUET else binary.read_numpy(unit, notes))
        else:
            read = read_jsonl if unit.format == JSONL else read_delimited
            encoding = unit.text_encoding or guess_encoding(_head(unit.url))
            try:
                chunks = saved(read(unit, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding, notes))
            except UnicodeError as error:
                if unit.text_encoding or encoding != "utf-8-sig":
                    raise DataError(f"it is not valid {encoding}. Name its encoding with --text-encoding.") from error
                _require_windows_1252(unit.url)
                notes = ["Read as Windows-1252, since it is not UTF-8 (--text-encoding names another)."]
                chunks = saved(read(unit, "cp1252", notes))
    return {"chunks": chunks, "notes": [f"{storage.shown(unit.url)}: {note}" for note in notes], "facts": unit.facts}


def _require_windows_1252(url: str) -> None:
    """A file with some lines of real UTF-8 is mixed or damaged, and no one encoding reads it right."""
    good = bad = 0
    with open_bytes(url) as file:
        for number, line in enumerate(file, 1):
            if line.isascii():
                continue
            if line.decode(errors="ignore").encode() == line:
                good = good or number
            else:
                bad = bad or number
                if line.decode("cp1252", errors="ignore").encode("cp1252") != line:
                    raise DataError(
                        f"line {number} is neither UTF-8 nor Windows-1252. Name the encoding with --text-encoding."
                    )
            if good and bad:
                raise DataError(
                    f"line {good} is UTF-8 and line {bad} is not. Repair it, or name one encoding with --text-encoding."
                )
