"""Compare a dataset with its sources: encode them again, and match each record's checksum at its place."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright.blocks.checks import value_text
from shardwright.blocks.conform import Rules
from shardwright.codec.decoder import decode_record
from shardwright.codec.encoder import frame_block
from shardwright.converters import descriptions
from shardwright.converters.decisions import DECIDED
from shardwright.converters.source import Rows, Source
from shardwright.errors import DataError, Error, Placeholder, option
from shardwright.format.lookup import Lookup
from shardwright.format.manifest import Manifest, Shard, Write
from shardwright.format.schema import Schema
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.replay import UNRECORDED, OtherCount, Replay, Unrecorded, match_sources_to_writes
from shardwright.pipelines.sharding import SourceTask
from shardwright.schema.dtypes import Array
from shardwright.tasks import report
from shardwright.validation.report import EXAMPLES, WARNING, Example, Problem

_BAD = -1  # In place of the checksum of a record that would be rejected.
_TASKS = 32


def compare(
    root: str, manifest: Manifest, checks: Mapping[str, str], given: list[Source] | str | None, runner: Runner
) -> Iterator[Problem]:
    """`checks` gives, by shard, the file with its records' checksums. `given` are the sources, or where they are."""
    sources = match_sources_to_writes(manifest, given) if isinstance(given, list) else {}
    for write in manifest.writes:
        if write.id not in sources and not descriptions.is_on_record(write.source):
            yield _not_on_record(write)
            continue
        try:
            own = sources.get(write.id, given if isinstance(given, str) else None)
            replay = Replay.of(root, manifest, write, own, runner)
        except Unrecorded as error:
            yield Problem("source_unrecorded", f"write {write.id} was not compared. It {error}", WARNING)
        except OtherCount as error:
            yield Problem("source_count", f"the source of write {write.id} {error}")
        except (Error, TypeError) as error:
            moved = f"If it has moved, say where with {option('source', Placeholder('PATH'))}."
            yield Problem("source", f"the source of write {write.id} cannot be read as it was: {error} {moved}")
        else:
            yield from _Comparison(root, replay, checks).problems(runner)


def _not_on_record(write: Write) -> Problem:
    kind = write.source.get("kind")
    message = f"write {write.id} has no source on record ({kind}), so it was not compared"
    if kind != "beam" and not write.is_foreign:
        message += "; pass it as sw.validate(path, against_source=[source, ...])"
    return Problem("source", message)


def _source_checks(task: SourceTask, rules: Rules) -> Array:
    """The checksum that each of a task's records would be stored with."""
    checks = np.full(task.rows.count, _BAD, np.int64)
    for block in task.part.blocks():
        if len(block):
            good, frames = frame_block(block, rules)
            checks[good.positions - task.rows.start] = frames.checks
        report(len(block) + len(block.rejects))
    return checks


@dataclass(frozen=True)
class _Comparison:
    """One write, and the plan that its source gives today."""

    root: str
    replay: Replay
    checks: Mapping[str, str]

    def problems(self, runner: Runner) -> Iterator[Problem]:
        write, plan = self.replay.write, self.replay.plan
        tasks = plan.range_tasks(_TASKS)
        function = partial(_source_checks, rules=plan.rules)
        wanted = np.concatenate(runner.map("Reading the source", function, tasks, [task.rows.count for task in tasks]))
        if write.rejects:
            message = f"records of the source were set aside; see {write.rejects}"
            yield Problem("rejected", message, WARNING, count=write.rejected, unit="record")
        for split in self.replay.splits:
            try:
                yield from self._split_problems(split, wanted)
            except OtherCount as error:
                yield Problem("source_count", f"the source {error}", split=split)

    def _split_problems(self, split: str, wanted: Array) -> Iterator[Problem]:
        """`wanted` is the checksum by position."""
        examples_left = EXAMPLES
        for shard, own in self.replay.placed(split):
            if not os.path.exists(self.checks[shard.path]):
                continue
            stored = np.load(self.checks[shard.path])[: len(own)]
            wrong = np.flatnonzero(stored != wanted[own[: len(stored)]]).tolist()
            if wrong:
                examples = tuple(self._difference(shard, row, int(own[row])) for row in wrong[:examples_left])
                examples_left -= len(examples)
                message = "records differ from their source"
                problem = Problem(
                    "source_value", message, split=split, count=len(wrong), unit="record", examples=examples
                )
                # That most records differ is rather another reading than an edit.
                if not self.replay.is_sure or (DECIDED not in self.replay.write.options and 2 * len(wrong) > len(own)):
                    message = f"records differ from what their source gives today. Their write {UNRECORDED}"
                    problem = replace(problem, code="source_unrecorded", message=message, severity=WARNING)
                yield problem

    def _difference(self, shard: Shard, record: int, position: int) -> Example:
        part = self.replay.plan.survey.part(Rows.span(position, position + 1))
        block, frames = frame_block(next(part.blocks()), self.replay.plan.rules)
        if block.rejects:
            detail = f"is now bad: {block.rejects[0].reason}"
        else:
            try:
                detail = _first_change(
                    self.replay.plan.schema, Lookup(self.root).payload(shard, record), frames.payload(0)
                )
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
