"""Spool CSV, TSV and JSON Lines files: decide in the driver, read in tasks, and read again if the rows refute it.

A sample settles a file's encoding and dialect. Two things can turn out wrong further on: a byte that is not UTF-8,
and quotes that are not what they seemed. A task only reports that, and the driver makes the new decision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardwright import limits
from shardwright.converters.source import Context
from shardwright.converters.tables import pieces, quoting, row_counts, text
from shardwright.converters.tables.dialect import sniff
from shardwright.converters.tables.doubts import FileRemarks
from shardwright.converters.tables.files import head_of, is_named_json_lines, marked_encoding, reading
from shardwright.converters.tables.jsonl import one_document_doubt
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.pieces import TextResult, TextTask
from shardwright.converters.tables.row_counts import RowCounts
from shardwright.converters.tables.tasks import SpooledTable, Target
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, counted, option


@dataclass(frozen=True)
class TextFile:
    """A file to read, and what the user says of it. `path` is the file, or the sheet that it was written from."""

    url: str
    path: str
    target: Target
    options: TextOptions
    is_json: bool = False
    is_lookup: bool = False


class _Reading:
    """One file on its way to the spool: the task to run next, and the best result so far."""

    def __init__(self, file: TextFile, wanted: Wanted) -> None:
        self._file, self._wanted = file, wanted
        self._remarks = FileRemarks()
        self._result: TextResult | None = None
        self._may_cut = True
        with reading(file.target.shown):
            encoding = file.options.text_encoding or marked_encoding(head_of(file.url))
            try:
                self._task = self._decided(encoding)
            except UnicodeError:
                self._task = self._decided_again(encoding)
        self.next_task: TextTask | None = self._task

    def _decided(self, encoding: str) -> TextTask:
        file, dialect = self._file, None
        if not file.is_json:
            sample = text.sample_of(file.url, encoding)
            dialect = sniff(sample, file.options, self._remarks, self._wanted.mentioned, is_lookup=file.is_lookup)
            if len(dialect.names) > limits.FEATURES and not self._wanted.has_patterns:
                raise DataError(
                    f"it has {len(dialect.names):,} columns, over the limit of {limits.FEATURES:,} features. "
                    f"{option('features', {'values': '*'})} makes one array of them."
                )
        return TextTask(file.url, file.target, self._wanted, encoding, dialect)

    def _decided_again(self, tried: str) -> TextTask:
        self._remarks = FileRemarks()
        file = self._file
        is_given = file.options.text_encoding is not None
        other = text.other_encoding(file.url, tried, self._remarks, is_given=is_given, is_lookup=file.is_lookup)
        return self._decided(other)

    def pieces(self) -> list[TextTask]:
        """What carries out `next_task`."""
        assert self.next_task is not None
        return pieces.cut(self.next_task) if self._may_cut else [self.next_task]

    def take(self, results: Sequence[TextResult]) -> None:
        """Take in the results of `pieces`."""
        result = pieces.joined(results)
        self._may_cut = result is not None
        if result is None:
            return
        task, self.next_task = self.next_task, None
        assert task is not None
        if result.is_undecodable:
            with reading(self._file.target.shown):
                self.next_task = self._task = self._decided_again(task.encoding)
        elif self._result is None:
            self._result = result
            self.next_task = self._with_other_quoting(result.counts)
        elif task.dialect is not None and 2 * result.counts.bad < self._result.counts.bad:
            self._task, self._result = task, result
            self._remarks.doubts = [doubt for doubt in self._remarks.doubts if not doubt.is_about_quotes]
            self._remarks.notes.append(quoting.NOTES[task.dialect.syntax.quoting])

    def _with_other_quoting(self, counts: RowCounts) -> TextTask | None:
        dialect, target = self._task.dialect, self._task.target
        if dialect is None or self._file.options.quoting is not None:
            return None
        other = row_counts.other_quoting(counts, dialect)
        if other is None:
            return None
        dialect = replace(dialect, syntax=replace(dialect.syntax, quoting=other), may_be_unquoted=False)
        return replace(self._task, dialect=dialect, target=replace(target, scratch=f"{target.scratch}-again"))

    def table(self) -> SpooledTable:
        assert self._result is not None
        file, dialect, counts = self._file, self._task.dialect, self._result.counts
        table = SpooledTable(file.path, file.target.shown, self._result.blocks, self._remarks)
        if dialect is not None:
            row_counts.remark(counts, dialect, file.options, table.remarks)
            table.delimiter, table.unnamed = dialect.syntax.delimiter, dialect.unnamed
            table.layout_advice = row_counts.layout_advice(counts, dialect) if counts.bad else None
            return table
        table.layout_advice = self._result.advice
        if counts.blank:
            table.remarks.notes.append(f"Skipped {counted(counts.blank, 'blank line')}.")
        if table.count == 1 and not is_named_json_lines(file.url):
            doubt = one_document_doubt(table.blocks[0].observed.features)
            if doubt is not None:
                table.remarks.doubts.append(doubt)
        return table


def spool_files(files: Sequence[TextFile], wanted: Wanted, context: Context) -> list[SpooledTable]:
    readings = [_Reading(file, wanted) for file in files]
    while pending := [(one, one.pieces()) for one in readings if one.next_task]:
        results = iter(context.map("Reading", pieces.spool, [task for _, tasks in pending for task in tasks]))
        for one, tasks in pending:
            one.take([next(results) for _ in tasks])
    return [one.table() for one in readings]
