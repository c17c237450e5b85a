"""The other readings that class folders may have. Each doubt is a warning that names the options for both."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from shardwright.converters.folders.classes import ClassFolders, in_file_name
from shardwright.converters.folders.split_folders import rest_of
from shardwright.converters.folders.tree import Folder, Tree, patterns, shown
from shardwright.converters.images.names import GENERIC_WORDS, MASK_WORDS, is_generic, vocabulary, words
from shardwright.converters.own_splits import SPLIT_WORDS
from shardwright.converters.path_splits import Splits
from shardwright.errors import listing, option

_PART_WORDS = GENERIC_WORDS | vocabulary("part parts batch fold shard chunk")
# What cameras and scripts call their files.
_NO_CLASS_WORDS = GENERIC_WORDS.union(
    MASK_WORDS,
    SPLIT_WORDS,
    vocabulary("dsc dscn dscf pxl gopr dji mvimg im p frame scan screenshot sample file tile page slice copy"),
)
_SAMPLED_NAMES = 5000


def about_folders(tree: Tree, classes: ClassFolders, splits: Mapping[Folder, str]) -> list[str]:
    """`splits` gives the split of each branch, if they are splits."""
    if not classes.names:
        return []
    doubts = [
        _wrapper_among_classes(tree, classes) or _deeper_classes(classes) or _no_classes(classes),
        _split_among_classes(classes),
        _different_classes(classes, splits),
    ]
    return [doubt for doubt in doubts if doubt]


def _as_read(classes: ClassFolders) -> str:
    return option("class_level", classes.level())


def _class_folders(classes: ClassFolders) -> list[Folder]:
    return list(dict.fromkeys(map(classes.class_folder, classes.names)))


def are_mere_parts(classes: ClassFolders) -> bool:
    """Whether the classes are one called img_align, or images_part_1 and images_part_2."""
    found = {words(name) for name in classes.names.values()}
    return len(found) == 1 and bool(found.pop() & _PART_WORDS)


def _no_classes(classes: ClassFolders) -> str | None:
    if not are_mere_parts(classes):
        return None
    names = sorted(set(classes.names.values()))
    return (
        f"Took {listing(names, 4)} for classes, though such names tell of none. Pass {option('class_level', 0)} "
        f"for no classes, or {_as_read(classes)} if this is right."
    )


def _wrapper_among_classes(tree: Tree, classes: ClassFolders) -> str | None:
    """One class has all the others' names inside it, or is a folder such as images/ with classes of its own."""
    folders = _class_folders(classes)
    names = {folder[-1] for folder in folders}
    wrappers = [folder for folder in folders if tree.children(tree.chain(folder)) and not tree.direct[folder]]
    if len(wrappers) == len(folders):
        return None
    for folder in wrappers:
        inner = [child[-1] for child in tree.children(tree.chain(folder))]
        if names.issuperset(inner):
            advice = f"{option('exclude', patterns([folder]))} to leave it out"
        elif is_generic(folder[-1]):
            siblings = [other for other in tree.children(folder[:-1]) if other != folder]
            advice = f"{option('exclude', patterns(siblings))} to take those for the classes"
        else:
            continue
        return (
            f"Took {shown(folder)} for a class, though it holds the folders {listing(inner, 4)}. Pass {advice}, "
            f"or {_as_read(classes)} if this is right."
        )
    return None


def _deeper_classes(classes: ClassFolders) -> str | None:
    """Every class is divided further, as an alphabet is into characters."""
    insides = {folder: folder[len(classes.class_folder(folder)) :] for folder in classes.names}
    for below in range(min(map(len, insides.values())), 0, -1):
        inner = list(dict.fromkeys(folder[: len(folder) - len(inside) + below] for folder, inside in insides.items()))
        names = {folder[-1] for folder in inner}
        sizes = Counter(folder[:-1] for folder in inner)
        are_divided = sum(size > 1 for size in sizes.values()) * 2 > len(sizes)
        are_splits = any(name.lower() in SPLIT_WORDS for name in names)
        if are_divided and not are_splits and not all(map(is_generic, names)):
            return _deeper_warning(classes, inner, below)
    return None


