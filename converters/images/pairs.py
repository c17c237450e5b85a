"""Two or more aligned images a record, joined by name."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from shardwright import storage
from shardwright.converters.image_features import BYTES, HEIGHT, PALETTE, WIDTH, are_large, choose_image_feature
from shardwright.converters.images import masks
from shardwright.converters.images.discovery import FoundImages, find_images
from shardwright.converters.images.file_records import IMAGE, KEY, FileColumn, FileRecords, find_copies, read_headers
from shardwright.converters.images.pairing import Side, find_pairing
from shardwright.converters.listing import Glob, follow_links
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    flag,
    positional,
    switch,
)
from shardwright.converters.source import Context, Source, Survey
from shardwright.converters.splits import assign_splits, find_splits, split_in
from shardwright.errors import DataError, UsageError, counted, listing, option, spelled, unknown
from shardwright.images.header import RGB
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.storage.paths import Path, natural_key

_STRAY_ORPHANS = 5
_STRAY_SHARE = 0.1


def _parse_images(images: Mapping[str, Path] | Sequence[Path]) -> dict[str, str]:
    if isinstance(images, list | tuple):
        images = _name_after_folders(images)
    if not isinstance(images, Mapping) or len(images) < 2 or KEY in images:
        example = spelled(command_line="blur=blur/ sharp=sharp/", python="{'blur': 'blur/', 'sharp': 'sharp/'}")
        raise UsageError(f"Name two or more images, as in {example}. The name {KEY!r} is taken.")
    return {name: storage.locate(place) for name, place in images.items()}


@dataclass(eq=False, repr=False)
class ImagePairs(ImageOptions, Source):
    """Aligned images, joined by name: blur/ sharp/, or x=blur/ y=sharp/.

    Files are joined by their path under their folder, or by what the wildcards match, without the extension. That name
    is stored as `key`. A size to store them at is that of the smallest feature.

    Names may differ by words or numbers at either end, as `fern.png` and `gt_fern.png` do, but files are never paired
    by their order. A file that two globs match belongs to the narrower one. A file without a partner is a bad record,
    and so is a pair whose sizes are not in the proportion that most pairs have.

    Grey or palette images are masks if their feature is named so, or if a sample of six has few values. A mask keeps
    its palette indexes and grey values exactly, and stays RGB if all masks are.

    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for folder, side in (("small", 8), ("large", 16)):
    ...     Path(folder).mkdir()
    ...     Image.new("RGB", (side, side), "teal").save(f"{folder}/1.jpg")
    >>> _ = sw.convert(sw.ImagePairs({"lr": "small", "hr": "large"}), "out")
    >>> record = sw.open("out")[0]
    >>> record["lr"].shape, record["hr"].shape
    ((8, 8, 3), (16, 16, 3))
    """

    kind = "pairs"

    images: Parsed = positional(
        "{name: a folder or a glob}, or a list of folders that name their features.",
        "[NAME=]DIR_OR_GLOB...",
        many=True,
        parse=_parse_images,
    )
    mask: Sequence[str] = flag("An image of class ids, which are kept exactly.", "NAME", many=True)
    picture: Sequence[str] = flag("An ordinary picture, though it looks like a mask.", "NAME", many=True)
    palette: str | None = flag("What tells the classes of masks with a palette.", choices=("ids", "colours"))
    side_by_side: bool = switch("Cut each file into the names, left to right; give all one folder.")
    any_size: bool = switch("Let a record's images differ in size in any way.")
    matched_only: bool = switch("Leave out the files that have no partner.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (*self.mask, *self.picture):
            if name not in self.images:
                raise unknown("image", name, self.images)
        if both := [name for name in self.mask if name in self.picture]:
            raise UsageError(f"{option('mask', both[0])} and {option('picture', both[0])} contradict each other.")
        distinct = len(set(self.images.values()))
        if self.side_by_side and distinct > 1:
            raise UsageError(f"{option('side_by_side', True)} needs the same folder or glob for every name.")
        if not self.side_by_side and distinct < len(self.images):
            raise UsageError(
                f"Two names have the same folder or glob. Pass {option('side_by_side', True)} if each file holds "
                "all the images, or give each name a glob of its own, such as 'set/*_LR.png'."
            )

    @classmethod
    def from_command_line(cls, **given: Any) -> Self:
        """An image has one place, and any name: 2x=hr/ is a name and a folder."""
        places = given.pop("images")
        if not any("=" in text for text in places):
            return cls(places, **given)
        images = {name: place for name, _, place in (text.partition("=") for text in places)}
        if len(images) < len(places) or not all(images) or not all(images.values()):
            raise UsageError(
                "Give each image a name of its own, and quote globs, as in lr='set/*_LR.png' hr='set/*_HR.png'."
            )
        return cls(images, **given)

    def survey(self, context: Context) -> Survey:
        names = list(self.images)
        distinct = names[:1] if self.side_by_side else names
        places = _join_places({name: self.images[name] for name in distinct}, context)
        notes = [note for place in places for note in place.found.notes()]
        keys = self._keys(places, notes, context)
        causes = _causes(places, keys)
        listings = [FileColumn(place.found.root, [place.files.get(key, "") for key in keys]) for place in places]
        splits = _own_splits(listings, keys, context)
        tables, stamp = read_headers(listings, causes, context)
        large = [are_large(table) for table in tables]
        if self.side_by_side:
            large, listings = large * len(names), listings * len(names)
            tables = [_cut_apart(tables[0], len(names), causes)] * len(names)
        headers, files = dict(zip(names, tables, strict=True)), dict(zip(names, listings, strict=True))
        scales = dict.fromkeys(names, _SAME) if self.any_size else _common_scales(headers, causes)
        records = FileRecords(files, keys, causes, large=dict(zip(names, large, strict=True)))
        records.admit(context)

        good = np.delete(np.arange(len(keys)), list(causes))
        features, recipes, size = {}, {}, 0.0
        for index, name in enumerate(names):
            own = headers[name][good]
            is_mask = self._is_mask(name, files[name], headers[name], good, context)
            if is_mask and self.palette == masks.COLOURS:
                own[:, PALETTE] = 0
            options = _scale_options(ImageOptions.of(self), scales[name], min(scales.values()))
            features[name], recipes[name], taken = choose_image_feature(name, own, options, context, mask=is_mask)
            size += taken
            if self.side_by_side:
                recipes[name] = replace(recipes[name], part=(index, len(names)))
            if is_mask and features[name].shape[2] == RGB:
                notes.append(f"The masks of {name} are in colour, so they hold colours and not class ids.")
            elif is_mask and self.palette is None:
                masks.require_one_palette(name, files[name].pick(good[own[:, PALETTE] != 0]), context)
        # Masks are no sign of a copy: all empty ones are equal.
        picture = next((name for name in names if not features[name].traits.holds_ids), None)
        return Survey(
            features | {KEY: Feature("text", provenance=True)},
            len(keys),
            size,
            records.part,
            lambda: stamp,
            notes=notes,
            recipes=recipes,
            splits=splits,
            record=self._describe_record(),
            left_out=list(dict.fromkeys(item for place in places for item in place.found.left_out())),
            parents=None if picture is None else find_copies(files[picture], headers[picture][:, BYTES], context),
        )

    def _keys(self, places: Sequence["_KeyedFiles"], notes: list[str], context: Context) -> list[str]:
        common, every = _common_keys(places), _all_keys(places)
        orphans = sorted(every - common, key=natural_key)
        if orphans and self.matched_only:
            notes.append(f"Left out {counted(len(orphans), 'name')} with no partner: {listing(orphans, 5)}.")
        elif len(orphans) > context.budget(len(every)) and not _are_strays(len(orphans), len(common)):
            holder = next(place for place in places if orphans[0] in place.files)
            lacker = next(place for place in places if orphans[0] not in place.files)
            raise context.decisions.stop(
                f"{holder.found.shown(holder.files[orphans[0]])} has no partner in {storage.shown(lacker.place)} "
                f"({len(orphans):,} such names: {listing(orphans, 3)}). Add the files, if they are missing.",
                Answer(f"the {counted(len(common), 'complete record')} will do", {"matched_only": True}),
            )
        return sorted(common if self.matched_only else every, key=natural_key)

    def _is_mask(self, name: str, files: FileColumn, headers: Array, good: Array, context: Context) -> bool:
        if name in self.mask or name in self.picture:
            return name in self.mask
        if name in context.declared:
            return context.declared[name].traits.holds_ids
        # A file with several parts has one mode for them all, which is a picture's.
        evidence = None if self.side_by_side else masks.find_mask_evidence(name, files, headers, good)
        if evidence:
            other = Answer("they are pictures", {"picture": [name]})
            text = f"The values of {name} are kept exactly, as masks: {evidence}."
            context.decisions.take(text, {"mask": [name]}, other=other)
        return bool(evidence)

    def _describe_record(self) -> str:
        places = [storage.shown(place) for place in self.images.values()]
        if self.side_by_side:
            return f"a file of {places[0]}, cut into {listing(list(self.images))}"
        return f"the images of one name in {' and '.join(places)}"


def _name_after_folders(places: Sequence[Path]) -> dict[str, Path]:
    """Each by the innermost of its folders that tells it from the others, as images/train beside masks/train.

    A split's word is left out, so that the other splits give the same features: train/ and train_masks/ are image and
    masks.
    """
    urls = [storage.locate(place) for place in places]
    levels = zip(*(reversed(url.split("/")) for url in urls), strict=False)
    folders = next((names for names in levels if len(set(names)) == len(urls)), ())
    names = [(found.rest or IMAGE) if (found := split_in(name)) else name for name in folders]
    if len(set(names)) < len(urls) or any(re.search("[*?]", url) or storage.is_file(url) for url in urls):
        example = spelled(command_line="lr='set/*_LR.png' hr='set/*_HR.png'", python="{'lr': 'set/*_LR.png', ...}")
        raise UsageError(f"Only folders of different names can name their images. Name each, as in {example}.")
    return dict(zip(names, places, strict=True))


def _own_splits(
    listings: Sequence[FileColumn], keys: Sequence[str], context: Context
) -> tuple[list[str], Array] | None:
    """By the first feature's paths, from the folder that holds all features, as test/ holds blur/ and sharp/."""
    roots = [f"{files.root}/" for files in listings]
    root = os.path.commonprefix(roots).rpartition("/")[0]  # noqa: RUF071 (commonpath would fold "//")
    start = roots[0][len(root) + 1 :].rstrip("/").rpartition("/")[2]
    # A record that lacks its first file is bad, and has only its key to go by.
    paths = [f"{start}/{name or key}".lstrip("/") for name, key in zip(listings[0].names, keys, strict=True)]
    named = find_splits(paths, context, root)
    return assign_splits(named.splits) if named else None


