"""`pack`: fill rows of one length with whole sequences.

One pass reads the lengths. A sequence is cut into *pieces*: as many full rows as it fills, and a rest. The rests of a
*pool* of consecutive sequences are then fitted into rows, longest first, each where it leaves the least room.

A row of rests and the full rows of the same sequences make a *family*, which stays in one split. Families and rejects
are numbered in the order of their last sequence, so a worker reads the source once, and holds at most a pool.
"""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from shardwright.blocks.columns import Block, Column, offsets_of, ranges, same_shapes
from shardwright.converters.source import LeftOut, Part, PartTask, Rows, Survey, digest
from shardwright.converters.surveys import conform_survey, derive, split_changes
from shardwright.errors import DataError, UsageError, counted, option, unknown
from shardwright.pipelines.steps.passes import Findings
from shardwright.pipelines.steps.regrouping import Inputs, RegroupedPart, gather, require_size, spread, value_bytes
from shardwright.pipelines.steps.step import Step, StepContext, require_count, require_name
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

SEGMENT, POSITION = "_segment", "_position"
_WORK_BYTES = 32  # Of indexes, for each token.
_POOL_TOKENS, _FEWEST_POOL_ROWS = 4_000_000, 128
_FEWEST_DEALT_POOLS = 20


@dataclass
class Pack(Step):
    """Fill rows of `length` with the sequences of the feature `name`, and add NAME_segment and NAME_position.

    The sequences 7 8 9 and 5 6 give the row 7 8 9 5 6 0, with the segments 1 1 1 2 2 0 and the positions 0 1 2 0 1 0.
    One that is longer than a row is cut into segments, which stay in one split. No token is lost and none is added, so
    put in an end token yourself. Features that are as long as `name` go along, and the others are left out.

    Each sequence goes where it fits best among its neighbours of four million tokens, so their order changes. Seeded
    shares of splits count rows, and ordered shares count sequences. After `flat_map`, seeded splits are dealt in
    stretches of up to 128 rows, which keep all that one call gave together.
    """

    name: str
    length: int

    def __post_init__(self) -> None:
        require_name("What is packed", self.name)
        require_count("The length of a packed row", self.length)

    @classmethod
    def from_flag(cls, text: str, **details: Any) -> Self:
        name, _, length = text.rpartition("=")
        if not name or not length.isdecimal():
            raise UsageError(f"{option('pack')} takes a feature and a length, as in tokens=2048, not {text!r}.")
        return cls(name, int(length))

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        _require_sequences(survey.features, self.name)
        source, splitting = conform_survey(survey), context.splitting
        if splitting:
            source = splitting.divide_early(source)
        lengths, names, findings = _measure_lengths(source, self.name, context)
        if not lengths.any():
            raise DataError(f"Feature {self.name!r} is empty in every record, so there is nothing to pack.")
        features = _pack_features(survey.features, names, self)
        # Siblings may land in any row of their pool, so then it is whole pools that go to a split.
        are_dealt = survey.parents is not None and splitting is not None and splitting.will_deal(source)
        pools = _number_pools(source, lengths, self.length, are_dealt=are_dealt)
        families = _find_families(source, lengths, self.length, pools)
        pieces, sources = _cut_pieces(lengths, self.length, families, findings.positions())
        packing = Packing(self.name, self.length, {name: features[name] for name in names})

        def part(rows: Rows) -> _PackPart:
            own = pieces.of_rows(rows.positions())
            firsts, needed = own.sources[own.firsts[:-1]], np.unique(own.sources[own.sizes > 0])
            return _PackPart(Inputs.of(source, rows, findings, sources=firsts, needed=needed), packing, own)

        rows = len(sources) - len(findings.reasons)
        filled = lengths.sum() / (rows * self.length)
        reason = f"a packed row holds several records, and only what is as long as {self.name} goes along"
        packed = derive(
            source,
            sources,
            are_siblings=True,
            features=features,
            size=rows * sum(map(value_bytes, features.values())),
            part=part,
            stamp=lambda: digest([source.stamp(), are_dealt]),
            notes=[*survey.notes, *_packing_notes(lengths, len(findings.reasons), filled, self)],
            recipes={},
            record=f"a row of {self.length:,} {self.name}, packed from several records",
            left_out=[*survey.left_out, *(LeftOut(name, reason) for name in survey.features if name not in names)],
        )
        if survey.scale != 1:  # The rows of a sample are emptier than those of the whole source will be.
            packed = replace(packed, scale=max(survey.scale * filled, 1 + 1 / len(sources)), notes=survey.notes)
        has_siblings = survey.has_siblings or survey.groups is not None or bool((lengths > self.length).any())
        parents = pools[sources] if are_dealt else sources
        return replace(packed, parents=parents, groups=None, has_siblings=has_siblings)


