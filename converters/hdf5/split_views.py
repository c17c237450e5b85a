"""Splits in the names of a file's variables: groups train/ and test/, or X_train beside X_test."""

from collections.abc import Mapping, Sequence

from shardwright.converters.hdf5 import names
from shardwright.converters.hdf5.fields import Outline
from shardwright.converters.hdf5.layout import Outlined
from shardwright.converters.own_splits import by_path, in_order, split_in, splits_of_paths
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, listing, option, unknown
from shardwright.format.dtypes import Array


def _largest(outlined: Outlined) -> Outline | None:
    return max(outlined.outlines.values(), key=lambda each: (not each.is_scale, each.count), default=None)


def twins(outlined: Outlined) -> dict[str, Outline]:
    """The largest variable and its counterparts by split, if several splits have one."""
    largest = _largest(outlined)
    own = names.split_of(largest.path) if largest else None
    if largest is None or own is None or (largest.is_vector and names.is_about_splits(own.rest)):
        return {}
    found = {}
    for outline in outlined.outlines.values():
        other = names.split_of(outline.path)
        if other and other.rest == own.rest:
            found[other.split] = outline
    return {split: found[split] for split in in_order(found)} if len(found) > 1 else {}


def repeats_its_split(outlined: Outlined, url: str, *, or_alone: bool) -> bool:
    """Whether the variables name the file's split, as train_x does in train.h5, or with `or_alone` any split."""
    largest = _largest(outlined)
    own = names.split_of(largest.path) if largest else None
    of_file = split_in(url.rpartition("/")[2])
    if own is None:
        return False
    return own.split == of_file.split if of_file else or_alone


def largest_split_only(outlined: Outlined, found: Mapping[str, Outline]) -> tuple[Outlined, str]:
    """The variables without those of all splits but the largest, and the warning of that."""
    kept = max(found, key=lambda split: found[split].count)
    splits = {name: names.split_of(path) for name, path in outlined.variables.paths.items()}
    others = dict.fromkeys(name for name, own in splits.items() if own and own.split != kept)
    view = outlined.renamed({name: name for name in splits if name not in others})
    view.variables.left_out += [LeftOut(outlined.variables.paths[name], "it is of another split") for name in others]
    paths = listing([outline.path for outline in found.values()])
    warning = (
        f"{paths} are named like splits, and only those of {kept} were read. Pass {option('own_splits', True)} to "
        f"keep them all as splits, or {option('own_splits', False)} to pool them."
    )
    return view, warning


def by_split(outlined: Outlined, features: Mapping[str, str] | None) -> dict[str, Outlined]:
    """Each split's variables, named without the split. `features` chooses among those names."""
    members: dict[str, dict[str, str]] = {}
    unsplit = []
    for name, path in outlined.variables.paths.items():
        own = names.split_of(path)
        if own is None:
            unsplit.append(name)
            continue
        named = names.split_of(name)
        new = named.rest if named else name
        if members.setdefault(own.split, {}).setdefault(new, name) != name:
            raise DataError(f"{members[own.split][new]} and {name} would both be {new} in the split {own.split}.")
    if len(members) == 1:
        for held in members.values():
            held.update({name: name for name in unsplit})
        unsplit = []
    if unsplit and outlined.is_chosen:
        raise DataError(f"{listing(unsplit)} belongs to no split. Choose datasets whose names have one.")
    if features:
        members = _chosen(members, features)

    views = {split: outlined.renamed(members[split], bool(features)) for split in in_order(members)}
    views = {split: view for split, view in views.items() if any(each.shape for each in view.outlines.values())}
    if views and not features:
        used = {name for split in views for name in members[split].values()}
        first = next(iter(views.values()))
        first.variables.left_out += [_unsplit(outlined, name) for name in outlined.variables.paths if name not in used]
    return views


def _unsplit(outlined: Outlined, name: str) -> LeftOut:
    outline = outlined.outlines.get(name)
    size = outline.size if outline and not outline.is_scale and not outline.is_text else 0
    return LeftOut(outlined.variables.paths[name], "it is in no split", size)


def _chosen(members: Mapping[str, Mapping[str, str]], features: Mapping[str, str]) -> dict[str, dict[str, str]]:
    chosen: dict[str, dict[str, str]] = {}
    for name, given in features.items():
        path = given.strip("/")
        matches = [
            (split, rest) for split, held in members.items() for rest in held if f"{rest}/".startswith(f"{path}/")
        ]
        if not matches:
            raise unknown("dataset", given, dict.fromkeys(rest for held in members.values() for rest in held))
        for split, rest in matches:
            chosen.setdefault(split, {})[name + rest.removeprefix(path)] = members[split][rest]
    return chosen


def splits_by_path(
    paths: Sequence[str], counts: Sequence[int], context: Context, warnings: list[str], what: str
) -> tuple[list[str], Array] | None:
    """Where no path names a split, the conversion looks for a feature that does, such as `attrs/split`."""
    return by_path(paths, counts, context, warnings, what) if any(splits_of_paths(paths)) else None
