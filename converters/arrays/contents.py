"""What an open file holds: its variables, the groups that a glob matches, their attributes, and its splits."""

import fnmatch
import glob
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright.converters.arrays import anndata
from shardwright.converters.arrays.hdf5 import MATLAB_TWIN
from shardwright.converters.arrays.name_hints import ABOUT_SPLITS, DESCRIPTIONS, GRIDS, has_word, is_label, split_of
from shardwright.converters.arrays.request import is_among
from shardwright.converters.arrays.tree import (
    LONE,
    MATLAB,
    NUMPY,
    Tree,
    Unreadable,
    WalkFindings,
    as_text,
    attribute,
    is_array,
    join_path,
    text_attribute,
)
from shardwright.converters.arrays.variables import ArrayVariable, Outline, Variable
from shardwright.converters.class_labels import ATTRIBUTES
from shardwright.converters.source import LeftOut
from shardwright.converters.splits import SPLIT_WORDS, TRAINING_WORDS, SplitName, sort_splits
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.storage.paths import natural_key

# What libraries write for their own use.
_BOOKKEEPING = ("_NCProperties", "_nc3_strict", "_ARRAY_DIMENSIONS", MATLAB_TWIN)
_MOST_NAMES, _LARGEST_DESCRIPTION = 1000, 4096
Variables = dict[str, Variable]  # By the name of their feature.


