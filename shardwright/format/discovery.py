"""What a command is pointed at: a dataset's folder, or bare shards.

A folder of bare shards often holds side files too, such as a label map. They are skipped, but a damaged shard must
never pass for one. So a file is a side file only if its content is plainly something else, and its name is no shard's.
"""

import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from shardwright import storage
from shardwright.codec import framing
from shardwright.errors import counted, listing
from shardwright.format.manifest import NAME, WORK, is_own_name
from shardwright.storage.paths import Path, as_urls, expand

_SIDE_SUFFIXES = (".json", ".txt", ".idx", ".index", ".md", ".html")
_HIDDEN_PREFIXES = (".", "_")
_WILDCARDS = "*?["
_SHARD_NAME = re.compile(r"(\.(tfrecords?|tfrec|tfr|records?)(-\d+)?|-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib))?$", re.I)
_HEAD_BYTES = 4096
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS  # The 32 asks zlib to go by the header.
_LENGTH_HIGH_BYTES = slice(4, 8)


@dataclass(frozen=True)
class BareShards:
    """The files that some paths stand for, and the side files of their folders."""

    urls: list[str]
    skipped: list[str]

    @property
    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        names = listing([storage.shown(url) for url in self.skipped])
        return [f"Skipped {counted(len(self.skipped), 'side file')}: {names}."]


def dataset_root(paths: Path | Iterable[Path]) -> str | None:
    """The folder, if `paths` is one that holds a dataset, an unfinished one, or nothing that could be a shard."""
    url, *others = as_urls(paths)
    if others:
        return None
    if os.path.basename(url) == NAME:
        return os.path.dirname(url)
    with storage.tolerate_failures(
        retry=False
    ):  # Whoever may read but not list can learn nothing of the folder itself.
        if storage.is_remote(url) and storage.is_file(storage.join(url, NAME)):
            return url
    if storage.is_file(url):
        return None
    if any(wildcard in url for wildcard in _WILDCARDS) and not storage.is_folder(url):
        return None
    names = storage.names(url)
    if NAME in names or WORK in names or any(map(is_own_name, names)):
        return url
    if all(file.endswith(_SIDE_SUFFIXES) for file in _list_files(url)):
        return url
    return None


def find_shards(paths: Path | Iterable[Path]) -> BareShards:
    """Files and globs, whatever they hold; a folder stands for the files in it, less its side files."""
    wanted: list[str] = []
    skipped: list[str] = []
    for url in as_urls(paths):
        if not storage.is_folder(url):
            wanted.append(url)
            continue
        files = _list_files(url)
        shards = _select_shards(files)
        wanted += shards or [url]  # `expand` has the error for a folder.
        skipped += files
    urls = expand(wanted)
    return BareShards(urls, sorted(set(skipped) - set(urls)))


def _list_files(folder: str) -> list[str]:
    urls = [storage.join(folder, name) for name in storage.names(folder) if not name.startswith(_HIDDEN_PREFIXES)]
    return [url for url in urls if storage.is_file(url)]


def _select_shards(files: list[str]) -> list[str]:
    """If none looks like a shard, all are taken, so that reading them says what they are."""
    candidates = [url for url in files if not url.endswith(_SIDE_SUFFIXES)]
    series = {_name_series(url) for url in candidates if _SHARD_NAME.search(url) or _may_hold_records(url)}
    return [url for url in candidates if _name_series(url) in series] or candidates


def _name_series(url: str) -> str:
    """A file's name without its numbers. If part-0 is a shard, then so is part-1, whatever it holds."""
    return re.sub(r"\d+", "0", os.path.basename(url))


def _may_hold_records(url: str) -> bool:
    """Whether a file starts as a shard does, even a damaged one."""
    head = storage.read(url, 0, _HEAD_BYTES)
    compression = framing.sniff(head)
    if compression in ("gzip", "zlib"):
        try:
            head = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, framing.HEADER)
        except zlib.error:
            return _CONTROLS.search(head) is not None  # Some text starts as zlib does, such as "x = 1".
    elif compression is None and not _CONTROLS.search(head):
        return False
    # No record has 4 GB, so these bytes of the first one's length are zero, whether or not its checksum holds.
    return not any(head[_LENGTH_HIGH_BYTES])
