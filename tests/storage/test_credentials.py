"""What a URL holds beside its path: a host, which must be used, and a secret, which must appear nowhere."""

import base64
import functools
import http.server
import json
import os
import pickle
import threading
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright import storage
from shardwright.storage import credentials
from support import cli, column, convert, ids, manifest, numbered, put, tree

SECRET = "SECRET"
FORMS = ["http://me:SECRET@{host}/{path}", "http://{host}/{path}?se=2030&sig=SECRET", "http://SECRET@{host}/{path}"]


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Makes this process know no secret, like a new one."""
    monkeypatch.setattr(credentials, "_secrets", {})
    monkeypatch.setattr("shardwright.storage.remote._PAUSES", ())
    return credentials._secrets.clear


class Guarded(http.server.SimpleHTTPRequestHandler):
    """It has no ranges, and `file=NAME` in a query chooses the file."""

    def send_head(self):
        login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1]).decode()
        if self.server.status or SECRET not in login + self.path:
            return self.send_error(self.server.status or 401)
        self.path = self.path.partition("file=")[2] or self.path
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(Guarded, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        running.status, running.host = None, f"127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("form", FORMS)
def test_a_source_s_secret_is_used_and_kept_nowhere_and_a_replay_asks_for_it(server, forget, form):
    put("site/a.csv", "id,x\n1,2\n2,3\n3,4,5\n")
    url = form.format(host=server.host, path="a.csv")
    said = cli("convert", "table", url, "-o", "out", status=1).output
    said += cli("convert", "table", url, "-o", "out", "--skip-bad", 1).output
    said += cli("inspect", "out", "--html", "page.html").output + repr(sw.Table(url))
    assert ids() == [1, 2]
    whole = tree("out")
    os.remove("out/train-g1-00000.tfrecord")
    forget()
    assert "Give the whole URL again" in cli("repair", "out", status=1).stderr
    said += cli("repair", "out", "--source", url).output
    assert tree("out") == whole
    assert SECRET not in said
    assert [name for name, data in tree(".").items() if SECRET.encode() in data] == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("status", "words"), [(403, "HTTP 403"), (503, "HTTP 503"), (404, "matches no file")])
def test_an_error_tells_its_cause_and_no_secret(server, form, status, words):
    server.status = status
    with pytest.raises(sw.Error, match=words) as caught:
        convert(sw.Table(form.format(host=server.host, path="a.csv")))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
def test_worker_processes_get_the_secret_and_stored_paths_do_not(server):
    for name in "ab":
        put(f"site/{name}.txt", name)
    urls = [f"http://{server.host}/{name}.txt?sig={SECRET}{name}" for name in "ab"]
    convert(sw.Files(urls).map(lambda record: record | {"text": storage.read(record["path"])}), workers=2)
    assert column(sw.open("out"), "text") == [b"a", b"b"]
    assert column(sw.open("out"), "key") == ["a.txt", "b.txt"]
    assert [name for name, data in tree("out").items() if SECRET.encode() in data] == []


@pytest.mark.parametrize("form", FORMS)
def test_a_dataset_behind_a_secret_opens_also_in_another_process_but_is_not_adopted(server, forget, form):
    numbered(3, "site/data")
    sent = pickle.dumps(sw.open(form.format(host=server.host, path="data")))
    forget()
    assert column(pickle.loads(sent), "id") == [0, 1, 2]
    with pytest.raises(sw.UsageError, match="a manifest never holds one"):
        sw.adopt(form.format(host=server.host, path="data/train-g1-00000.tfrecord"), "adopted")


def test_urls_that_differ_only_in_their_queries_stay_apart(server):
    for number in (1, 2):
        put(f"site/{number}", f"id\n{number}\n")
    sources = [sw.Table(f"http://{server.host}/get?{SECRET}&file={number}") for number in (1, 2)]
    for number, source in enumerate(sources, 1):
        convert(source, f"out{number}")
        assert ids(f"out{number}") == [number]
    convert(sw.Table([f"http://{server.host}/get?{SECRET}&file={number}" for number in (1, 2)]))
    assert ids() == [1, 2]


def test_a_secret_that_an_earlier_release_stored_is_used_never_shown_and_dropped(server):
    convert(sw.Table(put("site/a.csv", "id\n1\n")))
    document = manifest()
    document["writes"][0]["source"]["paths"] = [FORMS[0].format(host=server.host, path="a.csv")]
    put("out/manifest.json", json.dumps(document))
    assert SECRET not in cli("validate", "out", "--against-source").output + cli("inspect", "out", "--json").output
    numbered(1, start=5, split="val")
    assert SECRET not in Path("out/manifest.json").read_text()


@given(
    st.sampled_from(
        ["https://me:{}@host:80/a/b.csv", "https://host/b.csv?sig={}", "ftp://me:{}@host/b", "az://c/b?sv=1&sig={}"]
    ),
    st.text("aZ09%+=:@!$&._~-", max_size=6),
)
def test_a_url_comes_back_as_it_was_given(form, tail):
    url = form.format(SECRET + tail)
    hidden = storage.locate(url)
    assert SECRET not in hidden + storage.shown(url) + storage.without_secrets(f"cannot read '{url}' now")
    assert credentials.reveal(hidden) == url == credentials.reveal(storage.locate(hidden))


@pytest.mark.parametrize(
    "url",
    ["abfs://data@account.invalid/a", "s3://bucket/y??r=2020/a@2x.png", "hdfs://host:8020/a?.csv", "http://h:1/a@b"],
)
def test_a_url_with_no_secret_stays_as_it_is(url):
    assert storage.locate(url) == storage.shown(url) == url


def test_a_password_may_hold_a_slash():
    assert storage.shown("s3://KEY:SEC/RET@bucket/a.csv") == "s3://hidden@bucket/a.csv"


class Hosted(LocalFileSystem):
    """hosted://NAME:PORT/a is the file NAME-PORT/a. As with HDFS, a path does not tell its host."""

    protocol = "hosted"

    def __init__(self, folder, **options):
        super().__init__()
        self.disk = fsspec.filesystem("dir", path=folder, fs=LocalFileSystem(auto_mkdir=True))

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"folder": os.path.abspath(urlsplit(url).netloc.replace(":", "-"))}

    @classmethod
    def _strip_protocol(cls, path):
        return urlsplit(path).path.lstrip("/")

    def __getattribute__(self, name):
        on_disk = ("info", "ls", "find", "glob", "cat_file", "put_file", "pipe_file", "cp_file", "rm_file")
        return getattr(self.disk, name) if name in on_disk else super().__getattribute__(name)


@pytest.mark.parametrize("host", ["one:8020", "container@account"])
def test_the_host_of_a_url_chooses_the_file_system(host):
    fsspec.register_implementation("hosted", Hosted, clobber=True)
    for folder, first in ((host.replace(":", "-"), 1), ("two-8020", 7)):
        for number in range(2):
            put(f"{folder}/in/{number}.csv", f"id\n{first + number}\n")
    assert sorted(storage.walk(f"hosted://{host}/in")) == ["0.csv", "1.csv"]
    convert(sw.Table(f"hosted://{host}/in/*.csv"), "hosted://two:8020/out", workers=1)
    assert ids("hosted://two:8020/out") == ids("two-8020/out") == [1, 2]
