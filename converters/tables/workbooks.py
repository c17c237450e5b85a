"""Excel and OpenDocument workbooks. A sheet is written out as CSV, and so gets the same rules as any text table.

A workbook (.xlsx, .xlsb, .xls or .ods) is held in memory while it is read. A formula gives its stored result, and an
error is a gap. In .xlsx and .xls, a cell that is merged over several rows is in each of them.
"""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from shardwright import storage
from shardwright.converters.formats import explain_errors
from shardwright.converters.splits import split_in
from shardwright.converters.tables.spooling import SpooledTable
from shardwright.errors import DataError, listing, missing_extra, unknown
from shardwright.questions import Answer

_EXACT_INTEGERS = 1 << 53
_MOST_OFFERED = 5
_SEARCHED_BYTES, _OVERLAP_BYTES = 1 << 20, 1 << 12
# The library gives all these as empty cells. A formula whose result is an empty text has the type "str".
_ERROR_CELL = re.compile(rb' t="e"|value-type="error"')
_UNCOMPUTED = re.compile(rb'<c r="(\w{2,12})"(?![^<>]* t="str")[^<>]*+><f[^<>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>')
_MERGED_ROWS = re.compile(rb'number-rows-spanned="(?!1")')


def sheets_of(book: SpooledTable, asked: Sequence[str]) -> list[SpooledTable]:
    """A table for each sheet to take, whose text is at its target's `scratch`."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise missing_extra("python-calamine", "excel") from None
    with explain_errors(book.url), storage.reader(book.url) as file:
        try:
            opened = calamine.CalamineWorkbook.from_filelike(file)
            worksheets = [sheet for sheet in opened.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in worksheets]
            for name in asked:
                if name not in names:
                    raise unknown("sheet", name, names)
            visible = [sheet.name for sheet in worksheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
            sheets = {name: opened.get_sheet_by_name(name) for name in asked or visible}
            taken = asked or _choose({name: sheet for name, sheet in sheets.items() if sheet.height}, book)
            _check_cells(book, {f"xl/worksheets/sheet{names.index(name) + 1}.xml": name for name in taken})
            tables = [book.member_named("sheet", name, place) for place, name in enumerate(taken)]
            for table in tables:
                _write(sheets[table.member], table.target.scratch)
        except calamine.CalamineError as error:
            raise DataError(f"it cannot be read as a workbook ({error}).") from error
    return tables


def _choose(sheets: dict[str, Any], book: SpooledTable) -> list[str]:
    if not sheets:
        raise DataError("it is empty.")
    # Beside a table, a sheet with one column or one row holds remarks.
    tables = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1] or list(sheets)
    splits = [name for name in sheets if split_in(name)]
    headers = [sheets[name].to_python(nrows=1) for name in splits]
    if len(splits) > 1 and all(
        name in splits or sheet.to_python(nrows=1) not in headers for name, sheet in sheets.items()
    ):
        tables = splits
    elif len(tables) > 1:
        book.decisions.ask(
            f"It has several sheets: {listing(tables)}.",
            Answer("all are to be joined", {"sheet": tables}),
            *(Answer(f"only {name} is wanted", {"sheet": [name]}) for name in tables[:_MOST_OFFERED]),
        )
        return tables[:1]
    if others := [name for name in sheets if name not in tables]:
        text = f"Took the sheets {listing(tables)}, and left out {listing(others)}."
        other = Answer(f"{others[0]} is wanted", {"sheet": others[:1]})
        book.decisions.take(text, {"sheet": tables}, other=other, changes_data=True)
    return tables


def _write(sheet: Any, url: str) -> None:
    """Each row keeps its number. Empty columns at the left are left out. A merged cell's value is in all its rows."""
    left = sheet.start[1] if sheet.height else 0
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        merged.setdefault(top, []).append((column - left, bottom))
    held: dict[int, tuple[str, int]] = {}
    with storage.writer(url, sync=False) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        for number, row in enumerate(sheet.iter_rows() if sheet.height else ()):
            cells = list(map(_as_text, row))
            held = {index: own for index, own in held.items() if own[1] >= number}
            for index, (value, _) in held.items() if any(cells) else ():
                cells[index] = value
            held |= {
                index: (cells[index], bottom) for index, bottom in merged.get(number, ()) if 0 <= index < len(cells)
            }
            writer.writerow([] if cells == [""] else cells)
        text.detach()


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        return str(int(value))  # A workbook has only floats.
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)


def _check_cells(book: SpooledTable, sheets: dict[str, str]) -> None:
    """Look in the XML for what the library loses. `sheets` has the name behind each member of the archive."""
    for member, xml in _members(book.url, [*sheets, "content.xml"] if sheets else []):
        if b"</f>" in xml and (match := _UNCOMPUTED.search(xml)):
            raise DataError(
                f"in the sheet {sheets.get(member)}, the formula in {match[1].decode()} has no stored result. Open the "
                "workbook in a spreadsheet program and save it, which stores the results."
            )
        if _MERGED_ROWS.search(xml):
            raise DataError("it has cells that are merged over several rows. Save it as .xlsx, where those are read.")
        if _ERROR_CELL.search(xml):
            book.decisions.take("Took the cells with an error, such as #DIV/0!, for gaps.", changes_data=True)


def _members(url: str, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Those that an archive has, in stretches that overlap. The older formats are no archives."""
    with storage.reader(url) as file:
        if not zipfile.is_zipfile(file):
            return
        with zipfile.ZipFile(file) as archive:
            for name in filter(archive.namelist().__contains__, names):
                with archive.open(name) as member:
                    tail = b""
                    while data := member.read(_SEARCHED_BYTES):
                        yield name, tail + data
                        tail = data[-_OVERLAP_BYTES:]
