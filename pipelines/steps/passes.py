"""What a step learns in its pass over the records before it: which of them are bad, and which share a key.

A key is the value of one feature, spelled as text, so that values match whatever their dtype. The integer 7, the float
7.0, the text "7" and a class that is named 7 are all one key. "007" is another. NaN, NaT and empty text are no key, as
a missing value is none.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.checks import value_text
from shardwright.blocks.columns import Block, binary_array, binary_parts
from shardwright.converters.source import EXAMPLES, Context, Rows, Survey, too_many
from shardwright.errors import DataError, UsageError, counted, unknown
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

NO_KEY = -1


@dataclass
class Findings:
    """What a pass met beside the values: the reason for each bad position, and how many images were normalised."""

    reasons: dict[int, str] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)

    def add(self, block: Block) -> None:
        self.reasons.update({int(reject.position): reject.reason for reject in block.rejects})
        self.changes.update(block.notes)

    @classmethod
    def merge(cls, parts: Iterable["Findings"]) -> "Findings":
        whole = cls()
        for part in parts:
            whole.reasons.update(part.reasons)
            whole.changes.update(part.changes)
        return whole

    def positions(self) -> Array:
        return np.array(sorted(self.reasons), np.int64)

    def notes(self) -> list[str]:
        return word_changes(self.changes)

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
        examples = [f"{find_origin(survey, bad)}: {self.reasons[bad]}" for bad in sorted(self.reasons)[:EXAMPLES]]
        if len(self.reasons) > budget:
            raise too_many(examples, len(self.reasons), budget, exact=True)
        raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))


def word_changes(changes: Counter[str]) -> list[str]:
    return [f"{change}: {counted(count, 'image')}." for change, count in sorted(changes.items())]


def find_origin(survey: Survey, position: int) -> str:
    return survey.part(Rows.span(position, position + 1)).origin(position)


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
            spellings = _spell(distinct, feature)
        else:
            coded = pc.dictionary_encode(column.values.cast(pa.large_binary()))
            spellings, codes = coded.dictionary, coded.indices.to_numpy()
        data, offsets = binary_parts(spellings.cast(pa.large_binary()))
        is_key = (np.diff(offsets) > 0)[codes]
        return cls(block.positions[column.rows][is_key], codes[is_key].astype(np.int32), data, offsets)


def _spell(values: Array, feature: Feature) -> pa.Array:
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
    def merge(cls, blocks: Sequence[BlockKeys], count: int, *, are_distinct: bool = True) -> "Keys":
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

    def show(self, code: int) -> str:
        return value_text(self.spellings[code].as_py().decode(errors="replace"))