@dataclass(frozen=True)
class VariableFinder:
    """Finds the variables of a bundle's open files.

    Attributes:
        raw, wanted: As for `ArrayVariable`.
        is_whole: Whether they are for a record that holds them whole, which keeps most arrays as they are stored.
    """

    trees: Sequence[Tree]
    raw: bool
    wanted: Mapping[str, str]
    findings: WalkFindings
    is_whole: bool = False

    def find_under(self, group: str = "") -> Variables:
        """All variables under a group, named by their paths from there. An array in its place is "data"."""
        found: Variables = {}
        for tree in self.trees:
            own = self._find_under(tree, group, self.findings)
            for path, variable in own.items():
                name = path.removeprefix(f"{group}/") if path != group else LONE
                if role := tree.file.role:
                    name = role if len(own) == 1 else f"{role}/{name}"
                elif tree.dialect == NUMPY and tree.is_lone and tree[path].dtype.names:
                    name = ""  # Its fields are features under their own names.
                if found.setdefault(name, variable) is not variable:
                    _require_same_coordinates(found[name], variable)
        return found

    def find_chosen(self, features: Mapping[str, str], group: str = "") -> Variables:
        """Those that the user chose, by their paths from `group`. A group stands for all under it."""
        found: Variables = {}
        everything: Variables | None = None
        for name, given in features.items():
            own = self._find_at(given, group)
            if not own:  # Such as a role, a sparse matrix that no group holds, or a member of a compound type.
                everything = (
                    replace(self, findings=WalkFindings()).find_under(group) if everything is None else everything
                )
                own = pick(everything, given)
            found.update({join_path(name, rest): variable for rest, variable in own.items()})
        return found

    def _find_at(self, given: str, group: str) -> Variables:
        """What is at a path, by the rest of its own. From a group, "*" stands for that group's name."""
        tree = self.trees[0]
        if group and given.startswith(("/", "../")):
            given = given.replace("*", posixpath.basename(group))
        path = join_path(posixpath.normpath(posixpath.join("/", group, given)))
        if len(self.trees) > 1 or tree.file.role or (node := tree.find(path)) is None:
            return {}
        tree.note_link(node, self.findings)
        inside = WalkFindings()
        variables = self._find_under(tree, path, inside)
        self.findings.linked |= inside.linked
        if inside.dead:
            raise DataError(f"{listing(sorted(inside.dead))} links to a file that cannot be opened.")
        if not variables and inside.left_out:
            raise DataError(f"{path} cannot be converted: {next(iter(inside.left_out.values())).reason}.")
        if path in variables:
            return {"": variables[path]}
        return {own.removeprefix(f"{path}/"): variable for own, variable in variables.items()}

    def _find_under(self, tree: Tree, path: str, findings: WalkFindings) -> Variables:
        """By their paths, with the arrays that belong together joined."""
        node = tree[path]
        arrays = {path: node} if is_array(node) else tree.walk(path, findings, aliases=self.is_whole)
        starts = {own: found for own in arrays if (found := self._join(tree, own, arrays))}
        used = {part for _, parts in starts.values() for part in parts}
        variables: Variables = {}
        for own, array in arrays.items():
            if own in starts:
                variables[starts[own][0].path] = starts[own][0]
            elif own not in used and (self.is_whole or "/__categories/" not in own):
                variables[own] = self._make_lone(tree, own, array)
        if tree.dialect == NUMPY and variables.keys() >= {"data", "format", "shape"} and not self.is_whole:
            raise DataError(
                "it is a SciPy sparse matrix in a format other than CSR or CSC. Save it again, "
                "with scipy.sparse.save_npz(NAME, scipy.sparse.load_npz(FILE).tocsr())."
            )
        return variables

    def _make_plain(self, tree: Tree, path: str, array: Any) -> ArrayVariable:
        if tree.dialect != MATLAB:
            return ArrayVariable(tree, path, array, self.raw, self.wanted)
        from shardwright.converters.arrays import matlab

        return matlab.NumberVariable(tree, path, array, self.raw, self.wanted)

    def _make_lone(self, tree: Tree, path: str, array: Any) -> Variable:
        if tree.dialect == MATLAB:
            from shardwright.converters.arrays import matlab

            if matlab.holds_entries(array):
                return matlab.EntryVariable(tree, path, array)
        if not self.is_whole and (categories := anndata.find_categories(array)) is not None:
            return anndata.CategoryVariable(tree, path, self._make_plain(tree, path, array), categories)
        return self._make_plain(tree, path, array)

    def _join(self, tree: Tree, path: str, arrays: Mapping[str, Any]) -> tuple[Variable, list[str]] | None:
        """If this array is the telling part of a variable: that, and the paths of its parts."""
        group, _, member = path.rpartition("/")
        if member == "jc" and "MATLAB_sparse" in tree[group].attrs:
            from shardwright.converters.arrays import sparse

            return sparse.matlab_matrix(tree, group, tree[group], self.raw), [path, f"{group}/ir", f"{group}/data"]
        if self.is_whole:
            return None
        if member.endswith("indptr"):
            from shardwright.converters.arrays import sparse

            return sparse.find_matrix(tree, arrays, path, self.raw)
        encoding = text_attribute(tree[group], "encoding-type") if member in ("codes", "mask") else None
        if encoding == "categorical" and (categories := f"{group}/categories") in arrays:
            codes = self._make_plain(tree, path, arrays[path])
            return anndata.CategoryVariable(tree, group, codes, arrays[categories]), [path, categories]
        if encoding and encoding.startswith("nullable-") and (values := f"{group}/values") in arrays:
            numbers = self._make_plain(tree, values, arrays[values])
            return anndata.NullableVariable(tree, group, numbers, arrays[path]), [path, values]
        return None


def _require_same_coordinates(first: Variable, other: Variable) -> None:
    """Files that stand side by side may each have the coordinates, and single values such as a projection."""
    (one, *_), (two, *_) = first.arrays(), other.arrays()
    if not one.shape:
        return
    are_equal = one.shape == two.shape and np.asarray(one[()]).tolist() == np.asarray(two[()]).tolist()
    if not are_equal or text_attribute(one, "units") != text_attribute(two, "units"):
        raise DataError(f"they differ in {first.path}, so their values do not correspond. Bring them to one grid.")


