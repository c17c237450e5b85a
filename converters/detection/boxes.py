"""Hold the annotations against their images' headers: boxes become corners in pixels of the image as it is shown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardwright import storage
from shardwright.blocks.coordinates import any_corner, is_far_outside, is_inverted, is_outside, row_text
from shardwright.converters.detection.annotated_set import YOLO, AnnotatedSet
from shardwright.converters.detection.annotations import BOX, CORNERS, EXAMPLES, KEYPOINTS, Annotations, Entry
from shardwright.converters.image_features import HEIGHT, ORIENTATION, WIDTH
from shardwright.errors import DataError, Placeholder, counted, listing, option
from shardwright.images.header import UPRIGHT, turned_size
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array

BOX_FORMATS = {
    "xyxy": "xmin, ymin, xmax and ymax",
    "xywh": "xmin, ymin, width and height",
    "center_xywh": "the centre's x and y, width and height",
}
_MOST_SHARE = 1.1  # A box may reach a little over the edge.
_FEWEST_FOR_A_PATTERN = 3
# The EXIF orientations that mirror the stored x, those that mirror y, and those that then exchange the two.
_MIRRORS_X, _MIRRORS_Y, _TRANSPOSES = (2, 3, 7, 8), (3, 4, 6, 7), (5, 6, 7, 8)


def convert_to_pixels(
    annotations: Annotations, headers: Array, layout: AnnotatedSet, drawn_on: str | None
) -> Annotations:
    """With float32 coordinates. The entries whose size or boxes do not fit their image are blamed."""
    owners, objects = annotations.owners(), dict(annotations.objects)
    turns = _orientations(annotations, headers, layout, drawn_on)[owners]
    sizes = headers[:, [WIDTH, HEIGHT]].astype(np.float32)[owners]
    drawn_sizes = np.where(np.isin(turns, _TRANSPOSES)[:, None], sizes[:, ::-1], sizes)
    is_good = np.array([not entry.cause for entry in annotations.entries], bool)[owners]
    are_shares = layout.format is YOLO
    if not are_shares and is_good.any() and 0 < objects[BOX][is_good].max() <= _MOST_SHARE < sizes[is_good].min() / 2:
        layout.context.decisions.take("No box reaches beyond 1, so coordinates are shares of the image's sides.")
        are_shares = True
    with np.errstate(over="ignore", invalid="ignore"):  # What is not finite makes a bad record.
        scales = drawn_sizes if are_shares else np.ones(2, np.float32)
        readings = {name: _corners(objects[BOX], name) * np.tile(scales, 2) for name in annotations.box_formats}
        objects[BOX] = readings[_choose_format(readings, drawn_sizes, is_good, layout)].astype(np.float32)
        for name in objects.keys() & {KEYPOINTS, CORNERS}:
            objects[name][..., :2] *= scales.reshape(-1, 1, 2)
            objects[name] = objects[name].astype(np.float32, copy=False)
        _blame_misfits(replace(annotations, objects=objects), drawn_sizes)
        _turn(objects, turns, drawn_sizes)
    return replace(annotations, objects=objects, box_formats=("xyxy",))


def _orientations(annotations: Annotations, headers: Array, layout: AnnotatedSet, drawn_on: str | None) -> Array:
    """The EXIF orientation that each entry's coordinates still need. Only a stated size can prove that."""
    proofs: dict[int, str | None] = {}
    rows = headers[:, [WIDTH, HEIGHT, ORIENTATION]].tolist()
    for index, (entry, (width, height, orientation)) in enumerate(zip(annotations.entries, rows, strict=True)):
        sizes = {(width, height): "shown", turned_size(width, height, orientation): "stored"}
        if entry.size and entry.size not in sizes:
            entry.blame(f"it is stated to be {entry.size[0]:g}x{entry.size[1]:g}, and is {width}x{height}")
        elif orientation != UPRIGHT and annotations.counts[index] and not entry.cause:
            proofs[index] = sizes[entry.size] if entry.size and len(sizes) > 1 else None
    if proofs and drawn_on is None:
        examples = listing([annotations.entries[index].image for index in proofs], EXAMPLES)
        text = f"EXIF turns {counted(len(proofs), 'annotated image')} ({examples})."
        shown = Answer("the boxes were drawn on the turned images", {"drawn_on": "shown"})
        stored = Answer("they were drawn on the pixels as they are stored", {"drawn_on": "stored"})
        decisions, proven = layout.context.decisions, set(proofs.values())
        if layout.format is YOLO:
            decisions.take(f"{text} YOLO's boxes are for the turned ones.", shown.options, other=stored)
        elif None in proven and proven != {None, "shown"}:
            decisions.ask(text, shown, stored)
        elif "stored" in proven:
            decisions.take(f"{text} Where the stated size is the unturned one, the boxes were turned too.", other=shown)
    unturned = [index for index, proof in proofs.items() if (drawn_on or proof) == "stored"]
    needed = np.full(len(headers), UPRIGHT)
    needed[unturned] = headers[unturned, ORIENTATION]
    return needed


def _corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "xyxy":
        return boxes
    return np.hstack([first, first + second] if box_format == "xywh" else [first - second / 2, first + second / 2])


