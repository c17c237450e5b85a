"""Learn a chunk of actions from a history of two images, cut from stored episodes: `robot_episodes.py FOLDER`."""

import sys
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
from sklearn.neural_network import MLPRegressor

import shardwright as sw
from shardwright.transforms import CenterCrop, Normalize, RandomCrop

SIDE, CHUNK = 14, 8


def write_episodes(path):
    """A gripper moves in a straight line and slows down. It takes two images to tell which way it goes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng, pixels = np.random.default_rng(0), np.indices((SIDE, SIDE)).transpose(1, 2, 0)
    with h5py.File(path, "w") as file:
        for number in range(300):
            start, goal = rng.uniform(3, SIDE - 4, (2, 2))
            places = goal + (start - goal) * 0.8 ** np.arange(rng.integers(10, 16))[:, None]
            glow = np.exp(-np.square(pixels - places[:-1, None, None]).sum(axis=-1, keepdims=True) / 8)
            file[f"data/demo_{number}/image"] = np.uint8(255 * glow)
            file[f"data/demo_{number}/action"] = np.float32(np.diff(places, axis=0))


def read(split, crop):
    """With edges="pad", the first step of an episode has its image twice, and the last ones a short chunk."""
    return sw.Reader(
        folder / "steps",
        split,
        batch_size=64,
        training=split == "train",
        window={"image": [-1, 0], "action": range(CHUNK)},
        edges="pad",
        transforms=[crop(SIDE - 2, features="image"), Normalize(features="image")],  # Both images get the same crop.
    )


def as_rows(batch):
    """Only the windows whose frames are all real."""
    is_whole = batch["image__present"].all(axis=1) & batch["action__present"].all(axis=1)
    earlier, latest = batch["image"][is_whole].reshape(is_whole.sum(), 2, (SIDE - 2) ** 2).swapaxes(0, 1)
    return np.hstack([latest, 5 * (latest - earlier)]), batch["action"][is_whole].reshape(-1, 2 * CHUNK)


folder = Path(sys.argv[1])
write_episodes(folder / "demos.h5")
source = sw.HDF5(folder / "demos.h5", per_group="data/*", axis=0)
sw.convert(source, folder / "steps", splits="train=0.8,val=0.2", overwrite=True)  # Whole episodes are held out.

train, val = read("train", RandomCrop), read("val", CenterCrop)
model = MLPRegressor(hidden_layer_sizes=[64], learning_rate_init=0.003, random_state=0)
for batch in islice(train.numpy(), 8 * train.steps):
    model.partial_fit(*as_rows(batch))
x, y = map(np.concatenate, zip(*map(as_rows, val.numpy()), strict=True))
print(f"Share of the variance explained in {len(x)} chunks of held-out episodes: {model.score(x, y):.3f}")
