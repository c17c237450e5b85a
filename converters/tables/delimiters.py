"""Which delimiter a text table has, and what its quotes mean.

The usual delimiters compete by how many rows they give the same width. Spaces also stand inside text, so they count
only with further evidence. A file that nothing splits has one column. Double quotes, as in RFC 4180, are the usual
quoting. Another is taken only where that one leaves rows broken and the other does not.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardwright.converters.decisions import Decisions
from shardwright.converters.tables.header import Verdict, judge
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
from shardwright.converters.tables.syntax import BACKSLASH, DOUBLE, NO_DELIMITER, SINGLE, UNQUOTED, WHITESPACE, Syntax
from shardwright.questions import Answer

_USUAL = ("\t", ";", ",", "|", "::", "\x01", "\x1f")
_RARE = (":", "^", "~")
_MOST = 0.7
_NEARLY_ALL = 0.9
_FEWEST_QUOTED = 3
_RUN_OF_BLANKS = re.compile(r"\S[ \t]{2,}\S|^ +\S")


def likeliest_quoting(sample: Sample, delimiter: str, given: str | None) -> Syntax:
    """The syntax with this delimiter that breaks the fewest rows of the sample."""
    best = Syntax(delimiter, given or DOUBLE)
    if delimiter in (",", ";", "|") and given != UNQUOTED and f"{delimiter} {best.quote}" in sample.text:
        spaced = replace(best, has_spaced_quotes=True)
        if _broken(sample, spaced) <= _broken(sample, best):
            best = spaced
    if given is not None:
        return best
    for other, sign in ((BACKSLASH, "\\"), (SINGLE, "'")):
        if _broken(sample, best) and sign in sample.text:
            candidate = replace(best, quoting=other)
            if 2 * _broken(sample, candidate) < _broken(sample, best):
                best = candidate
    if best.quoting == DOUBLE and "'" in sample.text and _has_single_quotes(sample.rows(best)):
        return replace(best, quoting=SINGLE)
    # Programs that write tabs often know nothing of quotes.
    if delimiter == "\t" and best.quoting == DOUBLE and _broken(sample, best) and may_be_unquoted(sample, best):
        plain = Syntax(delimiter, UNQUOTED)
        if _broken(sample, plain) < _broken(sample, best):
            return plain
    return best


def _has_single_quotes(rows: Sequence[Row]) -> bool:
    """Whether they enclose every text in the first row, or in all others."""
    for some in (rows[:1], rows[1:]):
        texts = [cell for row in some for cell in row.cells if kind_of(cell) == TEXT]
        if texts and all(len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in texts):
            return not any(row.quoted for row in rows)
    return False


def _broken(sample: Sample, syntax: Syntax) -> int:
    rows = sample.rows(syntax)
    width = usual_width(rows)
    if rows and rows[0].width == 1 and 2 * sum(row.width == 1 for row in rows) >= len(rows):
        width = 1
    return sum(row.is_misquoted or row.width != width for row in rows)


def may_be_unquoted(sample: Sample, syntax: Syntax) -> bool:
    """Whether nothing in the sample shows that its writer put cells in quotes."""
    rows = sample.rows(syntax)
    if syntax.quoting != DOUBLE or syntax.has_spaced_quotes:
        return False
    if not any(row.quoted for row in rows):
        return True
    sound = [row for row in rows if not row.is_misquoted]
    if len(sound[0].quoted) == sound[0].width > 1:
        return False
    if _broken(sample, Syntax(syntax.delimiter, UNQUOTED)) > _broken(sample, syntax):
        return False
    if len(sound) >= _FEWEST_QUOTED and frozenset.intersection(*(row.quoted for row in sound[1:])):
        return False
    doubled = sum(any('"' in row.cells[index] for index in row.quoted) for row in sound)
    return doubled <= len(rows) - len(sound)


@dataclass(frozen=True)
class _Split:
    """The sample's rows by one delimiter, from the header's row on if the user named that."""

    syntax: Syntax
    rows: Sequence[Row]

    @property
    def delimiter(self) -> str:
        return self.syntax.delimiter

    @property
    def answer(self) -> Answer:
        shown = {"\t": "tabs", WHITESPACE: "spaces", " ": "spaces"}.get(self.delimiter, repr(self.delimiter))
        return Answer(f"the cells are parted by {shown}", {"delimiter": self.delimiter.replace("\t", "tab")})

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


def choose_delimiter(
    sample: Sample, quoting: str | None, header_row: int, decisions: Decisions, *, needs_columns: bool
) -> str:
    """With `needs_columns`, one column is of no use to the caller, so spaces need no further evidence."""

    def split(delimiter: str) -> _Split:
        syntax = likeliest_quoting(sample, delimiter, quoting)
        return _Split(syntax, [row for row in sample.rows(syntax) if row.number >= header_row])

    def one_column_or(other: _Split) -> str:
        text = f"It is unclear whether each line is one cell, or has {other.width} columns."
        decisions.ask(text, other.answer, Answer("each line is one cell", {"delimiter": NO_DELIMITER}))
        return other.delimiter

    tables = [found for found in (split(mark) for mark in _USUAL if mark in sample.text) if found.is_table]
    if tables:
        best = _best(tables, decisions)
        spaced = None if _is_beyond_doubt(best) else _by_spaces(split(WHITESPACE), split(" "))
        if spaced is not None and _is_better_spaced(best, spaced):
            return spaced.delimiter
        if not _is_prose(best):
            return best.delimiter
        return one_column_or(best) if agreement(best.table) == 1 else NO_DELIMITER
    spaced = _by_spaces(split(WHITESPACE), split(" ")) if " " in sample.text else None
    if spaced is not None and (needs_columns or _has_evidence(spaced)):
        return spaced.delimiter
    for other in filter(None, [spaced, *(split(mark) for mark in _RARE if mark in sample.text)]):
        if _could_be_cells(other):
            return one_column_or(other)
    commas = split(",")
    if _has_commas_for_delimiter(commas):
        return ","
    return NO_DELIMITER if commas.width == 1 or _is_punctuation(commas) else one_column_or(commas)


def _best(tables: Sequence[_Split], decisions: Decisions) -> _Split:
    top = max(table.score for table in tables)
    tied = [table for table in tables if table.score == top]
    if len(tied) == 1 or ([table.delimiter for table in tied] == [";", ","] and _has_decimal_commas(tied[0])):
        return tied[0]
    # Text seldom holds a tab. Otherwise the delimiter that is more frequent is likelier.
    best, *others = sorted(tied, key=lambda table: (table.delimiter == "\t", table.width), reverse=True)
    second = max(others, key=lambda table: typed_columns(table.rows))
    signs = [bool(typed_columns(second.rows)), not typed_columns(best.rows)]
    if all(signs) if best.delimiter == "\t" else (any(signs) or best.width == second.width):
        text = f"Its rows split as well by {best.delimiter!r} as by {second.delimiter!r}."
        decisions.ask(text, best.answer, second.answer)
    return best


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


def _is_better_spaced(table: _Split, spaced: _Split) -> bool:
    """Whether the delimiter is only one of the blanks that align the columns, a decimal mark, or part of a text."""
    if not spaced.is_flawless:
        return False
    body = spaced.rows[1:] or spaced.rows
    gain = typed_columns(spaced.rows) - typed_columns(table.rows)
    if all(kind_of(cell) == NUMBER for row in body for cell in row.cells):
        return table.delimiter == "," or not table.is_flawless
    if not table.is_flawless:
        return gain > 0 or any(row.quoted for row in body)
    return table.delimiter == "\t" and gain > 1 and all("  " in row.line.strip() for row in body)


def _is_prose(table: _Split) -> bool:
    """Whether the delimiter may be only the punctuation of one column of text."""
    if table.delimiter not in (",", ";") or not _is_punctuation(table) or typed_columns(table.table):
        return False
    if judge(table.table[0].cells, table.table[1:]) == Verdict.NAMES and agreement(table.table) > _MOST:
        return False
    return any(" " in cell.strip() for cell in table.rows[0].cells) or table.rows[0].width == 1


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
    if len(split.rows) < 2 or not _is_even(split) or not (split.is_flawless or typed_columns(split.rows)):
        return False
    return not any(kind_of(row.line) != TEXT or "://" in row.line for row in split.rows)


def _has_commas_for_delimiter(commas: _Split) -> bool:
    """For a file that no delimiter splits evenly. Among numbers a comma is a fault, and makes a bad row."""
    whole = [row.cells[0] for row in commas.rows[1:] if row.width == 1]
    if commas.width == 1:  # A file that quotes or escapes its commas says that they are its delimiter.
        return column_kind(whole) != TEXT or commas.syntax != Syntax(",") or any(row.quoted for row in commas.rows)
    if column_kind(whole) == NUMBER and len(whole) > _NEARLY_ALL * len(commas.rows):
        return True
    return commas.rows[0].width > 1 and (bool(typed_columns(commas.rows)) or not _is_punctuation(commas))
