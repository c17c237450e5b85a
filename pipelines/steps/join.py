"""`join`: give each record the features of the row of a table that has its key.

One pass reads the keys of both sides, and matches them. The records keep their positions, and each part takes along
the part of the table that it needs.
"""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.converters.decisions import Decisions
from shardwright.converters.source import Part, PartTask, Rows, Source, Survey, digest, steps_of
from shardwright.converters.stored import Stored
from shardwright.converters.surveys import conform_survey
from shardwright.converters.tables import Table
from shardwright.errors import DataError, UsageError, counted, listing, spelled
from shardwright.format.manifest import Manifest
from shardwright.pipelines.steps.chain import run_steps
from shardwright.pipelines.steps.passes import NO_KEY, BlockKeys, Findings, Keys, find_origin, require_key
from shardwright.pipelines.steps.regrouping import concatenate
from shardwright.pipelines.steps.step import Downstream, Step, StepContext, require_name
from shardwright.questions import AmbiguityError, Answer, answered_by_commands
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

_NO_ROW = -1
_HELD_BYTES = 32_000_000  # Of the table, by a worker at one time.
_SHOWN = 3


@dataclass
class Join(Step):
    """Add the features of the one row of `table` that has the record's value of `on`. Without one, it is bad.

    `table` is a source, or the path of a table or a dataset. `on` is "KEY", or "KEY=COLUMN" where their names differ.

    A key that the table has twice makes a bad record too. Text and class names match only in the same spelling, so
    "007" is not "7", nor is "a" "a.png". The number 7 matches 7 and 7.0. A gap, NaN and empty text match nothing.
    """

    table: Source | str | os.PathLike[str]
    on: str

    def __post_init__(self) -> None:
        require_name("The key of a join", self.on)
        if isinstance(self.table, str | os.PathLike):
            self.table = storage.locate(self.table)
        elif not isinstance(self.table, Source):
            found = type(self.table).__name__
            raise UsageError(f"join takes a path or a source, such as sw.Table(...), not a {found}.")

    @property
    def name(self) -> str:
        """The table, as messages call it."""
        return storage.shown(self.table) if isinstance(self.table, str) else "the joined table"

    def find_keys(self, features: Collection[str]) -> tuple[str, str]:
        """The key's name among the records' `features`, and in the table."""
        key, is_renamed, column = self.on.partition("=")
        return (key, column) if is_renamed and self.on not in features else (self.on, self.on)

    def precede(self, downstream: Downstream) -> Downstream:
        return replace(downstream, keeps_features=False)  # It reads no image.

    def apply(self, survey: Survey, context: StepContext) -> Survey:
        key, table_key = self.find_keys(survey.features)
        require_key(key, survey.features, "to join on")
        table = _survey_table(self, survey.features[key], table_key, context)
        require_key(table_key, table.features, f"of {self.name} to join on")
        added = _added_features(survey, table, table_key, self.name)
        if table.scale == 1:
            found = _match(survey, table, self, context)
        else:  # A sample of the table lacks most keys, and any row will do for an estimate.
            found = _Matches(np.zeros(survey.count, np.int64), Findings(), [])
        matches, findings = found.rows, found.findings
        row_bytes = table.size / table.count

        def stretch(positions: Array) -> _Stretch:
            rows, own = Rows.of(positions), matches[positions]
            needed = np.unique(own[own != _NO_ROW])
            table_part = table.part(Rows.of(needed)) if len(needed) else None
            return _Stretch(rows, survey.part(rows), table_part, own, findings.among(positions, positions))

        def part(rows: Rows) -> _JoinedPart:
            count = min(rows.count, max(1, math.ceil(rows.count * row_bytes / _HELD_BYTES)))
            return _JoinedPart([stretch(some) for some in np.array_split(rows.positions(), count)], list(added))

        joined = replace(
            survey,
            features=survey.features | added,
            size=survey.size + survey.count * row_bytes,
            part=part,
            stamp=lambda: digest([survey.stamp(), table.stamp()]),
            notes=[*survey.notes, *(_name_table(self, note) for note in table.notes), *found.notes],
            recipes={**survey.recipes, **{name: recipe for name, recipe in table.recipes.items() if name in added}},
            left_out=[*survey.left_out, *table.left_out],
        )
        return context.examine(joined)


# The table.


def _open_table(url: str) -> Source:
    return Stored(url) if storage.is_folder(url) and Manifest.find(url) else Table(url)


