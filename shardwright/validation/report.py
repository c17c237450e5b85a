"""Problems, grouped: a count and the first examples, never a line for each record."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from shardwright.errors import counted

ERROR, WARNING = "error", "warning"
EXAMPLES = 3  # How many a problem keeps.
JSON_VERSION = 1


@dataclass(frozen=True)
class Example:
    """Where a problem is. `record` counts within the shard; `offset` is in its uncompressed bytes."""

    detail: str
    shard: str | None = None
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        place = [self.shard] if self.shard else []
        if self.record is not None:
            place.append(f"record {self.record}")
        if self.offset is not None:
            place.append(f"byte {self.offset}")
        return ": ".join(part for part in (", ".join(place), self.detail) if part)


@dataclass(frozen=True)
class Problem:
    """One kind of thing that is wrong.

    These are the codes of errors:

    - `manifest`, `unreadable`: The manifest is missing or damaged; bare files hold no Examples.
    - `missing_shard`, `extra_shard`, `unreadable_shard`, `truncated_shard`, `swapped_shard`, `changed_shard`: A shard
      is not as the manifest says.
    - `corrupt_record`, `corrupt_shard`, `wrong_index`: A record fails its checksum; a shard's framing breaks off; an
      index is wrong.
    - `not_example`, `sequence_example`: A record is something else; a feature list has steps of several kinds.
    - `missing`, `kind`, `dtype`, `shape`, `encoding`, `image`, `label`, `json`: A value does not fit its feature.
    - `schema`, `range`, `not_allowed`, `not_finite`, `max_missing`, `value_count`: The user's expectations are not met.
    - `inverted`, `outside`, `misaligned`: Boxes or points do not fit their image, or each other. A box that is only a
      little over the edge, and a visible point outside, are warnings.
    - `source`, `source_count`, `source_value`: The dataset differs from its source.
    - `tpu_dtype`, `tpu_shape`: A TPU cannot take a feature.

    And these are the codes of warnings:

    - `not_finite`, `constant`: A feature has NaN or infinity; it has one value throughout.
    - `duplicate`, `missing_class`: Equal records are in two splits, whatever their `key`; a split lacks a class.
    - `unknown_feature`, `unchecked`: A name is outside the schema; a constraint of a schema.pbtxt does not carry over.
    - `rejected`, `unfinished`: Bad records were set aside; a job has left its `.work` folder.
    - `version`: A file in `versions/` is missing, damaged or left over.
    - `source_unrecorded`: Release 0.1 wrote the records and kept no decisions, and their source is read otherwise
      today.

    >>> print(sw.Problem("constant", "every record has the same value", "warning", feature="year"))
    warning: feature 'year': every record has the same value

    Attributes:
        code: A stable name for programs, such as "truncated_shard".
        message: The same for people. Its wording may change.
        severity: "error" or "warning".
        feature: The feature that it concerns, if there is one.
        split: Likewise, the split.
        count: How often it was found.
        unit: What `count` counts, such as "record" or "shard".
        examples: The first few, each with its `detail`, `shard`, `record` and `offset`.
    """

    code: str
    message: str
    severity: str = ERROR
    feature: str | None = None
    split: str | None = None
    count: int = 1
    unit: str = ""
    examples: tuple[Example, ...] = ()

    @property
    def headline(self) -> str:
        subjects = []
        if self.split:
            subjects.append(f"split {self.split}")
        if self.feature:
            subjects.append(f"feature {self.feature!r}")
        text = self.message
        if subjects:
            text = f"{', '.join(subjects)}: {text}"
        if self.unit:
            text += f" ({counted(self.count, self.unit)})"
        return text

    def __str__(self) -> str:
        return "\n".join([f"{self.severity}: {self.headline}", *(f"    {example}" for example in self.examples)])


def shard_problem(code: str, message: str, example: Example) -> Problem:
    """An error that is counted in shards."""
    return Problem(code, message, unit="shard", examples=(example,))


def group_problems(problems: Iterable[Problem]) -> list[Problem]:
    """Equal problems as one, errors first."""
    merged: dict[tuple[Any, ...], Problem] = {}
    for problem in problems:
        key = (problem.code, problem.feature, problem.split, problem.message)
        if key in merged:
            first = merged[key]
            examples = (first.examples + problem.examples)[:EXAMPLES]
            problem = replace(first, count=first.count + problem.count, examples=examples)
        merged[key] = problem
    return sorted(merged.values(), key=lambda problem: problem.severity != ERROR)


@dataclass(frozen=True)
class Report:
    """What `validate` found. Print it to see what the command shows.

    >>> _ = sw.convert(sw.Records([{"year": 2020}, {"year": 2020}]), "visits", quiet=True)
    >>> report = sw.validate("visits", quiet=True)
    >>> report.ok, [problem.code for problem in report.warnings]
    (True, ['constant'])

    Attributes:
        path: What was checked.
        records: How many records were read.
        shards: How many shards there are.
        problems: All that is wrong, errors first.
        advice: How to repair damaged shards and indexes, where there are any.
    """

    path: str
    records: int
    shards: int
    problems: tuple[Problem, ...]
    advice: str = ""

    @property
    def errors(self) -> list[Problem]:
        """The problems that fail the check."""
        return [problem for problem in self.problems if problem.severity == ERROR]

    @property
    def warnings(self) -> list[Problem]:
        """The problems that do not."""
        return [problem for problem in self.problems if problem.severity == WARNING]

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return not self.errors

    def to_json(self) -> dict[str, Any]:
        """The report as the command prints it for programs."""
        problems = [asdict(problem) | {"examples": list(map(asdict, problem.examples))} for problem in self.problems]
        return {
            "version": JSON_VERSION,
            "ok": self.ok,
            "path": self.path,
            "records": self.records,
            "shards": self.shards,
            "problems": problems,
        }

    def __str__(self) -> str:
        found = f"{counted(len(self.errors), 'error')}, {counted(len(self.warnings), 'warning')}"
        checked = f"{counted(self.records, 'record')} in {counted(self.shards, 'shard')}"
        verdict = "OK" if self.ok else "FAILED"
        lines = [*map(str, self.problems), self.advice, f"{verdict}: {checked}; {found}."]
        return "\n".join(filter(None, lines))
