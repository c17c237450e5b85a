"""Pascal VOC: an XML file for each image, and lists of the splits in ImageSets/Main."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from shardwright.converters.detection import matching, splits
from shardwright.converters.detection.annotations import BOX, LABEL, Annotations, Entry, Remarks
from shardwright.converters.detection.search import VOC, Layout, has_sign
from shardwright.converters.detection.texts import quoted, read_bytes
from shardwright.converters.images.names import stem
from shardwright.converters.images.records import Listing, PackedListing
from shardwright.converters.own_splits import SPLIT_WORDS
from shardwright.converters.source import Context, LeftOut, scan_spans
from shardwright.errors import DataError, listing, option
from shardwright.format.dtypes import Array
from shardwright.format.kinds import BOX_COLUMNS
from shardwright.storage.paths import sorted_classes

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = ("difficult", "truncated", "occluded")
_FLAG_VALUES = {"0": 0, "1": 1, "false": 0, "true": 1, "unspecified": 0, "": 0}
_READ_TAGS = frozenset({"name", "bndbox", *_FLAGS})
_BOTH = "trainval"
_ROW = BOX_COLUMNS + len(_FLAGS)


@dataclass
class _File:
    """What one file says. `database` is where it claims to come from."""

    filename: str = ""
    size: tuple[float, float] | None = None
    database: str = ""
    count: int = 0
    cause: str = ""


@dataclass
class _Parsed:
    """Some files. `rows` has the corners and the flags of each of their objects, and `tags` all tags of those."""

    files: list[_File] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    rows: Array = field(default_factory=lambda: np.zeros((0, _ROW)))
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
        raise DataError(f"expected a number in <{tag}>, found {quoted(_text(parent, tag))}") from None


def _row(element: Element) -> list[float]:
    """Only the object's own children count: a <part> has a name and a box too."""
    boxes = element.findall("bndbox")
    if len(boxes) != 1 or not _text(element, "name"):
        raise DataError("expected a <name> and one <bndbox>")
    row = [_number(boxes[0], corner) for corner in _CORNERS]
    for flag in _FLAGS:
        value = _FLAG_VALUES.get(_text(element, flag).lower())
        if value is None:
            raise DataError(f"expected 0 or 1 in <{flag}>, found {quoted(_text(element, flag))}")
        row.append(value)
    return row


def _stated_size(root: Element) -> tuple[float, float] | None:
    """Some tools write 0 for a size that they do not know."""
    size = root.find("size")
    if size is None or not _text(size, "width") or not _text(size, "height"):
        return None
    width, height = _number(size, "width"), _number(size, "height")
    return (width, height) if width and height else None


def _parse(task: PackedListing) -> _Parsed:
    files, parsed = task.unpacked(), _Parsed()
    rows: list[list[float]] = []
    for index in range(len(files.names)):
        file, own, place = _File(), [], ""
        parsed.files.append(file)
        try:
            root = _root_of(read_bytes(files.url(index)))
            file.filename, file.database = _text(root, "filename"), _text(root, "source/database")
            file.size = _stated_size(root)
            objects = root.findall("object")
            if len(objects) < sum(1 for _ in root.iter("object")):
                raise DataError("it has an <object> that is no child of <annotation>")
            for number, element in enumerate(objects, 1):
                place = f"object {number}: "
                own.append(_row(element))
        except DataError as error:
            file.cause = f"{place}{error}"
            continue
        file.count = len(objects)
        rows += own
        parsed.names += [_text(element, "name") for element in objects]
        for element in objects:
            parsed.tags.update(child.tag for child in element if child.text != "Unspecified")
    parsed.rows = np.array(rows, np.float64).reshape(-1, _ROW)
    return parsed


def _first_pixel(boxes: Array, files: Sequence[_File], remarks: Remarks) -> int:
    """VOC itself counts pixels from 1, and most tools from 0. A box that starts before 1 settles it."""
    least = boxes[:, :2].min(initial=np.inf)
    databases = [file.database for file in files if file.count]
    if not databases or least < 1:
        return 0
    if all("VOC" in database for database in databases):
        remarks.notes.append(
            f"Pixels were counted from 1, as in VOC itself, so xmin and ymin are 1 less ({option('first_pixel', 0)} "
            "keeps them)."
        )
        return 1
    names_a_tool = all(databases) and not any("VOC" in database for database in databases)
    if least == 1 and not names_a_tool:
        remarks.warnings.append(
            "Some boxes start at 1 and none at 0. They were taken as they stand, as most tools mean them. Pass "
            f"{option('first_pixel', 1)} if pixels count from 1, as in VOC itself, or else {option('first_pixel', 0)}."
        )
    return 0


