"""CSV and other delimited text, as blocks of text cells. Their types are settled later.

A sample settles a file's `Dialect`, by which tasks read it. Two things show only further on: quotes that are not what
they seemed, and totals at the end. Tasks count what they meet. The driver judges that, and has the file read again.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardwright import limits
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject, block_bytes, same_shapes
from shardwright.converters import formats
from shardwright.converters.options import KEEP
from shardwright.converters.source import Context
from shardwright.converters.tables.cells import excerpt
from shardwright.converters.tables.dialect import USUAL_COMMENT, Dialect, TextOptions, sniff, tell_of_quoting
from shardwright.converters.tables.first_rows import TextSample, read_sample
from shardwright.converters.tables.header import footer_rows
from shardwright.converters.tables.spooling import (
    CELLS,
    NumberedBlock,
    SpooledTable,
    WantedColumns,
    fold_name,
    require_answers,
)
from shardwright.converters.tables.syntax import (
    BACKSLASH,
    COMMENT_MARKER,
    DOUBLE,
    MISQUOTED_MARKER,
    NO_DELIMITER,
    UNQUOTED,
    Syntax,
    Tidier,
    TidyText,
    make_splitter,
)
from shardwright.converters.tables.text_pieces import (
    LAST_ROWS,
    WHOLE,
    BadCut,
    HeldText,
    LastRow,
    Tally,
    TextResult,
    TextTask,
    ask_for_encoding,
    encoding_of_file,
    find_undecodable,
    spool_texts,
    text_before,
    whole_lines,
)
from shardwright.errors import DataError, Placeholder, counted, option, size_text
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array

_ENDING_MARKS = (b'"', b"'")  # Without one, a row that is inside quotes stays there.
_KEPT_COLUMNS, _KEPT_LETTERS = 64, 100
_FEWEST_FOR_LAYOUT = 3


@dataclass
class _TextFile:
    """A table on its way to the spool. `url` has its text, which for a sheet is a scratch file."""

    table: SpooledTable
    url: str
    encoding: str
    dialect: Dialect
    result: TextResult = field(default_factory=TextResult)


def spool_tables(
    tables: Sequence[SpooledTable],
    urls: Sequence[str],
    options: TextOptions,
    wanted: WantedColumns,
    context: Context,
    *,
    is_lookup: bool,
) -> None:
    """Fill in the tables from the texts at `urls`. The caller that looks things up judges the first and last rows."""

    def read(files: Sequence[_TextFile], turn: str) -> None:
        tasks = [
            TextTask(file.url, file.table.target.part(turn), wanted, file.encoding, partial(_read, file.dialect), CELLS)
            for file in files
        ]
        for file, result in zip(files, spool_texts(tasks, context), strict=True):
            file.result = result

    def stop_for_questions() -> None:
        for table in tables if is_lookup else ():
            table.decisions.questions = [q for q in table.decisions.questions if "delimiter" in q.answers[0].options]
        require_answers(tables, context.decisions)

    files, known = [], set(map(fold_name, wanted.mentioned))
    for table, url in zip(tables, urls, strict=True):
        encoding = encoding_of_file(url, options.text_encoding)
        sample = _sample(table, url, encoding, context)
        with naming(table.shown):
            dialect = sniff(sample, options, table.decisions, known, needs_columns=is_lookup)
            wanted.require_few(len(dialect.names))
        if not table.decisions.questions:
            known.update(fold_name(name) for name in dialect.names if name not in dialect.unnamed)
        names = [wanted.renamed.get(name, name) for name in dialect.names]
        files.append(_TextFile(table, url, encoding, replace(dialect, names=names)))
    stop_for_questions()
    read(files, "text")

    requoted = [(file, other) for file in files if options.quoting is None and (other := _with_other_quoting(file))]
    read([trial for _, trial in requoted], "requoted")
    for file, trial in requoted:
        if 2 * trial.result.tally.counts["bad"] < file.result.tally.counts["bad"]:
            file.dialect, file.result = trial.dialect, trial.result
            tell_of_quoting(trial.dialect.syntax.quoting, file.table.decisions)

    shortened = []
    for file in files:
        _ask_about_quotes(file)
        if options.skip_last is None and (count := footer_rows(file.result.tally.last_rows, file.table.decisions)):
            file.dialect = replace(file.dialect, skip_last=count)
            shortened.append(file)
    stop_for_questions()
    read(shortened, "short")
    for file in files:
        _fill_in(file, options)


def _sample(table: SpooledTable, url: str, encoding: str, context: Context) -> TextSample:
    with naming(table.shown), formats.explain_damage():
        try:
            return read_sample(url, encoding)
        except UnicodeError as error:
            word = find_undecodable(error)
    raise ask_for_encoding(table.shown, encoding, word, context.decisions)


def _with_other_quoting(file: _TextFile) -> _TextFile | None:
    """What to try on a file that has bad rows by the usual quoting."""
    counts, dialect = file.result.tally.counts, file.dialect
    if not counts["bad"] or dialect.syntax.quoting != DOUBLE:
        return None
    # Outside a TSV file, a quote that is never closed may as well mean that the file is cut off.
    is_cut_off = counts["unclosed"] and dialect.syntax.delimiter not in ("\t", NO_DELIMITER)
    if not counts["escapes"] and not (dialect.may_be_unquoted and counts["quotes"] and not is_cut_off):
        return None
    syntax = replace(dialect.syntax, quoting=BACKSLASH if counts["escapes"] else UNQUOTED)
    return replace(file, dialect=replace(dialect, syntax=syntax, may_be_unquoted=False))


def _ask_about_quotes(file: _TextFile) -> None:
    counts = file.result.tally.counts
    if counts["spanning"] and not counts["needs_quotes"]:
        file.table.decisions.ask(
            f"It has {counted(counts['spanning'], 'line')} inside quotes, each of which could be a row of its own.",
            Answer("quotes are plain text", {"quoting": UNQUOTED}),
            Answer("quotes enclose cells", {"quoting": DOUBLE}),
        )


def _fill_in(file: _TextFile, options: TextOptions) -> None:
    table, dialect, counts = file.table, file.dialect, file.result.tally.counts
    table.blocks, table.delimiter = file.result.blocks, dialect.syntax.delimiter
    table.unnamed = dialect.unnamed
    table.units = {dialect.names[index]: unit for index, unit in dialect.units.items()}
    table.layout_advice = _layout_advice(counts, dialect) if counts["bad"] else None
    for sort, noun in (("blank", "blank line"), ("comments", "comment line"), ("repeated", "repeated header")):
        if counts[sort]:
            table.decisions.take(f"Skipped {counted(counts[sort], noun)}.")
    if counts["empty"] and options.empty_rows is None:
        other = Answer("such a row is a record of gaps", {"empty_rows": KEEP})
        table.decisions.take(
            f"Skipped {counted(counts['empty'], 'row')} with no value.", other=other, changes_data=True
        )


def _layout_advice(counts: Counter[str], dialect: Dialect) -> str | None:
    """What to do about a file's bad rows, where their cause is how it was read and not the rows themselves."""
    unquoted = f"If quotes are plain text in this file, pass {option('quoting', UNQUOTED)}."
    if counts["unclosed"]:
        return f"The quote is never closed, so the file may be cut off. {unquoted}"
    if counts["misquoted"] and dialect.may_be_unquoted:
        return unquoted
    if counts["short"] == counts["bad"] >= _FEWEST_FOR_LAYOUT:
        return f"If rows leave out the empty cells at their end, pass {option('pad_rows', True)} to make gaps of those."
    if counts["bad"] > counts["records"] and counts["bad"] + counts["records"] >= _FEWEST_FOR_LAYOUT:
        return (
            f"Most rows do not fit. Pass {option('delimiter', NO_DELIMITER)} to read each line as one cell, or name "
            f"the delimiter with {option('delimiter', Placeholder('CHAR'))} and the header's row with "
            f"{option('header_row', Placeholder('N'))}."
        )
    return None


