"""Dicts from the user's code as a survey. They stream by only once, so they are spooled."""

import os
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.json_values import kept_whole
from shardwright.blocks.labels import find_classes
from shardwright.blocks.packing import Packer, batched
from shardwright.converters import spool
from shardwright.converters.images.features import ImageOptions, are_masks, image_feature, is_named_like_masks
from shardwright.converters.source import Context, Survey, digest, too_many
from shardwright.errors import DataError, StorageError, UsageError
from shardwright.errors import context as naming
from shardwright.format.dtypes import Array
from shardwright.format.names import flatten

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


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
        return batched(records, {*pictures, *self._context.declared, *self._context.casts}, whole=self._packer.whole)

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
            image, recipes[name], observed.sizes[name] = image_feature(
                name, headers, self._options, self._context, mask=is_mask
            )
            features[name] = replace(image, optional=features[name].optional)
        for name, declared in self._held.items():  # Of these, only gaps can be news.
            if name in features or self._is_closed:
                has_gaps = name not in features or features[name].optional
                features[name] = replace(declared, optional=declared.optional or has_gaps)
        for name, feature in features.items():
            if feature.traits.holds_json and name not in self._context.declared:
                self._context.decisions.take(kept_whole(name))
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
        return _file(os.fspath(value))
    if isinstance(value, Image.Image):
        value = np.asarray(_with_plain_mode(value, holds_ids))
    if getattr(value, "ndim", None) == 2:
        return np.asarray(value)[..., None]
    return value


def _file(path: str) -> bytes:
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
