"""Damage to what a killed job has left in `.work`."""

import json
import shutil
from pathlib import Path

import pytest

import shardwright as sw
from helpers import ids, numbered, put, tree
from shardwright.pipelines.workspace import Workspace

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
