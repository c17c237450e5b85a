from pathlib import Path

import pyarrow.parquet as pq

import shardwright as sw
from support import convert, noise
from support.detection_sets import write_coco
from support.foreign import example, shard
from support.image_sets import make

SLOW = True
NEEDS = ["tensorflow_datasets"]


def set_up(run):
    shard("theirs/train.tfrecord", [example({"id": [i]}) for i in range(10)])
    shard("theirs/val.tfrecord", [example({"id": [i]}) for i in range(10, 14)])
    write_tfds_folder("tensorflow_datasets/flowers/1.0.0")
    make("photos/{cat,dog}/1.png", ".")
    convert(sw.ImageFolder("photos"), "pets")
    write_coco("coco")
    convert(sw.Detection("coco"), "objects")


def write_tfds_folder(folder):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(8, 8, 3)), "label": tfds.features.ClassLabel(names=["rose", "tulip"])}
    )
    records = [features.serialize_example({"image": noise(8, 8, 3, seed=i), "label": i % 2}) for i in range(50)]
    shard(f"{folder}/flowers-train.tfrecord-00000-of-00001", records)
    splits = [tfds.core.SplitInfo("train", [len(records)], 0)]
    tfds.folder_dataset.write_metadata(data_dir=folder, features=features, split_infos=splits, check_data=False)


def check(run):
    import tensorflow_datasets as tfds

    assert sw.open("mine").splits == {"train": 10, "val": 4}
    assert (run.names["flowers"].records, run.names["flowers"].schema["label"].classes) == (40, ("rose", "tulip"))
    assert set(sw.Schema.load("schema.pbtxt", quiet=True)) == {"image", "label"}
    assert tfds.builder_from_directory("pets").info.splits["train"].num_examples == 2
    assert sorted(pq.read_table("pets-parquet")["label"].to_pylist()) == [0, 1]
    assert Path("api/label_map.pbtxt").exists()
