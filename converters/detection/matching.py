"""Find the image that an annotation names.

Annotations seldom give a path that can be opened as it stands: it is a bare name, or starts in a folder of another
machine. So names are matched by their endings. As train/ and val/ often both have a 1.jpg, the names of one file (or
one folder of files) are matched together: they settle on one *place*, and an image that is not there is missing.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardwright.converters.detection.annotations import Entry, Remarks
from shardwright.converters.detection.search import Layout
from shardwright.converters.images.names import MASK_WORDS, as_key, stem, words
from shardwright.converters.path_splits import split_of
from shardwright.errors import DataError, Placeholder, listing, option

_DEEPEST = 32
# Where the images are by convention, for the annotations in a folder of such a name.
_IMAGE_FOLDERS = {"labels": "images", "Annotations": "JPEGImages", "annotations": "images"}


class _Place(NamedTuple):
    """Names lead to images if `dropped` is taken off their start, and `base` is put there."""

    base: str
    dropped: str


def endings(path: str) -> list[str]:
    """The longest first: a/b/c, b/c and c."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")][-_DEEPEST:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def split_of_path(path: str) -> str | None:
    """The name that is nearest the end decides."""
    return next(filter(None, map(split_of, reversed(path.split("/")))), None)


def _agreement(base: str, near: str) -> int:
    """1 if two paths are named for one split, -1 if for two, and else 0. "val" and "valid" are one."""
    first, second = split_of_path(base), split_of_path(near)
    if first is None or second is None:
        return 0
    return 1 if first.startswith(second) or second.startswith(first) else -1


def _suitability(place: _Place, near: str) -> tuple[bool, int, int]:
    holds_pictures = not words(os.path.basename(place.base.rstrip("/"))) & MASK_WORDS
    shared_folders = set(place.base.split("/")[:-1]) & set(near.split("/"))
    return holds_pictures, _agreement(place.base, near), len(shared_folders)


class ImageIndex:
    """The images of a layout, by every ending of their paths. With `by_stem`, extensions do not count."""

    def __init__(self, layout: Layout, *, by_stem: bool) -> None:
        self._layout = layout
        self._key: Callable[[str], str] = (lambda name: as_key(stem(name))) if by_stem else as_key
        self._folders = {os.path.dirname(name) for name in layout.images.images}
        self._by_ending: dict[str, list[str]] = {}
        for name in layout.images.images:
            for ending in endings(self._key(name)):
                self._by_ending.setdefault(ending, []).append(name)

    def knows(self, name: str) -> bool:
        return as_key(name) in self._by_ending

    def conventional(self, folder: str) -> str:
        """The folder of images that goes with one of annotations, as images/train with labels/train, or else that."""
        parts = folder.split("/")
        for index in reversed(range(len(parts))):
            twin = "/".join([*parts[:index], _IMAGE_FOLDERS.get(parts[index], parts[index]), *parts[index + 1 :]])
            if twin in self._folders:
                return twin
        return folder

    def _places(self, name: str) -> dict[_Place, list[str]]:
        places: dict[_Place, list[str]] = {}
        own = endings(self._key(name))
        if ending := next((ending for ending in own if ending in self._by_ending), None):
            for image in self._by_ending[ending]:
                place = _Place(self._key(image).removesuffix(ending), own[0].removesuffix(ending))
                places.setdefault(place, []).append(image)
        return places

    def find(self, names: Sequence[str], near: str, remarks: Remarks | None = None) -> list[list[str]]:
        """The images for each name that the file or folder `near` gives. There are several if extensions differ."""
        places = [self._places(name) for name in names]
        votes = Counter(place for own in places for place in own)
        if not votes:
            return [[] for _ in names]
        chosen = self._chosen(votes, near)
        if remarks and _agreement(chosen.base, near) < 0 and not self._layout.are_images_named:
            folder = self._layout.images.shown(chosen.base)
            remarks.warnings.append(
                f"The images of {self._layout.shown(near)} were taken from {folder}, which is named for another split. "
                f"Name their folder with {option('images', Placeholder('DIR'))}."
            )
        found = []
        for own in places:
            place = chosen
            if len(own) == 1 and chosen not in own:
                (other,) = own
                if other.dropped == chosen.dropped and _suitability(other, near) >= _suitability(chosen, near):
                    place = other
            found.append(own.get(place, []))
        return found

    def _chosen(self, votes: Counter[_Place], near: str) -> _Place:
        ranks = {place: (not place.dropped, *_suitability(place, near), count) for place, count in votes.items()}
        best = max(ranks.values())
        winners = [place for place, rank in ranks.items() if rank == best]
        folders = sorted({self._layout.images.shown(place.base) for place in winners})
        are_rivals = len(folders) > 1 and any(
            len({self._key(image).removesuffix(ending) for image in images} & {place.base for place in winners}) > 1
            for ending, images in self._by_ending.items()
        )
        if are_rivals:
            raise DataError(
                f"The images of {self._layout.shown(near)} could be those in any of {listing(folders, 4)}. "
                f"Name their folder, as in {option('images', folders[0])}."
            )
        return winners[0]


def settle(entry: Entry, images: Sequence[str]) -> None:
    """Give an entry the image that was found for it."""
    if len(images) == 1:
        entry.image = images[0]
    elif images:
        entry.blame(f"it could be for any of {listing(images)}")
    else:
        entry.blame("the image is missing")


def by_folder(files: Sequence[str]) -> dict[str, list[int]]:
    """The indexes of the files in each folder."""
    folders: dict[str, list[int]] = {}
    for index, name in enumerate(files):
        folders.setdefault(os.path.dirname(name), []).append(index)
    return folders


def namesakes(files: Sequence[str], index: ImageIndex, remarks: Remarks) -> list[list[str]]:
    """For files with the annotations of one image each, the images whose names differ only in the extension."""
    found: list[list[str]] = [[] for _ in files]
    for folder, members in by_folder(files).items():
        twin = index.conventional(folder)
        # Both a.txt and a.jpg.txt are for a.jpg. The index takes the extension off again.
        names = [f"{twin}/{stem(os.path.splitext(os.path.basename(files[member]))[0])}.jpg" for member in members]
        for member, images in zip(members, index.find(names, folder, remarks), strict=True):
            found[member] = images
    return found
