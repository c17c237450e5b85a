"""How a step reads the source before it: a pass that finds the bad records, and blocks that are held for a while.

The value of one feature in each record, spelled as text, so that values match whatever their dtype.

The integer 7, the float 7.0, the text "7" and a class that is named 7 are all one key. "007" is another. NaN, NaT
and empty text are no key, as a missing value is none.
"""

import math
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, binary_array, binary_parts, same_shapes
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.source import Context, Part, PartTask, Rows, Survey, spans, too_many
from shardwright.converters.surveys import coordinate_names
from shardwright.errors import DataError, UsageError, counted, unknown
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

NO_KEY = -1


def require_key(name: str, features: dict[str, Feature], where: str) -> None:
    """`where` completes "feature ...", as in "to join on"."""
    if name not in features:
        raise unknown(f"feature {where}", name, features)
    if features[name].shape not in ((), (1,)) or features[name].dtype in dtypes.COMPLEX:
        raise UsageError(f"The feature {where} needs one value a record, and {name!r} is {features[name].describe()}.")


@dataclass(frozen=True)
class BlockKeys:
    """The keys of a block, as a task can give them: position `positions[i]` has the spelling number `codes[i]`."""

    positions: Array
    codes: Array
    data: Array
    offsets: Array

    @classmethod
    def of(cls, block: Block, name: str, feature: Feature) -> "BlockKeys":
        """`block` must be conformed."""
        column = block.columns[name]
        if isinstance(column.values, np.ndarray):
            distinct, codes = np.unique(column.values, return_inverse=True)
            spellings = _spelled(distinct, feature)
        else:
            coded = pc.dictionary_encode(column.values.cast(pa.large_binary()))
            spellings, codes = coded.dictionary, coded.indices.to_numpy()
        data, offsets = binary_parts(spellings.cast(pa.large_binary()))
        is_key = (np.diff(offsets) > 0)[codes]
        return cls(block.positions[column.rows][is_key], codes[is_key].astype(np.int32), data, offsets)


def _spelled(values: Array, feature: Feature) -> pa.Array:
    if feature.classes is not None:
        return pa.array([feature.classes[index] for index in values.tolist()], pa.large_string())
    if feature.dtype in dtypes.INTEGERS:
        return pa.array(values).cast(pa.large_string())
    if values.dtype.kind == "M":
        texts = np.where(np.isnat(values), "", np.datetime_as_string(values, unit="auto")).tolist()
    elif feature.dtype in dtypes.FLOATS:
        texts = [_float_text(value) for value in values]
    else:
        texts = [str(value) for value in values]
    return pa.array(texts, pa.large_string())


def _float_text(value: Any) -> str:
    number = float(value)
    if math.isnan(number):
        return ""
    return str(int(number)) if number.is_integer() else str(value)


@dataclass(frozen=True)
class Keys:
    """`codes` has each position's index into the `spellings`, or NO_KEY."""

    codes: Array
    spellings: pa.Array

    @classmethod
    def merged(cls, blocks: Sequence[BlockKeys], count: int, *, are_distinct: bool = True) -> "Keys":
        """Unless `are_distinct`, each block keeps its own spellings, which spares some 90 bytes a key."""
        spellings = [binary_array(block.data, block.offsets) for block in blocks]
        kept, start = pa.concat_arrays([pa.array([], pa.large_binary()), *spellings]), 0
        if are_distinct:
            coded = pc.dictionary_encode(kept)
            kept, renumbered = coded.dictionary, coded.indices.to_numpy()
            pa.default_memory_pool().release_unused()  # The hash table, and each smaller one that it grew from.
        else:
            renumbered = np.arange(len(kept), dtype=np.int32)
        codes = np.full(count, NO_KEY, np.int32)
        for block, own in zip(blocks, spellings, strict=True):
            codes[block.positions] = renumbered[start + block.codes]
            start += len(own)
        return cls(codes, kept)

    def are_exact(self, feature: Feature) -> bool:
        """Whether no other key could have been rounded to one of these."""
        if feature.dtype not in dtypes.FLOATS:
            return True
        numbers = np.array([float(text) for text in self.spellings.to_pylist() if text])
        values = numbers.astype(dtypes.numpy_dtype(feature.dtype))
        return bool(((numbers == numbers.round()) & (np.spacing(abs(values)) <= 1)).all())

    def shown(self, code: int) -> str:
        return value_text(self.spellings[code].as_py().decode(errors="replace"))


_TASKS, _SMALLEST_TASK_BYTES = 32, 1_000_000
_EXAMPLES = 5


