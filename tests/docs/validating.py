from pathlib import Path

import shardwright as sw
from helpers import convert, numbered, put


def trips(count):
    return "fare,payment\n" + "".join(f"{i / 2},{('cash', 'card')[i % 2]}\n" for i in range(count))


def set_up(run):
    convert(sw.Table(put("trips.csv", trips(20))), "trips")
    put("new.csv", trips(6))
    for name, start, count in (("train", 0, 10), ("eval", 10, 4)):
        numbered(count, name, start)
        put(f"theirs/{name}-00000", Path(name, "train-g1-00000.tfrecord").read_bytes())
    put("raw.json", '{"features": {"id": {"dtype": "int32"}}}')


def check(run):
    assert sw.open("new").schema["fare"].dtype == sw.open("trips").schema["fare"].dtype
    assert sw.open("mine").splits == {"train": 10, "val": 4}
