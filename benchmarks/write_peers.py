"""What people write by hand, as whole processes: `write_peers.py PEER SOURCE OUT`. None syncs its output."""

import json
import mmap
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plain_loop
from plain_loop import slabs

SHARDS = 8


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
    from tensorflow.core.example.example_pb2 import Example

    return plain_loop.refilling(kinds, Example())


def usual_loop(path, out):
    loop(path, out, building)


def loop(path, out, serializer=refilling):
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{out}/train.tfrecord") as writer:
        for record in plain_loop.records(path, serializer):
            writer.write(record)


def part_records(part, path):
    return plain_loop.records(path, refilling, part, SHARDS)


def beam(path, out):
    """Stock Beam on two processes. That mode would open gRPC ports on every interface, so they are kept to loopback."""
    import apache_beam
    import grpc._server
    import write_peers  # By name, so that the worker processes can import the function.
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    listen = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: listen(
        server, address.replace("[::]", "127.0.0.1")
    )
    options = PipelineOptions([], direct_num_workers=2, direct_running_mode="multi_processing")
    with apache_beam.Pipeline(FnApiRunner(), options) as pipeline:
        records = pipeline | apache_beam.Create(range(SHARDS)) | apache_beam.FlatMap(write_peers.part_records, path)
        _ = records | apache_beam.io.WriteToTFRecord(f"{out}/train")


def tfds(path, out):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    tensorflow_datasets.disable_progress_bar()
    features = {
        name: tensorflow_datasets.features.Tensor(
            shape=a.shape[1:], dtype=a.dtype, encoding="bytes" if a.ndim > 1 else "none"
        )
        for name, a in next(slabs(path)).items()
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


def copy(path, out, *more):
    """The limit: the source's bytes, copied and synced."""
    for number, source in enumerate((path, *more)):
        (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, f"{out}/copy-{number}")
    os.sync()


def read(path, out):
    """The limit of `shardwright validate`: here SOURCE is a dataset. It prints its own time."""

    def read_shard(shard):
        buffer = mmap.mmap(-1, 1 << 20)  # Aligned, and small enough to stay in the processor's cache.
        with open(shard, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    started = time.perf_counter()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(read_shard, Path(path).glob("train-*")))
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    os.makedirs(sys.argv[3], exist_ok=True)
    globals()[sys.argv[1]](*sys.argv[2:])
