import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.format.manifest import Manifest, Write
from shardwright.format.shard_reading import read_blocks
from shardwright.pipelines.change.matching import Condition
from shardwright.pipelines.replay import add_deleted, read_deleted_ranks
from support import (
    asked,
    cli,
    column,
    convert,
    from_dicts,
    ids,
    manifest,
    noise,
    numbered,
    put,
    save_image,
    tree,
    write_h5,
)


def test_only_the_shards_with_a_match_are_written_and_appends_go_on():
    numbered(8, shards=4)
    untouched = {name: os.stat(f"out/{name}").st_ino for name in ("train-g1-00000.tfrecord", "train-g1-00002.tfrecord")}
    before = tree("out")
    assert "Would delete 3 records" in cli("delete", "out", "--where", "id=2", "id=6", "id=7", "--dry-run").stdout
    assert tree("out") == before
    result = sw.delete("out", where={"id": [2, 6, 7, 99]}, missing_ok=True)
    assert (result.splits, result.left, result.shards, result.unmatched) == (
        {"train": 3},
        {"train": 5},
        2,
        {"id": [99]},
    )
    assert "Passed over the id 99" in str(result)
    assert sorted(path.name for path in Path("out").glob("train*")) == [*untouched, "train-g2-00001.tfrecord"]
    assert {name: os.stat(f"out/{name}").st_ino for name in untouched} == untouched
    numbered(4, start=20, append=True, shards=2)
    assert ids() == [0, 1, 3, 4, 5, 20, 21, 22, 23]
    assert sw.validate("out").problems == ()


def test_no_file_holds_the_record_afterwards():
    rows = [f"user{i},{i},hello" for i in range(9)] + ["mallory,987654321,a secret", "mallory,x,hi", "bob,y,hi"]
    put("a.csv", "\n".join(["key,income,said", *rows]))
    schema = sw.Schema({"key": sw.Feature("text"), "income": sw.Feature("int64")}, partial=True)
    convert(sw.Table("a.csv"), shards=2, skip_bad=2, schema=schema)
    put(
        "out/rejects/write-g1-00000.jsonl",
        Path("out/rejects/write-g1-00000.jsonl").read_text().replace("'x'", "mallory"),
    )
    put(f"out/.work/job-{'0' * 24}/shard-0-0", "mallory")
    cli("export", "dali", "out")
    assert "export dali" in cli("delete", "out", "--where", "key=mallory").stdout
    for name, data in tree("out").items():
        assert not any(trace in data for trace in (b"mallory", b"987654321", b"secret")), name
    assert "'y'" in Path("out", manifest()["writes"][0]["rejects"]).read_text()
    assert os.listdir("out/dali") == ["train-g1-00000.idx"]
    put("a9.csv", "\n".join(["key,income,said", *rows[:9]]))
    convert(sw.Table("a9.csv"), "fresh", shards=2, schema=schema)
    for name, summary in manifest("fresh")["statistics"]["train"].items():
        assert manifest()["statistics"]["train"][name] == pytest.approx(summary)
    assert sw.validate("out", against_source=True).ok


def test_values_of_one_feature_are_alternatives_and_features_must_all_match():
    schema = sw.Schema({"label": sw.Feature("int64", classes=["2", "1", "cat"])}, partial=True)
    from_dicts([{"id": i, "label": ["2", "1", "cat"][i % 3], "odd": i % 2 == 1} for i in range(12)], schema=schema)
    cli("delete", "out", "--where", "label=2", "--where", "label=cat", "--where", "odd=true")
    assert ids() == [0, 1, 2, 4, 6, 7, 8, 10]
    assert sw.open("out").schema["label"].classes == ("2", "1", "cat")
    assert "Did you mean 'cat'" in cli("delete", "out", "--where", "label=cot", status=1).stderr
    with pytest.raises(sw.UsageError, match="an id or a name"):
        sw.delete("out", {"label": 2})


@pytest.mark.parametrize(
    ("values", "wanted", "refused"),
    [
        (np.float32([0.1, 16777216, 2]), "0.1", "16777217"),
        (np.float64([np.nan, 1, 2]), "nan", "1,5"),
        (np.float16([-0.0, 1, 2]), 0, 1e9),
        (np.uint64([2**64 - 1, 2**64 - 2, 0]), str(2**64 - 1), "1.84467E+19"),
        (np.int8([3, 4, 5]), "3.0", 259),
        (np.array(["2024-01-02T03", "2024-01-02", "2025"], "datetime64[s]"), "2024-01-02 03:00", "2024-01-02"),
        (np.array([5, 6, 7], "timedelta64[s]"), np.timedelta64(5000, "ms"), np.timedelta64(5001, "ms")),
        ([b"\xff", b"a", b""], b"\xff", 1.5),
        ([[1, 2], [], [3]], 2, "two"),
        ([None, 1, 2], None, ""),
    ],
)
def test_a_value_matches_exactly_or_is_refused(values, wanted, refused):
    data = from_dicts([{"x": value} for value in values])
    with pytest.raises(sw.UsageError, match="'x'"):
        Condition.of("x", data.schema["x"], [refused])
    (block,) = read_blocks(data.path, Manifest.load(data.path).shards[0], data.schema)
    condition = Condition.of("x", data.schema["x"], [wanted])
    assert condition.met_by(block.columns["x"]).tolist() == [True, False, False]
    assert condition.found_in(block.columns["x"]).tolist() == [0]


