"""Excel and OpenDocument workbooks. A sheet is written out as CSV, and so gets the same rules as any text table."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright import storage
from shardwright.converters import own_splits
from shardwright.converters.source import Context, LeftOut
from shardwright.converters.tables.doubts import Doubt, FileRemarks
from shardwright.converters.tables.files import open_bytes, reading
from shardwright.errors import DataError, listing, missing_extra, option, unknown

_EXACT_INTEGERS = 1 << 53
_SEARCHED_BYTES, _OVERLAP_BYTES = 1 << 20, 32
_SHEET_MEMBER = re.compile(r"content\.xml|xl/worksheets/[^/]+\.xml")
# The library gives both of these as empty cells.
_ERROR_CELL = re.compile(rb' t="e"|value-type="error"')
_UNCOMPUTED_FORMULA = re.compile(rb"</f><v ?/>|</f><v></v>|</f></c>")


@dataclass(frozen=True)
class Sheet:
    """A sheet that was written as CSV to `url`."""

    name: str
    url: str


@dataclass
class Workbook:
    """The sheets that were taken from a file, and what there is to say of it."""

    sheets: list[Sheet] = field(default_factory=list)
    remarks: FileRemarks = field(default_factory=FileRemarks)
    left_out: list[LeftOut] = field(default_factory=list)


def unpack(url: str, scratch: str, asked: Sequence[str], context: Context) -> Workbook:
    """Write out the sheets that are `asked` for, or else the first that has cells."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise missing_extra("python-calamine", "excel") from None
    workbook = Workbook()
    with reading(url), open_bytes(url) as file:
        try:
            book = calamine.CalamineWorkbook.from_filelike(file)
            worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            worksheets.sort(key=lambda sheet: sheet.visible != calamine.SheetVisibleEnum.Visible)
            names = [sheet.name for sheet in worksheets]
            for name in asked:
                if name not in names:
                    raise unknown("sheet", name, names)
            taken = asked or _default_sheets(book, names, workbook, context)
            for index, name in enumerate(taken):
                workbook.sheets.append(Sheet(name, f"{scratch}-sheet-{index}.csv"))
                _write(book.get_sheet_by_name(name), workbook.sheets[-1].url)
        except calamine.CalamineError as error:
            raise DataError(f"it cannot be read as a workbook ({error}).") from error
        _remark_on_lost_cells(url, workbook.remarks)
    return workbook


def _default_sheets(book: Any, names: Sequence[str], workbook: Workbook, context: Context) -> list[str]:
    filled = [name for name in names if len(names) == 1 or book.get_sheet_by_name(name).height]
    if not filled:
        raise DataError("it is empty.")
    splits = [name for name in filled if own_splits.split_in(name)]
    taken = splits if context.own_splits and splits else filled[:1]
    others = [name for name in filled if name not in taken]
    if others and taken is splits:
        workbook.left_out += [LeftOut(f"the sheet {name}", "its name has no split") for name in others]
    elif others:
        advice = f"Pass {option('sheet', taken[0])} to settle that, or name one or more others so."
        if len(splits) > 1:
            advice += f" {option('own_splits', True)} makes splits of {listing(splits)}."
        workbook.remarks.doubts.append(Doubt(f"Took the sheet {taken[0]}, and left out {listing(others)}.", advice))
    return taken


def _write(sheet: Any, url: str) -> None:
    """Each row keeps its number. Empty columns at the left are left out."""
    with storage.writer(url, sync=False) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        for row in sheet.iter_rows() if sheet.height else ():
            cells = list(map(_as_text, row))
            writer.writerow([] if cells == [""] else cells)
        text.detach()


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        return str(int(value))  # A workbook has only floats.
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)


def _sheets_xml(url: str) -> Iterator[bytes]:
    """The XML of all sheets, in stretches that overlap. The older formats have none."""
    with open_bytes(url) as file:
        if not zipfile.is_zipfile(file):
            return
        with zipfile.ZipFile(file) as archive:
            for name in filter(_SHEET_MEMBER.fullmatch, archive.namelist()):
                with archive.open(name) as member:
                    tail = b""
                    while data := member.read(_SEARCHED_BYTES):
                        yield tail + data
                        tail = data[-_OVERLAP_BYTES:]


def _remark_on_lost_cells(url: str, remarks: FileRemarks) -> None:
    has_errors = has_uncomputed = False
    for xml in _sheets_xml(url):
        has_errors = has_errors or bool(_ERROR_CELL.search(xml))
        has_uncomputed = has_uncomputed or bool(_UNCOMPUTED_FORMULA.search(xml))
    if has_errors:
        remarks.notes.append("It has cells with an error, such as #DIV/0!, which are read as gaps.")
    if has_uncomputed:
        remarks.notes.append(
            "It has formulas with no stored result, which are read as gaps. A spreadsheet program stores the results."
        )
