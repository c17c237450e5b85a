"""The one choice of what a record is: an entry of a sample axis, a group, or a file.

The strongest evidence for an axis is a *companion*: a vector, such as labels, with one value for each of its entries.
Where nothing decides between readings that real files have, the user is asked. Each answer is complete, so that it
leads to no further question about the layout.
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
from shardwright.converters.arrays import choices as names
from shardwright.converters.arrays.anndata import CELLS
from shardwright.converters.arrays.choices import Choices, closed_names, has_word, is_among, is_label, split_of
from shardwright.converters.arrays.contents import View, data_size
from shardwright.converters.arrays.files import file_answers, stem_of
from shardwright.converters.arrays.tree import MATLAB, as_text
from shardwright.converters.arrays.variables import KEY, PREFIX, Outline
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, counted, listing, option
from shardwright.format.feature import shape_text
from shardwright.format.resemblance import channel_axes
from shardwright.questions import Answer

_DIGITS = re.compile(r"[0-9]+")
_LABELS_READ, _REASONS_SHOWN = 1000, 10
_SMALLEST_SIDE, _SMALLEST_SQUARE, _MOST_BANDS = 8, 16, 16
_WIDEST_PICTURE = 4  # Its longer side over its shorter.
_MANY_COLUMNS, _WIDE_TABLE = 500, 50  # A table with this many columns, and this many for each row, may lie on its side.
_MOST_CHANNELS = 256
_MANY_FILES = 10
# How many siblings are a family whatever their names. Arrays are more often just columns.
_MANY_GROUPS, _MANY_ARRAYS = 6, 100


@dataclass(frozen=True)
class Layout:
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


def align(view: View, axis: int | None, main: str | None = None) -> Layout:
    """The variables that have the main one's samples."""
    outlines = {name: outline for name, outline in view.outlines.items() if outline.shape}
    lengths = {name: outline.shape[axis_of(outline, axis)] for name, outline in outlines.items()}
    main = _main_variable(outlines, lengths, axis) if main is None else main
    length, dimension = lengths[main], outlines[main].dimension(axis_of(outlines[main], axis))
    layout = Layout(axis, main, length, {}, {})
    for name, outline in view.outlines.items():
        own = axis_of(outline, axis)
        if not outline.shape:
            layout.reasons[name] = "it is a single value, with no sample axis"
        elif dimension and outline.dimension(own) != dimension and dimension in outline.dimensions:
            layout.axes[name] = outline.dimensions.index(dimension)
        elif lengths[name] != length and sorted(outline.shape) == [1, length] and not _is_description(outline):
            layout.axes[name] = outline.shape.index(length)
        elif lengths[name] != length:
            layout.reasons[name] = f"its sample axis has {lengths[name]:,} entries, not {length:,}"
        elif not view.is_chosen and dimension and outline.dimension(own) not in (None, dimension):
            layout.reasons[name] = f"it lies along another dimension than {dimension}"
        else:
            layout.axes[name] = own
        if name in layout.axes and outline.shape[layout.axes[name]] != length:
            layout.reasons[name] = (
                f"its sample axis has {outline.shape[layout.axes.pop(name)]:,} entries, not {length:,}"
            )
    return layout


def _is_description(outline: Outline) -> bool:
    return outline.is_scale or has_word(outline.path, names.DESCRIPTIONS)


