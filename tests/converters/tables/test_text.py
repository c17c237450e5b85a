import bz2
import csv
import datetime
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.converters.tables import delimited
from support import cli, column, convert, put, stored
from support.tables import contents, read_text, table

CLEAN = (
    'name,zip,n,price,day,ok\nZoë,007,1,0.1,2024-01-31,true\n"a,\n""b""",12,,1250.5,2024-02-01,false\nNA,13,-3,,,true\n'
)
EXPECTED = {
    "name": ("text", ["Zoë", 'a,\n"b"', "NA"]),
    "zip": ("text", ["007", "12", "13"]),
    "n": ("int64", [1, None, -3]),
    "price": ("float32", [np.float32(0.1), 1250.5, None]),
    "day": ("datetime64[D]", [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), None]),
    "ok": ("bool", [True, False, True]),
}


def saved(cells=None, **dialect):
    file = io.StringIO()
    rows = csv.reader(io.StringIO(CLEAN))
    csv.writer(file, **dialect).writerows([(cells or {}).get(cell, cell) for cell in row] for row in rows)
    return file.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "crlf": saved(),
    "no last newline": CLEAN.rstrip(),
    "tabs": saved(delimiter="\t"),
    "pipes": saved(delimiter="|"),
    "semicolons": saved(delimiter=";"),
    "decimal commas": saved({"0.1": "0,1", "1250.5": "1.250,5"}, delimiter=";"),
    "quoted decimal commas": saved({"0.1": "0,1", "1250.5": "1.250,5"}),
    "thousands": saved({"1250.5": "1,250.50"}),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank rows": "\n" + CLEAN.replace("true\n", "true\n\n,,,,,\n  \n"),
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,,,,\nMade on,2024-03-01,,,,\n,,,,,\n" + CLEAN,
    "trailing delimiter": CLEAN.replace("e\n", "e,\n").replace("ok\n", "ok,\n"),
    "spaces": saved({"price": " price ", "0.1": " 0.1 ", "1": "1\u00a0"}),
    "markers": saved({"": "N/A"}),
    "spreadsheet": saved({"true": "TRUE", "false": "FALSE", "-3": "−3", "1": "+1"}),
    "day first": saved({"2024-01-31": "31/01/2024", "2024-02-01": "1/2/2024"}),
    "joined files": CLEAN + CLEAN.partition("\n")[0],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(variant):
    found = read_text(VARIANTS[variant])
    assert {name: (found.dtypes[name], values) for name, values in found.columns.items()} == EXPECTED


