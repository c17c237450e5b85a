"""Sibling groups or datasets that are alike, and so may each be a record: s0/, s1/, ... or data/demo_N/."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.converters.hdf5 import axes, names
from shardwright.converters.hdf5.fields import Outline
from shardwright.converters.hdf5.layout import Layout
from shardwright.errors import DataError, listing, option

_DIGITS = re.compile(r"[0-9]+")
# How many siblings make a family, where their names are not numbered. Datasets are more often just columns.
_MANY_GROUPS, _MANY_UNEQUAL_DATASETS, _MANY_DATASETS = 6, 10, 100
_FEWEST_NUMBERED_DATASETS = 4


@dataclass(frozen=True)
class Family:
    """The siblings that `pattern` matches.

    Attributes:
        members: Their paths.
        kin: Their variables that correspond to the main one.
        is_clear: Whether their names or their number set them apart from groups that merely sort features.
        partners: For datasets that come in pairs, as in images/N and masks/N, the features that join them.
    """

    pattern: str
    members: list[str]
    kin: list[Outline]
    is_clear: bool
    partners: dict[str, str] | None

    @property
    def shown(self) -> str:
        return listing(self.members, 3)

    @property
    def options(self) -> str:
        """What makes each member one record."""
        each = option("per_group", self.pattern)
        return f"{each} {option('features', self.partners)}" if self.partners else each


def doubt(layout: Layout, outlines: Sequence[Outline], axis_is_given: bool) -> str | None:
    """A warning if siblings may be the records. It is an error if the layout would drop some that clearly are."""
    family = find_family(layout.main, outlines) or _class_datasets(layout, outlines)
    if family is None:
        return _left_out_family(layout, outlines)
    if any(outline.shape[layout.axis] != layout.length for outline in family.kin):
        return _unequal_family(family, layout)
    if axis_is_given or not family.is_clear or _has_outside_feature(family, layout, outlines):
        return None
    return (
        f"{family.shown} are alike, and were read side by side as features. "
        f"Pass {family.options} to make each one record, or {_same_axis(layout)} if this is right."
    )


def _class_datasets(layout: Layout, outlines: Sequence[Outline]) -> Family | None:
    """A group of nothing but arrays of one kind of row, such as cat and dog."""
    main = layout.main
    paths, depth = _Paths(main, outlines), main.path.count("/")
    kin = paths.kin(depth)
    if main.is_vector or not main.count or any(main.dimensions) or len(kin) < 2 or kin.keys() != paths.children(depth):
        return None
    for name, other in kin.items():
        is_alike = not other.is_vector and _record_shape(other, layout) == _record_shape(main, layout)
        has_same_type = other.size * main.count == main.size * other.count
        if not is_alike or not has_same_type or names.is_description(name) or names.split_of(name):
            return None
    return _family(paths, depth, list(kin), is_clear=False)


def _same_axis(layout: Layout) -> str:
    return option("axis", axes.as_option(layout.axis, layout.main))


def _unequal_family(family: Family, layout: Layout) -> str | None:
    rows_are_alike = len({_record_shape(outline, layout) for outline in family.kin}) == 1
    advice = f"Pass {family.options} to make each one record"
    if rows_are_alike and not family.partners:
        advice += f" (with {_same_axis(layout)}, each of its rows)"
    own = next(member for member in family.members if f"{layout.main.path}/".startswith(f"{member}/"))
    advice += f", or {option('features', [own])} to take only that one."
    if family.is_clear:
        raise DataError(f"{family.shown} are alike but for their lengths, so they share no sample axis. {advice}")
    if rows_are_alike:
        return f"{family.shown} are alike but for their lengths, and some were left out. {advice}"
    return None


def _left_out_family(layout: Layout, outlines: Sequence[Outline]) -> str | None:
    """A list of ids or labels can outweigh each of the groups that it describes."""
    others = [outline for outline in outlines if outline.path not in layout.sample_axes]
    family = heaviest_family(others)
    read = sum(outline.size for outline in outlines if outline.path in layout.sample_axes)
    if family is None or sum(outline.size for outline in family.kin) < read:
        return None
    return (
        f"{family.shown} are alike, and were left out. Pass {family.options} to make each one record, "
        f"or choose datasets with {option('features')}."
    )


def heaviest_family(outlines: Sequence[Outline]) -> Family | None:
    """The clear family, if any, of the variables that hold most bytes under one name, numbers apart."""
    sizes: Counter[str] = Counter()
    for outline in outlines:
        sizes[_template([outline.base_name])] += round(outline.size)
    if not sizes:
        return None
    heaviest = max(sizes, key=sizes.__getitem__)
    family = find_family(next(each for each in outlines if _template([each.base_name]) == heaviest), outlines)
    return family if family and family.is_clear else None


def _record_shape(outline: Outline, layout: Layout) -> tuple[int, ...]:
    return outline.shape[: layout.axis] + outline.shape[layout.axis + 1 :]


def _has_outside_feature(family: Family, layout: Layout, outlines: Sequence[Outline]) -> bool:
    """Labels beside cam0/ and cam1/ show that those are features of common samples."""
    depth, members = family.members[0].count("/") + 1, set(family.members)
    kept = (outline for outline in outlines if outline.path in layout.sample_axes and not outline.is_scale)
    return not family.partners and any("/".join(outline.path.split("/")[:depth]) not in members for outline in kept)


def _template(steps: Sequence[str]) -> str:
    return _DIGITS.sub("#", "/".join(steps))


class _Paths:
    """The paths of a file's variables, as seen from the main one."""

    def __init__(self, main: Outline, outlines: Sequence[Outline]) -> None:
        self.main, self.own = main, main.path.split("/")
        self.all = [(outline.path.split("/"), outline) for outline in outlines]

    def cousins(self, depth: int) -> list[tuple[list[str], Outline]]:
        """The variables whose paths are like the main one's after the step at `depth`."""
        rest = _template(self.own[depth + 1 :])
        return [
            (steps, outline)
            for steps, outline in self.all
            if len(steps) == len(self.own) and _template(steps[depth + 1 :]) == rest
        ]

    def kin(self, depth: int) -> dict[str, Outline]:
        """By the name of the step at `depth`, for the paths that agree with the main one's before it."""
        return {
            steps[depth]: outline
            for steps, outline in self.cousins(depth)
            if steps[:depth] == self.own[:depth] and len(outline.shape) == len(self.main.shape)
        }

    def children(self, depth: int) -> set[str]:
        return {steps[depth] for steps, _ in self.all if len(steps) > depth and steps[:depth] == self.own[:depth]}

    def clear_siblings(self, depth: int) -> list[str]:
        """The names at `depth` that are clearly of one family with the main variable's."""
        kin = self.kin(depth)
        own = _template([self.own[depth]])
        numbered = [name for name in kin if "#" in own and _template([name]) == own]
        if depth < len(self.own) - 1:
            if len(kin) >= _MANY_GROUPS:
                return list(kin)
            return numbered if len(numbered) > 1 else []
        if any(self.main.dimensions) or not self.main.is_dataset:
            return []
        if len(numbered) >= _FEWEST_NUMBERED_DATASETS and self._are_not_columns([kin[name] for name in numbered]):
            return numbered
        shapes = [outline.shape for outline in kin.values()]
        is_ragged = len(set(shapes)) * 2 > len(shapes) >= _MANY_UNEQUAL_DATASETS
        is_one_kind = len({shape[1:] for shape in shapes}) == 1 or len({shape[-1] for shape in shapes}) == 1
        is_many = len(shapes) >= _MANY_DATASETS and len(set(shapes)) == 1 and self._are_not_columns(list(kin.values()))
        return list(kin) if (is_ragged and is_one_kind) or is_many else []

    def _are_not_columns(self, datasets: Sequence[Outline]) -> bool:
        is_table = self.main.is_vector and len({outline.shape for outline in datasets}) == 1
        return not is_table or (len(datasets) > self.main.count and len(datasets) >= _MANY_DATASETS)