def _main_variable(outlines: Mapping[str, Outline], lengths: Mapping[str, int], axis: int | None) -> str:
    """The largest of the variables whose common length is likeliest to be the number of samples."""
    by_length: dict[int, list[str]] = {}
    for name, length in lengths.items():
        by_length.setdefault(length, []).append(name)
    sides = {side for each in outlines.values() if not each.is_vector for side in each.shape}

    # Beside temperature(time, y, x), area(y, x) only describes the grid.
    on_grid = {
        name for name, each in outlines.items() if has_word(each.dimension(axis_of(each, axis)) or "", names.GRIDS)
    }
    has_steps = any(len(each.dimensions) > 2 for name, each in outlines.items() if name not in on_grid)

    def values(name: str) -> int:
        return outlines[name].count * outlines[name].members

    def is_data(name: str) -> bool:
        outline = outlines[name]
        if has_steps and name in on_grid:
            return False
        names_columns = outline.is_vector and has_word(name, names.COORDINATES) and outline.count in sides
        return not (
            outline.is_scale or outline.is_text or names_columns or (outline.shape == (1, 1) and values(name) == 1)
        )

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
class Chooser:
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
    choices: Choices
    context: Context

    def choose(self) -> Layout | Choices:
        """A layout of rows, or other choices where the records are whole files or groups."""
        view, choices, axis = self.view, self.choices, self.choices.axis
        shaped = [each for each in view.outlines.values() if each.shape]
        if not shaped:
            return self._without_axis()
        if axis is not None and all(not -len(each.shape) <= axis < len(each.shape) for each in shaped):
            raise UsageError(f"no dataset has an axis {axis}.")
        is_open = axis is None and choices.per_file is None
        layout = align(view, axis) if axis is not None else self._by_labels() or align(view, None)
        main = view.outlines[layout.main]
        lost = [item for item in view.left_out if item.size > main.size]
        if main.count * main.members == 1 and lost:
            raise DataError(f"nothing but single values such as {main.path} can be converted.{self._reasons()}")
        if axis is None and (settled := self._by_schema(layout)):
            return settled
        is_one_tree = len({each.tree.file for each in view.variables.values()}) == 1
        if is_one_tree and not view.is_chosen and not choices.per_group:
            self._ask_about_siblings(layout, is_open)
        if is_open and layout.axis is None and (whole := self._choose_axis(layout)):
            return whole
        if view.is_chosen and layout.reasons:
            self._refuse_chosen(layout)
        if (loss := self._loss(layout)) and closed_names(self.context) is None:
            raise self._about_loss(layout, *loss)
        if layout.axis != axis:
            text = (
                f"Took the samples along axis {layout.axes[layout.main]} of {main.path}, which alone fits the labels."
            )
            other = choices.answer("they lie along the usual one", axis=_as_option(main.usual_axis, main))
            self.context.decisions.take(text, {} if choices.is_table else {"axis": layout.axis}, other=other)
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

    def _take_files(self, evidence: str) -> Choices:
        self.context.decisions.take(f"Took each file as one record, as {evidence}.", {"per_file": True})
        return replace(self.choices, per_file=True)

    def _without_axis(self) -> Choices:
        view, choices = self.view, self.choices
        if not view.outlines:
            raise DataError(
                f"no dataset can be converted.{self._reasons()}" if view.left_out else "it has no datasets."
            )
        if choices.axis is not None or choices.per_file is not None or any(item.size for item in view.left_out):
            raise DataError(f"it has only single values, with no sample axis.{self._reasons()}")
        family = find_family(next(iter(view.outlines.values())), view.everything)
        if family is None or view.is_chosen or choices.is_table:
            return self._take_files("it holds only single values")
        text = f"Took each of {family.shown} as one record, as they hold only single values."
        self.context.decisions.take(text, {"per_group": family.pattern})
        return replace(choices, per_group=family.pattern)

    def _by_labels(self) -> Layout | None:
        """The layout, if labels fit another axis than the usual one, and only that."""
        outlines = self.view.outlines
        arrays = {
            name: each for name, each in outlines.items() if each.shape and not each.is_vector and not each.is_scale
        }
        if not arrays:
            return None
        name = max(arrays, key=lambda name: arrays[name].count)
        data, lengths = arrays[name], {each.shape[each.usual_axis] for each in arrays.values()}
        labels = {name: each for name, each in outlines.items() if self._is_label_vector(each)}
        if any(data.dimensions) or any(each.count in lengths for each in labels.values()):
            return None
        length = data.shape[data.usual_axis]
        for own, vector in labels.items():
            # A short list of distinct values may as well name the columns.
            if data.shape.count(vector.count) == 1 and (vector.count > length or self._repeats(own)):
                return align(self.view, _as_option(data.shape.index(vector.count), data), name)
        tables = [each for each in arrays.values() if len(each.shape) == 2 and is_label(each.path) and each is not data]
        far_end = 0 if data.usual_axis else -1
        for table in [] if any(each.shape[each.usual_axis] == length for each in tables) else tables:
            is_mask = table.shape in (data.shape, data.shape[1:], data.shape[:-1])  # Else it is one-hot.
            if not is_mask and table.shape[far_end] == data.shape[far_end] > table.shape[table.usual_axis]:
                return align(self.view, far_end, name)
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

    def _by_schema(self, layout: Layout) -> Layout | Choices | None:
        """A schema, or the dataset that is added to, shows what a record is."""
        main, declared = self.view.outlines[layout.main], self.context.declared.get(layout.main)

        def fits(shape: tuple[int, ...]) -> bool:
            wanted = declared.shape if declared else (-1,)
            return len(wanted) == len(shape) and all(one in (None, two) for one, two in zip(wanted, shape, strict=True))

        if KEY in self.context.declared and self.choices.per_file is None and fits(main.shape):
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
        entries = counted(layout.length, "sample")
        meaning = meaning or f"{outline.path} has {entries}, along axis {axis}"
        if self._loss(layout) or layout.main != align(self.view, options["axis"]).main:
            options["features"] = [own for own in layout.axes if own]
            left = [*layout.reasons, *(item.name for item in self.view.left_out)]
            meaning += f", and {listing(left, 3)} can be left out" if left else ""
        if self.view.is_chosen:
            options.pop("features", None)
        return self.choices.answer(meaning, **options)

    def whole_answers(self) -> list[Answer]:
        size = sum(each.size for each in self.view.outlines.values())
        if self.choices.per_group:
            return [Answer("each group is one record", without=["axis"])]
        if size > limits.RECORD_BYTES:
            return []
        return file_answers(self.names, self.choices)

    def _has_companion(self, layout: Layout) -> bool:
        main = self.view.outlines[layout.main]
        return any(
            each.count == layout.length
            or not each.is_plain
            or (is_label(name) and len(each.shape) + 1 < len(main.shape))
            for name, each in self.view.outlines.items()
            if name in layout.axes and each is not main and not _is_description(each)
        )

    def _are_pictures(self, main: Outline, layout: Layout) -> bool:
        is_one = main.dtype == "uint8" and len(main.shape) == 3 and main.shape[2] in (3, 4) and _is_picture(main)
        is_one |= _is_picture(main) and all(has_word(stem, names.SAMPLES) for stem in self.stems)
        are_stretches = any(has_word(stem, names.STRETCHES) for stem in self.stems[:1])
        return is_one and len(self.stems) > 1 and not are_stretches and not self._has_companion(layout)

    def _joins(self, name: str, axis: int) -> bool:
        """Whether the other files' rows along an axis are shaped as this one's are."""
        own = self.view.outlines[name].row_shape(axis)
        return all(peer[name].row_shape(axis) == own for peer in self.peers if name in peer)

    def _choose_axis(self, layout: Layout) -> Choices | None:
        """Asks, unless the layout is right or only whole files can be the records."""
        view, main = self.view, self.view.outlines[layout.main]
        sign, other = self._sign_of_one_sample(layout), self._other_axis(layout)
        if (sign is None and other is None) or main.size > layout.length * limits.RECORD_BYTES:
            return None  # Rows over the limit are refused as such.
        ways = [way for way in ((layout.main, layout.axes[layout.main]), other) if way and self._joins(*way)]
        answers = [self.rows_answer(axis, name) for name, axis in ways]
        if sign or (len(main.shape) > 1 and (len(self.stems) > 1 or len(main.shape) == 3)):
            answers += self.whole_answers()
        if ways and len(self.stems) > 1 and not any(map(_DIGITS.search, self.stems)) and not self.choices.labels:
            meaning = "each file holds the rows of one class"
            answers.append(replace(answers[0], meaning=meaning, options={**answers[0].options, "label": [KEY]}))
        shown = f"{main.path} is {shape_text(main.shape)}"
        if len(answers) == 1 and sign and not ways:
            return self._take_files(f"{shown}, {sign}, and the files differ in shape")
        if self._are_pictures(main, layout) and len(self.whole_answers()) == 1:
            return self._take_files(f"{shown}, which is one picture")
        if other is not None and other[0] != layout.main:
            array = view.outlines[other[0]]
            shown = f"{shown}, {array.path} is {shape_text(array.shape)}"
        if len(answers) > 1:
            if sign and (other is None or len(self.stems) > 1):  # The likeliest comes first.
                answers.sort(key=lambda answer: not answer.options.get("per_file"))
            raise self._stop(f"{shown}, and {sign or 'nothing shows along which axis the samples lie'}.", *answers)
        return None

    def _sign_of_one_sample(self, layout: Layout) -> str | None:
        view, main = self.view, self.view.outlines[layout.main]
        if layout.length == 1:
            return None
        if dimension := main.dimension(layout.axes[layout.main]):
            is_grid = len(main.shape) > 1 and main.count >= _SMALLEST_SIDE**2 and has_word(dimension, names.GRIDS)
            return f"its first dimension, {dimension}, is one of a grid" if is_grid else None
        variable = view.variables[layout.main]
        asked = {*self.choices.labels, *(self.choices.features or {}).values()}
        attributes = [as_text(name) for node in (variable.tree[""], variable.arrays()[0]) for name in node.attrs]
        small = [each.path for each in view.everything if each.count <= _MOST_BANDS]
        if len(self.stems) > 1:
            singles = [each.path for each in view.everything if each.count == 1]
            singles += [name for name in attributes if not asked & {name, PREFIX + name}]
            if not any(map(is_label, layout.axes)) and (label := next(filter(is_label, singles), None)):
                return f"each file has a single {label}"
            if has_word(self.stems[0], names.STRETCHES | names.EPISODES) or main.members > 1:
                return None
            if all(has_word(stem, names.SAMPLES) for stem in self.stems):
                return "the files are named like samples"
        if self._has_companion(layout) or not main.is_plain:
            return None
        if _is_picture(main) or "IMAGE_VERSION" in attributes or _are_layers(main, view.everything, self._is_matlab):
            return "that may be one picture"
        if _is_volume(main, any(has_word(mark, names.VOXEL_MARKS) for mark in (*attributes, *small))):
            return "that may be one volume"
        # Stretches of one table are equally long, but for the last.
        shapes = {main.shape, *(peer[layout.main].shape for peer in self.peers if layout.main in peer)}
        are_splits = all(map(split_of, self.stems)) and not any(map(_DIGITS.search, self.stems))
        are_unequal = len(shapes) > 2 and (not main.is_vector or main.count >= _MANY_COLUMNS)
        if not are_splits and (len(self.stems) >= _MANY_FILES or are_unequal):
            return f"each of the {len(self.stems):,} files may be one sample"
        return None

    def _other_axis(self, layout: Layout) -> tuple[str, int] | None:
        """A variable, and another axis along which its samples may lie."""
        outlines, name = self.view.outlines, layout.main
        main, axis = outlines[name], layout.axes[name]
        shape, far_end = main.shape, 0 if axis else len(main.shape) - 1
        if main.dimension(axis) is not None:
            times = [own for own, dimension in enumerate(main.dimensions) if "time" in names.words_of(dimension or "")]
            return (name, times[0]) if times and axis not in times and shape[times[0]] > 1 else None
        if main.is_vector:
            arrays = [own for own in layout.reasons if layout.length > 1 and layout.length in outlines[own].shape]
            largest = max(arrays, key=lambda own: outlines[own].count, default=None)
            return None if largest is None else (largest, outlines[largest].shape.index(layout.length))
        is_square = len(shape) == 2 and shape[0] == shape[1] > 1
        is_loom = main.path == "matrix" and any(own.startswith("col_attrs/") for own in outlines)
        if (is_square and self._is_matlab) or (is_loom and len(shape) == 2):  # Loom has a column for each cell.
            return name, far_end
        if self._has_companion(layout):
            return None
        for vector in (outlines[own] for own in layout.reasons):
            fits = vector.is_vector and vector.count > 1 and vector.count in shape and not _is_description(vector)
            if fits and not split_of(vector.path) and (vector.count > layout.length or not vector.is_text):
                return name, shape.index(vector.count)
        if self._is_matlab:  # Its users put samples in rows as often as last. But pictures with channels come first.
            return None if len(shape) == 4 and shape[2] in (1, 3) else (name, far_end)
        starts_with_a_square = len(shape) > 2 and shape[0] == shape[1] >= _SMALLEST_SIDE and shape[1] != shape[2]
        if starts_with_a_square and (len(shape) > 3 or far_end not in channel_axes(shape)):
            return name, far_end
        # Such as [48, 64, 5000], or a few channels over a long time.
        longest = shape.index(max(shape)) if not is_square else far_end
        least = max(_MANY_COLUMNS, _WIDE_TABLE * layout.length, 10 * max(main.row_shape(longest)))
        is_long = shape[longest] >= least and 1 < layout.length <= _MOST_CHANNELS
        has_columns = any(each.count == shape[longest] and _is_description(each) for each in outlines.values())
        is_stretch = has_word(self.stems[0], names.STRETCHES)
        is_open = (is_long and not has_columns) or (is_square and shape[0] >= _SMALLEST_SQUARE and not is_stretch)
        return (name, longest) if is_open and main.is_plain else None

    def _refuse_chosen(self, layout: Layout) -> None:
        shapes = listing([f"{each.path} is {shape_text(each.shape)}" for each in self.view.outlines.values()])
        whole = " or ".join(answer.how() for answer in self.whole_answers())
        advice = f"Check {option('axis')}" + (f"; for one record of all, {whole}." if whole else ".")
        raise DataError(f"the chosen datasets differ in their number of samples: {shapes}. {advice}")

    def _loss(self, layout: Layout) -> tuple[str, str | None] | None:
        """What a layout leaves out that may well be wanted, and the variable to read in its place, if any."""
        outlines, main = self.view.outlines, self.view.outlines[layout.main]
        left = {name: outlines[name] for name in layout.reasons if data_size(outlines[name])}
        has_labels = any(map(is_label, layout.axes))
        row_shape = main.row_shape(layout.axes[layout.main])
        for name, other in left.items():
            own = axis_of(other, layout.axis)
            length = other.count if other.is_vector else other.shape[own]
            if _is_description(other) or any(other.dimensions) or has_word(name, names.ABOUT_SPLITS - {"mask"}):
                continue
            is_lost_label = not has_labels and self._is_label_vector(other) and length not in main.shape
            if is_lost_label or (
                abs(length - layout.length) <= layout.length // _MANY_FILES and length not in row_shape
            ):
                return f"{name} has {length:,} entries, and {layout.main} has {layout.length:,}. Mend the file.", None
            if not main.is_vector and (other.row_shape(own), other.dtype) == (row_shape, main.dtype):
                return f"{name} has rows like those of {layout.main}, but {length:,} and not {layout.length:,}.", name
        sizes = {item.name: item.size for item in self.view.left_out} | {name: left[name].size for name in left}
        if sum(sizes.values()) <= sum(outlines[name].size for name in layout.axes):
            return None
        name = max(sizes, key=sizes.__getitem__)
        reason = layout.reasons.get(name) or next(item.reason for item in self.view.left_out if item.name == name)
        return f"most of its data would be left out, such as {name}: {reason}.", name if name in left else None

    def _about_loss(self, layout: Layout, text: str, instead: str | None) -> Exception:
        answers = [self.rows_answer(layout.axes[layout.main], layout.main)]
        if instead is not None:
            answers.append(self.rows_answer(axis_of(self.view.outlines[instead], layout.axis), instead))
            answers += self.whole_answers()
        return self._stop(text, *answers)

    def _ask_about_siblings(self, layout: Layout, is_open: bool) -> None:
        outlines, main = self.view.outlines, self.view.outlines[layout.main]
        family = None
        # A list of ids or labels can outweigh each of the groups that it describes.
        for own in (main, max(outlines.values(), key=lambda each: ("/" in each.path, each.size))):
            family = family or find_family(own, self.view.everything)
        if family is None or is_among(layout.main, closed_names(self.context) or ()):
            return
        kept = {outlines[name].path for name in layout.axes if not outlines[name].is_scale}
        in_view = {each.path for each in outlines.values()}
        kin = [each for each in family.kin if each.path in in_view]
        are_read = all(each.path in kept for each in kin)
        inside = tuple(f"{member}/" for member in family.members)
        # Labels beside cam0/ and cam1/ show that those are features of common samples.
        is_few = len(family.members) < _MANY_ARRAYS and not family.partners
        has_outsider = is_few and any(not f"{path}/".startswith(inside) for path in kept)
        rows_are_alike = len({each.row_shape(axis_of(each, layout.axis)) for each in family.kin if each.shape}) == 1
        if are_read and (not is_open or has_outsider or family.has_roles):
            return
        is_minor = sum(each.size for each in kin) < sum(outlines[name].size for name in layout.axes)
        if not are_read and ((main not in kin and is_minor) or not (family.is_clear or rows_are_alike)):
            return
        options: dict[str, Any] = {"per_group": family.pattern}
        if family.partners:
            options["features"] = family.partners
        answers = [replace(self.choices.answer("each of them is one record", **options), without=["axis"][is_open:])]
        if rows_are_alike and not family.partners:
            axis = self.choices.axis
            axis = _as_option(kin[0].usual_axis, kin[0]) if axis is None else axis
            answers.append(self.choices.answer("each of their rows is a record", **options, axis=axis))
            if not family.is_clear:
                meaning = "each holds the rows of one class"
                answers.append(self.choices.answer(meaning, **options, axis=axis, label=[KEY]))
        if are_read:
            answers.append(self.rows_answer(layout.axes[layout.main], layout.main, "they are features, side by side"))
        elif not self.view.split:
            wanted = [name for name in layout.axes if name]
            axis = _as_option(layout.axes[layout.main], main)
            answers.append(self.choices.answer(f"only {listing(wanted, 3)} is wanted", features=wanted, axis=axis))
        raise self._stop(f"{family.shown} are alike{'' if are_read else ' but for their lengths'}.", *answers)


