import json

import shardwright as sw
from support import image_bytes, noise, put
from support.foreign import example, shard


def set_up(run):
    shard("theirs/train-00000", [example({"id": [i]}) for i in range(10)])
    shard("theirs/eval-00000", [example({"id": [i]}) for i in range(10, 14)])
    put("raw.json", '{"features": {"id": {"dtype": "int32"}}}')
    steps = {"times": [[1], [5]], "words": [[b"a", b"b"], [b"c"]]}
    shard("clicks.tfrecord", [example({"user": [7]}, steps)])
    sides = {"xmin": 0.0, "ymin": 0.0, "xmax": 0.5, "ymax": 1.0}
    lists = {f"image/object/bbox/{side}": [share] for side, share in sides.items()}
    lists |= {"image/encoded": [image_bytes(noise(4, 8, 3))], "image/object/class/label": [1]}
    shard("objects/train.record", [example(lists)])
    put("objects/label_map.pbtxt", "item { id: 1 name: 'cat' }")
    folder = "tensorflow_datasets/pets/1.0.0"
    shard(f"{folder}/pets-test.tfrecord-00000-of-00001", [example({"label": [1]})])
    put(f"{folder}/dataset_info.json", json.dumps({"name": "pets", "splits": [{"name": "test", "shardLengths": [1]}]}))


def check(run):
    assert sw.open("mine").splits == {"train": 10, "val": 4}
    assert run.names["record"]["words"].tolist() == [["a", "b"], ["c", ""]]
    assert sw.open("detection")[0]["objects/box"].tolist() == [[0, 0, 4, 4]]
    assert sw.open("pets").splits == {"test": 1}
