"""CSV and TSV as blocks of text cells. Their types are settled later, from the whole file."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, same_shapes
from shardwright.converters.tables.dialect import SAMPLE_BYTES, Dialect, open_bytes, sniff
from shardwright.converters.tables.units import Piece, Unit
from shardwright.errors import DataError, counted
from shardwright.format.dtypes import Array

# Arrow lets an unclosed quote swallow the rest of a file, so a last row is added, and must arrive.
_LAST = "\x01end\x01"
_TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(unit: Unit, encoding: str, notes: list[str]) -> Iterator[Piece]:
    with open_bytes(unit.url) as file:
        sample = io.TextIOWrapper(file, encoding, newline="").read(SAMPLE_BYTES)
    dialect = sniff(sample, len(sample) < SAMPLE_BYTES, unit.delimiter, unit.header_row)
    if len(dialect.names) > limits.FEATURES:
        raise DataError(f"it has {len(dialect.names):,} columns, over the limit of {limits.FEATURES:,}.")
    notes += dialect.notes
    unit.facts["delimiter"] = dialect.delimiter
    blank = repeated = 0
    last = ""
    for table, numbers, malformed in _tables(unit.url, encoding, dialect):
        is_blank, is_header = _marked(table, dialect, lambda name: ""), _marked(table, dialect, lambda name: name)
        blank, repeated = blank + int(is_blank.sum()), repeated + int(is_header.sum())
        kept = np.flatnonzero(~(is_blank | is_header))
        table, numbers = (table, numbers) if len(kept) == len(numbers) else (table.take(kept), numbers[kept])
        if len(table):
            last = table[0][-1].as_py() or ""
        labels = np.sort(np.concatenate([numbers, np.array(list(malformed), np.int64)]))
        rejects = tuple(Reject(int(np.searchsorted(labels, number)), reason) for number, reason in malformed.items())
        columns = {name: _column(table[name].combine_chunks(), dialect) for name in dialect.names}
        yield Piece(Block(np.searchsorted(labels, numbers), columns, rejects), "row", labels)
    if last.strip(" :").lower() in _TOTALS:
        notes.append(f"The last row starts with {last!r} and was kept. If it is a total, delete it.")
    if blank:
        notes.append(f"Skipped {counted(blank, 'blank row')}.")
    if repeated:
        notes.append(f"Skipped {counted(repeated, 'row')} that repeat the header.")


def _column(cells: pa.Array, dialect: Dialect) -> Column:
    if dialect.is_spaced:
        cells = pc.utf8_ltrim(cells, " ")
        cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, cells.type), cells)
    present = cells.is_valid().to_numpy(zero_copy_only=False) if cells.null_count else None
    return Column(cells.drop_null(), same_shapes(len(cells) - cells.null_count, ()), present)


def _marked(table: pa.Table, dialect: Dialect, text: Any) -> Array:
    """The rows in which each cell is `text(name)`. Most rows drop out at the first column."""
    rows = np.arange(len(table))
    for name in dialect.names:
        if not len(rows):
            break
        cells = table[name] if len(rows) == len(table) else table[name].take(rows)
        rows = rows[pc.equal(pc.utf8_trim_whitespace(cells.fill_null("")), text(name)).to_numpy()]
    marked = np.zeros(len(table), bool)
    marked[rows] = True
    return marked


def _texts(url: str, encoding: str, dialect: Dialect) -> Iterator[bytes]:
    """The data as UTF-8, in pieces of some megabytes."""
    with open_bytes(url) as file:
        text = io.TextIOWrapper(file, encoding, newline="")
        for _ in range(dialect.lines):
            text.readline()
        while piece := text.read(BLOCK_BYTES // 2):
            yield piece.encode()


def _tables(url: str, encoding: str, dialect: Dialect) -> Iterator[tuple[pa.Table, Array, dict[int, str]]]:
    """Tables of cells, each with its rows' numbers, and why each row that is not among them is malformed."""
    number, held, pieces = dialect.rows, b"", _texts(url, encoding, dialect)
    piece: bytes | None = next(pieces, b"")
    while piece is not None:
        held, piece = held + piece, next(pieces, None)
        end = len(held) if piece is None else (held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -1) + 1)
        parsed = _parsed(held[:end].rstrip(b"\x1a"), dialect) if end else None
        if parsed is None and end and piece is None:
            raise DataError(f'a quote is opened after row {number} and never closed. Look for a stray " there.')
        if len(held) > limits.RECORD_BYTES // 4:
            raise DataError(f'after row {number} a row does not end. Look for a stray " there.')
        if parsed is not None:
            table, malformed, count = parsed
            numbers = np.delete(np.arange(count), [row - 1 for row in malformed]) + number + 1
            yield table, numbers, {number + row: reason for row, reason in malformed.items() if reason}
            number, held = number + count, held[end:]


def _parsed(data: bytes, dialect: Dialect) -> tuple[pa.Table, dict[int, str], int] | None:
    """The table, its malformed rows and the count of all rows; None if `data` ends inside quotes."""
    malformed: dict[int, str] = {}

    def note(row: Any) -> str:
        is_blank = not row.text.replace(dialect.delimiter, "").strip()
        shown = row.text if len(row.text) <= 60 else row.text[:57] + "..."
        malformed[row.number] = (
            "" if is_blank else f"expected {row.expected_columns} cells, found {row.actual_columns}: {shown!r}"
        )
        return "skip"

    data += (
        b"\n" * (not data.endswith((b"\n", b"\r")))
        + (_LAST + dialect.delimiter * (len(dialect.names) - 1) + "\n").encode()
    )
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(dialect.names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=dialect.quotes_all,
        ),
    )
    if not len(table) or table[0][-1].as_py() != _LAST:
        return None
    return table[:-1], malformed, len(table) - 1 + len(malformed)
