"""sw.Files stores files, or lists them for a function to read."""

import os
from pathlib import Path

import pytest

import shardwright as sw
from shardwright import limits
from support import cli, column, convert, put, stored


def make(*names):
    for name in names:
        put(f"in/{name}", os.fsencode(name))


def labels(data):
    return [None if label is None else data.schema["label"].classes[label] for label in column(data, "label")]


@pytest.mark.parametrize("given", ["in", "in/**/*.wav", ["in/dog", "in/cat/*.wav", "in/cat/2.wav"]])
def test_each_file_comes_once_in_natural_order_with_its_class(given):
    make("cat/10.wav", "cat/2.wav", "dog/1.wav", "dog/.hidden.wav")
    data = stored(sw.Files(given))
    assert column(data, "key") == ["cat/2.wav", "cat/10.wav", "dog/1.wav"]
    assert [Path(path).read_text() for path in column(data, "path")] == column(data, "key")
    assert column(data, "data") == [b"cat/2.wav", b"cat/10.wav", b"dog/1.wav"]
    assert labels(data) == ["cat", "cat", "dog"]


def test_a_function_gets_no_bytes_but_a_filter_keeps_them():
    make("a.x")
    assert list(convert(sw.Files("in").map(dict)).schema) == ["path", "key"]
    assert column(stored(sw.Files("in").filter(bool), "kept"), "data") == [b"a.x"]


def test_a_file_over_the_limit_is_refused_unread():
    make("a.x")
    os.truncate("in/a.x", limits.RECORD_BYTES + 1)
    with pytest.raises(sw.DataError, match=r"a\.x: the file is over the limit"):
        convert(sw.Files("in"))


@pytest.mark.parametrize("pattern", ["{name}/{split}/1.x", "{name}/{split}_1.x"])
def test_splits_inside_the_classes_are_kept(pattern):
    make(*(pattern.format(name=name, split=split) for name in ("cat", "dog") for split in ("train", "test")))
    convert(sw.Files("in"))
    assert labels(sw.open("out", "test")) == ["cat", "dog"]


def test_equal_files_stay_in_one_split():
    for index in range(40):
        put(f"in/{index}.x", f"{index // 2:02d}")
    convert(sw.Files("in"), splits="train=0.5,val=0.5")
    assert len(set(column(sw.open("out", "val"), "data"))) == 10


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.x", "b.x"], None),
        (["cat/a.x"], ["cat"]),
        (["all/cat/a.x", "all/dog/deep/b.x"], ["cat", "dog"]),
        (["cat/a.x", "stray.x"], ["cat", None]),
    ],
)
def test_the_label_is_the_top_folder_that_is_no_wrapper(names, expected):
    make(*names)
    data = stored(sw.Files("in"))
    assert (labels(data) if "label" in data.schema else None) == expected


def test_split_folders_become_splits_and_an_append_matches_classes_by_name():
    make("set/train/cat/a.x", "set/train/dog/b.x", "set/test/dog/c.x")
    assert convert(sw.Files("in")).splits == {"train": 2, "test": 1}
    put("more/dog/d.x", "")
    convert(sw.Files("more"), split="test", append=True)
    assert labels(sw.open("out", "test")) == ["dog", "dog"]


def test_a_path_stays_as_the_disk_spells_it_and_one_that_is_no_text_is_bad():
    make("e\u0301.x", os.fsdecode(b"\xff.x"))
    with pytest.raises(sw.DataError, match="not UTF-8"):
        convert(sw.Files("in"))
    (record,) = stored(sw.Files("in"), skip_bad=1)
    assert record["key"] == "\xe9.x"
    assert Path(record["path"]).is_file()


def test_the_command_reads_each_file_and_names_the_one_that_fails():
    put("in/a.txt", "1")
    put("in/b.txt", "one")
    put("read.py", "def number(record):\n    return {'n': int(open(record['path']).read())}\n")
    command = ["convert", "files", "in/*.txt", "--map", "read.py:number", "-o", "out"]
    assert "in/b.txt: " in cli(*command, status=1).stderr
    cli(*command, "--skip-bad", 1)
    assert column(sw.open("out"), "n") == [1]
    assert "matches no file" in cli("convert", "files", "in/*.wav", "-o", "none", status=2).stderr
