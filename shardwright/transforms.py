"""Transforms for `Reader(transforms=[...])`."""

from shardwright.readers.transforms import (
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
