"""Where a text table's names are, and which rows above and below its records are none.

To tell names from data, each column compares its first cell with the cells below. A word above numbers speaks for
names. A number above numbers, or a text that is like those below it, speaks for data. The hard cases are tables of
words alone, and numbers that are names: years, or the 0, 1, 2 that pandas writes for columns that have none.
"""

import enum
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shardwright.converters.decisions import Decisions
from shardwright.converters.tables.cells import excerpt
from shardwright.converters.tables.sample import (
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
from shardwright.converters.tables.spooling import folded
from shardwright.converters.tables.syntax import NO_DELIMITER, Syntax, splitter
from shardwright.converters.tables.text import LAST_ROWS, LastRow
from shardwright.errors import DataError, counted, listing
from shardwright.questions import Answer

ROW_NAME = "row_name"
_YEARS = range(1800, 2101)
_DIGITS = re.compile(r"\d+")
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
_LONG_SERIES, _SHORT_SERIES = 6, 3
_FEWEST_FOR_CATEGORIES, _RARE_SHARE = 6, 0.05
_FEW_ROWS = 20
_SHORTEST_CODE = 6
_SENTENCE_WORDS = 4
_MOST_FOOTER_ROWS = 8
_MOST_ROWS_OF_UNITS, _LONGEST_UNIT = 3, 20


class Verdict(enum.Enum):
    """What the first row is. Where it is only likely, the user is asked."""

    NAMES = enum.auto()
    LIKELY_NAMES = enum.auto()
    LIKELY_DATA = enum.auto()
    DATA = enum.auto()


def judge(first: Sequence[str], body: Sequence[Row]) -> Verdict:
    first = [cell.strip() for cell in first]
    others = [row for row in body if not _repeats(row, first)]
    columns = {index: [cell.strip() for cell in cells] for index, cells in columns_of(others, len(first)).items()}
    are_words = all(kind_of(first[index]) == TEXT and not suffix_of(first[index]) for index in columns)
    if are_words and any(column_kind(cells) in TYPED for cells in columns.values()):
        return Verdict.NAMES  # The usual case needs no vote.
    by_vote: dict[str, list[int]] = {vote: [] for vote in ("", "name", "value", "file", "alike", "recurs", "unlike")}
    for index, cells in columns.items():
        by_vote[_vote(first[index], cells)].append(index)
    values, alike = by_vote["value"], by_vote["alike"] + by_vote["recurs"]
    numbers = {index: first[index] for index in values if kind_of(first[index]) == NUMBER}
    if by_vote["name"]:
        is_outvoted = len(values) + len(by_vote["file"]) >= len(by_vote["name"])
        return Verdict.LIKELY_NAMES if is_outvoted and not _increase(numbers) else Verdict.NAMES
    if by_vote["file"] or (values and alike) or (by_vote["recurs"] and not by_vote["unlike"] and len(first) > 1):
        return Verdict.DATA
    if numbers and len(numbers) == len(values) and _is_series(numbers, len(first)):
        if _is_unlike_the_rest(first, numbers, columns):
            return Verdict.NAMES
        return Verdict.LIKELY_NAMES if TEXT in map(kind_of, first) else Verdict.LIKELY_DATA
    if values:
        follows_a_name = kind_of(first[0]) == TEXT and len(numbers) > 1 and _increase(numbers)
        return Verdict.LIKELY_DATA if follows_a_name or len(by_vote["unlike"]) >= len(values) else Verdict.DATA
    if len(alike) == len(columns) > 1 or (len(first) == 1 and len(first[0].split()) >= _SENTENCE_WORDS):
        return Verdict.DATA
    if alike:
        return Verdict.LIKELY_NAMES
    return Verdict.NAMES if by_vote["unlike"] or _are_spelt_like_names(first, columns) else Verdict.LIKELY_NAMES


def _repeats(row: Row, first: list[str]) -> bool:
    """Files that were joined repeat their header."""
    return len(first) > 1 and row.cells[0].strip() == first[0] and [cell.strip() for cell in row.cells] == first


def _vote(cell: str, cells: Sequence[str]) -> str:
    """How the first cell of a column compares with the others."""
    own, usual = kind_of(cell), column_kind(cells)
    if own == GAP:
        return ""
    if usual in TYPED and own != usual:
        return "name"
    if own in TYPED:
        return "value"
    if usual != TEXT:
        return ""
    cells = list(filter(None, cells))

    def most(count: int) -> bool:
        return 2 * count > len(cells)

    counts, suffixes = Counter(cells), Counter(map(suffix_of, cells))
    forms = Counter(_DIGITS.sub("0", other) for other in cells if _DIGITS.search(other))
    are_categories = len(cells) >= _FEWEST_FOR_CATEGORIES and 2 * len(counts) <= len(cells)
    if suffix_of(cell) and most(suffixes[suffix_of(cell)]):
        return "file"
    if cell in counts and are_categories:
        return "recurs"
    # Among many distinct words, the header's may turn up by chance.
    is_among_few = cell in counts and len(cells) < _FEW_ROWS
    if is_among_few or most(forms[_DIGITS.sub("0", cell)]) or most(sum(_are_alike(cell, other) for other in cells)):
        return "alike"
    # Where many categories occur only once, the first row may well have one more.
    are_all_seen = are_categories and list(counts.values()).count(1) <= _RARE_SHARE * len(cells)
    have_one_form = most(len(cells) - suffixes[None]) or most(max(forms.values(), default=0))
    return "unlike" if are_all_seen or have_one_form else ""


def _are_alike(cell: str, other: str) -> bool:
    """Whether both are sentences, or codes of one length such as hashes."""
    if cell.endswith((".", "!")):
        return other.endswith((".", "!", "?"))
    return len(cell) == len(other) >= _SHORTEST_CODE and bool(_DIGITS.search(cell) and _DIGITS.search(other))


def _are_spelt_like_names(first: Sequence[str], columns: dict[int, list[str]]) -> bool:
    """For words above words."""
    names = list(filter(None, first))
    if any(len(name.split()) >= _SENTENCE_WORDS for name in names) or not all(first[1:-1]):
        return False
    if 2 * sum(bool(_USUAL_NAME.fullmatch(name)) for name in names) >= len(names):
        return True
    for index, cells in columns.items():
        are_sentences = 2 * sum(len(cell.split()) >= _SENTENCE_WORDS for cell in cells) > len(cells)
        have_capitals = first[index].islower() and len(cells) > 1 and all(cell[:1].isupper() for cell in cells)
        if first[index].isidentifier() and (are_sentences or have_capitals):
            return True
    return False


def _increase(numbers: dict[int, str]) -> bool:
    """Whether there are numbers, and they all rise or, if there are many, all fall."""
    try:
        values = [float(cell.replace(",", ".")) for cell in numbers.values()]
    except ValueError:
        return False
    steps = [after - before for before, after in itertools.pairwise(values)]
    falls = len(values) >= _LONG_SERIES and all(step < 0 for step in steps)
    return bool(values) and (falls or all(step > 0 for step in steps))


def _are_years(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() and len(cell) == 4 and int(cell) in _YEARS for cell in cells)


def _count_columns(numbers: dict[int, str], start: int) -> bool:
    """Whether they are `start`, `start` + 1 and so on."""
    left = min(numbers)
    return all(cell == str(index - left + start) for index, cell in numbers.items())


def _is_series(numbers: dict[int, str], width: int) -> bool:
    """Whether numbers could name columns: years, counts, or steps along an axis such as wavelengths."""
    cells = list(numbers.values())
    if len(cells) == 1:
        return width - 1 in numbers and (cells == ["0"] or _are_years(cells))
    if not _increase(numbers):
        return False
    if _are_years(cells) or _count_columns(numbers, 0) or _count_columns(numbers, 1):
        return True
    follow_a_name = 0 not in numbers and len(cells) >= _SHORT_SERIES and all(map(str.isdecimal, cells))
    return follow_a_name or len(cells) >= _LONG_SERIES


def _is_unlike_the_rest(first: Sequence[str], numbers: dict[int, str], columns: dict[int, list[str]]) -> bool:
    """Whether a series cannot be a row like those below it."""
    below = [columns[index] for index in numbers]
    if not below[0]:
        return False
    has_index = not first[0] and all(cell and "." not in cell for cell in columns[0])
    if has_index and min(numbers) == 1 and _count_columns(numbers, 0):
        return True
    if len(numbers) > 1 and _are_years(list(numbers.values())):
        return not any(all(_are_years([cell]) for cell in cells) for cells in below)
    if len(numbers) < _SHORT_SERIES or not (_count_columns(numbers, 0) or kind_of(first[0]) == TEXT):
        return False
    if not all(map(str.isdecimal, numbers.values())):
        return False
    return any(not any(cell.lstrip("-").isdecimal() for cell in cells) and any(cells) for cells in below)


@dataclass(frozen=True)
class Header:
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

    `known` are the `folded` names that the user speaks of, or that the files before this one have. `skip_first` is
    the user's number of rows between the header and the records.
    """

    def __init__(self, syntax: Syntax, decisions: Decisions, known: Collection[str], skip_first: int | None) -> None:
        self._syntax, self._decisions, self._known, self._skip_first = syntax, decisions, known, skip_first

    def given(self, rows: Sequence[Row], number: int) -> Header:
        if number == 0:
            return self._nameless(rows)
        row = next((row for row in rows if row.number == number), None)
        if row is None:
            raise DataError(f"row {number} is empty, so it cannot be the header.")
        return self._with_units(
            self._named(self._without_hash(row), [other for other in rows if other.number > number])
        )

    def found(self, comments: Sequence[Row], rows: Sequence[Row]) -> Header:
        """`comments` are the lines at the top that start with #. NumPy writes the names in the last of them."""
        if comments and judge(rows[0].cells, rows[1:]) != Verdict.NAMES:
            last = self._without_hash(comments[-1])
            is_sentence = last.line.endswith((".", ":")) and last.line.count(" ") > 1
            fits = last.reach and last.width == usual_width(rows)
            if fits and not is_sentence and judge(last.cells, rows) != Verdict.DATA:
                return self._named(last, rows)
        index = self._candidate(rows)
        row, above = rows[index], rows[:index]
        header = self._named(row, rows[index + 1 :])
        verdict = self._verdict(header, row)
        # With two columns, a lone cell above may as well be the header of one column of decimal commas.
        are_titles = self._skip_first is None and row.width > 2 and all(other.reach == 1 for other in above)
        if verdict == Verdict.DATA and (are_titles or len(above) == (self._skip_first or 0)):
            text = f"Row {row.number} is like the rows below it, so it is a record, and the columns are numbered."
            self._decisions.take(text, {"header_row": 0}, other=Answer("it has the names", {"header_row": row.number}))
            if above and are_titles:
                text = f"Skipped {counted(len(above), 'row')} of titles above the records."
                other = Answer("they are records", {"header_row": 0})
                self._decisions.take(text, {"skip_first": len(above)}, other=other, changes_data=True)
            return replace(self._nameless(rows[len(above) :]), skipped=len(above))
        has_data_above = any(other.has_number and other.reach >= row.width - 1 > 1 for other in above)
        if verdict != Verdict.NAMES or has_data_above:
            self._ask(row, above)
            return header if verdict in (Verdict.NAMES, Verdict.LIKELY_NAMES) else self._nameless(rows)
        if above:
            text = f"Took row {row.number} as the header and left out {counted(len(above), 'row')} above it."
            other = Answer("the header is further up", {"header_row": above[-1].number})
            self._decisions.take(text, {"header_row": row.number}, other=other, changes_data=True)
        return self._with_units(self._with_second_row(header))

    def _verdict(self, header: Header, row: Row) -> Verdict:
        if len(header.cells) > row.width and header.cells[0] == ROW_NAME:
            # It may as well be a record that lacks a cell, unless its numbers are the ones that pandas gives.
            is_counted = row.cells == [str(index) for index in range(row.width)]
            return Verdict.LIKELY_NAMES if row.has_number and not is_counted else Verdict.NAMES
        verdict = judge(header.cells, header.body)
        if verdict in (Verdict.NAMES, Verdict.DATA):
            return verdict
        if any(folded(cell.strip()) in self._known for cell in header.cells):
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
        elif above:
            answers.append(Answer("each line is one cell", {"delimiter": NO_DELIMITER}))
        self._decisions.ask(f"It is unclear whether row {row.number} is the header: {_shown(row)}.", *answers)

    def _without_hash(self, row: Row) -> Row:
        """`# a,b` names the columns a and b, but "# of rooms" is a name."""
        if not row.line.startswith("# ") or row.line.startswith("# of ") or folded(row.cells[0]) in self._known:
            return row
        return replace(row, cells=splitter(self._syntax).row(row.line[1:].lstrip(), 0).cells)

    def _candidate(self, rows: Sequence[Row]) -> int:
        """The index of the first row that is no title. A spreadsheet pads a title with empty cells."""
        width = usual_width(rows)
        full = [index for index, row in enumerate(rows) if row.width == width]
        table = rows[full[0] :]
        is_ragged = len(full) == 1 or len(full) < len(table)
        if 2 * len(full) < len(rows) and is_ragged and (rows[0].width > 1 or 2 * len(full) <= len(table)):
            return 0
        reach = max(rows[index].reach for index in full)
        index = next(index for index in full if rows[index].reach == reach)
        if judge(rows[index].cells, rows[index + 1 :]) == Verdict.NAMES:
            return index
        if full[0] > 0 and not rows[0].has_number and rows[0].reach > width and len(full) < len(table):
            return 0  # Most rows leave out their last cells.
        if index != full[0] and (rows[index].has_number or rows[full[0]].has_number):
            # The header has no name for its last columns, or the first row of data has gaps there.
            if judge(rows[full[0]].cells, table[1:]) == Verdict.DATA:
                return full[0]
            return max(full[: full.index(index)], key=lambda other: rows[other].reach)
        above = full[0] - 1
        while above > 0 and rows[above].has_number and rows[above - 1].width == rows[above].width:
            above -= 1  # Only some rows have a delimiter at their end.
        if above >= 0 and self._fitted(rows[above], rows[above + 1 :]) is not None:
            return above
        return index

    def _fitted(self, row: Row, body: Sequence[Row]) -> list[str] | None:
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

    def _named(self, row: Row, body: Sequence[Row]) -> Header:
        return Header(self._fitted(row, body) or row.cells, row, body, self._skip_first or 0)

    def _nameless(self, rows: Sequence[Row]) -> Header:
        records = rows[self._skip_first :] or rows
        width = usual_width(records)
        if 2 * sum(row.width == width for row in records) <= len(records):
            width = records[0].width
        return Header([""] * width, None, rows, self._skip_first or 0)

    def _with_second_row(self, header: Header) -> Header:
        """A row that names only some columns, or some twice, is one of groups if a row of words follows it."""
        upper = [cell.strip() for cell in header.cells]
        if self._skip_first is not None or not _rows_of_words(header):
            return header
        row = header.body[0]
        lower = [cell.strip() for cell in row.cells[: row.reach]]
        named = upper[1 : len(lower)]
        if not all(lower[1:]) or (all(named) and len({*upper[:1], *named}) > len(named)):
            return header
        if len(set(lower)) < len(lower):
            groups = [next(filter(None, upper[index::-1]), "") for index in range(len(upper))]
            lower = [f"{group}/{cell}".strip("/") for group, cell in zip(groups, lower, strict=False)]
        other = Answer(f"row {row.number} is a record", {"skip_first": 0})
        self._decisions.take(
            f"Row {row.number} names the columns, under a row of groups.", other=other, changes_data=True
        )
        return Header([lower[0] or upper[0], *lower[1:], *upper[len(lower) :]], row, header.body[1:])

    def _with_units(self, header: Header) -> Header:
        count = _rows_of_words(header)
        if not count or self._skip_first == 0:
            return header
        first, below = header.body[0], columns_of(header.body[count:], len(header.cells))
        filled = {index: first.cells[index].strip() for index in below if kind_of(first.cells[index]) == TEXT}
        words = {index: cell for index, cell in filled.items() if column_kind(below[index]) in TYPED}
        are_units = all(map(_UNIT.fullmatch, words.values()))
        if self._skip_first is None:
            text = f"Row {first.number} has words where the rows below have values ({_shown(first)})"
            record = Answer("it is a record", {"skip_first": 0})
            if not are_units or (count == 1 and len(filled) > len(words)):
                self._decisions.ask(f"{text}.", Answer("it belongs to the header", {"skip_first": count}), record)
                return header
            text += f", so {counted(count, 'row')} under the header {'is' if count == 1 else 'are'} left out."
            self._decisions.take(text, {"skip_first": count}, other=record, changes_data=True)
        cells = {index: cell.strip() for index, cell in enumerate(first.cells) if are_units and count == 1}
        units = {index: re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell) for index, cell in cells.items()}
        units = {index: unit for index, unit in units.items() if kind_of(unit) == TEXT and len(unit) <= _LONGEST_UNIT}
        return replace(header, skipped=self._skip_first or count, units=units)


def _shown(row: Row) -> str:
    return listing([excerpt(cell, 30) for cell in row.cells], 5)


def _rows_of_words(header: Header) -> int:
    """How many rows under the header have words, and no value, in the columns of values."""
    width, count = len(header.cells), 0
    for row in header.body[:_MOST_ROWS_OF_UNITS]:
        below = (
            columns_of(header.body[count + 1 :][:_FEW_ROWS], width)
            if row.width == width and not row.is_misquoted
            else {}
        )
        if {kind_of(row.cells[index]) for index, cells in below.items() if _are_values(cells)} - {GAP} != {TEXT}:
            break
        count += 1
    return count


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
