"""Hold the annotations against their images: bad records, and remarks on what is merely odd."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardwright import storage
from shardwright.blocks.coordinates import any_corner, is_far_outside, is_inverted, is_outside, row_text
from shardwright.converters.detection.annotations import BOX, KEYPOINTS, Annotations, Entry, Remarks
from shardwright.converters.detection.search import COCO, VOC, YOLO, Layout
from shardwright.converters.imaging import HEIGHT, ORIENTATION, WIDTH
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, Placeholder, counted, listing, option
from shardwright.format.dtypes import Array
from shardwright.images.orientation import UPRIGHT, turned_size

_EXAMPLES = 3
_FEWEST_FOR_A_PATTERN = 3
_CONVENTIONS = {
    COCO: "A COCO box is x, y, width and height, in pixels.",
    VOC: "A Pascal VOC box is xmin, ymin, xmax and ymax, in pixels.",
    YOLO: "A YOLO line is a class id, and a box's centre, width and height as shares of the image's sides.",
}


def in_pixels(annotations: Annotations, headers: Array) -> Annotations:
    """With float32 coordinates in pixels."""
    objects = dict(annotations.objects)
    with np.errstate(over="ignore", invalid="ignore"):  # What is not finite makes a bad record.
        if annotations.is_relative:
            sizes = np.repeat(headers[:, [WIDTH, HEIGHT]], annotations.counts, axis=0)
            objects[BOX] = objects[BOX] * np.tile(sizes, 2)
            if KEYPOINTS in objects:
                objects[KEYPOINTS] = objects[KEYPOINTS] * np.column_stack([sizes, np.ones(len(sizes))])[:, None]
        for name in objects.keys() & {BOX, KEYPOINTS}:
            objects[name] = objects[name].astype(np.float32, copy=False)
    return replace(annotations, objects=objects, is_relative=False)


def check_sizes(annotations: Annotations, headers: Array, remarks: Remarks) -> None:
    """Annotations are for the image as it is shown. Only a stated size can prove that, where EXIF turns it."""
    unproven = []
    rows = headers[:, [WIDTH, HEIGHT, ORIENTATION]].tolist()
    for entry, count, (width, height, orientation) in zip(annotations.entries, annotations.counts, rows, strict=True):
        if entry.cause:
            continue
        as_stored = turned_size(width, height, orientation)
        if entry.size not in (None, (width, height)):
            cause = f"it is stated to be {entry.size[0]:g}x{entry.size[1]:g}, and is {width}x{height}"
            if entry.size == as_stored:
                cause += " once its EXIF orientation is applied. Remove the tag if the boxes are for it unturned"
            entry.blame(cause)
        elif count and orientation != UPRIGHT and (entry.size is None or as_stored == (width, height)):
            unproven.append(entry.image)
    if unproven:
        remarks.warnings.append(
            f"EXIF turns {counted(len(unproven), 'annotated image')} ({listing(unproven, _EXAMPLES)}), and the boxes "
            "were taken to be for the turned image. If they were drawn on the unturned one, remove the orientation tag."
        )


def check_objects(annotations: Annotations, headers: Array, remarks: Remarks) -> None:
    entries, owners, boxes = annotations.entries, annotations.owners(), annotations.objects[BOX]
    sizes = headers[:, [WIDTH, HEIGHT]].astype(np.float32)[owners]

    def blame(wrong: Array | np.bool_, fault: str) -> None:
        rows = np.flatnonzero(wrong)
        for row in rows[np.unique(owners[rows], return_index=True)[1]].tolist():
            image = f"the {sizes[row, 0]:g}x{sizes[row, 1]:g} image"
            box = f"the box from {row_text(boxes[row, :2])} to {row_text(boxes[row, 2:])}"
            cause = fault.format(box=box, image=image)
            entries[owners[row]].blame(f"{annotations.place} {annotations.places[row]:,}: {cause}")

    points = annotations.objects.get(KEYPOINTS)
    blame(~np.isfinite(boxes).all(axis=1), "{box} is not finite")
    blame(is_inverted(boxes), "{box} is inverted")
    blame(any_corner(is_far_outside, boxes, sizes), "{box} is far outside {image}")
    if points is not None:
        blame(~np.isfinite(points).all(axis=(1, 2)), "a keypoint is not finite")
    is_good = np.array([not entry.cause for entry in entries], bool)[owners]

    def note(odd: Array | np.bool_, what: str) -> None:
        rows = np.flatnonzero(odd & is_good)
        if len(rows):
            example = entries[owners[rows[0]]].image
            remarks.notes.append(f"Kept {counted(len(rows), 'object')} {what}, as in {example}.")

    note(any_corner(is_outside, boxes, sizes), "whose box is a little over the edge")
    note((boxes[:, :2] == boxes[:, 2:]).any(axis=1), "whose box has no area")
    if points is not None:
        is_astray = is_outside(points[..., :2], sizes[:, None]) & (points[..., 2] > 0)
        note(is_astray.any(axis=1), "with a keypoint outside the image")
    if is_good.any() and boxes[is_good].max() <= 1 < sizes[is_good].min():
        remarks.warnings.append(
            "No box reaches beyond the first pixel. If the annotations give shares of the image's sides, multiply them "
            "by its width and height."
        )


def origin_of(entry: Entry, layout: Layout) -> str:
    image = layout.images.shown(entry.image) if entry.image else entry.name
    return ", ".join(filter(None, [entry.origin, image]))


def admit(entries: Sequence[Entry], layout: Layout, job: Context) -> None:
    """Where most records are bad, the cause is the layout or the format, and setting them aside is no cure."""
    bad = [entry for entry in entries if entry.cause]
    lines = [f"{origin_of(entry, layout)}: {entry.cause}" for entry in bad]
    is_pattern = len(bad) >= _FEWEST_FOR_A_PATTERN and 2 * len(bad) > len(entries)
    if bad and (len(bad) == len(entries) or (is_pattern and len(bad) > job.budget(len(entries)))):
        advice = _CONVENTIONS[layout.format]
        if 2 * sum(not entry.image for entry in bad) > len(bad):
            advice = (
                f"The images were looked for under {storage.shown(layout.images.root)}. "
                f"Name their folder with {option('images', Placeholder('DIR'))}."
            )
        title = f"Of {counted(len(entries), 'record')}, {len(bad):,} cannot be stored:"
        raise DataError("\n".join([title, *(f"{line.rstrip('.')}." for line in lines[:_EXAMPLES]), advice]))
    job.admit(lines, len(entries))


def remark_on_unnamed(entries: Sequence[Entry], layout: Layout, remarks: Remarks) -> None:
    """Images that no annotation names may show nothing, or may just not be annotated yet. So they are left out."""
    named = {entry.image for entry in entries if entry.image}
    used = set(map(os.path.dirname, named))
    by_folder: dict[str, list[str]] = {}
    for image in layout.images.images:
        if image not in named and image not in remarks.accounted:
            by_folder.setdefault(os.path.dirname(image), []).append(image)
    among = [image for folder, images in by_folder.items() if folder in used for image in images]
    for folder in sorted(by_folder.keys() - used):
        name = f"{counted(len(by_folder[folder]), 'image')} in {layout.images.shown(folder)}"
        remarks.left_out.append(LeftOut(name, "named by no annotation"))
    if not among:
        return
    text = f"Left out {counted(len(among), 'image')} that no annotation or split names: {listing(among, _EXAMPLES)}."
    if layout.format == VOC:
        remarks.warnings.append(f"{text} To keep one that shows no object, give it an XML file of just <annotation/>.")
    else:
        remarks.notes.append(text)
