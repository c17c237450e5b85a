"""Where a text table's names are, and which rows above and below its records are none.

To tell names from data, each column compares its first cell with the cells below. A word above numbers speaks for
names. A number above numbers, or a text that is like those below it, speaks for data. The hard cases are tables of
words alone, and numbers that are names: years, or the 0, 1, 2 that pandas writes for columns that have none.

Without a header, the columns are column_1, column_2 and so on. R's row names become row_name, and the second of two
columns of one name gets its place as a suffix. A delimiter at the end of each row makes no column.
"""

import enum
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shardwright.converters.decisions import Decisions
from shardwright.converters.tables.cells import excerpt
from shardwright.converters.tables.first_rows import (
    GAP,
    NUMBER,
    TEXT,
    TYPED,
    Row,
    column_kind,
    columns_of,
    kind_of,
    suffix_of,
    usual_width,
)
from shardwright.converters.tables.spooling import fold_name
from shardwright.converters.tables.syntax import NO_DELIMITER, Syntax, make_splitter
from shardwright.converters.tables.text_pieces import LAST_ROWS, LastRow
from shardwright.errors import DataError, counted, listing
from shardwright.questions import Answer

ROW_NAME = "row_name"
_YEAR = re.compile(r"(1[89]|20)\d\d")
_DIGITS = re.compile(r"\d+")
_HASH = re.compile(r"(?i)[\da-f-]{6,}")
_USUAL_NAME = re.compile(
    r"(?i)[a-z]\d?|(.*[ _])?(id|name|text|label|class|category|type|file|filename|path|image|title|description|caption"
    r"|sentence|question|answer|prompt|response|input|output|source|target|review|sentiment|content|url|key|value|word"
    r"|tag|split|city|country|code|date|smiles|sequence)s?[ _]?\d?"
)
_UNIT = re.compile(r"[^\d<>≤≥~=][^\d]*(\d[^\d]*)?|1/.+")
_TOTAL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|итого|合计|合計)( général| general)?"
    r"( ?\(.*\))?|(?-i:All|Average|Mean)"
)
_LONG_SERIES = 6
_FEWEST_FOR_CATEGORIES = 6
_FEW_ROWS = 20
_SENTENCE_WORDS = 4
_MOST_FOOTER_ROWS, _MOST_FULL_TITLES = 8, 3
_MOST_ROWS_OF_UNITS, _LONGEST_UNIT = 3, 20
# What a column's first cell is: surely a name, surely a value, or only a text that is like the others or unlike them.
_NAME, _VALUE, _ALIKE, _UNLIKE = "name", "value", "alike", "unlike"


class Verdict(enum.Enum):
    """What the first row is. Where it is only likely, the user is asked."""

    NAMES = enum.auto()
    LIKELY_NAMES = enum.auto()
    LIKELY_DATA = enum.auto()
    DATA = enum.auto()


def judge(first: Sequence[str], body: Sequence[Row]) -> Verdict:
    first = [cell.strip() for cell in first]
    others = [row for row in body if row.cells != first or row.width == 1]  # Joined files repeat their header.
    columns = columns_of(others, len(first))
    are_words = all(kind_of(first[index]) == TEXT and not suffix_of(first[index]) for index in columns)
    if are_words and any(column_kind(cells) in TYPED for cells in columns.values()):
        return Verdict.NAMES  # The usual case needs no vote.
    count = Counter(_vote(first[index], cells) for index, cells in columns.items())
    numbers = [index for index in columns if kind_of(first[index]) == NUMBER]
    if count[_VALUE] == len(numbers) and not count[_ALIKE] and _is_series(first, numbers, columns):
        return Verdict.NAMES if count[_NAME] or _is_unlike_the_rest(first, numbers, columns) else Verdict.LIKELY_DATA
    if count[_NAME]:
        return Verdict.NAMES if count[_NAME] > count[_VALUE] else Verdict.LIKELY_NAMES
    if count[_VALUE] and are_words and len(first) == 1:
        return Verdict.LIKELY_NAMES  # Its word recurs, but so does the header of files that were joined.
    if count[_VALUE]:
        return Verdict.DATA if count[_VALUE] + count[_ALIKE] > count[_UNLIKE] else Verdict.LIKELY_DATA
    if count[_ALIKE] == len(columns) > 1 or (len(first) == 1 and _is_sentence(first[0])):
        return Verdict.DATA
    if not count[_ALIKE] and (count[_UNLIKE] or _are_spelt_like_names(first, columns)):
        return Verdict.NAMES
    return Verdict.LIKELY_NAMES


