"""Steps that run the user's code, as one stage of the job.

Nobody knows what a function gives until it has run, and it must run only once. So each task reads some of the source,
passes it through all functions that follow one another, and spools what comes out into a folder that outlives a kill.
That spool is the new source. The folder is named by a digest of the source and the functions, and a task that has
finished leaves its result there, with the stamps of the files that the functions have imported or read.
"""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from crc32c import crc32c

from shardwright import storage
from shardwright.blocks.columns import Block, Reject
from shardwright.converters import spool, step_specs
from shardwright.converters.source import Context, Part, Rows, Stepping, Survey, digest, spans, too_many, where
from shardwright.errors import counted, listing
from shardwright.format.manifest import WORK
from shardwright.pipelines.steps import user_code
from shardwright.pipelines.steps.applying import Application, Effects
from shardwright.pipelines.steps.fingerprint import Walk, are_unchanged, fingerprint, installed, noting_files
from shardwright.pipelines.steps.function_output import FunctionResult, Functions, merge_marks, output_survey
from shardwright.pipelines.steps.module_state import ModuleState
from shardwright.pipelines.steps.values import Marked, marks_of
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.tasks import dumps, loads, report

_TASKS, _TASK_BYTES = 64, 32_000_000
_SAMPLE, _FLAT_MAP_SAMPLE = 256, 4
_RAN_AGAIN = "The source, a function or what it uses may have changed since the unfinished run, so the steps ran again."


@dataclass(frozen=True)
class _FunctionTask:
    """`splits` holds the source's own split of each row, if it has some."""

    url: str
    rows: Rows
    part: Part
    splits: Array | None

    def where(self) -> str:
        return where(self.part, self.rows)


def _run(task: _FunctionTask, functions: Functions) -> FunctionResult:
    with noting_files(functions.started, task.url.rpartition(WORK)[0] + WORK) as files:
        functions.state.take_on()
        result = _spool_output(task, functions)
    storage.write(f"{task.url}.done", dumps((result, files)), sync=False)
    return result


def _spool_output(task: _FunctionTask, functions: Functions) -> FunctionResult:
    effects, sources = Effects(), [np.zeros(0, np.int64)]
    blocks: list[spool.SpooledBlock] = []
    problems: list[str] = []
    marks: dict[str, Feature | None] = {}
    for marked in _through_steps(task, functions, effects):
        block, from_positions = _renumbered(marked.block)
        if not len(from_positions):
            continue
        problems += [f"{task.part.origin(reject.position)}: {reject.reason}" for reject in marked.block.rejects]
        if len(problems) > functions.budget:
            raise too_many(problems, len(problems), functions.budget, exact=False)
        blocks.append(spool.save(f"{task.url}-{len(blocks)}", block, "", from_positions))
        sources.append(from_positions)
        filled = [name for name, column in block.columns.items() if len(column.shapes)]
        merge_marks(marks, {name: marked.marks.get(name) for name in filled})
    return FunctionResult(blocks, np.concatenate(sources), marks, effects)


def _through_steps(task: _FunctionTask, functions: Functions, effects: Effects) -> Iterator[Marked]:
    def read() -> Iterator[Marked]:
        for block in task.part.blocks():
            effects.changes.update(block.notes)
            yield Marked(block, functions.marks)
            report(len(block) + len(block.rejects))

    splits = {} if task.splits is None else dict(zip(task.rows.positions().tolist(), task.splits.tolist(), strict=True))
    last = max((i for i, step in enumerate(functions.steps) if not isinstance(step, step_specs.Filter)), default=None)
    blocks = read()
    for index, step in enumerate(functions.steps):
        function = user_code.ready(step.function, f"{functions.state.job}:{index}")
        declared = functions.declared if index == last else {}
        blocks = Application(step, function, declared, lambda position: splits.get(position, 0), effects)(blocks)
    return blocks


def _renumbered(block: Block) -> tuple[Block, Array]:
    """The block with its records and rejects numbered from 0, and the position that each had."""
    positions = np.concatenate([block.positions, np.array([reject.position for reject in block.rejects], np.int64)])
    order = np.argsort(positions, kind="stable")
    numbers = np.argsort(order)
    rejects = [
        Reject(number, bad.reason) for number, bad in zip(numbers[len(block) :].tolist(), block.rejects, strict=True)
    ]
    rejects.sort(key=lambda reject: reject.position)
    return Block(numbers[: len(block)], block.columns, tuple(rejects)), positions[order]


