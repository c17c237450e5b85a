"""Dicts of features from Python: a list, an iterable, a generator function, a Keras Sequence, or an open dataset.

Dicts stream by only once, so they are spooled. Those of `sw.open` hold pixels and class ids in place of files and
names, so where that gives the same records, its dataset is read in their place.
"""

import os
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.json_values import explain_json_choice
from shardwright.blocks.labels import find_classes
from shardwright.blocks.packing import Packer, batch_records
from shardwright.converters import spool
from shardwright.converters.image_features import are_masks, choose_image_feature, is_named_like_masks
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    as_list,
    flag,
)
from shardwright.converters.source import Context, Source, Survey, digest, too_many
from shardwright.converters.stored import Stored
from shardwright.errors import DataError, StorageError, UsageError
from shardwright.errors import context as naming
from shardwright.format.manifest import Manifest
from shardwright.format.schema import as_schema
from shardwright.format.versions import Address
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature, flatten

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_OPENED_TYPE = "shardwright.readers.dataset.Dataset"  # By name, as a conversion loads no reader.
_BATCHED_TYPES = ("PyDataset", "Sequence")


class DictSpooler:
    """Packs and saves batches of records, here or on workers, and surveys what was saved.

    `images` are the features that the user marks as images, beyond those that are declared so.
    """

    def __init__(self, context: Context, images: Sequence[str] = (), options: ImageOptions | None = None) -> None:
        self._context, self._images, self._options = context, images, options or ImageOptions()
        # The packer holds values to their declared features, but not those that are yet to be changed.
        self._held = {
            name: feature
            for name, feature in context.declared.items()
            if name not in context.reshaped and not (context.new_classes and feature.classes)
        }
        self._is_closed = bool(context.declared) and not context.is_partial
        self._packer = Packer(self._held, closed=self._is_closed and len(self._held) == len(context.declared))

    def batches(self, records: Iterable[Any]) -> Iterator[list[Any]]:
        declared = {name: feature for name, feature in self._held.items() if feature.traits.is_picture}
        pictures = {name: is_named_like_masks(name) for name in self._images}
        pictures |= {name: feature.traits.holds_ids for name, feature in declared.items()}
        if pictures:
            records = (_with_images(record, pictures, self._packer.whole) for record in records)
        return batch_records(
            records, {*pictures, *self._context.declared, *self._context.casts}, whole=self._packer.whole
        )

    def pack(self, batch: Sequence[Any]) -> Block:
        return self._packer.pack(batch, 0)

    def save(self, url: str, block: Block, prefix: str, labels: Array | list[str]) -> spool.SpooledBlock:
        saved = spool.save(url, block, prefix, labels, self._images)
        # The number of records is not known yet, so only a budget of nothing can be known to be spent.
        if saved.problems and not self._context.budget(sys.maxsize):
            raise too_many(saved.problems[:1], 1, 0, exact=False)
        return saved

    def survey(self, blocks: Sequence[spool.SpooledBlock]) -> Survey:
        spooled = spool.Spool(blocks)
        self._context.admit(spooled.problems, spooled.count)
        for name in self._images:
            if name not in spooled.observed.features:
                raise UsageError(f"No record has the image feature {name!r}.")
        if not self._images:
            self._options.require_unused()
        observed, recipes = spooled.observed, {}
        features = {name: seen.feature(observed.records) for name, seen in observed.features.items()}
        for name, tables in observed.headers.items():
            headers = np.concatenate(tables)
            is_mask = are_masks(name, headers, spooled.part, spooled.count, self._context)
            image, recipes[name], observed.sizes[name] = choose_image_feature(
                name, headers, self._options, self._context, mask=is_mask
            )
            features[name] = replace(image, optional=features[name].optional)
        for name, declared in self._held.items():  # Of these, only gaps can be news.
            if name in features or self._is_closed:
                has_gaps = name not in features or features[name].optional
                features[name] = replace(declared, optional=declared.optional or has_gaps)
        for name, feature in features.items():
            if feature.traits.holds_json and name not in self._context.declared:
                self._context.decisions.take(explain_json_choice(name))
        for name, spellings in self._packer.spellings.items():
            for change in find_classes(spellings, self._held[name].classes or ()).changes(name):
                self._context.decisions.take(change, changes_data=True)
        stamp = digest(block.crc for block in blocks)
        size = sum(spooled.observed.sizes.values())
        return Survey(features, spooled.count, size, spooled.part, lambda: stamp, recipes=recipes)


