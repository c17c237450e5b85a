"""The data and the model that several pages of the manual take for granted."""

import numpy as np

import shardwright as sw
from support import convert, noise, write_h5

FACES = 300
IMAGE_SHAPE = (8, 8, 3)


def faces_h5():
    return write_h5("faces.h5", image=noise(FACES, *IMAGE_SHAPE), label=np.arange(FACES) % 2)


def faces():
    """The dataset that the README makes."""
    convert(sw.HDF5(faces_h5()), "faces", splits={"train": 0.9, "val": 0.1})


def make_model():
    import keras  # Pages that train nothing are spared TensorFlow.

    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input(IMAGE_SHAPE), *layers])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model
