"""The files of a set: their format, and the image that an annotation names.

Annotations seldom give a path that can be opened as it stands: it is a bare name, or starts in a folder of another
machine. So names are matched by their endings. As train/ and val/ often both have a 1.jpg, the names of one file (or
one folder of files) are matched together: they settle on one *place*, and an image that is not there is missing.
"""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import yaml

from shardwright import limits, storage
from shardwright.converters import formats
from shardwright.converters.images.discovery import (
    MASK_WORDS,
    FoundImages,
    as_key,
    find_images_in_folder,
    list_images,
    stem,
    vocabulary,
    words,
)
from shardwright.converters.listing import follow_links, list_files
from shardwright.converters.source import Context, LeftOut
from shardwright.converters.splits import split_in
from shardwright.errors import DataError, Placeholder, UsageError, context, listing, option, size_text, spelled
from shardwright.questions import Answer, OtherSource
from shardwright.storage import text
from shardwright.storage.paths import natural_key

YAML = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "_classes.txt", "labels.txt", "_darknet.labels")
_MOST_BYTES, _MOST_YAML_BYTES, _HEAD_BYTES = 64 << 20, 1 << 20, 1 << 20
_SAMPLED_FILES = 20
_DEEPEST = 32
_ANNOTATION_WORDS = vocabulary("annotation annotations ann anns label labels")
# Where the images are by convention, for the annotations in a folder of such a name.
_IMAGE_FOLDERS = {"labels": "images", "Annotations": "JPEGImages", "annotations": "images"}


