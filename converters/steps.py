"""The steps that every source has: one line here gives a step its method, its flag, and its replay from a manifest.

A step is a plug-in: a dataclass in `pipelines/steps`, whose fields are its options. It is named here and loaded on
first use, so a conversion loads only the steps that it has, and `--help` none. A source only holds and describes them.
"""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

Chained = TypeVar("Chained")


class Described(Protocol):
    """All that a source knows of a step."""

    def describe(self) -> dict[str, Any]:
        """JSON for the manifest."""


@dataclass(frozen=True)
class Detail:
    """A flag that sets the option of its `name` in the step before it."""

    name: str
    metavar: str
    help: str
    repeats: bool = False


class StepMethod:
    """A method that takes the options of the step "MODULE:CLASS", and gives the source with that step added.

    With `metavar` and `help`, `convert` has a flag of the same name, which gives the step's first option.
    """

    def __init__(self, where: str, metavar: str = "", help: str = "", *details: Detail) -> None:
        self._where, self.metavar, self.help, self.details = where, metavar, help, details

    def load(self) -> Any:
        """The step's class."""
        return pkgutil.resolve_name(f"shardwright.pipelines.steps.{self._where}")

    def __get__(self, source: "StepMethods[Chained] | None", owner: type) -> Callable[..., Chained]:
        step = self.load()

        def method(self: StepMethods[Chained], /, *arguments: Any, **options: Any) -> Chained:
            return self.with_step(step(*arguments, **options))

        parameters = inspect.signature(step).parameters.values()
        signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *parameters])
        method.__dict__["__signature__"], method.__name__, method.__doc__ = signature, step.method, step.__doc__
        bound: Callable[..., Chained] = method.__get__(source, owner)
        return bound


_FUNCTION = "FILE.py:NAME"
_ON = Detail("on", "KEY[=COLUMN]", "The key of a join, and its name in the table if not KEY.")
_STEP = Detail("step", "N", "The distance between tiles (their size) or windows (1).")
_BY = Detail("by", "FEATURE|none", "Keep each window within one value of FEATURE.", repeats=True)


class StepMethods(Generic[Chained]):
    """Each of these gives a new source, and runs on the job's workers. docs/steps.md has examples."""

    map = StepMethod("functions.steps:Map", _FUNCTION, "Change each record with this function.")
    filter = StepMethod("functions.steps:Filter", _FUNCTION, "Keep the records for which it is true.")
    flat_map = StepMethod("functions.steps:FlatMap", _FUNCTION, "Make any number of records of each.")
    map_batches = StepMethod("functions.steps:MapBatches")
    join = StepMethod("join:Join", "TABLE", "Add the row of TABLE with the record's key.", _ON)
    tiles = StepMethod("tiles:Tiles", "SIZE", "Cut pictures into tiles, as 256 or 256x512.", _STEP)
    windows = StepMethod("windows:Windows", "N", "Stack each N consecutive records.", _STEP, _BY)
    pack = StepMethod("pack:Pack", "NAME=N", "Fill rows of N with the sequences of NAME.")

    def with_step(self, step: Described) -> Chained:
        raise NotImplementedError


STEPS = {name: member for name, member in vars(StepMethods).items() if isinstance(member, StepMethod)}
