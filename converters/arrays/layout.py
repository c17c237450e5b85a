"""The one choice of what a record is: an entry of a sample axis, a group, or a file.

The strongest evidence for an axis is a *companion*: a vector, such as labels, with one value for each of its entries.
That for groups is a *family*: siblings that are alike, such as s0/, s1/, ... or data/demo_N/. Where nothing decides
between readings that real files have, the user is asked. Each answer is complete, so that it leads to no further
question about the layout.

A volume and a stack of pictures can look the same. So a 3-D array without a companion is taken for a stack only if it
is far longer than its pictures are wide, or is named like one.
"""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.converters.arrays import name_hints
from shardwright.converters.arrays.anndata import CELLS
from shardwright.converters.arrays.bundles import file_answers, stem_of
from shardwright.converters.arrays.contents import View, data_size
from shardwright.converters.arrays.name_hints import DESCRIPTIONS, ROLES, has_word, is_label, split_of
from shardwright.converters.arrays.request import ArrayRequest, closed_names, is_among
from shardwright.converters.arrays.tree import MATLAB, as_text
from shardwright.converters.arrays.variables import KEY, Outline
from shardwright.converters.class_labels import ATTRIBUTES
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, UsageError, counted, listing, option
from shardwright.questions import Answer
from shardwright.schema.feature import shape_text
from shardwright.schema.resemblance import channel_axes

# How many siblings are a family whatever their names. Arrays are more often just columns.
_MANY_GROUPS, _MANY_ARRAYS = 6, 10
MOST_COLUMNS = 100
_DIGITS = re.compile(r"[0-9]+")
_LABELS_READ, _REASONS_SHOWN = 1000, 10
_SMALLEST_SIDE, _SMALLEST_SQUARE = 8, 16
_WIDEST_PICTURE = 4  # Its longer side over its shorter.
_MANY_COLUMNS, _WIDE_TABLE = 500, 50  # A table with this many columns, and this many for each row, may lie on its side.
_MOST_CHANNELS, _MOST_BANDS, _MOST_VOLUME_CHANNELS = 256, 16, 4  # Of a signal, a picture and a volume.
_MANY_FILES = 10
_NEARLY = 10  # Lengths are nearly equal if they differ by one part in so many.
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
    siblings, are_clear = zip(*(_find_siblings(own, main, paths, depth) for depth in range(len(own))), strict=True)
    if not any(siblings):
        return None
    depth = are_clear.index(True) if any(are_clear) else max(depth for depth, names in enumerate(siblings) if names)
    # Where a group holds nothing but another family, as an event holds patches, those are the records.
    while depth + 2 < len(own) and are_clear[depth + 1] and siblings[depth + 1] == _children(own[: depth + 1], paths):
        depth += 1

    names, cousins, last_step = siblings[depth], _find_cousins(own, paths, depth), "*"
    if names != _children(own[:depth], paths):
        last_step, templates = _make_glob(names), set(map(_template, names))
        cousins = {steps: each for steps, each in cousins.items() if _template(steps[depth]) in templates}
    partners = _find_partners(own, cousins) if 0 < depth == len(own) - 1 else {}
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


def _make_glob(names: set[str]) -> str:
    start = _DIGITS.split(os.path.commonprefix(list(names)))[0]  # noqa: RUF071 (they are names, not paths)
    are_numbered = all(_DIGITS.match(name, len(start)) for name in names)
    return glob.escape(start) + ("[0-9]*" if are_numbered else "*")


def _children(group: tuple[str, ...], paths: _Paths) -> set[str]:
    return {steps[len(group)] for steps in paths if len(steps) > len(group) and steps[: len(group)] == group}


def _find_cousins(own: tuple[str, ...], paths: _Paths, depth: int) -> _Paths:
    """The variables whose paths are like `own` after the step at `depth`."""
    rest = _template(*own[depth + 1 :])
    return {
        steps: each
        for steps, each in paths.items()
        if len(steps) == len(own) and _template(*steps[depth + 1 :]) == rest
    }


