"""Images with boxes: COCO, Pascal VOC, YOLO and tables.

`annotated_set` finds the files, their format and their images. That format's module reads them into `annotations`,
and `boxes` then holds those against the images' headers.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Block, Column
from shardwright.converters.detection import box_tables, boxes, coco, voc, yolo
from shardwright.converters.detection.annotated_set import COCO, TABLE, VOC, AnnotatedSet, find_set, group_by_folder
from shardwright.converters.detection.annotations import (
    BOX,
    CORNERS,
    EXAMPLES,
    KEYPOINTS,
    LABEL,
    PREFIX,
    Annotations,
    drop_repeats,
    settle_unannotated,
    splits_of,
)
from shardwright.converters.image_features import choose_image_feature
from shardwright.converters.images.discovery import as_key
from shardwright.converters.images.file_records import KEY, FileColumn, FilePart, FileRecords, read_headers
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    flag,
    positional,
)
from shardwright.converters.source import Context, LeftOut, Rows, Source, Survey, digest
from shardwright.converters.splits import assign_splits
from shardwright.errors import DataError, UsageError, counted, listing, option
from shardwright.schema.feature import Feature

IMAGE, IMAGE_ID = "image", "image_id"
_KINDS = {BOX: "boxes", KEYPOINTS: "points", CORNERS: "points"}
_OWN_IDS = ("id", "category_id")


@dataclass(eq=False, repr=False)
class Detection(ImageOptions, Source):
    """Images with boxes: COCO, Pascal VOC, YOLO or a CSV.

    A record has `image`, `key`, `objects/box` (xmin, ymin, xmax, ymax in pixels) and `objects/label`. What else the
    format has for each object, such as `crowd` or `keypoints`, is under `objects/` too. Coordinates follow a resize.

    Class ids count from 0 without gaps. COCO also gives `objects/crowd`, and its own ids as `image_id`, `objects/id`
    and `objects/category_id`. Pascal VOC gives `objects/difficult`, `objects/truncated` and perhaps `objects/occluded`.
    YOLO's oriented boxes are `objects/corners`, with their upright hull as the box. Keypoints are x, y and a
    visibility; for COCO's, give their files as `path`.

    A table has a row for each box, with columns such as filename, class, xmin, ymin, xmax and ymax. A box may also be
    x1, y1, x2, y2; x, y, w, h; x_center, y_center, width, height; or one column bbox, in pixels or in shares of the
    image.

    An image is a bad record if its stated size is wrong, or if a box is inverted, not finite, or over an edge by more
    than both 2 pixels and 5% of that side. Stored coordinates are those of the image as its EXIF orientation turns it.

    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("pets").mkdir()
    >>> Image.new("RGB", (40, 30)).save("pets/1.png")
    >>> _ = Path("pets/boxes.csv").write_text("filename,class,xmin,ymin,xmax,ymax\\n1.png,cat,2,3,20,25\\n")
    >>> _ = sw.convert(sw.Detection("pets"), "out")
    >>> sw.open("out")[0]["objects/box"].tolist()
    [[2.0, 3.0, 20.0, 25.0]]
    """

    kind = "detection"
    shuffles_by_default = True

    path: Parsed = positional("The set's folder, or some of its annotations by a file or a glob.", "PATH")
    images: Parsed = flag("The folder of the images, if they are not in the set's.", "DIR", parse=storage.locate)
    unannotated: str | None = flag("Such images show no objects, or are left out.", choices=("empty", "skip"))
    first_pixel: int | None = flag("Pascal VOC: what the pixels count from.", number=True, choices=(0, 1))
    box_format: str | None = flag(
        "A table: what the four numbers of a box are.", choices=("xyxy", "xywh", "center_xywh")
    )
    drawn_on: str | None = flag("Boxes are for images as EXIF turns them, or unturned.", choices=("shown", "stored"))

    def _read_annotations(self, layout: AnnotatedSet) -> Annotations:
        for keyword, its_format in (("first_pixel", VOC), ("box_format", TABLE)):
            if getattr(self, keyword) is not None and layout.format is not its_format:
                raise UsageError(f"{option(keyword)} applies to {its_format.name}, and this is {layout.format.name}.")
        if layout.format is VOC:
            return voc.read(layout, self.first_pixel)
        if layout.format is TABLE:
            return box_tables.read(layout, self.box_format)
        return coco.read(layout) if layout.format is COCO else yolo.read(layout)

    def survey(self, context: Context) -> Survey:
        layout = find_set(self.path, self.images, context)
        annotations = drop_repeats(self._read_annotations(layout), layout)
        annotations = settle_unannotated(annotations, layout, self.unannotated)
        entries = annotations.entries
        if not entries:
            raise DataError(f"The annotations of {storage.shown(self.path)} name no images.")
        files = FileColumn(layout.images.root, [entry.image for entry in entries])
        causes: dict[int, str] = {}
        (headers,), image_stamp = read_headers([files], causes, context)
        for position, cause in causes.items():
            entries[position].blame(cause)
        annotations = boxes.convert_to_pixels(annotations, headers, layout, self.drawn_on)
        boxes.admit(entries, layout)

        causes = {position: entry.cause for position, entry in enumerate(entries) if entry.cause}
        keys = [as_key(entry.image) for entry in entries]
        records = FileRecords({IMAGE: files}, keys, causes)
        image, recipe, size = choose_image_feature(
            IMAGE, np.delete(headers, list(causes), 0), ImageOptions.of(self), context
        )
        features, columns = _object_features(annotations, context), _build_columns(annotations)
        if IMAGE_ID in columns:
            features[IMAGE_ID] = Feature(columns[IMAGE_ID].dtype or "", provenance=True)
        own_splits = assign_splits(splits) if (splits := splits_of(entries)) else None

        def part(rows: Rows) -> "_DetectionPart":
            positions = rows.positions()
            origins = [boxes.origin_of(entries[position], layout) for position in positions.tolist()]
            return _DetectionPart(records.part(rows), {n: own.take(positions) for n, own in columns.items()}, origins)

        def stamp() -> str:
            ids = [entry.id for entry in entries]
            described = [image_stamp, annotations.classes, ids, causes, own_splits and own_splits[0]]
            arrays = [annotations.counts, *annotations.objects.values(), *(own_splits[1:] if own_splits else ())]
            hashes = [hashlib.blake2b(np.ravel(own).view(np.uint8).data).hexdigest() for own in arrays]
            return digest([*described, *hashes])

        return Survey(
            features={IMAGE: image, **features, KEY: Feature("text", provenance=True)},
            count=len(entries),
            size=size + sum(map(len, keys)) + sum(values.nbytes for values in annotations.objects.values()),
            part=part,
            stamp=stamp,
            notes=boxes.describe_oddities(annotations, headers),
            recipes={IMAGE: recipe},
            splits=own_splits,
            record=f"an image of {storage.shown(self.path)}, read as {layout.format.name}",
            left_out=[*dict.fromkeys(layout.left_out), *_unused_images(files.names, layout)],
        )


@dataclass(frozen=True)
class _DetectionPart:
    """The blocks of image files, with their objects. `columns` and `origins` have a row for each of the files' rows."""

    files: FilePart
    columns: Mapping[str, Column]
    origins: Sequence[str]

    def origin(self, position: int) -> str:
        return self.origins[int(np.searchsorted(self.files.rows.positions(), position))]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.files.rows.positions()
        wanted = {name: column for name, column in self.columns.items() if only is None or name in only}
        for block in self.files.blocks(only):
            rows = np.searchsorted(positions, block.positions)
            yield replace(block, columns=block.columns | {name: column.take(rows) for name, column in wanted.items()})


