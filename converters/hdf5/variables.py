"""The variables of a file: its datasets, with those that belong together joined."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py

from shardwright.converters.hdf5 import anndata, matlab, sparse, tree
from shardwright.converters.hdf5.datasets import DatasetVariable, is_bare_dimension
from shardwright.converters.hdf5.fields import Variable
from shardwright.converters.hdf5.files import MATLAB, OpenFile, attribute
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, unknown


@dataclass
class Variables:
    """Some variables by the name of their feature, and what else `tree.Tree` tells of the walk that found them."""

    named: dict[str, Variable] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    dead: list[str] = field(default_factory=list)

    def add(self, name: str, path: str, variable: Variable) -> None:
        self.named[name], self.paths[name] = variable, path

    def renamed(self, names: Mapping[str, str]) -> "Variables":
        """Only the variables in `names`, which gives the present name for each new one."""
        named = {new: self.named[old] for new, old in names.items()}
        paths = {new: self.paths[old] for new, old in names.items()}
        return Variables(named, paths, list(self.left_out), self.linked, self.dead)


@dataclass(frozen=True)
class Finder:
    """Finds variables in an open file. `raw` keeps sparse matrices sparse, and `casts` lets long doubles through."""

    file: OpenFile
    raw: bool
    casts: Mapping[str, str]

    def under(self, path: str = "") -> Variables:
        """All variables under a group, named by their paths from there."""
        prefix = f"{path}/" if path else ""
        walked = tree.walk(self.file, self.file.root[path or "/"])
        datasets = {prefix + name: each for name, each in walked.datasets.items() if not is_bare_dimension(each)}
        found = Variables(left_out=walked.left_out, linked=walked.linked, dead=walked.dead)
        for full, variable in self._joined(datasets).items():
            found.add("" if full == path else full.removeprefix(prefix), full, variable)
        return found

    def chosen(self, features: Mapping[str, str], group: str = "") -> Variables:
        """The variables that the user chose, by their paths from `group`. A group stands for all under it."""
        found = Variables()
        for name, given in features.items():
            path = given if given.startswith("/") else f"{group}/{given}"
            path = "/".join(filter(None, path.split("/")))
            node = tree.find(self.file, self.file.root, path or "/")
            if node is not None and node.file.id != self.file.root.id:
                found.linked.add(os.path.abspath(node.file.filename))
            if isinstance(node, h5py.Dataset):
                found.add(name, path, self._lone(path, node))
            elif isinstance(node, h5py.Group):
                self._add_group(found, name, path, node)
            else:  # A sparse matrix may have a name that no dataset has.
                everything = self.under(group)
                if given not in everything.named:
                    raise unknown("dataset", given, everything.named)
                found.add(name, path, everything.named[given])
        return found

    def _add_group(self, found: Variables, name: str, path: str, group: Any) -> None:
        if reason := tree.foreign_layout(group):
            raise DataError(f"{path} cannot be converted: {reason}.")
        inside = self.under(path)
        if inside.dead:
            raise DataError(f"{path}/{inside.dead[0]} links to a file that cannot be opened.")
        found.linked |= inside.linked
        for child in [""] if "" in inside.named else inside.named:
            found.add(f"{name}/{child}".strip("/"), inside.paths[child], inside.named[child])

    def _dataset(self, path: str, dataset: Any) -> DatasetVariable:
        return DatasetVariable(path, dataset, self.file.convention, self.casts)

    def _lone(self, path: str, dataset: Any) -> Variable:
        if self.file.convention == MATLAB and matlab.holds_entries(dataset):
            return matlab.EntryVariable(path, dataset)
        categories = anndata.referred_categories(dataset)
        if categories is not None:
            return anndata.CategoryVariable(path, self._dataset(path, dataset), categories)
        return self._dataset(path, dataset)

    def _joined(self, datasets: Mapping[str, Any]) -> dict[str, Variable]:
        variables: dict[str, Variable] = {}
        used: set[str] = set()
        starts: dict[str, tuple[str, Variable]] = {}
        for path in datasets:
            if joined := self._join(path, datasets):
                name, variable, parts = joined
                starts[path] = (name, variable)
                used.update(parts)
        for path, dataset in datasets.items():
            if path in starts:
                name, variable = starts[path]
                variables[name] = variable
            elif path not in used and "/__categories/" not in path:
                variables[path] = self._lone(path, dataset)
        return variables

    def _join(self, path: str, datasets: Mapping[str, Any]) -> tuple[str, Variable, list[str]] | None:
        """If this dataset is the telling part of a variable: its path, the variable, and the paths of its parts."""
        root = self.file.root
        group, _, member = path.rpartition("/")

        def beside(*names: str) -> list[str]:
            return [f"{group}/{name}" for name in names]

        if member.endswith("indptr"):
            found = sparse.find_matrix(root, datasets, path, self.raw)
            return (found[0].path, *found) if found else None
        if not group or member not in ("jc", "codes", "mask"):
            return None
        if "MATLAB_sparse" in root[group].attrs:
            return group, sparse.matlab_matrix(group, root[group], self.raw), beside("jc", "ir", "data")
        encoding = str(attribute(root[group], "encoding-type"))
        own = self._dataset(path, datasets[path])
        if encoding == "categorical" and f"{group}/categories" in datasets:
            categories = datasets[f"{group}/categories"]
            return group, anndata.CategoryVariable(group, own, categories), beside("codes", "categories")
        if encoding.startswith("nullable-") and f"{group}/values" in datasets:
            values = self._dataset(f"{group}/values", datasets[f"{group}/values"])
            return group, anndata.NullableVariable(group, values, datasets[path]), beside("values", "mask")
        return None
