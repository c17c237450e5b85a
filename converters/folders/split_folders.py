"""Which folders are splits.

A name alone is weak evidence: ImageNet has the classes bullet_train and test_tube. So the folders must be named alike
but for their split (seg_train, seg_test), or hold class folders of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardwright.converters.folders.tree import Folder, Tree
from shardwright.converters.images.names import GENERIC_WORDS, vocabulary, words
from shardwright.converters.own_splits import SPLIT_WORDS, split_in

# Beside train and test, these are splits too. By themselves they are no evidence.
_FURTHER_SPLITS = vocabulary("pred predict prediction predictions unlabeled unlabelled extra holdout trainval")
_TRAINING = ("train", "training")
_MOST_OTHERS = 3


@dataclass(frozen=True)
class SplitFolders:
    """Sibling folders that are, or may be, splits.

    Attributes:
        others: The siblings that are named like no split.
        is_sure: False where they could as well be classes.
        is_plain: Whether they are the top folders, and all are called just "train", "val" and so on.
    """

    splits: Mapping[Folder, str] = field(default_factory=dict)
    others: Sequence[Folder] = ()
    is_sure: bool = False
    is_plain: bool = False

    @property
    def level(self) -> int:
        return len(next(iter(self.splits), ()))


def rest_of(folder: Folder) -> str:
    """A split folder's name without its split: "A" for trainA."""
    found = split_in(folder[-1])
    return found.rest if found else ""


def find(tree: Tree) -> SplitFolders:
    tops = tree.children(())
    inside_wrappers = _among(tree, tree.children(tree.chain(())))
    if len(tops) == 1 and inside_wrappers.is_sure:
        return inside_wrappers
    if tops and all(top[0].lower() in SPLIT_WORDS for top in tops):
        return SplitFolders({top: top[0].lower() for top in tops}, is_sure=True, is_plain=True)
    return inside_wrappers


def _among(tree: Tree, siblings: Sequence[Folder]) -> SplitFolders:
    named = {folder: found.split for folder in siblings if (found := split_in(folder[-1]))}
    further = {}
    for folder in siblings:
        if folder not in named and (found_words := words(folder[-1]) & _FURTHER_SPLITS):
            further[folder] = min(found_words)
    others = [folder for folder in siblings if folder not in named and folder not in further]
    are_several = len(set(named.values())) > 1
    have_folders = any(tree.children(folder) for folder in named)
    if are_several and _are_alike(named):
        is_sure = have_folders or len(others) <= _MOST_OTHERS
    elif are_several and not others:
        is_sure = have_folders
    else:
        has_training = any(folder[-1].lower() in _TRAINING and tree.children(folder) for folder in named)
        is_sure = has_training and len(others) <= _MOST_OTHERS
    if is_sure or (are_several and not others):
        return SplitFolders(named | further, others, is_sure)
    return SplitFolders()


def _are_alike(named: Mapping[Folder, str]) -> bool:
    """Whether two of the names differ only in their splits, numbers and words such as "images"."""
    splits_by_rest: dict[frozenset[str], set[str]] = {}
    for folder, split in named.items():
        splits_by_rest.setdefault(words(rest_of(folder)) - GENERIC_WORDS, set()).add(split)
    return any(len(splits) > 1 for splits in splits_by_rest.values())
