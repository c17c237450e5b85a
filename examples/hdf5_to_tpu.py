"""Channels-first HDF5 to a model that XLA compiles, as a TPU needs: `hdf5_to_tpu.py FOLDER`."""

import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import shardwright as sw
from shardwright.transforms import ChannelsLast, Normalize, Resize

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
digits = load_digits()
with h5py.File(folder / "chw.h5", "w") as file:
    file["image"] = (digits.images * 15).astype(np.uint8)[:, None].repeat(3, axis=1)  # N x 3 x 8 x 8
    file["label"] = digits.target.astype(np.int16)
sw.convert(sw.HDF5(folder / "chw.h5"), folder / "shards", splits={"train": 0.8, "test": 0.2}, overwrite=True)

options = {"batch_size": 64, "inputs": "image", "targets": "label", "target": "tpu"}
transforms = [ChannelsLast(), Resize(16, "bicubic"), Normalize(-1, 1)]
train = sw.Reader(folder / "shards", "train", training=True, transforms=transforms, **options)
test = sw.Reader(folder / "shards", "test", training=False, pad=True, transforms=transforms, **options)

strategy = tf.distribute.get_strategy()  # On a TPU: a tf.distribute.TPUStrategy.
keras.utils.set_random_seed(0)
with strategy.scope():
    layers = [
        keras.layers.Conv2D(16, 3, 2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, "softmax"),
    ]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    # A TPU takes only full batches, and only weighted metrics leave out the padding that fills the last.
    model.compile(
        keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", weighted_metrics=["accuracy"], jit_compile=True
    )
model.fit(train.distribute(strategy), steps_per_epoch=train.steps, epochs=6, shuffle=False, verbose=0)
_, accuracy = model.evaluate(test.distribute(strategy), steps=test.steps, verbose=0)
print(f"Accuracy under XLA: {accuracy:.3f}")