def pick(variables: Mapping[str, Variable], given: str) -> Variables:
    """The variables that a name stands for, by the rest of their own names."""
    path = join_path(given)
    found = {name.removeprefix(path): each for name, each in variables.items() if f"{name}/".startswith(f"{path}/")}
    for name, variable in variables.items():
        if not found and isinstance(variable, ArrayVariable) and is_among(name, [path]):
            members, dtype = tuple(join_path(path.removeprefix(name)).split("/")), variable.array.dtype
            for member in members:
                dtype = dtype[member] if dtype is not None and member in (dtype.names or ()) else None
            if dtype is not None:
                return {"": replace(variable, members=members)}
    return found


@dataclass
class View:
    """Variables whose rows may be records: those of a file, of one split in it, or of a group.

    Attributes:
        left_out: What is beside them, or cannot be read.
        everything: The outlines of the file's other splits too.
        unsplit: Those that are left out because they are in no split.
    """

    variables: Variables
    outlines: dict[str, Outline]
    is_chosen: bool
    left_out: list[LeftOut] = field(default_factory=list)
    everything: Sequence[Outline] = ()
    unsplit: dict[str, Outline] = field(default_factory=dict)
    group: str = ""
    split: str | None = None

    @classmethod
    def of(cls, variables: Variables, is_chosen: bool, genes: str | None, group: str = "") -> "View":
        view = cls(variables, {}, is_chosen, group=group)
        for name, variable in variables.items():
            try:
                outline = variable.outline()
            except Unreadable as error:
                view.give_up(name, str(error), variable.stored_size())
                continue
            if variable.tree.file.role:
                outline = replace(outline, path=name)
            view.outlines[name] = anndata.with_dimensions(outline, genes) if genes else outline
        view.everything = list(view.outlines.values())
        return view

    def give_up(self, name: str, reason: str, size: float) -> None:
        if self.is_chosen:
            raise DataError(f"{self.variables[name].path} cannot be converted: {reason}.")
        self.outlines.pop(name, None)
        self.left_out.append(LeftOut(name or LONE, reason, size))

    @property
    def largest(self) -> Outline | None:
        return max(self.outlines.values(), key=lambda each: (not each.is_scale, each.count), default=None)

    def divide_by_split(self, declared: Mapping[str, Any]) -> list["View"]:
        """A view for each split that the variables' paths name, in which they are named without it."""
        named = {name: found for name, each in self.outlines.items() if each.shape and (found := split_of(each.path))}
        new_names = {name: (split_of(name) or replace(found, rest=name)).rest for name, found in named.items()}
        if not any(found.split in TRAINING_WORDS for found in named.values()) and not self.is_chosen:
            # X beside Xtest is for training, but depth beside the flags depth_valid is not.
            twins = {(new, self.outlines[name].dtype) for name, new in new_names.items()}
            plain = [name for name, each in self.outlines.items() if (name, each.dtype) in twins and name not in named]
            named |= {name: SplitName(TRAINING_WORDS[0], name) for name in plain}
            new_names |= {name: name for name in plain}
        splits = sort_splits(found.split for found in named.values())
        if not self._has_splits(new_names, len(splits)):
            return [self]
        if self.is_chosen and len(splits) == 1:
            return [replace(self, split=splits[0])]
        kept = [name for name in named if is_among(name, declared)]
        if any(name != new_names[name] for name in kept):
            # The dataset that is added to has such names as they stand.
            dropped = named.keys() - set(kept)
            return [self._select({name: name for name in self.outlines if name not in dropped}, None)]
        members: dict[str, dict[str, str]] = {split: {} for split in splits}
        for name, found in named.items():
            if (first := members[found.split].setdefault(new_names[name], name)) != name:
                raise DataError(f"{first} and {name} would both be {new_names[name]} in the split {found.split}.")
        others = [name for name in self.outlines if name not in named]
        if len(splits) == 1:
            return [self._select({name: name for name in others} | members[splits[0]], splits[0])]
        if others and self.is_chosen:
            raise DataError(f"{listing(others)} belongs to no split. Choose datasets whose names have one.")
        unsplit = {name: self.outlines[name] for name in others}
        left_out = [*self.left_out, *(LeftOut(name, "it is in no split", data_size(unsplit[name])) for name in others)]
        return [replace(self, unsplit=unsplit, left_out=left_out)._select(members[split], split) for split in splits]

    def _has_splits(self, new_names: Mapping[str, str], count: int) -> bool:
        """train_loss and train_idx hold no samples of their own, and a column may be called "valid"."""
        largest = self.largest
        if largest is None:
            return False
        holding = set()
        for name, new in new_names.items():
            outline = self.outlines[name]
            is_column = outline.count == largest.count and not has_word(new, ABOUT_SPLITS)
            if is_column or is_label(new) or not outline.is_vector:
                holding.add(new)
        names = Counter(new_names.values())
        if count > 1:
            return any(names[new] > 1 for new in holding)
        if not holding or split_of(largest.path) is None or any(largest.dimensions):
            return False
        # One array called TestArray says nothing, unless the file's name says so too.
        in_file = split_of(next(iter(self.variables.values())).tree.file.url.rpartition("/")[2])
        is_confirmed = self.is_chosen or len(names) > 1 or in_file is not None
        return is_confirmed and (not largest.is_vector or len(names) == len(self.outlines))

    def _select(self, names: Mapping[str, str], split: str | None) -> "View":
        """`names` gives the present name for each new one."""
        return replace(
            self,
            variables={new: self.variables[old] for new, old in names.items()},
            outlines={new: self.outlines[old] for new, old in names.items()},
            left_out=list(self.left_out),
            split=split,
        )


