"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from shardwright.tasks import Progress

_LOG_SECONDS = 10


class _Meter(Progress):
    """Counts a stage, and words its rate and the time left."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._label = self._unit = ""
        self._total = self._done = self._resumed = 0
        self._started = self._logged = time.monotonic()

    def start(self, label: str, total: int, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done, self._resumed = label, total, unit, done, done
        self._started = time.monotonic()
        self._show()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._show()

    def _status(self) -> str:
        text = f"{self._done:,}/{self._total:,} {self._unit}"
        rate = (self._done - self._resumed) / max(1e-9, time.monotonic() - self._started)
        if not rate:
            return text
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{text}, {rate:,.0f}/s, {left} left"

    def _show(self) -> None:
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._label}: {self._status()}", file=sys.stderr, flush=True)


class _Bar(_Meter):
    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display = display
        self._task = display.add_task("Reading", total=None, status="")

    def _show(self) -> None:
        self._display.update(
            self._task, description=self._label, total=self._total, completed=self._done, status=self._status()
        )


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Progress]:
    if quiet or not sys.stderr.isatty():
        yield Progress() if quiet else _Meter()
        return
    from rich import console, progress

    label, status = (
        progress.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")
    )
    screen = console.Console(stderr=True)
    with progress.Progress(
        label, progress.BarColumn(24), status, console=screen, transient=True, redirect_stdout=False
    ) as display:
        yield _Bar(display)
