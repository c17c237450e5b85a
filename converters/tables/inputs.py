"""The files that the user gives: plain paths and globs, or files that are named as features."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.source import LeftOut
from shardwright.errors import UsageError
from shardwright.storage.paths import Path, as_urls, expand, matches

Paths = Path | Iterable[Path] | Mapping[str, Path | Iterable[Path]]
_NAMED = re.compile(r"([^\W\d][\w.-]*)=(.+)")
_BOOKKEEPING = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|\..*\.crc")


def parse(paths: Paths) -> list[str] | dict[str, list[str]]:
    """URLs, or URLs by feature where the paths are a dict or "NAME=PATH" strings."""
    if isinstance(paths, Mapping):
        if not paths:
            raise UsageError("No file was given.")
        return {name: as_urls(own) for name, own in paths.items()}
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    named = list(filter(None, map(_as_named, given)))
    if not named:
        return as_urls(given)
    if len(named) < len(given):
        raise UsageError(f"Give every file a name, as {named[0][0]} has, or none.")
    by_name: dict[str, list[str]] = {}
    for match in named:
        by_name.setdefault(match[1], []).append(storage.locate(match[2]))
    return by_name


def _as_named(path: Path) -> re.Match[str] | None:
    """A path that exists stays a path, and so does a glob such as label=*/*.parquet."""
    match = _NAMED.fullmatch(path) if isinstance(path, str) else None
    if match is None or os.path.exists(path) or (not storage.is_remote(match[2]) and matches(match[0])):
        return None
    return match


def files_of(urls: Sequence[str], left_out: list[LeftOut]) -> list[str]:
    """The files in natural order, without those that Spark writes beside its data."""
    for url in urls:
        if not storage.is_file(url) and storage.is_folder(url) and (redirection := formats.redirection(url, "table")):
            raise UsageError(f"{storage.shown(url)}: {redirection}.")
    files = expand(urls)
    data = [url for url in files if not _BOOKKEEPING.fullmatch(os.path.basename(url))]
    if not data:
        return files
    left_out += [LeftOut(storage.shown(url), "it is no data") for url in sorted(set(files) - set(data))]
    return data
