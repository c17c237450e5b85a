"""The groups that a glob matches, and the attributes that they have from the groups above them."""

import fnmatch
import glob
from dataclasses import dataclass
from typing import Any

import h5py

from shardwright.converters.hdf5 import tree
from shardwright.converters.hdf5.attributes import attributes_of
from shardwright.converters.hdf5.files import OpenFile, name_text
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, listing
from shardwright.storage.paths import natural


@dataclass(frozen=True)
class Matches:
    """`paths` are of groups or, if the glob matches none, of datasets. `left_out` is what lies beside them."""

    paths: list[str]
    left_out: list[LeftOut]
    linked: set[str]


def matching(file: OpenFile, pattern: str) -> Matches:
    paths, beside = [""], []
    for step in pattern.strip("/").split("/"):
        parents, paths = paths, []
        for parent in parents:
            group = tree.find(file, file.root, parent or "/")
            if group is None:
                raise _dead([parent])
            if not isinstance(group, h5py.Group):
                beside.append(parent)
                continue
            for name in (name for name in map(name_text, group) if not name.startswith("#")):
                side = paths if fnmatch.fnmatchcase(name, step) else beside
                side.append(f"{parent}/{name}".lstrip("/"))
    if not paths:
        raise UsageError(f"no group matches {pattern!r}. Its top level has {listing(list(file.root))}.")

    groups, others, dead, linked = [], [], [], set()
    own_number = file.root.id.fileno
    for path in paths:
        node = tree.find(file, file.root, path)
        if node is None:
            dead.append(path)
            continue
        if isinstance(node, h5py.Group):
            groups.append(path)
        else:
            others.append(path)
        if node.id.fileno != own_number:
            linked.add(node.file.filename)
    if dead:
        raise _dead(dead)
    if groups:
        beside += others
    left_out = [LeftOut(path, f"it is in nothing that {pattern!r} matches") for path in beside]
    return Matches(sorted(groups or others, key=natural), left_out, linked)


def _dead(paths: list[str]) -> DataError:
    return DataError(f"{listing(paths)} links to something that cannot be opened.")


class Ancestors:
    """Gives the attributes of the groups above a match. Matches come in order, so only the last parent is kept."""

    def __init__(self, root: Any, pattern: str) -> None:
        steps = pattern.strip("/").split("/")
        self._root = root
        self._fixed = next((depth for depth, step in enumerate(steps) if glob.has_magic(step)), len(steps))
        self._parent: str | None = None
        self._own: dict[str, Any] = {}
        self._shared: dict[str, Any] = {}

    def attributes(self, path: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those of the ancestors that differ between matches, and those of the ones that all matches share.

        A name that a nearer group has too gets "parent/" before it.
        """
        parent = path.rpartition("/")[0]
        if parent != self._parent:
            steps = parent.split("/") if parent else []
            self._parent, self._own, self._shared = parent, {}, {}
            for depth in range(len(steps), -1, -1):
                found = attributes_of(self._root["/".join(steps[:depth]) or "/"], lists_of_text=True)
                inherit(self._own if depth > self._fixed else self._shared, found)
        return self._own, self._shared


def inherit(values: dict[str, Any], farther: dict[str, Any]) -> None:
    for name, value in farther.items():
        while name in values:
            name = f"parent/{name}"
        values[name] = value
