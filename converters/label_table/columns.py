"""Which columns of a table are labels or splits, and how their cells become classes."""

import fnmatch
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from shardwright.converters.formats import command
from shardwright.converters.images.names import words
from shardwright.converters.images.records import KEY, LABEL, Labels, Names
from shardwright.converters.label_table.options import TableOptions
from shardwright.converters.label_table.rows import Cells
from shardwright.converters.own_splits import SPLIT_WORDS, split_in
from shardwright.converters.path_splits import Splits
from shardwright.converters.tables.text_table import ListCell
from shardwright.errors import UsageError, listing, option, unknown

_LABEL_COLUMNS = ("label", "class", "category", "target")
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "-1", "-1.0", "false")
_SEPARATORS = ("|", ";", ",", " ")
_MOST_SPELLED = 8


@dataclass(frozen=True)
class RowLabels:
    """The label features, with a value for each row, and the columns that they come from."""

    labels: dict[str, Labels]
    used: Sequence[str]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def _distinct(cells: Cells) -> set[str]:
    return {cell for cell in set(cells) if cell is not None}


def _has_lists(cells: Cells) -> bool:
    return isinstance(next(filter(None, cells), None), ListCell)


def _is_switch(cells: Cells) -> bool:
    found = {cell.lower() for cell in _distinct(cells)}
    return bool(found) and found <= {*_YES, *_NO} and len(found.intersection(_NO)) <= 1


def _is_yes(cell: str | None) -> bool:
    return cell is not None and cell.lower() in _YES


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def split_column(columns: Mapping[str, Cells]) -> tuple[str, Splits] | None:
    """A column of train, val and test, or one such as is_valid, with the split of each row."""
    for name, cells in columns.items():
        found = {cell.lower() for cell in _distinct(cells)}
        if len(found) < 2:
            continue
        if found <= set(SPLIT_WORDS):
            return name, [cell and cell.lower() for cell in cells]
        named = split_in(name)
        if named and "is" in words(name) and _is_switch(cells):
            other = "test" if named.split.startswith("train") else "train"
            return name, [cell and (named.split if _is_yes(cell) else other) for cell in cells]
    return None


def chosen_columns(columns: Mapping[str, Cells], options: TableOptions) -> list[str]:
    """The columns that the user names, or matches with a glob."""
    chosen = []
    for pattern in options.columns:
        matching = [pattern] if pattern in columns else [n for n in columns if fnmatch.fnmatchcase(n, pattern)]
        if not matching:
            raise unknown("column", pattern, columns)
        chosen += matching
    return list(dict.fromkeys(chosen))


def row_labels(columns: Mapping[str, Cells], options: TableOptions, *, has_header: bool) -> RowLabels:
    """`columns` are those that could be labels."""
    lists = [name for name, cells in columns.items() if _has_lists(cells)]
    is_named = options.columns or options.wants_lists or any(name.lower() in _LABEL_COLUMNS for name in columns)
    if 0 < len(lists) < len(columns) and not is_named:
        found = row_labels({n: cells for n, cells in columns.items() if n not in lists}, options, has_header=has_header)
        warning = (
            f"Took the classes from {listing(found.used)}, and not from the lists in {listing(lists)}. Pass "
            f"{option('label_column', lists[0])} for those, or {option('label_column', list(found.used))}."
        )
        return replace(found, warnings=[*found.warnings, warning])
    chosen = chosen_columns(columns, options) or _likely(columns, options, has_header=has_header)
    if len(chosen) <= 1:
        return _from_one(chosen[0], columns[chosen[0]], options) if chosen else RowLabels({}, [])
    if options.columns and not options.wants_lists:
        return RowLabels({name: _feature_of(name, columns[name]) for name in chosen}, chosen)
    if not all(_is_switch(columns[name]) for name in chosen):
        return RowLabels({LABEL: _from_several([columns[name] for name in chosen], options)}, chosen)
    values = _from_switches({name: columns[name] for name in chosen})
    if options.wants_lists:
        return RowLabels({LABEL: Labels(values, is_list=True, order=tuple(chosen))}, chosen)
    if any(value is not None and len(value) != 1 for value in values):
        raise UsageError(
            f"The columns {listing(chosen)} hold 0 or 1, and an image may have several of them. Pass "
            f"{_all_of(chosen, columns)} for a feature each, or {option('multi_label', True)} for one list of classes."
        )
    note = f"Each row has a 1 in just one of {listing(chosen)}, so those are the classes."
    return RowLabels({LABEL: Labels(values, order=tuple(chosen))}, chosen, [note])


