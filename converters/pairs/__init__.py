"""Two or more aligned images a record, joined by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters import path_splits
from shardwright.converters.images.records import KEY, FileRecords, Listing, read_headers
from shardwright.converters.imaging import ImageOptions, Size, are_large, as_list, image_feature
from shardwright.converters.own_splits import pooled_warning
from shardwright.converters.pairs import masks, sizes
from shardwright.converters.pairs.joining import Joined, join
from shardwright.converters.source import Context, Source, Survey
from shardwright.errors import DataError, UsageError, listing, option, spelled, unknown
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.channels import RGB
from shardwright.storage.paths import Path


class ImagePairs(Source):
    """Images that belong together, such as blurred and sharp, or a photo and its mask.

    Args:
        images: A folder or a glob for each feature. Files are joined by their path under the folder, or by
            what the wildcards match, without the extension. That name is stored as `key`.
        mask: The features that hold class ids, which are kept exactly.
        picture: The features that are ordinary pictures, though they look like masks.
        side_by_side: Each file holds all the features, left to right. Give them all the same folder.
        any_size: Let the images of a record differ in size in any way.
        matched_only: Leave out the files that have no partner.
        channels, resize, encoding: How images are stored. `resize` is the size of the smallest feature.
    """

    kind = "pairs"

    def __init__(
        self,
        images: Mapping[str, Path],
        *,
        mask: str | Sequence[str] | None = None,
        picture: str | Sequence[str] | None = None,
        side_by_side: bool = False,
        any_size: bool = False,
        matched_only: bool = False,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if not isinstance(images, Mapping) or len(images) < 2 or KEY in images:
            example = spelled(command_line="blur=blur/ sharp=sharp/", python="{'blur': 'blur/', 'sharp': 'sharp/'}")
            raise UsageError(f"Name two or more images, as in {example}. The name {KEY!r} is taken.")
        self._places = {name: storage.locate(place) for name, place in images.items()}
        self._masks = as_list(mask)
        self._pictures = as_list(picture)
        self._side_by_side = side_by_side
        self._any_size = any_size
        self._matched_only = matched_only
        self._options = ImageOptions.parse(channels, resize, encoding)
        self._check_names()

    def _check_names(self) -> None:
        for keyword, names in (("mask", self._masks), ("picture", self._pictures)):
            for name in names:
                if name not in self._places:
                    raise unknown(f"image in {option(keyword)}:", name, self._places)
        if both := [name for name in self._masks if name in self._pictures]:
            raise UsageError(f"{option('mask', both[0])} and {option('picture', both[0])} contradict each other.")
        distinct = len(set(self._places.values()))
        if self._side_by_side and distinct > 1:
            raise UsageError(f"{option('side_by_side', True)} needs the same folder or glob for every name.")
        if not self._side_by_side and distinct < len(self._places):
            raise UsageError(
                f"Two names have the same folder or glob. Pass {option('side_by_side', True)} if each file holds "
                "all the images, or give each name a glob of its own, such as 'set/*_LR.png'."
            )

    def arguments(self) -> dict[str, Any]:
        return {
            "images": self._places,
            "mask": self._masks or None,
            "picture": self._pictures or None,
            "side_by_side": self._side_by_side or None,
            "any_size": self._any_size or None,
            "matched_only": self._matched_only or None,
            **self._options.arguments(),
        }

    def survey(self, context: Context) -> Survey:
        names = list(self._places)
        joined = join(self._places, context, matched_only=self._matched_only)
        causes, notes, listings = dict(joined.causes), list(joined.notes), joined.listings
        tables, stamp = read_headers(listings, causes, context)
        large = [are_large(table) for table in tables]
        if self._side_by_side:
            large = large * len(names)
            listings = listings * len(names)
            tables = [sizes.cut_apart(tables[0], len(names), causes)] * len(names)
        headers = dict(zip(names, tables, strict=True))
        scales = dict.fromkeys(names, sizes.SAME) if self._any_size else sizes.common_scales(headers, causes)
        files = dict(zip(names, listings, strict=True))
        records = FileRecords(files, joined.keys, causes, large=dict(zip(names, large, strict=True)))
        records.admit(context)

        good = np.delete(np.arange(len(joined.keys)), list(causes))
        features, recipes, size = {}, {}, 0.0
        for index, name in enumerate(names):
            options = replace(self._options, resize=sizes.resized(self._options.resize, name, scales))
            is_mask = self._is_mask(name, context)
            features[name], recipes[name], taken = image_feature(
                name, headers[name][good], options, context, mask=is_mask
            )
            size += taken
            if self._side_by_side:
                recipes[name] = replace(recipes[name], part=(index, len(names)))
            if is_mask and features[name].shape[2] == RGB:
                notes.append(f"The masks of {name} are in colour, so they hold colours and not class ids.")
        features[KEY] = Feature("text", provenance=True)

        warnings = self._mask_warnings(records.images, headers, good, context)
        splits = _own_splits(joined, context, warnings)
        return Survey(
            features,
            len(joined.keys),
            size,
            records.part,
            lambda: stamp,
            notes,
            recipes,
            splits,
            record=self._record(),
            warnings=warnings,
            left_out=joined.left_out,
        )

    def _is_mask(self, name: str, context: Context) -> bool:
        return name in self._masks or (name in context.declared and context.declared[name].traits.holds_ids)

    def _mask_warnings(
        self, files: Mapping[str, Listing], headers: Mapping[str, Array], good: Array, context: Context
    ) -> list[str]:
        if self._side_by_side:  # One file has one mode for all its parts, which is a picture's.
            return []
        settled = {*self._masks, *self._pictures, *context.declared}
        unsettled = [name for name in self._places if name not in settled]
        doubts = [masks.doubt(name, files[name], headers[name], good) for name in unsettled]
        return [doubt for doubt in doubts if doubt]

    def _record(self) -> str:
        places = [storage.shown(place) for place in self._places.values()]
        if self._side_by_side:
            return f"a file of {places[0]}, cut into {listing(list(self._places))}"
        return f"the images of one name in {' and '.join(places)}"


def _own_splits(joined: Joined, context: Context, warnings: list[str]) -> tuple[list[str], Array] | None:
    if context.own_splits is False:
        return None
    # A record that lacks its first file is bad, and has only its key to go by.
    paths = [name or key for name, key in zip(joined.listings[0].names, joined.keys, strict=True)]
    splits = path_splits.named_by(paths)
    if not context.own_splits:
        if path_splits.are_several(splits):
            warnings.append(pooled_warning("paths", filter(None, splits)))
        return None
    unnamed = [path for index, path in enumerate(paths) if splits[index] is None and index not in joined.causes]
    if unnamed:
        raise DataError(
            f"{option('own_splits', True)} needs train, val or test in the path of every image, and finds no such "
            f"word in {listing(unnamed, 3)}. Convert each split by itself, with {option('split')}."
        )
    return path_splits.for_survey(splits)
