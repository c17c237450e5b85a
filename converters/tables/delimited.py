"""CSV and TSV as blocks of text cells, by a dialect that is already decided. Their types are settled later.

Nothing is guessed here. What the rows show beyond the sample goes into `RowCounts`, for the driver to judge.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, block_bytes, same_shapes
from shardwright.converters.tables import endings, parsing, quoting
from shardwright.converters.tables.dialect import USUAL_COMMENT, Dialect
from shardwright.converters.tables.doubts import excerpt
from shardwright.converters.tables.row_counts import RowCounts
from shardwright.converters.tables.syntax import UNQUOTED
from shardwright.converters.tables.tasks import NumberedBlock
from shardwright.converters.tables.text import WHOLE, BadCut, HeldText, Piece, text_before, whole_lines
from shardwright.converters.tables.tidying import COMMENT_MARKER, MISQUOTED_MARKER, Tidied, Tidier
from shardwright.errors import DataError, option, size_text
from shardwright.format.dtypes import Array

_ENDING_MARKS = (b'"', b"'")  # Without one, a row that is inside quotes stays there.


@dataclass(frozen=True)
class _Rows:
    """Some rows: a table of the sound ones with their numbers, and why each of the others is bad."""

    table: pa.Table
    numbers: Array
    bad: dict[int, str]

    def __len__(self) -> int:
        return len(self.numbers) + len(self.bad)

    @property
    def all_numbers(self) -> Array:
        return np.sort(np.concatenate([self.numbers, np.array(list(self.bad), np.int64)]))

    def between(self, start: int, stop: int) -> "_Rows":
        wanted = self.all_numbers[start:stop]
        kept = np.flatnonzero(np.isin(self.numbers, wanted))
        bad = {number: self.bad[number] for number in wanted.tolist() if number in self.bad}
        return _Rows(self.table.take(kept), self.numbers[kept], bad)


class DelimitedReader:
    """Reads one piece of a file, and fills in `counts` on the way.

    Attributes:
        taken_over: The bytes of the lines before the piece that it takes to be the start of its first row.
        left_over: The bytes of its own last lines, whose row goes on in the next piece.
    """

    def __init__(self, url: str, encoding: str, dialect: Dialect, piece: Piece) -> None:
        if not piece.is_first:
            dialect = replace(dialect, start=0, rows_before=0, skip_first=0)
        if not piece.is_last:
            dialect = replace(dialect, skip_last=0)
        self._url, self._encoding, self._dialect, self._piece = url, encoding, dialect, piece
        self._tidier = Tidier(dialect.syntax, dialect.comment, len(dialect.names))
        self.last_row = dialect.rows_before
        self.taken_over = self.left_over = 0
        self.counts = RowCounts()

    def blocks(self) -> Iterator[NumberedBlock]:
        for rows in self._without_ends(map(self._parsed, self._tidied())):
            self.counts.ending = endings.after(self.counts.ending, rows.table, rows.numbers, list(rows.bad))
            self.counts.bad += len(rows.bad)
            self.counts.records += len(rows.numbers)
            numbers = rows.all_numbers if rows.bad else rows.numbers
            rejects = (Reject(int(np.searchsorted(numbers, number)), reason) for number, reason in rows.bad.items())
            columns = dict(zip(self._dialect.names, map(self._column, rows.table.columns), strict=True))
            yield NumberedBlock(Block(np.searchsorted(numbers, rows.numbers), columns, tuple(rejects)), "row", numbers)
        if self._piece != WHOLE and self.counts.skipped < self._dialect.skip_first + self._dialect.skip_last:
            raise BadCut

    def _tidied(self) -> Iterator[Tidied]:
        is_wide = block_bytes(len(self._dialect.names), BLOCK_BYTES) > BLOCK_BYTES
        size = 2 * BLOCK_BYTES if is_wide else BLOCK_BYTES // 2  # Both divide a piece.
        start = self._unfinished_row(text_before(self._url, self._encoding, size, self._piece)[0])
        to_skip, unfinished, self.taken_over = self._dialect.start, len(start), len(start)
        may_end = True
        with closing(HeldText(start)) as row:
            for data in whole_lines(self._url, self._encoding, size, self._piece):
                fresh, to_skip = data[to_skip:], max(0, to_skip - len(data))
                row.add(fresh)
                may_end = may_end or any(mark in fresh for mark in _ENDING_MARKS)
                # Trying a long row again for each stretch would take quadratic time.
                if may_end and fresh.endswith((b"\n", b"\r")) and len(row) >= 2 * unfinished:
                    tidied = self._tidier.tidy(row.take(), is_last=False)
                    row.add(tidied.rest)
                    unfinished = len(tidied.rest)
                    may_end = unfinished < size or b"\\" in tidied.rest[-2:]
                    if tidied.data:
                        yield tidied
                if len(row) > limits.ROW_BYTES:
                    raise DataError(
                        f"after row {self.last_row} a row goes on for over {size_text(limits.ROW_BYTES)}, which is the "
                        f"limit. If a quote there is plain text, pass {option('quoting', UNQUOTED)}."
                    )
            held = row.take()
        if not self._piece.is_last:
            self.left_over = len(held)
            if to_skip:
                raise BadCut
        elif held := held.rstrip(b"\x1a"):  # DOS ends a file so.
            yield self._tidier.tidy(held if held.endswith((b"\n", b"\r")) else held + b"\n", is_last=True)

    def _unfinished_row(self, lines: bytes) -> bytes:
        """A guess, since the lines may start inside quotes. A reading that starts there soon falls into step."""
        return self._tidier.tidy(lines, is_last=False).rest

    def _parsed(self, tidied: Tidied) -> _Rows:
        table, odd = parsing.read_csv(tidied.data, self._tidier.delimiter, self._dialect)
        count, first = len(table) + len(odd), self.last_row + 1
        self.last_row += count
        indexes = np.delete(np.arange(count), [row.number - 1 for row in odd])
        table, indexes, odd = parsing.with_short_rows(table, indexes, odd, self._tidier.delimiter, self._dialect)
        blank_before = self.counts.blank
        bad = self._bad_rows(odd, tidied, first)
        is_dropped = self._empty_rows(table, indexes, tidied.data, first)
        if self._dialect.header is not None:
            is_repeat = parsing.rows_equal_to(table, self._dialect.header) & ~is_dropped
            self.counts.repeated += int(is_repeat.sum())
            is_dropped |= is_repeat
        self._look_at_quotes(tidied, count, self.counts.blank - blank_before)
        if is_dropped.any():
            table, indexes = table.filter(~is_dropped), indexes[~is_dropped]
        return _Rows(table, indexes + first, bad)

    def _bad_rows(self, odd: Sequence[Any], tidied: Tidied, first: int) -> dict[int, str]:
        """Sorts the rows that Arrow found to be of the wrong width."""
        bad = {}
        misquoted = iter(tidied.misquoted)
        for row in odd:
            number = first + row.number - 1
            text = row.text.replace(self._tidier.delimiter, self._dialect.syntax.shown_delimiter)
            if text.startswith(MISQUOTED_MARKER):
                line = next(misquoted, "")
                bad[number] = f"its quotes do not enclose whole cells: {excerpt(line)}"
                self.counts.misquoted += 1
                self.counts.has_escapes |= '\\"' in line
                if tidied.is_unclosed:
                    self.counts.unclosed = number
            elif text.startswith(COMMENT_MARKER) or (self._dialect.guesses_comments and text.startswith(USUAL_COMMENT)):
                self.counts.comments += 1
            elif not row.text.replace(self._tidier.delimiter, "").strip():
                self.counts.blank += 1
            else:
                if row.actual_columns < row.expected_columns:
                    self.counts.short += 1
                bad[number] = f"expected {row.expected_columns} cells, found {row.actual_columns}: {excerpt(text)}"
        return bad

    def _empty_rows(self, table: pa.Table, indexes: Array, data: bytes, first: int) -> Array:
        """Which rows to skip for having no value. To Arrow a blank line and a row of empty cells are alike."""
        width = table.num_columns
        is_dropped = parsing.rows_equal_to(table, [""] * width)
        rows = np.flatnonzero(is_dropped)
        if not len(rows):
            return is_dropped
        is_written = parsing.are_written(data, indexes[rows], self._tidier.delimiter, self._dialect)
        if width == 1:  # A gap is written as "" or, by some programs, as a blank line.
            is_dropped[rows[is_written]] = False
            empty = rows[~is_written]
        else:
            self.counts.blank += int((~is_written).sum())
            empty = rows[is_written]
        if self._dialect.keeps_empty_rows:
            is_dropped[empty] = False
        elif len(empty):
            self.counts.empty += len(empty)
            self.counts.first_empty = self.counts.first_empty or first + int(indexes[empty[0]])
        return is_dropped

    def _look_at_quotes(self, tidied: Tidied, rows: int, blank: int) -> None:
        """Two stray quotes make one cell of all the lines between them, and no row looks wrong."""
        if not self._dialect.may_be_unquoted or not (tidied.misquoted or b'"' in tidied.data):
            return
        self.counts.has_quotes = True
        if self.counts.needs_quotes or tidied.misquoted:
            return
        lines = tidied.data.count(b"\n") or tidied.data.count(b"\r")
        delimiters = tidied.data.count(self._tidier.delimiter.encode())
        self.counts.needs_quotes = delimiters != (lines - blank) * (len(self._dialect.names) - 1)
        self.counts.spanning += max(0, lines - rows)
        if self._tidier.delimiter == "\t" and self._dialect.has_bare_text and not self.counts.needless:
            self.counts.needless = quoting.needless_in_tsv(tidied.data)

    def _without_ends(self, stretches: Iterator[_Rows]) -> Iterator[_Rows]:
        """Without the first and the last rows that the user leaves out."""
        first, last = self._dialect.skip_first, self._dialect.skip_last
        waiting: deque[_Rows] = deque()
        for rows in stretches:
            if first:
                dropped = min(first, len(rows))
                rows, first = rows.between(dropped, len(rows)), first - dropped
                self.counts.skipped += dropped
            waiting.append(rows)
            while waiting and sum(map(len, waiting)) - len(waiting[0]) >= last:
                yield waiting.popleft()
        spare = max(0, sum(map(len, waiting)) - last)
        self.counts.skipped += sum(map(len, waiting)) - spare
        if spare:
            yield waiting[0].between(0, spare)

    def _column(self, chunks: pa.ChunkedArray) -> Column:
        cells = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if self._dialect.is_spaced:
            cells = pc.utf8_ltrim(cells, " ")
            cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, cells.type), cells)
        if not cells.null_count:
            return Column(cells, same_shapes(len(cells), ()))
        present = cells.is_valid().to_numpy(zero_copy_only=False)
        return Column(cells.drop_null(), same_shapes(len(cells) - cells.null_count, ()), present)
