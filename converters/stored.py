"""Datasets as a source: to merge, reshard, recompress or resplit them, or to change their features.

Positions run through the datasets in the order in which they are given, split by split and shard by shard.
"""

import bisect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Block, Column, binary_parts, offsets_of
from shardwright.blocks.conform import stored_recipes
from shardwright.blocks.labels import UNKNOWN
from shardwright.blocks.stored_images import Recipe
from shardwright.codec import framing
from shardwright.codec.core import crc32c
from shardwright.converters.class_labels import add_labels
from shardwright.converters.decisions import Decided
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    flag,
    positional,
)
from shardwright.converters.schema_merge import merge_features
from shardwright.converters.source import (
    Context,
    Overlap,
    Part,
    Rows,
    Source,
    Stepped,
    Survey,
    digest,
    file_stamps,
    parse_choices,
    scan_spans,
    within,
)
from shardwright.converters.surveys import with_key_as_groups
from shardwright.errors import UsageError, counted, listing, unknown
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.shard_reading import read_blocks
from shardwright.format.shards import read_index, require_whole
from shardwright.format.versions import Address
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import EXPECTATIONS, Feature
from shardwright.storage.paths import as_urls

IN_PLACE = "in_place"  # A key of a write's source: the write has changed the very dataset that it read.
_SAMPLED_RECORDS = 16
_ENTRY_BYTES = 9  # About what protobuf adds to a feature's name and value.


@dataclass(frozen=True)
class DatasetMapping:
    """How the shards of one dataset become blocks.

    Attributes:
        stored: The dataset's own features.
        names: What each feature of the blocks is called in the dataset.
        class_ids: For a label whose classes a merge has renumbered, the new id of each stored one.
    """

    root: str
    stored: Mapping[str, Feature]
    names: Mapping[str, str]
    class_ids: Mapping[str, Array]


@dataclass(frozen=True)
class PlacedShard:
    """A shard whose first record has the position `start`."""

    reading: DatasetMapping
    shard: Shard
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.shard.records

    def blocks(self, positions: Array, only: Sequence[str] | None = None) -> Iterator[Block]:
        """The records at some of its positions."""
        reading = self.reading
        names = {name: own for name, own in reading.names.items() if only is None or name in only}
        features = {own: reading.stored[own] for own in names.values()}
        first, last = int(positions[0]) - self.start, int(positions[-1]) - self.start
        for stored in read_blocks(reading.root, self.shard, features, first, last + 1):
            columns = {name: stored.columns[own] for name, own in names.items()}
            for name in reading.class_ids.keys() & columns.keys():
                columns[name] = _renumber(columns[name], reading.class_ids[name])
            block = Block(stored.positions + self.start, columns)
            low = int(block.positions[0])
            wanted = within(positions, low, low + len(block))
            if len(wanted):
                yield block.take(wanted - low)


def _renumber(column: Column, class_ids: Array) -> Column:
    ids = column.values.astype(np.int64)
    is_known = (ids >= 0) & (ids < len(class_ids))
    return replace(column, values=np.where(is_known, class_ids.take(ids, mode="clip"), UNKNOWN))


@dataclass(frozen=True)
class StoredPart:
    rows: Rows
    shards: Sequence[PlacedShard]

    def by_shard(self) -> Iterator[tuple[PlacedShard, Array]]:
        """Each shard that holds some of the rows, with their positions."""
        positions = self.rows.positions()
        for placed in self.shards:
            own = within(positions, placed.start, placed.stop)
            if len(own):
                yield placed, own

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        for placed, positions in self.by_shard():
            yield from placed.blocks(positions, only)

    def origin(self, position: int) -> str:
        placed = next(placed for placed in self.shards if position < placed.stop)
        url = storage.join(placed.reading.root, placed.shard.path)
        return f"{storage.shown(url)}, record {position - placed.start}"


@dataclass(frozen=True)
class StoredSplit:
    """One split of one dataset. It has at least one record, and so has each of its `shards`."""

    name: str
    manifest: Manifest
    shards: Sequence[PlacedShard]

    @property
    def start(self) -> int:
        return self.shards[0].start

    @property
    def stop(self) -> int:
        return self.shards[-1].stop


