"""Take it, or ask, on text tables: one reading is taken, and of several each has a command that gives it."""

import csv
import datetime
import io
import json

import pytest

import shardwright as sw
from shardwright.converters.source import Context
from shardwright.converters.tables import delimited
from shardwright.converters.tables.lookup import read_cells
from support import advised, asked, cli, column, put, write_h5
from support.tables import answers, choices, read, read_text, said

KEYS = json.dumps({f"k{index}": "v" for index in range(12)})


def numbered(*rows):
    return {f"column_{place}": list(cells) for place, cells in enumerate(zip(*rows, strict=True), 1)}


def nonnumeric(*rows):
    file = io.StringIO()
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return file.getvalue()


ONE_READING = {
    "no header": (
        "1.5,2,a-kind\n2.5,3,b\n1.5,2,a-kind\n",
        numbered([1.5, 2, "a-kind"], [2.5, 3, "b"], [1.5, 2, "a-kind"]),
    ),
    "file names": ("img0.jpg,0\nimg1.jpg,1\n", numbered(["img0.jpg", 0], ["img1.jpg", 1])),
    "file names and words": ("a.jpg cat\nb.jpg dog\n", numbered(["a.jpg", "cat"], ["b.jpg", "dog"])),
    "no header, a gap first": ("7,x,\n8,y,2\n9,x,3\n", numbered([7, "x", None], [8, "y", 2], [9, "x", 3])),
    "no header, spaced": ("39, State, 7\n50, Self, 8\n", numbered([39, "State", 7], [50, "Self", 8])),
    "sentences": ("Go.\tVa !\nRun!\tCours !\n", numbered(["Go.", "Va !"], ["Run!", "Cours !"])),
    "aligned": ("  1.0   2.5\n 10.0  -3.5 \n", numbered([1, 2.5], [10, -3.5])),
    "aligned with quotes": ('n   name\n1   "a b"\n20  c\n', {"n": [1, 20], "name": ["a b", "c"]}),
    "uneven tabs": ("5.5\t2\n3.5\t\t4\n6.5\t1\n", numbered([5.5, 2], [3.5, 4], [6.5, 1])),
    "double colons": ("id::title\n1::Heat, The\n2::A: B\n", {"id": [1, 2], "title": ["Heat, The", "A: B"]}),
    "decimal commas, no header": ("3,5;2,5\n1,5;4,25\n", numbered([3.5, 2.5], [1.5, 4.25])),
    "years as names": ("land,2019,2020\nx,1,2\n", {"land": ["x"], "2019": [1], "2020": [2]}),
    "pandas' names": (",0,1\n0,5,6\n1,7,8\n", {"column_1": [0, 1], "0": [5, 7], "1": [6, 8]}),
    "words alone": ("name,city\nAl,Rome\nBo,Oslo\n", {"name": ["Al", "Bo"], "city": ["Rome", "Oslo"]}),
    "savetxt": ("# Run 2, by hand.\n# a b\n1.0 2.0\n# the end\n", {"a": [1], "b": [2]}),
    "comments above a header": ("# a, b\nx,y\n1,2\n", {"x": [1], "y": [2]}),
    "a column named #": ("#,name\n1,x\n", {"#": [1], "name": ["x"]}),
    "hashtags": ("tag,n\n# one,1\n#two,2\n", {"tag": ["# one", "#two"], "n": [1, 2]}),
    "pandas' gap": ('a\n1.0\n""\n3.0\n', {"a": [1, None, 3]}),
    "trailing delimiter": ("a,b\n1,2,\n", {"a": [1], "b": [2]}),
    "trailing on most rows": ("a,b\n1,2\n3,4,\n5,6,\n7,8\n9,0,\n", {"a": [1, 3, 5, 7, 9], "b": [2, 4, 6, 8, 0]}),
    "trailing in the header": ("a,b,\n1,2\n", {"a": [1], "b": [2]}),
    "R's row names": ('"a","b"\n"1",5,6\n', {"row_name": [1], "a": [5], "b": [6]}),
    "R's table": ('"a"\n"x" 5\n"y" 6\n', {"row_name": ["x", "y"], "a": [5, 6]}),
    "space before a quote": ('a,b\n1, "x, y"\n', {"a": [1], "b": ["x, y"]}),
    "one column with commas": ("text\nhello, world\nfoo\na, b, c\n", {"text": ["hello, world", "foo", "a, b, c"]}),
    "one column with spaces": ("name\nAl Bo\nCy Do\n", {"name": ["Al Bo", "Cy Do"]}),
    "doubled names": ("a_3,a,a\n1,2,3\n", {"a_3": [1], "a": [2], "a_3_3": [3]}),
    "an empty column": ("x,column_notes\n1,\n", {"x": [1], "column_notes": [None]}),
    "JSON in a cell": (nonnumeric(["a", "b"], [KEYS, 1]), {"a": [KEYS], "b": [1]}),
    "inches": ('a,b\n1,15" screen\n2,"x, y"\n', {"a": [1, 2], "b": ['15" screen', "x, y"]}),
    "speech": ('a\tb\n1\t"Go," she said\n', {"a": [1], "b": ['"Go," she said']}),
    "Spark's escapes": ('a,b\n1,"say \\"hi\\", C:\\d"\n', {"a": [1], "b": ['say "hi", C:\\d']}),
    "single quotes": ("a,b\n1,'x, y'\n2,z\n3,w\n", {"a": [1, 2, 3], "b": ["x, y", "z", "w"]}),
    "addresses": ("ip,n\n192.168.100.200,1.5\n", {"ip": ["192.168.100.200"], "n": [1.5]}),
    "thousands": ('a,b\n"1,234,567",x\n"12,000",y\n', {"a": [1234567, 12000], "b": ["x", "y"]}),
    "a sheet's errors": ("a,b\n1,#DIV/0!\n#REF!,0.5\n", {"a": [1, None], "b": [None, 0.5]}),
    "a film named Total": ("id,title\n1,Heat\n2,Total\n", {"id": [1, 2], "title": ["Heat", "Total"]}),
    "markers": ("a,b\n1,?\n2,3\n-,5\n", {"a": [1, 2, None], "b": [None, 3, 5]}),
    "money": (
        'a,b,c\n$1.50,10%,"(1,200.5)"\n"-$2,000",2.5 %,3-\n',
        {"a": [1.5, -2000], "b": [10, 2.5], "c": [-1200.5, -3]},
    ),
    "two currencies": ("a,n\n$1,1\n€2,2\n", {"a": ["$1", "€2"], "n": [1, 2]}),
    "footnotes": ("a,n\n(1),1\n(2),2\n", {"a": ["(1)", "(2)"], "n": [1, 2]}),
    "units": ("t,v\ns,m/s\n1,2\n3,4\n", {"t": [1, 3], "v": [2, 4]}),
    "groups above the names": (",size,,\nid,w,h,d\n1,2,3,4\n", {"id": [1], "w": [2], "h": [3], "d": [4]}),
    "three rows of header": (
        "a,b\nTicker,X\nDate,\n2024-01-02,1\n2024-01-03,2\n",
        {"a": [datetime.date(2024, 1, 2), datetime.date(2024, 1, 3)], "b": [1, 2]},
    ),
    "totals": ("city,n\nRome,1\nOslo,2\nTotal,3\n", {"city": ["Rome", "Oslo"], "n": [1, 2]}),
    "totals under ids": ("id,n\n1,1\n2,2\nTOTAL,9\n", {"id": [1, 2], "n": [1, 2]}),
    "a padded footer": ("y,n\n2020,1\n2021,2\n,\nSource: census,\n", {"y": [2020, 2021], "n": [1, 2]}),
    "a footer": ("y,n\n2020,1\n2021,2\n\nSource: census, page 2, top\n", {"y": [2020, 2021], "n": [1, 2]}),
    "a last record with gaps": (
        "text,y\nRe: a,\nb,1\nRe: c,\n",
        {"text": ["Re: a", "b", "Re: c"], "y": [None, 1, None]},
    ),
    "a title and no names": ("|made by hand\n7, a, 2\n3, b, 4\n", numbered([7, "a", 2], [3, "b", 4])),
    "codes": (
        "sale,OrderNo\n" + "1234,1\n" * 40 + "C1235,POST\n",
        {"sale": ["1234"] * 40 + ["C1235"], "OrderNo": ["1"] * 40 + ["POST"]},
    ),
    "an empty row": ("a,b\n1,2\n,\n\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
    "quoted words": ("a,b\n1,'x'\n2,'y'\n", {"a": [1, 2], "b": ["x", "y"]}),
    "a category first": (
        "great film,pos\n" + "".join(f"{word},neg\n{word} too,pos\n" for word in ("odd", "long", "dull")),
        numbered(
            ["great film", "pos"], *(row for w in ("odd", "long", "dull") for row in ([w, "neg"], [f"{w} too", "pos"]))
        ),
    ),
    "prose": (
        "It was a dark night\nNobody came, so we all left\n",
        numbered(["It was a dark night"], ["Nobody came, so we all left"]),
    ),
    "a word like the header": (
        "word\n" + "".join(f"{c}x\n" for c in "abcdefghijklmnopqrstu") + "word\n",
        {"word": [*(f"{c}x" for c in "abcdefghijklmnopqrstu"), "word"]},
    ),
    "one column tells the order of dates": (
        "a,b\n01/02/2024,13/02/24\n",
        {"a": [datetime.date(2024, 2, 1)], "b": [datetime.date(2024, 2, 13)]},
    ),
}


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize("case", ONE_READING)
def test_where_there_is_one_reading_it_is_taken(case, size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    text, expected = ONE_READING[case]
    found = read_text(text)
    assert (found.columns, found.rejects) == (expected, [])


# The text, and a column by each of the commands that are printed, in their order.
SEVERAL_READINGS = {
    "lists": ('a,b\n"1,2",x\n"3,10",y\n7,z\n', "a", [[1.2, 3.1, 7], ["1,2", "3,10", "7"]]),
    "ids": ('a,b\n"101,102,103",x\n', "a", [[101102103], ["101,102,103"]]),
    "either mark": ('a,b\n"1,250",x\n', "a", [[1250], [1.25], ["1,250"]]),
    "either mark with semicolons": ("a;b\n1.234;x\n", "a", [[1.234], [1234], ["1.234"]]),
    "dates": ("a,b\n01/02/2024,x\n", "a", [[datetime.date(2024, 2, 1)], [datetime.date(2024, 1, 2)]]),
    "centuries": ("a,b\n15/01/65,x\n", "a", [[datetime.date(1965, 1, 15)], [datetime.date(2065, 1, 15)]]),
    "zones": (
        "a\n2024-01-01T10:00+02:00\n2024-01-01T10:00\n",
        "a",
        [[datetime.datetime(2024, 1, 1, hour) for hour in (8, 10)], ["2024-01-01T10:00+02:00", "2024-01-01T10:00"]],
    ),
    "a word among numbers": ("a,b\n" + "1,x\n" * 4 + "2+,x\n", "a", [["1"] * 4 + ["2+"], [1] * 4 + [None], [1] * 4]),
    "units or a record": ("name,w\nAl,heavy\nBo,2\nCy,3\n", 0, [["Bo", "Cy"], ["Al", "Bo", "Cy"], ["Bo", "Cy"]]),
    "names in two rows": ("a,a,b\nx,y,x\n1,2,3\n4,5,6\n", 0, [[1, 4], ["x", "1", "4"], [1, 4]]),
    "a firm named Total": ("name,n\nShell,1\nBP,2\nTotal,7\n", "n", [[1, 2], [1, 2, 7]]),
    "steps as names": ("10,20,30\n0.5,2.5,1.5\n", 0, [[0.5], [10, 0.5]]),
    "a title above one column": ("Sales\nn\n5\n7\n", 0, [[5, 7], ["n", "5", "7"], [5, 7]]),
    "a title above codes": ("Sales\nuser\nU1\nU2\n", 0, [["user", "U1", "U2"], ["U1", "U2"]]),
    "a title or a record with gaps": (
        "Al,,\nBo,3,1\nCy,9,4\n",
        0,
        [["Cy"], ["Bo", "Cy"], ["Bo", "Cy"], ["Al", "Bo", "Cy"]],
    ),
    "counts": ("1,2\n3,4\n", 0, [[3], [1, 3]]),
    "words": ("great film,pos\nawful,neg\n", 0, [["awful"], ["great film", "awful"]]),
    "a category first": ("ham\tGo on\nspam\tFree\nham\tOk\n", 0, [["spam", "ham"], ["ham", "spam", "ham"]]),
    "a title and no header": ("Run 2\n\n7,2.5\n3,4.5\n", 0, [[3], [7, 3], ["7,2.5", "3,4.5"]]),
    "two delimiters": ("x,a;b\n1,c;d\n", 0, [["1,c"], [1]]),
    "words with spaces": ("Full name\nAl 3\nBo 4\n", 0, [["Al", "Bo"], ["Al 3", "Bo 4"]]),
    "colons": ("a:b\nx:1\nx:2\n", 0, [["x", "x"], ["x:1", "x:2"]]),
    "two stray quotes": ('a\tb\n1\t"x\n2\ty"\n', "b", [['"x', 'y"'], ["x\n2\ty"]]),
}


@pytest.mark.parametrize("case", SEVERAL_READINGS)
def test_where_there_are_several_readings_each_has_a_command(case):
    text, name, expected = SEVERAL_READINGS[case]
    found = [reading.columns[name or next(iter(reading.columns))] for reading in answers(put("a.csv", text))]
    assert found == expected


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("city,n\nRome,1\nOslo,2\nBern,4\n,7\n", [1, 2, 4, 7]),
        ("t,n\ns,m/s\n1,2\n3,4\n", ["m/s", "2", "4"]),
        ("a,n\n1,2\n,\n3,4\n", [2, None, 4]),
        ("a,n\n1,?\n3,4\n", ["?", "4"]),
        ("a,n\n1,$2\n3,$4\n", ["$2", "$4"]),
    ],
)
def test_what_is_taken_is_said_with_the_flag_for_the_other_reading(text, values):
    taken = read_text(text)
    assert taken.columns["n"] != values
    assert read("a.csv", *choices(taken.notes[0])[0]).columns["n"] == values


