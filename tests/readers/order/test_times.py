"""A time comes as a number of a unit that the Reader tells, also where datasets have it in different units."""

import numpy as np
import pytest

import shardwright as sw
from support import batches, cli, convert, put
from support.reading import first

DAYS = np.array(["2024-01-15", "1960-03-01", "NaT"], "datetime64[D]")
SECONDS = np.array(["2024-01-15T00:00:01", "2030-06-01T12:00"], "datetime64[s]")


def write(out, times, first_id):
    records = [{"id": first_id + i, "when": time, "log": times[: i + 1]} for i, time in enumerate(times)]
    convert(sw.Records(records), out)


@pytest.mark.parametrize("way", ["numpy", "map", "dataset", "transform"])
def test_a_mix_counts_every_time_in_the_finest_unit(way):
    write("a", DAYS, 0)
    write("b", SECONDS, 3)
    assert sw.Reader("a", batch_size=1, training=True).units["when"] == "days since 1970-01-01"
    transforms = [lambda record, seed: record] if way == "transform" else []
    reader = sw.Reader({"a": 0.6, "b": 0.4}, batch_size=4, training=True, transforms=transforms)
    assert reader.units == dict.fromkeys(["when", "log"], "seconds since 1970-01-01")
    if way in ("numpy", "map"):
        found = first(reader.numpy(worker=(1, 2), map=(lambda record, rng: record) if way == "map" else None), 12)
    else:
        found = batches(reader.dataset(worker=(1, 2)), 12)
    expected = np.concatenate([DAYS, SECONDS]).view(np.int64)
    assert {i for batch in found for i in batch["id"].tolist()} == set(range(5))
    for batch in found:
        assert batch["when"].tolist() == expected[batch["id"]].tolist()
        assert batch["log"][np.arange(2), batch["log__length"] - 1].tolist() == batch["when"].tolist()


@pytest.mark.parametrize("other", [np.datetime64("2024-01", "M"), np.datetime64("2024-01-15T00:00:00", "ns")])
def test_units_that_cannot_hold_each_other_s_times_are_refused(other):
    convert(sw.Records([{"when": np.datetime64("1500-01-01")}]), "a")
    convert(sw.Records([{"when": other}]), "b")
    with pytest.raises(sw.DataError, match=r"when: it is datetime64\[D\]"):
        sw.Reader({"a": 1, "b": 1}, batch_size=2, training=True)


@pytest.mark.parametrize("order", [1, -1])
def test_an_append_and_a_merge_keep_the_times(order):
    paths = [put("a.csv", "when\n2024-01-15\n"), put("b.csv", "when\n2024-01-16 00:00:00\n")][::order]
    cli("convert", "table", paths[0], "-o", "out")
    cli("convert", "table", paths[1], "-o", "out", "--append")
    assert sorted(sw.open("out").column("when")) == list(np.array(["2024-01-15", "2024-01-16"], "datetime64[D]"))
    cli("convert", "table", put("c.csv", "when\n2024-01-17 12:30:00\n"), "-o", "more")
    cli("convert", "dataset", "out", "more", "-o", "all")
    assert sorted(sw.open("all").column("when")) == list(
        np.array(["2024-01-15", "2024-01-16", "2024-01-17T12:30"], "M8[s]")
    )


def test_the_advice_for_an_append_of_finer_times_works():
    cli("convert", "table", put("a.csv", "when\n2024-01-15\n"), "-o", "out")
    append = ["convert", "table", put("b.csv", "when\n2024-01-17 12:30:00\n"), "-o", "out", "--append"]
    assert "--cast 'NAME=datetime64[s]'" in cli(*append, status=1).stderr
    cli("convert", "dataset", "out", "-o", "out", "--overwrite", "--cast", "when=datetime64[s]")
    cli(*append)
    assert list(sw.open("out").column("when")) == list(np.array(["2024-01-15", "2024-01-17T12:30"], "M8[s]"))
