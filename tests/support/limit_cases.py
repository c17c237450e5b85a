"""The inputs of `test_limits.py`. Declared shapes, sparse files and repeated gzip members make huge ones cheaply."""

import gzip
import itertools
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from crc32c import crc32c
from PIL import Image

import shardwright as sw
from shardwright.codec.framing import frame_payloads
from shardwright.codec.lists import _MESSAGES, load_message_class
from support import cli, image_bytes, noise, put, write_h5

GIB = 1 << 30
LARGE = 60_000_000  # The bytes of a large record.
FIXED_MB = 60  # What a job may take whatever its input is.
RECORD_LIMIT = "limit of 1 GiB"
ROW_LIMIT = "over 256 MiB, which is the limit"


@dataclass(frozen=True)
class Case:
    """`refusal` is a pattern for the error, where there must be one."""

    prepare: Callable
    megabytes: float
    refusal: str = ""


CASES = {}


def refused(name, pattern, prepare, megabytes=FIXED_MB):
    CASES[name] = Case(prepare, megabytes, pattern)


def within(name, copies, prepare):
    """It may hold so many copies of a large record. One more would fail."""
    CASES[name] = Case(prepare, FIXED_MB + (copies - 0.1) * LARGE / 1e6)


def converting(source, **options):
    return lambda: sw.convert(source, "out", quiet=True, workers=1, **options)


def table(name, write, **options):
    def prepare():
        write(name)
        return converting(sw.Table(name), **options)

    return prepare


def text(lines):
    return lambda name: put(name, "\n".join(lines()) + "\n")


def parquet(column, **options):
    return lambda name: pq.write_table(pa.table({"x": column()}), name, store_schema=False, **options)


def records(make, **options):
    return lambda: converting(sw.Records(make()), **options)


def hollow(*shape):
    """An array that takes no memory."""
    return np.broadcast_to(np.uint8(0), shape)


def declared(**options):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x" if "axis" in options else "a/x", (4, 10 * GIB), "u1", chunks=(1, 1 << 20))
    return converting(sw.HDF5("in.h5", **options))


def countless_rows():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (1 << 40,), "i8", chunks=(1000,))
    return converting(sw.HDF5("in.h5"), splits="train=0.9,val=0.1")


