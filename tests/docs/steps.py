import json

import numpy as np

import shardwright as sw
from helpers import column, put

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
    run.names["load_model"] = lambda: lambda texts: np.float32([[len(text), 1] for text in texts])


def check(run):
    assert sw.open("tokens").splits == {"train": 18, "val": 2}
    assert column(sw.open("english"), "tokens")[1] == list(b"word word ")
    assert column(sw.open("embedded"), "embedding")[3] == [15, 1]
    assert len(sw.open("hours")) == 365 * 24