@pytest.mark.parametrize("place", [1, 120])
def test_a_record_that_fills_more_cells_than_the_header_is_not_taken_for_it(place):
    rows = ["ham,see you,,", "spam,win now,,"] * 70
    rows[place] = "ham,see you, and,bye"
    found = read_text("\n".join(["v1,v2,,", *rows]))
    assert list(found.columns) == ["v1", "v2", "column_3", "column_4"]
    assert found.rows == [tuple(cell or None for cell in row.split(",")) for row in rows]


def test_a_title_as_full_as_most_records_is_not_taken_for_the_header():
    assert read_text("Made by,Al,\nid,x,note\n1,2,\n3,4,\n").columns["x"] == [2, 4]


def test_units_are_kept_in_the_schema():
    features = read_text("name,t,v,p\n,[s],m/s,\nAl,1,2,$3\nBo,3,4,$5\n").features
    assert [feature.units for feature in features.values()] == [None, "s", "m/s", "$"]


def test_a_quote_that_is_never_closed_is_read_by_the_advice():
    message = said(put("a.csv", 'x,y\n1,"a\n2,b\n'))
    assert "cut off" in message and read("a.csv", *choices(message)[0]).columns["y"] == ['"a', "b"]


def test_one_typo_among_fifty_numbers_is_a_bad_record():
    found = read_text("x,y\n" + "1.5,a\n" * 20 + "1.o,b\n" + "2,c\n" * 29)
    assert (found.dtypes["x"], len(found.rows)) == ("float32", 49)
    assert found.rejects[0].startswith("a.csv, row 22: feature 'x'") and "'1.o'" in found.rejects[0]
    assert read("a.csv", *advised(found.rejects[0], "--cast")).columns["x"][20] == "1.o"


