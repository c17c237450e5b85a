"""Files by URL. A plain path is served by the operating system, anything else by fsspec."""

import errno
import glob as local_glob
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from shardwright.errors import DataError
from shardwright.storage import remote
from shardwright.storage.walking import DiskWalk, Skipped


def is_remote(url: str) -> bool:
    return "://" in url


def locate(path: str | os.PathLike[str]) -> str:
    """An absolute path or URL, which means the same on every worker."""
    text = os.fspath(path).removeprefix("file://")
    if is_remote(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text))


def shown(url: str) -> str:
    """The short form of a path, for messages."""
    return url.removeprefix(os.getcwd() + os.sep)


def join(root: str, name: str) -> str:
    """The URL of `name` in the folder `root`, unless `name` is absolute itself."""
    if is_remote(name) or os.path.isabs(name):
        return name
    if is_remote(root):
        return f"{root}/{name}"
    return os.path.normpath(os.path.join(root, name))


def is_file(url: str) -> bool:
    if is_remote(url):
        return bool(remote.call(url, "isfile"))
    return os.path.isfile(url)


def is_folder(url: str) -> bool:
    if is_remote(url):
        return bool(remote.call(url, "isdir"))
    return os.path.isdir(url)


def size(url: str) -> int:
    return stamp(url)[0]


def stamp(url: str) -> tuple[int, str]:
    """A file's size, and a token that changes when it is written again."""
    if is_remote(url):
        return remote.stamp(remote.call(url, "info"))
    status = os.stat(url)
    return status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}"


def read(url: str, start: int = 0, stop: int | None = None) -> bytes:
    """The bytes from `start` to `stop`, or to the end of the file."""
    if is_remote(url):
        if stop is not None and stop <= start:
            return b""
        return bytes(remote.call(url, "cat_file", start=start or None, end=stop))
    if stop is None:
        with open(url, "rb", buffering=0) as file:
            if start:
                file.seek(start)
            return file.read()
    descriptor = os.open(url, os.O_RDONLY)  # A file object would cost more than the read of a small record.
    try:
        data = b""
        while start < stop and (more := os.pread(descriptor, stop - start, start)):  # One read may stop short.
            data += more
            start += len(more)
        return data
    finally:
        os.close(descriptor)


def read_into(url: str, start: int, buffer: memoryview) -> int:
    """Fill `buffer` from byte `start` on, and tell how many bytes there were."""
    if is_remote(url):
        data = read(url, start, start + len(buffer))
        buffer[: len(data)] = data
        return len(data)
    with open(url, "rb") as file:
        file.seek(start)
        return file.readinto(buffer)


def read_ahead(url: str, start: int, stop: int) -> None:
    """Have the operating system fetch some bytes of a local file in the background."""
    if 0 <= start < stop and not is_remote(url) and hasattr(os, "posix_fadvise"):
        with open(url, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_WILLNEED)


def reader(url: str, known_size: int | None = None) -> BinaryIO:
    """An open, seekable file. `known_size` spares a store one request."""
    if not is_remote(url):
        return open(url, "rb")
    if known_size is None:
        known_size = size(url)
    return remote.reader(url, known_size)


@contextmanager
def writer(url: str, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `url` whole, when the block ends without an error, or not at all."""
    if is_remote(url):
        with tempfile.NamedTemporaryFile() as staged:
            with open(staged.name, "wb") as file:
                yield file
            remote.upload(staged.name, url)
        return
    os.makedirs(os.path.dirname(url), exist_ok=True)
    partial = f"{url}.{uuid.uuid4().hex[:12]}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, url)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def write(url: str, data: bytes, *, sync: bool = True) -> None:
    with writer(url, sync=sync) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    if is_remote(source):
        remote.call(source, "cp_file", target)
        delete(source)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def sync_folder(url: str) -> None:
    """Make a folder's renames survive a power cut. An object store has nothing to sync."""
    if not is_remote(url) and os.path.isdir(url):
        descriptor = os.open(url, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def delete(url: str) -> None:
    """A file that is not there is no error."""
    with suppress(FileNotFoundError):
        if is_remote(url):
            remote.call(url, "rm_file")
        else:
            os.remove(url)


def delete_tree(url: str) -> None:
    if is_remote(url):
        for name in walk(url):
            delete(join(url, name))
    else:
        shutil.rmtree(url, ignore_errors=True)


def delete_if_empty(url: str) -> None:
    if not is_remote(url):
        with suppress(OSError):
            os.rmdir(url)


def names(url: str) -> list[str]:
    """The entries of a folder; none if it does not exist."""
    try:
        if is_remote(url):
            return sorted(name.rstrip("/").rpartition("/")[2] for name in remote.call(url, "ls", detail=False))
        return sorted(os.listdir(url))
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk(
    url: str, ignore: Callable[[str], bool] = lambda path: False, skipped: list[Skipped] | None = None
) -> Iterator[str]:
    """Every file under a folder, by relative path. Links are followed, but no file is given twice for them.

    Args:
        ignore: Whether to pass over the file or folder at a relative path.
        skipped: Gains the links that were not followed, and all that is neither a file nor a folder.
    """
    if is_remote(url):
        return _walk_store(url, ignore)
    return DiskWalk(url, ignore, [] if skipped is None else skipped).files()


def _walk_store(url: str, ignore: Callable[[str], bool]) -> Iterator[str]:
    prefix = (url.partition("://")[2] + "/").lstrip("/")
    for found in remote.call(url, "find"):
        name = found.lstrip("/").removeprefix(prefix)
        paths = itertools.accumulate(name.split("/"), "{}/{}".format)
        if not found.endswith("/") and not any(map(ignore, paths)):
            yield name


def glob(pattern: str) -> list[str]:
    if is_remote(pattern):
        scheme = pattern.partition("://")[0]
        return [f"{scheme}://{name.lstrip('/')}" for name in remote.call(pattern, "glob")]
    return local_glob.glob(pattern, recursive=True)


@contextmanager
def explained() -> Iterator[None]:
    """Turn the operating system's errors into ours, with the file and what to do."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = ""
        if isinstance(error.filename, str | bytes):
            where = f"{shown(os.fsdecode(error.filename))}: "
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DataError(
                f"{where}The disk is full ({error.strerror}). An existing dataset is unchanged.\n"
                "Free some space and run the same command again: it resumes."
            ) from error
        reason = error.strerror or f"{type(error).__name__}: {error}"
        raise DataError(f"{where}{reason}.") from error
