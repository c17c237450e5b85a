"""HDF5, netCDF and MAT files on an S3 emulator that these tests start on loopback."""

# ruff: noqa: F811

import io
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import shardwright as sw
from shardwright.converters.arrays.hdf5 import _StoreFile
from support import assert_same, column, convert, noise, put, stored, write_h5
from support.arrays import (
    stacked,
    write_mat,
)
from support.emulators import emulators, upload  # noqa: F401
from support.emulators import folder as new_folder


def uploaded():
    """The folder on the store that holds a copy of every file here."""
    root = new_folder("s3")
    for path in filter(Path.is_file, Path().rglob("*")):
        upload(f"{root}/{path}", path.read_bytes())
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"features": ["y"]}, {"features": ["soft"]}, {"features": ["g/x"]}, {"per_file": True}, {"per_group": "g"}],
    ids=str,
)
def test_a_link_to_another_file_is_refused_and_works_from_a_disk(emulators, options):
    write_h5("b.h5", x=[7, 8])
    links = {"y": h5py.ExternalLink("b.h5", "/x"), "soft": h5py.SoftLink("/y"), "g": h5py.ExternalLink("b.h5", "/")}
    write_h5("a.h5", x=[1, 2], **links)
    folder = uploaded()
    with pytest.raises(sw.DataError, match=r"links to b\.h5.*Copy the files to a disk"):
        convert(sw.HDF5(f"{folder}/a.h5", **options))
    data = stored(sw.HDF5("a.h5", **options))
    assert [7, 8] in [np.ravel(column(data, name)).tolist() for name in data.schema]


@pytest.mark.slow
def test_virtual_and_external_values_are_refused_and_the_file_s_own_are_read(emulators):
    write_h5("b.h5", x=[7, 8])
    put("x.bin", b"ab")
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("b.h5", "x", (2,))
    with h5py.File("a.h5", "w") as file:
        file.update(x=[1, 2], soft=h5py.SoftLink("/x"))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", (2,), "u1", external="x.bin")
    url = f"{uploaded()}/a.h5"
    for name in ("virtual", "external"):
        with pytest.raises(sw.DataError, match="Copy the files to a disk"):
            convert(sw.HDF5(url, features=[name]))
    assert column(stored(sw.HDF5(url, features=["soft"])), "soft") == [1, 2]


@pytest.mark.slow
def test_a_twin_and_a_transposed_matrix_live_in_the_store_s_scratch(emulators):
    values = scipy.sparse.random(20, 6, 0.3, "csc", random_state=0)
    write_mat("a.mat", "7", X=values, y=np.ones((20, 1)))
    folder = uploaded()
    assert_same(stacked(stored(sw.HDF5(f"{folder}/a.mat"), f"{folder}/out"), "X"), values.toarray())


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store_and_an_npy_file_in_a_bucket(emulators, version):
    root = zarr.open_group("a.zarr", mode="w", zarr_format=version)
    root.create_array("g/x", data=noise(9, 3), chunks=(4, 3), shards=(8, 3) if version == 3 else None)
    np.save("a", noise(9, 3))
    folder = uploaded()
    assert_same(stacked(stored(sw.HDF5(f"{folder}/a.zarr"), shards=2), "g/x"), noise(9, 3))
    assert_same(stacked(stored(sw.HDF5(f"{folder}/a.npy"), "npy", shards=2), "data"), noise(9, 3))


def test_a_store_s_thread_never_waits_for_h5py_while_h5py_waits_for_it():
    write_h5("a.h5", x=[1, 2])
    stuck = []

    class Store(io.BytesIO):
        def readinto(self, buffer):
            garbage = [h5py.h5s.create_simple((1,))]  # To free this takes the lock that the reading thread holds.
            garbage.append(garbage)
            del garbage
            thread = threading.Thread(target=lambda: [[] for _ in range(20_000)], daemon=True)
            thread.start()
            thread.join(0 if any(stuck) else 20)
            stuck.append(thread.is_alive())
            return super().readinto(buffer)

    with h5py.File(_StoreFile(Store(Path("a.h5").read_bytes()))) as file:
        assert file["x"][:].tolist() == [1, 2]
    assert stuck and not any(stuck)
