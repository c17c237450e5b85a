"""A TensorFlow whose raw ops have gone or changed gives the same batches, or a clear error."""

import pytest
import tensorflow as tf

import shardwright as sw
from support import batches, numbered


def remove(monkeypatch, name):
    monkeypatch.delattr(tf.raw_ops, name)


def change_arguments(monkeypatch, name):
    monkeypatch.setattr(tf.raw_ops, name, lambda *, other_argument: None)


@pytest.mark.parametrize("damage", [remove, change_arguments])
def test_without_the_raw_map_the_batches_are_the_same(monkeypatch, damage):
    numbered(40, shards=3)
    reader = sw.Reader("out", batch_size=8, training=True)
    damage(monkeypatch, "MapDataset")
    found = [batch["id"].tolist() for batch in batches(reader.dataset(start_step=3), 6)]
    assert found == reader._plan.order(0, 1).records(3, 6).tolist()


@pytest.mark.parametrize("damage", [remove, change_arguments])
def test_a_tensorflow_that_cannot_seek_is_refused_with_one_that_can(monkeypatch, damage):
    numbered(4)
    damage(monkeypatch, "TFRecordDatasetV2")
    with pytest.raises(
        sw.UsageError, match=r"^TensorFlow \S+ cannot start reading in the middle.*Install TensorFlow 2"
    ):
        sw.Reader("out", batch_size=2, training=True).dataset()
