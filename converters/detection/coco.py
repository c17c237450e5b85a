"""COCO's JSON: lists of images, categories and annotations, which refer to each other by id.

The lists may come in any order, and the annotations may not fit in memory as Python objects. So a file is streamed once
for each list, and an annotation goes straight into arrays.
"""

import math
import os
from array import array
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import ranges
from shardwright.converters.detection import json_stream, matching
from shardwright.converters.detection.annotations import (
    BOX,
    KEYPOINTS,
    LABEL,
    POINT_COLUMNS,
    Annotations,
    Entry,
    Remarks,
    distinct_names,
)
from shardwright.converters.detection.search import COCO, Layout, has_sign
from shardwright.converters.detection.texts import quoted
from shardwright.converters.path_splits import split_of
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, context, listing, size_text
from shardwright.format.dtypes import Array
from shardwright.format.kinds import BOX_COLUMNS

Id = int | str
_OBJECTS, _NOTHING = "objects", "no annotations"
_OTHER_CONTENT = {"caption": "captions", "segments_info": "panoptic segments"}
# Keys that are stored, or that say nothing more.
_READ_KEYS = frozenset({"id", "image_id", "category_id", "bbox", "iscrowd", "keypoints", "num_keypoints"})
_READ_IMAGE_KEYS = frozenset({"id", "file_name", "width", "height"})
_MOST_UNREAD_KEYS = 100
_MOST_PADDING = 4  # How many times as large as its keypoints their padded array may be, once it is large.
_ID_DIGITS = 18  # As many as always fit 64 bits.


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
    with closing(json_stream.items(url, "annotations")) as annotations:
        first = next(annotations, None)
    if first is None:
        return _NOTHING
    return next((what for key, what in _OTHER_CONTENT.items() if key in first and "bbox" not in first), _OBJECTS)


def _chosen_files(layout: Layout, remarks: Remarks) -> list[str]:
    """COCO itself has several files for each split. Its instances are what is meant by its boxes."""
    contents = {}
    for name in layout.files:
        seems_so = has_sign(layout.url(name), COCO) or len(layout.files) == 1
        content = _NOTHING
        if seems_so or "annotations" in name.lower() or split_of(os.path.basename(name)):  # It may be damaged.
            with context(layout.shown(name)):
                content = _content(layout.url(name))
        if seems_so or content != _NOTHING:
            contents[name] = content
        else:
            remarks.left_out.append(LeftOut(layout.shown(name), "JSON that is not COCO's"))
    with_objects = [name for name, content in contents.items() if content == _OBJECTS]
    if not with_objects and _NOTHING not in contents.values():
        name, content = next(iter(contents.items()))
        raise DataError(f"{layout.shown(name)} holds {content}, not boxes. Name a file of instances or of keypoints.")
    instances = [name for name in with_objects if os.path.basename(name).startswith("instances")]
    taken = {(os.path.dirname(name), matching.split_of_path(name)) for name in instances}
    chosen = []
    for name, content in contents.items():
        reason = None
        if content in _OTHER_CONTENT.values():
            reason = f"it holds {content}, not boxes"
        elif content == _NOTHING and with_objects and os.path.basename(name).startswith("image_info"):
            reason = "it has no annotations; name it alone to convert its images"
        elif name not in instances and (os.path.dirname(name), matching.split_of_path(name)) in taken:
            reason = "the file of instances was read in its place; name such files by a glob to convert them"
        if reason:
            remarks.left_out.append(LeftOut(layout.shown(name), reason))
            continue
        chosen.append(name)
        if content == _NOTHING and not (matching.split_of_path(name) or "").startswith("test"):
            remarks.warnings.append(
                f"{layout.shown(name)} has no list of 'annotations', or an empty one, so its images have no objects. "
                "If they are not annotated, name only the other files, or put 'test' in this one's name."
            )
    return chosen


def _categories(url: str) -> dict[Id, str]:
    """The names, in the order of their ids."""
    names: dict[Id, str] = {}
    for category in json_stream.items(url, "categories"):
        key, name = _as_id(category.get("id")), category.get("name")
        if key is None or not isinstance(name, str | int):
            raise DataError(f"A category needs an id and a name: {quoted(category)}.")
        if names.setdefault(key, str(name)) != str(name):
            raise DataError(f"The categories {names[key]!r} and {name!r} both have the id {key}.")
        if len(names) > limits.CLASSES:
            raise DataError(f"It has more than the limit of {limits.CLASSES:,} categories.")
    return distinct_names({key: names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))})


