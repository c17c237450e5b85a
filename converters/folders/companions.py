"""What the files beside the images tell: tables of labels, lists of splits, boxes, and data in other formats."""

import os
import re
from collections.abc import Sequence

from shardwright import storage
from shardwright.converters import formats, path_splits
from shardwright.converters.images.names import vocabulary, words
from shardwright.converters.images.search import Found
from shardwright.converters.label_table.name_index import NameIndex
from shardwright.converters.source import LeftOut
from shardwright.errors import counted, listing, option

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".lst")
_BOX_SUFFIXES = (".txt", ".xml", ".json")
_DATA_SUFFIXES = vocabulary(
    ".npy .npz .h5 .hdf5 .nc .nii .mha .nrrd .svs .mp4 .avi .mov .wav .flac .dng .cr2 .nef .svg"
)
_MOST_TABLES = 40
_HEAD_BYTES = 8192
_ANNOTATED_SHARE = 0.1  # A test set has no annotations, and neither has an image with no objects.
_SIZED_FILES = 50
_CELL_BREAK = re.compile(r"""[\s,;|"']+""")
# The birds of CUB and NABirds have an id in the first file, and a 1 in the second if they are for training.
_IDS, _FLAGS = "images.txt", "train_test_split.txt"


class Companions:
    """The files that are no images. `names` finds the images that they speak of."""

    def __init__(self, found: Found, keys: Sequence[str], names: NameIndex) -> None:
        self._found = found
        self._keys = keys
        self._names = names

    def other_data(self) -> list[LeftOut]:
        """Arrays, volumes, films and the like. Their size is estimated from a few."""
        by_suffix: dict[str, list[str]] = {}
        for name in self._found.others:
            suffix = os.path.splitext(name.removesuffix(".gz"))[1]
            if suffix.lower() in _DATA_SUFFIXES:
                by_suffix.setdefault(name[name.rindex(suffix) :], []).append(name)
        left_out = []
        for suffix, names in sorted(by_suffix.items()):
            urls = [self._found.url(name) for name in names[:: len(names) // _SIZED_FILES + 1]]
            size = sum(storage.size(url) for url in urls if storage.is_file(url)) / len(urls) * len(names)
            advice = f"Pass {option('exclude', [f'**/*{suffix}'])} if only the images are wanted."
            left_out.append(LeftOut(counted(len(names), f"{suffix} file"), "not images", size, advice))
        return left_out

    def _tables(self) -> list[str]:
        """The outermost first, as a set with a text file for each image has those further in."""
        names = [name for name in self._found.others if name.lower().endswith(_TABLE_SUFFIXES)]
        names = sorted(names, key=lambda name: (name.count("/"), name))[:_MOST_TABLES]
        return [name for name in names if storage.is_file(self._found.url(name))]

    def _lines(self, name: str, stop: int | None = None) -> list[str]:
        text = storage.read(self._found.url(name), 0, stop).decode("utf-8-sig", errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]

    def label_doubt(self, unlabelled: Sequence[bool], level: int) -> str | None:
        """A warning, if a file seems to say what the unlabelled images show. `level` holds the others' classes."""
        tables = [name for name in self._tables() if self._gives_labels(name, unlabelled)]
        silence = option("class_level", level)
        if tables:
            shown = [self._found.shown(name) for name in tables]
            splits = path_splits.named_by(tables)
            is_one_for_each_split = all(splits) and len(set(splits)) == len(splits)
            advised = shown if is_one_for_each_split else shown[:1]
            return (
                f"Did not read {listing(shown, 3)}, where the images' labels may be. "
                f"Pass {option('labels', advised)} to take the labels from there, or {silence} to do without."
            )
        if all(unlabelled) and (annotations := self._annotations()):
            return (
                f"Annotations such as {self._found.shown(annotations[0])} were not read. For boxes, use "
                f"{formats.command('detection')}. Pass {silence} if only the images are wanted."
            )
        return None

    def _gives_labels(self, name: str, unlabelled: Sequence[bool]) -> bool:
        if "submission" in words(name) or self._is_for_one_image(name):
            return False
        lines = self._lines(name, _HEAD_BYTES)
        hits = 0
        for line in lines:
            cells = _CELL_BREAK.split(line.strip("\"'"))
            images = [self._names.find(cell, name) for cell in cells]
            if len(cells) > 1 and any(image is not None and unlabelled[image] for image in images):
                hits += 1
        return hits > 0 and hits * 2 >= len(lines)

    def _is_for_one_image(self, name: str) -> bool:
        return self._names.knows(os.path.splitext(os.path.basename(name))[0])

    def _annotations(self) -> list[str]:
        """Files such as YOLO's and Pascal VOC's, one for each image, or COCO's JSON."""
        names = [name for name in self._found.others if name.lower().endswith(_BOX_SUFFIXES)]
        own = [name for name in names if self._is_for_one_image(name)]
        if len(own) >= _ANNOTATED_SHARE * len(self._keys):
            return sorted(own)
        return sorted(name for name in names if name.endswith(".json") and "annotations" in words(name))

    def _split_lists(self) -> dict[str, str]:
        """The files, such as meta/train.txt, that list the images of a split, with that split."""
        lists = {}
        for name in self._tables():
            split = path_splits.split_of(os.path.basename(name))
            if split and name.endswith(".txt") and not self._is_for_one_image(name):
                images = [self._listed(line, name) for line in self._lines(name, _HEAD_BYTES)]
                if images.count(None) * 2 < len(images):
                    lists[name] = split
        # Of ten folds, train1.txt to train10.txt, none is the set's own split.
        return lists if 1 < len(set(lists.values())) == len(lists) else {}

    def _listed(self, line: str, list_name: str) -> int | None:
        image = self._names.find(line, list_name)
        return self._names.find(line.split()[0], list_name) if image is None else image

    def listed_splits(self) -> tuple[list[str], list[str | None]] | None:
        """The files that say which split each image is in, and those splits."""
        splits: list[str | None] = [None] * len(self._keys)
        if lists := self._split_lists():
            for name, split in lists.items():
                for image in (self._listed(line, name) for line in self._lines(name)):
                    if image is not None:
                        splits[image] = split
            return list(lists), splits
        flags = next((name for name in self._found.others if os.path.basename(name) == _FLAGS), None)
        if flags is None or flags.replace(_FLAGS, _IDS) not in self._found.others:
            return None
        is_training = dict(line.partition(" ")[::2] for line in self._lines(flags))
        for line in self._lines(flags.replace(_FLAGS, _IDS)):
            number, _, path = line.partition(" ")
            image = self._names.find(path)
            if image is not None and number in is_training:
                splits[image] = "train" if is_training[number] == "1" else "test"
        return [flags], splits
