"""Keras itself evaluates, and NumPy on the unpadded records says what it must find."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from support import batches, convert, from_dicts

LENGTHS = [1, 2, 3, 10, 2]
RNG = np.random.default_rng(0)


def reader(**options):
    return sw.Reader("out", **{"batch_size": 2, "training": False, "inputs": "x", "targets": "y", **options})


def answers(**options):
    with pytest.raises(sw.AmbiguityError) as asked:
        reader(**options)
    (question,) = asked.value.questions
    return [answer.options for answer in question.answers]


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
    expected = pytest.approx([-np.log(chances[real]).mean(), np.mean(real == 0)], rel=1e-5)
    for pad in (False, True):
        assert model.evaluate(reader(element_weights=True, pad=pad).dataset(), verbose=0) == expected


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
    found = always(np.full(predicted, 2), "mse", "mae").evaluate(reader(element_weights=True).dataset(), verbose=0)
    assert found == pytest.approx([np.mean(errors**2), np.mean(abs(errors))], rel=1e-5)


def test_the_weights_follow_a_transform_that_shortens_the_target_also_in_a_graph_and_on_two_workers():
    store([np.ones(length, "int64") for length in LENGTHS])
    options = {"transforms": [lambda record, seed: record | {"y": record["y"][:2]}], "pad_to": {"y": 2}, "pad": True}
    with pytest.raises(sw.AmbiguityError, match="varies in size"):
        reader(**options).dataset()
    shortened = reader(element_weights=True, **options)
    with tf.Graph().as_default():
        assert shortened.dataset().element_spec[2].shape == (2, 2)
    found = [weights for worker in (0, 1) for _, _, weights in batches(shortened.dataset(worker=(worker, 2)))]
    assert sorted(np.ravel(found)) == pytest.approx([0] * 3 + [12 / 9] * 9)


def test_element_weights_are_stated_for_training_too():
    store([np.ones(length, "int64") for length in LENGTHS])
    assert answers(training=True) == answers() == [{"element_weights": True}, {"element_weights": False}]
    assert len(next(reader(training=True, element_weights=False).numpy())) == 2
    assert next(reader(element_weights=False).numpy())[2].shape == (2, 1)
    _, y, weights = next(reader(training=True, targets=["y", "x"], element_weights=True).dataset().as_numpy_iterator())
    np.testing.assert_allclose(weights["y"], y["y"] * 50 / 18, rtol=1e-6)
    assert weights["x"].tolist() == [1, 1]
    with pytest.raises(sw.UsageError, match="needs targets"):
        reader(targets=None, element_weights=True)


def test_a_model_that_masks_is_exact_with_the_answer_for_it():
    from_dicts([{"x": np.ones(length, "int64"), "y": np.ones(length, "int64")} for length in LENGTHS])
    with pytest.raises(sw.AmbiguityError, match=r"(?s)weighted_metrics.*mask_zero.*element_weights=False"):
        reader()
    embedding = keras.layers.Embedding(2, 2, embeddings_initializer="zeros", mask_zero=True)
    model = keras.Sequential([keras.Input((10,), dtype="int64"), embedding])
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), run_eagerly=True)
    assert model.evaluate(reader(element_weights=False).dataset(), verbose=0) == pytest.approx(np.log(2))


def test_a_transform_that_gives_a_target_one_size_needs_no_answer():
    store([np.ones(length, "int64") for length in LENGTHS])
    firsts = reader(training=True, transforms=[lambda record, seed: record | {"y": record["y"][0]}])
    assert len(firsts.dataset().element_spec) == 2


LABELS = [1, None, 1, None, None, 0, 1]


def with_gaps():
    from_dicts([{"x": np.float32(i), "y": label, "z": 1.0} for i, label in enumerate(LABELS)])


def test_evaluation_leaves_out_the_records_whose_only_target_is_a_gap_and_says_so(capsys):
    with_gaps()
    held = reader(batch_size=3)
    assert (held.records, held.left_out, held.steps) == (4, 3, 2)
    assert "leaves out 3 records with no 'y'" in capsys.readouterr().err
    model = always([0.8, 0.2], "sparse_categorical_crossentropy", "accuracy")
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=True)
    assert model.evaluate(held.dataset(), verbose=0) == pytest.approx([-np.log([0.2, 0.2, 0.2, 0.8]).mean(), 0.25])
    assert [x.tolist() for x, _, _ in reader(indices=[6, 4, 0, 6]).numpy()] == [[6, 0], [6]]
    assert reader(targets=None).records == 7
    with pytest.raises(sw.DataError, match="nothing to evaluate"):
        reader(indices=[1, 3])


def test_gaps_beside_another_target_ask_and_then_weigh_nothing():
    with_gaps()
    with pytest.raises(sw.AmbiguityError, match="weighted_metrics"):
        reader(targets=["y", "z"], element_weights=False)
    (answer,) = answers(targets=["y", "z"])
    ((_, _, weights),) = reader(targets=["y", "z"], batch_size=8, **answer).numpy()
    assert weights["y"].tolist() == pytest.approx([0 if label is None else 7 / 4 for label in LABELS])
    assert weights["z"].tolist() == [1] * 7


def only_values(record, seed):
    return {"x": record["x"], "y": record["y"]}


def renamed(record, seed):
    return {"x": record["x"], "label": record["y"], "label__present": record["y__present"]}


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({}, None),
        ({"element_weights": False}, None),
        ({}, only_values),
        ({"transforms": only_values}, None),
        ({"transforms": renamed, "targets": "label"}, None),
    ],
    ids=["plain", "no element weights", "map", "transform", "renamed"],
)
def test_gaps_weigh_nothing_in_training(options, function):
    with_gaps()
    x, _, weights = next(reader(training=True, batch_size=7, **options).numpy(map=function))
    assert weights.tolist() == pytest.approx([0 if LABELS[int(i)] is None else 7 / 4 for i in x])


def test_the_gaps_of_a_target_that_the_model_masks_still_weigh_nothing():
    store([[1, 1], None, [1]])
    _, y, weights = next(reader(training=True, batch_size=3, element_weights=False).numpy())
    np.testing.assert_allclose(weights, y[:, :1] * 1.5)


@pytest.mark.slow
def test_keras_learns_nothing_from_gaps():
    store([1, None, None, None])
    model = keras.Sequential([keras.Input(()), keras.layers.Reshape([1]), keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    model.fit(reader(training=True, batch_size=4).dataset(), steps_per_epoch=30, shuffle=False, verbose=0)
    assert model(np.zeros(1))[0, 1] > 0.95


@pytest.mark.parametrize("training", [True, False])
def test_an_input_with_gaps_asks_and_each_answer_works(training):
    with_gaps()
    options = {"inputs": ["x", "y"], "targets": "z", "training": training, "batch_size": 7}
    filled, flagged = answers(**options)
    assert filled == {"pad_value": {"y": 0}}
    x = next(reader(**options, pad_value={"y": -5}).numpy())[0]
    assert x["y"].tolist() == [-5 if LABELS[int(i)] is None else LABELS[int(i)] for i in x["x"]]
    x = next(reader(**options | flagged).numpy())[0]
    assert x["y__present"].tolist() == [LABELS[int(i)] is not None for i in x["x"]]


def labelled(dtype):
    feature = {"dtype": dtype, "classes": ["a", "b"]}
    schema = sw.Schema({"y": sw.Feature(optional=True, **feature), "tags": sw.Feature(shape=(None,), **feature)})
    convert(sw.Records([{"y": "a", "tags": ["b", "a"]}, {"y": None, "tags": ["a"]}], schema=schema))


def test_labels_are_padded_with_no_class_in_dict_batches():
    labelled("int32")
    held = reader(inputs=None, targets=None)
    for (batch,) in (batches(held.dataset()), held.numpy(), held.numpy(map=lambda record, rng: record)):
        assert (batch["y"].tolist(), batch["tags"].tolist()) == ([0, -1], [[1, 0], [0, -1]])
    (batch,) = reader(inputs=None, targets=None, transforms=sw.transforms.OneHot(features="y")).numpy()
    assert (batch["y"].tolist(), batch["tags"].tolist()) == ([[1, 0], [0, 0]], [[1, 0], [0, -1]])
    assert next(reader(inputs="tags", targets=None).numpy()).tolist() == [[1, 0], [0, 0]]


def test_a_label_that_cannot_be_negative_asks_what_stands_for_no_class():
    labelled("uint8")
    options = {"inputs": None, "targets": None, "features": ["y"]}
    (answer,) = answers(**options)
    assert next(reader(**options, **answer).numpy())["y"].tolist() == [0, 255]