@dataclass(frozen=True)
class _KeyedFiles:
    """`files` has the file of each key, and `doubles` a second one for the keys that have several."""

    place: str
    found: FoundImages
    files: dict[str, str]
    doubles: dict[str, str]

    @classmethod
    def of(cls, place: str, found: FoundImages) -> "_KeyedFiles":
        files: dict[str, str] = {}
        doubles: dict[str, str] = {}
        for name in sorted(found.images):
            key = found.key(name)
            if files.setdefault(key, name) != name:
                doubles.setdefault(key, name)
        return cls(place, found, files, doubles)

    def changed(self, **changes: Any) -> "_KeyedFiles":
        return self.of(self.place, replace(self.found, **changes))


def _common_keys(places: Sequence[_KeyedFiles]) -> set[str]:
    return set(places[0].files).intersection(*(place.files for place in places[1:]))


def _all_keys(places: Sequence[_KeyedFiles]) -> set[str]:
    return {key for place in places for key in place.files}


def _are_strays(orphans: int, pairs: int) -> bool:
    """Whether orphans are few enough to be an accident, and not the way that the folders are laid out."""
    if orphans > _STRAY_ORPHANS:
        return orphans <= _STRAY_SHARE * pairs
    return orphans == 1 or orphans < pairs


def _join_places(named: Mapping[str, str], context: Context) -> list[_KeyedFiles]:
    """The places, with keys under which their files pair up."""
    places = [_KeyedFiles.of(place, find_images(place)) for place in named.values()]
    if len(_common_keys(places)) < len(_all_keys(places)):
        places = [_with_needed_links(place, places) for place in places]
        places = [_without_others_files(place, places) for place in places]
    pairs = len(_common_keys(places))
    orphans = len(_all_keys(places)) - pairs
    if pairs and (not orphans or _are_strays(orphans, pairs)):
        return places
    sides = [Side(place.found.root, place.found.images) for place in places]
    found = find_pairing(dict(zip(named, sides, strict=True)))
    if found is None or found.pairs <= pairs:
        if pairs:
            return places
        firsts = " and ".join(place.found.shown(place.found.images[0]) for place in places)
        raise DataError(
            f"No name is common to the images, such as {firsts}. Files are never paired by their order. Give "
            "partners the same name, or give globs whose * match the same, such as 'big/*.png' and 'low/small*.png'."
        )
    if found.unmatched or found.orphans > found.pairs:
        text = f"The names differ, and {counted(found.pairs, 'pair')} can be made of some of the files."
        raise context.decisions.stop(text, *found.answers())
    globs = " and ".join(map(storage.shown, found.places().values()))
    context.decisions.take(f"The names differ, so {globs} are paired by their wildcards.", {"images": found.places()})
    return [place.changed(glob=Glob.of(own)) for place, own in zip(places, found.patterns.values(), strict=True)]


