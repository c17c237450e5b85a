"""HDF5, netCDF and MAT files on an S3 emulator that these tests start on loopback."""

import subprocess
import sys
import uuid
from pathlib import Path

import h5py
import numpy as np
import pytest
import s3fs
import scipy.sparse
from hdf5_helpers import stacked, write_mat

import shardwright as sw
from helpers import assert_same, column, convert, free_port, is_listening, put, stored, wait_until, write_h5


@pytest.fixture(scope="module")
def store():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            wait_until(lambda: is_listening(port))
            s3fs.S3FileSystem.clear_instance_cache()  # A cached one may belong to another test's emulator.
            filesystem = s3fs.S3FileSystem(skip_instance_cache=True)
            filesystem.mkdir("bucket")
            yield filesystem
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.kill()
        server.wait()


def uploaded(store):
    """The folder on the store that holds a copy of every file here."""
    folder = f"s3://bucket/{uuid.uuid4().hex}"
    for path in filter(Path.is_file, Path().iterdir()):
        store.pipe_file(f"{folder}/{path}", path.read_bytes())
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, {"features": ["y"]}, {"features": ["soft"]}, {"features": ["g/x"]}, {"per_file": True}, {"per_group": "g"}],
    ids=str,
)
def test_a_link_to_another_file_is_refused_and_works_from_a_disk(store, options):
    write_h5("b.h5", x=[7, 8])
    links = {"y": h5py.ExternalLink("b.h5", "/x"), "soft": h5py.SoftLink("/y"), "g": h5py.ExternalLink("b.h5", "/")}
    write_h5("a.h5", x=[1, 2], **links)
    folder = uploaded(store)
    with pytest.raises(sw.DataError, match=r"links to b\.h5.*Copy the files to a disk"):
        convert(sw.HDF5(f"{folder}/a.h5", **options))
    data = stored(sw.HDF5("a.h5", **options))
    assert [7, 8] in [np.ravel(column(data, name)).tolist() for name in data.schema]


def test_virtual_and_external_values_are_refused_and_the_file_s_own_are_read(store):
    write_h5("b.h5", x=[7, 8])
    put("x.bin", b"ab")
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("b.h5", "x", (2,))
    with h5py.File("a.h5", "w") as file:
        file.update(x=[1, 2], soft=h5py.SoftLink("/x"))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", (2,), "u1", external="x.bin")
    url = f"{uploaded(store)}/a.h5"
    for name in ("virtual", "external"):
        with pytest.raises(sw.DataError, match="Copy the files to a disk"):
            convert(sw.HDF5(url, features=[name]))
    assert column(stored(sw.HDF5(url, features=["soft"])), "soft") == [1, 2]


def test_a_twin_and_a_transposed_matrix_live_in_the_store_s_scratch(store):
    values = scipy.sparse.random(20, 6, 0.3, "csc", random_state=0)
    write_mat("a.mat", "7", X=values, y=np.ones((20, 1)))
    folder = uploaded(store)
    assert_same(stacked(stored(sw.HDF5(f"{folder}/a.mat"), f"{folder}/out"), "X"), values.toarray())
