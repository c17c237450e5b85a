"""A source's survey, passed through each of its steps in turn, and then given the shapes and kinds that the user says.

What the user declares is about the records that come out of the last step, so a source hears of it only as far as its
features reach the shards. Nothing here knows one step from another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from shardwright import storage
from shardwright.converters.source import Context, Source, Survey, base_of, digest, steps_of
from shardwright.cores import require_memory
from shardwright.errors import DataError, option, size_text, unknown
from shardwright.pipelines.steps import retyping
from shardwright.pipelines.steps.step import Downstream, Step, StepContext, Stepping
from shardwright.questions import Answer

# A source may narrow these by what it sees, so that "007" becomes 7, and 0.1 a float32.
_UNNARROWED = ("text", "float64")


def survey_source(
    source: Source, context: Context, stepping: Stepping | None, *, reshape: Mapping[str, Sequence[int]]
) -> Survey:
    """The records that a conversion is to write. Only a source without steps can do without `stepping`."""
    survey = run_steps(source, context, stepping) if stepping and steps_of(source) else _survey_base(source, context)
    if not survey.features:
        raise DataError("The records have no features.")
    if reshape:
        survey = retyping.reshape(survey, reshape, context)
    for name in context.kinds:
        if name not in survey.features:
            raise unknown(f"feature in {option('kind')}", name, survey.features)
    survey = retyping.apply_kinds(survey, context.kinds)
    retyping.ask_about_resizing(survey, context)
    return survey


def run_steps(source: Source, context: Context, stepping: Stepping) -> Survey:
    """The survey of what the last step of a source gives."""
    steps = _fuse(cast(Sequence[Step], steps_of(source)))
    downstreams = [Downstream()]  # After the source, and then after each step.
    for step in reversed(steps):
        downstreams.insert(0, step.precede(downstreams[0]))
    undeclared = _undeclare(context, downstreams[0])

    def lend(number: int) -> StepContext:
        return StepContext(
            runner=stepping.runner,
            folder=storage.join(stepping.folder, str(number)),
            splitting=stepping.splitting,
            is_sample=stepping.is_sample,
            conversion=context,
            for_sources=replace(undeclared, scratch=storage.join(context.scratch, f"step-{number}")),
            downstream=downstreams[number],
        )

    base = base_of(source)
    survey = _survey_base(base, _tell_base(base, context, downstreams[0]))
    survey = replace(survey, features=survey.features | dict(base.schema or {}))
    survey = lend(0).examine(_add_to_stamp(survey, base.describe()))
    for number, step in enumerate(steps, 1):
        bytes_each = step.estimate_memory(survey, is_sample=stepping.is_sample)
        require_memory(
            "A step", survey.count, bytes_each, f"Convert the source in parts, with {option('append', True)}"
        )
        survey = _add_to_stamp(step.apply(survey, lend(number)), step.describe())
        if not survey.count:
            raise DataError("No record is left after the steps.")
    return survey


def _fuse(steps: Sequence[Step]) -> list[Step]:
    fused: list[Step] = []
    for step in steps:
        if fused and (both := fused[-1].fuse(step)):
            fused[-1] = both
        else:
            fused.append(step)
    return fused


def _undeclare(context: Context, downstream: Downstream) -> Context:
    """The context for what goes into steps. Its dtypes are known only where no function makes the records anew."""
    dtypes = {name: feature.dtype for name, feature in context.declared.items()} | dict(context.casts)
    casts = {name: dtype for name, dtype in dtypes.items() if dtype in _UNNARROWED and not downstream.makes_records}
    return replace(context, declared={}, casts=casts, reshaped=frozenset(), is_partial=True, new_classes=False)


def _tell_base(base: Source, context: Context, downstream: Downstream) -> Context:
    if base.schema is not None:
        context = replace(_undeclare(context, downstream), declared=base.schema, is_partial=base.schema.partial)
    elif not downstream.keeps_features:
        context = _undeclare(context, downstream)
    return replace(context, feeds_function=downstream.makes_records, allow_large_images=downstream.reads_large_images)


def _survey_base(base: Source, context: Context) -> Survey:
    """Steps make records of any size, so what a source leaves out is weighed before them."""
    survey = base.survey(context)
    if not survey.count:
        raise DataError("The source has no records.")
    size = sum(item.size for item in survey.left_out)
    may_choose = base.arguments().get("features", ()) is None
    if survey.features and size > survey.size and may_choose:
        largest = max(survey.left_out, key=lambda item: item.size)
        context.decisions.ask(
            f"Most of the source would be left out ({size_text(size)} of {size_text(size + survey.size)}), above all "
            f"{largest.name}: {largest.reason}.",
            Answer("only the rest is wanted", {"features": list(survey.features)}),
        )
    return survey


def _add_to_stamp(survey: Survey, described: object) -> Survey:
    """A later function keeps its work by this stamp, which must therefore change with any option before it."""
    return replace(survey, stamp=lambda: digest([survey.stamp(), described]))
