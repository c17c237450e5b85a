"""Object stores and web servers, through fsspec.

Every request goes through `send`: it succeeds, gets a final answer such as "no such file", or fails after retries.
fsspec's `isfile`, `isdir`, `glob` and `rm` hide some failures, and so would turn an outage into a missing file. What is
here is built from the methods that raise.
"""

import errno
import functools
import hashlib
import importlib
import io
import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from http import HTTPStatus
from typing import Any, BinaryIO, TypeVar

from shardwright.errors import DataError, StorageError, UsageError, missing_extra
from shardwright.storage import credentials, failures

_T = TypeVar("_T")
_Item = TypeVar("_Item")
_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)  # Seconds before each new try.
_PATIENCE_SECONDS = 30  # From the first failure. The clients retry too, so one of our tries may take long.
_AT_ONCE = 16
_CAUSE_CHARACTERS = 300
# These are the store's answer, and another try would get the same.
_ANSWERS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}

_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}  # The package, and our extra.
# Each store has its own; the surest come first.
_VERSION_KEYS = ("ETag", "generation", "etag", "mtime", "modificationTime", "modify", "Last-Modified", "created")
_GRPC_SETTING = "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"
_BUFFER_BYTES = 1 << 20
_S3_WHOLE_COPY_BYTES = 150 << 20  # s3fs copies a larger object in parts, so that no request times out.
_S3_KEYS_A_DELETE = 1000
_COPIES_A_BATCH = 256
_CONFIRMED_SECONDS = 5.0  # For at least so long, no job can take over a lease that has just been confirmed.
_SLOWEST_BYTES_A_SECOND = 250_000
_ABSENT_ON_THE_WEB = [HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN, HTTPStatus.GONE, HTTPStatus.BAD_REQUEST]
_WILDCARD = re.compile(r"[*?[]")

# It logs a traceback for each failed request, which Python would print where logging is not set up.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def status_of(error: Exception) -> int | None:
    """The HTTP status behind an exception of s3fs, gcsfs or aiohttp. They are optional, so we lack their classes."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        status = HTTPStatus.FORBIDDEN
    else:
        status = getattr(error, "status", None) or getattr(error, "code", None)
    return int(status) if isinstance(status, int) else None


def failure(url: str, verb: str, error: Exception, tries: int) -> StorageError:
    status = status_of(error)
    label = type(error).__name__ if status is None else f"HTTP {status}"
    said = credentials.without_secrets(str(getattr(error, "strerror", None) or error), url)
    detail = " ".join(said.split())[:_CAUSE_CHARACTERS]
    cause = f"{label}: {detail.rstrip('.')}" if detail else label
    times = "" if tries == 1 else f" {tries} times"
    text = f"{credentials.without_secrets(url)}: a request to {verb} it failed{times} ({cause})."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or _lacks_credentials(error):
        return failures.Denied(f"{text}\nCheck the URL, the credentials and what they permit, and try again.")
    return failures.Outage(f"{text}\nThis is a failure of the store or the network. Try again when it is over.")


def _lacks_credentials(error: Exception) -> bool:
    return "Credentials" in type(error).__name__


def send(url: str, verb: str, action: Callable[[], _T], before_retry: Callable[[], None] = lambda: None) -> _T:
    """What `action` gives. `verb` says what it does to `url`, and `before_retry` may raise to give it up."""
    failures.raise_if_failed()
    pauses = _PAUSES if failures.may_retry() else ()
    tries, deadline = 0, None
    while True:
        tries += 1
        try:
            return action()
        except Exception as error:  # Each store's client has exception classes of its own.
            cause = None if credentials.is_hidden(url) else error  # A traceback would quote the secret.
            code = next((code for kind, code in _ANSWERS.items() if isinstance(error, kind)), None)
            # To a write, "not found" means that the bucket or the upload is gone, and says nothing of the file.
            if code and (verb, code) != ("write", errno.ENOENT):
                raise OSError(code, os.strerror(code), url) from cause
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            if tries > len(pauses) or time.monotonic() > deadline or _lacks_credentials(error):
                raise failures.note_failure(failure(url, verb, error, tries)) from cause
        time.sleep(pauses[tries - 1])
        before_retry()


def in_parallel(function: Callable[[_Item], _T], items: Iterable[_Item]) -> list[_T]:
    """The results in order. After an error no further call starts, and none is still running when this ends."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def filesystem(url: str) -> Any:
    """The fsspec file system for a URL's scheme and host."""
    import fsspec

    scheme, host = url.partition("://")[0], credentials.reveal(url, _top(url))
    options = {"use_listings_cache": False}  # A cached listing would hide what another job or worker has written.
    try:
        is_gcsfs = fsspec.get_filesystem_class(scheme).__module__.startswith("gcsfs.")
        if is_gcsfs and _GRPC_SETTING not in os.environ:
            # By default gcsfs takes a subclass that opens a gRPC channel, which crashes any child that is forked later.
            return importlib.import_module("gcsfs.core").GCSFileSystem(**options)
        if credentials.is_web(url):  # One client serves all hosts.
            return fsspec.filesystem(scheme, **options)
        if "::" in host:
            raise ValueError("fsspec's chains of file systems are not read")
        # Without the path, in which fsspec would take "::" for a chain, and "#1" for a version.
        return fsspec.url_to_fs(host, **options)[0]
    except ImportError as error:
        if scheme in _EXTRAS:
            raise missing_extra(*_EXTRAS[scheme]) from error
        raise UsageError(f"{url}: {error}") from error
    except ValueError as error:
        raise UsageError(credentials.without_secrets(f"{url}: {error}", url)) from None
    except Exception as error:  # Some file systems connect as they are made.
        raise failures.note_failure(failure(url, "reach", error, tries=1)) from None


