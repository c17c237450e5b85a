import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import cli, column, convert, from_dicts, ids, manifest, numbered, put, tree

LABEL = sw.Schema({"label": sw.Feature("int64", classes=["cat", "dog"])}, partial=True)


def grow():
    """Version 1 has the ids 0 to 2, version 2 appends 3 and 4, and version 3 adds the split val."""
    numbered(3)
    numbered(2, start=3, append=True)
    numbered(2, start=10, split="val")


def contents(version=None, out="out"):
    splits = sw.open(out, version=version).splits
    return {split: column(sw.open(out, split, version=version), "id") for split in splits}


def log(out="out"):
    return [
        (entry["number"], entry["change"], entry["ended_by"]) for entry in json.loads(cli("log", out, "--json").stdout)
    ]


def test_a_version_has_the_records_statistics_sizes_and_classes_of_its_day():
    first = from_dicts([{"x": 1.0, "tokens": np.arange(n), "label": "cat"} for n in (1, 2)], schema=LABEL)
    from_dicts([{"x": 10.0, "tokens": np.arange(5), "label": "emu"}], append=True, new_classes=True)
    old, new = sw.open("out", version=1), sw.open("out")
    assert (first.version, old.version, new.version) == (1, 1, 2)
    assert (len(old), old.schema, old.statistics) == (2, first.schema, first.statistics)
    assert [data.statistics["x"]["mean"] for data in (old, new)] == [1, 4]
    assert [data.schema["tokens"].max_shape for data in (old, new)] == [(2,), (5,)]
    assert [data.schema["label"].classes[-1] for data in (old, new)] == ["dog", "emu"]


def test_a_kept_version_costs_one_manifest_and_shuts_out_older_releases():
    numbered(3)
    before = tree("out")
    assert (manifest()["format_version"], "log" in manifest()) == (1, False)
    numbered(2, start=3, append=True)
    added = {"train-g1-00001.tfrecord", "index/train-g1-00001.idx", "versions/00001.json"}
    assert (tree("out").keys() - before.keys(), manifest()["format_version"]) == (added, 4)
    numbered(1, overwrite=True)
    assert (manifest()["format_version"], os.path.exists("out/versions")) == (1, False)


def test_log_lists_every_commit():
    grow()
    numbered(1, start=20, split="val", overwrite=True)
    assert cli("log", "out").stdout.splitlines() == [
        "version  change     records",
        "1        create     train 3",
        "2        append     train 5",
        "3        add split  (ended by version 4)",
        "4        replace    train 5, val 1",
    ]


def test_an_ended_version_says_why_and_its_number_never_comes_back():
    grow()
    sw.delete("out", {"id": 4}, quiet=True)
    assert contents(1) == {"train": [0, 1, 2]}
    with pytest.raises(sw.DataError, match=r"Version 3 of out has ended: version 4 deleted records.* are 4, 1\."):
        sw.open("out", version=3)
    numbered(1, overwrite=True)
    with pytest.raises(sw.DataError, match=r"version 5 overwrote the dataset\. Only 5 can be read"):
        sw.open("out", version=1)
    assert sorted(tree("out")) == ["index/train-g5-00000.idx", "manifest.json", "train-g5-00000.tfrecord"]
    assert [ended_by for *_, ended_by in log()] == [5, 4, 4, 5, None]


@pytest.mark.parametrize(
    ("version", "error"), [(4, "has no version 4"), (0, "no version 0"), ("1", "whole"), (True, "whole")]
)
def test_a_version_that_never_was_is_a_usage_error(version, error):
    grow()
    with pytest.raises(sw.UsageError, match=error):
        sw.open("out", version=version)


def test_a_commit_by_an_older_release_takes_no_number_again():
    """Such a release drops the log, and raises the generation or the write's id."""
    grow()
    numbered(1, overwrite=True)
    stored = manifest()
    del stored["log"]
    put("out/manifest.json", json.dumps(stored | {"generation": stored["generation"] + 1}))
    assert sw.open("out").version == 5
    with pytest.raises(sw.DataError, match="a release that keeps no versions changed it"):
        sw.open("out", version=4)


