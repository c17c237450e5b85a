"""Blocks kept in scratch files, so that a source that only streams can be read by position."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from shardwright import storage
from shardwright.blocks import block_files
from shardwright.blocks.columns import Block
from shardwright.converters.scanning import Observations
from shardwright.converters.source import Rows, within
from shardwright.execution import results
from shardwright.format.dtypes import Array


@dataclass(frozen=True)
class SpooledBlock:
    """What is known of a saved block without opening it.

    Attributes:
        count: Its records and rejects.
        prefix: What the origin of each of them starts with.
        rejects: The label and the reason of each reject.
        shift: What to add to labels that are numbers, for a block that was saved before its place was known.
    """

    url: str
    count: int
    prefix: str
    rejects: list[tuple[str, str]]
    observed: Observations
    crc: int
    shift: int = 0

    @property
    def problems(self) -> list[str]:
        """The origin and the reason of each reject."""
        return [f"{_origin(self.prefix, label, self.shift)}: {reason}" for label, reason in self.rejects]


def _origin(prefix: str, label: int | str, shift: int) -> str:
    return f"{prefix}{int(label) + shift if shift else label}"


def save(
    url: str,
    block: Block,
    prefix: str,
    labels: Array | list[str],
    images: Sequence[str] = (),
    *,
    observed: Observations | None = None,
) -> SpooledBlock:
    """Store a block whose positions count from 0. The origin of position i is `prefix` and `labels[i]`.

    `observed` stands in for what the block holds, where the source's own values were different.
    """
    with storage.writer(url, sync=False) as file:
        crc = block_files.dump(block, file)
    storage.write(f"{url}.labels", results.dumps(labels), sync=False)
    rejects = [(str(labels[reject.position]), reject.reason) for reject in block.rejects]
    return SpooledBlock(url, len(labels), prefix, rejects, observed or Observations.of(block, images), crc)


def delete(url: str) -> None:
    storage.delete(url)
    storage.delete(f"{url}.labels")


@functools.lru_cache(maxsize=2)
def _labels(url: str) -> Array | list[str]:
    labels: Array | list[str] = results.loads(storage.read(f"{url}.labels"))
    return labels


@dataclass(frozen=True)
class PlacedBlock:
    """A saved block, and the positions of the spool that it holds."""

    start: int
    stop: int
    url: str
    prefix: str
    shift: int


@dataclass(frozen=True)
class SpoolPart:
    rows: Rows
    placed: tuple[PlacedBlock, ...]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for saved in self.placed:
            is_wanted = np.zeros(saved.stop - saved.start, bool)
            is_wanted[within(positions, saved.start, saved.stop) - saved.start] = True
            if not is_wanted.any():
                continue
            block = block_files.loads(storage.read(saved.url), None if only is None else set(only))
            rejects = tuple(
                replace(reject, position=saved.start + reject.position)
                for reject in block.rejects
                if is_wanted[reject.position]
            )
            rows = np.flatnonzero(is_wanted[block.positions])
            yield Block(block.positions + saved.start, block.columns, rejects).take(rows)

    def block_of(self, position: int) -> PlacedBlock:
        return self.placed[bisect.bisect_right(self.placed, position, key=lambda saved: saved.stop)]

    def origin(self, position: int) -> str:
        saved = self.block_of(position)
        return _origin(saved.prefix, _labels(saved.url)[position - saved.start], saved.shift)


class Spool:
    """Saved blocks, one after another."""

    def __init__(self, blocks: Sequence[SpooledBlock]) -> None:
        self.blocks = [block for block in blocks if block.count]
        ends = accumulate(block.count for block in self.blocks)
        self._placed = [
            PlacedBlock(end - block.count, end, block.url, block.prefix, block.shift)
            for block, end in zip(self.blocks, ends, strict=True)
        ]
        self.count = sum(block.count for block in self.blocks)
        self.problems = [problem for block in self.blocks for problem in block.problems]
        self.observed = Observations.merged(block.observed for block in self.blocks)

    def spans(self) -> list[Rows]:
        return [Rows.span(saved.start, saved.stop) for saved in self._placed]

    def part(self, rows: Rows) -> SpoolPart:
        first = bisect.bisect_right(self._placed, rows.start, key=lambda saved: saved.stop)
        last = bisect.bisect_left(self._placed, rows.stop, key=lambda saved: saved.stop)
        return SpoolPart(rows, tuple(self._placed[first : last + 1]))