def pass_tasks(survey: Survey) -> list[PartTask]:
    """The tasks of one pass over a source. They go by bytes, since a few large images are worth several."""
    count = max(1, min(_TASKS, survey.size // _SMALLEST_TASK_BYTES))
    return [PartTask(rows, survey.part(rows)) for rows in spans(survey.count, math.ceil(survey.count / count))]


@dataclass
class Checked:
    """What a pass met beside the values: the reason for each bad position, and how many images were normalised."""

    reasons: dict[int, str] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)

    def add(self, block: Block) -> None:
        self.reasons.update({int(reject.position): reject.reason for reject in block.rejects})
        self.changes.update(block.notes)

    @classmethod
    def merged(cls, parts: Iterable["Checked"]) -> "Checked":
        whole = cls()
        for part in parts:
            whole.reasons.update(part.reasons)
            whole.changes.update(part.changes)
        return whole

    def positions(self) -> Array:
        return np.array(sorted(self.reasons), np.int64)

    def notes(self) -> list[str]:
        return [f"{change}: {counted(count, 'image')}." for change, count in sorted(self.changes.items())]

    def among(self, sources: Array, positions: Array) -> dict[int, str]:
        """The reasons by new position, where `positions[i]` stands for the old position `sources[i]`."""
        is_bad = np.isin(sources, self.positions())
        pairs = zip(positions[is_bad].tolist(), sources[is_bad].tolist(), strict=True)
        return {position: self.reasons[source] for position, source in pairs}

    def admit(self, survey: Survey, context: Context, read: int | None = None) -> None:
        """Stop if too many records are bad, or all that were `read`. A sample is too small to be held to a share."""
        is_sample = survey.scale != 1 or read not in (None, survey.count)
        budget = context.budget(sys.maxsize if is_sample else max(survey.count, survey.most_before))
        if len(self.reasons) <= budget and len(self.reasons) < (read or survey.count):
            return
        examples = [f"{origin(survey, bad)}: {self.reasons[bad]}" for bad in sorted(self.reasons)[:_EXAMPLES]]
        if len(self.reasons) > budget:
            raise too_many(examples, len(self.reasons), budget, exact=True)
        raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))


def origin(survey: Survey, position: int) -> str:
    return survey.part(Rows.span(position, position + 1)).origin(position)


def with_rejects(blocks: Iterable[Block], reasons: Mapping[int, str]) -> Iterator[Block]:
    """Blocks that are not empty, each with the rejects that come before its end. `reasons` go by position."""
    left = deque(Reject(position, reasons[position]) for position in sorted(reasons))
    for block in blocks:
        rejects = []
        while left and left[0].position < block.positions[-1]:
            rejects.append(left.popleft())
        yield replace(block, rejects=tuple(rejects))
    if left:
        yield Block(np.zeros(0, np.int64), {}, tuple(left))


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


def decoded(survey: Survey) -> Survey:
    """Like `conformed`, but the blocks hold each picture as pixels."""
    rules = pixel_rules(survey)

    def part(rows: Rows) -> _DecodedPart:
        return _DecodedPart(survey.part(rows), rules)

    return replace(survey, features=dict(rules.schema), recipes={}, part=part)


def concatenated(blocks: Sequence[Block]) -> Block:
    """The records of conformed blocks, without their rejects and notes."""
    filled = [block for block in blocks if len(block)] or blocks[:1]
    if len(filled) == 1:
        return Block(filled[0].positions, filled[0].columns)
    columns = {name: _concatenated([block.columns[name] for block in filled]) for name in filled[0].columns}
    return Block(np.concatenate([block.positions for block in filled]), columns)


def presence(column: Column) -> Array:
    return np.ones(len(column), bool) if column.present is None else column.present


def _concatenated(columns: Sequence[Column]) -> Column:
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


def holding(part: Part, only: Sequence[str], positions: Array, until: Array) -> Iterator[Block]:
    """For each block of a part, that block after the earlier records that are still needed.

    The part's `positions[i]` is needed until position `until[i]` has been read. A pass has found them all good.
    """
    held: list[Block] = []
    for block in part.blocks(only):
        require_good(part, block)
        if not len(block):
            continue
        whole = concatenated([*held, block])
        yield whole
        is_needed = until[np.searchsorted(positions, whole.positions)] > block.positions[-1]
        held = [whole.take(np.flatnonzero(is_needed))]


def require_good(part: Part, block: Block) -> None:
    for reject in block.rejects:
        raise DataError(f"{part.origin(reject.position)} has changed during the conversion: {reject.reason}.")
