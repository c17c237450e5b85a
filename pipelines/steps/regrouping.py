"""The base of the steps that regroup records, so that one goes into several or several into one: windows, tiles, pack.

Such a step keeps nothing on disk. One pass learns enough for the driver to number the new records, in the order of
the old. A worker then reads the old records of its part once more, and holds only those that unfinished new ones need.
A bad record takes one new position, as a reject. A record that only the second reading finds bad has changed: an error.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, same_shapes
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.source import Part, Rows, Survey
from shardwright.converters.surveys import coordinate_names
from shardwright.errors import DataError, UsageError, size_text
from shardwright.pipelines.steps.passes import Findings
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


@dataclass(frozen=True)
class Inputs:
    """What the new records `rows` are made of.

    Attributes:
        records: Reads the old records that they need; None if all of them are rejects.
        origins: Knows where the old record is that each stands for.
        reasons: Those of the rejects, by new position.
    """

    rows: Rows
    records: Part | None
    origins: Part
    reasons: Mapping[int, str]

    @classmethod
    def of(cls, survey: Survey, rows: Rows, findings: Findings, *, sources: Array, needed: Array) -> "Inputs":
        """`sources` has the old position that each of `rows` stands for, and `needed` all that they hold, ascending."""
        records = survey.part(Rows.of(needed)) if len(needed) else None
        ascending = np.sort(sources)  # They mostly are already, and then this is far quicker than np.unique.
        origins = survey.part(Rows.of(ascending[np.diff(ascending, prepend=-1) > 0]))
        return cls(rows, records, origins, findings.among(sources, rows.positions()))

    def are_good(self) -> Array:
        """Whether each of `rows` is a record, and no reject."""
        return ~np.isin(self.rows.positions(), list(self.reasons))


@dataclass(frozen=True)
class RegroupedPart(ABC):
    """Some new records, and the rejects between them."""

    inputs: Inputs

    @abstractmethod
    def regroup(self, records: Part, only: Sequence[str] | None) -> Iterator[Block]:
        """The new records in order, in blocks that are not empty."""

    @abstractmethod
    def find_source(self, position: int) -> int:
        """The old position that a new one stands for."""

    @abstractmethod
    def word_origin(self, position: int, source_origin: str) -> str:
        """Where a user finds a new record, given where the old one is that it stands for."""

    def origin(self, position: int) -> str:
        origin = self.inputs.origins.origin(self.find_source(position))
        return origin if position in self.inputs.reasons else self.word_origin(position, origin)

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        records, reasons = self.inputs.records, self.inputs.reasons
        left = deque(Reject(position, reasons[position]) for position in sorted(reasons))
        for block in () if records is None else self.regroup(records, only):
            rejects = []
            while left and left[0].position < block.positions[-1]:
                rejects.append(left.popleft())
            yield replace(block, rejects=tuple(rejects))
        if left:
            yield Block(np.zeros(0, np.int64), {}, tuple(left))


def gather(
    part: Part, only: Sequence[str], *, needed: Array, until: Array, ready: Array, record_bytes: int
) -> Iterator[tuple[Block, Array]]:
    """A block's worth of new records at a time, by their numbers, with a block of the old ones that they need.

    Args:
        needed, until: The part's position `needed[i]` is held until position `until[i]` has been read.
        ready: For each new record, the position after which it can be made. They ascend.
        record_bytes: The memory that it takes to make one.
    """
    held: list[Block] = []
    start, at_once = 0, max(1, BLOCK_BYTES // record_bytes)
    for block in part.blocks(only):
        require_good(part, block)
        if not len(block):
            continue
        whole, last = concatenate([*held, block]), block.positions[-1]
        stop = int(np.searchsorted(ready, last, side="right"))
        for first in range(start, stop, at_once):
            yield whole, np.arange(first, min(stop, first + at_once))
        start, held = stop, [whole.take(np.flatnonzero(until[np.searchsorted(needed, whole.positions)] > last))]


def require_good(part: Part, block: Block) -> None:
    for reject in block.rejects:
        raise DataError(f"{part.origin(reject.position)} has changed during the conversion: {reject.reason}.")


def require_size(what: str, features: Mapping[str, Feature]) -> None:
    """`what` names a new record, as in "A window"."""
    size = sum(map(value_bytes, features.values()))
    if size > limits.RECORD_BYTES:
        raise UsageError(f"{what} would take {size_text(size)}, over the limit of {size_text(limits.RECORD_BYTES)}.")


def spread(values: Any, is_given: Array, filler: float = 0) -> Any:
    """A column's values at the places `is_given`. The other places get `filler`, or an empty string."""
    if isinstance(values, np.ndarray):
        spread_out = np.full(len(is_given), filler, values.dtype)
        spread_out[is_given] = values
        return spread_out
    choices = pa.concat_arrays([pa.array([""]).cast(values.type), values])
    return choices.take(np.where(is_given, np.cumsum(is_given), 0))


