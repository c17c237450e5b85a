"""Windows of sensor readings, split by time, for a forecast of the next hour: `sensor_windows.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

import shardwright as sw

HISTORY = 24


def write_readings(path):
    """The rows are in the order of time, with the stations interleaved."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng, lines = np.random.default_rng(0), ["time,station,temperature"]
    for hour in range(1000):
        for station, mean in [("coast", 15), ("valley", 12), ("summit", 2)]:
            temperature = mean + 5 * np.sin(2 * np.pi * hour / 24) + rng.normal(0, 0.3)
            lines.append(f"{np.datetime64('2024-01-01T00:00') + 60 * hour},{station},{temperature:.2f}")
    path.write_text("\n".join(lines))


def history_and_next(data):
    windows = np.stack([record["temperature"] for record in data])
    return windows[:, :HISTORY], windows[:, HISTORY]


folder = Path(sys.argv[1])
write_readings(folder / "readings.csv")
source = sw.Table(folder / "readings.csv").windows(HISTORY + 1, by="station")
# No window holds readings of both splits, and the shuffle is within each.
sw.convert(source, folder / "windows", splits="train=0.8,test=0.2", ordered=True, shuffle=True, overwrite=True)

train, test = (sw.open(folder / "windows", split) for split in ("train", "test"))
assert max(record["time"][-1] for record in train) < min(record["time"][0] for record in test)
model = LinearRegression().fit(*history_and_next(train))
print(f"Share of the variance explained in {len(test)} later windows: {model.score(*history_and_next(test)):.3f}")
