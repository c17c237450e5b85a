"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id.

The lists may come in any order, and the annotations may not fit in memory as Python objects. So a file is streamed once
for each list, and an annotation goes straight into arrays.

Classes are the categories in the order of their ids, joined between files by name. One that is the parent of all
others, and has no object, is no class. Beside a split's file of instances, its captions, panoptic segments and
keypoints are left out. Keypoints that are named left and right change places in a flip.
"""

import math
import os
import re
from array import array
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TextIO

import ijson
import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import ranges
from shardwright.converters.detection.annotated_set import COCO, AnnotatedSet, split_words
from shardwright.converters.detection.annotations import (
    BOX,
    KEYPOINTS,
    LABEL,
    POINT_COLUMNS,
    Annotations,
    Entry,
    Pairs,
    distinct_names,
    quote,
    split_by_names,
)
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, context, listing, size_text
from shardwright.schema.dtypes import Array
from shardwright.schema.kinds import BOX_COLUMNS
from shardwright.storage.text import open_text

Id = int | str
_OBJECTS, _NOTHING = "objects", "no annotations"
_OTHER_CONTENT = {"caption": "captions", "segments_info": "panoptic segments"}
# Keys that are stored, or that say nothing more.
_READ_KEYS = frozenset({"id", "image_id", "category_id", "bbox", "iscrowd", "keypoints", "num_keypoints"})
_READ_IMAGE_KEYS = frozenset({"id", "file_name", "width", "height"})
_MOST_UNREAD_KEYS = 100
_MOST_PADDING = 4  # How many times as large as its keypoints their padded array may be, once it is large.
_ID_DIGITS = 18  # As many as always fit 64 bits.
_NOT_STRUCTURAL = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, np.int64)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NAME_PARTS = re.compile(r"(?i:left|right)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_MIRRORED = {"left": "right", "right": "left", "l": "r", "r": "l"}


class _NestingGuard:
    """Text as UTF-8 for the parser, which refuses deep nesting: its memory grows with the square of the depth."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._depth = 0
        self._quotes = 0
        self._escape = b""  # A backslash that ended the last chunk.

    def read(self, size: int) -> bytes:
        chunk = self._text.read(size).encode()
        bare = self._escape + chunk
        if b"\\" in bare:
            bare = bare.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if bare.endswith(b"\\") else b""
        marks = np.frombuffer(bare.translate(None, _NOT_STRUCTURAL), np.uint8)
        if len(marks):
            quotes = self._quotes + np.cumsum(marks == ord('"'))
            depths = self._depth + np.cumsum(np.where(quotes & 1, 0, _STEPS[marks]))
            if depths.max() > limits.NESTING:
                raise DataError(f"It nests more than {limits.NESTING} deep.")
            self._quotes, self._depth = int(quotes[-1]), int(depths[-1])
        return chunk


def stream_items(url: str, key: str) -> Generator[dict[str, Any], None, None]:
    """The objects in the list that the file's outermost object has at `key`."""
    with storage.reader(url) as file, open_text(file) as text:
        try:
            for number, item in enumerate(ijson.items(_NestingGuard(text), f"{key}.item", use_float=True), 1):
                if not isinstance(item, dict):
                    raise DataError(f"Item {number:,} of {key!r} is no JSON object.")
                yield item
        except UnicodeError as error:
            raise DataError("It is not UTF-8. Save it as UTF-8.") from error
        except ijson.JSONError as error:
            detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise DataError(f"It is not valid JSON: {' '.join(detail.split('(right here)')[0].split())}") from error


