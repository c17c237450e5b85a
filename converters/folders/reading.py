"""What the user asks of a folder of images, and what is found in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardwright.converters.images.records import LABEL, Labels
from shardwright.converters.label_table.options import TableOptions
from shardwright.converters.path_splits import Splits
from shardwright.converters.source import Context, LeftOut


@dataclass(frozen=True)
class ClassOptions:
    """How the user wants the classes to be found."""

    levels: Sequence[int]
    from_name: bool
    table: TableOptions | None
    matched_only: bool

    @property
    def are_given(self) -> bool:
        return bool(self.levels or self.from_name or self.table)


@dataclass
class Reading:
    """The labels and splits of the images, by position.

    Attributes:
        causes: What is wrong with some images.
        unwanted: The images that the user leaves out.
        rows_without_image: The rows of a table that are bad records, as {origin: cause}.
    """

    labels: dict[str, Labels] = field(default_factory=dict)
    splits: Splits | None = None
    causes: dict[int, str] = field(default_factory=dict)
    unwanted: set[int] = field(default_factory=set)
    rows_without_image: Mapping[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


def declared_classes(context: Context) -> frozenset[str]:
    return frozenset(context.declared[LABEL].classes or ()) if LABEL in context.declared else frozenset()
