"""The rule for guesses, on text tables: one reading is taken, two give a warning, and advice leads to the right one."""

import csv
import datetime
import io
import json

import pytest
from table_helpers import choices, read, read_text, said

import shardwright as sw
from helpers import advised, cli, column, put, write_h5
from shardwright.converters.source import Context
from shardwright.converters.tables import delimited
from shardwright.converters.tables.text_table import TextTable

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
}


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize("case", ONE_READING)
def test_where_there_is_one_reading_it_is_taken_with_no_warning(case, size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    text, expected = ONE_READING[case]
    found = read_text(text)
    assert (found.columns, found.warnings, found.rejects) == (expected, [], [])


# The text, and a column by each of the ways that the message gives, in its order.
SEVERAL_READINGS = {
    "lists": ('a,b\n"1,2",x\n"3,10",y\n7,z\n', "a", [[1.2, 3.1, 7], ["1,2", "3,10", "7"]]),
    "ids": ('a,b\n"101,102,103",x\n', "a", [[101102103], ["101,102,103"]]),
    "either mark": ('a,b\n"1,250",x\n', "a", [[1250], [1.25], ["1,250"]]),
    "either mark with semicolons": ("a;b\n1.234;x\n", "a", [[1.234], [1234], ["1.234"]]),
    "dates": ("a,b\n01/02/2024,x\n", "a", [[datetime.date(2024, 2, 1)], [datetime.date(2024, 1, 2)], ["01/02/2024"]]),
    "markers": ("a,b\n1,?\n2,3\n4,5\n", "b", [[None, 3, 5], ["?", "3", "5"]]),
    "units": ("t,v\ns,m/s\n1,2\n3,4\n", "v", [[2, 4], ["m/s", "2", "4"]]),
    "three rows of header": (
        "a,b\nTicker,X\nDate,\n2024-01-02,1\n2024-01-03,2\n",
        "b",
        [[1, 2], ["X", None, "1", "2"]],
    ),
    "totals": ("city,n\nRome,1\nOslo,2\nTotal,3\n", "n", [[1, 2], [1, 2, 3]]),
    "unnamed totals": ("city,n\nRome,1\nOslo,2\nBern,4\n,7\n", "n", [[1, 2, 4], [1, 2, 4, 7]]),
    "a padded footer": ("y,n\n2020,1\n2021,2\n,\nSource: census,\n", "n", [[1, 2]]),
    "a footer": ("y,n\n2020,1\n2021,2\n\nSource: census\n", "n", [[1, 2]]),
    "an empty row": ("a,b\n1,2\n,\n\n3,4\n", "a", [[1, None, 3], [1, 3]]),
    "a blank line in one column": ("a\n1\n\n3\n", "a", [[1, None, 3], [1, 3]]),
    "counts": ("1,2\n3,4\n", 0, [[1, 3], [3]]),
    "a category first": ("ham\tGo on\nspam\tFree\nham\tOk\n", 0, [["ham", "spam", "ham"], ["spam", "ham"]]),
    "a title and no header": ("Run 2\n\n7,2.5\n3,4.5\n", 0, [[7, 3]]),
    "two delimiters": ("x,a;b\n1,c;d\n", 0, [["1,c"], [1]]),
    "words with spaces": ("name age\nAl 3\nBo 4\n", 0, [["Al", "Bo"], ["Al 3", "Bo 4"]]),
    "colons": ("a:b\nx:1\ny:2\n", 0, [["x", "y"], ["x:1", "y:2"]]),
    "needless quotes": ('a\tb\n1\t"Go"\n2\tstop\n', "b", [['"Go"', "stop"], ["Go", "stop"]]),
    "two stray quotes": ('a\tb\n1\t"x\n2\ty"\n', "b", [['"x', 'y"'], ["x\n2\ty"]]),
    "an unclosed quote": ('x,y\n1,"a\n2,b\n', "y", [['"a', "b"]]),
    "single quotes": ("a,b\n1,'x'\n2,'y'\n", "b", [["x", "y"], ["'x'", "'y'"]]),
}


@pytest.mark.parametrize("case", SEVERAL_READINGS)
def test_where_there_are_several_readings_each_has_a_flag_that_settles_it(case):
    text, name, expected = SEVERAL_READINGS[case]
    message = said(put("a.csv", text))
    assert "--skip-bad" not in message
    assert len(choices(message)) >= len(expected), message
    for flags, values in zip(choices(message), expected, strict=False):
        found = read("a.csv", *flags)
        assert (found.columns[name or next(iter(found.columns))], found.warnings) == (values, [])


def test_a_word_that_equals_the_header_can_be_kept():
    words = [f"{letter}x" for letter in "abcdefghijklmnopqrstuvw"] + ["word"]
    keep, skip, _ = choices(said(put("a.csv", "\n".join(["word", *words]))))
    assert (read("a.csv", *keep).columns["word"], read("a.csv", *skip).columns["word"]) == (words, words[:-1])


@pytest.mark.parametrize("full", [1, 9])
def test_rows_that_leave_out_their_last_cells_are_padded_by_the_advice(full):
    message = said(put("a.csv", "a\tb\tc\n" + "1\tx\n" * 3 + "2\ty\tz\n" * full))
    assert "--skip-bad" not in message
    assert read("a.csv", *advised(message, "--pad-rows")).rows == [(1, "x", None)] * 3 + [(2, "y", "z")] * full


def test_one_column_of_decimal_commas_is_read_by_the_advice():
    message = said(put("a.csv", "x\n1,5\n2,5\n"))
    assert read("a.csv", *choices(message)[-1]).columns == {"x": [1.5, 2.5]}


@pytest.mark.parametrize("size", [1 << 10, 1 << 20])
@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("odd", [{100: '"I never', 600: 'a 15" screen'}, {900: '"Go" she said'}])
def test_stray_quotes_anywhere_in_a_file_swallow_no_row(odd, delimiter, size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    texts = [odd.get(index, f"text {index}") for index in range(1000)]
    found = read_text(f"id{delimiter}text\n" + "".join(f"{i}{delimiter}{text}\n" for i, text in enumerate(texts)))
    assert (found.columns["text"], found.warnings) == (texts, [])


def test_needless_quotes_far_down_a_tsv_file_are_pointed_out():
    put("a.csv", "id\ttext\n" + "1\tplain\n" * 500 + '2\t"Go"\n')
    assert read("a.csv", *choices(said("a.csv"))[0]).columns["text"][-1] == '"Go"'


def test_a_misquoted_row_of_a_quoted_file_is_one_bad_row():
    found = read_text('"a","b"\n"1","He said "hi" ok"\n"2","x"\n', "--skip-bad", 1)
    assert found.columns == {"a": [2], "b": ["x"]}
    assert found.rejects[0].startswith("a.csv, row 2: its quotes do not enclose whole cells")


def test_a_comment_mark_skips_lines_but_not_those_inside_a_cell():
    assert read_text('% a\nx,y\n%,b\nc,"d\n% e"\n', "--comment", "%").columns == {"x": ["c"], "y": ["d\n% e"]}
    assert read_text("# x,y\n1,2\n", "--comment", "none", "--feature", "# x").columns == {"# x": [1]}


@pytest.mark.parametrize("before", [0, 300_000])
def test_text_in_another_script_is_pointed_out_wherever_it_stands(before):
    put("a.csv", ("n,city\n" + "1,x\n" * before + "2,Москва\n").encode("cp1251"))
    assert "--text-encoding NAME" in said("a.csv")
    assert read_text("n,city\n2,Москва\n".encode("cp1251"), "--text-encoding", "cp1251").columns["city"] == ["Москва"]


def test_a_mix_of_encodings_is_refused_until_one_is_named():
    assert "--text-encoding" in said(put("a.csv", "x,y\né,1\n".encode() + "é,2\n".encode("cp1252")))
    assert read("a.csv", "--text-encoding", "cp1252").columns["x"] == ["Ã©", "é"]


def test_a_file_for_another_command_names_it():
    assert "Use `shardwright convert hdf5`" in said(write_h5("a.h5", x=[1]))


def test_the_options_are_on_record_and_a_warning_stops_a_strict_conversion():
    put("a.csv", 'city\tn\n\tkg\n"Rome\t1\nOslo"\t2\nTotal\t3\n')
    cli("convert", "table", "a.csv", "-o", "out", "--strict", status=1)
    cli("convert", "table", "a.csv", "-o", "out", "--strict", "--quoting", "none", "--skip-first", 1, "--skip-last", 1)
    assert column(sw.open("out"), "city") == ['"Rome', 'Oslo"']
    assert sw.validate("out", against_source=True).ok


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("header_row", [None, 0])
def test_a_table_to_look_things_up_in_may_lack_a_header(delimiter, header_row, tmp_path):
    path = tmp_path / put("a.txt", f"img0.jpg{delimiter}0\nimg1.jpg{delimiter}01\n")
    context = Context(lambda label, function, tasks: list(map(function, tasks)), str(tmp_path / "scratch"))
    table = TextTable.read(str(path), context, header_row=header_row)
    assert table.columns == numbered(["img0.jpg", "0"], ["img1.jpg", "01"])
    assert (table.origin(1), table.warnings) == ("a.txt, row 2", [])
