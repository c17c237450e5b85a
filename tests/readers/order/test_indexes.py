"""Of many shards, a read looks only into those that it needs and holds few indexes, for the same batches."""

import itertools
import os
import pickle
import runpy
from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardwright as sw
from shardwright import limits
from shardwright.format import shards
from shardwright.readers import relay
from shardwright.readers.order import indexes
from support import ROOT, convert, write_h5

Counted = runpy.run_path(str(ROOT / "benchmarks/fetched.py"))["Counted"]


def stored(count, **options):
    """The URL of `out` in a store that counts what is fetched."""
    fsspec.register_implementation("counted", Counted, clobber=True)
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(count))), workers=1, **options)
    Counted.ranges.clear()
    return f"counted://{os.getcwd()}/out"


def first_ids(path, split=None, steps=6, **options):
    batches = sw.Reader(path, split, batch_size=8, shuffle_memory=2000, **options).numpy()
    return [batch["id"].tolist() for batch in itertools.islice(batches, steps)]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_pages_give_the_batches_of_whole_indexes(compression, monkeypatch):
    url = stored(100, shards=3, compression=compression)
    reads = [
        {"training": True},
        {"training": False, "split": "train[7:90]", "steps": 20},
        {"training": True, "indices": range(1, 100, 3)},
    ]
    expected = [first_ids("out", **read) for read in reads]
    monkeypatch.setattr(limits, "CHECKED_SHARDS", 2)
    monkeypatch.setattr(indexes, "_PAGE_RECORDS", 8)
    monkeypatch.setattr(indexes, "_HELD_BYTES", 200)
    assert [first_ids(url, **read) for read in reads] == expected
    assert expected[1][0] == list(range(7, 15))


def test_a_first_batch_of_many_shards_touches_few(monkeypatch):
    url = stored(4000, shards=40)
    monkeypatch.setattr(limits, "CHECKED_SHARDS", 4)
    next(sw.Reader(url, batch_size=1, training=True, shuffle_memory=300).numpy(worker=(0, 1)))
    assert 0 < len({path for path, _ in list(Counted.ranges)}) < 30


@pytest.mark.parametrize("checked", [0, 10])
def test_a_damaged_page_is_an_error_at_the_start_or_when_it_is_read(checked, monkeypatch):
    url = stored(100, shards=2)
    path = Path("out/index/train-g1-00001.idx")
    index = np.fromfile(path, "<u8")
    index[20:30] = 0
    index.tofile(path)
    monkeypatch.setattr(limits, "CHECKED_SHARDS", checked)
    monkeypatch.setattr(indexes, "_PAGE_RECORDS", 8)
    with pytest.raises(sw.DataError, match="damaged near record 19" if checked else "record 19: its index is damaged"):
        first_ids(url, training=False, steps=20)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it reads /proc")
def test_few_mapped_indexes_stay_open_and_none_is_pickled(monkeypatch):
    stored(400, shards=40)
    monkeypatch.setattr(shards, "MAPPED_RECORDS", 1)
    monkeypatch.setattr(indexes, "MAPPED_RECORDS", 1)
    monkeypatch.setattr(indexes, "_HELD_BYTES", 4 * indexes._MAPPING_BYTES)
    plan = sw.Reader("out", batch_size=8, training=True)._plan
    assert plan.runs.lengths.sum() == 400
    open_files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert 0 < sum(path.startswith(os.path.realpath("out/index")) for path in open_files) <= 4
    assert not pickle.loads(pickle.dumps(plan)).pages.held


@pytest.mark.slow
def test_a_graph_of_very_many_local_shards_is_relayed(monkeypatch):
    stored(100, shards=5)
    monkeypatch.setattr(relay, "_MOST_SHARDS_OF_A_GRAPH", 4)
    reader = sw.Reader("out", batch_size=8, training=True, shuffle_memory=2000)
    assert relay.needs_relay(reader._plan)
    assert [batch["id"].numpy().tolist() for batch in reader.dataset().take(6)] == first_ids("out", training=True)