def _as_option(axis: int, outline: Outline) -> int:
    """The last axis is -1, which also suits the variables of other ranks."""
    return -1 if axis and axis == len(outline.shape) - 1 else axis


def _are_sides(sides: Sequence[int]) -> bool:
    return min(sides) >= _SMALLEST_SIDE and max(sides) <= _WIDEST_PICTURE * min(sides)


def _is_picture(main: Outline) -> bool:
    shape = main.shape
    if len(shape) == 2:
        return _are_sides(shape) and (has_word(main.path, names.PICTURES) or shape[0] == shape[1] >= _SMALLEST_SQUARE)
    return any(_are_sides(main.row_shape(axis)) for axis in channel_axes(shape))


def _is_volume(main: Outline, has_voxel_mark: bool) -> bool:
    sides = [side for side in main.shape if side > _MOST_BANDS or len(main.shape) == 3]
    if len(sides) != 3 or len(main.shape) > 4:
        return False
    if len(main.shape) == 3 and (has_word(main.path, names.VOLUMES) or has_voxel_mark):
        return True
    return min(sides) >= _SMALLEST_SQUARE and sides[0] == sides[1]


def _are_layers(main: Outline, outlines: Sequence[Outline], is_matlab: bool) -> bool:
    """An array with channels beside one without, as a photograph lies beside its depth or its mask."""
    for other in outlines:
        plain, layered = sorted((main, other), key=lambda each: len(each.shape))
        if len(plain.shape) < 2 or plain.is_vector or _is_description(other):
            continue
        if layered.shape[1:] == plain.shape and layered.shape[0] <= _MOST_BANDS:
            return True
        may_be_bands = is_matlab or 2 in channel_axes(layered.shape)
        if (
            layered.shape[:-1] == plain.shape
            and may_be_bands
            and max(plain.shape) <= _WIDEST_PICTURE * min(plain.shape)
        ):
            return True
    return False


