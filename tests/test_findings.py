"""Damaged inputs that once gave a traceback, a crash or no end. Most were found by the fuzzer."""

import contextlib
import io
import itertools
import struct
import zipfile
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
import tifffile

import shardwright as sw
from shardwright.converters.source import Context, Rows
from support import cli, convert, put, stored, write_h5
from support.detection_sets import write_coco

DEPTH = 20_000  # Python 3.13 parses 10,000 levels of JSON.
DEEP = {"lists": "[" * DEPTH + "]" * DEPTH, "objects": '{"a":' * DEPTH + "1" + "}" * DEPTH}


def refused(source, message, **options):
    with pytest.raises(sw.Error, match=message):
        convert(source, **options)


@pytest.mark.parametrize("options", [{}, {"per_file": True}, {"per_group": "*"}], ids=str)
def test_hdf5_with_a_wrong_signature_inside(options):
    put("a.h5", Path(write_h5("a.h5", **{"g/x": [1, 2]})).read_bytes().replace(b"SNOD", b"XNOD"))
    refused(sw.HDF5("a.h5", **options), r"a\.h5.*damaged")


@pytest.mark.parametrize("deep", DEEP.values(), ids=DEEP)
def test_deep_json_in_every_file_that_is_read(deep):
    for name in ("a.jsonl", "a.json"):
        refused(sw.Table(put(name, f'{{"x": {deep}}}\n')), name)
    with pytest.raises(sw.UsageError, match=r"schema\.json: it nests too deep"):
        sw.Schema.load(put("schema.json", f'{{"features": {deep}}}'))
    write_coco()
    put("set/annotations/instances_val2017.json", f'{{"images": [{{"id": {deep}}}], "annotations": []}}')
    refused(sw.Detection("set"), r"val2017\.json")
    convert(sw.Table(put("b.jsonl", '{"x": 1}\nbad\n')), skip_bad=1)
    put("tfds/dataset_info.json", deep)
    put("tfds/a-train.tfrecord-00000-of-00001", next(Path("out").glob("*.tfrecord")).read_bytes())
    assert "dataset_info.json is not valid JSON" in cli("adopt", "tfds", "-o", "new", status=1).output
    put(next(Path("out/rejects").iterdir()), deep)
    assert "is damaged" in cli("validate", "out", "--against-source", status=1).output
    assert "is damaged" in cli("delete", "out", "--where", "x=1", status=1).output
    put("out/manifest.json", deep)
    assert "manifest.json is damaged" in cli("inspect", "out", status=1).output


@pytest.mark.parametrize("axes", [17, 33, 64])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, list], ids=["array", "lists", "list of arrays"])
@pytest.mark.parametrize("before", [[], [{"x": 1}]], ids=["first", "second"])
def test_a_value_with_too_many_axes(axes, form, before):
    value = form(np.zeros([1] * axes))
    source = sw.Records([*before, {"x": value}])
    if form is np.ndarray.tolist and axes <= 32:  # Lists that fit no array are JSON.
        assert stored(source)[-1]["x"] == value
    else:
        refused(source, r"x.*(the limit of 16|may nest 32 deep)")


def npy(shape, descr="'<f4'", fortran=False, end="}"):
    header = f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}{end}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(64)


def zipped(name, data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        npy((2, 2), end=""),
        npy((2**40, 2), fortran=True),
        npy((2, 2**40), fortran=True),
        npy((2**70, 2**70), fortran=True),
        npy((2**70, 0), fortran=True),
        npy((2**62, 0)),
        npy((2, 0, 2**70)),
        npy((2**62,), "'S0'"),
        npy((True, 2)),
        npy((1,) * 100),
        npy((2,), "()"),
        npy((2,), "('<f4', (3,))"),
        npy("-" * 20_000 + "1"),
    ],
    ids=lambda data: data[10:90].decode().partition("\n")[0],
)
def test_a_damaged_npy_header(data):
    for path in (put("a.npy", data), put("a.npz", zipped("x.npy", data))):
        refused(sw.Table(path), path)
        refused(sw.Table(path, per_file=True), path)


def hdf5(members, name="a.h5"):
    """`members` has datasets by their paths, and attributes as "PATH@NAME". A .mat gets MATLAB's header."""
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, value in members.items():
            path, _, attribute = key.partition("@")
            if attribute:
                file[path].attrs[attribute] = value
            elif value is not None:
                file[path] = value
    if name.endswith(".mat"):
        put(name, b"MATLAB 7.3" + Path(name).read_bytes()[10:])
    return name


