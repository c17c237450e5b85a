"""Images with boxes: COCO, Pascal VOC and YOLO.

`search` finds the files and their format. That format's module reads them into `Annotations`, with `matching` for the
images and `splits` for the splits. `checking` then holds them against the images' headers.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Column
from shardwright.converters.detection import checking, coco, search, splits, voc, yolo
from shardwright.converters.detection.annotations import BOX, KEYPOINTS, LABEL, PREFIX, Annotations, Remarks
from shardwright.converters.detection.part import DetectionPart
from shardwright.converters.detection.search import Layout
from shardwright.converters.images.names import as_key
from shardwright.converters.images.records import KEY, FileRecords, Listing, read_headers
from shardwright.converters.imaging import ImageOptions, Size, image_feature
from shardwright.converters.source import Context, Rows, Source, Survey, digest
from shardwright.errors import DataError, UsageError, option
from shardwright.format.feature import Feature
from shardwright.storage.paths import Path

IMAGE, IMAGE_ID = "image", "image_id"
_KINDS = {BOX: "boxes", KEYPOINTS: "points"}
_OWN_IDS = ("id", "category_id")


class Detection(Source):
    """Records of `image`, `key`, `objects/box` (xmin, ymin, xmax, ymax in pixels) and `objects/label`.

    What else the format has for each object, such as `crowd`, `difficult` or `keypoints`, is under `objects/` too.

    Args:
        path: A set in the format of COCO, Pascal VOC or YOLO: its folder, or some of its annotations by a file or glob.
        images: The folder of the images, if they are not in the set's.
        first_pixel: For Pascal VOC, whether pixels count from 0 or from 1, where the files leave that in doubt.
        channels, resize, encoding: How images are stored. Boxes and keypoints follow a resize.
    """

    kind = "detection"
    shuffles_by_default = True

    def __init__(
        self,
        path: Path,
        *,
        images: Path | None = None,
        first_pixel: int | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if first_pixel not in (None, 0, 1):
            raise UsageError(f"{option('first_pixel')} is 0 or 1, not {first_pixel!r}.")
        self._path = storage.locate(path)
        self._images = None if images is None else storage.locate(images)
        self._first_pixel = first_pixel
        self._options = ImageOptions.parse(channels, resize, encoding)

    def arguments(self) -> dict[str, Any]:
        own = {"path": self._path, "images": self._images, "first_pixel": self._first_pixel}
        return own | self._options.arguments()

    def _annotations(self, layout: Layout, context: Context, remarks: Remarks) -> Annotations:
        if layout.format == search.VOC:
            return voc.read(layout, self._first_pixel, context, remarks)
        if self._first_pixel is not None:
            raise UsageError(f"{option('first_pixel')} applies to Pascal VOC, and this is {layout.format}.")
        if layout.format == search.COCO:
            return coco.read(layout, remarks)
        return yolo.read(layout, context, remarks)

    def survey(self, context: Context) -> Survey:
        layout = search.layout_of(self._path, self._images)
        remarks = Remarks(left_out=layout.images.left_out())
        annotations = splits.without_repeats(self._annotations(layout, context, remarks), context, remarks)
        entries = annotations.entries
        if not entries:
            raise DataError(f"The annotations of {storage.shown(self._path)} name no images.")
        files = Listing(layout.images.root, [entry.image for entry in entries])
        causes: dict[int, str] = {}
        (headers,), image_stamp = read_headers([files], causes, context)
        for position, cause in causes.items():
            entries[position].blame(cause)
        annotations = checking.in_pixels(annotations, headers)
        checking.check_sizes(annotations, headers, remarks)
        checking.check_objects(annotations, headers, remarks)
        checking.remark_on_unnamed(entries, layout, remarks)
        checking.admit(entries, layout, context)

        causes = {position: entry.cause for position, entry in enumerate(entries) if entry.cause}
        keys = [as_key(entry.image) for entry in entries]
        records = FileRecords({IMAGE: files}, keys, causes)
        image, recipe, size = image_feature(IMAGE, np.delete(headers, list(causes), 0), self._options, context)
        features, columns = _object_features(annotations, context), _columns(annotations)
        if IMAGE_ID in columns:
            features[IMAGE_ID] = Feature(columns[IMAGE_ID].dtype or "", provenance=True)
        own_splits = splits.for_survey(entries, context)

        def part(rows: Rows) -> DetectionPart:
            positions = rows.positions()
            origins = [checking.origin_of(entries[position], layout) for position in positions.tolist()]
            return DetectionPart(records.part(rows), {n: own.take(positions) for n, own in columns.items()}, origins)

        def stamp() -> str:
            ids = [entry.id for entry in entries]
            described = [image_stamp, annotations.classes, ids, causes, own_splits and own_splits[0]]
            arrays = [annotations.counts, *annotations.objects.values(), *(own_splits[1:] if own_splits else ())]
            return digest(
                [*described, *(hashlib.blake2b(np.ravel(own).view(np.uint8).data).hexdigest() for own in arrays)]
            )

        return Survey(
            {IMAGE: image, **features, KEY: Feature("text", provenance=True)},
            len(entries),
            size + sum(map(len, keys)) + sum(values.nbytes for values in annotations.objects.values()),
            part,
            stamp,
            remarks.notes,
            {IMAGE: recipe},
            own_splits,
            record=f"an image of {storage.shown(self._path)}, read as {layout.format}",
            warnings=remarks.warnings,
            left_out=remarks.left_out,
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
        )
        for name, values in annotations.objects.items()
    }


def _columns(annotations: Annotations) -> Mapping[str, Column]:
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