def _top(url: str) -> str:
    return "/".join(url.split("/")[:3])


def _resolve(url: str) -> tuple[Any, str]:
    """The file system of a URL, and the path by which that knows it."""
    store = filesystem(url)
    return store, store._strip_protocol(credentials.reveal(url))


def _as_urls(names: Iterable[str], near: str) -> list[str]:
    """The URLs of paths that the file system of `near` has listed. Some keep the host in a path, and some do not."""
    store, top = filesystem(near), _top(near)
    start = store._strip_protocol(credentials.reveal(near, f"{top}/x")).partition("?")[0].removesuffix("x").lstrip("/")
    scheme = near.partition("://")[0]
    paths = (name.lstrip("/") for name in names)
    return [f"{top}/{path[len(start) :]}" if path.startswith(start) else f"{scheme}://{path}" for path in paths]


def _is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _about_object(store: Any, url: str, action: Callable[[], _T]) -> _T:
    """S3 answers 403 for a missing key unless the whole bucket may be listed. Listing that key tells them apart."""
    try:
        return action()
    except PermissionError as error:
        bucket, key = _bucket_and_key(url)
        if not _is_s3(url) or not key:
            raise
        try:
            listed = store.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        except PermissionError:
            raise error from error.__cause__
        if any(entry["Key"] == key for entry in listed.get("Contents", ())):
            raise
        raise FileNotFoundError(url) from error


def info(url: str) -> dict[str, Any]:
    store, path = _resolve(url)

    def look_up() -> Any:
        try:
            return store.info(path)
        except FileNotFoundError as error:  # For a web server, fsspec says so after any failure.
            if not credentials.is_web(url) or not isinstance(error.__cause__, Exception):
                raise
            # Many servers forbid a folder, or a file beside a signed one, whether or not it is there.
            absent = [HTTPStatus.NOT_FOUND] if credentials.was_given(url) else _ABSENT_ON_THE_WEB
            if status_of(error.__cause__) in absent:
                raise
            raise error.__cause__ from None

    return dict(send(url, "look up", lambda: _about_object(store, url, look_up)))


def is_file(url: str) -> bool:
    try:
        return bool(info(url)["type"] == "file")
    except (FileNotFoundError, NotADirectoryError):
        return False


def is_folder(url: str) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = info(url)
        if found["type"] == "directory" or found["size"]:  # An empty object may be the marker of a folder.
            return bool(found["type"] == "directory")
    if not _is_s3(url):
        return False
    store = filesystem(url)
    return bool(send(url, "list", lambda: store.isdir(url)))  # s3fs's own hides no failure.


