"""Which files of a listing are images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.images.names import as_key, stem
from shardwright.converters.listing import Glob, Listing, list_files
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, counted, listing
from shardwright.images.header import looks_like_image
from shardwright.storage.files import Skipped

# A set may have one of these for each image, so they are not opened to see whether their names lie.
_TEXT_SUFFIXES = (".txt", ".xml", ".json", ".caption")
_SIGNATURE_BYTES = 16
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Found:
    """What lies under `root`, by relative path and in natural order.

    Attributes:
        images: The files that are images, by their extension or by their content.
        glob: The pattern that the paths match, if one was given.
    """

    root: str
    images: Sequence[str]
    others: Sequence[str]
    skipped: Sequence[Skipped]
    glob: Glob | None = None

    def url(self, name: str) -> str:
        return storage.join(self.root, name)

    def shown(self, name: str) -> str:
        return storage.shown(self.url(name))

    def key(self, name: str) -> str:
        """What a file shares with its partners: its path or what the wildcards match, without the extension."""
        if self.glob is None:
            return as_key(stem(name))
        matched = self.glob.wildcards(name)
        return as_key(stem(matched) if self.glob.suffix_wildcards is None else matched)

    def notes(self) -> list[str]:
        if not self.others:
            return []
        names = listing(self.others, _NAMES_SHOWN)
        return [f"Ignored {counted(len(self.others), 'file')} in {storage.shown(self.root)}, not images: {names}."]

    def left_out(self) -> list[LeftOut]:
        return Listing(self.root, (), self.skipped).left_out()


def everything_in(place: str, exclude: Sequence[str] = ()) -> Found:
    """The files of a folder or a glob, which need not have images."""
    files = list_files([place], exclude)
    images, others = [], []
    for name in files.names:
        if stem(name) != name or _starts_as_image(files.url(name)):
            images.append(name)
        else:
            others.append(name)
    pattern = place[len(files.root) :].strip("/")
    return Found(files.root or "/", images, others, files.skipped, Glob.of(pattern) if pattern else None)


def in_folder(root: str, kind: str, exclude: Sequence[str] = ()) -> Found:
    """The files under a folder that must have images, for a source of `kind`."""
    if not storage.is_folder(root):
        if advice := formats.redirection(root, "folder"):
            raise UsageError(f"{storage.shown(root)} is no folder: {advice}.")
        if storage.is_file(root):
            raise UsageError(
                f"{storage.shown(root)} is a file, not a folder of images. If it is an archive, unpack it."
            )
        raise UsageError(f"There is no folder {storage.shown(root)}.")
    found = everything_in(root, exclude)
    if not found.images:
        advice = formats.redirection(root, kind)
        raise DataError(f"{storage.shown(root)} has no images" + (f": {advice}." if advice else "."))
    return found


def at_place(place: str) -> Found:
    """The files of a folder, or those that a glob matches. There must be images."""
    if not re.search(r"[*?]", place) or storage.is_folder(place):
        return in_folder(place, "pairs")
    found = everything_in(place)
    if not found.images:
        raise UsageError(f"{storage.shown(place)} matches no image.")
    return found


def _starts_as_image(url: str) -> bool:
    if url.endswith(_TEXT_SUFFIXES) or not storage.is_file(url):
        return False
    return looks_like_image(storage.read(url, 0, _SIGNATURE_BYTES))
