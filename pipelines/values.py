"""The value that one feature has in each record of a source, for options that group records by it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.columns import Column
from shardwright.blocks.conform import Rules, conform
from shardwright.converters.source import Mapper, PartTask, Survey, scan_spans
from shardwright.errors import UsageError, option
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.hashing import hash_bytes
from shardwright.format.schema import Schema

GAP = 0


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


def read_values(name: str, keyword: str, survey: Survey, rules: Rules, scan: Mapper, most_texts: int = 0) -> Values:
    """`keyword` is the option that asks for them. Over `most_texts` distinct values give over that many `texts`."""
    feature = Schema(rules.schema).require(name)
    if feature.shape not in ((), (1,)) or feature.dtype in dtypes.COMPLEX:
        raise UsageError(f"{option(keyword)} needs one value a record, and {name!r} is {feature.describe()}.")
    narrowed = replace(rules, schema={name: feature}, recipes={})
    tasks = [PartTask(rows, survey.part(rows)) for rows in scan_spans(survey.count)]
    results = scan(f"Reading {name}", partial(_read_part, name=name, rules=narrowed, most_texts=most_texts), tasks)
    texts = {key: text for result in results for key, text in result.texts.items()}
    gaps = [result.first_gap for result in results if result.first_gap is not None]
    return Values(np.concatenate([result.hashes for result in results]), texts, min(gaps, default=None))


def _read_part(task: PartTask, name: str, rules: Rules, most_texts: int) -> Values:
    hashes, first_gap = np.full(task.rows.count, GAP, np.uint64), None
    texts: dict[int, str] = {}
    classes = rules.schema[name].classes
    for unconformed in task.part.blocks([name]):
        block = conform(unconformed, rules)
        column = block.columns[name]
        distinct, inverse = _distinct(column)
        if classes:
            distinct = [classes[index] for index in distinct]
        spelled = [value if isinstance(value, bytes) else str(value).encode() for value in distinct]
        keys = np.array([hash_bytes(text) for text in spelled], np.uint64)
        hashes[block.positions[column.rows] - task.rows.start] = keys[inverse]
        if most_texts and len(texts) <= most_texts:
            for key, text in zip(keys[: most_texts + 1].tolist(), spelled, strict=False):
                texts[key] = text.decode(errors="replace")
        if first_gap is None and column.present is not None and not column.present.all():
            first_gap = int(block.positions[column.present.argmin()])
    return Values(hashes, texts, first_gap)


def _distinct(column: Column) -> tuple[list[Any], Array]:
    """The distinct values, and each record's index into them. A whole float counts as an integer."""
    if isinstance(column.values, np.ndarray):
        distinct, inverse = np.unique(column.values, return_inverse=True)
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()], inverse
    coded: pa.DictionaryArray = pc.dictionary_encode(column.values)
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()
