"""The data that each recipe starts from, and a check of what the recipe promises or warns of."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import shardwright as sw
from support import image_bytes, noise, put, save_image
from support.foreign import example, shard

SLOW = True
NEEDS = ["torch", "jax", "tensorflow_datasets"]
SLICES = 3
HOURS = 200
MASK_CLASSES = (1, 3)


def set_up(run):
    for i in range(20):
        save_image(f"photos/{('cat', 'dog')[i % 2]}/{i}.jpg", noise(30 + i, 40, 3, seed=i))
        save_image(f"scenes/{i}.jpg", noise(32, 32, 3, seed=i))
        save_image(f"masks/{i}.png", palette_mask(seed=i))
        save_image(f"scraped/{('cat', 'dog')[i % 2]}/{i}.jpg", noise(8, 8, 3, seed=i))
    put("scraped/cat/broken.jpg", image_bytes(noise(64, 64, 3), "JPEG")[:900])
    write_patients("patients", range(20))
    write_patients("new_patients", range(5, 25))
    put("wine.csv", "acid,sugar,grade\n" + "".join(f"{i / 4},{i / 8},{(3, 5, 8)[i % 3]}\n" for i in range(100)))
    put("corpus/a.jsonl", "".join(json.dumps({"text": "word " * (i % 20 + 1)}) + "\n" for i in range(100)))
    readings = (f"{hour},{station},{hour / 2}\n" for hour in range(HOURS) for station in ("north", "south"))
    put("weather.csv", "hour,station,temperature\n" + "".join(readings))
    shard("theirs/part-0.tfrecord", [example({"id": [i]}) for i in range(10)])
    write_tfds_folder("tensorflow_datasets/flowers/1.0.0")


def palette_mask(seed):
    mask = Image.fromarray(np.random.default_rng(seed).choice(np.uint8(MASK_CLASSES), (32, 32)))
    mask.putpalette(noise(256 * 3).tolist())
    return mask


def write_patients(folder, numbers):
    Path(folder).mkdir()
    for number in numbers:
        scan = noise(SLICES, 4, 4, seed=number)
        np.savez(f"{folder}/p{number:02}.npz", image=scan, mask=scan > 128)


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
    check_pictures(run.names)
    check_tables(run.names)
    check_patients(run.names)
    assert sw.open("adopted").splits == {"train": 10}
    assert sw.open("kept").splits == {"train": 20}
    assert "broken.jpg" in next(Path("kept/rejects").iterdir()).read_text()


def check_pictures(names):
    assert names["train"].dataset().element_spec[0].shape == (8, 224, 224, 3)
    assert names["val"].dataset().element_spec[0].shape[1:] == (224, 224, 3)
    images, masks = next(names["segments"].numpy())
    assert (images.max() <= 1, tuple(np.unique(masks))) == (True, MASK_CLASSES)
    assert (names["images"].shape, names["labels"].shape) == ((8, 3, 64, 64), (8,))
    assert (names["flowers"].records, names["flowers"].schema["label"].classes) == (40, ("rose", "tulip"))


def check_tables(names):
    assert names["wine"].schema["grade"].classes == ("3", "5", "8")
    assert (names["measures"].shape, set(names["grades"].tolist())) == ((32, 2), {0, 1, 2})
    assert names["END"] in names["y"][names["counts"]]
    assert names["END"] not in names["x"][names["counts"]]
    assert 0 not in names["y"][names["counts"]]
    assert (names["future"] == names["past"][:, -1] + 0.5).all()
    assert sw.open("days", "train").column("hour").max() < sw.open("days", "val").column("hour").min()


def check_patients(names):
    in_train, in_val = (set(sw.open("slices", split).column("patient")) for split in ("train", "val"))
    assert names["in_train"] and names["in_val"]
    assert not in_train & in_val
    assert in_train | in_val == {f"p{number:02}" for number in range(25)} - {"p07"}
    assert len(sw.open("slices", "all")) == (20 + 20 - 2) * SLICES
