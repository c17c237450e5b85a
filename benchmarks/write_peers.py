"""What people write by hand, as whole processes: `write_peers.py PEER SOURCE OUT`. None syncs its output."""

import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np

SLAB_BYTES = 32 << 20
SHARDS = 8


def slabs(path, start=0, stop=None):
    """Dicts of arrays, from an HDF5 or a Parquet file."""
    if path.endswith(".parquet"):
        import pyarrow.parquet

        for batch in pyarrow.parquet.ParquetFile(path).iter_batches():
            yield {name: batch[name].to_numpy() for name in batch.column_names}
        return
    import h5py

    with h5py.File(path) as file:
        step = max(1, SLAB_BYTES // sum(dataset[0].nbytes for dataset in file.values()))
        stop = stop or len(file["label"])
        for at in range(start, stop, step):
            yield {name: dataset[at : min(at + step, stop)] for name, dataset in file.items()}


def building(kinds):
    """A new Example for each row, as TensorFlow's guide has it."""
    from tensorflow.core.example.example_pb2 import Example
    from tensorflow.core.example.feature_pb2 import BytesList, Feature, Features, FloatList, Int64List

    makers = {
        "bytes_list": lambda value: Feature(bytes_list=BytesList(value=[value])),
        "float_list": lambda value: Feature(float_list=FloatList(value=[value])),
        "int64_list": lambda value: Feature(int64_list=Int64List(value=[value])),
    }
    named = [(name, makers[kind]) for name, kind in kinds.items()]

    def serialize(row):
        features = {name: make(value) for (name, make), value in zip(named, row, strict=False)}
        return Example(features=Features(feature=features)).SerializeToString()

    return serialize


def refilling(kinds):
    """One Example, filled again for each row. Few people know this, and it is much faster."""
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    lists = [getattr(example.features.feature[name], kind).value for name, kind in kinds.items()]
    for values, kind in zip(lists, kinds.values(), strict=True):
        values.append(b"" if kind == "bytes_list" else 0)

    def serialize(row):
        for values, value in zip(lists, row, strict=False):
            values[0] = value
        return example.SerializeToString()

    return serialize


def serialized(slab, serializer):
    kinds = {
        name: "bytes_list" if a.ndim > 1 else "float_list" if a.dtype.kind == "f" else "int64_list"
        for name, a in slab.items()
    }
    columns = [map(np.ndarray.tobytes, array) if array.ndim > 1 else array.tolist() for array in slab.values()]
    return map(serializer(kinds), zip(*columns, strict=True))


def csv_records(path, serializer):
    with open(path, newline="") as file:
        rows = csv.reader(file)
        names = next(rows)
        parsers = [float if name.startswith("f") else int for name in names]
        serialize = serializer(
            {n: "float_list" if p is float else "int64_list" for n, p in zip(names, parsers, strict=True)}
        )
        for row in rows:
            yield serialize([parse(cell) for parse, cell in zip(parsers, row, strict=False)])


def pair_records(root, serializer):
    serialize = serializer(dict.fromkeys(("blur", "sharp", "key"), "bytes_list"))
    for name in sorted(os.listdir(f"{root}/blur")):
        yield serialize([Path(root, "blur", name).read_bytes(), Path(root, "sharp", name).read_bytes(), name.encode()])


def usual_loop(path, out):
    loop(path, out, building)


def loop(path, out, serializer=refilling):
    import tensorflow as tf

    if os.path.isdir(path):
        records = pair_records(path, serializer)
    else:
        records = (
            csv_records(path, serializer)
            if path.endswith(".csv")
            else (r for slab in slabs(path) for r in serialized(slab, serializer))
        )
    with tf.io.TFRecordWriter(f"{out}/train.tfrecord") as writer:
        for record in records:
            writer.write(record)


def range_records(task):
    for slab in slabs(*task):
        yield from serialized(slab, refilling)


def beam(path, out):
    """Stock Beam on two processes. That mode would open gRPC ports on every interface, so they are kept to loopback."""
    import apache_beam
    import grpc._server
    import h5py
    import write_peers  # By name, so that the worker processes can import the function.
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    listen = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: listen(
        server, address.replace("[::]", "127.0.0.1")
    )
    with h5py.File(path) as file:
        rows = len(file["label"])
    tasks = [(path, rows * shard // SHARDS, rows * (shard + 1) // SHARDS) for shard in range(SHARDS)]
    options = PipelineOptions([], direct_num_workers=2, direct_running_mode="multi_processing")
    with apache_beam.Pipeline(FnApiRunner(), options) as pipeline:
        records = pipeline | apache_beam.Create(tasks) | apache_beam.FlatMap(write_peers.range_records)
        _ = records | apache_beam.io.WriteToTFRecord(f"{out}/train")


def tfds(path, out):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    tensorflow_datasets.disable_progress_bar()
    features = {
        name: tensorflow_datasets.features.Tensor(
            shape=a.shape[1:], dtype=a.dtype, encoding="bytes" if a.ndim > 1 else "none"
        )
        for name, a in next(slabs(path, 0, 1)).items()
    }
    rows = (dict(zip(slab, row, strict=True)) for slab in slabs(path) for row in zip(*slab.values(), strict=True))
    tensorflow_datasets.dataset_builders.store_as_tfds_dataset(
        "bench",
        "1.0.0",
        tensorflow_datasets.features.FeaturesDict(features),
        {"train": enumerate(rows)},
        data_dir=out,
        disable_shuffling=True,
    )


def copy(path, out):
    """The limit: the source's bytes, copied and synced."""
    shutil.copytree(path, f"{out}/copy") if os.path.isdir(path) else shutil.copy(path, out)
    os.sync()


def validation(path, out):
    """The peer of `shardwright validate`: here SOURCE is a dataset."""
    import tensorflow as tf

    for record in tf.data.TFRecordDataset(sorted(map(str, Path(path).glob("train-*")))).as_numpy_iterator():
        tf.train.Example.FromString(record)


if __name__ == "__main__":
    os.makedirs(sys.argv[3], exist_ok=True)
    globals()[sys.argv[1]](*sys.argv[2:])
