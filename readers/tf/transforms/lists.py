"""Transforms of sequences and of class ids."""

from functools import partial
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.readers.preparation import variable_axes
from shardwright.readers.tf import grids
from shardwright.readers.tf.roles import SIGNAL_AXES, Layout, Roles
from shardwright.readers.tf.transforms.base import Names, Record, Transform
from shardwright.schema.feature import PRESENT
from shardwright.schema.kinds import Shape
from shardwright.schema.resemblance import looks_like_label


def _count(what: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise UsageError(f"{what} must be a whole number from 1 up, not {value!r}.")
    return int(value)


class Truncate(Transform):
    """Keep at most the first `n` elements of each sequence of varying length, or of `features`."""

    def __init__(self, n: int, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.n = _count("Truncate's length", n)

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        for name, axis in self._axes(record, roles).items():
            changed[name] = record[name][(*[slice(None)] * axis, slice(self.n))]
            roles.reshape(name, partial(self._cut, axis=axis))
        return changed

    def _cut(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], min(shape[axis] or 0, self.n), *shape[axis + 1 :])

    def _axes(self, record: Record, roles: Roles) -> dict[str, int]:
        """The axis to cut of each tensor. What has a row for each box is cut together."""
        names = self._named(record)
        if not names:
            pictures = [name for name, layout in roles.layouts.items() if layout.spatial_axes > SIGNAL_AXES]
            varying = [name for name, tensor in record.items() if tensor.shape.rank and None in tuple(tensor.shape)]
            names = [name for name in varying if name not in pictures and record[name].shape[1:].is_fully_defined()]
            names += [name for name in varying if name in roles.layouts and name not in pictures]
        if not names:
            raise UsageError(f"No feature is a sequence of varying length, among {', '.join(record)}. Pass features=.")
        axes = {}
        for name in names:
            if not record[name].shape.rank:
                raise UsageError(f"Feature {name!r} is a single value, which cannot be truncated.")
            layout = roles.layouts.get(name)
            if layout and layout.spatial_axes == SIGNAL_AXES and layout.channels_first:
                axes[name] = record[name].shape.rank - 1
            else:
                axes[name] = next(iter(variable_axes(tuple(record[name].shape))), 0)
        for boxes, mates in roles.row_groups.items():
            if axes.keys() & {boxes, *mates}:
                axes |= {name: 0 for name in (boxes, *mates) if name in record}
        return axes


class OneHot(Transform):
    """Turn the ids of labels, or of `features`, into float32 rows with a 1 for the class. A negative id gives zeros.

    `num_classes` is by default the number of a feature's class names. A mask's one channel becomes one for each class.
    """

    def __init__(self, num_classes: int | None = None, *, features: Names = None) -> None:
        super().__init__(features=features)
        self.num_classes = None if num_classes is None else _count("num_classes", num_classes)

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        labels = [name for name, feature in roles.schema.items() if name in record and looks_like_label(name, feature)]
        names = self._named(record) or labels
        if not names:
            raise UsageError(f"No feature is a label, among {', '.join(record)}. Name some with features=[...].")
        found = grids.find(record, roles)
        changed = dict(record)
        for name in names:
            ids, count = record[name], self._class_count(name, roles)
            if not (ids.dtype.is_integer or ids.dtype.is_bool):
                raise UsageError(f"OneHot needs class ids, and {name!r} is {ids.dtype.name}.")
            axis = found[name].layout.channel_axis(ids.shape.rank) if name in found else None
            if axis is not None and ids.shape[axis] == 1:
                ids = tf.squeeze(ids, axis)
                roles.reshape(name, partial(_without, axis=axis))
            else:
                axis = ids.shape.rank
            changed[name] = _one_hot(name, ids, count, axis, record.get(name + PRESENT))
            roles.reshape(name, partial(_with, axis=axis, size=count))
            if name in found:
                roles.masks.add(name)
                roles.layouts[name] = Layout(found[name].layout.spatial_axes, axis == 0)
        return changed

    def _class_count(self, name: str, roles: Roles) -> int:
        classes = roles.schema[name].classes if name in roles.schema else None
        count = self.num_classes or len(classes or ())
        if not count:
            raise UsageError(f"Feature {name!r} has no class names to count. Pass OneHot(num_classes=N).")
        return count


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis:])


def _one_hot(name: str, ids: Any, count: int, axis: int, is_present: Any) -> Any:
    ids = tf.cast(ids, tf.int64)
    if is_present is not None:  # A gap is parsed as 0, which is a class.
        ids = tf.where(is_present, ids, -1)
    greatest = tf.saturate_cast(tf.reduce_max(ids), tf.int32)
    check = tf.debugging.Assert(greatest < count, [f"OneHot has {count} classes, and {name} holds the id", greatest])
    with tf.control_dependencies([check]):
        return tf.one_hot(ids, count, axis=axis)