def ends_cleanly(source):
    """With records, or with a message."""
    with contextlib.suppress(sw.Error):
        survey = source.survey(Context(lambda label, function, tasks: list(map(function, tasks)), str(Path.cwd())))
        list(survey.part(Rows.span(0, survey.count)).blocks())


SPARSE = {"m/jc": [0, 1, 2], "m/ir": [0, 1], "m/data": [1.0, 2.0], "m@MATLAB_sparse": 2}
CHARS = {"t": np.ones((2, 3), "u2"), "t@MATLAB_class": "char", "t@MATLAB_empty": 0}
COLUMNS = {"c/codes": [0, 1], "c/categories": ["a", "b"], "c@encoding-type": "categorical"}
COLUMNS |= {"n/values": [1, 2], "n/mask": [False, True], "n@encoding-type": "nullable-integer"}
CSR = {"X/indptr": [0, 1, 2], "X/indices": [0, 1], "X/data": [1.0, 2.0], "X@shape": [2, 2]}
ODD = [0, "a", h5py.Empty("f4"), np.zeros(0), ["a", "b"], [-1, 2], [np.nan, 0.5], np.ones((2, 2), int)]


@pytest.mark.parametrize(
    ("name", "members"),
    [("a.mat", SPARSE), ("a.mat", CHARS), ("a.h5", COLUMNS), ("a.h5", CSR)],
    ids=["sparse", "char", "columns", "csr"],
)
def test_any_value_where_a_convention_expects_a_certain_one(name, members):
    for key, value in itertools.product(members, ODD):
        hdf5(members | {key: value}, name)
        ends_cleanly(sw.HDF5(name))
        if name.endswith(".mat"):
            ends_cleanly(sw.HDF5(name, per_file=True))


def test_names_that_are_not_utf8():
    with h5py.File("a.h5", "w") as file:
        file["g/x"], file[b"g/caf\xe9"], file["g"].attrs[b"\xb0C"] = [1, 2], [3, 4], 7
    result = convert(sw.HDF5("a.h5", per_group="*"))
    assert list(result.schema) == ["attrs/\\xb0C", "x", "key"]
    assert "its name is not UTF-8" in result.reading


def test_a_type_that_h5py_cannot_make_sense_of():
    data = Path(write_h5("a.h5", x=np.array([b"abc", b"def"]))).read_bytes()
    text_type = b"\x13\x01\0\0\x03\0\0\0"
    put("a.h5", data.replace(text_type, b"\x13\xf1" + text_type[2:]))  # Its character set is now 15.
    with pytest.raises(sw.DataError, match=r"a\.h5"):
        convert(sw.HDF5("a.h5"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"key-1", b"zey-1", "out of order"), (struct.pack("<QQ", 0, 3), struct.pack("<QQ", 0, 4), "the 4 entries")],
    ids=["key", "count"],
)
def test_a_changed_lmdb(old, new, message):
    with lmdb.open("a.lmdb", subdir=False, lock=False) as environment, environment.begin(write=True) as transaction:
        for number in range(3):
            transaction.put(b"key-%d" % number, b"value")
    put("a.lmdb", Path("a.lmdb").read_bytes().replace(old, new))
    refused(sw.LMDB("a.lmdb"), rf"a\.lmdb is damaged.*{message}")


@pytest.mark.parametrize(
    ("offset", "byte"),
    [(6, 255), (8, 1), (8, 32), (10, 9), (10, 12), (10, 14), (67, 255)],
    ids=["version", "password", "patch", "method", "bzip2", "lzma", "offset"],
)
def test_an_odd_zip_directory(offset, byte):
    data = bytearray(zipped("x.npy", npy((2, 2))))
    data[data.index(b"PK\1\2") + offset] = byte
    refused(sw.Table(put("a.npz", data)), r"a\.npz")


@pytest.mark.parametrize("tag", [256, 257, 277], ids=["width", "height", "bands"])
@pytest.mark.parametrize("entry", [(3, 2, 0x80008), (4, 1, 2**30), (4, 1, 2**32 - 1)], ids=["two", "huge", "largest"])
def test_a_tiff_with_a_wrong_size(tag, entry):
    """An entry is a type, a count and a value."""
    tifffile.imwrite("a.tif", np.ones((8, 12), "u2"), metadata=None)
    data = bytearray(Path("a.tif").read_bytes())
    start = data.index(struct.pack("<H", tag), 10) + 2
    data[start : start + 10] = struct.pack("<HII", *entry)
    put("in/a/a.tif", data)
    refused(sw.ImageFolder("in"), r"a\.tif")
    refused(sw.ImageFolder("in").tiles(4), r"a\.tif")