def data_size(outline: Outline) -> float:
    """0 for what only describes data: coordinates, a single value, a mean, or a short list of names."""
    is_small = outline.count <= (_MOST_NAMES if outline.is_text else _LARGEST_DESCRIPTION)
    is_description = is_small and (outline.is_text or has_word(outline.path, DESCRIPTIONS))
    is_grid = has_word(outline.dimension(0) or "", GRIDS)
    return 0 if is_grid or outline.is_scale or not outline.shape or is_description else outline.size


def file_views(
    finder: VariableFinder, features: Mapping[str, str], declared: Mapping[str, Any], are_named: bool
) -> list[View]:
    """`features` may name variables with or without their splits. Files that the user has named are chosen too."""
    genes = anndata.gene_index(finder.trees[0])
    if not features:
        variables = finder.find_under()
        return View.of(variables, are_named and len(variables) == len(finder.trees), genes).divide_by_split(declared)
    chosen = {name: finder.find_chosen({name: given}) for name, given in features.items()}
    if all(chosen.values()):
        variables = {name: variable for own in chosen.values() for name, variable in own.items()}
        return View.of(variables, True, genes).divide_by_split({})
    views: list[View] = []
    found: set[str] = set()
    for view in View.of(replace(finder, findings=WalkFindings()).find_under(), False, genes).divide_by_split({}):
        picked = {name: pick(view.variables, given) for name, given in features.items()}
        found.update(name for name, own in picked.items() if own)
        variables = {join_path(name, rest): each for name, own in picked.items() for rest, each in own.items()}
        if variables:
            views.append(replace(View.of(variables, True, genes), split=view.split))
    for name, given in features.items():
        if name not in found:
            raise unknown("dataset", given, view.variables)
    return views


def group_view(finder: VariableFinder, features: Mapping[str, str], group: str) -> View:
    variables = finder.find_chosen(features, group) if features else finder.find_under(group)
    for name, given in features.items():
        if not is_among(name, variables):
            raise unknown("dataset", given, finder.find_under(group))
    return View.of(variables, bool(features), None, group)


