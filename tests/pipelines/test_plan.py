"""What a plan does to the features of a source, and where it stops."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import (
    asked,
    assert_same,
    cli,
    column,
    convert,
    from_dicts,
    noise,
    put,
    stored,
    write_h5,
)

FACES = (
    "emotion,pixels,Usage\n0,70 80 82 1,Training\n1,5 6 7 255,PublicTest\n0,0 0 0 9,Training\n2,1 2 3 4,PrivateTest\n"
)


def test_text_of_pixels_becomes_an_array_and_takes_appends():
    command = ["convert", "table", put("a.csv", FACES), "-o", "out", "--no-own-splits", "--reshape", "pixels=2x2x1"]
    cli(*command, "--cast", "pixels=uint8")
    cli(*command, "--append", "--again")
    for index in (1, 5):
        assert_same(sw.open("out")[index]["pixels"], np.uint8([5, 6, 7, 255]).reshape(2, 2, 1))
    assert sw.validate("out", against_source=True).ok


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.integers(-999, 999) | st.floats(allow_nan=False), min_size=2, max_size=2), min_size=1, max_size=4
    ),
    st.sampled_from([" ", ", ", ";", "\t"]),
    st.sampled_from(["{}", "[{}]", " ({}) "]),
)
def test_numbers_in_text_print_back_as_they_were_written(rows, separator, frame):
    records = [{"x": frame.format(separator.join(map(repr, row)))} for row in rows]
    data = from_dicts(records, reshape={"x": (1, 2)}, overwrite=True)
    assert [[float(str(value)) for value in record["x"][0]] for record in data] == rows


def test_arrays_are_reshaped_in_c_order_and_one_size_may_be_left_open():
    flat = noise(5, 24)
    data = stored(sw.HDF5(write_h5("a.h5", x=flat)), reshape={"x": "-1x4x3"})
    assert data.schema["x"].shape == (2, 4, 3)
    assert_same(data[4]["x"], flat[4].reshape(2, 4, 3))
    ragged = from_dicts([{"x": [1, 2, 3, 4]}, {"x": None}, {"x": [5, 6]}], "ragged", reshape={"x": (-1, 2)})
    assert column(ragged, "x") == [[[1, 2], [3, 4]], None, [[5, 6]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 2 3", r"its 3 values do not make the shape \[2\]"), ("1 x", "expected numbers, found 'x'")],
)
def test_a_record_that_does_not_take_the_shape_is_bad(text, message):
    records = [{"x": "1 2"}, {"x": text}]
    with pytest.raises(sw.DataError, match=f"record 1: feature 'x': {message}"):
        from_dicts(records, reshape={"x": [2]})
    assert_same(from_dicts(records, reshape={"x": [2]}, skip_bad=1)[0]["x"], np.array([1, 2]))


@pytest.mark.parametrize(
    ("shape", "message"), [("5x5", "has 24 values"), ("-1x-1", "one may be -1"), ("2by3", "sizes")]
)
def test_a_shape_that_no_record_takes_is_a_usage_error(shape, message):
    with pytest.raises(sw.UsageError, match=message):
        convert(sw.HDF5(write_h5("a.h5", x=noise(5, 24))), reshape={"x": shape})


def test_leaving_out_most_of_a_file_is_asked_about():
    with h5py.File("a.h5", "w") as file:
        for case in range(2):
            file[f"{case}/age"] = 30 + case
            scan = file.create_dataset(f"{case}/scan", (900,), "u1", compression=32999, allow_unknown_filter=True)
            scan.id.write_direct_chunk((0,), bytes(900))
    (command,) = asked("convert", "hdf5", "a.h5", "--per-group", "*", "-o", "out").values()
    cli(*command)
    assert column(sw.open("out"), "age") == [30, 31]


def test_strict_stops_where_a_row_would_be_skipped():
    command = ["convert", "table", put("a.csv", "name,n\na,1\nb,2\nc,4\nTotal,7\n"), "-o", "out"]
    assert "--strict changes nothing" in cli(*command, "--strict", status=1).stderr
    assert not Path("out/manifest.json").exists()
    cli(*command)
    assert column(sw.open("out"), "n") == [1, 2, 4]
