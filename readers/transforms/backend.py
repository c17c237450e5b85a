"""The few array operations in which transforms are written, and NumPy's way to do them.

`readers/tf/backend.py` has TensorFlow's. Beyond these, a transform may use what arrays and tensors share: arithmetic,
comparisons, `&`, `|`, `~` and slices. Both back ends give equal results, but for the last digit of a float and for one
level after `interpolate`. Dtypes are given by name, and sizes and corners are vectors of int32.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from shardwright.errors import DataError
from shardwright.images.pixels import StoredImage
from shardwright.readers.transforms import resampling
from shardwright.readers.transforms.id_tables import IdTable
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import Shape

Window = Callable[[Any, Any], Any]
Derivation = Callable[[Any, "Backend"], Sequence[Any]]
Empty = Callable[[tuple[int, ...], DTypeLike], Array]  # Like `np.empty`.


class Draws(Protocol):
    """The random numbers of one transform for one record. Each call starts from the same bits, so make only one."""

    def uniform(self, function: Derivation, *shape: int) -> Sequence[Any]:
        """The arrays that `function` makes of floats of 32 bits, from 0 up to but not including 1.

        It must count axes from the end: NumPy gives it the floats of many records at once, along a first axis.
        """

    def integers(self, count: int) -> Any:
        """Integers of 32 bits, from 0 up to but not including the greatest."""


class ImageFile:
    """A stored image that stands in a record for its pixels, until a crop says how many of its rows are needed."""

    def __init__(self, name: str, data: bytes, feature: Feature) -> None:
        self._name, self._data, self._feature = name, data, feature

    def open(self) -> tuple[Array, Window]:
        """As `Backend.open_grid`."""
        image = self._naming(StoredImage, self._data, self._feature)

        def window(corner: Array, size: Array) -> Any:
            (top, left), (height, width) = corner.tolist(), size.tolist()
            return self._naming(image.decode_down_to, top + height)[top : top + height, left : left + width]

        return np.array(image.shape[:2], np.int32), window

    def _naming(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except DataError as error:
            raise DataError(f"feature {self._name!r}: {error}") from None


class Backend:
    """The operations, as NumPy does them. Those with NumPy's names take its arguments, in its order.

    `empty` gives the memory for results that may be as large as a batch.
    """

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

    def __init__(self, empty: Empty = np.empty) -> None:
        self._empty = empty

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
        return resampling.rescale(np.asarray(values), origin, factor, self._empty(np.shape(values), origin.dtype))

    def one_hot(self, ids: Any, count: int, axis: int) -> Any:
        """Float32 rows along a new axis. A negative id gives zeros."""
        return np.moveaxis(ids[..., np.newaxis] == np.arange(count), -1, axis).astype(np.float32)

    def look_up(self, arrays: Sequence[Any], table: IdTable) -> list[Any]:
        """The ids, as int64, of each of some arrays of strings or integers."""
        return [table.look_up(values, self._empty) for values in arrays]

    # The rest is for grids whose last axis holds channels, and acts on the axes just before it.

    def open_grid(self, values: Any, axes: int) -> tuple[Any, Window]:
        """A grid's sides, and a function of a window's corner and size that gives its values."""
        if isinstance(values, ImageFile):
            return values.open()

        def window(corner: Array, size: Array) -> Any:
            return values[(..., *map(slice, corner.tolist(), (corner + size).tolist()), slice(None))]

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
        self._derived: dict[Any, list[Sequence[Any]]] = {}
        self._integers: dict[int, Array] = {}

    def __getitem__(self, row: int) -> Draws:
        return _RowDraws(self, row)

    def derive(self, function: Derivation, shape: tuple[int, ...]) -> list[Sequence[Any]]:
        if (function, shape) not in self._derived:
            mantissas = self._draw_words(math.prod(shape)) & ((1 << _MANTISSA_BITS) - 1)
            uniform = (mantissas.astype(np.float32) / (1 << _MANTISSA_BITS)).reshape(-1, *shape)
            self._derived[function, shape] = list(zip(*function(uniform, NUMPY), strict=True))
        return self._derived[function, shape]

    def integers(self, count: int) -> Array:
        if count not in self._integers:
            self._integers[count] = (self._draw_words(count) % np.iinfo(np.int32).max).astype(np.int32)
        return self._integers[count]

    def _draw_words(self, count: int) -> Array:
        seeds = np.stack(np.broadcast_arrays(self._key, self._positions), axis=-1).astype("<i8").view("<u4")
        scrambled = _philox(seeds, _SCRAMBLING_KEY)[:, np.newaxis]
        counters = np.zeros((len(seeds), math.ceil(count / _WORDS), _WORDS), np.uint32)
        counters[..., 0], counters[..., 2:] = np.arange(counters.shape[1]), scrambled[..., 2:]
        return _philox(counters, scrambled[..., :2]).reshape(len(seeds), -1)[:, :count]


class _RowDraws(NamedTuple):
    draws: SeededDraws
    row: int

    def uniform(self, function: Derivation, *shape: int) -> Sequence[Any]:
        return self.draws.derive(function, shape)[self.row]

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
