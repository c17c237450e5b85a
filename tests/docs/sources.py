import gzip
from pathlib import Path

import h5py
import lmdb
import numpy as np

import shardwright as sw
from support import column, image_bytes, noise, put, save_image, write_h5
from support.detection_sets import SCENES, assert_boxes_fit_pixels, assert_holds_the_scenes, drawn, voc_text, write_coco
from support.image_sets import make

SLOW = True


def set_up(run):
    write_arrays()
    write_tables()
    write_images()
    Path("patients").mkdir()
    for number in range(20):
        np.savez(f"patients/p{number:02}.npz", image=noise(3, 4, 4, seed=number))


def write_arrays():
    Path("scans").mkdir()
    with h5py.File("cases.h5", "w") as cases:
        for number in range(2):
            write_h5(f"part{number}.h5", **{"data/x": noise(2, 4, 4), "kind": [5, 9]})
            write_h5(f"scans/{number}.h5", volume=noise(3 + number, 4, 4))
            cases[f"patients/{number}/scan"] = noise(4, 4)
            cases[f"patients/{number}"].attrs["diagnosis"] = ("well", "ill")[number]
    write_h5("demos.h5", **{f"data/demo_{number}/actions": noise(2 + number, 7) for number in range(2)})
    np.savez("mnist", x_train=noise(5, 4), y_train=np.arange(5), x_test=noise(2, 4), y_test=np.arange(2))
    np.save("x", noise(3, 4))
    np.save("y", np.arange(3))


def write_tables():
    put("wine.csv", "acid,sugar,grade\n" + "".join(f"{i / 4},{i / 8},{(3, 5, 8)[i % 3]}\n" for i in range(9)))
    put("trips-1.csv.gz", gzip.compress(b"fare,photo\n7.5,photos/a.png\n"))
    put("chats.jsonl", '{"messages": [{"role": "user", "content": "Hello"}]}\n')


def write_images():
    make("pets/{cat,dog}/1.png photos/{a,b}.png set/1_{LR,HR}.png", ".")
    for name in "ab":
        save_image(f"scenes/{name}.jpg", noise(8, 8, 3))
        save_image(f"masks/{name}.png", noise(8, 8) % 3)
    put("labels.csv", "file,label\na.png,cat\nb.png,dog\n")
    write_coco("coco")
    put("labels/1.xml", voc_text("1.png", SCENES["train"]["1"]))
    save_image("street/1.png", drawn(SCENES["train"]["1"]))
    with lmdb.open("train_lmdb") as environment, environment.begin(write=True) as transaction:
        transaction.put(b"1", image_bytes(noise(4, 4, 3)))


def check(run):
    assert column(sw.open("faces"), "kind") == [0, 1, 0, 1]
    assert column(sw.open("mnist", "test"), "y") == [0, 1]
    assert column(sw.open("xy"), "y") == [0, 1, 2]
    assert column(sw.open("cases"), "attrs/diagnosis") == [1, 0]
    assert column(sw.open("volumes"), "key") == ["0.h5", "1.h5"]
    assert len(sw.open("steps")) == 5

    assert (sw.open("wine").schema["x"].shape, sw.open("wine").schema["grade"].classes) == ((2,), ("3", "5", "8"))
    assert sw.open("trips").schema["photo"].is_image
    assert sw.open("chats")[0]["messages"] == [{"role": "user", "content": "Hello"}]

    assert sw.open("animals").schema["label"].classes == sw.open("labelled").schema["label"].classes == ("cat", "dog")
    assert sw.open("segments").schema["mask"].kind == "mask"
    assert column(sw.open("upscale"), "key") == ["1"]
    assert_holds_the_scenes("objects")
    assert_boxes_fit_pixels(sw.open("small")[0], ["blue", "red"], tolerance=1)
    assert sw.open("entries")[0]["image"].shape == (4, 4, 3)

    assert column(sw.open("clicks"), "user") == list(range(100))
    in_train, in_val = (set(column(sw.open("slices", split), "patient")) for split in ("train", "val"))
    assert len(in_train) + len(in_val) == len(in_train | in_val) == 20
