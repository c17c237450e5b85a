"""S3 and Cloud Storage, on emulators that these tests start on loopback."""

# ruff: noqa: F811

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from emulators import emulators, folder, proxy, remote_tree, upload  # noqa: F401

import shardwright as sw
from helpers import (
    batches,
    cli,
    convert,
    flip_bit,
    ids,
    image_bytes,
    noise,
    numbered,
    tree,
    write_h5,
)
from shardwright.pipelines.workspace import workspace
from shardwright.readers.tf import stream
from shardwright.storage import lock


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_sources_and_datasets_live_in_a_store(emulators, scheme):
    root = folder(scheme)
    for part in range(2):
        upload(f"{root}/in/{part}.h5", Path(write_h5("a.h5", id=np.arange(10) + 10 * part)).read_bytes())
    flags = ["--shuffle", "--shards", 2]
    cli("convert", "hdf5", f"{root}/in/*.h5", "-o", f"{root}/dataset", *flags)
    cli("convert", "hdf5", f"{root}/in/*.h5", "-o", "local", *flags)
    assert remote_tree(f"{root}/dataset") == tree("local")
    convert(sw.Table(upload(f"{root}/more.csv", b"id\n77\n")), f"{root}/dataset", split="test")
    assert sw.open(f"{root}/dataset", "train")[13] == sw.open("local")[13]
    assert "test" in cli("inspect", f"{root}/dataset", "--head", 1).stdout
    assert "OK: 21 records" in cli("validate", f"{root}/dataset", "--against-source").stdout
    assert "OK: 20 records" in cli("validate", f"{root}/dataset/train-*").stdout
    numbered(1, f"{root}/dataset", overwrite=True)
    assert sorted(remote_tree(f"{root}/dataset")) == [
        "index/train-g2-00000.idx",
        "manifest.json",
        "train-g2-00000.tfrecord",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_listing_of_over_a_thousand_objects(emulators, scheme):
    root, png = folder(scheme), image_bytes(noise(2, 2))
    for index in range(1005):
        upload(f"{root}/{index % 2}/{index}.png", png)
    result = convert(sw.ImageFolder(root), workers=4)
    assert (result.records, result.schema["label"].classes) == (1005, ("0", "1"))


@pytest.mark.slow
def test_the_reader_caches_s3_shards_by_checksum_for_several_processes(emulators):
    root = folder("s3")
    numbered(40, root, shards=4)
    numbered(40, "local", shards=4)
    program = (
        f"import shardwright.format.manifest as m, shardwright.readers.cache as c; c.shard_paths({root!r}, "
        f"m.Manifest.load({root!r}).shards)"
    )
    assert [job.wait() for job in [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]] == [0] * 3
    copies = {path: path.stat().st_ino for path in Path("cache/shards").glob("*.tfrecord")}

    def read(path):
        return [batch["id"].tolist() for batch in batches(sw.Reader(path, batch_size=8, training=True).dataset(), 6)]

    assert read(root) == read("local")
    assert len(copies) == 4
    assert copies == {path: path.stat().st_ino for path in copies}
    flip_bit(next(iter(copies)), 20)
    assert read(root) == read("local")
    for path in copies:
        path.unlink()
    flip_bit("local/train-g1-00001.tfrecord", 20)
    upload(f"{root}/train-g1-00001.tfrecord", Path("local/train-g1-00001.tfrecord").read_bytes())
    with pytest.raises(sw.DataError, match=r"00001\.tfrecord does not match its checksum"):
        read(root)


def test_gs_paths_go_to_tensorflow_with_reads_in_flight_and_the_same_order(emulators, monkeypatch):
    """TensorFlow's gs:// has a fixed endpoint, so its paths are turned into file:// ones before any graph is built."""
    root, given, files = folder("gs"), [], stream.Files
    monkeypatch.delenv("GCS_READ_CACHE_BLOCK_SIZE_MB", raising=False)
    for out in (root, "local"):
        numbered(3000, out, shards=2)

    def redirected(paths, *rest):
        given.extend(paths)
        return files([path.replace(root, f"file://{os.getcwd()}/local") for path in paths], *rest)

    monkeypatch.setattr(stream, "Files", redirected)
    for training in (True, False):
        theirs, ours = (
            sw.Reader(path, batch_size=512, training=training).dataset(start_step=1) for path in (root, "local")
        )
        np.testing.assert_equal(batches(theirs, 8), batches(ours, 8))
    assert given[0] == f"{root}/train-g1-00000.tfrecord"
    assert not Path("cache").exists()


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_transient_errors_are_retried(proxy, scheme):
    count = itertools.count()
    proxy.fault = lambda request: 507 if next(count) % 7 == 0 else None
    root = folder(scheme)
    numbered(9, root, shards=2, workers=1)
    assert ids(root) == list(range(9))
    assert next(count) > 30


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_lease_turns_a_second_job_away_and_a_dead_job_s_is_taken_over(emulators, scheme, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.3)
    root = folder(scheme)
    with workspace(root), pytest.raises(sw.DataError, match="Another job"):
        numbered(3, root)
    upload(f"{root}/.work/lock", b"a job that was killed")
    numbered(3, root)
    assert ids(root) == [0, 1, 2]


@pytest.mark.slow
def test_a_dataset_in_a_store_is_changed_repaired_and_exported_as_on_a_disk(emulators):
    root = folder("s3")
    write_h5("a.h5", id=np.arange(20))
    for out in (f"{root}/dataset", "local"):
        convert(sw.HDF5("a.h5"), out, shards=2, shuffle=True, splits="train=0.8,val=0.2")
        cli("delete", out, "--where", "id=3", "--where", "id=11")
    shard = next(name for name in tree("local") if name.endswith(".tfrecord") and "-g2-" in name)
    upload(f"{root}/dataset/{shard}", b"damaged")
    assert shard in cli("repair", f"{root}/dataset").stdout
    assert "OK: 18 records" in cli("validate", f"{root}/dataset", "--against-source", "--scratch", root).stdout
    assert remote_tree(f"{root}/dataset") == tree("local")
    cli("convert", "dataset", f"{root}/dataset", "-o", f"{root}/dataset", "--overwrite", "--shards", 1)
    cli("convert", "dataset", "local", "-o", "local", "--overwrite", "--shards", 1)
    cli("export", "parquet", f"{root}/dataset", "-o", f"{root}/table")
    cli("export", "parquet", "local", "-o", "table")
    assert remote_tree(f"{root}/table") == tree("table")
    assert {name.partition("/")[0] for name in remote_tree(root)} == {"dataset", "table"}
    assert "already holds" in cli("export", "parquet", "local", "-o", f"{root}/table", status=2).stderr


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_numpy_batches_are_the_same_from_a_store(emulators, scheme, compression):
    url = folder(scheme)
    numbered(40, "local", shards=2, compression=compression)
    for name, data in tree("local").items():
        upload(f"{url}/{name}", data)
    for training in (True, False):
        streams = [sw.Reader(path, "train[5:]", batch_size=8, training=training).numpy() for path in (url, "local")]
        for _ in range(5):
            assert next(streams[0])["id"].tolist() == next(streams[1])["id"].tolist()