def _as_id(value: Any) -> Id | None:
    """Tools write one id as 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    if isinstance(value, float) and abs(value) < 10**_ID_DIGITS and value.is_integer():
        return int(value)
    if isinstance(value, str):
        is_number = value.isascii() and value.isdigit() and len(value) <= _ID_DIGITS
        return int(value) if is_number and str(int(value)) == value else value
    return None


def _numbers(value: Any) -> list[float] | None:
    if not isinstance(value, list):
        return None
    try:
        return list(map(float, value))
    except (TypeError, ValueError):
        return None


def _content(url: str) -> str:
    with closing(stream_items(url, "annotations")) as annotations:
        first = next(annotations, None)
    if first is None:
        return _NOTHING
    return next((what for key, what in _OTHER_CONTENT.items() if key in first and "bbox" not in first), _OBJECTS)


def _choose_files(layout: AnnotatedSet) -> dict[str, str]:
    """What each holds. COCO itself has several files for each split, of which the instances are meant."""
    contents = {}
    for name in layout.files:
        seems_so = len(layout.files) == 1 or COCO.is_in(layout.url(name))
        content = _NOTHING
        if seems_so or "annotations" in name.lower() or split_words(os.path.basename(name)):  # It may be damaged.
            with context(layout.shown(name)):
                content = _content(layout.url(name))
        if seems_so or content != _NOTHING:
            contents[name] = content
        else:
            layout.left_out.append(LeftOut(layout.shown(name), "JSON that is not COCO's"))
    with_objects = [name for name, content in contents.items() if content == _OBJECTS]
    if not with_objects and _NOTHING not in contents.values():
        name, content = next(iter(contents.items()))
        raise DataError(f"{layout.shown(name)} holds {content}, not boxes. Name a file of instances or of keypoints.")
    instances = [name for name in with_objects if os.path.basename(name).startswith("instances")]
    taken = [(os.path.dirname(name), split_words(name)) for name in instances]
    for name, content in list(contents.items()):
        if content in _OTHER_CONTENT.values():
            reason = f"it holds {content}, not boxes"
        elif content == _NOTHING and with_objects and os.path.basename(name).startswith("image_info"):
            reason = "it has no annotations; name it alone to convert its images"
        elif name not in instances and (os.path.dirname(name), split_words(name)) in taken:
            reason = "the file of instances was read in its place; name such files by a glob to convert them"
        else:
            continue
        layout.left_out.append(LeftOut(layout.shown(name), reason))
        del contents[name]
    return contents


@dataclass(frozen=True)
class _Category:
    file: str
    id: Id
    name: str
    parent: str
    keypoints: Sequence[str]


def _read_categories(layout: AnnotatedSet, file: str) -> list[_Category]:
    """In the order of their ids."""
    found: dict[Id, _Category] = {}
    for category in stream_items(layout.url(file), "categories"):
        key, name, points = _as_id(category.get("id")), category.get("name"), category.get("keypoints")
        if key is None or not isinstance(name, str | int):
            raise DataError(f"A category needs an id and a name: {quote(category)}.")
        points = list(map(str, points)) if isinstance(points, list) else []
        own = _Category(file, key, str(name), str(category.get("supercategory")), points)
        if found.setdefault(key, own).name != own.name:
            raise DataError(f"The categories {found[key].name!r} and {name!r} both have the id {key}.")
        if len(found) > limits.CLASSES:
            raise DataError(f"It has more than the limit of {limits.CLASSES:,} categories.")
    return sorted(found.values(), key=lambda category: (isinstance(category.id, str), category.id))


def _find_mirrored_pairs(names: Sequence[str]) -> Pairs | None:
    """The keypoints whose names differ only in left and right. None unless there are some, and all have a partner."""
    parts = [tuple(part.lower() for part in _NAME_PARTS.findall(name)) for name in names]
    numbers = {own: number for number, own in enumerate(parts)}
    partners = [numbers.get(tuple(_MIRRORED.get(part, part) for part in own), -1) for own in parts]
    if -1 in partners or len(numbers) < len(names):
        return None
    return tuple((number, partner) for number, partner in enumerate(partners) if number < partner) or None


class _CocoReader:
    """Gathers the entries and the objects of some files."""

    def __init__(self, layout: AnnotatedSet) -> None:
        self._layout = layout
        self._entries: list[Entry] = []
        self._categories: list[_Category] = []
        self._unread: dict[str, set[str]] = {"annotations": set(), "images": set()}
        # Each has a value for every object. The owner is its entry, and the place its number in the file, and the
        # label its category among those of all files.
        self._integers = {name: array("q") for name in ("owner", "place", LABEL, "id", "category_id")}
        self._crowds, self._boxes = array("b"), array("f")
        self._points, self._point_counts = array("f"), array("i")
        self._without_numbers: set[str] = set()  # The ids that are not all whole numbers.

    def add(self, name: str) -> None:
        with context(self._layout.shown(name)):
            categories = _read_categories(self._layout, name)
            labels = {category.id: number for number, category in enumerate(categories, len(self._categories))}
            self._categories += categories
            owners = self._add_images(name)
            for number, annotation in enumerate(stream_items(self._layout.url(name), "annotations"), 1):
                image_id = _as_id(annotation.get("image_id"))
                if image_id is None:
                    raise DataError(f"Annotation number {number:,} has no image_id: {quote(annotation)}.")
                if image_id not in owners:
                    owners[image_id] = len(self._entries)
                    cause = f"annotation number {number:,} is for it, and it is not among the file's images"
                    self._entries.append(Entry(name, f"image {image_id}", cause=cause, id=image_id))
                if cause := self._add_object(annotation, owners[image_id], number, labels):
                    self._entries[owners[image_id]].blame(f"annotation number {number:,}: {cause}")

    def _add_images(self, name: str) -> dict[Id, int]:
        """Gives the entry of each id."""
        owners: dict[Id, int] = {}
        start = len(self._entries)
        for image in stream_items(self._layout.url(name), "images"):
            key, file_name = _as_id(image.get("id")), image.get("file_name") or image.get("coco_url")
            if key is None or not isinstance(file_name, str):
                raise DataError(f"An image needs an id and a file_name: {quote(image)}.")
            if key in owners:
                raise DataError(f"The images {self._entries[owners[key]].name} and {file_name} both have the id {key}.")
            owners[key] = len(self._entries)
            sides = _numbers([image.get("width"), image.get("height")])
            size = (sides[0], sides[1]) if sides and all(sides) else None
            self._entries.append(Entry(name, file_name, size=size, id=key))
            self._note_unread("images", image, _READ_IMAGE_KEYS)
        entries = self._entries[start:]
        for entry, images in zip(entries, self._layout.find([entry.name for entry in entries], name), strict=True):
            entry.settle(images)
        return owners

    def _note_unread(self, where: str, item: Mapping[str, Any], read: frozenset[str]) -> None:
        unread = self._unread[where]
        if len(unread) < _MOST_UNREAD_KEYS:
            for key in item.keys() - read - unread:
                if item[key]:
                    unread.add(key)

    def _add_object(self, annotation: Mapping[str, Any], owner: int, number: int, labels: Mapping[Id, int]) -> str:
        """Gives what is wrong with the annotation, if anything."""
        category = _as_id(annotation.get("category_id"))
        if category is None or category not in labels:
            return f"its category_id, {quote(annotation.get('category_id'))}, is not among the file's categories"
        box = _numbers(annotation.get("bbox"))
        if box is None or len(box) != BOX_COLUMNS:
            return f"expected a bbox of x, y, width and height, found {quote(annotation.get('bbox'))}"
        points = _numbers(annotation.get("keypoints") or [])
        if points is None or len(points) % POINT_COLUMNS or not all(map(math.isfinite, points)):
            return f"expected keypoints of x, y and visibility, found {quote(annotation['keypoints'])}"
        crowd = annotation.get("iscrowd") or 0
        if crowd not in (0, 1, "0", "1"):
            return f"expected an iscrowd of 0 or 1, found {quote(crowd)}"
        x, y, width, height = box
        self._boxes.extend((x, y, x + width, y + height))
        self._crowds.append(int(crowd))
        self._points.extend(points)
        self._point_counts.append(len(points) // POINT_COLUMNS)
        numbers = (owner, number, labels[category], _as_id(annotation.get("id")), category)
        for (name, values), value in zip(self._integers.items(), numbers, strict=True):
            if isinstance(value, int):
                values.append(value)
            else:
                values.append(0)
                self._without_numbers.add(name)
        self._note_unread("annotations", annotation, _READ_KEYS)
        return ""

    def _keypoints(self, order: Array) -> Array:
        """Objects with fewer points than the most get the others as not marked."""
        counts = np.frombuffer(self._point_counts, np.int32).astype(np.int64)
        given = np.frombuffer(self._points, np.float32).reshape(-1, POINT_COLUMNS)
        most = int(counts.max())
        size = len(counts) * most * given[0].nbytes
        if size > max(limits.RECORD_BYTES // _MOST_PADDING, _MOST_PADDING * given.nbytes):
            raise DataError(f"One object has {most:,} keypoints. To give all as many would take {size_text(size)}.")
        if len(given) < len(counts) * most:
            self._layout.context.decisions.take(f"Objects with fewer than {most} keypoints have the others as 0, 0, 0.")
            padded = np.zeros((len(counts) * most, POINT_COLUMNS), np.float32)
            padded[ranges(np.arange(len(counts)) * most, counts)] = given
            given = padded
        points: Array = given.reshape(len(counts), most, POINT_COLUMNS)[order]
        return points

    def _classes(self, used: set[int]) -> tuple[list[str], Array]:
        """The classes, which are joined between files by name, and the class of each category.

        Some tools list the parent of all categories as one of them.
        """
        files: dict[str, dict[int, _Category]] = {}
        for number, category in enumerate(self._categories):
            files.setdefault(category.file, {})[number] = category
        in_use = {(self._categories[number].id, self._categories[number].name) for number in used}
        classes: dict[str, int] = {}
        labels = np.zeros(len(self._categories), np.int64)
        for own in files.values():
            parents = Counter(category.parent for category in own.values())
            for number, one in list(own.items()):
                is_root = one.parent != one.name and 0 < parents[one.name] == len(own) - 1
                if is_root and (one.id, one.name) not in in_use:
                    text = f"Left out the category {one.name!r}, which is the parent of all others, and has no object."
                    self._layout.context.decisions.take(text)
                    del own[number]
                    break
            names = distinct_names({category.id: category.name for category in own.values()})
            labels[list(own)] = [classes.setdefault(name, len(classes)) for name in names.values()]
        if len({tuple((one.id, one.name) for one in own.values()) for own in files.values() if own}) > 1:
            text = f"The categories of {listing(list(files), 3)} differ, so they were joined by their names."
            self._layout.context.decisions.take(text)
        return list(classes), labels

    def annotations(self) -> Annotations:
        owners = np.frombuffer(self._integers.pop("owner"), np.int64)
        order = np.argsort(owners, kind="stable")

        def ordered(name: str) -> Array:
            return np.frombuffer(self._integers.pop(name), np.int64)[order]

        categories = ordered(LABEL)
        classes, labels = self._classes(set(np.unique(categories).tolist()))
        objects = {
            BOX: np.frombuffer(self._boxes, np.float32).reshape(-1, BOX_COLUMNS)[order],
            LABEL: labels[categories],
            "crowd": np.frombuffer(self._crowds, np.bool_)[order],
        }
        swaps = {}
        if self._points:
            objects[KEYPOINTS] = self._keypoints(order)
            count = objects[KEYPOINTS].shape[1]
            pairs = {_find_mirrored_pairs(one.keypoints[:count]) for one in self._categories if one.keypoints}
            swaps[KEYPOINTS] = pairs.pop() if len(pairs) == 1 else None
        objects |= {name: ordered(name) for name in ("id", "category_id") if name not in self._without_numbers}
        left_out = self._layout.left_out
        for where, keys in self._unread.items():
            left_out += [LeftOut(key, f"keys of the {where} that are not read") for key in sorted(keys)]
        for name in sorted(self._without_numbers):
            left_out.append(LeftOut(f"the annotations' {name}", "not always a whole number"))
        counts = np.bincount(owners, minlength=len(self._entries))
        return Annotations(self._entries, counts, objects, ordered("place"), "annotation number", classes, swaps=swaps)


def read(layout: AnnotatedSet) -> Annotations:
    reader, contents = _CocoReader(layout), _choose_files(layout)
    for name in sorted(contents, key=lambda name: not split_words(name) & split_words("train")):
        reader.add(name)  # Training comes first, so that its order of the classes is the one that is kept.
    annotations = reader.annotations()
    split_by_names(annotations.entries, layout, by_files=True)
    for entry in annotations.entries:
        if contents[entry.file] == _NOTHING and not entry.cause:
            entry.file = ""
    return annotations
