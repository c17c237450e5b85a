"""Transforms for `Reader(transforms=[...])`."""

from typing import TYPE_CHECKING

from shardwright.readers.transforms import *  # noqa: F403
from shardwright.readers.transforms import BUILT_INS

if not TYPE_CHECKING:  # A type checker can only read a list that is spelt out.
    __all__ = sorted(BUILT_INS)
