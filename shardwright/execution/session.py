"""What the threads of an embedded pipeline share with their driver: tasks, progress, results and a stop."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


class Progress:
    """Told how a job advances. This base class shows nothing."""

    def start(self, label: str, total: int, unit: str, done: int = 0) -> None:
        """A stage begins, with `done` of its `total` units finished by an earlier run."""

    def advance(self, amount: int) -> None:
        """Called from any thread."""


class Stopped(Exception):
    """Another task has failed, or the user has interrupted the job."""


@dataclass
class Session:
    """One run of a pipeline. Tasks after `last` are to stop; earlier ones may yet fail first.

    The pipeline carries only the numbers of the `tasks`, because Beam makes many copies of its elements.
    """

    tasks: list[bytes]
    advance: Callable[[int], None]
    last: float = float("inf")
    results: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    running: int = 0
    changed: threading.Condition = field(default_factory=threading.Condition)

    def stop_all(self) -> None:
        with self.changed:
            self.last = -1
            self.changed.wait_for(lambda: not self.running)


SESSIONS: dict[str, Session] = {}
current_task: ContextVar[tuple[Session, int] | None] = ContextVar("current_task", default=None)


def report(records: int) -> None:
    """Called by a task after each block. It does nothing on a cluster."""
    if (current := current_task.get()) is None:
        return
    session, index = current
    session.advance(records)
    if index > session.last:
        raise Stopped