def _name_table(step: Join, message: str) -> str:
    return message if message.startswith(step.name) else f"{step.name}: {message}"


def _word_table_error(step: Join, message: str) -> str:
    """What a table says of itself. Its advice must not be taken for the records, which have options of those names."""
    how = spelled(
        command_line="convert it with them first, and join that dataset",
        python="give them to the sw.Table that you join",
    )
    return f"{_name_table(step, message)} If the table needs options for how it is read, {how}."


def _survey_table(step: Join, key: Feature, table_key: str, context: StepContext) -> Survey:
    """The table has no splits, and its decisions are its own."""
    table = step.table if isinstance(step.table, Source) else _open_table(str(step.table))
    decisions, casts = context.conversion.decisions, dict(context.for_sources.casts)
    if key.dtype in dtypes.STRINGS or key.classes:  # As a number, the cell 1.10 would match the name "1.1".
        casts[table_key] = "text"
    own = replace(context.for_sources, casts=casts, kinds={}, own_splits=False, deals_splits=False)
    own = replace(own, decisions=Decisions(is_replay=decisions.is_replay))
    if table.schema is not None:
        own = replace(own, declared=table.schema, is_partial=table.schema.partial)
    try:
        with answered_by_commands(lambda answers: ""):  # The running command has no flags for the table.
            survey = run_steps(table, own, replace(context, splitting=None)) if steps_of(table) else table.survey(own)
            own.decisions.require_answers()
    except AmbiguityError as error:
        raise UsageError(_word_table_error(step, " ".join(question.text for question in error.questions))) from None
    except DataError as error:
        raise DataError(_word_table_error(step, str(error))) from error
    for decision in own.decisions.taken:  # Their options are not those of the records.
        decisions.take(_name_table(step, decision.text), changes_data=decision.changes_data)
    if not survey.count:
        raise DataError(f"There is no row in {step.name}.")
    return conform_survey(replace(survey, features=survey.features | dict(table.schema or {})))


def _added_features(survey: Survey, table: Survey, table_key: str, table_name: str) -> dict[str, Feature]:
    added = {name: feature for name, feature in table.features.items() if name != table_key}
    clashes = [name for name in added if name in survey.features]
    if clashes:
        raise UsageError(
            f"The records and {table_name} both have {listing(clashes)}. Rename those in the table, or drop them from "
            "the records with a function before the join."
        )
    return added


# Matching the keys.


@dataclass(frozen=True)
class _KeysResult:
    keys: list[BlockKeys]
    findings: Findings


def _read_keys(task: PartTask, name: str, feature: Feature) -> _KeysResult:
    result = _KeysResult([], Findings())
    for block in task.part.blocks([name]):
        result.findings.add(block)
        result.keys.append(BlockKeys.of(block, name, feature))
    return result


def _scan_keys(survey: Survey, name: str, context: StepContext, *, are_distinct: bool) -> tuple[Keys, Findings]:
    work = partial(_read_keys, name=name, feature=survey.features[name])
    results = context.scan(f"Reading {name}", work, conform_survey(survey))
    keys = Keys.merge([block for result in results for block in result.keys], survey.count, are_distinct=are_distinct)
    return keys, Findings.merge(result.findings for result in results)


@dataclass(frozen=True)
class _Matches:
    """`rows` has the table's row for each record, and `findings` tells why some have none."""

    rows: Array
    findings: Findings
    notes: list[str]