@pytest.mark.parametrize("full", [1, 9])
def test_rows_that_leave_out_their_last_cells_are_padded_by_the_advice(full):
    message = said(put("a.csv", "a\tb\tc\n" + "1\tx\n" * 3 + "2\ty\tz\n" * full))
    assert "--skip-bad" not in message
    assert read("a.csv", *advised(message, "--pad-rows")).rows == [(1, "x", None)] * 3 + [(2, "y", "z")] * full


def test_one_column_of_decimal_commas_is_read_after_its_questions():
    command = asked("convert", "table", put("a.csv", "x\n1,5\n2,5\n"), "-o", "out")["each line is one cell"]
    cli(*asked(*command)["they are numbers"])
    assert column(sw.open("out"), "x") == [1.5, 2.5]


@pytest.mark.parametrize("size", [1 << 10, 1 << 20])
@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("odd", [{100: '"I never', 600: 'a 15" screen'}, {900: '"Go" she said'}])
def test_stray_quotes_anywhere_in_a_file_swallow_no_row(odd, delimiter, size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    texts = [odd.get(index, f"text {index}") for index in range(1000)]
    found = read_text(f"id{delimiter}text\n" + "".join(f"{i}{delimiter}{text}\n" for i, text in enumerate(texts)))
    assert found.columns["text"] == texts


def test_a_misquoted_row_of_a_quoted_file_is_one_bad_row():
    found = read_text('"a","b"\n"1","He said "hi" ok"\n"2","x"\n', "--skip-bad", 1)
    assert found.columns == {"a": [2], "b": ["x"]}
    assert found.rejects[0].startswith("a.csv, row 2: its quotes do not enclose whole cells")


def test_a_comment_mark_skips_lines_but_not_those_inside_a_cell():
    assert read_text('% a\nx,y\n%,b\nc,"d\n% e"\n', "--comment", "%").columns == {"x": ["c"], "y": ["d\n% e"]}
    assert read_text("# x,y\n1,2\n", "--comment", "none", "--feature", "# x").columns == {"# x": [1]}


@pytest.mark.parametrize(("word", "encoding", "before"), [("Dvořák", "cp1250", 0), ("Москва", "cp1251", 300_000)])
def test_text_that_is_not_utf8_is_asked_about_wherever_it_stands(word, encoding, before):
    put("a.csv", ("n,name\n" + "1,x\n" * before + f"2,{word}\n").encode(encoding))
    commands = asked("convert", "table", "a.csv", "-o", "out")
    assert read(*commands[f"that is {word!r}, in {encoding}"][2:]).columns["name"][-1] == word


def test_each_encoding_that_is_offered_reads_the_word_as_it_says():
    put("a.csv", "n,name\n1,Dvořák\n".encode("cp1250"))
    for meaning, command in asked("convert", "table", "a.csv", "-o", "out").items():
        assert repr(read(*command[2:]).columns["name"][0]) in meaning


def test_utf16_with_no_byte_order_mark_is_asked_about():
    assert [found.columns for found in answers(put("a.csv", "n,é\n1,2\n".encode("utf-16-be")))] == [
        {"n": [1], "é": [2]}
    ]


def test_the_format_of_libsvm_is_named_and_loses_no_line():
    assert "libsvm" in said(put("a.txt", "+1 1:0.5 3:2\n-1 2:1\n"))


def test_a_file_for_another_command_names_it():
    assert "Use `shardwright convert hdf5`" in said(write_h5("a.h5", x=[1]))


def test_a_strict_conversion_skips_no_row_unasked_and_what_was_taken_is_replayed():
    put("a.csv", "Sales\n\ncity\tn\n\tkg\nRome\t1\nOslo\t2\nTotal\t3\n")
    assert "totals" in cli("convert", "table", "a.csv", "-o", "out", "--strict", status=1).stderr
    cli("convert", "table", "a.csv", "-o", "out")
    assert (column(sw.open("out"), "city"), sw.open("out").schema["n"].units) == (["Rome", "Oslo"], "kg")
    assert sw.validate("out", against_source=True).ok
    cli("convert", "table", "a.csv", "-o", "new", "--strict", "--header-row", 3, "--skip-first", 1, "--skip-last", 1)
    assert list(sw.open("new")) == list(sw.open("out"))


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("has_header", [None, False])
def test_a_table_to_look_things_up_in_may_lack_a_header(delimiter, has_header, tmp_path):
    path = tmp_path / put("a.txt", f"img0.jpg{delimiter}0\nimg1.jpg{delimiter}01\n")
    context = Context(lambda label, function, tasks: list(map(function, tasks)), str(tmp_path / "scratch"))
    table = read_cells(str(path), context, has_header=has_header)
    assert table.columns == numbered(["img0.jpg", "0"], ["img1.jpg", "01"])
    assert (table.origin(1), table.has_header) == ("a.txt, row 2", False)
