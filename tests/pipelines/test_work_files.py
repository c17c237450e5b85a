"""What a job finds in a dataset's folder: links, a killed job's damaged files, and what earlier commits left."""

import json
import shutil
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.pipelines.workspace import Workspace
from support import cli, ids, numbered, put, tree

OPTIONS = {"start": 10, "overwrite": True, "shuffle": True, "workers": 1}


@pytest.fixture
def stopped(monkeypatch):
    """`stopped` is an overwrite that ended just before its manifest, and `whole` one that did not."""

    def interrupt(*arguments):
        raise KeyboardInterrupt

    for out in ("stopped", "whole"):
        numbered(3, out)
    numbered(4, "whole", **OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "_replace_manifest", interrupt)
        with pytest.raises(KeyboardInterrupt):
            numbered(4, "stopped", **OPTIONS)


def test_a_damaged_journal_stops_the_job_and_its_advice_works(stopped):
    path = Path("stopped/.work/commit.json")
    text = path.read_text()
    journal = json.loads(text)
    wrong = [1, "x", [1], [[]], {"x": 1}, {"request": 1, "stamp": []}, dict.fromkeys(journal["moves"], "../..")]
    damaged = [json.dumps({**journal, key: value}) for key in journal for value in wrong]
    for content in ["", text[:40], "null", "[]", "[" * 100_000, b"\xff\0", *damaged]:
        put(path, content)
        before = tree("stopped")
        with pytest.raises(sw.DataError, match=r"commit\.json is damaged.*Move it away"):
            numbered(4, "stopped", **OPTIONS)
        assert tree("stopped") == before
    assert ids("stopped") == [0, 1, 2]
    path.unlink()
    with pytest.raises(sw.UsageError, match=r"index/train-g2-00000\.idx, train-g2-00000\.tfrecord\. Move them away"):
        numbered(4, "stopped", **OPTIONS)
    for name in ("index/train-g2-00000.idx", "train-g2-00000.tfrecord"):
        Path("stopped", name).unlink()
    numbered(4, "stopped", **OPTIONS)
    assert tree("stopped") == tree("whole")


@pytest.mark.slow
def test_any_other_work_file_may_be_empty_cut_or_of_another_kind(stopped):
    files = {name: data for name, data in tree("stopped").items() if name.startswith(".work/job-")}
    files |= {name: data for name, data in tree("stopped").items() if "-g2-" in name} | {".work/lock": b"text"}
    assert len(files) > 5
    for name, data in files.items():
        for content in (b"", data[: len(data) // 2], b"{}"):
            shutil.copytree("stopped", "out")
            put(f"out/{name}", content)
            numbered(4, **OPTIONS)
            assert tree("out") == tree("whole"), name
            shutil.rmtree("out")


@pytest.mark.parametrize(
    "name", [".work", "index", "rejects", "versions", "dali", ".work/steps", f".work/job-{'0' * 24}", ".work/lock"]
)
def test_no_job_goes_through_a_link_in_the_folder(name):
    numbered(3)
    numbered(3, "theirs/index")
    shutil.copytree("out/index", "theirs", dirs_exist_ok=True)
    put("theirs/steps/a.partial", "theirs")
    shutil.rmtree(f"out/{name}", ignore_errors=True)
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).symlink_to(Path("theirs").absolute())
    before = tree(".")
    for command in (
        ["delete", "out", "--where", "id=1"],
        ["repair", "out"],
        ["convert", "dataset", "theirs/index", "-o", "out", "--overwrite"],
        *([["export", "dali", "out"]] if name == "dali" else []),
        *([["export", "parquet", "theirs/index", "-o", "out"]] if name.startswith(".work") else []),
    ):
        assert f"out/{name} is a link to" in cli(*command, status=1).stderr
    assert tree(".") == before


def test_a_shard_s_name_never_comes_back():
    changes = [
        lambda: numbered(4, shards=2),
        lambda: sw.delete("out", {"id": [2, 3]}),
        lambda: numbered(2, start=10, append=True),
        lambda: numbered(2, start=20, split="val"),
        lambda: sw.delete("out", {"id": [10, 11, 20, 21]}),
        lambda: numbered(2, start=30, append=True),
        lambda: numbered(2, start=40, split="val"),
        lambda: numbered(2, start=50, split="val", overwrite=True),
        lambda: numbered(2, start=60, overwrite=True),
    ]
    contents = {}
    for change in changes:
        change()
        for name, data in tree("out").items():
            assert name == "manifest.json" or contents.setdefault(name, data) == data, name


def test_a_commit_removes_the_metadata_with_which_tfds_would_miss_the_new_records():
    numbered(2)
    cli("export", "tfds", "out")
    numbered(2, start=2, append=True)
    assert [path.name for path in Path("out").glob("*.json")] == ["manifest.json"]
    theirs = put("out/dataset_info.json", '{"name": "mine", "citation": "", "splits": []}')
    numbered(2, start=4, append=True)
    assert Path(theirs).exists()


def test_dali_s_indexes_replace_no_others_and_their_paths_are_printed_as_text():
    name = "a\x1b[2J\nb"
    numbered(2, name)
    numbered(3, "other")
    for _ in range(2):
        said = cli("export", "dali", name, "-o", "both").stdout
        assert said == "a\\x1b[2J\\nb/train-g1-00000.tfrecord\tboth/train-g1-00000.idx\n"
    before = tree(".")
    for folder in ("both", "other/index"):
        assert "would be lost" in cli("export", "dali", "other", "-o", folder, status=2).stderr
    assert tree(".") == before
