"""The flags of sources reach them from the command line, also where they are repeated."""

import numpy as np
import pandas as pd
import pytest

import shardwright as sw
from support import cli, column, noise, put
from support.image_sets import make


def converted(*arguments, split=None):
    cli("convert", *arguments, "--no-shuffle", "-o", "out")
    return sw.open("out", split)


def test_several_class_levels_join_their_names():
    make("{Greek,Latin}/character0{1,2}/1.png")
    classes = converted("images", "in", "--class-level", 1, "--class-level", 2).schema["label"].classes
    assert classes == ("Greek/character01", "Greek/character02", "Latin/character01", "Latin/character02")


def test_a_separator_makes_a_list_of_each_label():
    make("{a,b}.png")
    put("tags.csv", "file,tags\na.png,haze road\nb.png,road\n")
    data = converted("images", "in", "--labels", "tags.csv", "--label-separator", " ")
    assert (data.schema["label"].classes, column(data, "label")) == (("haze", "road"), [[0, 1], [1]])


def test_lists_of_labels_that_are_named_like_splits_give_them():
    make("{a,b}.png")
    put("train.txt", "a.png 0\n")
    put("val.txt", "b.png 1\n")
    data = converted("images", "in", "--labels", "train.txt", "--labels", "val.txt", split="val")
    assert (column(data, "key"), column(data, "label")) == (["b.png"], [1])


def test_a_column_beside_the_label_is_kept_as_a_feature():
    make("{a,b}.png")
    put("traits.csv", "file,furry,weight\na.png,1,7.5\nb.png,0,3\n")
    data = converted("images", "in", "--labels", "traits.csv", "--label-column", "furry", "--feature", "weight")
    assert (column(data, "label"), column(data, "weight")) == ([1, 0], [7.5, 3])


def test_a_pattern_of_columns_is_reshaped_to_a_picture():
    pixels = noise(3, 16)
    pd.DataFrame(pixels).add_prefix("pixel").assign(label=[1, 2, 3]).to_csv("digits.csv", index=False)
    data = converted("table", "digits.csv", "--label", "label", "--feature", "image=pixel*", "--reshape", "image=4x4x1")
    assert column(data, "image") == pixels.reshape(3, 4, 4, 1).tolist()


def test_a_sheet_may_be_named_by_a_number():
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter("sales.xlsx") as book:
        for year in (2023, 2024):
            pd.DataFrame({"sold": [year, 1]}).to_excel(book, sheet_name=str(year), index=False)
    assert column(converted("table", "sales.xlsx", "--sheet", 2024), "sold") == [2024, 1]


def test_a_table_takes_named_numpy_files():
    np.save("a", noise(3, 4))
    np.save("b", np.arange(3))
    data = converted("table", "x=a.npy", "y=b.npy")
    assert (column(data, "x"), column(data, "y")) == (noise(3, 4).tolist(), [0, 1, 2])