@pytest.mark.parametrize("variant", ["clean", "crlf", "blank rows"])
def test_pieces_may_end_anywhere(variant, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 14)
    assert contents(table(VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        ("1 2 0.5", "float32", [1, 2, 0.5]),
        ("0.5 1700000001.0", "float64", [0.5, 1700000001]),
        ("16777217 0.5", "float64", [16777217, 0.5]),
        ("0.5 0.123456789", "float64", [0.5, 0.123456789]),
        ("1e3 -inf", "float32", [1000, -np.inf]),
        ("1 NaN 3", "int64", [1, None, 3]),
        ("1 18446744073709551615", "uint64", [1, 2**64 - 1]),
        ("-1 18446744073709551615", "text", None),
        ("1 123456789012345678901", "text", None),
        ("0.5 9007199254740993", "text", None),
        ("1 1e999", "text", None),
        ("1 0x10", "text", None),
        ("+4912345678 +3312345678", "text", None),
        ("1 2 x", "text", None),
        ("2024-01-01 2024-02-30", "text", None),
        (
            "2024-01-01 2024-01-01T10:00:00.5",
            "datetime64[ms]",
            [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 1, 10, 0, 0, 500000)],
        ),
        ("2024-01-01T10:00+02:00", "datetime64[s]", [datetime.datetime(2024, 1, 1, 8)]),
    ],
)
@pytest.mark.parametrize("piece", [8, 1 << 20])
def test_a_type_comes_from_the_whole_column(cells, dtype, values, piece, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", piece)
    found = read_text("x,y\n" + "".join(f"{cell},a\n" for cell in cells.split()))
    assert (found.dtypes["x"], found.columns["x"]) == (dtype, values or cells.split())


def test_bad_rows_are_named_as_a_spreadsheet_numbers_them():
    put("a.csv", 'x,y\n1,"a\nb"\n\n2\n3,c\nfour,d\n5,e\n6,f\n')
    with pytest.raises(sw.DataError, match=r"a\.csv, row 4: expected 2 cells, found 1"):
        convert(sw.Table("a.csv"))
    assert "1 of its 5 values, such as 'four'" in " ".join(convert(sw.Table("a.csv"), "text", skip_bad=2).notes)
    result = convert(sw.Table("a.csv"), cast={"x": "int8"}, skip_bad=2)
    with open(result.rejects) as file:
        assert [json.loads(line)["origin"] for line in file] == ["a.csv, row 4", "a.csv, row 6"]
    assert column(sw.open("out"), "x") == [1, 3, 5, 6]


def test_a_quoted_empty_text_is_a_value_and_na_adds_gaps():
    assert contents(table('s,n\n"",1\n,?\nx,3\n', na="?")) == {
        "s": ("text", ["", None, "x"]),
        "n": ("int64", [1, None, 3]),
    }


def test_labels_and_an_added_split_keep_ids_and_dtypes():
    put("train.csv", "y,grade,x,code,w\ndog,10,0.5,a1,0.123456789\ncat,9,1.5,b2,1\n")
    put("test.csv", "x,y,grade,code,w\n,dog,9,12,0.1\n2,dog,10,13,2\n")
    cli("convert", "table", "train.csv", "--label", "y", "--label", "grade", "-o", "out")
    cli("convert", "table", "test.csv", "--split", "test", "-o", "out")
    data = sw.open("out", "test")
    assert (data.schema["y"].classes, data.schema["grade"].classes) == (("cat", "dog"), ("9", "10"))
    assert contents(data) == {
        "y": ("int64", [1, 1]),
        "grade": ("int64", [0, 1]),
        "x": ("float32", [None, 2]),
        "code": ("text", ["12", "13"]),
        "w": ("float64", [0.1, 2]),
    }
    put("more.csv", "x,y,grade,code,w\n0.123456789,dog,9,12,1\n")
    assert "row 2: feature 'x'" in cli("convert", "table", "more.csv", "--split", "more", "-o", "out", status=1).stderr


def test_a_label_of_ids_keeps_the_meaning_that_a_schema_gives_them():
    schema = sw.Schema({"y": sw.Feature("int64", classes=["cat", "dog"])})
    assert column(stored(sw.Table(put("a.csv", "y\n1\n0\n")), schema=schema), "y") == [1, 0]


def test_files_with_other_columns_are_named():
    put("1.csv", "x,y\n1,2\n")
    put("2.csv", "x,z\n0.5,4\n")
    with pytest.raises(sw.DataError, match=r"2\.csv and 1\.csv do not both have the columns y, z"):
        convert(sw.Table("*.csv"))
    assert contents(stored(sw.Table("*.csv", features=["value=x"]))) == {"value": ("float32", [1, 0.5])}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"x,y\n", "has no rows"),
        (b'[{"x": 1}, {"x"', "not valid JSON"),
        (b"PAR1 cut", "damaged"),
        (gzip.compress(b"x\n1\n" * 99, mtime=0)[:-9], "cut off"),
    ],
)
def test_what_is_no_table_says_so(data, message):
    with pytest.raises(sw.DataError, match=message):
        table(data)


def test_a_space_after_each_delimiter_is_no_part_of_a_value():
    assert contents(table("n, city\n1, Rome\n2, \n")) == {"n": ("int64", [1, 2]), "city": ("text", ["Rome", None])}