def _with_needed_links(place: _KeyedFiles, places: Sequence[_KeyedFiles]) -> _KeyedFiles:
    """Records may share an image through links, as several noisy shots share their clean one."""
    found = place.found
    lacking = _all_keys(places) - place.files.keys()
    added, skipped = follow_links(found.images, found.skipped, lambda name: found.key(name) in lacking)
    return place.changed(images=[*found.images, *added], skipped=skipped)


def _without_others_files(place: _KeyedFiles, places: Sequence[_KeyedFiles]) -> _KeyedFiles:
    """*.png also matches what *_mask.png does. Such a file has no partner, and belongs to the narrower place."""
    found, common = place.found, _common_keys(places)
    narrower = [other.found for other in places if len(other.found.images) < len(found.images)]
    taken = {other.url(name) for other in narrower for name in other.images}
    own = [name for name in found.images if found.key(name) in common or found.url(name) not in taken]
    return place.changed(images=own)


def _causes(places: Sequence[_KeyedFiles], keys: Sequence[str]) -> dict[int, str]:
    causes: dict[int, str] = {}
    for place in places:
        for position, key in enumerate(keys):
            if key in place.doubles:
                causes.setdefault(position, f"{place.found.shown(place.doubles[key])} has the same name, {key!r}")
            elif key not in place.files:
                causes.setdefault(position, f"no partner in {storage.shown(place.place)}")
    return causes