def match_groups(tree: Tree, pattern: str, findings: WalkFindings) -> tuple[list[str], list[LeftOut]]:
    """The groups that a glob matches or, if it matches none, the arrays; and what lies beside them."""
    paths, beside = [""], []
    for step in pattern.strip("/").split("/"):
        parents, paths = paths, []
        for parent in parents:
            if is_array(_target(tree, parent)):
                beside.append(parent)
                continue
            for name in tree.children(parent):
                (paths if fnmatch.fnmatchcase(name, step) else beside).append(join_path(parent, name))
    if not paths:
        raise UsageError(f"no group matches {pattern!r}. Its top level has {listing(tree.children(''))}.")
    groups: list[str] = []
    arrays: list[str] = []
    for path in paths:
        node = _target(tree, path)
        tree.note_link(node, findings)
        (arrays if is_array(node) else groups).append(path)
    reason = f"it is in nothing that {pattern!r} matches"
    left_out = [LeftOut(path, reason) for path in beside + (arrays if groups else [])]
    return sorted(groups or arrays, key=natural_key), left_out


def _target(tree: Tree, path: str) -> Any:
    node = tree.find(path)
    if node is None:
        raise DataError(f"{path} links to something that cannot be opened.")
    return node


def find_listed_splits(tree: Tree, paths: Sequence[str]) -> list[str] | None:
    """The split of each group, where lists such as robomimic's mask/train and mask/valid name them all."""
    splits: dict[str, str] = {}
    for split in SPLIT_WORDS if "mask" in tree.children("") else ():
        names = tree.find(f"mask/{split}")
        if is_array(names) and len(names.shape or ()) == 1 and names.dtype.kind in "SOUT":
            splits.update(dict.fromkeys(map(as_text, names[()].tolist()), split))
    found = [splits.get(posixpath.basename(path), "") for path in paths]
    return found if all(found) else None


def attributes_of(node: Any) -> dict[str, Any]:
    """The attributes that are numbers or text, by their features' names. A list of texts is an array of objects."""
    values = {}
    for stored_name in node.attrs:
        name, value = as_text(stored_name), attribute(node, stored_name)
        array = np.asarray(value)
        if name in _BOOKKEEPING:
            continue
        if array.dtype.kind in "biufc" or isinstance(value, str):
            values[ATTRIBUTES + name] = value
        elif array.size and all(isinstance(item, str | bytes) for item in array.flat):
            values[ATTRIBUTES + name] = np.array(list(map(as_text, array.flat)), object).reshape(array.shape)
    return values


class Attributes:
    """Gives the attributes that a record has from its group, and from the groups above it."""

    def __init__(self, tree: Tree, pattern: str | None, features: Mapping[str, str] | None, labels: Sequence[str]):
        steps = pattern.strip("/").split("/") if pattern else []
        self._tree, self._features, self._labels = tree, features, labels
        self._fixed = next((depth for depth, step in enumerate(steps) if glob.has_magic(step)), len(steps))
        self._parent: str | None = None
        self._inherited: dict[str, Any] = {}
        self._shared: dict[str, Any] = {}
        self.offered: dict[str, Any] = {}

    def of(self, path: str, *, by_default: bool = True) -> dict[str, Any]:
        """By default its own, and those of the parents that differ between records. Others are taken by name."""
        values = attributes_of(self._tree[path])
        if path:
            self._climb(posixpath.dirname(path))
            _inherit(values, self._inherited)
        self.offered = self._shared | values
        if self._features or not by_default:
            chosen = self._features or {}
            values = {name: self.offered[given] for name, given in chosen.items() if given in self.offered}
        for label in self._labels:
            name = ATTRIBUTES + label.removeprefix(ATTRIBUTES)
            if name in self.offered and label not in (self._features or ()):
                values[name] = self.offered[name]
        return values

    def _climb(self, parent: str) -> None:
        """Records come in order, so only the last parent is kept."""
        if parent == self._parent:
            return
        self._parent, self._inherited, self._shared = parent, {}, {}
        steps = parent.split("/") if parent else []
        for depth in range(len(steps), -1, -1):
            values = attributes_of(self._tree["/".join(steps[:depth])])
            _inherit(self._inherited if depth > self._fixed else self._shared, values)


def _inherit(values: dict[str, Any], farther: Mapping[str, Any]) -> None:
    """A name that a nearer group has too gets "parent/" before it."""
    for name, value in farther.items():
        while name in values:
            name = f"parent/{name}"
        values[name] = value
