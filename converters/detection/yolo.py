"""YOLO: a text file for each image, and Ultralytics' data.yaml or Darknet's obj.data and obj.names beside them.

A line is a class id and then one of: a box (its centre, width and height); a box and its keypoints, if the settings
have `kpt_shape`; or the corners of a polygon, of which an oriented box has four. Coordinates are shares of the image's
sides. An image with no objects has an empty file, or none.

A polygon gives the box around it, and `flip_idx` pairs the keypoints that change places in a flip. The `path` of a
data.yaml that the user names may lead to the set. Nothing in that file is run or downloaded.
"""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.blocks.columns import offsets_of
from shardwright.converters.detection.annotated_set import (
    YAML,
    AnnotatedSet,
    answer_by_path,
    endings,
    holds_names,
    read_lines,
    read_yaml,
    split_words,
)
from shardwright.converters.detection.annotations import (
    BOX,
    CORNERS,
    KEYPOINTS,
    LABEL,
    POINT_COLUMNS,
    PREFIX,
    Annotations,
    Entry,
    Pairs,
    apply_listed_splits,
    distinct_names,
    find_neighbours,
    parse_files,
    quote,
    read_image_list,
    split_by_names,
)
from shardwright.converters.source import LeftOut
from shardwright.converters.splits import SPLIT_WORDS, split_in
from shardwright.errors import DataError, context, counted, listing
from shardwright.schema.dtypes import Array

_LISTS = (".txt", ".csv")
_DIGITS = 9
_MOST_UNNAMED_CLASSES = 100_000
_VISIBLE = 2  # As COCO counts: 0 is not marked, 1 hidden and 2 visible.
_BOX_LINE, _SHORTEST_POLYGON_LINE, _ORIENTED_LINE = 5, 7, 9  # How many numbers they have, with the class.
_HEAD = 8  # A row has its line's number and length, whether it may be a pose, its class and its box, and then points.
_CORNER_SWAP = ((0, 1), (2, 3))  # In a mirror, the corners then still go round the same way.


@dataclass(frozen=True)
class _Settings:
    """What one file says, or several together.

    Attributes:
        names: The classes by id.
        splits: For each split, the folders or the lists of its images, as the file spells them.
        keypoints: How many points an object has, and how many numbers each.
        swap: The pairs of them that change places in a mirror.
    """

    file: str = ""
    names: dict[int, str] = field(default_factory=dict)
    splits: dict[str, list[str]] = field(default_factory=dict)
    keypoints: tuple[int, int] | None = None
    swap: Pairs | None = None


def _parse_whole(value: Any, what: str) -> int:
    if not (isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= _DIGITS):
        raise DataError(f"Expected a whole number for {what}.")
    return int(value)


def _texts(value: Any, key: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise DataError(f"Expected text or a list of texts in {key!r}.")
    return items


def _from_yaml(name: str, document: dict[str, Any]) -> _Settings:
    given, names = document.get("names"), {}
    if isinstance(given, dict):
        ids = [_parse_whole(key, "each key of 'names'") for key in given]
        names = dict(sorted(zip(ids, _texts(list(given.values()), "names"), strict=True)))
    elif isinstance(given, list):
        names = dict(enumerate(_texts(given, "names")))
    elif given is not None:
        raise DataError("Expected a list of classes in 'names', or an id and a name on each line.")
    if given is not None and "nc" in document and _parse_whole(document["nc"], "'nc'") != len(names):
        raise DataError(f"'nc' is {document['nc']}, and 'names' has {len(names)}.")
    splits = {}
    for split in SPLIT_WORDS:
        if places := [place for place in _texts(document.get(split, []), split) if place not in ("", "null", "~")]:
            splits[split] = list(dict.fromkeys(places))
    keypoints = swap = None
    if "kpt_shape" in document:
        shape = [_parse_whole(size, "'kpt_shape'") for size in _texts(document["kpt_shape"], "kpt_shape")]
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, POINT_COLUMNS):
            raise DataError("Expected a number of points and 2 or 3 in 'kpt_shape', as in [17, 3].")
        keypoints = shape[0], shape[1]
        if "flip_idx" in document:
            order = [_parse_whole(number, "'flip_idx'") for number in _texts(document["flip_idx"], "flip_idx")]
            if len(order) != shape[0] or any(order[other : other + 1] != [own] for own, other in enumerate(order)):
                raise DataError(f"Expected each of the {shape[0]} points once in 'flip_idx', in its partner's place.")
            swap = tuple((own, other) for own, other in enumerate(order) if own < other)
    return _Settings(name, names, splits, keypoints, swap)