def value_bytes(feature: Feature) -> int:
    """The bytes that the fixed axes of one value take in memory. A string counts as a short one."""
    if feature.dtype in dtypes.STRINGS:
        return feature.fixed_size * 16
    return feature.fixed_size * dtypes.numpy_dtype(feature.dtype).itemsize


@dataclass(frozen=True)
class _DecodedPart:
    inner: Part
    rules: Rules

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        wanted = {name: feature for name, feature in self.rules.schema.items() if only is None or name in only}
        rules = replace(self.rules, schema=wanted)
        pictures = [feature for feature in wanted.values() if feature.traits.is_picture]
        for block in self.inner.blocks(only):
            if not pictures:
                yield conform(block, rules)
                continue
            # A block of files may be a thousand times larger as pixels, so few are decoded at once.
            yield conform(block.take(np.arange(0)), rules)
            records, step = Block(block.positions, block.columns), _pictures_at_once(pictures)
            for start in range(0, len(block), step):
                yield conform(records.take(np.arange(start, min(start + step, len(block)))), rules)

    def origin(self, position: int) -> str:
        return self.inner.origin(position)


def _pictures_at_once(pictures: Sequence[Feature]) -> int:
    if any(feature.variable_axes for feature in pictures):
        return 1
    return max(1, BLOCK_BYTES // sum(map(value_bytes, pictures)))


def pixel_rules(survey: Survey) -> Rules:
    """The rules that conform a source's blocks, but give each picture as pixels."""
    features = dict(survey.features)
    for name, feature in survey.features.items():
        if feature.encoding == "image":
            features[name] = feature.retyped(encoding="raw")
    return Rules(features, coordinate_names(features), survey.recipes)


def decode_pictures(survey: Survey) -> Survey:
    """Like `conform_survey`, but the blocks hold each picture as pixels."""
    rules = pixel_rules(survey)

    def part(rows: Rows) -> _DecodedPart:
        return _DecodedPart(survey.part(rows), rules)

    return replace(survey, features=dict(rules.schema), recipes={}, part=part)


def concatenate(blocks: Sequence[Block]) -> Block:
    """The records of conformed blocks, without their rejects and notes."""
    filled = [block for block in blocks if len(block)] or blocks[:1]
    if len(filled) == 1:
        return Block(filled[0].positions, filled[0].columns)
    columns = {name: _concatenate_columns([block.columns[name] for block in filled]) for name in filled[0].columns}
    return Block(np.concatenate([block.positions for block in filled]), columns)


def presence(column: Column) -> Array:
    return np.ones(len(column), bool) if column.present is None else column.present


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    present = np.concatenate([presence(column) for column in columns])
    filled = [column for column in columns if len(column.shapes)]
    if not filled:
        return replace(columns[0], present=present)
    join = np.concatenate if isinstance(filled[0].values, np.ndarray) else pa.concat_arrays
    shape = filled[0].uniform
    if shape is not None and all(column.uniform == shape for column in filled):
        shapes = same_shapes(int(present.sum()), shape)
    else:
        shapes = np.concatenate([column.shapes for column in filled])
    values = join([column.values for column in filled])
    return Column(values, shapes, None if present.all() else present, filled[0].encoded)