@dataclass(frozen=True)
class _Rows:
    """Some rows: a table of the sound ones with their numbers, and of each other why it is bad, and its text."""

    table: pa.Table
    numbers: Array
    bad: dict[int, tuple[str, str]]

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


def _read(dialect: Dialect, task: TextTask, tally: Tally) -> Iterator[NumberedBlock]:
    return _PieceReader(dialect, task, tally).blocks()


class _PieceReader:
    """Reads one piece of a file as blocks of text cells, and fills in the tally on the way."""

    def __init__(self, dialect: Dialect, task: TextTask, tally: Tally) -> None:
        piece = task.piece
        if not piece.is_first:
            dialect = replace(dialect, start=0, rows_before=0, skip_first=0)
        if not piece.is_last:
            dialect = replace(dialect, skip_last=0)
        self._url, self._encoding, self._dialect, self._piece = task.url, task.encoding, dialect, piece
        self._tidier = Tidier(dialect.syntax, dialect.comment, len(dialect.names))
        self._tally, self._counts = tally, tally.counts
        tally.last_number = dialect.rows_before

    def blocks(self) -> Iterator[NumberedBlock]:
        for rows in self._without_ends(map(self._parse, self._tidy())):
            self._note_last_rows(rows)
            self._counts["bad"] += len(rows.bad)
            self._counts["records"] += len(rows.numbers)
            numbers = rows.all_numbers if rows.bad else rows.numbers
            rejects = (
                Reject(int(np.searchsorted(numbers, number)), reason) for number, (reason, _) in rows.bad.items()
            )
            columns = dict(zip(self._dialect.names, map(self._column, rows.table.columns), strict=True))
            yield NumberedBlock(Block(np.searchsorted(numbers, rows.numbers), columns, tuple(rejects)), "row", numbers)
        if self._piece != WHOLE and self._counts["skipped"] < self._dialect.skip_first + self._dialect.skip_last:
            raise BadCut

    def _tidy(self) -> Iterator[TidyText]:
        is_wide = block_bytes(len(self._dialect.names), BLOCK_BYTES) > BLOCK_BYTES
        size = 2 * BLOCK_BYTES if is_wide else BLOCK_BYTES // 2  # Both divide a piece.
        # A guess, since the lines may start inside quotes. A reading that starts there soon falls into step.
        start = self._tidier.tidy(text_before(self._url, self._encoding, size, self._piece)[0], is_last=False).rest
        to_skip, unfinished, self._tally.taken_over = self._dialect.start, len(start), len(start)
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
                        f"after row {self._tally.last_number} a row goes on for over {size_text(limits.ROW_BYTES)}, "
                        f"which is the limit. If quotes are plain text, pass {option('quoting', UNQUOTED)}."
                    )
            held = row.take()
        if not self._piece.is_last:
            self._tally.left_over = len(held)
            if to_skip:
                raise BadCut
        elif held := held.rstrip(b"\x1a"):  # DOS ends a file so.
            yield self._tidier.tidy(held if held.endswith((b"\n", b"\r")) else held + b"\n", is_last=True)

    def _parse(self, tidied: TidyText) -> _Rows:
        table, odd = _read_csv(tidied.data, self._tidier.delimiter, self._dialect)
        count, first = len(table) + len(odd), self._tally.last_number + 1
        self._tally.last_number += count
        indexes = np.delete(np.arange(count), [row.number - 1 for row in odd])
        table, indexes, odd = _with_short_rows(table, indexes, odd, self._tidier.delimiter, self._dialect)
        blank_before = self._counts["blank"]
        bad = self._bad_rows(odd, tidied, first)
        is_dropped = self._empty_rows(table, indexes, tidied.data)
        if self._dialect.header is not None:
            is_repeat = _rows_equal_to(table, self._dialect.header) & ~is_dropped
            self._counts["repeated"] += int(is_repeat.sum())
            is_dropped |= is_repeat
        self._look_at_quotes(tidied, count, self._counts["blank"] - blank_before)
        if is_dropped.any():
            table, indexes = table.filter(~is_dropped), indexes[~is_dropped]
        return _Rows(table, indexes + first, bad)

    def _bad_rows(self, odd: Sequence[Any], tidied: TidyText, first: int) -> dict[int, tuple[str, str]]:
        """Sorts the rows that Arrow found to be of the wrong width."""
        bad = {}
        misquoted = iter(tidied.misquoted)
        for row in odd:
            number = first + row.number - 1
            text = row.text.replace(self._tidier.delimiter, self._dialect.syntax.shown_delimiter)
            if text.startswith(MISQUOTED_MARKER):
                line = next(misquoted, "")
                bad[number] = f"its quotes do not enclose whole cells: {excerpt(line)}", ""
                self._counts["misquoted"] += 1
                self._counts["escapes"] += '\\"' in line
                self._counts["unclosed"] += tidied.is_unclosed
            elif text.startswith(COMMENT_MARKER) or (self._dialect.guesses_comments and text.startswith(USUAL_COMMENT)):
                self._counts["comments"] += 1
            elif not row.text.replace(self._tidier.delimiter, "").strip():
                self._counts["blank"] += 1
            else:
                self._counts["short"] += row.actual_columns < row.expected_columns
                reason = f"expected {row.expected_columns} cells, found {row.actual_columns}: {excerpt(text)}"
                bad[number] = reason, text
        return bad

    def _empty_rows(self, table: pa.Table, indexes: Array, data: bytes) -> Array:
        """Which rows to skip for having no value. To Arrow a blank line and a row of empty cells are alike."""
        width = table.num_columns
        is_dropped = _rows_equal_to(table, [""] * width)
        rows = np.flatnonzero(is_dropped)
        if not len(rows):
            return is_dropped
        is_written = _are_written(data, indexes[rows], self._tidier.delimiter, self._dialect)
        if width == 1:  # A gap is written as "" or, by some programs, as a blank line.
            is_dropped[rows[is_written]] = False
            empty = rows[~is_written]
        else:
            self._counts["blank"] += int((~is_written).sum())
            empty = rows[is_written]
        if self._dialect.keeps_empty_rows:
            is_dropped[empty] = False
        else:
            self._counts["empty"] += len(empty)
        return is_dropped

    def _look_at_quotes(self, tidied: TidyText, rows: int, blank: int) -> None:
        """Two stray quotes make one cell of all the lines between them, and no row looks wrong."""
        if not self._dialect.may_be_unquoted or not (tidied.misquoted or b'"' in tidied.data):
            return
        self._counts["quotes"] += 1
        if self._counts["needs_quotes"] or tidied.misquoted:
            return
        lines = tidied.data.count(b"\n") or tidied.data.count(b"\r")
        delimiters = tidied.data.count(self._tidier.delimiter.encode()) - tidied.data.count(COMMENT_MARKER.encode())
        self._counts["needs_quotes"] += delimiters != (lines - blank) * (len(self._dialect.names) - 1)
        self._counts["spanning"] += max(0, lines - rows)

    def _note_last_rows(self, rows: _Rows) -> None:
        columns = rows.table.columns[:_KEPT_COLUMNS]
        last = [LastRow(number, [text.strip()[:_KEPT_LETTERS]], is_bad=True) for number, (_, text) in rows.bad.items()]
        last_cells = zip(*(column[-LAST_ROWS:].to_pylist() for column in columns), strict=True)
        for number, cells in zip(rows.numbers[-LAST_ROWS:].tolist(), last_cells, strict=True):
            last.append(LastRow(number, [(cell or "").strip()[:_KEPT_LETTERS] for cell in cells]))
        self._tally.last_rows = sorted(self._tally.last_rows + last, key=lambda row: row.number)[-LAST_ROWS:]

    def _without_ends(self, stretches: Iterator[_Rows]) -> Iterator[_Rows]:
        """Without the first and the last rows that the user leaves out."""
        first, last = self._dialect.skip_first, self._dialect.skip_last
        waiting: deque[_Rows] = deque()
        for rows in stretches:
            if first:
                dropped = min(first, len(rows))
                rows, first = rows.between(dropped, len(rows)), first - dropped
                self._counts["skipped"] += dropped
            waiting.append(rows)
            while waiting and sum(map(len, waiting)) - len(waiting[0]) >= last:
                yield waiting.popleft()
        spare = max(0, sum(map(len, waiting)) - last)
        self._counts["skipped"] += sum(map(len, waiting)) - spare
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