def _vote(cell: str, cells: Sequence[str]) -> str | None:
    """How the first cell of a column compares with the others."""
    own, usual = kind_of(cell), column_kind(cells)
    if own == GAP:
        return None
    if usual in TYPED and own != usual:
        return _NAME
    if own in TYPED:
        return _VALUE
    if usual == GAP:
        return None
    counts = Counter(other.strip() for other in cells if other.strip())
    form, count = Counter(map(_form, counts.elements())).most_common(1)[0]
    has_form = bool(form) and 2 * count > counts.total()
    are_categories = counts.total() >= max(_FEWEST_FOR_CATEGORIES, 2 * len(counts))
    if (cell in counts and are_categories) or (has_form and suffix_of(cell) == form):
        return _VALUE
    # Among many distinct words, the header's may turn up by chance.
    if (cell in counts and len(cells) < _FEW_ROWS) or (has_form and _form(cell) == form):
        return _ALIKE
    # Where some category occurs only once, the first row may well have one more.
    are_all_seen = are_categories and min(counts.values()) > 1
    return _UNLIKE if are_all_seen or (has_form and form != ".") else None


def _form(cell: str) -> str:
    """What the texts of a column may share: a file's suffix, a full stop, a hash's length, or all but their digits."""
    if suffix := suffix_of(cell):
        return suffix
    if cell.endswith((".", "!")):
        return "."
    if not _DIGITS.search(cell):
        return ""
    return f"{len(cell)} letters" if _HASH.fullmatch(cell) else _DIGITS.sub("0", cell)


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) >= _SENTENCE_WORDS


def _are_spelt_like_names(first: Sequence[str], columns: dict[int, list[str]]) -> bool:
    """For words above words: half are usual names of columns, or one word stands above sentences or proper nouns."""
    names = list(filter(None, first))
    if any(map(_is_sentence, names)) or not all(first[1:-1]):
        return False
    for index, cells in columns.items():
        are_sentences = 2 * sum(map(_is_sentence, cells)) > len(cells)
        have_capitals = first[index].islower() and len(cells) > 1 and all(cell[:1].isupper() for cell in cells)
        if first[index].isidentifier() and (are_sentences or have_capitals):
            return True
    return 2 * sum(bool(_USUAL_NAME.fullmatch(name)) for name in names) >= len(names)


def _is_series(first: Sequence[str], numbers: Sequence[int], columns: dict[int, list[str]]) -> bool:
    """Whether the numbers at these indexes could name columns: years, counts, or steps such as wavelengths."""
    if len(numbers) == 1:
        return numbers == [len(first) - 1] and (first[-1] == "0" or bool(_YEAR.fullmatch(first[-1])))
    try:
        values = [float(first[index].replace(",", ".")) for index in numbers]
    except ValueError:
        return False
    steps = [after - before for before, after in itertools.pairwise(values)]
    if len(values) >= _LONG_SERIES and max(steps) < 0:
        return True
    if not steps or min(steps) <= 0:
        return False
    are_counts = values[0] in (0, 1) and steps[0] == 1 and all(map(float.is_integer, values))
    are_years = all(_YEAR.fullmatch(first[index]) for index in numbers)
    follow_a_name = kind_of(first[0]) in (TEXT, GAP)
    are_odd = _are_whole_above_decimals(first, numbers, columns)
    return are_counts or are_years or follow_a_name or are_odd or len(values) >= _LONG_SERIES


def _are_whole_above_decimals(first: Sequence[str], numbers: Sequence[int], columns: dict[int, list[str]]) -> bool:
    are_whole = len(numbers) > 2 and all(first[index].isdecimal() for index in numbers)
    return are_whole and any({"." in cell for cell in columns[index]} == {True} for index in numbers)


