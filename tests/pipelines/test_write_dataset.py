import os
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.pipelines import ptransforms
from shardwright.pipelines.execution.beam import FnApiRunner, beam
from support import assert_same, column, convert, ids, manifest, noise, put, tree

SCHEMA = sw.Schema({"id": sw.Feature("int64"), "x": sw.Feature("uint8", (None,))})


def run(numbers, make=lambda i: {"id": i, "x": np.zeros(i * 1000, np.uint8)}, **options):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | beam.Create(list(numbers)) | beam.Map(make) | sw.WriteDataset("out", SCHEMA, **options)


def test_a_pcollection_becomes_a_dataset_with_even_shards():
    run(range(200), shards=3)
    run(range(5), split="test", compression="gzip")
    assert sorted(ids(split="train")) == list(range(200))
    assert [shard["records"] for shard in manifest()["shards"]] == [66, 67, 67, 5]
    assert sw.open("out").schema["x"].max_shape == (199_000,)
    assert sw.validate("out").ok
    assert not [name for name in tree("out") if name.startswith(".work")]
    with pytest.raises(sw.UsageError, match="overwrite=True"):
        sw.WriteDataset("out", SCHEMA)


def test_two_splits_of_one_pipeline_both_arrive():
    with beam.Pipeline(FnApiRunner()) as pipeline:
        for split, count in {"train": 3, "val": 2}.items():
            _ = (
                pipeline
                | split >> beam.Create([{"id": i, "x": []} for i in range(count)])
                | sw.WriteDataset("out", SCHEMA, split=split)
            )
    assert sw.open("out").splits == {"train": 3, "val": 2}


@pytest.mark.parametrize(
    ("numbers", "message"),
    [([1], r"record \(id='1', x=\[\]\): feature 'id': expected int64, found text"), ([], "no records")],
)
def test_a_bad_or_empty_input_fails_the_pipeline_and_commits_nothing(numbers, message):
    with pytest.raises(Exception, match=message):
        run(numbers, lambda i: {"id": str(i), "x": []})
    with pytest.raises(sw.Error):
        sw.open("out")


def test_a_record_that_breaks_an_expectation_is_shown_by_its_values():
    with pytest.raises(Exception, match=r"record \(id=7, x=\[1\]\): feature 'x': expected a value that uint8 holds"):
        run([7], lambda i: {"id": i, "x": [300]})


def test_one_pipeline_that_is_run_twice_writes_twice():
    pipeline = beam.Pipeline(FnApiRunner())
    numbers = pipeline | beam.Create([os.path.abspath("next")]) | beam.Map(lambda path: int(Path(path).read_text()))
    _ = numbers | beam.Map(lambda i: {"id": i, "x": []}) | sw.WriteDataset("out", SCHEMA, append=True)
    for number in "45":
        put("next", number)
        pipeline.run().wait_until_finish()
    assert ids() == [4, 5]


def test_a_few_large_arrays_get_statistics():
    run(range(100), lambda i: {"id": i, "x": np.full(200_000, 7, np.uint8)})
    assert manifest()["statistics"]["train"]["x"]["mean"] == 7


def counters(result):
    return {found.key.metric.name: found.committed for found in result.metrics().query()["counters"]}


def test_splits_are_exact_and_do_not_depend_on_the_order_and_bad_records_are_counted():
    for out, numbers in {"out": range(100), "reversed": range(99, -1, -1)}.items():
        pipeline = beam.Pipeline(FnApiRunner())
        records = pipeline | beam.Create(list(numbers)) | beam.Map(lambda i: {"id": i, "x": ["no"] if i == 7 else [i]})
        _ = records | sw.WriteDataset(out, SCHEMA, splits={"train": 0.8, "val": 0.2}, skip_bad=1, shards=2)
        counted = counters(pipeline.run())
    assert sorted(ids(split="val")) == sorted(ids("reversed", "val"))
    assert sorted(ids(split="train") + ids(split="val")) == [i for i in range(100) if i != 7]
    assert sw.open("out").splits in ({"train": 79, "val": 20}, {"train": 80, "val": 19})
    assert "id=7" in Path("out", manifest()["writes"][0]["rejects"]).read_text()
    size = sum(shard["bytes"] for shard in manifest()["shards"])
    assert counted == {"records_written": 99, "records_rejected": 1, "bytes_written": size, "shards_written": 4}
    assert not Path("out/.work").exists()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_dataset_that_is_read_and_written_by_a_pipeline_is_the_same(compression, monkeypatch):
    monkeypatch.setattr(ptransforms, "_TASK_BYTES", 1000)
    records = [{"id": i, "photo": noise(4, 4, 3, seed=i), "gap": None if i % 2 else "é"} for i in range(40)]
    convert(sw.Records(records, images="photo"), "in", shards=2, compression=compression)
    pipeline = beam.Pipeline(FnApiRunner())
    _ = pipeline | sw.ReadDataset("in", "train") | sw.WriteDataset("out", sw.open("in").schema)
    assert counters(pipeline.run())["records_read"] == len(sw.open("out")) == 40
    for record in sw.open("out"):
        assert record["gap"] == records[record["id"]]["gap"]
        assert_same(record["photo"], records[record["id"]]["photo"])
    assert sorted(ids()) == list(range(40))


@pytest.mark.slow
def test_a_pipeline_reads_a_version():
    for start in (0, 2):
        convert(sw.Records([{"id": start}, {"id": start + 1}]), "in", append=True)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | sw.ReadDataset("in", version=1) | sw.WriteDataset("out", sw.open("in").schema)
    assert sorted(ids()) == [0, 1]


def test_groups_hold_in_an_append_and_the_same_records_come_only_once():
    schema = sw.Schema({"patient": sw.Feature("int64"), "visit": sw.Feature("int64")})
    for visit, options in [(0, {"splits": "train=0.7,val=0.3", "split_by": "patient"}), (1, {}), (1, {})]:
        with beam.Pipeline("FnApiRunner") as pipeline:
            records = pipeline | beam.Create([{"patient": patient, "visit": visit} for patient in range(30)])
            records | sw.WriteDataset("out", schema, append=True, **options)
    train, val = (column(sw.open("out", split), "patient") for split in ("train", "val"))
    assert (set(train) & set(val), len(train + val)) == (set(), 60)
