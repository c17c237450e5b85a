"""The task that checks one shard: its integrity, then every record against the schemas.

Hold the records of one block to the stored schema and to the user's expectations.

Hold boxes and points to their record's image, and to the other arrays of their prefix.

Read a shard to its end, and tell how it differs from what the manifest and its index say.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks import coordinates
from shardwright.blocks.checks import Fault, check_presence, check_shapes, check_values, element_fault, has_expectations
from shardwright.blocks.columns import Block, Column
from shardwright.codec import framing
from shardwright.codec.block_decoder import decode_column, fault_of, unpadded
from shardwright.codec.block_parser import find_lists
from shardwright.codec.foreign import stored_names
from shardwright.codec.framing import CutOff, Damage, Frames
from shardwright.codec.usual_form import IsSequenceExample, NotAnExample
from shardwright.errors import DataError
from shardwright.format import statistics
from shardwright.format.manifest import Shard
from shardwright.format.shards import Checksummed, WrongIndex, checksum_of, read_index
from shardwright.format.statistics import Statistics, measure
from shardwright.images import pixels
from shardwright.images.header import Header
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature
from shardwright.schema.resemblance import looks_like_label
from shardwright.schema.schema import Schema
from shardwright.tasks import report
from shardwright.validation import duplicates
from shardwright.validation.report import ERROR, EXAMPLES, WARNING, Example, Problem, grouped, shard_problem


def example_at(shard: str, frames: Frames, row: int, detail: str = "") -> Example:
    return Example(detail, shard, frames.first + row, frames.offset(row))


def _index_problem(example: Example) -> Problem:
    return shard_problem("wrong_index", "indexes are missing or wrong", example)


class ShardReading:
    """One pass over a shard, which goes on past bad records.

    `problems`, `records` and `checksum` are complete once `frames` has ended.
    """

    def __init__(self, root: str, shard: Shard) -> None:
        self.name = storage.shown(shard.path)
        self.problems: list[Problem] = []
        self.records = 0
        self.checksum: dict[str, str] | None = None
        self._root, self._shard = root, shard
        self._size = 0
        self._end = 0  # The byte after the last whole record.
        self._damage: Damage | None = None
        self._wrong_entry: Example | None = None
        self._has_corrupt_records = False

    def frames(self, features: int = 1) -> Iterator[tuple[Frames, Array]]:
        """Some records at a time, with the rows whose payload is damaged."""
        index = self._index()
        try:
            with storage.reader(storage.join(self._root, self._shard.path)) as file:
                checksummed = Checksummed(file)
                yield from self._follow(checksummed, index, features)
                checksummed.drain()
        except OSError as error:
            storage.raise_if_disk_failed(error, self.name)
            self.problems.append(self._unreadable(error))
            return
        self._size, self.checksum = checksummed.size, checksum_of(checksummed.crc)
        if problem := self._verdict():
            self.problems.append(problem)

    def _index(self) -> Array | None:
        try:
            return read_index(self._root, self._shard)
        except WrongIndex as error:
            detail = error.finding
        except DataError as error:
            detail = str(error)
        self.problems.append(_index_problem(Example(detail, self.name)))
        return None

    def _follow(self, file: Any, index: Array | None, features: int) -> Iterator[tuple[Frames, Array]]:
        try:
            for frames in framing.scan(file, self._shard.compression, features):
                damaged = frames.damaged()
                if len(damaged):
                    self._add_corrupt(frames, damaged)
                if index is not None and self._wrong_entry is None:
                    self._wrong_entry = self._first_wrong_entry(index, frames)
                self.records += len(frames)
                self._end = frames.offset(len(frames))
                yield frames, damaged
        except Damage as damage:
            self._damage = damage

    def _add_corrupt(self, frames: Frames, rows: Array) -> None:
        examples = tuple(example_at(self.name, frames, row) for row in rows[:EXAMPLES].tolist())
        message = "records fail their checksum"
        self.problems.append(Problem("corrupt_record", message, count=len(rows), unit="record", examples=examples))
        self._has_corrupt_records = True

    def _first_wrong_entry(self, index: Array, frames: Frames) -> Example | None:
        listed = index[frames.first : frames.first + len(frames) + 1]
        wrong = np.flatnonzero(listed != frames.offsets[: len(listed)] + frames.base)
        if not len(wrong):
            return None
        row = int(wrong[0])
        return example_at(self.name, frames, row, f"{self._shard.index} says byte {listed[row]}")

    def _unreadable(self, error: OSError) -> Problem:
        example = Example(error.strerror or "", self.name)
        if isinstance(error, FileNotFoundError):
            return shard_problem("missing_shard", "shards are missing", example)
        return shard_problem("unreadable_shard", "shards cannot be read", example)

    def _verdict(self) -> Problem | None:
        """The one most telling thing: a cut-off shard also has a wrong count and a wrong checksum."""
        shard, damage = self._shard, self._damage
        is_short = self._size < shard.bytes
        # A short shard whose records are not where its index has them is another shard, and not a part of this one.
        if isinstance(damage, CutOff) or (is_short and not self._wrong_entry):
            detail = f"it has {self._size:,} of {shard.bytes:,} bytes" if is_short else "it ends inside a record"
            example = Example(detail, self.name, self.records, self._end)
            return shard_problem("truncated_shard", "shards are cut off", example)
        if damage:
            example = Example(str(damage), self.name, damage.record, damage.offset)
            return shard_problem("corrupt_shard", "shards cannot be read to their end", example)
        if self._has_changed() and not self._has_corrupt_records:
            detail = (
                f"it has {self.records:,} records in {self._size:,} bytes; the manifest says {shard.records:,} in "
                f"{shard.bytes:,}, with another checksum"
            )
            return shard_problem("changed_shard", "shards are not those that were written", Example(detail, self.name))
        if self.records != shard.records:
            detail = f"it has {self.records:,} records, not {shard.records:,}"
            return shard_problem("manifest", "the manifest miscounts shards", Example(detail, self.name))
        if self._wrong_entry:
            return _index_problem(self._wrong_entry)
        return None

    def _has_changed(self) -> bool:
        written = self._shard.checksum.get("crc32c")
        found = (self.checksum or {}).get("crc32c")
        return self._size != self._shard.bytes or (written is not None and written != found)


Finding = tuple[str, Fault, str]  # A feature, its fault, and the severity.


def findings(columns: Mapping[str, Column], schema: Mapping[str, Feature]) -> Iterator[Finding]:
    image = coordinates.first_image(schema)
    for name, feature in schema.items():
        if feature.traits.coordinates and len(columns[name].values):
            sizes = np.zeros((len(columns[name]), 2), np.int64)
            if image is not None:
                sizes = coordinates.image_sizes(columns[image], schema[image])
            yield from _of_values(name, columns[name], feature, sizes)
    for boxes, others in coordinates.possible_mates(schema).items():
        for other in others if "/" in boxes else ():
            if schema[other].shape[0] in (None, schema[boxes].shape[0]):
                yield from _misaligned(boxes, other, columns)


def _of_values(name: str, column: Column, feature: Feature, image_sizes: Array) -> Iterator[Finding]:
    rows = column.values.reshape(-1, feature.shape[-1])
    owners = np.repeat(column.rows, column.sizes // rows.shape[1])
    sizes = image_sizes[owners]

    def finding(code: str, wrong: Array, expected: str, severity: str) -> Iterator[Finding]:
        records, firsts = np.unique(owners[wrong], return_index=True)
        examples = np.flatnonzero(wrong)[firsts]

        def found(index: int) -> str:
            width, height = sizes[examples[index]]
            image = f" on an image of {width}x{height}" if code == "outside" else ""
            return coordinates.row_text(rows[examples[index]]) + image

        if len(records):
            yield name, Fault(code, records, expected, found), severity

    is_finite = np.isfinite(rows).all(axis=1)
    can_be_placed = is_finite & sizes.all(axis=1)
    if feature.traits.coordinates == "box":
        yield from finding("not_finite", ~is_finite, "finite boxes", ERROR)
        yield from finding("inverted", coordinates.is_inverted(rows), "xmin up to xmax and ymin up to ymax", ERROR)
        is_far = coordinates.any_corner(coordinates.is_far_outside, rows, sizes)
        is_over = coordinates.any_corner(coordinates.is_outside, rows, sizes)
        yield from finding("outside", can_be_placed & is_far, "boxes on their image", ERROR)
        yield from finding("outside", can_be_placed & is_over & ~is_far, "no box over the edge", WARNING)
    else:
        is_seen = (rows[:, 2:] != 0).all(axis=1)
        is_astray = is_seen & coordinates.is_outside(rows[:, :2], sizes)
        yield from finding("outside", can_be_placed & is_astray, "points on their image", WARNING)


def _misaligned(boxes: str, other: str, columns: Mapping[str, Column]) -> Iterator[Finding]:
    rows = coordinates.unequal_rows(columns[boxes], columns[other])
    if len(rows):
        expected, counts = coordinates.row_counts(columns[boxes])[rows], coordinates.row_counts(columns[other])[rows]
        text = f"an entry for each box of {boxes!r}"
        yield other, Fault("misaligned", rows, text, lambda index: f"{counts[index]} for {expected[index]}"), ERROR


_NO_EXAMPLES = (
    (IsSequenceExample, "sequence_example", "records are SequenceExamples that cannot be parsed"),
    (NotAnExample, "not_example", "records are not Examples"),
)


@dataclass(frozen=True)
class CheckedBlock:
    """What checking some records gave.

    Attributes:
        block: All the records. What it holds for one that is not sound means nothing.
        sound: The rows that fit the stored schema, whether or not they meet the expectations.
        unknown: A warning for each name that the schema lacks.
        unpadded: For each feature whose steps are padded, the values that the records hold.
    """

    block: Block
    sound: Array
    problems: list[Problem]
    unknown: list[Problem]
    unpadded: dict[str, Column]


def check_block(
    shard: str, frames: Frames, damaged: Array, schema: Mapping[str, Feature], expected: Mapping[str, Feature]
) -> CheckedBlock:
    """`shard` names the file. The `damaged` rows fail their checksum, so nothing more is said of them."""
    lists = find_lists(frames)
    is_intact = np.ones(len(frames), bool)
    is_intact[damaged] = False
    errors = {row: error for row, error in lists.errors.items() if is_intact[row]}
    problems = list(_no_examples(shard, frames, errors))
    is_example = is_intact.copy()
    is_example[list(errors)] = False
    reporter = _Reporter(shard, frames, is_example)

    columns, without_padding, is_sound = {}, {}, is_example.copy()
    for name, feature in schema.items():
        wanted = expected.get(name, feature)
        images = _ImageChecker(feature, wanted)
        columns[name], faults = decode_column(lists, name, feature, images.check)
        for fault in faults:
            is_sound[fault.rows] = False
        held = unpadded(lists, name, feature, columns[name])
        if held is not columns[name]:
            without_padding[name] = held
        for fault in _distinct([*faults, *images.faults(), *_unmet(columns[name], held, feature, wanted)]):
            problems += reporter.problems(name, fault, ERROR)
        for fault in _not_finite(columns[name], feature, wanted):
            problems += reporter.problems(name, fault, WARNING)

    for name, fault, severity in findings(columns, schema):
        problems += _Reporter(shard, frames, is_sound).problems(name, fault, severity)

    unknown: list[Problem] = []
    known = {stored for name, feature in schema.items() for stored in stored_names(name, feature)}
    for name, entries in lists.entries.items():
        if name.removesuffix(SHAPE) not in known:
            fault = Fault("unknown_feature", entries.rows, "only the schema's features", lambda _: "this one too")
            unknown += reporter.problems(name, fault, WARNING)
    block = Block(frames.first + np.arange(len(frames)), columns)
    return CheckedBlock(block, np.flatnonzero(is_sound), problems, unknown, without_padding)


def _no_examples(shard: str, frames: Frames, errors: Mapping[int, Exception]) -> Iterator[Problem]:
    for error_class, code, message in _NO_EXAMPLES:
        rows = [row for row, error in errors.items() if isinstance(error, error_class)]
        if rows:
            examples = tuple(example_at(shard, frames, row, str(errors[row])) for row in rows[:EXAMPLES])
            yield Problem(code, message, count=len(rows), unit="record", examples=examples)


@dataclass(frozen=True)
class _Reporter:
    """Words a block's faults as problems, for those of its rows that are Examples."""

    shard: str
    frames: Frames
    is_example: Array

    def problems(self, name: str, fault: Fault, severity: str) -> Iterator[Problem]:
        """The fault's problem, or none."""
        kept = np.flatnonzero(self.is_example[fault.rows])
        if not len(kept):
            return
        examples = tuple(
            example_at(self.shard, self.frames, int(fault.rows[index]), f"found {fault.found(index)}")
            for index in kept[:EXAMPLES].tolist()
        )
        message = f"expected {fault.expected}"
        yield Problem(fault.code, message, severity, name, count=len(kept), unit="record", examples=examples)


