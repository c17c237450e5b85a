"""Real handwritten digits, from HDF5 through the command line to a trained Keras model: `digits.py FOLDER`."""

import os
import subprocess
import sys
from pathlib import Path

# Where oneDNN is on, TensorFlow says so at any log level. A model this small gains nothing by it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import h5py
import keras
import numpy as np
from sklearn.datasets import load_digits

import shardwright as sw


def write_dataset(folder):
    folder.mkdir(parents=True, exist_ok=True)
    digits = load_digits()
    with h5py.File(folder / "digits.h5", "w") as file:
        file["image"], file["label"] = digits.images.astype(np.uint8), digits.target
    flags = ["--label", "label", "--splits", "train=0.8,test=0.2", "--stratify", "--shuffle", "--overwrite"]
    for command in (
        ["convert", "hdf5", folder / "digits.h5", "-o", folder / "digits", *flags],
        ["validate", folder / "digits"],
    ):
        print("$ shardwright", *command, flush=True)
        subprocess.run([sys.executable, "-m", "shardwright", *command], check=True)
    return folder / "digits"


def make_model():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8)),
            layers.Rescaling(1 / 16),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dense(10, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def readers(path, pad=False):
    options = {"batch_size": 64, "pad": pad, "inputs": "image", "targets": "label"}
    return sw.Reader(path, "train", training=True, **options), sw.Reader(path, "test", training=False, **options)


if __name__ == "__main__":
    train, test = readers(write_dataset(Path(sys.argv[1])))
    model = make_model()
    model.fit(train.dataset(), steps_per_epoch=train.steps, epochs=15, shuffle=False, verbose=0)
    _, accuracy = model.evaluate(test.dataset(), verbose=0)
    print(f"Accuracy on {test.records} held-out digits: {accuracy:.3f}")
