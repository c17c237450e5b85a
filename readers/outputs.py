"""The form of a batch: a dict, or x, (x, y) and (x, y, weight) for Keras. Values may be of any library.

A padded value comes with companions that tell its real size, and one with gaps with a companion that tells whether it
is there. The functions on those take one record or a whole batch: a companion's leading axes show which.

Keras multiplies each element's loss by its weight, and divides the sum by the number of elements, real or not. So
padding weighs 0, and what is real weighs all/real. Two things are padded: evaluation's last rows under `pad`, and a
target of variable size or with gaps. The two factors multiply. Both are constants of the split, so no batch or worker
needs to know of another.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from shardwright.errors import UsageError, unknown
from shardwright.schema import dtypes
from shardwright.schema.feature import LENGTH, MASK, PRESENT, SHAPE

Selection: TypeAlias = str | list[str] | tuple[str, ...] | None
_IMAGE_BATCH_RANK = 4
_MOST_CHANNELS = 4


def companions(name: str) -> tuple[str, ...]:
    return name + PRESENT, name + LENGTH, name + SHAPE


def real_elements(values: Mapping[str, Any], name: str, variable_axes: Sequence[int]) -> Any:
    """Booleans that mark the real elements of `values[name]`, or None if it can hold no others.

    They have the value's rank, and the size 1 on each axis of a record that is not among `variable_axes`.
    """
    shape = tuple(values[name].shape)
    sizes = {}
    if variable_axes and name + LENGTH in values:
        sizes[variable_axes[0]] = values[name + LENGTH]
    elif name + SHAPE in values:
        sizes = {axis: values[name + SHAPE][..., axis] for axis in variable_axes}

    is_real = None
    if name + PRESENT in values:
        is_real = with_rank(values[name + PRESENT], len(shape))
    for axis, size in sizes.items():
        place = len(size.shape) + axis
        steps = with_rank(np.arange(shape[place]), len(shape) - place)
        is_inside = with_rank(size, len(shape)) > steps
        is_real = is_inside if is_real is None else is_real & is_inside
    return is_real


def with_rank(value: Any, rank: int) -> Any:
    """`value` with axes of size 1 added at its end, or cut to the first element of those that are too many."""
    missing = rank - len(value.shape)
    if missing >= 0:
        return value[(..., *[None] * missing)]
    return value[(..., *[0] * -missing)]


def pad_scalar(name: str, value: Any, dtype: str) -> Any:
    """A `pad_value` as bytes, or as a NumPy scalar of the `dtype` that the feature has in a batch."""
    if isinstance(value, np.generic):
        value = value.item()
    if dtype == "string" and isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if dtype != "string" and isinstance(value, int | float) and _can_hold(dtype, value):
        return dtypes.numpy_dtype(dtype).type(value)
    advice = ""
    if dtype.startswith("uint"):
        advice = f" For a negative one, add sw.transforms.Cast('int64', features=[{name!r}]) to transforms=[...]."
    raise UsageError(f"pad_value gives {value!r} for {name!r}, whose dtype {dtype} cannot hold that.{advice}")


def _can_hold(dtype: str, number: float) -> bool:
    """A float may be rounded, but not to infinity."""
    if dtype == "bool":
        return number in (0, 1)
    if dtype in dtypes.INTEGERS:
        return number % 1 == 0 and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        return bool(np.isfinite(dtypes.numpy_dtype(dtype).type(number))) == math.isfinite(number)


@dataclass(frozen=True)
class Library:
    """What cannot be written alike for arrays and for tensors."""

    as_float32: Callable[[Any], Any]


NUMPY = Library(as_float32=lambda values: np.asarray(values, np.float32))


@dataclass(frozen=True)
class Elements:
    """How a target is padded: along which axes of a record, and what share of its elements is real."""

    variable_axes: tuple[int, ...]
    real_share: float = 1.0


def _weigh(
    batch: Mapping[str, Any], name: str, row_weights: Any, elements: Elements | None, library: Library
) -> tuple[Any, Any]:
    """A target, and its weights. With `elements`, only its real elements have any."""
    target = batch[name]
    rank = _weight_rank(tuple(target.shape), is_floating=target.dtype.name in dtypes.FLOATS)
    is_real = None if elements is None else real_elements(batch, name, elements.variable_axes)
    if elements is None or is_real is None:
        return target, with_rank(row_weights, rank)

    if rank < len(target.shape) and is_real.shape[-1] > 1:
        # A loss would average the last axis, padding and all, before it applies any weight.
        rank, target = len(target.shape), target[..., np.newaxis]
    element_weights = library.as_float32(with_rank(is_real, rank)) / np.float32(elements.real_share)
    return target, element_weights * with_rank(row_weights, rank)


def _weight_rank(target_shape: Sequence[int], *, is_floating: bool) -> int:
    """The rank at which weights fit Keras's loss for a batch of targets.

    A loss reduces the target's last axis, unless that holds class ids. Keras drops one trailing 1 from
    a weight, so where the target could be ids, the higher rank serves both.
    """
    rank, last = len(target_shape), target_shape[-1]
    if rank == 1:
        return 1
    has_channels = last == 1 or (rank >= _IMAGE_BATCH_RANK and last <= _MOST_CHANNELS)
    if has_channels or is_floating:
        return rank - 1
    return rank


def names_in(selection: str | Sequence[str] | None) -> list[str]:
    if selection is None:
        return []
    if isinstance(selection, str):
        return [selection]
    return list(selection)


def _select(selection: Selection, values: Mapping[str, Any]) -> Any:
    """One value for a name, a dict for a list of names, and a tuple for a tuple."""
    if isinstance(selection, str):
        return values[selection]
    if isinstance(selection, list):
        return {name: values[name] for name in selection}
    return tuple(values[name] for name in names_in(selection))


@dataclass(frozen=True)
class Outputs:
    """A Reader's `inputs` and `targets`. With neither, a batch is a dict.

    Attributes:
        elements: The targets whose gaps, or whose padding too, weigh 0.
        weighs_training: Whether training batches have weights too.
    """

    inputs: Selection
    targets: Selection
    elements: Mapping[str, Elements] = field(default_factory=dict)
    weighs_training: bool = False

    def __post_init__(self) -> None:
        for selection in (self.inputs, self.targets):
            if selection is not None and not (isinstance(selection, str | list | tuple) and selection):
                raise UsageError(
                    f"inputs and targets are each a name, a list of names or a tuple of names, not {selection!r}."
                )
        if self.inputs is None and self.targets is not None:
            raise UsageError("targets= needs inputs= too.")

    @property
    def names(self) -> list[str]:
        return names_in(self.inputs) + names_in(self.targets)

    def used(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The values of a record that reach the batch."""
        if not self.names:
            return dict(record)
        for name in self.names:
            if name not in record and name != MASK:
                raise unknown("feature", name, record)
        kept = self.names + [companion for name in self.elements for companion in companions(name)]
        return {name: value for name, value in record.items() if name in kept}

    def presence_in(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The marks of gaps in the inputs and targets. They outlive a function that returns only the values."""
        return {name + PRESENT: record[name + PRESENT] for name in self.names if name + PRESENT in record}

    def require_no_mask(self) -> None:
        if MASK in self.names:
            raise UsageError(f"Training batches have no padding, and so no {MASK}.")

    def for_training(self, batch: dict[str, Any], library: Library = NUMPY) -> Any:
        self.require_no_mask()
        if not self.weighs_training:
            return self._without_weights(batch)
        rows = batch[names_in(self.targets)[0]].shape[0]
        return self._with_weights(batch, library.as_float32(np.ones(rows)), library)

    def for_evaluation(self, batch: dict[str, Any], is_real: Any, weight: float, library: Library = NUMPY) -> Any:
        """`is_real` marks the rows that are no padding, and `weight` is what each of those weighs."""
        batch = batch | {MASK: is_real}
        if self.targets is None:
            return self._without_weights(batch)
        return self._with_weights(batch, library.as_float32(is_real) * np.float32(weight), library)

    def _with_weights(self, batch: dict[str, Any], row_weights: Any, library: Library) -> Any:
        targets, weights = {}, {}
        for name in names_in(self.targets):
            targets[name], weights[name] = _weigh(batch, name, row_weights, self.elements.get(name), library)
        return _select(self.inputs, batch), _select(self.targets, targets), _select(self.targets, weights)

    def _without_weights(self, batch: dict[str, Any]) -> Any:
        if self.inputs is None:
            return batch
        x = _select(self.inputs, batch)
        if self.targets is not None:
            return x, _select(self.targets, batch)
        if isinstance(x, tuple):
            return (x,)  # Keras would take a bare tuple of inputs for (x, y).
        return x
