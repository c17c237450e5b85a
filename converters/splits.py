"""The one rule that finds splits in names, for every source, which features may group records, and split sizes.

A source gives the paths of its parts: files, HDF5 datasets, sheets. The outermost name in a path that holds a split's
word decides, after the folders that all paths share. So train/val_fold/a.csv beside test/b.csv is in train, and a
class may be called bullet_train. If every path names a split, those are the source's splits. If only some do, and
they look meant as splits, the user is asked.
"""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardwright.converters.source import Context
from shardwright.errors import UsageError, counted, listing
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.resemblance import names_an_entity

NO_GROUPS = "none"  # In place of a feature: the records are independent, whatever they look like.
TRAINING_WORDS = ("train", "training", "trainval")
SPLIT_WORDS = (*TRAINING_WORDS, "val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing")
# Beside those, these are splits too. By themselves they are no evidence.
_FURTHER_WORDS = ("extra", "holdout", "pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled")
_ALL_WORDS = (*SPLIT_WORDS, *_FURTHER_WORDS)
# Words end at anything but a letter, and where a capital follows a small letter. "trainset" has two.
_WORD = re.compile(r"(?i:train[_-]?val)(?![a-z])|[A-Z]?[a-z]+?(?=(?:set|data)?(?![a-z]))|[A-Z]+(?![a-z])")
_ANY_WORD = re.compile("|".join(_ALL_WORDS), re.IGNORECASE)
# What may stand beside a split's word in a name that says nothing else, as in test_images or val2017.csv.
_FILLER = re.compile(r"(?:[\W\d_]|set|data|split|images?|imgs?|files?|\.\w+$)*", re.IGNORECASE)
_STRAY_SHARE = 0.01
_FEW_FILES = 10  # Among so few, a split's word is seldom chance, whatever stands beside it.
_ID_NAME = re.compile(r"(.*[/_ .-])?(?i:u?u?id)|.*[a-z](Id|ID)")
_CATEGORY_NAME = re.compile(r"class|categor|label|type|target|kind|status|token", re.IGNORECASE)


@dataclass(frozen=True)
class SplitName:
    """A name or a path that holds a split: "X_train" is the split "train" with the rest "X"."""

    split: str
    rest: str


@functools.lru_cache(maxsize=4096)
def split_in(name: str, words: tuple[str, ...] = SPLIT_WORDS) -> SplitName | None:
    """None unless the name holds the word of exactly one split: "contest" has none, and "train_test" two."""
    if not _ANY_WORD.search(name):
        return None
    found = [(word, split) for word in _WORD.finditer(name) if (split := re.sub("[_-]", "", word[0].lower())) in words]
    if len({split for _, split in found}) != 1:
        return None
    rest = name
    for word, _ in reversed(found):
        rest = rest[: word.start()] + rest[word.end() :].lstrip("_- ")
    return SplitName(found[0][1], re.sub(r"[_\- ]+(?=\.|$)", "", rest))


def names_an_id(feature: str) -> bool:
    """Whether a feature is named so that records with one value of it may belong together."""
    return names_an_entity(feature) or bool(_ID_NAME.fullmatch(feature) and not _CATEGORY_NAME.search(feature))


def sort_splits(splits: Iterable[str]) -> list[str]:
    """Each split once: train, then val, then test, then any others."""
    found = set(splits)
    return [word for word in _ALL_WORDS if word in found] + sorted(found.difference(_ALL_WORDS))


def assign_splits(splits: Sequence[str], counts: Sequence[int] | int = 1) -> tuple[list[str], Array]:
    """`Survey.splits`, for a source whose part i lies in `splits[i]` and gives the next `counts[i]` records."""
    names = sort_splits(splits)
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.repeat(np.array([numbers[split] for split in splits], np.uint8), counts)


@dataclass(frozen=True)
class NamedSplits:
    """The splits that some paths name.

    Attributes:
        splits: The split of each path.
        rests: Each path without its split's word: train/cat/1.png gives cat/1.png, and x_test gives x.
    """

    splits: Sequence[str]
    rests: Sequence[str]


