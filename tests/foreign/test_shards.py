"""Folders of other people's shards: their side files, and the splits that their names tell of."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import shardwright as sw
from support import asked, cli, flip_bit, ids, image_bytes, noise, put

LABEL_MAP = "item {\n  id: 1\n  name: 'cat'\n}\n"


def shard(path, number=0):
    """Write a shard that holds {"id": number}."""
    example = tf.train.Example()
    example.features.feature["id"].int64_list.value.append(number)
    Path(path).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(example.SerializeToString())
    return path


def commands(*paths):
    return [["adopt", *paths, "-o", "out"], ["inspect", *paths], ["validate", *paths]]


def test_side_files_are_skipped_and_named_by_every_command():
    shard("in/data")
    side_files = {
        "label_map.pbtxt": LABEL_MAP,
        "labels.csv.gz": gzip.compress(b"id,name\n1,cat\n"),
        "make_tfrecord.py": "x = 1  # These first bytes are a header of zlib.\n" * 9,
        "notes.txt": "hello",
        "sample.png": image_bytes(noise(4, 4, 3)),
        "version": "3\n",
    }
    for name, content in side_files.items():
        put(f"in/{name}", content)
    note = f"Skipped 6 side files: {', '.join(f'in/{name}' for name in side_files)}.\n"
    for command in [*commands("in"), ["inspect", "in", "--html", "page.html"]]:
        assert cli(*command).stderr == note
    assert ids() == [0]
    assert json.loads(cli("validate", "in", "--json", "--strict").stdout)["shards"] == 1


@pytest.mark.parametrize("name", ["b.tfrecord", "b.record.gz", "b-00001-of-00002", "part-11"])
def test_a_file_whose_name_says_shard_is_never_skipped(name):
    shard("in/part-0")
    put(f"in/{name}", LABEL_MAP)
    for command in commands("in"):
        assert f"in/{name}, record 0" in cli(*command, status=1).output


def test_a_side_file_that_is_named_or_alone_is_an_error():
    shard("in/a")
    put("in/map.pbtxt", LABEL_MAP)
    put("alone/map.pbtxt", LABEL_MAP)
    for command in commands("in", "in/map.pbtxt") + commands("in/*") + commands("alone"):
        assert "map.pbtxt" in cli(*command, status=1).output


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_shard_that_is_damaged_at_its_start_is_no_side_file(is_packed):
    shard("in/first")
    shard("in/second")
    if is_packed:
        put("in/second", gzip.compress(Path("in/second").read_bytes()))
    flip_bit("in/second", 2)
    assert [problem.code for problem in sw.validate("in").errors] == ["corrupt_shard"]


def splits(out="out"):
    return {split: ids(out, split) for split in sw.open(out).splits}


def named(*names):
    for number, name in enumerate(names):
        shard(f"it's here/{name}", number)
    return "it's here"


def test_the_object_detection_folder_is_adopted_with_its_splits(shared):
    shutil.copytree(shared / "detection/tfod", "tfod", copy_function=shutil.copyfile)
    assert "Skipped 1 side file: tfod/label_map.pbtxt." in cli("adopt", "tfod", "-o", "out").stderr
    counts = {split: sw.validate(f"tfod/{split}.tfrecord").records for split in ("train", "val", "test")}
    assert sw.open("out").splits == counts
    assert sw.validate("out").ok


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (
            ["train-0", "x_validation-0", "x_validation-1", "test"],
            {},
            {"train": [0], "validation": [1, 2], "test": [3]},
        ),
        (["test-0", "test-1"], {}, {"test": [0, 1]}),
        (["test-0", "test-1"], {"split": "val"}, {"val": [0, 1]}),
        (["contest", "values"], {}, {"train": [0, 1]}),
        (["train", "val"], {"split": "val"}, {"val": [1]}),
        (["train", "val"], {"split": "all"}, {"all": [0, 1]}),
        (["train", "val"], {"own_splits": False}, {"train": [0, 1]}),
    ],
)
def test_shards_go_into_the_splits_that_their_names_tell(names, options, expected):
    sw.adopt(named(*names), "out", **options)
    assert splits() == expected


def test_folders_name_splits_too():
    sw.adopt([shard("train/0", 0), shard("test/0", 1)], "out")
    assert splits() == {"train": [0], "test": [1]}


@pytest.mark.parametrize(
    ("names", "flags", "readings"),
    [
        (["data", "test"], [], [{"train": [0], "test": [1]}, {"train": [0, 1]}]),
        (["test", "train"], ["--split", "val"], [{"train": [1], "test": [0]}, {"val": [1, 0]}]),
    ],
)
def test_unclear_splits_are_asked_about_only_where_something_is_written(names, flags, readings):
    for command, reading in zip(asked("adopt", named(*names), "-o", "out", *flags).values(), readings, strict=True):
        cli(*command)
        assert {split: sorted(own) for split, own in splits().items()} == {s: sorted(own) for s, own in reading.items()}
        shutil.rmtree("out")
    assert sw.validate("it's here").records == 2


def test_a_new_split_is_added_with_the_schema_on_record_and_none_is_replaced_unasked():
    sw.adopt(shard("val", 5), "out", schema={"id": sw.Feature("int8")})
    sw.adopt(shard("test", 6), "out")
    with pytest.raises(sw.UsageError, match="already holds val"):
        sw.adopt(named("train", "val"), "out")
    assert (splits(), sw.open("out").schema["id"].dtype) == ({"val": [5], "test": [6]}, "int8")
