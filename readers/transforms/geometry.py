"""Resizes, crops and flips: their sizes and their draws. `motion.py` says what they apply to.

The draws are pinned, since a resumed job must see the same crops.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.errors import Placeholder, UsageError, unknown
from shardwright.questions import Question, ask, ask_all
from shardwright.readers.transforms.backend import NUMPY, Backend, Draws
from shardwright.readers.transforms.base import Names
from shardwright.readers.transforms.coordinates import Motion
from shardwright.readers.transforms.grids import Grid
from shardwright.readers.transforms.motion import Geometry, Moved, Moving
from shardwright.readers.transforms.resampling import METHODS
from shardwright.readers.transforms.roles import PLANE_AXES, SIGNAL_AXES, VOLUME_AXES, Roles, Types
from shardwright.schema import dtypes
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

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"size": self.size[0] if self._is_one_number else self.size}

    def _asked_axes(self) -> int | None:
        return None if self._is_one_number else len(self.size)

    def _unit_size(self, axes: int) -> tuple[int, ...]:
        return self.size[:1] * axes if self._is_one_number else self.size

    def _size_of(self, moving: Moving) -> tuple[int, ...]:
        return tuple(side * scale for side, scale in zip(self._unit_size(len(moving.scale)), moving.scale, strict=True))


def _require_method(name: str) -> str:
    if name not in METHODS:
        raise unknown("resize method", name, METHODS)
    return name


def _require_resizable(movings: list[Moving], method: str) -> None:
    if method != "nearest" and any(one.type.dtype in dtypes.COMPLEX and not one.grid.holds_ids for one in movings):
        raise UsageError("Complex numbers cannot be interpolated. Crop them, or resize with method='nearest'.")


def _resize(xp: Backend, moving: Moving, values: Any, size: Any, method: str, *, antialias: bool) -> Any:
    if method != "nearest" and not moving.grid.holds_ids:
        return xp.interpolate(values, size, method, antialias=antialias)
    first = moving.grid.layout.spatial_axes - len(moving.scale)
    old, new = xp.cast(xp.shape(values), "int64"), xp.cast(size, "int64")
    for index in range(len(moving.scale)):
        # The centre of new pixel i lies at (i + 1/2) * old / new. Doubling keeps that in integers.
        doubled_centres = 2 * xp.arange(new[index]) + 1
        values = xp.take(values, doubled_centres * old[first + index] // (2 * new[index]), first + index)
    return values


def _sides_of(xp: Backend, moving: Moving, values: Any) -> Any:
    return xp.shape(values)[-len(moving.scale) - 1 : -1]


class Resize(_Sized):
    """Resize with antialiasing, to the same dtype and within the input's range. Masks use nearest neighbour.

    (height, width) applies to each slice of a volume, and leaves its depth. In a record that has both images and
    signals, only the images change, unless the size is (length,). Where one image is a whole multiple of another, as in
    super-resolution, the size is that of the smallest, and the others scale with it.

    Args:
        size: A number for all spatial axes, or (height, width), (depth, height, width) or (length,).
        method: "bicubic", "bilinear", "nearest", "area", "lanczos3" or "lanczos5".
        shorter: In place of `size`, that of the shorter side. Images keep their proportions, so a crop must follow
            where those differ. The longer side is rounded down, as torchvision does.

    >>> sw.transforms.Resize(shorter=4)({"image": np.zeros((8, 12, 3), np.uint8)}, seed=(0, 0))["image"].shape
    (4, 6, 3)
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
        self.method = _require_method(method)

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"size": None} if self.shorter else {})

    def _plan_sides(self, movings: list[Moving], roles: Roles) -> list[Shape]:
        _require_resizable(movings, self.method)
        for moving in movings:
            is_square = None not in moving.least and len({*moving.least, *moving.grid.sides}) == 1
            squashes = self._is_one_number and moving.grid.layout.spatial_axes == PLANE_AXES and not is_square
            roles.sized.setdefault(moving.name, self._squashing_question(moving.name) if squashes else None)
        return [self._plan_shorter(moving, roles) if self.shorter else self._size_of(moving) for moving in movings]

    def _squashing_question(self, name: str) -> Question:
        """Elsewhere one number before a crop means the shorter side, and here it means both."""
        return Question(
            f"Resize({self.size[0]}) would squash {name!r} into a square before it is cropped.",
            [
                self._instead("images are to keep their proportions", size=None, shorter=self.size[0]),
                self._instead("they are to be squashed", size=self.size),
            ],
        )

    def _plan_shorter(self, moving: Moving, roles: Roles) -> Shape:
        """The sides that keep a grid's proportions. Where they vary, `roles` is told their new bounds."""
        if None not in moving.sides:
            return tuple(self._keep_proportions(NUMPY, moving, np.array(moving.sides)).tolist())
        name, shorter = moving.name, self.size[0]
        if known := roles.largest.get(name) or roles.longest.get(name) or roles.smallest.get(name):
            # No image is taller than one of the greatest height and the least width, or wider than the reverse.
            most = moving.grid.layout.sides(known)[-PLANE_AXES:]
            most = tuple((side or 1) // scale for side, scale in zip(most, moving.scale, strict=True))
            least = [max(1, (side or 1) // scale) for side, scale in zip(moving.least, moving.scale, strict=True)]
            tallest = [
                max(shorter, shorter * side // other) * scale
                for side, other, scale in zip(most, least[::-1], moving.scale, strict=True)
            ]
            roles.reshape(name, lambda shape: moving.with_sides(shape, tallest))
            smallest = roles.smallest.get(name, (None,) * len(known))
            roles.smallest[name] = moving.with_sides(smallest, self._size_of(moving))
        return (None,) * PLANE_AXES

    def _keep_proportions(self, xp: Backend, moving: Moving, sides: Any) -> Any:
        scale = xp.cast(moving.scale, "int32")
        units = sides // scale
        return units * self.shorter // xp.min(units) * scale

    def _move(self, movings: list[Moving], values: list[Any], xp: Backend, draws: Draws) -> list[Moved]:
        results = []
        for moving, grid in zip(movings, values, strict=True):
            old = _sides_of(xp, moving, grid)
            if not all(moving.least):
                grid = xp.require(grid, xp.all(old > 0), f"{moving.name} is empty, and cannot be resized")
            new = self._keep_proportions(xp, moving, old) if self.shorter else xp.cast(self._size_of(moving), "int32")
            results.append((_resize(xp, moving, grid, new, self.method, antialias=True), Motion(old=old, new=new)))
        return results


class _Window(_Sized):
    """Takes one window from all grids."""

    drops_boxes = True

    @abstractmethod
    def _choose_window(self, sides: Any, xp: Backend, draws: Draws) -> tuple[Any, Any]:
        """The corner and the size of the window in the smallest grid."""

    def _least_size(self, axes: int) -> tuple[int, ...]:
        return self._unit_size(axes)

    def _plan_sides(self, movings: list[Moving], roles: Roles) -> list[Shape]:
        """Grids that are too small or do not line up fail as early as their shapes tell."""
        for moving in movings:
            if question := roles.sized.setdefault(moving.name, None):
                raise ask_all([question])
        least = self._least_size(len(movings[0].scale))
        for moving in movings:
            needed = [side * scale for side, scale in zip(least, moving.scale, strict=True)]
            if any(side is not None and side < need for side, need in zip(moving.least, needed, strict=True)):
                raise UsageError(
                    f"{type(self).__name__} needs {needed} pixels of {moving.name!r}, which can be as small as "
                    f"{list(moving.least)}. Put a Resize before it, such as Resize(shorter=N), or crop less."
                )
        if _are_static(movings) and len({tuple(np.array(one.sides) // one.scale) for one in movings}) > 1:
            raise UsageError(f"{_misfit(movings)} their shapes are {[list(one.type.shape) for one in movings]}.")
        return [self._size_of(moving) for moving in movings]

    def _move(self, movings: list[Moving], values: list[Any], xp: Backend, draws: Draws) -> list[Moved]:
        axes = len(movings[0].scale)
        opened = [xp.open_grid(grid, axes) for grid in values]
        sides, *others = units = [
            own // xp.cast(moving.scale, "int32") if moving.is_scaled else own
            for (own, _), moving in zip(opened, movings, strict=True)
        ]
        if not _are_static(movings):
            fits = sides >= xp.cast(self._least_size(axes), "int32")
            for other in others:
                fits &= other == sides
            sides = xp.require(sides, xp.all(fits), _misfit(movings), *units)
        found = self._choose_window(xp.with_shape(sides, (axes,)), xp, draws)
        results = []
        for (_, window), moving in zip(opened, movings, strict=True):
            corner, size = [part * xp.cast(moving.scale, "int32") for part in found] if moving.is_scaled else found
            results.append((window(corner, size), Motion(corner=corner, old=size, new=size)))
        return results


def _are_static(movings: list[Moving]) -> bool:
    return not any(None in moving.sides for moving in movings)


def _misfit(movings: list[Moving]) -> str:
    return f"To be cropped, {[one.name for one in movings]} must line up and be large enough (or pass features=):"


class CenterCrop(_Window):
    """Take the middle of all images of a record. `size` is given as for `Resize`.

    >>> sw.transforms.CenterCrop(2)({"image": np.arange(16).reshape(4, 4)}, seed=(0, 0))["image"].tolist()
    [[5, 6], [9, 10]]
    """

    def _choose_window(self, sides: Any, xp: Backend, draws: Draws) -> tuple[Any, Any]:
        size = xp.cast(self._unit_size(sides.shape[0]), "int32")
        return (sides - size) // 2, size


class RandomCrop(_Window):
    """Take one random window from all images of a record. `size` is given as for `Resize`.

    >>> pair = {"small": np.zeros((8, 8, 3)), "large": np.zeros((16, 16, 3))}
    >>> [image.shape for image in sw.transforms.RandomCrop(5)(pair, seed=(0, 0)).values()]
    [(5, 5, 3), (10, 10, 3)]
    """

    is_random = True

    def _choose_window(self, sides: Any, xp: Backend, draws: Draws) -> tuple[Any, Any]:
        size = xp.cast(self._unit_size(sides.shape[0]), "int32")
        return draws.integers(sides.shape[0]) % (sides - size + 1), size


def _require_interval(name: str, given: Any, most: float) -> tuple[float, float]:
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

    >>> sw.transforms.RandomResizedCrop(16)({"image": np.zeros((30, 40, 3), np.uint8)}, seed=(0, 0))["image"].shape
    (16, 16, 3)
    """

    is_random = True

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
        self.scale = _require_interval("scale", scale, 1)
        self.ratio = _require_interval("ratio", ratio, math.inf)
        self.method = _require_method(method)
        self.antialias = antialias

    def _asked_axes(self) -> int:
        return PLANE_AXES

    def _least_size(self, axes: int) -> tuple[int, ...]:
        return (1,) * axes

    def _plan_sides(self, movings: list[Moving], roles: Roles) -> list[Shape]:
        _require_resizable(movings, self.method)
        return super()._plan_sides(movings, roles)

    def _plan_attempts(self, drawn: Any, xp: Backend) -> tuple[Any, Any, Any]:
        """Each attempt's share of the area, its squared sides over its area, and the window's place."""
        shares = self.scale[0] + drawn[..., :-1, :1] * (self.scale[1] - self.scale[0])
        # Ratios are uniform in the logarithm. Libraries differ in a power's last digit, which a float32 does not have.
        powers = xp.cast(self.ratio[1] / self.ratio[0], "float64") ** xp.cast(drawn[..., :-1, 1:], "float64")
        ratios = self.ratio[0] * xp.cast(powers, "float32")
        return shares, xp.concat([1 / ratios, ratios], -1), drawn[..., -1, :]

    def _choose_window(self, sides: Any, xp: Backend, draws: Draws) -> tuple[Any, Any]:
        """The first of some drawn sizes that fits, or else the largest of an allowed ratio."""
        whole = xp.cast(sides, "float32")
        shares, stretches, place = draws.uniform(self._plan_attempts, _ATTEMPTS + 1, 2)
        largest = xp.minimum(whole, whole[::-1] * xp.cast([1 / self.ratio[0], self.ratio[1]], "float32"))
        sizes = xp.concat([xp.sqrt(shares * (whole[0] * whole[1]) * stretches), largest[None]], 0)
        sizes = xp.maximum(xp.rint(sizes), 1)
        size = sizes[xp.flatnonzero(xp.all(sizes <= whole, 1))[0]]
        room = whole - size
        return xp.cast(xp.minimum(place * (room + 1), room), "int32"), xp.cast(size, "int32")

    def _move(self, movings: list[Moving], values: list[Any], xp: Backend, draws: Draws) -> list[Moved]:
        results = []
        for moving, (window, motion) in zip(movings, super()._move(movings, values, xp, draws), strict=True):
            new = xp.cast(self._size_of(moving), "int32")
            resized = _resize(xp, moving, window, new, self.method, antialias=self.antialias)
            results.append((resized, Motion(corner=motion.corner, old=motion.old, new=new)))
        return results


class RandomFlip(Geometry):
    """Mirror half of the records along each chosen axis, with all their images alike. A signal's is `horizontal`.

    Args:
        horizontal, vertical, depth: The axes. Each has a draw of its own.
        swap: By the name of some points, the pairs of them that are each other's mirror image, such as the eyes.
            By default those of the schema.

    >>> flip = sw.transforms.RandomFlip()
    >>> sorted({str(flip({"image": np.array([[1, 2]])}, seed=(0, i))["image"]) for i in range(9)})
    ['[[1 2]]', '[[2 1]]']
    """

    is_random = True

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

    def _plan_sides(self, movings: list[Moving], roles: Roles) -> list[Shape]:
        return [moving.sides for moving in movings]

    def _choose_axes(self, drawn: Any, xp: Backend) -> tuple[Any]:
        """Whether to mirror the depth, the height and the width. The depth has the last draw, whatever a grid has."""
        is_chosen = xp.cast([self.depth, self.vertical, self.horizontal], "bool")
        return ((xp.take(drawn, [2, 0, 1], len(drawn.shape) - 1) < _FLIP_CHANCE) & is_chosen,)

    def _move(self, movings: list[Moving], values: list[Any], xp: Backend, draws: Draws) -> list[Moved]:
        mirrored = draws.uniform(self._choose_axes, VOLUME_AXES)[0][-len(movings[0].scale) :]
        results = []
        for moving, grid in zip(movings, values, strict=True):
            sides = _sides_of(xp, moving, grid)
            results.append((xp.mirror(grid, mirrored), Motion(old=sides, new=sides, mirrored=mirrored)))
        return results

    def _plan_point_orders(self, points: Types, roles: Roles) -> dict[str, list[int]]:
        given = dict(self.swap or {})
        for name in given:
            if name not in points and name not in roles.unread:
                raise unknown("points in swap", name, points)
        orders = {}
        for name, value in points.items():
            count = value.shape[-2] if value.rank > 1 else 1
            stored = roles.schema.get(name)
            pairs = given.get(name, stored.swap if stored and stored.shape[-2:-1] == (count,) else None)
            if pairs:
                orders[name] = _mirror_order(name, count, pairs)
            elif pairs is None and count not in (None, 1):
                some = [(Placeholder("LEFT"), Placeholder("RIGHT")), Placeholder("...")]
                raise ask(
                    f"A mirror turns a left eye into a right one, and nothing says which of the {count} points of "
                    f"{name!r} are such pairs.",
                    self._instead("some are, by their numbers from 0", swap=given | {name: some}),
                    self._instead("none are", swap=given | {name: []}),
                )
        return orders


def _mirror_order(name: str, count: int | None, pairs: Sequence[tuple[int, int]]) -> list[int]:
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
