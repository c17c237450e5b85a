import datetime
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.source import Context, Rows
from shardwright.converters.tables import json_records
from support import cli, column, convert, put, stored
from support.tables import answers, contents, read, said, table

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
        ('{"x": 1, "x": 2}', "twice"),
        ('{"x":' + "[" * 10**5, "nests deeper"),
    ],
    ids=["cut", "null", "twice", "deep"],
)
def test_a_bad_json_line_is_named(line, message):
    with pytest.raises(sw.DataError, match=f"a.jsonl, line 3: .*{message}"):
        table(f'{{"x": 1}}\n\n{line}\n', "a.jsonl")


def test_blank_lines_are_counted_and_joined_files_may_each_have_a_byte_order_mark():
    found = read(put("a.jsonl", '{"x": 1}\n\n\ufeff{"x": 2}\n'))
    assert (found.columns, found.notes) == ({"x": [1, 2]}, ["a.jsonl: Skipped 1 blank line."])


FRAME = pd.DataFrame({"x": [1, 2, 3], "y": ["a", "b", "c"]})
RECORDS = FRAME.to_dict("records")
DOCUMENTS = {
    "an array": json.dumps(RECORDS),
    "an indented array": json.dumps(RECORDS, indent=2),
    "under a key": json.dumps({"version": 1, "data": RECORDS, "next": None}, indent=1),
    "indented objects": "".join(json.dumps(record, indent=1) for record in RECORDS),
    **{orient: FRAME.to_json(orient=orient) for orient in ("columns", "split", "table")},
}


@pytest.mark.parametrize("letters", [7, 1 << 20])
@pytest.mark.parametrize("case", DOCUMENTS)
def test_the_records_of_one_document_are_found(case, letters, monkeypatch):
    monkeypatch.setattr(json_records, "_READ_LETTERS", letters)
    found = read(put("a.json", DOCUMENTS[case])).columns
    assert {name: found[name] for name in FRAME} == FRAME.to_dict("list")
    assert set(found) <= {*FRAME, "key", "index"}


def test_lists_of_one_length_and_numbered_objects_are_asked_about():
    assert answers(put("a.json", json.dumps(FRAME.to_dict("list"))))[1].columns == FRAME.to_dict("list")
    members = answers(put("a.json", FRAME.to_json(orient="index")))[0]
    assert members.columns == {"key": ["0", "1", "2"], **FRAME.to_dict("list")}


def test_decimals_in_quotes_are_asked_about_where_no_number_is_without():
    numbers, texts = answers(put("a.jsonl", '{"n": "1", "x": "1.50"}\n{"n": "2", "x": "-3"}\n'))
    assert (numbers.rows, texts.rows) == ([(1, 1.5), (2, -3)], [("1", "1.50"), ("2", "-3")])
    assert read(put("a.jsonl", '{"n": 1, "version": "1.10"}\n')).rows == [(1, "1.10")]
    assert read(put("a.jsonl", '{"id": "1", "text": "a"}\n')).rows == [("1", "a")]


def test_an_object_with_several_lists_is_asked_about():
    put("a.json", json.dumps({"cats": [{"x": 1}], "dogs": [{"x": 2}, {"x": 3}]}))
    cats, dogs, whole = (found.columns for found in answers("a.json"))
    assert (cats, dogs, whole) == ({"x": [1]}, {"x": [2, 3]}, {"cats/x": [[1]], "dogs/x": [[2, 3]]})


def test_an_object_of_objects_is_asked_about():
    members, columns, whole = answers(put("a.json", json.dumps({"a": {"x": 1}, "b": {"x": 2}})))
    assert (members.columns, columns.columns) == ({"key": ["a", "b"], "x": [1, 2]}, {"a": [1], "b": [2]})
    assert whole.columns == {"a/x": [1], "b/x": [2]}


def test_many_short_lists_are_not_taken_for_columns_unasked():
    members, *_ = answers(put("a.json", json.dumps({name: ["a cat", "a dog"] for name in "abc"})))
    assert members.columns == {"key": ["a", "b", "c"], "value": [["a cat", "a dog"]] * 3}


def test_lists_named_like_splits_are_splits_and_each_file_of_a_folder_may_be_a_record():
    convert(sw.Table(put("a.json", json.dumps({"train": RECORDS[:2], "test": RECORDS[2:]}))))
    assert (list(sw.open("out", "train")), list(sw.open("out", "test"))) == (RECORDS[:2], RECORDS[2:])
    assert sw.validate("out", against_source=True).ok
    for record in RECORDS:
        put(f"docs/{record['x']}.json", json.dumps(record, indent=2))
    assert read("docs").columns == FRAME.to_dict("list")


def test_a_fault_in_a_document_is_named_by_its_line():
    assert "a.json: this is not valid JSON (Expecting value, in line 3)" in said(put("a.json", '[\n{"x": 1},\n]'))


