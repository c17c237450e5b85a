"""The steps with each other, with the rest of a conversion, and as flags."""

from pathlib import Path

import distributed
import numpy as np
import pytest

import shardwright as sw
from shardwright.converters import descriptions
from shardwright.pipelines import write
from support import cli, column, convert, ids, manifest, noise, put, save_image, stored, tree, write_h5


def chains():
    """A source for each step that runs no function, so that a manifest can build it again."""
    for index in range(12):
        save_image(f"in/{'ab'[index % 2]}/{index}.png", noise(12, 8 + index, 3, seed=index))
    put("t.csv", "label,weight\na,1\nb,2\n")
    put("c.jsonl", "".join(f'{{"tokens": {list(range(1, i * 7 % 23 + 2))}}}\n' for i in range(200)))
    series = sw.HDF5(write_h5("a.h5", station=np.arange(300) % 3, x=noise(300, 2)))
    places = sw.HDF5(write_h5("places.h5", station=[2, 1, 0], height=[0.5, 1.5, 2.5]))
    return {
        "tiles": sw.ImageFolder("in").join("t.csv", on="label").tiles(8, step=6),
        "windows": series.join(places, on="station").windows(4, step=4, by="station"),
        "pack": sw.Table("c.jsonl").pack("tokens", 16),
    }


def test_steps_chain_as_they_would_in_numpy():
    frames = noise(6, 4, 8, 3)
    source = (
        sw.HDF5(write_h5("a.h5", frame=frames))
        .tiles(4)
        .map(lambda record: {"frame": record["frame"], "left": record["tile"][1]})
        .join(put("t.csv", "left,gain\n4,2\n0,1\n"), on="left")
        .windows(3, step=3, by="left")
        .flat_map(lambda record: [{"tokens": record["frame"].ravel() * record["gain"][0]}])
        .pack("tokens", 144)
    )
    expected = [frames[t : t + 3, :, 4 * x : 4 * x + 4].ravel().astype(int) * (x + 1) for t in (0, 3) for x in (0, 1)]
    assert column(stored(source), "tokens") == np.array(expected).tolist()


@pytest.mark.parametrize("name", ["tiles", "windows", "pack"])
def test_a_stopped_job_resumes_to_the_same_bytes_and_an_append_adds_the_same_records(name, monkeypatch):
    source, options = chains()[name], {"shards": 3, "shuffle": False, "workers": 1}
    whole, real = convert(source, "whole", **options), write.encode_block

    def stop_in_the_second_task(*arguments):
        if list(Path("out").glob(".work/job-*/*.done")):
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(write, "encode_block", stop_in_the_second_task)
        convert(source, **options)
    assert any(note.startswith("Resumed") for note in convert(source, **options).notes)
    assert tree("out") == tree("whole")
    convert(source, append=True, again=True, **options)
    assert len(sw.open("out")) == 2 * whole.records
    assert tree("out")["train-g1-00003.tfrecord"] == tree("whole")["train-g1-00000.tfrecord"]


@pytest.mark.slow
def test_any_workers_and_dask_write_the_same_bytes():
    source = (
        chains()["tiles"]
        .windows(2, step=2, by="key")
        .map(lambda record: {"tokens": record["image"].ravel()[: record["image"].max(axis=0).sum() % 300]})
        .pack("tokens", 200)
    )
    options = {"splits": "a=0.7,b=0.3", "shuffle": True, "shards": 2}
    convert(source, "one", workers=1, **options)
    convert(source, "three", workers=3, **options)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster:
        convert(source, "dask", dask=cluster.scheduler_address, **options)
    assert tree("one") == tree("three") == tree("dask")


@pytest.mark.parametrize("name", ["tiles", "windows", "pack"])
def test_the_manifest_builds_the_steps_again_and_validate_agrees(name):
    convert(chains()[name], splits="a=0.7,b=0.3", shuffle=True)
    recorded = manifest()["writes"][0]["source"]
    assert descriptions.is_on_record(recorded)
    assert sw.validate("out", against_source=descriptions.rebuild_source(recorded)).ok
    assert not descriptions.is_on_record(chains()[name].map(dict).describe())


def test_a_share_of_bad_records_counts_images_and_not_their_tiles():
    records = [{"x": noise(16, 16, 3), "mask": noise(16, 15 if i < 2 else 16)} for i in range(5)]
    with pytest.raises(sw.DataError, match="2 records are bad, and skip_bad= allows 1"):
        convert(sw.Records(records).tiles(4), skip_bad="20%")
    assert convert(sw.Records(records).tiles(4), skip_bad="40%").rejected == 2


def test_a_detail_belongs_to_the_step_before_it():
    write_h5("a.h5", id=np.arange(6), x=noise(6, 8, 8, 3))
    flags = ["--tiles", "4x8", "--step", 2, "--windows", 3, "--by", "id", "--step", 3]
    cli("convert", "hdf5", "a.h5", "-o", "out", *flags)
    assert manifest()["writes"][0]["source"]["steps"] == [
        {"step": "tiles", "size": [4, 8], "stride": [2, 2]},
        {"step": "windows", "size": 3, "stride": 3, "by": ["id"]},
    ]
    assert ids() == list(range(6))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--join t.csv", "needs --on KEY"),
        ("--by id", "--by needs --windows"),
        ("--windows 2 --step 1 --step 2", "twice"),
        ("--windows 2 --step 2x2", "whole number from 1 up, not '2x2'"),
        ("--tiles 0", "number of pixels"),
        ("--pack tokens", "as in tokens=2048"),
    ],
)
def test_flags_that_make_no_step_are_refused(flags, message):
    write_h5("a.h5", id=np.arange(6))
    assert message in cli("convert", "hdf5", "a.h5", "-o", "out", *flags.split(), status=2).stderr


def test_a_joined_table_may_have_steps_of_its_own():
    table = sw.HDF5(write_h5("t.h5", id=[0, 0, 1, 1], x=[1, 2, 3, 4])).windows(2, by="id")
    source = sw.HDF5(write_h5("a.h5", id=[1, 0, 1])).join(table, on="id")
    assert column(stored(source), "x") == [[3, 4], [1, 2], [3, 4]]
