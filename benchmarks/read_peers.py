"""Read a workload for training, as a whole process: `read_peers.py PEER WORKLOAD DATASET BATCHES`.

All give the same tensors, and all but TFDS read the same shards. The last line printed is the seconds from
building the dataset to its last batch and to its first, and the mean number of classes in a batch.
"""

import json
import sys
import time

import numpy as np
import tensorflow as tf
from workloads import FLOATS, INTEGERS, SHAPES

BATCH = {"table": 256, "small": 256, "large": 64, "pairs": 32}
# The shuffle buffers that people use. They hold less than shardwright does, which favours the peers.
BUFFER = {"table": 10_000, "small": 10_000, "large": 1_000, "pairs": 1_000}


def parser(workload, parse):
    if workload == "table":
        spec = {name: tf.io.FixedLenFeature([], tf.float32) for name in FLOATS}
        spec |= {name: tf.io.FixedLenFeature([], tf.int64) for name in INTEGERS}
        return lambda serialized: parse(serialized, spec)
    if workload == "pairs":
        spec = {name: tf.io.FixedLenFeature([], tf.string) for name in ("blur", "sharp")}
        return lambda serialized: {
            name: tf.ensure_shape(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), [512, 512, 3])
            for name, data in parse(serialized, spec).items()
        }
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def decode(serialized):
        record = parse(serialized, spec)
        image = tf.io.decode_raw(record["image"], tf.uint8)
        return {"image": tf.reshape(image, [*serialized.shape, *SHAPES[workload]]), "label": record["label"]}

    return decode


def tuned(workload, path):
    files = tf.data.Dataset.list_files(f"{path}/train-*", seed=0).repeat()
    records = files.interleave(tf.data.TFRecordDataset, 8, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    records = records.shuffle(BUFFER[workload])
    if workload == "pairs":
        parsed = records.map(parser(workload, tf.io.parse_single_example), tf.data.AUTOTUNE, deterministic=False)
        return parsed.batch(BATCH[workload], drop_remainder=True).prefetch(tf.data.AUTOTUNE)
    batches = records.batch(BATCH[workload], drop_remainder=True)
    return batches.map(parser(workload, tf.io.parse_example), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def tfds(workload, path):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    # It was written in source order, like ours, and TFDS then shuffles its files only when told so.
    config = tensorflow_datasets.ReadConfig(enable_ordering_guard=False)
    builder = tensorflow_datasets.builder_from_directory(path)
    records = builder.as_dataset("train", shuffle_files=True, read_config=config)
    return (
        records.repeat()
        .shuffle(BUFFER[workload])
        .batch(BATCH[workload], drop_remainder=True)
        .prefetch(tf.data.AUTOTUNE)
    )


def shardwright(workload, path):
    import shardwright as sw

    return sw.Reader(path, batch_size=BATCH[workload], training=True).dataset()


def mix(workload, path):
    import shardwright as sw

    return sw.Reader({path: 0.7, f"{path}/": 0.3}, batch_size=BATCH[workload], training=True).dataset()


def subset(workload, path):
    """A random 80% of the records, as for a fold of a cross-validation."""
    import shardwright as sw

    chosen = np.random.default_rng(0).random(len(sw.open(path))) < 0.8
    return sw.Reader(path, indices=chosen, batch_size=BATCH[workload], training=True).dataset()


def main(peer, workload, path, batches):
    started = time.time()
    dataset = globals()[peer](workload, path)

    def count(state, batch):
        classes = tf.size(tf.unique(batch["label"]).y) if "label" in batch else 0
        return state[0] + classes, tf.minimum(state[1], tf.timestamp())

    # Counting inside the graph keeps Python's cost for each batch out of the comparison.
    classes, first = dataset.take(int(batches)).reduce((0, tf.constant(float("inf"), tf.float64)), count)
    seconds = {"seconds": time.time() - started, "first": float(first) - started}
    print(json.dumps(seconds | {"classes": int(classes) / int(batches)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
