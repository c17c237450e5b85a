"""Find the files of a set, and tell its format by what they hold."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters.detection.texts import YAML, read_yaml
from shardwright.converters.images import search as image_search
from shardwright.converters.images.names import vocabulary, words
from shardwright.converters.images.search import Found
from shardwright.converters.listing import Glob, through_links
from shardwright.errors import DataError, Placeholder, UsageError, context, listing, option
from shardwright.storage.paths import natural

COCO, VOC, YOLO = "COCO", "Pascal VOC", "YOLO"
SUFFIXES = {COCO: ".json", VOC: ".xml", YOLO: ".txt"}
YOLO_SETTINGS = (*YAML, ".data", ".names")
_ANNOTATION_WORDS = vocabulary("annotation annotations ann anns label labels")
_HEAD_BYTES = 1 << 20
_SAMPLED_FILES = 20
_SIGNS = {
    COCO: re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]'),
    VOC: re.compile(rb"<annotation[\s>/]"),
    YOLO: re.compile(rb"^[ \t]*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}[ \t]*$", re.MULTILINE),
}


@dataclass(frozen=True)
class Layout:
    """The files of a set.

    Attributes:
        files: Those of the format's own suffix that the user's path takes in, by their paths under `root`.
        others: All files under `root` that are no images.
        images: What lies in the folder of images, which is `root` unless the user names another.
        settings: The file of YOLO's settings, if the user's path names one.
    """

    format: str
    root: str
    files: Sequence[str]
    others: Sequence[str]
    images: Found
    are_images_named: bool
    settings: str | None = None

    def url(self, name: str) -> str:
        return storage.join(self.root, name)

    def shown(self, name: str) -> str:
        return storage.shown(self.url(name))


def has_sign(url: str, of_format: str) -> bool:
    if not storage.is_file(url):
        return False
    head = storage.read(url, 0, _HEAD_BYTES)
    # Without its NULs and its byte order mark, UTF-16 reads like ASCII.
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\r", b"\n")
    return _SIGNS[of_format].search(head) is not None


def formats_in(root: str, names: Sequence[str]) -> dict[str, str]:
    """For each format that some files have, one of them. A few files of each folder are looked at."""
    found: dict[str, str] = {}
    for of_format, suffix in SUFFIXES.items():
        by_folder: dict[str, list[str]] = {}
        for name in sorted(name for name in names if name.lower().endswith(suffix)):
            by_folder.setdefault(os.path.dirname(name), []).append(name)
        sample = (name for own in by_folder.values() for name in own[:: len(own) // _SAMPLED_FILES + 1])
        if example := next((name for name in sample if has_sign(storage.join(root, name), of_format)), None):
            found[of_format] = example
    return found


def layout_of(path: str, images: str | None) -> Layout:
    """`path` is a folder, a file or a glob."""
    folder, is_chosen = _choice(path)
    folder = _stated_folder(path) or folder
    found = image_search.everything_in(folder)
    # Annotations in a folder of their own belong to the set around it, with its images, lists and class names.
    if not found.images and (around := _set_around(folder)):
        found = image_search.everything_in(around)
    others = sorted(found.others, key=natural)
    chosen = [name for name in others if is_chosen(found.url(name))]
    settings = None
    if storage.is_file(path) and path.lower().endswith(YOLO_SETTINGS):
        of_format, settings = YOLO, path.removeprefix(f"{found.root}/")
        chosen = others = others if settings in others else [settings, *others]
    else:
        of_format = _format_of(path, found, chosen)
    pictures = found if images is None else image_search.in_folder(images, "detection")
    if not pictures.images:
        raise DataError(
            f"{storage.shown(found.root)} has {of_format} annotations, and no images. "
            f"Name their folder with {option('images', Placeholder('DIR'))}."
        )
    linked, skipped = through_links(pictures.images, pictures.skipped, lambda name: True)
    pictures = replace(pictures, images=sorted([*pictures.images, *linked], key=natural), skipped=skipped)
    files = [name for name in chosen if name.lower().endswith(SUFFIXES[of_format])]
    return Layout(of_format, found.root, files, others, pictures, images is not None, settings)


def _choice(path: str) -> tuple[str, Callable[[str], bool]]:
    """The folder that holds all that a path names, and which URLs it names."""
    if storage.is_folder(path):
        return path, lambda url: url.startswith(path.rstrip("/") + "/")
    if storage.is_file(path):
        return path.rpartition("/")[0] or "/", lambda url: url == path
    if wildcard := re.search(r"[*?]", path):
        folder = path[: wildcard.start()].rpartition("/")[0] or "/"
        if storage.is_folder(folder):
            glob = Glob.of(path[len(folder) :].lstrip("/"))
            return folder, lambda url: url.startswith(folder) and glob.matches(url[len(folder) :].lstrip("/"))
    raise UsageError(f"There is no file or folder {storage.shown(path)}.")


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


def _format_of(path: str, found: Found, chosen: Sequence[str]) -> str:
    formats = formats_in(found.root, chosen)
    if not formats and storage.is_file(path):
        formats = {name: path for name, suffix in SUFFIXES.items() if name != YOLO and path.lower().endswith(suffix)}
    if not formats:
        raise DataError(
            f"{storage.shown(path)} has no annotations: no COCO JSON, no Pascal VOC XML, and no YOLO text with lines "
            "of a class, x, y, width and height. Name the folder that holds them, or the COCO file."
        )
    if len(formats) > 1:
        base = storage.shown(found.root)
        choices = [f"'{base}/**/*{SUFFIXES[name]}' for {name}" for name in formats]
        raise DataError(
            f"{storage.shown(path)} has annotations in several formats ({listing(list(formats.values()))}). "
            f"In its place, name {', or '.join(choices)}."
        )
    return next(iter(formats))
