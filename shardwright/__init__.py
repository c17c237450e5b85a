"""Write, check and read sharded TFRecords. Each name loads on first use, and with it only what it needs."""

import importlib
from typing import TYPE_CHECKING, Any

from shardwright.errors import DataError, Error, StorageError, UsageError
from shardwright.questions import AmbiguityError, Answer

if TYPE_CHECKING:
    from shardwright import transforms
    from shardwright.blocks.columns import Block, Column, Reject
    from shardwright.converters.arrays import HDF5
    from shardwright.converters.detection import Detection
    from shardwright.converters.files import Files
    from shardwright.converters.images.folders import ImageFolder
    from shardwright.converters.images.pairs import ImagePairs
    from shardwright.converters.lmdb import LMDB
    from shardwright.converters.records import Records
    from shardwright.converters.source import Context, LeftOut, Part, Rows, Source, Survey
    from shardwright.converters.stored import Stored
    from shardwright.converters.tables import Table
    from shardwright.pipelines.change.delete import delete
    from shardwright.pipelines.change.repair import repair
    from shardwright.pipelines.convert import convert
    from shardwright.pipelines.ptransforms import ReadDataset, WriteDataset
    from shardwright.pipelines.summary import Conversion
    from shardwright.readers.dataset import Dataset, open
    from shardwright.readers.reader import Reader
    from shardwright.readers.tf.strategy import MultiWorkerStrategy
    from shardwright.schema.feature import Feature
    from shardwright.schema.schema import Schema
    from shardwright.validation.adopt import adopt
    from shardwright.validation.diff import diff
    from shardwright.validation.report import Problem, Report
    from shardwright.validation.validate import validate

_HOMES = {
    "HDF5": "converters.arrays",
    "LMDB": "converters.lmdb",
    "Block": "blocks.columns",
    "Column": "blocks.columns",
    "Context": "converters.source",
    "Conversion": "pipelines.summary",
    "Dataset": "readers.dataset",
    "Feature": "schema.feature",
    "Detection": "converters.detection",
    "Files": "converters.files",
    "ImageFolder": "converters.images.folders",
    "ImagePairs": "converters.images.pairs",
    "LeftOut": "converters.source",
    "MultiWorkerStrategy": "readers.tf.strategy",
    "Part": "converters.source",
    "Problem": "validation.report",
    "ReadDataset": "pipelines.ptransforms",
    "Reader": "readers.reader",
    "Records": "converters.records",
    "Reject": "blocks.columns",
    "Report": "validation.report",
    "Rows": "converters.source",
    "Schema": "schema.schema",
    "Source": "converters.source",
    "Survey": "converters.source",
    "Table": "converters.tables",
    "WriteDataset": "pipelines.ptransforms",
    "Stored": "converters.stored",
    "adopt": "validation.adopt",
    "convert": "pipelines.convert",
    "diff": "validation.diff",
    "repair": "pipelines.change.repair",
    "delete": "pipelines.change.delete",
    "open": "readers.dataset",
    "validate": "validation.validate",
}

__all__ = [
    "HDF5",
    "LMDB",
    "AmbiguityError",
    "Answer",
    "Block",
    "Column",
    "Context",
    "Conversion",
    "DataError",
    "Dataset",
    "Detection",
    "Error",
    "Feature",
    "Files",
    "ImageFolder",
    "ImagePairs",
    "LeftOut",
    "MultiWorkerStrategy",
    "Part",
    "Problem",
    "ReadDataset",
    "Reader",
    "Records",
    "Reject",
    "Report",
    "Rows",
    "Schema",
    "Source",
    "StorageError",
    "Stored",
    "Survey",
    "Table",
    "UsageError",
    "WriteDataset",
    "adopt",
    "convert",
    "delete",
    "diff",
    "open",
    "repair",
    "transforms",
    "validate",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return importlib.import_module("shardwright.transforms")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("shardwright")
    if name not in _HOMES:
        raise AttributeError(f"module 'shardwright' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardwright.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
