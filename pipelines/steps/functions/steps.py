"""`map`, `filter`, `flat_map` and `map_batches`: all that follow one another are one stage of the job.

Nobody knows what a function gives until it has run, and it must run only once. So each task reads some of the source,
passes it through all functions that follow one another, and spools what comes out into a folder that outlives a kill.
That spool is the new source. The folder is named by a digest of the source and the functions, and each task's
checkpoint there has the stamps of the files that the functions have imported or read.
"""

import math
import sys
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from shardwright import storage
from shardwright.blocks import json_values
from shardwright.blocks.columns import Block, Reject
from shardwright.blocks.conform import stored_recipes
from shardwright.converters import spool
from shardwright.converters.source import EXAMPLES, Context, Part, PartTask, Rows, Survey, digest, spans, too_many
from shardwright.converters.surveys import conform_survey, derive
from shardwright.errors import DataError, UsageError, counted, listing
from shardwright.format.manifest import WORK
from shardwright.pipelines.steps.functions import user_code
from shardwright.pipelines.steps.functions.calls import Caller, Effects
from shardwright.pipelines.steps.functions.fingerprint import Walk, fingerprint, list_distributions
from shardwright.pipelines.steps.functions.module_state import ModuleState
from shardwright.pipelines.steps.functions.opened_files import are_unchanged, note_files
from shardwright.pipelines.steps.functions.records import Marked, Marks, marks_of
from shardwright.pipelines.steps.passes import word_changes
from shardwright.pipelines.steps.retyping import ask_about_resizing
from shardwright.pipelines.steps.step import Downstream, Step, StepContext, require_count
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.tasks import Checkpoints, Stage, report

_TASKS, _TASK_BYTES = 64, 32_000_000
_SPOOLED_BLOCK_BYTES = 3000
_SAMPLE, _FLAT_MAP_SAMPLE = 256, 4
_RAN_AGAIN = "The source, a function or what it uses may have changed since the unfinished run, so the steps ran again."


@dataclass
class FunctionStep(Step):
    """A step that runs the user's code. A manifest names the function, and never holds it."""

    function: Callable[..., Any]

    is_replayable = False
    makes_records: ClassVar[bool] = True
    gives_many: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"{self.method} takes a function, or a class of them, not {self.function!r}.")

    @abstractmethod
    def run(self, caller: Caller, blocks: Iterator[Marked]) -> Iterator[Marked]:
        """On a worker."""

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # A functools.partial has no name.
        return str(getattr(function, "__name__", type(function).__name__))

    @property
    def records_a_call(self) -> int:
        return 1

    def options(self) -> dict[str, Any]:
        return super().options() | {"function": self.name}

    @classmethod
    def from_flag(cls, text: str, **details: Any) -> Self:
        return cls(user_code.InFile.parse(text))

    def precede(self, downstream: Downstream) -> Downstream:
        downstream = replace(downstream, runs_function=True, reads_large_images=False)
        return replace(downstream, keeps_features=False, makes_records=True) if self.makes_records else downstream

    def fuse(self, following: Step) -> Step | None:
        return _Functions([self]).fuse(following)

    def estimate_memory(self, survey: Survey, *, is_sample: bool) -> float:
        """Each record's origin, twice while those are joined, and what is known of a task's spooled blocks."""
        return 0 if is_sample else 16 + _SPOOLED_BLOCK_BYTES * survey.size / survey.count / _TASK_BYTES

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        return _Functions([self]).apply(survey, context)


class Map(FunctionStep):
    """`function(record)` gives the new record. A class in its place is built once on each worker.

    The function runs in other processes, so what it changes there does not come back. What the script has set in its
    own modules, such as `prep.SCALE = 100`, reaches the workers, but a setting of an installed library does not. Each
    worker starts from a copy of a global random generator, so seed one from the record. A class is built with no
    arguments, or with those of a `functools.partial`.

    An image is decoded only if the function looks at it, and keeps its stored bytes if it is passed on unchanged. New
    pixels under its name stay an image while they have its dtype and channels, and likewise for volumes and signals. A
    label, boxes and points keep their kind while their values stay the same. A partial schema marks a new feature.
    """

    def run(self, caller: Caller, blocks: Iterator[Marked]) -> Iterator[Marked]:
        return caller.map(blocks)


