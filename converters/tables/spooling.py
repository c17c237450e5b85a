"""What the readers of all formats share: what the user wants of the columns, and how blocks go to the spool.

Each block is looked at on its way there, so that types and classes need no pass of their own. A column's type follows
from all of its cells, and a task sees only some. Where those are all plain numbers, it spools the numbers and not their
text, so they are parsed once. That is a bet, like taking lists for arrays: where it is lost, `ReadAgain` is raised.
"""

import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Block, Column
from shardwright.converters import spool
from shardwright.converters.decisions import Decision, Decisions
from shardwright.converters.observations import Observations
from shardwright.converters.tables import cells
from shardwright.converters.tables.cell_types import CellObservation, fits_float32, observe
from shardwright.errors import DataError, listing, option
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

# What a file's values are: all text, JSON's numbers and strings, or of types that the file states.
CELLS, JSON_VALUES, TYPED_VALUES = "cells", "json", "typed"
Constant = int | str | None
_MOST_DECISIONS = 10


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


@lru_cache(maxsize=limits.FEATURES)
def fold_name(name: str) -> str:
    """What all spellings of a column's name share: Unit Price is unit_price."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class WantedColumns:
    """What the user asks of the columns, in the form that a task needs. They go by their names in the file.

    Attributes:
        columns: The columns or patterns to read, with all that is nested in them; None for all.
        as_text, as_json: The columns that are to be text, or kept whole as JSON.
        mixed: Those whose values are of several types, and are read like the cells of delimited text.
        arrays: Those that are declared to be arrays, so that a list that fits none is a bad record.
        labels: The columns or patterns that are to be labels.
        as_stored: Those that get a type from the user, whatever the file says that their numbers mean.
        unparsed: The columns or patterns whose cells must be spooled as text, even if they are numbers.
        mentioned: Every column that an option or a schema speaks of.
        renamed: The spelling to give to a column whose name is spelt otherwise.
    """

    columns: tuple[str, ...] | None = None
    as_text: frozenset[str] = frozenset()
    as_json: frozenset[str] = frozenset()
    mixed: frozenset[str] = frozenset()
    arrays: Mapping[str, Feature] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()
    as_stored: frozenset[str] = frozenset()
    unparsed: frozenset[str] = frozenset()
    mentioned: frozenset[str] = frozenset()
    renamed: Mapping[str, str] = field(default_factory=dict)
    notation: cells.Notation = field(default_factory=cells.Notation)

    @cached_property
    def patterns(self) -> list[str]:
        return list(filter(is_pattern, self.columns or ()))

    @cached_property
    def _paths(self) -> list[str]:
        return [f"{fold_name(column)}/" for column in self.columns or ()]

    def takes(self, name: str) -> bool:
        if self.columns is None or any(fnmatch.fnmatchcase(name, pattern) for pattern in self.patterns):
            return True
        own = f"{fold_name(name)}/"
        return any(own.startswith(path) or path.startswith(own) for path in self._paths)

    def require_few(self, columns: int) -> None:
        if columns > limits.FEATURES and not self.patterns:
            raise DataError(
                f"it has {columns:,} columns, over the limit of {limits.FEATURES:,} features. "
                f"{option('features', {'values': '*'})} makes one array of them."
            )


class ReadAgain(Exception):
    """All blocks together show that some columns must be spooled in another way."""

    def __init__(self, wanted: WantedColumns) -> None:
        super().__init__()
        self.wanted = wanted


@dataclass
class Nesting:
    """Of some nested values: the names that hold objects or lists, and the columns whose values fit no array."""

    objects: set[str] = field(default_factory=set)
    lists: set[str] = field(default_factory=set)
    misfits: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NumberedBlock:
    """A block whose positions count from 0, and what a user calls each position: "row" 7, or "line" 9."""

    block: Block
    noun: str
    numbers: Array
    nesting: Nesting = field(default_factory=Nesting)


@dataclass
class ColumnFindings:
    """What one column of a block holds, beyond its `Observation`.

    Attributes:
        gaps: How many of its texts the user calls a gap.
        spellings: How often a label has each value.
        cells: What its texts could be read as.
        parsed: The dtype of the numbers that were spooled in place of those.
        is_wide: Whether float32 would change one of its JSON numbers.
    """

    gaps: int = 0
    spellings: Counter[str] = field(default_factory=Counter)
    cells: CellObservation | None = None
    parsed: str | None = None
    is_wide: bool = False


@dataclass(frozen=True)
class TableBlock(spool.SpooledBlock):
    """`observed` tells of the columns as the file has them. `findings` lacks those of which nothing more is known."""

    findings: dict[str, ColumnFindings] = field(default_factory=dict)
    nesting: Nesting = field(default_factory=Nesting)


@dataclass(frozen=True)
class SpoolTarget:
    """Where a task spools its blocks.

    Attributes:
        scratch: What the URL of each block starts with.
        shown: What a message calls the file.
        constants: Columns that have one value for all rows, from the names of the file's folders.
    """

    scratch: str
    shown: str
    constants: Mapping[str, Constant] = field(default_factory=dict)

    def part(self, name: object) -> "SpoolTarget":
        return replace(self, scratch=f"{self.scratch}-{name}")

    def save(self, blocks: Iterable[NumberedBlock], wanted: WantedColumns, values: str) -> list[TableBlock]:
        saved: list[TableBlock] = []
        inspector = _Inspector(wanted, values)
        for numbered in blocks:
            block = numbered.block
            added = {name: _constant(value, len(block)) for name, value in self.constants.items()}
            block = replace(block, columns=block.columns | added | block.columns)
            columns, findings = inspector.inspect(block)
            url, prefix = f"{self.scratch}-block{len(saved)}", f"{self.shown}, {numbered.noun} "
            observed = Observations.of(block)
            spooled = spool.save(url, replace(block, columns=columns), prefix, numbered.numbers, observed=observed)
            saved.append(TableBlock(**vars(spooled), findings=findings, nesting=numbered.nesting))
        return saved


def _constant(value: Constant, count: int) -> Column:
    if value is None:
        return Column.absent(count)
    if isinstance(value, int):
        return Column.dense(np.full(count, value, np.int64))
    return Column.strings([value] * count, "text")


class _Names:
    """Some names of columns, of which any may be a pattern."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names, self._patterns = names, list(filter(is_pattern, names))

    def __contains__(self, name: str) -> bool:
        return name in self._names or any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)


