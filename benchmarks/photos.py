"""Random crops of photos, against the reference ImageNet pipeline in tf.data and against PyTorch's DataLoader.

`photos(folder)` is a section of run.py. `photos.py READER DATA BATCHES` is one read, as a whole process; the last line
that it prints is the seconds and the CPU seconds from building the reader to its last batch, without imports. Every
reader crops, resizes, flips, and gives float32 from -1 to 1. The DataLoaders read the same JPEGs as loose files, in
the environment at $PEERS_PYTHON.
"""

import importlib
import io
import itertools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from measure import HERE, heading, in_turn, row, run, script, warm

PHOTOS, WIDTH, HEIGHT, QUALITY = 4000, 500, 375, 95
BATCH, SIDE, ROUNDS = 32, 224, 3
MOST_BOXES = 14  # Seven on average, as in COCO.
BUFFER, WORKERS, CLASSES = 1000, 2, 100


def photo_records(count):
    """Crops of scikit-learn's two photographs with a little noise, as JPEGs of about 90 kB, with random boxes."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng, originals = np.random.default_rng(0), load_sample_images().images
    for index in range(count):
        original = originals[index % len(originals)]
        top, left = rng.integers(original.shape[0] - HEIGHT), rng.integers(original.shape[1] - WIDTH)
        pixels = original[top : top + HEIGHT, left : left + WIDTH] + rng.integers(-3, 4, (HEIGHT, WIDTH, 1))
        file = io.BytesIO()
        Image.fromarray(np.uint8(pixels.clip(0, 255))).save(file, "JPEG", quality=QUALITY)
        boxes = rng.integers(MOST_BOXES + 1)
        corners = np.sort(rng.random((boxes, 2, 2), np.float32) * np.float32([WIDTH, HEIGHT]), axis=1)
        objects = {"box": corners.reshape(boxes, 4), "label": rng.integers(CLASSES, size=boxes)}
        yield {"image": file.getvalue(), "label": index * CLASSES // count, "objects": objects}


def write_photos(path, count, with_boxes):
    import shardwright as sw

    records = photo_records(count)
    features = {"image": sw.Feature("uint8", (None, None, 3), kind="image")}
    if with_boxes:
        features["objects/box"] = sw.Feature(kind="boxes")
    else:
        records = ({"image": record["image"], "label": record["label"]} for record in records)
    sw.convert(sw.Records(records), path, schema=sw.Schema(features, partial=True), shards=8, quiet=True)


def write_files(path, count):
    path.mkdir()
    for index, record in enumerate(photo_records(count)):
        (path / f"{record['label']}-{index}.jpg").write_bytes(record["image"])


def own_reader(path):
    import shardwright as sw
    from shardwright.transforms import Normalize, RandomFlip, RandomResizedCrop

    transforms = [RandomResizedCrop(SIDE), RandomFlip(), Normalize(-1, 1)]
    return sw.Reader(path, batch_size=BATCH, training=True, transforms=transforms)


class Files:
    """What torchvision's ImageFolder is, for any way to `load` a file."""

    def __init__(self, path, load):
        self.paths, self.load = sorted(Path(path).iterdir()), load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        return {"image": self.load(path), "label": int(path.name.partition("-")[0])}