@pytest.mark.parametrize(
    "text",
    [
        b"b\nd,e\n",
        b"\xef\xbb\xbfKey\r\nb\r\n\r\nd,e",
        '# asked on Monday\n b\t\n"d,e",,\n'.encode("utf-16"),
        b"id;\n1\n 3.0 \n;;\n",
    ],
)
def test_a_file_of_keys_as_people_save_it(text):
    from_dicts([{"id": index, "key": key} for index, key in enumerate(["a", "b", "c", "d,e", "b "])])
    cli("delete", "out", "--keys", put("keys.txt", text), "--no-ignore-case")
    assert ids() == [0, 2, 4]


def test_a_key_that_really_has_a_space_is_not_taken_for_another():
    from_dicts([{"key": key} for key in ("b", "b ")])
    sw.delete("out", keys=put("keys.txt", "b \n"), ignore_case=False)
    assert column(sw.open("out"), "key") == ["b"]


def test_what_is_unclear_or_impossible_changes_nothing():
    numbered(3)
    before = tree("out")
    with pytest.raises(sw.UsageError, match="a file as keys="):
        sw.delete("out", keys=["a"])
    for arguments, status, words in [
        ([], 2, "Say what to delete"),
        (["--where", "id"], 2, "FEATURE=VALUE"),
        (["--where", "di=1"], 2, "Unknown feature"),
        (["--keys", put("a.txt", "1\n")], 2, "names the feature"),
        (["--keys", put("b.txt", "id\n1\nx\n")], 2, "b.txt, line 3"),
        (["--keys", put("c.txt", "id,why\n1,asked\n")], 2, "several columns"),
        (["--keys", put("e.txt", "Requests\n\nid\n1\n")], 2, "line 3 names the feature"),
        (["--keys", put("d.txt", "id\n")], 2, "lists no key"),
        (["--where", "id=1", "id=9"], 1, "No record has the id '9'.\n  Did you mean 2, for '9'?"),
        (["--keys", put("f.txt", b"id\n\xff\n")], 1, "f.txt, line 2: this is not UTF-8"),
        (["--where", "id=0", "id=1", "id=2"], 1, "cannot be empty"),
        (["--where", "id=9", "--missing-ok"], 0, "Deleted 0 records"),
    ]:
        assert words in cli("delete", "out", *arguments, status=status).output
        assert tree("out") == before


EMAILS = ["ann@x.org", "Ann@x.org", " ANN@x.org", "bob@x.org", "ren\u00e9@x.org", "rene\u0301@x.org", None]


@pytest.mark.parametrize("form", [str, str.encode, "label"])
def test_other_spellings_of_a_value_are_asked_about(form):
    stored_as = str if form == "label" else form
    label = sw.Feature("uint8", classes=EMAILS[:-1], optional=True)
    schema = sw.Schema({"email": label}, partial=True) if form == "label" else None
    from_dicts([{"id": i, "email": one and stored_as(one)} for i, one in enumerate(EMAILS)], schema=schema, shards=3)
    shutil.copytree("out", "whole")
    commands = asked("delete", "out", "--where", "email=ann@x.org", "email=ren\u00e9@x.org")
    assert tree("out") == tree("whole")
    for command, left in zip(commands.values(), ([3, 6], [1, 2, 3, 5, 6]), strict=True):
        shutil.rmtree("out")
        shutil.copytree("whole", "out")
        cli(*command)
        assert ids() == left
    sw.delete("whole", {"email": "ann@x.org", "id": 0})
    assert "--ignore-case also takes" in cli("delete", "whole", "--where", "email=ann@x.org", status=1).stderr
    assert sw.delete("whole", {"email": "ann@x.org"}, ignore_case=True).unmatched == {}
    assert ids("whole") == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("name", "given", "nearest"),
    [
        ("email", "user417@x.ogr", "'user417@x.org' or"),
        ("email", "iser417@x.org", "'user417@x.org' or"),
        ("id", "835", "834 or 836,"),
        ("day", "2020-01-02", "2020-01-01 or 2020-01-03,"),
    ],
)
def test_a_value_that_matches_nothing_is_an_error_with_the_nearest_ones(name, given, nearest):
    first = np.datetime64("2020-01-01")
    from_dicts([{"id": 2 * i, "email": f"user{i}@x.org", "day": first + 2 * i} for i in range(1000)], shards=3)
    assert f"Did you mean {nearest}" in cli("delete", "out", "--where", f"{name}={given}", status=1).stderr


