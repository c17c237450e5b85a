import shutil

import numpy as np

import shardwright as sw
from support import from_dicts
from support.manual_samples import faces, make_model


def set_up(run):
    faces()
    shutil.copytree("faces", "more_faces")
    run.names["model"] = make_model()
    from_dicts([{"tokens": np.arange(1 + n % 16 * (1, 4, 16)[n % 3])} for n in range(300)], "sentences")
    hours = np.delete(np.arange(40), 20)
    from_dicts([{"time": np.datetime64(int(hour), "h"), "heat": hour / 2} for hour in hours], "weather")


def check(run):
    assert len(run.names["predictions"]) == len(sw.open("faces", "val"))
    assert run.names["weather"].records == (20 - 8) + (19 - 8)
    past, future = next(run.names["weather"].numpy())
    assert (future[:, 0] == past[:, -1] + 3).all()
