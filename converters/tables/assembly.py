"""From spooled tables to a survey: the features, their images, the splits, and all that the user is told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright import limits
from shardwright.converters import own_splits
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.source import Context, LeftOut, Survey, digest
from shardwright.converters.spool import Spool
from shardwright.converters.tables import array_files, image_paths, selection
from shardwright.converters.tables.cell_types import Hints
from shardwright.converters.tables.choices import Choices
from shardwright.converters.tables.files import JSONL
from shardwright.converters.tables.options import TextOptions
from shardwright.converters.tables.part import Treatment
from shardwright.converters.tables.reading import Spooled
from shardwright.converters.tables.survey import TableSurvey
from shardwright.errors import DataError, listing, option, unknown
from shardwright.format.dtypes import Array

_PROBLEMS_SHOWN = 3


@dataclass(frozen=True)
class Assembly:
    """The user's options that apply once the rows are spooled."""

    choices: Choices
    text: TextOptions
    gaps: Sequence[str]
    image_options: ImageOptions
    image_root: str | None

    def survey(self, read: Spooled, stamp: str, left_out: Sequence[LeftOut]) -> Survey:
        context = self.choices.context
        spooled = Spool([block for table in read.tables for block in table.blocks])
        _require_rows(read, spooled, context)
        notes, warnings = read.all_notes, read.all_warnings
        table = self._features(read, spooled, notes)
        splits = _splits(read, context, warnings)
        # The rows are spooled, so a later change to the files cannot mix in.
        token = digest([stamp, table.image_stamp])
        return Survey(
            table.features,
            spooled.count,
            sum(table.sizes.values()),
            table.part,
            lambda: token,
            notes + table.notes + self._pointers(read, table),
            table.recipes,
            splits,
            record=read.record,
            warnings=warnings + table.warnings,
            left_out=[*left_out, *read.left_out],
        )

    def _features(self, read: Spooled, spooled: Spool, notes: list[str]) -> TableSurvey:
        choices, first = self.choices, read.tables[0]
        sources = self._sources(read, spooled)
        own_images = choices.own_images(sources, first, spooled)
        sources = selection.with_hub_images(sources, [*choices.all_images, *own_images], spooled)
        for name in (*choices.labels, *choices.images):
            if name not in sources:
                raise unknown("column", name, sources)
        labels = frozenset(name for name in choices.all_labels if name in sources)
        images = [name for name in dict.fromkeys([*choices.all_images, *own_images]) if name in sources]
        table = TableSurvey(
            spooled,
            [block.findings for own in read.tables for block in own.blocks],
            Treatment(sources, tuple(self.gaps), labels=labels, parents=selection.parents_in(spooled)),
            Hints(read.format, first.delimiter, self.text.decimal, self.text.date_format),
            choices.context,
            images=images,
            own_classes=choices.own_classes(sources, read.tables, notes),
        )
        if images:
            folders = {
                block.prefix: self.image_root or own.path.rpartition("/")[0]
                for own in read.tables
                for block in own.blocks
            }
            table.settle_images(images, self.image_options, folders, found=set(own_images) - set(choices.images))
        else:
            self.image_options.require_unused()
        if read.paths is not None and array_files.KEY in table.features:
            table.features[array_files.KEY] = replace(table.features[array_files.KEY], provenance=True)
        return table

    def _sources(self, read: Spooled, spooled: Spool) -> selection.Sources:
        chosen = self.choices.features
        hollow = selection.hollow_columns(spooled, read.tables)
        if read.format != JSONL:
            selection.require_same_columns(read.tables, self.choices.wanted(), hollow)
        if chosen is not None and read.paths is not None and array_files.KEY not in chosen.values():
            chosen = {**chosen, array_files.KEY: chosen.get(array_files.KEY, array_files.KEY)}
        sources = selection.sources_of(spooled, chosen, hollow, self.choices.context)
        if len(sources) > limits.FEATURES:
            raise DataError(f"The records have {len(sources):,} features, over the limit of {limits.FEATURES:,}.")
        return sources

    def _pointers(self, read: Spooled, table: TableSurvey) -> list[str]:
        """Notes on options that the table seems made for."""
        notes = [
            f"Column {name} names image files. {option('image', name)} loads them."
            for name, example in table.examples.items()
            if example.endswith(image_paths.SUFFIXES) and "://" not in example
        ]
        names = list(table.features)
        if self.choices.features is None and names:
            note = selection.many_columns_note(names, is_unnamed=read.tables[0].unnamed.issuperset(names))
            if note is not None:
                notes.append(note)
        return notes


def _require_rows(read: Spooled, spooled: Spool, context: Context) -> None:
    if len(spooled.problems) > context.budget(spooled.count):
        for table in read.tables:
            if table.layout_advice is not None:
                problems = [f"{problem}." for block in table.blocks for problem in block.problems]
                raise DataError("\n".join([*problems[:_PROBLEMS_SHOWN], table.layout_advice]))
    context.admit(spooled.problems, spooled.count)
    if not spooled.observed.records:
        advice = ""
        if read.tables[0].delimiter and not spooled.count:
            advice = f" If its only row is a record, pass {option('header_row', 0)}."
        shown = listing([table.shown for table in read.tables])
        raise DataError("\n".join([f"{shown} has no rows.{advice}", *read.all_warnings]))


def _splits(read: Spooled, context: Context, warnings: list[str]) -> tuple[list[str], Array] | None:
    if read.paths is not None:
        return own_splits.by_path(read.paths, [1] * len(read.paths), context, warnings)
    counts = [table.count for table in read.tables]
    inner = [table.split for table in read.tables if table.split is not None]
    if context.own_splits and len(inner) == len(read.tables):
        names = own_splits.in_order(inner)
        return names, np.repeat(np.array([names.index(split) for split in inner], np.uint8), counts)
    if context.own_splits is None and len(set(inner)) > 1:
        warnings.append(own_splits.pooled_warning("sheets", inner))
    paths = [table.path for table in read.tables]
    if context.own_splits and not inner and not any(own_splits.splits_of_paths(paths)):
        return None  # A column may yet name the splits.
    return own_splits.by_path(paths, counts, context, warnings)
