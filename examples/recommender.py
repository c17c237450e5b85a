"""A recommender with string ids and histories, on made-up clicks.

`recommender.py FOLDER` trains it in Keras, deletes the dataset, and starts `recommender.py FOLDER serve`, which
answers requests from the model and prep.json alone.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

import shardwright as sw
from shardwright.transforms import Standardize, Vocabulary

GENRES, TITLES, LONGEST = ["jazz", "folk", "punk", "soul"], 25, 8
folder = Path(sys.argv[1])


def clicks(count, seed):
    """A listener keeps to one genre, and clicks on its titles unless they are dear."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        liked = rng.choice(GENRES)
        offered, price = rng.choice([liked, rng.choice(GENRES)]), rng.uniform(500, 1500)
        history = [f"{liked}-{title}" for title in rng.integers(TITLES, size=rng.integers(1, LONGEST + 1))]
        item = f"{offered}-{rng.integers(TITLES)}"
        yield {"item": item, "history": history, "price": price, "clicked": int(offered == liked and price < 1300)}


def train():
    data = folder / "clicks"
    sw.convert(sw.Records(clicks(6000, 0)), data, splits={"train": 0.9, "val": 0.1}, split_by="none", overwrite=True)
    steps = [Vocabulary(["item", "history"], min_count=5), Standardize()]
    options = {"batch_size": 64, "transforms": steps, "inputs": ["item", "history", "price"], "targets": "clicked"}
    train = sw.Reader(data, "train", training=True, **options)
    val = sw.Reader(data, "val", training=False, **options)

    keras.utils.set_random_seed(0)
    item, history = keras.Input((), dtype="int64", name="item"), keras.Input((None,), dtype="int64", name="history")
    price = keras.Input((), name="price")
    embed = keras.layers.Embedding(train.preprocessing.vocabulary_size("item"), 8, mask_zero=True)
    match = keras.ops.sum(embed(item) * keras.layers.GlobalAveragePooling1D()(embed(history)), -1)
    hidden = keras.layers.Dense(16, "relu")(keras.ops.stack([match, price], -1))
    model = keras.Model({"item": item, "history": history, "price": price}, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
    model.fit(train.dataset(), steps_per_epoch=train.steps, epochs=5, shuffle=False, verbose=0)
    print(f"Accuracy on validation: {model.evaluate(val.dataset(), verbose=0)[1]:.3f}", flush=True)

    model.save(folder / "model.keras")
    val.preprocessing.save(folder / "prep.json")
    shutil.rmtree(data)


def serve():
    model, prep = keras.saving.load_model(folder / "model.keras"), sw.Preprocessing.load(folder / "prep.json")
    requests = list(clicks(500, 1))
    clicked = [request.pop("clicked") for request in requests]
    chances = model.predict(prep(requests), verbose=0)[:, 0]
    print(f"Accuracy on new requests: {np.mean((chances > 0.5) == clicked):.3f}")


if sys.argv[2:] == ["serve"]:
    serve()
else:
    train()
    subprocess.run([sys.executable, __file__, folder, "serve"], check=True)
