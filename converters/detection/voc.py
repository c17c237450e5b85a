"""Pascal VOC: an XML file for each image, and lists of the splits in ImageSets/Main.

VOC itself counts pixels from 1, and most tools from 0. If every file names a VOC database as its source, and no box
starts before 1, then 1 is taken off xmin and ymin. The images of trainval.txt that are in neither train.txt nor val.txt
form the split trainval. Classes are the names that occur, sorted. XML that declares entities is a bad record.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from shardwright import storage
from shardwright.converters.detection.annotated_set import AnnotatedSet, group_by_folder, require_small
from shardwright.converters.detection.annotations import (
    BOX,
    LABEL,
    Annotations,
    Entry,
    apply_listed_splits,
    find_neighbours,
    labels_of,
    parse_files,
    quote,
    read_image_list,
    split_by_names,
)
from shardwright.converters.images.discovery import stem
from shardwright.converters.source import LeftOut
from shardwright.converters.splits import SPLIT_WORDS
from shardwright.errors import DataError, context
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.kinds import BOX_COLUMNS

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = ("difficult", "truncated", "occluded")
_FLAG_VALUES = {"0": 0, "1": 1, "false": 0, "true": 1, "unspecified": 0, "": 0}
_READ_TAGS = frozenset({"name", "bndbox", *_FLAGS})
_BOTH = "trainval"


@dataclass
class _VocFile:
    """`database` is where it claims to come from, `names` are those of its objects, and `tags` all that those have."""

    filename: str = ""
    size: tuple[float, float] | None = None
    database: str = ""
    names: list[str] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)


def _root_of(data: bytes) -> Element:
    try:
        root: Element = ElementTree.fromstring(data)
    except DefusedXmlException as error:
        raise DataError("it declares entities, which are never expanded") from error
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"it is not valid XML ({error})") from error
    if root.tag != "annotation":
        raise DataError(f"expected <annotation>, found <{root.tag}>")
    return root


def _text(parent: Element, path: str) -> str:
    return (parent.findtext(path) or "").strip()


def _number(parent: Element, tag: str) -> float:
    try:
        return float(_text(parent, tag))
    except ValueError:
        raise DataError(f"expected a number in <{tag}>, found {quote(_text(parent, tag))}") from None


def _row(element: Element) -> list[float]:
    """Only the object's own children count: a <part> has a name and a box too."""
    boxes = element.findall("bndbox")
    if len(boxes) != 1 or not _text(element, "name"):
        raise DataError("expected a <name> and one <bndbox>")
    row = [_number(boxes[0], corner) for corner in _CORNERS]
    for flag in _FLAGS:
        value = _FLAG_VALUES.get(_text(element, flag).lower())
        if value is None:
            raise DataError(f"expected 0 or 1 in <{flag}>, found {quote(_text(element, flag))}")
        row.append(value)
    return row


def _stated_size(root: Element) -> tuple[float, float] | None:
    """Some tools write 0 for a size that they do not know."""
    size = root.find("size")
    if size is None or not _text(size, "width") or not _text(size, "height"):
        return None
    width, height = _number(size, "width"), _number(size, "height")
    return (width, height) if width and height else None


def _parse(url: str) -> tuple[list[list[float]], _VocFile]:
    root = _root_of(storage.read(require_small(url)))
    objects, rows = root.findall("object"), []
    if len(objects) < sum(1 for _ in root.iter("object")):
        raise DataError("it has an <object> that is no child of <annotation>")
    for number, element in enumerate(objects, 1):
        with context(f"object {number}"):
            rows.append([number, *_row(element)])
    names = [_text(element, "name") for element in objects]
    tags = {child.tag for element in objects for child in element if child.text != "Unspecified"}
    return rows, _VocFile(_text(root, "filename"), _stated_size(root), _text(root, "source/database"), names, tags)


