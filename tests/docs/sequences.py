import numpy as np

import shardwright as sw
from support import convert, from_dicts, noise, write_h5


def set_up(run):
    demos = {}
    for number in range(3):
        arrays = {"image": noise(20, 32, 32, 3), "action": np.ones((20, 7)), "reward": np.zeros(20)}
        demos |= {f"data/demo_{number}/{name}": array for name, array in arrays.items()}
    write_h5("demos.h5", **demos)
    convert(sw.HDF5("demos.h5", per_group="data/*", axis=0), "steps")
    hours = np.delete(np.arange(40), 20).astype("datetime64[h]")
    from_dicts([{"time": hour, "t2m": np.zeros((4, 5))} for hour in hours], "weather", split="val")
    from_dicts([{"tokens": np.arange(1 + n % 16 * (1, 4, 16)[n % 3])} for n in range(300)], "sentences")


def check(run):
    assert len(run.names["chosen"].shapes) > 4
    assert run.names["robot"].records == 3 * (20 - 16)
    assert run.names["weather"].records == (20 - 7) + (19 - 7)
