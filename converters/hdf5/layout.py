"""Which variables are features, when a record is one index of a sample axis that they share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from shardwright.converters.hdf5 import anndata, axes, names
from shardwright.converters.hdf5.backing import Backing
from shardwright.converters.hdf5.fields import Field, Outline, Pointers, Unreadable
from shardwright.converters.hdf5.files import MATLAB, OpenFile
from shardwright.converters.hdf5.variables import Variables
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, listing, option

_REASONS_SHOWN = 10
_MOST_NAMES = 1000  # More texts than this are data, and no list of classes or columns.


class NoSampleAxis(DataError):
    """The variables share no axis along which records could lie."""


@dataclass(frozen=True)
class Layout:
    """How some variables are read.

    Attributes:
        main: The variable that tells the number of samples.
        sample_axes: The sample axis of each variable that is read, by its path.
        turn: The evidence, if the samples lie along another axis than the usual one.
        known: The names of all variables, read or not.
        dead: The links to other files that cannot be followed.
    """

    fields: tuple[Field, ...]
    main: Outline
    sample_axes: dict[str, int]
    turn: axes.Turn | None
    known: frozenset[str]
    left_out: tuple[LeftOut, ...]
    backing: Backing
    dead: tuple[str, ...]

    @property
    def axis(self) -> int:
        return self.sample_axes[self.main.path]

    @property
    def length(self) -> int:
        return self.main.shape[self.axis]

    @property
    def main_name(self) -> str:
        return next(field.name for field in self.fields if field.path == self.main.path)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(field.name for field in self.fields)


@dataclass
class Outlined:
    """The outlines of some variables by name, and why the others have none. `is_chosen` makes that an error."""

    variables: Variables
    is_chosen: bool
    outlines: dict[str, Outline] = field(default_factory=dict)
    unreadable: dict[str, LeftOut] = field(default_factory=dict)

    @classmethod
    def of(cls, file: OpenFile, variables: Variables, is_chosen: bool) -> "Outlined":
        outlined = cls(variables, is_chosen)
        is_anndata = anndata.is_anndata(file.root)
        for name, variable in variables.named.items():
            try:
                outline = variable.outline()
                outlined.outlines[name] = anndata.with_dimensions(outline) if is_anndata else outline
            except Unreadable as error:
                outlined.give_up(name, str(error), variable.stored_size())
        return outlined

    def give_up(self, name: str, reason: str, size: float) -> None:
        path = self.variables.paths[name]
        if self.is_chosen:
            raise DataError(f"{path} cannot be converted: {reason}.")
        self.unreadable[name] = LeftOut(path, reason, size)

    def renamed(self, new_names: Mapping[str, str], is_chosen: bool = False) -> "Outlined":
        """Only the variables in `new_names`, which gives the present name for each new one."""
        view = Outlined(self.variables.renamed(new_names), self.is_chosen or is_chosen)
        for new, old in new_names.items():
            if old in self.outlines:
                view.outlines[new] = self.outlines[old]
            else:
                view.give_up(new, self.unreadable[old].reason, self.unreadable[old].size)
        return view


def find_layout(file: OpenFile, outlined: Outlined, axis: int | None, closed: Collection[str] | None) -> Layout:
    """`closed` names the only features that the records may have, if there is such a list."""
    variables = outlined.variables.named
    fields = _fields(outlined, axis, file.convention, closed)
    outlines = {name: outlined.outlines[name] for name in fields}
    _require_axis(outlined, outlines, axis)
    turn = axes.find_turn(outlines, variables, file.convention) if axis is None else None
    if turn:
        axis = turn.axis
    sample_axes = {name: axes.axis_of(outline, axis, file.convention) for name, outline in outlines.items()}
    lengths = {name: outlines[name].shape[own] for name, own in sample_axes.items()}
    main_name = axes.main_variable(outlines, lengths, file.convention)
    if turn:
        main_name = next(name for name, outline in outlines.items() if outline is turn.data)
    main, length = outlines[main_name], lengths[main_name]
    _require_more_than_a_stray_value(main, outlined)
    dimension = main.dimension(sample_axes[main_name])

    kept: dict[str, int] = {}
    reasons: dict[str, str] = {}
    for name, outline in outlines.items():
        may_turn = file.convention == MATLAB or turn is not None or outlined.is_chosen or names.is_label(name)
        if lengths[name] != length and may_turn and sorted(outline.shape) == [1, length]:
            kept[name] = outline.shape.index(length)
        elif lengths[name] != length:
            reasons[name] = f"its sample axis has {lengths[name]:,} entries, not {length:,}"
        elif not outlined.is_chosen and dimension and outline.dimension(sample_axes[name]) not in (None, dimension):
            reasons[name] = f"it lies along another dimension than {dimension}"
        else:
            kept[name] = sample_axes[name]
    if reasons and outlined.is_chosen:
        counts = listing([f"{outlines[name].path} has {count:,}" for name, count in lengths.items()])
        raise NoSampleAxis(f"the chosen datasets differ in their number of samples: {counts}. Check {option('axis')}.")

    backing = Backing(file.is_remote, set(outlined.variables.linked))
    for name, own in kept.items():
        variables[name].check(outlines[name].path, backing)
        if turn or own != sample_axes[name]:
            fields[name] = variables[name].field(name, own)
    off_axis = [_off_axis(outlines[name], reason) for name, reason in reasons.items()]
    left_out = (*outlined.variables.left_out, *outlined.unreadable.values(), *off_axis)
    by_path = {outlines[name].path: own for name, own in kept.items()}
    taken, dead = tuple(fields[name] for name in kept), tuple(outlined.variables.dead)
    return Layout(taken, main, by_path, turn, frozenset(variables), left_out, backing, dead)


def _fields(outlined: Outlined, axis: int | None, convention: str, closed: Collection[str] | None) -> dict[str, Field]:
    fields = {}
    for name, outline in outlined.outlines.items():
        variable = outlined.variables.named[name]
        if not outline.shape:
            outlined.give_up(name, "it is a single value, with no sample axis", 0)
            continue
        try:
            field = variable.field(name, axes.axis_of(outline, axis, convention))
        except Unreadable as error:
            outlined.give_up(name, str(error), 0 if isinstance(error, Pointers) else outline.size)
            continue
        if closed is None or outline.is_dataset or outlined.is_chosen or any(map(field.gives, closed)):
            fields[name] = field
        else:
            outlined.give_up(name, "the schema has no such feature", 0)
    return fields


def _require_axis(outlined: Outlined, outlines: Mapping[str, Outline], axis: int | None) -> None:
    left_out = [*outlined.variables.left_out, *outlined.unreadable.values()]
    if not outlines and not left_out:
        raise DataError("it has no datasets.")
    if not outlines:
        has_single_values = any(not outline.shape for outline in outlined.outlines.values())
        kind = NoSampleAxis if has_single_values else DataError
        raise kind("no dataset can be converted." + _reasons(left_out))
    if axis is not None and all(not -len(each.shape) <= axis < len(each.shape) for each in outlines.values()):
        raise UsageError(f"no dataset has an axis {axis}.")


def _require_more_than_a_stray_value(main: Outline, outlined: Outlined) -> None:
    lost = [item for item in outlined.unreadable.values() if item.size > main.size]
    if main.count * main.members == 1 and lost:
        raise DataError(f"nothing but single values such as {main.path} can be converted." + _reasons(lost))


def _reasons(left_out: list[LeftOut]) -> str:
    return "".join(f"\n  {item.name}: {item.reason}." for item in left_out[:_REASONS_SHOWN])


def _off_axis(outline: Outline, reason: str) -> LeftOut:
    is_list_of_names = outline.is_text and outline.count <= _MOST_NAMES
    if outline.is_scale or is_list_of_names:
        return LeftOut(outline.path, reason)
    advice = f"To convert that instead, pass {option('features', [outline.path])}."
    return LeftOut(outline.path, reason, outline.size, advice)
