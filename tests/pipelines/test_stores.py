"""S3 and Cloud Storage, on emulators that these tests start on loopback."""

# ruff: noqa: F811

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.pipelines.workspace import workspace
from shardwright.storage import lock
from support import (
    cli,
    convert,
    ids,
    image_bytes,
    noise,
    numbered,
    python,
    tree,
    write_h5,
)
from support.emulators import cloud_storage_over_tls, emulators, folder, proxy, remote_tree, upload  # noqa: F401


@pytest.mark.slow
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
        "index/train-g3-00000.idx",
        "manifest.json",
        "train-g3-00000.tfrecord",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_listing_of_over_a_thousand_objects(emulators, scheme):
    root, png = folder(scheme), image_bytes(noise(2, 2))
    for index in range(1005):
        upload(f"{root}/{index % 2}/{index}.png", png)
    result = convert(sw.ImageFolder(root), workers=4)
    assert (result.records, result.schema["label"].classes) == (1005, ("0", "1"))


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_transient_errors_are_retried(proxy, scheme):
    count = itertools.count()
    proxy.fault = lambda request: 507 if next(count) % 7 == 0 else None
    root = folder(scheme)
    numbered(9, root, shards=2, workers=1)
    assert ids(root) == list(range(9))
    assert next(count) > 30


@pytest.mark.slow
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


LOADERS = """
import sys
import shardwright as sw
from torch.utils.data import DataLoader

reader = sw.Reader(sys.argv[1], batch_size=4, training=False)
assert [i for batch in reader.torch(workers=2) for i in batch["id"].tolist()] == list(range(16))
loader = DataLoader(sw.open(sys.argv[1]), batch_size=4, num_workers=2)
assert [i for batch in loader for i in batch["id"].tolist()] == list(range(16))
"""


@pytest.mark.slow
def test_a_loader_s_processes_read_cloud_storage_with_gcsfs_at_its_defaults(emulators):
    """Over plain http gcsfs opens no gRPC channel, and so would not show that one crashes a forked child."""
    pytest.importorskip("torch")
    url = folder("gs")
    numbered(16, url, shards=2, workers=1)
    with cloud_storage_over_tls() as settings:
        python("-c", LOADERS, url, env=os.environ | settings, timeout=200)
