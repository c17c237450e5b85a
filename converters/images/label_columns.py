"""Which columns of a table are labels, captions or splits, and how their cells become features."""

import fnmatch
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from shardwright.blocks.labels import find_classes
from shardwright.converters.images.discovery import vocabulary, words
from shardwright.converters.images.file_records import IMAGE, KEY, LABEL, TEXT, LabelColumn, Names, ValueColumn, may_add
from shardwright.converters.images.label_tables import Cells
from shardwright.converters.options import (
    SourceOptions,
    flag,
    switch,
)
from shardwright.converters.source import Context
from shardwright.converters.splits import SPLIT_WORDS, names_an_id, split_in
from shardwright.converters.tables.lookup import ListCell
from shardwright.errors import UsageError, listing, option, unknown
from shardwright.questions import Answer
from shardwright.schema.resemblance import names_an_entity

Columns = Mapping[str, Cells]

_LABEL_WORDS = vocabulary("label labels class classes category categories target")
_NAMING_WORDS = vocabulary("id ids name names idx index")
_CAPTION_COLUMNS = vocabulary("text caption captions prompt transcription")
_SPLIT_COLUMNS = vocabulary("split subset set partition")
_BOX_COLUMN = re.compile(r"x_?min|x_?1|bbox(es)?|boxes|.*[._]bbox", re.IGNORECASE)
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "-1", "-1.0", "false")
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}  # As CelebA numbers them.
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")
_SEPARATORS = ("|", ";", ",", " ")
_MANY_VALUES = 20
_WORDS_A_SENTENCE = 4
_MOST_OFFERED = 8


@dataclass(kw_only=True, eq=False, repr=False)
class ColumnOptions(SourceOptions):
    """The keywords of `ImageFolder` that concern a table's columns."""

    label_column: Sequence[str] = flag("The table's column of classes; several are features.", "COLUMN", many=True)
    features: Sequence[str] = flag("A column to keep as numbers or text.", "COLUMN", many=True, name="feature")
    multi_label: bool | None = switch("Make the label a list of classes.", either=True)
    label_separator: str | None = flag("What stands between the classes in a cell.", "TEXT")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_separator == "":
            raise UsageError(f"{option('label_separator')} cannot be empty.")
        if self.label_separator and self.multi_label is False:
            raise UsageError(f"{option('label_separator')} makes lists, which {option('multi_label', False)} forbids.")

    def arguments(self) -> dict[str, Any]:
        """The manifest has a lone column as its name."""
        lone = {"label_column": self.label_column[0]} if len(self.label_column) == 1 else {}
        return super().arguments() | lone

    @property
    def wants_lists(self) -> bool:
        return bool(self.multi_label or self.label_separator)

    @property
    def named(self) -> list[str]:
        return [*self.label_column, *self.features]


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
        return math.isfinite(float(cell)) and "_" not in cell
    except ValueError:
        return False


def _items(cell: str) -> list[str]:
    return cell.items if isinstance(cell, ListCell) else [cell]


def _numbers(cells: Cells) -> set[str]:
    """The distinct numbers of a column that holds nothing else but gaps, such as NA."""
    items = {item for cell in _distinct(cells) for item in _items(cell)}
    others = {item for item in items if not _is_number(item)}
    return items - others if len(others) < _MANY_VALUES and not find_classes(others).names else set()


def _are_numbers(cells: Cells) -> bool:
    return bool(_numbers(cells))


def _is_measure(cells: Cells) -> bool:
    """Whether a column holds numbers with fractions, which are no classes."""
    return any(float(number) % 1 for number in _numbers(cells))


def _are_sentences(cells: Cells) -> bool:
    found = _distinct(cells)
    return len(found) * 2 > len(cells) and sum(len(cell.split()) for cell in found) >= _WORDS_A_SENTENCE * len(found)


def split_column(columns: Columns) -> tuple[str, Cells] | None:
    """A column of train, val and test, or one such as is_valid, with the split of each row."""
    for name, cells in columns.items():
        counts = Counter(cell for cell in cells if cell)
        if len(counts) > _MANY_VALUES:
            continue
        plain = {cell: re.sub(r"\W", "", unicodedata.normalize("NFKC", cell).lower()) for cell in counts}
        found = set(plain.values())
        # Beside train and test, another word is a split too, and must not be pooled with them.
        named_rows = sum(count for cell, count in counts.items() if plain[cell] in SPLIT_WORDS)
        are_several = len(found.intersection(SPLIT_WORDS)) > 1 and named_rows * 2 > counts.total()
        if are_several or (named_rows and name.lower() in _SPLIT_COLUMNS):
            return name, [cell and (plain[cell] or None) for cell in cells]
        if name.lower() == "partition" and counts.keys() == _PARTITIONS.keys():
            return name, [cell and _PARTITIONS[cell] for cell in cells]
        named = split_in(name)
        if len(found) > 1 and named and "is" in words(name) and _is_switch(cells):
            other = "test" if named.split.startswith("train") else "train"
            return name, [cell and (named.split if _is_yes(cell) else other) for cell in cells]
    return None


