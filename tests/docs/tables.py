import gzip

import numpy as np
import pandas as pd

import shardwright as sw
from helpers import noise, put, save_image

NEEDS = ["python_calamine"]


def set_up(run):
    save_image("photos/a.png", noise(4, 4, 3))
    put("trips-1.csv.gz", gzip.compress(b"fare,payment,photo\n7.5,cash,photos/a.png\n"))
    put("pets.csv", "name,age\na,3\n")
    pd.DataFrame(noise(3, 784)).add_prefix("pixel").assign(label=[1, 2, 3]).to_csv("digits.csv", index=False)
    pd.DataFrame({"n": [1, 2]}).to_excel("sales.xlsx", sheet_name="2024", index=False)
    np.savez("mnist.npz", x_train=noise(4, 2), y_train=noise(4), x_test=noise(2, 2), y_test=noise(2))
    np.save("x.npy", noise(3, 2))
    np.save("y.npy", noise(3))
    np.save(put("scans/a.npy", b""), noise(4, 5))


def check(run):
    assert sw.open("digits").schema["image"].shape == (28, 28, 1)
    assert sw.open("pets").schema["name"].is_image
    assert sw.open("mnist").splits == {"train": 4, "test": 2}
    assert list(sw.open("pairs").schema) == ["x", "y"]
    assert sw.open("scans")[0]["key"] == "a.npy"
