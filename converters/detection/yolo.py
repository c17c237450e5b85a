"""YOLO: a text file for each image, with a line for each object. Coordinates are shares of the image's sides.

A line is a class id and then one of: a box (its centre, width and height); a box and its keypoints, if the settings
have `kpt_shape`; or the corners of a polygon. An image with no objects has an empty file, or none.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright.blocks.columns import offsets_of
from shardwright.converters.detection import matching, splits, yolo_settings
from shardwright.converters.detection.annotations import (
    BOX,
    KEYPOINTS,
    LABEL,
    POINT_COLUMNS,
    VISIBLE,
    Annotations,
    Entry,
    Remarks,
)
from shardwright.converters.detection.search import YOLO, Layout, has_sign
from shardwright.converters.detection.texts import quoted, read_lines
from shardwright.converters.detection.yolo_settings import Settings
from shardwright.converters.images.names import stem
from shardwright.converters.images.records import Listing, PackedListing
from shardwright.converters.own_splits import SPLIT_WORDS
from shardwright.converters.source import Context, LeftOut, scan_spans
from shardwright.errors import DataError, counted
from shardwright.format.dtypes import Array

_BOX_LINE = 5  # A class and four numbers.
_SHORTEST_POLYGON_LINE = 7
_MOST_UNNAMED_CLASSES = 100_000


@dataclass(frozen=True)
class _Task:
    files: PackedListing
    keypoints: tuple[int, int] | None


@dataclass
class _Parsed:
    """The objects of some files.

    Attributes:
        rows: For each object, its line's number, its class, its corners and the numbers of its keypoints.
        lengths: For each count of numbers that a line has, a file with such a line.
        may_be_poses: Whether every third number after the box is always 0, 1 or 2, as a visibility is.
    """

    counts: list[int] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    rows: Array = field(default_factory=lambda: np.zeros(0))
    lengths: dict[int, str] = field(default_factory=dict)
    may_be_poses: bool = True


def _row(numbers: Sequence[float], keypoints: tuple[int, int] | None) -> list[float]:
    if not numbers[0].is_integer() or numbers[0] < 0:
        raise DataError(f"expected a class id, found {numbers[0]:g}")
    if not keypoints and len(numbers) >= _SHORTEST_POLYGON_LINE and len(numbers) % 2:
        if np.isnan(numbers).any():
            raise DataError("expected numbers, found NaN")
        xs, ys = numbers[1::2], numbers[2::2]
        return [numbers[0], min(xs), min(ys), max(xs), max(ys)]
    expected = _BOX_LINE + (keypoints[0] * keypoints[1] if keypoints else 0)
    if len(numbers) != expected:
        what = "a class, x, y, width and height" + (" and the keypoints" if keypoints else "")
        raise DataError(f"expected {expected} numbers ({what}), found {len(numbers)}")
    label, x, y, width, height, *points = numbers
    return [label, x - width / 2, y - height / 2, x + width / 2, y + height / 2, *points]


def _numbers(line: str) -> list[float]:
    try:
        return list(map(float, line.split()))
    except ValueError:
        raise DataError(f"expected numbers with spaces between them, found {quoted(line)}") from None


def _parse(task: _Task) -> _Parsed:
    files, parsed = task.files.unpacked(), _Parsed()
    rows: list[list[float]] = []
    for index, name in enumerate(files.names):
        own, place, cause = [], "", ""
        try:
            for number, line in enumerate(read_lines(files.url(index)), 1):
                if line and not line.startswith("#"):
                    place = f"line {number}: "
                    numbers = _numbers(line)
                    parsed.lengths.setdefault(len(numbers), name)
                    if not set(numbers[_BOX_LINE + 2 :: POINT_COLUMNS]) <= {0, 1, VISIBLE}:
                        parsed.may_be_poses = False
                    own.append([number, *_row(numbers, task.keypoints)])
        except DataError as error:
            own, cause = [], f"{place}{error}"
        rows += own
        parsed.counts.append(len(own))
        parsed.causes.append(cause)
    parsed.rows = np.array(rows, np.float64).ravel()
    return parsed


def _judge_long_lines(parsed: Sequence[_Parsed], layout: Layout, settings: Settings, remarks: Remarks) -> None:
    """Polygons differ in length, and poses do not. Ultralytics' own settings say when lines are poses."""
    lengths = {length: name for some in reversed(parsed) for length, name in some.lengths.items()}
    long = [length for length in lengths if length >= _SHORTEST_POLYGON_LINE]
    if settings.keypoints or not long:
        return
    length, are_all_alike = long[0], len(lengths) == 1
    has_visibilities = (length - _BOX_LINE) % POINT_COLUMNS == 0 and all(some.may_be_poses for some in parsed)
    may_be_polygons = length % 2 == 1 and not has_visibilities
    if are_all_alike and not (settings.is_yaml and may_be_polygons):
        shapes = [[(length - _BOX_LINE) // n, n] for n in (POINT_COLUMNS, 2) if (length - _BOX_LINE) % n == 0]
        if shapes:
            polygons = " For polygons, write one that has only `names`." if may_be_polygons else ""
            raise DataError(
                f"Each line of {layout.shown(lengths[length])} and the other files has {length} numbers, where a box "
                f"has 5. For keypoints, write a data.yaml with `names` and `kpt_shape: {shapes[0]}`.{polygons}"
            )
    if any(length % 2 for length in long):
        remarks.left_out.append(LeftOut("the polygons", "only the box around each is stored"))


def _label_files(layout: Layout, index: matching.ImageIndex) -> list[str]:
    """A file that is named like an image counts whatever it holds, so that a damaged one is a bad record."""
    return [
        name
        for name in layout.files
        if not yolo_settings.holds_names(name)
        and (index.knows(stem(os.path.splitext(os.path.basename(name))[0])) or has_sign(layout.url(name), YOLO))
    ]


def _classes(ids: Array, settings: Settings, remarks: Remarks) -> dict[int, str]:
    if settings.names:
        return settings.names
    count = int(ids[ids < _MOST_UNNAMED_CLASSES].max(initial=-1)) + 1
    remarks.notes.append("No data.yaml, obj.names or classes.txt names the classes, so their ids are their names.")
    return {number: str(number) for number in range(count)}


def _labels(ids: Array, names: dict[int, str], entries: Sequence[Entry], counts: Array, places: Array) -> Array:
    """The place of each id among the classes. An entry with an unknown one is bad."""
    known = np.array(list(names), np.float64)
    offsets = offsets_of(counts)
    is_known = np.isin(ids, known)
    for row in np.flatnonzero(~is_known).tolist():
        entry = entries[int(np.searchsorted(offsets, row, side="right")) - 1]
        entry.blame(f"line {places[row]}: class {ids[row]:g} is not among the {counted(len(names), 'class')}")
    return np.where(is_known, np.searchsorted(known, ids), 0).astype(np.int64)


def _keypoints(numbers: Array, count: int, width: int) -> Array:
    """Points that come without a visibility are marked unless they are negative or 0, 0."""
    points = numbers.reshape(len(numbers), count, width)
    if width == POINT_COLUMNS:
        return points
    is_marked = (points >= 0).all(axis=-1) & points.any(axis=-1)
    return np.concatenate([points, np.where(is_marked, VISIBLE, 0)[..., None]], axis=-1)


def _nearest(place: str, beside: str, names: Sequence[str]) -> str | None:
    """The one of `names` that a path in the settings means. Such paths often start on another machine."""
    for ending in matching.endings(place):
        matches = [name for name in names if f"/{name}".endswith(f"/{ending}")]
        if matches:
            return min(matches, key=lambda name: (not name.startswith(beside), len(name)))
    return None


def _listed(layout: Layout, name: str) -> list[Entry]:
    lines = splits.listed_names(layout, name)
    return splits.members_of(layout, name, lines, matching.ImageIndex(layout, by_stem=False).find(lines, name))


def _in_folder(layout: Layout, place: str, beside: str) -> list[Entry] | None:
    """A folder's last name alone must not decide: test/images is not train/images."""
    top = os.path.basename(layout.images.root)
    paths = [f"{top}/{image}" for image in layout.images.images]
    folders = {os.path.dirname(path) for path in paths}
    folders |= {folder.rsplit("/", up)[0] for folder in folders for up in range(folder.count("/") + 1)}
    split = matching.split_of_path(place)
    eligible = sorted(folder for folder in folders if split is None or matching.split_of_path(folder) == split)
    folder = _nearest(place, f"{top}/{beside}", eligible) if matching.endings(place) else top
    if folder is None:
        return None
    images = [path.partition("/")[2] for path in paths if path.startswith(f"{folder}/")]
    return [Entry("", image, image) for image in images]


def _members(layout: Layout, settings: Settings, remarks: Remarks) -> splits.Members:
    members: dict[str, list[Entry]] = {}
    beside = os.path.dirname(settings.file)
    for split, places in settings.splits.items():
        for place in places:
            if place.lower().endswith(".txt"):
                name = _nearest(place, beside, layout.others)
                found = None if name is None else _listed(layout, name)
            else:
                found = _in_folder(layout, place, beside)
            if found:
                members.setdefault(split, []).extend(found)
                continue
            text = f"{layout.shown(settings.file)} has {place!r} for the split {split}, where no images were found."
            if split.startswith("test"):
                remarks.notes.append(text)
            else:
                remarks.warnings.append(f"{text} Correct that path, or take it out.")
    return members


def _lists_by_name(layout: Layout, labels: Sequence[str]) -> dict[str, list[str]]:
    """Where no settings name the splits, train.txt and val.txt do."""
    lists: dict[str, list[str]] = {}
    for name in sorted(set(layout.others) - set(labels)):
        split = os.path.basename(name).lower().removesuffix(".txt")
        if name.lower().endswith(".txt") and split in SPLIT_WORDS:
            lists.setdefault(split, []).append(name)
    return lists


def _unlabelled(layout: Layout, entries: Sequence[Entry]) -> list[Entry]:
    """The images that have no file, in the folders of those that have."""
    named = {entry.image for entry in entries if entry.image}
    folders = set(map(os.path.dirname, named))
    images = [image for image in layout.images.images if image not in named and os.path.dirname(image) in folders]
    return [Entry("", image, image) for image in images]


def read(layout: Layout, job: Context, remarks: Remarks) -> Annotations:
    settings = yolo_settings.read(layout)
    index = matching.ImageIndex(layout, by_stem=True)
    names = _label_files(layout, index)
    if not names:
        raise DataError(f"{layout.shown('')} has no labels: no text file is named like an image, or has YOLO's lines.")
    files = Listing(layout.root, names)
    tasks = [_Task(files.packed(range(rows.start, rows.stop)), settings.keypoints) for rows in scan_spans(len(names))]
    parsed = job.map("Reading annotations", _parse, tasks)
    _judge_long_lines(parsed, layout, settings, remarks)

    causes = [cause for some in parsed for cause in some.causes]
    entries = [Entry(layout.shown(name), "", cause=cause) for name, cause in zip(names, causes, strict=True)]
    for entry, images in zip(entries, matching.namesakes(names, index, remarks), strict=True):
        matching.settle(entry, images)
    counts = np.array([count for some in parsed for count in some.counts], np.int64)
    point_numbers = settings.keypoints[0] * settings.keypoints[1] if settings.keypoints else 0
    rows = np.concatenate([some.rows for some in parsed]).reshape(-1, 1 + _BOX_LINE + point_numbers)
    places, ids, boxes, points = np.split(rows, [1, 2, 1 + _BOX_LINE], axis=1)
    places = places[:, 0].astype(np.int64)
    classes = _classes(ids[:, 0], settings, remarks)
    objects = {BOX: boxes, LABEL: _labels(ids[:, 0], classes, entries, counts, places)}
    if settings.keypoints:
        objects[KEYPOINTS] = _keypoints(points, *settings.keypoints)
    annotations = Annotations(entries, counts, objects, places, "line", list(classes.values()), is_relative=True)

    if not settings.splits:
        settings = replace(settings, splits=_lists_by_name(layout, names))
    if members := _members(layout, settings, remarks):
        has_lists = any(place.lower().endswith(".txt") for own in settings.splits.values() for place in own)
        annotations = splits.by_lists(annotations, members, job, remarks, keeps_orphans=not has_lists)
    else:
        annotations = annotations.with_empty(_unlabelled(layout, entries))
        splits.by_folders(annotations, names)
    splits.remark_on_unannotated(annotations, remarks, is_usual=True)
    return annotations
