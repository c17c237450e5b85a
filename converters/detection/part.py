"""The blocks of image files, with their objects added."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright.blocks.columns import Block, Column
from shardwright.converters.images.records import FilePart


@dataclass(frozen=True)
class DetectionPart:
    """`columns` and `origins` have a row for each of the files' rows."""

    files: FilePart
    columns: Mapping[str, Column]
    origins: Sequence[str]

    def origin(self, position: int) -> str:
        return self.origins[int(np.searchsorted(self.files.rows.positions(), position))]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.files.rows.positions()
        wanted = {name: column for name, column in self.columns.items() if only is None or name in only}
        for block in self.files.blocks(only):
            rows = np.searchsorted(positions, block.positions)
            yield replace(block, columns=block.columns | {name: column.take(rows) for name, column in wanted.items()})
