import json

import pytest

import shardwright as sw
from shardwright.converters import catalog
from support import python, write_h5


@pytest.mark.parametrize("kind", catalog.SOURCES)
def test_a_source_s_text_tells_what_its_class_does(kind):
    source = catalog.load_source(kind)
    assert source.kind == kind and catalog.is_listed(source)
    assert list(catalog.read_flags(kind).items()) == list(source.flags.items())
    assert source.__doc__.startswith(catalog.read_summary(kind) + "\n")


def test_a_user_s_subclass_is_not_listed():
    assert not catalog.is_listed(type("Table", (sw.Table,), {}))


@pytest.mark.slow
def test_a_plain_hdf5_conversion_loads_no_other_source_or_dialect():
    write_h5("a.h5", x=[1, 2])
    program = (
        "import json, sys, shardwright as sw; sw.convert(sw.HDF5('a.h5'), 'out'); print(json.dumps([*sys.modules]))"
    )
    loaded = {
        part
        for name in json.loads(python("-c", program).splitlines()[-1])
        if ".converters." in name
        for part in name.split(".")
    }
    assert "hdf5" in loaded
    assert not loaded & {
        "tables",
        "images",
        "detection",
        "lmdb",
        "matlab",
        "mat5",
        "sparse",
        "zarr_stores",
        "numpy_files",
    }
