"""The first pass of a delete: find the rows that meet its conditions, and what might surprise the user.

That is each value which matches nothing, and each other spelling of one that does. A search only reads, and only the
features that choose and the labels.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright.blocks.columns import Block
from shardwright.errors import listing
from shardwright.format.manifest import Manifest, Shard
from shardwright.format.schema import Schema
from shardwright.format.shard_reading import read_intact_blocks
from shardwright.pipelines.change import traces
from shardwright.pipelines.change.matching import Condition, as_text, fold, show_value
from shardwright.pipelines.execution.runner import Runner
from shardwright.schema.dtypes import Array
from shardwright.tasks import report

_EXPLAINED = 3  # How many unmatched values of a feature get their nearest ones.
_SHOWN_CHARACTERS = 80


@dataclass(frozen=True)
class _Matches:
    """What a search has found in a shard.

    Attributes:
        rows: Those that go.
        values: For each condition, the indexes of the given values that those rows have.
        variants: For each condition, the other spellings with which more rows would go.
        going, staying: For each label, the ids in the rows that go, and in the others.
    """

    rows: Array
    values: list[Array]
    variants: list[set[str]]
    going: dict[str, set[int]]
    staying: dict[str, set[int]]


def _are_met(block: Block, conditions: Iterable[Condition]) -> Array:
    are_met = np.ones(len(block), bool)
    for condition in conditions:
        are_met &= condition.met_by(block.columns[condition.name])
    return are_met


def _search_shard(shard: Shard, root: str, schema: Schema, conditions: Sequence[Condition]) -> _Matches:
    nothing = np.zeros(0, np.int64)
    rows, values = [nothing], [nothing for _ in conditions]
    labels = [name for name, feature in schema.items() if feature.traits.names_classes]
    going: dict[str, set[int]] = {name: set() for name in labels}
    staying: dict[str, set[int]] = {name: set() for name in labels}
    spellings: list[set[str]] = [set() for _ in conditions]
    names = [*labels, *(condition.name for condition in conditions)]
    for _, block in read_intact_blocks(root, shard, {name: schema[name] for name in names}):
        are_met = _are_met(block, conditions)
        matched = block.take(np.flatnonzero(are_met))
        if len(matched):
            rows.append(matched.positions)
            for index, condition in enumerate(conditions):
                values[index] = np.union1d(values[index], condition.found_in(matched.columns[condition.name]))
        for name in labels:
            for ids, chosen in ((going, are_met), (staying, ~are_met)):
                ids[name].update(np.unique(block.columns[name].take(np.flatnonzero(chosen)).values).tolist())
        variants = [condition.variants_in(block.columns[condition.name]) for condition in conditions]
        if any(variants):
            alike = block.take(np.flatnonzero(_are_met(block, map(Condition.plus, conditions, variants))))
            for own, condition in zip(spellings, conditions, strict=True):
                own.update(condition.variants_in(alike.columns[condition.name]))
        report(len(block))
    return _Matches(np.concatenate(rows), values, spellings, going, staying)


@dataclass(frozen=True)
class Search:
    """The `_Matches` of all shards. `rows` is by the path of each shard that has some, and the rest by feature."""

    conditions: Sequence[Condition]
    rows: dict[str, Array]
    unmatched: dict[str, list[Any]]
    variants: dict[str, list[str]]
    blanks: traces.Blanks

    @classmethod
    def run(cls, root: str, manifest: Manifest, conditions: Sequence[Condition], runner: Runner) -> "Search":
        search = partial(_search_shard, root=root, schema=manifest.schema, conditions=conditions)
        results = runner.map("Searching", search, manifest.shards, [shard.records for shard in manifest.shards])
        unmatched, variants = {}, {}
        for index, condition in enumerate(conditions):
            is_found = np.zeros(len(condition.given), bool)
            for result in results:
                is_found[result.values[index]] = True
            if not is_found.all():
                unmatched[condition.name] = [condition.given[number] for number in np.flatnonzero(~is_found).tolist()]
            if spellings := set[str]().union(*(result.variants[index] for result in results)):
                variants[condition.name] = sorted(spellings)
        going = {name: set[int]().union(*(result.going[name] for result in results)) for name in results[0].going}
        staying = {name: set[int]().union(*(result.staying[name] for result in results)) for name in going}
        by_shard = zip(manifest.shards, results, strict=True)
        rows = {shard.path: result.rows for shard, result in by_shard if len(result.rows)}
        return cls(
            conditions, rows, unmatched, variants, traces.find_blanks(manifest.schema, conditions, going, staying)
        )

    def add_variants(self, root: str, manifest: Manifest, runner: Runner) -> "Search":
        wider = [condition.plus(self.variants.get(condition.name, ())) for condition in self.conditions]
        search = Search.run(root, manifest, wider, runner)
        unmatched = {}
        for name, values in search.unmatched.items():
            spelt_otherwise = set(map(fold, self.variants.get(name, ())))
            if left := [value for value in values if fold(as_text(value)) not in spelt_otherwise]:
                unmatched[name] = left
        return replace(search, unmatched=unmatched)


def _find_neighbours(
    shard: Shard, root: str, schema: Schema, conditions: Sequence[Condition], wanted: Sequence[tuple[Condition, Any]]
) -> list[list[Any]]:
    """For each wanted value, the nearest ones in those records of a shard that meet the other conditions."""
    found: list[list[Any]] = [[] for _ in wanted]
    for _, block in read_intact_blocks(
        root, shard, {condition.name: schema[condition.name] for condition in conditions}
    ):
        for own, (condition, value) in zip(found, wanted, strict=True):
            rows = np.flatnonzero(_are_met(block, (other for other in conditions if other.name != condition.name)))
            own.extend(condition.neighbours_in(block.columns[condition.name].take(rows), value))
        report(len(block))
    return [condition.nearest(own, value) for own, (condition, value) in zip(found, wanted, strict=True)]


def explain_unmatched(root: str, manifest: Manifest, search: Search, runner: Runner) -> Iterator[str]:
    """Sentences on the unmatched values. Their nearest ones take another pass, which only a failed delete pays for."""
    conditions = search.conditions
    wanted = [
        (condition, value)
        for condition in conditions
        for value in search.unmatched.get(condition.name, [])[:_EXPLAINED]
        if value is not None
    ]
    look = partial(_find_neighbours, root=root, schema=manifest.schema, conditions=conditions, wanted=wanted)
    results = runner.map("Looking for near values", look, manifest.shards, [one.records for one in manifest.shards])
    others = " that meets the other conditions" if len(conditions) > 1 else ""
    for name, values in search.unmatched.items():
        yield f"No record{others} has the {name} {listing([show_value(value) for value in values])}."
        for index, (condition, value) in enumerate(wanted):
            if condition.name != name:
                continue
            if nearest := condition.nearest(itertools.chain(*(result[index] for result in results)), value):
                near = " or ".join(show_value(one)[:_SHOWN_CHARACTERS] for one in nearest)
                yield f"  Did you mean {near}, for {show_value(value)}?"
