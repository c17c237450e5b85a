"""Transforms for `Reader(transforms=[...])`. Each is a `fn(record, seed) -> record` that runs in the graph.

Geometry applies alike to all images and masks of a record, or to `features`. Where one is a multiple of
another in size, `size` is that of the smallest and the others are scaled to match.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.format import dtypes
from shardwright.readers.tf.roles import Roles

Record = dict[str, Any]
Names = str | Sequence[str] | None
_METHODS = ("bicubic", "bilinear", "nearest", "area", "lanczos3", "lanczos5")


class Transform(ABC):
    """The base of the built-in transforms, to which the Reader also tells what the schema knows."""

    def __init__(self, *, features: Names = None) -> None:
        self.features = [features] if isinstance(features, str) else None if features is None else list(features)

    def __call__(self, record: Mapping[str, Any], seed: Any) -> Record:
        return self.apply({name: tf.convert_to_tensor(value) for name, value in record.items()}, seed, Roles())

    @abstractmethod
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items() if v is not None)})"

    def _images(self, record: Record, roles: Roles) -> list[str]:
        """The named features, of any shape, or else the images without the masks."""
        for name in self.features or ():
            if name not in record:
                raise unknown("feature", name, record)
        return self.features or [name for name, is_mask in roles.pictures(record, None).items() if not is_mask]


@dataclass(frozen=True)
class _Picture:
    """An image as height x width x channels, `scale` times the size of the smallest of its record."""

    name: str
    pixels: Any
    is_mask: bool
    scale: tuple[int, int]


class _Geometry(Transform):
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        masks = roles.pictures(record, self.features)
        first = {name: bool(roles.layout(name, record[name])) for name in masks}
        sizes = {name: roles.size(name, record[name]) for name in masks}
        scales = _scales({name: roles.largest.get(name) if None in size else size for name, size in sizes.items()})
        pictures = []
        for name, is_mask in masks.items():
            pixels = record[name][..., None] if record[name].shape.rank == 2 else record[name]
            pictures.append(
                _Picture(name, tf.transpose(pixels, [1, 2, 0]) if first[name] else pixels, is_mask, scales[name])
            )
        changed = dict(record)
        for picture, pixels in zip(pictures, self._moved(pictures, seed, roles), strict=True):
            name = picture.name
            roles.channels_first[name] = first[name]
            changed[name] = (
                pixels[..., 0]
                if record[name].shape.rank == 2
                else tf.transpose(pixels, [2, 0, 1])
                if first[name]
                else pixels
            )
        return changed

    @abstractmethod
    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]: ...


def _scales(sizes: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    if not all(size and all(size) for size in sizes.values()):
        return dict.fromkeys(sizes, (1, 1))
    height, width = min(sizes.values(), key=lambda size: size[0] * size[1])
    return {name: (1, 1) if h % height or w % width else (h // height, w // width) for name, (h, w) in sizes.items()}


class _Sized(_Geometry):
    def __init__(self, size: int | Sequence[int], *, features: Names = None) -> None:
        super().__init__(features=features)
        sides = tuple(size) if isinstance(size, Sequence) else (size, size)
        if len(sides) != 2 or not all(hasattr(side, "__index__") and side > 0 for side in sides):
            raise UsageError(f"A size is a number of pixels or (height, width), not {size!r}.")
        self.size = (int(sides[0]), int(sides[1]))

    def _size_of(self, picture: _Picture) -> list[int]:
        return [self.size[0] * picture.scale[0], self.size[1] * picture.scale[1]]


class Resize(_Sized):
    """Resize with antialiasing, to the same dtype and within the input's range. Masks use nearest neighbour."""

    def __init__(self, size: int | Sequence[int], method: str = "bicubic", *, features: Names = None) -> None:
        super().__init__(size, features=features)
        if method not in _METHODS:
            raise unknown("resize method", method, _METHODS)
        self.method = method

    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        return [tf.ensure_shape(self._resized(p), [*self._size_of(p), p.pixels.shape[2]]) for p in pictures]

    def _resized(self, picture: _Picture) -> Any:
        pixels, size = picture.pixels, self._size_of(picture)
        if picture.is_mask or self.method == "nearest":
            for axis, new in enumerate(size):  # By index, as TensorFlow's own op lacks some dtypes.
                old = tf.shape(pixels, tf.int64)[axis]
                pixels = tf.gather(pixels, (2 * tf.range(new, dtype=tf.int64) + 1) * old // (2 * new), axis=axis)
            return pixels
        floats = tf.cast(pixels, tf.float32)
        resized = tf.image.resize(floats, size, self.method, antialias=True)
        resized = tf.clip_by_value(resized, tf.reduce_min(floats), tf.reduce_max(floats))
        return (
            tf.saturate_cast(tf.round(resized), pixels.dtype)
            if pixels.dtype.is_integer
            else tf.cast(resized, pixels.dtype)
        )


class _Crop(_Sized):
    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        for picture in pictures:
            least = picture.pixels.shape[:2].as_list()
            least = list(roles.smallest.get(picture.name, least)) if None in least else least
            if any(have is not None and have < need for have, need in zip(least, self._size_of(picture), strict=True)):
                raise UsageError(
                    f"{type(self).__name__} needs {self._size_of(picture)} pixels of {picture.name!r}, which can be as "
                    f"small as {least}. Put a Resize before it, or crop less."
                )
        extents = [tf.shape(picture.pixels)[:2] // picture.scale for picture in pictures]
        room = extents[0] - self.size
        aligned = tf.reduce_all([extent == extents[0] for extent in extents]) & tf.reduce_all(room >= 0)
        message = f"To be cropped, {[p.name for p in pictures]} must line up and be large enough (or pass features=):"
        if tf.get_static_value(aligned) is not None and not tf.get_static_value(aligned):
            raise UsageError(f"{message} their shapes are {[p.pixels.shape.as_list() for p in pictures]}.")
        with tf.control_dependencies([tf.debugging.Assert(aligned, [message, *extents])]):
            corner = self._corner(tf.identity(room), seed)
        crops = [tf.slice(p.pixels, tf.pad(corner * p.scale, [[0, 1]]), [*self._size_of(p), -1]) for p in pictures]
        return [
            tf.ensure_shape(crop, [*self._size_of(p), p.pixels.shape[2]])
            for p, crop in zip(pictures, crops, strict=True)
        ]

    @abstractmethod
    def _corner(self, room: Any, seed: Any) -> Any: ...


class CenterCrop(_Crop):
    """Take the middle."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return room // 2


class RandomCrop(_Crop):
    """Take one random window from all images of a record."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return tf.random.stateless_uniform([2], seed, 0, tf.int32.max, tf.int32) % (room + 1)


class RandomFlip(_Geometry):
    """Mirror half of the records, with all their images alike."""

    def __init__(self, *, horizontal: bool = True, vertical: bool = False, features: Names = None) -> None:
        super().__init__(features=features)
        self.horizontal, self.vertical = horizontal, vertical

    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        flips = (tf.random.stateless_uniform([2], seed) < 0.5) & [self.vertical, self.horizontal]
        axes = tf.where(flips)[:, 0]
        return [tf.ensure_shape(tf.reverse(picture.pixels, axes), picture.pixels.shape) for picture in pictures]


class _Channels(Transform):
    _first: bool

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        for name, is_mask in roles.pictures(record, self.features).items():
            pixels = record[name]
            if pixels.shape.rank == 2:
                changed[name] = pixels if is_mask else tf.expand_dims(pixels, 0 if self._first else 2)
            elif roles.layout(name, pixels) != self._first:
                changed[name] = tf.transpose(pixels, [2, 0, 1] if self._first else [1, 2, 0])
            roles.channels_first[name] = self._first
        return changed


class ChannelsLast(_Channels):
    """To height x width x channels. An image that plainly is so already stays; one of two axes gains a channel."""

    _first = False


class ChannelsFirst(_Channels):
    """To channels x height x width. An image that plainly is so already stays; one of two axes gains a channel."""

    _first = True


class Normalize(Transform):
    """Map images to float32 from `low` to `high`, then subtract `mean` and divide by `std`, by channel.

    The input's range is its integer dtype's, or `source`. Floats without a `source` are only standardised.
    """

    def __init__(
        self,
        low: float = 0.0,
        high: float = 1.0,
        *,
        source: tuple[float, float] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        features: Names = None,
    ) -> None:
        super().__init__(features=features)
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise UsageError(f"Normalize takes a range, as in Normalize(-1, 1), not ({low!r}, {high!r}).")
        self.low, self.high, self.source, self.mean, self.std = low, high, source, mean, std

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        for name in self._images(record, roles):
            dtype, value = record[name].dtype, tf.cast(record[name], tf.float32)
            source = self.source or (
                (float(dtype.min), float(dtype.max)) if dtype.is_integer and dtype.size <= 2 else None
            )
            if source is not None:
                value = (value - source[0]) / (source[1] - source[0]) * (self.high - self.low) + self.low
            elif (self.mean is None and self.std is None) or (self.low, self.high) != (0, 1):
                raise UsageError(
                    f"Feature {name!r} is {dtype.name}, which has no usual range. Pass Normalize(..., "
                    "source=(low, high))."
                )
            shape = [-1, 1, 1] if roles.layout(name, value) else [-1] if value.shape.rank else []
            value = value if self.mean is None else value - tf.reshape(tf.cast(self.mean, tf.float32), shape)
            changed[name] = value if self.std is None else value / tf.reshape(tf.cast(self.std, tf.float32), shape)
        return changed


class Cast(Transform):
    """`tf.cast` of the images, or of any `features`. Values are not scaled, and may be rounded."""

    def __init__(self, dtype: Any, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.dtype = dtypes.canonical(dtype)
        if dtypes.family(self.dtype) not in ("bool", "number"):
            raise UsageError(f"Cast is for numbers, not {self.dtype}.")

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        return record | {name: tf.cast(record[name], self.dtype) for name in self._images(record, roles)}
