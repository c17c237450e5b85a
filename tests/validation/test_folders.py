"""Folders of other people's shards: their side files, and the splits that their names tell of."""

import gzip
import json
import shlex
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import shardwright as sw
from helpers import cli, flip_bit, ids, image_bytes, noise, put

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


def follow(warning):
    steps = [line.strip() for line in warning.splitlines() if line.startswith("  ")]
    assert steps
    for step in steps:
        assert "their names tell of" not in cli(*shlex.split(step)[1:]).stderr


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


def test_the_object_detection_folder_is_adopted_and_the_advice_gives_its_splits(shared):
    shutil.copytree(shared / "detection/tfod", "tfod", copy_function=shutil.copyfile)
    said = cli("adopt", "tfod", "-o", "out").stderr
    assert "Skipped 1 side file: tfod/label_map.pbtxt." in said
    counts = {split: sw.validate(f"tfod/{split}.tfrecord").records for split in ("train", "val", "test")}
    assert sw.open("out").splits == {"train": sum(counts.values())}
    follow(said)
    assert sw.open("out").splits == counts
    assert sw.validate("out").ok


def test_the_advice_keeps_the_schema_and_every_file_whatever_its_name():
    for number, name in enumerate(["train-0", "extra", "x_validation-0", "x_validation-1", "test-0", "test-1"]):
        shard(f"it's here/{name}", number)
    put("it's here/test-notes.txt", "A glob would match this.")
    put("schema.json", '{"features": {"id": {"dtype": "int8"}}}')
    said = cli("adopt", "it's here", "-o", "out", "--schema", "schema.json").stderr
    assert "x_validation-*" in said
    follow(said)
    assert [ids("out", split) for split in ("train", "val", "test")] == [[1, 0], [2, 3], [4, 5]]
    assert sw.open("out").schema["id"].dtype == "int8"


def test_a_python_caller_is_advised_calls(capsys):
    shard("in/train.tfrecord", 0)
    shard("in/val.tfrecord", 1)
    schema = sw.Schema({"id": sw.Feature("int8")})
    assert len(sw.adopt("in", "out", schema=schema)) == 2
    for call in capsys.readouterr().err.splitlines()[1:]:
        exec(call.strip(), {"sw": sw, "schema": schema})
    assert (ids("out", "train"), ids("out", "val"), sw.open("out").schema["id"].dtype) == ([0], [1], "int8")


def test_the_advice_makes_a_new_dataset_rather_than_replace_another_split():
    cli("adopt", shard("earlier", 5), "-o", "out", "--split", "val")
    shard("in/train", 0)
    shard("in/val", 1)
    follow(cli("adopt", "in", "-o", "out", "--split", "train").stderr)
    assert (ids("out", "val"), ids("out-2", "train"), ids("out-2", "val")) == ([5], [0], [1])


@pytest.mark.parametrize(
    ("names", "flags"),
    [(["train-0", "train-1"], []), (["values", "contest"], []), (["train", "val"], ["--split", "all"])],
)
def test_there_is_no_warning_without_a_doubt(names, flags):
    for number, name in enumerate(names):
        shard(f"in/{name}", number)
    assert cli("adopt", "in", "-o", "out", *flags).stderr == ""
