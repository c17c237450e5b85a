"""With no option, what a trainer computes from an evaluation is what NumPy computes from the source."""

import json
import multiprocessing
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import batches, convert, numbered
from support.reading import assert_same_batches, first

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.05, 0.95, (90, 1)).astype(np.float32), RNG.integers(0, 2, 90)
COUNTS, WORKERS, ROWS = st.integers(1, len(X)), st.integers(1, 8), st.integers(1, 6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation") / "out"
    convert(sw.Records({"x": x, "y": y} for x, y in zip(X, Y, strict=True)), folder, shards=4)
    return folder


def reader(path, count, batch_size, **options):
    return sw.Reader(path, f"train[:{count}]", batch_size=batch_size, training=False, **options)


def can_share(count, workers, rows):
    return count >= workers and (rows > 1 or count % workers == 0)


def by_numpy(count):
    """The loss, the accuracy and the true positives of a model that gives its input for the chance of class 1."""
    chances, y = X[:count, 0], Y[:count]
    loss = -np.log(np.where(y, chances, 1 - chances)).mean()
    return pytest.approx([loss, np.mean((chances > 0.5) == y), np.sum((chances > 0.5) & y)], rel=1e-4)


def plain_model():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss="binary_crossentropy", metrics=["accuracy", keras.metrics.TruePositives()])
    return model


@pytest.fixture(scope="module")
def model():
    return plain_model()


def check_keras(path, model, count, workers, rows):
    held = reader(path, count, workers * rows, inputs="x", targets="y")
    parts = [held.dataset(worker=(index, workers)) for index in range(workers)]
    for index, part in enumerate(parts):
        assert_same_batches(batches(part), list(held.numpy(worker=(index, workers))))
    whole = parts[0]
    for part in parts[1:]:
        whole = whole.concatenate(part)
    assert model.evaluate(whole, verbose=0) == by_numpy(count)
    np.testing.assert_array_equal(model.predict(whole, verbose=0), X[:count])


@pytest.mark.parametrize(("count", "workers", "rows"), [(10, 1, 8), (13, 3, 2)])
def test_keras_s_plain_metrics_and_predictions_are_exact(path, model, count, workers, rows):
    check_keras(path, model, count, workers, rows)


@pytest.mark.slow
@settings(max_examples=12)
@given(COUNTS, WORKERS, ROWS)
@example(17, 8, 2)
def test_keras_is_exact_for_any_records_batch_and_workers(path, model, count, workers, rows):
    assume(can_share(count, workers, rows))
    check_keras(path, model, count, workers, rows)


@settings(max_examples=100)
@given(COUNTS, WORKERS, ROWS, st.integers(0, 3))
def test_workers_get_each_record_once_in_equally_many_batches(path, count, workers, rows, start_step):
    held = reader(path, count, workers * rows)
    if not can_share(count, workers, rows):
        with pytest.raises(sw.UsageError, match=r"Pass pad=True.*weighted_metrics"):
            held.numpy(worker=(0, workers))
        held = reader(path, count, workers * rows, pad=True)
    parts = [list(held.numpy(worker=(index, workers))) for index in range(workers)]
    assert {len(part) for part in parts} == {held.steps}
    found = [batch for part in parts for batch in part]
    assert all(1 <= len(batch["x"]) <= rows and (held.pad or batch["_mask"].all()) for batch in found)
    np.testing.assert_array_equal(np.concatenate([batch["x"][batch["_mask"]] for batch in found]), X[:count])
    assert_same_batches(list(held.numpy(worker=(0, workers), start_step=start_step)), parts[0][start_step:])


@pytest.mark.slow
@settings(max_examples=25)
@given(COUNTS, WORKERS, ROWS)
def test_loops_in_pytorch_and_jax_are_exact(path, count, workers, rows):
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    assume(can_share(count, workers, rows))
    held, ranks = reader(path, count, workers * rows), [(index, workers) for index in range(workers)]
    for library, read in ((torch, held.torch), (jnp, held.numpy)):
        sums, seen = np.zeros(3), 0
        for batch in (batch for rank in ranks for batch in read(worker=rank)):
            chances, is_one = library.asarray(batch["x"])[:, 0], library.asarray(batch["y"]) == 1
            loss = -library.log(library.where(is_one, chances, 1 - chances))
            sums += [float(value.sum()) for value in (loss, (chances > 0.5) == is_one, (chances > 0.5) & is_one)]
            seen += len(chances)
        assert (sums / [seen, seen, 1]).tolist() == by_numpy(count)


