"""Tidied rows of delimited text as an Arrow table of text cells."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardwright.converters.tables.dialect import USUAL_COMMENT, Dialect
from shardwright.converters.tables.syntax import UNQUOTED, Syntax, splitter
from shardwright.format.dtypes import Array


def read_csv(data: bytes, delimiter: str, dialect: Dialect) -> tuple[pa.Table, list[Any]]:
    """The rows of the right width, and Arrow's report of each other row."""
    odd = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=False if dialect.syntax.quoting == UNQUOTED else '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(dialect.names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=dialect.quotes_all,
        ),
    )
    return table, odd


def with_short_rows(
    table: pa.Table, indexes: Array, odd: list[Any], delimiter: str, dialect: Dialect
) -> tuple[pa.Table, Array, list[Any]]:
    """Take in the odd rows that only lack cells which may be left out. `indexes` are those of the table's rows."""

    def is_short(row: Any) -> bool:
        is_data = row.text.replace(delimiter, "").strip() and not row.text.startswith(USUAL_COMMENT)
        return bool(is_data) and dialect.fewest_cells <= row.actual_columns < row.expected_columns

    short = list(filter(is_short, odd))
    if not short:
        return table, indexes, odd
    text = "".join(row.text + delimiter * (row.expected_columns - row.actual_columns) + "\n" for row in short)
    padded, _ = read_csv(text.encode(), delimiter, dialect)
    indexes = np.concatenate([indexes, [row.number - 1 for row in short]])
    order = np.argsort(indexes)
    return pa.concat_tables([table, padded]).take(order), indexes[order], [row for row in odd if not is_short(row)]


def rows_equal_to(table: pa.Table, texts: Sequence[str]) -> Array:
    """Which rows have these cells, but for blanks around them. Most rows drop out at the first column."""
    rows = np.arange(len(table))
    for index, text in enumerate(texts):
        if not len(rows):
            break
        cells = table.column(index) if len(rows) == len(table) else table.column(index).take(rows)
        cells = pc.utf8_trim_whitespace(cells.fill_null(""))
        is_equal = pc.equal(cells, text).to_numpy()
        if index == 0 and text:  # Each of some files that were joined may have had a byte order mark.
            is_equal = is_equal | pc.equal(cells, "\ufeff" + text).to_numpy()
        rows = rows[is_equal]
    found = np.zeros(len(table), bool)
    found[rows] = True
    return found


def are_written(data: bytes, indexes: Array, delimiter: str, dialect: Dialect) -> Array:
    """Which of some rows with no value have delimiters or quotes, and so are more than a blank line."""
    signs = re.escape(delimiter + '"').encode()
    if not re.search(rb"[\r\n] *+[%b][%b ]*+[\r\n]" % (signs, signs), b"\n" + data):
        return np.zeros(len(indexes), bool)
    text, start = data.decode(), 0
    written: list[bool] = []
    split = splitter(Syntax(delimiter, UNQUOTED) if dialect.syntax.quoting == UNQUOTED else Syntax(delimiter))
    while len(written) <= indexes[-1]:
        row = split.row(text, start)
        written.append(len(row.cells) > 1 or bool(row.quoted))
        start = row.end
    are_written: Array = np.array(written)[indexes]
    return are_written
