"""Combine what tables of labels say with what the folders say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardwright.converters import label_table
from shardwright.converters.folders.reading import ClassOptions, Reading
from shardwright.converters.folders.split_folders import SplitFolders
from shardwright.converters.folders.tree import Folder, Tree, shown
from shardwright.converters.images.records import LABEL, Names
from shardwright.converters.label_table import TableLabels
from shardwright.converters.source import Context
from shardwright.errors import listing, option


def unlisted_splits(tree: Tree, table: TableLabels, folders: SplitFolders) -> list[Folder]:
    """The split folders of which the table names no image, as a contest's names none of its test set."""
    pairs = zip(tree.folder_of, table.is_listed, strict=True)
    listed = {folder[: folders.level] for folder, is_listed in pairs if is_listed}
    return [folder for folder in folders.splits if folder not in listed]


def take(
    reading: Reading,
    table: TableLabels,
    tree: Tree,
    folders: SplitFolders,
    by_folder: Sequence[Names | None],
    options: ClassOptions,
) -> list[int]:
    """Add the table's labels to `reading`, and give the images that should have a row and have none."""
    reading.labels.update(table.labels)
    reading.causes.update(table.causes)
    reading.notes += table.notes
    reading.warnings += table.warnings
    reading.left_out += table.left_out
    has_no_label = not table.labels and not any(by_folder)
    if has_no_label and table.splits is None and not options.levels:
        reading.warnings.append(
            "The table has no column of classes, one in each cell, so the records have no label. Pass "
            f"{option('class_level', 0)} if that is right."
        )
    branches = [] if options.matched_only else unlisted_splits(tree, table, folders)
    apart = {index for index, folder in enumerate(tree.folder_of) if folder[: folders.level] in branches}
    if apart and table.labels:
        _label_apart(reading, apart, branches, folders, by_folder)
    return [index for index, is_listed in enumerate(table.is_listed) if not is_listed and index not in apart]


def settle_mismatch(
    reading: Reading,
    table: TableLabels,
    root: str,
    unlisted: Mapping[int, str],
    options: ClassOptions,
    context: Context,
) -> None:
    """Leave out, set aside or refuse the rows with no image, and the images with no row, whose keys are `unlisted`."""
    if options.matched_only:
        reading.unwanted.update(unlisted)
        reading.notes += label_table.mismatch_notes(list(unlisted.values()), table)
        return
    lone_rows = len(table.rows_without_image)
    if len(unlisted) + lone_rows > context.budget(len(table.is_listed) + lone_rows):
        raise label_table.mismatch_error(root, list(unlisted.values()), table)
    reading.causes.update(dict.fromkeys(unlisted, label_table.NO_ROW))
    reading.rows_without_image = table.rows_without_image


def _label_apart(
    reading: Reading,
    apart: set[int],
    branches: Sequence[Folder],
    folders: SplitFolders,
    by_folder: Sequence[Names | None],
) -> None:
    """Splits that the table does not name keep their class folders, if those are the table's classes."""
    where = listing(list(map(shown, branches)))
    labels = reading.labels.get(LABEL)
    own = {name for index in apart for name in by_folder[index] or ()}
    if labels is not None and own.intersection(labels.classes()):
        values = [by_folder[index] if index in apart else value for index, value in enumerate(labels.values)]
        reading.labels[LABEL] = replace(labels, values=values, order=None)
        reading.notes.append(f"The table names no image of {where}, so their classes are their folders, if any.")
        return
    text = f"The table names no image of {where}, so those have no label."
    if own or any(folders.splits[branch].startswith("train") for branch in branches):
        advice = f"Add their table with another {option('labels')}, or pass {option('matched_only', True)}"
        reading.warnings.append(f"{text} {advice} to leave them out.")
    else:
        reading.notes.append(text)
