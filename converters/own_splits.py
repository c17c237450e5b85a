"""Splits that a source spells out in its own names, such as train/, X_test or valid-0.parquet."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright import storage
from shardwright.converters.source import Context
from shardwright.errors import DataError, listing, option
from shardwright.format.dtypes import Array

SPLIT_WORDS = ("train", "training", "val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing")
# Words end at anything but a letter, and where a capital follows a small letter. "trainset" has two.
_WORD = re.compile(r"[A-Z]?[a-z]+?(?=(?:set|data)?(?![a-z]))|[A-Z]+(?![a-z])")
_SEPARATORS = "_-. /"


@dataclass(frozen=True)
class SplitName:
    """A name that holds a split: "X_train" is the split "train" with the rest "X"."""

    split: str
    rest: str


def split_in(name: str) -> SplitName | None:
    """None unless the name holds the word of exactly one split: "contest" has none, and "train_val" two."""
    words = [word for word in _WORD.finditer(name) if word[0].lower() in SPLIT_WORDS]
    if len({word[0].lower() for word in words}) != 1:
        return None
    rest = name
    for word in reversed(words):
        before, after = rest[: word.start()], rest[word.end() :]
        rest = before + after.lstrip(_SEPARATORS)
    return SplitName(words[0][0].lower(), rest.strip(_SEPARATORS))


def in_order(splits: Iterable[str]) -> list[str]:
    """Each split once: train, then val, then test."""
    return sorted(set(splits), key=SPLIT_WORDS.index)


def splits_of_paths(paths: Sequence[str]) -> list[str | None]:
    """The split that each path names. Folders that all of them share do not count, as in /home/test/data."""
    start = os.path.commonprefix(list(paths))  # noqa: RUF071 (commonpath would fold the "//" of a URL)
    shared = len(start.rpartition("/")[0])
    found: list[str | None] = []
    for path in paths:
        # The part nearest the file decides: train/val-0.csv is in val.
        names = filter(None, map(split_in, reversed(path[shared:].split("/"))))
        found.append(next((name.split for name in names), None))
    return found


def pooled_warning(what: str, splits: Iterable[str]) -> str:
    """`what` is "files", "folders" or the like."""
    return (
        f"The {what} are named like splits ({listing(in_order(splits))}), and their records were pooled. Pass "
        f"{option('own_splits', True)} to keep them apart, or {option('own_splits', False)} if pooling is right."
    )


def by_path(
    paths: Sequence[str], counts: Sequence[int], context: Context, warnings: list[str], what: str = "files"
) -> tuple[list[str], Array] | None:
    """`Survey.splits` for a source in which path i gives the next `counts[i]` records.

    Unless the user asked for them, there are none, and `warnings` gains one if the paths name several.
    """
    splits = splits_of_paths(paths)
    named = [split for split in splits if split is not None]
    if not context.own_splits:
        if context.own_splits is None and len(set(named)) > 1:
            warnings.append(pooled_warning(what, named))
        return None
    if len(named) < len(splits):
        unnamed = [storage.shown(path) for path, split in zip(paths, splits, strict=True) if split is None]
        raise DataError(
            f"{option('own_splits', True)} needs train, val or test in every name, and finds no such word in "
            f"{listing(unnamed, 3)}. Convert each split by itself, with {option('split')}."
        )
    names = in_order(named)
    return names, np.repeat(np.array([names.index(split) for split in named], np.uint8), counts)