@dataclass(frozen=True)
class Family:
    """Sibling groups or arrays that are alike, and so may each be a record: s0/, s1/, ... or data/demo_N/.

    Attributes:
        members: The paths that `pattern` matches.
        kin: Their variables that correspond to one another.
        is_clear: Whether they are numbered or many, unlike cat/ and dog/.
        has_roles: Whether they are named like features, as left/ and right/ are.
        partners: For arrays that come in pairs, as in images/N and masks/N, the features that join them.
    """

    pattern: str
    members: list[str]
    kin: list[Outline]
    is_clear: bool
    has_roles: bool
    partners: dict[str, str] | None

    @property
    def shown(self) -> str:
        return listing(self.members, 3)


def _template(steps: Sequence[str]) -> str:
    return _DIGITS.sub("#", "/".join(steps))


def find_family(main: Outline, outlines: Sequence[Outline]) -> Family | None:
    """The outermost clear family of a variable's path or, failing that, the innermost of any kind."""
    own = main.path.split("/")
    paths = [(outline.path.split("/"), outline) for outline in outlines]
    found = [_siblings(own, main, paths, depth) for depth in range(len(own))]
    depth = next((depth for depth, (_, is_clear) in enumerate(found) if is_clear), None)
    if depth is None:
        depth = next((depth for depth in reversed(range(len(own))) if found[depth][0]), None)
        if depth is None:
            return None
    # Where a group holds nothing but another family, as an event holds patches, those are the records.
    while depth + 2 < len(own) and found[depth + 1][1] and found[depth + 1][0] == _children(own, paths, depth + 1):
        depth += 1
    siblings, is_clear = found[depth]

    step = "*"
    if siblings != _children(own, paths, depth):
        start = _DIGITS.split(os.path.commonprefix(list(siblings)))[0]  # noqa: RUF071 (they are names, not paths)
        step = (
            f"{glob.escape(start)}[0-9]*" if all(name[len(start) :][:1].isdigit() for name in siblings) else f"{start}*"
        )
    templates = {_template([name]) for name in siblings}
    cousins = [pair for pair in _cousins(own, paths, depth) if step == "*" or _template([pair[0][depth]]) in templates]
    partners = _partners(own, cousins, depth)
    cousins = [
        (steps, each)
        for steps, each in cousins
        if len(each.shape) == len(main.shape) and (not partners or steps[:depth] == own[:depth])
    ]
    outer = [
        glob.escape(name) if all(steps[level] == name for steps, _ in cousins) else "*"
        for level, name in enumerate(own[:depth])
    ]
    members = list(dict.fromkeys("/".join(steps[: depth + 1]) for steps, _ in cousins))
    has_roles = not is_clear and any(len(name) == 1 or has_word(name, names.ROLES) for name in siblings)
    return Family("/".join([*outer, step]), members, [each for _, each in cousins], is_clear, has_roles, partners)


