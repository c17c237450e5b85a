"""Damaged inputs that once gave a traceback, a crash or no end. Most were found by the fuzzer."""

import io
import struct
import zipfile
from pathlib import Path

import pytest
from detection_sets import write_coco

import shardwright as sw
from helpers import cli, convert, put, write_h5

DEEP = {"lists": "[" * 1500 + "]" * 1500, "objects": '{"a":' * 1500 + "1" + "}" * 1500}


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
