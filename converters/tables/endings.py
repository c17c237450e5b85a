"""Rows at the end of a table that may be no records: totals, and lines such as "Source: the census"."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.converters.tables.doubts import Doubt, excerpt
from shardwright.converters.tables.sample import NUMBER, TEXT, TYPED, column_kind, kind_of
from shardwright.errors import counted, option
from shardwright.format.dtypes import Array

MOST_ROWS = 8
_KEPT_ROWS = 2 * MOST_ROWS  # The rows above an ending show what records look like.
_KEPT_COLUMNS = 64
_KEPT_LETTERS = 100
_TOTAL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|итого|合计|合計)( général| general)?"
    r"( ?\(.*\))?|(?-i:All|Average|Mean)"
)
_FEWEST_SUMMED = 3


@dataclass(frozen=True)
class LastRow:
    """A row near the end. A bad row has no cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class Ending:
    """The last rows of what has been read.

    Attributes:
        is_sum: Whether the last row has a gap, and beside it the sum of a column.
    """

    rows: list[LastRow] = field(default_factory=list)
    is_sum: bool = False

    @property
    def bad_rows(self) -> int:
        """How many bad rows it ends with."""
        return next((count for count, row in enumerate(reversed(self.rows)) if row.cells), len(self.rows))

    @property
    def follows_gap(self) -> bool:
        """Whether a blank row sets those apart."""
        count = self.bad_rows
        return 0 < count < len(self.rows) and self.rows[-count].number > self.rows[-count - 1].number + 1

    @property
    def last_of_table(self) -> int:
        """The number of the last row that seems to be a record."""
        records = self.rows[: len(self.rows) - _footer_rows(self)]
        return records[-1].number if records else 0


def after(before: Ending, table: pa.Table, numbers: Array, bad: Sequence[int]) -> Ending:
    """The ending once some more rows are read."""
    if not len(numbers) and not bad:
        return before
    columns = [table.column(index) for index in range(min(table.num_columns, _KEPT_COLUMNS))]
    last_cells = zip(*(column[-_KEPT_ROWS:].to_pylist() for column in columns), strict=True)
    rows = [LastRow(number, []) for number in bad[-_KEPT_ROWS:]]
    for number, cells in zip(numbers[-_KEPT_ROWS:].tolist(), last_cells, strict=True):
        rows.append(LastRow(number, [(cell or "").strip()[:_KEPT_LETTERS] for cell in cells]))
    rows = sorted(before.rows + rows, key=lambda row: row.number)[-_KEPT_ROWS:]
    has_no_name = len(table) > _FEWEST_SUMMED and columns[0].null_count == 1 and rows[-1].cells[:1] == [""]
    return Ending(rows, has_no_name and not before.rows and any(map(_ends_with_sum, columns)))


def joined(before: Ending, later: Ending, shift: int) -> Ending:
    """The ending of two pieces of a file. The later one numbers its rows too low by `shift`."""
    if not later.rows:
        return before
    rows = before.rows + [LastRow(row.number + shift, row.cells) for row in later.rows]
    return Ending(rows[-_KEPT_ROWS:], later.is_sum and not before.rows)


def _ends_with_sum(cells: pa.ChunkedArray) -> bool:
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    last, total = numbers[-1].as_py(), pc.sum(numbers[:-1]).as_py()
    return bool(last and total) and math.isclose(last, total, rel_tol=1e-6)


def _footer_rows(ending: Ending) -> int:
    """How many rows at the end are totals or remarks."""
    rows = [row for row in ending.rows if row.cells]
    count = 0
    while count < min(MOST_ROWS, len(rows) - 1):
        row, above = rows[-1 - count], rows[: -1 - count]
        if not (_is_total(row, above) or _is_remark(row, above) or (count == 0 and ending.is_sum)):
            break
        count += 1
    if not count:
        return 0
    return sum(row.number >= rows[-count].number for row in ending.rows)


def _is_total(row: LastRow, above: Sequence[LastRow]) -> bool:
    words = [(index, cell) for index, cell in enumerate(row.cells) if kind_of(cell) == TEXT]
    has_number = any(kind_of(cell.strip("$€£% ")) == NUMBER for cell in row.cells)
    if not words or not has_number:
        return False
    index, word = words[0]
    is_first = not any(kind_of(cell) == NUMBER for cell in row.cells[:index])
    is_category = any(other.cells[index] == word for other in above)
    return is_first and bool(_TOTAL.fullmatch(word.strip(" :*"))) and not is_category


def _is_remark(row: LastRow, above: Sequence[LastRow]) -> bool:
    """Words in the first cell alone, where a record has a value or where a blank row sets them apart."""
    if len(row.cells) < 2 or any(row.cells[1:]) or kind_of(row.cells[0]) != TEXT:
        return False
    full = [other for other in above if any(other.cells[1:])]
    if not full:
        return False
    is_set_apart = row.number - full[-1].number > len(above) - above.index(full[-1])
    return is_set_apart or column_kind(other.cells[0] for other in full) in TYPED or ": " in row.cells[0]


def doubt(ending: Ending) -> Doubt | None:
    count = _footer_rows(ending)
    if not count:
        return None
    start = next((cell for cell in ending.rows[-count].cells if cell), "")
    rows = "row" if count == 1 else counted(count, "row")
    return Doubt(
        f"Kept the last {rows}, from {excerpt(start, 30)} on, though that looks like a total or a remark.",
        f"Pass {option('skip_last', count)} to leave it out, or {option('skip_last', 0)} if it is data.",
    )
