"""A released path of `shardwright.readers.tf.transforms`."""

from shardwright.readers.tf.transforms import (
    Cast,
    CenterCrop,
    ChannelsFirst,
    ChannelsLast,
    Normalize,
    RandomCrop,
    RandomFlip,
    Resize,
    Transform,
)

__all__ = [
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "Resize",
    "Transform",
]
