"""Segmentation from photos and palette masks, on drawn shapes: `segmentation.py FOLDER`."""

import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageDraw

import shardwright as sw
from shardwright.transforms import Normalize, RandomFlip, Resize

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
COLOURS = np.uint8([[40, 40, 40], [200, 60, 60], [60, 90, 200]])
for name in ("photos", "masks"):
    (folder / name).mkdir(parents=True, exist_ok=True)
for number in range(60):
    mask = Image.new("P", rng.integers(48, 64, 2).tolist())
    mask.putpalette(COLOURS.tobytes())
    for class_id in (1, 2):
        ImageDraw.Draw(mask).circle(rng.integers(12, 36, 2).tolist(), 12, fill=class_id)
    mask.save(folder / "masks" / f"{number}.png")
    photo = COLOURS[np.array(mask)] + rng.integers(0, 50, (mask.height, mask.width, 3), np.uint8)
    Image.fromarray(photo).save(folder / "photos" / f"{number}.jpg")

source = sw.ImagePairs({"image": folder / "photos", "mask": folder / "masks"}, mask="mask")
sw.convert(source, folder / "shards", splits={"train": 0.75, "val": 0.25}, overwrite=True)
options = {"batch_size": 8, "inputs": "image", "targets": "mask"}
train = sw.Reader(
    folder / "shards", "train", training=True, transforms=[Resize(32), RandomFlip(), Normalize()], **options
)
val = sw.Reader(folder / "shards", "val", training=False, transforms=[Resize(32), Normalize()], **options)

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(8, 3, padding="same", activation="relu"), keras.layers.Conv2D(3, 1, activation="softmax")]
model = keras.Sequential([keras.Input((32, 32, 3)), *layers])
model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train.dataset(), steps_per_epoch=train.steps, epochs=15, shuffle=False, verbose=0)
print(f"Pixel accuracy on held-out images: {model.evaluate(val.dataset(), verbose=0)[1]:.3f}")