def data_loader(path, *, decode_with_pillow):
    """torchvision's v2 transforms, on Pillow's images or on tensors of uint8, which its guide recommends for speed."""
    import torch
    from PIL import Image
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    decode = (lambda file: Image.open(file).convert("RGB")) if decode_with_pillow else decode_image
    steps = [v2.RandomResizedCrop(SIDE, antialias=decode_with_pillow), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    augment = v2.Compose(steps)
    files = Files(path, lambda file: augment(decode(file)).float().div_(127.5).sub_(1))
    return torch.utils.data.DataLoader(files, BATCH, shuffle=True, num_workers=WORKERS, multiprocessing_context="fork")


def reference(path):
    """As TensorFlow's official ResNet reads, with its fast DCT, and in no fixed order."""
    import tensorflow as tf

    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def prepared(serialized):
        record = tf.io.parse_single_example(serialized, spec)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(record["image"]),
            tf.zeros([1, 0, 4]),
            min_object_covered=0.1,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=100,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(record["image"], tf.concat([begin[:2], size[:2]], 0), channels=3)
        image = tf.image.resize(tf.image.random_flip_left_right(image), (SIDE, SIDE))
        return {"image": image / 127.5 - 1, "label": record["label"]}

    files = tf.data.Dataset.list_files(f"{path}/train-*", seed=0).repeat()
    records = files.interleave(tf.data.TFRecordDataset, 8, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    records = records.shuffle(BUFFER).map(prepared, tf.data.AUTOTUNE, deterministic=False)
    return records.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def count_in_graph(dataset, batches):
    """Counting inside the graph keeps Python's cost for each batch out of the comparison."""
    return int(dataset.take(batches).reduce(0, lambda count, batch: count + batch["label"].shape[0]))


def count_in_python(iterable, batches):
    return sum(len(batch["label"]) for batch in itertools.islice(iterable, batches))


# For each reader: what it imports, how it is built, and how it is read.
OURS, TORCH = ["shardwright.readers.reader", "shardwright.transforms"], ["torchvision.transforms.v2"]
READERS = {
    "numpy": (OURS, lambda path: own_reader(path).numpy(), count_in_python),
    "dataset": ([*OURS, "shardwright.readers.tf.graph"], lambda path: own_reader(path).dataset(), count_in_graph),
    "reference": (["tensorflow"], reference, count_in_graph),
    "pillow": (TORCH, lambda path: data_loader(path, decode_with_pillow=True), count_in_python),
    "torchvision": (TORCH, lambda path: data_loader(path, decode_with_pillow=False), count_in_python),
}


def photos(folder, count=PHOTOS):
    import workloads

    heading("Photos", "reader", "epoch", "records a second", "CPU", "process", "ratio")
    plain = workloads.made(folder / f"photos-{count}", write_photos, count, False)
    boxed = workloads.made(folder / f"photos-boxes-{count}", write_photos, count, True)
    files = workloads.made(folder / f"photo-files-{count}", write_files, count)
    for path in (plain, boxed, files):
        warm(path)
    steps = count // BATCH
    commands = {
        "`numpy()`": script("photos.py", "numpy", plain, steps),
        "`dataset()`": script("photos.py", "dataset", plain, steps),
        "`dataset()` with boxes": script("photos.py", "dataset", boxed, steps),
        "tf.data": script("photos.py", "reference", plain, steps),
    }
    loaders = {"DataLoader, Pillow": "pillow", "DataLoader, torchvision": "torchvision"}
    runs = in_turn(commands, ROUNDS, patience=30, by=lambda found: found.said["seconds"])
    for name, reader in loaders.items() if "PEERS_PYTHON" in os.environ else ():
        # They are so far behind that a second run would not change the order.
        runs[name] = run([os.environ["PEERS_PYTHON"], HERE / "photos.py", reader, files, steps])
    seconds = {name: found.said["seconds"] for name, found in runs.items()}
    ratios = {
        name: f"{seconds['tf.data'] / seconds[name]:.2f}x as fast as tf.data" for name in ("`numpy()`", "`dataset()`")
    }
    ratios["`dataset()` with boxes"] = f"{seconds['`dataset()` with boxes'] / seconds['`dataset()`']:.2f}x as long"
    for name in loaders.keys() & seconds.keys():
        ratios[name] = f"`numpy()` is {seconds[name] / seconds['`numpy()`']:.2f}x as fast"
    for name, found in runs.items():
        speed = f"{found.said['records'] / seconds[name]:,.0f}"
        row(name, f"{seconds[name]:.1f} s", speed, f"{found.said['cpu']:.1f} s", found, ratios.get(name, ""))


def cpu_seconds():
    """Of this process, and of its workers that have ended."""
    return sum(os.times()[:4])


def main(reader, path, batches):
    modules, build, count = READERS[reader]
    for module in modules:
        importlib.import_module(module)
    started, cpu = time.perf_counter(), cpu_seconds()
    records = count(build(path), int(batches))
    print(json.dumps({"records": records, "seconds": time.perf_counter() - started, "cpu": cpu_seconds() - cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
