"""Surveys that are made from another: with conformed blocks, with some of its records, or with new ones made of those.

A new record takes its split, its group and its parent from the old position that it stands for, so that nothing which
belongs together is parted by a step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.blocks.columns import Block
from shardwright.blocks.conform import Rules, conform, stored_recipes
from shardwright.converters.source import Part, Rows, Survey
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

TILE_PARENT = "tile_parent"  # The feature that groups tiles, where their records have none that does.


@dataclass(frozen=True)
class _ConformedPart:
    inner: Part
    rules: Rules

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        wanted = {name: feature for name, feature in self.rules.schema.items() if only is None or name in only}
        for block in self.inner.blocks(only):
            yield conform(block, replace(self.rules, schema=wanted))

    def origin(self, position: int) -> str:
        return self.inner.origin(position)


def coordinate_names(features: Mapping[str, Feature]) -> frozenset[str]:
    """These may be rounded: coordinates are float32, whatever the source has that the user marks so."""
    return frozenset(name for name, feature in features.items() if feature.traits.coordinates)


def conform_survey(survey: Survey) -> Survey:
    """The same records as a shard would give them: each feature has a column of its dtype, and images are stored."""
    rules = Rules(survey.features, coordinate_names(survey.features), survey.recipes)

    def part(rows: Rows) -> _ConformedPart:
        return _ConformedPart(survey.part(rows), rules)

    return replace(survey, part=part, recipes=stored_recipes(survey.features))


def derive(survey: Survey, sources: Array, *, are_siblings: bool, **changes: Any) -> Survey:
    """A survey whose record i comes from position `sources[i]` of `survey`, and takes its split from there.

    With `are_siblings`, all that come from one position stay in one split. `changes` are its other new fields.
    """
    parents = sources if are_siblings else None
    if survey.parents is not None:
        parents = survey.parents[sources]
    overlap = survey.overlap
    if overlap and are_siblings:  # Neighbours are no longer told by their distance.
        overlap = replace(overlap, is_shuffled=True)
    return replace(
        survey,
        count=len(sources),
        splits=None if survey.splits is None else (survey.splits[0], survey.splits[1][sources]),
        groups=None if survey.groups is None else survey.groups[sources],
        parents=parents,
        has_siblings=survey.has_siblings or are_siblings,
        overlap=overlap,
        most_before=max(survey.most_before, survey.count),
        **changes,
    )


def with_key_as_groups(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """The features of tiles. The key of the picture that they were cut from groups them, unless another does."""
    key = features.get("key")
    if key is None or key.shape or not key.provenance or any(feature.groups for feature in features.values()):
        return dict(features)
    return {**features, "key": replace(key, groups=True)}


def split_changes(survey: Survey, positions: Array) -> Array:
    """Whether each of `positions` but the first is in another split than the one before it."""
    if survey.splits is None:
        return np.zeros(max(0, len(positions) - 1), bool)
    changes: Array = np.diff(survey.splits[1][positions]) != 0
    return changes


@dataclass(frozen=True)
class _SubsetPart:
    """`sources` are the positions that `rows` have in `inner`."""

    inner: Part
    rows: Rows
    sources: Rows

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions, sources = self.rows.positions(), self.sources.positions()
        for block in self.inner.blocks(only):
            rejects = [
                replace(bad, position=int(positions[np.searchsorted(sources, bad.position)])) for bad in block.rejects
            ]
            yield replace(block, positions=positions[np.searchsorted(sources, block.positions)], rejects=tuple(rejects))

    def origin(self, position: int) -> str:
        return self.inner.origin(int(self.sources.positions()[np.searchsorted(self.rows.positions(), position)]))


def keep_positions(survey: Survey, kept: Array) -> Survey:
    """The survey of only the records at the ascending positions `kept`."""

    def part(rows: Rows) -> _SubsetPart:
        sources = Rows.of(kept[rows.positions()])
        return _SubsetPart(survey.part(sources), rows, sources)

    return derive(survey, kept, are_siblings=False, part=part, size=survey.size * len(kept) / survey.count)