def _with_images(record: Any, pictures: Mapping[str, bool], whole: Container[str]) -> Any:
    """`pictures` tells of each whether it holds class ids. A record that cannot be read becomes its error."""
    if not isinstance(record, Mapping):
        return record
    try:
        flat = flatten(record, whole=whole)
        for name in pictures.keys() & flat.keys():
            with naming(f"feature {name!r}"):
                flat[name] = _image_value(flat[name], pictures[name])
    except StorageError:
        raise
    except DataError as error:
        return error
    return flat


def _image_value(value: Any, holds_ids: bool) -> Any:
    """An image file's bytes, or pixels of three axes. Anything else is left for the packer to judge."""
    if isinstance(value, str | os.PathLike):
        return _read_file(os.fspath(value))
    if isinstance(value, Image.Image):
        value = np.asarray(_with_plain_mode(value, holds_ids))
    if getattr(value, "ndim", None) == 2:
        return np.asarray(value)[..., None]
    return value


def _read_file(path: str) -> bytes:
    try:
        url = storage.locate(path)
        if storage.is_remote(url) and not url.startswith(("s3://", "gs://")):
            raise DataError(
                f"cannot read {storage.shown(url)!r}: only files, s3:// and gs:// are read, so download it first"
            )
        if not storage.is_file(url):
            raise DataError(f"there is no file {path[:200]!r}")
        return storage.read_sample(url)
    except ValueError as error:
        raise DataError(f"cannot read {path[:200]!r} ({error})") from error


def _with_plain_mode(image: Image.Image, holds_ids: bool) -> Image.Image:
    """As an array, a palette image would give its indexes, and a CMYK one four channels that are not RGBA."""
    if image.mode in _PLAIN_MODES or (holds_ids and image.mode in ("P", "1")):
        return image
    if image.mode == "1":
        return image.convert("L")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def survey_stored(dataset: Any, images: Sequence[str], options: ImageOptions, context: Context) -> Survey | None:
    """The survey of `sw.Stored` for the same split, but for its name. None if that would give other records."""
    manifest = Manifest.find(dataset.path)
    if manifest is None or manifest.schema != dataset.schema or manifest.splits.get(dataset.split) != len(dataset):
        return None
    pictures = {name for name, feature in dataset.schema.items() if feature.is_image}
    if not pictures.issuperset(images) or (options.given() and pictures != set(images)):
        return None
    for name in pictures:
        if name in context.reshaped or (name in context.declared and not context.declared[name].is_image):
            return None
    source = Stored(str(Address(dataset.path, dataset.split)), **options.given())
    return source.survey(replace(context, own_splits=False))


def with_class_names(dataset: Any, context: Context) -> Iterator[dict[str, Any]]:
    """The records, with names in place of the ids of each label whose classes are declared."""
    labels = {
        name: np.array(feature.classes, object)
        for name, feature in dataset.schema.items()
        if feature.classes and name in context.declared and context.declared[name].classes
    }
    for record in dataset:
        for name, classes in labels.items():
            if record[name] is not None:
                record[name] = np.asarray(classes[record[name]], object).tolist()
        yield record


def with_classes(survey: Survey, schema: Mapping[str, Feature], context: Context) -> Survey:
    """The survey of those records, in which the labels that nothing declares have their classes again."""
    features = dict(survey.features)
    for name, feature in schema.items():
        if feature.classes and name in features and name not in context.declared:
            features[name] = replace(feature, max_shape=None)
    return replace(survey, features=features)


