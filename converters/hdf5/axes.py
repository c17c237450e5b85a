"""Along which axis of each variable the samples lie, and which variable tells their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.converters.hdf5 import names
from shardwright.converters.hdf5.anndata import CELLS
from shardwright.converters.hdf5.fields import Outline, Variable
from shardwright.converters.hdf5.files import MATLAB

_LABELS_READ = 1000


@dataclass(frozen=True)
class Turn:
    """Evidence against the usual axis: only along `axis` does `data` have as many entries as `labels`."""

    axis: int
    data: Outline
    labels: Outline


def axis_of(outline: Outline, axis: int | None, convention: str) -> int:
    """A variable with too few axes for the chosen one, such as labels, uses its last."""
    rank = len(outline.shape)
    if axis is not None:
        return axis % rank if -rank <= axis < rank else rank - 1
    if outline.usual_axis is not None:
        return outline.usual_axis
    return rank - 1 if convention == MATLAB else 0


def as_option(axis: int, outline: Outline) -> int:
    """The last axis is -1, which also suits the variables of other ranks."""
    return -1 if axis and axis == len(outline.shape) - 1 else axis


def find_turn(outlines: Mapping[str, Outline], variables: Mapping[str, Variable], convention: str) -> Turn | None:
    def length(outline: Outline) -> int:
        return outline.shape[axis_of(outline, None, convention)]

    arrays = [each for each in outlines.values() if not each.is_vector and not each.is_scale]
    labels = {name: each for name, each in outlines.items() if is_label_vector(each, list(outlines.values()))}
    if not arrays:
        return None
    data = max(arrays, key=lambda each: each.count)
    lengths = set(map(length, arrays))
    if any(data.dimensions) or any(each.count in lengths for each in labels.values()):
        return None
    for name, vector in labels.items():
        if data.shape.count(vector.count) != 1:
            continue
        # A short list of distinct values may as well name the columns.
        if vector.count > length(data) or _repeats(variables[name]):
            return Turn(as_option(data.shape.index(vector.count), data), data, vector)
    label_tables = [each for each in arrays if len(each.shape) == 2 and names.is_label(each.path)]
    if any(length(each) == length(data) for each in label_tables if each is not data):
        return None
    far_end = 0 if convention == MATLAB else -1
    for table in label_tables:  # One-hot labels, unless they are a mask over the data.
        is_mask = table.shape in (data.shape, data.shape[1:], data.shape[:-1])
        if not is_mask and table.shape[far_end] == data.shape[far_end] > length(table):
            return Turn(far_end, data, table)
    return None


def is_label_vector(outline: Outline, beside: Sequence[Outline]) -> bool:
    if not outline.is_vector or outline.count < 2 or outline.is_scale or not names.is_label(outline.path):
        return False
    if outline.base_name.lower() != "y":
        return True
    return not any(other.base_name.lower() == "x" and other.is_vector for other in beside)  # They are coordinates.


def _repeats(variable: Variable) -> bool:
    dataset = variable.datasets()[0]
    if dataset.dtype.kind not in "biufS":
        return False
    first = dataset[(slice(_LABELS_READ),) * dataset.ndim]
    return bool(len(np.unique(first)) < first.size)


def main_variable(outlines: Mapping[str, Outline], lengths: Mapping[str, int], convention: str) -> str:
    """The largest of the variables whose common length is likeliest to be the number of samples."""
    by_length: dict[int, list[str]] = {}
    for name, length in lengths.items():
        by_length.setdefault(length, []).append(name)

    def values(name: str) -> int:
        return outlines[name].count * outlines[name].members

    def is_data(name: str) -> bool:
        outline = outlines[name]
        is_matlab_scalar = convention == MATLAB and values(name) == 1
        return not (outline.is_scale or outline.is_text or is_matlab_scalar or names_columns(outline))

    def names_columns(vector: Outline) -> bool:
        if not vector.is_vector or not names.is_coordinate(vector.path):
            return False
        return any(not other.is_vector and vector.count in other.shape for other in outlines.values())

    def likelihood(length: int) -> tuple[bool, float]:
        # Lists of names and dimension scales describe samples. Beyond that, many datasets and many
        # entries count for more than large entries, or a mean image would outweigh a small table.
        members = by_length[length]
        record_values = sum(map(values, members)) / max(1, length)
        return length > 0 and any(map(is_data, members)), len(members) * length * record_values ** (1 / 3)

    likeliest = by_length[max(by_length, key=likelihood)]
    cell_matrices = [name for name in likeliest if outlines[name].path == "X" and CELLS in outlines[name].dimensions]
    return max(cell_matrices or likeliest, key=lambda name: (not outlines[name].is_scale, values(name)))
