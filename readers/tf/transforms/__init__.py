"""Transforms for `Reader(transforms=[...])`. Each is a `fn(record, seed) -> record` that runs in the graph."""

from shardwright.readers.tf.transforms.base import Transform
from shardwright.readers.tf.transforms.channels import ChannelsFirst, ChannelsLast
from shardwright.readers.tf.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, Resize
from shardwright.readers.tf.transforms.values import Cast, Normalize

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
