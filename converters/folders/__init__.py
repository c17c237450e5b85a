"""A folder of images: one folder a class, or flat, with or without tables of labels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters import path_splits
from shardwright.converters.folders import copies
from shardwright.converters.folders.reader import FolderReader
from shardwright.converters.folders.reading import ClassOptions, Reading, declared_classes
from shardwright.converters.folders.tree import Tree, shown
from shardwright.converters.images import search as image_search
from shardwright.converters.images.names import as_key
from shardwright.converters.images.records import KEY, FileRecords, Labels, Listing, read_headers
from shardwright.converters.images.search import Found
from shardwright.converters.imaging import ImageOptions, Size, are_large, as_list, image_feature
from shardwright.converters.label_table.options import TableOptions
from shardwright.converters.source import Context, LeftOut, Source, Survey, digest
from shardwright.errors import UsageError, option
from shardwright.format.feature import Feature
from shardwright.storage.paths import Path, natural

IMAGE = "image"


class ImageFolder(Source):
    """Records of `image`, `key` (the file's path under `root`) and, where there are classes, `label`.

    Folders that are named like train, val and test become the splits, and the folders in them the classes.

    Args:
        root: The folder that holds the images, at any depth.
        class_level: Which folder of an image's path is its class: 1 is the first under `root`, -1 the one that
            holds the image, and 0 none. The names at several levels are joined by "/".
        class_from_name: Take each class from the file's name without its number, as in cat.0.jpg.
        exclude: Globs for the files and folders under `root` that are not wanted.
        labels: A table, or several, with a column of file names and one of classes, used in place of class folders.
        label_column: That second column, where it is unclear. With several, each is a feature of its own name.
        multi_label: Make `label` a list of classes, from 0/1 columns, several rows or several classes in a cell.
        label_separator: What stands between the classes in a cell.
        header_row: The number of the table's header, counted from 1, or 0 if it has none.
        matched_only: Leave out the images that no table or list names, and the rows that name no image.
        channels, resize, encoding: How images are stored.
    """

    kind = "images"
    shuffles_by_default = True

    def __init__(
        self,
        root: Path,
        *,
        class_level: int | Sequence[int] | None = None,
        class_from_name: bool = False,
        exclude: str | Sequence[str] | None = None,
        labels: Path | Sequence[Path] | None = None,
        label_column: str | Sequence[str] | None = None,
        multi_label: bool | None = None,
        label_separator: str | None = None,
        header_row: int | None = None,
        matched_only: bool = False,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._root = storage.locate(root)
        self._exclude = [pattern.removeprefix("./").rstrip("/") for pattern in as_list(exclude)]
        self._options = ImageOptions.parse(channels, resize, encoding)
        paths = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
        urls = [storage.locate(path) for path in paths]
        self._table = TableOptions(urls, as_list(label_column), multi_label, label_separator, header_row)
        levels = as_list(class_level)
        if not all(isinstance(level, int) for level in levels):
            raise UsageError(f"{option('class_level')} is a whole number or a list of them, not {class_level!r}.")
        if levels and class_from_name:
            raise UsageError(f"Pass either {option('class_level')} or {option('class_from_name', True)}.")
        self._classes = ClassOptions(levels, bool(class_from_name), self._table if urls else None, matched_only)

    def arguments(self) -> dict[str, Any]:
        return {
            "root": self._root,
            "class_level": list(self._classes.levels) or None,
            "class_from_name": self._classes.from_name or None,
            "exclude": self._exclude or None,
            **self._table.arguments(),
            "matched_only": self._classes.matched_only or None,
            **self._options.arguments(),
        }

    def survey(self, context: Context) -> Survey:
        found = image_search.in_folder(self._root, self.kind, self._exclude)
        found = replace(found, others=[name for name in found.others if found.url(name) not in self._table.urls])
        names = sorted(found.images, key=natural)
        tree = Tree(list(map(as_key, names)))
        left_out = found.left_out()
        if copy := copies.find(tree, Listing(self._root, names), declared_classes(context)):
            left_out.append(LeftOut(shown(copy), "a copy of the folders beside it"))
            names = [name for name, folder in zip(names, tree.folder_of, strict=True) if folder[: len(copy)] != copy]
            tree = Tree(list(map(as_key, names)))
        reading = FolderReader(found, tree, self._classes, context).read()
        reading.left_out += left_out
        return self._surveyed(found, names, tree.keys, reading, context)

    def _surveyed(
        self, found: Found, names: Sequence[str], keys: Sequence[str], reading: Reading, context: Context
    ) -> Survey:
        """The wanted images are the first records. A table's rows that have no image follow, as bad ones."""
        wanted = [index for index in range(len(names)) if index not in reading.unwanted]
        rows = reading.rows_without_image
        nothing = [None] * len(rows)
        files = Listing(self._root, [names[index] for index in wanted] + [""] * len(rows))
        keys = [keys[index] for index in wanted] + list(rows)
        causes = {position: reading.causes[index] for position, index in enumerate(wanted) if index in reading.causes}
        causes.update(enumerate(rows.values(), len(wanted)))
        labels: dict[str, Labels] = {}
        for name, own in reading.labels.items():
            if any(own.values) or own.order or name in context.declared:
                labels[name] = replace(own, values=[*(own.values[index] for index in wanted), *nothing])
        splits = None
        if reading.splits is not None:
            splits = path_splits.for_survey([*(reading.splits[index] for index in wanted), *nothing])

        (headers,), stamp = read_headers([files], causes, context)
        ids = {name: own.ids() for name, own in labels.items()}
        records = FileRecords({IMAGE: files}, keys, causes, ids, {IMAGE: are_large(headers)})
        records.admit(context)
        image, recipe, size = image_feature(IMAGE, np.delete(headers, list(causes), 0), self._options, context)
        features = {IMAGE: image, **{name: own.feature(list(causes)) for name, own in labels.items()}}
        features[KEY] = Feature("text", provenance=True)
        tokens = [(features[name].classes, own.ids.tobytes(), own.counts.tobytes()) for name, own in ids.items()]
        token = digest([stamp, *tokens, splits and splits[1].tobytes()])
        return Survey(
            features,
            len(keys),
            size + sum(map(len, keys)),
            records.part,
            lambda: token,
            found.notes() + reading.notes,
            {IMAGE: recipe},
            splits,
            record=f"an image under {storage.shown(self._root)}",
            warnings=reading.warnings,
            left_out=reading.left_out,
        )
