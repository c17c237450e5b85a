"""The first rows of a text table, and what their cells look like. Its layout is decided from these."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from shardwright.converters.tables.cells import CURRENCIES, GAPS, NANS
from shardwright.converters.tables.syntax import LINE, Syntax, make_splitter
from shardwright.converters.tables.text_pieces import whole_lines

GAP, NUMBER, TIME, BOOLEAN, TEXT = "gap", "number", "time", "boolean", "text"
TYPED = (NUMBER, TIME, BOOLEAN)
_SAMPLE_ROWS, _SAMPLE_BYTES = 200, 1 << 20
_FEWEST_SAMPLE_LINES, _AMPLE_LINES = 4, 1000
_LONGEST_VALUE = 64
_JUDGED_CELLS = 15
_JUDGED_COLUMNS = 32  # At each end of a wide table.
_KINDS = re.compile(
    r"(?P<time>\d{1,4}([-/])\d{1,2}\2\d{1,4}([T ]\d\d?:.*)?|\d\d?\.\d\d?\.\d{4}( \d.*)?|\d\d?:\d\d(:[\d.]+)?"
    r"|(\d\d?[- ][A-Z][a-z]{2,8}[- ]|[A-Z][a-z]{2,8} \d\d?, )\d{2,4}( \d.*)?)"
    rf"|(?P<number>[-+−]?[{CURRENCIES}]?-?((\d([\d.,]*[\d.])?|[.,]\d+)([eE][-+]?\d+)?|[iI]nf)( ?[%{CURRENCIES}])?)"
    r"|(?P<boolean>(?i:true|false))"
)
_GAP_TEXTS = frozenset(GAPS + NANS)
_FILE_NAME = re.compile(r".*[^\s.]\.([A-Za-z][A-Za-z\d]{1,3})")


@dataclass(frozen=True)
class Row:
    """A row that is not empty.

    Attributes:
        number: As a spreadsheet counts it: from 1, with blank rows.
        start, end: Where it lies in the sample.
        line: Its first line, as written.
        quoted: The indexes of the cells that were in quotes.
    """

    number: int
    start: int
    end: int
    line: str
    cells: list[str]
    quoted: frozenset[int]
    is_misquoted: bool

    @property
    def width(self) -> int:
        return len(self.cells)

    @functools.cached_property
    def reach(self) -> int:
        """How far its last filled cell lies."""
        reach = self.width
        while reach and not self.cells[reach - 1].strip():
            reach -= 1
        return reach

    @property
    def has_number(self) -> bool:
        return any(kind_of(cell) == NUMBER for cell in self.cells)


@dataclass(frozen=True)
class TextSample:
    """The start of a file, which can be split into rows by any syntax.

    Lines that start with `comment`, or that end before the offset `preamble`, are counted but give no row.
    """

    text: str
    is_whole: bool
    comment: str | None = None
    preamble: int = 0
    _rows: dict[Syntax, list[Row]] = field(default_factory=dict, init=False)

    def rows(self, syntax: Syntax) -> list[Row]:
        if syntax not in self._rows:
            self._rows[syntax] = self._split(syntax)
        return self._rows[syntax]

    def _split(self, syntax: Syntax) -> list[Row]:
        rows: list[Row] = []
        start = number = 0
        while start < len(self.text) and len(rows) < _SAMPLE_ROWS:
            number += 1
            line = LINE.match(self.text, start)
            assert line is not None
            if start < self.preamble or (self.comment and line[1].startswith(self.comment)):
                start = line.end()
                continue
            split = make_splitter(syntax).row(self.text, start)
            if split.is_unclosed and not self.is_whole and rows:
                break
            row = Row(number, start, split.end, line[1], split.cells, split.quoted, split.is_misquoted)
            if row.reach:
                rows.append(row)
            start = split.end
        return rows


def read_sample(url: str, encoding: str) -> TextSample:
    data = b""
    with closing(whole_lines(url, encoding, _SAMPLE_BYTES // 4)) as stretches:
        for stretch in stretches:
            lines = max(data.count(b"\n"), data.count(b"\r"))
            if lines >= _AMPLE_LINES or (len(data) >= _SAMPLE_BYTES and lines >= _FEWEST_SAMPLE_LINES):
                return TextSample(data.decode(), is_whole=False)
            data += stretch
    return TextSample(data.decode().rstrip("\x1a"), is_whole=True)


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells among the rows that have several; 1 if none has."""
    counts = Counter(row.width for row in rows if row.width > 1)
    return counts.most_common(1)[0][0] if counts else 1


def agreement(rows: Sequence[Row]) -> float:
    """The share of the rows that have the usual width."""
    width = usual_width(rows)
    return sum(row.width == width for row in rows) / max(1, len(rows))


@functools.lru_cache(maxsize=4096)
def _kind_of_short(cell: str) -> str:
    cell = cell.strip()
    if cell in _GAP_TEXTS:
        return GAP
    match = _KINDS.fullmatch(cell)
    return TEXT if match is None else str(match.lastgroup)


def kind_of(cell: str) -> str:
    return TEXT if len(cell) > _LONGEST_VALUE else _kind_of_short(cell)


def column_kind(cells: Iterable[str]) -> str:
    """The kind that most of the first filled cells have; text if there is none."""
    kinds = list(itertools.islice((kind for kind in map(kind_of, cells) if kind != GAP), _JUDGED_CELLS))
    if not kinds:
        return GAP
    return next((kind for kind in TYPED if 2 * kinds.count(kind) > len(kinds)), TEXT)


def columns_of(rows: Sequence[Row], width: int) -> dict[int, list[str]]:
    """The cells of the rows that have this width, by index. The middle of a wide table is left out."""
    full = [row.cells for row in rows if row.width == width]
    indexes = [index for index in range(width) if index < _JUDGED_COLUMNS or index >= width - _JUDGED_COLUMNS]
    return {index: [cells[index] for cells in full] for index in indexes}


def typed_columns(rows: Sequence[Row]) -> int:
    """How many columns hold numbers, times or booleans. The first of several rows may be a header."""
    columns = columns_of(rows[1:] or rows, usual_width(rows))
    return sum(column_kind(cells) in TYPED for cells in columns.values())


def suffix_of(cell: str) -> str | None:
    """ "jpg" for a cell that looks like the name of such a file."""
    match = _FILE_NAME.fullmatch(cell)
    return match[1].lower() if match else None
