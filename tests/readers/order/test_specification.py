"""The graph reads what `readers/order/runs.py` specifies, and that is the released order."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardwright as sw
from compatibility import behaviour
from shardwright.format import hashing
from shardwright.readers.order.runs import TrainingOrder, _permute
from shardwright.readers.order.steps import EvaluationOrder
from support import ROOT, batches, convert, numbered

PINNED = json.loads((ROOT / "tests/compatibility/behaviour.json").read_text())
FAR_STEPS = st.integers(0, 300) | st.integers(0, 10**12)
# A run has several records only where the windows hold over a thousand, or where shards are compressed.
DATASETS = {
    "three": (3, {}),
    "three gzipped": (3, {"compression": "gzip"}),
    "lone": (45, {"shards": 4}),
    "gzip": (203, {"shards": 5, "compression": "gzip"}),
    "runs": (5003, {"shards": 3}),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    for name, (count, options) in DATASETS.items():
        numbered(count, folder / name, **options)
    return folder


def with_position(record, seed):
    return record | {"position": seed[1]}


def stacked(found, name):
    return [batch[name].tolist() for batch in found]


@pytest.mark.slow
@settings(max_examples=15)
@given(
    name=st.sampled_from(list(DATASETS)),
    held_share=st.floats(0.05, 1.5),
    workers=st.integers(1, 4),
    worker=st.integers(0, 3),
    lanes_a_worker=st.none() | st.integers(1, 3),
    width=st.integers(1, 9),
    seed=st.integers(-5, 2**65),
    start_step=FAR_STEPS,
)
@example(name="runs", held_share=0.3, workers=2, worker=1, lanes_a_worker=2, width=9, seed=0, start_step=100)
@example(name="gzip", held_share=0.2, workers=3, worker=2, lanes_a_worker=None, width=2, seed=1, start_step=10**12)
@example(name="three gzipped", held_share=1, workers=1, worker=0, lanes_a_worker=3, width=4, seed=2, start_step=1)
@example(name="lone", held_share=0.1, workers=2, worker=0, lanes_a_worker=None, width=8, seed=3, start_step=7)
def test_training_reads_the_specified_records_across_two_epochs(
    datasets, name, held_share, workers, worker, lanes_a_worker, width, seed, start_step
):
    reader = sw.Reader(
        datasets / name,
        batch_size=workers * (lanes_a_worker or 1) * width,
        training=True,
        seed=seed,
        lanes=lanes_a_worker and lanes_a_worker * workers,
        shuffle_memory=max(1, int(held_share * DATASETS[name][0] * 100)),  # A held record takes about 100 bytes.
        transforms=[with_position],
    )
    worker, steps = (worker % workers, workers), min(2 * reader.steps + 1, 400)
    found = batches(reader.dataset(worker=worker, start_step=start_step), steps)
    order = reader._plan.order(*worker)
    assert stacked(found, "id") == order.records(start_step, steps).tolist()
    assert stacked(found, "position") == order.positions(start_step, steps).tolist()


@settings(max_examples=12)
@given(
    name=st.sampled_from(["lone", "gzip"]),
    pad=st.booleans(),
    workers=st.integers(1, 5),
    worker=st.integers(0, 4),
    width=st.integers(2, 9),
    start_step=st.integers(0, 5),
)
@example(name="lone", pad=False, workers=4, worker=3, width=11, start_step=1)
@example(name="gzip", pad=False, workers=5, worker=4, width=5, start_step=2)
def test_evaluation_reads_the_specified_records_and_padding(datasets, name, pad, workers, worker, width, start_step):
    reader = sw.Reader(datasets / name, batch_size=workers * width, training=False, pad=pad, transforms=[with_position])
    worker, steps = (worker % workers, workers), range(start_step, reader.steps)
    found = batches(reader.dataset(worker=worker, start_step=start_step))
    order = reader._plan.order(*worker)
    kept = [(step, slice(None if pad else order.real_rows(step))) for step in steps]
    assert stacked(found, "id") == [order.records(step)[0, rows].tolist() for step, rows in kept]
    assert stacked(found, "position") == [order.positions(step)[0, rows].tolist() for step, rows in kept]
    assert stacked(found, "_mask") == [order.is_real(order.positions(step))[0, rows].tolist() for step, rows in kept]


def specified(*, count=1000, filler=0, compression=None, workers=1, start_step=0, steps=70, **options):
    """`behaviour.order`, from the specification."""
    convert(sw.Records({"id": i, "filler": bytes(filler)} for i in range(count)), shards=5, compression=compression)
    reader = sw.Reader("out", **{"batch_size": 32, "training": True, "seed": 3, "pad": True, **options})
    if not reader.training:
        steps = reader.steps
    orders = [reader._plan.order(worker, workers) for worker in range(workers)]
    return [behaviour.summary(order.records(start_step, steps)) for order in orders]


@pytest.mark.parametrize("case", [case for case in PINNED if behaviour.CASES[case].func is behaviour.order])
def test_the_specification_gives_the_released_orders(case):
    assert specified(**behaviour.CASES[case].keywords) == PINNED[case]


RUN_LENGTHS = st.lists(st.integers(1, 9), min_size=1, max_size=12).map(np.array)


@given(RUN_LENGTHS, st.sampled_from([1, 2, 6]), st.integers(1, 4), st.integers(1, 30), FAR_STEPS)
def test_any_runs_give_whole_epochs_and_the_same_batches_to_all_workers(run_lengths, lanes, width, window, step):
    def order(worker, workers):
        fixed = {"run_lengths": run_lengths, "batch_size": lanes * width, "lanes": lanes, "window": window, "seed": 1}
        return TrainingOrder(record_count=int(run_lengths.sum()), worker=worker, workers=workers, **fixed)

    whole, count = order(0, 1), run_lengths.sum()
    steps = 2 * count // whole.batch_size + 1
    records, epochs = whole.records(step, steps), whole.positions(step, steps) // count
    assert sorted(records[epochs == epochs[0, 0] + 1]) == list(range(count))
    assert (np.hstack([order(lane, lanes).records(step, steps) for lane in range(lanes)]) == records).all()
    assert (whole.records(step + steps - 1) == records[-1]).all()


@given(st.integers(1, 100), st.integers(1, 6), st.integers(1, 5))
def test_padded_workers_read_each_record_once_in_stored_order(count, workers, width):
    real = []
    for worker in range(workers):
        fixed = {"record_count": count, "batch_size": workers * width, "pad": True}
        order = EvaluationOrder(worker=worker, workers=workers, **fixed)
        real += order.records(0, order.steps)[order.is_real(order.positions(0, order.steps))].tolist()
    assert real == list(range(count))


@settings(max_examples=300)
@given(st.integers(1, 200), st.integers(1, 8), st.integers(1, 3), st.integers(1, 5), st.booleans())
def test_unpadded_replicas_share_the_records_in_equally_many_steps(count, workers, replicas, rows, by_step):
    parts = workers * replicas
    fixed = {"record_count": count, "batch_size": parts * rows, "workers": workers, "replicas": replicas}
    if count < parts or (rows == 1 and count % parts):
        with pytest.raises(sw.UsageError, match="pad=True"):
            EvaluationOrder(worker=0, by_step=by_step, **fixed)
        return
    orders = [EvaluationOrder(worker=worker, by_step=by_step, **fixed) for worker in range(workers)]
    steps = orders[0].steps
    read = np.array([order.records(0, steps).reshape(steps, replicas, rows) for order in orders])
    joined = read.transpose(1, 2, 0, 3) if by_step else read
    assert [record for batch in joined.reshape(-1, rows) for record in np.unique(batch)] == list(range(count))
    sizes = read[..., -1] - read[..., 0] + 1
    assert (sizes[:, :-1] == sizes[:1, :-1, :1]).all()
    assert (sizes[:, :-2] == rows).all()


@pytest.mark.parametrize("dropped_bits", [0, 56], ids=["distinct", "tied"])
@pytest.mark.parametrize("count", [1, 2, 255, 256, 70_000])
def test_a_permutation_goes_by_whole_hashes_also_where_their_high_bits_tie(count, dropped_bits, monkeypatch):
    hashes = np.random.default_rng(0).permutation(count).astype(np.uint64) << np.uint64(max(0, 46 - dropped_bits))
    monkeypatch.setattr(hashing, "mix", lambda values, key: hashes)
    assert _permute(count, 0).tolist() == sorted(range(count), key=hashes.tolist().__getitem__, reverse=True)
