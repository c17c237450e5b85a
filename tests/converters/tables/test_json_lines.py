import datetime
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_helpers import choices, contents, read, said, table

import shardwright as sw
from helpers import put
from shardwright.converters.tables.jsonl import JsonLinesReader
from shardwright.converters.tables.text import WHOLE
from shardwright.converters.tables.wanted import Wanted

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
        ('{"x":' + "[" * 10**5, "nests deeper"),
    ],
    ids=["cut", "null", "type", "twice", "deep"],
)
def test_a_bad_json_line_is_named(line, message):
    with pytest.raises(sw.DataError, match=f"a.jsonl, line 3: .*{message}"):
        table(f'{{"x": 1}}\n\n{line}\n', "a.jsonl")


def test_blank_lines_are_counted_and_joined_files_may_each_have_a_byte_order_mark():
    found = read(put("a.jsonl", '{"x": 1}\n\n\ufeff{"x": 2}\n'))
    assert (found.columns, found.notes) == ({"x": [1, 2]}, ["a.jsonl: Skipped 1 blank line."])


def test_a_whole_table_in_one_json_object_is_pointed_out():
    frame = pd.DataFrame({"x": [1, 2], "y": [3, 4]})
    frame.to_json("a.json")
    assert "orient='records', lines=True" in said("a.json")
    assert said(put("one.jsonl", Path("a.json").read_text())) == ""
    frame.to_json("a.json", orient="records", lines=True)
    assert read("a.json").columns == frame.to_dict("list")


def test_a_new_key_in_every_line_is_refused_by_the_limit():
    put("a.jsonl", "".join(f'{{"a": {{"k{i}": 1}}}}\n' for i in range(25_000)))
    assert "over 20,000 features" in said("a.jsonl")


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_an_endless_line_is_refused_by_the_limit(name, monkeypatch):
    monkeypatch.setattr("shardwright.limits.ROW_BYTES", 1 << 20)
    assert "a line of over 1.0 MB, which is the limit" in said(put(name, gzip.compress(b"x" * (10 << 20), 1)))


def test_text_among_numbers_is_settled_by_a_flag_and_loses_no_line():
    as_gap, as_text = choices(said(put("a.jsonl", '{"x": "n/a"}\n{"x": 1}\n{"x": 2}\n')))
    assert read("a.jsonl", *as_gap).columns == {"x": [None, 1, 2]}
    assert read("a.jsonl", *as_text).columns == {"x": ["n/a", "1", "2"]}


@pytest.mark.parametrize("depth", [100, 900, 1500, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_deep_nesting_is_refused_by_the_limit(opening, closing, depth):
    message = said(put("a.jsonl", '{"a":' + opening * depth + "1" + closing * depth + "}\n"))
    assert "the limit of 32" in message or (opening == "[" and "the limit of 16 axes" in message)


def test_the_first_block_of_a_wide_file_is_as_long_as_the_others(monkeypatch):
    monkeypatch.setattr("shardwright.converters.tables.jsonl.BLOCK_BYTES", 1000)
    monkeypatch.setattr("shardwright.blocks.columns._WIDE_FEATURES", 2)
    line = ("{" + ", ".join(f'"{key}": 1' for key in "abcdefghij") + "}").ljust(99) + "\n"
    reader = JsonLinesReader(os.path.abspath(put("a.jsonl", line * 100)), "utf-8", Wanted(), WHOLE)
    assert [len(numbered.block) for numbered in reader.blocks()] == [50, 50]
