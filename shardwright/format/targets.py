"""What a command is pointed at: a dataset's folder, or bare shards."""

import os
from collections.abc import Iterable

from shardwright import storage
from shardwright.format import manifest
from shardwright.storage.paths import Path, as_urls, expand

_SIDE_FILES = (".json", ".txt", ".idx", ".index", ".md", ".html")


def dataset_root(paths: Path | Iterable[Path]) -> str | None:
    """The folder, if `paths` is one that holds a dataset, an unfinished one, or nothing that could be a shard."""
    (url, *others) = as_urls(paths)
    if others:
        return None
    if os.path.basename(url) == manifest.NAME:
        return os.path.dirname(url)
    if storage.is_file(url) or (not storage.is_folder(url) and any(letter in url for letter in "*?[")):
        return None
    found = storage.names(url)
    is_ours = manifest.NAME in found or manifest.WORK in found or any(manifest.is_own_name(name) for name in found)
    return url if is_ours or not _shards_in(url) else None


def _shards_in(folder: str) -> list[str]:
    urls = (
        storage.join(folder, name)
        for name in storage.names(folder)
        if name[0] not in "._" and not name.endswith(_SIDE_FILES)
    )
    return list(filter(storage.is_file, urls))


def shard_urls(paths: Path | Iterable[Path]) -> list[str]:
    """Files and globs; a folder stands for the files in it."""
    return expand(
        url for given in as_urls(paths) for url in ((storage.is_folder(given) and _shards_in(given)) or [given])
    )