def _read_csv(data: bytes, delimiter: str, dialect: Dialect) -> tuple[pa.Table, list[Any]]:
    """The rows of the right width, and Arrow's report of each other row."""
    odd = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=False if dialect.syntax.quoting == UNQUOTED else '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(dialect.names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=dialect.quotes_all,
        ),
    )
    return table, odd


def _with_short_rows(
    table: pa.Table, indexes: Array, odd: list[Any], delimiter: str, dialect: Dialect
) -> tuple[pa.Table, Array, list[Any]]:
    """Take in the odd rows that only lack cells which may be left out. `indexes` are those of the table's rows."""

    def is_short(row: Any) -> bool:
        is_data = row.text.replace(delimiter, "").strip() and not row.text.startswith(USUAL_COMMENT)
        return bool(is_data) and dialect.fewest_cells <= row.actual_columns < row.expected_columns

    short = list(filter(is_short, odd))
    if not short:
        return table, indexes, odd
    text = "".join(row.text + delimiter * (row.expected_columns - row.actual_columns) + "\n" for row in short)
    padded, _ = _read_csv(text.encode(), delimiter, dialect)
    indexes = np.concatenate([indexes, [row.number - 1 for row in short]])
    order = np.argsort(indexes)
    return pa.concat_tables([table, padded]).take(order), indexes[order], [row for row in odd if not is_short(row)]


