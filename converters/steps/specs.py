"""What each step is asked to do, checked as it is asked. Sources hold these, so nothing here imports a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from shardwright.errors import UsageError


class Step(ABC):
    method: ClassVar[str]

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """JSON for the manifest."""

    def describe(self) -> dict[str, Any]:
        return {"step": self.method} | {key: value for key, value in self.arguments().items() if value is not None}

    def __str__(self) -> str:
        return f"{self.method}({', '.join(str(value) for value in self.arguments().values() if value is not None)})"


def require_count(what: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise UsageError(f"{what} is a whole number from 1 up, not {value!r}.")


@dataclass(frozen=True)
class FunctionStep(Step):
    """A step that runs the user's code. A manifest names the function, and never holds it."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"{self.method} takes a function, or a class of them, not {self.function!r}.")

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # A functools.partial has no name.
        return str(getattr(function, "__name__", type(function).__name__))

    def arguments(self) -> dict[str, Any]:
        return {"function": self.name}


class Map(FunctionStep):
    method = "map"


class Filter(FunctionStep):
    method = "filter"


class FlatMap(FunctionStep):
    method = "flat_map"


@dataclass(frozen=True)
class MapBatches(FunctionStep):
    method = "map_batches"
    size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("The size of a batch", self.size)

    def arguments(self) -> dict[str, Any]:
        return {"function": self.name, "size": self.size}
