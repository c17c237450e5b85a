"""Compare a dataset with its sources: encode them again, and match each record's checksum at its place."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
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
from shardwright.format.wire import example
from shardwright.format.wire.decoder import decode_record
from shardwright.format.wire.storing import framed
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, SourceTask
from shardwright.pipelines.planning import make_plan
from shardwright.pipelines.splitting import shuffle_keys
from shardwright.validation.report import EXAMPLES, WARNING, Example, Problem

_BAD = -1


def compare(
    root: str, manifest: Manifest, checks: Mapping[str, str], given: Source | None, runner: Runner
) -> Iterator[Problem]:
    """`checks` gives, by shard, the file with its records' checksums."""
    if given is not None and len(manifest.writes) > 1:
        raise UsageError("This dataset was written in several steps, so one source cannot stand for it.")
    for write in manifest.writes:
        kind = write.source.get("kind")
        if given is None and not registry.is_on_record(write.source):
            hint = "" if kind in (ADOPTED, "beam") else "; pass it as sw.validate(path, against_source=source)"
            yield Problem("source", f"write {write.id} has no source on record ({kind}), so it was not compared{hint}")
            continue
        scratch = storage.join(runner.scratch, f"write-{write.id}")
        try:
            with storage.explained():
                source = given or registry.rebuilt(write.source)
                options = Options(**write.options, schema=manifest.schema, skip_bad="100%")
                plan = make_plan(source, options, None, runner.scan, scratch)
        except (Error, TypeError) as error:
            yield Problem("source", f"the source of write {write.id} cannot be read as it was: {error}")
            continue
        yield from _compare_write(root, manifest, write, plan, options, checks, runner)


def _source_checks(task: SourceTask, rules: Rules) -> Array:
    found = np.full(task.rows.count, _BAD, np.int64)
    for block in task.part.blocks():
        count = len(block) + len(block.rejects)
        if len(block):
            block, frames = framed(block, rules)
            found[block.positions - task.rows.start] = frames.checks
        report(count)
    return found


def _compare_write(
    root: str, manifest: Manifest, write: Write, plan: Plan, options: Options, checks: Mapping[str, str], runner: Runner
) -> Iterator[Problem]:
    if plan.survey.count != write.records:
        yield Problem(
            "source_count",
            f"the source of write {write.id} has {plan.survey.count:,} records, and had {write.records:,} "
            "when it was converted",
        )
        return
    tasks = plan.range_tasks(32)
    wanted = np.concatenate(
        runner.map(
            "Reading the source", partial(_source_checks, rules=plan.rules), tasks, [t.rows.count for t in tasks]
        )
    )
    is_stored = np.ones(write.records, bool)
    if write.rejects:
        is_stored[
            [json.loads(line)["position"] for line in storage.read(storage.join(root, write.rejects)).splitlines()]
        ] = False
        yield Problem(
            "rejected",
            f"records of the source were set aside; see {write.rejects}",
            WARNING,
            count=write.rejected,
            unit="record",
        )
    lookup = Lookup(root)
    for index, split in enumerate(plan.names):
        shards = [shard for shard in manifest.shards_of(split) if shard.write == write.id]
        if not shards:  # A later write has replaced this split.
            continue
        positions = np.flatnonzero((plan.assignment == index) & is_stored)
        positions = positions[np.argsort(shuffle_keys(positions, options.seed))] if options.shuffle else positions
        if len(positions) != (count := sum(shard.records for shard in shards)):
            yield Problem(
                "source_count", f"the source gives it {len(positions):,} records, and it has {count:,}", split=split
            )
            continue
        shown = 0
        for shard, own in zip(
            shards, np.split(positions, np.cumsum([shard.records for shard in shards])[:-1]), strict=True
        ):
            stored = np.load(checks[shard.path])[: len(own)] if os.path.exists(checks[shard.path]) else np.zeros(0)
            wrong = np.flatnonzero(stored != wanted[own[: len(stored)]]).tolist()
            if wrong:
                examples = tuple(
                    _difference(plan, lookup, shard, row, int(own[row])) for row in wrong[: EXAMPLES - shown]
                )
                shown += len(examples)
                yield Problem(
                    "source_value",
                    "records differ from their source",
                    split=split,
                    count=len(wrong),
                    unit="record",
                    examples=examples,
                )


def _difference(plan: Plan, lookup: Lookup, shard: Shard, record: int, position: int) -> Example:
    part = plan.survey.part(Rows.span(position, position + 1))
    block, frames = framed(next(part.blocks()), plan.rules)
    try:
        detail = (
            f"is now bad: {block.rejects[0].reason}"
            if block.rejects
            else _first_change(plan.schema, lookup.payload(shard, record), frames.payload(0))
        )
    except DataError:
        detail = "differs from a record that cannot be read"
    return Example(f"{part.origin(position)} {detail}", shard.path, record)


def _first_change(schema: Schema, stored: memoryview, source: memoryview) -> str:
    ours, theirs = example.parse(stored), example.parse(source)
    for name, feature in schema.items():
        if ours.get(name) != theirs.get(name):
            values: Sequence[Any] = [
                decode_record(Schema({name: feature}), payload)[name] for payload in (source, stored)
            ]
            if feature.shape:
                return f"differs in {name!r}"
            return f"has {name!r} = {value_text(values[0])}, and {value_text(values[1])} is stored"
    return "differs in a shape"
