"""Web servers of every quality give the right bytes or the true cause, and a store that cannot copy is found first."""

import functools
import http.server
import io
import re
import threading
from pathlib import Path

import pytest

import shardwright as sw
from shardwright import storage
from shardwright.foreign.exports import export_parquet
from shardwright.storage import remote
from support import column, convert, ids, numbered, put
from support.emulators import emulators, folder, proxy, remote_tree  # noqa: F401


class Site(http.server.SimpleHTTPRequestHandler):
    """The server's `faults` has a status or "drop" for some paths, and `has_ranges` is what it says."""

    def send_head(self):
        self.server.gets += self.command == "GET"
        fault = self.server.faults.get(self.path)
        if fault == "drop":
            return None
        if fault:
            return self.send_error(fault)
        wanted, path = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")), self.translate_path(self.path)
        if not (wanted and self.server.has_ranges and Path(path).is_file()):
            return super().send_head()
        data = Path(path).read_bytes()[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]
        self.send_response(206 if data else 416)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", ())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Site, directory=tmp_path)) as server:
        server.faults, server.has_ranges, server.gets = {}, False, 0
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [False, True])
def test_every_range_gives_the_bytes_that_a_disk_gives(site, has_ranges):
    site.has_ranges, data = has_ranges, bytes(range(251)) * 1000
    put("a", data)
    for start in (0, 1, 200_000, len(data), len(data) + 5):
        for stop in (None, start + 1, start + 70_000, start + len(data)):
            assert storage.read(f"{site.url}/a", start, stop) == data[start:stop]
    with pytest.raises(FileNotFoundError):
        storage.read(f"{site.url}/absent", 1, 2)


def test_an_open_file_is_fetched_at_most_twice_from_a_server_with_no_ranges(site, monkeypatch):
    monkeypatch.setattr(remote, "_BUFFER_BYTES", 100)
    data = bytes(range(251)) * 10
    put("a", data)
    with storage.reader(f"{site.url}/a") as file:
        for start in (2000, 0, 1500, 300, 2500):
            file.seek(start)
            assert file.read(200) == data[start : start + 200]
    assert site.gets == 2


def test_a_dataset_on_a_server_with_no_ranges_is_not_taken_for_damaged(site):
    numbered(300, "data", shards=2)
    dataset = sw.open(f"{site.url}/data")
    assert [dataset[index]["id"] for index in (299, 149, 1)] == [299, 149, 1]
    assert column(dataset, "id") == list(range(300))
    assert sw.validate(f"{site.url}/data", quiet=True).ok


@pytest.mark.parametrize(("pattern", "found"), [("in/*/*.csv", [1, 2]), ("in/**/*.csv", [0, 1, 2]), ("in/*.csv", [0])])
def test_a_glob_follows_the_pages_of_folders(site, pattern, found):
    for number, name in enumerate(["in/0.csv", "in/a/1.csv", "in/b/2.csv"]):
        put(name, f"id\n{number}\n")
    convert(sw.Table(f"{site.url}/{pattern}"))
    assert ids() == found


@pytest.mark.parametrize(("fault", "cause"), [(503, "HTTP 503"), (429, "HTTP 429"), ("drop", "request to")])
@pytest.mark.parametrize("path", ["/in/", "/in/b/", "/in/b/2.csv"])
def test_a_page_or_a_file_that_fails_is_never_passed_over(site, path, fault, cause):
    put("in/a/1.csv", "id\n1\n")
    put("in/b/2.csv", "id\n2\n")
    site.faults[path] = fault
    with pytest.raises(sw.StorageError, match=cause):
        convert(sw.Table(f"{site.url}/in/*/*.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "status"), [("s3", 501), ("gs", 403)])
def test_a_store_that_cannot_copy_stops_an_export_before_its_work(proxy, scheme, status):  # noqa: F811
    numbered(3)
    output = folder(scheme)
    proxy.fault = lambda request: status if request.kind == "copy" else None
    with pytest.raises(sw.StorageError, match=rf"(?s)HTTP {status}.*If this store cannot copy"):
        export_parquet("out", output, workers=1)
    assert not [request for request in proxy.requests if ".parquet" in request.target]
    assert remote_tree(output) == {}