class StoredParts:
    """The `part` of a survey of datasets. Whatever changes the records puts its own in the place of this."""

    def __init__(self, splits: Sequence[StoredSplit]) -> None:
        self.splits = splits
        self._shards = [placed for split in splits for placed in split.shards]
        self._stops = [placed.stop for placed in self._shards]

    def __call__(self, rows: Rows) -> StoredPart:
        first, last = bisect.bisect_right(self._stops, rows.start), bisect.bisect_left(self._stops, rows.stop)
        spanned = StoredPart(rows, self._shards[first : last + 1])
        # A task with rows of several splits spans all the shards between them, and need not be sent those.
        return StoredPart(rows, [placed for placed, _ in spanned.by_shard()])


@dataclass(eq=False, repr=False)
class Stored(ImageOptions, Source):
    """Datasets: merge, reshard, resplit, or change features.

    The records keep their splits, their kinds and their encoded images, unless an option changes those.

    The size and the compression of the shards are not kept, and follow the conversion's options. A merge joins splits
    of the same name, and matches classes by name: those of the first dataset keep their ids. Images may differ in size,
    and a feature that may have gaps may be absent from some datasets.

    Where no record changes, as in a reshard or a merge, they are copied without being decoded. A compressed shard can
    only be read from its start, so to cut a very large one into many, first make it one shard without compression.

    >>> for name in ("a", "b"):
    ...     _ = sw.convert(sw.Records([{"x": 1, "origin": name}]), name)
    >>> _ = sw.convert(sw.Stored(["a", "b"], features=["part=origin"]), "both")
    >>> list(sw.open("both"))
    [{'part': 'a'}, {'part': 'b'}]
    """

    kind = "dataset"

    paths: Parsed = positional(
        "Datasets, or single splits as DATASET:SPLIT, or versions as DATASET@3. Several are merged in this order.",
        "DATASET[:SPLIT]...",
        many=True,
        parse=as_urls,
    )
    features: Parsed = flag(
        "A feature to take; by default all.", "[NEW=]NAME", many=True, name="feature", parse=parse_choices
    )
    label: Sequence[str] = flag("Make a feature of names or numbers a class label.", "NAME", many=True)

    @property
    def _images(self) -> ImageOptions:
        return ImageOptions.of(self)

    def splits_read(self, root: str) -> list[str | None]:
        """The splits that it takes from the dataset at `root`. None stands for all."""
        return [address.split for address in map(Address.parse, self.paths) if _is_same_folder(address.root, root)]

    def survey(self, context: Context) -> Survey:
        addresses = [Address.parse(url) for url in self.paths]
        manifests = _load_manifests(addresses)
        names = self._choose_features(manifests)
        notes: list[str] = []
        recipes: dict[str, Recipe] = {}
        schemas = {
            storage.shown(root): self._features_of(manifest, names[root], context, recipes)
            for root, manifest in manifests.items()
        }
        features = merge_features(schemas, context, notes)
        if not any(feature.is_image for feature in features.values()):
            self.require_unused()
        readings = {root: _map_dataset(root, manifest, names[root], features) for root, manifest in manifests.items()}
        splits = _place_splits(addresses, manifests, readings)
        survey = Survey(
            features,
            sum(split.stop - split.start for split in splits),
            sum(self._estimate_size(split, features) for split in splits),
            StoredParts(splits),
            partial(_stamp, addresses),
            notes,
            recipes or _stored_recipes(features, schemas.values()),
            record=f"a record of {listing([storage.shown(str(address)) for address in addresses], 3)}",
        )
        survey = _with_kinship(_with_splits(survey, splits, context), splits)
        return add_labels(_with_copies(survey, context), self.label, context)

    def _choose_features(self, manifests: Mapping[str, Manifest]) -> dict[str, dict[str, str]]:
        """For each dataset, the features to take from it, with what they are called there."""
        if self.features is None:
            return {root: {name: name for name in manifest.schema} for root, manifest in manifests.items()}
        known = dict.fromkeys(name for manifest in manifests.values() for name in manifest.schema)
        for own in self.features.values():
            if own not in known:
                raise unknown("feature", own, known)
        return {
            root: {name: own for name, own in self.features.items() if own in manifest.schema}
            for root, manifest in manifests.items()
        }

    def _features_of(
        self, manifest: Manifest, names: Mapping[str, str], context: Context, recipes: dict[str, Recipe]
    ) -> dict[str, Feature]:
        """One dataset's features as they are to be stored. `recipes` gains those of the images that change."""
        features = {}
        for name, own in names.items():
            features[name] = replace(manifest.schema[own].writable(), max_shape=None)
            if features[name].is_image and self._images.given():
                features[name], recipes[name] = _change_image(name, features[name], self._images, context)
        return features

    def _estimate_size(self, split: StoredSplit, features: Mapping[str, Feature]) -> float:
        """About how many bytes the values take: by the shards' sizes, or by a few records where those mislead."""
        first, count = split.shards[0], split.stop - split.start
        reading = first.reading
        if len(reading.names) == len(reading.stored) and not self._images.given():
            overhead = framing.OVERHEAD + sum(len(name) + _ENTRY_BYTES for name in reading.stored)
            return max(count, sum(map(_inflated_bytes, split.shards)) - count * overhead)
        wanted = {own: reading.stored[own] for own in reading.names.values()}
        block = next(read_blocks(reading.root, first.shard, wanted, 0, min(_SAMPLED_RECORDS, first.shard.records)))
        size = 0.0
        for name, own in reading.names.items():
            column, feature = block.columns[own], features[name]
            if not feature.is_image:
                size += column.values.nbytes
                continue
            elements = int(column.shapes.prod(axis=1).sum())
            new_elements = feature.fixed_size * len(column.shapes) if self.resize else elements
            if feature.encoding == "raw":
                size += new_elements * dtypes.numpy_dtype(feature.dtype).itemsize
            else:
                size += column.values.nbytes * new_elements / max(1, elements)
        return size * count / len(block)


