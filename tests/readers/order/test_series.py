"""What parts two neighbouring records, and which datasets have no neighbours."""

import datetime

import numpy as np
import pytest

import shardwright as sw
from shardwright.readers.order import series
from support import convert

DAY = np.datetime64("2024-01-31")


def write(out="out", count=12, start=0, columns=None, **options):
    columns = {"id": range(start, start + count), **(columns or {})}
    records = [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)]
    convert(sw.Records(records), out, **options)


def anchors(split=None, **options):
    """The ids of the records whose next one is in their series."""
    reader = sw.Reader("out", split, batch_size=1000, training=False, window={"id": [0, 1]}, inputs="id", **options)
    pairs = next(reader.numpy())
    assert options.get("every") == "any" or (np.diff(pairs) == 1).all()
    return pairs[:, 0].tolist()


@pytest.mark.parametrize(
    ("times", "every"),
    [
        (DAY + np.array([0, 1, 2, 4, 5, 5]), "1D"),
        (DAY + np.array([0, 1, 2, 1, 2, 9]), datetime.timedelta(hours=24)),
        (DAY + np.array([0, 10, 20, 25, 35, 55], "m8[m]"), "10min"),
        (np.array(["2024-01-31", "2024-02-29", "2024-03-31", "2024-05-31", "2024-06-30", "2025-07-31"], "M8[D]"), "1M"),
        (np.array([0, 5, 10, 0, 5, 11], "m8[s]"), np.timedelta64(5000, "ms")),
        (np.float32([3000, 3001, 3002, 3004, 3005, np.nan]) / 30, 1 / 30),
        ([-2, 0, 2, 3, 5, None], {"time": 2}),
    ],
)
def test_any_other_step_in_time_parts_two_records(times, every):
    write(columns={"time": list(times)}, shards=3)
    assert anchors(every=every) == [0, 1, 3]


@pytest.mark.parametrize("values", [["a", "a", "b", "b", None, None, "a"], [0.0, -0.0, 1.5, 1.5, None, None, 0.0]])
def test_a_change_of_the_group_parts_two_records(values):
    write(columns={"part": values}, shards=2)
    assert anchors(by="part") == anchors(by=["part"]) == [0, 2, 4]


def test_a_dataset_s_own_groups_count_by_default_and_its_dealt_ones_always():
    write(count=40, columns={"part": np.arange(40) // 4}, splits="train=0.6,val=0.4", split_by="part")
    stored = [record["id"] for record in sw.open("out", "train")]
    assert anchors("train") == anchors("train", by="none") == [id for id in stored if id % 4 < 3]


def test_no_window_crosses_a_split_or_a_write_that_no_time_joins():
    write(count=6, columns={"time": range(6)}, splits="train=0.5,val=0.5", ordered=True)
    write(count=3, start=6, columns={"time": range(6, 9)}, split="val", append=True)
    assert anchors("all") == anchors("train+val") == [0, 1, 3, 4, 6, 7]
    assert anchors("all", every=1) == [0, 1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, "was shuffled"),
        ({"splits": "train=0.9,val=0.1"}, "split record by record"),
        ({"splits": "train=0.9,val=0.1", "split_by": "none"}, "split record by record"),
    ],
)
def test_a_dataset_that_has_lost_its_order_is_refused(options, message):
    write(**options)
    with pytest.raises(sw.UsageError, match=message):
        anchors("train", every="any")


def test_holes_and_unmarked_episodes_are_asked_about():
    write(count=6, columns={"time": range(6), "episode": [0, 0, 0, 0, 1, 1]})
    with pytest.raises(sw.AmbiguityError, match="pass by='episode'"):
        anchors()
    assert (anchors(by="episode"), anchors(by="none")) == ([0, 1, 2, 4], [0, 1, 2, 3, 4])
    with pytest.raises(sw.AmbiguityError, match="pass by='episode'"):
        anchors(every=1)
    sw.delete("out", where={"id": [2]}, quiet=True)
    with pytest.raises(sw.AmbiguityError, match="lacks 1 record"):
        anchors(by="episode")
    assert (anchors(by="episode", every=1), anchors(by="episode", every="any")) == ([0, 4], [0, 1, 4])


def is_even(record):
    return record["id"] % 2 == 0


def test_what_a_filter_left_out_is_asked_about():
    convert(sw.Records({"id": i} for i in range(6)).filter(is_even))
    with pytest.raises(sw.AmbiguityError, match="was filtered"):
        anchors()
    assert anchors(every="any") == [0, 2]


def test_a_step_back_in_time_is_asked_about_unless_a_group_ends_there():
    write("shuffled", columns={"time": np.arange(12) / 2}, shuffle=True)
    convert(sw.Stored("shuffled"))
    with pytest.raises(sw.AmbiguityError, match="steps back in 'time'"):
        anchors()
    write(columns={"time": [-2.0, -1.0, -3.0, 4.0], "part": [0, 0, 1, 1]}, overwrite=True)
    with pytest.raises(sw.AmbiguityError, match="at record 2"):
        anchors()
    assert anchors(by="part") == [0, 2]


def test_interleaved_series_and_a_wrong_step_are_refused():
    write(count=300, columns={"station": np.arange(300) % 3, "time": DAY + np.arange(300) // 3})
    with pytest.raises(sw.DataError, match="sort the source by 'station'"):
        anchors(by="station", edges="pad")
    with pytest.raises(sw.DataError, match="seldom goes on by 1 hours"):
        anchors(by="none", every="1h")


def test_several_times_are_asked_about():
    write(columns={"issued": DAY + np.arange(4) * 2, "valid": DAY + np.arange(4)})
    with pytest.raises(sw.AmbiguityError, match="several times"):
        anchors(every="1D")
    assert anchors(every={"valid": "1D"}) == [0, 1, 2]


def test_groups_are_read_once_and_again_when_the_records_change(monkeypatch):
    write(columns={"part": [0, 0, 1, 1]})
    assert anchors(by="part") == [0, 2]
    with monkeypatch.context() as patch:
        patch.setattr(series, "read_blocks", None)
        assert anchors(by="part") == [0, 2]
    write(columns={"part": [0, 1, 1, 1]}, overwrite=True)
    assert anchors(by="part") == [1, 2]
