import datetime

import openpyxl
import pandas as pd
import pytest
import xlwt

import shardwright as sw
from support import cli, column, put
from support.tables import answers, read, said

COLUMNS = {
    "name": ["Zoë", 'a, "b"\nc'],
    "zip": ["007", "012"],
    "n": [1, None],
    "x": [0.1, 1 / 3],
    "ok": [True, False],
    "at": [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1, 10, 30)],
}


def write_sheets(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_a_workbook_reads_as_it_was_written(name):
    pd.DataFrame(COLUMNS).to_excel(name, index=False)
    found = read(name)
    assert (found.columns, found.dtypes["n"]) == (COLUMNS, "int64")


def test_an_old_workbook_with_a_title_and_a_margin_is_read():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, cells in {1: ["Sales"], 3: ["city", "n"], 4: ["Rome", 1], 5: ["Oslo", 2]}.items():
        for index, cell in enumerate(cells):
            sheet.write(row, index + 2, cell)
    book.save("a.xls")
    for flags in ([], ["--header-row", 4]):
        assert read("a.xls", *flags).columns == {"city": ["Rome", "Oslo"], "n": [1, 2]}


def test_several_sheets_are_asked_about():
    write_sheets("a.xlsx", Empty=[], First=[["x"], [1]], Second=[["x"], [2]])
    assert [found.columns["x"] for found in answers("a.xlsx")] == [[1, 2], [1], [2]]
    assert read("a.xlsx", "--sheet", "Second", "--sheet", "First").columns == {"x": [2, 1]}
    assert "Did you mean 'Second'?" in said("a.xlsx", "--sheet", "second")


def test_sheets_named_like_splits_become_splits():
    write_sheets("a.xlsx", train=[["x"], [1], [2]], test=[["x"], [3]], about=[["Made by hand"]])
    cli(
        "convert",
        "table",
        "a.xlsx",
        "-o",
        "out",
    )
    assert (column(sw.open("out", "train"), "x"), column(sw.open("out", "test"), "x")) == ([1, 2], [3])
    assert sw.validate("out", against_source=True).ok


def test_an_error_is_a_gap_and_a_formula_with_no_result_is_refused():
    found = read(write_sheets("a.xlsx", Data=[["id", "x"], [1, "#DIV/0!"], [3, 0.5]], Notes=[["=1+1"], ["By hand"]]))
    assert found.columns["x"] == [None, 0.5] and "#DIV/0!" in " ".join(found.notes)
    assert "the formula in B2 has no stored result" in said(write_sheets("a.xlsx", Data=[["id", "x"], [1, "=1+1"]]))


def test_a_cell_that_is_merged_over_rows_is_in_each_of_them():
    book = openpyxl.Workbook()
    for row in [[], [None, "y", "x"], [None, "cat", 1], [None, None, 2], [None, None, 3], [None, None, 4]]:
        book.active.append(row)
    book.active.merge_cells("B3:B5")
    book.save("a.xlsx")
    assert read("a.xlsx").columns == {"y": ["cat", "cat", "cat", None], "x": [1, 2, 3, 4]}


def test_a_damaged_workbook_is_a_message():
    assert "a.xls: it cannot be read as a workbook" in said(put("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600)))
