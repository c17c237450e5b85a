"""Dict features into a model of two embeddings, on made-up ratings: `two_embeddings.py FOLDER`."""

import sys

import keras
import numpy as np

import shardwright as sw

USERS, ITEMS = 60, 40


def ratings():
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(size=(USERS, 3)), rng.normal(size=(ITEMS, 3))
    for user in range(USERS):
        for item in range(ITEMS):
            yield {"user": user, "item": item, "rating": np.float32(tastes[user] @ traits[item])}


# The model is to rate new items for users that it knows, so a user may be in both splits.
sw.convert(sw.Records(ratings), sys.argv[1], splits={"train": 0.9, "val": 0.1}, split_by="none", overwrite=True)
options = {"batch_size": 64, "inputs": ["user", "item"], "targets": "rating"}
train, val = (
    sw.Reader(sys.argv[1], "train", training=True, **options),
    sw.Reader(sys.argv[1], "val", training=False, **options),
)

keras.utils.set_random_seed(0)
inputs = {name: keras.Input((), dtype="int64", name=name) for name in ("user", "item")}
vectors = [keras.layers.Embedding(count, 4)(inputs[name]) for name, count in (("user", USERS), ("item", ITEMS))]
model = keras.Model(inputs, keras.layers.Dot(-1)(vectors))
model.compile(keras.optimizers.Adam(0.03), "mse")
before = model.evaluate(val.dataset(), verbose=0)
model.fit(train.dataset(), steps_per_epoch=train.steps, epochs=12, shuffle=False, verbose=0)
print(f"Share of the held-out error that training removed: {1 - model.evaluate(val.dataset(), verbose=0) / before:.3f}")
