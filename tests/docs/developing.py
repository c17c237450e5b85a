import numpy as np

import shardwright as sw
from support import noise, put

PLANES = noise(50, 3, 32, 32)


def set_up(run):
    put("data_batch_1.bin", b"".join(bytes([index % 10]) + planes.tobytes() for index, planes in enumerate(PLANES)))


def check(run):
    records = [record for split in ("train", "val") for record in sw.open("cifar", split)]
    found = {(int(record["label"]), np.moveaxis(record["image"], 2, 0).tobytes()) for record in records}
    assert found == {(index % 10, planes.tobytes()) for index, planes in enumerate(PLANES)}
