"""Truncate, OneHot and a user's own functions change shapes, and padding follows."""

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright import transforms as T
from support import assert_same, batches, from_dicts
from support.transforms import read


def sentences(**options):
    from_dicts([{"tokens": np.arange(1, n + 1), "tags": np.arange(n) % 3} for n in (2, 9)])
    return batches(sw.Reader("out", batch_size=2, training=False, **options).dataset())[0]


def test_truncated_sequences_are_padded_to_their_new_length_also_as_one_hot_rows():
    transforms = [T.Truncate(4), T.OneHot(3, features="tags")]
    x, y, weights = sentences(
        transforms=transforms, inputs=("tokens", "tokens__length"), targets="tags", element_weights=True
    )
    assert [part.tolist() for part in x] == [[[1, 2, 0, 0], [1, 2, 3, 4]], [2, 4]]
    assert_same(y, np.eye(4, 3, dtype=np.float32)[[[0, 1, 3, 3], [0, 1, 2, 0]]])
    np.testing.assert_allclose(weights, np.array([[1, 1, 0, 0], [1, 1, 1, 1]]) * 8 / 6)


def test_a_function_may_shorten_lengthen_and_make_sequences():
    class Shift:
        def apply(self, tokens):
            return {"tokens": tokens[:3], "tags": tf.concat([[7], tokens], 0), "odd": tokens[tokens % 2 == 1]}

        def __call__(self, record, seed):
            return self.apply(record["tokens"])

    options = {"transforms": Shift(), "pad_to": {"odd": 6}, "pad_value": {"odd": -1}}
    x, y, weights = sentences(inputs=["tokens", "tags", "odd__length"], targets="odd", element_weights=True, **options)
    assert (x["tokens"].tolist(), x["tags"].shape) == ([[1, 2, 0], [1, 2, 3]], (2, 10))
    assert (y.tolist(), x["odd__length"].tolist()) == ([[1, -1, -1, -1, -1, -1], [1, 3, 5, 7, 9, -1]], [1, 5])
    assert np.count_nonzero(weights, axis=1).ravel().tolist() == [1, 5]
    with pytest.raises(sw.UsageError, match=r"pad_to=\{'odd': N\}"):
        read(Shift())
    with pytest.raises(sw.UsageError, match="Did you mean 'odd'"):
        read(Shift(), pad_to={"od": 6})


def test_one_hot_counts_the_class_names_and_gives_a_gap_no_class():
    label = sw.Feature("int64", classes=["a", "b", "c"], optional=True)
    mask = np.uint8([[[0], [2]], [[1], [1]]])
    from_dicts([{"y": 1, "mask": mask}, {"mask": mask}], schema=sw.Schema({"y": label}, partial=True))
    options = {"batch_size": 2, "training": False, "masks": ["mask"]}
    (batch,) = batches(sw.Reader("out", transforms=[T.OneHot(), T.OneHot(3, features="mask")], **options).dataset())
    assert batch["y"].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert_same(batch["mask"][0], np.eye(3, dtype=np.float32)[mask[..., 0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds the id"):
        T.OneHot(2, features="y")({"y": 2}, tf.constant([0, 0]))


def test_a_user_s_function_may_branch_and_make_the_inputs():
    def doubled(record, seed):
        value = record["n"]
        if value > 1:
            value *= 2
        return {"made": value}

    from_dicts([{"n": 1}, {"n": 2}])
    assert sorted(read(doubled, count=2, inputs="made")) == [1, 4]
