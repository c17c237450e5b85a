"""S3 and Cloud Storage, on emulators that these tests start on loopback."""

import http.client
import http.server
import os
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardwright as sw
from helpers import (
    batches,
    cli,
    convert,
    flip_bit,
    free_port,
    ids,
    image_bytes,
    is_listening,
    noise,
    numbered,
    tree,
    wait_until,
    write_h5,
)
from shardwright.pipelines.workspace import workspace
from shardwright.readers.tf import stream
from shardwright.storage import lock, remote

GCS = """
import sys, time
from gcp_storage_emulator.server import create_server
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").start()
time.sleep(3600)
"""


@pytest.fixture(scope="module")
def emulators():
    ports = {"s3": free_port(), "gs": free_port()}
    commands = [["-m", "moto.server", "-H", "127.0.0.1", "-p", str(ports["s3"])], ["-c", GCS, str(ports["gs"])]]
    servers = [subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) for command in commands]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{ports['gs']}",
        "NO_GCE_CHECK": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "FSSPEC_GS_TOKEN": "anon",
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            for protocol in ("gs", "gcs"):
                patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
            wait_until(lambda: all(map(is_listening, ports.values())))
            fsspec.filesystem("s3").mkdir("bucket")
            yield ports
    finally:
        for server in servers:
            server.kill()
            server.wait()


def folder(scheme):
    return f"{scheme}://bucket/{uuid.uuid4().hex}"


def upload(url, data):
    remote.filesystem(url).pipe_file(url, data)
    return url


def remote_tree(url):
    store = remote.filesystem(url)
    return {name.partition(url.rpartition("/")[2] + "/")[2]: store.cat_file(name) for name in store.find(url)}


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


def test_transient_errors_are_retried(emulators, monkeypatch):
    count = iter(range(10**6))

    class Flaky(http.server.BaseHTTPRequestHandler):
        """Fails two requests in seven with a status that the S3 client does not retry by itself."""

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if next(count) % 7 in (0, 1):
                self.send_error(507)
                return
            behind = http.client.HTTPConnection("127.0.0.1", emulators["s3"])
            behind.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            answer = behind.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())

        protocol_version = "HTTP/1.1"
        do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = forward

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{proxy.server_port}"})
        monkeypatch.setattr(remote, "_PAUSES", (0.001,) * 5)
        root = folder("s3")
        numbered(9, root, shards=2, workers=1)
        assert ids(root) == list(range(9))
        proxy.shutdown()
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
