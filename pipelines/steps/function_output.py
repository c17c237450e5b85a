"""What the tasks of the user's functions have spooled, as a survey."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from shardwright.blocks.columns import Block
from shardwright.blocks.conform import stored_recipes
from shardwright.converters import spool, step_specs
from shardwright.converters.source import Context, Part, Rows, Survey, digest, too_many
from shardwright.converters.surveys import derived
from shardwright.errors import DataError, counted
from shardwright.pipelines.steps.applying import Effects
from shardwright.pipelines.steps.module_state import ModuleState
from shardwright.pipelines.steps.values import Marks
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_EXAMPLES = 5


@dataclass(frozen=True)
class FunctionResult:
    """What a task has spooled.

    Attributes:
        sources: The position in the source from which each record and reject came.
        marks: Each feature's mark; None where its values have none, or differ in it.
    """

    blocks: list[spool.SpooledBlock]
    sources: Array
    marks: dict[str, Feature | None]
    effects: Effects


@dataclass(frozen=True)
class Functions:
    """What all tasks share. `started` is a time in nanoseconds, and `budget` how many records may be bad at most."""

    steps: Sequence[step_specs.FunctionStep]
    state: ModuleState
    started: int
    marks: Marks
    declared: Mapping[str, Feature]
    budget: int


def merge_marks(marks: dict[str, Feature | None], others: Mapping[str, Feature | None]) -> None:
    for name, other in others.items():
        mark = marks.setdefault(name, other)
        if mark == other:
            continue
        if any(each and each.traits.is_picture for each in (mark, other)):
            raise DataError(
                f"Feature {name!r} is an image in some records that the steps give, and not in others. An image "
                "stays one while it keeps its dtype and channels, so change these in all records or in none."
            )
        marks[name] = None


@dataclass(frozen=True)
class _OutputPart:
    """Spooled records, whose origins are those of the source's records that they came from."""

    spooled: spool.SpoolPart
    source: Part

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return self.spooled.blocks(only)

    def origin(self, position: int) -> str:
        return self.source.origin(int(self.spooled.origin(position)))


def output_survey(survey: Survey, found: Sequence[FunctionResult], functions: Functions, context: Context) -> Survey:
    spooled = spool.Spool([block for result in found for block in result.blocks])
    sources = np.concatenate([result.sources for result in found])

    def part(rows: Rows) -> _OutputPart:
        own = sources[rows.start : rows.stop]
        return _OutputPart(spooled.part(rows), survey.part(Rows.span(int(own.min()), int(own.max()) + 1)))

    _admit(spooled, part, context.budget(max(spooled.count, survey.count, survey.most_before)))
    marks: dict[str, Feature | None] = {}
    for result in found:
        merge_marks(marks, result.marks)
    features = _features(spooled, marks, survey.features, functions.declared)
    notes = [*survey.notes, *_effect_notes([result.effects for result in found])]
    for name, before in survey.features.items():
        if name not in features or name in functions.declared:
            continue
        if before.classes and not features[name].classes:
            notes.append(
                f"The steps changed the values of {name}, so it has lost its class names. A schema gives it new ones."
            )
        if before.traits.coordinates and not features[name].traits.coordinates:
            notes.append(f"The steps changed the values of {name}, so it is a plain array. A schema marks it again.")
    token = digest(block.crc for block in spooled.blocks)
    return derived(
        survey,
        sources,
        are_siblings=any(result.effects.has_siblings for result in found),
        features=features,
        size=sum(spooled.observed.sizes.values()),
        part=part,
        stamp=lambda: digest([survey.stamp(), token]),
        notes=notes,
        recipes=stored_recipes(features),
        record=_record_text(survey.record, functions.steps),
    )


def _admit(spooled: spool.Spool, part: Callable[[Rows], Part], budget: int) -> None:
    """Stop if too many records are bad, or none is left."""
    problems = spooled.problems
    if len(problems) > budget or (problems and not spooled.observed.records):
        examples = list(islice(_problems(spooled, part), _EXAMPLES))
        if len(problems) <= budget:
            raise DataError("\n".join(["Every record is bad, so there is nothing to write.", *examples]))
        raise too_many(examples, len(problems), budget, exact=True)
    if not spooled.count:
        raise DataError("No record is left after the steps.")


def _problems(spooled: spool.Spool, part: Callable[[Rows], Part]) -> Iterator[str]:
    for saved, rows in zip(spooled.blocks, spooled.spans(), strict=True):
        if saved.problems:
            own = part(rows)
            yield from (
                f"{own.origin(bad.position)}: {bad.reason}" for block in own.blocks([]) for bad in block.rejects
            )


def _features(
    spooled: spool.Spool,
    marks: Mapping[str, Feature | None],
    before: Mapping[str, Feature],
    declared: Mapping[str, Feature],
) -> dict[str, Feature]:
    features = {}
    for name, observation in spooled.observed.features.items():
        seen, mark = observation.feature(spooled.observed.records), marks.get(name)
        if not observation.present:  # No value tells its type.
            features[name] = declared.get(name, before.get(name, seen)).retyped(optional=True)
        elif mark is not None and mark.traits.is_picture:
            features[name] = mark.retyped(shape=seen.shape, optional=seen.optional, max_shape=None)
        elif mark is not None and mark.classes and seen.dtype in dtypes.INTEGERS:
            features[name] = replace(seen, classes=mark.classes, provenance=mark.provenance)
        elif mark is not None and not mark.traits.lack(seen.dtype, seen.shape, 0, mark.channels_first):
            features[name] = replace(
                seen, kind=mark.kind, channels_first=mark.channels_first, provenance=mark.provenance
            )
        else:
            features[name] = replace(seen, provenance=mark is not None and mark.provenance)
    return features


def _effect_notes(effects: Sequence[Effects]) -> list[str]:
    changes: Counter[str] = sum((each.changes for each in effects), Counter())
    dropped: Counter[str] = sum((each.dropped for each in effects), Counter())
    notes = [f"{change}: {counted(count, 'image')}." for change, count in sorted(changes.items())]
    return notes + [f"The filter {name} left out {counted(count, 'record')}." for name, count in dropped.items()]


def _record_text(before: str, steps: Sequence[step_specs.FunctionStep]) -> str:
    before = before or "a record of the source"
    makers = [step for step in steps if not isinstance(step, step_specs.Filter)]
    if not makers:
        return before
    names = " and then ".join(step.name for step in makers)
    if any(isinstance(step, step_specs.FlatMap) for step in makers):
        return f"one of those that {names} gives for {before}"
    return f"what {names} gives for {before}"
