"""How a text table was saved: its encoding, its delimiter and where its header is."""

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, cast

from shardwright import storage
from shardwright.errors import DataError, listing

SAMPLE_BYTES = 1 << 20
_DELIMITERS = ("\t", ";", ",", "|")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_SAMPLE_ROWS = 200


@contextmanager
def open_bytes(url: str) -> Iterator[BinaryIO]:
    """The file, unpacked if it is gzipped."""
    with storage.reader(url) as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_packed else file


def guess_encoding(head: bytes) -> str:
    """UTF-8 stands until a byte later in the file refutes it."""
    for bom, name in _BOMS:
        if head.startswith(bom):
            return name
    even, odd = head[:2000:2].count(0), head[1:2000:2].count(0)
    if max(even, odd) > max(min(len(head), 2000) // 6, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


@dataclass(frozen=True)
class Dialect:
    """The data starts after `lines` lines of text, which hold `rows` rows as a spreadsheet counts them.

    `is_spaced` tells that a space follows each delimiter, and so is no part of a value.
    """

    delimiter: str
    names: list[str]
    lines: int
    rows: int
    quotes_all: bool
    notes: list[str]
    is_spaced: bool = False


@dataclass(frozen=True)
class _Row:
    number: int
    line: int
    cells: list[str]

    @property
    def reach(self) -> int:
        """How far its last filled cell lies."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)

    @property
    def is_numeric(self) -> bool:
        return all(_NUMBER.fullmatch(cell.strip()) for cell in self.cells if cell.strip())

    @property
    def has_number(self) -> bool:
        return any(_NUMBER.fullmatch(cell.strip()) for cell in self.cells)


def _rows(lines: list[str], delimiter: str) -> list[_Row]:
    reader, rows = csv.reader(lines, delimiter=delimiter), []
    try:
        for number, cells in enumerate(reader, 1):
            if (row := _Row(number, reader.line_num, cells)).reach:
                rows.append(row)
            if len(rows) >= _SAMPLE_ROWS:
                break
    except csv.Error:  # A cell over the csv module's limit. The rows before it are sample enough.
        pass
    return rows


def _width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not counts:
        return 1, 0.0
    width, count = counts.most_common(1)[0]
    return width, count / len(rows)


def _delimiter(lines: list[str], header_row: int | None) -> str:
    scores = {}
    for delimiter in _DELIMITERS:
        rows = [row for row in _rows(lines, delimiter) if row.number >= (header_row or 0)]
        width, share = _width(rows)
        # Rows before the first of full width may be a title, so only those from it on must agree.
        first = next((index for index, row in enumerate(rows) if len(row.cells) == width), 0)
        if width > 1 and (first == 0 or (len(rows) - first > 1 and _width(rows[first:])[1] > 0.7)):
            scores[delimiter] = (first == 0 or not rows[first].has_number, round(share, 2))
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and best[0] != "\t":
        widths = {delimiter: _width(_rows(lines, delimiter))[0] for delimiter in best}
        best = [delimiter for delimiter in best if widths[delimiter] == max(widths.values())]
        if len(best) > 1:
            raise DataError(f"its rows split as well by {' as by '.join(map(repr, best))}. Choose with --delimiter.")
    return best[0] if best else ","


def _header(rows: list[_Row]) -> _Row:
    """The first row as wide as the table that is no title. A spreadsheet pads a title with empty cells."""
    width = _width(rows)[0]
    full = [row for row in rows if len(row.cells) == width]
    if len(full) * 2 < len(rows) and len(rows[0].cells) > 1:
        return rows[0]
    reach = max(row.reach for row in full)
    header = next(row for row in full if row.reach == reach)
    if header.has_number and header is not full[0]:  # The header is above, with no name for its last columns.
        header = max(full[: full.index(header)], key=lambda row: row.reach)
    skipped = [row for row in rows if row.number < header.number]
    if header.is_numeric or (
        skipped and (header.has_number or any(row.has_number and row.reach >= width - 1 > 1 for row in skipped))
    ):
        raise DataError(
            f"it is unclear which row is the header; row {header.number} holds {listing(header.cells, 5)}. Pass "
            "--header-row N, with 0 if there is none, or --delimiter if the cells are split wrongly."
        )
    return header


def sniff(sample: str, is_whole: bool, delimiter: str | None, header_row: int | None) -> Dialect:
    lines = io.StringIO(sample, newline="").readlines()
    lines = lines if is_whole or len(lines) < 2 else lines[:-1]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0])):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    if "\0" in sample:
        raise DataError("it has NUL bytes, so it is not CSV, TSV or JSON Lines, nor is it Parquet, .npy or .npz.")
    delimiter = delimiter or _delimiter(lines, header_row)
    rows = _rows(lines, delimiter)
    if not rows:
        raise DataError("it is empty.")
    if header_row == 0:
        return Dialect(delimiter, [f"column_{i + 1}" for i in range(len(rows[0].cells))], 0, 0, False, [])
    header = _header(rows) if header_row is None else next((row for row in rows if row.number == header_row), None)
    if header is None:
        raise DataError(f"row {header_row} is empty, so it cannot be the header.")
    notes = [f"Took row {header.number} as the header and left out the rows above it."] * (
        header is not rows[0] and header_row is None
    )
    names: dict[str, None] = {}
    for index, cell in enumerate(header.cells, 1):
        name = cell.strip() or f"column_{index}"
        if name in names:
            notes.append(f"Two columns are named {name}; the one in column {index} is now {name}_{index}.")
            name = f"{name}_{index}"
        names[name] = None
    quoted = re.compile(f'("([^"]|"")*"{re.escape(delimiter)}?)+')
    quotes_all = all(quoted.fullmatch(line.strip("\r\n")) for line in lines[header.line - 1 : header.line + 1])
    is_spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    return Dialect(delimiter, list(names), header.line, header.number, quotes_all, notes, is_spaced)
