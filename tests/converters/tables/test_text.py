import csv
import datetime
import decimal
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from helpers import assert_same, cli, column, convert, image_bytes, noise, put, save_image, stored
from shardwright.converters.tables import delimited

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


def table(data, name="a.csv", out="out", cast=None, **options):
    return stored(sw.Table(put(name, data), **options), out, cast=cast, overwrite=True)


def contents(data):
    return {name: (feature.dtype, column(data, name)) for name, feature in data.schema.items()}


VARIANTS = {
    "clean": CLEAN,
    "crlf": saved(),
    "no last newline": CLEAN.rstrip(),
    "tabs": saved(delimiter="\t"),
    "pipes": saved(delimiter="|"),
    "semicolons": saved(delimiter=";"),
    "decimal commas": saved({"0.1": "0,1", "1250.5": "1.250,5"}, delimiter=";"),
    "quoted decimal commas": saved({"0.1": "0,1", "1250.5": "1250,5"}),
    "thousands": saved({"1250.5": "1,250.50"}),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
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
    assert contents(table(VARIANTS[variant])) == EXPECTED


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
    found = contents(table("x,y\n" + "".join(f"{cell},a\n" for cell in cells.split())))["x"]
    assert found == (dtype, values or cells.split())


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.text("ab ,;\"\n\t'é", min_size=1), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)),
        min_size=1,
    )
)
def test_what_python_s_csv_module_writes_comes_back(rows):
    file = io.StringIO()
    csv.writer(file).writerows([("s", "i", "f"), *rows])
    assert [(record["s"], record["i"], float(str(record["f"]))) for record in table(file.getvalue())] == rows


