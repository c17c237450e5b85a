"""Each operation of `storage` under a failing store or disk."""

# ruff: noqa: F811

import errno
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from shardwright import storage
from shardwright.errors import DataError, StorageError
from shardwright.storage import lock, remote
from support import put, wait_until
from support.emulators import emulators, folder, proxy, remote_tree, upload  # noqa: F401

DATA = bytes(range(200))
SCHEMES = ["s3", "gs"]
# What each gives in a folder that holds a/x.bin, and the word for its request.
READS = {
    "is_file": (lambda root: storage.is_file(f"{root}/a/x.bin"), True, "look up"),
    "is_folder": (lambda root: storage.is_folder(f"{root}/a"), True, "look up"),
    "size": (lambda root: storage.size(f"{root}/a/x.bin"), len(DATA), "look up"),
    "read": (lambda root: storage.read(f"{root}/a/x.bin"), DATA, "read"),
    "reader": (lambda root: storage.reader(f"{root}/a/x.bin", len(DATA)).read(50), DATA[:50], "read"),
    "names": (lambda root: storage.names(root), ["a"], "list"),
    "walk": (lambda root: list(storage.walk(root)), ["a/x.bin"], "list"),
    "glob": (lambda root: [url.removeprefix(root) for url in storage.glob(f"{root}/*/*.bin")], ["/a/x.bin"], "list"),
}


def first(count, fault, kind=None):
    """A fault for the first requests of a kind."""
    seen = itertools.count()
    return lambda request: fault if kind in (None, request.kind) and next(seen) < count else None


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [
        ("s3", 403),
        ("gs", 403),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("s3", 500), ("s3", 503), ("gs", 429), ("gs", "drop")]
        ),
    ],
)
def test_a_look_at_a_failing_store_is_retried_and_then_an_error_of_its_own(proxy, monkeypatch, scheme, fault):
    monkeypatch.setattr("shardwright.storage.remote._PAUSES", (0, 0))
    root = folder(scheme)
    upload(f"{root}/a/x.bin", DATA)
    for name, (operation, expected, verb) in READS.items():
        proxy.fault = first(2, fault)
        assert operation(root) == expected, name
        proxy.fault = lambda request: fault
        cause = "" if fault == "drop" else f"HTTP {fault}"
        message = rf"^{root}\S*: a request to {verb} it failed 3 times \({cause}"
        with pytest.raises(StorageError, match=message) as caught:
            operation(root)
        assert isinstance(caught.value, PermissionError) == (fault == 403)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_body_that_is_cut_short_is_never_given_as_the_file(proxy, scheme):
    url = upload(f"{folder(scheme)}/x.bin", DATA)
    proxy.fault = first(7, "cut")
    assert storage.read(url) == DATA
    proxy.fault = lambda request: "cut"
    with pytest.raises(StorageError, match="a request to read it failed"):
        storage.read(url, 10, 90)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_is_not_there_is_no_failure(proxy, scheme):
    root = folder(scheme)
    assert storage.read(upload(f"{root}/empty", b""), 0, 8) == storage.read(f"{root}/empty") == b""
    assert storage.read(upload(f"{root}/x", DATA), 300, 308) == b""
    absent = f"{root}/absent"
    assert not storage.is_file(absent)
    assert not storage.is_folder(absent)
    assert storage.names(absent) == storage.glob(f"{absent}/*") == list(storage.walk(absent)) == []
    storage.delete(absent)
    with pytest.raises(FileNotFoundError, match=absent):
        storage.read(absent)


def test_s3_s_403_for_a_missing_key_is_settled_by_a_listing(proxy):
    """It answers so to a user who may list only some prefixes."""
    root = folder("s3")
    upload(f"{root}/a/x.bin", DATA)
    proxy.fault = lambda request: None if request.kind == "list" else 403
    assert not storage.is_file(f"{root}/a/*.bin")
    assert storage.is_folder(f"{root}/a")
    with pytest.raises(FileNotFoundError):
        storage.read(f"{root}/a/x")
    with pytest.raises(StorageError, match="HTTP 403"):
        storage.is_file(f"{root}/a/x.bin")


