"""Datasets as a source: to merge, reshard, recompress or resplit them, or to change their features."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.conform import stored_recipes
from shardwright.converters.imaging import ImageOptions, Size, headers_like, image_feature
from shardwright.converters.merging import merged_features
from shardwright.converters.own_splits import split_in
from shardwright.converters.source import Context, Source, Stepped, Survey, digest, file_stamps, named_choices
from shardwright.converters.stored_parts import PlacedShard, Reading, StoredParts, StoredSplit
from shardwright.errors import UsageError, listing, option, unknown
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import EXPECTATIONS, Feature
from shardwright.format.manifest import NAME, Manifest
from shardwright.format.shard_reading import read_blocks
from shardwright.format.shards import read_index, require_whole
from shardwright.format.wire import framing
from shardwright.images.prepare import Recipe
from shardwright.storage.paths import Path, as_urls

IN_PLACE = "in_place"  # A key of a write's source: the write has changed the very dataset that it read.
_SAMPLED_RECORDS = 16
_ENTRY_BYTES = 9  # About what protobuf adds to a feature's name and value.


@dataclass(frozen=True)
class Address:
    """A dataset, or one of its splits."""

    root: str
    split: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        """From DATASET or DATASET:SPLIT. A folder with a colon in its name stays a folder."""
        if os.path.basename(url) == NAME:
            return cls(os.path.dirname(url))
        if ":" not in os.path.basename(url) or storage.is_folder(url):
            return cls(url)
        root, _, split = url.rpartition(":")
        return cls(storage.locate(root), split)

    def __str__(self) -> str:
        return self.root if self.split is None else f"{self.root}:{self.split}"


class Stored(Source):
    """The records of one or more datasets, with their splits, kinds and encoded images.

    Args:
        paths: Datasets, or single splits as "DATASET:SPLIT". Several are merged in this order.
        features: The features to take, as names, "NEW=OLD" strings or {new: old}. By default, all.
        label: Features of names or numbers that become class labels.
        channels, resize, encoding: How images are stored, where that is to change.
    """

    kind = "dataset"

    def __init__(
        self,
        paths: Path | Iterable[Path],
        *,
        features: Mapping[str, str] | Iterable[str] | None = None,
        label: str | Sequence[str] | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._urls = as_urls(paths)
        self._features = named_choices(features)
        self._labels = [label] if isinstance(label, str) else list(label or ())
        self._images = ImageOptions.parse(channels, resize, encoding)

    def arguments(self) -> dict[str, Any]:
        chosen = {"features": self._features, "label": self._labels or None}
        return {"paths": self._urls, **chosen, **self._images.arguments()}

    def reads(self, root: str) -> bool:
        return any(_is_same_folder(Address.parse(url).root, root) for url in self._urls)

    def survey(self, context: Context) -> Survey:
        addresses = [Address.parse(url) for url in self._urls]
        manifests = {address.root: Manifest.load(address.root) for address in addresses}
        names = self._chosen(manifests)
        notes: list[str] = []
        recipes: dict[str, Recipe] = {}
        schemas = {
            storage.shown(root): self._features_of(manifest, names[root], context, recipes)
            for root, manifest in manifests.items()
        }
        features = merged_features(schemas, context, notes)
        if not any(feature.is_image for feature in features.values()):
            self._images.require_unused()
        readings = {root: _reading(root, manifest, names[root], features) for root, manifest in manifests.items()}
        splits = _placed(addresses, manifests, readings)
        survey = Survey(
            features,
            sum(split.stop - split.start for split in splits),
            sum(self._size(split, features) for split in splits),
            StoredParts(splits),
            partial(_stamp, addresses),
            notes,
            recipes or _stored_recipes(features, schemas.values()),
            record=f"a record of {listing([storage.shown(str(address)) for address in addresses], 3)}",
        )
        return self._with_labels(_with_splits(survey, splits, context), context)

    def _chosen(self, manifests: Mapping[str, Manifest]) -> dict[str, dict[str, str]]:
        """For each dataset, the features to take from it, with what they are called there."""
        if self._features is None:
            return {root: {name: name for name in manifest.schema} for root, manifest in manifests.items()}
        known = dict.fromkeys(name for manifest in manifests.values() for name in manifest.schema)
        for own in self._features.values():
            if own not in known:
                raise unknown("feature", own, known)
        return {
            root: {name: own for name, own in self._features.items() if own in manifest.schema}
            for root, manifest in manifests.items()
        }

    def _features_of(
        self, manifest: Manifest, names: Mapping[str, str], context: Context, recipes: dict[str, Recipe]
    ) -> dict[str, Feature]:
        """One dataset's features as they are to be stored. `recipes` gains those of the images that change."""
        features = {}
        for name, own in names.items():
            features[name] = replace(manifest.schema[own].writable(), max_shape=None)
            if features[name].is_image and self._images != ImageOptions():
                features[name], recipes[name] = _changed_image(name, features[name], self._images, context)
        return features

    def _size(self, split: StoredSplit, features: Mapping[str, Feature]) -> float:
        """About how many bytes the values take: by the shards' sizes, or by a few records where those mislead."""
        first, count = split.shards[0], split.stop - split.start
        reading = first.reading
        if len(reading.names) == len(reading.stored) and self._images == ImageOptions():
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
            new_elements = feature.fixed_size * len(column.shapes) if self._images.resize else elements
            if feature.encoding == "raw":
                size += new_elements * dtypes.numpy_dtype(feature.dtype).itemsize
            else:
                size += column.values.nbytes * new_elements / max(1, elements)
        return size * count / len(block)

    def _with_labels(self, survey: Survey, context: Context) -> Survey:
        if not self._labels and not any(feature.classes for feature in context.declared.values()):
            return survey
        from shardwright.converters.hdf5.labels import with_labels  # Its package loads h5py.

        return with_labels(survey, self._labels, context)


