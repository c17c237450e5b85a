"""Resizes, crops and flips. `moving.py` says what they apply to."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardwright.errors import Placeholder, UsageError, unknown
from shardwright.questions import Question, ask, ask_all
from shardwright.readers.tf import resampling
from shardwright.readers.tf.coordinates import Motion
from shardwright.readers.tf.grids import Grid
from shardwright.readers.tf.roles import PLANE_AXES, SIGNAL_AXES, VOLUME_AXES, Roles, bounded
from shardwright.readers.tf.transforms.base import Names, Record
from shardwright.readers.tf.transforms.moving import Geometry, Moving, Plan
from shardwright.schema.kinds import Shape

_FLIP_CHANCE = 0.5
_ATTEMPTS = 10  # As torchvision makes, to find a window that fits.


class _Sized(Geometry):
    """A transform that gives the smallest grid the static `size`. One number stands for all spatial axes."""

    def __init__(self, size: int | Sequence[int], *, features: Names = None) -> None:
        super().__init__(features=features)
        self._is_one_number = not isinstance(size, Sequence)
        sides = tuple(size) if isinstance(size, Sequence) else (size,) * PLANE_AXES
        are_sizes = all(hasattr(side, "__index__") and side > 0 for side in sides)
        if not (SIGNAL_AXES <= len(sides) <= VOLUME_AXES and are_sizes):
            raise UsageError(f"A size is a number, (height, width), (depth, height, width) or (length,), not {size!r}.")
        self.size = tuple(map(int, sides))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"size": self.size[0] if self._is_one_number else self.size}

    def _asked_axes(self) -> int | None:
        return None if self._is_one_number else len(self.size)

    def _unit_size(self, axes: int) -> tuple[int, ...]:
        return self.size[:1] * axes if self._is_one_number else self.size

    def _size_of(self, moving: Moving) -> list[int]:
        return [side * scale for side, scale in zip(self._unit_size(len(moving.scale)), moving.scale, strict=True)]

    def _with_shape(self, moving: Moving, values: Any, size: Sequence[Any]) -> Any:
        shape, sides = moving.values.shape, [None if tf.is_tensor(side) else side for side in size]
        return tf.ensure_shape(values, [*shape[: moving.first_axis], *sides, shape[-1]])

    def _resized(self, moving: Moving, values: Any, size: Sequence[Any], method: str, *, antialias: bool) -> Any:
        if moving.holds_ids:
            method = "nearest"
        return self._with_shape(moving, resampling.resized(values, size, method, antialias=antialias), size)


def _method(name: str) -> str:
    if name not in resampling.METHODS:
        raise unknown("resize method", name, resampling.METHODS)
    return name


class Resize(_Sized):
    """Resize with antialiasing, to the same dtype and within the input's range. Masks use nearest neighbour.

    Args:
        size: A number for all spatial axes, or (height, width), (depth, height, width) or (length,).
        method: "bicubic", "bilinear", "nearest", "area", "lanczos3" or "lanczos5".
        shorter: In place of `size`, that of the shorter side. Images keep their proportions, so a crop must follow
            where those differ. The longer side is rounded down, as torchvision does.
    """

    _keeps_alignment = True

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        method: str = "bicubic",
        *,
        shorter: int | None = None,
        features: Names = None,
    ) -> None:
        if size is None and shorter is not None and not isinstance(shorter, Sequence):
            super().__init__((shorter, shorter), features=features)
        elif size is not None and shorter is None:
            super().__init__(size, features=features)
        else:
            raise UsageError("Resize takes a size, as in Resize((224, 224)), or one number as in Resize(shorter=256).")
        self.shorter = None if shorter is None else self.size[0]
        self.method = _method(method)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"size": None} if self.shorter else {})

    def _plan(self, record: Record, roles: Roles) -> Plan:
        plan = super()._plan(record, roles)
        for name, grid in plan.grids.items():
            least = grid.layout.sides(bounded(record[name], roles.smallest.get(name)))
            is_square = None not in least and len({*least, *grid.sides}) == 1
            squashes = self._is_one_number and grid.layout.spatial_axes == PLANE_AXES and not is_square
            roles.sized.setdefault(name, self._squashing_question(name) if squashes else None)
        return plan

    def _squashing_question(self, name: str) -> Question:
        """Elsewhere one number before a crop means the shorter side, and here it means both."""
        return Question(
            f"Resize({self.size[0]}) would squash {name!r} into a square before it is cropped.",
            [
                self._instead("images are to keep their proportions", size=None, shorter=self.size[0]),
                self._instead("they are to be squashed", size=self.size),
            ],
        )

    def _moved(self, movings: list[Moving], seed: Any) -> list[tuple[Any, Motion]]:
        results = []
        for moving in movings:
            size = self._proportional_size(moving) if self.shorter else self._size_of(moving)
            values = self._resized(moving, moving.values, size, self.method, antialias=True)
            results.append((values, Motion(old=moving.sides(), new=size)))
        return results

    def _proportional_size(self, moving: Moving) -> list[Any]:
        """Numbers if the grid's sides are static, and otherwise tensors."""
        is_static = None not in moving.static_sides
        sides: Any = moving.static_sides if is_static else tf.unstack(moving.sides())
        units = [side // scale for side, scale in zip(sides, moving.scale, strict=True)]
        least = min(units) if is_static else tf.minimum(*units)
        return [unit * self.shorter // least * scale for unit, scale in zip(units, moving.scale, strict=True)]

    def _update_bounds(self, moving: Moving, roles: Roles) -> None:
        if not self.shorter or None not in moving.static_sides:
            return
        name, layout = moving.name, roles.layouts[moving.name]
        known = roles.largest.get(name) or roles.longest.get(name) or roles.smallest.get(name)
        if known is None:
            return
        first = len(known) - PLANE_AXES if layout.channels_first else layout.spatial_axes - PLANE_AXES

        def with_sides(shape: Shape, sides: Sequence[int]) -> Shape:
            return (*shape[:first], *sides, *shape[first + PLANE_AXES :])

        # No image is taller than one of the greatest height and the least width, or wider than the reverse.
        most = [(side or 1) // scale for side, scale in zip(known[first:], moving.scale, strict=False)]
        least = [max(1, (side or 1) // scale) for side, scale in zip(moving.least, moving.scale, strict=True)]
        tallest = [
            max(self.shorter, self.shorter * side // other) * scale
            for side, other, scale in zip(most, least[::-1], moving.scale, strict=True)
        ]
        roles.reshape(name, lambda shape: with_sides(shape, tallest))
        roles.smallest[name] = with_sides(roles.smallest.get(name, (None,) * len(known)), self._size_of(moving))


def _opened(moving: Moving) -> tuple[Any, Callable[[Any, Any], Any]]:
    """A grid's sides, and a function of a window's corner and size that gives its values."""

    def window(corner: Any, size: Any) -> Any:
        around = [[moving.first_axis, 1]]  # The axes before those that are cropped, and the channels, stay whole.
        return tf.slice(moving.values, tf.pad(corner, around), tf.pad(size, around, constant_values=-1))

    if moving.file is None:
        return moving.sides(), window
    return moving.file.opened()


class _Window(_Sized):
    """Takes one window from all grids."""

    _drops_boxes = True

    def _plan(self, record: Record, roles: Roles) -> Plan:
        plan = super()._plan(record, roles)
        for name in plan.grids:
            if question := roles.sized.setdefault(name, None):
                raise ask_all([question])
        return plan

    def _moved(self, movings: list[Moving], seed: Any) -> list[tuple[Any, Motion]]:
        opened = [_opened(moving) for moving in movings]
        least = self._least_size(len(movings[0].scale))
        corner, size = self._window(self._common_sides(movings, [sides for sides, _ in opened], least), seed)
        results = []
        for moving, (_, window) in zip(movings, opened, strict=True):
            own_corner, own_size = corner * moving.scale, size * moving.scale
            values = window(own_corner, own_size)
            results.append(self._finished(moving, values, Motion(corner=own_corner, old=own_size, new=own_size)))
        return results

    @abstractmethod
    def _least_size(self, axes: int) -> tuple[int, ...]: ...

    @abstractmethod
    def _window(self, sides: Any, seed: Any) -> tuple[Any, Any]:
        """The corner and the size of the window in the smallest grid."""

    @abstractmethod
    def _finished(self, moving: Moving, values: Any, motion: Motion) -> tuple[Any, Motion]: ...

    def _common_sides(self, movings: list[Moving], sides: list[Any], least: tuple[int, ...]) -> Any:
        """Those of the smallest grid. Grids that are too small or do not line up fail as early as their shapes tell."""
        for moving in movings:
            needed = [side * scale for side, scale in zip(least, moving.scale, strict=True)]
            if any(side is not None and side < need for side, need in zip(moving.least, needed, strict=True)):
                raise UsageError(
                    f"{type(self).__name__} needs {needed} pixels of {moving.name!r}, which can be as small as "
                    f"{list(moving.least)}. Put a Resize before it, such as Resize(shorter=N), or crop less."
                )
        message = f"To be cropped, {[moving.name for moving in movings]} must line up and be large enough "
        message += "(or pass features=):"
        static: list[Any] = [moving.static_sides for moving in movings]
        if not any(None in size for size in static):
            units = {
                tuple(side // scale for side, scale in zip(size, moving.scale, strict=True))
                for size, moving in zip(static, movings, strict=True)
            }
            if len(units) > 1:
                raise UsageError(f"{message} their shapes are {[moving.values.shape.as_list() for moving in movings]}.")
            return tf.constant(units.pop())
        sides = [size // moving.scale for size, moving in zip(sides, movings, strict=True)]
        fits = tf.reduce_all([sides[0] >= least, *(size == sides[0] for size in sides[1:])])
        with tf.control_dependencies([tf.debugging.Assert(fits, [message, *sides])]):
            return tf.identity(sides[0])


class _Crop(_Window):
    def _least_size(self, axes: int) -> tuple[int, ...]:
        return self._unit_size(axes)

    def _window(self, sides: Any, seed: Any) -> tuple[Any, Any]:
        size = tf.constant(self._unit_size(sides.shape[0]))
        return self._corner(sides - size, seed), size

    @abstractmethod
    def _corner(self, room: Any, seed: Any) -> Any:
        """The start of the crop along each axis, from 0 to its entry in `room`."""

    def _finished(self, moving: Moving, values: Any, motion: Motion) -> tuple[Any, Motion]:
        return self._with_shape(moving, values, self._size_of(moving)), motion


class CenterCrop(_Crop):
    """Take the middle of all images of a record. `size` is given as for `Resize`."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return room // 2


class RandomCrop(_Crop):
    """Take one random window from all images of a record. `size` is given as for `Resize`."""

    def _corner(self, room: Any, seed: Any) -> Any:
        return tf.random.stateless_uniform(room.shape, seed, 0, tf.int32.max, tf.int32) % (room + 1)


def _interval(name: str, given: Any, most: float) -> tuple[float, float]:
    is_pair = isinstance(given, Sequence) and len(given) == 2 and all(isinstance(end, int | float) for end in given)
    if not (is_pair and 0 < given[0] <= given[1] <= most and math.isfinite(given[1])):
        limit = "" if math.isinf(most) else f" and up to {most}"
        raise UsageError(f"{name} is (least, greatest), both above 0{limit}, not {given!r}.")
    return float(given[0]), float(given[1])


class RandomResizedCrop(_Window):
    """Take a random window, and resize it to `size`, in the same dtype. The window is drawn as torchvision draws it.

    Args:
        size: A number for both sides, or (height, width).
        scale: The least and greatest share of the image's area.
        ratio: The least and greatest width over height.
        method: As for `Resize`.
        antialias: Whether to smooth an image that shrinks, which is slower.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        method: str = "bilinear",
        antialias: bool = False,
        features: Names = None,
    ) -> None:
        super().__init__(size, features=features)
        if len(self.size) != PLANE_AXES:
            raise UsageError(f"RandomResizedCrop takes a number of pixels or (height, width), not {size!r}.")
        self.scale = _interval("scale", scale, 1)
        self.ratio = _interval("ratio", ratio, math.inf)
        self.method = _method(method)
        self.antialias = antialias

    def _asked_axes(self) -> int:
        return PLANE_AXES

    def _least_size(self, axes: int) -> tuple[int, ...]:
        return (1,) * axes

    def _window(self, sides: Any, seed: Any) -> tuple[Any, Any]:
        """The first of some drawn sizes that fits, or else the largest of an allowed ratio."""
        whole = tf.cast(sides, tf.float32)
        draws = tf.random.stateless_uniform([_ATTEMPTS + 1, 2], seed)
        shares, ratios = tf.split(draws[:-1], 2, axis=1)
        areas = (self.scale[0] + shares * (self.scale[1] - self.scale[0])) * tf.reduce_prod(whole)
        ratios = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** ratios  # Uniform in the logarithm.
        largest = tf.minimum(whole, whole[::-1] * [1 / self.ratio[0], self.ratio[1]])
        sizes = tf.concat([tf.sqrt(areas * ratios ** [-1.0, 1.0]), [largest]], axis=0)
        sizes = tf.maximum(tf.round(sizes), 1)
        size = sizes[tf.where(tf.reduce_all(sizes <= whole, axis=1))[0, 0]]
        room = whole - size
        corner = tf.minimum(draws[-1] * (room + 1), room)
        return tf.cast(corner, tf.int32), tf.cast(size, tf.int32)

    def _finished(self, moving: Moving, values: Any, motion: Motion) -> tuple[Any, Motion]:
        values = tf.ensure_shape(values, [*moving.values.shape[: moving.first_axis], None, None, None])
        resized = self._resized(moving, values, self._size_of(moving), self.method, antialias=self.antialias)
        return resized, Motion(corner=motion.corner, old=motion.old, new=self._size_of(moving))


class RandomFlip(Geometry):
    """Mirror half of the records along each chosen axis, with all their images alike. A signal's is `horizontal`.

    Args:
        horizontal, vertical, depth: The axes. Each has a draw of its own.
        swap: By the name of some points, the pairs of them that are each other's mirror image, such as the eyes.
            By default those of the schema.
    """

    def __init__(
        self,
        *,
        horizontal: bool = True,
        vertical: bool = False,
        depth: bool = False,
        swap: Mapping[str, Sequence[tuple[int, int]]] | None = None,
        features: Names = None,
    ) -> None:
        super().__init__(features=features)
        if not isinstance(swap, Mapping | None):
            raise UsageError(f"swap is a dict of pairs, such as {{'points': [(1, 2), (3, 4)]}}, not {swap!r}.")
        self.horizontal = horizontal
        self.vertical = vertical
        self.depth = depth
        self.swap = swap

    def _asked_axes(self) -> int | None:
        if self.depth:
            return VOLUME_AXES
        return PLANE_AXES if self.vertical else None

    def _axis_count(self, chosen: Mapping[str, Grid]) -> int:
        axes = super()._axis_count(chosen)
        return axes if self.depth else min(axes, PLANE_AXES)

    def _moved(self, movings: list[Moving], seed: Any) -> list[tuple[Any, Motion]]:
        # The draws are for the height, the width and the depth, in that order, whichever of them a grid has.
        is_drawn = tf.random.stateless_uniform([VOLUME_AXES], seed) < _FLIP_CHANCE
        is_drawn &= [self.vertical, self.horizontal, self.depth]
        mirrored = tf.gather(is_drawn, [2, 0, 1][-len(movings[0].scale) :])
        axes = tf.where(mirrored)[:, 0]
        results = []
        for moving in movings:
            values = _reversed(moving.values, axes + moving.first_axis)
            sides = moving.sides()
            results.append((values, Motion(old=sides, new=sides, mirrored=mirrored)))
        return results

    def _plan(self, record: Record, roles: Roles) -> Plan:
        plan = super()._plan(record, roles)
        self._point_orders(record, plan.followers, roles)
        return plan

    def _point_orders(self, record: Record, followers: Iterable[str], roles: Roles) -> dict[str, list[int]]:
        """The order in a mirror, for those points of which some change places."""
        points = [name for name in followers if roles.meanings[name].traits.coordinates == "point"]
        given = dict(self.swap or {})
        for name in given:
            if name not in points and name not in roles.unread:
                raise unknown("points in swap", name, points)
        orders = {}
        for name in points:
            count = record[name].shape[-2] if (record[name].shape.rank or 0) > 1 else 1
            stored = roles.schema.get(name)
            pairs = given.get(name, stored.swap if stored and stored.shape[-2:-1] == (count,) else None)
            if pairs:
                orders[name] = _swapped(name, count, pairs)
            elif pairs is None and count not in (None, 1):
                some = [(Placeholder("LEFT"), Placeholder("RIGHT")), Placeholder("...")]
                raise ask(
                    f"A mirror turns a left eye into a right one, and nothing says which of the {count} points of "
                    f"{name!r} are such pairs.",
                    self._instead("some are, by their numbers from 0", swap=given | {name: some}),
                    self._instead("none are", swap=given | {name: []}),
                )
        return orders

    def _followed(self, record: Record, motions: Mapping[str, Motion], roles: Roles) -> Record:
        changed = super()._followed(record, motions, roles)
        for name, order in self._point_orders(changed, motions, roles).items():
            vertical, horizontal = tf.unstack(motions[name].mirrored)
            # Two flips are a half turn, which keeps left and right.
            swapped = tf.gather(changed[name], order, axis=changed[name].shape.rank - 2)
            changed[name] = tf.where(vertical != horizontal, swapped, changed[name])
        return changed


def _reversed(values: Any, axes: Any) -> Any:
    # Given no axis, TensorFlow's op would still copy the values, and more slowly than it mirrors them.
    mirrored = tf.cond(tf.size(axes) > 0, lambda: tf.reverse(values, axes), lambda: values)
    return tf.ensure_shape(mirrored, values.shape)


def _swapped(name: str, count: int | None, pairs: Sequence[tuple[int, int]]) -> list[int]:
    """The order of an object's points in a mirror."""
    if count is None or count == 1:
        raise UsageError(f"swap needs a fixed number of points for each object, which {name!r} does not have.")
    order = list(range(count))
    for pair in pairs:
        is_pair = isinstance(pair, Sequence) and len(pair) == 2 and all(index in range(count) for index in pair)
        if not is_pair or any(order[index] != index for index in pair):
            raise UsageError(f"swap needs pairs of distinct numbers from 0 to {count - 1} for {name!r}, not {pair!r}.")
        order[pair[0]], order[pair[1]] = pair[1], pair[0]
    return order
