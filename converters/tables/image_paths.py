"""Columns whose cells are the paths of image files."""

import os
from collections.abc import Sequence

from shardwright import storage

SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".JPG", ".PNG", ".JPEG")
UNREADABLE = (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError)
_MOST_FOLDERS = 50


def read(folder: str, path: str) -> bytes:
    """Raises one of UNREADABLE where the path is at fault."""
    if storage.is_remote(path) and not path.startswith(("s3://", "gs://")):
        raise ValueError("only files, s3:// and gs:// are read; download it first")
    url = storage.join(folder, path)
    if storage.is_remote(url) and path.endswith(SUFFIXES):
        return storage.read(url)
    found = _located(folder, path)
    if found is None and not storage.is_remote(url) and os.path.exists(url):
        raise ValueError("it is not a file")
    return storage.read_sample(found or url)


def _located(folder: str, path: str) -> str | None:
    url = storage.join(folder, path)
    if storage.is_file(url):
        return url
    if not storage.is_remote(url):
        # The table may have been made on Windows, or for a program that is run in this folder.
        for other in (storage.join(folder, path.replace("\\", "/")), os.path.abspath(path)):
            if os.path.isfile(other):
                return other
    # Many tables give an id, which is the file's name without its suffix.
    found = [url + suffix for suffix in SUFFIXES if storage.is_file(url + suffix)]
    if len({name.lower() for name in found}) > 1:
        raise ValueError(f"it could be {' or '.join(map(os.path.basename, found))}")
    return found[0] if found else None


def has_any(folder: str, paths: Sequence[str]) -> bool:
    """Whether some path leads to a file. A path on the web is never looked up."""
    try:
        return any(_located(folder, path) for path in paths if not storage.is_remote(path))
    except ValueError:
        return True


def folder_with(folder: str, paths: Sequence[str]) -> str | None:
    """A local folder near `folder` that the paths lead from: one or two levels down, or one up."""
    if storage.is_remote(folder):
        return None
    children = _subfolders(folder)
    grandchildren = [inner for child in children for inner in _subfolders(child)][:_MOST_FOLDERS]
    parent = os.path.dirname(folder)
    for near in (*children, *grandchildren, parent, *_subfolders(parent)):
        with storage.tolerated():  # It may be somebody else's.
            if has_any(near, paths):
                return near
    return None


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            found = [entry.path for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    except OSError:
        return []
    return sorted(found)[:_MOST_FOLDERS]
