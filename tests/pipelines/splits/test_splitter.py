"""No record leaks between splits under default settings."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import asked, cli, column, convert, ids, manifest, noise, numbered, put, save_image, tree, write_h5

SHARES = "train=0.8,val=0.2"
AGAIN = ("-o", "out", "--overwrite")


def table(path="a.csv", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return put(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def days(numbers):
    return np.datetime64("2021-01-01") + np.asarray(numbers)


def values(name="n", out="out"):
    """The distinct values that each split has of a feature, which may be stacked in windows."""
    return {split: set(np.ravel(column(sw.open(out, split), name)).tolist()) for split in sw.open(out).splits}


def assert_apart(name="n", out="out", source=True):
    found = values(name, out)
    assert len(found) > 1
    assert not any(first & second for first, second in combinations(found.values(), 2))
    report = sw.validate(out, against_source=source, quiet=True)
    assert report.ok, report


def answered(*command):
    """Runs each command that a question prints, and gives its meaning once the dataset is there."""
    for meaning, answer in asked("convert", *command, *AGAIN).items():
        cli(*answer)
        assert sw.validate("out", against_source=True, quiet=True).ok
        yield meaning


def parts(train=20, val=0, test=5):
    return table(n=range(train + val + test), split=["train"] * train + ["val"] * val + ["test"] * test)


def test_shares_divide_only_train_and_deal_it_as_if_it_were_alone():
    assert convert(sw.Table(parts()), splits=SHARES).splits == {"train": 16, "val": 4, "test": 5}
    assert_apart()
    convert(sw.Table(table("b.csv", n=range(20))), "alone", splits=SHARES)
    assert values() == values(out="alone") | {"test": set(range(20, 25))}


def test_shares_that_name_a_split_of_the_source_ask():
    command = ["table", parts(), "--splits", "train=0.6,val=0.2,test=0.2"]
    assert [sw.open("out").splits for _ in answered(*command)] == [
        {"train": 15, "val": 5, "test": 5},
        {"train": 15, "val": 5, "test": 5},
    ]
    assert [values()["test"] == set(range(20, 25)) for _ in answered(*command)] == [True, False]
    kept, pooled = asked("convert", "table", "a.csv", "--split", "all", "-o", "named").values()
    cli(*kept)
    cli(*pooled)
    assert sw.open("named").splits == {"train": 20, "test": 5, "all": 25}


def test_a_lone_split_yields_to_the_user():
    source = sw.Table(parts(0))
    assert convert(source).splits == {"test": 5}
    assert convert(source, "named", split="val").splits == {"val": 5}
    assert convert(source, "divided", splits=SHARES).splits == {"train": 4, "val": 1}


def test_a_column_with_other_values_too_is_asked_about():
    path = table(n=range(3), phase=["train", "test", "warmup"])
    assert [list(sw.open("out").splits) for _ in answered("table", path)] == [["train", "test", "warmup"], ["train"]]


def test_an_append_goes_by_the_column_that_the_dataset_went_by():
    convert(sw.Table(table(n=range(3), stage=["train", "train", "test"])))
    convert(sw.Table(table("b.csv", n=[3], stage=["test"])), append=True)
    assert values() == {"train": {0, 1}, "test": {2, 3}}


def test_a_column_is_taken_before_a_step_drops_or_stacks_it():
    tokens = sw.Table(parts()).map(lambda record: {"n": [int(record["n"]) + 1]})
    assert convert(tokens, workers=1).splits == {"train": 20, "test": 5}
    convert(tokens.pack("n", 5), "packed", workers=1)
    assert values(out="packed")["test"] == set(range(21, 26))
    convert(sw.Table("a.csv").windows(3), "windows")
    assert_apart(out="windows")


def test_a_repeating_id_asks():
    path = table(n=range(100), patient_id=[f"p{i % 10}" for i in range(100)], class_id=[i % 20 for i in range(100)])
    shared = [set.intersection(*values("patient_id").values()) for _ in answered("table", path, "--splits", SHARES)]
    assert [bool(patients) for patients in shared] == [False, True]
    convert(sw.Table(table("b.csv", n=range(100), id=range(100))), "plain", splits=SHARES)
    assert values() == values(out="plain")


def test_an_id_is_asked_about_before_a_function_runs_and_drops_it():
    source = sw.Records([{"n": i, "user": i // 5} for i in range(100)]).map(lambda record: {"n": record["n"] // 5})
    with pytest.raises(sw.AmbiguityError, match="split_by='user'"):
        convert(source, splits=SHARES)
    convert(source, splits=SHARES, split_by="user", workers=1)
    assert_apart(source=source)
    with pytest.raises(sw.AmbiguityError, match="belong together"):
        convert(sw.Stored("out:train"), "again", splits=SHARES)


def test_all_questions_come_in_one_message():
    path = table(n=range(30), user=[i // 3 for i in range(30)], phase=["train", "test", "warmup"] * 10)
    assert len(list(answered("table", path, "--splits", "train=0.5,val=0.5"))) == 4


def test_groups_hold_whatever_the_case_through_appends_and_resplits():
    first = table(n=range(120), patient=[f"{'Pp'[i >= 80]}{i % 40}" for i in range(120)])
    convert(sw.Table(first), splits=SHARES, split_by="patient", seed=3)
    convert(sw.Table(table("b.csv", n=range(120, 180), patient=[f" p{i}" for i in range(60)])), append=True)
    convert(sw.Table(table("c.csv", n=[180], patient=["p7"])), append=True, splits=SHARES)
    convert(sw.Stored("out"), "again", splits="a=0.5,b=0.5", own_splits=False)
    for out in ("out", "again"):
        one, other = ({name.strip().lower() for name in names} for names in values("patient", out).values())
        assert (one & other, len(one | other)) == (set(), 60)
        assert sw.open(out).schema["patient"].groups
        assert_apart(out=out)
    assert not any("p7" in json.dumps(write["options"]) for write in manifest()["writes"])


def test_an_append_that_would_part_a_group_asks():
    convert(sw.Table(table(patient=range(30), n=[0] * 30)), splits=SHARES, split_by="patient", seed=4)
    command = ["convert", "table", table("b.csv", patient=range(30), n=[1] * 30), "-o", "out", "--append"]
    holding, new = asked(*command, "--split", "val").values()
    cli(*holding)
    assert_apart("patient")
    before = sw.open("out").splits
    cli(*new, "--again")
    assert sw.open("out").splits == before | {"val": before["val"] + 30}


def episodes(numbers, length=12):
    schema = sw.Schema({"key": sw.Feature("text", groups=True)}, partial=True)
    records = [{"key": f"demo_{e}", "n": e * 1000 + i} for e in numbers for i in range(length)]
    convert(sw.Records(records), "episodes", schema=schema, overwrite=True)
    return sw.Stored("episodes")


@settings(max_examples=8)
@given(st.integers(3, 30), st.integers(0, 99))
def test_the_groups_of_a_source_are_dealt_exactly_and_stay_where_they_are(count, seed):
    convert(episodes(range(count), 2), splits=SHARES, seed=seed, overwrite=True)
    assert len(values("key")["val"]) == round(count / 5)
    convert(episodes(range(count + 5), 1), append=True, again=True)
    assert_apart("key", source=False)


def test_too_few_groups_ask():
    episodes([0], 10)
    assert [sw.open("out").splits for _ in answered("dataset", "episodes", "--splits", SHARES)] == [
        {"train": 8, "val": 2}
    ] * 2
    with pytest.raises(sw.UsageError, match="'val' would be empty"):
        convert(sw.Stored("episodes"), "b", splits=SHARES, split_by="key")


@pytest.mark.parametrize("drops_key", [False, True])
def test_windows_never_span_two_episodes(drops_key):
    source = episodes(range(5))
    source = (source.map(lambda record: {"n": record["n"]}) if drops_key else source).windows(5)
    assert convert(source, splits=SHARES, workers=1).splits == {"train": 32, "val": 8}
    assert all(np.ptp(window) == 4 for split in ("train", "val") for window in column(sw.open("out", split), "n"))
    assert_apart(source=source)
    assert convert(sw.Stored("episodes").windows(5, by="none"), "across").records == 56


@pytest.mark.parametrize("ordered", [False, True])
def test_windows_of_what_one_call_gave_stay_with_it(ordered):
    def frames(record):
        return [{"clip": record["clip"], "n": record["clip"] * 100 + i} for i in range(6)]

    source = sw.Records([{"clip": clip} for clip in range(5)]).flat_map(frames).windows(3, by="clip")
    assert convert(source, splits=SHARES, ordered=ordered, workers=1).splits == {"train": 16, "val": 4}
    assert_apart("clip", source=source)


def test_windows_over_a_repeating_id_ask_for_their_series():
    path = table(n=range(20), episode_id=[i // 10 for i in range(20)])
    assert [len(sw.open("out")) for _ in answered("table", path, "--windows", 4)] == [14, 17]


def test_windows_of_people_ask_what_is_held_out():
    path = table(n=range(200), subject=[i // 20 for i in range(200)])
    found = []
    for _ in answered("table", path, "--windows", 3, "--by", "subject", "--splits", SHARES):
        assert_apart()
        found.append(len(set.intersection(*values("subject").values())))
    assert found == [0, 10]


@pytest.mark.parametrize("stations", [[0] * 200, [0, 1] * 100, [0] * 100 + [1] * 100])
def test_overlapping_windows_are_split_in_order_also_in_a_resplit(stations):
    source = sw.HDF5(write_h5("a.h5", n=np.arange(200), station=stations)).windows(6, 2, by="station")
    convert(source, splits=SHARES)
    convert(source, "whole")
    convert(sw.Stored("whole"), "copy", shards=2)
    convert(sw.Stored("copy"), "again", splits="train=0.6,val=0.2,test=0.2", shuffle=True)
    for out in ("out", "again"):
        assert_apart(out=out)
        assert all(found == set(stations) for found in values("station", out).values())
    assert sum(sw.open("again").splits.values()) == len(sw.open("whole")) - 4 * len(set(stations))
    with pytest.raises(sw.DataError, match="would share records"):
        convert(sw.Stored("whole"), "strict", splits=SHARES, strict=True)


def test_windows_that_have_lost_their_order_are_not_resplit_in_silence():
    convert(
        sw.Table(table(n=range(100), station=[i // 20 for i in range(100)])).windows(3, by="station"), "w", shuffle=True
    )
    found = [set.intersection(*values().values()) for _ in answered("dataset", "w", "--splits", SHARES)]
    assert [bool(shared) for shared in found] == [False, True]


def test_windows_stop_where_time_starts_over_and_ask_where_it_runs_backwards():
    convert(sw.Table(table(n=range(20), day=days([*range(10), *range(10)]))).windows(4))
    assert (len(sw.open("out")), sw.validate("out", against_source=True).ok) == (14, True)
    backwards = table(n=range(20), day=days(range(20))[::-1])
    assert [len(sw.open("out")) for _ in answered("table", backwards, "--windows", 4)] == [17]


@pytest.mark.parametrize("has_key", [True, False])
def test_the_tiles_of_a_picture_stay_together_in_a_resplit(has_key):
    for number in range(10):
        save_image(f"in/{number}.png", np.full((16, 16, 3), number, np.uint8))
    pictures = sw.Records([{"image": path.read_bytes()} for path in Path("in").iterdir()], images=["image"])
    convert((sw.ImageFolder("in") if has_key else pictures).tiles(8), "tiles", shuffle=True)
    assert convert(sw.Stored("tiles"), splits=SHARES).splits == {"train": 32, "val": 8}
    assert_apart("image")


def test_ordered_splits_of_dates_that_run_backwards_ask():
    path = table(n=range(10), day=days(range(10))[::-1])
    assert [values()["val"] for _ in answered("table", path, "--splits", SHARES, "--ordered")] == [{0, 1}, {8, 9}]


def test_ordered_splits_cut_each_series_by_time():
    convert(sw.Table(table(n=range(30), day=days([*range(10), *range(20)]))), splits=SHARES, ordered=True)
    assert values()["val"] == {8, 9, 26, 27, 28, 29}
    assert_apart()
    late_line = days([0, 2, 1, *range(3, 10)])
    convert(sw.Table(table(n=range(10), day=late_line)), splits=SHARES, ordered=True, overwrite=True)
    assert values()["val"] == {8, 9}


def test_splits_start_at_times():
    order = np.random.default_rng(0).permutation(30)
    path = table(n=order, day=days(order))
    cli("convert", "table", path, "--split-at", "val=2021-01-21,test=2021-01-26T00:00Z", "-o", "out")
    assert values() == {"train": set(range(20)), "val": set(range(20, 25)), "test": set(range(25, 30))}
    convert(sw.Table(table("b.csv", n=[40], day=days([40]))), append=True)
    assert 40 in values()["test"]
    assert_apart()
    both = table("c.csv", n=range(4), start=days(range(4)), end=days(range(1, 5)))
    assert [values()["val"] for _ in answered("table", both, "--split-at", "val=2021-01-04")] == [{3}, {2, 3}]
    convert(sw.Table(table("d.csv", n=range(20), year=range(2000, 2020))).windows(3), "w", split_at={"val": 2015})
    assert values(out="w") == {"train": set(range(15)), "val": set(range(15, 20))}


@pytest.mark.parametrize(
    ("starts", "message"),
    [
        ("val=soon", "takes a time"),
        ("val=2030", "'val' would be empty"),
        ("val=2021-01-03,test=2021-01-02", "must ascend"),
        ("train=2021", "after train"),
    ],
)
def test_times_that_make_no_splits_are_refused(starts, message):
    with pytest.raises(sw.UsageError, match=message):
        convert(sw.Table(table(n=range(5), day=days(range(5)))), split_at=starts)


def test_a_record_without_a_time_has_no_split():
    with pytest.raises(sw.DataError, match="row 3: feature 'day' has no value"):
        convert(sw.Table(table(n=range(3), day=["2021-01-01", "", "2021-01-03"])), split_at="val=2021-01-02")


def test_a_split_that_gets_no_record_is_an_error_unless_the_dataset_has_it():
    with pytest.raises(sw.DataError, match="split 'test' has no record"):
        convert(sw.Table(parts()).filter(lambda record: record["n"] < 20), workers=1)
    numbered(10, splits=SHARES, overwrite=True)
    assert numbered(1, start=10, append=True).splits == {"train": 1}
    assert numbered(10, start=11, append=True).splits == {"train": 8, "val": 2}


def test_the_same_records_are_appended_only_once():
    convert(sw.Table(table(n=range(20))), splits=SHARES)
    before = tree("out")
    said = cli("convert", "table", table("copy.csv", n=range(20)), "-o", "out", "--append", "--shards", 3, "--shuffle")
    assert ("Added nothing" in said.stdout, "--again" in said.stderr, tree("out")) == (True, True, before)
    cli("convert", "table", "copy.csv", "-o", "out", "--append", "--again")
    assert sw.open("out").splits == {"train": 32, "val": 8}


def test_an_append_of_a_file_that_has_grown_asks_and_one_that_is_all_new_does_not():
    convert(sw.Table(table(n=range(20))))
    convert(sw.Table(table(n=range(20, 25))), append=True)
    (again,) = asked("convert", "table", table(n=range(20, 30)), "-o", "out", "--append").values()
    assert len(sw.open("out")) == 25
    cli(*again)
    assert column(sw.open("out"), "n") == [*range(25), *range(20, 30)]


@pytest.mark.parametrize("encoding", [None, "raw"])
def test_equal_files_stay_together_also_in_a_resplit(encoding):
    for number in range(30):
        save_image(f"in/{number}.png", np.full((4, 4, 3), number % 10, np.uint8))
    convert(sw.ImageFolder("in"), "direct", splits=SHARES)
    convert(sw.ImageFolder("in", encoding=encoding), "whole")
    assert convert(sw.Stored("whole"), splits=SHARES).splits == {"train": 24, "val": 6}
    assert_apart("image")
    assert_apart("image", "direct")


def test_packed_rows_keep_the_groups_of_their_sequences():
    records = [{"author": f"a{i % 12}", "n": [i % 12 + 1] * (i % 7 + 1)} for i in range(120)]
    convert(sw.Records(records).pack("n", 16), splits=SHARES, split_by="author")
    train, val = values().values()
    assert (train & val, len(train | val)) == ({0}, 13)


@pytest.mark.parametrize(("labels", "is_shuffled"), [(np.arange(90) // 30, True), (noise(90) % 3, False)])
def test_gzip_of_sorted_labels_is_shuffled(labels, is_shuffled):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(90), label=labels))
    convert(source, compression="gzip")
    assert (ids() != list(range(90)), sw.validate("out", against_source=True).ok) == (is_shuffled, True)
    convert(source, "kept", compression="gzip", shuffle=False)
    assert ids("kept") == list(range(90))