_Scale = tuple[Fraction, Fraction]  # An image's height and width, over those of its record's first image.
_SAME = (Fraction(1), Fraction(1))


def _scale_text(scale: _Scale) -> str:
    height, width = scale
    if height != width:
        return f"a scale of {width} by {height}"
    return "the same size" if scale == _SAME else f"a scale of {width}"


def _cut_apart(headers: Array, parts: int, causes: dict[int, str]) -> Array:
    """The headers of one part of each side-by-side image. Those that do not divide are added to `causes`."""
    for index in np.flatnonzero(headers[:, WIDTH] % parts).tolist():
        causes.setdefault(index, f"its width, {headers[index, WIDTH]}, does not cut into {parts} equal parts")
    cut = headers.copy()
    cut[:, [WIDTH, BYTES]] //= parts
    return cut


def _common_scales(headers: Mapping[str, Array], causes: dict[int, str]) -> dict[str, _Scale]:
    """Each feature's scale, as most records have it. The other records are added to `causes`."""
    first_name, first = next(iter(headers.items()))
    scales = {}
    for name, own in headers.items():
        good = np.delete(np.arange(len(own)), list(causes))
        both = np.hstack([own[good][:, [HEIGHT, WIDTH]], first[good][:, [HEIGHT, WIDTH]]])
        distinct, inverse = np.unique(both, axis=0, return_inverse=True)
        found = [(Fraction(h, first_h), Fraction(w, first_w)) for h, w, first_h, first_w in distinct.tolist()]
        scales[name] = _commonest(found, np.bincount(inverse).tolist())
        is_odd = np.array([scale != scales[name] for scale in found], bool)[inverse]
        for index in good[is_odd].tolist():
            causes[index] = (
                f"{first_name} is {_size(first[index])} and {name} is {_size(own[index])}, "
                f"where pairs have {_scale_text(scales[name])} ({option('any_size', True)} allows this)"
            )
    return scales


def _commonest(scales: list[_Scale], counts: list[int]) -> _Scale:
    votes: Counter[_Scale] = Counter()
    for scale, count in zip(scales, counts, strict=True):
        votes[scale] += count
    # A stretch along one axis is a scale only where several records agree on it.
    fair = [scale for scale, count in votes.items() if scale[0] == scale[1] or count > 1]
    return max(fair, key=lambda scale: (votes[scale], scale == _SAME), default=_SAME)


def _size(header: Array) -> str:
    return f"{header[WIDTH]}x{header[HEIGHT]}"


def _scale_options(options: ImageOptions, own: _Scale, smallest: _Scale) -> ImageOptions:
    """How to store one feature, if the smallest is stored as `options` say."""
    taller, wider = own[0] / smallest[0], own[1] / smallest[1]
    if options.resize:
        return replace(options, resize=(round(options.resize[0] * taller), round(options.resize[1] * wider)))
    if options.shorter_side and own != smallest:
        raise UsageError(
            f"{option('shorter_side')} would round the sizes of each feature by themselves, and pairs would lose "
            f"their scale. Use {option('resize')}, which keeps it."
        )
    return options
