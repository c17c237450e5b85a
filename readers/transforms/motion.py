"""What all geometry shares: choose the grids that move, move them alike, and let boxes and points follow.

Every grid is brought to its spatial axes and then one of channels, moved, and put back in its own layout. A transform
acts on the last one, two or three spatial axes, so a height and a width leave a volume's depth alone. Where one grid is
a whole multiple of another in size, as in super-resolution, that multiple is its *scale*. Sizes and corners are worked
out for the smallest grid, and multiplied by each one's scale.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright.errors import UsageError
from shardwright.questions import Question, ask_all
from shardwright.readers.transforms import coordinates, grids
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Operation, Record, Transform
from shardwright.readers.transforms.coordinates import Motion
from shardwright.readers.transforms.grids import Grid
from shardwright.readers.transforms.roles import (
    PLANE_AXES,
    SIGNAL_AXES,
    VOLUME_AXES,
    Layout,
    Roles,
    Types,
    ValueType,
    answer_with_kind,
)
from shardwright.readers.transforms.shapes import roll_axes
from shardwright.schema.feature import shape_text
from shardwright.schema.kinds import Shape

Moved = tuple[Any, Motion]  # A grid's new values, and how they moved.


@dataclass(frozen=True)
class Moving:
    """A grid that is about to move. `scale`, `sides` and `least` have an entry for each axis that is acted on.

    Attributes:
        scale: How many times the size of the smallest grid it has.
        least: Its smallest size in the split, with None for what is not known.
    """

    name: str
    type: ValueType
    grid: Grid
    scale: tuple[int, ...]
    least: Shape

    @functools.cached_property
    def is_scaled(self) -> bool:
        return max(self.scale) > 1

    @functools.cached_property
    def sides(self) -> Shape:
        """With None where one varies."""
        return self.grid.layout.sides(self.type.shape)[-len(self.scale) :]

    def with_sides(self, shape: Shape, sides: Sequence[int | None]) -> Shape:
        """A shape in the grid's own layout, with other sides."""
        stop = len(shape) if self.grid.layout.channels_first else self.grid.layout.spatial_axes
        return (*shape[: stop - len(sides)], *sides, *shape[stop:])

    def to_channels_last(self, xp: Backend, values: Any) -> Any:
        if self.type.rank == self.grid.layout.spatial_axes:
            return values[..., None]
        if self.grid.layout.channels_first:
            return xp.transpose(values, roll_axes(tuple(range(self.type.rank)), to_front=False))
        return values

    def to_own_layout(self, xp: Backend, values: Any) -> Any:
        if self.type.rank == self.grid.layout.spatial_axes:
            return values[..., 0]
        if self.grid.layout.channels_first:
            return xp.transpose(values, roll_axes(tuple(range(self.type.rank)), to_front=True))
        return values


