"""`shardwright.WriteDataset`: the same dataset from a PCollection in the user's own pipeline."""

import itertools
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import BLOCK_BYTES, offsets_of
from shardwright.blocks.conform import Rules
from shardwright.blocks.measuring import measure
from shardwright.blocks.packing import Packer, batched
from shardwright.errors import DataError
from shardwright.execution import results as plain
from shardwright.execution.beam import GlobalWindows, beam
from shardwright.format import statistics
from shardwright.format.manifest import WORK, Manifest
from shardwright.format.schema import Schema, as_schema
from shardwright.format.wire.framing import Frames
from shardwright.format.wire.storing import framed
from shardwright.pipelines.commit import Staged, commit, kept_part
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import edges, shard_counts
from shardwright.pipelines.schemas import declared_features
from shardwright.pipelines.workspace import workspace
from shardwright.pipelines.write import open_shard, shard_summary
from shardwright.storage.paths import Path, parse_size

# Only a stream's first records can be sampled for statistics before its length is known.
_ASSUMED_RECORDS = 100_000
_PATIENCE = 600  # Seconds. The splits of one pipeline may come to their commits together.


@dataclass(frozen=True)
class _Stream:
    """The plain functions behind the transform. Records go to spill files; only names pass through Beam."""

    root: str
    name: str
    schema: Schema
    options: Options

    def _url(self, name: str = "") -> str:
        return storage.join(self.root, f"{WORK}/{self.name}/{name}".rstrip("/"))

    def spill(self, records: list[Any]) -> Iterator[tuple[int, Any]]:
        for batch in batched(records):
            name = uuid.uuid4()
            start = name.int % (1 << 40)
            block, frames = framed(Packer(self.schema, closed=True).pack(batch, start), Rules(self.schema))
            for reject in block.rejects:
                record = batch[reject.position - start]
                shown = (
                    ", ".join(f"{k}={value_text(v)}" for k, v in list(record.items())[:4])
                    if isinstance(record, dict)
                    else "?"
                )
                raise DataError(f"The record ({shown}): {reject.reason}.")
            storage.write(self._url(name.hex), plain.dumps((frames.data, frames.offsets)), sync=False)
            yield 0, (name.hex, len(frames), len(frames.data), measure(self.schema, block, _ASSUMED_RECORDS))

    def plan(self, group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, list[tuple[str, int, int]], Any]]:
        """For each shard, the ranges of spills that fill it. The first also carries the statistics."""
        spills = sorted(filter(None, group[1]), key=lambda spill: spill[0])
        if not spills:
            raise DataError("The PCollection has no records.")
        starts = offsets_of(np.array([spill[1] for spill in spills])).tolist()
        (shards,) = shard_counts([starts[-1]], sum(spill[2] for spill in spills) / starts[-1], self.options)
        bounds = edges(starts[-1], shards)
        for shard, (low, high) in enumerate(itertools.pairwise(bounds)):
            first, last = np.searchsorted(starts, [low, high - 1], side="right") - 1
            ranges = [(spills[i][0], max(0, low - starts[i]), high - starts[i]) for i in range(first, last + 1)]
            yield shard, ranges, statistics.merge(spill[3] for spill in spills) if shard == 0 else None

    def assemble(self, task: tuple[int, list[tuple[str, int, int]], Any]) -> tuple[int, Any]:
        shard, ranges, found = task
        with ExitStack() as stack:
            writer = open_shard(stack, self._url(), 0, shard, self.options.compression)
            for name, start, stop in ranges:
                data, offsets = plain.loads(storage.read(self._url(name)))
                writer.add(Frames(data, offsets[start : stop + 1]))
        return 0, (shard_summary({(0, shard): writer})["shards"][0], found)

    def commit(self, group: tuple[int, Iterable[Any]]) -> str:
        written = sorted(group[1], key=lambda item: item[0])
        (split,) = self.options.split_names
        source = {"kind": "beam", "id": self.name}
        with storage.explained(), workspace(self.root, patience=_PATIENCE) as space:
            old = Manifest.find(self.root)
            if old and any(write.source == source for write in old.writes):  # The runner tried this step again.
                space.finish(self.name)
            else:
                _schema_for(self.root, self.schema, self.options)
                shards: list[Any] = [(split, *entry[2:]) for entry, _ in written]
                commit(space, Staged(self.name, self.schema, source, shards, {split: written[0][1]}), old, self.options)
        return self.root


def _schema_for(root: str, schema: Schema, options: Options) -> Schema:
    kept = kept_part(root, Manifest.find(root), options)
    return Schema(declared_features(schema, kept.schema if kept else None))


def _weight(value: Any) -> int:
    if isinstance(value, Mapping):
        return 1 + sum(map(_weight, value.values()))
    return int(getattr(value, "nbytes", 0)) + 64 if hasattr(value, "nbytes") else sys.getsizeof(value)


class WriteDataset(beam.PTransform[Any, Any]):
    """Write a bounded PCollection of dicts as a dataset. The output holds its path, once it is committed.

    The order of the records is not defined. A record that does not fit `schema` fails the pipeline.
    The keywords are those of `shardwright.convert`.
    """

    def __init__(
        self,
        output: Path,
        schema: Schema | Path,
        *,
        split: str | None = None,
        shards: int | None = None,
        shard_size: int | str | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        append: bool = False,
    ) -> None:
        super().__init__()
        self._options = Options(
            split=split,
            shards=shards,
            shard_size=None if shard_size is None else parse_size(shard_size, "shard_size"),
            compression=(compression or "none").lower(),
            overwrite=overwrite,
            append=append,
        )
        self._root = storage.locate(output)
        self._schema = _schema_for(self._root, as_schema(schema), self._options)

    def default_label(self) -> str:
        return f"WriteDataset({self._root.rpartition('/')[2]}, {self._options.split_names[0]})"

    def expand(self, records: Any) -> Any:
        stream = _Stream(self._root, f"stream-{uuid.uuid4().hex}", self._schema, self._options)
        spills = (
            records
            | "OneWindow" >> beam.WindowInto(GlobalWindows())
            | "Batch" >> beam.BatchElements(BLOCK_BYTES, BLOCK_BYTES, element_size_fn=_weight)
            | "Spill" >> beam.FlatMap(stream.spill)
        )
        # Without this element, an empty input would end as a success that wrote nothing.
        anchor = records.pipeline | "Anchor" >> beam.Create([(0, None)])
        return (
            (spills, anchor)
            | "Join" >> beam.Flatten().with_output_types(tuple[int, Any])
            | "CollectSpills" >> beam.GroupByKey()
            | "Plan" >> beam.FlatMap(stream.plan)
            | "Spread" >> beam.Reshuffle()
            | "Assemble" >> beam.Map(stream.assemble)
            | "CollectShards" >> beam.GroupByKey()
            | "Commit" >> beam.Map(stream.commit)
        )
