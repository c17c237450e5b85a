"""The sources that a manifest can name, built again from what it records."""

from collections.abc import Mapping
from typing import Any

from shardwright.converters.folders import ImageFolder
from shardwright.converters.hdf5 import HDF5
from shardwright.converters.lmdb import LMDB
from shardwright.converters.pairs import ImagePairs
from shardwright.converters.source import Source
from shardwright.converters.tables import Table

_SOURCES: dict[str, type[Source]] = {source.kind: source for source in (HDF5, ImagePairs, ImageFolder, Table, LMDB)}


def is_on_record(described: Mapping[str, Any]) -> bool:
    return described.get("kind") in _SOURCES


def rebuilt(described: Mapping[str, Any]) -> Source:
    """The source whose `describe()` gave this."""
    arguments = {key: value for key, value in described.items() if key != "kind"}
    return _SOURCES[described["kind"]](**arguments)