def _deeper_warning(classes: ClassFolders, inner: Sequence[Folder], below: int) -> str:
    level, example = classes.level(below), inner[0]
    names = {folder[-1] for folder in inner}
    are_repeated = len({folder[-2:] for folder in inner}) > len(names)
    # character01 of one alphabet has nothing to do with character01 of the next.
    are_numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1 and bool(words(example[-1]))
    choices = []
    if not (are_repeated and are_numbered):
        choices.append(f"{option('class_level', level)} for classes such as {example[-1]}")
    if are_repeated:
        choices.append(f"{option('class_level', [level - 1, level])} for classes such as {'/'.join(example[-2:])}")
    return (
        f"Took {listing(sorted(set(classes.names.values())), 3)} for the classes, though they are divided into "
        f"further folders. Pass {', '.join(choices)}, or {_as_read(classes)} if this is right."
    )


def _split_among_classes(classes: ClassFolders) -> str | None:
    """A folder named train is left alone, as that is a common class."""
    folders = [folder for folder in _class_folders(classes) if folder[-1].lower() in SPLIT_WORDS[1:]]
    if not folders:
        return None
    return (
        f"Took {listing(list(map(shown, folders)), 3)} for a class, though it is named like a split. Pass "
        f"{option('exclude', patterns(folders))} to leave it out, or {_as_read(classes)} if this is right."
    )


def _different_classes(classes: ClassFolders, splits: Mapping[Folder, str]) -> str | None:
    """A split may lack some classes, or have more. Both at once suggests other names for the same ones."""
    by_split: dict[str, set[str]] = {}
    for branch, names in classes.by_branch().items():
        if names and branch in splits:
            by_split.setdefault(splits[branch], set()).update(names)
    for split in list(by_split)[1:]:
        first, known = next(iter(by_split.items()))
        new, lacking = sorted(by_split[split] - known), sorted(known - by_split[split])
        if new and lacking:
            return (
                f"Split {split} has classes that {first} lacks ({listing(new, 4)}), and lacks some that {first} has "
                f"({listing(lacking, 4)}). If they are the same classes, give their folders the same names. "
                f"Pass {_as_read(classes)} if they do differ."
            )
    return None


def about_file_names(keys: Sequence[str]) -> str | None:
    """For images that have no class folders. Those of a contest's test set have bare numbers, and do not count."""
    sample = keys[:: len(keys) // _SAMPLED_NAMES + 1]
    counts = Counter(in_file_name(key) for key in sample if words(key.rpartition("/")[2].rpartition(".")[0]))
    names = [name for name in counts if name is not None]
    if None in counts or len(names) < 2 or len(names) * 2 > counts.total() or not _could_be_classes(names):
        return None
    return (
        f"The records have no label, though the files' names start like classes ({listing(names, 4)}). Pass "
        f"{option('class_from_name', True)} to take those, or {option('class_level', 0)} for no classes."
    )


def _could_be_classes(names: Iterable[str]) -> bool:
    return not any(words(name) <= _NO_CLASS_WORDS or re.search(r"\d", name) for name in names)


def about_splits(
    splits: Mapping[Folder, str], classes: ClassFolders, by_folder: Splits, in_table: Splits | None
) -> list[str]:
    """Doubts about split folders that were taken unasked. `by_folder` and `in_table` give each image's split."""
    if in_table is not None and any(own not in (None, other) for own, other in zip(in_table, by_folder, strict=True)):
        return [
            f"Took the splits from the folders, though the table gives others. Pass {option('own_splits', True)} to "
            f"take the table's, or {option('own_splits', False)} to pool them all."
        ]
    by_branch = classes.by_branch()
    added: list[Folder] = []
    for split in dict.fromkeys(splits.values()):
        first, *more = sorted((folder for folder in splits if splits[folder] == split), key=lambda f: len(f[-1]))
        are_classes = all(by_branch[folder] == {rest_of(folder)} for folder in (first, *more))
        if not are_classes:  # train1 and train2 are plainly parts of one split.
            added += [folder for folder in more if words(folder[-1]) != words(first[-1])]
    if not added:
        return []
    return [
        f"Pooled {listing(list(map(shown, added)), 4)} with another folder of the same split. Pass "
        f"{option('exclude', patterns(added))} to leave that out, or {option('own_splits', True)} if this is right."
    ]