@dataclass(eq=False, repr=False)
class Records(ImageOptions, Source):
    """Records that a Python object gives. It is read once, in this process, so it need not pickle.

    Nested dicts become names such as `meta/score`. Types come from all records: Python's ints are int64 and its floats
    float64, and sizes that differ make an axis variable. The records wait in `OUT/.work`, which takes about as much
    space as the shards, and that reading does not resume. Converting a Sequence freezes its random augmentation.

    >>> rows = ((number, [number] * number) for number in range(1, 4))
    >>> _ = sw.convert(sw.Records(rows, names=["id", "tokens"]), "out")
    >>> sw.open("out")[2]["tokens"].tolist()
    [3, 3, 3]

    Attributes:
        records: Dicts in a list or any iterable, a function that returns or yields them, or a Keras
            `Sequence` or `PyDataset`, whose batches are taken apart. None is a missing value. What
            `sw.open` gives keeps its kinds, image files and class names, as with `sw.Stored`.
        schema: What the records must fit. Without one here or in `convert`, it is inferred from all of them.
    """

    kind = "records"

    records: Any
    schema: Parsed = field(default=None, kw_only=True)
    names: Parsed = flag(
        "The feature of each item, where records or batches are tuples. None skips one.", parse=as_list
    )
    images: Sequence[str] = flag("The features that hold images: all files (bytes or paths), or all pixels.", many=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        records = self.records
        is_collection = isinstance(records, Iterable) or hasattr(records, "__getitem__")
        if isinstance(records, Mapping | str | bytes) or not (is_collection or callable(records)):
            raise UsageError(
                "Records takes a list, an iterable or a generator function of dicts, or a Keras Sequence, "
                f"not a {type(records).__name__}."
            )
        self.schema = None if self.schema is None else as_schema(self.schema)

    def survey(self, context: Context) -> Survey:
        records = self.records
        if f"{type(records).__module__}.{type(records).__name__}" != _OPENED_TYPE:
            return self._spool(self._iterate(), context)
        if survey := survey_stored(records, self.images, ImageOptions.of(self), context):
            return survey
        nested = {name: feature for name, feature in records.schema.items() if feature.traits.holds_json}
        if not context.declared or context.is_partial:  # Nothing else tells that a dict is one value.
            context = replace(context, declared={**nested, **context.declared}, is_partial=True)
        survey = self._spool(with_class_names(records, context), context)
        return with_classes(survey, records.schema, context)

    def _spool(self, records: Iterator[Any], context: Context) -> Survey:
        spooler = DictSpooler(context, self.images, ImageOptions.of(self))
        blocks: list[spool.SpooledBlock] = []
        count = 0
        for batch in spooler.batches(records):
            url = storage.join(context.scratch, f"records-{len(blocks)}")
            blocks.append(spooler.save(url, spooler.pack(batch), "record ", np.arange(count, count + len(batch))))
            count += len(batch)
        return replace(spooler.survey(blocks), record="one of the given dicts")

    def _iterate(self) -> Iterator[Any]:
        records = self.records
        if any(kind.__name__ in _BATCHED_TYPES and "keras" in kind.__module__ for kind in type(records).__mro__):
            return self._unbatch(records)
        if callable(records) and not isinstance(records, Iterable):
            records = records()
        if not isinstance(records, Iterable) and hasattr(records, "__len__"):
            records = map(records.__getitem__, range(len(records)))
        return iter(records) if self.names is None else map(self._name_items, records)

    def _name_items(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        items = item if isinstance(item, tuple | list) else (item,)
        if self.names is None or len(self.names) != len(items):
            example = ["image", "label", "weight"] if len(items) <= 3 else [f"x{i}" for i in range(len(items))]
            raise UsageError(
                f"Each item is a tuple of {len(items)}, and only you know what they mean. "
                f"Name them all, as in Records(..., names={example[: len(items)]})."
            )
        return {name: _as_tree(value) for name, value in zip(self.names, items, strict=True) if name is not None}

    def _unbatch(self, sequence: Any) -> Iterator[dict[str, Any]]:
        try:
            batches = sequence.num_batches if hasattr(sequence, "num_batches") else len(sequence)
        except (NotImplementedError, TypeError):
            batches = None
        if batches is None:
            raise UsageError("This Sequence has no end. Give it a __len__.")
        for index in range(batches):
            with naming(f"batch {index}"):
                arrays = {
                    name: np.asarray(v) if hasattr(v, "__array__") else v
                    for name, v in flatten(self._name_items(sequence[index])).items()
                }
                sizes = {name: len(v) if isinstance(v, list) or np.ndim(v) else None for name, v in arrays.items()}
                if len(set(sizes.values())) != 1 or None in sizes.values():
                    raise DataError(f"expected arrays of one batch size, found the sizes {sizes}.")
            for values in zip(*arrays.values(), strict=True):
                yield dict(zip(arrays, values, strict=True))


def _as_tree(value: Any) -> Any:
    """A model's several inputs come as a tuple of arrays: they become NAME/0, NAME/1 and so on."""
    if isinstance(value, tuple) and value and all(getattr(item, "ndim", 0) for item in value):
        return {str(index): item for index, item in enumerate(value)}
    return value
