"""A table of labels for a folder of images, where it has lists, odd spellings, or cannot be read."""

import json

import pandas as pd
import pytest
from image_sets import found, make, paste, said, told

from helpers import put

IN = ("images", "in", "--labels")


def classes():
    return {key: names for key, (_, names) in found("label").items()}


@pytest.fixture(autouse=True)
def images():
    make("{a,b,c}.png")


def lines(**columns):
    rows = pd.DataFrame({"file": ["a.png", "b.png", "c.png"], **columns}).to_dict("records")
    return put("labels.jsonl", "\n".join(map(json.dumps, rows)))


def test_a_column_of_lists_gives_lists_of_classes():
    tags = [["sea", "boat, small"], [], ["sea"]]
    pd.DataFrame({"file": ["a.png", "b.png", "c.png"], "tags": tags}).to_parquet("labels.parquet")
    said(*IN, "labels.parquet", "--strict")
    assert classes() == {"a.png": ["boat, small", "sea"], "b.png": [], "c.png": ["sea"]}


def test_one_hot_lists_give_the_place_of_their_one():
    said(*IN, lines(label=[[0, 0, 1], [1, 0, 0], [0, 1, 0]]), "--strict")
    assert classes() == {"a.png": "2", "b.png": "0", "c.png": "1"}


def test_lists_beside_the_column_that_is_taken_are_pointed_out():
    table = lines(source=["web", "web", "book"], tags=[["x"], ["y"], ["x", "y"]])
    paste((*IN, table), told(*IN, table), "--label-column tags")
    assert classes() == {"a.png": ["x"], "b.png": ["y"], "c.png": ["x", "y"]}


@pytest.mark.parametrize("other", ["cafe\u0301", "ｃａｆé", "café."])
def test_two_spellings_of_a_class_are_pointed_out(other):
    assert "for two classes" in told(*IN, lines(label=["café", other, "tea"]))


@pytest.mark.parametrize(
    ("text", "advice", "mended"),
    [
        (b"file,label;x\na.png,p;q\nb.png,r;s\nc.png,p;q\n", "with tabs", "a.png\tp;q\nb.png\tr;s\nc.png\tp;q\n"),
        (b"a.png,\x81\x40\nb.png,r\nc.png,p\n", "as UTF-8", "a.png,猫\nb.png,r\nc.png,p\n"),
    ],
)
def test_advice_on_an_unclear_table_names_no_flag_of_another_command(text, advice, mended):
    message = said(*IN, put("labels.csv", text), status=1)
    assert advice in message and "--" not in message
    said(*IN, put("labels.csv", mended))
    assert len(classes()) == 3
