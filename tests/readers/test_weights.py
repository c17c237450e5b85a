"""Keras itself evaluates, and NumPy on the unpadded records says what it must find."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from helpers import batches, from_dicts

LENGTHS = [1, 2, 3, 10, 2]
RNG = np.random.default_rng(0)


def reader(**options):
    return sw.Reader("out", **{"batch_size": 2, "training": False, "inputs": "x", "targets": "y", **options})


def store(targets):
    from_dicts([{"x": np.float32(0), "y": target} for target in targets])


def always(prediction, loss, metric):
    prediction = np.asarray(prediction, "float32")
    x = keras.Input(())
    y = keras.layers.Lambda(lambda x: tf.zeros_like(x)[(..., *[None] * prediction.ndim)] + prediction)(x)
    model = keras.Model(x, y)
    model.compile(loss=loss, weighted_metrics=[metric], run_eagerly=True)
    return model


def test_ragged_ids_are_judged_by_their_real_elements():
    targets = [RNG.integers(0, 3, length) for length in LENGTHS]
    store(targets)
    chances = np.array([0.5, 0.3, 0.2])
    model = always(np.tile(chances, (10, 1)), "sparse_categorical_crossentropy", "accuracy")
    real = np.concatenate(targets)
    assert model.evaluate(reader().dataset(), verbose=0) == pytest.approx(
        [-np.log(chances[real]).mean(), np.mean(real == 0)], rel=1e-5
    )


@pytest.mark.parametrize(
    ("shapes", "predicted"),
    [
        ([(n,) for n in LENGTHS], (10, 1)),
        ([(n, 3) for n in LENGTHS], (10, 3)),
        ([(n, 1 + n % 3) for n in LENGTHS], (10, 3, 1)),
        ([(), None, (), (), None], (1,)),
        ([(4,), None, (2,), (0,), (1,)], (4, 1)),
    ],
    ids=["numbers", "vectors", "grids", "gaps", "both"],
)
def test_padding_and_gaps_do_not_count_in_a_regression(shapes, predicted):
    targets = [None if shape is None else RNG.random(shape, "float32") for shape in shapes]
    store(targets)
    errors = np.concatenate([np.ravel(target) - 2 for target in targets if target is not None])
    found = always(np.full(predicted, 2), "mse", "mae").evaluate(reader().dataset(), verbose=0)
    assert found == pytest.approx([np.mean(errors**2), np.mean(abs(errors))], rel=1e-5)


def test_the_weights_follow_a_transform_that_shortens_the_target_also_in_a_graph_and_on_two_workers():
    store([np.ones(length, "int64") for length in LENGTHS])
    shortened = reader(transforms=[lambda record, seed: record | {"y": record["y"][:2]}], pad_to={"y": 2})
    with tf.Graph().as_default():
        assert shortened.dataset().element_spec[2].shape == (2, 2)
    found = [weights for worker in (0, 1) for _, _, weights in batches(shortened.dataset(worker=(worker, 2)))]
    assert sorted(np.ravel(found)) == pytest.approx([0] * 3 + [12 / 9] * 9)


def test_training_has_weights_only_when_asked_and_evaluation_can_do_without():
    store([np.ones(length, "int64") for length in LENGTHS])
    assert len(reader(training=True).dataset().element_spec) == 2
    assert reader(element_weights=False).dataset().element_spec[2].shape == (2, 1)
    _, y, weights = next(reader(training=True, targets=["y", "x"], element_weights=True).dataset().as_numpy_iterator())
    np.testing.assert_allclose(weights["y"], y["y"] * 50 / 18, rtol=1e-6)
    assert weights["x"].tolist() == [1, 1]
    with pytest.raises(sw.UsageError, match="needs targets"):
        reader(targets=None, element_weights=True)
