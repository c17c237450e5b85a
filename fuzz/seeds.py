"""Small valid inputs. Each function writes into the current folder."""

import datetime
import gzip
import io
import json
import os
from pathlib import Path
from typing import Any

import h5py
import lmdb
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import scipy.io
import scipy.sparse
import tifffile
import xlwt
from PIL import Image

import shardwright as sw
from fuzz import protos
from shardwright.converters.arrays import hdf5 as hdf5_trees
from shardwright.converters.arrays import mat5

ROWS = 6
WORDS = ["cat", "dog", "é", "cat", "a b", "dog"]


def put(path: str, content: str | bytes) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def picture(kind: str = "PNG", mode: str = "RGB", **options: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(noise(8, 12, 3)).convert(mode).save(file, kind, **options)
    return file.getvalue()


def hdf5() -> None:
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("image", data=noise(ROWS, 4, 4, 3), chunks=(2, 4, 4, 3), compression="gzip", shuffle=True)
        file["more/text"] = WORDS
        file["more/pair"] = np.ones(ROWS, [("a", ">i2"), ("b", "f4", (2,)), ("c", "S3")])
        file.create_dataset("label", data=np.arange(ROWS) % 2, dtype=h5py.enum_dtype({"no": 0, "yes": 1}))
        file.create_dataset("list", (ROWS,), h5py.vlen_dtype("i4"))[:] = [np.arange(row) for row in range(ROWS)]
        file.create_dataset("png", (ROWS,), h5py.vlen_dtype("u1"))[0] = np.frombuffer(picture(), "u1")
        for row in range(1, ROWS):
            file["png"][row] = file["png"][0]
        file["link"] = h5py.SoftLink("/label")
        file.attrs["site"] = "north"


def hdf5_groups() -> None:
    with h5py.File("a.h5", "w") as file:
        for number in range(3):
            group = file.create_group(f"s{number}")
            group.update(x=noise(4 + number, 2), name=WORDS[number])
            group.attrs.update(age=number, site=WORDS[number])


def anndata() -> None:
    matrix = scipy.sparse.csr_matrix(np.eye(ROWS, 4, dtype="f4"))
    with h5py.File("a.h5", "w") as file:
        file.attrs["encoding-type"] = "anndata"
        file.update({f"X/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")})
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        file.update({"obs/_index": WORDS, "obs/kind/codes": np.arange(ROWS) % 2, "obs/kind/categories": ["a", "b"]})
        file["obs"].attrs.update({"encoding-type": "dataframe", "_index": "_index", "column-order": ["kind"]})
        file["obs/kind"].attrs["encoding-type"] = "categorical"


def netcdf(version: str) -> None:
    with netCDF4.Dataset("a.nc", "w", format=version) as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        time = file.createVariable("time", "f8", ("time",))
        time.units, time[:] = "days since 2000-01-01", np.arange(ROWS)
        heat = file.createVariable("heat", "i2", ("time", "x"), fill_value=-9)
        heat.setncatts({"scale_factor": 0.5, "add_offset": 1.0, "valid_range": np.int16([0, 600]), "missing_value": -8})
        heat[:] = noise(ROWS, 3)
        file.createVariable("name", "S1", ("time", "x"))[:] = np.full((ROWS, 3), b"a")


def mat(*, compressed: bool = False) -> None:
    structs = np.array([(row, "ab") for row in range(ROWS)], [("n", object), ("s", object)])
    variables = {"x": noise(3, ROWS) / 2, "ok": np.ones(ROWS, bool), "cells": np.array(WORDS, object), "s": structs}
    variables["sparse"] = scipy.sparse.csc_matrix(np.eye(3, ROWS))
    scipy.io.savemat("a.mat", variables, do_compression=compressed)


