"""What all geometry shares: choose the grids that move, move them alike, and let boxes and points follow.

Every grid is brought to its spatial axes and then one of channels, moved, and put back in its own layout. A transform
acts on the last one, two or three spatial axes, so a height and a width leave a volume's depth alone. Where one grid is
a whole multiple of another in size, as in super-resolution, that multiple is its *scale*. Sizes and corners are worked
out for the smallest grid, and multiplied by each one's scale.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.questions import Question, ask_all
from shardwright.readers.tf import coordinates, grids
from shardwright.readers.tf.coordinates import Motion
from shardwright.readers.tf.grids import Grid
from shardwright.readers.tf.parsing import File
from shardwright.readers.tf.roles import PLANE_AXES, SIGNAL_AXES, VOLUME_AXES, Layout, Roles, as_kind, bounded
from shardwright.readers.tf.transforms.base import Record, Transform
from shardwright.readers.tf.transforms.channels import channels_moved
from shardwright.schema.kinds import Shape


@dataclass(frozen=True)
class Moving:
    """A grid with its channels last, `scale` times the size of the smallest along each axis that is acted on.

    Attributes:
        least: Its smallest size in the split along those axes, with None for what is not known.
        file: What it is decoded from, if nothing has changed it yet.
    """

    name: str
    values: Any
    holds_ids: bool
    scale: tuple[int, ...]
    least: Shape
    file: File | None

    @property
    def first_axis(self) -> int:
        """The first that is acted on."""
        return int(self.values.shape.rank) - 1 - len(self.scale)

    @property
    def static_sides(self) -> Shape:
        return tuple(self.values.shape)[self.first_axis : -1]

    def sides(self) -> Any:
        if None in self.static_sides:
            return tf.shape(self.values)[self.first_axis : -1]
        return tf.constant(self.static_sides)


@dataclass(frozen=True)
class Plan:
    """What a transform is about to move.

    Attributes:
        axes: The number of spatial axes that it acts on.
        followers: For each tensor of boxes or points, the grid that it follows.
    """

    grids: Mapping[str, Grid]
    axes: int
    followers: Mapping[str, str]


class Geometry(Transform):
    _keeps_alignment = False  # Whether a grid that it leaves behind still covers the same scene.

    def check_stored(self, specs: Record, roles: Roles) -> bool:
        self._plan(specs, roles)
        return True

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        plan = self._plan(record, roles)
        chosen = plan.grids
        sides = {name: _sides_for_scale(name, record[name], grid, roles)[-plan.axes :] for name, grid in chosen.items()}
        scales = _scales(sides)
        movings = [_moving(name, record[name], chosen[name], scales[name], roles) for name in chosen]
        changed, motions = dict(record), {}
        for moving, (values, motion) in zip(movings, self._moved(movings, seed), strict=True):
            name = moving.name
            changed[name] = _laid_out_like(record[name], values, chosen[name].layout)
            motions[name] = motion
            self._update_bounds(moving, roles)
        return self._followed(changed, {name: motions[image] for name, image in plan.followers.items()}, roles)

    def _plan(self, record: Record, roles: Roles) -> Plan:
        """All that is decided and asked, which needs only the dtypes and shapes of `record`."""
        marks = roles.coordinates(record)
        named = [name for name in self.features or () if name not in marks]
        found = grids.find(record, roles, to_move=True)
        chosen = grids.find(record, roles, named, to_move=True) if named else self._fitting(found)
        grids.require_some(chosen, record)
        found |= chosen
        questions = [grid.question for grid in chosen.values() if grid.question]
        if questions := questions + self._left_behind(record, found, chosen, roles):
            raise ask_all(questions)
        axes = self._axis_count(chosen)
        for name, grid in chosen.items():  # A crop can give a shape that tells the layout differently.
            roles.layouts[name] = Layout(grid.layout.spatial_axes, bool(grid.layout.channels_first))
        images = {} if axes == SIGNAL_AXES else {name: coordinates.image_of(name, found, roles) for name in marks}
        followers = {name: image for name, image in images.items() if image in chosen}
        for name in followers:
            self._check_follower(name, record, axes, roles)
        return Plan(chosen, axes, followers)

    def _check_follower(self, name: str, record: Record, axes: int, roles: Roles) -> None:
        if axes == VOLUME_AXES:
            raise UsageError(
                f"{name!r} has an x and a y, and cannot follow a volume along its depth. Give "
                f"{type(self).__name__} only a height and a width, or move the coordinates in a function of your own."
            )
        if roles.box_formats.get(name, coordinates.STORED_FORMAT) != coordinates.STORED_FORMAT:
            raise UsageError(f"{type(self).__name__} cannot move {name!r} in its format. Put BoxFormat after it.")
        coordinates.check_units(name, record[name], roles)

    def _update_bounds(self, moving: Moving, roles: Roles) -> None:
        """Tell `roles` the new bounds of a grid whose size has changed, and still varies."""

    @abstractmethod
    def _moved(self, movings: list[Moving], seed: Any) -> list[tuple[Any, Motion]]:
        """The new values of each grid, and how they moved."""

    def _asked_axes(self) -> int | None:
        """The number of axes that the arguments speak of, if they tell."""
        return None

    def _fitting(self, found: Mapping[str, Grid]) -> dict[str, Grid]:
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

    def _left_behind(
        self, record: Record, found: Mapping[str, Grid], chosen: Mapping[str, Grid], roles: Roles
    ) -> list[Question]:
        """A question for each tensor that does not move, and may have to."""
        moves_planes = any(grid.layout.spatial_axes > SIGNAL_AXES for grid in chosen.values())
        moves_only_masks = all(grid.holds_ids for grid in chosen.values())
        questions = []
        for name, tensor in record.items():
            if name in found or name in roles.meanings:
                continue
            if (tensor.shape.rank or 0) > VOLUME_AXES and moves_only_masks and not self.features:
                raise UsageError(
                    f"{type(self).__name__} would move {', '.join(chosen)} and not {name!r}, whose shape is "
                    f"{tensor.shape}. Say what they are with the Reader's kinds=, as in kinds={{{name!r}: 'volume'}}."
                )
            if moves_planes and (question := coordinates.unmarked_question(name, tensor, roles)):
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
                questions.append(Question(text, [together, as_kind(f"{name!r} is to stay as it is", name, "array")]))
        return questions

    def _followed(self, record: Record, motions: Mapping[str, Motion], roles: Roles) -> Record:
        """The record, with each of some boxes and points moved as its image did."""
        changed, left = dict(record), {}
        for name, motion in motions.items():
            values = coordinates.as_floats(name, record, roles)
            if roles.meanings[name].traits.coordinates == "box":
                changed[name], left[name] = coordinates.moved_boxes(values, motion)
            else:
                changed[name] = coordinates.moved_points(values, motion)
        done: set[str] = set()
        for name in left if self._drops_boxes else ():
            mates = None if name in done else coordinates.row_mates(name, changed, roles)
            if mates is not None:
                changed |= coordinates.with_rows(changed, name, mates, left[name], roles)
                done.update(mates)
        return changed


def _moving(name: str, tensor: Any, grid: Grid, scale: tuple[int, ...], roles: Roles) -> Moving:
    least = grid.layout.sides(bounded(tensor, roles.smallest.get(name)))[-len(scale) :]
    file = roles.files.get(name)
    moving = Moving(name, tensor, grid.holds_ids, scale, least, None)
    if tensor.shape.rank == grid.layout.spatial_axes:
        return replace(moving, values=tensor[..., tf.newaxis])
    if grid.layout.channels_first:
        return replace(moving, values=channels_moved(tensor, to_front=False))
    if file is not None and file.pixels is tensor:
        return replace(moving, file=file)
    return moving


def _laid_out_like(original: Any, values: Any, layout: Layout) -> Any:
    if original.shape.rank == layout.spatial_axes:
        return values[..., 0]
    if layout.channels_first:
        return channels_moved(values, to_front=True)
    return values


def _sides_for_scale(name: str, tensor: Any, grid: Grid, roles: Roles) -> Shape:
    """Arrays of varying size that are only guessed to be images are each resized on their own."""
    is_guessed_image = name not in roles.meanings and (tensor.shape.rank, grid.layout.spatial_axes) == (3, PLANE_AXES)
    if is_guessed_image and not grid.holds_ids:
        return grid.layout.sides(tuple(tensor.shape))
    return grid.sides


def _scales(sizes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    scales = {name: (1,) * len(size) for name, size in sizes.items()}
    if not all(all(size) for size in sizes.values()):
        return scales
    least = min(sizes.values(), key=math.prod)
    for name, size in sizes.items():
        pairs = list(zip(size, least, strict=True))
        if all(side % unit == 0 for side, unit in pairs):
            scales[name] = tuple(side // unit for side, unit in pairs)
    return scales
