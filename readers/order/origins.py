"""Where the records of a batch come from, in the terms in which `sw.open` finds them again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.codec.decoder import RecordDecoder
from shardwright.errors import context
from shardwright.format.lookup import Lookup
from shardwright.readers.order.changes import blame_changes, watches_of
from shardwright.readers.order.mix import Ingredient
from shardwright.readers.order.selection import Span, locate
from shardwright.readers.order.steps import starts_of
from shardwright.schema.dtypes import Array

_KEY = "key"


class Origin(NamedTuple):
    """A row of a batch is `sw.open(dataset, split)[index]`. `key` is that record's feature of this name, or None."""

    dataset: str
    split: str
    index: int  # type: ignore[assignment]
    key: Any


def find_origins(ingredients: Sequence[Ingredient], records: Array) -> list[Origin]:
    """For some record numbers of a mix. Only a key needs its record to be read."""
    firsts = starts_of(np.array([ingredient.selection.records for ingredient in ingredients]))
    owners = np.searchsorted(firsts, records, side="right") - 1
    found: dict[int, Origin] = {}
    for owner in np.unique(owners).tolist():
        own = np.unique(records[owners == owner])
        found.update(zip(own.tolist(), _find_in(ingredients[owner], own - firsts[owner]), strict=True))
    return [found[record] for record in records.tolist()]


def _find_in(ingredient: Ingredient, records: Array) -> list[Origin]:
    spans, manifest = ingredient.selection.spans, ingredient.manifest
    shard_starts: dict[str, int] = {}
    for split in {span.shard.split for span in spans}:
        shards = manifest.shards_of(split)
        starts = starts_of(np.array([shard.records for shard in shards])).tolist()
        shard_starts.update(zip([shard.path for shard in shards], starts, strict=True))

    numbers, rows = locate(spans, records)
    places = [(spans[number], row) for number, row in zip(numbers.tolist(), rows.tolist(), strict=True)]
    return [
        Origin(storage.shown(ingredient.root), span.shard.split, shard_starts[span.shard.path] + row, key)
        for (span, row), key in zip(places, _read_keys(ingredient, places), strict=True)
    ]


def _read_keys(ingredient: Ingredient, places: Sequence[tuple[Span, int]]) -> list[Any]:
    schema = ingredient.manifest.schema
    if _KEY not in schema:
        return [None] * len(places)
    lookup, decoder, keys = Lookup(ingredient.root), RecordDecoder({_KEY: schema[_KEY]}), []
    with blame_changes(watches_of(ingredient.selection.spans)), storage.explain_errors():
        for span, row in places:
            payload = lookup.payload(span.shard, row)
            with context(f"{storage.shown(span.url)}, record {row}"):
                key = decoder.decode(payload)[_KEY]
            keys.append(key.item() if isinstance(key, np.generic) else key)
    return keys
