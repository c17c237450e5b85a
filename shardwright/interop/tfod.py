"""A dataset with boxes as the TensorFlow Object Detection API reads it: shards of its Examples, and a label map.

The API wants an image file, each side of the boxes as a list of its own in shares of the image's size, and class ids
from 1.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from google.protobuf import text_encoding

from shardwright import storage
from shardwright.blocks import coordinates
from shardwright.blocks.checks import check_values
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.image_columns import prepare_column
from shardwright.converters.images.names import stem
from shardwright.converters.stored import Address
from shardwright.errors import DataError, UsageError, counted, listing, option
from shardwright.execution.runner import running
from shardwright.execution.session import report
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.kinds import BOX_COLUMNS, CHANNEL_COUNTS
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema
from shardwright.format.wire.encoder import encode
from shardwright.format.wire.framing import frame
from shardwright.images.header import JPEG
from shardwright.images.prepare import Recipe
from shardwright.interop.staging import ShardExport, shard_exports, whole_folder
from shardwright.pipelines.intact import intact_blocks

LABEL_MAP = "label_map.pbtxt"
_OUR_FILE = re.compile(r"\w+-\d{5,}-of-\d{5,}\.tfrecord|label_map\.pbtxt")
_SIDES = ("xmin", "ymin", "xmax", "ymax")
# By the last part of our names, the API's names under image/object/.
_FLAGS = {"crowd": "is_crowd", "difficult": "difficult", "truncated": "truncated"}
_KEY, _IMAGE_ID, _TILE = "key", "image_id", "tile"


@dataclass(frozen=True)
class Exported:
    """`files` has the records of each shard, by its name."""

    files: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class _Roles:
    """Which features are exported as what. `flags` has the API's name for each."""

    image: str
    boxes: str
    label: str
    points: str | None
    flags: Mapping[str, str]
    names: tuple[str, ...]

    def of_objects(self) -> list[str]:
        return [self.boxes, self.label, *self.flags, *([self.points] if self.points else [])]


def _the_one(names: list[str], usual: str, what: str) -> str:
    if usual in names or len(names) == 1:
        return usual if usual in names else names[0]
    if not names:
        raise UsageError(f"The Object Detection API needs {what}, and the dataset has none.")
    raise UsageError(
        f"The Object Detection API takes only {what}, and the dataset has {listing(names)}. "
        f"Convert it first to a dataset with just one of them, chosen by {option('features')}."
    )


def _roles(schema: Schema) -> _Roles:
    def is_picture(feature: Feature) -> bool:
        is_storable = feature.is_image and feature.dtype == "uint8" and feature.shape[2] in CHANNEL_COUNTS
        return is_storable and not feature.traits.holds_ids

    image = _the_one([name for name in schema if is_picture(schema[name])], "image", "an image of uint8")
    lists = [name for name in schema if schema[name].traits.coordinates == "box"]
    boxes = _the_one(lists, "objects/box", "a feature of kind 'boxes'")
    rank = len(schema[boxes].shape) - 1
    others = {name: feature for name, feature in schema.items() if coordinates.beside(boxes, name)}
    entries = {name: feature for name, feature in others.items() if len(feature.shape) == rank}
    labels = [name for name, feature in entries.items() if feature.traits.names_classes]
    label = _the_one(labels, "objects/label", f"a label with class names for each box of {boxes!r}")
    flags = {
        name: _FLAGS[last]
        for name, feature in entries.items()
        if (last := name.rpartition("/")[2]) in _FLAGS and feature.dtype in ("bool", *dtypes.INTEGERS)
    }
    points = [name for name, own in others.items() if own.traits.coordinates == "point" and len(own.shape) == rank + 2]
    names = [name for name in (_KEY, _IMAGE_ID) if name in schema and not schema[name].shape]
    names = [name for name in names if schema[name].dtype in ("text", *dtypes.INTEGERS) and not schema[name].optional]
    if _TILE in schema and schema[_TILE].provenance and schema[_TILE].shape == (4,):
        names.append(_TILE)
    return _Roles(image, boxes, label, next(iter(points), None), flags, tuple(names))


def label_map(classes: tuple[str, ...]) -> str:
    escaped = (text_encoding.CEscape(name.encode(), as_utf8=False) for name in classes)
    return "".join(f"item {{\n  id: {number}\n  name: '{name}'\n}}\n" for number, name in enumerate(escaped, 1))