def find_split_columns(columns: Columns) -> list[str]:
    """The columns that are called split, and have a few values."""
    return [name for name in columns if name.lower() in _SPLIT_COLUMNS and 1 < len(_distinct(columns[name])) <= 3]


def find_label_columns(columns: Columns) -> list[str]:
    """The columns such as label or class_name."""
    return [name for name in columns if words(name) & _LABEL_WORDS and words(name) <= _LABEL_WORDS | _NAMING_WORDS]


def find_caption_columns(columns: Columns) -> list[str]:
    return [name for name in columns if name.lower() in _CAPTION_COLUMNS]


def has_boxes(columns: Columns) -> bool:
    return any(map(_BOX_COLUMN.fullmatch, columns))


def are_alike(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two columns divide the rows in the same way, as a class's id and its name do."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def as_folders(cells: Cells, classes: Collection[str]) -> Cells | None:
    """The cells as the class folders spell them, if they hold those classes.

    7 is the folder 00007. ImageNet's solutions give a box after each class.
    """
    spellings = {name.lstrip("0").lower(): name for name in classes} | {name: name for name in classes}

    def folder(cell: str) -> str | None:
        return spellings.get(cell) or spellings.get(re.sub(r"( \d+){4}( .*)?$", "", cell).lstrip("0").lower())

    found = {cell: folder(cell) for cell in _distinct(cells)}
    return [found[cell] if cell else None for cell in cells] if found and all(found.values()) else None


def _match_columns(patterns: Sequence[str], columns: Columns) -> list[str]:
    chosen = []
    for pattern in patterns:
        alike = [name for name in columns if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        if pattern not in columns and not alike:
            raise unknown("column", pattern, columns)
        chosen += [pattern] if pattern in columns else alike
    return list(dict.fromkeys(chosen))


class ColumnReader:
    """Makes features, with a value for each row, of the columns that could hold some.

    Attributes:
        used: The columns that the features came from.
    """

    def __init__(self, columns: Columns, options: ColumnOptions, context: Context, ways_out: Sequence[Answer]) -> None:
        """`ways_out` are further answers to the question of which column is meant."""
        self._columns = columns
        self._options = options
        self._context = context
        self._decisions = context.decisions
        self._ways_out = ways_out
        self.used: list[str] = []

    def read(self, *, wants_labels: bool, classes: Collection[str], kept: Sequence[str]) -> dict[str, ValueColumn]:
        """`classes` are those of the folders. The columns `kept` are features, whatever else is."""
        columns, options = self._columns, self._options
        labels, values = _match_columns(options.label_column, columns), _match_columns(options.features, columns)
        is_chosen = bool(set(values).difference(find_split_columns(columns), [self._context.split_by]))
        if not (labels or is_chosen):
            values += [name for name in find_caption_columns(columns) if may_add(name, self._context)]
        are_wanted = is_chosen or bool(find_caption_columns(columns))
        free = {name: cells for name, cells in columns.items() if name not in (*values, *kept)}
        features: dict[str, ValueColumn] = {}
        if wants_labels and not labels and (own := self._like_folders(free, classes)):
            features[LABEL] = own
        elif wants_labels and not labels and (find_label_columns(free) or not are_wanted):
            labels, measures = self._guess_columns(free)
            values += measures
        if labels:
            features |= self._labels(labels)
        for name in dict.fromkeys([*values, *kept]):
            if name in (IMAGE, KEY) or (name == LABEL and LABEL in features and name not in labels):
                raise UsageError(f"The column {name!r} cannot be a feature, as another has that name. Rename it.")
            is_caption = name.startswith("column_") and values == [name] and _are_sentences(columns[name])
            features.setdefault(
                TEXT if is_caption else name, _as_values(columns[name], self._context.wanted_dtype(name), name)
            )
        self.used += [*labels, *values, *kept]
        return features

    def further(self, names: Sequence[str]) -> dict[str, ValueColumn]:
        """Those of some columns that say more than the features do, as they are."""
        used = [self._columns[name] for name in self.used]
        unused = [name for name in names if not any(are_alike(self._columns[name], own) for own in used)]
        self.used += unused
        return {name: _as_values(self._columns[name], None, name) for name in unused}

    def _like_folders(self, columns: Columns, classes: Collection[str]) -> LabelColumn | None:
        found = {name: cells for name, own in columns.items() if classes and (cells := as_folders(own, classes))}
        likely = find_label_columns(found) or [name for name in found if not _are_numbers(columns[name])]
        if not likely or (find_label_columns(columns) and not find_label_columns(found)):
            return None
        self.used.append(likely[0])
        return LabelColumn.single(found[likely[0]])

    def _guess_columns(self, columns: Columns) -> tuple[list[str], list[str]]:
        """The columns of classes, and those that are kept as they are."""
        # A patient groups images, but a column "person" of 0 and 1 is a class.
        groups = [name for name, cells in columns.items() if names_an_entity(name) and not _is_switch(cells)]
        columns = {name: cells for name, cells in columns.items() if name not in groups} or columns
        named = sorted(
            find_label_columns(columns), key=lambda name: (name.lower() != LABEL, _are_numbers(columns[name]))
        )
        if named and all(are_alike(columns[named[0]], columns[name]) for name in named[1:]):
            return self._classes_or_values(named[0])
        if len(columns) <= 1:
            return self._classes_or_values(next(iter(columns))) if columns else ([], [])
        switches = [name for name, cells in columns.items() if _is_switch(cells)]
        if not named and len(switches) > 1 and (len(switches) == len(columns) or self._options.wants_lists):
            return switches, []
        texts = [name for name, cells in columns.items() if not _are_numbers(cells)]
        if not named and len(texts) == 1 and _are_sentences(columns[texts[0]]):
            return self._classes_or_values(texts[0])
        sizes = {name: len(_distinct(cells)) for name, cells in columns.items()}
        offered = named or sorted(columns, key=lambda name: (sizes[name] < 2, names_an_id(name), name not in texts))
        answers = []
        for name in offered[:_MOST_OFFERED]:
            example = f"{name} ({next(filter(None, columns[name]))[:30]}, ...)"
            are_values = _is_measure(columns[name]) or _are_sentences(columns[name])
            if not are_values:
                answers.append(Answer(f"the classes are in {example}", {"label_column": [name]}))
            if are_values or (sizes[name] >= _MANY_VALUES and not names_an_id(name)):
                answers.append(Answer(f"{example} is wanted, as it is", {"features": [name]}))
        every = [name for name in columns if name not in (IMAGE, KEY)]
        raise self._decisions.stop(
            f"Which column of the table is wanted: {listing(list(columns), 20)}?",
            *answers,
            Answer("all are wanted, as they are", {"features": ["*"] if every == list(self._columns) else every}),
            *self._ways_out,
        )

    def _classes_or_values(self, name: str) -> tuple[list[str], list[str]]:
        cells, declared = self._columns[name], self._context.declared
        as_classes = Answer("they are classes", {"label_column": [name]})
        as_values = Answer("they are numbers or text, to keep as they are", {"features": [name]})
        if self._options.wants_lists or (LABEL in declared and declared[LABEL].classes):
            return [name], []
        if _is_measure(cells) or (
            _are_sentences(cells) and not find_label_columns({name: cells}) and "tag" not in name
        ):
            self._decisions.take(f"Kept the values of {name} as they are.", as_values.options, other=as_classes)
            return [], [name]
        found = _distinct(cells)
        is_quantity = _are_numbers(cells) and not words(name) & (_LABEL_WORDS | _NAMING_WORDS) and "column_" not in name
        is_text = len(found) * 10 > len(cells) * 9 and not _has_lists(cells) and not _guess_separator(found)
        if len(found) >= _MANY_VALUES and (is_quantity or is_text):
            text = f"The column {name} has {len(found):,} values, such as {listing(sorted(found), 3)}."
            self._decisions.ask(text, as_classes, as_values)
        return [name], []

    def _labels(self, names: Sequence[str]) -> Mapping[str, LabelColumn]:
        columns, options = {name: self._columns[name] for name in names}, self._options
        if len(names) == 1:
            return {LABEL: self._from_one(names[0])}
        if options.label_column and not options.wants_lists:
            return {name: _feature_of(name, cells) for name, cells in columns.items()}
        if not all(map(_is_switch, columns.values())):
            return {LABEL: _from_several(list(columns.values()), options)}
        labels = LabelColumn(_from_switches(columns), is_list=True, classes=tuple(names))
        if options.wants_lists:
            return {LABEL: labels}
        if all(value is None or len(value) == 1 for value in labels.values):
            self._decisions.take(f"Each row has a 1 in just one of {listing(names)}, so those are the classes.")
            return {LABEL: replace(labels, is_list=False)}
        each = ["*"] if len(names) == len(self._columns) else list(names)
        self._decisions.take(
            f"The columns {listing(names)} each say yes or no, so the label is a list of those that an image has.",
            {"multi_label": True},
            other=Answer("each is to be a feature", {"label_column": each}),
        )
        return {LABEL: labels}

    def _from_one(self, name: str) -> LabelColumn:
        cells, options = self._columns[name], self._options
        if _has_lists(cells):
            return self._from_list_column(name)
        separator = options.label_separator or _guess_separator(_distinct(cells))
        if options.multi_label is False or not (separator or options.multi_label):
            return LabelColumn.single(cells)
        if separator and not options.label_separator:
            example = min(cell for cell in _distinct(cells) if len(_parts(cell, separator)) > 1)
            lists = Answer("those are several classes", {"label_separator": separator})
            single = Answer("each cell is one class", {"multi_label": False})
            if options.multi_label or separator in "|;" or example.startswith("["):
                text = f"Took cells of {name} such as {example!r} for lists of classes."
                self._decisions.take(text, lists.options, other=None if options.multi_label else single)
            else:
                self._decisions.ask(f"The column {name} has cells such as {example!r}.", lists, single)
        parts = {cell: _parts(cell, separator) for cell in set(cells)}
        return LabelColumn([parts[cell] for cell in cells], is_list=True)

    def _from_list_column(self, name: str) -> LabelColumn:
        labels, options = _from_lists(self._columns[name]), self._options
        has_one_each = all(value is None or len(value) == 1 for value in labels.values)
        if options.multi_label is False and not has_one_each:
            raise UsageError(f"The lists in {name} do not hold one class each. Pass {option('multi_label', True)}.")
        if labels.classes:
            self._decisions.take(f"The lists in {name} hold 0 or 1, so each place in them is a class.")
        is_one_hot = bool(labels.classes) and has_one_each and not options.wants_lists
        return replace(labels, is_list=False) if is_one_hot or options.multi_label is False else labels


def _as_values(cells: Cells, wanted: str | None, name: str) -> ValueColumn:
    """Numbers, if all cells are plainly numbers or gaps; else text. An id such as 007 is text."""
    numbers = _numbers(cells)
    gaps = {cell for cell in _distinct(cells) if not numbers.issuperset(_items(cell))}
    is_text = wanted == "text" or name.lower() in _CAPTION_COLUMNS or (gaps and _has_lists(cells))
    if is_text or not numbers or any(re.match(r"0\d", number) for number in numbers):
        return ValueColumn([None if cell is None else tuple(_items(cell)) for cell in cells], "text", _has_lists(cells))
    kind: type[int | float] = int if all(map(_INTEGER.fullmatch, numbers)) else float
    fits_float32 = kind is float and all(float(str(np.float32(item))) == float(item) for item in numbers)
    dtype = "int64" if kind is int else "float32" if fits_float32 and wanted != "float64" else "float64"
    values = [None if cell is None or cell in gaps else tuple(map(kind, _items(cell))) for cell in cells]
    return ValueColumn(values, dtype, _has_lists(cells))


def _feature_of(name: str, cells: Cells) -> LabelColumn:
    if name in (IMAGE, KEY):
        raise UsageError(f"The column {name!r} cannot be one of several labels, as a feature has that name. Rename it.")
    if _has_lists(cells):
        return _from_lists(cells)
    # A column with no 0 in it must still store a 1 as 1.
    return LabelColumn.single(cells, classes=("0", "1") if _distinct(cells) <= {"0", "1"} else ())


def _from_switches(columns: Mapping[str, Cells]) -> list[Names | None]:
    values: list[Names | None] = []
    for cells in zip(*columns.values(), strict=True):
        names = tuple(name for name, cell in zip(columns, cells, strict=True) if _is_yes(cell))
        values.append(names if any(cells) else None)
    return values


def _from_several(columns: Sequence[Cells], options: ColumnOptions) -> LabelColumn:
    """One list from columns such as tag1, tag2 and tag3."""
    rows = zip(*columns, strict=True)
    values = [tuple(dict.fromkeys(n for cell in row for n in _parts(cell, options.label_separator))) for row in rows]
    return LabelColumn(values, is_list=True)


def _from_lists(cells: Cells) -> LabelColumn:
    """Each list names its classes, unless all are as long and hold only 0 and 1. Then each place is a class."""
    lists = {cell: ListCell(cell).items for cell in _distinct(cells)}
    lengths = set(map(len, lists.values()))
    if len(lengths) > 1 or max(lengths) < 2 or not _is_switch([item for own in lists.values() for item in own]):
        return LabelColumn([None if cell is None else _parts(cell, None) for cell in cells], is_list=True)
    places = tuple(map(str, range(max(lengths))))
    ones = {cell: tuple(compress(places, map(_is_yes, own))) for cell, own in lists.items()}
    return LabelColumn([None if cell is None else ones[cell] for cell in cells], is_list=True, classes=places)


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


def _guess_separator(cells: set[str]) -> str | None:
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