def _settings_in(layout: AnnotatedSet, name: str) -> _Settings | None:
    url = layout.url(name)
    if name.lower().endswith(YAML):
        document = read_yaml(url)
        return _from_yaml(name, document) if "names" in document or "nc" in document else None
    if name.lower().endswith(".data"):  # Darknet's `eval` names a metric, not a list.
        pairs = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in read_lines(url))}
        splits = {key: [pairs[key]] for key in ("train", "valid", "val", "test") if pairs.get(key)}
        return _Settings(name, splits=splits)
    if not holds_names(name):
        return None
    lines = "\n".join(read_lines(url)).rstrip().splitlines()
    if "" in lines:
        raise DataError(f"Line {lines.index('') + 1} is empty, so the ids of the classes after it are unclear.")
    return _Settings(name, dict(enumerate(lines)))


def _read_settings(layout: AnnotatedSet) -> _Settings:
    """The file that the user names decides. Else all files that speak of a thing must agree."""
    found: list[_Settings] = []
    for name in sorted(layout.others, key=lambda name: not name.lower().endswith(YAML)):
        with context(layout.shown(name)):
            found += filter(None, [_settings_in(layout, name)])

    def on(member: str) -> _Settings:
        having = [settings for settings in found if getattr(settings, member)]
        having = [settings for settings in having if settings.file == layout.settings] or having
        if any(getattr(settings, member) != getattr(having[0], member) for settings in having):
            files = [layout.shown(settings.file) for settings in having]
            answers = [answer_by_path(file, f"{file} holds") for file in files[:4]]
            raise layout.context.decisions.stop(f"{listing(files, 4)} give different {member}.", *answers)
        return having[0] if having else _Settings()

    names, splits, poses = on("names"), on("splits"), on("keypoints")
    return _Settings(splits.file or names.file, distinct_names(names.names), splits.splits, poses.keypoints, poses.swap)


def _row(numbers: Sequence[float], keypoints: tuple[int, int] | None) -> list[float]:
    """A line's class, its box and its points."""
    if not numbers[0].is_integer() or numbers[0] < 0:
        raise DataError(f"expected a class id, found {numbers[0]:g}")
    if not keypoints and len(numbers) >= _SHORTEST_POLYGON_LINE and len(numbers) % 2:
        if np.isnan(numbers).any():
            raise DataError("expected numbers, found NaN")
        xs, ys = numbers[1::2], numbers[2::2]
        corners = numbers[1:] if len(numbers) == _ORIENTED_LINE else ()
        return [numbers[0], min(xs), min(ys), max(xs), max(ys), *corners]
    expected = _BOX_LINE + (keypoints[0] * keypoints[1] if keypoints else 0)
    if len(numbers) != expected:
        what = "a class, x, y, width and height" + (" and the keypoints" if keypoints else "")
        raise DataError(f"expected {expected} numbers ({what}), found {len(numbers)}")
    label, x, y, width, height, *points = numbers
    return [label, x - width / 2, y - height / 2, x + width / 2, y + height / 2, *points]


def _parse(url: str, keypoints: tuple[int, int] | None) -> tuple[list[list[float]], None]:
    rows = []
    for number, line in enumerate(read_lines(url), 1):
        try:
            if numbers := list(map(float, line.split())):
                visibilities = set(numbers[_BOX_LINE + 2 :: POINT_COLUMNS])
                may_be_pose = len(numbers) > _BOX_LINE and visibilities <= {0, 1, _VISIBLE}
                rows.append([number, len(numbers), may_be_pose, *_row(numbers, keypoints)])
        except DataError as error:
            raise DataError(f"line {number}: {error}") from None
        except ValueError:
            raise DataError(f"line {number}: expected numbers with spaces between them, found {quote(line)}") from None
    return rows, None


