"""Hold the records of one block to the stored schema and to the user's expectations.

No bad record stops the others from being checked. One that fails its checksum, or is no Example, is reported for that
alone. Boxes and points are held to their image only in records that fit the stored schema.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardwright.blocks import coordinates
from shardwright.blocks.checks import Fault, check_presence, check_shapes, check_values, element_fault, has_expectations
from shardwright.blocks.columns import Block, Column
from shardwright.codec.batches import decode_plain
from shardwright.codec.decoder import decode_column, remove_step_padding
from shardwright.codec.foreign import list_stored_names
from shardwright.codec.framing import Frames
from shardwright.codec.lists import IsSequenceExample, NotAnExample, find_lists
from shardwright.codec.memory import Recycler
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


@dataclass
class _Decoded:
    """The columns of some records, and all that is wrong with their stored form.

    Attributes:
        faults: By feature. `unmet` has those of pixels, which are seen only while an image is being decoded.
        errors: Why some rows are no Example.
        unknown: The rows that have each name which the schema lacks.
    """

    columns: dict[str, Column] = field(default_factory=dict)
    unpadded: dict[str, Column] = field(default_factory=dict)
    faults: dict[str, list[Fault]] = field(default_factory=dict)
    unmet: dict[str, list[Fault]] = field(default_factory=dict)
    errors: Mapping[int, Exception] = field(default_factory=dict)
    unknown: dict[str, Array] = field(default_factory=dict)


def check_block(
    shard: str,
    frames: Frames,
    damaged: Array,
    schema: Mapping[str, Feature],
    expected: Mapping[str, Feature],
    memory: Recycler | None = None,
) -> CheckedBlock:
    """`shard` names the file. The `damaged` rows fail their checksum, so nothing more is said of them."""
    decoded = _decode(frames, schema, expected, memory)
    is_example = np.ones(len(frames), bool)
    is_example[damaged] = False
    errors = {row: error for row, error in decoded.errors.items() if is_example[row]}
    is_example[list(errors)] = False
    is_sound = is_example.copy()

    def word(findings: Iterable[Finding], is_reported: Array) -> list[Problem]:
        return [problem for finding in findings for problem in _word_finding(shard, frames, is_reported, finding)]

    findings: list[Finding] = []
    for name, feature in schema.items():
        column, wanted, faults = decoded.columns[name], expected.get(name, feature), decoded.faults.get(name, [])
        for fault in faults:
            is_sound[fault.rows] = False
        unmet = _check_expectations(column, decoded.unpadded.get(name, column), feature, wanted)
        findings += [(name, fault, ERROR) for fault in _distinct([*faults, *decoded.unmet.get(name, ()), *unmet])]
        findings += [(name, fault, WARNING) for fault in _check_finite(column, feature, wanted)]
    problems = [
        *_word_errors(shard, frames, errors),
        *word(findings, is_example),
        *word(_check_coordinates(decoded.columns, schema), is_sound),
    ]
    unknown = [
        (name, Fault("unknown_feature", rows, "only the schema's features", lambda _: "this one too"), WARNING)
        for name, rows in decoded.unknown.items()
    ]
    block = Block(frames.first + np.arange(len(frames)), decoded.columns)
    return CheckedBlock(block, np.flatnonzero(is_sound), problems, word(unknown, is_example), decoded.unpadded)


def _decode(
    frames: Frames, schema: Mapping[str, Feature], expected: Mapping[str, Feature], memory: Recycler | None
) -> _Decoded:
    """Faultless numbers take one pass. A record that fills a block by itself does not, as that would copy it."""
    if len(frames) > 1 and (columns := decode_plain(frames, schema, memory=memory)) is not None:
        return _Decoded(columns)
    lists = find_lists(frames)
    decoded = _Decoded(errors=lists.errors)
    for name, feature in schema.items():
        images = _ImageChecker(feature, expected.get(name, feature))
        column, decoded.faults[name] = decode_column(lists, name, feature, images.check)
        decoded.columns[name], decoded.unmet[name] = column, images.faults()
        if (held := remove_step_padding(lists, name, feature, column)) is not column:
            decoded.unpadded[name] = held
    known = {stored for name, feature in schema.items() for stored in list_stored_names(name, feature)}
    decoded.unknown = {name: own.rows for name, own in lists.entries.items() if name.removesuffix(SHAPE) not in known}
    return decoded


def example_at(shard: str, frames: Frames, row: int, detail: str = "") -> Example:
    return Example(detail, shard, frames.first + row, frames.offset(row))


def _word_errors(shard: str, frames: Frames, errors: Mapping[int, Exception]) -> Iterator[Problem]:
    for error_class, code, message in _NO_EXAMPLES:
        rows = [row for row, error in errors.items() if isinstance(error, error_class)]
        if rows:
            examples = tuple(example_at(shard, frames, row, str(errors[row])) for row in rows[:EXAMPLES])
            yield Problem(code, message, count=len(rows), unit="record", examples=examples)


def _word_finding(shard: str, frames: Frames, is_reported: Array, finding: Finding) -> Iterator[Problem]:
    """The problem of those of a fault's rows that are to be reported, if there are any."""
    name, fault, severity = finding
    kept = np.flatnonzero(is_reported[fault.rows])
    if len(kept):
        examples = tuple(
            example_at(shard, frames, int(fault.rows[index]), f"found {fault.found(index)}")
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
        image = Column.dense(pixels.decode_stored(data, self._feature)[None])
        for fault in (*check_values(image, self._feature), *check_values(image, self._expected)):
            self._found.setdefault((fault.code, fault.expected), {})[row] = fault.found(0)

    def faults(self) -> list[Fault]:
        return [Fault.of_rows(code, expected, found) for (code, expected), found in self._found.items()]


def _check_expectations(column: Column, held: Column, feature: Feature, expected: Feature) -> Iterator[Fault]:
    """The values that can be read, and are not what the stored feature or the user's allows. `held` has no padding."""
    yield from check_values(held, feature)
    if expected is feature or expected == feature:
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