def _first_pixel(boxes: Array, files: Sequence[_VocFile], layout: AnnotatedSet) -> int:
    """VOC itself counts pixels from 1, and most tools from 0. A box that starts before 1 settles it."""
    least, databases = boxes[:, :2].min(initial=np.inf), {file.database for file in files if file.names}
    if not databases or least < 1:
        return 0
    from_0 = Answer("pixels count from 0, as most tools have them", {"first_pixel": 0})
    if all("VOC" in database for database in databases):
        text = "Pixels count from 1, as in VOC itself, so xmin and ymin are 1 less."
        layout.context.decisions.take(text, {"first_pixel": 1}, other=from_0)
        return 1
    if least == 1 and any(not database or "VOC" in database for database in databases):
        from_1 = Answer("they count from 1, as in VOC itself", {"first_pixel": 1})
        layout.context.decisions.ask("Some boxes start at 1, and none at 0.", from_0, from_1)
    return 0


def _make_entries(layout: AnnotatedSet, files: dict[str, _VocFile], causes: Sequence[str]) -> list[Entry]:
    """An image goes by its XML file's name before <filename>, which stays behind when both are renamed."""
    found = layout.namesakes(list(files))
    for folder, names in group_by_folder(name for name in files if not found[name]).items():
        found |= zip(names, layout.find([files[name].filename for name in names], folder), strict=True)
    return [
        Entry(name, file.filename, size=file.size, cause=cause).settle(
            [image for image in found[name] if os.path.basename(image) == file.filename] or found[name]
        )
        for (name, file), cause in zip(files.items(), causes, strict=True)
    ]


def _list_members(layout: AnnotatedSet, entries: Sequence[Entry]) -> list[Entry]:
    """The lists of other tasks (ImageSets/Layout) and of single classes (cat_train.txt) are no splits."""
    by_stem = {os.path.splitext(os.path.basename(entry.file))[0]: entry.image for entry in entries if entry.image}
    members = []
    for name in layout.others:
        folder, (split, suffix) = os.path.dirname(name), os.path.splitext(os.path.basename(name).lower())
        is_of_other_task = os.path.basename(os.path.dirname(folder)) == "ImageSets" and not folder.endswith("Main")
        if suffix == ".txt" and split in SPLIT_WORDS and not is_of_other_task:
            for member in read_image_list(layout, name, split):
                image = None if member.image else by_stem.get(stem(member.name))  # A list names the XML files.
                members.append(replace(member, file="", image=image, cause="") if image else member)
    parts = {one.image or one.name for one in members if one.split != _BOTH and not str(one.split).startswith("test")}
    return [one for one in members if one.split != _BOTH or (one.image or one.name) not in parts]


def read(layout: AnnotatedSet, first_pixel: int | None) -> Annotations:
    names = layout.annotation_files() or layout.files
    parsed = parse_files(layout, names, _parse)
    files = [file or _VocFile() for file in parsed.facts]
    places, boxes, flags = np.split(parsed.numbers.reshape(-1, 1 + BOX_COLUMNS + len(_FLAGS)), [1, 1 + BOX_COLUMNS], 1)
    boxes[:, :2] -= _first_pixel(boxes, files, layout) if first_pixel is None else first_pixel
    labels, classes = labels_of([name for file in files for name in file.names], layout)
    tags = {tag for file in files for tag in file.tags}
    layout.left_out.extend(LeftOut(f"<{tag}>", "tags that are not read") for tag in sorted(tags - _READ_TAGS))
    objects = {BOX: boxes, LABEL: labels}
    objects |= {
        flag: own.astype(bool) for flag, own in zip(_FLAGS, flags.T, strict=True) if flag in tags or flag != "occluded"
    }
    entries = _make_entries(layout, dict(zip(names, files, strict=True)), parsed.causes)
    counts = np.array(parsed.counts, np.int64)
    annotations = Annotations(entries, counts, objects, places[:, 0].astype(np.int64), "object", classes)
    if members := _list_members(layout, entries):
        return apply_listed_splits(annotations, members, layout)
    annotations = annotations.with_empty(find_neighbours(entries, layout))
    split_by_names(annotations.entries, layout, by_files=False)
    return annotations
