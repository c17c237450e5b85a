"""The one listing of files, for every source: what some files, folders and globs stand for."""

import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from shardwright import storage
from shardwright.converters.source import LeftOut
from shardwright.cores import require_memory
from shardwright.errors import UsageError, option
from shardwright.storage.files import Skipped, why_no_file
from shardwright.storage.paths import matches, natural_key

# What operating systems, archivers and Spark leave beside the data.
_CLUTTER = re.compile(
    r"\..*|thumbs\.db|desktop\.ini|__macosx|@eadir|icon\r|_success|_(common_)?metadata|_(started|committed)_\d+",
    re.IGNORECASE | re.DOTALL,
)
_WILDCARD = re.compile(r"(\*\*/|(?<![^/])\*\*$|\*+|\?|\[[^]/]+\])")
_MEANINGS = {"**/": "((?:.*/)?)", "?": "([^/])"}
_FILE_BYTES = 300  # What the driver holds for each file, beside its name.
_NAMES_A_LOOK = 1 << 18


@dataclass(frozen=True)
class Glob:
    """`*` and `?` stay within one name, and `**/` is any number of folders.

    Real names hold brackets, so those match both themselves and one of the letters in them.

    Attributes:
        suffix_wildcards: How many of the wildcards are in the extension; None if the pattern spells no extension.
    """

    regex: re.Pattern[str]
    suffix_wildcards: int | None

    @classmethod
    def of(cls, pattern: str) -> "Glob":
        pieces = _WILDCARD.split(pattern)
        regex = re.escape(pieces[0])
        for wildcard, text in zip(pieces[1::2], pieces[2::2], strict=True):
            regex += _translate_wildcard(wildcard, is_recursive=os.path.basename(pattern) == "**") + re.escape(text)
        suffix = re.search(r"\.[^./]*$", pattern)
        return cls(re.compile(regex, re.DOTALL), len(_WILDCARD.findall(suffix[0])) if suffix else None)

    def matches(self, path: str) -> bool:
        return self.regex.fullmatch(path) is not None

    def wildcards(self, path: str) -> str:
        """What the wildcards stand for in a path, joined by "/". Those in the pattern's extension do not count."""
        match = self.regex.fullmatch(path)
        parts = [part.rstrip("/") for part in match.groups("")] if match else [path]
        return "/".join(filter(None, parts[: len(parts) - (self.suffix_wildcards or 0)] or parts))


def _translate_wildcard(wildcard: str, *, is_recursive: bool) -> str:
    if wildcard == "**" and is_recursive:
        return "(.*)"
    if wildcard.startswith("["):
        letter = fnmatch.translate(wildcard)[:-2]  # Without the mark for the end of the text.
        return f"(?:{re.escape(wildcard)}|(?!/)({letter}))"
    return _MEANINGS.get(wildcard, "([^/]*)")


@dataclass(frozen=True)
class Listing:
    """Each file once, in natural order (2 before 10), whether a shell or `list_files` expanded the globs.

    Attributes:
        root: The deepest folder that holds all that was asked for.
        names: The files, by their paths from there.
        skipped: Links to what is listed already, and entries that cannot be read as files.
    """

    root: str
    names: Sequence[str]
    skipped: Sequence[Skipped] = ()

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def shown(self, name: str) -> str:
        return storage.shown(self.url(name))

    @cached_property
    def urls(self) -> list[str]:
        return [self.url(name) for name in self.names]

    def left_out(self) -> list[LeftOut]:
        return [LeftOut(self.shown(item.name), item.reason) for item in sorted(self.skipped, key=lambda s: s.name)]


