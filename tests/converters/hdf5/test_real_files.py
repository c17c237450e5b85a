"""Every real HDF5, netCDF and MAT file reads back equal to an independent oracle, or is refused for a listed reason."""

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np
import pytest
import scipy.sparse
from hdf5_helpers import error_of, following, stacked, strictly, warning_of

import shardwright as sw
from helpers import SHARED, advised, assert_same, column, convert

REFUSED = {
    "test_ref_array2.mat": "mix text with numbers",
    "dlc_openfield.h5": "pandas' own layout",
    "energy_complex.h5": "pandas' own layout",
    "Tables_lzo1.h5": "LZO",
    "elink.h5": "no datasets",
    "elink2.h5": "no datasets",
    "scalar.h5": "no sample axis",
    "times-nested-be.h5": "h5py has no type",
}
IN_DOUBT = {
    "blosc.h5": "looks like one volume",
    "20171025_2056.Cloud_Top_Height.nc": "is one of a grid",
    "resizable.hdf5": "Most of the source is left out",
    "float.h5": "Most of the source is left out",
}
FILES = [path for path in sorted((SHARED / "hdf5").rglob("*")) if path.is_file()]


def check_netcdf(path, data):
    records = list(data)
    with netCDF4.Dataset(path) as file:
        file.set_auto_chartostring(False)
        for name, feature in data.schema.items():
            expected = file[name][:]
            if feature.dtype == "text":
                assert column(records, name) == np.char.decode(expected.filled(b"")).tolist()
            else:
                found = np.array(column(records, name), float)
                np.testing.assert_array_equal(found, expected.astype(float).filled(np.nan))


def check_hdf5(path):
    warnings = convert(sw.HDF5(path)).warnings
    assert [IN_DOUBT[path.name] in warning for warning in warnings] == [True] * (path.name in IN_DOUBT)
    data = sw.open("out")
    records = list(data)
    if path.suffix == ".nc":
        check_netcdf(path, data)
        return
    if path.name == "test_ref_array1.mat":
        assert records == [{"ANN/my_arr": ""}] * 3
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


def test_a_file_for_each_sample_in_hdf5(shared):
    files = shared / "layouts/file_per_sample_h5"
    records = list(following(error_of(files / "*.h5"), "--per-file", files / "*.h5"))
    assert column(records, "key") == ["1.h5", "2.h5"]
    for record in records:
        with h5py.File(files / record.pop("key")) as file:
            assert record.keys() == set(file)
            for name, value in record.items():
                assert_same(value, file[name][()])


def test_a_file_for_each_sample_in_netcdf(shared):
    files = shared / "layouts/file_per_sample_nc"
    records = list(following(warning_of(files / "*/*.nc"), "--per-file", files / "*/*.nc"))
    assert len(records) == 4
    for record in records:
        with netCDF4.Dataset(files / record.pop("key")) as file:
            assert record.keys() == file.variables.keys()
            for name, value in record.items():
                np.testing.assert_array_equal(value, file[name][:].astype(float).filled(np.nan))


def test_nested_groups_keep_their_events_attributes_and_splits(shared):
    path = shared / "layouts/nested_groups.h5"
    flags = advised(warning_of(path), "--per-group")
    assert advised(warning_of(path, per_group=flags[1]), "--split-column") == ["--split-column", "attrs/split"]
    out = strictly(path, *flags, "--own-splits")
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
