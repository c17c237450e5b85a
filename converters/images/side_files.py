"""What the files beside the images say of them: labels, captions and splits, from tables or from text files."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.converters.images import label_columns
from shardwright.converters.images.class_folders import group_in
from shardwright.converters.images.discovery import FoundImages, as_key, stem, words
from shardwright.converters.images.file_records import (
    LABEL,
    TEXT,
    FileColumn,
    LabelColumn,
    ValueColumn,
    declared_classes,
    map_files,
    may_add,
)
from shardwright.converters.images.label_columns import ColumnOptions, ColumnReader, Columns
from shardwright.converters.images.label_tables import (
    Cells,
    LabelTable,
    NameIndex,
    head_of,
    is_for_one_image,
    likely_tables,
    names_images,
    read_table,
    series_of,
)
from shardwright.converters.source import Context, LeftOut
from shardwright.converters.splits import TRAINING_WORDS, names_an_id
from shardwright.errors import DataError, counted, listing, option, size_text
from shardwright.questions import Answer, OtherSource
from shardwright.storage.text import read_text

NO_LABELS = Answer("no file beside the images is to be read", {"labels": False})

_YOLO_LINE = re.compile(r"\s*(\d+(\.0*)?([ \t]+[-+.\deE]+){4,}\s*$|$)", re.MULTILINE)
_COCO_KEY = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_LABEL_FILE = re.compile(
    r"(label|anno)[^/]*\.(mat|npy|npz|pkl|txt|json)$|\.(csv|tsv|jsonl|xlsx?|parquet)$", re.IGNORECASE
)
_ANNOTATED_SHARE = 0.1  # A test set has no annotations, and neither has an image with no objects.
_CAPTION_BYTES = 1 << 20
_SAMPLED_FILES = 20
_MOST_OFFERED = 8
_EXAMPLES = 3


@dataclass
class FolderImages:
    """All that is known of a folder's images, by position. The paths come first, and the files beside them add to it.

    Attributes:
        classes: What the folders or the files' names give. `as_read` are the options that confirm those.
        splits: "" where an image has none.
        causes: What is wrong with some images.
        unwanted: The images that the user leaves out.
        lone_rows: The rows of a table that name no image and are bad records, as {origin: cause}.
        read, understood: The URLs of the files that were read, and of those that were seen to add nothing.
    """

    found: FoundImages
    index: NameIndex
    classes: Sequence[str | None]
    as_read: Mapping[str, Any]
    splits: Sequence[str]
    features: dict[str, ValueColumn] = field(default_factory=dict)
    causes: dict[int, str] = field(default_factory=dict)
    unwanted: set[int] = field(default_factory=set)
    lone_rows: dict[str, str] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    understood: set[str] = field(default_factory=set)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class LabelTableReader:
    """Adds what tables say to the `images`. Unless `wants_labels`, tables give only captions and splits."""

    images: FolderImages
    options: ColumnOptions
    matched_only: bool
    wants_labels: bool
    context: Context

    def read_given(self, urls: Sequence[str]) -> None:
        tables = []
        for url in urls:
            table = read_table(url, self.images.index, self.context, self.options.named)
            if table is None:
                raise DataError(
                    f"No column of {storage.shown(url)} names an image such as {self.images.index.keys[0]}."
                )
            tables.append(table)
        self._read(tables, wants_labels=True, ways_out=[])

    def read_found(self, names: Sequence[str]) -> None:
        """Read those among some files that are tables, and that say more than the paths do."""
        tables = self._one_series(self._keep_informative(self._tables_among(names)))
        if not tables:
            return
        urls = [table.url for table in tables]
        wants_labels = any(map(self._gives_labels, tables))
        # Where one split takes its labels from a table, the others' tables of that kind only repeat their folders.
        series = set(map(series_of, urls))
        self.images.read.update(url for url in self.images.understood if series_of(url) in series)
        text = f"Read {listing(list(map(storage.shown, urls)), 4)} with the images."
        self.context.decisions.take(text, {"labels": urls} if wants_labels else {}, other=NO_LABELS)
        self._read(tables, wants_labels=wants_labels, ways_out=[NO_LABELS])

    def _tables_among(self, names: Sequence[str]) -> list[LabelTable]:
        tables, fewest = [], min(Counter(self.images.splits).values())
        for url in likely_tables(self.images.found, names, self.images.index):
            try:
                table = read_table(url, self.images.index, self.context, self.options.named)
            except DataError as error:
                if all(self.images.classes) or not url.lower().endswith((".csv", ".tsv", ".jsonl")):
                    continue
                raise DataError(
                    f"{error}\nIt seems to name the images. If {NO_LABELS.meaning}, {NO_LABELS.how()}."
                ) from None
            if table and len(table.listed) * 2 >= min(len(set(table.names)), fewest):
                tables.append(table)
                self.images.understood.add(url)
        return tables

    def _keep_informative(self, tables: Sequence[LabelTable]) -> list[LabelTable]:
        """Those that add something."""
        are_split = len(set(self.images.splits)) == 1 and len({table.split for table in tables} - {None}) > 1
        telling = [table for table in tables if self._gives_labels(table) or self._gives_values(table)]
        if not telling and self.context.own_splits is False:
            return []
        return [table for table in tables if table in telling or (are_split and table.split) or self._divides(table)]

    def _divides(self, table: LabelTable) -> bool:
        """Whether a column gives splits that the folders do not."""
        found = label_columns.split_column(table.columns)
        rows = zip(table.images, found[1], strict=True) if found else ()
        return any(image is not None and split != self.images.splits[image] for image, split in rows)

    def _gives_values(self, table: LabelTable) -> bool:
        captions = [name for name in label_columns.find_caption_columns(table.columns) if may_add(name, self.context)]
        is_chosen = bool(self.options.named and table.columns)
        has_groups = self.context.deals_splits and self._groups(table.columns)
        return bool(is_chosen or captions or has_groups or self._needed_columns(table.columns))

    def _gives_labels(self, table: LabelTable) -> bool:
        """Where the paths give classes too, and no column has the same, the user is asked."""
        columns = _without_split(table.columns)
        if not columns or not (self.wants_labels or self.options.label_column):
            return False
        rows = [row for row, image in enumerate(table.images) if image is not None]
        own = [self.images.classes[image] for image in table.images if image is not None]
        if self.options.label_column or None in own:
            return True
        captions = label_columns.find_caption_columns(columns)
        rivals = [name for name in columns if name not in captions and not names_an_id(name)]
        if self.options.features or captions:  # Then the table has a use, and only a column such as "label" competes.
            rivals = label_columns.find_label_columns(columns)
        if not rivals or set(declared_classes(self.context)) >= set(own):
            return False
        if group_in(own[0] or ""):  # A column may well follow the patients, as their age does.
            return True
        if any(label_columns.are_alike(own, [cells[row] for row in rows]) for cells in columns.values()):
            return False
        if "class_from_name" in self.images.as_read:  # The start of a name is the weakest evidence.
            return True
        others = sorted(url for url in self.images.understood if series_of(url) == series_of(table.url))
        raise self.context.decisions.stop(
            f"The paths give classes such as {own[0]}, and {storage.shown(table.url)} has {listing(rivals, 3)}.",
            Answer("the table has the labels", {"labels": list(map(storage.shown, others))}),
            Answer("the paths have them", self.images.as_read),
        )

    def _one_series(self, tables: Sequence[LabelTable]) -> list[LabelTable]:
        """Tables that divide the images among them are all read. Of those that name the same ones, the user picks."""
        if {"train", "trainval"} <= {table.split for table in tables}:
            tables = [table for table in tables if table.split != "trainval"]
        lists = [table for table in tables if not _without_split(table.columns)]
        full = [table for table in tables if table not in lists]
        if _are_disjoint(full) and _are_disjoint(lists):
            return list(tables)
        rivals, common = (lists, full) if _are_disjoint(full) else (full, lists if _are_disjoint(lists) else [])
        series: dict[str, list[LabelTable]] = {}
        for table in rivals:
            series.setdefault(series_of(table.url), []).append(table)
        choices = [own for own in series.values() if _are_disjoint(own)] or [[table] for table in rivals]
        answers = []
        for choice in choices[:_MOST_OFFERED]:
            shown = [storage.shown(table.url) for table in choice + common]
            answers.append(Answer(f"{listing(shown[: len(choice)], 3)} is meant", {"labels": shown}))
        names = listing([storage.shown(table.url) for table in rivals])
        raise self.context.decisions.stop(f"Several tables name the same images: {names}.", *answers, NO_LABELS)

    def _needed_columns(self, columns: Columns) -> list[str]:
        """The columns that the schema or the user's splits need."""
        declared = self.context.declared
        plain = {name for name, own in declared.items() if not (own.classes or own.is_image or own.provenance)}
        return [name for name in columns if name in plain or (name == self.context.split_by and name != LABEL)]

    def _groups(self, columns: Columns) -> list[str]:
        """A column such as patient_id is kept, so that any splits that are drawn can hold its images together."""
        ids = {name: list(filter(None, columns[name])) for name in columns if names_an_id(name)}
        return [name for name, cells in ids.items() if len(set(cells)) < len(cells) and may_add(name, self.context)]

    def _read(self, tables: Sequence[LabelTable], *, wants_labels: bool, ways_out: Sequence[Answer]) -> None:
        images, decisions = self.images, self.context.decisions
        for table in tables:
            images.read.add(table.url)
            decisions.taken += [own for own in table.text.decisions if own.changes_data and own not in decisions.taken]
        columns = {
            name: [cell for table in tables for cell in table.columns.get(name, [None] * len(table.images))]
            for name in dict.fromkeys(name for table in tables for name in table.columns)
        }
        rows = [image for table in tables for image in table.images]
        splits = self._pop_splits(tables, columns)
        classes = {name for name in set(images.classes) if name}
        if wants_labels and not self.options.named and not classes and label_columns.has_boxes(columns):
            lists = {"multi_label": True} if len(set(rows)) < len(rows) else {}
            answers = [_as_detection(images.found)]
            if named := label_columns.find_label_columns(columns):
                answers.append(Answer("only their classes are wanted", {"label_column": named[:1], **lists}))
            raise decisions.stop(f"{storage.shown(tables[0].url)} has boxes.", *answers, *ways_out)
        reader = ColumnReader(columns, self.options, self.context, ways_out)
        features = reader.read(wants_labels=wants_labels, classes=classes, kept=self._needed_columns(columns))
        features |= reader.further(self._groups(columns))
        # A test set's table has no column of labels, which is not the same as empty lists.
        is_told = [not set(reader.used).isdisjoint(table.columns) for table in tables for _ in table.images]
        told = [image if is_in else None for image, is_in in zip(rows, is_told, strict=True)]
        for name, feature in features.items():
            own = feature.pick(None if image is None else row for row, image in enumerate(told))
            own = own.settled(name, self.context, has_gaps=True) if isinstance(own, LabelColumn) else own
            images.features[name] = self._by_image(own, told)
        if features:
            reason = f"further columns of the table, which {option('features')} would keep"
            images.left_out += [LeftOut(name, reason) for name in columns if name not in reader.used]
        self._settle_unlisted(tables, ways_out)
        self._take_splits(rows, splits)

    def _pop_splits(self, tables: Sequence[LabelTable], columns: dict[str, list[str | None]]) -> Cells:
        """The split of each row, by a column, which is taken out, or else by its table's name."""
        splits = [table.split for table in tables for _ in table.images]
        free = {name: cells for name, cells in columns.items() if name not in self.options.named}
        if found := label_columns.split_column(free):
            splits = [own or other for own, other in zip(found[1], splits, strict=True)]
            del columns[found[0]]
        for name in set(label_columns.find_split_columns(columns)).difference(
            self.options.named, self._needed_columns(columns)
        ):
            example = columns.pop(name)[0]
            if self.context.own_splits is None and not any(splits):
                self.context.decisions.ask(
                    f"The column {name} has values such as {example!r}, which are not train, val or test.",
                    Answer("they are splits", {"features": [name], "split_column": name}),
                    Answer("they are no splits", {"own_splits": False}),
                )
        return splits

    def _by_image(self, feature: ValueColumn, rows: Sequence[int | None]) -> ValueColumn:
        """From a value for each row to one for each image. Several make a list, but single labels must agree."""
        found: dict[int, tuple[Any, ...]] = {}
        for image, value in zip(rows, feature.values, strict=True):
            if image is not None and value is not None and found.setdefault(image, value) != value:
                found[image] = tuple(dict.fromkeys(found[image] + value))
        feature = replace(feature, values=[found.get(image) for image in range(len(self.images.splits))])
        several = {} if feature.is_list else {image: value for image, value in found.items() if len(value) > 1}
        if not several or not isinstance(feature, LabelColumn):
            return replace(feature, is_list=feature.is_list or bool(several))
        causes = {image: f"the table gives it two labels, {own[0]!r} and {own[1]!r}" for image, own in several.items()}
        self.images.causes.update(causes)
        if len(causes) > self.context.budget(len(rows)) and self.options.multi_label is None:
            image, cause = next(iter(causes.items()))
            self.context.decisions.ask(
                f"{self.images.index.keys[image]}: {cause} ({counted(len(causes), 'such image')}).",
                Answer("an image may have several classes", {"multi_label": True}),
                Answer("those images are bad records", {"skip_bad": len(causes)}),
            )
        return feature

    def _settle_unlisted(self, tables: Sequence[LabelTable], ways_out: Sequence[Answer]) -> None:
        """Leave out, set aside or ask about the images with no row, and the rows with no image.

        A contest's table names none of its test set. Such a split keeps its class folders, or else has no labels.
        """
        images = self.images
        listed = set().union(*(table.listed for table in tables))
        unlisted = [image for image in range(len(images.splits)) if image not in listed]
        named = {images.splits[image] for image in listed}
        spared = self._find_exempt([image for image in unlisted if images.splits[image] not in named])
        unlisted = [image for image in unlisted if image not in spared]
        lone = {
            table.text.origin(row): f"{name or ''!r} names no image, or several"
            for table in tables
            for row, (name, image) in enumerate(zip(table.names, table.images, strict=True))
            if image is None
        }
        amounts = [f"{counted(len(unlisted), 'image')} with no row"] * bool(unlisted)
        amounts += [f"{counted(len(lone), 'row')} with no image"] * bool(lone)
        examples = [images.found.shown(images.found.images[image]) for image in unlisted[:_EXAMPLES]]
        if self.matched_only:
            images.unwanted.update(unlisted)
            images.left_out += [LeftOut(" and ".join(amounts), listing([*examples, *lone], 5))] if amounts else []
        elif len(unlisted) + len(lone) <= self.context.budget(len(images.splits) + len(lone)):
            images.causes.update(dict.fromkeys(unlisted, "the table of labels has no row for it"))
            images.lone_rows = lone
        else:
            lines = [f"{path}: the table has no row for it." for path in examples]
            lines += [f"{origin}: {cause}." for origin, cause in list(lone.items())[:_EXAMPLES]]
            lines.append(f"Found {' and '.join(amounts)}. Add what is missing, or a further {option('labels')}.")
            matched = Answer(f"the {counted(len(listed), 'image')} with a row will do", {"matched_only": True})
            raise self.context.decisions.stop("\n".join(lines), matched, *ways_out)

    def _find_exempt(self, apart: Sequence[int]) -> set[int]:
        """Those that need no row, of the images in splits that have none. A training image needs a label."""
        images, labels = self.images, self.images.features.get(LABEL)
        if not isinstance(labels, LabelColumn):
            return set(apart)
        if {images.classes[image] for image in apart}.isdisjoint(labels.classes):
            return {
                image for image in apart if not images.classes[image] and images.splits[image] not in TRAINING_WORDS
            }
        values = list(labels.values)
        for image in apart:
            values[image] = (name,) if (name := images.classes[image]) else None
        images.features[LABEL] = LabelColumn(values, is_list=labels.is_list).settled(
            LABEL, self.context, has_gaps=False
        )
        return set(apart)

    def _take_splits(self, rows: Sequence[int | None], splits: Cells) -> None:
        """A table may divide the training folder further. It moves no image out of another split's folder."""
        images = self.images
        found: dict[int, str] = {}
        for image, split in zip(rows, splits, strict=True):
            if image is None or split is None:
                continue
            if found.setdefault(image, split) != split and self.context.own_splits is not False:
                images.causes[image] = f"the table puts it in two splits, {found[image]} and {split}"
        is_lone = len(set(images.splits)) == 1
        if not found or (images.splits[0] and len(set(found.values())) == 1):
            return
        training = next((split for split in found.values() if split in TRAINING_WORDS), TRAINING_WORDS[0])
        images.splits = [
            found.get(image, own or training)
            if is_lone or (own in TRAINING_WORDS and found.get(image) not in TRAINING_WORDS)
            else own
            for image, own in enumerate(images.splits)
        ]


