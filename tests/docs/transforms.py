import numpy as np

from support import from_dicts, noise, write_h5
from support.manual_samples import faces


def set_up(run):
    faces()
    write_h5("scans.h5", scan=noise(4, 32, 48, 40, dtype=np.int16), organs=noise(4, 32, 48, 40) % 3)
    from_dicts([{"tokens": np.arange(900, 900 + length)} for length in (20, 300)], "text")
    pet = {"box": [[2, 3, 20, 25]], "label": [1], "eyes": [[[8, 9, 2], [14, 9, 2]]]}
    run.names["annotated"] = [{"image": noise(30, 40, 3), "objects": pet}]


def check(run):
    def shapes(reader, *names):
        batch = next(iter(run.names[reader].dataset()))
        return [tuple(batch[name].shape) for name in names]

    assert shapes("reader", "image") == [(64, 224, 224, 3)]
    assert shapes("middles", "image") == [(4, 224, 224, 3)]
    assert shapes("cubes", "scan", "organs") == [(2, 16, 16, 16)] * 2
    assert shapes("pets", "objects/box", "objects/eyes") == [(4, 1, 4), (4, 1, 2, 3)]
    assert {name: array.shape for name, array in run.names["x"].items()} == {"tokens": (8, 128), "rare": (8, 64)}
    assert shapes("text", "x", "y", "rare") == [(8, 128)] * 3