def endless(start, repeated):
    """5 GB of text in a gzip file."""
    member = partial(gzip.compress, compresslevel=1)
    return lambda name: put(name, member(start) + member(repeated * ((1 << 20) // len(repeated))) * 5000)


def sparse_npy(**options):
    np.lib.format.open_memmap("in.npy", "w+", np.uint8, (2, 2 * GIB))
    return converting(sw.Table("in.npy", **options))


def huge_parquet_row(name):
    """Forty columns share the memory of one."""
    row = pa.ListArray.from_arrays([0, GIB // 8 // 39], np.zeros(GIB // 8 // 39))
    pq.write_table(pa.table({f"x{index}": row for index in range(40)}), name, write_statistics=False)


def huge_image(start, size):
    with open(put("in/cat/a.png", start), "ab") as file:
        file.truncate(size)
    return converting(sw.ImageFolder("in"))


def many_pixels():
    data = image_bytes(Image.new("1", (12_000, 12_000)), compress_level=1)
    return huge_image(data, len(data))


def huge_frame():
    length = struct.pack("<Q", 40 * GIB)
    crc = crc32c(length)
    masked = (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
    with open(put("in.tfrecord", length + struct.pack("<I", masked)), "ab") as file:
        file.truncate(GIB // 4)
    return lambda: sw.adopt("in.tfrecord", "out", workers=1, quiet=True)


def huge_padding():
    """A SequenceExample with one step of 30,000 values, and as many that are empty."""
    example = load_message_class(_MESSAGES, "Example")()
    steps = example.feature_lists.entries.add(name=b"x").list.steps
    steps.add().int64_list.value.extend([1] * 30_000)
    for _ in range(30_000):
        steps.add().int64_list.SetInParent()
    put("in.tfrecord", frame_payloads([example.SerializeToString()]).data.tobytes())
    return lambda: sw.adopt("in.tfrecord", "out", workers=1, quiet=True)


def huge_matlab_variable():
    scipy.io.savemat("in.mat", {"x": np.zeros((3, 5))})
    put("in.mat", Path("in.mat").read_bytes().replace(struct.pack("<2i", 3, 5), struct.pack("<2i", 100_000, 50_000)))
    return converting(sw.HDF5("in.mat"))


def huge_from_a_step():
    return converting(sw.Records([{"x": 1}]).map(lambda _: {"x": np.broadcast_to(np.uint8(0), (2 << 30, 2))}))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def new_keys(count, every):
    return text(lambda: (json.dumps({"m": {f"k{i}" if i % every == every // 2 else "a": 1}}) for i in range(count)))


def huge_annotations(name, size, **files):
    def prepare():
        for path, data in {"images/a.png": image_bytes(noise(4, 4)), **files}.items():
            put(f"in/{path}", data)
        with open(put(f"in/{name}", "<annotation>" if name.endswith(".xml") else ""), "ab") as file:
            file.truncate(size)
        return converting(sw.Detection("in"))

    return prepare


refused("an HDF5 row", RECORD_LIMIT, partial(declared, axis=0))
refused("an HDF5 group", RECORD_LIMIT, partial(declared, per_group="*"))
refused("an HDF5 file", RECORD_LIMIT, partial(declared, per_file=True))
refused("an npy row", RECORD_LIMIT, sparse_npy)
refused("an npy file", RECORD_LIMIT, partial(sparse_npy, per_file=True))
refused("a Parquet row", RECORD_LIMIT, table("in.parquet", huge_parquet_row))
refused("a dict", RECORD_LIMIT, records(lambda: [{"x": hollow(40, GIB)}]))
refused("a cast", RECORD_LIMIT, records(lambda: [{"x": hollow(2, GIB // 28)}], cast={"x": "complex128"}), 150)
refused("a step's record", RECORD_LIMIT, huge_from_a_step)
refused("a packed row", RECORD_LIMIT, lambda: converting(sw.Records([{"x": [1]}, {"x": [1, 2]}]).pack("x", GIB)))
refused("an image file", RECORD_LIMIT, lambda: huge_image(image_bytes(noise(4, 4)), 2 * GIB))
refused("a frame's length", RECORD_LIMIT, huge_frame)
refused("padding", "limit of 64 MiB", huge_padding)
refused("a MATLAB variable", "limit of 2 GiB", huge_matlab_variable)
refused("pixels", "limit of 134,217,728 pixels", many_pixels)
refused("a JSON line", ROW_LIMIT, table("in.jsonl.gz", endless(b'{"a": "', b"a")), 100)
refused("a CSV line", ROW_LIMIT, table("in.csv.gz", endless(b"a,b\n1,", b"a")), 100)
refused(
    "an open quote",
    ROW_LIMIT,
    table("in.csv.gz", endless(b"a,b\n" + b'1,"x"\n' * 50_000 + b'1,"', b"a" * 63 + b"\n")),
    150,
)
refused("a new key in each line", "20,000 features", table("in.jsonl", new_keys(25_000, 1)))
refused("a new key in few lines", "20,000 features", table("in.jsonl", new_keys(100_000, 4)), 150)
refused(
    "keys in one line",
    "20,000 features",
    table("in.jsonl", text(lambda: [json.dumps(dict.fromkeys(range(99_000), 1))])),
)
refused("CSV columns", "20,000 features", table("in.csv", text(lambda: [",".join(f"c{i}" for i in range(20_001))] * 2)))
refused("endless new keys", "20,000 features", records(lambda: ({f"k{i}": 1} for i in itertools.count())), 100)
refused("nesting", "32", records(lambda: [nested(500)]))
refused("nesting in JSON", "limit of 32", table("in.jsonl", text(lambda: ['{"a":' * 99_000 + "1" + "}" * 99_000])))
refused("axes", "16 axes", records(lambda: [{"x": np.zeros((1,) * 17)}]))
refused("shards", "limit of 100,000", table("in.npy", partial(np.save, arr=np.zeros(100_001)), shard_size=1))
refused("shards of declared rows", "limit of 100,000", countless_rows)
refused("splits", "100 distinct", table("in.npy", partial(np.save, arr=np.arange(100_000)), split_column="data"))
refused("a split's name", "up to 64", records(lambda: [{"x": 1}], split="a" * 65))
refused("an XML file", "64 MiB", huge_annotations("annotations/a.xml", GIB), 100)
refused("a data.yaml", r"1 MiB|1\.0 MB", huge_annotations("data.yaml", GIB, **{"labels/a.txt": "0 0.5 0.5 0.5 0.5"}))


def classes():
    np.save("in.npy", np.arange(1_000_001).astype("U7"))
    return converting(sw.Table("in.npy", label="data"))


refused("classes", "1,000,000 distinct", classes, 400)


def large(dtype=np.uint8, shape=(2, -1)):
    count = LARGE // np.dtype(dtype).itemsize
    return np.tile(noise(1000) % 100, count // 1000).astype(dtype, copy=False).reshape(1, *shape)


def from_hdf5(dtype=np.uint8, shape=(2, -1), **options):
    return lambda: converting(sw.HDF5(write_h5("in.h5", x=large(dtype, shape)), axis=0), **options)


def after(prepare, work):
    def prepared():
        prepare()()
        Path("out").rename("data")
        return work

    return prepared


def reading():
    assert sw.validate("data", workers=1).ok
    cli("inspect", "data", "--head", 1)
    cli("inspect", "data", "--html", "page.html")
    assert sw.open("data")[0]["x"].any()
    assert next(sw.Reader("data", batch_size=1, training=False).numpy())["x"].any()


PICTURE = (4000, -1, 3)
LISTS = records(lambda: [{"x": large().ravel()}, {"x": np.ones(2, np.uint8)}])
within("a large record, shuffled and compressed", 2, from_hdf5(shuffle=True, compression="gzip"))
within("large floats", 2, from_hdf5(np.float32))
within("large bools", 2, from_hdf5(bool))
within("a large npy row", 2, table("in.npy", lambda name: np.save(name, large())))
within("a large dict", 2, records(lambda: [{"x": large()[0]}]))
within("a large list", 3, LISTS)
within("large Parquet bytes", 3.5, table("in.parquet", parquet(lambda: [large().tobytes()])))
within(
    "a large stored record, cast", 3, after(from_hdf5(), lambda: converting(sw.Stored("data"), cast={"x": "int8"})())
)
within("reading a large picture", 3, after(from_hdf5(shape=PICTURE), reading))
within("reading a large list", 4, after(LISTS, reading))

TEXT, REPEATS = "x" * 20_000, 15_000  # 300 MB in all.


def coded():
    return pa.DictionaryArray.from_arrays(np.zeros(REPEATS, np.int32), [TEXT])


def coded_lists():
    return pa.ListArray.from_arrays(
        np.arange(REPEATS + 1, dtype=np.int32), pa.StructArray.from_arrays([coded()], ["s"])
    )


def repeated(value, kind=None):
    return lambda: pa.chunked_array([pa.array([value] * 100, kind)] * (REPEATS // 100))


PACKED = {
    "a dictionary": parquet(coded),
    "a nested dictionary": parquet(coded_lists, row_group_size=4000),
    "shared prefixes": parquet(repeated(TEXT), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    "runs": parquet(repeated([0.5] * 2500)),
}
CASES["an Arrow table with a nested dictionary"] = Case(
    lambda: converting(sw.Table(pa.table({"x": coded_lists()})), dry_run=True), 150
)
for title, write in PACKED.items():
    CASES[f"Parquet with {title}"] = Case(table("in.parquet", write, dry_run=True), 150)