class _ImageChecker:
    """Decodes one image at a time, and keeps which expectations its pixels do not meet."""

    def __init__(self, feature: Feature, expected: Feature) -> None:
        self._feature, self._expected = feature, expected
        self._needs_pixels = has_expectations(feature) or has_expectations(expected)
        self._found: dict[tuple[str, str], dict[int, str]] = {}  # By a fault's code and expectation, and then by row.

    def check(self, row: int, data: bytes, header: Header) -> None:
        if not self._needs_pixels:
            pixels.check(data, header)
            return
        pixels.check_unless_decoding_does(data, header)
        image = Column.dense(pixels.stored(data, self._feature)[None])
        for fault in (*check_values(image, self._feature), *check_values(image, self._expected)):
            self._found.setdefault((fault.code, fault.expected), {})[row] = fault.found(0)

    def faults(self) -> list[Fault]:
        return [fault_of(code, expected, found) for (code, expected), found in self._found.items()]


def _unmet(column: Column, held: Column, feature: Feature, expected: Feature) -> Iterator[Fault]:
    """The values that can be read, and are not what the stored feature or the user's allows. `held` has no padding."""
    yield from check_values(held, feature)
    if expected == feature:
        return
    if feature.optional:  # Otherwise a gap is a fault already.
        yield from check_presence(column, expected)
    yield from check_shapes(column, expected)
    yield from check_values(held, expected)


def _distinct(faults: list[Fault]) -> list[Fault]:
    """The stored feature and the user's often expect the same, which is to be reported once."""
    return list({(fault.code, fault.expected): fault for fault in faults}.values())


def _not_finite(column: Column, feature: Feature, expected: Feature) -> Iterator[Fault]:
    """NaN and infinities, where no expectation makes them an error."""
    if feature.dtype not in dtypes.FLOATS + dtypes.COMPLEX or feature.finite or expected.finite:
        return
    if feature.traits.coordinates == "box":  # There they are an error.
        return
    with np.errstate(all="ignore"):
        is_wrong = ~np.isfinite(column.values)
    yield from element_fault("not_finite", column, is_wrong, "no NaN or infinity")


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
