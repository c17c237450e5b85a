import io
import json
import wave

import numpy as np

import shardwright as sw
from support import column, noise, put, save_image, write_h5

PREPARE = """
def is_english(record):
    return record["lang"] == "en"

def tokenise(record):
    return {"id": record["id"], "tokens": list(record["text"].encode())}
"""


def wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def set_up(run):
    rows = ({"id": i, "lang": ("en", "fr")[i % 2], "text": "word " * i} for i in range(40))
    put("corpus/a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    put("prepare.py", PREPARE)
    for index, name in enumerate(["cat/a", "cat/b", "dog/c"]):
        put(f"clips/{name}.wav", wav(np.arange(index + 2)))
    write_h5("scans.h5", id=[1, 2], scan=noise(2, 4))
    put("labels.csv", "id,grade\n2,high\n1,low\n")
    put("speakers.csv", "name,age\nc,30\nb,20\na,10\n")
    put("sensors.csv", "station,level\n" + "".join(f"{'ab'[i % 2]},{i}\n" for i in range(400)))
    for index in range(5):
        save_image(f"x/{index}.png", noise(256, 448, 3, seed=index))
        save_image(f"y/{index}.png", noise(256, 448) % 2)
    run.names["load_model"] = lambda: lambda texts: np.float32([[len(text), 1] for text in texts])


def check(run):
    assert sw.open("tokens").splits == {"train": 18, "val": 2}
    assert column(sw.open("english"), "tokens")[1] == list(b"word word ")
    assert column(sw.open("embedded"), "embedding")[3] == [15, 1]
    assert len(sw.open("hours")) == 365 * 24
    assert column(sw.open("sounds"), "audio") == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]
    assert sw.open("sounds").schema["label"].classes == sw.open("raw").schema["label"].classes == ("cat", "dog")
    assert column(sw.open("scans"), "grade") == ["low", "high"]
    assert column(sw.open("speakers"), "age") == [10, 20, 30]
    assert sw.open("windows").splits == {"train": 2 * (160 - 29), "val": 2 * (40 - 29)}
    assert sw.open("tiles").splits == {"train": 8, "val": 2}
    assert np.count_nonzero(column(sw.open("packed"), "tokens_segment")) == 5 * sum(range(40))
    assert [len(sw.open(name)) for name in ("joined", "stretches", "cut")] == [2, 12, 20]
    assert column(sw.open("rows"), "tokens") == column(sw.open("packed"), "tokens")


SLOW = True
