"""A dataset in the files of other tools: Parquet, the Object Detection API's records, and DALI's indexes.

An export with a file for each shard is whole or absent. The files are written into a hidden folder beside the output,
which then takes the output's name in one step. Where a folder cannot be renamed, as in an object store, they are
written into `.work` inside it, and move out one by one. `.work` goes last, and so marks an export that has not ended.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from google.protobuf import text_encoding

from shardwright import storage
from shardwright.blocks import coordinates
from shardwright.blocks.checks import check_values
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.stored_images import Recipe, prepare_column
from shardwright.codec.encoder import encode
from shardwright.converters.images.discovery import stem
from shardwright.errors import DataError, UsageError, context, counted, listing, option
from shardwright.format.arrow import to_arrow_schema, to_record_batch
from shardwright.format.manifest import WORK, Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_intact_blocks
from shardwright.format.shards import require_uncompressed, write_index
from shardwright.format.versions import Address
from shardwright.images.header import JPEG
from shardwright.pipelines.execution.runner import running
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import OBJECT, SIDES, Feature
from shardwright.schema.kinds import BOX_COLUMNS, CHANNEL_COUNTS
from shardwright.storage.lock import hold_lock
from shardwright.tasks import report

_Result = TypeVar("_Result")


_MOVING = "moving"  # A file in `.work`, from the first move until after the last.

_ROW_GROUP_BYTES = 32 << 20


LABEL_MAP = "label_map.pbtxt"
# By the last part of our names, the API's names under image/object/.
_FLAGS = {"crowd": "is_crowd", "difficult": "difficult", "truncated": "truncated"}
_KEY, _IMAGE_ID, _TILE = "key", "image_id", "tile"


@dataclass(frozen=True)
class ShardExport:
    shard: Shard
    name: str

    def where(self) -> str:
        return self.shard.path


@dataclass(frozen=True)
class Exported:
    """`files` has the number of records in each file, by its name."""

    files: dict[str, int]
    notes: list[str]


class _Export:
    """A dataset, or DATASET:SPLIT, that is to become a file for each shard that has records.

    The files are named by split, as in train-00000-of-00004 and then `suffix`.
    """

    def __init__(self, dataset: str, suffix: str) -> None:
        address = Address.parse(dataset)
        manifest = address.load()
        self.root, self.schema, self._suffix = address.root, manifest.schema, suffix
        self._tasks = []
        for split in manifest.splits if address.split is None else [manifest.split_named(address.split)]:
            shards = [shard for shard in manifest.shards_of(split) if shard.records]
            for number, shard in enumerate(shards):
                self._tasks.append(ShardExport(shard, f"{split}-{number:05d}-of-{len(shards):05d}{suffix}"))
        self.files = {task.name: task.shard.records for task in self._tasks}

    def write(
        self, write_file: Callable[..., _Result], output: str, workers: int | None, extras: Mapping[str, str]
    ) -> list[_Result]:
        """Call `write_file(task, root=, folder=)` for each shard. `extras` has the text of any further file."""
        if storage.is_file(output):
            raise UsageError(f"The output {storage.shown(output)} is a file. Name a folder.")
        ours = "|".join([r"\w+-\d{5,}-of-\d{5,}" + re.escape(self._suffix), *map(re.escape, extras)])
        staging = _stage_beside(output) if _can_be_renamed(output) else _stage_inside(output, re.compile(ours))
        with running(workers, urls=[self.root, output]) as runner, staging as folder:
            runner.expect_bytes(sum(task.shard.bytes for task in self._tasks))
            write = partial(write_file, root=self.root, folder=folder)
            results = runner.map("Exporting", write, self._tasks, list(self.files.values()))
            for name, text in extras.items():
                storage.write(storage.join(folder, name), text.encode())
        return results


def _can_be_renamed(output: str) -> bool:
    """A folder that is there already may be a mount, a link, or some shell's working directory."""
    return not storage.is_remote(output) and not os.path.lexists(output)


@contextmanager
def _stage_beside(output: str) -> Iterator[str]:
    parent, name = os.path.split(output)
    with _work_folder(output, os.path.join(parent, f".{name}{WORK}")) as files:
        yield files
        storage.sync_folder(files)
        storage.move(files, output)
        storage.sync_folder(parent)


@contextmanager
def _stage_inside(output: str, our_file: re.Pattern[str]) -> Iterator[str]:
    """`our_file` matches what a killed export may have left."""
    work = storage.join(output, WORK)
    marker = storage.join(work, _MOVING)
    with _work_folder(output, work) as files:
        found = [name for name in storage.names(output) if name != WORK]
        moved = list(filter(our_file.fullmatch, found)) if storage.is_file(marker) else []
        _require_empty(output, [name for name in found if name not in moved])
        storage.delete_all([storage.join(output, name) for name in moved])
        storage.require_placing(files)
        yield files
        storage.write(marker, b"")
        storage.place([(storage.join(files, name), storage.join(output, name)) for name in storage.names(files)])
        storage.sync_folder(output)
        for name in storage.names(work):
            if name.startswith(_MOVING):  # Also one that a killed export had begun to write.
                storage.delete(storage.join(work, name))


@contextmanager
def _work_folder(output: str, work: str) -> Iterator[str]:
    """An empty folder in `work`, which no other export uses meanwhile."""
    files = storage.join(work, "files")
    storage.require_no_links(work, deep=True)
    try:
        with hold_lock(output, storage.join(work, "lock"), patience=0):
            storage.delete_tree(files)
            try:
                yield files
            finally:
                storage.delete_tree(files)
    finally:
        storage.delete_if_empty(work)


def _require_empty(output: str, found: list[str]) -> None:
    if found:
        raise UsageError(f"{storage.shown(output)} already holds {listing(found, 3)}. Name a new or empty folder.")


