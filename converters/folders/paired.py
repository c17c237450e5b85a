"""Notice a folder that holds pairs, such as images/ beside masks/, and give the command that reads it."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.converters.folders.tree import Folder, Tree, patterns, shown
from shardwright.converters.images.names import GENERIC_WORDS, MASK_WORDS, stem, vocabulary, words
from shardwright.converters.own_splits import SPLIT_WORDS
from shardwright.converters.pairs.advice import Pairing, Side, pairing
from shardwright.converters.path_splits import are_several, by_folder
from shardwright.errors import DataError, listing, option, spelled

_PICTURE_WORDS = GENERIC_WORDS | vocabulary("left bit rgb input inputs raw original originals frames")
# These may as well be classes, as in a set for telling blurred photos from sharp ones.
_COUNTERPARTS = [
    (vocabulary("blur blurred blurry"), vocabulary("sharp")),
    (vocabulary("lr lq low"), vocabulary("hr hq gt high")),
    (vocabulary("noisy noise hazy haze rain rainy"), vocabulary("clean clear gt norain")),
    (vocabulary("input inputs source"), vocabulary("target targets output outputs")),
    (vocabulary("rgb color image images"), vocabulary("depth depths")),
]
_ROLE_WORDS = MASK_WORDS.union(*itertools.chain.from_iterable(_COUNTERPARTS))
_MOST_SIBLINGS = 12
_STRAY_SHARE = 0.1
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)
_MASK_FILE = re.compile(rf"(.+)([_-](?:{'|'.join(sorted(MASK_WORDS))}))(?:[_-]?\d+)?", re.IGNORECASE)
_SAMPLED_FILES = 200


@dataclass(frozen=True)
class _Roles:
    """Two sibling folders' names. With `is_mask`, the second holds masks."""

    first: str
    second: str
    is_mask: bool
    is_sure: bool


def about_folders(root: str, tree: Tree) -> list[str]:
    """Warnings where the folders may hold pairs, and an error where they surely do."""
    roles = _find_roles(tree)
    if roles is None:
        return []
    firsts, seconds = _named_like(tree, roles.first), _named_like(tree, roles.second)
    names = ("image", "mask") if roles.is_mask else ("input", "target")
    sides = [_side(root, tree, firsts), _side(root, tree, seconds)]
    found = pairing(dict(zip(names, sides, strict=True)))
    title = f"{shown(firsts[0])} and {shown(seconds[0])}"
    as_classes = f"{option('class_level', len(firsts[0]))} if these folders are classes"
    without = f"{option('exclude', patterns(seconds + _other_masks(tree, seconds)))} for the images alone"
    if found is None or found.pairs * 2 < min(len(side.paths) for side in sides) / (len(found.other_kinds) + 1):
        if roles.is_sure:
            return [f"{title} are named like images and their masks. Pass {without}, or {as_classes}."]
        return []
    if not roles.is_sure and found.orphans > _STRAY_SHARE * found.pairs:
        return []
    command = _command(found, roles.is_mask, are_several(by_folder(sides[0].paths)))
    if roles.is_sure:
        lines = [f"{title} hold images and their masks. Pair them:", f"  {command}"]
        raise DataError("\n".join([*lines, f"Or pass {without}, or {as_classes}."]))
    return [f"{title} have files of the same names, so they may be pairs. Use {command}, or pass {as_classes}."]


def _find_roles(tree: Tree) -> _Roles | None:
    families = dict.fromkeys(tuple(child[-1] for child in tree.children(folder)) for folder in tree.total)
    found: list[_Roles] = []
    for names in families:
        if len(names) > _MOST_SIBLINGS:
            continue
        # Beside cloudy/, the folders rain/ and clear/ are plainly classes.
        has_classes = len(names) > 2 and not all(words(name) & _ROLE_WORDS for name in names)
        candidates = filter(None, itertools.starmap(_roles, itertools.permutations(names, 2)))
        found += [roles for roles in candidates if roles.is_sure or not has_classes]
    return max(found, key=lambda roles: roles.is_sure, default=None)


