"""The weights that make Keras's loss and weighted metrics a mean over what is real. Values may be of any library.

Keras multiplies each element's loss by its weight, and divides the sum by the number of elements, real or not. So
padding weighs 0, and what is real weighs all/real. Two things are padded: evaluation's last rows under `pad`, and a
target of variable size or with gaps. The two factors multiply. Both are constants of the split, so no batch or worker
needs to know of another.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.format import dtypes
from shardwright.readers.padding import real_elements, with_rank

_IMAGE_BATCH_RANK = 4
_MOST_CHANNELS = 4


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


def weighed(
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