def reads_its_output(source: Source, root: str) -> bool:
    """Whether writing to `root` changes `source` itself."""
    base = source.base if isinstance(source, Stepped) else source
    return isinstance(base, Stored) and base.reads(root)


def as_recorded(source: Source, root: str) -> dict[str, Any]:
    """What the manifest at `root` is to say of a source."""
    if reads_its_output(source, root):
        return source.describe() | {IN_PLACE: True}
    return source.describe()


def _is_same_folder(first: str, second: str) -> bool:
    if storage.is_remote(first) or storage.is_remote(second):
        return first == second
    return os.path.realpath(first) == os.path.realpath(second)


def _changed_image(name: str, feature: Feature, options: ImageOptions, context: Context) -> tuple[Feature, Recipe]:
    if feature.encoding == "raw" and options.encoding is None:
        options = replace(options, encoding="raw")
    changed, recipe, _ = image_feature(name, headers_like(feature), options, context, mask=feature.traits.holds_ids)
    kept = {key: getattr(feature, key) for key in ("optional", "provenance", *EXPECTATIONS)}
    return replace(changed, **kept), recipe


def _stored_recipes(features: Mapping[str, Feature], schemas: Iterable[Mapping[str, Feature]]) -> dict[str, Recipe]:
    """The recipes of the image files that are in their stored form in every dataset."""
    recipes = stored_recipes(features)
    for schema in schemas:
        own = stored_recipes(schema)
        recipes = {name: recipe for name, recipe in recipes.items() if name not in schema or own.get(name) == recipe}
    return recipes


def _reading(root: str, manifest: Manifest, names: Mapping[str, str], merged: Mapping[str, Feature]) -> Reading:
    class_ids: dict[str, Array] = {}
    for name, own in names.items():
        classes, all_classes = manifest.schema[own].classes or (), merged[name].classes or ()
        if classes != all_classes[: len(classes)]:
            new_ids = {label: class_id for class_id, label in enumerate(all_classes)}
            class_ids[name] = np.array([new_ids[label] for label in classes])
    return Reading(root, manifest.schema, names, class_ids)


def _placed(
    addresses: Sequence[Address], manifests: Mapping[str, Manifest], readings: Mapping[str, Reading]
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
    for root in dict.fromkeys(address.root for address in addresses):
        shards = [storage.join(root, shard.path) for shard in Manifest.load(root).shards]
        tokens += [storage.read(storage.join(root, NAME)), file_stamps(shards)]
    return digest(tokens)


def _with_splits(survey: Survey, splits: Sequence[StoredSplit], context: Context) -> Survey:
    """The datasets' own splits, unless the user asks for others."""
    names = list(dict.fromkeys(split.name for split in splits))
    if context.own_splits is False:
        return survey
    if context.names_splits:
        return replace(survey, warnings=_pooling_warnings(names))
    if len(names) > limits.SPLITS:
        raise UsageError(f"A conversion may write up to {limits.SPLITS} splits, not {len(names)}.")
    indexes = np.array([names.index(split.name) for split in splits], np.uint8)
    return replace(survey, splits=(names, np.repeat(indexes, [split.stop - split.start for split in splits])))


def _is_test(split: str) -> bool:
    found = split_in(split)
    return found is not None and found.split in ("test", "testing")


def _pooling_warnings(names: Sequence[str]) -> list[str]:
    tests, others = [name for name in names if _is_test(name)], [name for name in names if not _is_test(name)]
    if not tests or not others:
        return []
    return [
        f"Split {listing(tests)} was pooled with {listing(others)}, so a model may be trained on its records. Take "
        f"only some splits, as in DATASET:{others[0]}, or pass {option('own_splits', False)} if pooling is right."
    ]
