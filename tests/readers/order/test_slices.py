"""A slice of records that are sorted by their label asks, and one of any others does not."""

import re
import shlex

import numpy as np
import pytest

import shardwright as sw
from support import cli, convert

SORTED = {
    "ten classes": np.arange(200) // 20,
    "in any order of classes": np.repeat([3, 0, 2, 1], 25),
    "a rare class last": np.arange(1000) // 990,
    "more classes than looks": np.arange(600) // 2,
    "ten records": np.arange(10) // 5,
}


def write(labels, name="label", **options):
    convert(sw.Records({"id": i, name: label} for i, label in enumerate(labels.tolist())), **options)


def read(path, split, name="label", **options):
    batches = sw.Reader(path, split, batch_size=50, training=False, **options).numpy()
    return np.concatenate([batch[name][batch["_mask"]] for batch in batches])


@pytest.mark.parametrize("case", SORTED)
def test_a_slice_of_sorted_records_asks(case):
    write(SORTED[case], shards=3)
    for split in ("train[80%:]", "train[:4]"):
        with pytest.raises(sw.AmbiguityError, match="sorted by 'label'"):
            read("out", split)
    with pytest.raises(sw.AmbiguityError):
        sw.open("out", "train[:80%]")
    assert len(sw.open("out", "train[:4]")) == 4
    assert len(read("out", "train[:50%]+train[50%:]")) == len(SORTED[case])


def test_both_answers_work():
    write(SORTED["ten classes"])
    with pytest.raises(sw.AmbiguityError) as asked:
        read("out", "train[50%:]")
    cli(*shlex.split(re.search("`shardwright (.*)`", str(asked.value))[1]))
    assert set(read("NEW", "train[50%:]")) == set(range(10))
    assert set(read("out", "train[50%:]", **asked.value.questions[0].answers[0].options)) == {5, 6, 7, 8, 9}


def test_a_sorted_target_of_any_name_asks():
    write(np.linspace(0, 1, 100), "price")
    assert len(read("out", "train[80%:]", "price")) == 20
    with pytest.raises(sw.AmbiguityError, match="sorted by 'price'"):
        sw.Reader("out", "train[80%:]", batch_size=4, training=True, inputs="id", targets="price")


@pytest.mark.parametrize(
    "labels",
    [np.arange(200) % 10, np.zeros(50, int), np.random.default_rng(0).random(500) < 0.02, np.arange(400) // 5 % 7],
    ids=["in turn", "one class", "a rare class", "in small groups"],
)
def test_other_orders_ask_nothing(labels):
    write(labels)
    assert len(read("out", "train[80%:]")) == len(labels) // 5


def test_evaluating_on_a_slice_of_train_asks_where_records_have_groups():
    records = [{"patient": f"p{i % 40}", "x": i} for i in range(200)]
    convert(sw.Records(records), splits="train=0.8,test=0.2", split_by="patient")
    assert sw.Reader("out", "train[:80%]", batch_size=4, training=True).records
    assert sw.Reader("out", "test[:50%]", batch_size=4, training=False).records
    with pytest.raises(sw.AmbiguityError, match="the same patient") as asked:
        read("out", "train[80%:]", "patient")
    cli(*shlex.split(re.search("`shardwright (.*)`", str(asked.value))[1]))
    held_out, rest = (set(read("NEW", split, "patient")) for split in ("holdout", "train"))
    assert held_out and rest and not held_out & rest