def find_splits(paths: Sequence[str], context: Context, root: str = "") -> NamedSplits | None:
    """None where the paths name no split. Hand the result to `Survey.splits` even if the user pools them.

    Args:
        paths: Relative, with "/" between their names.
        root: The folder that they start from. It names a lone split if it is plainly called so, as data/test is.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    levels = [folder.split("/") if folder else [] for folder in folders]
    shared = os.path.commonprefix(levels)  # noqa: RUF071 (these are lists of names)
    text = "\n".join(paths).lower()  # One search of all paths is far quicker than one of each.
    has_words = any(word in text for word in SPLIT_WORDS)
    found = [_find_in_path(path, len(shared), SPLIT_WORDS) if has_words else None for path in paths]
    if any(found):
        found = [
            name or _find_in_path(path, len(shared), _FURTHER_WORDS) for name, path in zip(found, paths, strict=True)
        ]
    if not all(found) and not _are_meant_as_splits(paths, found, len(shared), context):
        lone = _lone_split(shared, root)
        return NamedSplits([lone] * len(paths), paths) if lone else None
    training = next((name.split for name in found if name and name.split in TRAINING_WORDS), TRAINING_WORDS[0])
    named = [name or SplitName(training, path) for name, path in zip(found, paths, strict=True)]
    return NamedSplits([name.split for name in named], [name.rest for name in named])


def _find_in_path(path: str, start: int, words: tuple[str, ...]) -> SplitName | None:
    if not _ANY_WORD.search(path):
        return None
    names = path.split("/")
    for level in range(start, len(names)):
        if found := split_in(names[level], words):
            return SplitName(found.split, "/".join(filter(None, [*names[:level], found.rest, *names[level + 1 :]])))
    return None


def _is_plain(name: str) -> bool:
    found = split_in(name)
    return found is not None and _FILLER.fullmatch(found.rest) is not None


def _lone_split(shared: Sequence[str], root: str) -> str | None:
    """The folder in which the user works, and those above it, say nothing about the data."""
    is_above_user = f"{os.getcwd()}/".startswith(f"{root}/")
    for name in [*reversed(shared), *([] if is_above_user else [root.rpartition("/")[2]])]:
        if (found := split_in(name)) and _is_plain(name):
            return found.split
    return None


def _are_meant_as_splits(paths: Sequence[str], found: Sequence[SplitName | None], start: int, context: Context) -> bool:
    """For paths of which not all name a split. ImageNet has bullet_train and test_tube, and Pascal VOC has train."""
    named = [(path, name) for path, name in zip(paths, found, strict=True) if name]
    if not named or context.own_splits is not None:
        return bool(named and context.own_splits)
    splits_by_rest: dict[str, set[str]] = {}
    for _, name in named:
        splits_by_rest.setdefault(name.rest, set()).add(name.split)
    top_names = {path.split("/")[start] for path in paths}

    def is_held_out(path: str, name: SplitName) -> bool:
        names = path.split("/")[start:]
        top = split_in(names[0])
        has_twin = len(splits_by_rest[name.rest]) > 1 or (top is not None and top.rest in top_names)
        is_one_of_few_files = len(names) == 1 and len(paths) <= _FEW_FILES
        return name.split not in TRAINING_WORDS and (has_twin or is_one_of_few_files or any(map(_is_plain, names)))

    held_out = [path for path, name in named if is_held_out(path, name)]
    have_folder = any(_is_plain(name) for path in held_out for name in path.split("/")[start:-1])
    if not have_folder and len(held_out) < _STRAY_SHARE * len(paths):  # Such as one test.jpg among the photos.
        return False

    def tops(some: Iterable[str]) -> str:
        return listing(list(dict.fromkeys(path.split("/")[start] for path in some)), 3)

    others = tops(path for path, name in zip(paths, found, strict=True) if not name)
    context.decisions.ask(
        f"Some names tell a split ({tops(path for path, _ in named)}), and others do not ({others}).",
        Answer("they are splits, and the others are for training", {"own_splits": True}),
        Answer("they are no splits", {"own_splits": False}),
    )
    return True


def apportion(shares: Mapping[str, float], count: int, *, may_be_empty: bool = False) -> list[int]:
    """Each share of `count`, rounded so that the largest remainders go up."""
    exact = [Fraction(str(share)) for share in shares.values()]
    quotas = [share * count / sum(exact) for share in exact]
    counts = [int(quota) for quota in quotas]
    for index in sorted(range(len(counts)), key=lambda i: counts[i] - quotas[i])[: count - sum(counts)]:
        counts[index] += 1
    for name, size in zip(shares, counts, strict=True):
        if not size and not may_be_empty:
            raise UsageError(
                f"Split {name!r} would be empty: {shares[name]:g} of {counted(count, 'record')} rounds to 0."
            )
    return counts