def _all_of(names: Sequence[str], columns: Mapping[str, Cells]) -> str:
    is_every_column = len(names) == len(columns) > _MOST_SPELLED
    return option("label_column", ["*"] if is_every_column else list(names))


def _likely(columns: Mapping[str, Cells], options: TableOptions, *, has_header: bool) -> list[str]:
    """One column of classes, several of 0 and 1, or none in a mere list of files."""
    named = [name for name in columns if name.lower() in _LABEL_COLUMNS]
    if len(named) == 1 or len(columns) <= 1:
        return named or list(columns)
    switches = [name for name, cells in columns.items() if _is_switch(cells)]
    if not named and len(switches) > 1 and (len(switches) == len(columns) or options.wants_lists):
        return switches
    texts = [name for name, cells in columns.items() if not all(map(_is_number, _distinct(cells)))]
    if not has_header and len(texts) == 1:
        return texts
    examples = [f"{name} ({next(filter(None, cells), '')})" for name, cells in columns.items()]
    raise UsageError(
        f"Which column holds the classes: {listing(examples)}? Name it, as in "
        f"{option('label_column', (named or texts or list(columns))[0])}. Each of several becomes a feature."
    )


def _single(cells: Cells) -> list[Names | None]:
    shared: dict[str | None, Names] = {cell: (cell,) for cell in _distinct(cells)}
    return list(map(shared.get, cells))


def _feature_of(name: str, cells: Cells) -> Labels:
    if name in ("image", KEY):
        raise UsageError(f"The column {name!r} cannot be one of several labels, as a feature has that name. Rename it.")
    if _has_lists(cells):
        return _from_lists(cells)
    # A column with no 0 in it must still store a 1 as 1.
    return Labels(_single(cells), order=("0", "1") if _distinct(cells) <= {"0", "1"} else None)


def _from_switches(columns: Mapping[str, Cells]) -> list[Names | None]:
    values: list[Names | None] = []
    for cells in zip(*columns.values(), strict=True):
        names = tuple(name for name, cell in zip(columns, cells, strict=True) if _is_yes(cell))
        values.append(names if any(cells) else None)
    return values


def _from_several(columns: Sequence[Cells], options: TableOptions) -> Labels:
    """One list from columns such as tag1, tag2 and tag3."""
    rows = zip(*columns, strict=True)
    values = [tuple(dict.fromkeys(n for cell in row for n in _parts(cell, options.separator))) for row in rows]
    return Labels(values, is_list=True)


def _from_lists(cells: Cells) -> Labels:
    """Each list names its classes, unless all are as long and hold only 0 and 1. Then each place is a class."""
    lists = {cell: ListCell(cell).items for cell in _distinct(cells)}
    lengths = set(map(len, lists.values()))
    if len(lengths) > 1 or max(lengths) < 2 or not _is_switch([item for own in lists.values() for item in own]):
        return Labels([None if cell is None else _parts(cell, None) for cell in cells], is_list=True)
    places = tuple(map(str, range(max(lengths))))
    ones = {cell: tuple(compress(places, map(_is_yes, own))) for cell, own in lists.items()}
    return Labels([None if cell is None else ones[cell] for cell in cells], is_list=True, order=places)


