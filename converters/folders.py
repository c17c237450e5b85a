"""A folder of images: one folder a class, or flat, with or without a table of labels."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters.image_files import KEY, FileRecords, Listing, as_key, images_under, read_headers
from shardwright.converters.imaging import ImageOptions, Size, image_feature
from shardwright.converters.label_table import table_labels
from shardwright.converters.source import Context, Source, Survey, digest
from shardwright.converters.tables.text_table import TextTable
from shardwright.errors import DataError, UsageError, listing
from shardwright.format.feature import Feature
from shardwright.storage.paths import Path, natural, sorted_classes

_SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")


class ImageFolder(Source):
    """Records of `image`, `key` (the file's path under `root`) and, where there are classes, `label`.

    Top folders that are all named like train, val or test become the splits.

    Args:
        labels: A table with a column of file names and one of classes, used in place of class folders.
        label_column: That second column, where the table leaves it unclear.
        channels, resize, encoding: How images are stored.
    """

    kind = "images"
    shuffles_by_default = True

    def __init__(
        self,
        root: Path,
        *,
        labels: Path | None = None,
        label_column: str | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if label_column is not None and labels is None:
            raise UsageError("--label-column needs --labels.")
        self._root, self._table = storage.locate(root), None if labels is None else storage.locate(labels)
        self._column, self._options = label_column, ImageOptions.parse(channels, resize, encoding)

    def arguments(self) -> dict[str, Any]:
        return {"root": self._root, "labels": self._table, "label_column": self._column, **self._options.arguments()}

    def survey(self, context: Context) -> Survey:
        notes: list[str] = []
        names = sorted(images_under(self._root, notes, self._table), key=natural)
        keys = list(map(as_key, names))
        splits = _split_folders(keys)
        problems: dict[int, str] = {}
        if self._table is None:
            labels = _folder_labels(keys, bool(splits), problems)
        else:
            labels, unmatched = table_labels(TextTable.read(self._table, context), self._column, keys, problems, notes)
            for origin, cause in unmatched:
                problems[len(keys)] = cause
                keys.append(origin)
                names.append("")
                labels.append(None)
        assignment = None
        if splits:
            tops = {name: index for index, name in enumerate(splits)}
            assignment = np.array([tops.get(key.partition("/")[0].lower(), 0) for key in keys], np.uint8)
            problems |= {
                i: "it lies outside the split folders" for i, key in enumerate(keys) if "/" not in key and names[i]
            }
        classes = sorted_classes({label for label in labels if label is not None})
        ids = {label: index for index, label in enumerate(classes)}
        files = Listing(self._root, names)
        (headers,), stamp = read_headers([files], problems, context)
        numbers = np.array([-1 if label is None else ids[label] for label in labels], np.int32)
        records = FileRecords({"image": files}, keys, problems, numbers if classes else None)
        records.admit(context)
        image, recipe, size = image_feature("image", np.delete(headers, list(problems), 0), self._options, context)
        features = {"image": image}
        if classes or "label" in context.declared:
            unlabelled = bool((np.delete(numbers, list(problems)) < 0).any())
            features["label"] = Feature("int64", classes=tuple(classes) or None, optional=unlabelled)
        features[KEY] = Feature("text", provenance=True)
        token = digest([stamp, classes, numbers.tobytes()])
        own_splits = None if assignment is None else (splits, assignment)
        return Survey(
            features,
            len(keys),
            size + sum(map(len, keys)),
            records.part,
            lambda: token,
            notes,
            {"image": recipe},
            own_splits,
        )


def _split_folders(keys: Sequence[str]) -> list[str]:
    tops = {key.partition("/")[0].lower() for key in keys if "/" in key}
    if tops & set(_SPLITS[:2]) and (others := sorted(tops - set(_SPLITS))) and any(key.count("/") > 1 for key in keys):
        raise DataError(
            f"Some top folders are named like splits, and {listing(others)} is not, so it is unclear whether they "
            "are splits or classes. Convert each split's folder by itself, with --split NAME."
        )
    return sorted(tops, key=_SPLITS.index) if tops <= set(_SPLITS) else []


def _folder_labels(keys: Sequence[str], has_splits: bool, problems: dict[int, str]) -> list[str | None]:
    """A whole split may lack classes, as a contest's test set does. A stray file may not."""
    paths = (key.split("/", 2) for key in keys)
    labels = [sys.intern(parts[has_splits]) if len(parts) > has_splits + 1 else None for parts in paths]

    def split(index: int) -> str:
        return keys[index].partition("/")[0] if has_splits else ""

    labelled = {split(index) for index, label in enumerate(labels) if label is not None}
    for index, label in enumerate(labels):
        if label is None and split(index) in labelled:
            problems[index] = "it lies beside the class folders, so it has no class"
    return labels
