"""The files that a user means by some paths and globs, and the bytes that they mean by a size."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from shardwright import storage
from shardwright.errors import UsageError

Path: TypeAlias = str | os.PathLike[str]
_DIGITS = re.compile(r"[0-9]+")
_SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>[kmg]i?)?b?")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def natural_key(text: str) -> str:
    """A sort key under which 2 comes before 10."""

    def padded(match: re.Match[str]) -> str:
        # The "0" keeps the number's place among other characters, and its length sorts before its digits do.
        digits = match[0].lstrip("0")
        return f"0{chr(len(digits) + 1)}{digits}"

    return _DIGITS.sub(padded, text) + "\0" + text  # The text itself parts 1 from 01.


def as_urls(paths: Path | Iterable[Path]) -> list[str]:
    """One path or several, each made absolute."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    urls = [storage.locate(path) for path in paths]
    if not urls:
        raise UsageError("No file was given.")
    return urls


def matches(pattern: str) -> list[str]:
    """Real names hold brackets, so they are wildcards only where nothing matches them as they stand."""
    if not re.search(r"[*?[]", pattern):
        return []
    found = storage.glob(pattern.replace("[", "[[]")) or storage.glob(pattern)
    return [url for url in found if storage.is_remote(url) or not os.path.isdir(url)]


def expand(urls: Iterable[str]) -> list[str]:
    """Each file once. The order is natural whether a shell or this function expanded the globs."""
    found: set[str] = set()
    for url in urls:
        files = [url] if storage.is_file(url) else matches(url)
        if not files and storage.is_folder(url):
            raise UsageError(f"{storage.shown(url)} is a folder; name the files in it, as in FOLDER/*.")
        if not files:
            raise UsageError(f"{storage.shown(url)} matches no file.")
        found.update(files)
    return sorted(found, key=natural_key)


def parse_size(size: int | str, spelling: str) -> int:
    """A number of bytes. `spelling` names the option in an error, as `errors.option` gives it."""
    match = _SIZE.fullmatch(str(size).lower())
    count = 0
    if match:
        count = int(float(match["number"]) * _UNITS[match["unit"] or ""])
    if count < 1:
        raise UsageError(f"{spelling} is a size such as 128MB, not {size!r}.")
    return count
