from pathlib import Path

import h5py
import numpy as np
import zarr

import shardwright as sw
from support import column, noise, write_h5


def set_up(run):
    Path("scans").mkdir()
    with h5py.File("cases.h5", "w") as cases:
        for number in range(2):
            write_h5(f"part{number}.h5", **{"data/x": noise(2, 4, 4), "kind": [5, 9]})
            write_h5(f"scans/{number}.h5", volume=noise(3 + number, 4, 4))
            cases[f"patients/{number}/scan"] = noise(4, 4)
            cases[f"patients/{number}"].attrs["diagnosis"] = ("well", "ill")[number]
    write_h5("demos.h5", **{f"data/demo_{number}/actions": noise(2 + number, 7) for number in range(2)})
    write_h5("digits.h5", X_train=noise(5, 4), y_train=np.arange(5), X_test=noise(2, 4), y_test=np.arange(2))
    np.savez("mnist", x_train=noise(5, 4), y_train=np.arange(5), x_test=noise(2, 4), y_test=np.arange(2))
    np.save("x", noise(3, 4))
    np.save("y", np.arange(3))
    Path("volumes").mkdir()
    np.save("volumes/a", noise(3, 4, 4))
    zarr.open_group("weather.zarr", mode="w").create_array("t", data=noise(6, 2), dimension_names=["time", "x"])


def check(run):
    assert column(sw.open("faces"), "kind") == [0, 1, 0, 1]
    assert column(sw.open("cases"), "attrs/diagnosis") == [1, 0]
    assert column(sw.open("scans-out"), "key") == ["0.h5", "1.h5"]
    assert len(sw.open("steps")) == 5
    assert column(sw.open("digits", "test"), "y") == [0, 1]
    assert column(sw.open("mnist", "test"), "y") == [0, 1]
    assert column(sw.open("pairs"), "y") == [0, 1, 2]
    assert column(sw.open("volumes-out"), "key") == ["a.npy"]
    assert column(sw.open("weather"), "t") == noise(6, 2).tolist()
