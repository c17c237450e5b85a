"""Signs that a layout is not what the file's owner means: the file is one sample, or the axis is another.

The strongest sign that a layout is right is a *companion*: a vector, such as labels, with one value for each record.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.converters.hdf5 import axes, names
from shardwright.converters.hdf5.fields import Outline
from shardwright.converters.hdf5.files import MATLAB
from shardwright.converters.hdf5.layout import Layout
from shardwright.errors import counted, option
from shardwright.format.feature import shape_text
from shardwright.format.resemblance import channel_axes

_SMALLEST_SIDE, _SMALLEST_SQUARE = 8, 16
_WIDEST_PICTURE = 4  # Its longer side over its shorter.
_MOST_BANDS = 16
# A plain table is in doubt if it has this many columns, and this many times more columns than rows.
_MANY_COLUMNS, _WIDE_TABLE = 1000, 50


@dataclass(frozen=True)
class Evidence:
    """One file's layout, and all else that is known of it.

    Attributes:
        attributes: The names of the root's attributes and of the main variable's, but for those that are read.
        file_count: How many files the source has.
    """

    layout: Layout
    outlines: Sequence[Outline]
    attributes: Sequence[str]
    convention: str
    file_count: int

    @property
    def has_companion(self) -> bool:
        layout = self.layout
        kept = (each for each in self.outlines if each.path in layout.sample_axes and each.path != layout.main.path)
        return any(not each.is_scale and (each.count == layout.length or not each.is_dataset) for each in kept)


def doubt(evidence: Evidence, per_file: bool | None) -> str | None:
    """The warning, if there is a real doubt. It is for a layout whose axis the user has not chosen."""
    layout = evidence.layout
    if layout.turn:
        return None
    main = layout.main
    taken = (
        f"{main.path} {shape_text(main.shape)} was cut along axis {layout.axis} into {counted(layout.length, 'record')}"
    )
    if array := _array_along_another_axis(evidence):
        other = option("axis", axes.as_option(array.shape.index(layout.length), array))
        return (
            f"{array.path} {shape_text(array.shape)} was left out, but has an axis as long as {main.path}. "
            f"Pass {other} if the samples lie along it, or {option('features', [array.path])} to read it alone."
        )
    other_axis = _other_axis(evidence)
    sign = _sign_of_one_sample(evidence)
    if sign:
        if per_file is False:
            return None
        advice = f"Pass {option('per_file', True)} to make each file one record"
        if other_axis is not None:
            advice += f", {option('axis', axes.as_option(other_axis, main))} if the samples lie along that axis"
        return f"{taken}, but {sign}. {advice}, or {option('per_file', False)} if this is right."
    if other_axis is None:
        return _lost_labels(evidence)
    return (
        f"{taken}, but its {main.shape[other_axis]:,} entries along axis {other_axis} could be the samples. Pass "
        f"{option('axis', axes.as_option(other_axis, main))} for those, or "
        f"{option('axis', axes.as_option(layout.axis, main))} if this is right."
    )


def _lost_labels(evidence: Evidence) -> str | None:
    """Labels that are a little too few or too many point to a fault in the file."""
    layout = evidence.layout
    if any(map(names.is_label, layout.names)):
        return None
    for labels in evidence.outlines:
        is_near = layout.length < 2 * labels.count < 4 * layout.length and labels.count not in layout.main.shape
        if is_near and not labels.is_text and axes.is_label_vector(labels, evidence.outlines):
            return (
                f"{labels.path} looks like labels, but was left out: it has {labels.count:,} entries for "
                f"{counted(layout.length, 'record')}. Mend the file, or pass "
                f"{option('features', [layout.main.path])} to go without it."
            )
    return None


def _array_along_another_axis(evidence: Evidence) -> Outline | None:
    """Where only vectors are read, the largest array that has their length on another axis than the usual one."""
    layout = evidence.layout
    if not layout.main.is_vector or layout.length < 2 or layout.main.dimension(layout.axis):
        return None
    arrays = [each for each in evidence.outlines if not each.is_vector and each.path not in layout.sample_axes]
    return max((each for each in arrays if layout.length in each.shape), key=lambda each: each.count, default=None)


def _sign_of_one_sample(evidence: Evidence) -> str | None:
    layout = evidence.layout
    main = layout.main
    if layout.length == 1 or evidence.has_companion:
        return _lone_label(evidence)
    dimension = main.dimension(layout.axis)
    if dimension is not None:
        is_grid = len(main.shape) > 1 and main.count >= _SMALLEST_SIDE**2 and names.is_grid_dimension(dimension)
        return f"that axis, {dimension.lstrip('/')}, is one of a grid" if is_grid else None
    if not main.is_dataset:
        return None
    if _is_picture(main, evidence):
        return "it looks like one picture"
    if _is_volume(main, evidence):
        return "it looks like one volume"
    return _layers_of_one_grid(evidence) or _lone_label(evidence)


def _lone_label(evidence: Evidence) -> str | None:
    layout = evidence.layout
    if evidence.file_count == 1 or layout.length == 1 or any(map(names.is_label, layout.names)):
        return None
    singles = [each.path for each in evidence.outlines if each.count == 1]
    found = next(filter(names.is_label, [*singles, *evidence.attributes]), None)
    return f"each file has a single {found}" if found else None


def _are_sides(sides: Sequence[int]) -> bool:
    return min(sides) >= _SMALLEST_SIDE and max(sides) <= _WIDEST_PICTURE * min(sides)


def _is_picture(main: Outline, evidence: Evidence) -> bool:
    shape = main.shape
    if len(shape) == 2:
        is_named = names.is_picture(main.path) or "IMAGE_VERSION" in evidence.attributes
        return _are_sides(shape) and (is_named or shape[0] == shape[1] >= _SMALLEST_SQUARE)
    return any(_are_sides(shape[:axis] + shape[axis + 1 :]) for axis in channel_axes(shape))


def _is_volume(main: Outline, evidence: Evidence) -> bool:
    sides = [side for side in main.shape if side > _MOST_BANDS or len(main.shape) == 3]
    if len(sides) != 3 or len(main.shape) > 4:
        return False
    marks = [*evidence.attributes, *(each.path for each in evidence.outlines if each.count <= _MOST_BANDS)]
    if len(main.shape) == 3 and (names.is_volume(main.path) or any(map(names.is_voxel_mark, marks))):
        return True
    return min(sides) >= _SMALLEST_SQUARE and (len(set(sides)) == 1 or _starts_with_a_square(evidence.layout))


def _layers_of_one_grid(evidence: Evidence) -> str | None:
    """An array with channels beside one without, as a photograph lies beside its depth or its mask."""
    main = evidence.layout.main
    for other in evidence.outlines:
        plain, layered = sorted((main, other), key=lambda each: len(each.shape))
        if len(plain.shape) < 2 or plain.is_vector or names.is_description(other.path):
            continue
        has_channels_first = layered.shape[1:] == plain.shape and layered.shape[0] <= _MOST_BANDS
        may_be_bands = evidence.convention == MATLAB or 2 in channel_axes(layered.shape)
        has_channels_last = layered.shape[:-1] == plain.shape and may_be_bands
        if has_channels_first or (has_channels_last and max(plain.shape) <= _WIDEST_PICTURE * min(plain.shape)):
            return f"{layered.path} and {plain.path} look like layers of one picture"
    return None


def _starts_with_a_square(layout: Layout) -> bool:
    """Whether the sample axis and its neighbour look like the two sides of a picture, as in [28, 28, 5000]."""
    shape = layout.main.shape if layout.axis == 0 else layout.main.shape[::-1]
    return len(shape) > 2 and shape[0] == shape[1] >= _SMALLEST_SIDE and shape[1] != shape[2]


def _other_axis(evidence: Evidence) -> int | None:
    layout = evidence.layout
    main, is_matlab = layout.main, evidence.convention == MATLAB
    shape = main.shape
    if len(shape) < 2:
        return None
    if main.dimension(layout.axis) is not None:
        is_grid = names.is_grid_dimension(main.dimension(layout.axis) or "")
        times = [axis for axis, name in enumerate(main.dimensions) if "time" in names.words_of(name or "")]
        return times[0] if is_grid and times else None
    far_end = len(shape) - 1 if layout.axis == 0 else 0
    is_square = len(shape) == 2 and shape[0] == shape[1] > 1
    is_loom = main.path == "matrix" and any(each.path.startswith("col_attrs/") for each in evidence.outlines)
    if (is_square and is_matlab) or (is_loom and len(shape) == 2):  # Loom has a column for each cell.
        return far_end
    if evidence.has_companion:
        return None
    for vector in evidence.outlines:
        if _could_be_companion(vector, layout):
            return shape.index(vector.count)
    if _starts_with_a_square(layout) and (len(shape) > 3 or far_end not in channel_axes(shape)):
        return far_end
    if len(shape) > 2:
        return None
    if is_matlab:
        return far_end if shape[far_end] > layout.length else None
    is_wide = main.is_dataset and shape[far_end] >= max(_MANY_COLUMNS, _WIDE_TABLE * layout.length)
    return far_end if (is_wide and layout.length > 1) or (is_square and shape[0] >= _SMALLEST_SQUARE) else None


def _could_be_companion(vector: Outline, layout: Layout) -> bool:
    """Whether a vector that is left out has a value for each entry of another axis, and seems to be about those."""
    if not vector.is_vector or vector.is_scale or vector.path in layout.sample_axes or vector.count < 2:
        return False
    if vector.count == layout.length or vector.count not in layout.main.shape or names.is_description(vector.path):
        return False
    return vector.count > layout.length or (names.is_label(vector.path) and not vector.is_text)