@dataclass(frozen=True)
class Pieces:
    """Piece i is the `sizes[i]` tokens from `starts[i]` of the sequence at position `sources[i]`.

    Row j holds the pieces from `firsts[j]` up to `firsts[j + 1]`.
    """

    sources: Array
    starts: Array
    sizes: Array
    firsts: Array

    @property
    def counts(self) -> Array:
        """How many pieces each row has."""
        return np.diff(self.firsts)

    def of_rows(self, rows: Array) -> "Pieces":
        counts = self.firsts[rows + 1] - self.firsts[rows]
        chosen = ranges(self.firsts[rows], counts)
        return Pieces(self.sources[chosen], self.starts[chosen], self.sizes[chosen], offsets_of(counts))


# Laying out the rows.


@dataclass(frozen=True)
class _LengthsResult:
    lengths: dict[str, Array]
    findings: Findings


def _read_lengths(task: PartTask, names: Sequence[str]) -> _LengthsResult:
    result = _LengthsResult({name: np.zeros(task.rows.count, np.int64) for name in names}, Findings())
    for block in task.part.blocks():
        result.findings.add(block)
        for name in names:
            column = block.columns[name]
            if len(column.shapes):
                result.lengths[name][block.positions[column.rows] - task.rows.start] = column.shapes[:, 0]
    return result


def _is_sequence(feature: Feature) -> bool:
    if feature.traits.spatial_axes > 1 or feature.traits.coordinates or feature.channels_first:
        return False
    return bool(feature.shape) and None not in feature.shape[1:]


def _measure_lengths(survey: Survey, name: str, context: StepContext) -> tuple[Array, list[str], Findings]:
    """Each record's length (0 if it is bad), the features that are packed, and the bad records."""
    names = [other for other, feature in survey.features.items() if _is_sequence(feature)]
    results = context.scan("Measuring", partial(_read_lengths, names=names), survey)
    findings = Findings.merge(result.findings for result in results)
    found = {other: np.concatenate([result.lengths[other] for result in results]) for other in names}
    lengths, packed = found[name], []
    for other in names:
        # A feature that mostly has the same length is meant to, so where it does not, the record is bad.
        differs, is_filled = found[other] != lengths, lengths > 0
        if 2 * differs[is_filled].sum() > is_filled.sum():
            continue
        packed.append(other)
        for bad in np.flatnonzero(differs).tolist():
            reason = f"feature {other!r}: expected {lengths[bad]:,} values like {name!r}, found {found[other][bad]:,}"
            findings.reasons.setdefault(bad, reason)
    findings.admit(survey, context.conversion)
    lengths[findings.positions()] = 0
    return lengths, packed, findings


def fit_into_rows(sizes: Array, length: int) -> Array:
    """The number of the row that each size goes to."""
    order = np.argsort(-sizes, kind="stable")
    rooms: list[int] = []  # Ascending, beside the row that has each.
    open_rows: list[int] = []
    chosen, count = [], 0
    for size in sizes[order].tolist():
        place = bisect.bisect_left(rooms, size)
        if place == len(rooms):
            room, row = length - size, count
            count += 1
        else:
            room, row = rooms.pop(place) - size, open_rows.pop(place)
        chosen.append(row)
        if room:
            place = bisect.bisect_left(rooms, room)
            rooms.insert(place, room)
            open_rows.insert(place, row)
    rows = np.empty(len(sizes), np.int64)
    rows[order] = chosen
    return rows


