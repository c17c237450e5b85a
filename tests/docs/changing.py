from pathlib import Path

import shardwright as sw
from support import convert, noise, put, save_image


def set_up(run):
    for day, start in (("monday", 0), ("tuesday", 20)):
        records = [
            {"id": i, "key": f"{i}.png", "image": noise(8, 8, 3, seed=i), "label": "ab"[i % 2], "city": "xyz"[i % 3]}
            for i in range(start, start + 20)
        ]
        schema = sw.Schema({"label": sw.Feature("int64", classes=["a", "b"])}, partial=True)
        convert(sw.Records(records, images=["image"]), day, schema=schema, splits="train=0.75,test=0.25")
    put("requests.txt", "21.png\n22.png\n")
    for number in range(6):
        save_image(Path("photos", "ab"[number % 2], f"{number}.png"), noise(8, 8, 3, seed=number))


def check(run):
    assert [len(sw.open("days", version=number)) for number in (1, 2)] == [15, 30]
    assert sw.open("week").splits == {"test": 10, "train": 24, "val": 6}
    assert list(sw.open("few").schema) == ["picture", "label"]
    assert [sum(sw.open(day).splits.values()) for day in ("monday", "tuesday")] == [18, 18]
