"""Resize NumPy arrays as `tf.image.resize` does, to within one level; flip them; and change their scale.

Along one axis, each new pixel is a weighted sum of a run of old ones. The runs and weights are that axis's *taps*. They
are worked out here, with positions in float32 as TensorFlow has them, and `images/_resample.c` does the sums.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from shardwright.images import _resample
from shardwright.schema.dtypes import Array
from shardwright.schema.kinds import Shape

METHODS = ("bicubic", "bilinear", "nearest", "area", "lanczos3", "lanczos5")
_CUBIC_STEPS = 1024  # Without antialiasing, TensorFlow looks cubic weights up in a table of so many offsets.
_KEPT_TAPS = 2048  # Random windows of photos come in some hundred sizes.
_REPEATS = 32  # Of the numbers for a short last axis, so that a loop over them fills whole vectors.


def _triangle(distances: Array) -> Array:
    return 1 - distances


def _keys_cubic(distances: Array) -> Array:
    near = (1.5 * distances - 2.5) * distances**2 + 1
    far = ((-0.5 * distances + 2.5) * distances - 4) * distances + 2
    return np.where(distances < 1, near, far)


# For each method, how far its kernel reaches, and its weight at distances within that.
_KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, _keys_cubic),
    "lanczos3": (3, lambda distances: np.sinc(distances) * np.sinc(distances / 3)),
    "lanczos5": (5, lambda distances: np.sinc(distances) * np.sinc(distances / 5)),
}


def interpolate(values: Array, size: Sequence[int], method: str, *, antialias: bool) -> Array:
    """Resize the axes just before the last, which holds channels, to the same dtype and within the input's range."""
    is_photo = values.dtype == np.uint8 and len(size) == 2
    source = result = values if is_photo else values.astype(np.float32, copy=False)
    if len(size) > 1:
        result = _resize_planes(result, size[-2:], method, antialias)
    if len(size) != 2:  # A signal is a plane of one column, and so is a volume along its depth.
        column = _resize_planes(result.reshape(len(result), 1, result[0].size), (size[0], 1), method, antialias)
        result = column.reshape(size[0], *result.shape[1:])
    if result.size and not (
        is_photo and method in ("bilinear", "area")
    ):  # These have no negative weight, and rounding hides the rest.
        np.clip(result, np.fmin.reduce(source, None), np.fmax.reduce(source, None), out=result)
    if values.dtype.kind in "iu" and not is_photo:
        # As a float32, the greatest value of a wide integer is rounded up, to one that it cannot hold.
        most = np.iinfo(values.dtype).max
        fitting = most if int(np.float32(most)) == most else np.nextafter(np.float32(most), np.float32(0))
        result = np.minimum(np.rint(result), fitting)
    return result.astype(values.dtype, copy=False)


def reverse(values: Array, axis: int) -> Array:
    """A copy with one axis reversed. A view would leave that to whoever reads it, value by value."""
    if not values.size:
        return values
    new, row_bytes = np.empty(values.shape, values.dtype), math.prod(values.shape[axis:]) * values.itemsize
    _resample.mirror(np.ascontiguousarray(values), new, row_bytes, row_bytes // values.shape[axis])
    return new


def rescale(values: Array, origin: Array, factor: Array, out: Array) -> Array:
    """`(values - origin) * factor` in `out`, which has their dtype. Each is one number, or lies along one axis."""
    numbers = np.broadcast(origin, factor)
    lines_up = numbers.size == 1 or values.shape[-numbers.ndim] == numbers.size
    is_compiled = out.dtype == np.float32 and out.size > 0 and lines_up
    source = values if is_compiled and values.dtype == np.uint8 and values.flags.c_contiguous else None
    if source is None:
        np.copyto(out, values, "unsafe")
    if is_compiled:
        run = out.size if numbers.size == 1 else math.prod(out.shape[out.ndim - numbers.ndim + 1 :])
        count = numbers.size * (_REPEATS if run == 1 else 1)
        origins, factors = (one.tobytes() * (count // one.size) for one in (origin, factor))
        _resample.rescale(out, source, origins, factors, run)
    else:
        out -= tile_along_rows(origin, out.shape)
        out *= tile_along_rows(factor, out.shape)
    return out


def tile_along_rows(numbers: Array, shape: Shape) -> Array:
    """Numbers for each channel, repeated for a whole row of pixels: libraries are slow over a short last axis."""
    if numbers.ndim != 1 or numbers.size == 1 or len(shape) < 3 or not shape[-2]:
        return numbers
    return np.tile(numbers, (shape[-2], 1))


def _resize_planes(values: Array, size: Sequence[int], method: str, antialias: bool) -> Array:
    *stack, height, width, channels = values.shape
    if values.strides[-2:] != (channels * values.itemsize, values.itemsize) or not values.flags.aligned:
        values = values.copy()
    rows, columns = _taps(height, int(size[0]), method, antialias), _taps(width, int(size[1]), method, antialias)
    result = np.empty((*stack, *size, channels), values.dtype)
    for index in itertools.product(*map(range, stack)):
        _resample.resample(values[index], result[index], rows, columns)
    return result


@functools.lru_cache(_KEPT_TAPS)
def _taps(old: int, new: int, method: str, antialias: bool) -> tuple[bytes, bytes]:
    """For each new pixel, its first old one as an int32, and equally many float32 weights from there on."""
    if method == "area":
        edges = np.arange(new + 1, dtype=np.float32)[:, np.newaxis] * (np.float32(old) / np.float32(new))
        pixels = _runs(np.floor(edges[:-1]), math.ceil(old / new) + 1, old)
        weights = np.maximum(np.minimum(pixels + 1, edges[1:]) - np.maximum(pixels, edges[:-1]), 0)
    else:
        radius, kernel = _KERNELS[method]
        centres, stretch = _centres(old, new, method, antialias), max(old / new, 1) if antialias else 1
        pixels = _runs(np.floor(centres - radius * stretch) + 1, math.ceil(2 * radius * stretch), old)
        distances = np.abs(pixels - centres) / stretch
        weights = np.where(distances < radius, kernel(distances), 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return pixels[:, 0].astype(np.int32).tobytes(), weights.astype(np.float32).tobytes()


def _centres(old: int, new: int, method: str, antialias: bool) -> Array:
    """A column with the place of each new pixel among the old ones. TensorFlow's ops differ in their last digits."""
    has_own_op = method in ("bilinear", "bicubic") and not antialias
    scale = np.float32(old) / np.float32(new) if has_own_op else 1 / (np.float32(new) / np.float32(old))
    centres: Array = ((np.arange(new, dtype=np.float32) + 0.5) * scale).astype(np.float64)[:, np.newaxis] - 0.5
    if has_own_op and method == "bicubic":
        centres = np.rint(centres * _CUBIC_STEPS) / _CUBIC_STEPS
    return centres


def _runs(firsts: Array, length: int, old: int) -> Array:
    """A row of consecutive old pixels from each of `firsts`, moved inside the axis where it would reach out of it."""
    length = min(length, old)
    runs: Array = np.clip(firsts, 0, old - length) + np.arange(length)
    return runs