def _roles(first: str, second: str) -> _Roles | None:
    own, other = words(first) - words(second), words(second) - words(first)
    if second.startswith(first) and second[len(first) :] in MASK_WORDS:  # As in trainannot.
        own, other = frozenset(), words(second[len(first) :])
    if other & MASK_WORDS and own <= _PICTURE_WORDS and not words(first) & MASK_WORDS:
        # face/ and face_mask/ may be classes, but train/ and train_masks/ may not.
        return _Roles(first, second, is_mask=True, is_sure=bool(own or words(first) & set(SPLIT_WORDS)))
    if any(own & one and other & two for one, two in _COUNTERPARTS):
        return _Roles(first, second, is_mask=False, is_sure=False)
    return None


def _named_like(tree: Tree, name: str) -> list[Folder]:
    """The outermost folders of this name, or of one that differs only in its split."""
    wanted = _SPLIT_WORD.sub("*", name)
    found = [folder for folder in tree.total if folder and _SPLIT_WORD.sub("*", folder[-1]) == wanted]
    depth = min(map(len, found))
    return [folder for folder in found if len(folder) == depth]


def _other_masks(tree: Tree, masks: Sequence[Folder]) -> list[Folder]:
    """Pascal VOC has SegmentationObject beside SegmentationClass."""
    known = set(masks)
    siblings = [child for parent in dict.fromkeys(mask[:-1] for mask in masks) for child in tree.children(parent)]
    return [folder for folder in siblings if folder not in known and words(folder[-1]) & MASK_WORDS]


def _side(root: str, tree: Tree, folders: Sequence[Folder]) -> Side:
    """The images in some folders of one depth, with a wildcard wherever those folders' names differ."""
    paths = tree.keys_in(folders)
    if len(folders) == 1:
        return Side.under(root, paths)
    *above, last = (set(names) for names in zip(*folders, strict=True))
    levels = [min(names) if len(names) == 1 else "*" for names in above]
    levels.append(min(last) if len(last) == 1 else _SPLIT_WORD.sub("*", min(last)))
    inside = Side.under(root, [path.split("/", len(levels))[-1] for path in paths])
    return Side(root, paths, "/".join([*levels, inside.folders]))


def _command(found: Pairing, is_mask: bool, has_splits: bool) -> str:
    options = []
    if is_mask:
        options.append(option("mask", "mask"))
    if found.orphans:
        options.append(option("matched_only", True))
    command_line = " ".join(["shardwright convert pairs", found.arguments(), *options])
    python = f"sw.ImagePairs({', '.join([found.arguments(), *options])})"
    if has_splits:
        command_line += f" {option('own_splits', True)}"
        python += f" with {option('own_splits', True)}"
    return spelled(command_line=f"`{command_line}`", python=python)


def about_files(root: str, tree: Tree, level: int) -> list[str]:
    """A warning where 7_mask.png lies beside 7.png. The classes were found at `level`."""
    step = len(tree.keys) // _SAMPLED_FILES | 1
    matches = [match for key in tree.keys[::step] if (match := _MASK_FILE.fullmatch(stem(key)))]
    stems = set(map(stem, tree.keys)) if matches else set()
    matches = [match for match in matches if match[1] in stems]
    if not matches:
        return []
    suffix = matches[0][2]
    masks = [key for key in tree.keys if stem(key).endswith(suffix)]
    pictures = [key for key in tree.keys if suffix not in os.path.basename(key)]
    choices = [
        f"pass {option('exclude', [f'**/*{suffix}*'])} for the images alone",
        f"or pass {option('class_level', level)} if all are images",
    ]
    if found := pairing({"image": Side.under(root, pictures), "mask": Side.under(root, masks)}):
        choices.insert(0, f"use {_command(found, True, are_several(by_folder(pictures)))}")
    example = listing([match[0] for match in matches], 2)
    return [f"Files such as {example} look like masks of those beside them: {', '.join(choices)}."]
