"""The task that checks one shard: its integrity, then every record against the schemas."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright.blocks.checks import Fault, check_presence, check_shapes, check_values, element_fault, has_expectations
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.measuring import measure
from shardwright.errors import DataError
from shardwright.execution.session import report
from shardwright.format import dtypes, statistics
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature, shape_text
from shardwright.format.manifest import Shard
from shardwright.format.names import SHAPE
from shardwright.format.resemblance import looks_like_label
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics
from shardwright.format.wire.decoder import decode_column
from shardwright.format.wire.framing import Frames
from shardwright.format.wire.lists import Lists, find_lists
from shardwright.images import pixels
from shardwright.validation import duplicates
from shardwright.validation.integrity import ShardReading, records_problem
from shardwright.validation.report import ERROR, WARNING, Problem, grouped


@dataclass(frozen=True)
class ScanTask:
    """A shard, and what is wanted of it beyond its problems.

    Attributes:
        expected: The user's features, for those whose dtype is the stored one.
        hashes: Where to save the records' hashes, for finding duplicates.
        checks: Where to save the records' checksums, for a comparison with the source.
        sample: (the shard's first position, the split's records), to gather statistics.
    """

    root: str
    shard: Shard
    schema: Schema
    expected: Mapping[str, Feature] = field(default_factory=dict)
    hashes: str | None = None
    checks: str | None = None
    sample: tuple[int, int] | None = None


@dataclass
class Scanned:
    """`constants` holds, for each feature, the hashes of its values, as long as there is only one."""

    problems: list[Problem] = field(default_factory=list)
    records: int = 0
    checksum: dict[str, str] | None = None
    missing: Counter[str] = field(default_factory=Counter)
    classes: dict[str, set[int]] = field(default_factory=dict)
    constants: dict[str, set[int]] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=dict)


def scan_shard(task: ScanTask) -> Scanned:
    reading, found = ShardReading(task.root, task.shard), Scanned()
    hashes, numbers, checks = [], [], [np.zeros(0, np.uint32)]
    for frames, damaged in reading.blocks():
        lists = find_lists(frames)
        block = _check_block(task, reading.name, frames, lists, damaged, found)
        found.problems = grouped(found.problems)
        if task.hashes:
            values = (column for name, column in block.columns.items() if not task.schema[name].provenance)
            hashes.append(duplicates.record_hashes(values, len(block)))
            numbers.append(block.positions)
        if task.checks:
            checks.append(frames.checks)
        if task.sample and len(block):
            placed = replace(block, positions=block.positions + task.sample[0])
            found.statistics = statistics.merge([found.statistics, measure(task.schema, placed, task.sample[1])])
        report(len(frames))
    if task.hashes and hashes:
        duplicates.save(task.hashes, np.concatenate(hashes), np.concatenate(numbers))
    if task.checks:
        np.save(task.checks, np.concatenate(checks))
    return replace(
        found, problems=grouped(reading.problems) + found.problems, records=reading.records, checksum=reading.checksum
    )


def _check_block(task: ScanTask, shard: str, frames: Frames, lists: Lists, damaged: Array, found: Scanned) -> Block:
    """Add the block's problems to `found`, and give its records that could be decoded."""
    is_readable = np.ones(len(frames), bool)
    is_readable[damaged] = False
    foreign = [row for row in lists.errors if is_readable[row]]
    for code, message in (
        ("sequence_example", "records are SequenceExamples"),
        ("not_example", "records are not Examples"),
    ):
        rows = [row for row in foreign if ("SequenceExample" in lists.errors[row]) == (code == "sequence_example")]
        if rows:
            found.problems.append(
                records_problem(
                    code, message, shard, frames, np.array(rows), lambda i, rows=rows: lists.errors[rows[i]]
                )
            )
    is_readable[foreign] = False
    is_sound = is_readable.copy()

    def add(name: str, fault: Fault, severity: str = ERROR) -> None:
        kept = np.flatnonzero(is_readable[fault.rows])
        if len(kept):
            about = {"feature": name, "severity": severity}
            problem = records_problem(
                fault.code,
                f"expected {fault.expected}",
                shard,
                frames,
                fault.rows[kept],
                lambda i: f"found {fault.found(int(kept[i]))}",
                **about,
            )
            found.problems.append(problem)

    columns = {}
    for name, feature in task.schema.items():
        column, faults = decode_column(lists, name, feature)
        expected = task.expected.get(name, feature)
        unexpected: list[Fault] = []
        if column.encoded:
            column = _decode_images(column, feature, expected, faults, unexpected)
        faults += _beyond_largest(column, feature)
        for fault in faults:
            is_sound[fault.rows] = False
        unexpected += check_values(column, feature)
        if expected != feature:
            absent = check_presence(column, expected) if feature.optional else ()
            unexpected += [*absent, *check_shapes(column, expected), *check_values(column, expected)]
        for fault in {(fault.code, fault.expected): fault for fault in faults + unexpected}.values():
            add(name, fault)
        if feature.dtype in dtypes.FLOATS + dtypes.COMPLEX and not (feature.finite or expected.finite):
            with np.errstate(all="ignore"):
                for fault in element_fault("not_finite", column, ~np.isfinite(column.values), "no NaN or infinity"):
                    add(name, fault, WARNING)
        _tally(name, feature, column, found)
        columns[name] = column
    for name, entries in lists.entries.items():
        if name.removesuffix(SHAPE) not in task.schema and len(found.problems) < 1000:
            add(
                name,
                Fault("unknown_feature", entries.rows, "only the schema's features", lambda _: "this one too"),
                WARNING,
            )
    return Block(np.arange(len(frames)) + frames.first, columns).take(np.flatnonzero(is_sound))