@pytest.mark.parametrize(
    ("text", "flag", "options", "values"),
    [
        ("x;y\n1.234;a\n5.678;b\n", "--decimal", {"decimal": ","}, [1234, 5678]),
        ('x,y\n"1,250",a\n', "--decimal", {"decimal": ","}, [1.25]),
        ("x,y\n01/02/2024,a\n", "--date-format", {"date_format": "%d/%m/%Y"}, [datetime.date(2024, 2, 1)]),
        ("1,2\n3,4\n", "--header-row", {"header_row": 0}, [1, 3]),
        ("x\n1,5\n2,5\n", "--delimiter", {"delimiter": ";"}, [1.5, 2.5]),
        ("x,a;b\n1,c;d\n", "--delimiter", {"delimiter": ","}, [1]),
        ("x,y\né,1\n".encode() + "é,2\n".encode("cp1252"), "--text-encoding", {"text_encoding": "cp1252"}, ["Ã©", "é"]),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(text, flag, options, values):
    with pytest.raises(sw.DataError, match=flag):
        table(text)
    data = table(text, **options)
    assert column(data, next(iter(data.schema))) == values


def test_an_unclosed_quote_swallows_nothing():
    with pytest.raises(sw.DataError, match="never closed"):
        table('x,y\n1,"a\n2,b\n3,c\n')


def test_bad_rows_are_named_as_a_spreadsheet_numbers_them():
    put("a.csv", 'x,y\n1,"a\nb"\n\n2\n3,c\nfour,d\n5,e\n6,f\n')
    with pytest.raises(sw.DataError, match=r"a\.csv, row 4: expected 2 cells, found 1"):
        convert(sw.Table("a.csv"))
    assert "1 of its 5 values, such as 'four'" in convert(sw.Table("a.csv"), "text", skip_bad=1).notes[-1]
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


ROWS = [
    {"id": 1, "at": "2024-01-01", "box": {"w": 0.1}, "tags": ["a"], "parts": [{"k": 1}, {"k": 2}], "grid": [[1, 2]]},
    {"id": None, "at": "2024-01-02", "tags": [], "parts": [], "grid": [[3, 4], [5, 6]], "n": "7"},
]


@pytest.mark.parametrize("extra", [{}, {"big": 2**64 - 1}], ids=["by arrow", "by python"])
def test_json_lines(extra):
    found = contents(table("\ufeff" + "\r\n\r\n".join(json.dumps(row | extra) for row in ROWS), "a.jsonl"))
    assert found == {
        "id": ("int64", [1, None]),
        "at": ("datetime64[D]", [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]),
        "box/w": ("float32", [np.float32(0.1), None]),
        "tags": ("text", [["a"], []]),
        "parts/k": ("int64", [[1, 2], []]),
        "grid": ("int64", [[[1, 2]], [[3, 4], [5, 6]]]),
        "n": ("text", [None, "7"]),
        **{name: ("uint64", [value] * 2) for name, value in extra.items()},
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1', "not valid JSON"),
        ("null", "expected a JSON object"),
        ('{"x": "a"}', "found text 'a'"),
        ('{"x": 1, "x": 2}', "twice"),
        ('{"x":' + "[" * 10**5, "not valid JSON"),
    ],
    ids=["cut", "null", "type", "twice", "deep"],
)
def test_a_bad_json_line_is_named(line, message):
    with pytest.raises(sw.DataError, match=f"a.jsonl, line 3: .*{message}"):
        table(f'{{"x": 1}}\n\n{line}\n', "a.jsonl")


def test_parquet_types():
    moment = datetime.datetime(2024, 1, 1, 12)
    arrays = {
        "n": (pa.array([1, None], pa.int16()), "int16", [1, None]),
        "f": (pa.array([0.5, 0.25]), "float64", [0.5, 0.25]),
        "d": (pa.array([decimal.Decimal("1.10"), None]), "float64", [1.1, None]),
        "long": (pa.array([decimal.Decimal("1.00000000000000001")] * 2), "text", ["1.00000000000000001"] * 2),
        "at": (pa.array([moment, None], pa.timestamp("ms", "Europe/Paris")), "datetime64[ms]", [moment, None]),
        "clock": (pa.array([datetime.time(0, 1)] * 2), "timedelta64[us]", [datetime.timedelta(minutes=1)] * 2),
        "kind": (pa.array(["a", "a"]).dictionary_encode(), "text", ["a", "a"]),
        "list": (pa.array([[], None], pa.list_(pa.int8())), "int8", [[], None]),
        "fixed": (pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)), "float32", [[1, 2], [3, 4]]),
    }
    extra = {"s": pa.array([{"a": True}, None]), "m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64()))}
    pq.write_table(
        pa.table({name: array for name, (array, *_) in arrays.items()} | extra), "a.parquet", row_group_size=1
    )
    nested = {"s/a": ("bool", [True, None]), "m/key": ("text", [["k"], []]), "m/value": ("int64", [[1], []])}
    assert (
        contents(stored(sw.Table("a.parquet"))) == {name: tuple(rest) for name, (_, *rest) in arrays.items()} | nested
    )


def test_a_ragged_list_is_refused_or_kept_as_json():
    pq.write_table(pa.table({"x": [[[1], [2, 3]]]}), "a.parquet")
    with pytest.raises(sw.DataError, match="--cast x=text"):
        convert(sw.Table("a.parquet"))
    assert column(stored(sw.Table("a.parquet"), cast={"x": "text"}), "x") == ["[[1], [2, 3]]"]


def test_numpy_files():
    x = np.asfortranarray(noise(5, 2, 3).astype(">f4"))
    np.savez_compressed("a.npz", x=x, name=np.array(list("abcdé")), classes=np.arange(2))
    data = stored(sw.Table("a.npz"))
    assert_same(data[4]["x"], x[4])
    assert (list(data.schema), data[4]["name"]) == (["x", "name"], "é")
    np.save("b.npy", np.array([(1, 2.5)], [("i", "u2"), ("f", "f8")]))
    assert list(stored(sw.Table("b.npy"), "b")) == [{"i": 1, "f": 2.5}]
    np.savez("c.npz", x=np.array([{}, {}]))
    with pytest.raises(sw.DataError, match="pickled objects, which are never loaded"):
        convert(sw.Table("c.npz"), "c")


def test_an_image_column_holds_paths_or_bytes():
    pixels = noise(4, 5, 3)
    save_image("data/pictures/a.png", pixels)
    data = table("photo,y\npictures/a.png,1\n,2\npictures\\a.png,3\n", "data/a.csv", image="photo")
    for record, expected in zip(data, [pixels, None, pixels], strict=True):
        assert_same(record["photo"], expected)
    pq.write_table(pa.table({"photo": [{"bytes": image_bytes(pixels), "path": "a.png"}]}), "hub.parquet")
    assert_same(stored(sw.Table("hub.parquet", image="photo"), "hub")[0]["photo"], pixels)
    with pytest.raises(sw.DataError, match=r"b\.csv, row 3: feature 'photo': cannot read 'gone\.png'"):
        table("photo,y\npictures/a.png,1\ngone.png,2\n", "data/b.csv", image="photo")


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
        (b'[{"x": 1}]', "one JSON array"),
        (b"PAR1 cut", "damaged"),
        (gzip.compress(b"x\n1\n" * 99, mtime=0)[:-9], "cut off"),
    ],
)
def test_what_is_no_table_says_so(data, message):
    with pytest.raises(sw.DataError, match=message):
        table(data)


def test_a_space_after_each_delimiter_is_no_part_of_a_value():
    assert contents(table("n, city\n1, Rome\n2, \n")) == {"n": ("int64", [1, 2]), "city": ("text", ["Rome", None])}


def test_a_row_of_totals_is_kept_and_pointed_out():
    (note,) = convert(sw.Table(put("a.csv", "city,n\nRome,1\nTotal,1\n"))).notes
    assert note == "a.csv: The last row starts with 'Total' and was kept. If it is a total, delete it."
