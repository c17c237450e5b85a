"""Where a text table's names are, and where its data starts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shardwright.converters.tables.doubts import Doubt, FileRemarks, excerpt
from shardwright.converters.tables.first_row import Verdict, judge
from shardwright.converters.tables.sample import GAP, TEXT, TYPED, Row, column_kind, columns_of, kind_of, usual_width
from shardwright.converters.tables.syntax import NO_DELIMITER, WHITESPACE, Syntax, splitter
from shardwright.errors import DataError, Placeholder, counted, listing, option

ROW_NAME = "row_name"
_MOST_ROWS_OF_UNITS = 3
_ROWS_BELOW_UNITS = 20


@dataclass(frozen=True)
class Header:
    """A cell for each column, which is empty where the column has no name.

    Attributes:
        row: The row that has the names; None if the table has none.
        body: The sample's rows of data.
        is_sure: Whether the names differ in kind from the data, so that no row of data can equal them.
    """

    cells: list[str]
    row: Row | None
    body: Sequence[Row]
    is_sure: bool = False


class HeaderFinder:
    """Finds the header among a sample's rows.

    `asked_names` are the columns that the user speaks of. With `is_lenient`, an unclear first row is data.
    """

    def __init__(self, syntax: Syntax, remarks: FileRemarks, asked_names: Collection[str], *, is_lenient: bool) -> None:
        self._syntax, self._remarks, self._asked_names = syntax, remarks, asked_names
        self._is_lenient = is_lenient or syntax.delimiter == WHITESPACE

    def given(self, rows: Sequence[Row], number: int, skipped: int) -> Header:
        """With the row that the user names, and `skipped` rows between that and the data."""
        if number == 0:
            return _nameless(rows, skipped)
        row = next((row for row in rows if row.number == number), None)
        if row is None:
            raise DataError(f"row {number} is empty, so it cannot be the header.")
        return self._named(self._without_hash(row), [other for other in rows if other.number > number])

    def guessed(self, comments: Sequence[Row], rows: Sequence[Row], skipped: int) -> Header:
        """`comments` are the lines at the top that start with #. NumPy writes the names in the last of them."""
        if comments:
            last = self._without_hash(comments[-1])
            has_own_header = judge(rows[0].cells, rows[1:]) == Verdict.NAMES
            is_sentence = last.line.endswith((".", ":")) and last.line.count(" ") > 1
            is_data = judge(last.cells, rows) == Verdict.DATA
            if (
                last.width == usual_width(rows)
                and last.reach
                and not is_sentence
                and not has_own_header
                and not is_data
            ):
                self.note_comments(len(comments) - 1)
                return self._named(last, rows)
            self.note_comments(len(comments))
        index = self._candidate(rows)
        row, above, body = rows[index], rows[:index], rows[index + 1 :]
        header = self._named(row, body)
        verdict = judge(header.cells, body)
        if len(header.cells) > row.width and header.cells[0] == ROW_NAME:
            # It may as well be a record that lacks a cell, unless its numbers are the ones that pandas gives.
            is_counted = row.cells == [str(index) for index in range(row.width)]
            verdict = Verdict.DOUBTFUL_NAMES if row.has_number and not is_counted else Verdict.NAMES
        elif len(header.cells) != row.width and verdict == Verdict.DOUBTFUL_NAMES:
            verdict = Verdict.NAMES
        if verdict == Verdict.UNCLEAR and self._is_lenient:
            verdict = Verdict.DOUBTFUL_DATA
        is_data = verdict in (Verdict.DATA, Verdict.DOUBTFUL_DATA)
        if is_data and len(above) == skipped:
            self._tell_of_no_header(row, verdict)
            return _nameless(rows, skipped)
        has_data_above = any(other.has_number and other.reach >= row.width - 1 > 1 for other in above)
        if is_data or verdict == Verdict.UNCLEAR or has_data_above:
            raise _unclear(row, above)
        self._tell_of_header(row, above, verdict)
        return header

    def _without_hash(self, row: Row) -> Row:
        """`# a,b` names the columns a and b, but "# of rooms" is a name."""
        if not row.line.startswith("# ") or row.line.startswith("# of ") or row.cells[0] in self._asked_names:
            return row
        return replace(row, cells=splitter(self._syntax).row(row.line[1:].lstrip(), 0).cells)

    def note_comments(self, count: int) -> None:
        if count:
            self._remarks.notes.append(f"Skipped {counted(count, 'comment line')} at the top.")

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
        cells = self._fitted(row, body) or row.cells
        if cells[0] == ROW_NAME and len(cells) > row.width:
            self._remarks.notes.append(
                f"The header has one cell fewer than the rows, so their first column is named {ROW_NAME}."
            )
        return Header(cells, row, body, judge(cells, body) == Verdict.NAMES)

    def _tell_of_no_header(self, row: Row, verdict: Verdict) -> None:
        assumed = f"Row {row.number} is like the rows below it, so it is a record, and the columns are numbered."
        if verdict == Verdict.DATA:
            self._remarks.notes.append(assumed)
            return
        advice = f"Pass {option('header_row', row.number)} if it has the names, or {option('header_row', 0)}."
        self._remarks.doubts.append(Doubt(assumed, advice, is_about_header=True))

    def _tell_of_header(self, row: Row, above: Sequence[Row], verdict: Verdict) -> None:
        assumed = f"Took row {row.number} as the header"
        if above:
            self._remarks.notes.append(f"{assumed} and left out {counted(len(above), 'row')} above it.")
        assumed += f", though it could be data: {_shown(row)}."
        others = []
        if verdict == Verdict.DOUBTFUL_NAMES:
            others.append(f"{_no_header(above)} if it is a record")
        if above and verdict != Verdict.NAMES and above[-1].number == row.number - 1:
            if above[-1].width == 1:
                others.append(f"{option('delimiter', NO_DELIMITER)} if the file has one column")
            else:
                others.append(f"{option('header_row', above[-1].number)} if the row above has the names")
        if others:
            advice = f"Pass {', '.join(others)}, or {option('header_row', row.number)}."
            self._remarks.doubts.append(Doubt(assumed, advice, is_about_header=True))


