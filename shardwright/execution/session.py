"""How a running task tells of its progress, and learns that it is to stop."""

from collections.abc import Callable
from contextvars import ContextVar


class Progress:
    """Told how a job advances. This base class shows nothing."""

    def start(self, label: str, total: int, unit: str, done: int = 0) -> None:
        """A stage begins, with `done` of its `total` units finished by an earlier run."""

    def advance(self, amount: int) -> None:
        """Called from any thread."""


class Stopped(BaseException):
    """Another task has failed, or the user has interrupted the job. No task is meant to catch this."""


listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def report(records: int) -> None:
    """Called by a task after each block. It may raise `Stopped`. On a cluster it does nothing."""
    if (listen := listener.get()) is not None:
        listen(records)
