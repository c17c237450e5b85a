"""A stage: one function over many tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright import storage
from shardwright.errors import addressing, is_command_line
from shardwright.storage import credentials


@dataclass(frozen=True)
class Work:
    """A stage's function, as it is sent to workers. They word their errors for whoever started the job."""

    function: Callable[..., Any]
    command_line: bool = field(default_factory=is_command_line)
    secrets: dict[str, credentials.Secret] = field(default_factory=credentials.known, repr=False)

    def __call__(self, *arguments: Any) -> Any:
        credentials.learn(self.secrets)
        with addressing(self.command_line), storage.watched(), storage.explained():
            return self.function(*arguments)


@dataclass(frozen=True)
class Sequel:
    """A stage that may start only when the one before it has ended, and that needs a little of each of its results.

    Attributes:
        function: It takes a task, and a list of what `needs` gives for each result of the stage before.
    """

    function: Callable[[Any, list[Any]], Any]
    tasks: Sequence[Any]
    records: Sequence[int]
    needs: Callable[[Any], Any]
