"""For a source whose C library a damaged file can crash, or send round in circles: keep that out of the driver.

Such a source calls `guard` before it opens a file, and from then on opens files only in tasks, as `run_apart`
does. It wraps each use of its library in `tasks.reading`, so that the error names the file.

A conversion thus reads HDF5 and LMDB in worker processes even with one worker. From Python, a small source is instead
tried in one spare process, which waits for the next conversion and ends with the program. On Linux, an endless loop is
an error after 10 seconds or so; a slow store, a huge chunk or a slow function is never taken for one.
"""

import operator
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from shardwright import storage
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Context, Rows, Source
from shardwright.errors import Error

Result = TypeVar("Result")
_SMALL_BYTES, FEW_FILES = 64_000_000, 200


def guard(source: Source, urls: Sequence[str], context: Context) -> None:
    """Have the job's tasks run in processes, unless the source is small and proves harmless."""
    if context.guard is None:
        return
    if len(urls) > FEW_FILES or any(map(storage.is_remote, urls)) or sum(map(storage.size, urls)) > _SMALL_BYTES:
        context.guard(None)
        return
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        context.guard(partial(_read_if_small, source, replace(_make_sendable(context), scratch=scratch)))


def run_apart(function: Callable[[Context], Result], context: Context) -> Result:
    """`function(context)` as a lone task, which never goes to a cluster, so that its result need only pickle.

    What it takes and asks is added to the context's decisions.
    """
    task = partial(_collect_decisions, function, replace(_make_sendable(context), decisions=Decisions()))
    results, decisions = context.map("Reading the layout", operator.call, [task])[0]
    context.decisions.taken += [taken for taken in decisions.taken if taken not in context.decisions.taken]
    context.decisions.questions += decisions.questions
    if not results:
        context.decisions.require_answers()
    return results[0]


def _collect_decisions(function: Callable[[Context], Result], context: Context) -> tuple[list[Result], Decisions]:
    """No result where it stopped to ask. Only the driver can word a question, as only it knows the command."""
    try:
        return [function(context)], context.decisions
    except Error:
        if not context.decisions.questions:
            raise
        return [], context.decisions


def _read_if_small(source: Source, context: Context) -> bool:
    survey = source.survey(context)
    if survey.size > _SMALL_BYTES:
        return False
    for _ in survey.part(Rows.span(0, survey.count)).blocks():
        pass
    return True


def _make_sendable(context: Context) -> Context:
    return replace(context, map=_map_in_turn, guard=None)


def _map_in_turn(label: str, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    return [function(task) for task in tasks]
