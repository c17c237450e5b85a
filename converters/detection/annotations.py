"""What every format of annotations is read into, and which images of which split that makes records.

There is an *entry* for each image, and each entry becomes a record. The objects of all entries lie in a few arrays with
a row for each object, in the order of the entries, so that millions of objects take little memory.
"""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from shardwright.blocks.columns import offsets_of, ranges
from shardwright.blocks.labels import find_classes
from shardwright.converters.detection.annotated_set import VOC, YOLO, AnnotatedSet, group_by_folder, read_lines
from shardwright.converters.images.file_records import FileColumn, PackedFileColumn
from shardwright.converters.source import LeftOut, scan_spans
from shardwright.converters.splits import TRAINING_WORDS, find_splits, sort_splits
from shardwright.errors import DataError, StorageError, context, counted, listing
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array

Key = TypeVar("Key")
Pairs = tuple[tuple[int, int], ...]
PREFIX = "objects/"
BOX, LABEL, KEYPOINTS, CORNERS = "box", "label", "keypoints", "corners"
POINT_COLUMNS = 3
EXAMPLES = 3
_LONGEST_SHOWN = 60


@dataclass(slots=True)
class Entry:
    """One image.

    Attributes:
        file: The one that annotates it; "" if none does.
        name: What that file calls it.
        image: Its path under the folder of images; "" if it was not found.
        size: The width and height that the file states.
        cause: Why it is a bad record, if it is one.
        id: The source's own id.
    """

    file: str
    name: str
    image: str = ""
    split: str | None = None
    size: tuple[float, float] | None = None
    cause: str = ""
    id: int | str | None = None

    def blame(self, cause: str) -> None:
        """The first cause is the one that is told."""
        self.cause = self.cause or cause

    def settle(self, images: Sequence[str]) -> "Entry":
        """Take the image that was found for this."""
        if len(images) == 1:
            self.image = images[0]
        else:
            self.blame(f"it could be for any of {listing(images)}" if images else "the image is missing")
        return self


@dataclass(frozen=True)
class Annotations:
    """The entries of a source, and their objects.

    Attributes:
        counts: How many objects each entry has.
        objects: The arrays, by their names without the prefix.
        places: The number by which a user finds each object in its file.
        place: What that number counts, such as "line".
        box_formats: Those that the boxes may be in.
        swaps: For points, the pairs that change places in a mirror, where that is known.
    """

    entries: Sequence[Entry]
    counts: Array
    objects: dict[str, Array]
    places: Array
    place: str
    classes: Sequence[str]
    box_formats: Sequence[str] = ("xyxy",)
    swaps: Mapping[str, Pairs | None] = field(default_factory=dict)

    def owners(self) -> Array:
        """The entry of each object."""
        return np.repeat(np.arange(len(self.entries)), self.counts)

    def take(self, indexes: Sequence[int]) -> "Annotations":
        picked = np.array(indexes, np.int64)
        rows = ranges(offsets_of(self.counts)[picked], self.counts[picked])
        return replace(
            self,
            entries=[replace(self.entries[index]) for index in indexes],
            counts=self.counts[picked],
            objects={name: values[rows] for name, values in self.objects.items()},
            places=self.places[rows],
        )

    def with_empty(self, entries: Sequence[Entry]) -> "Annotations":
        """With more entries at the end, which have no objects."""
        counts = np.concatenate([self.counts, np.zeros(len(entries), np.int64)])
        return replace(self, entries=[*self.entries, *entries], counts=counts)


