"""The shuffle: its order, its passes, what they read, and how they resume."""

import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright import storage
from shardwright.pipelines import sharding, shuffle
from shardwright.pipelines.splits import seeded
from shardwright.pipelines.write import WriteSettings
from support import convert, ids, noise, write_h5

THREE = {"train": 0.7, "val": 0.2, "test": 0.1}


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


@pytest.mark.slow
def test_membership_and_order_follow_the_seed_alone():
    for out, options in {"a": {"shards": 1}, "b": {"shards": 150}, "c": {"seed": 1}}.items():
        convert(source(), out, splits=THREE, shuffle=True, **options)
    assert ids("a", "test") == ids("b", "test")
    assert set(ids("a", "test")) != set(ids("c", "test"))
    assert ids("a", "test")[:5] == [937, 40, 413, 186, 195]


@pytest.fixture
def small_passes(monkeypatch):
    """Each dozen records fill a bucket, and a pass divides by two. On memory://, tasks see these patches."""
    monkeypatch.setattr(shuffle, "BUCKET_BYTES", 2000)
    monkeypatch.setattr(shuffle, "FAN_OUT", 2)
    monkeypatch.setattr(sharding, "_SMALL_SHARD_BYTES", 4000)
    monkeypatch.setattr(sharding, "_SHARD_BYTES", 4000)


@pytest.fixture
def out(tmp_path):
    url = f"memory://{tmp_path.name}"
    yield url
    storage.delete_tree(url)


def files(url):
    return {name: storage.read(storage.join(url, name)) for name in storage.walk(url) if name != "manifest.json"}


def spills(url):
    return sorted(name for name in storage.walk(f"{url}/.work") if re.search(r"spill-\d+-\d+$", name))


def stop_in(patch, name, prefix):
    """Fail the second task of a pass."""
    real, calls = getattr(shuffle, name), itertools.count()

    def run(task, **settings):
        if (name == "gather" or task.spill.name.startswith(prefix)) and next(calls):
            raise sw.DataError("stopped")
        return real(task, **settings)

    patch.setattr(shuffle, name, run)


@pytest.mark.parametrize(
    ("fan_out", "shards"), [(2, 1), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(256, 2), (3, 5)])]
)
def test_any_number_of_passes_gives_the_order_of_the_keys(fan_out, shards, out, request, monkeypatch):
    convert(source(100), "whole", shuffle=True, shards=shards, splits=THREE)
    request.getfixturevalue("small_passes")
    monkeypatch.setattr(shuffle, "FAN_OUT", fan_out)
    convert(sw.HDF5("a.h5"), out, shuffle=True, shards=shards, splits=THREE)
    assert files(out) == files(str(Path("whole").absolute()))
    order = np.argsort(seeded.shuffle_keys(np.arange(100), 0)).tolist()
    assert ids(out, "val") == [i for i in order if i in set(ids("whole", "val"))]


@pytest.mark.slow
def test_reads_grow_near_linearly(small_passes, out, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN_OUT", 4)
    reads, real = [], storage.read_into
    monkeypatch.setattr(storage, "read_into", lambda *given: reads.append(given[0]) or real(*given))

    def count_reads(records):
        reads.clear()
        convert(source(records), out, shuffle=True, overwrite=True)
        return sum("spill" in url for url in reads)

    few, many = count_reads(150), count_reads(600)
    assert 4 * few < many < 8 * few  # One pass would take 16 times as many.


@pytest.mark.parametrize(("terabytes", "passes", "most_reads"), [(0.01, 1, 1e5), (1, 2, 1.2e7), (4, 3, 2.4e7)])
def test_a_large_shuffle_is_planned_with_few_reads(terabytes, passes, most_reads):
    """A task of 128 MB has three runs, and whoever reads its spill reads the index too."""
    tasks = sharding.count_range_tasks(terabytes * 1e12, features=2)
    first, regroupings, _ = shuffle.plan_passes(tasks, 3 * tasks)
    every = [*first, *(task.spill for own in regroupings for task in own)]
    assert 1 + len(regroupings) == passes
    assert sum(len(spill.buckets) * (3 + 1) for spill in every) < most_reads


@given(st.integers(1, 40), st.integers(1, 300), st.integers(2, 7))
def test_each_bucket_of_each_spill_is_regrouped_once(tasks, buckets, fan_out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "FAN_OUT", fan_out)
        before, regroupings, last = shuffle.plan_passes(tasks, buckets)
    for own in regroupings:
        taken = [(spill, bucket) for task in own for spill in task.inputs for bucket in covered(task.spill)]
        assert Counter(taken) == Counter((spill, bucket) for spill in before for bucket in covered(spill))
        assert all(len(task.inputs.numbers) <= fan_out >= len(task.spill.buckets) for task in own)
        before = [task.spill for task in own]
    assert {spill.buckets.step for spill in before} == {1}
    assert list(before) == [spill for group in last for spill in group]


def covered(spill):
    return range(spill.buckets.start, spill.buckets.stop)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix", "left"),
    [("scatter", "spill-0", "0"), ("regroup", "spill-1", "01"), ("regroup", "spill-2", "12"), ("gather", "", "2")],
)
def test_a_stop_in_any_pass_resumes_and_used_spills_are_gone(name, prefix, left, small_passes, out, monkeypatch):
    convert(source(100), f"{out}/whole", shuffle=True)
    with monkeypatch.context() as patch, pytest.raises(sw.DataError, match="stopped"):
        stop_in(patch, name, prefix)
        convert(sw.HDF5("a.h5"), f"{out}/out", shuffle=True, workers=1)
    assert {spill.split("-")[-2] for spill in spills(f"{out}/out")} == set(left)
    if name != "scatter":
        monkeypatch.setattr(shuffle, "TaskEncoder", None)  # The source is not read again.
    assert "Resumed" in convert(sw.HDF5("a.h5"), f"{out}/out", shuffle=True).notes[0]
    assert files(f"{out}/out") == files(f"{out}/whole")


@pytest.mark.slow
@pytest.mark.parametrize("end", ["", ".idx"])
def test_a_damaged_spill_is_made_again_though_its_inputs_are_gone(end, small_passes, out, monkeypatch):
    convert(source(100), f"{out}/whole", shuffle=True)
    with monkeypatch.context() as patch, pytest.raises(sw.DataError, match="stopped"):
        stop_in(patch, "gather", "")
        convert(sw.HDF5("a.h5"), f"{out}/out", shuffle=True, workers=1)
    urls = [f"{out}/out/.work/{name}" for name in spills(f"{out}/out")]
    for url in urls[-2:]:
        storage.write(url + end, bytes(storage.size(url + end)))
    for _ in range(3):  # Each run finds at least one of them.
        try:
            convert(sw.HDF5("a.h5"), f"{out}/out", shuffle=True)
            break
        except sw.DataError as error:
            assert "was damaged. The same command" in str(error)
    assert files(f"{out}/out") == files(f"{out}/whole")


def test_a_task_whose_spill_another_has_deleted_gives_the_same_advice():
    settings = WriteSettings(
        folder=str(Path.cwd()), rules=None, names=["train"], counts=[1], budget=0, compression="none", seed=0
    )
    task = shuffle.GatherTask(sharding.ShardPlace(0, 0), range(1), [shuffle.Spills(0, range(1), range(1))])
    with pytest.raises(sw.DataError, match="spill-0-0 was damaged"):
        shuffle.gather(task, settings)
