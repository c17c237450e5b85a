"""What every kind of source gives to a conversion.

A source's records are numbered from 0, and that number is a record's position. The conversion first asks for a
`Survey`: the features, the number of records, and a way to get the `Part` for any `Rows`. It then sends parts to
workers, which read them as blocks. Splits, the shuffle, rejects and resuming all go by position, so a source
needs to know nothing of them, nor of the steps that follow it.
"""

import hashlib
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.stored_images import Recipe
from shardwright.converters.decisions import Decisions
from shardwright.converters.steps import Described, StepMethods
from shardwright.errors import DataError, Placeholder, UsageError, counted, option
from shardwright.format.schema import Schema
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

Task = TypeVar("Task")
Result = TypeVar("Result")
EXAMPLES = 5  # How many bad records an error shows.
_SCAN_TASKS, _FEWEST_SCANNED = 32, 256


@dataclass(frozen=True)
class Rows:
    """Ascending positions in a source, in a form small enough to send with a task.

    Attributes:
        start: The first position.
        stop: The one after the last.
        count: How many there are.
        bits: Which of that range are among them, as a compressed bitmap; None if all are.

    >>> rows = sw.Rows.of(np.array([3, 4, 9]))
    >>> rows.start, rows.stop, rows.count, rows.positions().tolist()
    (3, 10, 3, [3, 4, 9])
    """

    start: int
    stop: int
    count: int
    bits: bytes | None = None

    @classmethod
    def span(cls, start: int, stop: int) -> "Rows":
        return cls(start, stop, stop - start)

    @classmethod
    def of(cls, positions: Array) -> "Rows":
        start, stop = int(positions[0]), int(positions[-1]) + 1
        if stop - start == len(positions):
            return cls.span(start, stop)
        chosen = np.zeros(stop - start, bool)
        chosen[positions - start] = True
        return cls(start, stop, len(positions), zlib.compress(np.packbits(chosen).tobytes(), 1))

    @classmethod
    def sample(cls, count: int, most: int) -> "Rows":
        """Up to `most` positions, spread evenly over `count`."""
        return cls.of(np.unique(np.linspace(0, count - 1, most).astype(np.int64)))

    def positions(self) -> Array:
        """All of them, as an array."""
        if self.bits is None:
            return np.arange(self.start, self.stop)
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8))) + self.start


def spans(count: int, step: int) -> list[Rows]:
    return [Rows.span(start, min(count, start + step)) for start in range(0, count, step)]


def scan_spans(count: int) -> list[Rows]:
    """Tasks for a pass of a survey: enough to keep the cores busy, and none that is not worth a pipeline."""
    return spans(count, max(_FEWEST_SCANNED, math.ceil(count / _SCAN_TASKS)))


def within(positions: Array, start: int, stop: int) -> Array:
    return positions[np.searchsorted(positions, start) : np.searchsorted(positions, stop)]


class Part(Protocol):
    """Some rows of a source. It is picklable: it holds paths, never open files. It may be read more than once.

    `Source` has an example.
    """

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        """Each row once and in order, as a record or a reject. Features outside `only` may be left out."""

    def origin(self, position: int) -> str:
        """Where a user finds this record: a file and a row, or a name."""


def where(part: Part, rows: Rows) -> str:
    """Where a user finds the records of a part."""
    first, last = part.origin(rows.start), part.origin(rows.stop - 1)
    return first if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class PartTask:
    """A task that reads one part."""

    rows: Rows
    part: Part

    def where(self) -> str:
        return where(self.part, self.rows)


@dataclass(frozen=True)
class LeftOut:
    """Something in the source that is in no record, though the user did not ask to leave it out.

    Attributes:
        reason: Why, as a clause: "its sample axis has 7 entries, not 100".
        size: About how many bytes of data it holds; 0 for what is plainly no data.

    >>> sw.LeftOut("notes.txt", "it is no image")
    LeftOut(name='notes.txt', reason='it is no image', size=0)
    """

    name: str
    reason: str
    size: float = 0


@dataclass(frozen=True)
class Overlap:
    """How windows share records.

    Attributes:
        reach: How many of the windows after one share records with it.
        series: The features that tell their series apart.
        is_shuffled: Whether they have lost the order in which they were made.
    """

    reach: int
    series: tuple[str, ...] = ()
    is_shuffled: bool = False


