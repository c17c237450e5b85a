"""Open an HDF5 file, tell which convention wrote it, and list its datasets."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it registers its filters, on every worker)

from shardwright import storage
from shardwright.errors import DataError

# HDF5 is not thread-safe, and some of h5py's low-level calls, such as read_direct_chunk and py_create,
# do not take its lock. Beside another thread's read they corrupt memory, so they are made under it.
LOCK = h5py._objects.phil
PLAIN, MATLAB, NETCDF = "plain", "matlab", "netcdf"
_OTHER_FORMATS = {
    b"CDF": "is netCDF-3, which is not HDF5. Convert it with `nccopy -k nc4 OLD NEW`",
    b"MATLAB 5.0": "is a MAT-file older than v7.3, which is not HDF5. Save it again with save(FILE, '-v7.3'), "
    "or pass what scipy.io.loadmat reads to shardwright.Records",
    b"\x0e\x03\x13\x01": "is HDF4. Convert it with `h4toh5`",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"\x1f\x8b": "is gzipped. Unpack it first",
}


@contextmanager
def open_file(url: str) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            source = stack.enter_context(storage.reader(url)) if storage.is_remote(url) else url
            file = stack.enter_context(h5py.File(source, "r"))
        except OSError as error:
            head = storage.read(url, 0, 32)
            cause = next((text for magic, text in _OTHER_FORMATS.items() if head.startswith(magic)), None)
            if cause is None:
                is_foreign = "signature not found" in str(error)
                cause = "is not an HDF5 file" if is_foreign else f"cannot be opened ({error})"
            raise DataError(f"{storage.shown(url)} {cause}.") from error
        yield file


def attribute(node: Any, name: str) -> Any:
    """An attribute, with text as `str`; None if it is absent or of a type that h5py cannot read."""
    try:
        value = node.attrs.get(name)
    except (OSError, TypeError, ValueError):
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def convention(url: str, file: Any) -> str:
    if file.userblock_size and storage.read(url, 0, 6) == b"MATLAB":
        return MATLAB
    if "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs or url.lower().endswith((".nc", ".nc4")):
        return NETCDF
    return PLAIN


def walk(group: Any, skipped: dict[str, str], linked: set[str]) -> dict[str, Any]:
    """The datasets under a group by path, through links.

    `skipped` gains why some paths are left out, and `linked` the files that links lead to. A dataset with
    several names is listed under one: a plain name if it has one.
    """
    found: dict[str, Any] = {}
    seen = {group.id: ""}
    pending: list[tuple[str, Any, str]] = [(name, group, name) for name in reversed(list(group))]
    links: list[tuple[str, Any, str]] = []
    while pending or links:
        is_direct = bool(pending)
        path, parent, name = pending.pop() if pending else links.pop(0)
        link = parent.get(name, getlink=True)
        if is_direct and not isinstance(link, h5py.HardLink):
            links.append((path, parent, name))
            continue
        try:
            node = parent[name]
        except (KeyError, OSError, RuntimeError):
            target = f"{getattr(link, 'filename', '')}{':' * hasattr(link, 'filename')}{getattr(link, 'path', '?')}"
            skipped[path] = f"it links to {target}, which cannot be opened"
            continue
        if isinstance(link, h5py.ExternalLink):
            linked.add(os.path.abspath(node.file.filename))
        if node.id in seen:
            skipped[path] = f"it is another name for {seen[node.id] or '/'}"
        elif isinstance(node, h5py.Dataset):
            found[path] = node
        elif isinstance(node, h5py.Group) and name not in ("#refs#", "#subsystem#"):
            if reason := foreign_layout(node):
                skipped[path] = reason
            else:
                pending += [(f"{path}/{child}", node, child) for child in reversed(list(node))]
        seen.setdefault(node.id, path)
    return found


def foreign_layout(group: Any) -> str | None:
    """Why a group's datasets would mislead if they were read as they stand."""
    if "pandas_type" in group.attrs:
        return (
            "it is in pandas' own layout, which keeps column names in pickles. "
            "Export it with pandas.read_hdf(...).to_parquet(...), then use `convert table`"
        )
    if "MATLAB_sparse" in group.attrs:
        return "it is a sparse MATLAB matrix. Save full(...) of it instead"
    return None