def _is_unlike_the_rest(first: Sequence[str], numbers: Sequence[int], columns: dict[int, list[str]]) -> bool:
    """Whether a series cannot be a record: years above other numbers, or pandas' counts above an index or decimals."""
    series, below = [first[index] for index in numbers], [columns[index] for index in numbers]
    if not below[0]:
        return False
    if len(series) > 1 and all(map(_YEAR.fullmatch, series)):
        return not any(all(map(_YEAR.fullmatch, cells)) for cells in below)
    if series != [str(index - numbers[0]) for index in numbers]:
        return False
    has_index = not first[0] and all(cell and "." not in cell for cell in columns[0])
    return has_index or _are_whole_above_decimals(first, numbers, columns)


@dataclass(frozen=True)
class TableHeader:
    """A cell for each column, which is empty where the column has no name.

    Attributes:
        row: The last row that has names; None if the table has none.
        body: The sample's rows below it.
        skipped: How many of those are no records.
        units: What they give as the unit of some columns, by index.
    """

    cells: list[str]
    row: Row | None
    body: Sequence[Row]
    skipped: int = 0
    units: dict[int, str] = field(default_factory=dict)


class HeaderFinder:
    """Finds the header among a sample's rows.

    `known` are the `fold_name` names that the user speaks of, or that the files before this one have. `skip_first` is
    the user's number of rows between the header and the records.
    """

    def __init__(self, syntax: Syntax, decisions: Decisions, known: Collection[str], skip_first: int | None) -> None:
        self._syntax, self._decisions, self._known, self._skip_first = syntax, decisions, known, skip_first

    def given(self, rows: Sequence[Row], number: int) -> TableHeader:
        if number == 0:
            return self._make_nameless(rows)
        row = next((row for row in rows if row.number == number), None)
        if row is None:
            raise DataError(f"row {number} is empty, so it cannot be the header.")
        body = [other for other in rows if other.number > number]
        return self._with_units(self._take_names(self._without_hash(row), body))

    def found(self, comments: Sequence[Row], rows: Sequence[Row]) -> TableHeader:
        """`comments` are the lines at the top that start with #. NumPy writes the names in the last of them."""
        if comments and judge(rows[0].cells, rows[1:]) != Verdict.NAMES:
            last = self._without_hash(comments[-1])
            is_sentence = last.line.endswith((".", ":")) and last.line.count(" ") > 1
            fits = last.reach and last.width == usual_width(rows)
            if fits and not is_sentence and judge(last.cells, rows) != Verdict.DATA:
                return self._take_names(last, rows)
        index = self._candidate(rows)
        row, above = rows[index], rows[:index]
        header = self._take_names(row, rows[index + 1 :])
        verdict = self._verdict(header, row)
        # With two columns, a lone cell above may as well be the header of one column of decimal commas.
        are_titles = self._skip_first is None and row.width > 2 and all(_is_title(own, rows[index:]) for own in above)
        if verdict == Verdict.DATA and (are_titles or len(above) == (self._skip_first or 0)):
            text = f"Row {row.number} is like the rows below it, so it is a record, and the columns are numbered."
            self._decisions.take(text, {"header_row": 0}, other=Answer("it has the names", {"header_row": row.number}))
            if above and are_titles:
                text = f"Skipped {counted(len(above), 'row')} of titles above the records."
                other = Answer("they are records", {"header_row": 0})
                self._decisions.take(text, {"skip_first": len(above)}, other=other, changes_data=True)
            return replace(self._make_nameless(rows[len(above) :]), skipped=len(above))
        has_data_above = any(other.has_number and other.reach >= row.width - 1 > 1 for other in above)
        if verdict != Verdict.NAMES or has_data_above:
            self._ask(row, above)
            return header if verdict in (Verdict.NAMES, Verdict.LIKELY_NAMES) else self._make_nameless(rows)
        if above:
            text = f"Took row {row.number} as the header and left out {counted(len(above), 'row')} above it."
            other = Answer("the header is further up", {"header_row": above[-1].number})
            self._decisions.take(text, {"header_row": row.number}, other=other, changes_data=True)
        if row.width == 1 and len(rows) > 3 and _has_title(rows):
            text = f"Rows {row.number} and {rows[1].number} are both unlike the rows below them."
            answers = [Answer(f"row {own.number} has the name", {"header_row": own.number}) for own in rows[:2]]
            self._decisions.ask(text, *answers)
        return self._with_units(header)

    def _verdict(self, header: TableHeader, row: Row) -> Verdict:
        if len(header.cells) > row.width and header.cells[0] == ROW_NAME:
            # It may as well be a record that lacks a cell, unless its numbers are the ones that pandas gives.
            is_counted = row.cells == [str(index) for index in range(row.width)]
            return Verdict.LIKELY_NAMES if row.has_number and not is_counted else Verdict.NAMES
        verdict = judge(header.cells, header.body)
        if verdict in (Verdict.NAMES, Verdict.DATA):
            return verdict
        if any(fold_name(cell.strip()) in self._known for cell in header.cells):
            return Verdict.NAMES
        if any(f"column_{place}" in self._known for place in range(2, len(header.cells) + 1)):
            return Verdict.DATA
        return Verdict.NAMES if verdict == Verdict.LIKELY_NAMES and len(header.cells) != row.width else verdict

    def _ask(self, row: Row, above: Sequence[Row]) -> None:
        skipped = {"skip_first": len(above)} if above else {}
        answers = [
            Answer(f"row {row.number} has the names", {"header_row": row.number}),
            Answer(f"row {row.number} is the first record", {"header_row": 0, **skipped}),
        ]
        if above and above[-1].width > 1:
            answers.append(Answer(f"row {above[-1].number} has the names", {"header_row": above[-1].number}))
            answers.append(Answer("all rows are records", {"header_row": 0}))
        elif above:
            answers.append(Answer("each line is one cell", {"delimiter": NO_DELIMITER}))
        self._decisions.ask(f"It is unclear whether row {row.number} is the header: {_show_row(row)}.", *answers)

    def _without_hash(self, row: Row) -> Row:
        """`# a,b` names the columns a and b, but "# of rooms" is a name."""
        if not row.line.startswith("# ") or row.line.startswith("# of ") or fold_name(row.cells[0]) in self._known:
            return row
        return replace(row, cells=make_splitter(self._syntax).row(row.line[1:].lstrip(), 0).cells)

    def _candidate(self, rows: Sequence[Row]) -> int:
        """The index of the first row that is no title. A title fills fewer cells than most records do."""
        width = usual_width(rows)
        full = [index for index, row in enumerate(rows) if row.width == width]
        if 2 * len(full) <= len(rows) - full[0] or (len(full) == 1 and len(rows) > 2):
            return 0  # No width is that of a table.
        is_ragged = len(full) < len(rows) - full[0]
        usual_reach = statistics.median_high(rows[index].reach for index in full[len(full) // 2 :])
        first = next(index for index in full if rows[index].reach >= usual_reach)
        # Where most records have gaps at their end, a title may be as full as they are.
        fullest = max((index for index in full if index <= first + _MOST_FULL_TITLES), key=lambda i: rows[i].reach)
        if judge(rows[fullest].cells, rows[fullest + 1 :]) == Verdict.NAMES:
            return fullest
        # A header may lack its last names or have another width than the records, and a record may end in gaps.
        for index, row in enumerate(rows[:first]):
            below = rows[index + 1 :]
            if row.width == width:
                is_header = row.reach > 1 and rows[first].has_number
                if is_header or row.has_number or judge(row.cells, below) == Verdict.DATA:
                    return index
            elif self._fit(row, below) or (row.reach > width and not row.has_number and is_ragged):
                return index
        return first

    def _fit(self, row: Row, body: Sequence[Row]) -> list[str] | None:
        """A header of another width than the rows, brought to theirs; None if nothing explains the difference."""
        width = usual_width(body)
        full = [other for other in body if other.width == width]
        if 2 * len(full) <= len(body) or row.width == width:
            return None
        if row.width > width:
            return row.cells[:width] if row.reach <= width else None
        if all(other.reach <= row.width for other in full):
            return row.cells + [""] * (width - row.width)
        if row.width == width - 1 and self._have_row_names(row, full):
            return [ROW_NAME, *row.cells]
        return None

    def _have_row_names(self, header: Row, body: Sequence[Row]) -> bool:
        """R starts each row with its name, which is distinct, and gives that column no name in the header."""
        names = [row.cells[0] for row in body]
        if len(set(names)) < len(names):
            return False
        if header.quoted and all(0 in row.quoted for row in body):
            return True
        counts = names in ([str(start + index) for index in range(len(names))] for start in (0, 1))
        return header.width > 1 and (counts or column_kind(names) == TEXT or self._syntax.delimiter != ",")

    def _take_names(self, row: Row, body: Sequence[Row]) -> TableHeader:
        return TableHeader(self._fit(row, body) or row.cells, row, body, self._skip_first or 0)

    def _make_nameless(self, rows: Sequence[Row]) -> TableHeader:
        records = rows[self._skip_first :] or rows
        width = usual_width(records)
        if 2 * sum(row.width == width for row in records) <= len(records):
            width = records[0].width
        return TableHeader([""] * width, None, rows, self._skip_first or 0)

    def _with_units(self, header: TableHeader) -> TableHeader:
        """Words under the header, above values, are units. Else they may be more names, or a record with a mistake."""
        count = _rows_of_words(header)
        if not count or self._skip_first == 0:
            return header
        row, below = header.body[0], columns_of(header.body[count:], len(header.cells))
        words = {index: row.cells[index].strip() for index in below if kind_of(row.cells[index]) == TEXT}
        above_values = [word for index, word in words.items() if column_kind(below[index]) in TYPED]
        are_units = all(map(_UNIT.fullmatch, above_values))
        if self._skip_first is None:
            text = f"Row {row.number} has words where the rows below have values ({_show_row(row)})"
            record = Answer("it is a record", {"skip_first": 0})
            names = [header.cells[index].strip() for index in words]
            # The row above may have been a title, or one of groups of columns.
            is_set_apart = header.row is not None and row.number > header.row.number + 1
            may_be_names = is_set_apart or row.width == 1 or not all(names) or len(set(names)) < len(names)
            if may_be_names or not are_units or (count == 1 and len(words) > len(above_values)):
                skipped = Answer("it is to be left out", {"skip_first": count})
                self._decisions.ask(f"{text}.", skipped, record, Answer("it has the names", {"header_row": row.number}))
                return header
            text += f", so {counted(count, 'row')} under the header {'is' if count == 1 else 'are'} left out."
            self._decisions.take(text, {"skip_first": count}, other=record, changes_data=True)
        units = {}
        for index, cell in enumerate(row.cells if are_units and count == 1 else ()):
            if kind_of(cell) == TEXT and len(cell) <= _LONGEST_UNIT:
                units[index] = re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell.strip())
        return replace(header, skipped=self._skip_first or count, units=units)


def _is_title(row: Row, records: Sequence[Row]) -> bool:
    """One cell. If it is padded like a record with gaps, it has to be unlike their first cells."""
    vote = _vote(row.cells[0].strip(), [record.cells[0] for record in records])
    return row.reach == 1 and (row.width == 1 or vote in (_NAME, _UNLIKE))


def _has_title(rows: Sequence[Row]) -> bool:
    """For one column of text, where a title is as wide as the header: the second row could be the header too."""
    second = rows[1].cells[0]
    are_codes = all(kind_of(row.cells[0]) == TEXT and _form(row.cells[0]) not in ("", ".") for row in rows[2:])
    return are_codes and kind_of(second) == TEXT and not _form(second)


def _show_row(row: Row) -> str:
    return listing([excerpt(cell, 30) for cell in row.cells], 5)


def _rows_of_words(header: TableHeader) -> int:
    """How many rows under the header have words, and no value, in the columns of values."""
    rows = header.body[:_MOST_ROWS_OF_UNITS]
    for count, row in enumerate(rows):
        if row.width != len(header.cells) or row.is_misquoted:
            return count
        below = columns_of(header.body[count + 1 :][:_FEW_ROWS], row.width)
        if {kind_of(row.cells[index]) for index, cells in below.items() if _are_values(cells)} - {GAP} != {TEXT}:
            return count
    return len(rows)


def _are_values(cells: Sequence[str]) -> bool:
    """Whether only the first few cells, if any, are text."""
    kinds = [kind for kind in map(kind_of, cells) if kind != GAP]
    return bool(kinds) and kinds[-1] in TYPED and TEXT not in kinds[_MOST_ROWS_OF_UNITS - 1 :]


def distinct_names(cells: Sequence[str], decisions: Decisions) -> list[str]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = written = cell.strip() or f"column_{place}"
        while name in names:
            name = f"{name}_{place}"
        if name != written:
            decisions.take(f"Two columns are named {written}, so the one in column {place} is {name}.")
        names[name] = None
    return list(names)


def footer_rows(last_rows: Sequence[LastRow], decisions: Decisions) -> int:
    """How many rows at the end are totals, or remarks such as "Source: the census"."""
    rows, is_sure = list(last_rows), True
    while len(last_rows) - len(rows) < _MOST_FOOTER_ROWS:
        records = [other for other in rows[:-1] if not other.is_bad and any(other.cells[1:])]
        if not records:
            break
        row = rows[-1]
        is_unnamed = not row.cells[0] and len(records) > 2 and all(other.cells[0] for other in records)
        if _is_total(row, records):
            # A firm or a category may be called so. At the end of a long table, that would be a strange chance.
            is_sure &= len(last_rows) == LAST_ROWS or _has_sum(row, records) or _is_unlike_records(row, records)
        elif not (_is_remark(row, rows[:-1], records) or (is_unnamed and _has_sum(row, records))):
            break
        rows.pop()
    count = len(last_rows) - len(rows)
    if not count:
        return 0
    start = excerpt(next(filter(None, last_rows[-count].cells), ""), 30)
    data = Answer("that is data", {"skip_last": 0})
    if not is_sure:
        text = f"Its last rows, from {start} on, may be a total or a record."
        decisions.ask(text, Answer("that is a total", {"skip_last": count}), data)
        return 0
    text = f"Skipped {counted(count, 'row')} of totals or remarks at the end, from {start} on."
    decisions.take(text, {"skip_last": count}, other=data, changes_data=True)
    return count


def _is_total(row: LastRow, records: Sequence[LastRow]) -> bool:
    kinds = [kind_of(cell) for cell in row.cells]
    if row.is_bad or TEXT not in kinds or NUMBER not in kinds or kinds.index(NUMBER) < kinds.index(TEXT):
        return False
    index = kinds.index(TEXT)
    is_category = any(other.cells[index] == row.cells[index] for other in records)
    return bool(_TOTAL.fullmatch(row.cells[index].strip(" :*"))) and not is_category


def _has_sum(row: LastRow, records: Sequence[LastRow]) -> bool:
    for index, cell in enumerate(row.cells):
        with suppress(ValueError):
            numbers = [float(other.cells[index] or 0) for other in records]
            if sum(map(bool, numbers)) > 1 and math.isclose(float(cell), sum(numbers), rel_tol=1e-6):
                return True
    return False


def _is_remark(row: LastRow, above: Sequence[LastRow], records: Sequence[LastRow]) -> bool:
    """Words in the first cell alone, where a record has a value or where a blank row sets them apart."""
    if any(row.cells[1:]) or kind_of(row.cells[0]) != TEXT:
        return False
    last = above.index(records[-1])
    if any(not any(other.cells[1:]) for other in above[:last] if not other.is_bad):
        return False  # Some records are like that.
    is_set_apart = row.number - records[-1].number > len(above) - last
    if row.is_bad and re.search(r"[,;\t|]", row.cells[0]):  # It may be a record that is cut off.
        return is_set_apart and not _DIGITS.match(row.cells[0])
    return is_set_apart or column_kind(other.cells[0] for other in records) in TYPED or ": " in row.cells[0]


def _is_unlike_records(row: LastRow, records: Sequence[LastRow]) -> bool:
    """Whether it has a word where they have values, or a gap where they have none."""
    for index, cell in enumerate(row.cells):
        cells = [other.cells[index] for other in records]
        if (kind_of(cell) == TEXT and column_kind(cells) in TYPED) or (not cell and all(cells)):
            return True
    return False
