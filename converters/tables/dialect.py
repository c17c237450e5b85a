"""All that is decided about a text table before its rows are read. It is decided once, from a sample.

The usual delimiters compete by how many rows they give the same width. Spaces also stand inside text, so they count
only with further evidence. A file that nothing splits has one column. Double quotes, as in RFC 4180, are the usual
quoting. Another is taken only where that one leaves rows broken and the other does not.

The sample is a file's first 200 rows and its last ones. Every line is then a record, a bad record, or counted in the
summary, as comments, units, totals, empty rows and repeats of the header are.
"""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shardwright.converters.decisions import Decisions
from shardwright.converters.options import (
    KEEP,
    SourceOptions,
    flag,
    switch,
)
from shardwright.converters.tables.first_rows import (
    NUMBER,
    TEXT,
    TYPED,
    Row,
    TextSample,
    agreement,
    column_kind,
    columns_of,
    kind_of,
    suffix_of,
    typed_columns,
    usual_width,
)
from shardwright.converters.tables.header import HeaderFinder, TableHeader, Verdict, distinct_names, judge
from shardwright.converters.tables.syntax import (
    BACKSLASH,
    DOUBLE,
    NAMED_DELIMITERS,
    NO_DELIMITER,
    SINGLE,
    UNQUOTED,
    WHITESPACE,
    Syntax,
)
from shardwright.errors import DataError, UsageError, counted, option, unknown
from shardwright.questions import Answer

NO_COMMENTS = "none"
# NumPy starts its comments so. A bare # also starts colours, hashtags and a spreadsheet's errors.
USUAL_COMMENT = "# "
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?(?:\r\n|\n|\r|\Z)')
_UNHASHED_LINE = re.compile(r"^[^#\r\n]", re.MULTILINE)
_QUOTINGS_TOLD = {
    "none": "Read quotes as plain text, since they do not enclose whole cells.",
    "backslash": "Read a backslash as an escape before a quote, a delimiter or another backslash.",
    "single": "Read single quotes as enclosing cells.",
}
_USUAL = ("\t", ";", ",", "|", "::", "\x01", "\x1f")
_RARE = (":", "^", "~")
_MOST = 0.7
_NEARLY_ALL = 0.9
_FEWEST_QUOTED = 3
_RUN_OF_BLANKS = re.compile(r"\S[ \t]{2,}\S|^ +\S")


