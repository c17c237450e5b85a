import h5py
import numpy as np
import pytest

from shardwright.converters.arrays.hdf5 import open_hdf5
from shardwright.converters.arrays.tree import ArrayFile


@pytest.mark.parametrize("userblock", [0, 512])
@pytest.mark.parametrize("dtype", ["u1", ">i4", "<f2", ">f8"])
def test_slabs_are_what_h5py_reads_and_outlast_later_ones(tmp_path, dtype, userblock):
    values = np.random.default_rng(0).integers(0, 100, (30, 9000)).astype(dtype)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = values[::-1]
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=userblock) as file:
        file["plain"], file["linked"] = values, h5py.ExternalLink("other.h5", "x")
        file.create_dataset("unwritten", values.shape, dtype, fillvalue=7)
        file.create_dataset("chunked", data=values, chunks=(4, 9000))
        file.create_dataset("gzip", data=values, chunks=(4, 9000), compression="gzip")
    with open_hdf5(ArrayFile(str(tmp_path / "a.h5"))) as tree:
        for name in tree.children(""):
            slabs = [tree.slab(tree[name], 0, start, start + 10) for start in (0, 10, 20)]
            assert slabs[0].dtype == values.dtype
            np.testing.assert_array_equal(np.concatenate(slabs), tree[name][()], name)
