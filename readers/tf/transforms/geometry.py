"""Resizes, crops and flips. Each applies alike to all images and masks of a record, or to `features`.

Every picture is brought to height x width x channels, moved, and put back in its own layout. Where one picture is a
whole multiple of another in size, as in super-resolution, that multiple is its *scale*. Sizes and corners are worked
out for the smallest picture, and multiplied by each one's scale.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.format.kinds import Kind
from shardwright.readers.tf.roles import PLANE_RANK, Roles
from shardwright.readers.tf.transforms.base import Names, Record, Transform
from shardwright.readers.tf.transforms.channels import channels_to_back, channels_to_front

_METHODS = ("bicubic", "bilinear", "nearest", "area", "lanczos3", "lanczos5")
_UNSCALED = (1, 1)
_FLIP_CHANCE = 0.5


@dataclass(frozen=True)
class _Picture:
    """An image or mask as height x width x channels, `scale` times the size of the smallest of its record."""

    name: str
    pixels: Any
    traits: Kind
    scale: tuple[int, int]


class _Geometry(Transform):
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        traits = roles.picture_traits(record, self.features)
        for name in traits:  # A crop can give a shape that tells the layout differently, so it is settled here.
            roles.channels_first[name] = bool(roles.layout(name, record[name]))
        scales = _scales({name: _size_for_scale(name, record[name], roles) for name in traits})
        pictures = [
            _Picture(name, _as_picture(record[name], roles.channels_first[name]), traits[name], scales[name])
            for name in traits
        ]
        changed = dict(record)
        for name, pixels in zip(traits, self._moved(pictures, seed, roles), strict=True):
            changed[name] = _laid_out_like(record[name], pixels, roles.channels_first[name])
        return changed

    @abstractmethod
    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        """The new pixels of each picture."""


def _as_picture(tensor: Any, channels_first: bool) -> Any:
    if tensor.shape.rank == PLANE_RANK:
        return tensor[..., tf.newaxis]
    if channels_first:
        return channels_to_back(tensor)
    return tensor


def _laid_out_like(original: Any, pixels: Any, channels_first: bool) -> Any:
    if original.shape.rank == PLANE_RANK:
        return pixels[..., 0]
    if channels_first:
        return channels_to_front(pixels)
    return pixels


def _size_for_scale(name: str, tensor: Any, roles: Roles) -> Sequence[int | None] | None:
    """A picture's static size or, where that varies, its largest in the split."""
    size = roles.size(name, tensor)
    if None in size:
        return roles.largest.get(name)
    return size