class Filter(FunctionStep):
    """Keep the records for which `function(record)` is true."""

    makes_records = False

    def run(self, caller: Caller, blocks: Iterator[Marked]) -> Iterator[Marked]:
        return caller.filter(blocks)


class FlatMap(FunctionStep):
    """`function(record)` gives or yields any number of records, which stay in one split.

    Shares of splits therefore count the calls. Memory stays bounded, however many records a call yields. A call that
    fails gives nothing.
    """

    gives_many = True

    def run(self, caller: Caller, blocks: Iterator[Marked]) -> Iterator[Marked]:
        return caller.flat_map(blocks)


@dataclass
class MapBatches(FunctionStep):
    """`function(batch)` takes and gives a dict of arrays or lists, for up to `size` records.

    Numbers and arrays of one shape come stacked, and all else as a list. If it gives as many records as it took, they
    must be in the same order. Otherwise the whole batch stays in one split, so use `filter` to drop records. A call
    that fails makes all of its records bad.
    """

    size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("The size of a batch", self.size)

    @property
    def records_a_call(self) -> int:
        return self.size

    def run(self, caller: Caller, blocks: Iterator[Marked]) -> Iterator[Marked]:
        return caller.map_batches(blocks, self.size)


@dataclass
class _Functions(Step):
    """Functions that follow one another, so that what one gives goes to the next in memory."""

    steps: Sequence[FunctionStep]

    def options(self) -> dict[str, Any]:
        return {"steps": [step.describe() for step in self.steps]}

    def precede(self, downstream: Downstream) -> Downstream:
        for step in reversed(self.steps):
            downstream = step.precede(downstream)
        return downstream

    def fuse(self, following: Step) -> Step | None:
        return _Functions([*self.steps, following]) if isinstance(following, FunctionStep) else None

    def estimate_memory(self, survey: Survey, *, is_sample: bool) -> float:
        return self.steps[0].estimate_memory(survey, is_sample=is_sample)

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        conversion = context.conversion
        ask_about_resizing(survey, conversion)
        conversion.decisions.require_answers()  # Functions may run for hours.
        declared = {
            name: feature
            for name, feature in (conversion.declared if context.downstream.keeps_features else {}).items()
            if name not in conversion.reshaped and not (conversion.new_classes and feature.classes)
        }
        source, notes = conform_survey(survey), list(survey.notes)
        task_rows = self._cut_tasks(source, context.is_sample)
        results = self._run_stage(source, task_rows, declared, context, notes)
        output = _survey_output(replace(source, notes=notes), results, declared, conversion)
        output = replace(
            output,
            features=self._carry_meanings(survey.features, output.features, conversion),
            record=self._word_record(survey.record or "a record of the source"),
            scale=survey.scale * survey.count / sum(rows.count for rows in task_rows),
        )
        return context.examine(output)

    def _cut_tasks(self, survey: Survey, is_sample: bool) -> list[Rows]:
        """The workers have no say in this, since a function of batches can tell where they are cut."""
        if is_sample:
            most = _FLAT_MAP_SAMPLE if any(step.gives_many for step in self.steps) else _SAMPLE
            return [Rows.sample(survey.count, most)]
        rows = math.ceil(survey.count / max(_TASKS, survey.size / _TASK_BYTES))
        batch = max(step.records_a_call for step in self.steps)
        return spans(survey.count, batch * math.ceil(rows / batch))

    def _run_stage(
        self,
        survey: Survey,
        task_rows: Sequence[Rows],
        declared: Mapping[str, Feature],
        context: StepContext,
        notes: list[str],
    ) -> list["_FunctionResult"]:
        started, runner = time.time_ns(), context.runner
        packages = {user_code.own_package(step.function) for step in self.steps} - {""}
        walk = Walk([(step.describe(), user_code.load(step.function)) for step in self.steps], packages)
        state = ModuleState.of(
            walk, lambda compare, large: runner.run(Stage("Comparing modules", compare, [large], isolated=True))[0][0]
        )
        budget = context.conversion.budget(sys.maxsize)
        shared = _Shared(self.steps, state, started, marks_of(survey.features), declared, budget)
        inputs = [survey.stamp(), survey.count, fingerprint([survey.features, survey.recipes, survey.splits, declared])]
        token = digest([walk.fingerprint, list_distributions(), *inputs])
        checkpoints = _open_checkpoints(context.folder, token, len(task_rows), notes)
        tasks = [
            _FunctionTask(
                rows,
                survey.part(rows),
                url=storage.join(checkpoints.folder, str(number)),
                splits=None if survey.splits is None else survey.splits[1][rows.positions()],
            )
            for number, rows in enumerate(task_rows)
        ]
        label, records = f"Running {listing([step.name for step in self.steps], 3)}", [rows.count for rows in task_rows]
        work = partial(_run_task, shared=shared)
        (results,) = runner.run(Stage(label, work, tasks, records, isolated=True, checkpoints=checkpoints))
        return results

    def _carry_meanings(
        self, before: Mapping[str, Feature], after: Mapping[str, Feature], context: Context
    ) -> dict[str, Feature]:
        """Filters change no value, so after those alone, what the features meant before still holds."""
        features, only_filters = dict(after), not any(step.makes_records for step in self.steps)
        for name, feature in after.items():
            if name in before and only_filters:
                old = before[name]
                columns = old.columns if old.shape[-1:] == feature.shape[-1:] else None
                features[name] = replace(feature, columns=columns, units=old.units, groups=old.groups, swap=old.swap)
            elif feature.traits.holds_json and name not in before and name not in context.declared:
                context.decisions.take(json_values.explain_json_choice(name))
        return features

    def _word_record(self, before: str) -> str:
        names = " and then ".join(step.name for step in self.steps if step.makes_records)
        if any(step.gives_many for step in self.steps):
            return f"one of those that {names} gives for {before}"
        return f"what {names} gives for {before}" if names else before


