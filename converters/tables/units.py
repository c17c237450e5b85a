"""The stretches of table files that tasks read, and the pieces that they read them as."""

from dataclasses import dataclass, field
from typing import Any

from shardwright.blocks.columns import Block
from shardwright.format.dtypes import Array

CSV, JSONL, PARQUET, NPY, NPZ = "csv", "jsonl", "parquet", "npy", "npz"


@dataclass(frozen=True)
class Unit:
    """A file, or some row groups of a Parquet file.

    Attributes:
        columns: The columns to read, with all that is nested in them; None for all.
        as_text: The columns that the user wants as text. A nested one becomes JSON.
        facts: What its reader finds out about the file.
    """

    url: str
    format: str
    scratch: str
    columns: tuple[str, ...] | None = None
    as_text: frozenset[str] = frozenset()
    row_groups: tuple[int, ...] = ()
    first_row: int = 0
    delimiter: str | None = None
    header_row: int | None = None
    text_encoding: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    def wants(self, name: str) -> bool:
        return self.columns is None or any(
            f"{name}/".startswith(f"{c}/") or c.startswith(f"{name}/") for c in self.columns
        )


@dataclass(frozen=True)
class Piece:
    """A block whose positions count from 0, and the "row" or "line" number of each position."""

    block: Block
    noun: str
    numbers: Array
