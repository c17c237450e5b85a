"""Read a group or a file whole, as one record."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import Column
from shardwright.converters.hdf5 import lock, matlab, tree
from shardwright.converters.hdf5.attributes import KEY, PREFIX, attributes_of
from shardwright.converters.hdf5.backing import Backing
from shardwright.converters.hdf5.datasets import DatasetVariable, is_bare_dimension, require_readable
from shardwright.converters.hdf5.fields import BadRows, Unreadable
from shardwright.converters.hdf5.files import MATLAB, OpenFile
from shardwright.converters.hdf5.leaves import STRING, unpadded
from shardwright.converters.hdf5.matching import Ancestors, inherit
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, option, size_text
from shardwright.images.header import sniff


@dataclass(frozen=True)
class Wanted:
    """What to read of each record. `closed` names the only features that it may have, if there is such a list."""

    features: Mapping[str, str] | None
    labels: tuple[str, ...]
    raw: bool
    casts: Mapping[str, str]
    closed: frozenset[str] | None


@dataclass
class Met:
    """What a reader came across.

    Attributes:
        images, strings, packed: The features that hold image files, strings, and unpacked netCDF values.
        offered: The datasets and attributes of the first record, among which the user chooses.
    """

    left_out: dict[str, LeftOut] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    unwritten: set[str] = field(default_factory=set)
    dead: set[str] = field(default_factory=set)
    images: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    packed: set[str] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)

    def leave_out(self, item: LeftOut) -> None:
        size = self.left_out[item.name].size if item.name in self.left_out else 0
        self.left_out[item.name] = LeftOut(item.name, item.reason, size + item.size)

    def add(self, other: "Met") -> None:
        """Take in what the reader of the next records met."""
        for item in other.left_out.values():
            self.leave_out(item)
        for name in ("linked", "unwritten", "dead", "images", "strings", "packed", "offered"):
            getattr(self, name).update(getattr(other, name))


class WholeReader:
    """Reads records of one open file as dicts. A DataError in place of a dict is a bad record."""

    def __init__(self, file: OpenFile, pattern: str | None, wanted: Wanted, met: Met) -> None:
        self._file, self._wanted, self._met = file, wanted, met
        self._ancestors = Ancestors(file.root, pattern) if pattern else None
        self._backing = Backing(file.is_remote, met.linked, met.unwritten)

    def record(self, path: str, key: str) -> dict[str, Any] | DataError:
        with lock.held():
            node = self._file.root[path or "/"]
            values = self._attributes(node, path)
            members = self._members(node, path)
            self._require_size(members, key)
            for name, member in members.items():
                try:
                    values.update(self._values(name, member))
                except (Unreadable, BadRows) as error:
                    size = member.id.get_storage_size() if isinstance(member, h5py.Dataset) else 0
                    self._met.leave_out(LeftOut(name, str(error), size))
                except OSError as error:
                    storage.raise_if_disk_failed(error, name)
                    return DataError(f"{name} cannot be read ({error})")
        if KEY in values:
            raise UsageError(
                f"The name {KEY!r} holds each record's path. Rename yours, as in {option('features', {'NEW': KEY})}."
            )
        return {**values, KEY: key}

    def _attributes(self, node: Any, path: str) -> dict[str, Any]:
        own = attributes_of(node, lists_of_text=True)
        values = dict(own)
        shared: dict[str, Any] = {}
        if self._ancestors:
            inherited, shared = self._ancestors.attributes(path)
            inherit(values, inherited)
        available = shared | values

        features = self._wanted.features
        if features:
            values = {name: available[given] for name, given in features.items() if given in available}
        else:
            values = {
                name: value
                for name, value in values.items()
                if (name in own and np.asarray(value).dtype != object) or self._is_welcome(name)
            }
        for label in self._wanted.labels:
            name = PREFIX + label.removeprefix(PREFIX)
            if name in available and label not in (features or ()):
                values[name] = available[name]
        return values

    def _is_welcome(self, name: str) -> bool:
        """Whether a feature beyond a group's own numbers and texts fits the schema, if one is given."""
        closed = self._wanted.closed
        if closed is None or any(f"{known}/".startswith(f"{name}/") for known in closed):
            return True
        self._met.leave_out(LeftOut(name, "the schema has no such feature"))
        return False

    def _members(self, node: Any, path: str) -> dict[str, Any]:
        """The datasets to read, and MATLAB's sparse matrices, by their features' names."""
        features = self._wanted.features
        found = {"data": node} if isinstance(node, h5py.Dataset) else self._walked(node)
        if not features:
            return found
        if not self._met.offered:
            self._met.offered.update(found, attributes_of(node))
        chosen = {}
        for name, given in features.items():
            if given in found:
                chosen[name] = found[given]
            elif given.startswith(("/", "../")):
                target = posixpath.normpath(posixpath.join("/", path, given.replace("*", posixpath.basename(path))))
                outside = tree.find(self._file, self._file.root, target)
                if isinstance(outside, h5py.Dataset):
                    chosen[name] = outside
            else:
                under = [child for child in found if child.startswith(f"{given}/")]
                chosen.update({name + child.removeprefix(given): found[child] for child in under})
        return chosen

    def _walked(self, group: Any) -> dict[str, Any]:
        walked = tree.walk(self._file, group)
        self._met.linked.update(walked.linked)
        features = self._wanted.features
        self._met.dead.update(path for path in walked.dead if not features or path in features.values())
        for item in walked.left_out:
            if item.name not in walked.aliases and not features:
                self._met.leave_out(item)
        found = walked.datasets | walked.aliases
        if self._file.convention == MATLAB:
            parents = [path.removesuffix("/jc") for path in found if path.endswith("/jc")]
            for path in (path for path in parents if "MATLAB_sparse" in group[path].attrs):
                found = {name: node for name, node in found.items() if not name.startswith(f"{path}/")}
                found[path] = group[path]
        return found

    def _require_size(self, members: Mapping[str, Any], key: str) -> None:
        datasets = [node for node in members.values() if isinstance(node, h5py.Dataset) and node.shape is not None]
        size = sum(dataset.size * dataset.id.get_type().get_size() for dataset in datasets)
        if size > limits.RECORD_BYTES:
            raise DataError(
                f"{key} would be a record of {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}. "
                f"Choose smaller datasets with {option('features')}, or make each row a record."
            )

    def _values(self, name: str, node: Any) -> Iterator[tuple[str, Any]]:
        convention = self._file.convention
        if convention == MATLAB and (isinstance(node, h5py.Group) or _is_matlab_text_or_cell(node)):
            if self._is_welcome(name):
                yield from _matlab_values(name, node)
            return
        try:
            require_readable(node, convention)
        except Unreadable:
            if is_bare_dimension(node):
                return
            raise
        self._backing.check(name, node)
        for leaf, column in DatasetVariable(name, node, convention, self._wanted.casts).whole(name):
            if leaf.packing and leaf.packing.is_stated:
                self._met.packed.add(leaf.name)
            if not len(column.shapes):
                continue
            value = _only_value(column)
            if self._is_image(leaf.name, value):
                self._met.images.add(leaf.name)
                value = unpadded(bytes(value))
            elif leaf.form == STRING:
                self._met.strings.add(leaf.name)
            yield leaf.name, value

    def _is_image(self, name: str, value: Any) -> bool:
        could_be = isinstance(value, bytes) or (value.dtype == np.uint8 and value.ndim == 1)
        return could_be and not self._wanted.raw and (name in self._met.images or bool(sniff(bytes(value))))


def _only_value(column: Column) -> Any:
    flat = np.array(column.values.to_pylist(), object) if column.dtype == "bytes" else column.values
    return flat.reshape(column.shapes[0])[()]


def _is_matlab_text_or_cell(dataset: Any) -> bool:
    return matlab.holds_entries(dataset) or matlab.is_text(dataset)


def _matlab_values(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    """One line of text is a single value, and the texts of a cell array are a list."""
    is_char = isinstance(node, h5py.Dataset) and matlab.is_text(node)
    for feature, value in matlab.EntryReader().values(name, node).items():
        if value.dtype != object:
            yield feature, value
        elif is_char and value.size == 1:
            yield feature, value.item()
        else:
            yield feature, value.ravel()
