"""Forecast a grid's next hour from its last two, with windows cut from netCDF files: `next_hour.py FOLDER`."""

import sys
from itertools import islice
from pathlib import Path

import netCDF4
import numpy as np
from sklearn.linear_model import Ridge

import shardwright as sw

ROWS, COLUMNS = 6, 12


def write_days(folder):
    """A file for each day, in which a warm front drifts east. One day is lost."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for day in set(range(30)) - {11}:
        hours = 24 * day + np.arange(24)
        phases = hours[:, None, None] / 3 - np.arange(COLUMNS) / 2 + np.arange(ROWS)[:, None] / 5
        with netCDF4.Dataset(folder / f"2024-01-{day + 1:02}.nc", "w") as file:
            for name, size in {"time": None, "lat": ROWS, "lon": COLUMNS}.items():
                file.createDimension(name, size)
            time = file.createVariable("time", "i4", ["time"])
            time.units, time[:] = "hours since 2024-01-01", hours
            grid = file.createVariable("t2m", "f4", ["time", "lat", "lon"])
            grid.units, grid[:] = "K", 280 + 5 * np.sin(phases) + rng.normal(0, 0.2, phases.shape)


def as_rows(batches):
    x, y = (np.concatenate(part) for part in list(zip(*batches, strict=True))[:2])
    return x.reshape(len(x), -1), y.reshape(len(y), -1)


folder = Path(sys.argv[1])
write_days(folder / "days")
sw.convert(sw.HDF5(folder / "days/*.nc"), folder / "weather", split_at="val=2024-01-25", overwrite=True)

# Each hour is stored once. No window spans the lost day, or reaches from train into val.
window = {"x": ("t2m", [-1, 0]), "y": ("t2m", [1])}
options = {"window": window, "every": "1h", "inputs": "x", "targets": "y", "batch_size": 32}
train = sw.Reader(folder / "weather", "train", training=True, **options)
val = sw.Reader(folder / "weather", "val", training=False, **options)
assert (train.records, val.records) == (23 * 24 - 4, 6 * 24 - 2)

model = Ridge(10).fit(*as_rows(islice(train.numpy(), train.steps)))
x, y = as_rows(val.numpy())
error, persistence = np.mean((model.predict(x) - y) ** 2), np.mean((x[:, ROWS * COLUMNS :] - y) ** 2)
print(f"Share of the error of 'no change' that is gone, in {val.records} later hours: {1 - error / persistence:.3f}")