def export_parquet(dataset: str, output: str, workers: int | None = None) -> dict[str, int]:
    """Write a dataset, or DATASET:SPLIT, into a new or empty folder. Gives the records of each file, by its name."""
    export = _Export(dataset, ".parquet")
    export.write(partial(_write_parquet, schema=export.schema), output, workers, {})
    return export.files


def _write_parquet(task: ShardExport, root: str, folder: str, schema: Schema) -> None:
    with (
        storage.writer(storage.join(folder, task.name)) as file,
        pyarrow.parquet.ParquetWriter(file, to_arrow_schema(schema), write_page_checksum=True) as writer,
    ):
        held: list[pa.RecordBatch] = []
        for _, block in read_intact_blocks(root, task.shard, schema):
            with context(task.shard.path):
                held.append(to_record_batch(schema, block))
            if sum(batch.nbytes for batch in held) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held.clear()
            report(len(block))
        if held:
            writer.write_table(pa.Table.from_batches(held))


def export_dali(root: str, folder: str | None = None) -> list[tuple[str, str]]:
    """Write an index for each shard that has records, and give the path of each shard and its index."""
    shards = [shard for shard in Manifest.load(root).shards if shard.records]
    require_uncompressed(shards)
    own_folder = storage.join(root, "dali")
    urls = [storage.join(folder or own_folder, shard.index.rpartition("/")[2]) for shard in shards]
    if folder is None:
        storage.require_no_links(own_folder)
    elif folder != own_folder:
        for shard, url in zip(shards, urls, strict=True):
            _require_free(root, shard, url)
    for shard, url in zip(shards, urls, strict=True):
        write_index(root, shard, url)
    return [(storage.join(root, shard.path), url) for shard, url in zip(shards, urls, strict=True)]


def _require_free(root: str, shard: Shard, url: str) -> None:
    """A dataset's own indexes have the same names, and so have DALI's of any other dataset."""
    if not storage.is_file(url):
        return
    with tempfile.TemporaryDirectory() as scratch:
        fresh = os.path.join(scratch, "index")
        write_index(root, shard, fresh)
        if storage.read(fresh) != storage.read(url):
            raise UsageError(f"{storage.shown(url)} is another index, and would be lost. Name a new folder.")


def export_tfod(dataset: str, output: str, workers: int | None = None) -> Exported:
    """Write a dataset, or DATASET:SPLIT, as the Object Detection API's shards and label map.

    The API wants an image file, each side of the boxes as a list of its own in shares of the image's size, and class
    ids from 1.

    Under image/ a record has encoded (the image's own file, or a PNG), format, height, width, filename (`key`) and
    source_id (`image_id`, or `key` without its extension). Under image/object/ it has bbox/xmin and so on, as shares of
    the image that are clipped to 0 and 1; class/label (the id plus 1) and class/text; and is_crowd, difficult,
    truncated and keypoint/x, y and visibility where the dataset has them.
    """
    export = _Export(dataset, ".tfrecord")
    roles = _find_roles(export.schema)
    schema = {name: export.schema[name] for name in (roles.image, *roles.of_objects(), *roles.names)}
    extras = {LABEL_MAP: label_map(schema[roles.label].classes or ())}
    clipped = sum(export.write(partial(_write_objects, schema=schema, roles=roles), output, workers, extras))
    notes = []
    if clipped:
        notes.append(f"Clipped the boxes of {counted(clipped, 'object')} to the image, as the API demands.")
    if others := [name for name in export.schema if name not in schema]:
        notes.append(f"Left out {listing(others)}.")
    return Exported(export.files, notes)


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


def _find_roles(schema: Schema) -> _Roles:
    def is_picture(feature: Feature) -> bool:
        is_storable = feature.is_image and feature.dtype == "uint8" and feature.shape[2] in CHANNEL_COUNTS
        return is_storable and not feature.traits.holds_ids

    image = _the_one([name for name in schema if is_picture(schema[name])], "image", "an image of uint8")
    lists = [name for name in schema if schema[name].traits.coordinates == "box"]
    boxes = _the_one(lists, "objects/box", "a feature of kind 'boxes'")
    rank = len(schema[boxes].shape) - 1
    others = {name: feature for name, feature in schema.items() if coordinates.is_beside(boxes, name)}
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


def _the_one(names: list[str], usual: str, what: str) -> str:
    if usual in names or len(names) == 1:
        return usual if usual in names else names[0]
    if not names:
        raise UsageError(f"The Object Detection API needs {what}, and the dataset has none.")
    raise UsageError(
        f"The Object Detection API takes only {what}, and the dataset has {listing(names)}. "
        f"Convert it first to a dataset with just one of them, chosen by {option('features')}."
    )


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
        self.columns[OBJECT + name] = Column(values, lengths[:, None])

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
        for side, values in zip(SIDES, shares.T, strict=True):
            self._add_list(side.removeprefix(OBJECT), values.copy())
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


def _write_objects(task: ShardExport, root: str, folder: str, schema: Mapping[str, Feature], roles: _Roles) -> int:
    """Gives the number of boxes that were clipped."""
    clipped = 0
    with storage.writer(storage.join(folder, task.name)) as file:
        for _, block in read_intact_blocks(root, task.shard, schema):
            examples = _Examples(block, schema, roles, task)
            features = {
                name: Feature(column.dtype or "", (None,) * column.shapes.shape[1])
                for name, column in examples.columns.items()
            }
            frames = encode(features, examples.columns).frame()
            file.write(frames.data[frames.offsets[0] : frames.offsets[-1]].data)
            clipped += examples.clipped
            report(len(block))
    return clipped