def everything():
    return b"".join(name.encode() + data for name, data in tree("out").items())


def test_nothing_of_a_deleted_record_stays_in_any_manifest():
    def write(name, rows, **options):
        convert(sw.Table(put(name, f"who,pay,label\n{rows}"), label="label"), **options)

    write("a.csv", "ann,1,cat\nbob,2,dog\n")
    write("b.csv", "zelda,987654321,unicorn\ncy,3,cat\n", append=True, new_classes=True)
    write("c.csv", "di,4,dog\n", append=True)
    assert all(trace in Path("out/versions/00002.json").read_bytes() for trace in (b"987654321", b"unicorn"))
    sw.delete("out", {"who": "zelda"}, quiet=True)
    assert [trace for trace in (b"zelda", b"987654321", b"unicorn") if trace in everything()] == []
    assert column(sw.open("out", version=1), "who") == ["ann", "bob"]


def test_a_version_without_the_record_ends_if_it_has_the_name_of_its_class():
    from_dicts([{"id": 0, "label": "cat"}], schema=LABEL)
    from_dicts([{"id": 1, "label": "dog"}], append=True)
    sw.delete("out", {"id": 1}, quiet=True)
    assert b"dog" not in everything()


def test_a_version_without_the_record_ends_if_it_has_a_path_that_is_named_after_it():
    convert(sw.Table([put("ann.csv", "who,n\nann,1\n"), put("zelda.csv", "who,n\nan_aunt,2\n")]))
    convert(sw.Table(put("more.csv", "who,n\nzelda,3\n")), append=True)
    sw.delete("out", {"who": "zelda"}, quiet=True)
    assert b"zelda" not in everything()


def test_the_log_forgets_a_split_that_was_named_after_a_deleted_record():
    numbered(2)
    numbered(1, start=7, split="zelda")
    sw.delete("out", {"id": 7}, quiet=True)
    assert b"zelda" not in everything()
    assert contents(1) == {"train": [0, 1]}


def test_a_manifest_that_a_copy_has_left_is_reported_and_stops_a_delete():
    grow()
    shutil.copytree("out", "copy")
    assert contents(2, "copy") == contents(2)
    sw.delete("out", {"id": 0}, quiet=True)
    for shard in Path("copy").glob("train-*"):
        shard.unlink()
    shutil.copytree("out", "copy", dirs_exist_ok=True)
    assert "versions/00001.json belongs to no version" in str(sw.validate("copy", quiet=True))
    with pytest.raises(sw.DataError, match=r"also holds versions/00001\.json"):
        sw.delete("copy", {"id": 1}, quiet=True)


@pytest.mark.parametrize(
    ("harm", "error"),
    [
        (os.remove, "is missing"),
        (lambda path: put(path, "{"), "is damaged"),
        (lambda path: shutil.copy("other/manifest.json", path), "is not version 1 of this dataset"),
    ],
)
def test_a_lost_manifest_costs_only_its_own_version(harm, error):
    grow()
    numbered(3, "other", start=50)
    harm("out/versions/00001.json")
    with pytest.raises(sw.DataError, match=error):
        sw.open("out", version=1)
    report = sw.validate("out", quiet=True)
    assert report.ok and [error in problem.message for problem in report.problems] == [True]
    sw.delete("out", {"id": 10}, quiet=True)
    assert (os.listdir("out/versions"), contents(2)) == (["00002.json"], {"train": [0, 1, 2, 3, 4]})


@pytest.mark.parametrize(
    "wrong", [{"number": 7}, {"ended_by": 1}, {"ended_by": 9}, {"splits": {"a": "b"}}, {"change": 1}]
)
def test_a_damaged_log_is_refused(wrong):
    grow()
    stored = manifest()
    stored["log"][0] |= wrong
    put("out/manifest.json", json.dumps(stored))
    with pytest.raises(sw.DataError, match="is damaged"):
        sw.open("out")


