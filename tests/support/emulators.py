"""S3 and Cloud Storage on loopback, and a proxy in front of them that records requests and makes some fail.

A test module imports the fixtures that it needs: `from support.emulators import emulators, proxy  # noqa: F401`.
"""

import asyncio
import atexit
import functools
import http.client
import http.server
import ipaddress
import json
import ssl
import subprocess
import sys
import threading
import time
import types
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest

from shardwright.storage import remote
from support import free_port, is_listening, put, wait_until

GCS = """
import sys, time
from gcp_storage_emulator.server import create_server
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").start()
time.sleep(3600)
"""
S3_CODES = {403: "AccessDenied", 429: "TooManyRequests", 500: "InternalError", 503: "ServiceUnavailable"}


@functools.cache
def _ports():
    """The servers start once for all test modules."""
    ports = {"s3": free_port(), "gs": free_port()}
    for command in (["-m", "moto.server", "-H", "127.0.0.1", "-p", str(ports["s3"])], ["-c", GCS, str(ports["gs"])]):
        server = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        atexit.register(server.wait)
        atexit.register(server.kill)
    wait_until(lambda: all(map(is_listening, ports.values())))
    return ports


@pytest.fixture(scope="module")
def emulators():
    """Makes s3://bucket and gs://bucket work, also in subprocesses. Gives each scheme's port."""
    ports = _ports()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{ports['gs']}",
        "NO_GCE_CHECK": "true",
        "FSSPEC_GS_TOKEN": "anon",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        for protocol in ("gs", "gcs"):
            patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        remote.filesystem("s3://").call_s3("create_bucket", Bucket="bucket")
        yield ports


def folder(scheme):
    return f"{scheme}://bucket/{uuid.uuid4().hex}"


def upload(url, data):
    remote.filesystem(url).pipe_file(url, data)
    return url


def remote_tree(url):
    store = remote.filesystem(url)
    return {name.partition(url.rpartition("/")[2] + "/")[2]: store.cat_file(name) for name in store.find(url)}


@dataclass
class Request:
    """`kind` is list, head, get, put, multipart, copy or delete. `size` counts the bytes of the answer's body."""

    kind: str
    target: str
    status: int = 0
    size: int = 0


def _kind(method, path, headers):
    url = urlsplit(path)
    query = parse_qs(url.query, keep_blank_values=True)
    if {"uploads", "uploadId", "upload_id"} & query.keys() or query.get("uploadType") == ["resumable"]:
        return "multipart"
    if method == "DELETE" or "delete" in query:
        return "delete"
    if "x-amz-copy-source" in headers or "/rewriteTo/" in path:
        return "copy"
    if method in ("PUT", "POST"):
        return "put"
    if "list-type" in query or url.path.rstrip("/").endswith("/b/bucket/o"):
        return "list"
    if method == "HEAD" or url.path.startswith("/storage/"):
        return "head"
    return "get"


class Proxy:
    """What passes between the clients and the emulators.

    Attributes:
        fault: Given a Request, it returns None to let it pass, or what is to happen: an HTTP status, "drop" (the
            connection closes), "cut" (half the body comes) or "lost" (the store acts, and no answer comes).
        latency: Seconds that each request waits.
    """

    def __init__(self):
        self.reset()

    def reset(self):
        self.requests, self.fault, self.latency = [], lambda request: None, 0


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, scheme = self.server.proxy, self.server.scheme
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(_kind(self.command, self.path, self.headers), unquote(self.path))
        if scheme == "gs" and request.kind == "put":  # The object's name is in the body.
            request.target += " " + body.partition(b'"name": "')[2].partition(b'"')[0].decode()
        proxy.requests.append(request)
        time.sleep(proxy.latency)
        fault = proxy.fault(request)
        if isinstance(fault, int):
            self.answer(request, fault, [], self.refusal(fault))
            return
        self.close_connection = fault is not None
        if fault == "drop":
            return
        behind = http.client.HTTPConnection("127.0.0.1", _ports()[scheme])
        behind.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        answer = behind.getresponse()
        data = answer.read()
        behind.close()
        if fault != "lost" and (data or fault != "cut"):
            self.answer(request, answer.status, answer.getheaders(), data, is_cut=fault == "cut")

    def refusal(self, status):
        if self.server.scheme == "gs":
            return json.dumps({"error": {"code": status, "message": "Injected."}}).encode()
        return f"<Error><Code>{S3_CODES.get(status, status)}</Code><Message>Injected.</Message></Error>".encode()

    def answer(self, request, status, headers, data, is_cut=False):
        request.status, request.size = status, len(data)
        kept = {name.lower(): value for name, value in headers if name.lower() != "connection"}
        if self.command != "HEAD":
            kept["content-length"] = str(len(data))
        if "location" in kept:  # The parts of a resumable upload must come here too.
            behind = f":{_ports()[self.server.scheme]}/"
            kept["location"] = kept["location"].replace(behind, f":{self.server.server_port}/")
        self.send_response_only(status)
        for header in kept.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if is_cut else data)

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = forward


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up on a request that it has cancelled.
            super().handle_error(request, client_address)


@functools.cache
def _proxy():
    shared, endpoints = Proxy(), {}
    for scheme in ("s3", "gs"):
        server = _Server(("127.0.0.1", 0), _Handler)
        server.proxy, server.scheme = shared, scheme
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoints[scheme] = f"http://127.0.0.1:{server.server_port}"
    return shared, endpoints


@contextmanager
def cloud_storage_over_tls():
    """The environment in which a new process reaches gs:// by https, as it does the real service."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    pem = serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = put("loopback.pem", certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.proxy, server.scheme = Proxy(), "gs"
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"STORAGE_EMULATOR_HOST": f"https://127.0.0.1:{server.server_port}", "SSL_CERT_FILE": path}
        finally:
            server.shutdown()


@pytest.fixture
def proxy(emulators, monkeypatch):
    """Sends both schemes through a Proxy. In this process, retries do not wait."""
    shared, endpoints = _proxy()
    once = {"retries": {"total_max_attempts": 1}}
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoints["s3"], "config_kwargs": once})
    for protocol in ("gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon", "endpoint_url": endpoints["gs"]})
    monkeypatch.setattr(remote, "_PAUSES", (0.001,) * 5)
    hasty = types.SimpleNamespace(**{**vars(asyncio), "sleep": lambda seconds: asyncio.sleep(0)})
    monkeypatch.setattr("gcsfs.retry.asyncio", hasty)
    monkeypatch.setattr("s3fs.core.asyncio", hasty)
    yield shared
    shared.reset()
