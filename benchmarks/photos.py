"""Random crops of photos, against the reference ImageNet pipeline in tf.data.

`photos(folder)` is a section of run.py. `photos.py READER DATASET BATCHES` is one read, as a whole process; the last
line that it prints is the seconds and the CPU seconds from building the dataset to its last batch.
"""

import io
import json
import sys
import time

import numpy as np
import workloads
from measure import heading, in_turn, row, script, verdict, warm

PHOTOS, WIDTH, HEIGHT, QUALITY = 4000, 500, 375, 95
BATCH, SIDE, ROUNDS = 32, 224, 3
MOST_BOXES = 14  # Seven on average, as in COCO.
BUFFER = 1000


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
        objects = {"box": corners.reshape(boxes, 4), "label": rng.integers(workloads.CLASSES, size=boxes)}
        yield {"image": file.getvalue(), "label": index * workloads.CLASSES // count, "objects": objects}


def write_photos(path, count, with_boxes):
    import shardwright as sw

    records = photo_records(count)
    features = {"image": sw.Feature("uint8", (None, None, 3), kind="image")}
    if with_boxes:
        features["objects/box"] = sw.Feature(kind="boxes")
    else:
        records = ({"image": record["image"], "label": record["label"]} for record in records)
    sw.convert(sw.Records(records), path, schema=sw.Schema(features, partial=True), shards=8, quiet=True)


def shardwright(path):
    import shardwright as sw
    from shardwright.transforms import Normalize, RandomFlip, RandomResizedCrop

    transforms = [RandomResizedCrop(SIDE), RandomFlip(), Normalize(-1, 1)]
    return sw.Reader(path, batch_size=BATCH, training=True, transforms=transforms).dataset()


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


def photos(folder, count=PHOTOS):
    heading("Photos", "reader", "epoch", "records a second", "CPU", "process", "ratio")
    plain = workloads.made(folder / f"photos-{count}", write_photos, count, False)
    boxed = workloads.made(folder / f"photos-boxes-{count}", write_photos, count, True)
    warm(plain)
    warm(boxed)
    steps = count // BATCH
    commands = {
        "shardwright": script("photos.py", "shardwright", plain, steps),
        "tf.data": script("photos.py", "reference", plain, steps),
        "shardwright with boxes": script("photos.py", "shardwright", boxed, steps),
    }
    runs = in_turn(commands, ROUNDS, patience=30, by=lambda found: found.said["seconds"])
    seconds = {name: found.said["seconds"] for name, found in runs.items()}
    with_boxes = verdict(seconds["shardwright with boxes"] / seconds["shardwright"], 1.2, at_most=True)
    ratios = {
        "tf.data": f"ours is {verdict(seconds['tf.data'] / seconds['shardwright'], 1.0)} as fast",
        "shardwright with boxes": f"{with_boxes} as long",
    }
    for name, found in runs.items():
        speed = f"{steps * BATCH / seconds[name]:,.0f}"
        row(name, f"{seconds[name]:.1f} s", speed, f"{found.said['cpu']:.1f} s", found, ratios.get(name, ""))


def main(reader, path, batches):
    import tensorflow as tf

    started, cpu = time.perf_counter(), time.process_time()
    # Counting inside the graph keeps Python's cost for each batch out of the comparison.
    globals()[reader](path).take(int(batches)).reduce(0, lambda count, batch: count + tf.shape(batch["label"])[0])
    print(json.dumps({"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
