"""Transforms that change a value's axes, and move nothing in space: channels, lengths and one-hot rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from shardwright.errors import UsageError
from shardwright.readers.transforms import grids
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Names, Operation, Record, Transform
from shardwright.readers.transforms.roles import SIGNAL_AXES, Layout, Roles, Types, ValueType
from shardwright.schema.feature import PRESENT
from shardwright.schema.kinds import Shape
from shardwright.schema.resemblance import looks_like_label


def roll_axes(shape: Shape, *, to_front: bool) -> Shape:
    """A shape with its last axis first, or its first axis last."""
    return (shape[-1], *shape[:-1]) if to_front else (*shape[1:], shape[0])


def _reshape(name: str, types: Types, roles: Roles, change: Callable[[Shape], Shape]) -> ValueType:
    """A value's type after a change to its shape, which its bounds follow."""
    roles.reshape(name, change)
    return replace(types[name], shape=change(types[name].shape))


def require_count(what: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise UsageError(f"{what} must be a whole number from 1 up, not {value!r}.")
    return int(value)


class _Channels(Transform):
    _first: bool

    def plan(self, types: Types, roles: Roles) -> Operation:
        found = grids.find(types, roles, self.features)
        grids.require_some(found, types)
        roll, gaining, turning = partial(roll_axes, to_front=self._first), {}, {}
        for name, grid in found.items():
            if types[name].rank == grid.layout.spatial_axes:
                if not grid.holds_ids:  # A sparse loss takes ids with no channel.
                    gaining[name] = _reshape(
                        name, types, roles, lambda shape: (1, *shape) if self._first else (*shape, 1)
                    )
            elif grid.layout.channels_first != self._first:
                turning[name] = _reshape(name, types, roles, roll)
            roles.layouts[name] = Layout(grid.layout.spatial_axes, self._first)

        def change(record: Record, xp: Backend, draws: Draws) -> Record:
            gained = {name: record[name][None] if self._first else record[name][..., None] for name in gaining}
            return gained | {
                name: xp.transpose(record[name], roll(tuple(range(turning[name].rank)))) for name in turning
            }

        return Operation(gaining | turning, change)


class ChannelsLast(_Channels):
    """To height x width x channels. An image that plainly is so already stays; one with no channel gains one.

    >>> sw.transforms.ChannelsLast()({"image": np.zeros((3, 8, 12))}, seed=(0, 0))["image"].shape
    (8, 12, 3)
    """

    _first = False


class ChannelsFirst(_Channels):
    """To channels x height x width. An image that plainly is so already stays; one with no channel gains one.

    >>> sw.transforms.ChannelsFirst()({"image": np.zeros((8, 12, 3))}, seed=(0, 0))["image"].shape
    (3, 8, 12)
    """

    _first = True


class Truncate(Transform):
    """Keep at most the first `n` elements of each sequence of varying length, or of `features`.

    >>> sw.transforms.Truncate(2, features="tokens")({"tokens": [7, 8, 9]}, seed=(0, 0))["tokens"].tolist()
    [7, 8]
    """

    def __init__(self, n: int, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.n = require_count("Truncate's length", n)

    def plan(self, types: Types, roles: Roles) -> Operation:
        changed, cuts = {}, {}
        for name, axis in self._choose_axes(types, roles).items():
            changed[name] = _reshape(name, types, roles, partial(self._cut, axis=axis))
            cuts[name] = (*[slice(None)] * axis, slice(self.n))
        return Operation(changed, lambda record, xp, draws: {name: record[name][cut] for name, cut in cuts.items()})

    def _cut(self, shape: Shape, axis: int) -> Shape:
        size = shape[axis]
        return (*shape[:axis], size and min(size, self.n), *shape[axis + 1 :])

    def _choose_axes(self, types: Types, roles: Roles) -> dict[str, int]:
        """The axis to cut of each value. What has a row for each box is cut together."""
        names = self._require_features(types)
        if not names:
            pictures = [name for name, layout in roles.layouts.items() if layout.spatial_axes > SIGNAL_AXES]
            varying = [name for name, value in types.items() if value.variable_axes]
            names = [name for name in varying if name not in pictures and types[name].variable_axes == (0,)]
            names += [name for name in varying if name in roles.layouts and name not in pictures]
        if not names:
            raise UsageError(f"No feature is a sequence of varying length, among {', '.join(types)}. Pass features=.")
        axes = {}
        for name in names:
            if not types[name].rank:
                raise UsageError(f"Feature {name!r} is a single value, which cannot be truncated.")
            layout = roles.layouts.get(name)
            if layout and layout.spatial_axes == SIGNAL_AXES and layout.channels_first:
                axes[name] = types[name].rank - 1
            else:
                axes[name] = next(iter(types[name].variable_axes), 0)
        for boxes, mates in roles.row_groups.items():
            if axes.keys() & {boxes, *mates}:
                axes |= {name: 0 for name in (boxes, *mates) if name in types}
        return axes


class OneHot(Transform):
    """Turn the ids of labels, or of `features`, into float32 rows with a 1 for the class. A negative id gives zeros.

    `num_classes` is by default the number of a feature's class names. A mask's one channel becomes one for each class.

    >>> sw.transforms.OneHot(3, features="label")({"label": 1}, seed=(0, 0))["label"].tolist()
    [0.0, 1.0, 0.0]
    """

    def __init__(self, num_classes: int | None = None, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.num_classes = None if num_classes is None else require_count("num_classes", num_classes)

    def plan(self, types: Types, roles: Roles) -> Operation:
        labels = [name for name, feature in roles.schema.items() if name in types and looks_like_label(name, feature)]
        names = self._require_features(types) or labels
        if not names:
            raise UsageError(f"No feature is a label, among {', '.join(types)}. Name some with features=[...].")
        found = grids.find(types, roles)
        changed, encoders = {}, {}
        for name in names:
            ids, count = types[name], self._class_count(name, roles)
            if not (ids.is_integer or ids.dtype == "bool"):
                raise UsageError(f"OneHot needs class ids, and {name!r} is {ids.dtype}.")
            axis = found[name].layout.channel_axis(ids.rank) if name in found else None
            if axis is None or ids.shape[axis] != 1:
                axis = ids.rank
            changed[name] = replace(
                _reshape(name, types, roles, partial(_with_size, axis=axis, size=count)), dtype="float32"
            )
            encoders[name] = partial(_encode, name, count=count, axis=axis)
            if name in found:
                roles.masks.add(name)
                roles.layouts[name] = Layout(found[name].layout.spatial_axes, axis == 0)
        return Operation(
            changed, lambda record, xp, draws: {name: encode(record, xp) for name, encode in encoders.items()}
        )

    def _class_count(self, name: str, roles: Roles) -> int:
        classes = roles.schema[name].classes if name in roles.schema else None
        count = self.num_classes or len(classes or ())
        if not count:
            raise UsageError(f"Feature {name!r} has no class names to count. Pass OneHot(num_classes=N).")
        return count


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _encode(name: str, record: Record, xp: Backend, *, count: int, axis: int) -> Any:
    """The rows take the place of a channel at `axis`, or come after all axes."""
    ids = xp.cast(record[name], "int64")
    if axis < len(ids.shape):
        ids = ids[(*[slice(None)] * axis, 0)]
    if name + PRESENT in record:  # A gap is parsed as 0, which is a class.
        ids = xp.where(record[name + PRESENT], ids, -1)
    message = f"OneHot has {count} classes, and {name} holds the id"
    greatest = xp.greatest(ids)
    return xp.one_hot(xp.require(ids, greatest < count, message, greatest), count, axis)
