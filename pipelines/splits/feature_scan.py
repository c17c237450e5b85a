"""One feature's value in each record of a source, for what groups or orders records by it.

Values come as hashes, so memory does not depend on what the feature holds. It does grow with the records, and a scan
of more than this machine can hold is refused before it reads any.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import limits
from shardwright.blocks.columns import Block, Column
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.decisions import CASES
from shardwright.converters.source import Mapper, PartTask, Rows, Survey, scan_spans, spans
from shardwright.cores import require_memory
from shardwright.errors import DataError, Placeholder, UsageError, option
from shardwright.format.hashing import hash_bytes
from shardwright.format.schema import Schema
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

GAP, NO_CHOICE = 0, 255
_STRETCHES, _STRETCH = 4, 4096
_FIRST_RECORDS = 64
_MOST_CHOICES_A_TASK = 1 << 22
SCAN_BYTES, _TIME_BYTES = 26, 32  # For each record: its value, and what it takes to sort or to group that.


def is_single(feature: Feature) -> bool:
    """Whether it has one value a record, by which records can be grouped."""
    return feature.shape in ((), (1,)) and feature.dtype not in dtypes.COMPLEX


@dataclass(frozen=True)
class Values:
    """A hash of each record's value, the same for any dtype or class numbering. A gap or a bad record has GAP.

    Attributes:
        texts: The value behind each hash, in the order of the source. Of more than were asked for, only some.
        first_gap: The position of the first record that is sound and has no value.
    """

    hashes: Array
    texts: dict[int, str]
    first_gap: int | None


@dataclass(frozen=True)
class Choices:
    """A feature of few values, in a byte a record. `codes` index `texts`, and a gap or a bad record has NO_CHOICE.

    Of over `limits.SPLITS` values, `texts` has some more than that, and the codes mean nothing.
    """

    codes: Array
    texts: list[str]
    first_gap: int | None


@dataclass(frozen=True)
class Times:
    """A record without a time has that of the one before it."""

    values: Array
    first_gap: int | None


@dataclass(frozen=True)
class FeatureScan:
    """Reads single features of a survey's records, as `rules` would store them."""

    survey: Survey
    rules: Rules
    map: Mapper

    @cached_property
    def singles(self) -> dict[str, Feature]:
        return {name: feature for name, feature in self.rules.schema.items() if is_single(feature)}

    def require(self, name: str, keyword: str) -> None:
        """`keyword` is the option that names the feature."""
        feature = Schema(self.rules.schema).require(name)
        if not is_single(feature):
            raise UsageError(f"{option(keyword)} needs one value a record, and {name!r} is {feature.describe()}.")

    def read_values(self, name: str, *, most_texts: int = 0, case: str = "", spans: Sequence[Rows] = ()) -> Values:
        """Over `most_texts` distinct values give over that many `texts`. Text is put into `case`, one of CASES."""
        read = partial(_read_values, name=name, rules=self._narrow_rules(name), most_texts=most_texts, case=case)
        if not spans:
            self.require_memory(name, SCAN_BYTES)
        results = self.map(f"Reading {name}", read, self._make_tasks(spans))
        texts = {key: text for result in results for key, text in result.texts.items()}
        gaps = [result.first_gap for result in results if result.first_gap is not None]
        return Values(np.concatenate([result.hashes for result in results]), texts, min(gaps, default=None))

    def read_choices(self, name: str) -> Choices:
        read = partial(_read_choices, name=name, rules=self._narrow_rules(name))
        cuts = scan_spans(self.survey.count)
        if cuts[0].count > _MOST_CHOICES_A_TASK:
            cuts = spans(self.survey.count, _MOST_CHOICES_A_TASK)
        results = self.map(f"Reading {name}", read, self._make_tasks(cuts))
        texts = {key: text for own, _, _ in results for key, text in own.items()}
        numbers, codes = {key: number for number, key in enumerate(texts)}, np.empty(self.survey.count, np.uint8)
        for rows, (own, packed, _) in zip(cuts, results, strict=True) if len(texts) <= limits.SPLITS else ():
            renumbered = np.full(NO_CHOICE + 1, NO_CHOICE, np.uint8)
            renumbered[: len(own)] = [numbers[key] for key in own]
            codes[rows.start : rows.stop] = renumbered[np.frombuffer(zlib.decompress(packed), np.uint8)]
        gaps = [gap for _, _, gap in results if gap is not None]
        return Choices(codes, list(texts.values()), min(gaps, default=None))

    def sample_counts(self, name: str) -> Array:
        """How often each value comes, in a few stretches of a large source, and in all of a small one."""
        count = self.survey.count
        spans = [Rows.span(0, count)]
        if count > _STRETCHES * _STRETCH:
            starts = np.linspace(0, count - _STRETCH, _STRETCHES).astype(np.int64).tolist()
            spans = [Rows.span(start, start + _STRETCH) for start in starts]
        hashes = self.read_values(name, case=CASES[0], spans=spans).hashes
        return np.unique(hashes[hashes != GAP], return_counts=True)[1]

    def find_usual_case(self, name: str) -> str:
        """The one of CASES in which a feature's first values are written."""
        first = Rows.span(0, min(self.survey.count, _FIRST_RECORDS))
        texts = self.read_values(name, most_texts=_FIRST_RECORDS, spans=[first]).texts.values()
        return max(CASES, key=lambda case: sum(getattr(text, case)() == text for text in texts))

    def read_times(self, name: str) -> Times | None:
        """None if no record has one."""
        read = partial(_read_times, name=name, rules=self._narrow_rules(name))
        self.require_memory(name, _TIME_BYTES)
        blocks = [block for result in self.map(f"Reading {name}", read, self._make_tasks(())) for block in result]
        if not blocks:
            return None
        positions, values, gaps = map(np.concatenate, zip(*blocks, strict=True))
        if not len(values):
            return None
        if dtypes.is_time(dtype := self.rules.schema[name].dtype):
            values = values.view(dtypes.numpy_dtype(dtype))
        if len(values) < self.survey.count:
            values = values[np.maximum(0, np.searchsorted(positions, np.arange(self.survey.count), side="right") - 1)]
        return Times(values, int(gaps[0]) if len(gaps) else None)

    def refuse_gap(self, name: str, position: int) -> DataError:
        origin = self.survey.part(Rows.span(position, position + 1)).origin(position)
        return DataError(f"{origin}: feature {name!r} has no value, so the record has no split. Give it one.")

    def _narrow_rules(self, name: str) -> Rules:
        return replace(self.rules, schema={name: self.rules.schema[name]}, recipes={})

    def require_memory(self, name: str, bytes_each: int) -> None:
        instead = (
            f"Convert the source in parts, with {option('append', True)}. Or give each record's split in a feature, "
            f"with {option('split_column', Placeholder('FEATURE'))}"
        )
        require_memory(f"Splitting by {name}", self.survey.count, bytes_each, instead)

    def _make_tasks(self, cuts: Sequence[Rows]) -> list[PartTask]:
        return [PartTask(rows, self.survey.part(rows)) for rows in cuts or scan_spans(self.survey.count)]