def read(url: str, start: int, stop: int | None) -> bytes:
    """As on a disk, there are no bytes past the end, and to ask for them is no error."""
    if credentials.is_web(url) and (start or stop is not None):
        data = io.BytesIO()
        _download(url, start, stop, data)
        return data.getvalue()
    store, path = _resolve(url)
    first = start if start or _is_s3(url) else None  # Without a range, s3fs would first ask for the size.

    def get() -> bytes:
        try:
            return bytes(store.cat_file(path, start=first, end=stop))
        except Exception as error:
            if status_of(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            raise

    return send(url, "read", lambda: _about_object(store, url, get))


def _download(url: str, start: int, stop: int | None, file: BinaryIO) -> bool:
    """Fill `file` with some bytes from a web server, and tell whether that has ranges.

    One that has none answers with the whole file, which fsspec's `cat_file` would pass off as the range.
    """
    from fsspec.asyn import sync

    store, path = _resolve(url)

    async def get() -> bool:
        file.seek(0)
        file.truncate()
        wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}", "Accept-Encoding": "identity"}
        options = store.kwargs | {"headers": store.kwargs.get("headers", {}) | wanted}
        session = await store.set_session()
        async with session.get(store.encode_url(path), **options) as answer:
            if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            if answer.status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(url)
            answer.raise_for_status()
            has_ranges: bool = answer.status == HTTPStatus.PARTIAL_CONTENT
            position = start if has_ranges else 0
            async for chunk in answer.content.iter_any():
                file.write(chunk[max(0, start - position) : None if stop is None else stop - position])
                position += len(chunk)
                if stop is not None and position >= stop:
                    break
        return has_ranges

    return bool(send(url, "read", lambda: sync(store.loop, get)))


def entries(url: str) -> list[dict[str, Any]]:
    """What fsspec tells of each entry of a folder; none if it does not exist."""
    store, path = _resolve(url)
    try:
        return list(send(url, "list", lambda: store.ls(path, detail=True)))
    except (FileNotFoundError, NotADirectoryError):
        return []


def find(url: str) -> list[str]:
    """The URLs of all files under a folder."""
    if credentials.is_web(url):
        return list(_walk_web(url, math.inf))
    return _as_urls(_find_paths(url, folders=False), url)


def _find_paths(url: str, *, folders: bool) -> list[str]:
    store, path = _resolve(url)
    return list(send(url, "list", lambda: store.find(path, withdirs=folders)))


def glob(pattern: str) -> list[str]:
    """The URLs that match."""
    if credentials.is_web(pattern):
        return _web_glob(pattern)
    store, path = _resolve(pattern)
    found = _s3_glob(pattern) if _is_s3(pattern) else send(pattern, "list", lambda: store.glob(path))
    return _as_urls(found, pattern)


def _web_glob(pattern: str) -> list[str]:
    from fsspec.utils import glob_translate

    folder = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    depth = math.inf if "**" in pattern else pattern.count("/") - folder.count("/")
    return sorted(filter(re.compile(glob_translate(pattern)).match, _walk_web(folder, depth)))


def _walk_web(folder: str, depth: float) -> Iterator[str]:
    """The files that the pages of a folder and of those below it link to. fsspec passes over a page that fails."""
    for url in _as_urls((entry["name"] for entry in entries(f"{folder}/")), folder):
        name = url.removeprefix(f"{folder}/")
        if not url.endswith("/"):
            yield url
        elif depth > 1 and re.fullmatch(r"(?!\.\.?/)[^/?#]+/", name):
            yield from _walk_web(url.removesuffix("/"), depth - 1)


def _s3_glob(pattern: str) -> list[str]:
    """Level by level, as s3fs does. But that passes over a folder whose listing fails."""
    from fsspec.utils import glob_translate

    scheme, _, path = pattern.partition("://")
    bucket, *parts = path.split("/")
    found = [bucket]
    for depth, part in enumerate(parts, 1):
        urls = [f"{scheme}://{folder}" for folder in found]
        if "**" in part:
            below = in_parallel(functools.partial(_find_paths, folders=True), urls)
            return sorted(filter(re.compile(glob_translate(path)).match, set().union(*below)))
        is_last = depth == len(parts)
        if not is_last and not _WILDCARD.search(part):
            found = [f"{folder}/{part}" for folder in found]
            continue
        listed = [entry for listing in in_parallel(entries, urls) for entry in listing]
        paths = {entry["name"].rstrip("/") for entry in listed if is_last or entry["type"] == "directory"}
        found = sorted(filter(re.compile(glob_translate("/".join([bucket, *parts[:depth]]))).match, paths))
    return found if parts else []


def upload(path: str, url: str, confirm: Callable[[], None] | None) -> None:
    """With `confirm`, that is called before each try, and a try is cancelled before a lease could have run out.

    Otherwise the client's own retries might still bring the file in after another job has taken over.
    """
    store, target = _resolve(url)
    if confirm is None:
        send(url, "write", lambda: store.put_file(path, target))
        return
    limit = {}
    if store.async_impl:
        limit["timeout"] = _CONFIRMED_SECONDS + os.path.getsize(path) / _SLOWEST_BYTES_A_SECOND
    confirm()
    send(url, "write", lambda: store.put_file(path, target, **limit), confirm)


def put(url: str, data: bytes, **options: Any) -> None:
    store, path = _resolve(url)
    send(url, "write", lambda: store.pipe_file(path, data, **options))