def _match(survey: Survey, table: Survey, step: Join, context: StepContext) -> _Matches:
    key, table_key = step.find_keys(survey.features)
    keys, findings = _scan_keys(survey, key, context, are_distinct=False)
    table_keys, table_findings = _scan_keys(table, table_key, context, are_distinct=True)
    table_findings.admit(table, context.conversion)
    in_table = pc.index_in(keys.spellings, table_keys.spellings).fill_null(NO_KEY).to_numpy()
    pa.default_memory_pool().release_unused()
    # Each of these arrays has a last entry for NO_KEY, which is -1.
    codes = np.append(in_table, NO_KEY)[keys.codes]
    keyed_rows = np.flatnonzero(table_keys.codes != NO_KEY)
    row_counts = np.bincount(table_keys.codes[keyed_rows], minlength=len(table_keys.spellings) + 1)
    row_of = np.full(len(row_counts), _NO_ROW)
    row_of[table_keys.codes[keyed_rows]] = keyed_rows
    if not row_counts[codes].any():
        raise DataError(
            f"No {key} of the records is in {step.name}. The records have {_examples(keys)}, and the table has "
            f"{_examples(table_keys)}. Join on another feature, or spell them alike with a function before the join."
        )
    rows = np.where(row_counts[codes] == 1, row_of[codes], _NO_ROW)
    for position in np.flatnonzero(rows == _NO_ROW).tolist():
        if keys.codes[position] == NO_KEY:
            findings.reasons.setdefault(position, f"feature {key!r} has no value to join on")
            continue
        found = counted(row_counts[codes[position]], "row") if row_counts[codes[position]] else "no row"
        findings.reasons[position] = f"{step.name} has {found} with the {table_key} {keys.show(keys.codes[position])}"
    findings.admit(survey, context.conversion)
    are_exact = keys.are_exact(survey.features[key]) and table_keys.are_exact(table.features[table_key])
    if not are_exact and key not in context.conversion.cast_by_user:
        context.conversion.decisions.ask(
            f"The join has {key} as a floating-point number, so 1.10 is 1.1, and a long one may have lost digits.",
            Answer("it is a name, to be matched as it is spelled", {"cast": {key: "text"}}),
            Answer("it is a number", {"cast": {key: survey.features[key].dtype}}),
        )
    notes = _unused_notes(table, rows, table_findings, step.name) if survey.scale == 1 else []
    return _Matches(rows, findings, notes)


def _examples(keys: Keys) -> str:
    codes = np.unique(keys.codes[keys.codes != NO_KEY])[:_SHOWN]
    return ", ".join(dict.fromkeys(map(keys.show, codes.tolist()))) or "no value"


def _unused_notes(table: Survey, matches: Array, findings: Findings, name: str) -> list[str]:
    is_unused = np.ones(table.count, bool)
    is_unused[matches[matches != _NO_ROW]] = False
    is_unused[findings.positions()] = False
    notes = []
    if is_unused.any():
        first = find_origin(table, int(is_unused.argmax()))
        notes.append(f"The join did not use {counted(int(is_unused.sum()), 'row')} of {name}, such as {first}.")
    if findings.reasons:
        bad = min(findings.reasons)
        example = f"{find_origin(table, bad)}: {findings.reasons[bad]}"
        notes.append(f"The join left out {counted(len(findings.reasons), 'bad row')} of {name}, such as {example}.")
    return notes


# Reading on a worker.


@dataclass(frozen=True)
class _Stretch:
    """Records whose rows of the table fit in memory together. `matches` has the table's row for each of `rows`."""

    rows: Rows
    records: Part
    table: Part | None
    matches: Array
    reasons: dict[int, str]

    def blocks(self, only: Sequence[str] | None, own: Sequence[str], added: Sequence[str]) -> Iterator[Block]:
        positions, reasons = self.rows.positions(), dict(self.reasons)
        table = None
        if added and self.table is not None:
            table = self._read_table(self.table, added, reasons)
        bad = np.array(list(reasons), np.int64)
        for block in self.records.blocks(None if only is None else own):
            rows = np.flatnonzero(np.isin(block.positions, bad)).tolist()
            block = block.without({row: reasons[int(block.positions[row])] for row in rows})
            if table is None:
                yield block
                continue
            places = np.searchsorted(table.positions, self.matches[np.searchsorted(positions, block.positions)])
            columns = {name: table.columns[name].take(places) for name in added}
            yield replace(block, columns=block.columns | columns)

    def _read_table(self, table: Part, names: Sequence[str], reasons: dict[int, str]) -> Block:
        """`reasons` gains one for each record whose row is bad."""
        blocks = list(table.blocks(names))
        bad_rows = {reject.position: reject.reason for block in blocks for reject in block.rejects}
        is_bad = np.isin(self.matches, list(bad_rows))
        for position, row in zip(self.rows.positions()[is_bad].tolist(), self.matches[is_bad].tolist(), strict=True):
            reasons[position] = f"it joins {table.origin(row)}: {bad_rows[row]}"
        return concatenate(blocks)


@dataclass(frozen=True)
class _JoinedPart:
    stretches: Sequence[_Stretch]
    added: Sequence[str]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        added = [name for name in self.added if only is None or name in only]
        own = [name for name in only or () if name not in self.added]
        for stretch in self.stretches:
            yield from stretch.blocks(only, own, added)

    def origin(self, position: int) -> str:
        return next(stretch for stretch in self.stretches if position < stretch.rows.stop).records.origin(position)
