"""What steps share: a survey whose blocks are exactly its features, and a survey that is made from another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright.blocks.columns import Block
from shardwright.blocks.conform import Rules, conform, stored_recipes
from shardwright.converters.source import Part, Rows, Survey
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

    return replace(survey, part=part, recipes=stored_recipes(survey.features))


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
        **changes,
    )
