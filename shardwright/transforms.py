"""Transforms for `Reader(transforms=[...])`."""

from shardwright.readers.tf.transforms import (
    Cast,
    CenterCrop,
    ChannelsFirst,
    ChannelsLast,
    Normalize,
    RandomCrop,
    RandomFlip,
    Resize,
)

__all__ = ["Cast", "CenterCrop", "ChannelsFirst", "ChannelsLast", "Normalize", "RandomCrop", "RandomFlip", "Resize"]
