"""Transforms for `Reader(transforms=[...])`. Each is a `fn(record, seed) -> record` that runs in the graph."""

from shardwright.readers.tf.transforms.base import Transform
from shardwright.readers.tf.transforms.boxes import BoxFormat
from shardwright.readers.tf.transforms.channels import ChannelsFirst, ChannelsLast
from shardwright.readers.tf.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from shardwright.readers.tf.transforms.lists import OneHot, Truncate
from shardwright.readers.tf.transforms.values import Cast, Normalize, Standardize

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
    "Transform",
    "Truncate",
]