def quote(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def distinct_names(names: Mapping[Key, str]) -> dict[Key, str]:
    """Class names by id, where two classes of one name each get their id as well: "crane (134)"."""
    owners = Counter(names.values())
    return {key: name if owners[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def labels_of(names: Sequence[str], layout: AnnotatedSet) -> tuple[Array, Sequence[str]]:
    """The id of each object's class, and the classes, where objects have only a name."""
    declared = layout.context.declared.get(PREFIX + LABEL)
    found = find_classes(names, (declared and declared.classes) or (), has_gaps=False)
    for text in found.changes(PREFIX + LABEL):
        layout.context.decisions.take(text, changes_data=True)
    return np.array([found.ids[name] for name in names], np.int64), found.names


@dataclass
class ParsedFiles:
    """What some files say that each annotate one image.

    Attributes:
        counts, causes, facts: For each file: its number of objects, why it is bad, and what else it tells.
        numbers, lengths: The rows of all objects, one after another, and the length of each.
    """

    counts: list[int]
    causes: list[str]
    facts: list[Any]
    numbers: Array
    lengths: Array


Parser = Callable[[str], tuple[list[list[float]], Any]]


def _parse_some(task: PackedFileColumn, parse: Parser) -> ParsedFiles:
    files, rows = task.unpack(), []
    counts, causes, facts = [], [], []
    for index in range(len(files.names)):
        try:
            (own, fact), cause = parse(files.url(index)), ""
        except StorageError:
            raise
        except (DataError, FileNotFoundError) as error:
            own, fact, cause = [], None, str(error)
        rows += own
        counts.append(len(own))
        causes.append(cause)
        facts.append(fact)
    numbers = np.fromiter(itertools.chain.from_iterable(rows), np.float64)
    return ParsedFiles(counts, causes, facts, numbers, np.array(list(map(len, rows)), np.int64))


def parse_files(layout: AnnotatedSet, names: Sequence[str], parse: Parser) -> ParsedFiles:
    """`parse` gives a file's rows and facts, on the job's workers."""
    tasks = [FileColumn(layout.root, names).pack(range(rows.start, rows.stop)) for rows in scan_spans(len(names))]
    parts = layout.context.map("Reading annotations", functools.partial(_parse_some, parse=parse), tasks)
    return ParsedFiles(
        [count for part in parts for count in part.counts],
        [cause for part in parts for cause in part.causes],
        [fact for part in parts for fact in part.facts],
        np.concatenate([part.numbers for part in parts]),
        np.concatenate([part.lengths for part in parts]),
    )


def read_image_list(layout: AnnotatedSet, name: str, split: str) -> list[Entry]:
    """The images that a list names, or a CSV in its first column, as entries with no objects."""
    is_table = name.lower().endswith(".csv")
    with context(layout.shown(name)):
        lines = [line.partition(",")[0].strip('"') if is_table else line for line in read_lines(layout.url(name))]
    lines = list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))
    found = list(zip(lines, layout.find(lines, name), strict=True))
    if is_table and found and not found[0][1]:  # A header.
        del found[0]
    return [Entry("" if len(images) == 1 else name, line, split=split).settle(images) for line, images in found]


def apply_listed_splits(
    annotations: Annotations, members: Sequence[Entry], layout: AnnotatedSet, *, keeps_orphans: bool = False
) -> Annotations:
    """The images that the set lists for its splits. `keeps_orphans` also keeps annotations whose image is missing."""
    annotated: dict[str, list[int]] = {}
    for index, entry in enumerate(annotations.entries):
        annotated.setdefault(entry.image, []).append(index)
    orphans = annotated.pop("", [])
    picked = [(index, member.split) for member in members for index in annotated.get(member.image, ())]
    listed = {member.image for member in members}
    unlisted = [index for image, own in annotated.items() if image not in listed for index in own]
    if keeps_orphans:
        picked += [(index, None) for index in orphans]
    else:
        layout.left_out.extend(LeftOut(layout.shown(annotations.entries[i].file), "it has no image") for i in orphans)
    job = layout.context
    if job.own_splits is False:
        picked += [(index, None) for index in unlisted]
    elif unlisted:
        what = f"{counted(len(unlisted), 'annotated image')} that no split lists"
        what += f", such as {annotations.entries[unlisted[0]].image}."
        pooled = Answer("all images are wanted, as one split", {"own_splits": False})
        if len(unlisted) > len(picked) and job.own_splits is None:
            job.decisions.ask(f"There are {what}", Answer("only the listed are wanted", {"own_splits": True}), pooled)
        else:
            job.decisions.take(f"Left out {what}", other=pooled, changes_data=True)
    result = annotations.take([index for index, _ in picked])
    for entry, (_, split) in zip(result.entries, picked, strict=True):
        entry.split = split
    return result.with_empty([member for member in members if member.image not in annotated])


def find_neighbours(entries: Sequence[Entry], layout: AnnotatedSet, alike: Callable[[str], str] = str) -> list[Entry]:
    """The images that lie among those of some entries, in folders that `alike` makes equal, and have no entry."""
    named = {entry.image for entry in entries if entry.image}
    used = set(map(alike, group_by_folder(named)))
    folders = group_by_folder(image for image in layout.images.images if image not in named)
    return [Entry("", image, image) for folder, images in folders.items() if alike(folder) in used for image in images]


def split_by_names(entries: Sequence[Entry], layout: AnnotatedSet, *, by_files: bool) -> None:
    """Give entries the splits that the paths of their images tell, or those of their files. `by_files` goes first."""
    for is_by_file in (by_files, not by_files):
        paths = [(entry.file if is_by_file else entry.image) for entry in entries]
        distinct = list(dict.fromkeys(filter(None, paths)))
        root = layout.root if is_by_file else layout.images.root
        if distinct and (found := find_splits(distinct, layout.context, root)):
            splits = dict(zip(distinct, found.splits, strict=True))
            by_place = {os.path.dirname(e.image): splits[path] for e, path in zip(entries, paths, strict=True) if path}
            for entry, path in zip(entries, paths, strict=True):
                entry.split = splits[path] if path else by_place.get(os.path.dirname(entry.image))
            return


def drop_repeats(annotations: Annotations, layout: AnnotatedSet) -> Annotations:
    """Each image once. It may be named twice only with the same objects."""
    entries, offsets, job = annotations.entries, offsets_of(annotations.counts), layout.context

    def objects_of(index: int) -> list[bytes]:
        return [annotations.objects[name][offsets[index] : offsets[index + 1]].tobytes() for name in (BOX, LABEL)]

    firsts: dict[str, int] = {}
    kept, shared = [], []
    for index, entry in enumerate(entries):
        position = firsts.setdefault(entry.image, index) if entry.image else index
        first = entries[position]
        if position == index or entry.cause or first.cause:
            kept.append(index)
        elif objects_of(position) != objects_of(index):
            files = " and ".join(dict.fromkeys(layout.shown(one.file) for one in (first, entry) if one.file))
            raise DataError(
                f"{entry.image} is annotated twice, with other objects, in {files}. "
                "Name only the annotations that are wanted, by their file, their folder or a glob."
            )
        elif first.split and entry.split and first.split != entry.split:
            shared.append(f"{entry.image} ({first.split} and {entry.split})")
            first.split = sort_splits([first.split, entry.split])[-1]
    is_asked = any("own_splits" in answer.options for one in job.decisions.questions for answer in one.answers)
    if shared and job.own_splits is None and not is_asked:
        job.decisions.ask(
            f"The splits share {counted(len(shared), 'image')}: {listing(shared, EXAMPLES)}.",
            Answer("they are to be held out, and so not trained on", {"own_splits": True}),
            Answer("all images are to be one split", {"own_splits": False}),
        )
    if len(kept) == len(entries):
        return annotations
    where = " One that two splits share is in the held-out one." if shared and job.own_splits else ""
    text = f"Left out {counted(len(entries) - len(kept), 'repeat')} of an image.{where}"
    job.decisions.take(text, changes_data=True)
    return annotations.take(kept)


def settle_unannotated(annotations: Annotations, layout: AnnotatedSet, choice: str | None) -> Annotations:
    """An image that no file annotates may show no object, or may just not be annotated.

    That is how YOLO says "no objects", which explains some images of a split, but not most. `choice` is the user's.
    """
    if layout.format in (VOC, YOLO):  # The user may have named only some of the files.
        unnamed = sorted({name for name in layout.others if name.endswith(layout.format.suffixes)} - set(layout.files))
        if elsewhere := {image for images in layout.namesakes(unnamed).values() for image in images}:
            numbered = enumerate(annotations.entries)
            annotations = annotations.take([index for index, one in numbered if one.file or one.image not in elsewhere])
    entries, decisions = annotations.entries, layout.context.decisions
    totals = Counter(entry.split for entry in entries)
    bare: dict[str | None, list[int]] = {}
    for index, entry in enumerate(entries):
        if not entry.file:
            bare.setdefault(entry.split, []).append(index)
    skip = Answer("they are to be left out", {"unannotated": "skip"})
    unclear: set[int] = set()
    for split, own in bare.items():
        is_whole = len(own) == totals[split]
        if layout.format is YOLO and not is_whole and len(own) <= max(totals[split] / 2, EXAMPLES):
            continue
        unclear.update(own)
        images = counted(len(own), "image") + (f" of the split {split}" if split else "")
        text = f"Found no annotations for {images}: {listing([entries[index].image for index in own], EXAMPLES)}."
        if choice is None and is_whole and (split or "").startswith("test"):
            decisions.take(f"{text} They have no objects.", {"unannotated": "empty"}, other=skip)
        elif choice is None:
            decisions.ask(text, Answer("they show no objects", {"unannotated": "empty"}), skip)
    if choice != "skip":
        return annotations
    return annotations.take([index for index in range(len(entries)) if index not in unclear])


def splits_of(entries: Sequence[Entry]) -> list[str] | None:
    """The split of each entry. One that has none is a bad record, or is not annotated, and counts as for training."""
    splits = sort_splits(entry.split for entry in entries if entry.split)
    training = next((split for split in splits if split in TRAINING_WORDS), splits[0] if splits else None)
    return None if training is None else [entry.split or training for entry in entries]
