"""Two or more aligned images a record, joined by name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters.image_files import (
    KEY,
    FileRecords,
    Listing,
    as_key,
    images_under,
    pick_images,
    read_headers,
    stem,
)
from shardwright.converters.imaging import BYTES, HEIGHT, WIDTH, ImageOptions, Size, image_feature
from shardwright.converters.source import Context, Source, Survey
from shardwright.errors import DataError, UsageError, unknown
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.storage.paths import Path, matches, natural

Scale = tuple[Fraction, Fraction]
_SAME = (Fraction(1), Fraction(1))
_WILDCARDS = {"**/": "((?:.*/)?)", "*": "([^/]*)", "?": "([^/])"}


class ImagePairs(Source):
    """Images that belong together, such as blurred and sharp, or a photo and its mask.

    Args:
        images: A folder or a glob for each feature. Files are joined by their path under the folder, or by
            what the wildcards match, without the extension. That name is stored as `key`.
        mask: The features that hold class ids, which are kept exactly.
        side_by_side: Each file holds all the features, left to right. Give them all the same folder.
        any_size: Let the images of a record differ in size in any way.
        channels, resize, encoding: How images are stored. `resize` is the size of the smallest feature.
    """

    kind = "pairs"

    def __init__(
        self,
        images: Mapping[str, Path],
        *,
        mask: str | Sequence[str] | None = None,
        side_by_side: bool = False,
        any_size: bool = False,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if not isinstance(images, Mapping) or len(images) < 2 or KEY in images:
            raise UsageError(f"Name two or more images, as in blur=blur/ sharp=sharp/. The name {KEY!r} is taken.")
        self._places = {name: storage.locate(place) for name, place in images.items()}
        self._masks = [mask] if isinstance(mask, str) else list(mask or ())
        self._side_by_side, self._any_size = side_by_side, any_size
        self._options = ImageOptions.parse(channels, resize, encoding)
        for name in self._masks:
            if name not in images:
                raise unknown("image in --mask:", name, images)
        if len(set(self._places.values())) != (1 if side_by_side else len(images)):
            raise UsageError("--side-by-side goes with the same folder or glob for every name, and only with that.")

    def arguments(self) -> dict[str, Any]:
        flags = {
            "mask": self._masks or None,
            "side_by_side": self._side_by_side or None,
            "any_size": self._any_size or None,
        }
        return {"images": self._places, **flags, **self._options.arguments()}

    def survey(self, context: Context) -> Survey:
        notes: list[str] = []
        names = list(self._places)
        places = list(dict.fromkeys(self._places.values()))
        keys, listings, problems = _joined(places, [_keyed(place, notes) for place in places])
        headers_by_place, stamp = read_headers(listings, problems, context)
        if self._side_by_side:
            for index in np.flatnonzero(headers_by_place[0][:, WIDTH] % len(names)).tolist():
                problems.setdefault(
                    index, f"its width, {headers_by_place[0][index, WIDTH]}, does not cut into {len(names)} equal parts"
                )
            headers_by_place[0][:, WIDTH] //= len(names)
            headers_by_place[0][:, BYTES] //= len(names)
            listings, headers_by_place = listings * len(names), headers_by_place * len(names)
        scales = [_SAME] * len(names) if self._any_size else _common_scales(names, headers_by_place, problems)
        records = FileRecords(dict(zip(names, listings, strict=True)), keys, problems)
        records.admit(context)
        features, recipes, size = {}, {}, 0.0
        smallest = min(scales)
        for index, (name, headers, scale) in enumerate(zip(names, headers_by_place, scales, strict=True)):
            options = self._options
            if options.resize:
                height, width = (
                    round(side * own / least) for side, own, least in zip(options.resize, scale, smallest, strict=True)
                )
                options = replace(options, resize=(height, width))
            is_mask = name in self._masks or (name in context.declared and context.declared[name].traits.holds_ids)
            features[name], recipe, taken = image_feature(
                name, np.delete(headers, list(problems), 0), options, context, mask=is_mask
            )
            recipes[name], size = (
                replace(recipe, part=(index, len(names)) if self._side_by_side else None),
                size + taken,
            )
            if is_mask and features[name].shape[2] == 3:
                notes.append(f"The masks of {name} are in colour, so they hold colours and not class ids.")
        features[KEY] = Feature("text", provenance=True)
        return Survey(features, len(keys), size, records.part, lambda: stamp, notes, recipes)


def _keyed(place: str, notes: list[str]) -> tuple[str, list[tuple[str, str]]]:
    """The folder of a place, and the key and the relative path of each image in it."""
    wildcard = re.search(r"[*?]", place)
    if wildcard is None or storage.is_folder(place):
        return place, [(as_key(stem(name)), name) for name in images_under(place, notes)]
    root = place[: wildcard.start()].rpartition("/")[0] or "/"
    pattern = place[len(root) :].lstrip("/")
    pieces = re.split(r"(\*\*/|\*+|\?|\[[^]/]+\])", pattern)
    found = pick_images(root, (url[len(root) :].lstrip("/") for url in matches(place)), notes)
    if not found:
        raise UsageError(f"{storage.shown(place)} matches no image.")
    # Brackets are literal or a set of letters, as `matches` found them to be.
    regex = "".join(
        _WILDCARDS.get(piece, f"(?:{re.escape(piece)}|([^/]))" if piece[0] == "[" else "([^/]*)")
        if index % 2
        else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    ends_in_suffix = re.search(r"\.[^./]*$", pattern)
    suffixes = len(re.findall(r"\*+|\?|\[[^]/]+\]", ends_in_suffix[0])) if ends_in_suffix else 0
    keyed = []
    for name in found:
        match = re.fullmatch(regex, name, re.DOTALL)
        parts = [part.rstrip("/") for part in (match.groups("") if match else (name,))]
        key = "/".join(filter(None, parts[: len(parts) - suffixes] or parts))
        keyed.append((as_key(key if ends_in_suffix else stem(key)), name))
    return root, keyed


def _joined(
    places: Sequence[str], found: Sequence[tuple[str, list[tuple[str, str]]]]
) -> tuple[list[str], list[Listing], dict[int, str]]:
    """Every key of any place, the files of each place by key, and what is wrong with some keys."""
    tables = [dict(sorted(keyed, reverse=True)) for _, keyed in found]
    if not set(tables[0]).intersection(*tables[1:]):
        firsts = [storage.shown(storage.join(root, min(name for _, name in keyed))) for root, keyed in found]
        raise DataError(
            f"No name is common to the images, such as {' and '.join(firsts)}.\n"
            "If they differ by a prefix or a suffix, give globs in which * is the common part: lr='set/*_LR.png'."
        )
    keys = sorted(set().union(*tables), key=natural)
    numbers = {key: index for index, key in enumerate(keys)}
    problems: dict[int, str] = {}
    for place, table, (root, keyed) in zip(places, tables, found, strict=True):
        for key, name in keyed:
            if table[key] != name:
                problems.setdefault(
                    numbers[key], f"{storage.shown(storage.join(root, name))} has the same name, {key!r}"
                )
        for key in numbers.keys() - table.keys():
            problems.setdefault(numbers[key], f"no partner in {storage.shown(place)}")
    listings = [
        Listing(root, [table.get(key, "") for key in keys]) for table, (root, _) in zip(tables, found, strict=True)
    ]
    return keys, listings, problems


def _common_scales(names: Sequence[str], headers_by_place: Sequence[Array], problems: dict[int, str]) -> list[Scale]:
    """Each feature's size over the first's, as most records have it. The others are added to `problems`."""
    scales = []
    for name, headers in zip(names, headers_by_place, strict=True):
        good = np.delete(np.arange(len(headers)), list(problems))
        sizes, inverse = np.unique(
            np.hstack([headers[good, :2], headers_by_place[0][good, :2]]), axis=0, return_inverse=True
        )
        ratios = [(Fraction(h, h0), Fraction(w, w0)) for h, w, h0, w0 in sizes.tolist()]
        votes: Counter[Scale] = Counter()
        for ratio, count in zip(ratios, np.bincount(inverse).tolist(), strict=True):
            votes[ratio] += count
        # A stretch along one axis is a scale only where several records agree on it.
        fair = [ratio for ratio, count in votes.items() if ratio[0] == ratio[1] or count > 1]
        scale = max(fair, key=lambda ratio: (votes[ratio], ratio == _SAME), default=_SAME)
        scales.append(scale)
        for index in good[np.array([ratio != scale for ratio in ratios], bool)[inverse]].tolist():
            own, first = (f"{c[index, WIDTH]}x{c[index, HEIGHT]}" for c in (headers, headers_by_place[0]))
            usual = (
                "the same size"
                if scale == _SAME
                else f"a scale of {scale[1]}" + (f" by {scale[0]}" * (scale[0] != scale[1]))
            )
            problems[index] = (
                f"{names[0]} is {first} and {name} is {own}, where pairs have {usual} (--any-size allows this)"
            )
    return scales
