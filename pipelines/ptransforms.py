"""`ReadDataset` and `WriteDataset`: datasets in the user's own Beam pipeline.

Writing takes the steps of `convert` on dicts, as transforms: every worker spools the records that it gets, one plans
from what was spooled, all write shards, and one commits. From the spool on, only names and results pass through Beam.
The lock is held for the commit alone, so several writes of one pipeline may go to one dataset.
"""

import math
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks import json_values
from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column
from shardwright.blocks.conform import Rules
from shardwright.codec.decoder import decode_record
from shardwright.codec.encoder import frame_block
from shardwright.converters import spool
from shardwright.converters.decisions import Decisions
from shardwright.converters.records import DictSpooler
from shardwright.converters.source import Context, Rows, Source, Survey, digest
from shardwright.errors import DataError
from shardwright.format.manifest import WORK, Manifest, Shard
from shardwright.format.schema import Schema, as_schema
from shardwright.format.shard_reading import read_frames
from shardwright.format.versions import load_version
from shardwright.pipelines.commit import commit, merge_task_results
from shardwright.pipelines.declared import Declared
from shardwright.pipelines.destination import Destination, inherit_split_rules
from shardwright.pipelines.execution.beam import GlobalWindows, Metrics, beam
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Planner, Site, make_context
from shardwright.pipelines.sharding import SourceTask, shard_edges
from shardwright.pipelines.splits.seeded import assign_by_hash
from shardwright.pipelines.workspace import workspace
from shardwright.pipelines.write import WriteResult, WriteSettings, write_shards
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import shape_text
from shardwright.storage.paths import Path
from shardwright.storage.remote import in_parallel

_TASK_BYTES = 32_000_000
_PATIENCE_SECONDS = 600  # The splits of one pipeline may come to their commits together.
_VALUES_SHOWN = 4
_ARRAY_OVERHEAD = 64


@dataclass(frozen=True)
class _ReadTask:
    shard: Shard
    start: int
    stop: int