class Geometry(Transform):
    """A transform that moves grids. It says what sides they get, and how their values move."""

    _keeps_alignment = False  # Whether a grid that it leaves behind still covers the same scene.

    @abstractmethod
    def _plan_sides(self, movings: list[Moving], roles: Roles) -> list[Shape]:
        """The new sides of each grid, with None where one varies."""

    @abstractmethod
    def _move(self, movings: list[Moving], values: list[Any], xp: Backend, draws: Draws) -> list[Moved]:
        """`values` are those of each grid, with their channels last."""

    def _plan_point_orders(self, points: Types, roles: Roles) -> dict[str, list[int]]:
        """The order in a mirror, for those points of which some change places."""
        return {}

    def plan(self, types: Types, roles: Roles) -> Operation:
        movings, images = self._choose(types, roles)
        changed = {
            moving.name: replace(moving.type, shape=moving.with_sides(moving.type.shape, sides))
            for moving, sides in zip(movings, self._plan_sides(movings, roles), strict=True)
        }
        followers, follow = self._plan_followers(types | changed, images, roles)

        def change(record: Record, xp: Backend, draws: Draws) -> Record:
            values = [moving.to_channels_last(xp, record[moving.name]) for moving in movings]
            record, motions = dict(record), {}
            for moving, (moved, motion) in zip(movings, self._move(movings, values, xp, draws), strict=True):
                record[moving.name], motions[moving.name] = moving.to_own_layout(xp, moved), motion
            return follow(record, motions, xp)

        plain = [one.name for one in movings if one.grid.layout == Layout(PLANE_AXES) and one.type.rank > PLANE_AXES]
        return Operation(changed | followers, change, windowed=plain if self.drops_boxes else ())

    def _plan_followers(
        self, types: Types, images: Mapping[str, str], roles: Roles
    ) -> tuple[Types, Callable[[Record, Mapping[str, Motion], Backend], Record]]:
        """The types that change as boxes and points follow their `images`, and a function that lets them."""
        changed = {name: coordinates.as_floats(name, types[name], roles) for name in images}
        boxes = [name for name in images if roles.meanings[name].traits.coordinates == "box"]
        orders = self._plan_point_orders({name: changed[name] for name in images if name not in boxes}, roles)
        lists: dict[str, list[str]] = {}
        for name in boxes if self.drops_boxes else ():
            is_mate = any(name in mates for mates in lists.values())
            if not is_mate and (mates := coordinates.find_row_mates(name, types, roles)) is not None:
                lists[name] = mates
        for name in (one for first, mates in lists.items() for one in (first, *mates)):
            value = changed.get(name, types[name])
            if value.is_static:
                roles.longest[name] = value.shape
            changed[name] = replace(value, shape=(None, *value.shape[1:]))

        def follow(record: Record, motions: Mapping[str, Motion], xp: Backend) -> Record:
            is_left = {}
            for name, image in images.items():
                values, motion = xp.cast(record[name], "float32"), motions[image]
                if name in boxes:
                    record[name], is_left[name] = coordinates.move_boxes(xp, values, motion)
                else:
                    record[name] = coordinates.move_points(xp, values, motion)
                if name in orders:  # Two flips are a half turn, which keeps left and right.
                    swapped = xp.take(record[name], orders[name], changed[name].rank - 2)
                    record[name] = xp.where(motion.mirrored[0] != motion.mirrored[1], swapped, record[name])
            for name, mates in lists.items():
                record |= coordinates.keep_rows(xp, record, name, mates, is_left[name])
            return record

        return changed, follow

    def _choose(self, types: Types, roles: Roles) -> tuple[list[Moving], dict[str, str]]:
        """The grids that move, and for all boxes and points that follow one of them, its name."""
        marks = roles.coordinates(types)
        named = [name for name in self.features or () if name not in marks]
        found = grids.find(types, roles, to_move=True)
        chosen = grids.find(types, roles, named, to_move=True) if named else self._choose_sort(found)
        grids.require_some(chosen, types)
        found |= chosen
        questions = [grid.question for grid in chosen.values() if grid.question]
        if questions := questions + self._questions_on_the_rest(types, found, chosen, roles):
            raise ask_all(questions)
        axes = self._axis_count(chosen)
        for name, grid in chosen.items():  # A crop can give a shape that tells the layout differently.
            roles.layouts[name] = Layout(grid.layout.spatial_axes, bool(grid.layout.channels_first))
        images = {} if axes == SIGNAL_AXES else {name: coordinates.find_image(name, found, roles) for name in marks}
        images = {name: image for name, image in images.items() if image in chosen}
        for name in images:
            self._check_follower(name, types, axes, roles)
        sides = {name: _sides_for_scale(name, types[name], grid, roles)[-axes:] for name, grid in chosen.items()}
        movings = []
        for name, scale in _find_scales(sides).items():
            least = chosen[name].layout.sides(types[name].within(roles.smallest.get(name)))[-axes:]
            movings.append(Moving(name, types[name], chosen[name], scale, least))
        return movings, images

    def _check_follower(self, name: str, types: Types, axes: int, roles: Roles) -> None:
        if axes == VOLUME_AXES:
            raise UsageError(
                f"{name!r} has an x and a y, and cannot follow a volume along its depth. Give "
                f"{type(self).__name__} only a height and a width, or move the coordinates in a function of your own."
            )
        if roles.box_formats.get(name, coordinates.STORED_FORMAT) != coordinates.STORED_FORMAT:
            raise UsageError(f"{type(self).__name__} cannot move {name!r} in its format. Put BoxFormat after it.")
        coordinates.check_units(name, types[name], roles)

    def _asked_axes(self) -> int | None:
        """The number of axes that the arguments speak of, if they tell."""
        return None

    def _choose_sort(self, found: Mapping[str, Grid]) -> dict[str, Grid]:
        """A signal has nothing to do with an image beside it, so only one of the two sorts moves."""
        signals = {name: grid for name, grid in found.items() if grid.layout.spatial_axes == SIGNAL_AXES}
        others = {name: grid for name, grid in found.items() if name not in signals}
        if self._asked_axes() == SIGNAL_AXES:
            return signals or others
        return others or signals

    def _axis_count(self, chosen: Mapping[str, Grid]) -> int:
        axes = self._asked_axes() or min(grid.layout.spatial_axes for grid in chosen.values())
        for name, grid in chosen.items():
            own = grid.layout.spatial_axes
            if own < axes or (axes == SIGNAL_AXES and own > axes):
                raise UsageError(
                    f"{self!r} acts on {axes} spatial {'axis' if axes == 1 else 'axes'}, and {name!r} has {own}. If "
                    "that is wrong, say what it is with the Reader's kinds=, as in "
                    f"kinds={{{name!r}: {grids.KIND_NAMES[axes]!r}}}. Or choose with the transform's features=[...]."
                )
        return axes

    def _questions_on_the_rest(
        self, types: Types, found: Mapping[str, Grid], chosen: Mapping[str, Grid], roles: Roles
    ) -> list[Question]:
        """A question for each value that does not move, and may have to."""
        moves_planes = any(grid.layout.spatial_axes > SIGNAL_AXES for grid in chosen.values())
        moves_only_masks = all(grid.holds_ids for grid in chosen.values())
        questions = []
        for name, value in types.items():
            if name in found or name in roles.meanings:
                continue
            if value.rank > VOLUME_AXES and moves_only_masks and not self.features:
                raise UsageError(
                    f"{type(self).__name__} would move {', '.join(chosen)} and not {name!r}, whose shape is "
                    f"{shape_text(value.shape)}. Say what they are with the Reader's kinds=, as in "
                    f"kinds={{{name!r}: 'volume'}}."
                )
            if moves_planes and (question := coordinates.question_if_unmarked(name, value, roles)):
                questions.append(question)
        for name, left in found.items():
            if name in chosen or self._keeps_alignment or roles.is_plain_array(name):
                continue
            partners = [
                other
                for other, grid in chosen.items()
                if grid.holds_ids != left.holds_ids and grids.is_multiple(grid.sides, left.sides)
            ]
            if partners:
                text = f"{type(self).__name__} would move {partners[0]!r} and not {name!r}, so the mask would not fit."
                together = self._instead("they belong together", features=[*chosen, name])
                questions.append(
                    Question(text, [together, answer_with_kind(f"{name!r} is to stay as it is", name, "array")])
                )
        return questions


def _sides_for_scale(name: str, value: ValueType, grid: Grid, roles: Roles) -> Shape:
    """Arrays of varying size that are only guessed to be images are each resized on their own."""
    is_guessed_image = name not in roles.meanings and (value.rank, grid.layout.spatial_axes) == (3, PLANE_AXES)
    if is_guessed_image and not grid.holds_ids:
        return grid.layout.sides(value.shape)
    return grid.sides


def _find_scales(sizes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    scales = {name: (1,) * len(size) for name, size in sizes.items()}
    if not all(all(size) for size in sizes.values()):
        return scales
    least = min(sizes.values(), key=math.prod)
    for name, size in sizes.items():
        pairs = list(zip(size, least, strict=True))
        if all(side % unit == 0 for side, unit in pairs):
            scales[name] = tuple(side // unit for side, unit in pairs)
    return scales