@dataclass(frozen=True)
class AnnotationFormat:
    """`sign` is a pattern that is found near the start of its files, and `convention` says what a box is."""

    name: str
    suffixes: tuple[str, ...]
    sign: str
    convention: str = ""

    def is_in(self, url: str) -> bool:
        head = storage.read(url, 0, _HEAD_BYTES)
        lines = head.decode(text.encoding_of(head), errors="replace").replace("\r", "\n")
        return re.search(self.sign, lines, re.MULTILINE) is not None

    def example(self, root: str, names: Iterable[str]) -> str | None:
        """One of some files that has this format. A few of each folder are looked at."""
        folders = group_by_folder(name for name in names if name.lower().endswith(self.suffixes))
        sample = (name for own in folders.values() for name in own[:: len(own) // _SAMPLED_FILES + 1])
        return next((name for name in sample if self.is_in(storage.join(root, name))), None)


COCO = AnnotationFormat(
    "COCO",
    (".json",),
    r'"(images|annotations)"\s*:\s*\[\s*[{\]]',
    "A COCO box is x, y, width and height, in pixels.",
)
VOC = AnnotationFormat(
    "Pascal VOC", (".xml",), r"<annotation[\s>/]", "A Pascal VOC box is xmin, ymin, xmax and ymax, in pixels."
)
YOLO = AnnotationFormat(
    "YOLO",
    (".txt",),
    r"^[ \t]*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}[ \t]*$",
    "A YOLO line is a class id, and a box's centre, width and height as shares of the image's sides.",
)
TABLE = AnnotationFormat(
    "a table of boxes",
    (".csv", ".tsv"),
    r"(?i)\A(.*(?<![a-z])(x[ _-]?(min|1|cent(er|re))?|left|cx|cent(er|re)[ _]x|b?box(es)?)(?![a-z])"
    r"|.*([,;\t] *[\d.]+){4})",
)


def group_by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(os.path.dirname(name), []).append(name)
    return folders


def holds_names(name: str) -> bool:
    """Whether a file lists the classes of a YOLO set."""
    return name.lower().endswith(".names") or os.path.basename(name).lower() in _NAME_FILES


def require_small(url: str, most: int = _MOST_BYTES) -> str:
    """For a file that is read whole."""
    if storage.size(url) > most:
        raise DataError(f"the file is over the limit of {size_text(most)}")
    return url


def read_lines(url: str) -> list[str]:
    """Without the space around them."""
    return [line.strip() for line in text.read_text(require_small(url)).rstrip("\x1a").splitlines()]


def read_yaml(url: str) -> dict[str, Any]:
    """The base loader builds only text, lists and dicts. So it runs nothing, and a class called "no" stays text."""
    source = text.read_text(require_small(url, _MOST_YAML_BYTES))
    try:
        depth = 0
        for event in yaml.parse(source, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise DataError(f"It nests more than {limits.NESTING} deep.")
        document = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise DataError(f"It is not valid YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def endings(path: str) -> list[str]:
    """The longest first: a/b/c, b/c and c."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")][-_DEEPEST:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def split_words(path: str) -> set[str]:
    """The splits that any name in a path tells, by their first letters, so that "val" and "valid" are one."""
    return {found.split[:3] for found in map(split_in, path.split("/")) if found}


class _ImageBase(NamedTuple):
    """Names lead to images if `dropped` is taken off their start, and `base` is put there."""

    base: str
    dropped: str

    def agreement(self, near: str) -> int:
        """1 if this and another path are named for one split, -1 if for two, and else 0."""
        own, other = split_words(self.base), split_words(near)
        return 1 if own & other else -bool(own and other)

    def suitability(self, near: str) -> tuple[bool, int, int]:
        holds_pictures = not words(os.path.basename(self.base.rstrip("/"))) & MASK_WORDS
        return holds_pictures, self.agreement(near), len(set(self.base.split("/")[:-1]) & set(near.split("/")))


@dataclass(frozen=True)
class AnnotatedSet:
    """The files of a set, by their paths under `root`.

    Attributes:
        files: Those of the format's own suffix that the user's path takes in.
        others: All that are no images.
        images: What lies in the folder of images, which is `root` unless the user names another.
        settings: The file of YOLO's settings, if the user's path names one.
        left_out: Gathers what is in no record.
    """

    format: AnnotationFormat
    root: str
    files: Sequence[str]
    others: Sequence[str]
    images: FoundImages
    context: Context
    are_images_named: bool
    settings: str | None
    left_out: list[LeftOut] = field(default_factory=list)

    def url(self, name: str) -> str:
        return storage.join(self.root, name)

    def shown(self, name: str) -> str:
        return storage.shown(self.url(name))

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """The images, by every ending of their paths without the extension."""
        found: dict[str, list[str]] = {}
        for name in self.images.images:
            for ending in endings(as_key(stem(name))):
                found.setdefault(ending, []).append(name)
        return found

    def annotation_files(self) -> list[str]:
        """Where each image has a file. One that is named like an image counts, so a damaged one is a bad record."""
        return [
            name for name in self.files if _strip_suffixes(name) in self._by_ending or self.format.is_in(self.url(name))
        ]

    def _places(self, name: str) -> dict[_ImageBase, list[str]]:
        own = endings(as_key(stem(name)))
        places: dict[_ImageBase, list[str]] = {}
        if ending := next((ending for ending in own if ending in self._by_ending), None):
            for image in self._by_ending[ending]:
                place = _ImageBase(as_key(stem(image)).removesuffix(ending), own[0].removesuffix(ending))
                places.setdefault(place, []).append(image)
        return places

    def find(self, names: Sequence[str], near: str) -> list[list[str]]:
        """The images for each name that the file or folder `near` gives. There are several if extensions differ."""
        places = [self._places(name) for name in names]
        votes = Counter(place for own in places for place in own)
        if not votes:
            return [[] for _ in names]
        ranks = {place: (not place.dropped, *place.suitability(near), count) for place, count in votes.items()}
        best = max(ranks.values())
        chosen, *_ = winners = [place for place, rank in ranks.items() if rank == best]
        self._ask_for_folder(winners, places, near)
        found = []
        for name, own in zip(names, places, strict=True):
            place = chosen
            if len(own) == 1 and chosen not in own:
                (other,) = own
                if other.dropped == chosen.dropped and other.suitability(near) >= chosen.suitability(near):
                    place = other
            images = own.get(place, [])
            if len(images) > 1:
                images = [image for image in images if image[len(stem(image)) :] == name[len(stem(name)) :]] or images
            found.append(images)
        return found

    def _ask_for_folder(self, winners: list[_ImageBase], places: Sequence[Iterable[_ImageBase]], near: str) -> None:
        """Where several splits are read, images that are taken from the wrong one show up as annotated twice."""
        folders = sorted({self.images.shown(place.base) for place in winners})
        if len(folders) > 1 and any(len(set(own).intersection(winners)) > 1 for own in places):
            question = f"The images of {self.shown(near)} could be those in any of {listing(folders, 4)}."
        elif winners[0].agreement(near) < 0 and not self.are_images_named and self._has_one_split:
            question = f"The images of {self.shown(near)} were found only in {folders[0]}, which is another split's."
        else:
            return
        raise self.context.decisions.stop(question, *(Answer(f"they are in {f}", {"images": f}) for f in folders[:4]))

    @functools.cached_property
    def _has_one_split(self) -> bool:
        return len({word for name in self.files for word in split_words(name)}) <= 1

    def namesakes(self, files: Sequence[str]) -> dict[str, list[str]]:
        """For files with the annotations of one image each, the images whose names differ only in the extension."""
        image_folders = set(map(os.path.dirname, self.images.images))
        found: dict[str, list[str]] = {}
        for folder, own in group_by_folder(files).items():
            parts = folder.split("/")
            twins = [
                "/".join([*parts[:i], _IMAGE_FOLDERS.get(part, part), *parts[i + 1 :]]) for i, part in enumerate(parts)
            ]
            twin = next((twin for twin in reversed(twins) if twin in image_folders), folder)
            found |= zip(own, self.find([f"{twin}/{_strip_suffixes(name)}" for name in own], folder), strict=True)
        return found


def _strip_suffixes(name: str) -> str:
    """Both a.txt and a.jpg.txt are for a.jpg."""
    return as_key(stem(os.path.splitext(os.path.basename(name))[0]))


def find_set(path: str, images: str | None, job: Context) -> AnnotatedSet:
    """`path` is a folder, a file or a glob."""
    is_file, is_folder = storage.is_file(path), storage.is_folder(path)
    named = None if is_folder else list_files([path])
    folder = path if named is None else _stated_folder(path) or named.root or "/"
    found = list_images(folder)
    # Annotations in a folder of their own belong to the set around it, with its images, lists and class names.
    if not found.images and (around := _set_around(folder)):
        found = list_images(around)
    urls, others = set(named.urls if named else ()), found.others
    chosen = [name for name in others if (url := found.url(name)) in urls or url.startswith(f"{path.rstrip('/')}/")]
    settings = None
    if is_file and (path.lower().endswith((*YAML, ".data")) or holds_names(path)):
        of_format, settings = YOLO, path.removeprefix(f"{found.root}/")
        chosen = others = list(dict.fromkeys([settings, *others]))
    else:
        of_format = _format_of(path, found, chosen, job)
    pictures = found if images is None else find_images_in_folder(images, "detection")
    if not pictures.images:
        raise DataError(
            f"{storage.shown(found.root)} has annotations ({of_format.name}), and no images. "
            f"Name their folder with {option('images', Placeholder('DIR'))}."
        )
    linked, skipped = follow_links(pictures.images, pictures.skipped, lambda name: True)
    pictures = replace(pictures, images=sorted([*pictures.images, *linked], key=natural_key), skipped=skipped)
    files = [name for name in chosen if name.lower().endswith(of_format.suffixes)]
    return AnnotatedSet(
        of_format, found.root, files, others, pictures, job, images is not None, settings, pictures.left_out()
    )


def _stated_folder(path: str) -> str | None:
    """The set's folder, where a data.yaml that lies apart from the set names one that exists."""
    if storage.is_remote(path) or not (storage.is_file(path) and path.lower().endswith(YAML)):
        return None
    with context(storage.shown(path)):
        settings = read_yaml(path)
    stated, train, beside = settings.get("path"), settings.get("train"), os.path.dirname(path)
    if not isinstance(stated, str) or not isinstance(train, str) or storage.is_remote(stated):
        return None
    folder = storage.join(beside, stated)
    is_apart = not os.path.exists(os.path.join(beside, train)) and os.path.exists(os.path.join(folder, train))
    return folder if is_apart and storage.is_folder(folder) else None


def _set_around(folder: str) -> str | None:
    """The folder that holds annotations/ or labels/train/."""
    for _ in range(2):
        folder, _, name = folder.rpartition("/")
        if words(name) and words(name) <= _ANNOTATION_WORDS and folder:
            return folder
    return None


def answer_by_path(path: str, meaning: str) -> Answer:
    return Answer(meaning, source=OtherSource(("detection", path), f"sw.Detection({path!r})"))


def _format_of(path: str, found: FoundImages, chosen: Sequence[str], job: Context) -> AnnotationFormat:
    """A table counts only where there is nothing else: it is often made from the files beside it."""
    examples = {one: name for one in (COCO, VOC, YOLO) if (name := one.example(found.root, chosen))}
    if len(examples) > 1:
        base = storage.shown(path if storage.is_folder(path) else found.root)
        globs = {one.name: f"{base}/**/*{os.path.splitext(name)[1]}" for one, name in examples.items()}
        question = f"{storage.shown(path)} has annotations in several formats ({listing(list(examples.values()))})."
        raise job.decisions.stop(question, *(answer_by_path(glob, f"{name} is meant") for name, glob in globs.items()))
    if examples or TABLE.example(found.root, chosen):
        return next(iter(examples), TABLE)
    for one in (COCO, VOC, TABLE):  # Its own reader tells what is wrong with a file.
        if storage.is_file(path) and path.lower().endswith(one.suffixes):
            return one
    if not found.images and (advice := formats.suggest_source(path, "detection")):
        raise UsageError(f"{storage.shown(path)}: {advice}.")
    own_function = spelled(command_line="`shardwright convert files --map`", python="sw.Files(...).map")
    raise DataError(
        f"{storage.shown(path)} has no annotations in the format of COCO, Pascal VOC or YOLO, and no CSV of boxes. "
        f"Name the folder that holds them. Read any other format, such as KITTI, with {own_function}."
    )
