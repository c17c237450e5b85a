"""The datasets under a group, found through its links."""

import os
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import h5py

from shardwright.converters import formats
from shardwright.converters.hdf5.files import DAMAGE, OpenFile, name_text
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError

_MATLAB_INTERNALS = ("#refs#", "#subsystem#")
_MOST_SOFT_LINKS = 16  # HDF5 itself follows no more in a row.


@dataclass
class Tree:
    """What a walk met. A dataset with several names is listed under one: a plain name if it has one.

    Attributes:
        aliases: The datasets under their other names, which `left_out` lists too.
        linked: The other files that links lead to.
        dead: The links to other files that cannot be followed.
    """

    datasets: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, Any] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    dead: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Member:
    path: str
    parent: Any
    name: str | bytes


def walk(file: OpenFile, group: Any) -> Tree:
    """Goes depth first through plain names, and follows links only when none is left."""
    tree = Tree()
    first_names = {group.id: "/"}
    pending = _members(group, "")
    links: deque[_Member] = deque()
    while pending or links:
        if pending:
            member = pending.pop()
            if isinstance(member.name, bytes):
                tree.left_out.append(LeftOut(member.path, "its name is not UTF-8"))
                continue
            if not isinstance(member.parent.get(member.name, getlink=True), h5py.HardLink):
                links.append(member)
                continue
            node = member.parent[member.name]
        else:
            member = links.popleft()
            node = _followed(file, member, tree)
            if node is None:
                continue

        if node.id in first_names:
            tree.left_out.append(LeftOut(member.path, f"it is another name for {first_names[node.id]}"))
            if isinstance(node, h5py.Dataset):
                tree.aliases[member.path] = node
            continue
        first_names[node.id] = member.path
        if isinstance(node, h5py.Dataset):
            tree.datasets[member.path] = node
        elif isinstance(node, h5py.Group) and member.name not in _MATLAB_INTERNALS:
            if reason := foreign_layout(node):
                tree.left_out.append(LeftOut(member.path, reason, _stored_size(node)))
            else:
                pending += _members(node, f"{member.path}/")
    return tree


def _members(group: Any, prefix: str) -> list[_Member]:
    """Last first, as they are taken from the end."""
    return [_Member(f"{prefix}{name_text(name)}", group, name) for name in reversed(list(group))]


def _followed(file: OpenFile, member: _Member, tree: Tree) -> Any:
    """Where a link leads; None if it is dead."""
    node = find(file, member.parent, name_text(member.name))
    if node is not None:
        if node.file.id != file.root.id:
            tree.linked.add(os.path.abspath(node.file.filename))
        return node
    link = member.parent.get(member.name, getlink=True)
    target = getattr(link, "path", "?")
    if isinstance(link, h5py.ExternalLink):
        target = f"{link.filename}:{target}"
        tree.dead.append(member.path)
    tree.left_out.append(LeftOut(member.path, f"it links to {target}, which cannot be opened"))
    return None


def find(file: OpenFile, group: Any, path: str) -> Any:
    """The dataset or group at a path; None if there is none."""
    if file.is_remote:
        _require_no_external_link(group, path, _MOST_SOFT_LINKS)
    try:
        return group[path]
    except DAMAGE:
        return None


def _require_no_external_link(group: Any, path: str, hops: int) -> None:
    """Given a file object, HDF5 opens every linked file as that same object, and so reads the wrong values."""
    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not isinstance(node, h5py.Group) or not hops:
            return
        link = node.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise DataError(f"{path} links to {link.filename}. {on_a_store()}")
        if isinstance(link, h5py.SoftLink):
            _require_no_external_link(node, link.path, hops - 1)
        try:
            node = node[name]
        except DAMAGE:
            return


def on_a_store() -> str:
    return "HDF5 cannot follow that from a file in an object store. Copy the files to a disk, and convert them there."


def foreign_layout(group: Any) -> str | None:
    """Why a group's datasets would mislead if they were read as they stand."""
    if "pandas_type" not in group.attrs:
        return None
    return (
        "it is in pandas' own layout, which keeps column names in pickles. "
        f"Export it with pandas.read_hdf(...).to_parquet(...), then use {formats.command('table')}"
    )


def _stored_size(group: Any) -> int:
    members = (group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink))
    return sum(member.id.get_storage_size() for member in members if isinstance(member, h5py.Dataset))