def splits_read(source: Source, root: str) -> list[str | None]:
    base = source.base if isinstance(source, Stepped) else source
    return base.splits_read(root) if isinstance(base, Stored) else []


def reads_its_output(source: Source, root: str) -> bool:
    """Whether writing to `root` changes `source` itself."""
    return bool(splits_read(source, root))


def describe_for_manifest(source: Source, root: str) -> dict[str, Any]:
    """What the manifest at `root` is to say of a source."""
    if reads_its_output(source, root):
        return source.describe() | {IN_PLACE: True}
    return source.describe()


def _is_same_folder(first: str, second: str) -> bool:
    if storage.is_remote(first) or storage.is_remote(second):
        return first == second
    return os.path.realpath(first) == os.path.realpath(second)


def _change_image(name: str, feature: Feature, options: ImageOptions, context: Context) -> tuple[Feature, Recipe]:
    from shardwright.converters.image_features import choose_image_feature, headers_like

    if feature.encoding == "raw" and options.encoding is None:
        options = replace(options, encoding="raw")
    changed, recipe, _ = choose_image_feature(
        name, headers_like(feature), options, context, mask=feature.traits.holds_ids
    )
    kept = {key: getattr(feature, key) for key in ("optional", "provenance", *EXPECTATIONS)}
    return replace(changed, **kept), recipe


def _stored_recipes(features: Mapping[str, Feature], schemas: Iterable[Mapping[str, Feature]]) -> dict[str, Recipe]:
    """The recipes of the image files that are in their stored form in every dataset."""
    recipes = stored_recipes(features)
    for schema in schemas:
        own = stored_recipes(schema)
        recipes = {name: recipe for name, recipe in recipes.items() if name not in schema or own.get(name) == recipe}
    return recipes


def _map_dataset(
    root: str, manifest: Manifest, names: Mapping[str, str], merged: Mapping[str, Feature]
) -> DatasetMapping:
    class_ids: dict[str, Array] = {}
    for name, own in names.items():
        classes, all_classes = manifest.schema[own].classes or (), merged[name].classes or ()
        if classes != all_classes[: len(classes)]:
            new_ids = {label: class_id for class_id, label in enumerate(all_classes)}
            class_ids[name] = np.array([new_ids[label] for label in classes])
    return DatasetMapping(root, manifest.schema, names, class_ids)


def _load_manifests(addresses: Sequence[Address]) -> dict[str, Manifest]:
    manifests: dict[str, Manifest] = {}
    for address in addresses:
        manifest = address.load()
        if manifests.setdefault(address.root, manifest).version != manifest.version:
            raise UsageError(
                f"A conversion reads one version of {storage.shown(address.root)}. Convert the other one to a dataset "
                "of its own, and merge that."
            )
    return manifests


def _place_splits(
    addresses: Sequence[Address], manifests: Mapping[str, Manifest], readings: Mapping[str, DatasetMapping]
) -> list[StoredSplit]:
    splits, position = [], 0
    for address in addresses:
        manifest = manifests[address.root]
        for name in manifest.splits if address.split is None else [manifest.split_named(address.split)]:
            require_whole(address.root, manifest.shards_of(name))
            shards = []
            for shard in manifest.shards_of(name):
                if shard.records:
                    shards.append(PlacedShard(readings[address.root], shard, position))
                    position += shard.records
            if shards:
                splits.append(StoredSplit(name, manifest, shards))
    return splits


