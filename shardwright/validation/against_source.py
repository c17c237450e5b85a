"""Compare a dataset with its sources: encode them again, and match each record's checksum at its place."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.checks import value_text
from shardwright.blocks.conform import Rules
from shardwright.converters import registry
from shardwright.converters.source import Rows, Source
from shardwright.errors import DataError, Error, UsageError
from shardwright.execution.runner import Runner
from shardwright.execution.session import report
from shardwright.format.dtypes import Array
from shardwright.format.manifest import ADOPTED, Manifest, Shard, Write
from shardwright.format.schema import Schema
from shardwright.format.shards import Lookup
from shardwright.format.wire.decoder import decode_record
from shardwright.format.wire.storing import framed
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, SourceTask
from shardwright.pipelines.planning import Site, make_plan
from shardwright.pipelines.splitting import shuffle_keys
from shardwright.validation.report import EXAMPLES, WARNING, Example, Problem

_BAD = -1  # In place of the checksum of a record that would be rejected.
_TASKS = 32


def compare(
    root: str, manifest: Manifest, checks: Mapping[str, str], given: Source | None, runner: Runner
) -> Iterator[Problem]:
    """`checks` gives, by shard, the file with its records' checksums."""
    if given is not None and len(manifest.writes) > 1:
        raise UsageError("This dataset was written in several steps, so one source cannot stand for it.")
    for write in manifest.writes:
        if given is None and not registry.is_on_record(write.source):
            yield _not_on_record(write)
            continue
        try:
            with storage.explained():
                source = given or registry.rebuilt(write.source)
                options = Options(**write.options, schema=manifest.schema, skip_bad="100%")
                scratch = storage.join(runner.scratch, f"write-{write.id}")
                plan = make_plan(source, options, None, Site.of(replace(runner, scratch=scratch)))
        except (Error, TypeError) as error:
            yield Problem("source", f"the source of write {write.id} cannot be read as it was: {error}")
            continue
        yield from _Comparison(root, manifest, write, plan, options, checks).problems(runner)


def _not_on_record(write: Write) -> Problem:
    kind = write.source.get("kind")
    message = f"write {write.id} has no source on record ({kind}), so it was not compared"
    if kind not in (ADOPTED, "beam"):
        message += "; pass it as sw.validate(path, against_source=source)"
    return Problem("source", message)


def _source_checks(task: SourceTask, rules: Rules) -> Array:
    """The checksum that each of a task's records would be stored with."""
    checks = np.full(task.rows.count, _BAD, np.int64)
    for block in task.part.blocks():
        if len(block):
            good, frames = framed(block, rules)
            checks[good.positions - task.rows.start] = frames.checks
        report(len(block) + len(block.rejects))
    return checks


@dataclass(frozen=True)
class _Comparison:
    """One write, and the plan that its source gives today."""

    root: str
    manifest: Manifest
    write: Write
    plan: Plan
    options: Options
    checks: Mapping[str, str]

    def problems(self, runner: Runner) -> Iterator[Problem]:
        write, plan = self.write, self.plan
        if plan.survey.count != write.records:
            counts = f"has {plan.survey.count:,} records, and had {write.records:,} when it was converted"
            yield Problem("source_count", f"the source of write {write.id} {counts}")
            return
        tasks = plan.range_tasks(_TASKS)
        function = partial(_source_checks, rules=plan.rules)
        wanted = np.concatenate(runner.map("Reading the source", function, tasks, [task.rows.count for task in tasks]))
        is_stored = np.ones(write.records, bool)
        if write.rejects:
            lines = storage.read(storage.join(self.root, write.rejects)).splitlines()
            is_stored[[json.loads(line)["position"] for line in lines]] = False
            message = f"records of the source were set aside; see {write.rejects}"
            yield Problem("rejected", message, WARNING, count=write.rejected, unit="record")
        for index, split in enumerate(plan.names):
            positions = np.flatnonzero((plan.assignment == index) & is_stored)
            if self.options.shuffle:
                positions = positions[np.argsort(shuffle_keys(positions, self.options.seed))]
            yield from self._split_problems(split, positions, wanted)

    def _split_problems(self, split: str, positions: Array, wanted: Array) -> Iterator[Problem]:
        """`positions` are those of the split's records in stored order, and `wanted` the checksum by position."""
        shards = [shard for shard in self.manifest.shards_of(split) if shard.write == self.write.id]
        if not shards:  # A later write has replaced this split.
            return
        ends = np.cumsum([shard.records for shard in shards])
        if len(positions) != ends[-1]:
            message = f"the source gives it {len(positions):,} records, and it has {ends[-1]:,}"
            yield Problem("source_count", message, split=split)
            return
        examples_left = EXAMPLES
        for shard, own in zip(shards, np.split(positions, ends[:-1]), strict=True):
            if not os.path.exists(self.checks[shard.path]):
                continue
            stored = np.load(self.checks[shard.path])[: len(own)]
            wrong = np.flatnonzero(stored != wanted[own[: len(stored)]]).tolist()
            if wrong:
                examples = tuple(self._difference(shard, row, int(own[row])) for row in wrong[:examples_left])
                examples_left -= len(examples)
                message = "records differ from their source"
                yield Problem("source_value", message, split=split, count=len(wrong), unit="record", examples=examples)

    def _difference(self, shard: Shard, record: int, position: int) -> Example:
        part = self.plan.survey.part(Rows.span(position, position + 1))
        block, frames = framed(next(part.blocks()), self.plan.rules)
        if block.rejects:
            detail = f"is now bad: {block.rejects[0].reason}"
        else:
            try:
                detail = _first_change(self.plan.schema, Lookup(self.root).payload(shard, record), frames.payload(0))
            except DataError:
                detail = "differs from a record that cannot be read"
        return Example(f"{part.origin(position)} {detail}", shard.path, record)


def _first_change(schema: Schema, stored: memoryview, source: memoryview) -> str:
    ours, theirs = decode_record(schema, stored), decode_record(schema, source)
    for name, feature in schema.items():
        if _exactly(ours[name]) == _exactly(theirs[name]):
            continue
        if feature.shape:
            return f"differs in {name!r}"
        return f"has {name!r} = {value_text(theirs[name])}, and {value_text(ours[name])} is stored"
    return "differs in how an image is encoded"


def _exactly(value: Any) -> Any:
    """A form of a value in which NaN equals NaN."""
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    return array.shape, array.tolist() if array.dtype == object else array.tobytes()
