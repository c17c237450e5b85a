"""Which elements of a padded value are real, and what stands in the others. Values may be of any library.

A padded value comes with companions that tell its real size, and one with gaps with a companion that tells whether it
is there. The functions here take one record or a whole batch: a companion's leading axes show which.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.format import dtypes
from shardwright.format.names import LENGTH, PRESENT, SHAPE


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
