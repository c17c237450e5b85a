import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright import transforms as T
from support import batches, from_dicts

RECORDS = [
    {"ids": [1, 2], "words": ["a", "b"], "gap": 1.5, "grid": np.ones((1, 2), "f2"), "bytes": np.ones(2, "u1")},
    {"ids": [0], "words": [""], "gap": None, "grid": np.zeros((2, 1), "f2"), "bytes": np.ones(1, "u1")},
]


def evaluated(**options):
    return sw.Reader("out", batch_size=2, training=False, **options)


@pytest.mark.parametrize("features", [["ids", "words", "gap"], ["ids", "words", "gap", "grid"]], ids=["whole", "each"])
def test_pad_value_fills_padding_and_gaps_and_leaves_real_zeros(features):
    from_dicts(RECORDS)
    reader = evaluated(features=features, pad_value={"ids": -1, "words": "<pad>", "gap": np.nan, "grid": -np.inf})
    (batch,) = batches(reader.dataset())
    assert batch["ids"].tolist() == [[1, 2], [0, -1]]
    assert batch["words"].tolist() == [[b"a", b"b"], [b"", b"<pad>"]]
    np.testing.assert_array_equal(batch["gap"], [1.5, np.nan])
    if "grid" in features:
        assert batch["grid"].tolist() == [[[1, 1], [-np.inf, -np.inf]], [[0, -np.inf], [0, -np.inf]]]
    *_, second = tf.data.TFRecordDataset("out/train-g1-00000.tfrecord")
    assert reader.parse(second)["ids"].numpy().tolist() == [0, -1]


@pytest.mark.parametrize(
    "pad_value", [{"ids": 0.5}, {"ids": 2**63}, {"ids": "a"}, {"words": 0}, {"grid": 1e6}, {"bytes": -1}, -1, {"id": 1}]
)
def test_a_pad_value_that_would_change_is_refused(pad_value):
    from_dicts(RECORDS)
    with pytest.raises(sw.UsageError, match=r"cannot hold|is a dict|Did you mean 'ids'"):
        evaluated(pad_value=pad_value).numpy()


def test_a_cast_makes_room_for_a_negative_pad_value():
    from_dicts(RECORDS)
    reader = evaluated(inputs="bytes", pad_value={"bytes": -1}, transforms=[T.Cast("int64", features=["bytes"])])
    assert next(iter(reader.dataset())).numpy().tolist() == [[1, 1], [1, -1]]
