"""Which delimiter a text table has.

The usual delimiters compete by how many rows they give the same width. Spaces also stand inside text, so they count
only with further evidence. A file that nothing splits has one column.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.converters.tables import quoting
from shardwright.converters.tables.doubts import Doubt, FileRemarks
from shardwright.converters.tables.first_row import Verdict, judge
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.sample import (
    NUMBER,
    TEXT,
    Row,
    Sample,
    agreement,
    column_kind,
    columns_of,
    kind_of,
    suffix_of,
    typed_columns,
    usual_width,
)
from shardwright.converters.tables.syntax import NO_DELIMITER, WHITESPACE, Syntax
from shardwright.errors import DataError, option

_USUAL = ("\t", ";", ",", "|", "::", "\x01", "\x1f")
_RARE = (":", "^", "~")
_MOST = 0.7
_NEARLY_ALL = 0.9
_RUN_OF_BLANKS = re.compile(r"\S[ \t]{2,}\S|^ +\S")


@dataclass(frozen=True)
class _Split:
    """The sample's rows by one delimiter, from the header's row on if the user named that."""

    syntax: Syntax
    rows: Sequence[Row]

    @property
    def delimiter(self) -> str:
        return self.syntax.delimiter

    @property
    def typed(self) -> str:
        """The delimiter as a user types it."""
        return "tab" if self.delimiter == "\t" else self.delimiter

    @property
    def is_flawless(self) -> bool:
        return self.width > 1 and agreement(self.rows) == 1 and not any(row.is_misquoted for row in self.rows)

    @functools.cached_property
    def width(self) -> int:
        return usual_width(self.rows)

    @property
    def table(self) -> Sequence[Row]:
        """The rows from the first of full width on. Those before it may be a title."""
        width = self.width
        return self.rows[next((index for index, row in enumerate(self.rows) if row.width == width), 0) :]

    @property
    def has_title(self) -> bool:
        return len(self.table) < len(self.rows)

    @property
    def is_table(self) -> bool:
        if self.width == 1:
            return False
        are_all_split = all(row.width > 1 for row in self.rows)
        return not self.has_title or are_all_split or (len(self.table) > 1 and agreement(self.table) > _MOST)

    @property
    def score(self) -> tuple[bool, float, bool]:
        starts_well = not self.has_title or self.rows[0].width > 1 or not self.table[0].has_number
        return starts_well, round(agreement(self.rows), 2), self.is_flawless


def choose_delimiter(sample: Sample, options: TextOptions, remarks: FileRemarks, *, needs_columns: bool) -> str:
    """With `needs_columns`, one column is of no use to the caller, so spaces need no further evidence."""

    def split(delimiter: str) -> _Split:
        syntax = quoting.likeliest(sample, delimiter, options.quoting)
        return _Split(syntax, [row for row in sample.rows(syntax) if row.number >= (options.header_row or 0)])

    tables = [found for found in (split(mark) for mark in _USUAL if mark in sample.text) if found.is_table]
    if tables:
        best = _best(tables, remarks, needs_columns)
        if not _is_beyond_doubt(best):
            spaced = _by_spaces(split(WHITESPACE), split(" "))
            if spaced is not None and _is_better_spaced(best, spaced, remarks):
                return spaced.delimiter
        return NO_DELIMITER if _is_prose(best, remarks) else best.delimiter
    spaced = _by_spaces(split(WHITESPACE), split(" ")) if " " in sample.text else None
    if spaced is not None:
        if needs_columns or _has_evidence(spaced):
            return spaced.delimiter
        if (typed_columns(spaced.rows) or spaced.is_flawless) and _could_be_cells(spaced):
            remarks.doubts.append(_could_split(spaced))
    for rare in (split(mark) for mark in _RARE if mark in sample.text):
        if _is_even(rare) and len(rare.rows) > 1 and _could_be_cells(rare):
            remarks.doubts.append(_could_split(rare))
    return _for_one_column(split(","), remarks)


def _best(tables: Sequence[_Split], remarks: FileRemarks, is_lookup: bool) -> _Split:
    top = max(table.score for table in tables)
    tied = [table for table in tables if table.score == top]
    if len(tied) == 1:
        return tied[0]
    if [table.delimiter for table in tied] == [";", ","] and _has_decimal_commas(tied[0]):
        return tied[0]
    # Text seldom holds a tab. Otherwise the delimiter that is more frequent is likelier.
    best, *others = sorted(tied, key=lambda table: (table.delimiter == "\t", table.width), reverse=True)
    second = max(others, key=lambda table: typed_columns(table.rows))
    if best.delimiter != "\t" and best.width == others[0].width:
        advice = "Save it with tabs between its columns." if is_lookup else _either(best, others[0])
        raise DataError(f"its rows split as well by {best.delimiter!r} as by {others[0].delimiter!r}. {advice}")
    if best.delimiter == "\t":
        is_in_doubt = typed_columns(second.rows) > 0 and not typed_columns(best.rows)
    else:
        is_in_doubt = typed_columns(second.rows) > 0 or not typed_columns(best.rows)
    if is_in_doubt:
        remarks.doubts.append(_as_evenly(best, second))
    return best


def _either(first: _Split, second: _Split) -> str:
    return f"Pass {option('delimiter', first.typed)} or {option('delimiter', second.typed)}."


def _as_evenly(taken: _Split, other: _Split) -> Doubt:
    return Doubt(
        f"Split the rows by {taken.typed!r}, though {other.typed!r} splits them as evenly.", _either(taken, other)
    )


def _has_decimal_commas(table: _Split) -> bool:
    return all(kind_of(cell) == NUMBER for row in table.rows for cell in row.cells if "," in cell)


def _is_beyond_doubt(table: _Split) -> bool:
    """Whether spaces need not be tried."""
    has_spaces = any(" " in cell.strip() for cell in table.rows[-1].cells)
    return table.is_flawless and (not has_spaces or (typed_columns(table.rows) > 0 and table.delimiter not in "\t,"))


def _by_spaces(runs: _Split, single: _Split) -> _Split | None:
    """The split by runs of blanks or, where two spaces enclose a gap, by single ones. None unless it is even."""
    has_padding = not all(map(any, columns_of(single.rows, single.width).values()))
    if single.is_flawless and not runs.is_flawless and not has_padding:
        return single
    return runs if _is_even(runs) else None


def _is_better_spaced(table: _Split, spaced: _Split, remarks: FileRemarks) -> bool:
    """Whether the delimiter is only one of the blanks that align the columns, a decimal mark, or part of a text."""
    if not spaced.is_flawless:
        return False
    body = spaced.rows[1:] or spaced.rows
    gain = typed_columns(spaced.rows) - typed_columns(table.rows)
    if all(kind_of(cell) == NUMBER for row in body for cell in row.cells):
        return table.delimiter == "," or not table.is_flawless
    if not table.is_flawless:
        return gain > 0 or any(row.quoted for row in body)
    if table.delimiter == "\t" and gain > 1 and all("  " in row.line.strip() for row in body):
        return True
    if gain > 0 and not typed_columns(table.rows):
        remarks.doubts.append(_as_evenly(table, spaced))
    return False


def _is_prose(table: _Split, remarks: FileRemarks) -> bool:
    """Whether the delimiter is only the punctuation of one column of text."""
    if table.delimiter not in (",", ";") or not _is_punctuation(table) or typed_columns(table.table):
        return False
    is_even = agreement(table.table) == 1
    if table.rows[0].width > 1:
        return agreement(table.rows) <= _MOST and any(" " in cell.strip() for cell in table.rows[0].cells)
    if judge(table.table[0].cells, table.table[1:]) == Verdict.NAMES:
        return False
    if is_even:
        remarks.doubts.append(_could_split(table))
    return True


def _is_punctuation(table: _Split) -> bool:
    later_cells = [cell for row in table.rows for cell in row.cells[1:]]
    return sum(cell.startswith(" ") for cell in later_cells) > _MOST * len(later_cells)


def _is_even(split: _Split) -> bool:
    """Whether the rows have one width. R and pandas write a header with no name for the first column."""
    if split.width == 1:
        return False
    first = split.rows[0]
    lacks_one_name = first.width == split.width - 1 and (first.width > 1 or bool(first.quoted))
    if lacks_one_name:
        return agreement(split.rows[1:]) >= _NEARLY_ALL
    return first.width == split.width and agreement(split.rows) >= _NEARLY_ALL


def _has_evidence(spaced: _Split) -> bool:
    """Whether spaces part columns, and not the words of one."""
    body = spaced.rows[1:] or spaced.rows
    if any(row.quoted for row in spaced.rows):
        return True
    if 2 * sum(bool(_RUN_OF_BLANKS.search(row.line)) for row in body) > len(body):
        return True
    columns = columns_of(body, spaced.width).values()
    numbers = sum(column_kind(cells) == NUMBER for cells in columns)
    names_files = all(suffix_of(row.cells[0]) for row in body)
    return names_files or numbers >= max(2, len(columns) / 2)


def _could_be_cells(split: _Split) -> bool:
    """Times and URLs hold colons and spaces too."""
    return not any(kind_of(row.line) != TEXT or "://" in row.line for row in split.rows)


def _could_split(split: _Split) -> Doubt:
    shown = "spaces" if split.delimiter == WHITESPACE else repr(split.delimiter)
    return Doubt(
        f"Read each line as one cell, though {shown} would part the lines into {split.width} columns.",
        f"Pass {option('delimiter', split.typed)} to split them, or {option('delimiter', NO_DELIMITER)}.",
    )


def _for_one_column(by_commas: _Split, remarks: FileRemarks) -> str:
    """In a column of numbers a comma is a fault, and makes a bad row. In one of text it is text."""
    whole = [row.cells[0] for row in by_commas.rows[1:] if row.width == 1]
    if by_commas.width == 1:
        # A file that quotes or escapes its commas says that they are its delimiter.
        knows_commas = by_commas.syntax != Syntax(",") or any(row.quoted for row in by_commas.rows)
        return NO_DELIMITER if column_kind(whole) == TEXT and not knows_commas else ","
    if column_kind(whole) == NUMBER and len(whole) > _NEARLY_ALL * len(by_commas.rows):
        return ","
    if by_commas.rows[0].width > 1 and (typed_columns(by_commas.rows) or not _is_punctuation(by_commas)):
        return ","
    if not _is_punctuation(by_commas):
        remarks.doubts.append(
            Doubt(
                "Read each line as one cell, since the lines have no even number of commas.",
                f"Pass {option('delimiter', NO_DELIMITER)} if that is right, or {option('delimiter', ',')}.",
            )
        )
    return NO_DELIMITER
