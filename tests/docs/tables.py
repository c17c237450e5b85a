import gzip

import pandas as pd

import shardwright as sw
from support import noise, put, save_image

NEEDS = ["python_calamine"]


def set_up(run):
    save_image("photos/a.png", noise(4, 4, 3))
    put("trips-1.csv.gz", gzip.compress(b"fare,payment,photo\n7.5,cash,photos/a.png\n"))
    put("pets.csv", "name,age\na,3\n")
    pd.DataFrame(noise(3, 784)).add_prefix("pixel").assign(label=[1, 2, 3]).to_csv("digits.csv", index=False)
    pd.DataFrame({"n": [1, 2]}).to_excel("sales.xlsx", sheet_name="2024", index=False)
    put("titanic/train.csv", "age,survived\n22,no\n38,yes\n")
    put("titanic/test.csv", "age\n26\n")
    put("chats.jsonl", '{"messages": [{"role": "user", "content": "Hello"}]}\n')


def check(run):
    assert sw.open("digits").schema["image"].shape == (28, 28, 1)
    assert sw.open("pets").schema["name"].is_image
    assert sw.open("passengers").splits == {"train": 2, "test": 1}
    assert sw.open("chats")[0]["messages"] == [{"role": "user", "content": "Hello"}]