def _find_siblings(own: tuple[str, ...], main: Outline, paths: _Paths, depth: int) -> tuple[set[str], bool]:
    """The names at `depth` that are of one family with the variable's, and whether that is clear."""
    kin = {
        steps[depth]: each
        for steps, each in _find_cousins(own, paths, depth).items()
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


def _find_partners(own: tuple[str, ...], cousins: _Paths) -> dict[str, str]:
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


@dataclass(frozen=True)
class AxisLayout:
    """How the variables of a view give rows.

    Attributes:
        axis: What the user would pass for it; None for each variable's usual one.
        main: The variable that tells the number of samples, which is `length`.
        axes: The sample axis of each variable that is read.
        reasons: Why each of the others is not.
    """

    axis: int | None
    main: str
    length: int
    axes: dict[str, int]
    reasons: dict[str, str]


def axis_of(outline: Outline, axis: int | None) -> int:
    """A variable with too few axes for the chosen one, such as labels, uses its last."""
    rank = len(outline.shape)
    if axis is None:
        return outline.usual_axis
    return axis % rank if -rank <= axis < rank else rank - 1


def align(view: View, axis: int | None, main: str | None = None) -> AxisLayout:
    """The variables that have the main one's samples."""
    outlines = {name: outline for name, outline in view.outlines.items() if outline.shape}
    lengths = {name: outline.shape[axis_of(outline, axis)] for name, outline in outlines.items()}
    main = _main_variable(outlines, lengths, axis) if main is None else main
    length, dimension = lengths[main], outlines[main].dimension(axis_of(outlines[main], axis))
    layout = AxisLayout(axis, main, length, {}, {})
    for name, outline in view.outlines.items():
        if not outline.shape:
            layout.reasons[name] = "it is a single value, with no sample axis"
            continue
        own = axis_of(outline, axis)
        if dimension and dimension in outline.dimensions and outline.dimension(own) != dimension:
            own = outline.dimensions.index(dimension)
        elif length > 1 and sorted(outline.shape) == [1, length] and not _is_description(outline):
            own = outline.shape.index(length)  # A row of labels is as good as a column.
        if outline.shape[own] != length:
            layout.reasons[name] = f"its sample axis has {outline.shape[own]:,} entries, not {length:,}"
        elif not view.is_chosen and dimension and outline.dimension(own) not in (None, dimension):
            layout.reasons[name] = f"it lies along another dimension than {dimension}"
        else:
            layout.axes[name] = own
    return layout


def _is_description(outline: Outline) -> bool:
    return outline.is_scale or has_word(outline.path, name_hints.DESCRIPTIONS)


def _main_variable(outlines: Mapping[str, Outline], lengths: Mapping[str, int], axis: int | None) -> str:
    """The largest of the variables whose common length is likeliest to be the number of samples."""
    by_length: dict[int, list[str]] = {}
    for name, length in lengths.items():
        by_length.setdefault(length, []).append(name)
    sides = {side for each in outlines.values() if not each.is_vector for side in each.shape}

    # Beside temperature(time, y, x), area(y, x) only describes the grid.
    on_grid = {
        name for name, each in outlines.items() if has_word(each.dimension(axis_of(each, axis)) or "", name_hints.GRIDS)
    }
    has_steps = any(len(each.dimensions) > 2 for name, each in outlines.items() if name not in on_grid)

    def values(name: str) -> int:
        return outlines[name].count * outlines[name].members

    def is_data(name: str) -> bool:
        outline = outlines[name]
        names_columns = outline.is_vector and has_word(name, name_hints.COORDINATES) and outline.count in sides
        describes = outline.is_scale or outline.is_text or names_columns or (has_steps and name in on_grid)
        return not describes and (outline.shape, outline.members) != ((1, 1), 1)  # MATLAB's single values are 1 x 1.

    def likelihood(length: int) -> tuple[bool, float]:
        # Lists of names and dimension scales describe samples. Beyond that, many variables and many
        # entries count for more than large entries, or a mean image would outweigh a small table.
        members = by_length[length]
        record_values = sum(map(values, members)) / max(1, length)
        return length > 0 and any(map(is_data, members)), len(members) * length * record_values ** (1 / 3)

    likeliest = by_length[max(by_length, key=likelihood)]
    cell_matrices = [name for name in likeliest if outlines[name].path == "X" and CELLS in outlines[name].dimensions]
    return max(cell_matrices or likeliest, key=lambda name: (not outlines[name].is_scale, values(name)))


@dataclass(frozen=True)
class LayoutChooser:
    """Chooses by the largest view of a source, which speaks for all.

    Attributes:
        place: Where that view is.
        names: The paths of all files from their root.
        peers: The outlines of a few other files.
    """

    view: View
    place: str
    names: Sequence[str]
    peers: Sequence[Mapping[str, Outline]]
    request: ArrayRequest
    context: Context

    def choose(self) -> AxisLayout | ArrayRequest:
        """A layout of rows, or another request where the records are whole files or groups."""
        view, request, axis = self.view, self.request, self.request.axis
        shaped = [each for each in view.outlines.values() if each.shape]
        if not shaped:
            return self._choose_without_axis()
        if axis is not None and all(not -len(each.shape) <= axis < len(each.shape) for each in shaped):
            raise UsageError(f"no dataset has an axis {axis}.")
        is_open = axis is None and request.per_file is None
        layout = align(view, axis) if axis is not None else self._align_by_labels() or align(view, None)
        main = view.outlines[layout.main]
        lost = [item for item in view.left_out if item.size > main.size]
        if main.count * main.members == 1 and lost:
            raise DataError(f"nothing but single values such as {main.path} can be converted.{self._reasons()}")
        if axis is None and (settled := self._choose_by_schema(layout)):
            return settled
        is_one_tree = len({each.tree.file for each in view.variables.values()}) == 1
        if is_one_tree and not view.is_chosen and not request.per_group:
            self._ask_about_siblings(layout, is_open)
        declared = self.context.declared.get(layout.main)
        is_declared = declared and declared.shape and declared.shape == main.row_shape(layout.axes[layout.main])
        if is_open and layout.axis is None and not is_declared and (whole := self._choose_axis(layout)):
            return whole
        if view.is_chosen and layout.reasons:
            self._refuse_chosen(layout)
        if closed_names(self.context) is None:
            self._ask_about_loss(layout)
        if layout.axis != axis:
            text = f"Took the samples along axis {layout.axes[layout.main]} of {main.path}, which fits the labels."
            other = request.answer("they lie along the usual one", axis=_as_option(main.usual_axis, main))
            self.context.decisions.take(text, {} if request.is_table else {"axis": layout.axis}, other=other)
        return layout

    @cached_property
    def stems(self) -> list[str]:
        return list(map(stem_of, self.names))

    @property
    def _is_matlab(self) -> bool:
        return any(variable.tree.dialect == MATLAB for variable in self.view.variables.values())

    def _stop(self, text: str, *answers: Answer) -> Exception:
        return self.context.decisions.stop(f"{self.place}: {text}", *answers)

    def _reasons(self) -> str:
        return "".join(f"\n  {item.name}: {item.reason}." for item in self.view.left_out[:_REASONS_SHOWN])

    def _take_files(self, evidence: str) -> ArrayRequest:
        self.context.decisions.take(f"Took each file as one record, as {evidence}.", {"per_file": True})
        return replace(self.request, per_file=True)

    def _choose_without_axis(self) -> ArrayRequest:
        view, request = self.view, self.request
        if not view.outlines:
            raise DataError(
                f"no dataset can be converted.{self._reasons()}" if view.left_out else "it has no datasets."
            )
        if request.axis is not None or request.per_file is not None or any(item.size for item in view.left_out):
            raise DataError(f"it has only single values, with no sample axis.{self._reasons()}")
        family = find_family(next(iter(view.outlines.values())), view.everything)
        if family is None or view.is_chosen or request.is_table:
            return self._take_files("it holds only single values")
        text = f"Took each of {listing(family.members, 3)} as one record, as they hold only single values."
        self.context.decisions.take(text, {"per_group": family.pattern})
        return replace(request, per_group=family.pattern)

    def _align_by_labels(self) -> AxisLayout | None:
        """The layout, if labels fit another axis than the usual one, and only that."""
        outlines = self.view.outlines
        arrays = {name: each for name, each in outlines.items() if len(each.shape) > 1 and not each.is_vector}
        if not arrays:
            return None
        name = max(arrays, key=lambda name: (not arrays[name].is_scale, arrays[name].count))
        data, lengths = arrays[name], {each.shape[each.usual_axis] for each in arrays.values()}
        labels = {name: each for name, each in outlines.items() if self._is_label_vector(each)}
        if any(data.dimensions) or any(each.count in lengths for each in labels.values()):
            return None
        for own, vector in labels.items():
            # A short list of distinct values may as well name the columns.
            is_telling = vector.count > data.shape[data.usual_axis] or self._repeats(own)
            if is_telling and data.shape.count(vector.count) == 1:
                return align(self.view, _as_option(data.shape.index(vector.count), data), name)
        return None

    def _is_label_vector(self, outline: Outline) -> bool:
        if not outline.is_vector or outline.count < 2 or outline.is_scale or not is_label(outline.path):
            return False
        vectors = {each.path.rpartition("/")[2].lower() for each in self.view.outlines.values() if each.is_vector}
        return not (outline.path.rpartition("/")[2].lower() == "y" and "x" in vectors)  # Those are coordinates.

    def _repeats(self, name: str) -> bool:
        array = self.view.variables[name].arrays()[0]
        if array.dtype.kind not in "biufSU":
            return False
        first = array[(slice(_LABELS_READ),) * array.ndim]
        return bool(len(np.unique(first)) < first.size)

    def _choose_by_schema(self, layout: AxisLayout) -> AxisLayout | ArrayRequest | None:
        """A schema, or the dataset that is added to, shows what a record is."""
        main, declared = self.view.outlines[layout.main], self.context.declared.get(layout.main)

        def fits(shape: tuple[int, ...]) -> bool:
            wanted = declared.shape if declared else (-1,)
            return len(wanted) == len(shape) and all(one in (None, two) for one, two in zip(wanted, shape, strict=True))

        if KEY in self.context.declared and self.request.per_file is None and fits(main.shape):
            return self._take_files("the schema has its arrays whole")
        if closed_names(self.context) is None or (self.view.is_chosen and layout.reasons):
            return None
        if fits(main.row_shape(layout.axes[layout.main])):
            return layout
        axes = [axis for axis in range(len(main.shape)) if fits(main.row_shape(axis))]
        return align(self.view, _as_option(axes[0], main), layout.main) if len(axes) == 1 else None

    def rows_answer(self, axis: int, name: str, meaning: str = "") -> Answer:
        """Rows along an axis of a variable. If that loses something, the answer says so, and names the rest."""
        outline = self.view.outlines[name]
        options: dict[str, Any] = {"axis": _as_option(axis, outline)}
        layout = align(self.view, options["axis"], name)
        meaning = meaning or f"{outline.path} has {counted(layout.length, 'sample')}, along axis {axis}"
        loses = self._find_loss(layout) or layout.main != align(self.view, options["axis"]).main
        if loses and not self.view.is_chosen:
            options["features"] = [own for own in layout.axes if own]
            if left := [*layout.reasons, *(item.name for item in self.view.left_out)]:
                meaning += f", and {listing(left, 3)} can be left out"
        return self.request.answer(meaning, **options)

    def whole_answers(self) -> list[Answer]:
        size = sum(each.size for each in self.view.outlines.values())
        if self.request.per_group:
            return [Answer("each group is one record", without=["axis"])]
        if size > limits.RECORD_BYTES:
            return []
        return file_answers(self.names, self.request)

    def _has_companion(self, layout: AxisLayout) -> bool:
        main = self.view.outlines[layout.main]
        for each in (self.view.outlines[name] for name in layout.axes if name != layout.main):
            # A table beside pictures counts too, unless it is their mask, or they may be a few channels.
            is_table = len(each.shape) == 2 < len(main.shape) and each.shape not in (main.shape[:2], main.shape[1:])
            is_telling = is_table and (layout.length >= _SMALLEST_SIDE or is_label(each.path))
            if (each.count == layout.length or is_telling or not each.is_plain) and not _is_description(each):
                return True
        return False

    def _is_described(self, length: int) -> bool:
        """Whether a vector such as `wavelengths` or `names` tells what an axis of this length runs over."""
        return any(each.count == length and _is_description(each) for each in self.view.outlines.values())

    def _joins(self, name: str, axis: int) -> bool:
        """Whether the other files' rows along an axis are shaped as this one's are."""
        own = self.view.outlines[name].row_shape(axis)
        return all(peer[name].row_shape(axis) == own for peer in self.peers if name in peer)

    def _choose_axis(self, layout: AxisLayout) -> ArrayRequest | None:
        """Asks, unless the layout is right or only whole files can be the records."""
        main, has_peers = self.view.outlines[layout.main], len(self.stems) > 1
        sign, other = self._sign_of_one_sample(layout), self._find_other_axis(layout)
        if not (sign or other) or main.size > layout.length * limits.RECORD_BYTES:
            return None  # Rows over the limit are refused as such.
        ways = [way for way in ((layout.main, layout.axes[layout.main]), other) if way and self._joins(*way)]
        rows = [self.rows_answer(axis, name) for name, axis in ways]
        may_be_whole = sign or len(main.shape) > 2 or (has_peers and len(main.shape) == 2)
        wholes = self.whole_answers() if may_be_whole else []
        shown = f"{main.path} is {shape_text(main.shape)}"
        if sign and len(wholes) == 1 and not rows:
            return self._take_files(f"{shown}, {sign}, and the files differ in shape")
        if sign and len(wholes) == 1 and has_peers and self._is_surely_a_picture(layout):
            return self._take_files(f"{shown}, which is one picture")
        if rows and has_peers and not any(map(_DIGITS.search, self.stems)) and not self.request.label:
            options = {**rows[0].options, "label": [KEY]}
            rows.append(replace(rows[0], meaning="each file holds the rows of one class", options=options))
        answers = wholes + rows if sign and (has_peers or not other) else rows + wholes  # The likeliest comes first.
        if len(answers) > 1:
            raise self._stop(f"{shown}, and {sign or 'nothing shows along which axis the samples lie'}.", *answers)
        return None

    def _is_surely_a_picture(self, layout: AxisLayout) -> bool:
        main = self.view.outlines[layout.main]
        is_colour = main.dtype == "uint8" and main.shape[2:] in ((3,), (4,))
        is_named = all(has_word(stem, name_hints.SAMPLES) for stem in self.stems)
        return (is_colour or is_named) and _is_picture(main) and not self._has_companion(layout)

    def _sign_of_one_sample(self, layout: AxisLayout) -> str | None:
        """Why a whole file may be one record, and its rows none."""
        main = self.view.outlines[layout.main]
        if layout.length == 1:
            return None
        if dimension := main.dimension(layout.axes[layout.main]):
            is_grid = len(main.shape) > 1 and main.count >= _SMALLEST_SIDE**2 and has_word(dimension, name_hints.GRIDS)
            return f"its first dimension, {dimension}, is one of a grid" if is_grid else None
        if len(self.stems) > 1:
            if label := self._label_of_a_file(layout):
                return f"each file has a single {label}"
            if has_word(self.stems[0], name_hints.STRETCHES | name_hints.EPISODES) or main.members > 1:
                return None
            if all(has_word(stem, name_hints.SAMPLES) for stem in self.stems):
                return "the files are named like samples"
        if self._has_companion(layout) or not main.is_plain:
            return None
        is_marked = "IMAGE_VERSION" in self.view.variables[layout.main].arrays()[0].attrs
        if is_marked or _is_picture(main) or any(_are_layers(main, other) for other in self.view.everything):
            return "that may be one picture"
        are_splits = all(map(split_of, self.stems)) and not any(map(_DIGITS.search, self.stems))
        is_stack = (
            are_splits or self.view.split or any(has_word(n, name_hints.STACKS) for n in (main.path, self.stems[0]))
        )
        is_on_a_grid = self._is_described(main.shape[-1]) and not self._is_described(layout.length)
        if _is_volume(main) and not is_stack and not is_on_a_grid:
            return "that may be one volume"
        # Stretches of one table are equally long, but for the last.
        shapes = {main.shape, *(peer[layout.main].shape for peer in self.peers if layout.main in peer)}
        are_unequal = len(shapes) > 2 and (not main.is_vector or main.count >= _MANY_COLUMNS)
        if not are_splits and (len(self.stems) >= _MANY_FILES or are_unequal):
            return f"each of the {len(self.stems):,} files may be one sample"
        return None

    def _label_of_a_file(self, layout: AxisLayout) -> str | None:
        """A single value that is named like a label, unless the rows have labels or the user gives it to them."""
        if any(map(is_label, layout.axes)):
            return None
        variable = self.view.variables[layout.main]
        given = {*self.request.label, *(self.request.features or {}).values()}
        attributes = [as_text(name) for node in (variable.tree[""], variable.arrays()[0]) for name in node.attrs]
        singles = [each.path for each in self.view.everything if each.count == 1]
        singles += [name for name in attributes if not given & {name, ATTRIBUTES + name}]
        return next(filter(is_label, singles), None)

    def _find_other_axis(self, layout: AxisLayout) -> tuple[str, int] | None:
        """A variable, and another axis along which its samples may lie."""
        outlines, name = self.view.outlines, layout.main
        main, axis = outlines[name], layout.axes[name]
        shape, far_end = main.shape, 0 if axis else len(main.shape) - 1
        if main.dimension(axis) is not None:
            times = [
                own for own, dimension in enumerate(main.dimensions) if "time" in name_hints.words_of(dimension or "")
            ]
            return (name, times[0]) if times and axis not in times and shape[times[0]] > 1 else None
        if main.is_vector:
            arrays = [own for own in layout.reasons if layout.length > 1 and layout.length in outlines[own].shape]
            largest = max(arrays, key=lambda own: outlines[own].count, default=None)
            return None if largest is None else (largest, outlines[largest].shape.index(layout.length))
        is_loom = main.path == "matrix" and any(own.startswith("col_attrs/") for own in outlines)
        if len(shape) == 2 and (is_loom or (self._is_matlab and shape[0] == shape[1])):
            return name, far_end  # Vectors fit both axes, and so prove neither.
        if self._has_companion(layout):
            return None
        for left in (outlines[own] for own in layout.reasons):
            count = max(left.shape, default=0)
            names_columns = _is_description(left) or (left.is_text and count < layout.length)
            may_be_companion = (left.is_vector or is_label(left.path)) and not split_of(left.path)
            if may_be_companion and not names_columns and count in shape and count not in (1, layout.length):
                return name, shape.index(count)
        if self._is_matlab:  # Its users put samples in rows as often as last. But pictures with channels come first.
            return None if len(shape) == 4 and shape[2] in (1, 3) else (name, far_end)
        if len(shape) > 2 and shape[2] != shape[0] == shape[1] >= _SMALLEST_SIDE and not _is_picture(main):
            return name, far_end  # Such as [28, 28, 100].
        # Such as [48, 64, 5000], or a few channels over a long time.
        longest = shape.index(max(shape))
        is_long = shape[longest] >= max(_MANY_COLUMNS, _WIDE_TABLE * layout.length, 10 * max(main.row_shape(longest)))
        is_open = is_long and main.is_plain and 1 < layout.length <= _MOST_CHANNELS
        return (name, longest) if is_open and not self._is_described(shape[longest]) else None

    def _refuse_chosen(self, layout: AxisLayout) -> None:
        shapes = listing([f"{each.path} is {shape_text(each.shape)}" for each in self.view.outlines.values()])
        whole = " or ".join(answer.how() for answer in self.whole_answers())
        advice = f"Check {option('axis')}" + (f"; for one record of all, {whole}." if whole else ".")
        raise DataError(f"the chosen datasets differ in their number of samples: {shapes}. {advice}")

    def _find_loss(self, layout: AxisLayout) -> tuple[str, str | None] | None:
        """What a layout leaves out that may well be wanted, and the variable to read in its place, if any."""
        view, main = self.view, self.view.outlines[layout.main]
        left = {name: view.outlines[name] for name in layout.reasons if data_size(view.outlines[name])}
        has_labels = any(map(is_label, layout.axes))
        row_shape = main.row_shape(layout.axes[layout.main])
        for name, other in (left | view.unsplit).items():
            if not other.shape or _is_description(other) or any(other.dimensions):
                continue
            own = axis_of(other, layout.axis)
            length = other.count if other.is_vector else other.shape[own]
            is_lost_label = not has_labels and self._is_label_vector(other) and length not in main.shape
            is_near = abs(length - layout.length) <= layout.length // _NEARLY and length not in row_shape
            if name in left and (is_lost_label or is_near) and not has_word(name, name_hints.ABOUT_SPLITS - {"mask"}):
                return f"{name} has {length:,} entries, and {layout.main} has {layout.length:,}. Mend the file.", None
            if not main.is_vector and (other.row_shape(own), other.dtype) == (row_shape, main.dtype):
                why = f"{length:,} and not {layout.length:,}" if name in left else "is in no split"
                return f"{name} has rows like those of {main.path}, but {why}.", name
        lost = [*view.left_out, *(LeftOut(name, layout.reasons[name], each.size) for name, each in left.items())]
        if sum(item.size for item in lost) <= sum(view.outlines[name].size for name in layout.axes):
            return None
        most = max(lost, key=lambda item: item.size)
        text = f"most of its data would be left out, such as {most.name}: {most.reason}."
        return text, most.name if most.name in left else None

    def _ask_about_loss(self, layout: AxisLayout) -> None:
        if not (loss := self._find_loss(layout)):
            return
        text, instead = loss
        answers = [self.rows_answer(layout.axes[layout.main], layout.main)]
        if instead in self.view.unsplit:
            axis = _as_option(axis_of(self.view.unsplit[instead], layout.axis), self.view.unsplit[instead])
            answers.append(self.request.answer(f"only {instead} is wanted", features=[instead], axis=axis))
        elif instead is not None:
            answers.append(self.rows_answer(axis_of(self.view.outlines[instead], layout.axis), instead))
            answers += self.whole_answers()
        raise self._stop(text, *answers)

    def _ask_about_siblings(self, layout: AxisLayout, is_open: bool) -> None:
        view, main = self.view, self.view.outlines[layout.main]
        # A list of ids or labels can outweigh each of the groups that it describes.
        largest = max(view.outlines.values(), key=lambda each: ("/" in each.path, each.size))
        family = find_family(main, view.everything) or find_family(largest, view.everything)
        if family is None or is_among(layout.main, closed_names(self.context) or ()):
            return
        kept = {view.outlines[name].path for name in layout.axes if not view.outlines[name].is_scale}
        in_view = {each.path for each in view.outlines.values()}
        kin = [each for each in family.kin if each.path in in_view]
        rows_are_alike = len({each.row_shape(axis_of(each, layout.axis)) for each in family.kin if each.shape}) == 1
        answers = self._family_answers(family, rows_are_alike)
        axis, shown = layout.axes[layout.main], listing(family.members, 3)
        if all(each.path in kept for each in kin):
            # Labels beside cam0/ and cam1/ show that those are features of common samples.
            inside = tuple(f"{member}/" for member in family.members)
            is_few = len(family.members) < MOST_COLUMNS and not family.partners
            has_outsider = is_few and any(not f"{path}/".startswith(inside) for path in kept)
            if is_open and not has_outsider and not family.has_roles:
                answers.append(self.rows_answer(axis, layout.main, "they are features, side by side"))
                raise self._stop(f"{shown} are alike.", *answers)
            return
        is_minor = sum(each.size for each in kin) < sum(view.outlines[name].size for name in layout.axes)
        if (main in kin or not is_minor) and (family.is_clear or rows_are_alike):
            if not view.split:
                wanted = [name for name in layout.axes if name]
                meaning = f"only {listing(wanted, 3)} is wanted"
                answers.append(self.request.answer(meaning, features=wanted, axis=_as_option(axis, main)))
            raise self._stop(f"{shown} are alike but for their lengths.", *answers)

    def _family_answers(self, family: Family, rows_are_alike: bool) -> list[Answer]:
        request, first = self.request, family.kin[0]
        options: dict[str, Any] = {"per_group": family.pattern}
        if family.partners:
            options["features"] = family.partners
        whole = request.answer("each of them is one record", **options)
        answers = [whole if request.axis is None else replace(whole, without=["axis"])]
        if rows_are_alike and not family.partners:
            options["axis"] = _as_option(first.usual_axis, first) if request.axis is None else request.axis
            answers.append(request.answer("each of their rows is a record", **options))
            if not family.is_clear:
                answers.append(request.answer("each holds the rows of one class", **options, label=[KEY]))
        return answers


def _as_option(axis: int, outline: Outline) -> int:
    """The last axis is -1, which also suits the variables of other ranks."""
    return -1 if axis and axis == len(outline.shape) - 1 else axis


def _are_sides(sides: Sequence[int]) -> bool:
    return min(sides) >= _SMALLEST_SIDE and max(sides) <= _WIDEST_PICTURE * min(sides)


def _is_picture(main: Outline) -> bool:
    shape = main.shape
    if len(shape) == 2:
        return _are_sides(shape) and (
            has_word(main.path, name_hints.PICTURES) or shape[0] == shape[1] >= _SMALLEST_SQUARE
        )
    return any(_are_sides(main.row_shape(axis)) for axis in channel_axes(shape))


def _are_layers(one: Outline, other: Outline) -> bool:
    """An array with its bands first beside one without, as a photograph lies beside its depth or its mask."""
    plain, layered = sorted((one, other), key=lambda each: len(each.shape))
    is_plane = len(plain.shape) > 1 and not plain.is_vector and not _is_description(other)
    return is_plane and layered.shape[1:] == plain.shape and layered.shape[0] <= _MOST_BANDS


def _is_volume(main: Outline) -> bool:
    """Also one with a few channels, and a picture with many bands. A stack is far longer than its pictures are wide."""
    shape = main.shape[1:] if len(main.shape) == 4 and main.shape[0] <= _MOST_VOLUME_CHANNELS else main.shape
    if len(shape) != 3:
        return False
    thinnest, *sides = sorted(shape)
    has_the_form = thinnest >= _SMALLEST_SIDE and sides[0] >= _SMALLEST_SQUARE and _are_sides(sides)
    return has_the_form or has_word(main.path, name_hints.VOLUMES)
