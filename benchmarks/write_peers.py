"""What people write by hand, as whole processes: `write_peers.py PEER SOURCE OUT`. None syncs its output."""

import os
import shutil
import sys

import plain_loop
from plain_loop import slabs

SHARDS = 8


def refilling(kinds):
    from tensorflow.core.example.example_pb2 import Example

    return plain_loop.refilling(kinds, Example())


def loop(path, out):
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{out}/train.tfrecord") as writer:
        for record in plain_loop.records(path, refilling):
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


if __name__ == "__main__":
    os.makedirs(sys.argv[3], exist_ok=True)
    globals()[sys.argv[1]](*sys.argv[2:])
