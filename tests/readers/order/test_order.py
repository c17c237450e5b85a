"""A batch is a function of seed and step, for any number of workers."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.format.hashing import mix
from shardwright.readers.tf import stream
from support import batches, convert, noise, numbered, write_h5

LAYOUTS = {
    "lone records": (45, {"shards": 4}, {}),
    "windows": (5003, {"shards": 3}, {"shuffle_memory": 180_000}),
    "gzip": (203, {"shards": 5, "compression": "gzip"}, {"shuffle_memory": 7000}),
    "fewer than a batch": (3, {}, {}),
}


def make(layout, **options):
    count, writing, reading = LAYOUTS[layout]
    numbered(count, **writing)
    return sw.Reader(
        "out", batch_size=options.pop("batch_size", 1024 if count > 1000 else 16), training=True, **reading, **options
    )


def read(reader, steps, name="id", **options):
    return np.stack([batch[name] for batch in batches(reader.dataset(**options), steps)])


def draw(record, seed):
    return record | {"draw": tf.random.stateless_uniform([], seed)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_epoch_is_a_new_order_of_all_records(layout):
    reader = make(layout)
    epochs = read(reader, 4 * reader.steps).ravel()[: 4 * reader.records].reshape(4, -1)
    assert (np.sort(epochs) == np.arange(reader.records)).all()
    assert len({tuple(epoch) for epoch in epochs}) > (1 if reader.records == 3 else 3)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_resumed_job_sees_the_same_batches_and_draws_at_every_step(layout):
    reader = make(layout, transforms=[draw])
    steps = reader.steps + 3
    whole = batches(reader.dataset(), steps + 2)
    for start in range(1, steps):
        np.testing.assert_equal(batches(reader.dataset(start_step=start), 2), whole[start : start + 2])
    draws = np.concatenate([batch["draw"] for batch in whole])
    assert len(set(draws)) > 0.99 * len(draws)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_workers_parts_join_into_the_one_worker_batch(layout):
    reader = make(layout, transforms=[draw])
    whole = batches(reader.dataset(start_step=2), reader.steps + 1)
    for workers in (2, 4, 8):
        parts = [batches(reader.dataset(worker=(i, workers), start_step=2), len(whole)) for i in range(workers)]
        joined = [
            {name: np.concatenate([part[name] for part in step]) for name in step[0]}
            for step in zip(*parts, strict=True)
        ]
        np.testing.assert_equal(joined, whole)


@pytest.mark.slow
def test_other_worker_counts_still_read_each_record_once_and_lanes_make_them_agree():
    reader = make("lone records", batch_size=15)
    parts = [read(reader, 3, worker=(i, 3)) for i in range(3)]
    assert sorted(np.ravel(parts)) == list(range(45))
    reader = sw.Reader("out", batch_size=15, training=True, lanes=15)
    assert (np.hstack([read(reader, 4, worker=(i, 5)) for i in range(5)]) == read(reader, 4)).all()


def test_a_far_step_is_reached_by_arithmetic():
    reader = make("windows")
    assert (read(reader, 2, start_step=10**12)[1] == read(reader, 1, start_step=10**12 + 1)[0]).all()


def test_one_order_is_pinned_wherever_the_files_are_and_whatever_the_global_seed():
    make("windows")
    shutil.move("out", "moved")
    tf.random.set_seed(5)
    pinned, other = (
        read(sw.Reader("moved", batch_size=8, training=True, seed=seed), 1, start_step=700)[0] for seed in (3, 4)
    )
    assert pinned.tolist() == [1163, 299, 262, 826, 2098, 632, 1528, 2687] != other.tolist()


def test_the_graph_s_hash_is_the_pinned_one():
    assert mix(np.array([1]), 0)[0] == 0xE220A8397B1DCDAF  # SplitMix64's published first output.
    assert stream.mix(np.arange(50), 2**64 - 3).numpy().tolist() == mix(np.arange(50), 2**64 - 3).tolist()


def test_data_sorted_by_class_is_well_mixed_through_a_small_memory():
    convert(sw.HDF5(write_h5("a.h5", label=np.arange(200_000) // 2000)))
    labels = read(sw.Reader("out", batch_size=256, training=True, shuffle_memory="2MB"), 782, "label")
    assert np.mean([len(set(batch)) for batch in labels]) >= 80


def test_large_records_are_read_one_by_one_and_the_run_table_does_not_grow_with_small_ones():
    convert(sw.HDF5(write_h5("a.h5", x=noise(3, 70_000)), axis=0), "large")
    convert(sw.HDF5(write_h5("b.h5", x=np.zeros(500_000, np.uint8))), "small")
    runs = {out: sw.Reader(out, batch_size=1, training=True)._plan.runs for out in ("large", "small")}
    assert runs["large"].lengths.tolist() == [1, 1, 1]
    assert len(runs["small"].lengths) < 600


@pytest.mark.parametrize(
    ("count", "workers", "compression"), [(37, 1, None), (37, 3, "gzip"), (37, 12, None), (2, 4, None), (24, 2, None)]
)
def test_evaluation_counts_each_record_once_in_stored_order(count, workers, compression):
    numbered(count, shards=1 if workers > 3 else 4, compression=compression)
    reader = sw.Reader("out", batch_size=12, training=False, pad=True)
    parts = [batches(reader.dataset(worker=(i, workers))) for i in range(workers)]
    assert {len(part) for part in parts} == {reader.steps}
    assert np.concatenate([batch["id"][batch["_mask"]] for part in parts for batch in part]).tolist() == list(
        range(count)
    )
    np.testing.assert_equal(batches(reader.dataset(worker=(workers - 1, workers), start_step=1)), parts[-1][1:])