@pytest.mark.parametrize("where", [{"label": "mallory"}, {"key": [f"mallory/{n}.png" for n in range(4, 8)]}])
def test_a_class_that_loses_its_last_record_loses_its_name_and_keeps_its_id(where):
    for number, person in enumerate(("ann", "mallory", "zoe")):
        for index in range(4 * number, 4 * number + 4):
            save_image(f"faces/{person}/{index}.png", noise(4, 4, seed=index))
    convert(sw.ImageFolder("faces"), splits="train=0.75,val=0.25", stratify="label")
    cli("export", "tfds", "out")
    sw.delete("out", where)
    assert sw.open("out", "train").schema["label"].classes == ("ann", "(deleted 1)", "zoe")
    assert sorted(column(sw.open("out", "train"), "label")) == [0, 0, 0, 2, 2, 2]
    whole = tree("out")
    assert [name for name, data in whole.items() if b"mallory" in data] == []
    assert sw.validate("out", against_source=True).ok
    next(Path("out").glob("train*")).unlink()
    sw.repair("out")
    assert tree("out") == whole


def test_the_manifest_forgets_a_file_and_an_allowed_value_that_name_the_deleted():
    people = ["ann", "mallory", "zoe"]
    files = [put(f"in/visits_{person}.csv", f"who,n\n{person},1\n") for person in people]
    convert(sw.Table(files), schema=sw.Schema({"who": sw.Feature("text", allowed=people)}, partial=True))
    assert "a repair needs --source" in cli("delete", "out", "--where", "who=mallory").stdout
    whole = tree("out")
    assert [name for name, data in whole.items() if b"mallory" in data] == []
    next(Path("out").glob("train*")).unlink()
    cli("repair", "out", "--source", "in/*.csv")
    assert tree("out") == whole


def test_a_delete_stops_where_the_record_would_stay_in_another_file():
    numbered(3)
    shard = Path("out/train-g1-00000.tfrecord")
    shutil.copy(shard, f"{shard}.bak")
    assert "also holds train-g1-00000.tfrecord.bak" in cli("delete", "out", "--where", "id=1", status=1).stderr
    shard.unlink()
    shard.symlink_to(Path(f"{shard}.bak").rename("blob").absolute())
    assert "which is a link" in cli("delete", "out", "--where", "id=1", status=1).stderr
    assert ids() == [0, 1, 2]


def test_a_damaged_shard_is_not_taken_to_lack_the_record():
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(4))), shards=2)
    shutil.copy("out/train-g1-00000.tfrecord", "out/train-g1-00001.tfrecord")
    with pytest.raises(sw.DataError, match=r"00001\.tfrecord does not match its checksum"):
        sw.delete("out", {"id": 3})


def test_a_split_that_loses_every_record_goes_and_can_come_again():
    numbered(2)
    numbered(2, start=2, split="val")
    assert "the split goes" in str(sw.delete("out", {"id": [2, 3]}))
    assert (sw.open("out").splits, list(manifest()["statistics"])) == ({"train": 2}, ["train"])
    numbered(1, start=9, split="val")
    assert ids(split="val") == [9]
    assert not sw.validate("out").errors


def test_adopted_shards_are_left_alone_and_said_to_hold_the_record_still():
    numbered(6, "theirs", shards=3, compression="gzip")
    before = tree("theirs")
    sw.adopt("theirs/train-*", "out")
    assert "still in theirs/train-g1-00001" in sw.delete("out", {"id": 2}).notes[0]
    assert sw.delete("out", {"id": 3}).notes == ()
    assert (ids(), tree("theirs")) == ([0, 1, 4, 5], before)
    assert sw.validate("out").problems == ()

    put("inside/a.tfrecord.gz", before["train-g1-00000.tfrecord.gz"])
    sw.adopt("inside/a.tfrecord.gz", "inside")
    assert "convert dataset" in cli("delete", "inside", "--where", "id=0", status=1).stderr
    cli("convert", "dataset", "inside", "-o", "own")
    cli("delete", "own", "--where", "id=0")
    assert ids("own") == [1]


@settings(max_examples=30)
@given(st.lists(st.sets(st.integers(0, 19), min_size=1, max_size=5), max_size=4))
def test_deleted_ranks_are_those_from_before_any_delete(deletes):
    write, left = Write(0, {}, {}, 40), np.arange(40)
    for numbers in map(sorted, deletes):
        write, left = add_deleted(write, "train", np.array(numbers)), np.delete(left, numbers)
    assert np.delete(np.arange(40), read_deleted_ranks(write, "train")).tolist() == left.tolist()