class _Inspector:
    """Finds what the columns of a block hold, and the form in which they are spooled."""

    def __init__(self, wanted: WantedColumns, values: str) -> None:
        self._wanted, self._values, self._takes = wanted, values, cache(wanted.takes)
        self._labels, self._unparsed = _Names(wanted.labels), _Names(wanted.unparsed)

    def inspect(self, block: Block) -> tuple[dict[str, Column], dict[str, ColumnFindings]]:
        columns, findings = {}, {}
        for name, column in block.columns.items():
            if name in self._wanted.as_json:
                columns[name] = column
            elif self._takes(name):
                columns[name], found = self._column(name, column)
                if found != ColumnFindings():
                    findings[name] = found
        return columns, findings

    def _column(self, name: str, column: Column) -> tuple[Column, ColumnFindings]:
        filled = cells.without_gaps(column, self._wanted.notation.gaps)
        found = ColumnFindings(gaps=len(column.shapes) - len(filled.shapes))
        are_cells = self._values == CELLS or name in self._wanted.mixed
        if name in self._labels:
            counts = cells.as_text(filled).values.value_counts()[: limits.CLASSES + 1]
            found.spellings = Counter(dict(zip(*(member.to_pylist() for member in counts.flatten()), strict=True)))
        elif self._values == JSON_VALUES and column.dtype in ("float64", "int64"):
            found.is_wide = not fits_float32(column.values.astype(np.float64))
        elif (are_cells or self._values == JSON_VALUES) and cells.has_cells(column):
            found.cells, numbers = observe(filled, self._wanted.notation)
            if are_cells and numbers is not None and name not in self._unparsed:
                found.parsed = numbers.dtype
                return numbers, found
        return column, found


@dataclass
class SpooledTable:
    """A file, a sheet, or a list in a JSON file.

    Attributes:
        url: The user's file, in whose folder the paths of its images start.
        member: The name of the sheet or of the list, which may be that of a split.
        decisions: Those about this table alone. Their texts do not name it.
        unnamed: The columns whose names were made up.
        layout_advice: What to do about its bad rows, if they come from how it was read.
        classes, images, units: What the file itself says of its columns.
    """

    url: str
    target: SpoolTarget
    member: str = ""
    blocks: list[TableBlock] = field(default_factory=list)
    decisions: Decisions = field(default_factory=Decisions)
    delimiter: str = ""
    unnamed: frozenset[str] = frozenset()
    layout_advice: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)

    @property
    def shown(self) -> str:
        return self.target.shown

    @property
    def count(self) -> int:
        return sum(block.count for block in self.blocks)

    @property
    def names(self) -> dict[str, None]:
        return dict.fromkeys(name for block in self.blocks for name in block.observed.features)

    def member_named(self, noun: str, member: str, place: int) -> "SpooledTable":
        """The table of one of this file's sheets or lists."""
        target = replace(self.target.part(f"member{place}"), shown=f"{self.shown}, {noun} {member}")
        return SpooledTable(self.url, target, member, decisions=Decisions(list(self.decisions.taken)))


def require_answers(tables: Sequence[SpooledTable], decisions: Decisions) -> None:
    """Stop for the tables' questions, since what else could be asked depends on them. An option holds for all files."""
    asked: set[frozenset[str]] = set()
    for table in tables:
        for question in table.decisions.questions:
            keywords = frozenset(question.answers[0].options)
            if table is tables[0] or keywords not in asked:
                decisions.ask(f"{table.shown}: {question.text}", *question.answers)
            asked.add(keywords)
    if asked:
        decisions.require_answers()


def pass_on_decisions(tables: Sequence[SpooledTable], decisions: Decisions) -> None:
    """One line for all tables that share a decision. Its options are on record only if all tables do."""
    sharing: dict[str, list[tuple[SpooledTable, Decision]]] = defaultdict(list)
    for table in tables:
        for decision in table.decisions.taken:
            sharing[decision.text].append((table, decision))
    for text, own in list(sharing.items())[:_MOST_DECISIONS]:
        first = own[0][1]
        is_general = len(own) == len(tables) and all(decision == first for _, decision in own)
        text = f"{listing([table.shown for table, _ in own], 3)}: {text}"
        decisions.take(text, first.options if is_general else {}, other=first.other, changes_data=first.changes_data)
    if others := [own[0][1] for own in sharing.values()][_MOST_DECISIONS:]:
        changes_data = any(decision.changes_data for decision in others)
        decisions.take(f"... and {len(others):,} more such lines, for other files.", changes_data=changes_data)
