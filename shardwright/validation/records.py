"""Hold the records of one block to the stored schema and to the user's expectations.

No bad record stops the others from being checked. One that fails its checksum, or is no Example, is reported for that
alone. Boxes and points are held to their image only in records that fit the stored schema.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from shardwright.blocks import coordinates
from shardwright.blocks.checks import Fault, check_presence, check_shapes, check_values, element_fault, has_expectations
from shardwright.blocks.columns import Block, Column
from shardwright.codec.block_decoder import decode_column, unpadded
from shardwright.codec.block_parser import find_lists
from shardwright.codec.foreign import stored_names
from shardwright.codec.framing import Frames
from shardwright.codec.usual_form import IsSequenceExample, NotAnExample
from shardwright.images import pixels
from shardwright.images.header import Header
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import SHAPE, Feature
from shardwright.validation.report import ERROR, EXAMPLES, WARNING, Example, Problem

_NO_EXAMPLES = (
    (IsSequenceExample, "sequence_example", "records are SequenceExamples that cannot be parsed"),
    (NotAnExample, "not_example", "records are not Examples"),
)

Finding = tuple[str, Fault, str]  # A feature, its fault, and the severity.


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
        for fault in _distinct([*faults, *images.faults(), *_check_expectations(columns[name], held, feature, wanted)]):
            problems += reporter.problems(name, fault, ERROR)
        for fault in _check_finite(columns[name], feature, wanted):
            problems += reporter.problems(name, fault, WARNING)

    for name, fault, severity in _check_coordinates(columns, schema):
        problems += _Reporter(shard, frames, is_sound).problems(name, fault, severity)

    unknown: list[Problem] = []
    known = {stored for name, feature in schema.items() for stored in stored_names(name, feature)}
    for name, entries in lists.entries.items():
        if name.removesuffix(SHAPE) not in known:
            fault = Fault("unknown_feature", entries.rows, "only the schema's features", lambda _: "this one too")
            unknown += reporter.problems(name, fault, WARNING)
    block = Block(frames.first + np.arange(len(frames)), columns)
    return CheckedBlock(block, np.flatnonzero(is_sound), problems, unknown, without_padding)


def example_at(shard: str, frames: Frames, row: int, detail: str = "") -> Example:
    return Example(detail, shard, frames.first + row, frames.offset(row))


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
        return [Fault.of_rows(code, expected, found) for (code, expected), found in self._found.items()]


def _check_expectations(column: Column, held: Column, feature: Feature, expected: Feature) -> Iterator[Fault]:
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


def _check_finite(column: Column, feature: Feature, expected: Feature) -> Iterator[Fault]:
    """NaN and infinities, where no expectation makes them an error."""
    if feature.dtype not in dtypes.FLOATS + dtypes.COMPLEX or feature.finite or expected.finite:
        return
    if feature.traits.coordinates == "box":  # There they are an error.
        return
    with np.errstate(all="ignore"):
        is_wrong = ~np.isfinite(column.values)
    yield from element_fault("not_finite", column, is_wrong, "no NaN or infinity")


def _check_coordinates(columns: Mapping[str, Column], schema: Mapping[str, Feature]) -> Iterator[Finding]:
    image = coordinates.first_image(schema)
    for name, feature in schema.items():
        if feature.traits.coordinates and len(columns[name].values):
            sizes = np.zeros((len(columns[name]), 2), np.int64)
            if image is not None:
                sizes = coordinates.image_sizes(columns[image], schema[image])
            yield from _check_placement(name, columns[name], feature, sizes)
    for boxes, others in coordinates.possible_mates(schema).items():
        for other in others if "/" in boxes else ():
            if schema[other].shape[0] in (None, schema[boxes].shape[0]):
                yield from _check_alignment(boxes, other, columns)


def _check_placement(name: str, column: Column, feature: Feature, image_sizes: Array) -> Iterator[Finding]:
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


def _check_alignment(boxes: str, other: str, columns: Mapping[str, Column]) -> Iterator[Finding]:
    rows = coordinates.unequal_rows(columns[boxes], columns[other])
    if len(rows):
        expected, counts = coordinates.row_counts(columns[boxes])[rows], coordinates.row_counts(columns[other])[rows]
        text = f"an entry for each box of {boxes!r}"
        yield other, Fault("misaligned", rows, text, lambda index: f"{counts[index]} for {expected[index]}"), ERROR
