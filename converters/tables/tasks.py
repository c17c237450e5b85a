"""What all readers of table files share: the blocks that they give, and how those are spooled."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright.blocks.columns import Block, Column
from shardwright.converters.source import LeftOut
from shardwright.converters.tables.doubts import FileRemarks
from shardwright.converters.tables.findings import BlockSaver, TableBlock
from shardwright.converters.tables.wanted import Wanted
from shardwright.format.dtypes import Array

Constant = int | str | None


@dataclass(frozen=True)
class NumberedBlock:
    """A block whose positions count from 0, and what a user calls each position: "row" 7, or "line" 9."""

    block: Block
    noun: str
    numbers: Array


@dataclass(frozen=True)
class Target:
    """Where a task spools its blocks.

    Attributes:
        scratch: What the URL of each block starts with.
        shown: What a message calls the file.
        constants: Columns that have one value for all rows, from the names of the file's folders.
    """

    scratch: str
    shown: str
    constants: dict[str, Constant] = field(default_factory=dict)

    def save(self, blocks: Iterable[NumberedBlock], wanted: Wanted, format: str = "") -> list[TableBlock]:
        saver, saved = BlockSaver(wanted, format), []
        for index, numbered in enumerate(blocks):
            prefix = f"{self.shown}, {numbered.noun} "
            saved.append(saver.save(f"{self.scratch}-{index}", self._whole(numbered.block), prefix, numbered.numbers))
        return saved

    def _whole(self, block: Block) -> Block:
        added = {
            name: _constant(value, len(block)) for name, value in self.constants.items() if name not in block.columns
        }
        return replace(block, columns=block.columns | added)


def _constant(value: Constant, count: int) -> Column:
    if value is None:
        return Column.absent(count)
    if isinstance(value, int):
        return Column.dense(np.full(count, value, np.int64))
    return Column.strings([value] * count, "text")


@dataclass
class SpooledTable:
    """A file, a sheet, or some arrays that belong together, once spooled.

    Attributes:
        path: What may name its split, and the folder of its images.
        shown: What a message calls it.
        unnamed: The columns whose names were made up.
        layout_advice: What to do about its bad rows, if they come from how it was read.
        classes: The class names that the file itself gives for a column.
        images: The columns that the file itself calls images.
    """

    path: str
    shown: str
    blocks: list[TableBlock]
    remarks: FileRemarks = field(default_factory=FileRemarks)
    left_out: list[LeftOut] = field(default_factory=list)
    delimiter: str = ""
    unnamed: frozenset[str] = frozenset()
    layout_advice: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    split: str | None = None

    @property
    def count(self) -> int:
        return sum(block.count for block in self.blocks)