@pytest.mark.parametrize(
    ("count", "workers", "replicas", "compression"), [(13, 1, 3, None), (22, 1, 3, "gzip"), (26, 2, 4, None)]
)
def test_the_steps_of_a_strategy_keep_the_stored_order(count, workers, replicas, compression):
    numbered(count, shards=2, compression=compression)
    held = sw.Reader("out", batch_size=2 * replicas, training=False)
    parts = [batches(held(tf.distribute.InputContext(workers, index, replicas))) for index in range(workers)]
    assert {len(part) for part in parts} == {held.steps * replicas // workers}
    joined = [batch["id"].tolist() for in_turn in zip(*parts, strict=True) for batch in in_turn]
    assert all(joined)
    assert [number for batch in joined for number in batch] == list(range(count))


def test_both_forms_have_one_structure_and_are_static_where_they_can_be(path):
    def shapes(count, **options):
        specs = reader(path, count, 8, **options).dataset().element_spec
        return tf.nest.map_structure(lambda spec: spec.shape.as_list(), specs)

    assert shapes(10) == {"x": [None, 1], "y": [None], "_mask": [None]}
    assert shapes(16) == shapes(10, pad=True) == {"x": [8, 1], "y": [8], "_mask": [8]}
    assert shapes(10, inputs="x", targets="y") == ([None, 1], [None], [None])
    for pad, expected in ((False, [[1] * 8, [1] * 2]), (True, [[1.6] * 8, [1.6] * 2 + [0] * 6])):
        found = [weight.tolist() for _, _, weight in reader(path, 10, 8, inputs="x", targets="y", pad=pad).numpy()]
        assert found == [pytest.approx(weights) for weights in expected]


def test_map_sees_no_record_twice(path):
    seen = []
    list(reader(path, 10, 8).numpy(map=lambda record, rng: seen.append(record["x"]) or record))
    np.testing.assert_array_equal(seen, X[:10])


def test_what_needs_full_batches_asks_for_padding(path):
    for build in (lambda **o: reader(path, 10, 8, target="tpu", **o), lambda **o: reader(path, 90, 64, **o).dali()):
        with pytest.raises(sw.UsageError, match=r"only full batches.*Pass pad=True.*weighted_metrics"):
            build()
        assert build(pad=True).steps == 2
    assert reader(path, 16, 8, target="tpu").steps == 2


def test_a_lone_step_that_keras_could_not_start_on_is_refused_with_a_batch_size_that_works(path):
    context = tf.distribute.InputContext(1, 0, 4)
    with pytest.raises(sw.UsageError, match=r"Use batch_size=8, or pass pad=True"):
        reader(path, 10, 16, inputs="x", targets="y")(context)
    sizes = [len(x) for x, _, _ in batches(reader(path, 10, 8, inputs="x", targets="y")(context))]
    assert sizes == [1, 1, 1, 1, 1, 2, 1, 2]


def test_one_of_several_workers_must_say_what_it_is_to_read(path, monkeypatch):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}  # Nothing connects to these.
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}}))
    with pytest.raises(sw.AmbiguityError, match=r"reader\.distribute\(strategy\)") as asked:
        reader(path, 10, 8).dataset()
    (answer,) = asked.value.questions[0].answers
    assert sum(len(batch["x"]) for batch in batches(reader(path, 10, 8).dataset(**answer.options))) == 10


@pytest.mark.slow
@pytest.mark.parametrize(("count", "gives_steps"), [(43, False), (43, True), (5, False)])
def test_keras_validates_on_all_of_a_numpy_pass_in_every_epoch(path, count, gives_steps):
    train = sw.Reader(path, batch_size=8, training=True, inputs="x", targets="y")
    held = reader(path, count, 8, inputs="x", targets="y")
    options = {"validation_data": held.numpy(), "validation_steps": held.steps if gives_steps else None}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model does not have any trainable weights")
        fitted = plain_model().fit(train.numpy(), steps_per_epoch=1, epochs=3, shuffle=False, verbose=0, **options)
    scores = [values for name, values in fitted.history.items() if name.startswith("val_")]
    assert [[loss, accuracy, hits] for accuracy, loss, hits in zip(*scores, strict=True)] == [by_numpy(count)] * 3


def in_a_fork(work):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def child():
        try:
            theirs.send(work())
        except sw.Error as error:
            theirs.send(str(error))

    process = context.Process(target=child)
    process.start()
    try:
        assert ours.poll(120), "the child hangs"
        return ours.recv()
    finally:
        process.kill()
        process.join()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("training", [True, False])
def test_an_iterator_goes_on_after_a_fork_in_both_processes(path, training, monkeypatch):
    monkeypatch.setattr("shardwright.readers.batches.pipeline._GROUP_BYTES", 1)
    source = sw.Reader(path, batch_size=2, training=training, shuffle_memory=1000)
    expected, stream = first(source.numpy(), 45), source.numpy()
    first(stream, 3)
    assert_same_batches(in_a_fork(lambda: first(stream, 42)), expected[3:])
    assert_same_batches(first(stream, 42), expected[3:])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_transforms_after_a_fork_are_an_error(path):
    stream = reader(path, 90, 2, transforms=[lambda record, seed: record]).numpy()
    next(stream)
    assert "does not survive a fork" in in_a_fork(lambda: next(stream))
