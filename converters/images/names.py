"""What the name of an image file, or of a folder of them, tells."""

import functools
import os
import re
import unicodedata

_READABLE = ".jpg .jpeg .jpe .jfif .png .tif .tiff .webp .gif .bmp .ppm .pgm .pbm .pnm .pfm"
# These cannot be decoded. Such a file is a bad record, where another kind would just be ignored.
_UNREADABLE = ".heic .heif .avif .jxl .jp2 .exr .dcm .psd .tga"
SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")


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
