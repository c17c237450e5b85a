"""Account for the rows of a text table that are no records, and judge what they hint at."""

from dataclasses import dataclass, field

from shardwright.converters.tables import endings, quoting
from shardwright.converters.tables.dialect import Dialect
from shardwright.converters.tables.doubts import Doubt, FileRemarks
from shardwright.converters.tables.options import KEEP, SKIP, TextOptions
from shardwright.converters.tables.syntax import BACKSLASH, DOUBLE, NO_DELIMITER, UNQUOTED
from shardwright.errors import Placeholder, counted, option

_FEWEST_FOR_LAYOUT = 3
_SUMS = ("blank", "empty", "repeated", "comments", "skipped", "bad", "short", "misquoted", "records", "spanning")


@dataclass
class RowCounts:
    """What became of the rows of a file that are no records, and what they hint at.

    Attributes:
        blank: Lines with nothing on them.
        empty: Rows whose cells are all empty, and `first_empty` the number of the first.
        skipped: Rows that the user left out.
        short: The bad rows that have too few cells.
        unclosed: The number of a row whose quote is never closed.
        has_quotes, has_escapes: Whether the file has a quote, and a misquoted row a backslash before one.
        spanning: How many more lines than rows there are, where each line has the delimiters of a whole row.
        needs_quotes: Whether some line with quotes is no whole row without them.
        needless: A cell of a TSV file that has quotes and needs none.
    """

    blank: int = 0
    empty: int = 0
    first_empty: int = 0
    repeated: int = 0
    comments: int = 0
    skipped: int = 0
    bad: int = 0
    short: int = 0
    misquoted: int = 0
    records: int = 0
    unclosed: int = 0
    has_quotes: bool = False
    has_escapes: bool = False
    spanning: int = 0
    needs_quotes: bool = False
    needless: str = ""
    ending: endings.Ending = field(default_factory=endings.Ending)


def joined(before: RowCounts, later: RowCounts, shift: int) -> RowCounts:
    """The counts of two pieces of a file. The later one numbers its rows too low by `shift`."""

    def shifted(number: int) -> int:
        return number + shift if number else 0

    return RowCounts(
        **{name: getattr(before, name) + getattr(later, name) for name in _SUMS},
        first_empty=before.first_empty or shifted(later.first_empty),
        unclosed=shifted(later.unclosed),
        has_quotes=before.has_quotes or later.has_quotes,
        has_escapes=before.has_escapes or later.has_escapes,
        needs_quotes=before.needs_quotes or later.needs_quotes,
        needless=before.needless or later.needless,
        ending=endings.joined(before.ending, later.ending, shift),
    )


def other_quoting(counts: RowCounts, dialect: Dialect) -> str | None:
    """The quoting to try on a file that has bad rows by the usual one."""
    if not counts.bad or dialect.syntax.quoting != DOUBLE:
        return None
    if counts.has_escapes:
        return BACKSLASH
    # Outside a TSV file, a quote that is never closed may as well mean that the file is cut off.
    is_cut_off = counts.unclosed and dialect.syntax.delimiter not in ("\t", NO_DELIMITER)
    return UNQUOTED if dialect.may_be_unquoted and counts.has_quotes and not is_cut_off else None


def layout_advice(counts: RowCounts, dialect: Dialect) -> str | None:
    """What to do about a file's bad rows, where their cause is how it was read and not the rows themselves."""
    unquoted = f"If quotes are plain text in this file, pass {option('quoting', UNQUOTED)}."
    if counts.unclosed:
        return f"The quote is never closed, so the file may be cut off. {unquoted}"
    if counts.misquoted and dialect.may_be_unquoted:
        return unquoted
    if counts.records and counts.bad == counts.ending.bad_rows <= endings.MOST_ROWS and counts.ending.follows_gap:
        return f"If the table ends before that, pass {option('skip_last', counts.bad)}."
    if counts.short == counts.bad >= _FEWEST_FOR_LAYOUT:
        return f"If rows leave out the empty cells at their end, pass {option('pad_rows', True)} to make gaps of those."
    if counts.bad > counts.records and counts.bad + counts.records >= _FEWEST_FOR_LAYOUT:
        return (
            f"Most rows do not fit. Pass {option('delimiter', NO_DELIMITER)} to read each line as one cell, or name "
            f"the delimiter with {option('delimiter', Placeholder('CHAR'))} and the header's row with "
            f"{option('header_row', Placeholder('N'))}."
        )
    return None


def remark(counts: RowCounts, dialect: Dialect, options: TextOptions, remarks: FileRemarks) -> None:
    if counts.blank:
        remarks.notes.append(f"Skipped {counted(counts.blank, 'blank line')}.")
    if counts.empty:
        other = "" if options.empty_rows else f" {option('empty_rows', KEEP)} makes records of such rows."
        remarks.notes.append(f"Skipped {counted(counts.empty, 'row')} with no value.{other}")
    if counts.comments:
        remarks.notes.append(f"Skipped {counted(counts.comments, 'comment line')}.")
    if counts.repeated:
        remarks.notes.append(f"Skipped {counted(counts.repeated, 'row')} with the header's names.")
    if counts.skipped:
        remarks.notes.append(f"Skipped {counted(counts.skipped, 'row')}, as asked.")
    are_lines_of_text = dialect.syntax.delimiter == NO_DELIMITER
    if options.empty_rows is None and not are_lines_of_text and 0 < counts.first_empty < counts.ending.last_of_table:
        assumed = f"Skipped rows among the records in which every cell is empty, such as row {counts.first_empty}."
        remarks.doubts.append(Doubt(assumed, _keep_or_skip("empty_rows", "they are records with gaps")))
    if options.repeated_headers is None and counts.repeated and len(dialect.names) == 1 and not dialect.is_header_sure:
        advice = _keep_or_skip("repeated_headers", "they are records")
        if options.header_row is None:
            advice += f" If the file has no header, pass {option('header_row', 0)}."
        remarks.doubts.append(Doubt(f"Skipped the rows that equal the header, {dialect.names[0]!r}.", advice))
    if counts.spanning and not counts.needs_quotes:
        lines = counted(counts.spanning, "line")
        assumed = f"Took {lines} as part of a quoted cell above, though each could be a row of its own."
        remarks.doubts.append(Doubt(assumed, quoting.advice(UNQUOTED)))
    elif counts.needless and not counts.needs_quotes and not any(doubt.is_about_quotes for doubt in remarks.doubts):
        remarks.doubts.append(quoting.needless_doubt(counts.needless))
    if options.skip_last is None and (doubt := endings.doubt(counts.ending)):
        remarks.doubts.append(doubt)


def _keep_or_skip(keyword: str, condition: str) -> str:
    return f"Pass {option(keyword, KEEP)} if {condition}, or {option(keyword, SKIP)}."
