"""What each step is asked to do, checked as it is asked. Sources hold these, so nothing here imports a source."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from shardwright import storage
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


def _require_name(what: str, value: Any) -> None:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{what} is the name of a feature, not {value!r}.")


@dataclass(frozen=True)
class Join(Step):
    """`table` is a source, or the URL of a table's file. `on` is "KEY", or "KEY=COLUMN" where their names differ."""

    method = "join"
    table: Any
    on: str

    def __post_init__(self) -> None:
        _require_name("The key of a join", self.on)
        if isinstance(self.table, str | os.PathLike):
            object.__setattr__(self, "table", storage.locate(self.table))
        elif not hasattr(self.table, "survey"):
            raise UsageError(
                f"join takes a path or a source, such as sw.Table(...), not a {type(self.table).__name__}."
            )

    @property
    def name(self) -> str:
        """The table, as messages call it."""
        return storage.shown(self.table) if isinstance(self.table, str) else "the joined table"

    def keys(self, features: Collection[str]) -> tuple[str, str]:
        """The key's name among the records' `features`, and in the table."""
        key, is_renamed, column = self.on.partition("=")
        if self.on in features or not is_renamed:
            return self.on, self.on
        return key, column

    def arguments(self) -> dict[str, Any]:
        return {"table": self.table if isinstance(self.table, str) else self.table.describe(), "on": self.on}


@dataclass(frozen=True)
class Windows(Step):
    method = "windows"
    size: int
    step: int
    by: tuple[str, ...]

    def __post_init__(self) -> None:
        require_count("The size of a window", self.size)
        require_count("The step between windows", self.step)
        for name in self.by:
            _require_name("What windows go by", name)

    @property
    def overlap(self) -> int:
        """How many of the windows after one share records with it."""
        return (self.size - 1) // self.step

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size, "stride": self.step, "by": list(self.by) or None}


@dataclass(frozen=True)
class Tiles(Step):
    """`size` and `step` each have a height and a width."""

    method = "tiles"
    size: tuple[int, int]
    step: tuple[int, int]

    @classmethod
    def parse(cls, size: Any, step: Any) -> "Tiles":
        sides = _sides("The size of a tile", size)
        return cls(sides, sides if step is None else _sides("The step between tiles", step))

    def arguments(self) -> dict[str, Any]:
        return {"size": list(self.size), "stride": list(self.step)}


def _sides(what: str, given: Any) -> tuple[int, int]:
    """A height and a width, from one number, a pair, or text such as "256x512"."""
    words = [str(side) for side in given] if isinstance(given, tuple | list) else str(given).lower().split("x")
    if len(words) not in (1, 2) or not all(word.isdecimal() and int(word) for word in words):
        raise UsageError(f"{what} is a number of pixels from 1 up, or a height and a width, not {given!r}.")
    return int(words[0]), int(words[-1])


@dataclass(frozen=True)
class Pack(Step):
    method = "pack"
    name: str
    length: int

    def __post_init__(self) -> None:
        _require_name("What is packed", self.name)
        require_count("The length of a packed row", self.length)

    def arguments(self) -> dict[str, Any]:
        return {"name": self.name, "length": self.length}