def test_a_glob_on_s3_matches_as_fsspec_s_does_and_skips_no_folder(proxy):
    root = folder("s3")
    for name in ("x.bin", "a/x.bin", "a/y.txt", "a/b/x.bin", "c/x.bin", "c/[1].bin"):
        upload(f"{root}/{name}", b"1")
    for pattern in (
        "*",
        "*/*.bin",
        "?/x.bin",
        "*/b/*",
        "**/*.bin",
        "*/**/x.bin",
        "[ab]/*",
        "c/[[]1].bin",
        "z/*",
    ):
        url = f"{root}/{pattern}"
        assert remote.glob(url) == [f"s3://{path}" for path in sorted(remote.filesystem(url).glob(url))], pattern
    proxy.fault = lambda request: 500 if "/c/" in request.target else None
    with pytest.raises(StorageError, match=f"{root}/c: a request to list"):
        storage.glob(f"{root}/*/*.bin")


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "megabytes"), [("s3", 11), ("gs", 6)])
def test_an_upload_in_parts_is_whole_or_absent(proxy, monkeypatch, scheme, megabytes):
    monkeypatch.setattr("s3fs.core.calculate_chunksize", lambda size, **options: 5 << 20, raising=False)
    monkeypatch.setattr("shardwright.storage.remote._PAUSES", (0,))
    root, data = folder(scheme), os.urandom(megabytes << 20)
    seen = itertools.count()
    proxy.fault = lambda request: 403 if request.kind == "multipart" and next(seen) == 1 else None
    storage.write(f"{root}/whole", data)
    if next(seen) == 0:
        pytest.skip("this s3fs sends a file of that size in one piece")
    proxy.fault = lambda request: 403 if "partNumber=2" in request.target or "upload_id" in request.target else None
    with pytest.raises(StorageError, match="absent: a request to write it failed"):
        storage.write(f"{root}/absent", data)
    proxy.reset()
    assert storage.names(root) == ["whole"]
    assert storage.read(f"{root}/whole") == data


def test_a_failure_that_was_swallowed_still_ends_the_task_before_it_writes(proxy):
    url = upload(f"{folder('s3')}/x", DATA)
    proxy.fault = lambda request: 500

    def swallow(file):
        with suppress(DataError):
            file.read(1)

    def task():
        thread = threading.Thread(target=swallow, args=[storage.reader(url, len(DATA))])
        thread.start()
        thread.join()
        with suppress(DataError):
            storage.write(os.path.abspath("done"), b"")
        raise DataError("it is no image")

    with pytest.raises(StorageError, match="HTTP 500"), storage.watch_failures():
        task()
    assert not list(Path().iterdir())


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.EMFILE])
def test_a_failing_disk_has_no_missing_files(monkeypatch, code):
    path = os.path.abspath(put("a/b/x.bin", DATA))

    def failing(function, suffix):
        def call(path, **options):
            if str(path).rstrip("/").endswith(suffix):
                raise OSError(code, os.strerror(code), path)
            return function(path, **options)

        return call

    monkeypatch.setattr(os, "stat", failing(os.stat, "x.bin"))
    monkeypatch.setattr(os, "scandir", failing(os.scandir, "a/b"))
    with pytest.raises(StorageError, match=os.strerror(code)):
        storage.is_file(path)
    for pattern in ("a/b/*", "a/*/*.bin", "**/x.bin"):
        with pytest.raises(StorageError, match=os.strerror(code)):
            storage.glob(os.path.abspath(pattern))


def lease(root):
    return lock.hold_lock(root, f"{root}/lock", patience=0)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_lease_is_renewed_again_after_renewals_have_failed(proxy, monkeypatch, scheme):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    root = folder(scheme)
    with lease(root) as confirm:
        proxy.fault = lambda request: 403
        wait_until(lambda: sum(request.status == 403 for request in proxy.requests) > 15)
        proxy.reset()
        wait_until(lambda: sum(request.kind == "put" for request in proxy.requests) > 1)
        confirm()
    assert remote_tree(root) == {}


def test_of_two_jobs_that_see_a_lease_die_one_starts(proxy, monkeypatch):
    """One is held up at its first change, until the other has the lock."""
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    root, held_up, taken = folder("s3"), threading.Event(), threading.Event()
    upload(f"{root}/lock", b"a job that was killed")

    def delay(request):
        if request.kind in ("put", "delete") and not held_up.is_set():
            held_up.set()
            taken.wait()

    def start():
        with lease(root):
            pass

    proxy.fault = delay
    with ThreadPoolExecutor() as pool:
        slower = pool.submit(start)
        held_up.wait()
        with lease(root) as confirm:
            taken.set()
            with pytest.raises(DataError, match="Another job is writing"):
                slower.result()
            confirm()
    assert remote_tree(root) == {}


def test_a_job_that_dies_as_it_takes_a_lease_over_is_taken_over(proxy, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    root = folder("s3")
    upload(f"{root}/lock", b"a job that was killed")
    proxy.fault = lambda request: 403 if request.kind == "put" and request.target.endswith("/lock") else None
    with pytest.raises(StorageError), lease(root):
        pass
    proxy.reset()
    assert len(remote_tree(root)) == 2
    with lease(root) as confirm:
        confirm()
    assert remote_tree(root) == {}


def test_a_renewal_that_arrives_late_does_not_take_the_lease_back(proxy, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    root, held_up, taken = folder("s3"), threading.Event(), threading.Event()

    def delay(request):
        if request.kind == "put" and not held_up.is_set():
            held_up.set()
            taken.wait()

    with lease(root) as confirm:
        proxy.fault = delay
        held_up.wait()
        late = next(request for request in reversed(proxy.requests) if request.kind == "put")
        with lease(root) as confirm_rival:
            taken.set()
            wait_until(lambda: late.status)
            confirm_rival()
            with pytest.raises(DataError, match="Another job has taken over"):
                confirm()
