"""`repair` and `validate --against-source` follow what a write decided, and not the defaults of the day.

release_0_1/ has datasets as that release wrote them, and their sources. Never write them again.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.pipelines.splits import splitter
from support import cli, column, convert, manifest, put, tree

EARLIER = Path(__file__).with_name("release_0_1")
SHARES = "train=0.5,val=0.5"


def earlier(name):
    shutil.copytree(EARLIER / "sources", "sources")
    shutil.copytree(EARLIER / "datasets" / name, "out")


def assert_comes_back(source=None):
    before = tree("out")
    for path in Path("out").glob("*.tfrecord"):
        path.unlink()
    sw.repair("out", source, workers=1, quiet=True)
    assert tree("out") == before


def source_problems(**options):
    report = sw.validate("out", workers=1, quiet=True, **options)
    return [(problem.code, problem.severity) for problem in report.problems if problem.code.startswith("source")]


@pytest.mark.parametrize("name", sorted(path.name for path in (EARLIER / "datasets").iterdir()))
def test_an_earlier_write_is_read_and_split_as_it_was(name):
    earlier(name)
    assert source_problems(source="sources") == []
    assert_comes_back("sources")


@pytest.mark.parametrize("row", ["", "r1,Cat,100\n"])
def test_a_difference_is_no_damage_where_an_earlier_write_may_have_read_otherwise(row):
    earlier("totals")
    put("sources/totals.csv", Path("sources/totals.csv").read_text().replace("r1,Cat,1\n", row))
    put("sources/totals.csv", Path("sources/totals.csv").read_text().replace(",36", ",135" if row else ",35"))
    assert source_problems(source="sources") == [("source_unrecorded", "warning")]
    Path("out/train-g1-00000.tfrecord").unlink()
    before = tree("out")
    assert "did not record how it read" in cli("repair", "out", "--source", "sources", status=1).stderr
    assert tree("out") == before


@pytest.mark.parametrize(("old", "new", "code"), [("3,0.75", "3,9", "source_value"), ("3,0.75\n", "", "source_count")])
def test_a_change_of_a_plain_source_is_still_an_error(old, new, code):
    earlier("pooled_whole")
    put("sources/train.csv", Path("sources/train.csv").read_text().replace(old, new))
    assert source_problems(source="sources") == [(code, "error")]


def test_an_append_to_an_earlier_write_keeps_each_group_where_it_is():
    earlier("groups")
    before = {split: set(column(sw.open("out", split), "patient_id")) for split in ("train", "val")}
    convert(sw.Table(put("b.csv", re.sub(r"(?m)^\d+", "99", Path("sources/visits.csv").read_text()))), append=True)
    assert {split: set(column(sw.open("out", split), "patient_id")) for split in before} == before
    assert sum(sw.open("out").splits.values()) == 40


def test_the_records_of_an_earlier_write_are_not_appended_twice():
    earlier("ids")
    assert convert(sw.Table("sources/visits.csv"), append=True, split_by="none").records == 0


def test_a_resplit_of_an_earlier_write_keeps_tiles_together():
    earlier("tiles")
    convert(sw.Stored("out"), "again", splits=SHARES)
    train, val = (set(column(sw.open("again", split), "key")) for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (3, 3, set())


def test_a_resplit_of_an_earlier_write_keeps_windows_apart():
    earlier("ordered_windows")
    convert(sw.Stored("out"), "again", splits=SHARES, own_splits=False)
    train, val = ({n for window in column(sw.open("again", split), "n") for n in window} for split in ("train", "val"))
    assert train and val and not train & val


@pytest.mark.parametrize("was_taken", [True, False])
def test_a_replay_does_not_weigh_the_evidence_again(was_taken, monkeypatch):
    path = put("a.csv", "n,split\n1,train\n2,test\n3,train\n")
    with monkeypatch.context() as patch:
        patch.setattr(splitter, "holds_splits", lambda *_: was_taken)
        assert len(convert(sw.Table(path)).splits) == 1 + was_taken
    monkeypatch.setattr(splitter, "holds_splits", lambda *_: not was_taken)
    assert source_problems(against_source=True) == []
    assert_comes_back()


def test_the_options_that_a_source_decided_are_passed_to_it():
    source = sw.Table(put("a.csv", "n,x\n1,2\n3,4\n5,6\n"), skip_last=1)
    convert(source)
    document = manifest()
    (write,) = document["writes"]
    write["options"]["decided"]["options"] = {"skip_last": write["source"].pop("skip_last")}
    put("out/manifest.json", json.dumps(document))
    assert source_problems(against_source=True) == source_problems(against_source=sw.Table("a.csv")) == []


@pytest.mark.parametrize("decided", [[], {"case": "__class__"}, {"bounds": ["a"]}, {"overlap": "3"}])
def test_damaged_decisions_are_refused(decided):
    convert(sw.Table(put("a.csv", "n\n1\n")))
    document = manifest()
    document["writes"][0]["options"]["decided"] = decided
    put("out/manifest.json", json.dumps(document))
    assert "The manifest is damaged" in str(sw.validate("out", against_source=True, quiet=True))


def test_several_writes_take_a_source_each():
    def doubled(record):
        return {"n": record["n"] * 2}

    plain, first = sw.Table(put("a.csv", "n\n1\n")), sw.Table(put("b.csv", "n\n2\n")).map(doubled)
    second, third = sw.Records([{"n": 7}]), sw.Records([{"n": 8}])
    for source in (plain, first, second, third):
        convert(source, append=True, workers=1)
    assert source_problems(against_source=[second, first, third]) == []
    assert source_problems(against_source=[plain, first, third, second]) == [("source_value", "error")]
    assert source_problems(against_source=[first]) == [("source", "error")] * 2
    assert_comes_back([third, second, first])
    with pytest.raises(sw.UsageError, match="has 4 writes"):
        sw.validate("out", against_source=[first] * 5, quiet=True)