def _open_checkpoints(parent: str, token: str, count: int, notes: list[str]) -> Checkpoints["_FunctionResult"]:
    """Work for another token goes. So does all if a file has changed, since what one task has read may serve all."""
    folder = storage.join(parent, token)
    checkpoints = Checkpoints[_FunctionResult](
        folder, "task", lambda result: all(map(spool.is_whole, result.blocks)), notes
    )
    is_valid = all(are_unchanged(result.files) for result in checkpoints.read(count).values())
    for name in storage.names(parent):
        if name != token or not is_valid:
            storage.delete_tree(storage.join(parent, name))
            notes.append(_RAN_AGAIN)
    return checkpoints


# On a worker.


@dataclass(frozen=True)
class _FunctionTask(PartTask):
    """Its blocks are saved under names that start with `url`. `splits` has the source's own split of each row."""

    url: str
    splits: Array | None


@dataclass(frozen=True)
class _FunctionResult:
    """What a task has spooled.

    Attributes:
        sources: The position in the source from which each record and reject came.
        marks: Each feature's mark; None where its values have none, or differ in it.
        files: The stamps of the files that the functions have imported or read.
    """

    blocks: list[spool.SpooledBlock]
    sources: Array
    marks: dict[str, Feature | None]
    effects: Effects
    files: dict[str, str]


@dataclass(frozen=True)
class _Shared:
    """What all tasks share. `started` is a time in nanoseconds, and `budget` how many records may be bad at most."""

    steps: Sequence[FunctionStep]
    state: ModuleState
    started: int
    marks: Marks
    declared: Mapping[str, Feature]
    budget: int


def _run_task(task: _FunctionTask, shared: _Shared) -> _FunctionResult:
    with note_files(shared.started, task.url.rpartition(WORK)[0] + WORK) as files:
        shared.state.take_on()
        result = _spool_output(task, shared)
    return replace(result, files=files)


def _spool_output(task: _FunctionTask, shared: _Shared) -> _FunctionResult:
    effects, sources = Effects(), [np.zeros(0, np.int64)]
    blocks: list[spool.SpooledBlock] = []
    problems: list[str] = []
    marks: dict[str, Feature | None] = {}
    for marked in _run_functions(task, shared, effects):
        block, from_positions = _renumber(marked.block)
        if not len(from_positions):
            continue
        problems += [f"{task.part.origin(reject.position)}: {reject.reason}" for reject in marked.block.rejects]
        if len(problems) > shared.budget:
            raise too_many(problems, len(problems), shared.budget, exact=False)
        blocks.append(spool.save(f"{task.url}-{len(blocks)}", block, "", from_positions))
        sources.append(from_positions)
        filled = [name for name, column in block.columns.items() if len(column.shapes)]
        _merge_marks(marks, {name: marked.marks.get(name) for name in filled})
    return _FunctionResult(blocks, np.concatenate(sources), marks, effects, files={})


