"""`map` runs after the transforms, and the Reader's options can name what it makes."""

import threading

import numpy as np
import pytest

import shardwright as sw
from shardwright import transforms as T
from support import assert_same, from_dicts, noise


def evaluate(function, **options):
    return next(sw.Reader("out", batch_size=3, training=False, **options).numpy(map=function))


def sentences():
    from_dicts([{"text": text, "tokens": np.arange(1, len(text) + 1)} for text in ("a", "bcd", "éf")])


def test_map_gets_what_the_transforms_leave_on_the_caller_s_thread_and_may_write_to_it():
    from_dicts([{"image": noise(8, 8, 3, seed=i)} for i in range(3)])
    options, threads = {"transforms": [T.RandomCrop(4), T.Normalize()]}, set()

    def doubled(record, rng):
        threads.add(threading.current_thread())
        record["image"] *= 2
        return record

    assert_same(evaluate(doubled, **options)["image"], evaluate(None, **options)["image"] * 2)
    assert threads == {threading.current_thread()}


def test_map_may_call_a_built_in_with_its_generator():
    from_dicts([{"image": np.arange(100).reshape(10, 10)}] * 3)
    crops = evaluate(T.RandomCrop(2))["image"]
    assert_same(crops, evaluate(T.RandomCrop(2))["image"])
    assert (crops - crops[:, :1, :1] == [[0, 1], [10, 11]]).all()
    assert len(set(crops[:, 0, 0])) > 1


def test_what_map_makes_can_be_an_input_or_a_target_and_is_padded_and_weighed():
    def encoded(record, rng):
        ids = [ord(letter) for letter in record["text"]]
        return {"ids": ids, "next": np.int64(ids[1:]), "pairs": np.ones((len(ids), 2))}

    sentences()
    options = {
        "inputs": ["ids", "ids__length", "pairs", "pairs__shape"],
        "targets": "next",
        "pad_to": {"ids": 4, "next": 2, "pairs": (3, 5)},
        "pad_value": {"ids": -1},
    }
    with pytest.raises(sw.AmbiguityError, match="element_weights"):
        evaluate(encoded, **options)
    x, y, weights = evaluate(encoded, element_weights=True, **options)
    assert x["ids"].tolist() == [[97, -1, -1, -1], [98, 99, 100, -1], [233, 102, -1, -1]]
    assert (x["ids__length"].tolist(), x["pairs__shape"].tolist()) == ([1, 3, 2], [[1, 2], [3, 2], [2, 2]])
    assert (x["pairs"].shape, x["pairs"].sum()) == ((3, 3, 5), 12)
    assert y.reshape(3, 2).tolist() == [[0, 0], [99, 100], [102, 0]]
    assert weights.reshape(3, 2).tolist() == [[0, 0], [2, 2], [2, 0]]


def test_map_may_cut_a_feature_to_its_pad_to():
    sentences()
    batch = evaluate(lambda record, rng: {"tokens": record["tokens"][:2]}, pad_to={"tokens": 2})
    assert (batch["tokens"].tolist(), batch["tokens__length"].tolist()) == ([[1, 0], [1, 2], [1, 2]], [1, 2, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "idz", "pad_to": {"ids": 3}}, "Did you mean 'ids'"),
        ({"pad_to": {"idz": 3}}, "Did you mean 'ids'"),
        ({"pad_to": {"ids": 2}}, r"'ids' the shape \[3\], more than its padding"),
        ({"pad_to": {"ids": (3, 3)}}, "pad_to needs a size for each variable axis of 'ids'"),
        ({}, r"pad_to=\{'ids': N\}"),
        ({"inputs": "ids", "targets": "y", "pad_to": {"ids": 3}}, "map marks gaps in the target 'y'"),
    ],
)
def test_options_that_do_not_fit_what_map_makes_are_refused(options, message):
    sentences()
    with pytest.raises(sw.UsageError, match=message):
        evaluate(lambda record, rng: {"ids": record["tokens"], "y": 0, "y__present": False}, **options)