def _entries(
    layout: Layout, names: Sequence[str], files: Sequence[_File], index: matching.ImageIndex, remarks: Remarks
) -> list[Entry]:
    """An image goes by its XML file's name before <filename>, which stays behind when both are renamed."""
    found = matching.namesakes(names, index, remarks)
    entries, doubted = [], []
    for folder, members in matching.by_folder(names).items():
        stated = index.find([files[member].filename for member in members], folder)
        for member, images in zip(members, stated, strict=True):
            if found[member] and images and images != found[member]:
                doubted.append(layout.shown(names[member]))
            found[member] = found[member] or images
    for name, file, images in zip(names, files, found, strict=True):
        entry = Entry(layout.shown(name), file.filename, size=file.size, cause=file.cause)
        matching.settle(entry, [image for image in images if os.path.basename(image) == file.filename] or images)
        entries.append(entry)
    if doubted:
        remarks.warnings.append(
            f"The <filename> of {listing(doubted, 3)} names another image than the file's own name does, and the "
            "latter was taken. Correct the one that is wrong."
        )
    return entries


def _members(
    layout: Layout, names: Sequence[str], entries: Sequence[Entry], index: matching.ImageIndex
) -> splits.Members:
    """The lists of other tasks (ImageSets/Layout) and of single classes (cat_train.txt) are no splits."""
    by_stem = {
        os.path.splitext(os.path.basename(n))[0]: e.image for n, e in zip(names, entries, strict=True) if e.image
    }
    members: dict[str, list[Entry]] = {}
    for name in layout.others:
        folder, split = os.path.dirname(name), os.path.basename(name).lower().removesuffix(".txt")
        is_of_other_task = os.path.basename(os.path.dirname(folder)) == "ImageSets" and not folder.endswith("Main")
        if not name.lower().endswith(".txt") or split not in (*SPLIT_WORDS, _BOTH) or is_of_other_task:
            continue
        lines = splits.listed_names(layout, name)
        found = index.find([f"{stem(line)}.jpg" for line in lines], name)
        for row, line in enumerate(lines):
            own = by_stem.get(stem(line))
            if own and (not found[row] or own in found[row]):
                found[row] = [own]
        if lines:
            members.setdefault(split, []).extend(splits.members_of(layout, name, lines, found))
    if _BOTH in members:
        parts = [own for split, own in members.items() if split != _BOTH and not split.startswith("test")]
        taken = {member.image or member.name for own in parts for member in own}
        members[_BOTH] = [member for member in members[_BOTH] if (member.image or member.name) not in taken]
    return members


def _annotation_files(layout: Layout, index: matching.ImageIndex) -> list[str]:
    """A file that is named like an image counts whatever it holds, so that a damaged one is a bad record."""
    return [
        name
        for name in layout.files
        if index.knows(os.path.splitext(os.path.basename(name))[0])
        or has_sign(layout.url(name), VOC)
        or len(layout.files) == 1
    ]


def _remark_on_spellings(classes: Sequence[str], remarks: Remarks) -> None:
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(repr(name))
    if alike := [" and ".join(own) for own in spellings.values() if len(own) > 1]:
        remarks.warnings.append(f"{listing(alike, 3)} were kept as different classes. If they are one, spell it so.")


def read(layout: Layout, first_pixel: int | None, job: Context, remarks: Remarks) -> Annotations:
    index = matching.ImageIndex(layout, by_stem=True)
    names = _annotation_files(layout, index)
    tasks = [Listing(layout.root, names).packed(range(rows.start, rows.stop)) for rows in scan_spans(len(names))]
    parsed = job.map("Reading annotations", _parse, tasks)
    files = [file for some in parsed for file in some.files]
    rows = np.concatenate([some.rows for some in parsed])
    tags = {tag for some in parsed for tag in some.tags}
    remarks.left_out += [
        LeftOut(f"<{tag}>", "tags of the objects that are not read") for tag in sorted(tags - _READ_TAGS)
    ]

    boxes = rows[:, :BOX_COLUMNS]
    boxes[:, :2] -= _first_pixel(boxes, files, remarks) if first_pixel is None else first_pixel
    labels = [name for some in parsed for name in some.names]
    classes = sorted_classes(set(labels))
    _remark_on_spellings(classes, remarks)
    ids = {name: number for number, name in enumerate(classes)}
    objects = {BOX: boxes, LABEL: np.array([ids[name] for name in labels], np.int64)}
    for column, flag in enumerate(_FLAGS, BOX_COLUMNS):
        if flag in tags or flag != "occluded":
            objects[flag] = rows[:, column].astype(bool)
    counts = np.array([file.count for file in files], np.int64)
    places = np.array([number for file in files for number in range(1, file.count + 1)], np.int64)
    entries = _entries(layout, names, files, index, remarks)
    annotations = Annotations(entries, counts, objects, places, "object", classes)

    if members := _members(layout, names, entries, index):
        annotations = splits.by_lists(annotations, members, job, remarks, keeps_orphans=False)
    else:
        splits.by_folders(annotations, names)
    splits.remark_on_unannotated(annotations, remarks, is_usual=False)
    return annotations
