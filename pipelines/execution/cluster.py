"""A stage on a Beam runner of the user's choice. No runner gives results back, so they go through files."""

import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, Error, StorageError, UsageError, missing_extra, spelled
from shardwright.pipelines.execution.sending import packed, unpacked
from shardwright.pipelines.execution.stage import Sequel, Work
from shardwright.storage import failures
from shardwright.tasks import Progress, dumps, loads

_MARKER = "open"
_POLL_SECONDS = 1


@dataclass(frozen=True)
class _Outcome:
    """A task's result, or the message of the error that it raised on purpose."""

    result: Any = None
    error: str | None = None
    is_usage_error: bool = False
    is_storage_error: bool = False


def run_stage(
    pipeline: Any,
    work: Work,
    tasks: Sequence[Any],
    weights: Sequence[int],
    scratch: str,
    progress: Progress,
    sequel: Sequel | None = None,
) -> list[Any]:
    """The results of `tasks`, and then those of the sequel's. Each finished task advances `progress` by its weight."""
    from shardwright.pipelines.execution.beam import beam

    folder = storage.join(scratch, f"results-{uuid.uuid4().hex}")
    storage.write(storage.join(folder, _MARKER), b"", sync=False)
    # The graph has one leaf: of two, DaskRunner runs only the last.
    needs = packed(sequel.needs) if sequel else None
    ended = _spread(pipeline, "Tasks", tasks, 0) | "Work" >> beam.Map(_run_task, packed(work), folder, needs)
    if sequel:
        later = _spread(pipeline, "LaterTasks", sequel.tasks, len(tasks))
        _ = later | "LaterWork" >> beam.Map(
            _run_sequel, packed(Work(sequel.function)), folder, beam.pvalue.AsList(ended)
        )
        weights = [*weights, *sequel.records]
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(folder, weights, progress, finished), daemon=True)
    watcher.start()
    try:
        _run(pipeline)
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        advice = spelled(
            command_line="The same command resumes; --verbose shows more.", python="The same call resumes."
        )
        raise DataError(f"The Beam runner failed: {lines[-1]}\n{advice}") from error
    finally:
        finished.set()
        watcher.join()
    return [_result(folder, index) for index in range(len(weights))]


def _spread(pipeline: Any, label: str, tasks: Sequence[Any], first: int) -> Any:
    from shardwright.pipelines.execution.beam import beam

    elements = [(index, packed(task)) for index, task in enumerate(tasks, first)]
    return pipeline | label >> beam.Create(elements, reshuffle=False) | f"Spread{label}" >> beam.Reshuffle()


def _run_task(element: tuple[int, bytes], work: bytes, folder: str, needs: bytes | None) -> tuple[int, bytes]:
    """Gives the task's number, and what a sequel needs of its result: nothing if it has failed."""
    index, task = element
    outcome = _finish(index, folder, unpacked(work), unpacked(task))
    return index, packed(unpacked(needs)(outcome.result)) if needs and outcome.error is None else b""


def _run_sequel(element: tuple[int, bytes], work: bytes, folder: str, ended: list[tuple[int, bytes]]) -> None:
    index, task = element
    if all(needed for _, needed in ended):  # Else the driver stops at that task's error, before it looks for ours.
        needed = [unpacked(needed) for _, needed in sorted(ended)]
        _finish(index, folder, unpacked(work), unpacked(task), needed)


def _finish(index: int, folder: str, work: Work, *arguments: Any) -> _Outcome:
    """Unexpected errors are the runner's to retry."""
    if not storage.is_file(storage.join(folder, _MARKER)):
        raise DataError(f"This worker does not see {folder}. The output must be on storage that every worker shares.")
    try:
        outcome = _Outcome(work(*arguments))
    except StorageError as error:
        outcome = _Outcome(error=str(error), is_storage_error=True)
    except Error as error:
        outcome = _Outcome(error=str(error), is_usage_error=isinstance(error, UsageError))
    storage.write(storage.join(folder, str(index)), dumps(outcome), sync=False)
    return outcome


def _result(folder: str, index: int) -> Any:
    url = storage.join(folder, str(index))
    if not storage.is_file(url):
        raise DataError(f"The Beam runner ended without running task {index}. The same command resumes.")
    outcome: _Outcome = loads(storage.read(url))
    if outcome.is_storage_error:
        raise StorageError(outcome.error)
    if outcome.error is not None:
        raise UsageError(outcome.error) if outcome.is_usage_error else DataError(outcome.error)
    return outcome.result


def _watch(folder: str, weights: Sequence[int], progress: Progress, finished: threading.Event) -> None:
    shown = 0
    while not finished.wait(_POLL_SECONDS):
        with failures.tolerated(retry=False):
            now = sum(weights[int(name)] for name in storage.names(folder) if name.isdigit())
            progress.advance(now - shown)
            shown = now


def runner_name(beam_options: Sequence[str]) -> str:
    from shardwright.pipelines.execution.beam import PipelineOptions

    return str(PipelineOptions(list(beam_options)).get_all_options().get("runner") or "DaskRunner").lower()


def new_pipeline(beam_options: Sequence[str], dask: str | None) -> Any:
    from shardwright.pipelines.execution.beam import FnApiRunner, PipelineOptions, beam

    flags = list(beam_options)
    name = runner_name(flags)
    runner: Any = None
    if name.startswith("direct"):  # It would first try to download Prism.
        runner = FnApiRunner()
    elif dask is not None or "dask" in name:
        try:
            import distributed  # noqa: F401 (Beam imports without it, and fails later)
            from apache_beam.runners.dask.dask_runner import DaskRunner
        except ImportError as error:
            raise missing_extra("Dask", "dask") from error
        runner = DaskRunner()
        flags.insert(0, "--dask_partition_size=1")
        if dask:
            flags.append(f"--dask_client_address={dask}")
    try:
        return beam.Pipeline(runner, PipelineOptions(flags))
    except (ValueError, ImportError) as error:
        raise UsageError(f"Beam refuses its options: {error}") from error


def _run(pipeline: Any) -> None:
    result = pipeline.run()
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        with suppress(NotImplementedError):  # Left alone, a remote job would run on, and be paid for.
            result.cancel()
        raise
    finally:
        if hasattr(result, "client"):  # DaskRunner leaves its client open, and so its tasks running.
            result.client.close()