@dataclass(kw_only=True, eq=False, repr=False)
class TextOptions(SourceOptions):
    """What the user says of how a table was saved. None is "find it out"."""

    delimiter: str | None = flag("CSV: a character, tab, whitespace, :: or none.", "CHAR")
    header_row: int | None = flag("CSV: the header's row, from 1; 0 if there is none.", "N", number=True)
    text_encoding: str | None = flag("The encoding of text that is not UTF-8.", "NAME")
    quoting: str | None = flag("CSV: how cells are quoted.", choices=("double", "single", "backslash", "none"))
    comment: str | None = flag("CSV: what the lines to skip start with, or none.", "TEXT")
    skip_first: int | None = flag("CSV: leave out N rows under the header, such as units.", "N", number=True)
    skip_last: int | None = flag("CSV: leave out each file's last N rows, such as totals.", "N", number=True)
    pad_rows: bool = switch("CSV: a row with too few cells has gaps at its end.")
    empty_rows: str | None = flag("CSV: what to do with rows in which every cell is empty.", choices=("keep", "skip"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter in ("\\t", "tab"):
            self.delimiter = "\t"
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise UsageError(
                f"{option('delimiter')} is one character, such as ';', or 'tab', 'whitespace', '::' or 'none', "
                f"not {self.delimiter!r}."
            )
        if self.comment == "":
            raise UsageError(f"{option('comment')} is what a comment line starts with, or {NO_COMMENTS!r}.")
        for keyword in ("header_row", "skip_first", "skip_last"):
            if (count := getattr(self, keyword) or 0) < 0:
                raise UsageError(f"{option(keyword)} is a number of rows, not {count}.")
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
        units: Those of some columns, by index.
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
    units: dict[int, str]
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
    sample: TextSample, options: TextOptions, decisions: Decisions, known: Collection[str], *, needs_columns: bool
) -> Dialect:
    """`known` is for the `HeaderFinder`, and `needs_columns` for `_choose_delimiter`."""
    if options.comment not in (None, NO_COMMENTS):
        sample = replace(sample, comment=options.comment)
    if declared := _EXCEL_DELIMITER.match(sample.text):
        sample = replace(sample, preamble=declared.end())
        options = replace(options, delimiter=options.delimiter or declared[1])
    syntax = _choose_syntax(sample, options, decisions, needs_columns)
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
    return _build_dialect(
        sample, syntax, header, header.row or (comments[-1] if comments else None), options, decisions
    )


def tell_of_quoting(quoting: str, decisions: Decisions) -> None:
    if quoting != DOUBLE:
        other = Answer("double quotes enclose cells", {"quoting": DOUBLE})
        decisions.take(_QUOTINGS_TOLD[quoting], {"quoting": quoting}, other=other)


def _choose_syntax(sample: TextSample, options: TextOptions, decisions: Decisions, needs_columns: bool) -> Syntax:
    if options.comment is None and _UNHASHED_LINE.search(sample.text, sample.preamble):
        # A comment's punctuation must not count. If these lines are data after all, the others are like them.
        sample = replace(sample, comment="#")
    delimiter = options.delimiter or _choose_delimiter(sample, options, decisions, needs_columns)
    return _likeliest_quoting(sample, delimiter, options.quoting)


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


def _build_dialect(
    sample: TextSample,
    syntax: Syntax,
    header: TableHeader,
    last_above: Row | None,
    options: TextOptions,
    decisions: Decisions,
) -> Dialect:
    """`last_above` is the last row before the data."""
    start, rows_before = sample.preamble, len(sample.text[: sample.preamble].splitlines())
    if last_above is not None:
        start, rows_before = last_above.end, last_above.number
    names = distinct_names(header.cells, decisions)
    # In one column of words, the header's word may be a value too.
    skips_repeats = header.row is not None and (len(names) > 1 or column_kind(r.cells[0] for r in header.body) in TYPED)
    # A delimiter at the end of most rows adds a column that the other rows need not have.
    named_width = min(header.row.width, len(names)) if header.row and not header.cells[-1] else len(names)
    return Dialect(
        syntax=syntax,
        names=names,
        start=len(sample.text[:start].encode()),
        rows_before=rows_before,
        unnamed=frozenset(name for name, cell in zip(names, header.cells, strict=True) if not cell.strip()),
        header=[cell.strip() for cell in header.cells] if skips_repeats else None,
        units=header.units,
        comment=sample.comment or _safe_comment(header, options),
        guesses_comments=options.comment is None,
        quotes_all=header.row is not None and all(len(r.quoted) == r.width for r in (header.row, *header.body[:1])),
        is_spaced=_is_spaced(header, syntax),
        may_be_unquoted=options.quoting is None and _may_be_unquoted(sample, syntax),
        fewest_cells=1 if options.pad_rows else named_width,
        keeps_empty_rows=options.empty_rows == KEEP,
        skip_first=header.skipped,
        skip_last=options.skip_last or 0,
    )


def _safe_comment(header: TableHeader, options: TextOptions) -> str | None:
    """Where the first column holds numbers or times, no row of data starts like a comment."""
    first_cells = [row.cells[0] for row in header.body if not row.line.startswith(USUAL_COMMENT)]
    if options.comment is None and column_kind(first_cells) in TYPED:
        return USUAL_COMMENT
    return None


def _is_spaced(header: TableHeader, syntax: Syntax) -> bool:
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


def _likeliest_quoting(sample: TextSample, delimiter: str, given: str | None) -> Syntax:
    """The syntax with this delimiter that breaks the fewest rows of the sample."""
    best = Syntax(delimiter, given or DOUBLE)
    if delimiter in (",", ";", "|") and given != UNQUOTED and f"{delimiter} {best.quote}" in sample.text:
        spaced = replace(best, has_spaced_quotes=True)
        if _count_broken(sample, spaced) <= _count_broken(sample, best):
            best = spaced
    if given is not None:
        return best
    for other, sign in ((BACKSLASH, "\\"), (SINGLE, "'")):
        if _count_broken(sample, best) and sign in sample.text:
            candidate = replace(best, quoting=other)
            if 2 * _count_broken(sample, candidate) < _count_broken(sample, best):
                best = candidate
    if best.quoting == DOUBLE and "'" in sample.text and _has_single_quotes(sample.rows(best)):
        return replace(best, quoting=SINGLE)
    # Programs that write tabs often know nothing of quotes.
    if delimiter == "\t" and best.quoting == DOUBLE and _count_broken(sample, best) and _may_be_unquoted(sample, best):
        plain = Syntax(delimiter, UNQUOTED)
        if _count_broken(sample, plain) < _count_broken(sample, best):
            return plain
    return best


def _has_single_quotes(rows: Sequence[Row]) -> bool:
    """Whether they enclose every text in the first row, or in all others."""
    for some in (rows[:1], rows[1:]):
        texts = [cell for row in some for cell in row.cells if kind_of(cell) == TEXT]
        if texts and all(len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in texts):
            return not any(row.quoted for row in rows)
    return False


def _count_broken(sample: TextSample, syntax: Syntax) -> int:
    rows = sample.rows(syntax)
    width = usual_width(rows)
    if rows and rows[0].width == 1 and 2 * sum(row.width == 1 for row in rows) >= len(rows):
        width = 1
    return sum(row.is_misquoted or row.width != width for row in rows)


def _may_be_unquoted(sample: TextSample, syntax: Syntax) -> bool:
    """Whether nothing in the sample shows that its writer put cells in quotes."""
    rows = sample.rows(syntax)
    if syntax.quoting != DOUBLE or syntax.has_spaced_quotes:
        return False
    if not any(row.quoted for row in rows):
        return True
    sound = [row for row in rows if not row.is_misquoted]
    if len(sound[0].quoted) == sound[0].width > 1:
        return False
    if _count_broken(sample, Syntax(syntax.delimiter, UNQUOTED)) > _count_broken(sample, syntax):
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
    def is_table(self) -> bool:
        is_even_below_title = len(self.table) > 1 and agreement(self.table) > _MOST
        are_all_split = all(row.width > 1 for row in self.rows)
        return self.width > 1 and (self.rows[0].width == self.width or are_all_split or is_even_below_title)

    @property
    def score(self) -> tuple[bool, bool, float, bool]:
        starts_well = self.rows[0].width > 1 or not self.table[0].has_number
        splits_several = sum(row.width > 1 for row in self.rows) > 1  # One line alone may be a title.
        return splits_several, starts_well, round(agreement(self.rows), 2), self.is_flawless


def _choose_delimiter(sample: TextSample, options: TextOptions, decisions: Decisions, needs_columns: bool) -> str:
    """With `needs_columns`, one column is of no use to the caller, so spaces need no further evidence."""

    def split(delimiter: str) -> _Split:
        syntax = _likeliest_quoting(sample, delimiter, options.quoting)
        return _Split(syntax, [row for row in sample.rows(syntax) if row.number >= (options.header_row or 0)])

    def one_column_or(other: _Split) -> str:
        text = f"It is unclear whether each line is one cell, or has {other.width} columns."
        decisions.ask(text, other.answer, Answer("each line is one cell", {"delimiter": NO_DELIMITER}))
        return other.delimiter

    tables = [found for found in (split(mark) for mark in _USUAL if mark in sample.text) if found.is_table]
    if tables:
        best = _choose_best(tables, decisions)
        spaced = None if _is_beyond_doubt(best) else _split_by_spaces(split(WHITESPACE), split(" "))
        if spaced is not None and _is_better_spaced(best, spaced):
            return spaced.delimiter
        if not _is_prose(best):
            return best.delimiter
        return one_column_or(best) if agreement(best.table) == 1 else NO_DELIMITER
    spaced = _split_by_spaces(split(WHITESPACE), split(" ")) if " " in sample.text else None
    if spaced is not None and (needs_columns or _has_evidence(spaced)):
        return spaced.delimiter
    for other in filter(None, [spaced, *(split(mark) for mark in _RARE if mark in sample.text)]):
        if _could_be_cells(other):
            return one_column_or(other)
    commas = split(",")
    if _has_commas_for_delimiter(commas):
        return ","
    return NO_DELIMITER if commas.width == 1 or _is_punctuation(commas) else one_column_or(commas)


def _choose_best(tables: Sequence[_Split], decisions: Decisions) -> _Split:
    top = max(table.score for table in tables)
    tied = [table for table in tables if table.score == top]
    # Text seldom holds a tab. Otherwise the delimiter that is more frequent is likelier.
    best, *others = sorted(tied, key=lambda table: (table.delimiter == "\t", table.width), reverse=True)
    if not others:
        return best
    with_commas = [cell for row in tied[0].rows for cell in row.cells if "," in cell]
    if [table.delimiter for table in tied] == [";", ","] and all(kind_of(cell) == NUMBER for cell in with_commas):
        return tied[0]
    second = max(others, key=lambda table: typed_columns(table.rows))
    if best.delimiter == "\t":
        is_clear = typed_columns(best.rows) or not typed_columns(second.rows)
    else:
        is_clear = typed_columns(best.rows) and not typed_columns(second.rows) and best.width > second.width
    if not is_clear:
        text = f"Its rows split as well by {best.delimiter!r} as by {second.delimiter!r}."
        decisions.ask(text, best.answer, second.answer)
    return best


def _is_beyond_doubt(table: _Split) -> bool:
    """Whether spaces need not be tried."""
    has_spaces = any(" " in cell.strip() for cell in table.rows[-1].cells)
    return table.is_flawless and (not has_spaces or (typed_columns(table.rows) > 0 and table.delimiter not in "\t,"))


def _split_by_spaces(runs: _Split, single: _Split) -> _Split | None:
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
    if first.width == split.width - 1 and (first.width > 1 or first.quoted):
        return agreement(split.rows[1:]) >= _NEARLY_ALL
    return first.width == split.width and agreement(split.rows) >= _NEARLY_ALL


def _has_evidence(spaced: _Split) -> bool:
    """Whether spaces part columns, and not the words of one."""
    body = spaced.rows[1:] or spaced.rows
    are_aligned = 2 * sum(bool(_RUN_OF_BLANKS.search(row.line)) for row in body) > len(body)
    kinds = [column_kind(cells) for cells in columns_of(body, spaced.width).values()]
    are_numbers = kinds.count(NUMBER) >= max(2, len(kinds) / 2)
    names_files = all(suffix_of(row.cells[0]) for row in body)
    return are_aligned or are_numbers or names_files or any(row.quoted for row in spaced.rows)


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
