"""What the user says about the tables of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.errors import UsageError, option


@dataclass(frozen=True)
class TableOptions:
    """The keywords of `ImageFolder` that concern its tables. With no `urls`, none of the others may be given."""

    urls: Sequence[str]
    columns: Sequence[str]
    multi_label: bool | None
    separator: str | None
    header_row: int | None

    def __post_init__(self) -> None:
        given = [keyword for keyword, value in self.arguments().items() if value is not None]
        if given and not self.urls:
            raise UsageError(f"{option(given[0])} needs {option('labels')}.")
        if self.separator == "":
            raise UsageError(f"{option('label_separator')} cannot be empty.")
        if self.separator and self.multi_label is False:
            raise UsageError(f"{option('label_separator')} makes lists, which {option('multi_label', False)} forbids.")

    @property
    def wants_lists(self) -> bool:
        return bool(self.multi_label or self.separator)

    def arguments(self) -> dict[str, Any]:
        return {
            "labels": _one_or_list(self.urls),
            "label_column": _one_or_list(self.columns),
            "multi_label": self.multi_label,
            "label_separator": self.separator,
            "header_row": self.header_row,
        }


def _one_or_list(items: Sequence[str]) -> str | list[str] | None:
    if len(items) == 1:
        return items[0]
    return list(items) or None