@dataclass(frozen=True)
class Survey:
    """What a source holds. `Source` has an example.

    Attributes:
        features: The type of each value of a record, by name.
        count: The number of records.
        size: About how many bytes the values of all records take.
        part: Gives the `Part` that reads some rows.
        stamp: Gives a token that changes when the source does.
        notes: Sentences on what was skipped or normalised, where there is no doubt that this is right.
        recipes: What is done to the images of each feature that has some.
        splits: The source's own splits: their names, and each record's index into them.
        record: What one record is, as a phrase: "a row of trips.csv".
        left_out: If these are larger than `size`, the conversion asks.
        parents: For each record, a number that it shares with those that must stay in its split, such as its copies.
            Groups that should outlast this write, such as episodes, are a feature with `groups=True` instead.
        groups: For each record, a hash of its group, which steps carry along even if they drop the feature.
        is_divided: Whether `splits` are those to be written, as where a step has had to settle them beforehand.
        overlap, has_siblings: Whether the records are overlapping windows, and whether some were made of one record.
        scale: How many records the whole source has for each one here, where this is only a sample.
        most_before: The most records that there were before any step. A share of bad records may count these.
    """

    features: dict[str, Feature]
    count: int
    size: float
    part: Callable[[Rows], Part]
    stamp: Callable[[], str]
    notes: Sequence[str] = ()
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    splits: tuple[list[str], Array] | None = None
    _: KW_ONLY
    record: str = ""
    left_out: Sequence[LeftOut] = ()
    parents: Array | None = None
    groups: Array | None = None
    is_divided: bool = False
    overlap: Overlap | None = None
    has_siblings: bool = False
    scale: float = 1
    most_before: int = 0