CHAT = [{"role": "user", "content": "hi"}, {"role": "bot", "tool_calls": [{"name": "f"}]}]
NESTED = {
    "a chat": [CHAT[:1], CHAT],
    "ragged": [[["a", "b"], ["c"]]],
    "mixed": [[0, 1, "X"]],
    "a list and a number": [[1], 2],
    "an object and a text": [{"a": 1}, "b"],
    "keys that are data": [{f"word{index}": 1} for index in range(120)],
}


@pytest.mark.parametrize("case", NESTED)
def test_a_nested_column_that_fits_no_array_is_kept_whole(case):
    data = table("".join(json.dumps({"n": 1, "x": value}) + "\n" for value in NESTED[case]), "a.jsonl")
    assert (list(data.schema), data.schema["x"].kind, column(data, "x")) == (["n", "x"], "json", NESTED[case])


@pytest.mark.slow
def test_a_function_gets_a_chat_as_lists_and_dicts():
    source = sw.Table(put("a.jsonl", json.dumps({"chat": CHAT}) + "\n"))
    assert list(stored(source.map(lambda record: {"tool": record["chat"][1]["tool_calls"][0]["name"]}))) == [
        {"tool": "f"}
    ]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from([0.5, "", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from([10, 1 << 20]))
def test_no_nesting_makes_a_bad_record_and_json_gives_any_back(values, size):
    put("a.jsonl", "".join(json.dumps({"n": 1, "x": value}) + "\n" for value in values))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "BLOCK_BYTES", size)
        found, whole = read("a.jsonl"), read("a.jsonl", "--json", "x")
    assert (found.rejects, len(found.rows)) == ([], len(values))
    assert [text and json.loads(text) for text in whole.columns["x"]] == values


def test_a_column_stays_what_the_dataset_has():
    cli("convert", "table", put("a.jsonl", '{"x": {"a": [1]}, "y": [1]}\n'), "--json", "x", "-o", "out")
    put("b.jsonl", '{"x": 2, "y": [2]}\n{"x": 3, "y": [[1], 2]}\n')
    assert convert(sw.Table("b.jsonl"), append=True, skip_bad=1).rejected == 1
    assert column(sw.open("out"), "x") == [{"a": [1]}, 2]
    assert sw.validate("out", against_source=True).ok


def test_dates_and_gaps_are_read_as_in_csv():
    rows = [("15.01.2024", 1.5, "2024-01-01T10:00+02:00"), ("01.02.2024", "n/a", "2024-01-01T10:00Z")]
    found = read(put("a.jsonl", "".join(json.dumps(dict(zip("dxt", row, strict=True))) + "\n" for row in rows)))
    assert found.rows == [
        (datetime.date(2024, 1, 15), 1.5, datetime.datetime(2024, 1, 1, 8)),
        (datetime.date(2024, 2, 1), None, datetime.datetime(2024, 1, 1, 10)),
    ]
    assert "stored in UTC" in found.notes[0]


def test_keys_that_differ_in_case_between_files_are_one():
    files = [put("1.jsonl", '{"Size": {"w": 1}}\n'), put("2.jsonl", '{"size": {"w": 2}}\n')]
    assert list(stored(sw.Table(files))) == [{"Size/w": 1}, {"Size/w": 2}]


@pytest.mark.parametrize("extra", [0, 1])
def test_a_line_is_held_to_the_limit_by_its_last_byte(extra, monkeypatch):
    monkeypatch.setattr("shardwright.limits.ROW_BYTES", 1000)
    monkeypatch.setattr(json_records, "BLOCK_BYTES", 600)
    message = said(put("a.jsonl", '{"x": 1}'.ljust(1000 + extra) + '\n{"x": 2}\n'))
    assert ("which is the limit" in message) == bool(extra)


def test_a_new_key_in_every_line_is_refused_by_the_limit():
    put("a.jsonl", "".join(f'{{"a": {{"k{i}": 1}}}}\n' for i in range(25_000)))
    assert "over 20,000 features" in said("a.jsonl")


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_an_endless_line_is_refused_by_the_limit(name, monkeypatch):
    monkeypatch.setattr("shardwright.limits.ROW_BYTES", 1 << 20)
    assert "a line of over 1.0 MB, which is the limit" in said(put(name, gzip.compress(b"x" * (10 << 20), 1)))


@pytest.mark.parametrize("depth", [100, 900, 1500, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_deep_nesting_is_refused_by_the_limit(opening, closing, depth):
    message = said(put("a.jsonl", '{"a":' + opening * depth + "1" + closing * depth + "}\n"))
    assert "the limit of 32" in message or "may nest 32 deep" in message


def test_the_first_block_of_a_wide_file_is_as_long_as_the_others(monkeypatch, tmp_path):
    monkeypatch.setattr(json_records, "BLOCK_BYTES", 1000)
    monkeypatch.setattr("shardwright.blocks.columns._WIDE_FEATURES", 2)
    line = ("{" + ", ".join(f'"{key}": 1' for key in "abcdefghij") + "}").ljust(99) + "\n"
    context = Context(lambda label, function, tasks: list(map(function, tasks)), str(tmp_path / "scratch"))
    survey = sw.Table(put("a.jsonl", line * 100)).survey(context)
    assert [len(block) for block in survey.part(Rows.span(0, 100)).blocks()] == [50, 50]
