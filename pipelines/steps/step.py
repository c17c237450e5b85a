"""What a step is, and what a conversion lends to it.

A step turns one survey into another. It runs whatever stages it needs to learn the new features and their count, and
gives parts that make the new records from parts of the old. Like a source's, its positions and values must not depend
on the workers. A bad record stays one reject, however many records it would have been in.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self, TypeVar

from shardwright.converters.source import Context, Overlap, PartTask, Source, Survey, spans
from shardwright.errors import UsageError
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.steps.retyping import apply_kinds
from shardwright.schema.dtypes import Array

Result = TypeVar("Result")
_TASKS, _SMALLEST_TASK_BYTES = 32, 1_000_000


class Step(ABC):
    """A subclass is a dataclass whose fields are its options. Only `apply` has to be written.

    Its docstring and its fields are those of the source's method, which `converters/steps.py` lists.

    Attributes:
        method: The name of that method, which is the class's in snake case.
        is_replayable: Whether a manifest holds all that it takes to build the step again.
    """

    method: ClassVar[str]
    is_replayable: ClassVar[bool] = True
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        cls.method = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @abstractmethod
    def apply(self, survey: Survey, context: "StepContext") -> Survey:
        """The survey of the records that this step makes of those of `survey`."""

    def estimate_memory(self, survey: Survey, *, is_sample: bool) -> float:
        """The bytes that the driver holds for each record of `survey`, at the least."""
        return 24

    def precede(self, downstream: "Downstream") -> "Downstream":
        """What becomes of the records that go into this step, given what becomes of those that come out."""
        return replace(downstream, keeps_features=False, reads_large_images=False)

    def fuse(self, following: "Step") -> "Step | None":
        """One step that does the work of this and the next in one stage, if there is such a one."""
        return None

    def options(self) -> dict[str, Any]:
        """As JSON, without those that are None."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: _to_json(value) for name, value in values.items() if value is not None}

    def describe(self) -> dict[str, Any]:
        """For the manifest. Its key "step" names the step, so an option of that name is "stride" there."""
        options = {"stride" if name == "step" else name: value for name, value in self.options().items()}
        return {"step": self.method} | options

    @classmethod
    def options_in(cls, described: Mapping[str, Any]) -> dict[str, Any]:
        """The options of the step whose `describe()` gave this."""
        return {"step" if key == "stride" else key: value for key, value in described.items() if key != "step"}

    @classmethod
    def from_flag(cls, text: str, **details: Any) -> Self:
        """The step that a flag with this text asks for. `details` are the texts of the flags that belong to it."""
        options = {fields(cls)[0].name: text} | details
        numbers = [field.name for field in fields(cls) if field.type is int and field.name in options]
        return cls(**options | {name: int(options[name]) for name in numbers if options[name].isdecimal()})

    def __str__(self) -> str:
        return f"{self.method}({', '.join(map(str, self.options().values()))})"


def _to_json(value: Any) -> Any:
    if isinstance(value, Source):
        return value.describe()
    return list(value) if isinstance(value, tuple) else value


def require_count(what: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise UsageError(f"{what} is a whole number from 1 up, not {value!r}.")


def require_name(what: str, value: Any) -> None:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{what} is the name of a feature, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Downstream:
    """What the later steps do with some records. The defaults are for records that go straight to the shards.

    Attributes:
        keeps_features: Whether they reach the shards with the features that they have.
        runs_function: Whether a function of the user's sees them, if only to filter them.
        makes_records: Whether such a function makes new records of them.
        makes_windows: Whether their groups and their order will tell series apart.
        reads_large_images: Whether their images are read piece by piece, and so may be beyond the limit of pixels.
    """

    keeps_features: bool = True
    runs_function: bool = False
    makes_records: bool = False
    makes_windows: bool = False
    reads_large_images: bool = False


class Splitting(Protocol):
    """What steps need of whatever settles the splits."""

    def examine(self, survey: Survey, *, windows_follow: bool, function_follows: bool) -> Survey:
        """Take the splits and the groups that the records' features tell, before a later step can drop those."""

    def find_series_features(self, survey: Survey, by: Sequence[str], size: int) -> tuple[str, ...]:
        """The features whose values no window of `size` may span: those of `by`, and those that mark groups."""

    def find_time_breaks(self, survey: Survey, series: Array) -> Array | None:
        """Whether each record is older than the one before it in its series."""

    def divide_early(self, survey: Survey, series: Array | None = None, overlap: Overlap | None = None) -> Survey:
        """Settle the splits now, unless the records that a step makes of several can be dealt one by one."""

    def will_deal(self, survey: Survey) -> bool:
        """Whether the records are still to be dealt to several splits."""


@dataclass(frozen=True, kw_only=True)
class Stepping:
    """What a conversion lends to all the steps of a source.

    Attributes:
        folder: One that every worker sees, and that a killed job finds again.
        splitting: None for a table that is joined, which has no splits.
        is_sample: Whether a few records will do, as in a dry run.
    """

    runner: Runner
    folder: str
    splitting: Splitting | None
    is_sample: bool = False


@dataclass(frozen=True, kw_only=True)
class StepContext(Stepping):
    """What one step is lent. Its `folder` is its own.

    Attributes:
        conversion: What this declares is about the records that come out of the last step.
        for_sources: The context in which to survey another source, with a scratch folder of this step's own.
    """

    conversion: Context
    for_sources: Context
    downstream: Downstream

    def scan(self, label: str, function: Callable[[PartTask], Result], survey: Survey) -> list[Result]:
        """One pass over all records, in order. Its tasks go by bytes, since a few large images are worth several."""
        count = max(1, min(_TASKS, survey.size // _SMALLEST_TASK_BYTES))
        tasks = [PartTask(rows, survey.part(rows)) for rows in spans(survey.count, math.ceil(survey.count / count))]
        return self.conversion.map(label, function, tasks)

    def examine(self, survey: Survey) -> Survey:
        """For a step that brings new values: they may have a kind of the user's, or tell splits and groups."""
        survey, later = apply_kinds(survey, self.conversion.kinds), self.downstream
        if self.splitting is None:
            return survey
        return self.splitting.examine(survey, windows_follow=later.makes_windows, function_follows=later.runs_function)