def _scales(sizes: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    scales = dict.fromkeys(sizes, _UNSCALED)
    if not all(size and all(size) for size in sizes.values()):
        return scales
    least_height, least_width = min(sizes.values(), key=lambda size: size[0] * size[1])
    for name, (height, width) in sizes.items():
        if height % least_height == 0 and width % least_width == 0:
            scales[name] = (height // least_height, width // least_width)
    return scales


class _Sized(_Geometry):
    """A transform that gives the smallest picture the static `size`."""

    def __init__(self, size: int | Sequence[int], *, features: Names = None) -> None:
        super().__init__(features=features)
        sides = tuple(size) if isinstance(size, Sequence) else (size, size)
        if len(sides) != PLANE_RANK or not all(hasattr(side, "__index__") and side > 0 for side in sides):
            raise UsageError(f"A size is a number of pixels or (height, width), not {size!r}.")
        self.size = (int(sides[0]), int(sides[1]))

    def _size_of(self, picture: _Picture) -> list[int]:
        return [self.size[0] * picture.scale[0], self.size[1] * picture.scale[1]]

    def _with_static_shape(self, picture: _Picture, pixels: Any) -> Any:
        return tf.ensure_shape(pixels, [*self._size_of(picture), picture.pixels.shape[-1]])


class Resize(_Sized):
    """Resize with antialiasing, to the same dtype and within the input's range. Masks use nearest neighbour."""

    def __init__(self, size: int | Sequence[int], method: str = "bicubic", *, features: Names = None) -> None:
        super().__init__(size, features=features)
        if method not in _METHODS:
            raise unknown("resize method", method, _METHODS)
        self.method = method

    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        return [self._with_static_shape(picture, self._resized(picture)) for picture in pictures]

    def _resized(self, picture: _Picture) -> Any:
        if picture.traits.geometry == "nearest" or self.method == "nearest":
            return _nearest(picture.pixels, self._size_of(picture))
        return _interpolated(picture.pixels, self._size_of(picture), self.method)


def _nearest(pixels: Any, size: Sequence[int]) -> Any:
    """By index, because TensorFlow's own op lacks some dtypes."""
    for axis, new in enumerate(size):
        old = tf.shape(pixels, tf.int64)[axis]
        # The centre of new pixel i lies at (i + 1/2) * old / new. Doubling keeps that in integers.
        doubled_centres = 2 * tf.range(new, dtype=tf.int64) + 1
        pixels = tf.gather(pixels, doubled_centres * old // (2 * new), axis=axis)
    return pixels


def _interpolated(pixels: Any, size: Sequence[int], method: str) -> Any:
    floats = tf.cast(pixels, tf.float32)
    resized = tf.image.resize(floats, size, method, antialias=True)
    resized = tf.clip_by_value(resized, tf.reduce_min(floats), tf.reduce_max(floats))
    if pixels.dtype.is_integer:
        return tf.saturate_cast(tf.round(resized), pixels.dtype)
    return tf.cast(resized, pixels.dtype)


class _Crop(_Sized):
    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        for picture in pictures:
            self._require_large_enough(picture, roles)
        corner = self._corner(self._room(pictures), seed)
        return [self._cropped(picture, corner) for picture in pictures]

    @abstractmethod
    def _corner(self, room: Any, seed: Any) -> Any:
        """The crop's top and left, each from 0 to its entry in `room`."""

    def _require_large_enough(self, picture: _Picture, roles: Roles) -> None:
        least, needed = picture.pixels.shape[:PLANE_RANK].as_list(), self._size_of(picture)
        if None in least:
            least = list(roles.smallest.get(picture.name, least))
        if any(side is not None and side < need for side, need in zip(least, needed, strict=True)):
            raise UsageError(
                f"{type(self).__name__} needs {needed} pixels of {picture.name!r}, which can be as small as {least}. "
                "Put a Resize before it, or crop less."
            )

    def _room(self, pictures: list[_Picture]) -> Any:
        """How far the crop can move down and right. Pictures that do not line up fail as early as their shapes tell."""
        sizes = [tf.shape(picture.pixels)[:PLANE_RANK] // picture.scale for picture in pictures]
        room = sizes[0] - self.size
        fits = tf.reduce_all([size == sizes[0] for size in sizes]) & tf.reduce_all(room >= 0)
        names = [picture.name for picture in pictures]
        message = f"To be cropped, {names} must line up and be large enough (or pass features=):"
        known_to_fit = tf.get_static_value(fits)
        if known_to_fit is not None and not known_to_fit:
            shapes = [picture.pixels.shape.as_list() for picture in pictures]
            raise UsageError(f"{message} their shapes are {shapes}.")
        with tf.control_dependencies([tf.debugging.Assert(fits, [message, *sizes])]):
            return tf.identity(room)

    def _cropped(self, picture: _Picture, corner: Any) -> Any:
        begin = tf.pad(corner * picture.scale, [[0, 1]])  # Top, left, and channel 0.
        return self._with_static_shape(picture, tf.slice(picture.pixels, begin, [*self._size_of(picture), -1]))


class CenterCrop(_Crop):
    """Take the middle."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return room // 2


class RandomCrop(_Crop):
    """Take one random window from all images of a record."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return tf.random.stateless_uniform([PLANE_RANK], seed, 0, tf.int32.max, tf.int32) % (room + 1)


class RandomFlip(_Geometry):
    """Mirror half of the records, with all their images alike."""

    def __init__(self, *, horizontal: bool = True, vertical: bool = False, features: Names = None) -> None:
        super().__init__(features=features)
        self.horizontal = horizontal
        self.vertical = vertical

    def _moved(self, pictures: list[_Picture], seed: Any, roles: Roles) -> list[Any]:
        is_drawn = tf.random.stateless_uniform([PLANE_RANK], seed) < _FLIP_CHANCE
        axes = tf.where(is_drawn & [self.vertical, self.horizontal])[:, 0]
        return [tf.ensure_shape(tf.reverse(picture.pixels, axes), picture.pixels.shape) for picture in pictures]
