"""What steps share: a survey whose blocks are exactly its features, and a survey that is made from another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.blocks.columns import Block
from shardwright.blocks.conform import Rules, conform, left_by_resize, stored_recipes
from shardwright.converters.shares import exact_counts
from shardwright.converters.source import Context, Part, Rows, Survey, digest
from shardwright.format.dtypes import Array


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


def conformed(survey: Survey) -> Survey:
    """The same records as a shard would give them: each feature has a column of its dtype, and images are stored."""
    rules = Rules(survey.features, recipes=survey.recipes)

    def part(rows: Rows) -> _ConformedPart:
        return _ConformedPart(survey.part(rows), rules)

    warnings = [*survey.warnings, *left_by_resize(survey.features, survey.recipes)]
    return replace(survey, part=part, recipes=stored_recipes(survey.features), warnings=warnings)


def derived(survey: Survey, sources: Array, *, are_siblings: bool, **changes: Any) -> Survey:
    """A survey whose record i comes from position `sources[i]` of `survey`, and takes its split from there.

    With `are_siblings`, all that come from one position stay in one split.
    """
    parents = sources if are_siblings else None
    if survey.parents is not None:
        parents = survey.parents[sources]
    return replace(
        survey,
        count=len(sources),
        splits=None if survey.splits is None else (survey.splits[0], survey.splits[1][sources]),
        ordered=None if survey.ordered is None else survey.ordered[sources],
        parents=parents,
        most_before=max(survey.most_before, survey.count),
        **changes,
    )


def asked_shares(survey: Survey, context: Context) -> dict[str, float]:
    """The shares by which these records will be split; none if they keep their own splits."""
    assert context.stepping is not None
    if survey.splits is not None and context.own_splits is not False:
        return {}
    return dict(context.stepping.shares or {})


def is_seeded(survey: Survey, context: Context) -> bool:
    """Whether the records will be dealt to several splits at random."""
    assert context.stepping is not None
    return len(asked_shares(survey, context)) > 1 and not context.stepping.is_ordered


def with_ordered_splits(survey: Survey, context: Context) -> Survey:
    """The survey with its ordered splits settled, for a step whose records must not cross them."""
    assert context.stepping is not None
    shares = asked_shares(survey, context)
    if not shares or not context.stepping.is_ordered or survey.ordered is not None:
        return survey
    owners = None if survey.parents is None else np.unique(survey.parents, return_inverse=True)[1]
    count = survey.count if owners is None else int(owners.max()) + 1
    counts = exact_counts(shares, count, may_be_empty=survey.scale != 1)
    ordered = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)
    # What a later function has kept from an earlier run was made for that run's splits.
    return replace(
        survey,
        ordered=ordered if owners is None else ordered[owners],
        stamp=lambda: digest([survey.stamp(), counts]),
    )


def settled_splits(survey: Survey) -> list[Array]:
    """Each assignment of the records to splits that is known: the source's own, and the ordered one."""
    assignments = [] if survey.splits is None else [survey.splits[1]]
    return assignments if survey.ordered is None else [*assignments, survey.ordered]


def split_changes(survey: Survey, positions: Array) -> Array:
    """Whether each of `positions` but the first is in another split than the one before it."""
    changes = np.zeros(max(0, len(positions) - 1), bool)
    for assignment in settled_splits(survey):
        changes |= np.diff(assignment[positions]) != 0
    return changes