def _decode_images(
    column: Column, feature: Feature, expected: Feature, faults: list[Fault], unexpected: list[Fault]
) -> Column:
    """The column of the images that decode, with their shapes."""
    shapes = np.zeros((len(column.shapes), 3), np.int64)
    broken: dict[int, str] = {}
    odd: dict[tuple[str, str], dict[int, str]] = {}
    rows = column.rows
    for index, data in enumerate(column.values.to_pylist()):
        try:
            header, shapes[index] = pixels.stored_header(data, feature)
            if not (has_expectations(feature) or has_expectations(expected)):
                pixels.check(data, header)
                continue
            image = Column.dense(pixels.stored(data, feature)[None])
            for fault in (*check_values(image, feature), *check_values(image, expected)):
                odd.setdefault((fault.code, fault.expected), {})[int(rows[index])] = fault.found(0)
        except DataError as error:
            broken[int(rows[index])] = (
                f"that {error}" if not str(error).startswith("expected") else str(error).partition("found ")[2]
            )
    unexpected += [_fault(code, wanted, details) for (code, wanted), details in odd.items()]
    if not broken:
        return replace(column, shapes=shapes)
    faults.append(_fault("image", f"a decodable {feature.describe()}", broken))
    good, present = ~np.isin(rows, list(broken)), np.zeros(len(column), bool)
    present[rows[good]] = True
    return Column(column.values.filter(good), shapes[good], present, True)


def _fault(code: str, expected: str, details: dict[int, str]) -> Fault:
    return Fault(code, np.array(list(details)), expected, list(details.values()).__getitem__)


def _beyond_largest(column: Column, feature: Feature) -> Iterator[Fault]:
    """The Reader pads to the manifest's largest shape, so a larger value would be cut."""
    if feature.variable_axes and feature.max_shape is not None:
        wrong = np.flatnonzero((column.shapes > feature.max_shape).any(axis=1))
        if len(wrong):
            expected = f"at most the manifest's largest shape, {shape_text(feature.max_shape)}"
            yield Fault("shape", column.rows[wrong], expected, lambda i: shape_text(column.shapes[wrong[i]]))


def _tally(name: str, feature: Feature, column: Column, found: Scanned) -> None:
    found.missing[name] += len(column) - len(column.shapes)
    if looks_like_label(name, feature) and len(classes := found.classes.setdefault(name, set())) <= 100_000:
        classes.update(map(int, np.unique(column.values).tolist()))
    seen = found.constants.setdefault(name, set())
    for rows in (np.arange(min(8, len(column))), np.arange(len(column))):
        if len(seen) < 2:
            seen.update(np.unique(duplicates.value_hashes(column.take(rows)))[:2].tolist())