class _Reader:
    """Gathers the entries and the objects of some files."""

    def __init__(self, layout: Layout, remarks: Remarks) -> None:
        self._layout = layout
        self._remarks = remarks
        self._index = matching.ImageIndex(layout, by_stem=False)
        self._entries: list[Entry] = []
        self._classes: dict[str, int] = {}
        self._categories: dict[str, dict[Id, str]] = {}
        self._unread: dict[str, set[str]] = {"annotations": set(), "images": set()}
        # Each has a value for every object. The owner is its entry, and the place its number in the file.
        self._integers = {name: array("q") for name in ("owner", "place", LABEL, "id", "category_id")}
        self._crowds, self._boxes = array("b"), array("f")
        self._points, self._point_counts = array("f"), array("i")
        self._without_numbers: set[str] = set()  # The ids that are not all whole numbers.

    def add(self, name: str) -> None:
        url, origin = self._layout.url(name), self._layout.shown(name)
        with context(origin):
            categories = self._categories[origin] = _categories(url)
            owners = self._add_images(name)
            labels = {key: self._classes.setdefault(text, len(self._classes)) for key, text in categories.items()}
            for number, annotation in enumerate(json_stream.items(url, "annotations"), 1):
                image_id = _as_id(annotation.get("image_id"))
                if image_id is None:
                    raise DataError(f"Annotation number {number:,} has no image_id: {quoted(annotation)}.")
                if image_id not in owners:
                    owners[image_id] = len(self._entries)
                    cause = f"annotation number {number:,} is for it, and it is not among the file's images"
                    split = matching.split_of_path(name)
                    self._entries.append(Entry(origin, f"image {image_id}", split=split, cause=cause, id=image_id))
                if cause := self._add_object(annotation, owners[image_id], number, labels):
                    self._entries[owners[image_id]].blame(f"annotation number {number:,}: {cause}")

    def _add_images(self, name: str) -> dict[Id, int]:
        """Gives the entry of each id."""
        owners: dict[Id, int] = {}
        origin, split, start = self._layout.shown(name), matching.split_of_path(name), len(self._entries)
        for image in json_stream.items(self._layout.url(name), "images"):
            key, file_name = _as_id(image.get("id")), image.get("file_name") or image.get("coco_url")
            if key is None or not isinstance(file_name, str):
                raise DataError(f"An image needs an id and a file_name: {quoted(image)}.")
            if key in owners:
                raise DataError(f"The images {self._entries[owners[key]].name} and {file_name} both have the id {key}.")
            owners[key] = len(self._entries)
            sides = _numbers([image.get("width"), image.get("height")])
            size = (sides[0], sides[1]) if sides and all(sides) else None
            self._entries.append(Entry(origin, file_name, split=split, size=size, id=key))
            self._note_unread("images", image, _READ_IMAGE_KEYS)
        entries = self._entries[start:]
        found = self._index.find([entry.name for entry in entries], name, self._remarks)
        for entry, images in zip(entries, found, strict=True):
            matching.settle(entry, images)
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
            return f"its category_id, {quoted(annotation.get('category_id'))}, is not among the file's categories"
        box = _numbers(annotation.get("bbox"))
        if box is None or len(box) != BOX_COLUMNS:
            return f"expected a bbox of x, y, width and height, found {quoted(annotation.get('bbox'))}"
        points = _numbers(annotation.get("keypoints") or [])
        if points is None or len(points) % POINT_COLUMNS or not all(map(math.isfinite, points)):
            return f"expected keypoints of x, y and visibility, found {quoted(annotation['keypoints'])}"
        crowd = annotation.get("iscrowd") or 0
        if crowd not in (0, 1, "0", "1"):
            return f"expected an iscrowd of 0 or 1, found {quoted(crowd)}"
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
            self._remarks.notes.append(f"Objects with fewer than {most} keypoints have the others as 0, 0, 0.")
            padded = np.zeros((len(counts) * most, POINT_COLUMNS), np.float32)
            padded[ranges(np.arange(len(counts)) * most, counts)] = given
            given = padded
        points: Array = given.reshape(len(counts), most, POINT_COLUMNS)[order]
        return points

    def _remark(self) -> None:
        for where, keys in self._unread.items():
            self._remarks.left_out += [LeftOut(key, f"keys of the {where} that are not read") for key in sorted(keys)]
        for name in sorted(self._without_numbers):
            self._remarks.left_out.append(LeftOut(f"the annotations' {name}", "not always a whole number"))
        (first, expected), *others = self._categories.items()
        for origin, categories in others:
            if clashes := [key for key, name in categories.items() if expected.get(key, name) != name]:
                key = clashes[0]
                self._remarks.warnings.append(
                    f"Category {key} is {expected[key]!r} in {first} and {categories[key]!r} in {origin}. Classes were "
                    "joined by their names. If the ids are what counts, give them the same names in all files."
                )
            elif odd := sorted(set(categories.values()) ^ set(expected.values())):
                self._remarks.notes.append(f"Only one of {first} and {origin} has the classes {listing(odd)}.")

    def annotations(self) -> Annotations:
        owners = np.frombuffer(self._integers.pop("owner"), np.int64)
        order = np.argsort(owners, kind="stable")

        def ordered(name: str) -> Array:
            return np.frombuffer(self._integers.pop(name), np.int64)[order]

        objects = {
            BOX: np.frombuffer(self._boxes, np.float32).reshape(-1, BOX_COLUMNS)[order],
            LABEL: ordered(LABEL),
            "crowd": np.frombuffer(self._crowds, np.bool_)[order],
        }
        if self._points:
            objects[KEYPOINTS] = self._keypoints(order)
        objects |= {name: ordered(name) for name in ("id", "category_id") if name not in self._without_numbers}
        self._remark()
        counts = np.bincount(owners, minlength=len(self._entries))
        return Annotations(self._entries, counts, objects, ordered("place"), "annotation number", list(self._classes))


def _training_first(files: Sequence[str]) -> list[str]:
    """So that its order of the classes is the one that is kept."""
    return sorted(files, key=lambda name: not (matching.split_of_path(name) or "").startswith("train"))


def read(layout: Layout, remarks: Remarks) -> Annotations:
    reader = _Reader(layout, remarks)
    for name in _training_first(_chosen_files(layout, remarks)):
        reader.add(name)
    return reader.annotations()
