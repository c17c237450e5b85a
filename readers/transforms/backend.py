"""The few array operations in which transforms are written, and NumPy's way to do them.

`readers/tf/backend.py` has TensorFlow's. Beyond these, a transform may use what arrays and tensors share: arithmetic,
comparisons, `&`, `|`, `~` and slices. Both back ends give equal results, but for the last digit of a float and for one
level after `interpolate`. Dtypes are given by name, and sizes and corners are vectors of int32.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from shardwright.errors import DataError
from shardwright.images.header import shorten_jpeg
from shardwright.images.pixels import stored_header, stored_pixels
from shardwright.readers.transforms import resampling
from shardwright.readers.transforms.id_tables import IdTable
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import Shape

Window = Callable[[Any, Any], Any]
_MARGIN = 4  # Colour is interpolated between neighbours, so a JPEG's last rows depend on whether more follow.


class Draws(Protocol):
    """The random numbers of one transform for one record. Each call starts from the same bits, so make only one."""

    def uniform(self, *shape: int) -> Any:
        """Floats of 32 bits, from 0 up to but not including 1."""

    def integers(self, count: int) -> Any:
        """Integers of 32 bits, from 0 up to but not including the greatest."""


@dataclass(frozen=True)
class ImageFile:
    """A stored image that stands in a record for its pixels, until a crop says how many of its rows are needed."""

    name: str
    data: bytes
    feature: Feature

    @property
    def shape(self) -> tuple[int, ...]:
        try:
            return stored_header(self.data, self.feature)[1]
        except DataError as error:
            raise DataError(f"feature {self.name!r}: {error}") from None

    def decode_down_to(self, stop: int) -> Array:
        """At least the first `stop` rows, just as they are in the whole image."""
        try:
            return stored_pixels(
                shorten_jpeg(self.data, stop + _MARGIN), _of_any_size(self.feature.dtype, self.feature.shape[2])
            )
        except DataError as error:
            raise DataError(f"feature {self.name!r}: {error}") from None


@functools.cache
def _of_any_size(dtype: str, channels: int) -> Feature:
    return Feature(dtype, (None, None, channels), kind="image")


class Backend:
    """The operations, as NumPy does them. Those with NumPy's names take its arguments, in its order."""

    where: Callable[..., Any] = staticmethod(np.where)
    minimum: Callable[..., Any] = staticmethod(np.minimum)
    maximum: Callable[..., Any] = staticmethod(np.maximum)
    equal: Callable[..., Any] = staticmethod(np.equal)
    sqrt: Callable[..., Any] = staticmethod(np.sqrt)
    rint: Callable[..., Any] = staticmethod(np.rint)
    all: Callable[..., Any] = staticmethod(lambda flags, axis=None: np.logical_and.reduce(flags, axis))
    any: Callable[..., Any] = staticmethod(np.any)
    min: Callable[..., Any] = staticmethod(np.min)
    arange: Callable[..., Any] = staticmethod(np.arange)
    concat: Callable[..., Any] = staticmethod(np.concatenate)
    transpose: Callable[..., Any] = staticmethod(np.transpose)
    flatnonzero: Callable[..., Any] = staticmethod(lambda flags: flags.nonzero()[0])

    def take(self, values: Any, indices: Any, axis: int = 0) -> Any:
        return values.take(indices, axis)

    def stack(self, values: Sequence[Any]) -> Any:
        """Along a new first axis."""
        return np.array(values, object if isinstance(values[0], str | bytes) else None)

    def greatest(self, integers: Any) -> Any:
        """That of no integers is negative."""
        return np.max(integers, initial=-1)

    def cast(self, values: Any, dtype: str) -> Any:
        """Also makes an array of numbers or lists. The result may be `values` itself."""
        array = np.asarray(values)
        if array.dtype.kind == "c" and dtype not in dtypes.COMPLEX:
            array = array.real
        return array.astype(_numpy_dtype(dtype), copy=False)

    def shape(self, values: Any) -> Any:
        return np.array(values.shape, np.int32)

    def with_shape(self, values: Any, shape: Shape) -> Any:
        """`values`, of which a graph now knows the shape."""
        return values

    def require(self, values: Any, condition: Any, message: str, *shown: Any) -> Any:
        """`values`, or an error about the record unless `condition` holds. Use the result, or a graph won't check."""
        if not condition:
            raise DataError(" ".join([message, *map(str, shown)]))
        return values

    def fill(self, values: Any, is_kept: Any, scalar: Any) -> Any:
        """`values` with `scalar` wherever they are not kept. This alone may write to what it is given."""
        np.copyto(values, np.array(scalar, values.dtype), where=~is_kept)
        return values

    def rescale(self, values: Any, origin: Array, factor: Array) -> Any:
        """`(values - origin) * factor`, in the dtype of those two."""
        result = np.array(values, origin.dtype, order="C")
        origin, factor = tile_along_rows(origin, result.shape), tile_along_rows(factor, result.shape)
        result -= origin
        result *= factor
        return result

    def one_hot(self, ids: Any, count: int, axis: int) -> Any:
        """Float32 rows along a new axis. A negative id gives zeros."""
        return np.moveaxis(ids[..., np.newaxis] == np.arange(count), -1, axis).astype(np.float32)

    def look_up(self, arrays: Sequence[Any], table: IdTable) -> list[Any]:
        """The ids, as int64, of each of some arrays of strings or integers."""
        return [table.look_up(values) for values in arrays]

    # The rest is for grids whose last axis holds channels, and acts on the axes just before it.

    def open_grid(self, values: Any, axes: int) -> tuple[Any, Window]:
        """A grid's sides, and a function of a window's corner and size that gives its values."""

        def window(corner: Array, size: Array) -> Any:
            stops = (corner + size).tolist()
            pixels: Any = values.decode_down_to(stops[0]) if isinstance(values, ImageFile) else values
            return pixels[(..., *map(slice, corner.tolist(), stops), slice(None))]

        return self.shape(values)[-axes - 1 : -1], window

    def mirror(self, values: Any, is_mirrored: Any) -> Any:
        """Reverse each axis for which `is_mirrored` is true."""
        for axis, is_reversed in enumerate(is_mirrored.tolist(), -len(is_mirrored) - 1):
            if is_reversed:
                values = resampling.reverse(values, axis)
        return values

    def interpolate(self, values: Any, size: Any, method: str, *, antialias: bool) -> Any:
        """Resize, to the same dtype and within the input's range."""
        return resampling.interpolate(values, size.tolist(), method, antialias=antialias)