Paths = Sequence[tuple[list[str], Outline]]


def _children(own: list[str], paths: Paths, depth: int) -> set[str]:
    return {steps[depth] for steps, _ in paths if len(steps) > depth and steps[:depth] == own[:depth]}


def _cousins(own: list[str], paths: Paths, depth: int) -> Paths:
    """The variables whose paths are like `own` after the step at `depth`."""
    rest = _template(own[depth + 1 :])
    return [(steps, each) for steps, each in paths if len(steps) == len(own) and _template(steps[depth + 1 :]) == rest]


def _siblings(own: list[str], main: Outline, paths: Paths, depth: int) -> tuple[set[str], bool]:
    """The names at `depth` that are of one family with the variable's, and whether that is clear."""
    kin = {
        steps[depth]: each
        for steps, each in _cousins(own, paths, depth)
        if steps[:depth] == own[:depth] and len(each.shape) == len(main.shape) and not split_of(steps[depth])
    }
    if own[depth] not in kin or len(kin) < 2:
        return set(), False
    numbered = {name for name in kin if _template([name]) == _template([own[depth]])}
    if depth < len(own) - 1:
        is_many = len(kin) >= _MANY_GROUPS
        return (numbered, True) if len(numbered) > 1 and not is_many else (set(kin), is_many)
    if any(main.dimensions) or not main.is_plain or not main.shape:
        return set(), False
    are_all_ids = len(kin) >= _MANY_FILES and all(map(_DIGITS.search, kin))
    siblings = numbered if len(numbered) > 1 and not are_all_ids else set(kin)
    shapes = [kin[name].shape for name in siblings]
    if main.is_vector and len(set(shapes)) == 1:  # They are columns, unless there are more of them than rows.
        is_many = len(siblings) >= _MANY_ARRAYS and len(siblings) > main.count
        return (siblings, True) if is_many else (set(), False)
    is_one_kind = len({shape[1:] for shape in shapes}) == 1 or len({shape[-1] for shape in shapes}) == 1
    is_ragged = len(set(shapes)) * 2 > len(shapes) >= _MANY_FILES
    if len(numbered) > 1 or are_all_ids or (is_one_kind and (is_ragged or len(shapes) >= _MANY_ARRAYS)):
        return siblings, True
    # A group of nothing but arrays of one kind of row, such as cat and dog.
    are_alike = len({(each.row_shape(each.usual_axis), each.dtype) for each in kin.values()}) == 1
    is_all = siblings == _children(own, paths, depth) and not any(map(_is_description, kin.values()))
    return (siblings if are_alike and is_all and not main.is_vector else set()), False


def _partners(own: list[str], cousins: Paths, depth: int) -> dict[str, str] | None:
    """Groups that hold the same names are the features of those samples, unless they are classes or splits."""
    if depth == 0 or depth < len(own) - 1:
        return None
    children: dict[str, set[str]] = {}
    for steps, _ in cousins:
        if steps[: depth - 1] == own[: depth - 1]:
            children.setdefault(steps[depth - 1], set()).add(steps[depth])
    groups = [group for group, held in children.items() if held == children[own[depth - 1]]]
    are_roles = len({len(each.shape) for _, each in cousins}) > 1 or any(has_word(name, names.ROLES) for name in groups)
    if len(groups) < 2 or not are_roles or any(map(split_of, groups)):
        return None
    return {group: "/".join(["", *own[: depth - 1], group, "*"]) for group in groups}
