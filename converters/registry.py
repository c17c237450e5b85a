"""The sources that a manifest can name, built again from what it records."""

from collections.abc import Mapping
from typing import Any

from shardwright.converters.folders import ImageFolder
from shardwright.converters.hdf5 import HDF5
from shardwright.converters.lmdb import LMDB
from shardwright.converters.pairs import ImagePairs
from shardwright.converters.source import Source
from shardwright.converters.stored import IN_PLACE, Stored
from shardwright.converters.tables import Table

_CLASSES = (HDF5, ImagePairs, ImageFolder, Table, LMDB, Stored)
_SOURCES: dict[str, type[Source]] = {source.kind: source for source in _CLASSES}


def is_on_record(described: Mapping[str, Any]) -> bool:
    return described.get("kind") in _SOURCES and not described.get(IN_PLACE)


def rebuilt(described: Mapping[str, Any]) -> Source:
    """The source whose `describe()` gave this."""
    arguments = {key: value for key, value in described.items() if key not in ("kind", IN_PLACE)}
    return _SOURCES[described["kind"]](**arguments)