NUMPY = Backend()
_numpy_dtype = functools.cache(dtypes.numpy_dtype)


def tile_along_rows(numbers: Array, shape: Shape) -> Array:
    """Numbers for each channel, repeated for a whole row of pixels: libraries are slow over a short last axis."""
    if numbers.ndim != 1 or numbers.size == 1 or len(shape) < 3 or not shape[-2]:
        return numbers
    return np.tile(numbers, (shape[-2], 1))


# Philox 4x32-10 (Salmon et al., 2011), and the key with which TensorFlow's stateless ops scramble a seed.
_FACTORS = np.array([0xD2511F53, 0xCD9E8D57], np.uint64)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
_ROUNDS, _WORDS = 10, 4
_SCRAMBLING_KEY = np.array([0x3EC8F720, 0x02461E29], np.uint32)
_MANTISSA_BITS = 23


class SeededDraws:
    """What TensorFlow's stateless random ops draw from the seeds `(key, position)`, for many positions at once."""

    def __init__(self, key: int, positions: Sequence[int] | Array) -> None:
        self._key, self._positions = key, positions
        self._drawn: dict[Any, Array] = {}

    def __getitem__(self, row: int) -> Draws:
        return _RowDraws(self, row)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        if shape not in self._drawn:
            mantissas = self._draw_words(math.prod(shape)) & ((1 << _MANTISSA_BITS) - 1)
            self._drawn[shape] = (mantissas.astype(np.float32) / (1 << _MANTISSA_BITS)).reshape(-1, *shape)
        return self._drawn[shape]

    def integers(self, count: int) -> Array:
        if count not in self._drawn:
            self._drawn[count] = (self._draw_words(count) % np.iinfo(np.int32).max).astype(np.int32)
        return self._drawn[count]

    def _draw_words(self, count: int) -> Array:
        seeds = np.stack(np.broadcast_arrays(self._key, self._positions), axis=-1).astype("<i8").view("<u4")
        scrambled = _philox(seeds, _SCRAMBLING_KEY)[:, np.newaxis]
        counters = np.zeros((len(seeds), math.ceil(count / _WORDS), _WORDS), np.uint32)
        counters[..., 0], counters[..., 2:] = np.arange(counters.shape[1]), scrambled[..., 2:]
        return _philox(counters, scrambled[..., :2]).reshape(len(seeds), -1)[:, :count]


class _RowDraws(NamedTuple):
    draws: SeededDraws
    row: int

    def uniform(self, *shape: int) -> Any:
        return self.draws.uniform(shape)[self.row]

    def integers(self, count: int) -> Any:
        return self.draws.integers(count)[self.row]


def _philox(counters: Array, key: Array) -> Array:
    """Four random words for each four of `counters`."""
    for _ in range(_ROUNDS):
        products = (counters[..., ::2] * _FACTORS)[..., ::-1]
        mixed = np.empty_like(counters)
        mixed[..., ::2] = (products >> 32) ^ counters[..., 1::2] ^ key
        mixed[..., 1::2] = products
        counters, key = mixed, key + _KEY_STEPS
    return counters
