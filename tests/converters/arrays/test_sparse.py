"""Sparse matrices and AnnData's columns, against SciPy."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.arrays import sparse
from support import assert_same, column, convert, noise, stored, write_h5
from support.arrays import (
    stacked,
    strictly,
)


def matrix(rows=12, columns=7, form="csr", seed=0):
    return scipy.sparse.random(rows, columns, 0.3, form, np.float32, random_state=seed)


def put_trio(file, prefix, values):
    file.update({prefix + name: getattr(values, name) for name in ("data", "indices", "indptr")})


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("style", ["anndata", "h5sparse", "shape", "prefix", "root"])
def test_a_row_for_each_sample(form, style):
    values = matrix(form=form)
    prefix, name = {"prefix": ("X_", "X"), "root": ("", "matrix")}.get(style, ("X/", "X"))
    with h5py.File("a.h5", "w") as file:
        put_trio(file, prefix, values)
        file["label"] = np.arange(12)
        if style == "anndata":
            file["X"].attrs.update({"encoding-type": f"{form}_matrix", "shape": values.shape})
        elif style == "h5sparse":
            file["X"].attrs.update(h5sparse_format=form, h5sparse_shape=values.shape)
        else:
            file[f"{prefix}shape"] = values.shape
    data = sw.open(strictly("a.h5"))
    assert set(data.schema) == {name, "label"}
    assert_same(stacked(data, name), values.toarray())
    assert_same(stacked(stored(sw.HDF5("a.h5", features={"v": name}, axis=1)), "v"), values.toarray().T)


def test_a_trio_with_no_shape_is_as_wide_as_its_last_index():
    with h5py.File("a.h5", "w") as file:
        file.update(data=[5, 1, 2], indices=[3, 1, 1], indptr=[0, 1, 1, 3])
    assert column(stored(sw.HDF5("a.h5")), "matrix") == [[0, 0, 0, 5], [0, 0, 0, 0], [0, 3, 0, 0]]
    raw = stored(sw.HDF5("a.h5", raw=True), "raw")
    assert (column(raw, "matrix/indices"), column(raw, "matrix/data")) == ([[3], [], [1, 1]], [[5], [], [1, 2]])


@pytest.mark.parametrize("genes", [5, 40])
def test_10x_has_a_record_for_each_barcode(genes):
    values = matrix(genes, 6, "csc")
    with h5py.File("a.h5", "w") as file:
        put_trio(file, "matrix/", values)
        file.update({"matrix/shape": values.shape, "matrix/barcodes": np.array(list("abcdef"), "S1")})
        file.update({f"matrix/features/{name}": np.array(["g"] * genes, "S1") for name in ("id", "name")})
    data = sw.open(strictly("a.h5"))
    assert_same(stacked(data, "matrix"), values.toarray().T)
    assert column(data, "matrix/barcodes") == list("abcdef")


@settings(max_examples=25)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_transposing_in_bands_of_any_size(rows, columns, at_once, seed):
    values = matrix(rows, columns, "csc", seed)
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as copy, pytest.MonkeyPatch.context() as patch:
        put_trio(file, "", values)
        patch.setattr(sparse, "VALUES_AT_ONCE", at_once)
        sparse.transpose(file, sparse.MatrixPaths("indptr", "indices", "data"), rows, copy)
        found = scipy.sparse.csr_matrix((copy["data"][()], copy["indices"][()], copy["indptr"][()]), values.shape)
    assert_same(found.toarray(), values.toarray())


def test_an_index_outside_the_shape_is_a_bad_record():
    write_h5("a.h5", data=[5, 1, 2], indices=[0, 9, 1], indptr=[0, 1, 2, 3], shape=[3, 2])
    with pytest.raises(sw.DataError, match="record 1: matrix: it has an index outside"):
        convert(sw.HDF5("a.h5"))
    assert column(stored(sw.HDF5("a.h5"), skip_bad=1), "matrix") == [[5, 0], [0, 2]]


def write_anndata(path, categories, codes):
    with h5py.File(path, "w") as file:
        file.update({"X": noise(3, 3), "var/_index": list("uvw"), "var/mean": [1.0, 2, 3], "uns/colours": [1, 2, 3]})
        file.update({"obs/kind/categories": categories, "obs/kind/codes": np.int8(codes)})
        file.update({"obs/age/values": [30, 0, 50], "obs/age/mask": [False, True, False]})
        file["obs/kind"].attrs["encoding-type"] = "categorical"
        file["obs/age"].attrs["encoding-type"] = "nullable-integer"


def test_anndata_s_categories_are_matched_by_name_and_its_genes_are_no_features():
    write_anndata("1.h5ad", ["b", "t"], [1, -1, 0])
    write_anndata("2.h5ad", ["nk", "t"], [0, 1, 0])
    data = sw.open(strictly("*.h5ad"))
    assert set(data.schema) == {"X", "obs/kind", "obs/age"}
    assert data.schema["obs/kind"].classes == ("b", "t", "nk")
    assert column(data, "obs/kind") == [1, None, 0, 2, 1, 2]
    assert column(data, "obs/age") == [30, None, 50] * 2
