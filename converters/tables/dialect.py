"""All that is decided about a text table before its rows are read. It is decided once, from a sample."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shardwright.converters.tables import quoting
from shardwright.converters.tables.delimiters import choose_delimiter
from shardwright.converters.tables.doubts import FileRemarks
from shardwright.converters.tables.header import Header, HeaderFinder, distinct_names, units_doubt
from shardwright.converters.tables.options import KEEP, NO_COMMENTS, TextOptions
from shardwright.converters.tables.sample import TYPED, Row, Sample, column_kind, usual_width
from shardwright.converters.tables.syntax import Syntax
from shardwright.errors import DataError

# NumPy starts its comments so. A bare # also starts colours, hashtags and a spreadsheet's errors.
USUAL_COMMENT = "# "
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?(?:\r\n|\n|\r|\Z)')
_UNHASHED_LINE = re.compile(r"^[^#\r\n]", re.MULTILINE)
_HASHED_LINES = re.compile(r"(?:\s*+#[^\r\n]*+)*")


@dataclass(frozen=True)
class Dialect:
    """How to read the rows of one text table.

    Attributes:
        start: The bytes, in UTF-8, before the data.
        rows_before: The rows that these hold, as a spreadsheet counts them.
        unnamed: Those of `names` that were made up, for columns that have none.
        header: The header's cells, if rows that repeat them are to be skipped.
        is_header_sure: Whether no row of data can equal the header.
        comment: What the lines that are to be skipped start with.
        guesses_comments: Whether a row of the wrong width that starts like a comment is one.
        quotes_all: Whether every cell has quotes, so that "" is a gap.
        is_spaced: Whether a space follows each delimiter, and so is no part of a value.
        may_be_unquoted: Whether quotes may yet turn out to be plain text.
        has_bare_text: Whether no cell of the sample has quotes.
        fewest_cells: A row with this many cells is whole, and any that it lacks are gaps.
    """

    syntax: Syntax
    names: list[str]
    start: int
    rows_before: int
    unnamed: frozenset[str]
    header: list[str] | None
    is_header_sure: bool
    comment: str | None
    guesses_comments: bool
    quotes_all: bool
    is_spaced: bool
    may_be_unquoted: bool
    has_bare_text: bool
    fewest_cells: int
    keeps_empty_rows: bool
    skip_first: int
    skip_last: int


def sniff(
    sample: Sample,
    options: TextOptions,
    remarks: FileRemarks,
    asked_names: Collection[str] = (),
    *,
    is_lookup: bool = False,
) -> Dialect:
    """`is_lookup` tells that the table gives values for keys: it has several columns, and may well lack a header."""
    if "\0" in sample.text:
        raise DataError("it has NUL bytes, so it is not CSV, TSV or JSON Lines, nor is it Parquet, .npy or .npz.")
    if options.comment not in (None, NO_COMMENTS):
        sample = Sample(sample.text, is_whole=sample.is_whole, comment=options.comment)
    if declared := _EXCEL_DELIMITER.match(sample.text):
        sample = sample.after(declared.end())
        options = replace(options, delimiter=options.delimiter or declared[1])
    syntax = _syntax(sample, options, remarks, is_lookup)
    rows = sample.rows(syntax)
    if not rows:
        raise DataError("it is empty.")
    comments = _leading_comments(rows) if options.comment is None else []
    below = _without_comments(rows[len(comments) :]) if options.comment is None else rows
    finder = HeaderFinder(syntax, remarks, asked_names, is_lenient=is_lookup)
    skipped = options.skip_first or 0
    if options.header_row is None:
        header = finder.guessed(comments, below, skipped)
    elif options.header_row == 0:
        header = finder.given(below, 0, skipped)
        finder.note_comments(len(comments))
    else:
        header = finder.given(rows, options.header_row, skipped)
    if options.pad_rows and header.row is None:
        header = replace(header, cells=[""] * max(row.width for row in header.body))
    _remark_on_body(sample, syntax, header, options, remarks)
    return _dialect(sample, syntax, header, header.row or (comments[-1] if comments else None), options, remarks)


def _syntax(sample: Sample, options: TextOptions, remarks: FileRemarks, is_lookup: bool) -> Syntax:
    hashed = _HASHED_LINES.match(sample.text, sample.preamble)
    if options.comment is None and not options.header_row and hashed and sample.text[hashed.end() :].strip():
        # A comment's punctuation must not count. If these lines are data after all, the others are like them.
        is_names = not hashed[0].lstrip().startswith((USUAL_COMMENT, "##")) and "\n" not in hashed[0].strip()
        if not is_names:
            sample = sample.after(hashed.end())
    if options.comment is None and _UNHASHED_LINE.search(sample.text):
        sample = Sample(sample.text, is_whole=sample.is_whole, comment=USUAL_COMMENT, preamble=sample.preamble)
    delimiter = options.delimiter or choose_delimiter(sample, options, remarks, needs_columns=is_lookup)
    return quoting.likeliest(sample, delimiter, options.quoting)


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


def _remark_on_body(sample: Sample, syntax: Syntax, header: Header, options: TextOptions, remarks: FileRemarks) -> None:
    if options.quoting is None:
        remarks.doubts += quoting.doubts(sample, syntax, header.row, header.body)
        if syntax.quoting in quoting.NOTES:
            remarks.notes.append(quoting.NOTES[syntax.quoting])
    if options.skip_first is None and header.row is not None and (doubt := units_doubt(header)):
        remarks.doubts.append(doubt)


def _dialect(
    sample: Sample, syntax: Syntax, header: Header, last_above: Row | None, options: TextOptions, remarks: FileRemarks
) -> Dialect:
    """`last_above` is the last row before the data."""
    start, rows_before = sample.preamble, len(sample.text[: sample.preamble].splitlines())
    if last_above is not None:
        start, rows_before = last_above.end, last_above.number
    names = distinct_names(header.cells, remarks.notes)
    skips_repeats = header.row is not None and options.repeated_headers != KEEP
    return Dialect(
        syntax=syntax,
        names=names,
        start=len(sample.text[:start].encode()),
        rows_before=rows_before,
        unnamed=frozenset(name for name, cell in zip(names, header.cells, strict=True) if not cell.strip()),
        header=[cell.strip() for cell in header.cells] if skips_repeats else None,
        is_header_sure=header.is_sure,
        comment=sample.comment or _safe_comment(header, options),
        guesses_comments=options.comment is None,
        quotes_all=header.row is not None and all(len(r.quoted) == r.width for r in (header.row, *header.body[:1])),
        is_spaced=_is_spaced(header, syntax),
        may_be_unquoted=options.quoting is None and quoting.may_be_unquoted(sample, syntax),
        has_bare_text=not any(row.quoted for row in sample.rows(syntax)),
        fewest_cells=1 if options.pad_rows else _named_width(header),
        keeps_empty_rows=options.empty_rows == KEEP,
        skip_first=options.skip_first or 0,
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
