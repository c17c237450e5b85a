"""Blocks kept in scratch files, so that a source that only streams can be read by position."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.blocks.columns import Block, Column, Reject, binary_array, binary_parts, offsets_of, same_shapes
from shardwright.converters.scanning import Findings, observe
from shardwright.converters.source import Rows, within
from shardwright.execution import results as plain
from shardwright.format.dtypes import Array

Chunk = dict[str, Any]


def save(url: str, block: Block, prefix: str, labels: Array | list[str], images: Sequence[str] = ()) -> Chunk:
    """Store a block whose positions count from 0. Record i's origin is `prefix` and `labels[i]`."""
    columns = {name: _plain(column) for name, column in block.columns.items()}
    rejects = [(reject.position, reject.reason) for reject in block.rejects]
    data = plain.dumps({"positions": block.positions, "columns": columns, "rejects": rejects, "labels": labels})
    storage.write(url, data, sync=False)
    problems = [f"{prefix}{labels[position]}: {reason}" for position, reason in rejects]
    found = observe(block, images)
    return {
        "url": url,
        "count": len(labels),
        "prefix": prefix,
        "problems": problems,
        "found": found,
        "crc": data[8:16].hex(),
    }


def _plain(column: Column) -> dict[str, Any]:
    values: Any = column.values if isinstance(column.values, np.ndarray) else None
    if column.dtype in ("text", "bytes"):
        data, offsets = binary_parts(column.values)
        values = (data[offsets[0] : offsets[-1]], offsets - offsets[0])
    shapes = column.shapes if column.uniform is None else (len(column.shapes), column.uniform)
    return {"dtype": column.dtype, "values": values, "shapes": shapes, "present": column.present}


def _column(stored: dict[str, Any]) -> Column:
    values, shapes = stored["values"], stored["shapes"]
    if isinstance(values, tuple):
        values = binary_array(*values)
        values = values.view(pa.large_string()) if stored["dtype"] == "text" else values
    shapes = same_shapes(*shapes) if isinstance(shapes, tuple) else shapes
    return Column(pa.nulls(0) if values is None else values, shapes, stored["present"])


@functools.lru_cache(maxsize=2)
def _labels(url: str) -> Any:
    labels = plain.loads(storage.read(url))["labels"]
    return labels.copy()


@dataclass(frozen=True)
class SpoolPart:
    """`chunks` holds the first position, the end, the URL and the origins' prefix of each."""

    rows: Rows
    chunks: tuple[tuple[int, int, str, str], ...]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for start, stop, url, _ in self.chunks:
            wanted = np.zeros(stop - start, bool)
            wanted[within(positions, start, stop) - start] = True
            if wanted.any():
                stored = plain.loads(storage.read(url))
                columns = {n: _column(c) for n, c in stored["columns"].items() if only is None or n in only}
                rejects = tuple(Reject(start + row, reason) for row, reason in stored["rejects"] if wanted[row])
                block = Block(stored["positions"] + start, columns, rejects)
                yield block.take(np.flatnonzero(wanted[stored["positions"]]))

    def chunk_of(self, position: int) -> tuple[int, int, str, str]:
        return next(chunk for chunk in self.chunks if chunk[0] <= position < chunk[1])

    def origin(self, position: int) -> str:
        start, _, url, prefix = self.chunk_of(position)
        return f"{prefix}{_labels(url)[position - start]}"


class Spool:
    """Saved chunks, one after another."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.chunks = [chunk for chunk in chunks if chunk["count"]]
        self._edges = offsets_of(np.array([chunk["count"] for chunk in self.chunks], np.int64)).tolist()
        self.count: int = self._edges[-1]
        self.problems = [problem for chunk in self.chunks for problem in chunk["problems"]]
        self.findings = Findings.of(chunk["found"] for chunk in self.chunks)

    def spans(self) -> list[Rows]:
        return list(map(Rows.span, self._edges, self._edges[1:]))

    def part(self, rows: Rows) -> SpoolPart:
        first, last = np.searchsorted(self._edges, [rows.start, rows.stop - 1], side="right") - 1
        chunks = [
            (*self._edges[i : i + 2], self.chunks[i]["url"], self.chunks[i]["prefix"]) for i in range(first, last + 1)
        ]
        return SpoolPart(rows, tuple(chunks))
