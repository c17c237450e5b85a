"""A small detector from COCO files, on drawn shapes: `coco_detector.py FOLDER`.

The model has a grid of cells. The cell that holds a box's centre gives that object's class, and the box itself.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

import shardwright as sw
from shardwright.transforms import CenterCrop, Normalize, RandomCrop, RandomFlip

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
CLASSES = {3: ("disc", (220, 70, 70)), 7: ("block", (70, 110, 220))}
DRAWN, SIDE, CELL, MOST_OBJECTS = 56, 48, 8, 2
CELLS = SIDE // CELL


def draw_split(split, count):
    (folder / "coco" / split).mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 60, (DRAWN, DRAWN, 3), np.uint8))
        pen = ImageDraw.Draw(image)
        for half in rng.permutation(2)[: rng.integers(MOST_OBJECTS + 1)].tolist():  # One in each half at most.
            category, (width, height) = int(rng.choice(list(CLASSES))), rng.integers(14, 24, 2).tolist()
            x, y = half * DRAWN // 2 + int(rng.integers(DRAWN // 2 - width)), int(rng.integers(DRAWN - height))
            name, colour = CLASSES[category]
            (pen.ellipse if name == "disc" else pen.rectangle)([x, y, x + width - 1, y + height - 1], colour)
            box = [x, y, width, height]
            annotations.append({"id": len(annotations), "image_id": number, "category_id": category, "bbox": box})
        image.save(folder / "coco" / split / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": DRAWN, "height": DRAWN})
    categories = [{"id": key, "name": name} for key, (name, _) in CLASSES.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "coco" / f"instances_{split}.json").write_text(json.dumps(document))


draw_split("train", 320)
draw_split("val", 64)
sw.convert(sw.Detection(folder / "coco"), folder / "shards", overwrite=True)
options = {"features": ["image", "objects/box", "objects/label"]}
cropping = [RandomCrop(SIDE), RandomFlip(), Normalize()]
train = sw.Reader(folder / "shards", "train", batch_size=16, training=True, transforms=cropping, **options)
val = sw.Reader(
    folder / "shards", "val", batch_size=64, training=False, transforms=[CenterCrop(SIDE), Normalize()], **options
)
CENTRES = (np.float32(np.mgrid[:CELLS, :CELLS][::-1]).reshape(2, -1).T + 0.5) * CELL  # The x and y of each cell.


def with_targets(batch):
    """For each cell: its class, with 0 for none, and the corners of its box, in cells from its centre."""
    boxes, labels = batch["objects/box"], tf.cast(batch["objects/label"], tf.float32)
    is_real = tf.sequence_mask(batch["objects/box__length"], boxes.shape[1], tf.float32)  # The others are padding.
    cells = tf.cast((boxes[..., :2] + boxes[..., 2:]) / 2 // CELL, tf.int32)
    owners = tf.one_hot(cells[..., 1] * CELLS + cells[..., 0], CELLS**2) * is_real[..., None]
    rows = tf.einsum("boc,bov->bcv", owners, tf.concat([labels[..., None] + 1, boxes], -1))
    return batch["image"], tf.concat([rows[..., :1], (rows[..., 1:] - np.tile(CENTRES, 2)) / CELL], -1)


def detection_loss(targets, outputs):
    classes = targets[..., 0]
    class_loss = keras.losses.sparse_categorical_crossentropy(classes, outputs[..., 4:], from_logits=True)
    box_loss = tf.reduce_sum(tf.abs(targets[..., 1:] - outputs[..., :4]), -1)
    return tf.reduce_sum(class_loss + tf.where(classes > 0, box_loss, 0), -1)


keras.utils.set_random_seed(0)
halving = [keras.layers.Conv2D(width, 4, 2, "same", activation="relu") for width in (8, 16, 32)]
head = [keras.layers.Conv2D(32, 3, 1, "same", activation="relu"), keras.layers.Conv2D(4 + 1 + len(CLASSES), 1)]
model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *halving, *head, keras.layers.Reshape((CELLS**2, -1))])
model.compile(keras.optimizers.Adam(0.005), detection_loss)
history = model.fit(train.dataset().map(with_targets), steps_per_epoch=train.steps, epochs=20, shuffle=False, verbose=0)
print("Loss by epoch:", *(f"{loss:.2f}" for loss in history.history["loss"]))

images, targets = (tensor.numpy() for tensor in next(iter(val.dataset().map(with_targets))))
outputs = model(images).numpy()
has_object = targets[..., 0] > 0
wanted, found = targets[has_object], outputs[has_object]
shared = np.minimum(wanted[:, 3:], found[:, 2:4]) - np.maximum(wanted[:, 1:3], found[:, :2])
overlap = shared.clip(0).prod(1)
union = (wanted[:, 3:] - wanted[:, 1:3]).prod(1) + (found[:, 2:4] - found[:, :2]).clip(0).prod(1) - overlap
is_hit = (found[:, 4:].argmax(1) == wanted[:, 0]) & (overlap / union > 0.5)
print(f"Held-out objects found, with their class and an overlap above a half: {is_hit.mean():.3f}")