def find_family(main: Outline, outlines: Sequence[Outline]) -> Family | None:
    paths = _Paths(main, outlines)
    depths = range(len(paths.own))
    depth = next((depth for depth in depths if paths.clear_siblings(depth)), None)
    if depth is not None:
        # Where a group holds nothing but another family, as an event holds patches, those are the records.
        while depth + 2 < len(paths.own) and set(paths.clear_siblings(depth + 1)) == paths.children(depth + 1):
            depth += 1
        return _family(paths, depth, paths.clear_siblings(depth), is_clear=True)
    for depth in reversed(depths[:-1]):
        siblings = [name for name in paths.kin(depth) if names.split_of(name) is None]
        if len(siblings) > 1 and paths.own[depth] in siblings:
            return _family(paths, depth, siblings, is_clear=False)
    return None


def _family(paths: _Paths, depth: int, siblings: Sequence[str], *, is_clear: bool) -> Family:
    step = "*"
    if set(siblings) != paths.children(depth):
        start = re.split(r"[0-9]", os.path.commonprefix(list(siblings)))[0]  # noqa: RUF071 (they are names, not paths)
        step = "[0-9]*" if all(name[0].isdigit() for name in siblings) else f"{glob.escape(start)}*"
    templates = {_template([name]) for name in siblings}
    cousins = [pair for pair in paths.cousins(depth) if step == "*" or _template([pair[0][depth]]) in templates]
    partners = _partners(paths, depth, cousins)
    if partners:
        cousins = [pair for pair in cousins if pair[0][:depth] == paths.own[:depth]]
    cousins = [pair for pair in cousins if len(pair[1].shape) == len(paths.main.shape)]
    outer = [
        glob.escape(own) if all(steps[level] == own for steps, _ in cousins) else "*"
        for level, own in enumerate(paths.own[:depth])
    ]
    members = list(dict.fromkeys("/".join(steps[: depth + 1]) for steps, _ in cousins))
    return Family("/".join([*outer, step]), members, [outline for _, outline in cousins], is_clear, partners)


def _partners(paths: _Paths, depth: int, cousins: Sequence[tuple[list[str], Outline]]) -> dict[str, str] | None:
    """Groups that hold the same names are the features of those samples, unless they are classes or splits."""
    if depth == 0 or depth < len(paths.own) - 1:
        return None
    children: dict[str, set[str]] = {}
    for steps, _ in cousins:
        if steps[: depth - 1] == paths.own[: depth - 1]:
            children.setdefault(steps[depth - 1], set()).add(steps[depth])
    groups = [group for group, held in children.items() if held == children[paths.own[depth - 1]]]
    ranks = {len(outline.shape) for _, outline in cousins}
    are_roles = len(ranks) > 1 or any(names.is_label(name) or names.is_picture(name.rstrip("s")) for name in groups)
    if len(groups) < 2 or not are_roles or any(map(names.split_of, groups)):
        return None
    return {group: "/".join(["", *paths.own[: depth - 1], group, "*"]) for group in groups}
