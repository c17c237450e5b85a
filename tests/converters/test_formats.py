"""Each format is told by what its own library writes, under a name that says nothing."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from shardwright.converters import formats
from shardwright.errors import addressing
from support import image_bytes, noise, put, write_h5

TABLE = pa.table({"x": [1]})


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def stream(file):
    with pa.ipc.new_stream(file, TABLE.schema) as writer:
        writer.write_table(TABLE)


def tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", "x\n1\n")


READ = {
    "parquet": (written(lambda file: pyarrow.parquet.write_table(TABLE, file)), formats.PARQUET),
    "feather": (written(lambda file: pyarrow.feather.write_feather(TABLE, file)), formats.ARROW),
    "stream": (written(stream), formats.ARROW_STREAM),
    "npy": (written(lambda file: np.save(file, [1])), formats.NPY),
    "npz": (written(lambda file: np.savez(file, x=[1])), formats.NPZ),
    "image": (image_bytes(noise(2, 2)), formats.IMAGE),
    "lines": (b'{"x": 1}\n', formats.JSON),
    "array": ('[\n {"x": 1}]'.encode("utf-16"), formats.JSON),
    "lists": (b"[1, 2]\n[3, 4]\n", formats.JSON),
    "brackets": (b"[id],[name]\n1,a\n", formats.TEXT),
    "a list in a cell": (b"[1, 2]\tcat\n", formats.TEXT),
    "clocks": (b"1 12:30 13:45\n", formats.TEXT),
    "a header like Parquet": (b"PAR1,PAR2\n1,2\n", formats.TEXT),
    "gzip": (gzip.compress(b"x\n1\n", mtime=0), formats.TEXT),
    "bzip2": (bz2.compress(b'{"x": 1}'), formats.JSON),
    "xz": (lzma.compress(b'{"x": 1}'), formats.JSON),
    "zstd": (pa.compress(b'{"x": 1}', "zstd", asbytes=True), formats.JSON),
}
NIFTI = struct.pack("<i", 348).ljust(344, b"\0") + b"n+1\0"
OWN_FUNCTION = {
    "a tar archive": gzip.compress(written(tar)),
    "a ZIP archive": written(zipped),
    "in Weka's format": b"% Made in 1998\n\n@RELATION iris\n",
    "DICOM": bytes(128) + b"DICM\x02\0\0\0UL",
    "NIfTI": gzip.compress(NIFTI),
    "a video": b"\0\0\0\x18ftypmp42",
    "optical flow": struct.pack("<fii", 202021.25, 2, 2),
    "in the format of libsvm": b"+1 1:0.5 3:2\n-1 2:1\n",
}


@pytest.mark.parametrize("case", READ)
def test_a_format_is_told_by_its_content(case):
    data, expected = READ[case]
    assert formats.format_of(os.path.abspath(put("file", data))) is expected


@pytest.mark.parametrize("name", OWN_FUNCTION)
def test_what_no_source_reads_is_named_with_the_way_to_read_it(name):
    with addressing(command_line=True):
        advice = formats.suggest_source(os.path.abspath(put("file", OWN_FUNCTION[name])), "table")
    assert advice.startswith(f"it is {name}") and "`shardwright convert files --map`" in advice


def test_a_file_for_another_source_names_it():
    url = os.path.abspath(write_h5("file", x=[1]))
    assert (formats.suggest_source(url, "table"), formats.suggest_source(url, "hdf5")) == (
        "it is HDF5. Use sw.HDF5",
        None,
    )
    put("store/zarr.json", "{}")
    assert formats.suggest_source(os.path.abspath("store"), "table") == "it is a Zarr store. Use sw.HDF5"
    assert "never loaded" in formats.suggest_source(os.path.abspath(put("file", pickle.dumps([1] * 9))), "table")
