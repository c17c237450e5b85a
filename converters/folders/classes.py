"""Which folders, or which parts of file names, are classes.

A branch is a split's folder, or the root where there are none. Each branch has a base: itself, or the innermost of the
wrappers that archives leave around it. The subfolders of the base are the classes.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from shardwright.converters.folders.split_folders import rest_of
from shardwright.converters.folders.tree import Folder, Tree, shown
from shardwright.converters.images.names import GENERIC_WORDS, is_generic, stem, words
from shardwright.converters.own_splits import SPLIT_WORDS, split_in
from shardwright.errors import listing

_SHORTEST_SINGULAR = 3
_NUMBERED = re.compile(r"(.*?[^\W\d_])[ ._(-]*\d+\)?")


@dataclass(frozen=True)
class ClassFolders:
    """The classes of a tree.

    Attributes:
        names: The class of each folder that holds images and has one.
        branch_of: The branch of each folder that holds images, unless it lies outside them all.
        bases: The base of each branch.
    """

    names: Mapping[Folder, str]
    branch_of: Mapping[Folder, Folder]
    bases: Mapping[Folder, Folder]
    notes: Sequence[str] = ()

    def class_folder(self, folder: Folder) -> Folder:
        return folder[: len(self.bases[self.branch_of[folder]]) + 1]

    def level(self, below: int = 0) -> int:
        """The level of the class folders, or of those some levels `below` them, as the user would give it."""
        if not self.names:
            return 0
        depths = {len(self.class_folder(folder)) for folder in self.names}
        if len(depths) == 1:
            return depths.pop() + below
        # The splits have different wrappers, so only a count from the images is the same for all.
        folder = next(iter(self.names))
        return len(self.class_folder(folder)) + below - len(folder) - 1

    def by_branch(self) -> dict[Folder, set[str]]:
        found: dict[Folder, set[str]] = {branch: set() for branch in self.bases}
        for folder, name in self.names.items():
            found[self.branch_of[folder]].add(name)
        return found


def find(tree: Tree, branches: Sequence[Folder], levels: Sequence[int], declared: Collection[str]) -> ClassFolders:
    """`levels` are the user's choice, if any. `declared` are names that the schema knows as classes."""
    depth = len(branches[0])
    branch_of = {folder: folder[:depth] for folder in tree.direct if folder[:depth] in branches}
    known = set(declared)
    for branch in branches:
        siblings = tree.children(tree.chain(branch))
        known.update(folder[-1] for folder in siblings)
    bases = {branch: _base(tree, branch, known) for branch in branches}
    if levels:
        return ClassFolders(_at_levels(branch_of, bases, levels), branch_of, bases)
    names = {}
    for folder, branch in branch_of.items():
        if len(folder) > len(bases[branch]):
            names[folder] = folder[len(bases[branch])]
    notes = []
    if wrappers := [shown(base) for branch, base in bases.items() if base != branch]:
        notes.append(f"Took {listing(wrappers, 4)} for a wrapper, not for a class.")
    found = ClassFolders(names or _in_split_names(branch_of), branch_of, bases, notes)
    return _with_one_spelling(found, declared)


def _base(tree: Tree, branch: Folder, known: Collection[str]) -> Folder:
    base = branch
    while len(tree.children(base)) == 1:
        child = tree.children(base)[0]
        holds_a_class = any(name in known for name in tree.chain(child)[len(child) :])
        if child[-1] in known or not (holds_a_class or _is_wrapper(tree, child)):
            break
        base = child
    return base


def _is_wrapper(tree: Tree, folder: Folder) -> bool:
    """For a folder with no siblings. It could be the only class, as "good" is in a set for finding defects."""
    name, end = folder[-1], tree.chain(folder)
    holds_images = tree.direct[folder] * 2 >= tree.total[folder]
    if tree.children(folder) and holds_images:
        return False
    if tree.children(end) or is_generic(name) or end.count(name) > 1:
        return True
    if words(name) & set(SPLIT_WORDS):
        return len(folder) > 1 or end != folder or bool(words(name) & GENERIC_WORDS)
    return any(map(is_generic, end[len(folder) :]))


def _at_levels(
    branch_of: Mapping[Folder, Folder], bases: Mapping[Folder, Folder], levels: Sequence[int]
) -> dict[Folder, str]:
    names: dict[Folder, str] = {}
    in_wrappers: dict[Folder, str] = {}
    for folder, branch in branch_of.items():
        depths = [level if level >= 0 else len(folder) + 1 + level for level in levels]
        if all(0 < depth <= len(folder) and depth != len(branch) for depth in depths):
            found = names if max(depths) > len(bases[branch]) else in_wrappers
            found[folder] = "/".join(folder[depth - 1] for depth in depths)
    # The level that holds train's classes may hold just a wrapper in test.
    return names or in_wrappers


def _in_split_names(branch_of: Mapping[Folder, Folder]) -> dict[Folder, str]:
    """The classes A and B of trainA, trainB, testA and testB."""
    rests = {branch: rest_of(branch) for branch in branch_of.values() if branch}
    counts = Counter(rests.values())
    if len(counts) > 1 and min(counts.values()) > 1 and all(words(rest) for rest in counts):
        return {folder: rests[branch] for folder, branch in branch_of.items()}
    return {}


def _bare(name: str) -> str:
    """A class's name without case, punctuation, plural or split."""
    found = split_in(name)
    if found and found.rest:
        name = found.rest
    letters = re.sub(r"[ _-]", "", name.casefold())
    return letters.removesuffix("s") if len(letters) > _SHORTEST_SINGULAR else letters


def _with_one_spelling(found: ClassFolders, declared: Collection[str]) -> ClassFolders:
    """Train's Cat and test's cats are one class, unless some split has both."""
    by_branch = found.by_branch()
    if len(by_branch) == 1:
        return found
    spellings: dict[str, list[str]] = {}
    distinct: set[str] = set()
    for names in by_branch.values():
        counts = Counter(map(_bare, names))
        distinct.update(bare for bare, count in counts.items() if count > 1)
        for name in sorted(names):
            spellings.setdefault(_bare(name), []).append(name)
    renamed = {}
    for bare, (first, *others) in spellings.items():
        if bare not in distinct:
            renamed.update({name: first for name in others if name != first and name not in declared})
    if not renamed:
        return found
    changes = listing([f"{old} for {new}" for old, new in renamed.items()], 4)
    names_by_folder = {folder: renamed.get(name, name) for folder, name in found.names.items()}
    notes = [*found.notes, f"The splits spell their classes differently. Took {changes}."]
    return ClassFolders(names_by_folder, found.branch_of, found.bases, notes)


def in_file_name(key: str) -> str | None:
    """The class of cat.0.jpg or Maine_Coon_12.jpg: the name without its number."""
    match = _NUMBERED.fullmatch(stem(key.rpartition("/")[2]))
    return match[1] if match else None