def list_files(places: Sequence[str], exclude: Sequence[str] = ()) -> Listing:
    """A folder stands for all files under it. Hidden files and the system's own are passed over.

    Args:
        places: Files, folders and globs, as `storage.locate` gives them. One that holds no file is an error.
        exclude: Globs from the listing's root, for files and folders to leave out. Each must match something.
    """
    folders = [_fixed_folder(place) for place in places]
    root = _shared_folder(folders)
    globs = {pattern: Glob.of(pattern) for pattern in exclude}
    used: set[str] = set()

    def is_unwanted(prefix: str, name: str) -> bool:
        if globs and (matching := [pattern for pattern, glob in globs.items() if glob.matches(prefix + name)]):
            used.update(matching)
            return True
        return _CLUTTER.fullmatch(name.rpartition("/")[2]) is not None

    names: set[str] = set()
    skipped: list[Skipped] = []
    for place, folder in zip(places, folders, strict=True):
        prefix = f"{folder}/"[len(root) + 1 :]
        own_skipped: list[Skipped] = []
        found = _names_at(place, folder, partial(is_unwanted, prefix), own_skipped)
        names.update(prefix + name for name in found)
        skipped += [Skipped(prefix + item.name, item.reason, item.same_as) for item in own_skipped]
    if unused := [pattern for pattern in exclude if pattern not in used]:
        raise UsageError(
            f"{option('exclude', unused[0])} matches nothing. Give a path from inside {storage.shown(root)}, "
            "or start the pattern with **/ for any depth."
        )
    if not names:  # All that the user named looks like clutter, so it is none.
        names = {place[len(root) + 1 :] for place in places}
    return Listing(root, sorted(names, key=natural_key), skipped)


def _names_at(place: str, folder: str, is_unwanted: Callable[[str], bool], skipped: list[Skipped]) -> list[str]:
    """The files of one place, by their paths from its fixed folder."""
    pattern = place[len(folder) :].lstrip("/")
    if not pattern:
        names = _hold(storage.walk(folder or "/", is_unwanted, skipped))
    elif storage.is_file(place):
        return [] if is_unwanted(pattern) else [pattern]
    elif "**" in pattern and not storage.is_remote(folder) and storage.is_folder(folder):
        # The standard library's glob goes round and round in folders that link to each other.
        glob = Glob.of(pattern)
        walked = _hold(storage.walk(folder, is_unwanted, skipped))
        aliases, skipped[:] = follow_links([name for name in walked if not glob.matches(name)], skipped, glob.matches)
        names = [name for name in walked if glob.matches(name)] + aliases
    else:
        names = _expand_glob(place, folder, is_unwanted, skipped)
    if not names:
        raise UsageError(f"{storage.shown(place)} {'matches' if pattern else 'holds'} no file.")
    return names


def _hold(names: Iterator[str]) -> list[str]:
    """A walk stops as soon as it has met more files than a conversion could hold."""
    held: list[str] = []
    while some := list(itertools.islice(names, _NAMES_A_LOOK)):
        held += some
        instead = f"Convert some folders at a time, with {option('append', True)}"
        require_memory("A list of files", len(held), _FILE_BYTES, instead, "file")
    return held


def _expand_glob(place: str, folder: str, is_unwanted: Callable[[str], bool], skipped: list[Skipped]) -> list[str]:
    names = []
    for url in matches(place):
        parts = url[len(folder) :].lstrip("/").split("/")
        if any(is_unwanted("/".join(parts[: depth + 1])) for depth in range(len(parts))):
            continue
        if reason := (None if storage.is_remote(url) else why_no_file(url)):
            skipped.append(Skipped("/".join(parts), reason))
        else:
            names.append("/".join(parts))
    return names


def follow_links(
    names: Sequence[str], skipped: Sequence[Skipped], is_wanted: Callable[[str], bool]
) -> tuple[list[str], list[Skipped]]:
    """The wanted ones among the other paths that skipped links give to some files, and what is still skipped."""
    links: dict[str, list[str]] = {}
    for item in skipped:
        if item.same_as:
            links.setdefault(item.same_as, []).append(item.name)
    aliases, followed = [], set()
    for name in names if links else ():
        target = name
        while target:
            for link in links.get(target, ()):
                alias = link + name[len(target) :]
                if is_wanted(alias):
                    aliases.append(alias)
                    followed.add(link)
            target = target.rpartition("/")[0]
    return aliases, [item for item in skipped if item.name not in followed]


def _fixed_folder(place: str) -> str:
    """The deepest folder that holds all that a path or a glob names."""
    if not storage.is_file(place) and storage.is_folder(place):
        return place.rstrip("/")
    folder = place.rpartition("/")[0]
    while re.search(r"[*?[]", folder) and not storage.is_folder(folder):
        folder = folder.rpartition("/")[0]
    return folder


def _shared_folder(folders: Sequence[str]) -> str:
    start = os.path.commonprefix([f"{folder}/" for folder in folders])  # noqa: RUF071 (commonpath would fold "//")
    if "/" not in start:
        raise UsageError("The files must all be on this machine, or all in one kind of store.")
    return start.rpartition("/")[0]
