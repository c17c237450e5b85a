"""A stage: one function over many tasks, as a Beam pipeline of one chain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from shardwright import storage
from shardwright.errors import addressing, is_command_line


@dataclass(frozen=True)
class Work:
    """A stage's function, as it is sent to workers. They word their errors for whoever started the job."""

    function: Callable[[Any], Any]
    command_line: bool = field(default_factory=is_command_line)

    def __call__(self, task: Any) -> Any:
        with addressing(self.command_line), storage.explained():
            return self.function(task)


def chain(pipeline: Any, function: Callable[..., None], elements: Iterable[Any], *arguments: Any) -> None:
    """One chain with one leaf: of two, DaskRunner runs only the last."""
    from shardwright.execution.beam import beam

    spread = pipeline | "Tasks" >> beam.Create(list(elements), reshuffle=False) | "Spread" >> beam.Reshuffle()
    _ = spread | "Work" >> beam.Map(function, *arguments)