def _plan_reads(shards: Sequence[Shard]) -> Iterator[_ReadTask]:
    for shard in shards:
        # A compressed shard cannot seek, so one task reads all of it.
        count = math.ceil(shard.bytes / _TASK_BYTES) if shard.compression == "none" else 1
        for start, stop in pairwise(shard_edges(shard.records, max(1, count))):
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

    Beam's counter records_read, in the namespace "shardwright", counts them.

    Args:
        path: The dataset.
        split: It may be left out where there is only one.
        features: The features to read; by default all.
        version: One of those that `shardwright log` lists. By default the newest.

    Examples:
        >>> import apache_beam as beam
        >>> _ = sw.convert(sw.Records([{"id": 7}]), "numbers", quiet=True)
        >>> with beam.Pipeline("BundleBasedDirectRunner") as pipeline:
        ...     _ = pipeline | sw.ReadDataset("numbers") | beam.Map(lambda record: print(record["id"]))
        7
    """

    def __init__(
        self, path: Path, split: str | None = None, *, features: Sequence[str] | None = None, version: int | None = None
    ) -> None:
        super().__init__()
        self._root = storage.locate(path)
        manifest = load_version(self._root, version)
        self._split = manifest.split_named(split)
        self._shards = manifest.shards_of(self._split)
        names = [features] if isinstance(features, str) else features or manifest.schema
        self._schema = Schema({name: manifest.schema.require(name) for name in names})

    def default_label(self) -> str:
        return f"ReadDataset({self._root.rpartition('/')[2]}, {self._split})"

    def expand(self, pipeline: Any) -> Any:
        return (
            pipeline
            | "Tasks" >> beam.Create(list(_plan_reads(self._shards)), reshuffle=False)
            | "Spread" >> beam.Reshuffle()
            | "Read" >> beam.FlatMap(_read, self._root, self._schema).with_output_types(Any)
        )


def _map_in_turn(label: str, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """A `Mapper` for code that is on a worker already."""
    return [function(task) for task in tasks]


def _name_record(values: Mapping[str, str]) -> str:
    """A record of a PCollection has no place, so it is known by its first values."""
    return "The record (" + ", ".join(f"{name}={text}" for name, text in list(values.items())[:_VALUES_SHOWN]) + ")"


def _show_first_value(column: Column) -> str:
    return shape_text(column.shapes[0]) if column.shapes.shape[1] else value_text(column.values[0])


@dataclass(frozen=True)
class _StreamPart:
    spooled: spool.SpoolPart

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return self.spooled.blocks(only)

    def origin(self, position: int) -> str:
        """Only a record that could not be packed has its origin in the spool: wording all of them would be slow."""
        (block,) = replace(self.spooled, rows=Rows.span(position, position + 1)).blocks()
        if block.rejects:
            return self.spooled.origin(position)
        return _name_record(
            {name: _show_first_value(column) for name, column in block.columns.items() if len(column.shapes)}
        )


class _StreamSource(Source):
    """What the workers have spooled in one run of the pipeline."""

    kind = "beam"

    def __init__(self, blocks: Sequence[spool.SpooledBlock], options: Options) -> None:
        self._options = options
        self._blocks = sorted(blocks, key=lambda block: block.url)
        # A template runs one graph many times, so a run is told by its files and not by its graph.
        self.name = "stream-" + digest(block.url for block in self._blocks)

    def arguments(self) -> dict[str, Any]:
        return {"id": self.name}

    def survey(self, context: Context) -> Survey:
        spooled = spool.Spool(self._blocks)
        survey = replace(DictSpooler(context).survey(self._blocks), part=lambda rows: _StreamPart(spooled.part(rows)))
        if not self._options.splits or self._options.decided.groups or self._options.group_feature:
            return survey
        files = in_parallel(storage.read, [f"{block.url}.checks" for block in self._blocks])
        checks = np.frombuffer(b"".join(files), np.uint32)
        assignment = assign_by_hash(checks, self._options.splits, self._options.seed, may_be_empty=self._options.append)
        return replace(survey, splits=(self._options.split_names, assignment), is_divided=True)


@dataclass(frozen=True)
class _StreamTask:
    """`spooled` holds the URLs of the blocks that the task reads."""

    task: SourceTask
    settings: WriteSettings
    options: Options
    source: dict[str, Any]
    spooled: list[str]


@dataclass(frozen=True)
class _StreamResult:
    task: _StreamTask
    written: WriteResult


@dataclass(frozen=True)
class _Stream:
    """The plain functions behind the transform. `folder` is where records are spooled."""

    root: str
    folder: str
    options: Options

    def _find_kept(self) -> Manifest | None:
        return Destination(self.root, Manifest.find(self.root), self.options).kept()

    def save(self, records: list[Any]) -> Iterator[tuple[int, spool.SpooledBlock]]:
        spooler = DictSpooler(make_context(self.options, None, Site(_map_in_turn, self.folder), Decisions()))
        for batch in spooler.batches(records):
            block, origins = spooler.pack(batch), [""] * len(batch)
            for reject in block.rejects:
                record = batch[reject.position]
                values = record if isinstance(record, dict) else {}
                origins[reject.position] = _name_record({name: value_text(value) for name, value in values.items()})
            url = storage.join(self.folder, uuid.uuid4().hex)
            if self.options.splits and not self.options.group_feature:
                storage.write(f"{url}.checks", self._compute_checks(block).tobytes(), sync=False)
            yield 0, spooler.save(url, block, "", origins)

    def _compute_checks(self, block: Block) -> Array:
        """The checksum of each record as it will be stored; 0 for a bad one."""
        checks = np.zeros(len(block) + len(block.rejects), np.uint32)
        good, frames = frame_block(block, Rules(self.options.schema or {}))
        checks[good.positions] = frames.checks
        return checks

    def plan(self, group: tuple[int, Iterable[spool.SpooledBlock | None]]) -> Iterator[_StreamTask]:
        blocks = [block for block in group[1] if block is not None]
        if not blocks:
            raise DataError("The PCollection has no records.")
        source = _StreamSource(blocks, self.options)
        plan = Planner(self.options, self._find_kept(), Site(_map_in_turn, self.folder)).plan(source)
        settings = WriteSettings.of(plan, storage.join(self.root, f"{WORK}/{source.name}"))
        for task in plan.shard_tasks():
            assert isinstance(task.part, _StreamPart)
            urls = [block.url for block in task.part.spooled.placed]
            yield _StreamTask(task, settings, plan.options, source.describe(), urls)

    def write(self, task: _StreamTask) -> tuple[int, _StreamResult]:
        written = write_shards(task.task, task.settings)
        counts = {
            "records_written": sum(shard.records for shard in written.shards),
            "records_rejected": len(written.rejects),
            "bytes_written": sum(shard.bytes for shard in written.shards),
            "shards_written": len(written.shards),
        }
        for name, count in counts.items():
            Metrics.counter("shardwright", name).inc(count)
        return 0, _StreamResult(task, written)

    def commit(self, group: tuple[int, Iterable[_StreamResult]]) -> str:
        results = sorted(group[1], key=lambda result: result.task.task.number)
        settings, source = results[0].task.settings, results[0].task.source
        staged = merge_task_results(settings, source, [result.written for result in results])
        with storage.explain_errors(), workspace(self.root, patience=_PATIENCE_SECONDS) as space:
            old = Manifest.find(self.root)
            if old and any(write.source == source for write in old.writes):  # The runner tried this step again.
                space.finish(staged.folder)
            elif Destination(self.root, old, self.options).find_copy(staged.content, staged.checksums):
                storage.delete_tree(settings.folder)
            else:
                kept = Destination(self.root, old, self.options).kept()  # Another split may have come since the plan.
                schema = Schema(Declared.of(staged.schema, kept.schema if kept else None).features)
                commit(space, replace(staged, schema=schema), old, results[0].task.options)
        self._delete_spool({url for result in results for url in result.task.spooled})
        return self.root

    def _delete_spool(self, blocks: set[str]) -> None:
        """These blocks and the files beside them, and not the folder, which other runs of a template share."""
        with storage.tolerate_failures():  # The write has succeeded.
            names = [
                name
                for name in storage.names(self.folder)
                if storage.join(self.folder, name.partition(".")[0]) in blocks
            ]
            storage.delete_all([storage.join(self.folder, name) for name in names])
            storage.delete_if_empty(self.folder)
            storage.delete_if_empty(storage.join(self.root, WORK))


def _weigh(value: Any) -> int:
    if isinstance(value, Mapping):
        return 1 + sum(map(_weigh, value.values()))
    if hasattr(value, "nbytes"):
        return int(value.nbytes) + _ARRAY_OVERHEAD
    return sys.getsizeof(value)


class WriteDataset(beam.PTransform[Any, Any]):
    """Write a bounded PCollection of dicts as a dataset. The output holds its path, once it is committed.

    The order of the records is not defined. So `splits` go by a hash of each record's values, which makes their members
    the same on any runner. The keywords are those of `shardwright.convert`.

    A pipeline that fails does not resume: delete `.work/stream-*` in the output, and run it again. Beam's counters in
    the namespace "shardwright" are records_written, records_rejected, bytes_written and shards_written.

    Args:
        output: The dataset's folder or URL, which every worker must see.
        schema: What the dicts must fit. It is not inferred here; `sw.Schema.infer` makes one from a sample.

    Examples:
        >>> import apache_beam as beam
        >>> schema = sw.Schema({"id": sw.Feature("int64")})
        >>> with beam.Pipeline("BundleBasedDirectRunner") as pipeline:
        ...     _ = pipeline | beam.Create([{"id": 7}, {"id": 8}]) | sw.WriteDataset("numbers", schema)
        >>> len(sw.open("numbers"))
        2
    """

    def __init__(
        self,
        output: Path,
        schema: Schema | Path,
        *,
        split: str | None = None,
        splits: Mapping[str, float] | str | None = None,
        split_by: str | None = None,
        seed: int = 0,
        shards: int | None = None,
        shard_size: int | str | None = None,
        compression: str | None = None,
        skip_bad: int | str = 0,
        overwrite: bool = False,
        append: bool = False,
        again: bool = False,
    ) -> None:
        super().__init__()
        schema = as_schema(schema)
        if splits and not split_by:
            split_by = next((name for name, feature in schema.items() if feature.groups), None)
        given: dict[str, Any] = {
            "split": split,
            "splits": splits,
            "split_by": split_by,
            "seed": seed,
            "skip_bad": skip_bad,
            "shards": shards,
            "shard_size": shard_size,
            "compression": compression,
            "schema": schema,
            "own_splits": False,
            "overwrite": overwrite,
            "append": append,
            "again": again,
        }
        self._options = Options(**given)
        self._root = storage.locate(output)
        kept = Destination(self._root, Manifest.find(self._root), self._options).kept()
        self._options = inherit_split_rules(self._options, kept)
        Declared.of(self._options.schema, kept.schema if kept else None)  # Fail now, not when all is spooled.

    def default_label(self) -> str:
        return f"WriteDataset({self._root.rpartition('/')[2]}, {'+'.join(self._options.split_names)})"

    def expand(self, records: Any) -> Any:
        stream = _Stream(self._root, storage.join(self._root, f"{WORK}/stream-{uuid.uuid4().hex}"), self._options)
        spooled = (
            records
            | "OneWindow" >> beam.WindowInto(GlobalWindows())
            | "Batch" >> beam.BatchElements(BLOCK_BYTES, BLOCK_BYTES, element_size_fn=_weigh)
            | "Spool" >> beam.FlatMap(stream.save)
        )
        # Without this element, an empty input would end as a success that wrote nothing.
        anchor = records.pipeline | "Anchor" >> beam.Create([(0, None)])
        return (
            (spooled, anchor)
            | "Join" >> beam.Flatten().with_output_types(tuple[int, Any])
            | "CollectBlocks" >> beam.GroupByKey()
            | "Plan" >> beam.FlatMap(stream.plan)
            | "Spread" >> beam.Reshuffle()
            | "Write" >> beam.Map(stream.write)
            | "CollectShards" >> beam.GroupByKey()
            | "Commit" >> beam.Map(stream.commit)
        )
