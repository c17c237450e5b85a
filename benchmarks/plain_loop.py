"""The tuned loop at its best, with no TensorFlow to import: `plain_loop.py SOURCE OUT PROCESSES`. It does not sync."""

import csv
import multiprocessing
import os
import struct
import sys
from itertools import islice
from pathlib import Path

import functions
import numpy as np
from crc32c import crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

SLAB_BYTES = 32 << 20
EXAMPLE = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Integers" oneof_index: 0 }
}
message_type {
  name: "Features" field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


def example_class():
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(EXAMPLE, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def refilling(kinds, example):
    """One Example, filled again for each row. Few people know this, and it is much faster."""
    lists = [getattr(example.features.feature[name], kind).value for name, kind in kinds.items()]
    for values, kind in zip(lists, kinds.values(), strict=True):
        values.append(b"" if kind == "bytes_list" else 0)

    def serialize(row):
        for values, value in zip(lists, row, strict=False):
            values[0] = value
        return example.SerializeToString()

    return serialize


def slabs(path, part=0, parts=1):
    """Dicts of arrays, from one of several equal parts of an HDF5 or a Parquet file."""
    if path.endswith(".parquet"):
        import pyarrow.parquet

        for number, batch in enumerate(pyarrow.parquet.ParquetFile(path).iter_batches()):
            if number % parts == part:
                yield {name: batch[name].to_numpy() for name in batch.column_names}
        return
    import h5py

    with h5py.File(path) as file:
        step = max(1, SLAB_BYTES // sum(dataset[0].nbytes for dataset in file.values()))
        start, stop = (len(file["label"]) * edge // parts for edge in (part, part + 1))
        for at in range(start, stop, step):
            yield {name: dataset[at : min(at + step, stop)] for name, dataset in file.items()}


def kind_of(array):
    if array.ndim > 1:
        return "bytes_list"
    return "float_list" if array.dtype.kind == "f" else "int64_list"


def slab_records(path, serializer, part, parts):
    for slab in slabs(path, part, parts):
        columns = [map(np.ndarray.tobytes, array) if array.ndim > 1 else array.tolist() for array in slab.values()]
        yield from map(serializer({name: kind_of(array) for name, array in slab.items()}), zip(*columns, strict=True))


def csv_records(path, serializer, part, parts):
    with open(path, newline="") as file:
        names = next(csv.reader(file))
        parsers = [float if name.startswith("f") else int for name in names]
        serialize = serializer({name: "float_list" if name.startswith("f") else "int64_list" for name in names})
        for row in csv.reader(islice(file, part, None, parts)):
            yield serialize([parse(cell) for parse, cell in zip(parsers, row, strict=False)])


def pair_records(root, serializer, part, parts):
    serialize = serializer(dict.fromkeys(("blur", "sharp", "key"), "bytes_list"))
    for name in sorted(os.listdir(f"{root}/blur"))[part::parts]:
        yield serialize([Path(root, "blur", name).read_bytes(), Path(root, "sharp", name).read_bytes(), name.encode()])


def dict_records(count, serializer, part, parts):
    serialize = serializer({name: kind_of(np.array([value])) for name, value in functions.row(0).items()})
    for record in functions.rows(int(count) * part // parts, int(count) * (part + 1) // parts):
        yield serialize(record.values())


def records(source, serializer, part=0, parts=1):
    """`source` is a path, or the number of dicts to make."""
    if source.isdigit():
        return dict_records(source, serializer, part, parts)
    if os.path.isdir(source):
        return pair_records(source, serializer, part, parts)
    return (csv_records if source.endswith(".csv") else slab_records)(source, serializer, part, parts)


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def write_part(source, out, part, parts):
    example, headers = example_class(), {}
    with open(f"{out}/train-{part}.tfrecord", "wb", buffering=1 << 20) as file:
        for record in records(source, lambda kinds: refilling(kinds, example()), part, parts):
            size = len(record)
            if size not in headers:
                headers[size] = struct.pack("<Q", size) + masked(struct.pack("<Q", size))
            file.writelines((headers[size], record, masked(record)))


if __name__ == "__main__":
    source, out, processes = sys.argv[1], sys.argv[2], int(sys.argv[3])
    os.makedirs(out, exist_ok=True)
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        pool.starmap(write_part, [(source, out, part, processes) for part in range(processes)])
