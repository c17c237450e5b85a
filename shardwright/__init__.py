"""Write, check and read sharded TFRecords. Each name loads on first use, and with it only what it needs."""

import importlib
from typing import TYPE_CHECKING, Any

from shardwright.converters import catalog as _catalog

if TYPE_CHECKING:
    from shardwright import transforms as transforms
    from shardwright.blocks.columns import Block as Block
    from shardwright.blocks.columns import Column as Column
    from shardwright.blocks.columns import Reject as Reject
    from shardwright.converters.arrays import HDF5 as HDF5
    from shardwright.converters.detection import Detection as Detection
    from shardwright.converters.files import Files as Files
    from shardwright.converters.images.folders import ImageFolder as ImageFolder
    from shardwright.converters.images.pairs import ImagePairs as ImagePairs
    from shardwright.converters.lmdb import LMDB as LMDB
    from shardwright.converters.records import Records as Records
    from shardwright.converters.source import Context as Context
    from shardwright.converters.source import LeftOut as LeftOut
    from shardwright.converters.source import Part as Part
    from shardwright.converters.source import Rows as Rows
    from shardwright.converters.source import Source as Source
    from shardwright.converters.source import Survey as Survey
    from shardwright.converters.stored import Stored as Stored
    from shardwright.converters.tables import Table as Table
    from shardwright.errors import DataError as DataError
    from shardwright.errors import Error as Error
    from shardwright.errors import StorageError as StorageError
    from shardwright.errors import UsageError as UsageError
    from shardwright.format.schema import Schema as Schema
    from shardwright.pipelines.change.delete import delete as delete
    from shardwright.pipelines.change.repair import repair as repair
    from shardwright.pipelines.convert import convert as convert
    from shardwright.pipelines.ptransforms import ReadDataset as ReadDataset
    from shardwright.pipelines.ptransforms import WriteDataset as WriteDataset
    from shardwright.pipelines.summary import Conversion as Conversion
    from shardwright.questions import AmbiguityError as AmbiguityError
    from shardwright.questions import Answer as Answer
    from shardwright.readers.dataset import Dataset as Dataset
    from shardwright.readers.dataset import open as open
    from shardwright.readers.preprocessing import Preprocessing as Preprocessing
    from shardwright.readers.reader import Reader as Reader
    from shardwright.readers.tf.strategy import MultiWorkerStrategy as MultiWorkerStrategy
    from shardwright.schema.feature import Feature as Feature
    from shardwright.validation.adopt import adopt as adopt
    from shardwright.validation.diff import diff as diff
    from shardwright.validation.report import Problem as Problem
    from shardwright.validation.report import Report as Report
    from shardwright.validation.validate import validate as validate

# The module of each public name. Every source of the catalog is public too.
_HOMES = {
    "AmbiguityError": "questions",
    "Answer": "questions",
    "Block": "blocks.columns",
    "Column": "blocks.columns",
    "Context": "converters.source",
    "Conversion": "pipelines.summary",
    "DataError": "errors",
    "Dataset": "readers.dataset",
    "Error": "errors",
    "Feature": "schema.feature",
    "LeftOut": "converters.source",
    "MultiWorkerStrategy": "readers.tf.strategy",
    "Part": "converters.source",
    "Preprocessing": "readers.preprocessing",
    "Problem": "validation.report",
    "ReadDataset": "pipelines.ptransforms",
    "Reader": "readers.reader",
    "Records": "converters.records",
    "Reject": "blocks.columns",
    "Report": "validation.report",
    "Rows": "converters.source",
    "Schema": "format.schema",
    "Source": "converters.source",
    "StorageError": "errors",
    "Survey": "converters.source",
    "UsageError": "errors",
    "WriteDataset": "pipelines.ptransforms",
    "adopt": "validation.adopt",
    "convert": "pipelines.convert",
    "delete": "pipelines.change.delete",
    "diff": "validation.diff",
    "open": "readers.dataset",
    "repair": "pipelines.change.repair",
    "validate": "validation.validate",
} | {_catalog.class_name(kind): f"converters.{path.rpartition('.')[0]}" for kind, path in _catalog.SOURCES.items()}

__all__ = sorted([*_HOMES, "transforms"])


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
