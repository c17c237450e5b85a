"""Buckets: static shapes, every record equally often, and the same batches in each framework and for any workers."""

import itertools
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.readers.order.buckets import choose_sizes
from support import batches, from_dicts, python
from support.orders import assert_in_epochs, fill_buckets
from support.reading import assert_same_batches, first

LENGTHS = np.random.default_rng(0).permutation(np.unique(np.geomspace(1, 600, 400).astype(int)))
GIVEN = {"buckets": {"tokens": [32, 128, 600]}, "batch_size": [16, 8, 4]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The lengths are distinct, and a record's tokens are its id."""
    folder = tmp_path_factory.mktemp("buckets")
    for name, start, lengths in (("a", 0, LENGTHS), ("b", 1000, LENGTHS[LENGTHS < 100])):
        records = [
            {"id": start + n, "tokens": np.full(length, start + n), "words": np.ones(length // 9), "y": float(length)}
            for n, length in enumerate(lengths)
        ]
        from_dicts(records, folder / name, shards=2)
    return folder


@st.composite
def bucketings(draw):
    sizes = [*sorted(draw(st.sets(st.integers(1, 599), max_size=4))), 600]
    return sizes, [draw(st.sampled_from([4, 8, 24, 64])) for _ in sizes]


@pytest.mark.slow
@settings(max_examples=8)
@given(bucketings(), st.integers(0, 99))
def test_training_follows_the_model(folder, bucketing, start):
    sizes, batch_sizes = bucketing
    reader = sw.Reader(folder / "a", buckets={"tokens": sizes}, batch_size=batch_sizes, training=True, seed=start)
    model = fill_buckets(LENGTHS, sizes, batch_sizes)
    assert [shapes["tokens"] for shapes in reader.shapes] == [(batch_sizes[sizes.index(size)], size) for size in model]

    found = first(reader.numpy(), max(6 * reader.steps, start + 4))
    for batch in found:
        assert {name: value.shape for name, value in batch.items()} in reader.shapes
        is_real = np.arange(batch["tokens"].shape[1]) < LENGTHS[batch["id"], np.newaxis]
        assert (batch["tokens"] == is_real * batch["id"][:, np.newaxis]).all()
    for size, members in model.items():
        assert_in_epochs([n for batch in found if batch["tokens"].shape[1] == size for n in batch["id"]], members)
    counts = Counter(np.concatenate([batch["id"] for batch in found]).tolist())
    assert len(counts) == len(LENGTHS) and max(counts.values()) - min(counts.values()) <= 2

    shares = [first(reader.numpy(worker=(worker, 4), start_step=start), 4) for worker in range(4)]
    for step, parts in enumerate(zip(*shares, strict=True), start):
        assert np.array_equal(np.concatenate([part["tokens"] for part in parts]), found[step]["tokens"])


@settings(max_examples=8)
@given(bucketings(), st.sampled_from([1, 2]), st.booleans())
def test_evaluation_gives_each_record_once(folder, bucketing, workers, pad):
    sizes, batch_sizes = bucketing
    reader = sw.Reader(folder / "a", buckets={"tokens": sizes}, batch_size=batch_sizes, training=False, pad=pad)
    shares = [list(reader.numpy(worker=(worker, workers))) for worker in range(workers)]
    assert {len(share) for share in shares} == {reader.steps}
    assert len({tuple(batch["tokens"].shape[1] for batch in share) for share in shares}) == 1
    found = {}
    for batch in itertools.chain(*shares):
        found.setdefault(batch["tokens"].shape[1], []).extend(batch["id"][batch["_mask"]].tolist())
    assert found == fill_buckets(LENGTHS, sizes, batch_sizes)
    assert_same_batches(list(reader.numpy(worker=(0, workers), start_step=3)), shares[0][3:])


@given(st.dictionaries(st.integers(0, 40), st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 4))
def test_chosen_sizes_waste_the_least(counts, count):
    def room(sizes):
        return sum(times * min(size for size in sizes if size >= length) for length, times in counts.items())

    *lower, top = lengths = sorted(counts)
    chosen = choose_sizes(np.array(lengths), np.array([counts[length] for length in lengths], float), count)
    assert room(chosen) == min(room([*some, top]) for some in itertools.combinations(lower, min(count - 1, len(lower))))


def test_sizes_are_chosen_well_among_very_many_lengths():
    lengths, counts = np.unique(np.random.default_rng(0).lognormal(7, 0.6, 50_000).astype(int), return_counts=True)
    sizes = np.array(choose_sizes(lengths, counts / 3, 8))
    assert len(sizes) == 8 and (lengths * counts).sum() > 0.8 * (sizes[np.searchsorted(sizes, lengths)] * counts).sum()


def test_a_second_feature_gets_the_room_that_it_needs(folder):
    reader = sw.Reader(folder / "a", "train[5:]", buckets={"tokens": 3, "words": 3}, batch_size=8, training=False)
    assert [shapes["words"][1] for shapes in reader.shapes] == [shapes["tokens"][1] // 9 for shapes in reader.shapes]
    assert sum(batch["words"].sum() for batch in reader.numpy()) == (LENGTHS[5:] // 9).sum()


def test_truncate_and_map_go_with_buckets(folder):
    options = {"buckets": {"tokens": [32, 64]}, "transforms": sw.transforms.Truncate(64, features="tokens")}
    reader = sw.Reader(folder / "a", indices=range(0, 100, 2), batch_size=5, training=False, **options)
    found = list(reader.numpy(map=lambda record, rng: record | {"tokens": record["tokens"] * 0 + 1}))
    assert {batch["tokens"].shape[1] for batch in found} == {32, 64}
    assert sum(batch["tokens"].sum() for batch in found) == LENGTHS[:100:2].clip(max=64).sum()


@pytest.mark.slow
def test_a_mix_keeps_its_shares_and_can_be_steered(folder):
    def read(mix, steps):
        path = {folder / name: own for name, own in mix.items()}
        reader = sw.Reader(path, training=True, features=["id", "tokens"], **GIVEN)
        return [batch["id"] for batch in first(reader.numpy(), steps)]

    found = read({"a": {100: 1, 400: 3}, "b": 1}, 800)
    assert_same_batches(found[:100], read({"b": 1}, 100))
    assert_same_batches(found[:400], read({"a": {100: 1}, "b": 1}, 400))
    for steps, share in ((found[100:400], 0.5), (found[400:], 0.75), (read({"a": 1, "b": 3}, 300), 0.25)):
        assert (np.concatenate(steps) < 1000).mean() == pytest.approx(share, abs=0.01)
    assert_same_batches(read({"a": {0: 1, 50: 9}, "b": 3}, 50), read({"a": 1, "b": 3}, 50))
    ids = np.concatenate(found)
    for own in (ids[ids < 1000], ids[ids >= 1000]):
        assert np.ptp(np.unique(own, return_counts=True)[1]) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("training", [True, False])
def test_every_framework_gives_the_same_batches(folder, training):
    path = {folder / "a": 1, folder / "b": {9: 1}} if training else folder / "a"
    reader = sw.Reader(path, training=training, **GIVEN)
    place = {"worker": (1, 2), "start_step": 3}
    expected = first(reader.numpy(**place), 30)
    dataset = reader.dataset(**place)
    assert_same_batches(batches(dataset, 30), expected)
    assert dataset.cardinality() == (-1 if training else reader.steps - 3)
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()
    loaded = first(reader.torch(workers=2, **place), 30)
    assert_same_batches(
        [{name: value.numpy() for name, value in batch.items()} for batch in loaded], expected[: len(loaded)]
    )
    assert len(loaded) == min(30, reader.steps - 3 * (not training))


_MIRRORED = """
import sys
import numpy as np
import tensorflow as tf
import shardwright as sw

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
for training in (True, False):
    reader = sw.Reader(sys.argv[1], buckets={"tokens": [64, 600]}, batch_size=[16, 4], training=training, pad=True)
    expected = [batch["tokens"] for _, batch in zip(range(2 * reader.steps), reader.numpy())] * 2
    for step, batch in zip(range(5, reader.steps + 5), reader.distribute(strategy, start_step=5)):
        assert np.array_equal(np.concatenate(batch["tokens"].values), expected[step])

total = tf.function(tf.reduce_sum, input_signature=[tf.TensorSpec([None, None], tf.int64)], jit_compile=True)
for batch in reader.dataset().repeat(2):
    total(tf.cast(batch["tokens"], tf.int64))
"""


@pytest.mark.slow
def test_replicas_share_each_step_s_bucket_and_tensorflow_compiles_each_once(folder, tmp_path):
    dumps = {"XLA_FLAGS": f"--xla_dump_to={tmp_path / 'compiled'}"}
    python("-c", _MIRRORED, folder / "a", env=os.environ | dumps)
    assert len(list((tmp_path / "compiled").glob("*before_optimizations.txt"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("pad", [False, True])
def test_keras_evaluates_exactly(folder, pad):
    import keras

    reader = sw.Reader(folder / "a", training=False, pad=pad, inputs="tokens", targets="y", **GIVEN)
    model = keras.Sequential([keras.Input([None]), keras.layers.Lambda(lambda x: 0 * x[:, :1], output_shape=(1,))])
    model.compile(loss="mae", weighted_metrics=["mae"])
    assert model.evaluate(reader.dataset(), verbose=0) == pytest.approx([LENGTHS.mean()] * 2, rel=1e-5)


@pytest.mark.slow
def test_xla_compiles_once_for_each_bucket(folder):
    jax = pytest.importorskip("jax")
    compiled, reader = [], sw.Reader(folder / "a", training=True, **GIVEN)
    step = jax.jit(lambda batch: compiled.append(batch["tokens"].shape) or batch["tokens"].sum())
    for batch in first(reader.numpy(), 4 * reader.steps):
        step(batch)
    assert sorted(compiled) == sorted(shapes["tokens"] for shapes in reader.shapes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": [8, 16]}, "names a feature"),
        ({"buckets": {"tokens": 0}}, "1 to 256 buckets"),
        ({"buckets": {"tokens": [600, 8]}}, "smallest to the largest"),
        ({"buckets": {"tokens": [8.5]}}, "whole numbers"),
        ({"buckets": {"tokens": [8, 64]}}, r"a size of 600 or more, or add sw.transforms.Truncate\(64"),
        ({"buckets": {"tokens": 2, "words": 3}}, "as many sizes"),
        ({"buckets": {"token": 2}}, "tokens"),
        ({"buckets": {"id": 2}}, "along one axis"),
        ({"buckets": {"tokens": 2}, "batch_size": [4, 4, 4]}, "3 sizes, for 2 buckets"),
        ({"batch_size": [4, 4]}, "one for each of buckets="),
        ({"buckets": {"tokens": 2}, "batch_size": [6, 8], "lanes": 4}, "must divide batch_size=6"),
        ({"buckets": {"tokens": 2}, "pad_to": {"tokens": 600}}, "Leave it out of pad_to"),
        ({"buckets": {"tokens": 2}, "balance": "id"}, "Leave out one"),
        (
            {"buckets": {"tokens": 2}, "training": False, "inputs": "id", "targets": "tokens", "element_weights": True},
            "Evaluate without buckets",
        ),
    ],
)
def test_what_cannot_work_is_refused_as_the_reader_is_built(folder, options, message):
    with pytest.raises(sw.UsageError, match=message):
        sw.Reader(folder / "a", **{"batch_size": 4, "training": True} | options)
