"""Transforms for `Reader(transforms=[...])`."""

from shardwright.readers.tf.transforms import (
    BoxFormat,
    Cast,
    CenterCrop,
    ChannelsFirst,
    ChannelsLast,
    Normalize,
    OneHot,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    Standardize,
    Truncate,
)

__all__ = [
    "BoxFormat",
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "Normalize",
    "OneHot",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Standardize",
    "Truncate",
]
