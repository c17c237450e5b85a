"""Every real HDF5, netCDF and MAT file reads back equal to an independent oracle, or is refused for a listed reason."""

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np
import pytest
import scipy.sparse

import shardwright as sw
from support import SHARED, advised, assert_same, column, stored
from support.arrays import (
    error_of,
    readings,
    stacked,
    strictly,
)

REFUSED = {
    "test_ref_array2.mat": "mix text with numbers",
    "dlc_openfield.h5": "pandas' own layout",
    "energy_complex.h5": "pandas' own layout",
    "Tables_lzo1.h5": "LZO",
    "elink.h5": "no datasets",
    "elink2.h5": "no datasets",
    "times-nested-be.h5": "h5py has no type",
}
ASKING = {"blosc.h5", "20171025_2056.Cloud_Top_Height.nc"}  # They may be one sample.
ASKING |= {"compressed.hdf5", "resizable.hdf5", "float.h5", "tdset.h5"}  # Their datasets are numbered.
ASKING |= {"nested-type-with-gaps.h5", "h5ex_g_traverse.h5"}  # Their values were never written.
FILES = [path for path in sorted((SHARED / "hdf5").rglob("*")) if path.is_file()]


def rows_of(array, data, name):
    """The ways in which an array can be the rows of a dataset's feature, or its only record."""
    if "key" in data.schema:
        return [array[None]] if len(data) == 1 else []
    return [np.moveaxis(array, axis, 0) for axis, size in enumerate(array.shape) if size == len(data)]


def check_netcdf(path, data):
    records = list(data)
    with netCDF4.Dataset(path) as file:
        file.set_auto_chartostring(False)
        for name in (name for name in data.schema if name != "key" and not name.startswith("attrs/")):
            expected, dtype = rows_of(np.ma.asarray(file[name][...]), data, name)[0], data.schema[name].dtype
            if dtype == "text":
                assert column(records, name) == np.char.decode(expected.filled(b"")).tolist()
            elif dtype.startswith("datetime64"):
                dates = netCDF4.num2date(expected, file[name].units, only_use_cftime_datetimes=False)
                assert column(records, name) == dates.tolist()
            else:
                found = np.array(column(records, name), float)
                np.testing.assert_array_equal(found, expected.astype(float).filled(np.nan))


def value_in(file, name):
    parts = name.split("/")
    depth = next(n for n in range(1, len(parts) + 1) if isinstance(file["/".join(parts[:n])], h5py.Dataset))
    value = file["/".join(parts[:depth])][()]
    for member in parts[depth:]:
        value = value[member]
    return value


def check_hdf5(path, data):
    records = list(data)
    with h5py.File(path) as file:
        for name in (name for name in data.schema if name != "key" and "attrs/" not in name):
            own = "vlunicode_little" if name == "vlunicode_big" else name  # h5py forgets to swap it. They are equal.
            keys = [key for key in dict.fromkeys(record.get("key") for record in records) if key and key in file]
            if keys:
                values = [value_in(file, key if own == "data" else f"{key}/{own}") for key in keys]
                ways = [values] if len(values) == len(records) else [[row for value in values for row in value]]
            else:
                ways = rows_of(np.asarray(value_in(file, own)), data, name)
            found = [record[name] for record in records]
            if data.schema[name].dtype == "text":
                found = [np.char.encode(np.asarray(value, str)) for value in found]
            assert any(all(map(np.array_equal, found, rows)) and len(rows) == len(found) for rows in ways), name
            if not keys and data.schema[name].dtype != "text":
                assert np.asarray(found[0]).dtype.name == np.asarray(ways[0][0]).dtype.name


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(SHARED)))
def test_a_real_file(path):
    if path.name in REFUSED:
        assert REFUSED[path.name] in error_of(path)
    elif path.name == "test_ref_array1.mat":
        assert list(stored(sw.HDF5(path))) == [{"ANN/my_arr": ""}] * 3
    else:
        for data in readings(path) if path.name in ASKING else [stored(sw.HDF5(path))]:
            (check_netcdf if path.suffix == ".nc" else check_hdf5)(path, data)


def test_a_file_for_each_sample_in_hdf5(shared):
    files = shared / "layouts/file_per_sample_h5"
    records = list(stored(sw.HDF5(files)))
    assert column(records, "key") == ["1.h5", "2.h5"]
    for record in records:
        with h5py.File(files / record.pop("key")) as file:
            assert record.keys() == set(file)
            for name, value in record.items():
                assert_same(value, file[name][()])


def test_a_file_for_each_sample_in_netcdf(shared):
    files = shared / "layouts/file_per_sample_nc"
    records = list(stored(sw.HDF5(files)))
    assert len(records) == 4
    for record in records:
        with netCDF4.Dataset(files / record.pop("key")) as file:
            assert record.keys() == file.variables.keys()
            for name, value in record.items():
                np.testing.assert_array_equal(value, file[name][:].astype(float).filled(np.nan))


def test_nested_groups_keep_their_events_attributes_and_splits(shared):
    path = shared / "layouts/nested_groups.h5"
    out = strictly(path, *advised(error_of(path, status=2), "--per-group"))
    with h5py.File(path) as file:
        for split in ("train", "validation", "test"):
            records = list(sw.open(out, split))
            assert len(records) == 4
            for record in records:
                patch = file[record["key"]]
                assert (patch.parent.attrs["split"], record["attrs/split"]) == (split, split)
                assert record["attrs/magnitude"] == patch.parent.attrs["magnitude"]
                for name in patch:
                    assert_same(record[name], patch[name][()])


def test_anndata_has_a_record_for_each_cell(shared):
    path = shared / "layouts/sparse.h5ad"
    data = sw.open(strictly(path))
    assert not [name for name in data.schema if "var" in name or name.startswith("uns")]
    with h5py.File(path) as file:
        for name in ("X", "layers/sparse", "obsm/sparse", "obsp/sparse", "raw/X"):
            trio = tuple(file[name][part][()] for part in ("data", "indices", "indptr"))
            assert_same(stacked(data, name), scipy.sparse.csr_matrix(trio, file[name].attrs["shape"]).toarray())
        categories = file["obs/__categories/obs_cat"].asstr()[()]
        classes = np.array(data.schema["obs/obs_cat"].classes)
        assert classes[stacked(data, "obs/obs_cat")].tolist() == categories[file["obs/obs_cat"][()]].tolist()
        assert column(data, "obs/_index") == file["obs/_index"].asstr()[()].tolist()