def _earlier_result(url: str) -> tuple[FunctionResult, dict[str, str]] | None:
    """With the stamps of its files. Nothing here is synced, so after a power cut a file may be there and be wrong."""
    try:
        result, files = loads(storage.read(f"{url}.done"))
        if isinstance(result, FunctionResult) and all(_is_whole(block) for block in result.blocks):
            return result, files
    except (FileNotFoundError, ValueError, TypeError):
        pass
    return None


def _is_whole(block: spool.SpooledBlock) -> bool:
    return crc32c(storage.read(block.url)) == block.crc


def _task_rows(survey: Survey, steps: Sequence[step_specs.FunctionStep], is_sample: bool) -> list[Rows]:
    """The workers have no say in this, since a function of batches can tell where they are cut."""
    if is_sample:
        most = _FLAT_MAP_SAMPLE if any(isinstance(step, step_specs.FlatMap) for step in steps) else _SAMPLE
        return [Rows.of(np.unique(np.linspace(0, survey.count - 1, most).astype(np.int64)))]
    rows = math.ceil(survey.count / max(_TASKS, survey.size / _TASK_BYTES))
    batch = max((step.size for step in steps if isinstance(step, step_specs.MapBatches)), default=1)
    return spans(survey.count, batch * math.ceil(rows / batch))


def with_functions(
    survey: Survey, steps: Sequence[step_specs.FunctionStep], context: Context, stepping: Stepping, place: int
) -> Survey:
    """`survey` must be conformed. `place` is the number of the first of `steps` in their chain."""
    started = time.time_ns()
    packages = {user_code.own_package(step.function) for step in steps} - {""}
    walk = Walk([(step.describe(), user_code.loaded(step.function)) for step in steps], packages)
    state = ModuleState.of(walk, lambda compare, large: stepping.map("Comparing modules", compare, [large], [1], 0)[0])
    held = {
        name: feature
        for name, feature in context.declared.items()
        if name not in context.reshaped and not (context.new_classes and feature.classes)
    }
    functions = Functions(steps, state, started, marks_of(survey.features), held, context.budget(sys.maxsize))
    inputs = [survey.stamp(), survey.count, fingerprint([survey.features, survey.recipes, survey.splits, held])]
    notes = list(survey.notes)
    folder = _folder(stepping.durable, place, digest([walk.fingerprint, installed(), *inputs]), notes)
    tasks = [
        _FunctionTask(storage.join(folder, str(number)), rows, survey.part(rows), _splits(survey, rows))
        for number, rows in enumerate(_task_rows(survey, steps, stepping.is_sample))
    ]
    found = _run_tasks(tasks, functions, stepping, notes)
    output = output_survey(replace(survey, notes=notes), found, functions, context)
    inputs_read = sum(task.rows.count for task in tasks)
    return replace(output, scale=survey.scale * survey.count / inputs_read)


def _splits(survey: Survey, rows: Rows) -> Array | None:
    return None if survey.splits is None else survey.splits[1][rows.positions()]


def _folder(durable: str, place: int, token: str, notes: list[str]) -> str:
    name = f"{place}-{token}"
    for other in storage.names(durable):
        if other.startswith(f"{place}-") and other != name:
            storage.delete_tree(storage.join(durable, other))
            notes.append(_RAN_AGAIN)
    return storage.join(durable, name)


def _finished(tasks: Sequence[_FunctionTask], notes: list[str]) -> dict[str, FunctionResult]:
    """The results of an earlier run, by URL. A file that one task has read may serve all, so all or none count."""
    folder = tasks[0].url.rpartition("/")[0]
    names, found = set(storage.names(folder)), {}
    for task in tasks:
        if f"{os.path.basename(task.url)}.done" in names and (earlier := _earlier_result(task.url)):
            found[task.url], files = earlier
            if not are_unchanged(files):
                storage.delete_tree(folder)
                notes.append(_RAN_AGAIN)
                return {}
    return found


def _run_tasks(
    tasks: Sequence[_FunctionTask], functions: Functions, stepping: Stepping, notes: list[str]
) -> list[FunctionResult]:
    found = _finished(tasks, notes)
    label = listing([step.name for step in functions.steps], 3)
    if found:
        notes.append(f"Resumed: {len(found):,} of {counted(len(tasks), 'task')} were already done ({label}).")
    left = [task for task in tasks if task.url not in found]
    done = sum(task.rows.count for task in tasks if task.url in found)
    fresh = stepping.map(
        f"Running {label}", partial(_run, functions=functions), left, [t.rows.count for t in left], done
    )
    found.update(zip([task.url for task in left], fresh, strict=True))
    return [found[task.url] for task in tasks]