def _read_blocks(task: PartTask, name: str, rules: Rules) -> Iterator[Block]:
    return (conform(block, rules) for block in task.part.blocks([name]))


def _read_values(task: PartTask, name: str, rules: Rules, most_texts: int, case: str) -> Values:
    hashes, first_gap = np.full(task.rows.count, GAP, np.uint64), None
    texts: dict[int, str] = {}
    classes = rules.schema[name].classes
    for block in _read_blocks(task, name, rules):
        column = block.columns[name]
        distinct, inverse = _find_distinct(column)
        if classes:
            distinct = [classes[index] for index in distinct]
        if case and (classes or rules.schema[name].dtype in dtypes.STRINGS):
            distinct = [getattr(value.strip(), case)() for value in distinct]
        spelled = [value if isinstance(value, bytes) else str(value).encode() for value in distinct]
        keys = np.array([hash_bytes(text) for text in spelled], np.uint64)
        hashes[block.positions[column.rows] - task.rows.start] = keys[inverse]
        if most_texts and len(texts) <= most_texts:
            for key, text in zip(keys[: most_texts + 1].tolist(), spelled, strict=False):
                texts[key] = text.decode(errors="replace")
        if first_gap is None and column.present is not None and not column.present.all():
            first_gap = int(block.positions[column.present.argmin()])
    return Values(hashes, texts, first_gap)


def _read_choices(task: PartTask, name: str, rules: Rules) -> tuple[dict[int, str], bytes, int | None]:
    """The texts by their hashes, each record's index into those, compressed, and the first gap."""
    values, codes = _read_values(task, name, rules, limits.SPLITS, ""), np.full(task.rows.count, NO_CHOICE, np.uint8)
    for number, key in enumerate(values.texts if len(values.texts) <= limits.SPLITS else ()):
        codes[values.hashes == np.uint64(key)] = number
    return values.texts, zlib.compress(codes.tobytes(), 1), values.first_gap


def _find_distinct(column: Column) -> tuple[list[Any], Array]:
    """The distinct values, and each record's index into them. A whole float counts as an integer."""
    if isinstance(column.values, np.ndarray):
        distinct, inverse = np.unique(column.values, return_inverse=True)
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()], inverse
    coded: pa.DictionaryArray = pc.dictionary_encode(column.values)
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _read_times(task: PartTask, name: str, rules: Rules) -> list[list[Array]]:
    """For each block: the positions that have a time, their times as numbers, and the positions that have none."""
    found = []
    for block in _read_blocks(task, name, rules):
        column = block.columns[name]
        is_known = ~np.isnan(column.values)
        positions, values = block.positions[column.rows][is_known], column.values[is_known]
        gaps = np.setdiff1d(block.positions, positions, assume_unique=True)
        found.append([positions, values.view(np.int64) if values.dtype.kind == "M" else values, gaps])
    return found
