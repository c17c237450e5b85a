import json
from itertools import islice

import numpy as np
import pytest

import shardwright as sw
from support import asked, cli, convert, numbered, put, python


def keyed(out, start, **options):
    records = [
        {"id": i, "key": f"{i}.wav", "odd": i % 3 == 0, "day": i // 8, "tokens": np.arange(1 + i % 7)}
        for i in range(start, start + 24)
    ]
    convert(sw.Records(records), out, shards=2, **options)


def shown_ids(*arguments):
    rows = json.loads(cli("records-at", *arguments, "--json").stdout)
    found = [int(sw.open(row["dataset"], row["split"])[row["index"]]["id"]) for row in rows]
    assert [row["key"] for row in rows] == [f"{id}.wav" for id in found]
    return found


def batch_ids(step, path, **options):
    reader = sw.Reader(path, **{"batch_size": 4, "training": True} | options)
    return next(islice(reader.numpy(), step, None))["id"].tolist()


@pytest.mark.parametrize(
    ("flags", "path", "options"),
    [
        ("a --seed 7 --lanes 2 --shuffle-memory 1kB", "a", {"seed": 7, "lanes": 2, "shuffle_memory": "1kB"}),
        ("a --evaluation --split train[2:]", "a", {"training": False, "split": "train[2:]"}),
        ("a --balance odd", "a", {"balance": "odd"}),
        ("a --indices some.txt", "a", {"indices": [3, 1, 4, 1, 5]}),
        ("a --buckets tokens=3,7", "a", {"buckets": {"tokens": [3, 7]}}),
        ("a --window next=odd:1..2 --by day", "a", {"window": {"next": ("odd", [1, 2])}, "by": "day"}),
        ("a --window odd=-1,0 --by none --edges pad", "a", {"window": {"odd": [-1, 0]}, "by": "none", "edges": "pad"}),
        ("a --window odd=0,1 --by day --every id=1", "a", {"window": {"odd": [0, 1]}, "by": "day", "every": {"id": 1}}),
        ("a b --weight 3 --weight 1", {"a": 3, "b": 1}, {}),
        ("a b --weight 0:1,2:0.2 --weight 2:0.8", {"a": {0: 1, 2: 0.2}, "b": {2: 0.8}}, {}),
    ],
)
def test_it_names_the_records_of_the_reader_s_batch(flags, path, options):
    keyed("a", 0)
    keyed("b", 100)
    put("some.txt", "3 1\n4\n1\n5\n")
    assert shown_ids(*flags.split(), "--step", 3, "--batch-size", 4) == batch_ids(3, path, **options)


@pytest.mark.parametrize(("flags", "path"), [("a", "a"), ("a b --weight 1 --weight 1", {"a": 1, "b": 1})])
def test_it_asks_for_the_version_of_a_split_that_has_grown(flags, path):
    keyed("a", 0)
    keyed("b", 100)
    before = batch_ids(5, path)
    keyed("a", 50, append=True)
    newest, earlier = asked("records-at", *flags.split(), "--step", 5, "--batch-size", 4).values()
    assert shown_ids(*newest[1:]) == batch_ids(5, path) != before
    assert shown_ids(*(word.replace("N", "1") for word in earlier[1:])) == before


def test_it_prints_a_row_for_each_record():
    numbered(5)
    said = cli("records-at", "out", "--step", 1, "--batch-size", 3, "--evaluation").stdout
    assert said.splitlines() == ["row  dataset  split  index", "0    out      train  3", "1    out      train  4"]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--batch-size x", "Expected --batch-size 32"),
        ("--batch-size 2 --version new", "Expected --version N"),
        ("--batch-size 2 --weight 0:1:2", "Expected a weight"),
        ("out --batch-size 2", "needs a --weight for each"),
        ("--batch-size 2 --indices out/manifest.json", "a text file of record numbers"),
    ],
)
def test_a_wrong_flag_is_explained(flags, error):
    numbered(5)
    assert error in cli("records-at", "out", "--step", 0, *flags.split(), status=2).stderr


@pytest.mark.slow
def test_it_loads_neither_tensorflow_nor_beam():
    keyed("a", 0)
    run = "main('records-at a --step 4711 --batch-size 4'.split(), standalone_mode=False)"
    check = "assert not {'tensorflow', 'apache_beam'} & set(sys.modules)"
    assert python("-c", f"import sys; from shardwright.cli import main; {run}; {check}").count(".wav") == 4
