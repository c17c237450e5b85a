"""All that is decided about a text table before its rows are read. It is decided once, from a sample."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shardwright.converters.decisions import Decisions
from shardwright.converters.tables.delimiters import choose_delimiter, likeliest_quoting, may_be_unquoted
from shardwright.converters.tables.header import Header, HeaderFinder, distinct_names
from shardwright.converters.tables.sample import TYPED, Row, Sample, column_kind, usual_width
from shardwright.converters.tables.syntax import DOUBLE, NAMED_DELIMITERS, QUOTINGS, Syntax
from shardwright.errors import DataError, UsageError, counted, option, unknown
from shardwright.questions import Answer

KEEP, SKIP = "keep", "skip"
NO_COMMENTS = "none"
# NumPy starts its comments so. A bare # also starts colours, hashtags and a spreadsheet's errors.
USUAL_COMMENT = "# "
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?(?:\r\n|\n|\r|\Z)')
_UNHASHED_LINE = re.compile(r"^[^#\r\n]", re.MULTILINE)
_HASHED_LINES = re.compile(r"(?:\s*+#[^\r\n]*+)*")
_QUOTINGS_TOLD = {
    "none": "Read quotes as plain text, since they do not enclose whole cells.",
    "backslash": "Read a backslash as an escape before a quote, a delimiter or another backslash.",
    "single": "Read single quotes as enclosing cells.",
}


@dataclass(frozen=True)
class TextOptions:
    """What the user says of how a table was saved, under the names of `Table`'s keywords. None is "find it out"."""

    delimiter: str | None = None
    header_row: int | None = None
    text_encoding: str | None = None
    quoting: str | None = None
    comment: str | None = None
    skip_first: int | None = None
    skip_last: int | None = None
    pad_rows: bool | None = None
    empty_rows: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise UsageError(
                f"{option('delimiter')} is one character, such as ';', or 'tab', 'whitespace', '::' or 'none', "
                f"not {self.delimiter!r}."
            )
        if self.header_row is not None and self.header_row < 0:
            raise UsageError(f"{option('header_row')} counts from 1, with 0 for no header.")
        if self.quoting not in (None, *QUOTINGS):
            raise unknown("quoting", self.quoting, QUOTINGS)
        if self.comment == "":
            raise UsageError(f"{option('comment')} is what a comment line starts with, or {NO_COMMENTS!r}.")
        for keyword, count in (("skip_first", self.skip_first), ("skip_last", self.skip_last)):
            if count is not None and count < 0:
                raise UsageError(f"{option(keyword)} is a number of rows, not {count}.")
        if self.empty_rows not in (None, KEEP, SKIP):
            raise UsageError(f"{option('empty_rows')} is {KEEP!r} or {SKIP!r}, not {self.empty_rows!r}.")
        try:
            "".encode(self.text_encoding or "utf-8")
        except (LookupError, ValueError):
            usual = ["utf-8", "utf-16", "cp1252", "latin-1", "shift_jis"]
            raise unknown("text encoding", self.text_encoding, usual) from None


def _is_delimiter(text: str) -> bool:
    return text in NAMED_DELIMITERS or (len(text) == 1 and text.isascii() and text not in '"\r\n')


@dataclass(frozen=True)
class Dialect:
    """How to read the rows of one text table.

    Attributes:
        start: The bytes, in UTF-8, before the data.
        rows_before: The rows that these hold, as a spreadsheet counts them.
        unnamed: Those of `names` that were made up, for columns that have none.
        header: The header's cells, if rows that repeat them are to be skipped.
        comment: What the lines that are to be skipped start with.
        guesses_comments: Whether a row of the wrong width that starts like a comment is one.
        quotes_all: Whether every cell has quotes, so that "" is a gap.
        is_spaced: Whether a space follows each delimiter, and so is no part of a value.
        may_be_unquoted: Whether quotes may yet turn out to be plain text.
        fewest_cells: A row with this many cells is whole, and any that it lacks are gaps.
    """

    syntax: Syntax
    names: list[str]
    start: int
    rows_before: int
    unnamed: frozenset[str]
    header: list[str] | None
    units: dict[str, str]
    comment: str | None
    guesses_comments: bool
    quotes_all: bool
    is_spaced: bool
    may_be_unquoted: bool
    fewest_cells: int
    keeps_empty_rows: bool
    skip_first: int
    skip_last: int


def sniff(
    sample: Sample, options: TextOptions, decisions: Decisions, known: Collection[str], *, needs_columns: bool
) -> Dialect:
    """`known` is for the `HeaderFinder`, and `needs_columns` for `choose_delimiter`."""
    if options.comment not in (None, NO_COMMENTS):
        sample = Sample(sample.text, is_whole=sample.is_whole, comment=options.comment)
    if declared := _EXCEL_DELIMITER.match(sample.text):
        sample = sample.after(declared.end())
        options = replace(options, delimiter=options.delimiter or declared[1])
    syntax = _syntax(sample, options, decisions, needs_columns)
    rows = sample.rows(syntax)
    if not rows:
        raise DataError("it is empty.")
    comments = _leading_comments(rows) if options.comment is None else []
    below = _without_comments(rows[len(comments) :]) if options.comment is None else rows
    # What could be asked about the header depends on the delimiter.
    finder = HeaderFinder(syntax, Decisions() if decisions.questions else decisions, known, options.skip_first)
    if options.header_row is None:
        header = finder.found(comments, below)
    else:
        header = finder.given(rows if options.header_row else below, options.header_row)
    if options.pad_rows and header.row is None:
        header = replace(header, cells=[""] * max(row.width for row in header.body))
    if count := sum(header.row is None or row.number < header.row.number for row in comments):
        decisions.take(f"Skipped {counted(count, 'comment line')} at the top.")
    if options.quoting is None:
        tell_of_quoting(syntax.quoting, decisions)
    return _dialect(sample, syntax, header, header.row or (comments[-1] if comments else None), options, decisions)


