"""Splits that a column of the source gives, and splits in order."""

import numpy as np
import pytest

import shardwright as sw
from support import (
    advised,
    cli,
    column,
    convert,
    ids,
    noise,
    put,
    write_h5,
)


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


FACES = (
    "emotion,pixels,Usage\n0,70 80 82 1,Training\n1,5 6 7 255,PublicTest\n0,0 0 0 9,Training\n2,1 2 3 4,PrivateTest\n"
)


def test_a_column_of_splits_is_taken_unless_it_is_to_be_pooled():
    command = ["convert", "table", put("a.csv", FACES), "--strict"]
    said = cli(*command, "-o", "out").stderr
    assert sw.open("out").splits == {"Training": 2, "PrivateTest": 1, "PublicTest": 1}
    assert column(sw.open("out", "PublicTest"), "emotion") == [1]
    assert sw.validate("out", against_source=True).ok
    cli(*command, "-o", "pooled", *advised(said, "--no-own-splits"))
    assert sw.open("pooled").splits == {"train": 4}
    assert convert(sw.Table("a.csv"), "own", own_splits=True).splits == sw.open("out").splits


def test_a_column_that_is_only_named_like_a_split_is_a_feature():
    assert convert(sw.Records([{"mode": mode} for mode in ("train", "bus", "car")])).splits == {"train": 3}


@pytest.mark.parametrize(
    ("values", "splits"),
    [([2, 0, 2], {"0": 1, "2": 2}), (["public test", " train", "train"], {"train": 2, "public_test": 1})],
)
def test_values_become_the_names_of_splits(values, splits):
    assert convert(sw.Records([{"s": value} for value in values]), split_column="s").splits == splits


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["train", None], "record 1: feature 's' has no value"),
        (["train", "Train"], "too alike"),
        (["train", ""], "1 to 64 letters"),
        (range(101), "1 to 100 distinct values"),
    ],
)
def test_values_that_name_no_split_are_refused(values, message):
    with pytest.raises(sw.DataError, match=message):
        convert(sw.Records([{"s": value} for value in values]), split_column="s")


def test_own_splits_of_a_source_that_has_none_are_refused():
    with pytest.raises(sw.UsageError, match="finds no train, val or test"):
        convert(sw.Records([{"id": 1}]), own_splits=True)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ordered_splits_are_consecutive_ranges(is_shuffled):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(100)))
    convert(source, splits="train=0.7,val=0.2,test=0.1", ordered=True, shards=3, shuffle=is_shuffled)
    found = [sorted(ids(split=split)) for split in ("train", "val", "test")]
    assert found == [list(range(70)), list(range(70, 90)), list(range(90, 100))]
    assert sw.validate("out", against_source=True).ok
