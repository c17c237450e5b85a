"""Match tables of file names and classes to the images of a folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters.images.records import Labels, Names
from shardwright.converters.label_table.columns import row_labels, split_column
from shardwright.converters.label_table.name_index import NameIndex
from shardwright.converters.label_table.options import TableOptions
from shardwright.converters.label_table.rows import Cells, LabelRows, read_rows
from shardwright.converters.path_splits import Splits, split_of
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, counted, listing, option

NO_ROW = "the table of labels has no row for it"
_EXAMPLES = 3


@dataclass(frozen=True)
class TableLabels:
    """What the tables say of each image, by its position.

    Attributes:
        labels: No feature at all if the tables only list files.
        splits: From a column, or from the names of several tables; None if they tell of no splits.
        causes: What is wrong with the images whose rows contradict each other.
        rows_without_image: {origin: cause}.
    """

    labels: dict[str, Labels]
    is_listed: Sequence[bool]
    splits: Splits | None
    causes: Mapping[int, str]
    rows_without_image: Mapping[str, str]
    notes: Sequence[str]
    warnings: Sequence[str]
    left_out: Sequence[LeftOut]


def read(options: TableOptions, index: NameIndex, context: Context) -> TableLabels:
    tables = []
    for number, url in enumerate(options.urls):
        own_context = replace(context, scratch=storage.join(context.scratch, f"labels-{number}"))
        tables.append(read_rows(url, index, own_context, options.header_row, options.columns))
    images = [image for table in tables for image in table.images]
    columns = _stacked(tables)
    splits = _splits_in_names(options.urls, tables)
    if found := split_column({name: cells for name, cells in columns.items() if name not in options.columns}):
        splits = found[1]
        if len(columns) > 1 or context.own_splits:  # By itself, it may be meant as the label.
            del columns[found[0]]
    rows = row_labels(columns, options, has_header=tables[0].has_header)

    count = len(index.keys)
    causes: dict[int, str] = {}
    labels = {name: _by_image(own, images, count, causes) for name, own in rows.labels.items()}
    if len(causes) > context.budget(count) and len(labels) == 1 and options.multi_label is None:
        raise _several_labels_error(index.keys, causes)
    listed = set(images)
    is_listed = [image in listed for image in range(count)]
    notes = [note for table in tables for note in table.notes] + list(rows.notes)
    if repeated := len(images) - images.count(None) - sum(is_listed):
        notes.append(f"Merged {counted(repeated, 'row')} into earlier ones for the same image.")
    reason = f"columns of the table that no {option('label_column')} names"
    return TableLabels(
        labels,
        is_listed,
        None if splits is None else _split_by_image(splits, images, count, causes, context),
        causes,
        _rows_without_image(tables),
        notes,
        [warning for table in tables for warning in table.warnings] + list(rows.warnings),
        [] if options.columns else [LeftOut(name, reason) for name in columns if name not in rows.used],
    )


def _stacked(tables: Sequence[LabelRows]) -> dict[str, Cells]:
    """The columns of all tables, one under the other. A test set's table may lack some."""
    columns: dict[str, Cells] = {}
    for name in dict.fromkeys(name for table in tables for name in table.columns):
        columns[name] = [cell for table in tables for cell in table.columns.get(name, [None] * len(table.images))]
    return columns


def _splits_in_names(urls: Sequence[str], tables: Sequence[LabelRows]) -> Splits | None:
    splits = [split_of(os.path.basename(url)) for url in urls]
    if None in splits or len(set(splits)) == 1:
        return None
    return [split for split, table in zip(splits, tables, strict=True) for _ in table.images]


def _by_image(labels: Labels, images: Sequence[int | None], count: int, causes: dict[int, str]) -> Labels:
    """From a value for each row to one for each image. Lists are merged, and single labels must agree."""
    found: dict[int, Names | None] = {}
    for image, value in zip(images, labels.values, strict=True):
        if image is None:
            continue
        first = found.setdefault(image, value)
        if first == value:
            continue
        if labels.is_list:
            found[image] = tuple(dict.fromkeys((first or ()) + (value or ())))
        else:
            causes[image] = f"the table gives it two labels, {_shown(first)} and {_shown(value)}"
    return replace(labels, values=[found.get(image) for image in range(count)])


def _shown(value: Names | None) -> str:
    return repr(value[0]) if value else "none"


def _split_by_image(
    splits: Splits, images: Sequence[int | None], count: int, causes: dict[int, str], context: Context
) -> Splits:
    found: dict[int, str] = {}
    for image, split in zip(images, splits, strict=True):
        if image is None or split is None:
            continue
        if found.setdefault(image, split) != split and context.own_splits:
            causes[image] = f"the table puts it in two splits, {found[image]} and {split}"
    return [found.get(image) for image in range(count)]


def _rows_without_image(tables: Sequence[LabelRows]) -> dict[str, str]:
    rows = {}
    for table in tables:
        for row, (name, image) in enumerate(zip(table.names, table.images, strict=True)):
            if image is None:
                rows[table.origin(row)] = f"{name or ''!r} names no image, or several"
    return rows


def _several_labels_error(keys: Sequence[str], causes: Mapping[int, str]) -> DataError:
    lines = [f"{keys[image]}: {causes[image]}." for image in sorted(causes)[:_EXAMPLES]]
    lines.append(
        f"Several rows give labels to {counted(len(causes), 'image')}. Pass {option('multi_label', True)} for a list "
        "of classes for each image, or mend the table."
    )
    return DataError("\n".join(lines))


def _mismatch(unlisted: Sequence[str], table: TableLabels) -> list[str]:
    parts = []
    if unlisted:
        parts.append(f"{counted(len(unlisted), 'image')} with no row")
    if table.rows_without_image:
        parts.append(f"{counted(len(table.rows_without_image), 'row')} with no image")
    return parts


def mismatch_notes(unlisted: Sequence[str], table: TableLabels) -> list[str]:
    """What `matched_only` leaves out: the images with the keys `unlisted`, and the table's rows without one."""
    parts = _mismatch(unlisted, table)
    examples = listing([*unlisted, *table.rows_without_image], _EXAMPLES)
    return [f"Left out {' and '.join(parts)}: {examples}."] if parts else []


def mismatch_error(root: str, unlisted: Sequence[str], table: TableLabels) -> DataError:
    lines = [f"{storage.shown(storage.join(root, key))}: {NO_ROW}." for key in unlisted[:_EXAMPLES]]
    lines += [f"{origin}: {cause}." for origin, cause in list(table.rows_without_image.items())[:_EXAMPLES]]
    lines.append(
        f"Found {' and '.join(_mismatch(unlisted, table))}. Add what is missing, or pass "
        f"{option('matched_only', True)} to take only the {counted(sum(table.is_listed), 'image')} with a row."
    )
    return DataError("\n".join(lines))