def _nameless(rows: Sequence[Row], skipped: int) -> Header:
    counted_rows = rows[skipped:] or rows
    width = usual_width(counted_rows)
    if 2 * sum(row.width == width for row in counted_rows) <= len(counted_rows):
        width = counted_rows[0].width
    return Header([""] * width, None, rows)


def _shown(row: Row) -> str:
    return listing([excerpt(cell, 30) for cell in row.cells], 5)


def _no_header(above: Sequence[Row]) -> str:
    if above:
        return f"{option('header_row', 0)} with {option('skip_first', len(above))}"
    return option("header_row", 0)


def _unclear(row: Row, above: Sequence[Row]) -> DataError:
    text = (
        f"it is unclear which row is the header; row {row.number} holds {_shown(row)}. Pass {_no_header(above)} if "
        f"the data starts there, or {option('header_row', Placeholder('N') if above else row.number)} for the names."
    )
    if above and above[-1].width == 1:
        text += f" If the file has one column, pass {option('delimiter', NO_DELIMITER)}."
    return DataError(text)


def distinct_names(cells: Sequence[str], notes: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = written = cell.strip() or f"column_{place}"
        while name in names:
            name = f"{name}_{place}"
        if name != written:
            notes.append(f"Two columns are named {written}, so the one in column {place} is {name}.")
        names[name] = None
    return list(names)


def units_doubt(header: Header) -> Doubt | None:
    """Rows under the header that have words in every column of values: units, or more of the header."""
    width, count = len(header.cells), 0
    for row in header.body[:_MOST_ROWS_OF_UNITS]:
        if row.width != width:
            break
        below = columns_of(header.body[count + 1 :][:_ROWS_BELOW_UNITS], width)
        kinds = {kind_of(row.cells[index]) for index, cells in below.items() if _are_values(cells)}
        if kinds - {GAP} != {TEXT}:
            break
        count += 1
    if not count:
        return None
    first = header.body[0]
    return Doubt(
        f"Kept row {first.number} as a record, though it has words where the rows below have values: {_shown(first)}.",
        f"Pass {option('skip_first', count)} if that is units or more of the header, or {option('skip_first', 0)}.",
    )


def _are_values(cells: Sequence[str]) -> bool:
    """Whether only the first few cells, if any, are text."""
    kinds = [kind for kind in map(kind_of, cells) if kind != GAP]
    return bool(kinds) and kinds[-1] in TYPED and TEXT not in kinds[_MOST_ROWS_OF_UNITS - 1 :]
