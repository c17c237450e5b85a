"""Types and classes are found while the rows are spooled, and numbers are spooled as numbers."""

import math

import pandas as pd
import pytest

import shardwright as sw
from shardwright.converters.source import Context
from shardwright.converters.tables import delimited
from support import put
from support.tables import read_text


def passes(source, tmp_path):
    labels = []

    def counting(label, function, tasks):
        labels.append(label)
        return list(map(function, tasks))

    source.survey(Context(counting, str(tmp_path / "scratch")))
    return len(labels)


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 16)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_types_classes_and_arrays_take_one_pass(name, tmp_path):
    frame = pd.DataFrame({"kind": [1, 2, 1], "x1": [0.5, None, 2], "x2": [1, 2, 3], "note": ["a", "?", "c"]})
    frame.to_csv("a.csv", index=False)
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    assert passes(sw.Table(name, label="kind", na="?", features=["kind", "note", "x=x*"]), tmp_path) == 1


def test_numbers_that_turn_out_to_be_text_are_read_again_as_they_were_written(tmp_path):
    cells = ["1.50", "NA", " 2", "1e3", "7", "007"]
    text = "x,y\n" + "".join(f"{cell},1\n" for cell in cells)
    assert read_text(text).columns == {"x": cells, "y": [1] * len(cells)}
    assert passes(sw.Table(put("a.csv", text)), tmp_path) == 2


def test_a_minus_zero_among_integers_keeps_its_sign_in_a_column_of_floats():
    found = read_text("x,y\n1,aaaa\n-0,bbbb\n0.5,cccc\n")
    assert [math.copysign(1, value) for value in found.columns["x"]] == [1, -1, 1]


def test_an_array_joins_cells_that_were_spooled_as_numbers_with_those_that_were_not():
    found = read_text("a1\ta2\n0.1\t1,234.5\n7\t2\n\t3.25\n", "--feature", "a=a*")
    assert found.dtypes == {"a": "float32"}
    assert str(found.columns["a"]) == "[[0.1, 1234.5], [7.0, 2.0], [nan, 3.25]]"