def _from_list_column(name: str, cells: Cells, options: TableOptions) -> RowLabels:
    labels = _from_lists(cells)
    has_one_each = all(value is None or len(value) == 1 for value in labels.values)
    if options.multi_label is False and not has_one_each:
        raise UsageError(f"The lists in {name} do not hold one class each. Pass {option('multi_label', True)}.")
    is_one_hot = labels.order is not None and has_one_each and not options.wants_lists
    if is_one_hot or options.multi_label is False:
        labels = replace(labels, is_list=False)
    notes, warnings = [], []
    if labels.order is not None:
        notes.append(f"The lists in {name} hold 0 or 1, so each place in them is a class.")
    elif not options.columns and all(map(_is_number, labels.classes())):
        warnings.append(
            f"Took the lists of numbers in {name} for lists of classes. To keep them as numbers, use "
            f"{command('table')}. Pass {option('label_column', name)} if these classes are right."
        )
    return RowLabels({LABEL: labels}, [name], notes, warnings)


def _from_one(name: str, cells: Cells, options: TableOptions) -> RowLabels:
    if _has_lists(cells):
        return _from_list_column(name, cells, options)
    distinct = _distinct(cells)
    separator = options.separator or _separator(distinct)
    if options.wants_lists:
        lists = {cell: _parts(cell, separator) for cell in set(cells)}
        notes = [f"Split the cells of {name} at {separator!r}."] if separator and not options.separator else []
        return RowLabels({LABEL: Labels([lists[cell] for cell in cells], is_list=True)}, [name], notes)
    warnings = []
    if separator and options.multi_label is None:
        example = min(cell for cell in distinct if len(_parts(cell, separator)) > 1)
        warnings.append(
            f"Took each cell of {name} for one class, though {example!r} looks like several. Pass "
            f"{option('label_separator', separator)} for a list of classes, or {option('multi_label', False)} "
            "if this is right."
        )
    if not options.columns and (doubt := _doubt_about(name, distinct)):
        warnings.append(f"{doubt} Pass {option('label_column', name)} if these classes are right.")
    return RowLabels({LABEL: Labels(_single(cells))}, [name], warnings=warnings)


def _doubt_about(name: str, classes: set[str]) -> str | None:
    """Why the cells of a column may not be the classes that they seem."""
    are_numbers = all(map(_is_number, classes))
    if are_numbers and any(float(cell) % 1 for cell in classes):
        return f"Took the numbers in {name} for the names of classes. To keep them as numbers, use {command('table')}."
    spellings: dict[object, str] = {}
    for cell in sorted(classes):
        # A and a are two classes in a set of letters.
        if len(cell) > 1 or are_numbers:
            first = spellings.setdefault(float(cell) if are_numbers else _plainly(cell), cell)
            if first != cell:
                return f"Took {first!r} and {cell!r} in {name} for two classes. If they are one, spell them alike."
    return None


def _plainly(name: str) -> str:
    """Without what a reader of a name overlooks: its case, a period at its end, and how its letters are composed."""
    return unicodedata.normalize("NFKC", name).strip().removesuffix(".").casefold()


def _parts(cell: str | None, separator: str | None) -> Names:
    """The classes in a cell, which may be written as Python writes a list."""
    if cell is None:
        return ()
    if isinstance(cell, ListCell):
        return tuple(dict.fromkeys(cell.items))
    if separator is None:
        return (cell,)
    if cell.startswith("[") and cell.endswith("]"):
        parts = [part.strip().strip("'\"") for part in cell[1:-1].split(separator)]
    else:
        parts = [part.strip() for part in cell.split(separator)]
    return tuple(dict.fromkeys(filter(None, parts)))


def _separator(cells: set[str]) -> str | None:
    """What stands between the classes in a cell, if cells seem to be combinations of the same few."""
    for separator in _SEPARATORS:
        lists = [_parts(cell, separator) for cell in cells]
        several = [parts for parts in lists if len(parts) > 1]
        if not several:
            continue
        uses = Counter(part for parts in lists for part in parts)
        alone = {parts[0] for parts in lists if len(parts) == 1}
        if separator in "|;" or all(cell.startswith("[") for cell in cells):
            return separator
        # Names such as "golden retriever" and "tench, Tinca tinca" have spaces and commas of their own.
        are_made_of_others = sum(alone.issuperset(parts) for parts in several) * 2 >= len(several)
        are_combinations = len(uses) < len(lists) and len(set(map(len, lists))) > 1
        if are_made_of_others or are_combinations:
            return separator
    return None