def _without_split(columns: Columns) -> Columns:
    found = label_columns.split_column(columns)
    return {name: cells for name, cells in columns.items() if not found or name != found[0]}


def _are_disjoint(tables: Sequence[LabelTable]) -> bool:
    """A few images in two tables are a fault of the data, and no sign of another kind of table."""
    total = sum(len(table.listed) for table in tables)
    return total - len(set().union(*(table.listed for table in tables))) <= total // 100


def _as_detection(found: FoundImages) -> Answer:
    root = storage.shown(found.root)
    return Answer("the boxes are wanted", source=OtherSource(["detection", root], f"sw.Detection({root!r})"))


def read_text_files(images: FolderImages, context: Context) -> None:
    """Take the captions that lie in a text file for each image: beside it, or in a folder of their own."""
    found = images.found
    names = [name for name in found.others if name.lower().endswith((".txt", ".caption"))]
    if len(names) * 2 < min(Counter(images.splits).values()) or TEXT in images.features or not may_add(TEXT, context):
        return
    beside = {stem(key): image for image, key in enumerate(images.index.keys)}
    owners = {}
    for name in names:
        path = as_key(os.path.splitext(name)[0])
        image = beside[stem(path)] if stem(path) in beside else images.index.find(path, found.url(name))
        if image is not None and found.url(name) not in images.read:
            owners[image] = name
    named = {images.splits[image] for image in owners}
    if len(owners) * 2 < sum(split in named for split in images.splits) or not owners:
        return
    files = FileColumn(found.root, list(owners.values()))
    if all(_YOLO_LINE.match(head_of(found.url(name))) for name in _sample(files.names)):
        return
    texts = map_files("Reading captions", _read_caption, files, context)
    values: list[tuple[str] | None] = [None] * len(images.splits)
    for image, (text, cause) in zip(owners, texts, strict=True):
        values[image] = (text,)
        if cause:
            images.causes[image] = cause
    images.features[TEXT] = ValueColumn(values)
    images.read.update(map(found.url, owners.values()))
    context.decisions.take(f"Took {TEXT} from files such as {files.shown(0)}.", other=NO_LABELS)


