import numpy as np

import shardwright as sw
from support import assert_same, convert, from_dicts, noise, write_h5
from support.manual_samples import faces


def set_up(run):
    faces()
    write_h5("scans.h5", scan=noise(4, 32, 48, 40, dtype=np.int16), organs=noise(4, 32, 48, 40) % 3)
    convert(sw.HDF5("scans.h5", axis=0), "scans")
    pet = {"box": np.float32([[2, 3, 20, 25]]), "label": [1], "eyes": np.float32([[[8, 9, 2], [14, 9, 2]]])}
    from_dicts([{"image": noise(30, 40, 3), "objects": pet}], "pets")
    items = ["tea", "tea", "jam", "oats"]
    clicks = [{"item": items[i % 4], "price": i / 2, "clicked": i % 2} for i in range(60)]
    from_dicts(clicks[:50], "clicks")
    from_dicts(clicks[50:], "clicks", split="val")
    from_dicts([{"tokens": np.arange(900, 900 + length)} for length in (20, 300)], "text")


def check(run):
    def shapes(reader, *names):
        batch = next(iter(run.names[reader].dataset()))
        return [tuple(batch[name].shape) for name in names]

    assert shapes("train", "image") == shapes("val", "image") == [(8, 224, 224, 3)]
    assert shapes("cubes", "scan", "organs") == [(2, 16, 16, 16)] * 2
    assert shapes("pets", "objects/box", "objects/eyes") == [(4, 1, 4), (4, 1, 2, 3)]
    assert shapes("text", "x", "y") == [(8, 128)] * 2
    assert run.names["batch"]["image"].shape == (8, 224, 224, 3)
    assert (run.names["rows"], run.names["x"]["item"].tolist()) == (5, [2])
    first = run.names["prep"]([sw.open("clicks", "val")[0]])
    assert_same(next(run.names["later"].numpy())[0]["price"][:1], first["price"])