class _Examples:
    """Makes the API's columns for a block. Raises DataError for a record that cannot be given to it."""

    def __init__(self, block: Block, schema: Mapping[str, Feature], roles: _Roles, task: ShardExport) -> None:
        self._block, self._schema, self._roles, self._task = block, schema, roles, task
        self._sizes = coordinates.image_sizes(block.columns[roles.image], schema[roles.image])
        self._counts = self._counts_of(roles.boxes)
        self.columns: dict[str, Column] = {}
        self.clipped = 0
        self._refuse(np.flatnonzero(~self._sizes.all(axis=1)), "it has no image")
        for name in roles.of_objects():
            self._refuse(np.flatnonzero(self._counts_of(name) != self._counts), f"{name!r} has no entry for each box")
        self._add_image()
        self._add_names()
        self._add_objects()
        if roles.points:
            self._add_points(roles.points)

    def _refuse(self, rows: Array, cause: str) -> None:
        if len(rows):
            raise DataError(f"{self._task.shard.path}, record {self._block.positions[rows[0]]}: {cause}.")

    def _counts_of(self, name: str) -> Array:
        column = self._block.columns[name]
        if len(self._schema[self._roles.boxes].shape) > 1:
            return coordinates.row_counts(column)
        return np.isin(np.arange(len(column)), column.rows).astype(np.int64)

    def _add_list(self, name: str, values: Array, counts: Array | None = None) -> None:
        lengths = self._counts if counts is None else counts
        self.columns[f"image/object/{name}"] = Column(values, lengths[:, None])

    def _add_image(self) -> None:
        column, feature = self._block.columns[self._roles.image], self._schema[self._roles.image]
        if not column.encoded:
            column, _, _ = prepare_column(column, replace(feature, encoding="image", stored_shape=None), Recipe())
        files = column.values.to_pylist()
        self.columns["image/encoded"] = Column.strings(files, "bytes")
        formats = ["jpeg" if data.startswith(JPEG) else "png" for data in files]
        self.columns["image/format"] = Column.strings(formats, "text")
        self.columns["image/width"] = Column.dense(self._sizes[:, 0])
        self.columns["image/height"] = Column.dense(self._sizes[:, 1])

    def _add_names(self) -> None:
        """The API's evaluation tells images apart by their source_id."""
        given = {name: self._block.columns[name].values.tolist() for name in self._roles.names}
        places = [f"{self._task.name.removesuffix('.tfrecord')}-{position}" for position in self._block.positions]
        keys = list(map(str, given.get(_KEY, places)))
        ids = list(map(str, given[_IMAGE_ID])) if _IMAGE_ID in given else list(map(stem, keys))
        if _TILE in given:
            corners = zip(ids, given[_TILE][::4], given[_TILE][1::4], strict=True)
            ids = [f"{own}-{top}-{left}" for own, top, left in corners]
        self.columns["image/filename"] = Column.strings(keys, "text")
        self.columns["image/source_id"] = Column.strings(ids, "text")

    def _add_objects(self) -> None:
        roles, columns = self._roles, self._block.columns
        owners = np.repeat(np.arange(len(self._block)), self._counts)
        boxes, sizes = columns[roles.boxes].values.reshape(-1, BOX_COLUMNS), self._sizes[owners]
        is_wrong = ~np.isfinite(boxes).all(axis=1) | coordinates.is_inverted(boxes)
        self._refuse(owners[is_wrong], "a box is inverted, or is not finite")
        for fault in check_values(columns[roles.label], self._schema[roles.label]):
            self._refuse(fault.rows, f"feature {roles.label!r}: {fault.text(0)}")
        self.clipped = int(coordinates.any_corner(coordinates.is_outside, boxes, sizes).sum())
        shares = np.clip(boxes / np.tile(sizes, 2), 0, 1).astype(np.float32)
        for side, values in zip(_SIDES, shares.T, strict=True):
            self._add_list(f"bbox/{side}", values.copy())
        labels = columns[roles.label].values.astype(np.int64)
        self._add_list("class/label", labels + 1)
        self._add_list("class/text", pa.array(self._schema[roles.label].classes, pa.large_string()).take(labels))
        for name, theirs in roles.flags.items():
            self._add_list(theirs, columns[name].values.astype(np.int64))

    def _add_points(self, name: str) -> None:
        column, width = self._block.columns[name], self._schema[name].shape[-1] or 0
        counts = np.zeros(len(column), np.int64)
        counts[column.rows] = column.sizes // width
        points = column.values.reshape(-1, width)
        shares = (points[:, :2] / np.repeat(self._sizes, counts, axis=0)).astype(np.float32)
        self._add_list("keypoint/x", shares[:, 0].copy(), counts)
        self._add_list("keypoint/y", shares[:, 1].copy(), counts)
        if width > 2:
            self._add_list("keypoint/visibility", np.ceil(points[:, 2]).astype(np.int64), counts)


def _write_file(task: ShardExport, root: str, schema: Mapping[str, Feature], roles: _Roles, folder: str) -> int:
    """Gives the number of boxes that were clipped."""
    clipped = 0
    with storage.writer(storage.join(folder, task.name)) as file:
        for _, block in intact_blocks(root, task.shard, schema):
            examples = _Examples(block, schema, roles, task)
            features = {
                name: Feature(column.dtype or "", (None,) * column.shapes.shape[1])
                for name, column in examples.columns.items()
            }
            frames = frame(encode(features, examples.columns))
            file.write(frames.data[frames.offsets[0] : frames.offsets[-1]].data)
            clipped += examples.clipped
            report(len(block))
    return clipped


def export_tfod(dataset: str, output: str, workers: int | None = None) -> Exported:
    """Write a dataset, or DATASET:SPLIT, into a new or empty folder."""
    address = Address.parse(dataset)
    manifest = Manifest.load(address.root)
    roles, tasks = _roles(manifest.schema), shard_exports(manifest, address.split, ".tfrecord")
    schema = {name: manifest.schema[name] for name in (roles.image, *roles.of_objects(), *roles.names)}
    with (
        running(workers, in_process="memory://" in dataset + output) as runner,
        whole_folder(output, _OUR_FILE) as folder,
    ):
        runner.expect_bytes(sum(task.shard.bytes for task in tasks))
        write = partial(_write_file, root=address.root, schema=schema, roles=roles, folder=folder)
        clipped = sum(runner.map("Exporting", write, tasks, [task.shard.records for task in tasks]))
        storage.write(storage.join(folder, LABEL_MAP), label_map(schema[roles.label].classes or ()).encode())
    notes = []
    if clipped:
        notes.append(f"Clipped the boxes of {counted(clipped, 'object')} to the image, as the API demands.")
    if others := [name for name in manifest.schema if name not in schema]:
        notes.append(f"Left out {listing(others)}.")
    return Exported({task.name: task.shard.records for task in tasks}, notes)
