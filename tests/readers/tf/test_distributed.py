import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from support import batches, convert, free_port, from_dicts, python

JOB = Path(__file__).with_name("distributed_job.py")


@pytest.fixture(autouse=True)
def _dataset(_own_folder):
    rng = np.random.default_rng(0)
    for split, count in {"train": 21, "tiny": 3}.items():
        x = rng.normal(size=(count, 4, 5, 3)).astype(np.float32)
        records = [
            {"id": i, "x": v, "value": v.mean() + 1, "image": v * 2, "ids": v.argmax(-1)[..., None]}
            | {"odd": i % 2, "third": float(i % 3 == 0)}
            for i, v in enumerate(x)
        ]
        convert(sw.Records(records), split=split, shards=1)


def on_workers(strategy):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    jobs = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        jobs.append(
            subprocess.Popen(
                [sys.executable, JOB, "out", strategy], env=os.environ | {"TF_CONFIG": config}, stdout=subprocess.PIPE
            )
        )
    try:
        return [json.loads(job.communicate(timeout=500)[0].splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


def check_loops(results):
    alone = batches(sw.Reader("out", "train", batch_size=8, training=True).dataset(start_step=1), 6)
    assert results["training"]["ids"] == [batch["id"].tolist() for batch in alone]
    weight = 0
    for batch in alone:
        weight -= 0.2 * np.mean(weight - batch["value"])
    assert results["training"]["weight"] == pytest.approx(weight, rel=1e-5)
    passes = np.reshape(results["evaluation"]["ids"], (2, -1))
    assert np.sort(passes).tolist() == [[-1] * 3 + list(range(21))] * 2
    assert "do not divide it" in results["indivisible"]


def check_keras(results):
    assert len(results["keras"]) == 5, results["keras"]
    for case, found in results["keras"].items():
        assert found["train"]["expected"][0] < found["before"], case
        for split in ("train", "tiny"):
            assert found[split]["found"] == pytest.approx(found[split]["expected"], rel=1e-4), (case, split)
    for count, (accuracy, hits, predicted) in results["plain"].items():
        ids = np.arange(int(count))
        odd, third = ids % 2 == 1, ids % 3 == 0
        assert (accuracy, hits) == pytest.approx((np.mean(odd == third), np.sum(odd & third))), count
        assert predicted == ids.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("devices", [2, 4])
def test_mirrored_strategy(devices):
    results = json.loads(python(JOB, "out", devices).splitlines()[-1])
    check_loops(results)
    check_keras(results)


@pytest.mark.slow
def test_two_worker_processes():
    for results in on_workers("fixed"):
        check_loops(results)
        check_keras(results)


@pytest.mark.slow
def test_keras_still_needs_our_strategy():
    """When this fails, sw.MultiWorkerStrategy can become a plain alias of the stock strategy."""
    for results in on_workers("stock"):
        check_loops(results)
        assert "PerReplica" in results["keras"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "outputs", "loss"),
    [
        ((3,), "float32", (3,), "mse"),
        ((3,), "int64", (3,), "mse"),
        ((4,), "int64", (4, 2), "sparse_categorical_crossentropy"),
        ((4, 4), "int64", (4, 4, 2), "sparse_categorical_crossentropy"),
        ((4, 4), "uint8", (4, 4), "mse"),
        ((4, 4, 3), "uint8", (4, 4, 3), "mse"),
        ((4, 4, 5), "int64", (4, 4, 5, 2), "sparse_categorical_crossentropy"),
    ],
)
def test_weights_are_exact_for_any_rank_of_target_and_predict_can_drop_the_padding(shape, dtype, outputs, loss):
    rng = np.random.default_rng(0)
    x, y = rng.random((5, *outputs), np.float32), rng.integers(0, 2, (5, *shape)).astype(dtype)
    from_dicts([{"x": a, "y": b} for a, b in zip(x, y, strict=True)], "ranks")
    reader = sw.Reader("ranks", batch_size=4, training=False, pad=True, inputs="x", targets="y")
    model = keras.Sequential([keras.Input(outputs), keras.layers.Identity()])
    model.compile(loss=loss, weighted_metrics=[loss])
    expected = float(np.mean(keras.losses.get(loss)(y, x)))
    assert model.evaluate(reader.dataset(), verbose=0) == pytest.approx([expected] * 2, rel=1e-5)
    np.testing.assert_array_equal(model.predict(reader.dataset(), verbose=0)[: reader.records], x)


@pytest.mark.slow
def test_class_weight_works_on_a_distributed_dataset():
    convert(sw.Records([{"x": np.zeros(1, "f4"), "label": label} for label in (0, 1, 1, 1)]), "classes")
    train = sw.Reader("classes", batch_size=4, training=True, inputs="x", targets="label")
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, activation="softmax", use_bias=False)])
        model.compile("sgd", "sparse_categorical_crossentropy")
    fitted = model.fit(train.distribute(strategy), steps_per_epoch=2, class_weight={0: 9}, shuffle=False, verbose=0)
    assert fitted.history["loss"] == pytest.approx([3 * np.log(2)])


def test_parameter_servers_are_refused():
    cluster = tf.train.ClusterSpec({job: [f"127.0.0.1:{free_port()}"] for job in ("worker", "ps")})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, task_type="worker", task_id=0)
    strategy = tf.compat.v1.distribute.experimental.ParameterServerStrategy(resolver)  # This one connects to nothing.
    with pytest.raises(sw.UsageError, match=r"same batches\. Use sw\.MultiWorkerStrategy"):
        sw.Reader("out", "train", batch_size=8, training=True).distribute(strategy)