def _number_pools(survey: Survey, lengths: Array, length: int, *, are_dealt: bool) -> Array:
    """The number of each record's pool. Pools that are dealt to splits are small, and hold whole parents."""
    before = offsets_of(lengths)
    tokens = max(_POOL_TOKENS, _FEWEST_POOL_ROWS * length)
    if are_dealt:
        tokens = max(1, min(_FEWEST_POOL_ROWS * length, before[-1] // _FEWEST_DEALT_POOLS))
    pools: Array = before[:-1] // tokens
    if are_dealt and survey.parents is not None:
        _, firsts, owners = np.unique(survey.parents, return_index=True, return_inverse=True)
        return pools[firsts[owners]]
    return pools


def _find_families(survey: Survey, lengths: Array, length: int, pools: Array) -> Array:
    """For each record, the position of the last sequence of its family."""
    rests, lasts = lengths % length, np.arange(survey.count)
    order = np.lexsort([pools] if survey.splits is None else [pools, survey.splits[1]])
    order = order[rests[order] > 0]
    cuts = np.flatnonzero((np.diff(pools[order]) != 0) | split_changes(survey, order)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(order)]):
        members = order[start:stop]
        rows = fit_into_rows(rests[members], length)
        last_of_row = np.zeros(len(members), np.int64)
        np.maximum.at(last_of_row, rows, members)
        lasts[members] = last_of_row[rows]
    return lasts


def _cut_pieces(lengths: Array, length: int, families: Array, bad: Array) -> tuple[Pieces, Array]:
    """All pieces in the order of their rows, and the family of each row. A bad record is a row of one empty piece."""
    counts = -(-lengths // length)
    counts[bad] = 1
    sources = np.repeat(np.arange(len(lengths)), counts)
    starts = ranges(np.zeros_like(counts), counts) * length
    sizes = np.minimum(lengths[sources] - starts, length)
    order = np.lexsort((sizes < length, families[sources]))
    sources, starts, sizes = sources[order], starts[order], sizes[order]
    is_first = np.append(True, (np.diff(families[sources]) != 0) | (sizes[:-1] == length))
    firsts = np.flatnonzero(is_first)
    return Pieces(sources, starts, sizes, np.append(firsts, len(sources))), families[sources[firsts]]


def _require_sequences(features: Mapping[str, Feature], name: str) -> None:
    if name not in features:
        raise unknown("feature to pack", name, features)
    if not _is_sequence(features[name]):
        advice = " Turn it into tokens with a function first." if features[name].dtype in dtypes.STRINGS else ""
        raise UsageError(f"Only sequences can be packed, and {name!r} is {features[name].describe()}.{advice}")


def _pack_features(before: Mapping[str, Feature], names: Sequence[str], step: Pack) -> dict[str, Feature]:
    features = {}
    for name in names:
        old = before[name]
        shape = (step.length, *old.shape[1:])
        features[name] = Feature(old.dtype, shape, classes=old.classes, provenance=old.provenance)
    for added in (step.name + SEGMENT, step.name + POSITION):
        if added in features:
            raise UsageError(f"Packing adds {added!r}, which the records have already. Rename it.")
        features[added] = Feature("int32", (step.length,))
    require_size("A row", features)
    return features


def _packing_notes(lengths: Array, bad: int, filled: float, step: Pack) -> list[str]:
    sequences, cut = int((lengths > 0).sum()), int((lengths > step.length).sum())
    notes = [f"Packed {counted(sequences, 'sequence')}: {filled:.1%} of {step.name} is real, and the rest is padding."]
    if cut:
        notes.append(f"Cut {counted(cut, 'sequence')} of over {step.length:,} into pieces.")
    if empty := len(lengths) - sequences - bad:
        notes.append(f"No row holds the {counted(empty, 'record')} whose {step.name} is empty or missing.")
    return notes


# Reading them on a worker.


@dataclass(frozen=True)
class Packing:
    """`features` are the packed ones, as they come out."""

    name: str
    length: int
    features: Mapping[str, Feature]

    def columns(self, held: Block, pieces: Pieces) -> dict[str, Column]:
        """The rows that `pieces` make of the sequences in `held`."""
        filled = np.add.reduceat(pieces.sizes, pieces.firsts[:-1])
        is_real = np.arange(self.length) < filled[:, None]
        segments, positions = np.zeros((2, *is_real.shape), np.int32)
        segments[is_real] = np.repeat(ranges(np.ones_like(pieces.counts), pieces.counts), pieces.sizes)
        positions[is_real] = ranges(np.zeros_like(pieces.sizes), pieces.sizes)
        columns = {self.name + SEGMENT: Column.dense(segments), self.name + POSITION: Column.dense(positions)}
        rows = np.searchsorted(held.positions, pieces.sources)
        for name, column in held.columns.items():
            feature = self.features[name]
            width = feature.fixed_size // self.length  # The elements of one token.
            starts = offsets_of(column.sizes)[rows] + pieces.starts * width
            values = spread(column.values.take(ranges(starts, pieces.sizes * width)), np.repeat(is_real, width))
            columns[name] = Column(values, same_shapes(len(filled), [size or 0 for size in feature.shape]))
        return columns


@dataclass(frozen=True)
class _PackPart(RegroupedPart):
    """Some rows and rejects. Each stands for its first sequence."""

    packing: Packing
    pieces: Pieces

    def find_source(self, position: int) -> int:
        return int(self.pieces.sources[self.pieces.firsts[np.searchsorted(self.inputs.rows.positions(), position)]])

    def word_origin(self, position: int, source_origin: str) -> str:
        return f"a packed row that starts with {source_origin}"

    def regroup(self, records: Part, only: Sequence[str] | None) -> Iterator[Block]:
        features = self.packing.features
        names = [name for name in features if only is None or name in only]
        good = np.flatnonzero(self.inputs.are_good())
        positions, pieces = self.inputs.rows.positions()[good], self.pieces.of_rows(good)

        # A row is ready once its own sequences and those of all rows before it have been read.
        ready = np.maximum.accumulate(np.maximum.reduceat(pieces.sources, pieces.firsts[:-1]))
        needed, owners = np.unique(pieces.sources, return_inverse=True)
        until = np.zeros(len(needed), np.int64)
        np.maximum.at(until, owners, np.repeat(ready, pieces.counts))

        row_bytes = sum(map(value_bytes, features.values())) + _WORK_BYTES * self.packing.length
        for held, some in gather(records, names, needed=needed, until=until, ready=ready, record_bytes=row_bytes):
            yield Block(positions[some], self.packing.columns(held, pieces.of_rows(some)))
