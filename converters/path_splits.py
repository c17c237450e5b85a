"""The splits that the paths of images name: by a folder, as in train/a.png, or by the file, as in train_1.png."""

import functools
import os
from collections.abc import Collection, Sequence

import numpy as np

from shardwright.converters.own_splits import SPLIT_WORDS, split_in
from shardwright.format.dtypes import Array

Splits = Sequence[str | None]  # The split of each record, where it has one.


@functools.lru_cache(maxsize=4096)
def split_of(name: str) -> str | None:
    found = split_in(name)
    return found.split if found else None


def by_folder(paths: Sequence[str], ignored: Collection[str] = ()) -> list[str | None]:
    """The outermost folder decides, as a class inside it may be called "train". Those that all share come last."""
    folders = {folder: folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}}
    shared = len(os.path.commonprefix(list(folders.values())))  # noqa: RUF071 (these are lists of names)
    splits = {}
    for folder, names in folders.items():
        found = (split_of(name) for name in names[shared:] + names[:shared] if name not in ignored)
        splits[folder] = next(filter(None, found), None)
    return [splits[path.rpartition("/")[0]] for path in paths]


def by_file_name(paths: Sequence[str]) -> list[str | None] | None:
    """None unless every file is named for a split."""
    splits: list[str | None] = []
    for path in paths:
        split = split_of(path.rpartition("/")[2])
        if split is None:
            return None
        splits.append(split)
    return splits


def are_several(splits: Splits) -> bool:
    """Whether the records seem to be divided: there are two splits or more, and they hold most of the records."""
    return len(set(splits) - {None}) > 1 and splits.count(None) * 2 <= len(splits)


def named_by(paths: Sequence[str], ignored: Collection[str] = ()) -> Splits:
    """Folders with a name among `ignored` are no splits."""
    splits = by_folder(paths, ignored)
    if are_several(splits):
        return splits
    return by_file_name(paths) or splits


def for_survey(splits: Splits) -> tuple[list[str], Array]:
    """`Survey.splits`. A record that has no split must be a bad one, and counts towards the first."""
    found = {split for split in set(splits) if split is not None}
    names = [word for word in SPLIT_WORDS if word in found] + sorted(found.difference(SPLIT_WORDS))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers.get(split, 0) for split in splits], np.uint8)