def _rows_equal_to(table: pa.Table, texts: Sequence[str]) -> Array:
    """Which rows have these cells, but for blanks around them. Most rows drop out at the first column."""
    rows = np.arange(len(table))
    for index, text in enumerate(texts):
        if not len(rows):
            break
        cells = table.column(index) if len(rows) == len(table) else table.column(index).take(rows)
        cells = pc.utf8_trim_whitespace(cells.fill_null(""))
        is_equal = pc.equal(cells, text).to_numpy()
        if index == 0 and text:  # Each of some files that were joined may have had a byte order mark.
            is_equal = is_equal | pc.equal(cells, "\ufeff" + text).to_numpy()
        rows = rows[is_equal]
    found = np.zeros(len(table), bool)
    found[rows] = True
    return found


def _are_written(data: bytes, indexes: Array, delimiter: str, dialect: Dialect) -> Array:
    """Which of some rows with no value have delimiters or quotes, and so are more than a blank line."""
    signs = re.escape(delimiter + '"').encode()
    if not re.search(rb"[\r\n] *+[%b][%b ]*+[\r\n]" % (signs, signs), b"\n" + data):
        return np.zeros(len(indexes), bool)
    text, start = data.decode(), 0
    written: list[bool] = []
    split = make_splitter(Syntax(delimiter, UNQUOTED if dialect.syntax.quoting == UNQUOTED else DOUBLE))
    while len(written) <= indexes[-1]:
        row = split.row(text, start)
        written.append(len(row.cells) > 1 or bool(row.quoted))
        start = row.end
    are_written: Array = np.array(written)[indexes]
    return are_written