def _choose_format(readings: dict[str, Array], sizes: Array, is_good: Array, layout: AnnotatedSet) -> str:
    if len(readings) == 1:
        return next(iter(readings))
    misfits = {
        name: np.count_nonzero((is_inverted(boxes) | any_corner(is_far_outside, boxes, sizes)) & is_good)
        for name, boxes in readings.items()
    }
    fitting = [name for name, count in misfits.items() if count <= 2 * min(misfits.values())]
    if len(fitting) == 1:
        text = f"The boxes are {BOX_FORMATS[fitting[0]]}: read otherwise, they do not fit their images."
        layout.context.decisions.take(text, {"box_format": fitting[0]})
    elif is_good.any():
        layout.context.decisions.ask(
            "The names of the columns do not tell what the four numbers of a box are.",
            *(Answer(f"they are {BOX_FORMATS[name]}", {"box_format": name}) for name in fitting),
        )
    return fitting[0]


def _turn(objects: dict[str, Array], orientations: Array, sizes: Array) -> None:
    """Move the objects that were drawn on stored pixels of `sizes` to where an EXIF orientation shows them."""
    rows = np.flatnonzero(orientations != UPRIGHT)
    own = orientations[rows, None, None]
    is_mirrored = np.concatenate([np.isin(own, _MIRRORS_X), np.isin(own, _MIRRORS_Y)], axis=-1)

    def turned(points: Array) -> Array:
        points = np.where(is_mirrored, sizes[rows, None] - points, points)
        return np.where(np.isin(own, _TRANSPOSES), points[..., ::-1], points)

    objects[BOX][rows] = np.sort(turned(objects[BOX][rows].reshape(-1, 2, 2)), axis=1).reshape(-1, 4)
    for name in objects.keys() & {KEYPOINTS, CORNERS}:
        points = objects[name][rows]
        is_marked = points.any(axis=-1, keepdims=True) | (name == CORNERS)
        objects[name][rows, :, :2] = np.where(is_marked, turned(points[..., :2]), 0)


def _blame_misfits(annotations: Annotations, sizes: Array) -> None:
    owners, boxes = annotations.owners(), annotations.objects[BOX]
    faults = {
        "{box} is not finite": ~np.isfinite(boxes).all(axis=1),
        "{box} is inverted": is_inverted(boxes),
        "{box} is far outside {image}": any_corner(is_far_outside, boxes, sizes),
    }
    if KEYPOINTS in annotations.objects:
        faults["a keypoint is not finite"] = ~np.isfinite(annotations.objects[KEYPOINTS]).all(axis=(1, 2))
    for fault, is_wrong in faults.items():
        rows = np.flatnonzero(is_wrong)
        for row in rows[np.unique(owners[rows], return_index=True)[1]].tolist():
            image = f"the {sizes[row, 0]:g}x{sizes[row, 1]:g} image"
            box = f"the box from {row_text(boxes[row, :2])} to {row_text(boxes[row, 2:])}"
            cause = fault.format(box=box, image=image)
            annotations.entries[owners[row]].blame(f"{annotations.place} {annotations.places[row]:,}: {cause}")


def describe_oddities(annotations: Annotations, headers: Array) -> list[str]:
    """Notes on the boxes that are sloppy, and are kept as they are."""
    entries, owners, boxes = annotations.entries, annotations.owners(), annotations.objects[BOX]
    is_good = np.array([not entry.cause for entry in entries], bool)[owners]
    odd = {
        "is a little over the edge": any_corner(is_outside, boxes, headers[:, [WIDTH, HEIGHT]][owners]),
        "has no area": (boxes[:, :2] == boxes[:, 2:]).any(axis=1),
    }
    return [
        f"Kept {counted(len(rows), 'object')} whose box {what}, as in {entries[owners[rows[0]]].image}."
        for what, is_odd in odd.items()
        if len(rows := np.flatnonzero(is_odd & is_good))
    ]


def origin_of(entry: Entry, layout: AnnotatedSet) -> str:
    image = layout.images.shown(entry.image) if entry.image else entry.name
    return ", ".join(filter(None, [entry.file and layout.shown(entry.file), image]))


def admit(entries: Sequence[Entry], layout: AnnotatedSet) -> None:
    """Where most records are bad, the cause is the layout or the format, and setting them aside is no cure."""
    bad, job = [entry for entry in entries if entry.cause], layout.context
    if not bad:
        return
    lines = [f"{origin_of(entry, layout)}: {entry.cause}" for entry in bad]
    is_pattern = len(bad) >= _FEWEST_FOR_A_PATTERN and 2 * len(bad) > sum(bool(entry.file) for entry in entries)
    lacks_images = 2 * sum(not entry.image for entry in bad) > len(bad)
    if not lacks_images:  # An answer may make them good.
        job.decisions.require_answers()
    if len(bad) == len(entries) or (is_pattern and len(bad) > job.budget(len(entries))):
        advice = layout.format.convention or f"If the boxes are laid out otherwise, pass {option('box_format')}."
        if lacks_images:
            advice = (
                f"The images were looked for under {storage.shown(layout.images.root)}. "
                f"Name their folder with {option('images', Placeholder('DIR'))}."
            )
        title = f"Of {counted(len(entries), 'record')}, {len(bad):,} cannot be stored:"
        raise DataError("\n".join([title, *(f"{line.rstrip('.')}." for line in lines[:EXAMPLES]), advice]))
    job.admit(lines, len(entries))
