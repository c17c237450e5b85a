"""netCDF-3 and netCDF-4, against the netCDF4 library."""

import datetime
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.arrays import netcdf
from support import assert_same, column, convert, noise, put, stored
from support.arrays import (
    error_of,
    following,
    readings,
    stacked,
    strictly,
)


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
        for number, (dtype, stated) in enumerate(ATTRIBUTES):
            attributes = dict(stated)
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
    monkeypatch.setattr(netcdf, "MAPPED_BYTES", 100)
    found = []
    for form in ("NETCDF4", "NETCDF3_CLASSIC"):
        write_weather("a.nc", form)
        convert(sw.HDF5("a.nc", **options), form)
        data = sw.open(form)
        found.append((dict(data.schema), {name: column(data, name) for name in data.schema}))
    assert found[0] == found[1]
    assert sw.validate("NETCDF3_CLASSIC", against_source=True).ok


@formats
def test_records_along_a_grid_s_axis_are_a_question(form):
    values = write_weather("a.nc", form, ("lat", "lon", "time"))
    rows, times, whole = readings("a.nc")
    assert_same(whole[0]["température"], values)
    assert_same(stacked(times, "température"), np.moveaxis(values, -1, 0))
    assert_same(stacked(rows, "température"), values)


def test_integers_that_floats_cannot_hold_are_kept_by_raw():
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("n", data=[[2**62 + 1, -1]]).attrs["_FillValue"] = -1
    assert column(following(error_of("a.nc"), "--raw", "a.nc"), "n") == [[2**62 + 1, -1]]


def test_netcdf3_that_is_cut_off_is_an_error():
    write_weather("a.nc", "NETCDF3_CLASSIC")
    put("a.nc", Path("a.nc").read_bytes()[:-30])
    with pytest.raises(sw.DataError, match=r"a\.nc: it is damaged or cut off"):
        convert(sw.HDF5("a.nc"))


def write_days(
    path, times, units, calendar=None, *, form="NETCDF4", levels=(500, 850), unit="K", grid=("y", "x"), name="t"
):
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dimension, size in {"time": len(times), "level": 2, "y": 3, "x": 3, "two": 2}.items():
            file.createDimension(dimension, size)
        time = file.createVariable("time", "f8", ("time",))
        time[:] = times
        time.setncatts({"units": units, "bounds": "time_bnds"} | ({"calendar": calendar} if calendar else {}))
        file.createVariable("time_bnds", "f8", ("time", "two"))[:] = np.add.outer(times, [0, 1])
        file.createVariable("level", "i4", ("level",))[:] = levels
        values = file.createVariable(name, "f4", ("time", "level", *grid))
        values[:], values.units = noise(len(times), 2, 3, 3), unit
    return path


@formats
def test_files_that_count_from_their_own_start_give_real_times(form):
    write_days("1.nc", [0, 6.5], "hours since 2020-01-01", form=form)
    write_days("2.nc", [0, 1], "days since 2020-02-01 00:00:00 +01:00", form=form)
    data = sw.open(strictly("*.nc"))
    times = np.array(["2020-01-01T00", "2020-01-01T06:30", "2020-01-31T23", "2020-02-01T23"], "M8[us]")
    assert_same(stacked(data, "time"), times)
    assert_same(stacked(data, "time_bnds")[:, 0], times)
    assert (data.schema["t"].units, data.schema["t"].axes) == ("K", ("level: 500.0, 850.0", "y", "x"))
    assert "time" in error_of("*.nc", "--raw")


@settings(max_examples=15)
@given(
    st.sampled_from(["seconds", "minutes", "hours", "days"]),
    st.sampled_from(["1-1-1 00:00:0.0", "1800-01-01", "1970-01-01T12:00:00Z"]),
    st.sampled_from(["standard", "proleptic_gregorian"]),
    st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2300, 1, 1)),
)
def test_times_are_those_of_netcdf4(step, origin, calendar, near):
    units = f"{step} since {origin}"
    numbers = np.floor(netCDF4.date2num(near, units, calendar)) + np.array([0, 0.25, 3])
    expected = [np.datetime64(date.isoformat(), "us") for date in netCDF4.num2date(numbers, units, calendar)]
    assert_same(netcdf.Clock.of(units, calendar).column(numbers, np.False_).values, expected)


def test_a_model_s_calendar_keeps_its_numbers_and_its_units():
    result = convert(sw.HDF5(write_days("1.nc", [0, 59], "days since 2000-01-01", "360_day")))
    assert column(sw.open("out"), "time") == [0, 59]
    assert result.schema["time"].units == "days since 2000-01-01 (360_day calendar)"
    write_days("2.nc", [0, 1], "days since 2001-01-01", "360_day")
    assert "Bring them to one unit" in error_of("*.nc")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": (850, 500)}, "level: 850.0, 500.0"),
        ({"unit": "degC"}, "'degC'"),
        ({"grid": ("x", "y")}, r"axis \(x\)"),
    ],
    ids=str,
)
def test_files_and_appends_in_other_units_or_on_another_grid_are_refused(change, message):
    convert(sw.HDF5(write_days("1.nc", [0, 1], "days since 2000-01-01")))
    write_days("2.nc", [2, 3], "days since 2000-01-01", **change)
    with pytest.raises(sw.DataError, match=rf"2\.nc.*{message}.*1\.nc"):
        convert(sw.HDF5("*.nc"), "both")
    with pytest.raises(sw.DataError, match=rf"2\.nc.*{message}.*the dataset"):
        convert(sw.HDF5("2.nc"), append=True)


def test_a_file_for_each_variable():
    for name in ("u", "v"):
        write_days(f"era_{name}_2000.nc", [0, 1], "days since 2000-01-01", name=name)
    assert set(stored(sw.HDF5("*.nc")).schema) == {"time", "time_bnds", "u", "v"}
    write_days("era_v_2000.nc", [1, 2], "days since 2000-01-01", name="v")
    assert "they differ in time" in error_of("*.nc")


def test_a_grid_s_own_arrays_do_not_outweigh_a_few_time_steps():
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, size in {"time": 2, "y": 30, "x": 40}.items():
            file.createDimension(name, size)
        for name in ("nav_lat", "nav_lon", "area"):
            file.createVariable(name, "f4", ("y", "x"))[:] = 1
        file.createVariable("sst", "f4", ("time", "y", "x"))[:] = 2
    assert stored(sw.HDF5("a.nc")).schema == {"sst": sw.Feature("float32", (30, 40), axes=("y", "x"))}
