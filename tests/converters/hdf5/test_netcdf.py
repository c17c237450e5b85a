"""netCDF-3 and netCDF-4, against the netCDF4 library."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from hdf5_helpers import error_of, following, stacked, strictly, warning_of

import shardwright as sw
from helpers import assert_same, column, convert, noise, put, stored
from shardwright.converters.hdf5 import netcdf3


def test_netcdf_gaps_and_packing():
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("count", data=np.int32([1, -9, 3])).attrs["_FillValue"] = np.int32(-9)
        attributes = {
            "_Unsigned": "true",
            "missing_value": np.int8(-1),
            "scale_factor": np.float32(0.5),
            "add_offset": np.float32(1),
        }
        file.create_dataset("grid", data=np.int8([[-2, -1]] * 3)).attrs.update(attributes)
    data = stored(sw.HDF5("a.nc"))
    assert (column(data, "count"), data.schema["count"].dtype) == ([1, None, 3], "int32")
    assert_same(data[0]["grid"], np.float32([128, np.nan]))
    assert_same(stored(sw.HDF5("a.nc", raw=True), "raw")[0]["grid"], np.int8([-2, -1]))


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:.*test_netcdf")
formats = pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
STORED = [[0, 5, -3], [100, 7, -32767], [-1, 20, 1]]
ATTRIBUTES = [
    ("f4", {}),
    ("i2", {}),
    ("i1", {}),
    ("i2", {"missing_value": np.float32(-9.96921e36)}),
    ("i2", {"missing_value": np.float64([5, 7])}),
    ("i4", {"missing_value": 5.5}),
    ("i2", {"valid_range": np.int16([0, 20]), "scale_factor": np.float32(0.5)}),
    ("i2", {"valid_range": np.float32([0.5, 20])}),
    ("f8", {"valid_min": 0}),
    ("i4", {"valid_max": 7, "_FillValue": -1}),
    ("i2", {"_Unsigned": "true", "valid_range": np.int16([1, -2])}),
]


@formats
def test_gaps_are_those_that_netcdf4_masks(form):
    with netCDF4.Dataset("a.nc", "w", format=form) as file:
        file.createDimension("time", None)
        file.createDimension("n", 3)
        for number, (dtype, given) in enumerate(ATTRIBUTES):
            attributes = dict(given)
            fill = attributes.pop("_FillValue", None)
            for name, dimensions in ((f"grid{number}", ("time", "n")), (f"single{number}", ("time",))):
                variable = file.createVariable(name, dtype, dimensions, fill_value=fill)
                values = np.array(STORED).astype(dtype)
                variable[:3] = values if len(dimensions) == 2 else values[:, 0]
                variable[3] = np.ma.masked
                variable.setncatts(attributes)
    records = list(sw.open(strictly("a.nc")))
    with netCDF4.Dataset("a.nc") as file:
        for name, variable in file.variables.items():
            found = np.array(column(records, name), float)
            np.testing.assert_array_equal(found, variable[:].astype(float).filled(np.nan), name)


def test_a_double_missing_value_marks_the_nearest_float():
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("t", data=np.float32([1, -999.9])).attrs["missing_value"] = -999.9
    assert column(stored(sw.HDF5("a.nc")), "t") == [1, None]


def write_weather(path, form, dimensions=("time", "lat", "lon")):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.setncatts({"title": "weather", "mode": "w"})
        for name, size in {"time": 4, "lat": 4, "lon": 5, "chars": 2}.items():
            file.createDimension(name, None if name == dimensions[0] else size)
        values = noise(*(5 if name == "lon" else 4 for name in dimensions)).astype("i2")
        file.createVariable("température", "i2", dimensions)[:] = values
        file.createVariable("time", "f8", ("time",))[:] = np.arange(4)
        file.createVariable("lat", "f4", ("lat",))[:] = np.arange(4)
        file.createVariable("station", "S1", ("time", "chars"))[:] = np.full((4, 2), b"a")
        file.createVariable("crs", "i4", ())[...] = 4326
    return values


@pytest.mark.parametrize("options", [{}, {"raw": True}, {"per_file": True}, {"axis": -1}], ids=str)
def test_netcdf3_gives_the_dataset_of_its_netcdf4_twin(options, monkeypatch):
    monkeypatch.setattr(netcdf3, "MAPPED_BYTES", 100)
    found = []
    for form in ("NETCDF4", "NETCDF3_CLASSIC"):
        write_weather("a.nc", form)
        result = convert(sw.HDF5("a.nc", **options), form)
        data = sw.open(form)
        found.append((dict(data.schema), {name: column(data, name) for name in data.schema}, result.warnings))
    assert found[0] == found[1]
    assert sw.validate("NETCDF3_CLASSIC", against_source=True).ok


@formats
def test_records_along_a_grid_s_axis_are_in_doubt(form):
    values = write_weather("a.nc", form, ("lat", "lon", "time"))
    warning = warning_of("a.nc")
    assert_same(following(warning, "--per-file", "a.nc")[0]["température"], values)
    assert_same(stacked(following(warning, "--axis", "a.nc"), "température"), np.moveaxis(values, -1, 0))
    assert_same(stacked(following(warning, "--no-per-file", "a.nc"), "température"), values)


def test_integers_that_floats_cannot_hold_are_kept_by_raw():
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("n", data=[[2**62 + 1, -1]]).attrs["_FillValue"] = -1
    assert column(following(error_of("a.nc"), "--raw", "a.nc"), "n") == [[2**62 + 1, -1]]


def test_netcdf3_that_is_cut_off_is_an_error():
    write_weather("a.nc", "NETCDF3_CLASSIC")
    put("a.nc", Path("a.nc").read_bytes()[:-30])
    with pytest.raises(sw.DataError, match=r"a\.nc: it is damaged or cut off"):
        convert(sw.HDF5("a.nc"))
