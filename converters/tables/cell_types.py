"""Choose how each text column is read, from what all its cells could be, and say where that was in doubt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardwright.converters.source import Context
from shardwright.converters.tables.cell_observations import MARKS, CellObservation
from shardwright.converters.tables.cells import ISO, Reading
from shardwright.errors import DataError, Placeholder, counted, listing, option
from shardwright.format import dtypes

_MANY_NUMBERS = re.compile(r"(-?[\d.]+ ){10}")


@dataclass(frozen=True)
class Hints:
    """What is known of the files before their cells are read."""

    format: str
    delimiter: str = ""
    decimal: str | None = None
    date_format: str | None = None


class CellTypes:
    """Settles `readings`, which lacks the columns that stay text."""

    def __init__(self, columns: Mapping[str, CellObservation], hints: Hints, context: Context) -> None:
        self._columns, self._hints, self._context = columns, hints, context
        self._mark = hints.decimal or self._agreed_mark()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.readings: dict[str, Reading] = {}
        for name, column in columns.items():
            reading = self._reading(name, column)
            if reading is not None:
                self.readings[name] = reading
        self._remark_on_text()
        self._remark_on_errors()
        self._remark_on_markers()
        if hints.decimal is None:
            self._remark_on_lists()

    def _agreed_mark(self) -> str | None:
        """The decimal mark of the columns that leave no doubt."""
        possible = ([mark for mark in MARKS if mark in column.fits] for column in self._columns.values())
        votes = {marks[0] for marks in possible if len(marks) == 1}
        if len(votes) == 1:
            return votes.pop()
        return "." if votes and self._hints.delimiter != ";" else None

    def _reading(self, name: str, column: CellObservation) -> Reading | None:
        wanted, found = self._context.wanted_dtype(name), self._found(name, column)
        if wanted is None:
            are_all_nans = not column.filled and column.nans
            return Reading("float32", ".") if are_all_nans else found
        if found is not None and dtypes.is_time(found.dtype):
            return Reading(wanted, found.style) if wanted.startswith("datetime") else found
        if wanted.startswith("datetime"):
            return Reading(wanted, self._hints.date_format or ISO)
        if found is not None and found.style in MARKS:
            return Reading(wanted, found.style)
        return Reading(wanted, self._mark or ".")

    def _found(self, name: str, column: CellObservation) -> Reading | None:
        """What the cells alone say."""
        as_text = option("cast", {name: "text"})
        marks = self._marks(column.fits)
        if len(marks) > 1:
            raise DataError(
                f"Column {name!r} holds numbers such as {column.example!r}, whose mark may be for decimals or for "
                f"thousands. Pass {option('decimal', '.')} or {option('decimal', ',')} to say which is the decimal "
                f"mark, or {as_text} if they are no numbers."
            )
        styles = marks or [style for style in column.fits if style not in MARKS]
        if len(styles) > 1:
            raise DataError(
                f"Column {name!r} holds dates such as {column.example!r}, where day and month could be either way "
                f"round. Pass {option('date_format', styles[0])} or {option('date_format', styles[1])}, or {as_text}."
            )
        return Reading(column.fits[styles[0]], styles[0]) if styles else None

    def _marks(self, fits: Mapping[str, str]) -> list[str]:
        """The decimal marks that remain possible for a column."""
        marks = [mark for mark in MARKS if mark in fits]
        fits_both = len(marks) == len(MARKS)
        if fits_both and fits["."] == fits[","] and fits["."] in dtypes.INTEGERS:
            return ["."]
        if self._mark is not None:
            return [mark for mark in marks if mark == self._mark]
        # 1.234 is a decimal, unless semicolons tell of a country where the point marks thousands.
        if fits_both and fits["."] in dtypes.FLOATS and (self._hints.delimiter != ";" or fits[","] in dtypes.FLOATS):
            return ["."]
        return marks

    def _remark_on_text(self) -> None:
        texts = {name: column for name, column in self._columns.items() if name not in self.readings}
        mixed = [
            name
            for name, column in texts.items()
            if column.odd_example and column.odd < column.filled / 2 and not column.markers
        ]
        if mixed:
            name, column = mixed[0], texts[mixed[0]]
            alike = f" The same goes for {listing(mixed[1:])}." if mixed[1:] else ""
            self.notes.append(
                f"Column {name} is text, because {column.odd:,} of its {column.filled:,} values, such as "
                f"{column.odd_example!r}, are not numbers. Pass {option('na', [column.odd_example])} if that means a "
                f"gap, or {option('cast', {name: 'float64'})} to treat such rows as bad.{alike}"
            )
        for name, column in texts.items():
            if _MANY_NUMBERS.match(column.example):
                reshape = option("reshape", {name: Placeholder("SHAPE")})
                self.notes.append(f"Column {name} lists numbers as text. {reshape}, such as 48x48, makes an array.")

    def _remark_on_errors(self) -> None:
        names = [name for name in self.readings if self._columns[name].errors]
        if names:
            cells = counted(sum(self._columns[name].errors for name in names), "cell")
            self.notes.append(f"Read {cells} with a spreadsheet's error, such as #DIV/0!, as gaps in {listing(names)}.")

    def _remark_on_markers(self) -> None:
        marked = {
            name: column.markers
            for name, column in self._columns.items()
            if name not in self.readings and column.markers and column.odd < column.filled
        }
        if marked:
            markers = sorted({marker for markers in marked.values() for marker in markers})
            self.warnings.append(
                f"Kept {listing(list(marked))} as text, though all values but {listing(list(map(repr, markers)))} are "
                f"numbers. Pass {option('na', markers)} if that means a gap, or {_as_text(list(marked))}."
            )

    def _remark_on_lists(self) -> None:
        """A comma in a cell may also stand between the items of a list, as in "3,10"."""
        inferred = {name: found for name, found in self.readings.items() if not self._context.wanted_dtype(name)}
        is_proven = self._hints.delimiter == ";" or any(
            column.proves_decimal_comma for column in self._columns.values()
        )
        commas = [name for name, found in inferred.items() if found.style == "," and not is_proven]
        if commas:
            self.warnings.append(
                f"Read {listing(commas)} with a comma as the decimal mark, as in {self._columns[commas[0]].example!r}. "
                f"Pass {option('decimal', ',')} if that is right, or {_as_text(commas)} if they are lists or codes."
            )
        grouped = [name for name in inferred if name not in commas and self._may_list_ids(name)]
        if grouped:
            mark, example = inferred[grouped[0]].style, self._columns[grouped[0]].grouped_example
            self.warnings.append(
                f"Read {listing(grouped)} as numbers with thousands marks, as in {example!r}. "
                f"Pass {option('decimal', mark)} if that is right, or {_as_text(grouped)} if they are lists."
            )

    def _may_list_ids(self, name: str) -> bool:
        column = self._columns[name]
        is_integer = self.readings[name].dtype in dtypes.INTEGERS
        return is_integer and bool(column.grouped_example) and not column.has_other_numbers


def _as_text(names: list[str]) -> str:
    return option("cast", dict.fromkeys(names, "text"))