def _inflated_bytes(placed: PlacedShard) -> int:
    if placed.shard.compression == "none":
        return placed.shard.bytes
    return int(read_index(placed.reading.root, placed.shard)[-1])


def _stamp(addresses: Sequence[Address]) -> str:
    """A manifest holds its shards' checksums, but adopted shards may be written again behind its back."""
    tokens: list[object] = []
    for root, manifest in _load_manifests(addresses).items():
        shards = [storage.join(root, shard.path) for shard in manifest.shards]
        tokens += [replace(manifest, log=()).dumps(), file_stamps(shards)]
    return digest(tokens)


def _with_splits(survey: Survey, splits: Sequence[StoredSplit], context: Context) -> Survey:
    names = list(dict.fromkeys(split.name for split in splits))
    if context.own_splits is False:
        return survey
    if len(names) > limits.SPLITS:
        raise UsageError(f"A conversion may write up to {limits.SPLITS} splits, not {len(names)}.")
    indexes = np.array([names.index(split.name) for split in splits], np.uint8)
    return replace(survey, splits=(names, np.repeat(indexes, [split.stop - split.start for split in splits])))


def _with_copies(survey: Survey, context: Context) -> Survey:
    """Records that hold the same file stay in one split, as they would if they came from their files."""
    features = survey.features
    names = [name for name, own in features.items() if own.is_image and not own.traits.holds_ids]
    names += [name for name, own in features.items() if (name, own.dtype, own.shape) == ("data", "bytes", ())]
    if not context.deals_splits or not names or any(feature.groups for feature in features.values()):
        return survey
    parts = [survey.part(rows) for rows in scan_spans(survey.count)]
    marks = np.concatenate(context.map("Finding copies", partial(_fingerprints, name=names[0]), parts))
    _, firsts, owners = np.unique(marks, return_index=True, return_inverse=True)
    if len(firsts) == survey.count:
        return survey
    copies = counted(survey.count - len(firsts), "record")
    context.decisions.take(f"Found {copies} with the same {names[0]} as another. Those stay in one split.")
    return replace(survey, parents=firsts[owners])


def _fingerprints(part: Part, name: str) -> Array:
    """The size and the checksum of each value. Two that agree by chance only share a split. A gap is like no other."""
    found = []
    for block in part.blocks([name]):
        column, marks = block.columns[name], -1 - block.positions.astype(np.int64)
        if isinstance(column.values, np.ndarray):
            data, offsets = column.values.view(np.uint8), offsets_of(column.sizes) * column.values.itemsize
        else:
            data, offsets = binary_parts(column.values)
        spans = pairwise(offsets.tolist())
        marks[column.rows] = [(stop - start) << 32 | crc32c(data[start:stop].data) for start, stop in spans]
        found.append(marks)
    return np.concatenate(found)


def _with_kinship(survey: Survey, splits: Sequence[StoredSplit]) -> Survey:
    """The survey with what the datasets' writes tell of records that belong together."""
    features, overlaps, has_siblings = dict(survey.features), [], False
    for split in splits:
        new_names = {own: name for name, own in split.shards[0].reading.names.items()}
        used = {placed.shard.write for placed in split.shards}
        for write in (write for write in split.manifest.writes if write.id in used):
            decided = Decided.of(write)
            if decided.groups in new_names:
                name = new_names[decided.groups]
                features[name] = replace(features[name], groups=not features[name].shape)
            elif decided.groups or decided.has_siblings:
                has_siblings = True
            if decided.overlap:
                series = tuple(new_names.get(own, own) for own in decided.series)
                overlaps.append(Overlap(decided.overlap, series, decided.is_shuffled))
        # The feature that groups them may have been left out.
        has_siblings |= any(feature.groups for feature in split.manifest.schema.values())
    if "tile" in features and has_siblings:
        features = with_key_as_groups(features)
    overlap = None
    if overlaps:
        is_shuffled = any(own.is_shuffled or own.series != overlaps[0].series for own in overlaps)
        overlap = Overlap(max(own.reach for own in overlaps), overlaps[0].series, is_shuffled)
    has_siblings &= not any(feature.groups for feature in features.values())
    return replace(survey, features=features, overlap=overlap, has_siblings=has_siblings)
