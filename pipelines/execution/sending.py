"""What the driver sends to a worker, here or on a cluster: a stage's `Work`, and an `Assignment` for each task.

Both go as pickles. Lambdas, closures and the code of a script or a notebook travel whole.
"""

import io
import marshal
import pickle
import sys
import threading
import types
import zlib
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle

from shardwright import storage, tasks
from shardwright.errors import addressing, is_command_line
from shardwright.storage import credentials, failures

ATTEMPTS = 3  # Of a task during an outage. Each request in it has had its own retries.
# cloudpickle keeps its list of the modules to send whole in a global.
lock = threading.RLock()


class Assignment(NamedTuple):
    """A task, and the URL for its result, if that is to be kept."""

    task: Any
    checkpoint: str | None


def order_for(stage: tasks.Stage[Any], number: int) -> Assignment:
    return Assignment(stage.tasks[number], stage.checkpoints.url(number) if stage.checkpoints else None)


@dataclass(frozen=True)
class Work:
    """A stage's function as every worker runs it: with the driver's secrets and wording, retries and checkpoints."""

    function: Callable[[Any], Any]
    command_line: bool = field(default_factory=is_command_line)
    secrets: dict[str, credentials.Secret] = field(default_factory=credentials.known_secrets, repr=False)

    def __call__(self, order: Assignment) -> Any:
        credentials.learn(self.secrets)
        listen, reported = tasks.listener.get(), 0

        def count(records: int) -> None:
            nonlocal reported
            reported += records
            listen(records)

        # A failure sticks to the context in which it was noted, so each attempt gets a new one.
        for _ in range(ATTEMPTS - 1):
            try:
                return Context().run(self._attempt, order, count)
            except failures.Outage:
                count(-reported)
        return Context().run(self._attempt, order, count)

    def _attempt(self, order: Assignment, listen: Callable[[int], None]) -> Any:
        tasks.listener.set(listen)
        with addressing(self.command_line), storage.watch_failures(), storage.explain_errors():
            result = self.function(order.task)
            if order.checkpoint:
                storage.write(order.checkpoint, tasks.dumps(result), sync=False)
            return result


def pack(value: Any) -> bytes:
    return zlib.compress(to_pickle(value), 1)


def unpack(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))


def to_pickle(value: Any) -> bytes:
    file = io.BytesIO()
    dump(value, file)
    return file.getvalue()


def dump(value: Any, file: Any) -> None:
    with lock:
        pickler = _Pickler(file)
        try:
            pickler.dump(value)
        finally:
            for module in pickler.sent_whole:
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle names any loaded module, trusting that the worker can import it. This checks that first."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.sent_whole: list[types.ModuleType] = []
        self._checked = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle would drop its file's name, which an error must give.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.FunctionType | type) and value.__module__ not in self._checked:
            self._checked.add(value.__module__)
            module = sys.modules.get(value.__module__)
            if module is not None and not can_be_imported(module):
                cloudpickle.register_pickle_by_value(module)
                self.sent_whole.append(module)
        return super().reducer_override(value)


def can_be_imported(module: types.ModuleType) -> bool:
    """A module that was loaded from a path, as test runners and plug-in systems do it, cannot."""
    top = module.__name__.partition(".")[0]
    if top == "shardwright" or top in sys.stdlib_module_names or not getattr(module, "__file__", None):
        return True
    return any(finder.find_spec(top, None) for finder in sys.meta_path)