def _unused_images(used: Sequence[str], layout: AnnotatedSet) -> Iterator[LeftOut]:
    taken = set(used)
    for folder, own in group_by_folder(image for image in layout.images.images if image not in taken).items():
        names = listing([image.rpartition("/")[2] for image in own], EXAMPLES)
        yield LeftOut(
            f"{counted(len(own), 'image')} in {layout.images.shown(folder)} ({names})", "in no annotation or split"
        )


def _object_features(annotations: Annotations, context: Context) -> dict[str, Feature]:
    declared = context.declared.get(PREFIX + LABEL)
    classes = annotations.classes or (declared.classes if declared else None)
    if not classes:
        raise DataError("The annotations have no objects, and name no classes.")
    if len(classes) > limits.CLASSES:
        raise DataError(f"The annotations have {len(classes):,} classes, and the limit is {limits.CLASSES:,}.")
    return {
        PREFIX + name: Feature(
            values.dtype.name,
            (None, *values.shape[1:]),
            kind=_KINDS.get(name, "array"),
            classes=tuple(classes) if name == LABEL else None,
            provenance=name in _OWN_IDS,
            swap=annotations.swaps.get(name),
        )
        for name, values in annotations.objects.items()
    }


def _build_columns(annotations: Annotations) -> Mapping[str, Column]:
    """All features but the image and the key, for all entries."""
    columns = {}
    for name, values in annotations.objects.items():
        shapes = np.empty((len(annotations.counts), values.ndim), np.int64)
        shapes[:, 0], shapes[:, 1:] = annotations.counts, values.shape[1:]
        columns[PREFIX + name] = Column(values.ravel(), shapes)
    ids = [entry.id for entry in annotations.entries]
    if all(isinstance(own, int) for own in ids):
        columns[IMAGE_ID] = Column.dense(np.array(ids, np.int64))
    elif None not in ids:
        columns[IMAGE_ID] = Column.strings(list(map(str, ids)), "text")
    return columns
