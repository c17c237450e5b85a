import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import cli, convert, flip_bit, noise, numbered, put, save_image, tree, write_h5

FIRST = "train-g1-00000.tfrecord"


def remove_shards(out="out"):
    for path in Path(out).glob("*.tfrecord*"):
        path.unlink()


def follow_validate(*flags):
    advice = re.search(r"`shardwright (repair .*)`", cli("validate", "out", *flags, status=1).stdout)
    return cli(*shlex.split(advice[1])).stdout


def test_every_shard_comes_back_after_a_shuffle_splits_rejects_deletes_and_an_append():
    for name, start in (("a.h5", 0), ("b.h5", 40)):
        numbers = np.arange(start, start + 40)
        write_h5(name, id=numbers, x=np.where(numbers % 40 // 14 == 1, 300, 1), label=numbers % 2, big=noise(40, 3000))
    options = {"shuffle": True, "compression": "gzip", "splits": "train=0.7,val=0.3", "stratify": "label", "seed": 3}
    options |= {"shards": 3, "cast": {"x": "uint8"}, "skip_bad": 14}
    convert(sw.HDF5("a.h5"), **options)
    sw.delete("out", {"id": [0, 5, 39]})
    convert(sw.HDF5("b.h5"), append=True, **options)
    sw.delete("out", {"id": [*range(1, 13), 30, 41]}, missing_ok=True)
    assert sw.validate("out", against_source=True).ok
    whole = tree("out")
    remove_shards()
    sw.repair("out")
    assert tree("out") == whole


def test_only_what_is_damaged_is_touched_and_validate_names_the_command():
    convert(sw.HDF5(write_h5("a.h5", id=[0, 1, 300, 300, 4, 5, 6, 7])), shards=4, cast={"id": "uint8"}, skip_bad=2)
    whole, inode = tree("out"), os.stat("out/train-g1-00003.tfrecord").st_ino
    assert "Nothing to repair" in cli("repair", "out").stdout
    assert "repair" not in cli("validate", "out").stdout
    flip_bit(f"out/{FIRST}", 20)
    shutil.copy("out/train-g1-00002.tfrecord", "out/train-g1-00001.tfrecord")
    flip_bit("out/index/train-g1-00003.idx", 8)
    assert len(follow_validate().splitlines()) == 4
    assert (tree("out"), os.stat("out/train-g1-00003.tfrecord").st_ino) == (whole, inode)


def test_an_index_needs_no_source():
    numbered(4, "theirs", shards=2, compression="gzip")
    sw.adopt("theirs/train-*", "out")
    whole = tree("out")
    shutil.rmtree("out/index")
    follow_validate()
    assert tree("out") == whole
    flip_bit("theirs/train-g1-00000.tfrecord.gz", 20)
    assert "were adopted" in cli("repair", "out", status=1).stderr


def sources():
    for index in range(4):
        for folder in ("old/photos/cat", "old/photos/dog", "old/a", "old/b"):
            save_image(f"{folder}/{index}.png", noise(4, 4, 3, seed=index))
    for day in (1, 2):
        put(f"old/{day}/rows.csv", f"n,s\n{day},a\n7,b\n")
    numbered(4, "old/data")
    return {
        "folder": [sw.ImageFolder("old/photos")],
        "pairs": [sw.ImagePairs({"a": "old/a", "b": "old/b"})],
        "glob": [sw.Table("old/*/rows.csv")],
        "appends": [sw.Table(f"old/{day}/rows.csv") for day in (1, 2)],
        "split": [sw.Stored("old/data:train")],
        "file": [sw.HDF5(write_h5("old/a.h5", id=np.arange(4)))],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "moved"),
    [("pairs", ""), ("glob", ""), ("appends", ""), ("folder", "/photos"), ("split", "/data"), ("file", "/a.h5")],
)
def test_a_source_that_has_moved(kind, moved):
    for source in sources()[kind]:
        convert(source, append=True, shards=2)
    whole = tree("out")
    os.rename(f"old{moved}", "new")
    remove_shards()
    assert "--source PATH" in cli("repair", "out", status=1).stderr
    follow_validate("--source", "new")
    assert tree("out") == whole
    assert sw.validate("out", source="new").ok
    assert not sw.validate("out", against_source=True).ok


def test_a_place_that_holds_no_source_is_not_passed_over():
    for name in ("a.h5", "b.h5"):
        convert(sw.HDF5(write_h5(name, id=np.arange(2))), append=True, again=True)
    write_h5("c.h5", id=[7, 8])
    for command in ("validate", "repair"):
        assert "none of this dataset's sources" in cli(command, "out", "--source", "c.h5", status=2).stderr
        assert "nothing at" in cli(command, "out", "--source", "d.h5", status=2).stderr


@pytest.mark.parametrize(
    ("values", "words"),
    [([0, 1, 2, 9], "other bytes"), ([0, 1, 2], "has 3 records, and had 4"), ([0, 1, 2, 300], "a.h5, record 3")],
)
def test_a_changed_source_is_said_and_nothing_is_replaced(values, words):
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(4))), shards=2, cast={"id": "uint8"})
    write_h5("a.h5", id=values)
    remove_shards()
    before = tree("out")
    assert words in cli("repair", "out", status=1).stderr
    assert tree("out") == before


@pytest.mark.parametrize("has_steps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_source_that_is_code_must_be_passed_again(has_steps):
    source = sw.Records([{"id": index} for index in range(4)])
    if has_steps:
        source = sw.HDF5(write_h5("a.h5", id=np.arange(4))).map(lambda record: {"id": record["id"] * 2})
    convert(source, shuffle=True, workers=1)
    sw.delete("out", {"id": 2})
    whole = tree("out")
    remove_shards()
    assert "source=source" in sw.validate("out").advice
    with pytest.raises(sw.DataError, match="never runs code" if has_steps else "came from Python"):
        sw.repair("out")
    sw.repair("out", source=source, workers=1)
    assert tree("out") == whole


def test_a_manifest_cannot_make_it_write_outside_the_dataset():
    numbered(2)
    put("out/manifest.json", Path("out/manifest.json").read_text().replace("index/train-g1-00000.idx", "../mine.txt"))
    put("mine.txt", "mine")
    with pytest.raises(sw.DataError, match="no file that shardwright"):
        sw.repair("out")
    assert Path("mine.txt").read_text() == "mine"