def test_validate_and_repair_go_by_the_files_of_a_version():
    convert(sw.Table(put("a.csv", "id\n0\n1\n")))
    convert(sw.Table(put("b.csv", "id\n2\n")), append=True)
    whole = tree("out")
    os.remove("out/train-g1-00001.tfrecord")
    assert "2 records in 1 shard" in cli("validate", "out", "--version", 1, "--against-source", "--strict").stdout
    os.remove("out/train-g1-00000.tfrecord")
    cli("validate", "out", "--version", 1, status=1)
    sw.repair("out", quiet=True)
    assert tree("out") == whole
    assert "no versions" in cli("validate", "out/*.tfrecord", "--version", 1, status=2).stderr


def test_inspect_and_diff_take_a_version():
    numbered(100)
    numbered(100, start=1000, append=True)
    shown = json.loads(cli("inspect", "out", "--version", 1, "--json").stdout)
    assert (shown["version"], shown["splits"]) == (1, {"train": 100})
    cli("inspect", "out", "--version", 1, "--html", "page.html")
    assert "the mean went from 49.5 to 549.5" in cli("diff", "out@1:train", "out").stdout
    assert not sw.diff("out@2", "out").changes
    numbered(100, "out@1", start=500)  # A folder of that name is itself.
    assert "the mean went" not in cli("diff", "out@1", "out").stdout


def test_a_version_can_be_exported_copied_and_brought_back():
    grow()
    assert "3 records" in cli("export", "parquet", "out@1", "-o", "tables").stdout
    convert(sw.Stored("out@2:train"), "copy")
    convert(sw.Records(sw.open("out", version=1)), "first")
    numbered(1, start=5, split="train", append=True)
    assert (ids("copy"), ids("first")) == ([0, 1, 2, 3, 4], [0, 1, 2])
    assert sw.validate("copy", against_source=True, quiet=True).ok
    with pytest.raises(sw.UsageError, match="reads one version"):
        convert(sw.Stored(["out@1", "out:val"]), "both")
    convert(sw.Stored("out@1"), overwrite=True)
    assert (contents(), sw.open("out").version) == ({"train": [0, 1, 2]}, 5)


def test_adopting_another_split_keeps_the_versions():
    for start, name in enumerate("abc"):
        numbered(1, name, start=start)
    sw.adopt("a/*.tfrecord", "out", split="train", quiet=True)
    assert sw.adopt("b/*.tfrecord", "out", split="val", quiet=True).version == 2
    sw.adopt("c/*.tfrecord", "out", split="val", overwrite=True, quiet=True)
    assert log() == [(1, "create", None), (2, "add split", 3), (3, "replace", None)]
    assert (contents(1), contents()) == ({"train": [0]}, {"train": [0], "val": [2]})
    assert sw.validate("out", quiet=True).ok


@pytest.mark.slow
@settings(max_examples=15, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["append", "replace", "overwrite", "delete"]), st.integers(0, 9)), max_size=7)
)
def test_any_history_keeps_just_the_versions_that_have_lost_no_record(steps):
    shutil.rmtree("out", ignore_errors=True)
    numbered(2)
    history = [{"train": [0, 1]}]
    for change, choice in steps:
        now, split, start = dict(history[-1]), ["train", "val"][choice % 2], 10 * len(history)
        present = [id for own in now.values() for id in own]
        if change == "delete" and len(present) > 1:
            gone = present[choice % len(present)]
            sw.delete("out", {"id": gone}, quiet=True)
            now = {name: left for name, own in now.items() if (left := [id for id in own if id != gone])}
        elif change in ("append", "replace"):
            numbered(2, start=start, split=split, **{change: True})
            now[split] = [*(now.get(split, []) if change == "append" else []), start, start + 1]
        else:
            numbered(2, start=start, overwrite=True)
            now = {"train": [start, start + 1]}
        history.append(now)
    present, kept = {id for own in history[-1].values() for id in own}, []
    for number, was in enumerate(history, 1):
        if all(present.issuperset(own) for own in was.values()):
            assert contents(number) == was
            kept.append(f"versions/{number:05d}.json")
        else:
            with pytest.raises(sw.DataError, match="has ended"):
                contents(number)
    assert sorted(name for name in tree("out") if name.startswith("versions")) == kept[:-1]