def tell_of_quoting(quoting: str, decisions: Decisions) -> None:
    if quoting != DOUBLE:
        other = Answer("double quotes enclose cells", {"quoting": DOUBLE})
        decisions.take(_QUOTINGS_TOLD[quoting], {"quoting": quoting}, other=other)


def _syntax(sample: Sample, options: TextOptions, decisions: Decisions, needs_columns: bool) -> Syntax:
    hashed = _HASHED_LINES.match(sample.text, sample.preamble)
    if options.comment is None and not options.header_row and hashed and sample.text[hashed.end() :].strip():
        # A comment's punctuation must not count. If these lines are data after all, the others are like them.
        is_names = not hashed[0].lstrip().startswith((USUAL_COMMENT, "##")) and "\n" not in hashed[0].strip()
        if not is_names:
            sample = sample.after(hashed.end())
    if options.comment is None and _UNHASHED_LINE.search(sample.text):
        sample = Sample(sample.text, is_whole=sample.is_whole, comment=USUAL_COMMENT, preamble=sample.preamble)
    delimiter = options.delimiter or choose_delimiter(
        sample, options.quoting, options.header_row or 0, decisions, needs_columns=needs_columns
    )
    return likeliest_quoting(sample, delimiter, options.quoting)


def _leading_comments(rows: Sequence[Row]) -> list[Row]:
    """A row such as `#,name` or `#ff0000,red` is none, if it is as wide as the table."""
    plain = [row for row in rows if not row.line.startswith("#")]
    if not plain:
        return []
    width = usual_width(plain)
    comments = []
    for row in rows:
        is_marked = row.line.startswith((USUAL_COMMENT, "##")) or row.line == "#"
        if not row.line.startswith("#") or not (is_marked or row.width != width):
            break
        comments.append(row)
    return comments


def _without_comments(rows: Sequence[Row]) -> list[Row]:
    """Without the comments that are not as wide as the table, which would be taken for rows of it."""
    width = usual_width([row for row in rows if not row.line.startswith(USUAL_COMMENT)])
    return [row for row in rows if row.width == width or not row.line.startswith(USUAL_COMMENT)] or list(rows)


def _dialect(
    sample: Sample, syntax: Syntax, header: Header, last_above: Row | None, options: TextOptions, decisions: Decisions
) -> Dialect:
    """`last_above` is the last row before the data."""
    start, rows_before = sample.preamble, len(sample.text[: sample.preamble].splitlines())
    if last_above is not None:
        start, rows_before = last_above.end, last_above.number
    names = distinct_names(header.cells, decisions)
    # In one column of words, the header's word may be a value too.
    skips_repeats = header.row is not None and (len(names) > 1 or column_kind(r.cells[0] for r in header.body) in TYPED)
    return Dialect(
        syntax=syntax,
        names=names,
        start=len(sample.text[:start].encode()),
        rows_before=rows_before,
        unnamed=frozenset(name for name, cell in zip(names, header.cells, strict=True) if not cell.strip()),
        header=[cell.strip() for cell in header.cells] if skips_repeats else None,
        units={names[index]: unit for index, unit in header.units.items()},
        comment=sample.comment or _safe_comment(header, options),
        guesses_comments=options.comment is None,
        quotes_all=header.row is not None and all(len(r.quoted) == r.width for r in (header.row, *header.body[:1])),
        is_spaced=_is_spaced(header, syntax),
        may_be_unquoted=options.quoting is None and may_be_unquoted(sample, syntax),
        fewest_cells=1 if options.pad_rows else _named_width(header),
        keeps_empty_rows=options.empty_rows == KEEP,
        skip_first=header.skipped,
        skip_last=options.skip_last or 0,
    )


def _named_width(header: Header) -> int:
    """The header's width, without the column that a delimiter at the end of most rows adds."""
    if header.row is None or header.cells[-1]:
        return len(header.cells)
    return min(header.row.width, len(header.cells))


def _safe_comment(header: Header, options: TextOptions) -> str | None:
    """Where the first column holds numbers or times, no row of data starts like a comment."""
    first_cells = [row.cells[0] for row in header.body if not row.line.startswith(USUAL_COMMENT)]
    if options.comment is None and column_kind(first_cells) in TYPED:
        return USUAL_COMMENT
    return None


def _is_spaced(header: Header, syntax: Syntax) -> bool:
    def has_spaces(row: Row) -> bool:
        later = [(index, cell) for index, cell in enumerate(row.cells) if index > 0]
        quoted = row.quoted if syntax.has_spaced_quotes else frozenset()
        return bool(later) and all(cell.startswith(" ") or index in quoted for index, cell in later)

    if header.row is not None and has_spaces(header.row):
        return True
    if header.row is None or syntax.has_spaced_quotes:
        full = [row for row in header.body if row.width > 1]
        return bool(full) and all(map(has_spaces, full))
    return False
