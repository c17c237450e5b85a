"""Read one large text file in many tasks, with the very result of one task.

A file is cut at multiples of `PIECE_BYTES`, and a piece has the rows that end within it. A line end may lie inside
quotes, so a task cannot know where its first row starts. It guesses that from the text just before its piece. The
first task starts right for sure, and a task that starts right finds out how much unfinished text it leaves to the next.
So if each guess equals what the task before left, all are right. Otherwise `joined` gives nothing, and the file is read
by one task.

A piece is a whole number of the stretches that the readers take at a time, so even the blocks are the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.converters.tables import row_counts
from shardwright.converters.tables.delimited import DelimitedReader
from shardwright.converters.tables.dialect import Dialect
from shardwright.converters.tables.files import CSV, JSONL, is_packed, reading
from shardwright.converters.tables.findings import TableBlock
from shardwright.converters.tables.jsonl import Form, JsonLinesReader
from shardwright.converters.tables.row_counts import RowCounts
from shardwright.converters.tables.tasks import Target
from shardwright.converters.tables.text import WHOLE, BadCut, Piece, can_be_cut
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError

PIECE_BYTES = 2 * BLOCK_BYTES


@dataclass(frozen=True)
class TextTask:
    """A file or a piece of one, and all decisions about it. JSON Lines has no dialect."""

    url: str
    target: Target
    wanted: Wanted
    encoding: str
    dialect: Dialect | None
    piece: Piece = WHOLE


@dataclass(frozen=True)
class TextResult:
    """What a task has spooled. Any piece but the first numbers its rows from 1.

    Attributes:
        last_row: The number of the last row or line that it read.
        taken_over, left_over: The bytes of an unfinished row that it started with, and that it ended with.
        forms: The forms in which it found the keys of JSON.
        has_failed: Whether a piece could not be read by itself. One task for the whole file will tell why.
    """

    blocks: list[TableBlock] = field(default_factory=list)
    counts: RowCounts = field(default_factory=RowCounts)
    advice: str | None = None
    last_row: int = 0
    taken_over: int = 0
    left_over: int = 0
    forms: frozenset[Form] = frozenset()
    is_undecodable: bool = False
    has_failed: bool = False


def cut(task: TextTask) -> list[TextTask]:
    """A task for each piece of the file, or the task itself."""
    count = round(storage.size(task.url) / PIECE_BYTES)
    if count < 2 or not can_be_cut(task.encoding) or is_packed(task.url):
        return [task]
    starts = [index * PIECE_BYTES for index in range(count)]
    return [
        replace(task, piece=Piece(start, stop), target=replace(task.target, scratch=f"{task.target.scratch}-at{start}"))
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


def spool(task: TextTask) -> TextResult:
    try:
        with reading(task.target.shown):
            return _spool(task)
    except (BadCut, OSError):  # The workers of a cluster may not see a file that the driver does.
        if task.piece == WHOLE:
            raise
    except DataError:
        if task.piece.is_first:
            raise
    return TextResult(has_failed=True)


def _spool(task: TextTask) -> TextResult:
    try:
        if task.dialect is None:
            lines = JsonLinesReader(task.url, task.encoding, task.wanted, task.piece)
            blocks = task.target.save(lines.blocks(), task.wanted, JSONL)
            counts = RowCounts(blank=lines.blank_lines)
            return TextResult(blocks, counts, lines.advice, lines.last_line, forms=frozenset(lines.forms))
        rows = DelimitedReader(task.url, task.encoding, task.dialect, task.piece)
        blocks = task.target.save(rows.blocks(), task.wanted, CSV)
        return TextResult(blocks, rows.counts, None, rows.last_row, rows.taken_over, rows.left_over)
    except UnicodeError:
        return TextResult(is_undecodable=True)


def joined(results: Sequence[TextResult]) -> TextResult | None:
    """The result for the whole file from those for its pieces, if it is proven to be what one task would give."""
    if len(results) == 1:
        return results[0]
    blocks: list[TableBlock] = []
    counts, last_row, left_over = RowCounts(), 0, 0
    for result in results:
        if result.is_undecodable:
            return result
        if result.has_failed or result.taken_over != left_over:
            return None
        blocks += [replace(block, shift=last_row) for block in result.blocks]
        counts = row_counts.joined(counts, result.counts, last_row)
        last_row, left_over = last_row + result.last_row, result.left_over
    # The first value of a key in the file decides which others are bad, and a piece knows only its own first.
    forms = {form for result in results for form in result.forms}
    if len({name for name, _, _ in forms}) < len(forms):
        return None
    return TextResult(blocks, counts, next((result.advice for result in results if result.advice), None))
