"""`shardwright.ReadDataset`: a split as a PCollection of dicts, in the user's own pipeline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from shardwright import storage
from shardwright.blocks import json_values
from shardwright.errors import DataError
from shardwright.execution.beam import Metrics, beam
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_frames
from shardwright.format.wire.decoder import decode_record
from shardwright.pipelines.plan import edges
from shardwright.storage.paths import Path

_TASK_BYTES = 32_000_000


@dataclass(frozen=True)
class _ReadTask:
    shard: Shard
    start: int
    stop: int


def _tasks(shards: Sequence[Shard]) -> Iterator[_ReadTask]:
    for shard in shards:
        # A compressed shard cannot seek, so one task reads all of it.
        count = math.ceil(shard.bytes / _TASK_BYTES) if shard.compression == "none" else 1
        for start, stop in pairwise(edges(shard.records, max(1, count))):
            yield _ReadTask(shard, start, stop)


def _read(task: _ReadTask, root: str, schema: Schema) -> Iterator[dict[str, Any]]:
    counter = Metrics.counter("shardwright", "records_read")
    nested = [name for name, feature in schema.items() if feature.traits.holds_json]
    for frames in read_frames(root, task.shard, task.start, task.stop):
        for row in range(len(frames)):
            try:
                record = decode_record(schema, frames.payload(row))
                json_values.parse_in_place(record, nested)
            except DataError as error:
                shown = storage.shown(storage.join(root, task.shard.path))
                raise DataError(f"{shown}, record {frames.first + row}: {error}") from error
            yield record
        counter.inc(len(frames))


class ReadDataset(beam.PTransform[Any, Any]):
    """Each record of a split once, as `shardwright.open` gives it, in no defined order.

    Args:
        path: The dataset.
        split: It may be left out where there is only one.
        features: The features to read; by default all.
    """

    def __init__(self, path: Path, split: str | None = None, *, features: Sequence[str] | None = None) -> None:
        super().__init__()
        self._root = storage.locate(path)
        manifest = Manifest.load(self._root)
        self._split = manifest.split_named(split)
        self._shards = manifest.shards_of(self._split)
        names = [features] if isinstance(features, str) else features or manifest.schema
        self._schema = Schema({name: manifest.schema.require(name) for name in names})

    def default_label(self) -> str:
        return f"ReadDataset({self._root.rpartition('/')[2]}, {self._split})"

    def expand(self, pipeline: Any) -> Any:
        return (
            pipeline
            | "Tasks" >> beam.Create(list(_tasks(self._shards)), reshuffle=False)
            | "Spread" >> beam.Reshuffle()
            | "Read" >> beam.FlatMap(_read, self._root, self._schema).with_output_types(Any)
        )
