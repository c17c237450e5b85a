"""Problems, grouped: a count and the first examples, never a line for each record."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from shardwright.errors import counted

ERROR, WARNING = "error", "warning"
EXAMPLES = 3
JSON_VERSION = 1


@dataclass(frozen=True)
class Example:
    """Where a problem is. `record` counts within the shard; `offset` is in its uncompressed bytes."""

    detail: str
    shard: str | None = None
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        place = [
            self.shard,
            None if self.record is None else f"record {self.record}",
            None if self.offset is None else f"byte {self.offset}",
        ]
        return ": ".join(filter(None, [", ".join(filter(None, place)), self.detail]))


@dataclass(frozen=True)
class Problem:
    """One kind of thing that is wrong. `code` is stable (docs/validating.md); `message` is for people."""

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
        subject = ", ".join(
            filter(None, [self.split and f"split {self.split}", self.feature and f"feature {self.feature!r}"])
        )
        amount = f" ({counted(self.count, self.unit)})" if self.unit else ""
        return f"{subject}: {self.message}{amount}" if subject else self.message + amount

    def __str__(self) -> str:
        return "\n".join([f"{self.severity}: {self.headline}", *(f"    {example}" for example in self.examples)])


def grouped(problems: Iterable[Problem]) -> list[Problem]:
    """Equal problems as one, errors first."""
    merged: dict[tuple[Any, ...], Problem] = {}
    for problem in problems:
        key = (problem.code, problem.feature, problem.split, problem.message)
        if key in merged:
            first = merged[key]
            problem = replace(
                first, count=first.count + problem.count, examples=(first.examples + problem.examples)[:EXAMPLES]
            )
        merged[key] = problem
    return sorted(merged.values(), key=lambda problem: problem.severity != ERROR)


@dataclass(frozen=True)
class Report:
    """What `validate` found. It is `ok` if there is no error; warnings do not count."""

    path: str
    records: int
    shards: int
    problems: tuple[Problem, ...]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == ERROR]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == WARNING]

    @property
    def ok(self) -> bool:
        return not self.errors

    def to_json(self) -> dict[str, Any]:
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
        verdict = (
            f"{'OK' if self.ok else 'FAILED'}: {counted(self.records, 'record')} in "
            f"{counted(self.shards, 'shard')}; {found}."
        )
        return "\n".join([*map(str, self.problems), verdict])
