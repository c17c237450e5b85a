"""Zarr stores of both versions."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import zarr

import shardwright as sw
from support import assert_same, column, convert, noise, put, stored
from support.arrays import by_split, error_of, readings, stacked, strictly

pytestmark = pytest.mark.filterwarnings("ignore::Warning:zarr")
versions = pytest.mark.parametrize("version", [2, 3])


def write_zarr(path, version, arrays, **options):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        values = np.asarray(values)
        root.create_array(name, data=values, chunks=(4, *values.shape[1:]), **options)
    return root


@versions
def test_a_store_reads_as_hdf5_does(version):
    names = np.array(["é", "b"] * 5, np.dtypes.StringDType())
    arrays = {"train/x": noise(10, 3, 2), "train/name": names, "test/x": noise(3, 3, 2, seed=1), "test/name": names[:3]}
    write_zarr("a.zarr", version, arrays)
    out = strictly("a.zarr", "--label", "name", "--shards", "3")
    assert by_split(out, "name") == {"train": [1, 0] * 5, "test": [1, 0, 1]}
    assert_same(stacked(sw.open(out, "train"), "x"), arrays["train/x"])
    assert sw.validate(out, against_source=True).ok
    zarr.open_array("a.zarr/test/x")[0] = 0
    assert not sw.validate(out, against_source=True).ok


def test_a_lone_sharded_array_and_a_glob_of_stores():
    for number in range(2):
        zarr.create_array(f"{number}.zarr", data=noise(9, 5, seed=number), chunks=(2, 5), shards=(4, 5))
    assert_same(stacked(stored(sw.HDF5("*.zarr")), "data"), np.vstack([noise(9, 5), noise(9, 5, seed=1)]))
    assert column(stored(sw.HDF5(".", per_file=True), "whole"), "key") == ["0.zarr", "1.zarr"]


@versions
def test_xarray_s_conventions(version):
    root = zarr.open_group("a.zarr", mode="w", zarr_format=version)

    def create(name, values, dimensions, fill=None, **attributes):
        if version == 2:
            root.create_array(
                name, data=values, fill_value=fill, attributes=attributes | {"_ARRAY_DIMENSIONS": dimensions}
            )
        else:
            attributes |= {} if fill is None else {"_FillValue": fill}
            root.create_array(name, data=values, dimension_names=dimensions, attributes=attributes)

    create("time", np.array([0, 6]), ["time"], units="hours since 2020-01-01", calendar="proleptic_gregorian")
    create("lat", np.array([10.0, 20.0]), ["lat"])
    create("t", np.int16([[2, -9], [0, 4]]), ["time", "lat"], -9, scale_factor=0.5, units="K")
    data = stored(sw.HDF5("a.zarr"))
    assert set(data.schema) == {"time", "t"}
    assert_same(stacked(data, "time"), np.array(["2020-01-01T00", "2020-01-01T06"], "M8[us]"))
    np.testing.assert_array_equal(stacked(data, "t"), [[1, np.nan], [0, 2]])
    assert (data.schema["t"].units, data.schema["t"].axes) == ("K", ("lat: 10.0, 20.0",))


@versions
def test_absent_chunks_are_a_question_only_where_records_would_be_empty(version):
    x = noise(12, 3) | 1
    root = write_zarr("a.zarr", version, {"x": x, "label": [0] * 8 + [1] * 4}, fill_value=0)
    assert column(stored(sw.HDF5("a.zarr")), "label") == [0] * 8 + [1] * 4
    root["x"][6:] = 0
    assert [len(data) for data in readings("a.zarr")] == [6, 12]


def test_episode_ends_make_groups():
    write_zarr("a.zarr", 2, {"data/action": noise(5, 2), "data/state": noise(5, 3), "meta/episode_ends": [2, 5]})
    data = stored(sw.HDF5("a.zarr"))
    assert data.schema["episode"].groups
    assert column(data, "episode") == ["a.zarr/0"] * 2 + ["a.zarr/1"] * 3


def test_a_damaged_chunk_costs_only_its_own_records():
    write_zarr("a.zarr", 3, {"x": noise(12, 3), "id": np.arange(12)})
    put("a.zarr/x/c/1/0", b"junk")
    assert "a.zarr, record 4: x cannot be read" in error_of("a.zarr")
    assert column(stored(sw.HDF5("a.zarr"), skip_bad=4), "id") == [0, 1, 2, 3, 8, 9, 10, 11]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("place", ["filters", "compressor"])
def test_a_pickle_codec_is_never_run(place):
    write_zarr("a.zarr", 2, {"x": noise(4, 300), "y": np.arange(4)})
    metadata = json.loads(Path("a.zarr/y/.zarray").read_text()) | {"compressor": None}
    metadata[place] = [{"id": "pickle"}] if place == "filters" else {"id": "pickle"}
    put("a.zarr/y/.zarray", json.dumps(metadata))
    put("a.zarr/y/0", pickle.dumps(Trap()))
    assert "Left out y: it holds pickles, which are never loaded." in convert(sw.HDF5("a.zarr")).notes
    assert "never loaded" in error_of("a.zarr", "--feature", "y")
    assert "never loaded" in error_of("a.zarr/y")
    assert not Path("ran").exists()


def test_damaged_metadata_is_an_error():
    put("a.zarr/zarr.json", "{")
    assert "a.zarr: the zarr library cannot open it" in error_of("a.zarr")
