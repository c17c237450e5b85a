"""Sibling groups or arrays that are alike, and so may each be a record: s0/, s1/, ... or data/demo_N/."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.converters.arrays.choices import DESCRIPTIONS, ROLES, has_word, is_label, split_of
from shardwright.converters.arrays.variables import Outline

# How many siblings are a family whatever their names. Arrays are more often just columns.
_MANY_GROUPS, _MANY_ARRAYS = 6, 10
MOST_COLUMNS = 100
_DIGITS = re.compile(r"[0-9]+")
_Paths = dict[tuple[str, ...], Outline]  # By the names in their paths.


@dataclass(frozen=True)
class Family:
    """The siblings that a glob, `pattern`, matches.

    Attributes:
        kin: The variables of its `members` that correspond to one another.
        is_clear: Whether they are numbered or many, unlike cat/ and dog/.
        has_roles: Whether they are named like features, as left/ and right/ are.
        partners: For arrays that come in pairs, as in images/N and masks/N, the features that join them.
    """

    pattern: str
    members: list[str]
    kin: list[Outline]
    is_clear: bool
    has_roles: bool
    partners: dict[str, str]


def find_family(main: Outline, outlines: Sequence[Outline]) -> Family | None:
    """The outermost clear family of a variable's path or, failing that, the innermost of any kind."""
    own = tuple(main.path.split("/"))
    paths = {tuple(outline.path.split("/")): outline for outline in outlines}
    siblings, are_clear = zip(*(_siblings(own, main, paths, depth) for depth in range(len(own))), strict=True)
    if not any(siblings):
        return None
    depth = are_clear.index(True) if any(are_clear) else max(depth for depth, names in enumerate(siblings) if names)
    # Where a group holds nothing but another family, as an event holds patches, those are the records.
    while depth + 2 < len(own) and are_clear[depth + 1] and siblings[depth + 1] == _children(own[: depth + 1], paths):
        depth += 1

    names, cousins, last_step = siblings[depth], _cousins(own, paths, depth), "*"
    if names != _children(own[:depth], paths):
        last_step, templates = _glob(names), set(map(_template, names))
        cousins = {steps: each for steps, each in cousins.items() if _template(steps[depth]) in templates}
    partners = _partners(own, cousins) if 0 < depth == len(own) - 1 else {}
    kin = {
        steps: each
        for steps, each in cousins.items()
        if len(each.shape) == len(main.shape) and (not partners or steps[:depth] == own[:depth])
    }
    outer = [
        glob.escape(own[level]) if {steps[level] for steps in kin} == {own[level]} else "*" for level in range(depth)
    ]
    return Family(
        pattern="/".join([*outer, last_step]),
        members=list(dict.fromkeys("/".join(steps[: depth + 1]) for steps in kin)),
        kin=list(kin.values()),
        is_clear=are_clear[depth],
        has_roles=not are_clear[depth] and any(len(name) == 1 or has_word(name, ROLES) for name in names),
        partners=partners,
    )


def _template(*steps: str) -> str:
    return _DIGITS.sub("#", "/".join(steps))


def _glob(names: set[str]) -> str:
    start = _DIGITS.split(os.path.commonprefix(list(names)))[0]  # noqa: RUF071 (they are names, not paths)
    are_numbered = all(_DIGITS.match(name, len(start)) for name in names)
    return glob.escape(start) + ("[0-9]*" if are_numbered else "*")


def _children(group: tuple[str, ...], paths: _Paths) -> set[str]:
    return {steps[len(group)] for steps in paths if len(steps) > len(group) and steps[: len(group)] == group}


def _cousins(own: tuple[str, ...], paths: _Paths, depth: int) -> _Paths:
    """The variables whose paths are like `own` after the step at `depth`."""
    rest = _template(*own[depth + 1 :])
    return {
        steps: each
        for steps, each in paths.items()
        if len(steps) == len(own) and _template(*steps[depth + 1 :]) == rest
    }


def _siblings(own: tuple[str, ...], main: Outline, paths: _Paths, depth: int) -> tuple[set[str], bool]:
    """The names at `depth` that are of one family with the variable's, and whether that is clear."""
    kin = {
        steps[depth]: each
        for steps, each in _cousins(own, paths, depth).items()
        if steps[:depth] == own[:depth] and len(each.shape) == len(main.shape) and not split_of(steps[depth])
    }
    if own[depth] not in kin or len(kin) < 2:
        return set(), False
    numbered = {name for name in kin if _template(name) == _template(own[depth])}
    if depth < len(own) - 1:  # They are groups.
        is_many = len(kin) >= _MANY_GROUPS
        return (numbered, True) if len(numbered) > 1 and not is_many else (set(kin), is_many)
    if any(main.dimensions) or not main.is_plain or not main.shape:
        return set(), False
    are_ids = len(kin) >= _MANY_ARRAYS and all(map(_DIGITS.search, kin))
    names = numbered if len(numbered) > 1 and not are_ids else set(kin)
    shapes = {kin[name].shape for name in names}
    if main.is_vector and len(shapes) == 1:  # They are columns, unless there are more of them than rows.
        return (names, True) if len(names) >= max(MOST_COLUMNS, main.count + 1) else (set(), False)
    is_one_kind = len({shape[1:] for shape in shapes}) == 1 or len({shape[-1] for shape in shapes}) == 1
    is_ragged = len(shapes) * 2 > len(names) >= _MANY_ARRAYS
    if len(numbered) > 1 or are_ids or (is_one_kind and (is_ragged or len(names) >= MOST_COLUMNS)):
        return names, True
    # A group of nothing but arrays of one kind of row, such as cat and dog.
    are_alike = len({(each.row_shape(each.usual_axis), each.dtype) for each in kin.values()}) == 1
    is_all = names == _children(own[:depth], paths) and not main.is_vector
    has_stranger = any(is_label(name) or has_word(name, DESCRIPTIONS) for name in names)
    return (names if are_alike and is_all and not has_stranger else set()), False


def _partners(own: tuple[str, ...], cousins: _Paths) -> dict[str, str]:
    """Groups that hold the same names are the features of those samples, unless they are classes or splits."""
    held: dict[str, set[str]] = {}
    for *above, group, name in cousins:
        if tuple(above) == own[:-2]:
            held.setdefault(group, set()).add(name)
    groups = [group for group in held if held[group] == held[own[-2]]]
    are_roles = len({len(each.shape) for each in cousins.values()}) > 1 or any(has_word(g, ROLES) for g in groups)
    if len(groups) < 2 or not are_roles or any(map(split_of, groups)):
        return {}
    return {group: "/".join(["", *own[:-2], group, "*"]) for group in groups}
