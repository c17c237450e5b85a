"""A stage on Beam's in-memory runner, on threads of this process."""

import uuid
from collections.abc import Sequence
from typing import Any

from shardwright.execution.session import SESSIONS, Progress, Session, Stopped, current_task
from shardwright.execution.stage import Work, chain, packed


def run_stage(
    work: Work, tasks: Sequence[Any], workers: int, flags: Sequence[str], progress: Progress, counts_tasks: bool
) -> list[Any]:
    """With `counts_tasks`, progress is in finished tasks; without, the tasks report their own."""
    from shardwright.execution.beam import FnApiRunner, PipelineOptions, beam

    token = uuid.uuid4().hex
    session = SESSIONS[token] = Session(list(map(packed, tasks)), progress.advance)
    # Naming the runner avoids a download; its other modes open ports.
    options = PipelineOptions(list(flags), direct_running_mode="in_memory", direct_num_workers=min(len(tasks), workers))
    try:
        pipeline = beam.Pipeline(FnApiRunner(), options)
        chain(pipeline, _run_task, range(len(tasks)), work, token, counts_tasks)
        pipeline.run().wait_until_finish()
    finally:
        session.stop_all()
        del SESSIONS[token]
    if session.errors:
        raise session.errors[min(session.errors)]
    return [session.results[index] for index in range(len(tasks))]


def _run_task(index: int, work: Work, token: str, counts_tasks: bool) -> None:
    """Errors go to the driver beside the results: through Beam, each would print a hundred lines."""
    session = SESSIONS.get(token)
    if session is None:
        return
    with session.changed:
        if index > session.last:
            return
        session.running += 1
    before = current_task.set((session, index))
    try:
        session.results[index] = work(session.tasks[index])
        if counts_tasks:
            session.advance(1)
    except Stopped:
        pass
    except Exception as error:
        session.errors[index] = error
    finally:
        current_task.reset(before)
        with session.changed:
            if index in session.errors:
                session.last = min(session.last, index)
            session.running -= 1
            session.changed.notify_all()
