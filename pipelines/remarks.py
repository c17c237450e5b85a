"""The notes and the warnings of a conversion."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwright.converters.source import LeftOut, Survey
from shardwright.errors import DataError, listing, option, size_text

_NAMES_SHOWN = 20


@dataclass
class Remarks:
    """A note tells what was done. A warning tells of a doubt, and how to settle it."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, survey: Survey) -> "Remarks":
        remarks = cls([*survey.notes, *_left_out_notes(survey.left_out)], list(survey.warnings))
        size = sum(item.size for item in survey.left_out)
        if size > survey.size:
            remarks.warnings.append(_left_out_warning(survey.left_out, size, size + survey.size))
        return remarks

    def require_no_warning(self) -> None:
        if self.warnings:
            title = f"{option('strict', True)} allows no warning, so nothing was committed:"
            raise DataError("\n".join([title, *self.warnings]))


def _left_out_notes(left_out: Sequence[LeftOut]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for item in left_out:
        by_reason.setdefault(item.reason, []).append(item.name)
    return [f"Left out {listing(names, _NAMES_SHOWN)}: {reason}." for reason, names in by_reason.items()]


def _left_out_warning(left_out: Sequence[LeftOut], size: float, total: float) -> str:
    largest = max(left_out, key=lambda item: item.size)
    text = f"Most of the source is left out ({size_text(size)} of {size_text(total)}), above all {largest.name}."
    return f"{text} {largest.advice}".rstrip()
