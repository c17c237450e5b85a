"""Find the image files of a folder or a glob, and tell what their names and those of their folders say."""

import functools
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.listing import Glob, Listing, list_files
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, counted, listing
from shardwright.images.header import looks_like_image
from shardwright.storage.files import Skipped

_READABLE = ".jpg .jpeg .jpe .jfif .png .tif .tiff .webp .gif .bmp .ppm .pgm .pbm .pnm .pfm"
# These cannot be decoded. Such a file is a bad record, where another kind would just be ignored.
_UNREADABLE = ".heic .heif .avif .jxl .jp2 .exr .dcm .psd .tga"
SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
# A set may have one of these for each image, so they are not opened to see whether their names lie.
_TEXT_SUFFIXES = (".txt", ".xml", ".json", ".caption")
_SIGNATURE_BYTES = 16
_NAMES_SHOWN = 3


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that say only that something holds pictures or data.
GENERIC_WORDS = vocabulary(
    "image images img imgs photo photos pic pics picture pictures jpg jpeg png "
    "data dataset set files archive all unknown unlabeled unlabelled"
)
MASK_WORDS = vocabulary(
    "mask masks label labels labeled annotation annotations annot ann gt truth groundtruth "
    "seg segs segmentation segmentations trimap trimaps"
)


def as_key(text: str) -> str:
    """macOS spells accents otherwise than the rest, and a file's name need not be UTF-8 at all."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="backslashreplace"))


def stem(name: str) -> str:
    """The name without its extension, if that is an image's."""
    base, dot, suffix = name.rpartition(".")
    return base if base and (dot + suffix).lower() in SUFFIXES else name


@functools.lru_cache(maxsize=4096)
def words(name: str) -> frozenset[str]:
    """The words of a name in small letters, without its numbers: "JPEGImages_2" has "jpeg" and "images"."""
    return frozenset(word.lower() for word in _WORD.findall(name))


def is_generic(name: str) -> bool:
    """Whether a name such as "images" or "data_2" says nothing of what is shown."""
    return bool(words(name)) and words(name) <= GENERIC_WORDS


@dataclass(frozen=True)
class FoundImages:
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


def list_images(place: str, exclude: Sequence[str] = ()) -> FoundImages:
    """The files of a folder or a glob, which need not have images."""
    files = list_files([place], exclude)
    images, others = [], []
    for name in files.names:
        if stem(name) != name or _starts_as_image(files.url(name)):
            images.append(name)
        else:
            others.append(name)
    pattern = place[len(files.root) :].strip("/")
    return FoundImages(files.root or "/", images, others, files.skipped, Glob.of(pattern) if pattern else None)


def find_images_in_folder(root: str, kind: str, exclude: Sequence[str] = ()) -> FoundImages:
    """The files under a folder that must have images, for a source of `kind`."""
    if not storage.is_folder(root):
        if advice := formats.suggest_source(root, "folder"):
            raise UsageError(f"{storage.shown(root)} is no folder: {advice}.")
        if storage.is_file(root):
            raise UsageError(
                f"{storage.shown(root)} is a file, not a folder of images. If it is an archive, unpack it."
            )
        raise UsageError(f"There is no folder {storage.shown(root)}.")
    found = list_images(root, exclude)
    if not found.images:
        advice = formats.suggest_source(root, kind)
        raise DataError(f"{storage.shown(root)} has no images" + (f": {advice}." if advice else "."))
    return found


def find_images(place: str) -> FoundImages:
    """The files of a folder, or those that a glob matches. There must be images."""
    if not re.search(r"[*?]", place) or storage.is_folder(place):
        return find_images_in_folder(place, "pairs")
    found = list_images(place)
    if not found.images:
        raise UsageError(f"{storage.shown(place)} matches no image.")
    return found


def _starts_as_image(url: str) -> bool:
    if url.endswith(_TEXT_SUFFIXES) or not storage.is_file(url):
        return False
    return looks_like_image(storage.read(url, 0, _SIGNATURE_BYTES))
