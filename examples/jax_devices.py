"""Handwritten digits with JAX, each batch divided among all devices: `jax_devices.py FOLDER`."""

import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits

import shardwright as sw

jax.config.update("jax_num_cpu_devices", 4)  # Without accelerators, the CPU stands in for four.
BY_ROWS = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["data"]), jax.P("data"))


def write_dataset(path):
    digits = load_digits()
    pairs = zip(digits.data.astype("uint8"), digits.target, strict=True)
    records = [{"pixels": pixels, "label": label} for pixels, label in pairs]
    sw.convert(sw.Records(records), path, splits={"train": 0.8, "test": 0.2}, overwrite=True)


def logits(weights, batch):
    return batch["pixels"] / 16 @ weights


def loss(weights, batch):
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(logits(weights, batch)) * jax.nn.one_hot(batch["label"], 10), 1))


@jax.jit  # Every batch has the same shapes, so each function is compiled once.
def trained(weights, batch):
    return weights - jax.grad(loss)(weights, batch)


@jax.jit
def right_answers(weights, batch):
    return jnp.sum((logits(weights, batch).argmax(1) == batch["label"]) & batch["_mask"])


if __name__ == "__main__":
    path = Path(sys.argv[1], "digits")
    write_dataset(path)
    train = sw.Reader(path, "train", batch_size=64, training=True)
    test = sw.Reader(path, "test", batch_size=64, training=False, pad=True)

    weights = jax.device_put(jnp.zeros((64, 10)), jax.NamedSharding(BY_ROWS.mesh, jax.P()))
    for batch in itertools.islice(train.numpy(), 15 * train.steps):
        weights = trained(weights, jax.device_put(batch, BY_ROWS))
    right = sum(int(right_answers(weights, jax.device_put(batch, BY_ROWS))) for batch in test.numpy())
    print(f"Accuracy of {len(weights.devices())} devices on {test.records} held-out digits: {right / test.records:.3f}")
