"""Mixes whose weights change: no earlier batch moves, each dataset goes on where it was, and all frameworks agree."""

import fsspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import batches, convert, write_h5
from support.orders import assert_in_epochs, take_turns
from support.reading import assert_same_batches, first

COUNTS = {"plain": 6000, "other": 2500, "gzip": 300, "tiny": 4}
IDS = {name: 10_000 * number + np.arange(count) for number, (name, count) in enumerate(COUNTS.items())}
STEERED = {"tiny": {9: 1, 30: 0}, "plain": {0: 8, 5: 2}, "other": {0: 2, 5: 6, 12: 0, 20: 1}, "gzip": {7: 1}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schedule")
    for name, ids in IDS.items():
        source = sw.HDF5(write_h5(folder / f"{name}.h5", id=ids, label=(ids % 4 == 1).astype(np.int64)))
        convert(source, folder / name, shards=3, compression="gzip" if name == "gzip" else None)
    return folder


def opened(folder, mix, **options):
    return sw.Reader({folder / name: weights for name, weights in mix.items()}, training=True, **options)


def read_ids(reader, steps, **options):
    return np.array([batch["id"] for batch in first(reader.numpy(**options), steps)])


@st.composite
def schedules(draw):
    """By step, a weight for each dataset. Each stage's add up to a power of two."""
    rows = st.sampled_from([[1, 0, 0, 0], [3, 1, 0, 0], [1, 3, 2, 2], [0, 1, 0, 0], [1, 0, 0, 1], [0, 4, 3, 1]])
    return dict(
        sorted({0: draw(rows), **draw(st.dictionaries(st.integers(1, 90), rows, min_size=1, max_size=3))}.items())
    )


def as_mix(stages):
    return {name: {step: row[number] for step, row in stages.items()} for number, name in enumerate(COUNTS)}


@pytest.mark.slow
@settings(max_examples=8)
@given(
    schedules(),
    st.sampled_from([64, 120]),
    st.sampled_from([100_000, 300_000, 10**9]),
    st.sampled_from([None, "label"]),
)
@example({0: [1, 0, 0, 0], 70: [3, 1, 0, 0]}, 120, 300_000, None)
@example({0: [3, 1, 0, 0], 31: [1, 3, 2, 2], 32: [1, 0, 0, 0]}, 120, 400_000, None)
def test_a_new_stage_changes_no_earlier_batch_and_repeats_nothing(folder, stages, batch_size, memory, balance):
    options = {"batch_size": batch_size, "shuffle_memory": memory, "balance": balance, "seed": batch_size}
    reader = opened(folder, as_mix(stages), **options)
    found = read_ids(reader, 160)
    *earlier, last = stages
    shorter = opened(folder, as_mix({step: stages[step] for step in earlier}), **options)
    assert (read_ids(shorter, last) == found[:last]).all()

    for ids in IDS.values():
        for members in [ids[ids % 4 == 1], ids[ids % 4 != 1]] if balance else [ids]:
            assert_in_epochs(found[np.isin(found, members)].tolist(), members.tolist())
    for workers in (2, 8):
        shares = [read_ids(reader, 3, worker=(worker, workers), start_step=last - 1) for worker in range(workers)]
        assert (np.hstack(shares) == found[last - 1 : last + 2]).all()


def test_each_row_is_from_the_dataset_that_the_model_names(folder):
    stages = {0: [3, 1, 0, 0], 4: [1, 3, 2, 2], 9: [1, 0, 0, 1], 11: [0, 1, 0, 0]}
    found = read_ids(opened(folder, as_mix(stages), batch_size=12), 15)[4:] // 10_000
    assert found.ravel().tolist() == take_turns({step * 12: row for step, row in stages.items() if step}, 11 * 12)


def test_a_plain_run_and_a_fixed_mix_can_be_steered(folder):
    options = {"batch_size": 32, "training": True}
    plain = read_ids(sw.Reader(folder / "plain", **options), 50)
    steered = sw.Reader({folder / "other": {40: 1}, folder / "plain": 1}, **options)
    found = read_ids(steered, 50)
    assert (found[:40] == plain[:40]).all() and ((found[40:] >= 10_000).sum(axis=1) == 16).all()
    assert (steered.records, steered.steps) == (6000, 188)
    fixed = read_ids(opened(folder, {"plain": 0.7, "other": 0.3}, batch_size=32), 40)
    assert (read_ids(opened(folder, {"plain": {0: 0.7, 40: 0}, "other": 0.3}, batch_size=32), 40) == fixed).all()


def test_later_stages_mix_sorted_records_and_give_each_epoch_a_new_order(folder):
    found = read_ids(opened(folder, {"other": {0: 1, 1: 0}, "plain": {1: 1}}, batch_size=100), 181)[1:]
    assert np.mean([len(np.unique(batch // 600)) for batch in found]) > 9.9
    assert np.mean([(np.diff(np.sort(batch)) == 1).sum() for batch in found]) < 3
    mates = [{(one, other) for batch in epoch for one in batch[:9] for other in batch} for epoch in np.split(found, 3)]
    assert len(mates[0] & mates[1]) < 0.1 * len(mates[0])


def test_a_far_step_of_a_hundred_stages_has_its_shares(folder):
    mix = {"plain": {step * 10**7: 1 + step % 3 for step in range(100)}, "other": 1}
    reader = opened(folder, mix, batch_size=24)
    found = read_ids(reader, 4, start_step=99 * 10**7 - 2)
    assert (found < 10_000).sum(axis=1).tolist() == [18, 18, 12, 12]
    assert (read_ids(reader, 1, start_step=99 * 10**7 + 1) == found[3]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "options", "start_step"),
    [
        (STEERED, {"shuffle_memory": 400_000}, 2),
        (STEERED, {"balance": "label", "shuffle_memory": 400_000}, 10**9),
        ({"plain": 1, "other": {6: 1}}, {"shuffle_memory": 200_000}, 2),
    ],
    ids=["mix", "balance", "plain at first"],
)
def test_the_graph_gives_the_same_batches(folder, mix, options, start_step):
    reader = opened(folder, mix, batch_size=48, **options)
    place = {"worker": (1, 2), "start_step": start_step}
    assert_same_batches(batches(reader.dataset(**place), 40), first(reader.numpy(**place), 40))


@pytest.mark.slow
def test_a_loader_s_processes_give_the_same_batches(folder):
    reader = opened(folder, STEERED, batch_size=48)
    found = [batch["id"].tolist() for batch in first(reader.torch(workers=2, start_step=2), 30)]
    assert found == read_ids(reader, 30, start_step=2).tolist()


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"plain": {5: 1}}, "weight above 0 from step 0 on"),
        ({"plain": {0: 1, 7: 0}}, "weight above 0 from step 7 on"),
        ({"plain": {"0": 1}}, "go by step"),
        ({"plain": {0: 1, -3: 1}}, "go by step"),
        ({"plain": {0: 1, 3: -1}}, "number from 0 up"),
    ],
)
def test_wrong_weights_are_refused(folder, mix, message):
    with pytest.raises(sw.UsageError, match=message):
        opened(folder, mix, batch_size=4)


@pytest.mark.slow
def test_windows_in_a_store_can_be_steered(folder):
    for name in ("plain", "other"):
        fsspec.filesystem("memory").put(str(folder / name), f"/steered/{name}", recursive=True)
    options = {"batch_size": 8, "training": True, "window": {"id": [0, 2]}}
    reader = sw.Reader({"memory://steered/plain": 1, "memory://steered/other": {3: 1}}, **options)
    found = first(reader.numpy(), 6)
    assert_same_batches(found[:3], first(sw.Reader(folder / "plain", **options).numpy(), 3))
    assert_same_batches(batches(reader.dataset(start_step=1), 5), found[1:])
    assert (np.diff(found[5]["id"]) == 2).all() and (found[5]["id"] >= 10_000).sum() == 8
    assert [row.index for row in reader.records_at(5)] == (found[5]["id"][:, 0] % 10_000).tolist()
    assert reader.shapes == [{name: value.shape for name, value in found[0].items()}]
