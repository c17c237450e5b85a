"""Whole commands while a store or a disk fails."""

# ruff: noqa: F811

import builtins
import errno
import functools
import io
import itertools
import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.errors import StorageError
from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.beam import FnApiRunner, beam
from shardwright.pipelines.execution.runner import running
from shardwright.storage import lock, remote
from support import cli, convert, history, ids, noise, numbered, put, save_image, tree, wait_until, write_h5
from support.emulators import emulators, folder, proxy, remote_tree, upload  # noqa: F401

SLOW_GS = ["s3", pytest.param("gs", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _few_retries(proxy, monkeypatch):
    monkeypatch.setattr("shardwright.storage.remote._PAUSES", (0, 0))
    monkeypatch.setattr(lock, "RENEW_SECONDS", 3600)  # Renewals would take the faults that are meant for the job.


def uploaded(local, scheme="s3"):
    root = folder(scheme)
    for name, data in tree(local).items():
        upload(f"{root}/{name}", data)
    return root


def failing(kind, part, fault, after=0, count=10**9):
    """A fault for the requests of a kind whose target holds `part`, but for the first `after` of them."""
    seen = itertools.count()

    def decide(request):
        if request.kind == kind and part in request.target and after <= next(seen) < after + count:
            return fault
        return None

    return decide


def is_probe(request):
    """A job first tries whether the store can copy."""
    return "probe" in request.target


def on_threads(*arguments, **options):
    return running(1, quiet=True, urls=["memory://"])


def sources():
    """By name: how to make the source from a folder, and the file that is to fail."""
    for index in range(3):
        save_image(f"in/images/cat/{index}.png", noise(4, 4, seed=index))
    put("in/paths.csv", "image\n" + "".join(f"images/cat/{index}.png\n" for index in range(3)))
    pq.write_table(pa.table({"id": [1, 2]}), "in/a.parquet")
    write_h5("in/a.h5", id=np.arange(3))
    return {
        "images": (lambda root: sw.ImageFolder(f"{root}/images"), "1.png"),
        "paths": (lambda root: sw.Table(f"{root}/paths.csv", image="image"), "1.png"),
        "dicts": (
            lambda root: sw.Records([{"x": f"{root}/images/cat/{i}.png"} for i in range(3)], images=["x"]),
            "1.png",
        ),
        "parquet": (lambda root: sw.Table(f"{root}/a.parquet"), "a.parquet"),
        "hdf5": (lambda root: sw.HDF5(f"{root}/a.h5"), "a.h5"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["images", "paths", "dicts", "parquet", "hdf5"])
def test_no_failed_request_for_a_source_makes_a_bad_record(proxy, monkeypatch, name):
    """Each request for the file in turn fails with all its retries, and the store is well again afterwards."""
    # Worker processes would wait between their retries. A small buffer makes the libraries meet the failures.
    monkeypatch.setattr("shardwright.pipelines.convert.running", on_threads)
    monkeypatch.setattr(remote, "_BUFFER_BYTES", 2048)
    monkeypatch.setattr(sending, "ATTEMPTS", 1)
    make, file = sources()[name]
    root = uploaded("in")
    proxy.reset()
    assert convert(make(root), "clean", skip_bad=2, workers=1).rejected == 0
    sent = Counter(request.kind for request in proxy.requests if file in request.target)
    for kind, count in sent.items():
        for after in range(count):
            proxy.fault = failing(kind, file, 403 if after % 2 else 500, after, count=3)
            with pytest.raises(StorageError, match=rf"{file}: a request to"):
                convert(make(root), skip_bad=2, workers=1)
            shutil.rmtree("out", ignore_errors=True)
    proxy.fault = failing("get", file, "cut", count=6)
    convert(make(root), skip_bad=2, workers=1)
    assert tree("out") == tree("clean")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--runner=DirectRunner"]], ids=["here", "cluster"])
def test_a_job_outlasts_an_outage_that_a_request_does_not(proxy, flags):
    numbered(4, "clean", shards=2)
    root = folder("s3")
    proxy.fault = failing("put", "shard-0-1", 500, count=4)
    numbered(4, root, shards=2, workers=1, beam_options=flags)
    proxy.reset()
    assert remote_tree(root) == tree("clean")


@pytest.mark.parametrize(("place", "code"), [("read", errno.EIO), ("open", errno.EMFILE)])
def test_a_failing_disk_makes_no_bad_record(monkeypatch, place, code):
    made, real = sources(), open

    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError(code, os.strerror(code))

    def opened(path, *arguments, **options):
        if not str(path).endswith("1.png"):
            return real(path, *arguments, **options)
        if place == "open":
            raise OSError(code, os.strerror(code), path)
        return Failing()

    monkeypatch.setattr(builtins, "open", opened)
    for name in ("images", "paths", "dicts"):
        with pytest.raises(StorageError, match=os.strerror(code)):
            convert(made[name][0](os.path.abspath("in")), skip_bad=2, workers=1)


def test_an_input_output_error_inside_a_shard_is_no_damage(monkeypatch):
    convert(sw.Table(put("a.csv", "id\n1\n2\n")))
    before, real = tree("out"), open

    class Failing(io.RawIOBase):
        def readinto(self, buffer):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def opened(path, *arguments, **options):
        return Failing() if str(path).endswith(".tfrecord") else real(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", opened)
        for job in (sw.repair, sw.validate, functools.partial(sw.delete, where={"id": 1})):
            with pytest.raises(StorageError, match=rf"00000\.tfrecord: {os.strerror(errno.EIO)}"):
                job("out", workers=1)
    assert tree("out") == before


def test_an_image_that_may_not_be_read_is_a_bad_record(monkeypatch):
    made, real = sources(), open

    def opened(path, *arguments, **options):
        if str(path).endswith("1.png"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return real(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", opened)
    for name in ("images", "paths", "dicts"):
        convert(made[name][0](os.path.abspath("in")), name, skip_bad=2, workers=1)
        assert len(sw.open(name)) == 2
        assert os.strerror(errno.EACCES).encode() in b"".join(tree(f"{name}/rejects").values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "kind", "part", "fault", "is_committed"),
    [
        ("gs", "list", ".work/job-", 429, False),
        ("gs", "get", "manifest.json", 403, False),
        ("gs", "put", "shard-0-1", 503, False),
        ("s3", "copy", "00001.idx", 500, False),
        ("gs", "put", "manifest.json", 500, False),
        ("s3", "put", "manifest.json", "lost", True),
        ("s3", "delete", "", 403, True),
    ],
)
def test_an_overwrite_survives_a_request_failing_for_good_or_for_a_while(
    proxy, scheme, kind, part, fault, is_committed
):
    numbered(3, "old")
    numbered(3, "new")
    options = {"start": 10, "overwrite": True, "shards": 2, "workers": 1}
    numbered(4, "new", **options)
    root = uploaded("old", scheme)
    proxy.fault = failing(kind, part, fault)
    with pytest.raises(StorageError, match=root):
        numbered(4, root, **options)
    proxy.reset()
    assert ids(root) == ([10, 11, 12, 13] if is_committed else [0, 1, 2])
    remote.delete(f"{root}/.work/lock")  # It would run out.
    proxy.fault = failing(kind, part, fault, count=2)
    numbered(4, root, **options)
    proxy.reset()
    assert remote_tree(root) == tree("new")


CHANGES = {
    "append": lambda out: numbered(2, out, start=20, append=True, workers=1),
    "delete": lambda out: sw.delete(out, {"id": 3}, workers=1, quiet=True),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "scheme", "kind", "part", "is_committed"),
    [
        ("append", "s3", "copy", "versions", False),
        ("append", "gs", "put", "manifest.json", False),
        ("delete", "s3", "get", "00002.json", False),
        ("delete", "s3", "delete", "", True),
    ],
)
def test_versions_are_kept_or_ended_with_the_commit_and_not_by_a_failed_request(
    proxy, change, scheme, kind, part, is_committed
):
    numbered(3, "old")
    for start in (3, 5):
        numbered(2, "old", start=start, append=True)
    shutil.copytree("old", "new")
    CHANGES[change]("new")
    root = uploaded("old", scheme)
    proxy.fault = failing(kind, part, 403 if kind in ("get", "delete") else 500)
    with pytest.raises(StorageError, match=root):
        CHANGES[change](root)
    proxy.reset()
    assert history(root) == history("new" if is_committed else "old")
    remote.delete(f"{root}/.work/lock")  # It would run out.
    CHANGES[change](root)
    assert remote_tree(root) == tree("new")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "kind", "part"),
    [("gs", "put", "0-0.idx"), ("gs", "copy", ""), ("gs", "put", "manifest.json"), ("s3", "put", "manifest.json")],
)
def test_a_job_that_has_lost_its_lease_does_not_commit(proxy, monkeypatch, scheme, kind, part):
    monkeypatch.setattr(remote, "_CONFIRMED_SECONDS", 2)
    numbered(3, "old")
    root, once = uploaded("old", scheme), threading.Lock()

    def take_over(request):
        if request.kind != kind or part not in request.target or is_probe(request) or not once.acquire(blocking=False):
            return None
        upload(f"{root}/.work/lock", b"a rival")
        if part != "manifest.json":
            return None
        time.sleep(3)  # As in an outage that outlasts the lease. The client itself would then try again.
        return "drop"

    proxy.fault = take_over
    with pytest.raises(sw.DataError, match="Another job has taken over"):
        numbered(4, root, overwrite=True, workers=1)
    assert ids(root) == [0, 1, 2]
    assert remote.read(f"{root}/.work/lock", 0, None) == b"a rival"


@pytest.mark.slow
def test_a_copy_that_arrives_after_the_lease_was_lost_does_not_replace_the_next_job_s_shard(proxy):
    numbered(3, "old")
    root, held_up, go_on = uploaded("old"), threading.Event(), threading.Event()
    late = []

    def delay(request):
        if request.kind == "copy" and request.target.endswith(".tfrecord") and not held_up.is_set():
            late.append(request)
            held_up.set()
            go_on.wait(60)
        if request.kind == "put" and request.target.endswith("manifest.json"):
            go_on.set()
            wait_until(lambda: late[0].status)

    proxy.fault = delay
    with ThreadPoolExecutor() as pool:
        loser = pool.submit(numbered, 2, root, start=10, overwrite=True, workers=1)
        held_up.wait()
        wait_until(
            lambda: any(
                request.kind == "copy" and request.status and not is_probe(request) for request in proxy.requests
            )
        )
        remote.delete(f"{root}/.work/lock")  # It would run out.
        sw.delete(root, {"id": 1}, workers=1)
        assert isinstance(loser.exception(), sw.DataError)
    assert ids(root) == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SLOW_GS)
def test_a_commit_copies_in_parallel_and_writes_the_manifest_last(proxy, scheme):
    together = threading.Barrier(8)

    def wait_for_others(request):
        if request.kind == "copy" and not is_probe(request):
            together.wait(timeout=30)

    proxy.fault = wait_for_others
    numbered(8, folder(scheme), shards=4, workers=1)
    assert not together.broken
    puts = [index for index, request in enumerate(proxy.requests) if request.kind == "put"]
    journal, manifest = puts[-2:]
    assert "manifest.json" in proxy.requests[manifest].target
    assert [request.kind for request in proxy.requests[journal:manifest]].count("copy") == 8
    if scheme == "s3":
        assert len(proxy.requests) - journal < 8 + 20


@pytest.mark.slow
def test_write_dataset_deletes_its_spool_in_one_request_after_it_has_released_the_lock(proxy, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.ptransforms.BLOCK_BYTES", 1)  # A block for each record.
    root, schema = folder("s3"), sw.Schema({"id": sw.Feature("int64")})
    with beam.Pipeline(FnApiRunner()) as pipeline:
        records = pipeline | beam.Create([{"id": number} for number in range(20)])
        _ = records | sw.WriteDataset(root, schema, splits="a=0.5,b=0.5")
    kinds = [request.kind for request in proxy.requests]
    released = max(index for index, request in enumerate(proxy.requests) if request.target.endswith("/lock"))
    assert kinds[released + 1 :].count("delete") == 1
    assert kinds.count("delete") < 10
    assert not [name for name in remote_tree(root) if name.startswith(".work")]


@pytest.mark.slow
def test_a_failing_store_is_no_damage_to_any_command(proxy):
    write_h5("a.h5", id=np.arange(6))
    source = upload(f"{folder('s3')}/a.h5", Path("a.h5").read_bytes())
    convert(sw.HDF5(source), "local", shards=2)
    root = uploaded("local")
    for part, command in [
        ("manifest.json", ["validate", root]),
        (".idx", ["validate", root]),
        ("00001.tfrecord", ["validate", root]),
        ("00001.tfrecord", ["validate", f"{root}/*.tfrecord"]),
        ("a.h5", ["validate", root, "--against-source"]),
        ("00001.tfrecord", ["repair", root]),
        ("00001.tfrecord", ["delete", root, "--where", "id=4"]),
        ("00001.tfrecord", ["inspect", root, "--html", "page.html"]),
        ("manifest.json", ["diff", root, "local"]),
        ("00001.tfrecord", ["convert", "dataset", root, "-o", "copy", "--skip-bad", 5]),
    ]:
        proxy.fault = failing("get", part, 403)
        output = cli(*command, status=1).stderr
        assert "Error: " in output, command
        assert f"{part}: a request to read it failed 3 times (HTTP 403" in output, command
    proxy.reset()
    assert remote_tree(root) == tree("local")


@pytest.mark.slow
def test_a_worker_process_s_failure_keeps_its_class(proxy):
    sources()
    root = uploaded("in")
    proxy.fault = failing("get", "1.png", 403)
    with pytest.raises(StorageError, match=r"1\.png: a request to read it failed"):
        convert(sw.Table(f"{root}/paths.csv", image="image").map(dict), skip_bad=2, workers=2)


@pytest.mark.parametrize("scheme", SLOW_GS)
def test_whoever_may_only_read_objects_can_open_and_inspect_a_dataset(proxy, scheme):
    numbered(3, "local")
    root, names = uploaded("local", scheme), tuple(tree("local"))

    def only_what_exists(request):
        return None if request.kind != "list" and request.target.partition("?")[0].endswith(names) else 403

    proxy.fault = only_what_exists
    assert ids(root) == [0, 1, 2]
    assert "train" in cli("inspect", root, "--head", 1).stdout
    proxy.fault = failing("get", "", 403)
    with pytest.raises(StorageError, match=r"manifest\.json: a request to read"):
        sw.open(root)
