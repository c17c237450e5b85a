"""The task that checks one shard: its integrity, then every record against the schemas."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Column
from shardwright.blocks.measuring import measure
from shardwright.execution.session import report
from shardwright.format import statistics
from shardwright.format.feature import Feature
from shardwright.format.manifest import Shard
from shardwright.format.resemblance import looks_like_label
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.validation import duplicates
from shardwright.validation.integrity import ShardReading
from shardwright.validation.records import CheckedBlock, check_block
from shardwright.validation.report import Problem, grouped

_MOST_PROBLEMS = 1000  # A shard with this many gets no more warnings of unknown names, as each record may have its own.
_MOST_CLASSES = 100_000
_FIRST_LOOK = 8  # The records that are hashed first. They nearly always show that a feature varies.


@dataclass(frozen=True)
class Place:
    """Where a shard stands in its split, which decides the records that statistics sample."""

    first: int
    split_records: int


@dataclass(frozen=True)
class ScanTask:
    """A shard, and what is wanted of it beyond its problems.

    Attributes:
        expected: The user's features, for those whose dtype is the stored one.
        hashes: Where to save the records' hashes, for finding duplicates.
        checks: Where to save the records' checksums, for a comparison with the source.
        place: Given to gather statistics.
    """

    root: str
    shard: Shard
    schema: Schema
    expected: Mapping[str, Feature] = field(default_factory=dict)
    hashes: str | None = None
    checks: str | None = None
    place: Place | None = None

    def where(self) -> str:
        return storage.shown(storage.join(self.root, self.shard.path))


@dataclass(frozen=True)
class ValueObservation:
    """What the values of one feature looked like, as far as judging a split needs it.

    Attributes:
        classes: The ids that occur, if the feature looks like a label.
        hashes: Those of different values. They are gathered only until there are two, which show that it varies.
    """

    missing: int = 0
    classes: frozenset[int] = frozenset()
    hashes: frozenset[int] = frozenset()

    def including(self, name: str, feature: Feature, column: Column) -> "ValueObservation":
        classes, hashes = self.classes, self.hashes
        if looks_like_label(name, feature) and len(classes) <= _MOST_CLASSES:
            classes = classes.union(map(int, np.unique(column.values).tolist()))
        for count in (_FIRST_LOOK, len(column)):
            if len(hashes) < 2:
                distinct = np.unique(duplicates.value_hashes(column.first(count)))
                hashes = hashes.union(distinct[:2].tolist())
        return ValueObservation(self.missing + len(column) - len(column.shapes), classes, hashes)


@dataclass(frozen=True)
class ScanResult:
    """`records` counts those that could be followed, good or bad. `checksum` is None for a shard that is unreadable."""

    problems: tuple[Problem, ...]
    records: int
    checksum: dict[str, str] | None
    observations: dict[str, ValueObservation]
    statistics: Statistics


def scan_shard(task: ScanTask) -> ScanResult:
    reading = ShardReading(task.root, task.shard)
    problems: list[Problem] = []
    observations = dict.fromkeys(task.schema, ValueObservation())
    measured: Statistics = {}
    hashes, numbers, checks = [], [], [np.zeros(0, np.uint32)]
    for frames, damaged in reading.frames(len(task.schema)):
        checked = check_block(reading.name, frames, damaged, task.schema, task.expected)
        problems += checked.problems
        room = max(0, _MOST_PROBLEMS - len(problems))
        problems = grouped(problems + checked.unknown[:room])
        for name, column in checked.block.columns.items():
            observations[name] = observations[name].including(name, task.schema[name], column)
        block = checked.block.take(checked.sound)
        if task.hashes:
            values = [column for name, column in block.columns.items() if not task.schema[name].provenance]
            hashes.append(duplicates.record_hashes(values, len(block)))
            numbers.append(block.positions)
        if task.checks:
            checks.append(frames.checks)
        if task.place and len(block):
            measured = statistics.merge([measured, _measure(task.schema, checked, task.place)])
        report(len(frames))
    if task.hashes and hashes:
        duplicates.save(task.hashes, np.concatenate(hashes), np.concatenate(numbers))
    if task.checks:
        with storage.writer(task.checks, sync=False) as file:
            np.save(file, np.concatenate(checks))
    return ScanResult(
        (*grouped(reading.problems), *problems), reading.records, reading.checksum, observations, measured
    )


def _measure(schema: Schema, checked: CheckedBlock, place: Place) -> Statistics:
    """Of the sound records. Padding counts for a feature's shape, and is none of its values."""
    block = replace(checked.block, positions=checked.block.positions + place.first)
    measured = measure(schema, block.take(checked.sound), place.split_records)
    flat = {name: Feature(schema[name].dtype, (None,)) for name in checked.unpadded}
    held = replace(block, columns=checked.unpadded).take(checked.sound)
    for name, summary in measure(flat, held, place.split_records).items():
        if "max_shape" in summary:
            summary["min_shape"], summary["max_shape"] = measured[name]["min_shape"], measured[name]["max_shape"]
        measured[name] = summary
    return measured
