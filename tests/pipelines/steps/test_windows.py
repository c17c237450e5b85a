"""windows, against NumPy's sliding_window_view."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import shardwright as sw
from support import assert_same, column, convert, ids, noise, put, save_image, stored, write_h5


def series(count=40, stations=1):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), station=np.arange(count) % stations))


def slid(values, size, step=1):
    return sliding_window_view(values, size)[::step].tolist() if len(values) >= size else []


@settings(max_examples=12)
@given(st.lists(st.integers(0, 2), max_size=40), st.integers(1, 5), st.integers(1, 7), st.integers(1, 3), st.booleans())
def test_each_series_gets_the_windows_of_numpy(stations, size, step, shards, shuffle):
    stations = np.array(stations + [0] * size)
    pairs = noise(len(stations), 2)
    source = sw.HDF5(write_h5("a.h5", id=np.arange(len(stations)), station=stations, pair=pairs))
    expected = [window for key in range(3) for window in slid(np.flatnonzero(stations == key), size, step)]
    options = {"shards": min(shards, len(expected)), "shuffle": shuffle, "overwrite": True}
    data = stored(source.windows(size, step, by="station"), **options)
    assert sorted(ids()) == sorted(expected)
    for record in data:
        assert_same(record["pair"], pairs[record["id"]])
        assert_same(record["station"], stations[record["id"][0]])


def test_a_window_may_span_many_blocks_and_series_may_go_by_several_features():
    count, values = 6000, noise(6000, 3000)
    source = sw.HDF5(write_h5("a.h5", id=np.arange(count), a=np.arange(count) % 2, b=np.arange(count) % 3, x=values))
    data = stored(source.windows(600, step=399, by=["a", "b"]), shards=2)
    assert sorted(ids()) == sorted(window for key in range(6) for window in slid(np.arange(key, count, 6), 600, 399))
    assert all((record["x"] == values[record["id"]]).all() for record in data)


def test_no_window_crosses_an_ordered_split_even_through_later_steps():
    source = series(40, 2).windows(3, by="station").filter(lambda record: record["id"][0] % 2)
    result = convert(source, splits="train=0.75,test=0.25", ordered=True, shuffle=True, strict=True)
    assert sorted(ids("out", "train")) == slid(np.arange(1, 30, 2), 3)
    assert sorted(ids("out", "test")) == slid(np.arange(31, 40, 2), 3)
    assert "consecutive" in result.splitting
    with pytest.raises(sw.UsageError, match="'test' would be empty: no window of 11 fits into its 10 records"):
        convert(series().windows(11), "other", splits="train=0.75,test=0.25", ordered=True)


def test_no_window_crosses_the_source_s_own_splits_or_a_split_column():
    for name, start in [("train", 0), ("test", 4)]:
        put(f"{name}.csv", "id,part\n" + "".join(f"{i},{name}\n" for i in range(start, start + 4)))
    convert(sw.Table("*.csv").windows(3), own_splits=True)
    convert(sw.Table("*.csv").windows(3, by="part"), "by", split_column="part")
    assert ids("out", "train") == ids("by", "train") == [[0, 1, 2], [1, 2, 3]]
    assert ids("out", "test") == ids("by", "test") == [[4, 5, 6], [5, 6, 7]]


def test_a_bad_record_is_set_aside_once_and_no_window_spans_it():
    source = series(12, 2).map(lambda record: record | {"x": 1 / (int(record["id"]) - 6)}).windows(2, by="station")
    with pytest.raises(sw.DataError, match=r"a.h5, record 6: .*ZeroDivisionError"):
        convert(source)
    assert convert(source, skip_bad=1).rejected == 1
    assert sorted(ids()) == [[0, 2], [1, 3], [2, 4], [3, 5], [7, 9], [8, 10], [9, 11]]


def test_missing_values_are_marked():
    data = stored(sw.Table(put("a.csv", "n,x,s\n1,0.5,a\n,,b\n3,1.5,c\n")).windows(3))
    (record,) = data
    assert [record[name].tolist() for name in ("n", "n_present", "s")] == [[1, 0, 3], [1, 0, 1], ["a", "b", "c"]]
    assert_same(record["x"], np.float32([0.5, np.nan, 1.5]))


def test_frames_become_clips_and_labels_keep_their_names():
    for index in range(6):
        save_image(f"in/{'ab'[index // 3]}/{index}.png", noise(4, 5, 3, seed=index))
    data = stored(sw.ImageFolder("in").windows(2, by="label"), shuffle=False)
    assert column(data, "label") == [0, 0, 1, 1]
    assert data.schema["label"].classes == ("a", "b")
    assert_same(data[2]["image"], np.stack([noise(4, 5, 3, seed=seed) for seed in (3, 4)]))


def test_a_dry_run_counts_the_windows_or_estimates_them_after_a_function():
    assert convert(series(3000).windows(30, 2), dry_run=True).records == 1486
    assert convert(series(3000).map(dict).windows(30, 2), dry_run=True).records == pytest.approx(1486, rel=0.01)


def test_windows_that_cannot_be_made_are_refused():
    with pytest.raises(sw.DataError, match=r"No window of 30 fits: the longest run .* has 20 records"):
        convert(series(40, 2).windows(30, by="station"))
    with pytest.raises(sw.UsageError, match="stacks values of one shape, and 'x'"):
        convert(sw.Records([{"x": [1]}, {"x": [1, 2]}]).windows(2))
    with pytest.raises(sw.UsageError, match="whole number from 1 up"):
        series().windows(3, step=0)
