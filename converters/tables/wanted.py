"""What the user asks of a table's columns, in the form that a task needs while it reads them."""

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


class Names:
    """Some names of columns, of which any may be a pattern."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = frozenset(names)
        self._patterns = list(filter(is_pattern, self._names))

    def __contains__(self, name: str) -> bool:
        return name in self._names or any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)


@dataclass(frozen=True)
class Wanted:
    """The columns go by their names in the file.

    Attributes:
        columns: The columns or patterns to read, with all that is nested in them; None for all.
        as_text: The columns that are to be text. A nested one becomes JSON.
        labels: The columns that are to be labels.
        by_name: Those of `labels` whose ids are to become the class names that the file gives.
        unparsed: The columns or patterns whose cells must be spooled as text, even if they are numbers.
        mentioned: Every column that an option or a schema speaks of.
        gaps: The texts that mean a missing value.
    """

    columns: tuple[str, ...] | None = None
    as_text: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    by_name: frozenset[str] = frozenset()
    unparsed: frozenset[str] = frozenset()
    mentioned: frozenset[str] = frozenset()
    gaps: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None

    @property
    def has_patterns(self) -> bool:
        return any(map(is_pattern, self.columns or ()))

    def takes(self, name: str) -> bool:
        if self.columns is None:
            return True
        for column in self.columns:
            if f"{name}/".startswith(f"{column}/") or column.startswith(f"{name}/"):
                return True
            if is_pattern(column) and fnmatch.fnmatchcase(name, column):
                return True
        return False
