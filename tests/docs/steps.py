import json

import numpy as np

import shardwright as sw
from support import column, noise, put, save_image, write_h5

SLOW = True
PLANES = noise(50, 3, 32, 32)
PREPARE = """
def is_english(record):
    return record["lang"] == "en"

def tokenise(record):
    return {"id": record["id"], "tokens": list(record["text"].encode())}
"""


def set_up(run):
    rows = ({"id": i, "lang": ("en", "fr")[i % 2], "text": "word " * i} for i in range(40))
    put("corpus/a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    put("prepare.py", PREPARE)
    write_h5("scans.h5", id=[1, 2], scan=noise(2, 4))
    put("labels.csv", "id,grade\n2,high\n1,low\n")
    put("sensors.csv", "station,level\n" + "".join(f"{'ab'[i % 2]},{i}\n" for i in range(400)))
    for index in range(2):
        save_image(f"slides/{index}.png", noise(256, 448, 3, seed=index))
    put("data_batch_1.bin", b"".join(bytes([index % 10]) + planes.tobytes() for index, planes in enumerate(PLANES)))
    run.names["load_model"] = lambda: lambda texts: np.float32([[len(text), 1] for text in texts])


def check(run):
    assert sw.open("tokens").splits == sw.open("lengths").splits == {"train": 18, "val": 2}
    assert column(sw.open("english"), "tokens")[1] == list(b"word word ")
    assert column(sw.open("embedded"), "embedding")[3] == [15, 1]
    assert column(sw.open("joined"), "grade") == ["low", "high"]
    assert len(sw.open("tiles")) == 2 * 2
    assert sw.open("stretches").splits == {"train": 2 * (160 - 29), "val": 2 * (40 - 29)}
    assert np.count_nonzero(column(sw.open("rows"), "tokens_segment")) == 5 * sum(range(40))
    found = {(int(record["label"]), np.moveaxis(record["image"], 2, 0).tobytes()) for record in sw.open("cifar", "all")}
    assert found == {(index % 10, planes.tobytes()) for index, planes in enumerate(PLANES)}