def copy(source: str, target: str, size: int | None = None, before_retry: Callable[[], None] = lambda: None) -> None:
    """A known `size` spares S3 one request."""
    store, path = _resolve(source)
    if _is_s3(source) and size is not None and size <= _S3_WHOLE_COPY_BYTES:
        bucket, key = _bucket_and_key(target)
        original = dict(zip(("Bucket", "Key"), _bucket_and_key(source), strict=True))
        action = functools.partial(store.call_s3, "copy_object", Bucket=bucket, Key=key, CopySource=original)
    else:
        action = functools.partial(store.cp_file, path, _resolve(target)[1])
    send(source, "copy", action, before_retry)


def copy_all(targets: Sequence[tuple[str, str]], confirm: Callable[[], None]) -> None:
    """Each pair is a source and its target. `confirm` is called between batches, and before each retry."""
    folders = {source.rpartition("/")[0] for source, _ in targets if _is_s3(source)}
    sizes = {entry["name"]: entry["size"] for folder in folders for entry in entries(folder)}
    for start in range(0, len(targets), _COPIES_A_BATCH):
        if start:
            confirm()
        batch = targets[start : start + _COPIES_A_BATCH]
        in_parallel(lambda pair: copy(*pair, sizes.get(pair[0].partition("://")[2]), confirm), batch)


def require_copying(folder: str) -> None:
    probe, twin = f"{folder}/probe", f"{folder}/probe-copy"
    put(probe, b"probe")
    try:
        copy(probe, twin, len(b"probe"))
    except StorageError as error:
        raise type(error)(
            f"{error}\nFiles reach their place in a store by a copy, so nothing was begun. If this store cannot copy, "
            "write to a disk and upload the folder."
        ) from error
    finally:
        with failures.tolerate_failures():
            delete_all([probe, twin])


def delete(url: str) -> None:
    store, path = _resolve(url)
    with suppress(FileNotFoundError):
        send(url, "delete", lambda: store.rm_file(path))


def delete_all(urls: Sequence[str]) -> None:
    """The files are all in one bucket."""
    failures.raise_if_failed()
    for start in range(0, len(urls), _S3_KEYS_A_DELETE):
        some = urls[start : start + _S3_KEYS_A_DELETE]
        if not (_is_s3(some[0]) and _delete_together(some)):
            in_parallel(delete, some)


def _delete_together(urls: Sequence[str]) -> bool:
    """Whether one request has deleted them all. Some stores that speak S3 lack it, and it may fail for single keys."""
    store, bucket = filesystem(urls[0]), _bucket_and_key(urls[0])[0]
    keys = {"Objects": [{"Key": _bucket_and_key(url)[1]} for url in urls], "Quiet": True}
    with failures.tolerate_failures(retry=False):
        answer = send(urls[0], "delete", lambda: store.call_s3("delete_objects", Bucket=bucket, Delete=keys))
        return not answer.get("Errors")
    return False


def stamp(info: dict[str, Any]) -> tuple[int, str]:
    """A file's size and version, from what fsspec's `info` gives."""
    return int(info["size"]), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def stamp_at(url: str) -> tuple[int, str]:
    found = info(url)
    if found["size"] is None:
        raise DataError(f"{credentials.without_secrets(url)}: the server does not tell its size. Download it first.")
    size, version = stamp(found)
    query = credentials.reveal(url).partition("?")[2] if credentials.is_hidden(url) else ""
    if query and not version:  # The query may choose the file, and nothing else would tell one from another.
        version = hashlib.sha256(os.fsencode(query)).hexdigest()[:8]
    return size, version


class _Ranges(io.RawIOBase):
    """A seekable file in which each read is one retried request.

    A web server that has no ranges would send all that precedes each read again. So after the first, its file is
    downloaded once, and kept until this is closed.
    """

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._position = 0
        self._has_ranges = True
        self._copy: BinaryIO | None = None
        self._context = copy_context()  # Arrow reads on threads of its own, whose failures are the opener's too.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        if stop <= self._position:
            return 0
        data = self._context.copy().run(self._read, self._position, stop)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, start: int, stop: int) -> bytes:
        if not credentials.is_web(self._url):
            return read(self._url, start, stop)
        if self._has_ranges:
            data = io.BytesIO()
            self._has_ranges = _download(self._url, start, stop, data)
            return data.getvalue()
        if self._copy is None:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
            _download(self._url, 0, None, copy)
            self._copy = copy
        self._copy.seek(start)
        return self._copy.read(stop - start)

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
        super().close()


def reader(url: str, size: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size), buffer_size=_BUFFER_BYTES)
