"""Transforms that move a grid's channel axis."""

from functools import partial
from typing import Any

import tensorflow as tf

from shardwright.readers.tf import grids
from shardwright.readers.tf.ops import drop_transpose_notice
from shardwright.readers.tf.roles import Layout, Roles
from shardwright.readers.tf.transforms.base import Record, Transform
from shardwright.schema.kinds import Shape


def rolled(shape: Shape, *, to_front: bool) -> Shape:
    """A shape with its last axis first, or its first axis last."""
    if to_front:
        return (shape[-1], *shape[:-1])
    return (*shape[1:], shape[0])


def channels_moved(values: Any, *, to_front: bool) -> Any:
    if values.dtype not in (tf.float32, tf.float64):
        drop_transpose_notice()
    return tf.transpose(values, rolled(tuple(range(values.shape.rank)), to_front=to_front))


class _Channels(Transform):
    _first: bool

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        found = grids.find(record, roles, self.features)
        grids.require_some(found, record)
        for name, grid in found.items():
            values = record[name]
            if values.shape.rank == grid.layout.spatial_axes:
                if not grid.holds_ids:  # A sparse loss takes ids with no channel.
                    changed[name] = tf.expand_dims(values, 0 if self._first else -1)
                    roles.reshape(name, lambda shape: (1, *shape) if self._first else (*shape, 1))
            elif grid.layout.channels_first != self._first:
                changed[name] = channels_moved(values, to_front=self._first)
                roles.reshape(name, partial(rolled, to_front=self._first))
            roles.layouts[name] = Layout(grid.layout.spatial_axes, self._first)
        return changed


class ChannelsLast(_Channels):
    """To height x width x channels. An image that plainly is so already stays; one with no channel gains one."""

    _first = False


class ChannelsFirst(_Channels):
    """To channels x height x width. An image that plainly is so already stays; one with no channel gains one."""

    _first = True