def mat73() -> None:
    mat()
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        mat5.copy_mat("a.mat", file)
        del file.attrs[hdf5_trees.MATLAB_TWIN]
    with open("new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    os.replace("new.mat", "a.mat")


def npy() -> None:
    np.save("x.npy", noise(ROWS, 2, 3))
    np.save("y.npy", np.asfortranarray(noise(ROWS, 2) / 2))
    np.save("z.npy", np.ones(ROWS, [("a", "M8[s]"), ("b", "U2"), ("c", "f2", (2,))]))


def npz() -> None:
    np.savez_compressed("a.npz", x=noise(ROWS, 2, 3), y=np.asfortranarray(noise(ROWS, 2)), label=np.array(WORDS))


def _frame() -> pd.DataFrame:
    days = [datetime.datetime(2020, 1, 1 + row) for row in range(ROWS)]
    return pd.DataFrame({"id": range(ROWS), "x": [0.5, None, *range(4)], "label": WORDS, "day": days, "ok": True})


def _lines() -> str:
    rows = [{"id": row, "label": WORDS[row], "v": [0.5] * row, "o": {"a": [{"b": 1}]}} for row in range(ROWS)]
    return "".join(json.dumps(row) + "\n" for row in rows)


def text_table(name: str) -> None:
    text = _lines() if ".json" in name else _frame().to_csv(sep="\t" if ".tsv" in name else ",", index=False)
    put(name, gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text)


def _arrow_table() -> pa.Table:
    table = pa.Table.from_pandas(_frame().astype({"label": "category"}))
    table = table.append_column("v", [[[1.5] * row for row in range(ROWS)]])
    table = table.append_column("image", [[{"bytes": picture(), "path": "a"}] * ROWS])
    features = {"id": {"_type": "ClassLabel", "names": list("abcdef")}, "image": {"_type": "Image"}}
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def parquet() -> None:
    pyarrow.parquet.write_table(_arrow_table(), "a.parquet", row_group_size=4, compression="none")


def arrow() -> None:
    pyarrow.feather.write_feather(_arrow_table(), "a.arrow", compression="uncompressed")


def workbook(name: str) -> None:
    if not name.endswith(".xls"):
        _frame().to_excel(name, index=False)
        return
    book = xlwt.Workbook()
    sheet = book.add_sheet("a")
    for row, cells in enumerate([("id", "label"), *enumerate(WORDS)]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(name)


def images() -> None:
    turned = Image.Exif()
    turned[0x0112] = 6
    put("in/a/1.jpg", picture("JPEG"))
    put("in/a/2.jpg", picture("JPEG", progressive=True, exif=turned))
    put("in/a/3.jpg", picture("JPEG", "CMYK"))
    put("in/a/4.png", picture())
    put("in/a/5.png", picture("PNG", "P", transparency=0, exif=turned))
    put("in/b/6.gif", picture("GIF"))
    put("in/b/7.bmp", picture("BMP"))
    put("in/b/8.webp", picture("WEBP"))
    put("in/b/9.tif", picture("TIFF", compression="tiff_lzw"))
    put("in/b/10.ppm", picture("PPM"))


def deep_images() -> None:
    put("in/a/1.png", picture("PNG", "I;16"))
    put("in/a/2.ppm", b"P3 2 1 1000 1 2 3 400 500 600\n")
    tifffile.imwrite("in/a/3.tif", noise(16, 32, 3).astype("u2"), tile=(16, 16), compression="zlib")
    tifffile.imwrite("in/a/4.tif", noise(8, 12).astype("u2"), rowsperstrip=2)


def pairs() -> None:
    for name in "12":
        put(f"x/{name}.jpg", picture("JPEG"))
        put(f"y/{name}.png", picture("PNG", "P"))


def label_table() -> None:
    for row in range(3):
        put(f"in/{row}.png", picture())
    put("labels.csv", "file,label,age\n0.png,cat,1\n1.png,dog,2.5\n2.png,cat,3\n")
    rows = [{"file": f"{row}.png", "tags": WORDS[: row + 1]} for row in range(3)]
    put("labels.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def database(form: str) -> None:
    entries = {}
    for row in range(ROWS):
        if form == "datum":
            pixels = protos.nested(4, noise(3, 16, 16).tobytes())
            entries[b"%04d" % row] = protos.numbers({1: 3, 2: 16, 3: 16}) + pixels + protos.numbers({5: row})
        elif form == "tensors":
            floats = protos.numbers({1: 2, 2: 1}) + protos.nested(3, np.float32([1, row]).tobytes())
            entries[b"%04d" % row] = protos.nested(1, floats, protos.numbers({2: 2, 4: row}))
        else:
            entries |= {b"image-%04d" % row: picture(), b"label-%04d" % row: b"cat", b"num-samples": b"%d" % ROWS}
    with lmdb.open("a.lmdb", subdir=False, lock=False) as environment, environment.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key, value)


def coco() -> None:
    own = {"category_id": 3, "bbox": [1, 2, 4.5, 3], "iscrowd": 0, "area": 9, "keypoints": [2, 3, 2, 0, 0, 0]}
    document = {
        "images": [{"id": row, "file_name": f"{row}.png", "width": 12, "height": 8} for row in range(2)],
        "annotations": [{"id": row, "image_id": row, **own} for row in range(2)],
        "categories": [{"id": 3, "name": "cat", "keypoints": ["left_eye", "right_eye"]}, {"id": 5, "name": "dog"}],
    }
    put("in/annotations/instances_train2017.json", json.dumps(document))
    for row in range(2):
        put(f"in/train2017/{row}.png", picture())


def voc() -> None:
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>6</xmax><ymax>7</ymax></bndbox>"
    rest = f"<size><width>12</width><height>8</height></size><object><name>cat</name><difficult>0</difficult>{box}"
    for name in "ab":
        put(f"in/Annotations/{name}.xml", f"<annotation><filename>{name}.png</filename>{rest}</object></annotation>")
        put(f"in/JPEGImages/{name}.png", picture())
    put("in/ImageSets/Main/train.txt", "a\nb\n")


def yolo() -> None:
    put("in/data.yaml", "train: images/train\nval: images/val\nnames:\n  0: cat\n  1: dog\nkpt_shape: [1, 3]\n")
    for split in ("train", "val"):
        put(f"in/images/{split}/a.png", picture())
        put(f"in/labels/{split}/a.txt", "0 0.5 0.5 0.2 0.4 0.5 0.5 2\n1 0.3 0.3 0.1 0.1 0 0 0\n")


def table_dataset(**options: Any) -> None:
    put("a.jsonl", _lines() + "bad\n")
    sw.convert(sw.Table("a.jsonl", label="label"), "data", shards=2, skip_bad=1, workers=1, quiet=True, **options)


def array_dataset() -> None:
    np.savez("a.npz", id=np.arange(ROWS), image=noise(ROWS, 4, 4, 3), x=noise(ROWS, 3) / 2)
    sw.convert(sw.Table("a.npz"), "data", splits="train=0.7,val=0.3", shuffle=True, workers=1, quiet=True)


def box_dataset() -> None:
    coco()
    source = sw.Detection("in").map(lambda record: {**record, "id": int(record["key"].endswith("1.png"))})
    sw.convert(source, "data", workers=1, quiet=True)


def _shard(path: str, payloads: list[bytes]) -> None:
    put(path, b"".join(map(protos.framed, payloads)))


def examples() -> None:
    shape = protos.nested(2, protos.nested(2, protos.numbers({1: 2}), protos.numbers({1: 3})))
    tensor = protos.numbers({1: 1}) + shape + protos.nested(4, np.ones((2, 3), "f4").tobytes())
    features = {"image": [picture()], "name": [b"cat"], "tensor": [tensor]}
    _shard("a.tfrecord", [protos.example({"id": [row], "v": [0.5] * (row + 1), **features}) for row in range(3)])


def sequence_examples() -> None:
    steps = [{"v": [[0.5, 1.5]] * (row + 1), "words": [[b"a"], [b"b", b"c"]]} for row in range(3)]
    _shard("a.tfrecord", [protos.example({"id": [row]}, steps[row]) for row in range(3)])


def object_examples() -> None:
    corners = {"xmin": [0.1], "ymin": [0.2], "xmax": [0.5], "ymax": [0.9]}
    features = {f"image/object/bbox/{name}": values for name, values in corners.items()}
    features |= {"image/encoded": [picture("JPEG")], "image/height": [8], "image/width": [12]}
    features |= {"image/object/class/label": [1], "image/object/class/text": [b"cat"]}
    _shard("in/a.tfrecord", [protos.example(features)] * 2)
    put("in/label_map.pbtxt", "item {\n  id: 1\n  name: 'cat'\n}\n")


def tfds() -> None:
    def tensor(dtype: str, *sizes: int) -> dict[str, Any]:
        return {"shape": {"dimensions": list(map(str, sizes))}, "dtype": dtype}

    features = {
        "image": {"image": tensor("uint8", 8, 12, 3)},
        "label": {"classLabel": {"numClasses": "2"}},
        "x": {"tensor": tensor("float32", 2) | {"encoding": "none"}},
        "words": {"sequence": {"feature": {"text": {}}, "length": "-1"}},
    }
    template = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
    splits = [{"name": "train", "shardLengths": ["2"], "filepathTemplate": template}]
    put("in/dataset_info.json", json.dumps({"name": "a", "fileFormat": "tfrecord", "splits": splits}))
    put("in/features.json", json.dumps({"featuresDict": {"features": features}}))
    put("in/label.labels.txt", "cat\ndog\n")
    record = protos.example({"image": [picture()], "label": [1], "x": [0.5, 1.5], "words": [b"a", b"b"]})
    _shard("in/a-train.tfrecord-00000-of-00001", [record] * 2)


def schemas() -> None:
    table_dataset()
    features = {**sw.open("data").schema, "id": sw.Feature("int64", min=0, max=9)}
    put("schema.json", json.dumps(sw.Schema(features).to_json()))
    put(
        "schema.pbtxt",
        'feature { name: "id" type: INT int_domain { min: 0 max: 9 } presence { min_fraction: 1.0 } shape { dim { '
        'size: 1 } } }\nfeature { name: "v" type: FLOAT value_count { min: 0 max: 9 } float_domain { min: 0 } }\n'
        'feature { name: "label" type: BYTES domain: "words" }\n'
        'feature { name: "o/a/b" type: INT value_count { min: 1 max: 2 } }\n'
        'string_domain { name: "words" value: ["cat", "dog", "é", "a b"] }\n',
    )
