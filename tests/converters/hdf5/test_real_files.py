"""Every real HDF5, netCDF and MAT file reads back equal to an independent oracle, or is refused for a listed reason."""

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np
import pytest

import shardwright as sw
from helpers import SHARED, assert_same, stored

REFUSED = {
    "test_ref_array1.mat": "MATLAB cell array",
    "test_ref_array2.mat": "MATLAB cell array",
    "netcdf_dummy_file.nc": "netCDF-3",
    "ubyte.nc": "netCDF-3",
    "dlc_openfield.h5": "pandas' own layout",
    "energy_complex.h5": "pandas' own layout",
    "Tables_lzo1.h5": "LZO",
    "elink.h5": "no datasets",
    "elink2.h5": "no datasets",
    "scalar.h5": "no sample axis",
    "times-nested-be.h5": "h5py has no type",
}
FILES = [path for path in sorted((SHARED / "hdf5").rglob("*")) if path.is_file()]


def check_hdf5(path):
    data = stored(sw.HDF5(path))
    records = list(data)
    if path.suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            file.set_auto_chartostring(False)
            for name, feature in data.schema.items():
                found, expected = np.array([record[name] for record in records]), file[name][:]
                if name == "azi_angle_trip":  # netCDF4 also masks what is outside valid_min, which we keep.
                    file[name].set_auto_mask(False)
                    expected = np.ma.asarray(file[name][:])
                if feature.dtype == "text":
                    assert found.tolist() == np.char.decode(expected.filled(b"")).tolist()
                else:
                    np.testing.assert_array_equal(
                        found, expected.filled(np.nan) if found.dtype.kind == "f" else expected.data
                    )
        return
    with h5py.File(path) as file:
        for name in data.schema:
            parts = name.split("/")
            depth = next(n for n in range(1, len(parts) + 1) if isinstance(file["/".join(parts[:n])], h5py.Dataset))
            expected = file["/".join(parts[:depth])][()]
            for member in parts[depth:]:
                expected = expected[member]
            if name == "vlunicode_big":  # h5py forgets to swap it. The file holds one word twice.
                expected = file["vlunicode_little"][()]
            for record, value in zip(records, expected, strict=True):
                if data.schema[name].dtype == "text":
                    assert [text.encode() for text in np.ravel(record[name])] == np.ravel(value).tolist()
                else:
                    assert_same(record[name], value)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(SHARED)))
def test_a_real_file(path):
    if path.name in REFUSED:
        with pytest.raises(sw.DataError, match=REFUSED[path.name]):
            check_hdf5(path)
    else:
        check_hdf5(path)