def _run_functions(task: _FunctionTask, shared: _Shared, effects: Effects) -> Iterator[Marked]:
    def read() -> Iterator[Marked]:
        for block in task.part.blocks():
            effects.changes.update(block.notes)
            yield Marked(block, shared.marks)
            report(len(block) + len(block.rejects))

    splits = {} if task.splits is None else dict(zip(task.rows.positions().tolist(), task.splits.tolist(), strict=True))
    last = max((i for i, step in enumerate(shared.steps) if step.makes_records), default=None)
    blocks = read()
    for index, step in enumerate(shared.steps):
        function = user_code.build(step.function, f"{shared.state.job}:{index}")
        declared = shared.declared if index == last else {}
        caller = Caller(step.name, function, declared=declared, split_of=lambda at: splits.get(at, 0), effects=effects)
        blocks = step.run(caller, blocks)
    return blocks


def _renumber(block: Block) -> tuple[Block, Array]:
    """The block with its records and rejects numbered from 0, and the position that each had."""
    positions = np.concatenate([block.positions, np.array([reject.position for reject in block.rejects], np.int64)])
    order = np.argsort(positions, kind="stable")
    numbers = np.argsort(order)
    rejects = [
        Reject(number, bad.reason) for number, bad in zip(numbers[len(block) :].tolist(), block.rejects, strict=True)
    ]
    rejects.sort(key=lambda reject: reject.position)
    return Block(numbers[: len(block)], block.columns, tuple(rejects)), positions[order]


def _merge_marks(marks: dict[str, Feature | None], others: Mapping[str, Feature | None]) -> None:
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


# What the tasks have spooled, as a survey.


@dataclass(frozen=True)
class _OutputPart:
    """Spooled records, whose origins are those of the source's records that they came from."""

    spooled: spool.SpoolPart
    source: Part

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        return self.spooled.blocks(only)

    def origin(self, position: int) -> str:
        return self.source.origin(int(self.spooled.origin(position)))


def _survey_output(
    survey: Survey, found: Sequence[_FunctionResult], declared: Mapping[str, Feature], context: Context
) -> Survey:
    spooled = spool.Spool([block for result in found for block in result.blocks])
    sources = np.concatenate([result.sources for result in found])

    def part(rows: Rows) -> _OutputPart:
        own = sources[rows.start : rows.stop]
        return _OutputPart(spooled.part(rows), survey.part(Rows.span(int(own.min()), int(own.max()) + 1)))

    _admit(spooled, part, context.budget(max(spooled.count, survey.count, survey.most_before)))
    marks: dict[str, Feature | None] = {}
    for result in found:
        _merge_marks(marks, result.marks)
    features = _infer_features(spooled, marks, survey.features, declared)
    notes = [*survey.notes, *_effect_notes([result.effects for result in found])]
    for name, before in survey.features.items():
        if name not in features or name in declared:
            continue
        if before.classes and not features[name].classes:
            notes.append(
                f"The steps changed the values of {name}, so it has lost its class names. A schema gives it new ones."
            )
        if before.traits.coordinates and not features[name].traits.coordinates:
            notes.append(f"The steps changed the values of {name}, so it is a plain array. A schema marks it again.")
    token = digest(block.crc for block in spooled.blocks)
    return derive(
        survey,
        sources,
        are_siblings=any(result.effects.has_siblings for result in found),
        features=features,
        size=sum(spooled.observed.sizes.values()),
        part=part,
        stamp=lambda: digest([survey.stamp(), token]),
        notes=notes,
        recipes=stored_recipes(features),
    )


def _admit(spooled: spool.Spool, part: Callable[[Rows], Part], budget: int) -> None:
    """Stop if too many records are bad, or none is left."""
    problems = spooled.problems
    if len(problems) > budget or (problems and not spooled.observed.records):
        examples = list(islice(_problems(spooled, part), EXAMPLES))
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


def _infer_features(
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
    filters = [f"The filter {name} left out {counted(count, 'record')}." for name, count in dropped.items()]
    return word_changes(changes) + filters
