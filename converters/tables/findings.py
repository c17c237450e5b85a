"""Look at each block on its way to the spool, so that types and classes need no pass of their own.

A column's type follows from all of its cells, and a task sees only some. Where those are all plain numbers, it spools
the numbers and not their text, so they are parsed once. That is a bet: if other cells make the column text after all,
the survey has the files read again with that column `unparsed`.
"""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright import limits
from shardwright.blocks.columns import Block, Column
from shardwright.converters import spool
from shardwright.converters.scanning import Observations
from shardwright.converters.tables import cell_observations, cells
from shardwright.converters.tables.cell_observations import CellObservation, fits_float32
from shardwright.converters.tables.files import CSV, JSONL
from shardwright.converters.tables.wanted import Names, Wanted
from shardwright.format.dtypes import Array


@dataclass
class Findings:
    """What one column of a block holds, beyond its `Observation`.

    Attributes:
        gaps: How many of its texts the user calls a gap.
        classes, unlabelled: The distinct values of a label, and how many of its values are no class.
        cells: What its cells could be read as, in a file of text.
        parsed: The dtype of the numbers that were spooled in place of those cells.
        is_wide: Whether float32 would change one of its JSON numbers.
    """

    gaps: int = 0
    classes: list[str] = field(default_factory=list)
    unlabelled: int = 0
    cells: CellObservation | None = None
    parsed: str | None = None
    is_wide: bool = False


@dataclass(frozen=True)
class TableBlock(spool.SpooledBlock):
    """`observed` tells of the columns as the file has them. `findings` lacks those of which nothing more is known."""

    findings: dict[str, Findings] = field(default_factory=dict)


class BlockSaver:
    """Spools blocks. `format` matters only for the files whose values are text, CSV and JSON Lines."""

    def __init__(self, wanted: Wanted, format: str = "") -> None:
        self._wanted, self._format = wanted, format
        self._labels, self._unparsed = Names(wanted.labels), Names(wanted.unparsed)
        self._takes = functools.cache(wanted.takes)

    def save(self, url: str, block: Block, prefix: str, labels: Array | list[str]) -> TableBlock:
        columns, findings = {}, {}
        for name, column in block.columns.items():
            if self._format != CSV or self._takes(name):
                columns[name], found = self._looked_at(name, column)
                if found != Findings():
                    findings[name] = found
        saved = spool.save(url, replace(block, columns=columns), prefix, labels, observed=Observations.of(block))
        return TableBlock(**vars(saved), findings=findings)

    def _looked_at(self, name: str, column: Column) -> tuple[Column, Findings]:
        """The column to spool, and what it holds."""
        found = Findings()
        filled = cells.without_gaps(column, self._wanted.gaps)
        found.gaps = len(column.shapes) - len(filled.shapes)
        if name in self._labels:
            named = cells.as_names(filled)
            found.unlabelled = len(filled.shapes) - len(named.shapes)
            found.classes = named.values.unique()[: limits.CLASSES + 1].to_pylist()
        if self._format == JSONL and column.dtype in ("float64", "int64"):
            found.is_wide = not fits_float32(column.values.astype(np.float64))
        elif self._format in (CSV, JSONL) and cells.has_cells(column):
            found.cells, numbers = cell_observations.observe(
                filled, self._wanted.date_format, self._wanted.decimal, is_json=self._format == JSONL
            )
            if numbers is not None and name not in self._unparsed:
                found.parsed = numbers.dtype
                return numbers, found
        return column, found