def _points(heads: Array, tails: Array, settings: _Settings, layout: AnnotatedSet) -> dict[str, Array]:
    """What the lines have beyond a box. Polygons differ in length, and poses and oriented boxes do not."""
    if settings.keypoints:
        points = tails.reshape(len(heads), *settings.keypoints)
        if points.shape[-1] < POINT_COLUMNS:  # They are marked unless they are negative or 0, 0.
            is_marked = (points >= 0).all(axis=-1) & points.any(axis=-1)
            points = np.concatenate([points, np.where(is_marked, _VISIBLE, 0)[..., None]], axis=-1)
        return {KEYPOINTS: points}
    *others, length = np.unique(heads[:, 1]).astype(int).tolist() or [_BOX_LINE]
    if length == _BOX_LINE:
        return {}
    corners = tails.reshape(-1, 4, 2)
    is_oriented = length == _ORIENTED_LINE and not others
    are_rectangles = is_oriented and np.allclose(corners[:, ::2].sum(axis=1), corners[:, 1::2].sum(axis=1), atol=0.01)
    has_visibilities = (length - _BOX_LINE) % POINT_COLUMNS == 0 and heads[:, 2].all()
    # Ultralytics' own settings would say that lines are poses.
    if not others and not are_rectangles and (has_visibilities or not settings.file.lower().endswith(YAML)):
        width = POINT_COLUMNS if has_visibilities else 2
        raise DataError(
            f"Each line of the labels in {layout.shown('')} has {length} numbers, where a box has 5. For keypoints, "
            f"write a data.yaml with `names` and `kpt_shape: {[(length - _BOX_LINE) // width, width]}`."
            + ("" if has_visibilities else " For polygons, write one that has only `names`.")
        )
    job = layout.context
    if is_oriented and (PREFIX + CORNERS in job.declared or job.is_partial or not job.declared):
        job.decisions.take(f"The boxes are oriented: {PREFIX}{CORNERS} has their corners, and {PREFIX}{BOX} the hull.")
        return {CORNERS: corners}
    layout.left_out.append(LeftOut("the polygons", "only the box around each is stored"))
    return {}


def _labels(ids: Array, names: dict[int, str], entries: Sequence[Entry], counts: Array, places: Array) -> Array:
    """The place of each id among the classes. An entry with an unknown one is bad."""
    known = np.array(list(names), np.float64)
    offsets = offsets_of(counts)
    is_known = np.isin(ids, known)
    for row in np.flatnonzero(~is_known).tolist():
        entry = entries[int(np.searchsorted(offsets, row, side="right")) - 1]
        entry.blame(f"line {places[row]}: class {ids[row]:g} is not among the {counted(len(names), 'class')}")
    return np.where(is_known, np.searchsorted(known, ids), 0).astype(np.int64)


def _find_nearest(place: str, beside: str, names: Sequence[str]) -> str | None:
    """The one of `names` that a path in the settings means. Such paths often start on another machine."""
    for ending in endings(place):
        matches = [name for name in names if f"/{name}".endswith(f"/{ending}")]
        if matches:
            return min(matches, key=lambda name: (not name.startswith(beside), len(name)))
    return None


def _images_at(layout: AnnotatedSet, place: str, beside: str, split: str) -> list[Entry]:
    """Those of a list or a folder. A folder's last name alone must not decide: test/images is not train/images."""
    if place.lower().endswith(_LISTS):
        name = _find_nearest(place, beside, layout.others)
        return read_image_list(layout, name, split) if name else []
    top = os.path.basename(layout.images.root)
    folders = {os.path.dirname(f"{top}/{image}") for image in layout.images.images}
    folders |= {folder.rsplit("/", up)[0] for folder in folders for up in range(folder.count("/") + 1)}
    own = split_words("/".join(place.replace("\\", "/").split("/")[-2:]))
    eligible = sorted(folder for folder in folders if own <= split_words(folder))
    folder = _find_nearest(place, f"{top}/{beside}", eligible) if endings(place) else top
    return [Entry("", name, name, split) for name in layout.images.images if f"{top}/{name}".startswith(f"{folder}/")]