class Mapper(Protocol):
    def __call__(self, label: str, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """`function` of each task, in parallel. Tasks must pickle; `shardwright.tasks` tells what a result may be."""


@dataclass(frozen=True)
class Context:
    """What a conversion lends to a source while it is surveyed. `Source` has an example.

    Attributes:
        map: Runs a function over tasks, on the job's workers.
        scratch: A folder that every worker sees, and that is deleted afterwards.
        declared: The features of the user's schema, or of the dataset that is added to.
        budget: How many of a number of records may be rejected.
        own_splits: True if the user asks for the source's own splits, False if for none, and None if unsaid.
        reshaped: The features that are to be reshaped afterwards. Their text must be left as text.
        is_partial: Whether the records may have features beyond those `declared`.
        new_classes: Whether a declared label may get class names that it lacks.
        deals_splits: Whether records will be dealt to splits at random, so that copies are worth finding.
        fixed: Those of `declared` that the user's schema names.
        split_by: The feature that the user splits by, which a source should not leave out.
        kinds: The kinds that the user gives to some arrays.
        feeds_function: Whether a function of the user's makes new records from the source's.
        cast_by_user: The features that the user has given a dtype, which `casts` may lack before a step.
        stored_splits: The splits that the dataset has already, and that may therefore get no record.
        allow_large_images: Whether a step reads the images piece by piece, so that they may be over the limit.
        guard: Keeps a crash of the source's tasks out of the driver; see `crash_guard`.
        decisions: Where the source says what it takes on evidence, as in `take("Skipped the row of totals.")`, and what
            it has to ask, as in `ask(text, Answer(meaning, {"keyword": value}), ...)`.
    """

    map: Mapper
    scratch: str
    declared: Mapping[str, Feature] = field(default_factory=dict)
    casts: Mapping[str, str] = field(default_factory=dict)
    budget: Callable[[int], int] = lambda count: 0
    _: KW_ONLY
    own_splits: bool | None = None
    reshaped: frozenset[str] = frozenset()
    is_partial: bool = False
    new_classes: bool = False
    deals_splits: bool = False
    fixed: frozenset[str] = frozenset()
    split_by: str | None = None
    kinds: Mapping[str, str] = field(default_factory=dict)
    feeds_function: bool = False
    cast_by_user: frozenset[str] = frozenset()
    stored_splits: frozenset[str] = frozenset()
    allow_large_images: bool = False
    guard: Callable[[Callable[[], bool] | None], None] | None = None
    decisions: Decisions = field(default_factory=Decisions)

    def wanted_dtype(self, name: str) -> str | None:
        return self.declared[name].dtype if name in self.declared else self.casts.get(name)

    def admit(self, problems: Sequence[str], count: int) -> None:
        """Fail before anything is written if the known bad records are already too many."""
        if len(problems) > self.budget(count):
            raise too_many(problems, len(problems), self.budget(count), exact=True)


def too_many(examples: Sequence[str], rejected: int, budget: int, *, exact: bool) -> DataError:
    """The error for more bad records than may be set aside. Unless `exact`, there may be more than `rejected`."""
    lines = [example.rstrip(".") + "." for example in examples[:EXAMPLES]]
    if rejected > len(lines):
        lines.append(f"... and {rejected - len(lines):,} more.")
    if budget:
        amount = counted(rejected, "record") if exact else f"At least {counted(rejected, 'record')}"
        lines.append(f"{amount} are bad, and {option('skip_bad')} allows {budget:,}. Fix the source, or allow more.")
    else:
        them = "it" if rejected == 1 else "them"
        advice = option("skip_bad", rejected if exact else Placeholder("N"))
        lines.append(f"Fix the source, or pass {advice} to set {them} aside.")
    return DataError("\n".join(lines))


def digest(tokens: Iterable[object]) -> str:
    hasher = hashlib.blake2b(digest_size=12)
    for token in tokens:
        hasher.update(ascii(token).encode() + b"\0")
    return hasher.hexdigest()


def file_stamps(urls: Sequence[str]) -> str:
    return digest((url, storage.stamp(url)) for url in urls)


def texts_in(value: Any) -> list[str]:
    """All the text in some JSON, without its keys."""
    if isinstance(value, Mapping | list | tuple):
        return [text for item in (value.values() if isinstance(value, Mapping) else value) for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


class Source(StepMethods["Source"], ABC):
    """Something that `shardwright.convert` can read. Each of its steps, such as `map`, gives a new source.

    >>> class Squares(sw.Source):
    ...     kind = "squares"
    ...     def arguments(self):
    ...         return {}
    ...     def survey(self, context):
    ...         return sw.Survey({"x": sw.Feature("int64")}, count=4, size=32, part=SquaresPart, stamp=lambda: "")
    >>> class SquaresPart:
    ...     def __init__(self, rows):
    ...         self.positions = rows.positions()
    ...     def blocks(self, only=None):
    ...         yield sw.Block(self.positions, {"x": sw.Column.dense(self.positions**2)})
    ...     def origin(self, position):
    ...         return f"square {position}"
    >>> sw.convert(Squares().windows(2), "out", quiet=True).records
    3
    >>> sw.open("out")[2]["x"].tolist()
    [4, 9]

    Attributes:
        kind: Its name in the manifest.
        schema: What its records must fit, where the conversion is given no schema.
    """

    kind: ClassVar[str]
    shuffles_by_default: ClassVar[bool] = False
    schema: Schema | None = None

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """JSON for the manifest: the keywords that build this source again."""

    @abstractmethod
    def survey(self, context: Context) -> Survey:
        """Find the features and the number of records."""

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind} | {key: value for key, value in self.arguments().items() if value is not None}

    @cached_property
    def urls(self) -> list[str]:
        """The URLs, such as s3://bucket/a.csv, among its arguments and those of its steps."""
        return [text for text in texts_in(self.arguments()) if "://" in text]

    def __repr__(self) -> str:
        given = ", ".join(f"{key}={value!r}" for key, value in self.arguments().items() if value is not None)
        return f"{type(self).__name__}({given})"

    def with_step(self, step: Described) -> "Source":
        """What each of the methods such as `map` calls."""
        return Stepped(base_of(self), (*steps_of(self), step))


class Stepped(Source):
    """A source, and the steps that are asked of it. It is a conversion that runs those, after the survey of `base`."""

    kind = "steps"

    def __init__(self, base: Source, steps: Sequence[Described]) -> None:
        self.base, self.steps = base, steps

    @property
    def shuffles_by_default(self) -> bool:  # type: ignore[override]
        return self.base.shuffles_by_default

    def arguments(self) -> dict[str, Any]:
        return {"source": self.base.describe(), "steps": [step.describe() for step in self.steps]}

    def survey(self, context: Context) -> Survey:
        raise UsageError("Steps run only in a conversion, so a source with steps has no survey of its own.")

    def __repr__(self) -> str:
        return repr(self.base) + "".join(f".{step}" for step in self.steps)


def base_of(source: Source) -> Source:
    """The source without its steps."""
    return source.base if isinstance(source, Stepped) else source


def steps_of(source: Source) -> Sequence[Described]:
    return source.steps if isinstance(source, Stepped) else ()


def parse_choices(features: Mapping[str, str] | Iterable[str] | None) -> dict[str, str] | None:
    """Chosen features as {name: what it is called in the source}, from a dict or from "[NAME=]PATH" strings."""
    if not features:
        return None
    if isinstance(features, Mapping):
        if not all(isinstance(path, str) for path in features.values()):
            raise UsageError(f"Each of {option('features')} is one name or one pattern, unlike {features!r}.")
        return dict(features)
    chosen: dict[str, str] = {}
    for text in [features] if isinstance(features, str) else features:
        name, is_renamed, path = text.partition("=")
        if not is_renamed:
            name, path = text.strip("/"), text
        if name in chosen:
            raise UsageError(f"The feature name {name!r} is given twice.")
        chosen[name] = path
    return chosen
