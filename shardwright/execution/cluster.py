"""A stage on a Beam runner of the user's choice. No runner gives results back, so they go through files."""

import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, Error, UsageError, missing_extra, spelled
from shardwright.execution import results
from shardwright.execution.sending import packed, unpacked
from shardwright.execution.session import Progress
from shardwright.execution.stage import Work, chain

_MARKER = "open"
_POLL_SECONDS = 1


@dataclass(frozen=True)
class _Outcome:
    """A task's result, or the message of the error that it raised on purpose."""

    result: Any = None
    error: str | None = None
    is_usage_error: bool = False


def run_stage(
    pipeline: Any, work: Work, tasks: Sequence[Any], weights: Sequence[int], scratch: str, progress: Progress
) -> list[Any]:
    """Each finished task advances `progress` by its weight."""
    folder = storage.join(scratch, f"results-{uuid.uuid4().hex}")
    storage.write(storage.join(folder, _MARKER), b"", sync=False)
    chain(pipeline, _run_task, enumerate(map(packed, tasks)), packed(work), folder)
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
    return [_result(folder, index) for index in range(len(tasks))]


def _run_task(element: tuple[int, bytes], work: bytes, folder: str) -> None:
    """Unexpected errors are the runner's to retry."""
    index, task = element
    if not storage.is_file(storage.join(folder, _MARKER)):
        raise DataError(f"This worker does not see {folder}. The output must be on storage that every worker shares.")
    try:
        outcome = _Outcome(unpacked(work)(unpacked(task)))
    except Error as error:
        outcome = _Outcome(error=str(error), is_usage_error=isinstance(error, UsageError))
    storage.write(storage.join(folder, str(index)), results.dumps(outcome), sync=False)


def _result(folder: str, index: int) -> Any:
    url = storage.join(folder, str(index))
    if not storage.is_file(url):
        raise DataError(f"The Beam runner ended without running task {index}. The same command resumes.")
    outcome: _Outcome = results.loads(storage.read(url))
    if outcome.error is not None:
        raise UsageError(outcome.error) if outcome.is_usage_error else DataError(outcome.error)
    return outcome.result


def _watch(folder: str, weights: Sequence[int], progress: Progress, finished: threading.Event) -> None:
    shown = 0
    while not finished.wait(_POLL_SECONDS):
        now = sum(weights[int(name)] for name in storage.names(folder) if name.isdigit())
        progress.advance(now - shown)
        shown = now


def new_pipeline(beam_options: Sequence[str], dask: str | None) -> Any:
    from shardwright.execution.beam import FnApiRunner, PipelineOptions, beam

    flags = list(beam_options)
    name = (PipelineOptions(flags).get_all_options().get("runner") or "DaskRunner").lower()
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
    finally:
        if hasattr(result, "client"):  # DaskRunner leaves its client open, and so its tasks running.
            result.client.close()