def _list_members(
    layout: AnnotatedSet, settings: _Settings, splits: dict[str, list[str]], labelled: set[str]
) -> list[Entry]:
    """The images of each split. There are none if the settings do not fit the folders."""
    members, lost, decisions = [], [], layout.context.decisions
    for split, places in splits.items():
        if split != "train" and places == splits.get("train"):
            decisions.take(f"The settings name the images of train for {split} too, so there is no such split.")
            continue
        for place in places:
            found = _images_at(layout, place, os.path.dirname(settings.file), split)
            members += found
            lost += [] if found else [f"{place!r} for {split}"]
    if lost:
        text = f"Found no images where {layout.shown(settings.file)} has {listing(lost)}."
        if labelled <= {member.image for member in members}:
            decisions.take(text)
        elif _has_lists(splits):
            raise DataError(f"{text} Correct that path, or take it out.")
        else:
            decisions.take(f"{text} So the names of the folders give the splits.")
            return []
    return members


def _has_lists(splits: dict[str, list[str]]) -> bool:
    return any(place.lower().endswith(_LISTS) for places in splits.values() for place in places)


def _without_splits(folder: str) -> str:
    return "/".join(found.rest if (found := split_in(name)) else name for name in folder.split("/"))


def read(layout: AnnotatedSet) -> Annotations:
    settings = _read_settings(layout)
    names = [name for name in layout.annotation_files() if not holds_names(name)]
    if not names:
        raise DataError(f"{layout.shown('')} has no labels: no text file is named like an image, or has YOLO's lines.")
    parsed = parse_files(layout, names, functools.partial(_parse, keypoints=settings.keypoints))
    in_heads = offsets_of(parsed.lengths)[:-1, None] + np.arange(_HEAD)
    heads = parsed.numbers[in_heads]
    points = _points(heads, np.delete(parsed.numbers, in_heads), settings, layout)
    places, ids, boxes = heads[:, 0].astype(np.int64), heads[:, 3], heads[:, 4:]
    if CORNERS in points:  # A corner of a turned box may well be off the image.
        boxes = np.where(np.abs(boxes - 0.5) <= 1, boxes.clip(0, 1), boxes)

    images = layout.namesakes(names)
    entries = [
        Entry(name, "", cause=cause).settle(images[name]) for name, cause in zip(names, parsed.causes, strict=True)
    ]
    classes = settings.names
    if not classes:
        layout.context.decisions.take("No data.yaml, obj.names or classes.txt names the classes, so their ids do.")
        classes = {number: str(number) for number in range(int(ids[ids < _MOST_UNNAMED_CLASSES].max(initial=-1)) + 1)}
    counts = np.array(parsed.counts, np.int64)
    objects = {BOX: boxes, LABEL: _labels(ids, classes, entries, counts, places), **points}
    swaps = {KEYPOINTS: settings.swap, CORNERS: _CORNER_SWAP}
    annotations = Annotations(entries, counts, objects, places, "line", list(classes.values()), swaps=swaps)

    splits = dict(settings.splits)
    for name in [] if splits else sorted(set(layout.others) - set(names)):  # Then lists such as train.txt do.
        found = split_in(os.path.basename(name)) if name.lower().endswith(_LISTS) else None
        if found and any(member.image for member in read_image_list(layout, name, found.split)):
            splits.setdefault(found.split, []).append(name)
    if members := _list_members(layout, settings, splits, {entry.image for entry in entries if entry.image}):
        return apply_listed_splits(annotations, members, layout, keeps_orphans=not _has_lists(splits))
    annotations = annotations.with_empty(find_neighbours(entries, layout, _without_splits))
    split_by_names(annotations.entries, layout, by_files=False)
    return annotations
