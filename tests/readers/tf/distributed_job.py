"""Train and evaluate under one topology, and print what came out: `distributed_job.py DATASET STRATEGY`.

A process can have only one topology, so the tests run this file.
"""

import json
import os
import socket
import sys

import keras
import numpy as np
import psutil
import tensorflow as tf

import shardwright as sw

BATCH = 8
TARGETS = {
    "scalar": "value",
    "image": "image",
    "mask": "ids",
    "several": ["value", "image", "ids"],
    "tuple": ("value", "ids"),
}
LOSSES = {"value": "mse", "image": "mae", "ids": "sparse_categorical_crossentropy"}


def keep_to_loopback(port):
    """A strategy's server listens on all interfaces, and has no setting for it."""
    (listener,) = (c for c in psutil.Process().net_connections() if c.status == "LISTEN" and c.laddr.port == port)
    with socket.socket(fileno=os.dup(listener.fd)) as own:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")


def make_strategy(name):
    if name.isdigit():
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * int(name))
        return tf.distribute.MirroredStrategy([device.name for device in tf.config.list_logical_devices("CPU")])
    strategy = sw.MultiWorkerStrategy() if name == "fixed" else tf.distribute.MultiWorkerMirroredStrategy()
    config = json.loads(os.environ["TF_CONFIG"])
    keep_to_loopback(int(config["cluster"]["worker"][config["task"]["index"]].rpartition(":")[2]))
    return strategy


def arranged(targets, values):
    if isinstance(targets, str):
        return values[targets]
    return (
        {name: values[name] for name in targets}
        if isinstance(targets, list)
        else tuple(values[name] for name in targets)
    )


def make_model(targets):
    def layer(kind, *arguments, **options):
        return kind(*arguments, kernel_initializer=keras.initializers.RandomNormal(seed=1), **options)

    x = keras.Input((4, 5, 3))
    outputs = {
        "value": layer(keras.layers.Dense, 1, name="value")(keras.layers.Flatten()(x)),
        "image": layer(keras.layers.Conv2D, 3, 1, name="image")(x),
        "ids": layer(keras.layers.Conv2D, 3, 1, activation="softmax", name="ids")(x),
    }
    model = keras.Model({"x": x} if isinstance(targets, list) else x, arranged(targets, outputs))
    metric = "accuracy" if targets == "ids" else "mae"
    model.compile("sgd", arranged(targets, LOSSES), metrics=[metric] if isinstance(targets, str) else None)
    return model


def by_numpy(model, targets, data):
    records = {name: np.stack([record[name] for record in data]) for name in data.schema}
    layers = {layer.name: [np.array(weight) for weight in layer.weights] for layer in model.layers}
    loss, metric = 0, None
    for name in [targets] if isinstance(targets, str) else targets:
        kernel, bias = layers[name]
        if name == "value":
            error = (records["x"].reshape(len(data), -1) @ kernel + bias)[:, 0] - records[name]
            loss, metric = loss + np.mean(error**2), np.mean(np.abs(error))
            continue
        output = records["x"] @ kernel[0, 0] + bias
        if name == "image":
            metric = np.mean(np.abs(output - records[name]))
            loss += metric
        else:
            shares = np.exp(output) / np.exp(output).sum(-1, keepdims=True)
            loss -= np.mean(np.log(np.take_along_axis(shares, records[name], -1)))
            metric = np.mean(output.argmax(-1) == records[name][..., 0])
    return [float(loss), float(metric)] if isinstance(targets, str) else [float(loss)]


def keras_results(strategy, path, targets):
    def reader(split, training, pad=False):
        inputs = ["x"] if isinstance(targets, list) else "x"
        return sw.Reader(path, split, batch_size=BATCH, training=training, pad=pad, inputs=inputs, targets=targets)

    with strategy.scope():
        model = make_model(targets)
    train = reader("train", True)
    results = {"before": by_numpy(model, targets, sw.open(path, "train"))[0]}
    model.fit(train.distribute(strategy), steps_per_epoch=train.steps, epochs=2, verbose=0, shuffle=False)
    for split in ("train", "tiny"):
        held = reader(split, False, pad=split == "tiny")
        expected = by_numpy(model, targets, sw.open(path, split))
        found = model.evaluate(held.distribute(strategy), steps=held.steps, verbose=0)
        count = 1 if held.pad else len(expected)  # Of padded batches, only the loss is exact with plain metrics.
        results[split] = {"found": np.ravel(found)[:count].tolist(), "expected": expected[:count]}
    return results


def plain_results(strategy, path):
    """By the number of records: the accuracy, the true positives and the predictions of a model that echoes ids."""
    with strategy.scope():
        model = keras.Sequential([keras.Input(()), keras.layers.Reshape([1])])
        hits = keras.metrics.TruePositives()
        model.compile(loss="mae", metrics=[keras.metrics.BinaryAccuracy(), hits])
    results = {}
    for count in (4, 9, 17, 21):
        scored, echoed = (
            sw.Reader(path, f"train[:{count}]", batch_size=BATCH, training=False, inputs=name, targets="odd")
            for name in ("third", "id")
        )
        _, accuracy, hits = model.evaluate(scored.distribute(strategy), steps=scored.steps, verbose=0)
        predicted = model.predict(echoed.distribute(strategy), steps=echoed.steps, verbose=0)
        results[count] = [accuracy, hits, predicted[:, 0].tolist()]
    return results


def custom_loop(strategy, path, training):
    """The ids of each global batch, with -1 for padding, and the weight that a plain loop learns."""
    reader = sw.Reader(path, "train", batch_size=BATCH, training=training, pad=True, features=["id", "x", "value"])
    with strategy.scope():
        weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

    def replica(batch):
        share = BATCH // strategy.num_replicas_in_sync
        assert all(value.shape.is_fully_defined() and value.shape[0] == share for value in batch.values())
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((weight - batch["value"]) ** 2) / BATCH
        weight.assign_sub(0.1 * tf.distribute.get_replica_context().all_reduce("sum", tape.gradient(loss, weight)))
        return tf.where(batch.get("_mask", True), batch["id"], -1)

    step = tf.function(lambda iterator: strategy.gather(strategy.run(replica, (next(iterator),)), 0))
    iterator = iter(reader.distribute(strategy, start_step=1 if training else 0))
    return {"ids": [step(iterator).numpy().tolist() for _ in range(2 * reader.steps)], "weight": float(weight.numpy())}


def main(path, name):
    strategy = make_strategy(name)
    results = {"training": custom_loop(strategy, path, True), "evaluation": custom_loop(strategy, path, False)}
    try:
        sw.Reader(path, "train", batch_size=7, training=True).distribute(strategy)
    except sw.UsageError as error:
        results["indivisible"] = str(error)
    try:
        results["keras"] = {case: keras_results(strategy, path, targets) for case, targets in TARGETS.items()}
        results["plain"] = plain_results(strategy, path)
    except ValueError as error:
        results["keras"] = str(error)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
