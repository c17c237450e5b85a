"""Transforms that move a picture's channel axis."""

from typing import Any

import tensorflow as tf

from shardwright.readers.tf.roles import PLANE_RANK, Roles
from shardwright.readers.tf.transforms.base import Record, Transform


def channels_to_front(pixels: Any) -> Any:
    return tf.transpose(pixels, [2, 0, 1])


def channels_to_back(pixels: Any) -> Any:
    return tf.transpose(pixels, [1, 2, 0])


class _Channels(Transform):
    _first: bool

    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        changed = dict(record)
        for name, traits in roles.picture_traits(record, self.features).items():
            pixels = record[name]
            if pixels.shape.rank == PLANE_RANK:
                if not traits.holds_ids:  # A sparse loss takes ids with no channel.
                    changed[name] = tf.expand_dims(pixels, 0 if self._first else -1)
            elif roles.layout(name, pixels) != self._first:
                changed[name] = channels_to_front(pixels) if self._first else channels_to_back(pixels)
            roles.channels_first[name] = self._first
        return changed


class ChannelsLast(_Channels):
    """To height x width x channels. An image that plainly is so already stays; one of two axes gains a channel."""

    _first = False


class ChannelsFirst(_Channels):
    """To channels x height x width. An image that plainly is so already stays; one of two axes gains a channel."""

    _first = True