def _read_caption(url: str) -> tuple[str, str]:
    """A file's text, or why it has none."""
    try:
        if storage.size(url) > _CAPTION_BYTES:
            return "", f"{storage.shown(url)} is over the limit of {size_text(_CAPTION_BYTES)} for a caption"
        return read_text(url).strip(), ""
    except (DataError, FileNotFoundError) as error:
        return "", str(error)


def _sample(items: Sequence[str]) -> Sequence[str]:
    return items[:: len(items) // _SAMPLED_FILES + 1]


def require_no_annotations(images: FolderImages, context: Context) -> None:
    """For images with no labels: ask if files that were not read seem to describe them, as COCO's or YOLO's do."""
    found = images.found
    names = [name for name in found.others if name.lower().endswith((".txt", ".xml", ".json"))]
    own = [name for name in names if is_for_one_image(name, images.index)]
    if len(own) < _ANNOTATED_SHARE * len(images.splits):
        own = []
    whole = [name for name in names if name.endswith(".json") and not is_for_one_image(name, images.index)]
    known = images.read | images.understood
    tables = (name for name in found.others if _LABEL_FILE.search(name) and "submission" not in words(name))
    unread = next((name for name in tables if found.url(name) not in known), None)
    for name in [*_sample(own), *_sample(whole)]:
        if found.url(name) in known or not storage.is_file(found.url(name)):
            continue
        head = head_of(found.url(name))
        is_yolo = name.endswith(".txt") and head.strip() and _YOLO_LINE.match(head)
        if is_yolo or "<annotation" in head or _COCO_KEY.search(head):
            text = f"Files such as {found.shown(name)} annotate the images."
            raise context.decisions.stop(text, _as_detection(found), NO_LABELS)
        if head.strip() and (name in own or names_images(head, images.index)):
            unread = unread or name
    if unread:
        raise context.decisions.stop(
            f"The images have no labels, and {found.shown(unread)} may hold some, but it is no table with a row that "
            f"names each image, such as {images.index.keys[0]}. For labels, save one.",
            NO_LABELS,
        )
