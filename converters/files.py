"""Files of any kind, as records that name them. A step then reads each."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, Column
from shardwright.converters.images.names import as_key
from shardwright.converters.own_splits import SPLIT_WORDS, by_path, in_order
from shardwright.converters.source import Context, Rows, Source, Survey, file_stamps
from shardwright.errors import UsageError, counted
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.storage.paths import Path, as_urls, expand, natural, sorted_classes

_NO_CLASS = -1
_RECORDS_A_BLOCK = 4096


@dataclass(frozen=True)
class _FilesPart:
    """`labels` has a class id for each row, or is None if the source has no classes."""

    rows: Rows
    root: str
    names: Sequence[str]
    labels: Array | None

    def origin(self, position: int) -> str:
        row = int(np.searchsorted(self.rows.positions(), position))
        return storage.shown(f"{self.root}/{self.names[row]}")

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for start in range(0, len(positions), _RECORDS_A_BLOCK):
            some = slice(start, start + _RECORDS_A_BLOCK)
            paths = [f"{self.root}/{name}" for name in self.names[some]]
            texts = [os.fsencode(path).decode(errors="replace") for path in paths]
            columns = {
                "path": Column.strings(texts, "text"),
                "key": Column.strings([as_key(name) for name in self.names[some]], "text"),
            }
            if self.labels is not None:
                has_class = self.labels[some] != _NO_CLASS
                columns["label"] = Column.dense(self.labels[some][has_class], has_class)
            unspelled = [row for row, path in enumerate(paths) if path != texts[row]]
            yield Block(positions[some], columns).without(dict.fromkeys(unspelled, "its path is not UTF-8; rename it"))


class Files(Source):
    """A record for each file: its `path`, its `key` (the path under the folder that all share), and a `label`.

    The label is the file's top folder, if there is one. Top folders that are all named like train, val or test become
    the splits, and the folders in them the classes.

    Args:
        paths: Files, globs (`**` goes into any depth) or folders. They are taken in natural order.
    """

    kind = "files"

    def __init__(self, paths: Path | Iterable[Path]) -> None:
        self._urls = as_urls(paths)

    def arguments(self) -> dict[str, Any]:
        return {"paths": self._urls}

    def survey(self, context: Context) -> Survey:
        notes: list[str] = []
        warnings: list[str] = []
        urls = self._files(notes)
        root = _shared_folder([_fixed_folder(url) for url in self._urls])
        names = [url[len(root) + 1 :] for url in urls]
        folders = _without_wrappers([name.split("/")[:-1] for name in names])
        splits = _split_folders(folders)
        if splits is None:
            splits = by_path(names, [1] * len(names), context, warnings)
        else:
            folders = [own[1:] for own in folders]

        classes = sorted_classes({as_key(own[0]) for own in folders if own})
        ids = {name: index for index, name in enumerate(classes)}
        labels = np.array([ids[as_key(own[0])] if own else _NO_CLASS for own in folders], np.int64)
        features = dict.fromkeys(("path", "key"), Feature("text", provenance=True))
        if classes:
            unlabelled = int((labels == _NO_CLASS).sum())
            features["label"] = Feature("int64", classes=tuple(classes), optional=unlabelled > 0)
            if unlabelled:
                notes.append(f"There is no label for {counted(unlabelled, 'file')} outside the class folders.")

        def part(rows: Rows) -> _FilesPart:
            positions = rows.positions()
            own = [names[position] for position in positions.tolist()]
            return _FilesPart(rows, root, own, labels[positions] if classes else None)

        return Survey(
            features,
            len(urls),
            sum(map(len, urls)) + sum(map(len, names)),
            part,
            lambda: file_stamps(urls),
            notes,
            splits=splits,
            record=f"a file under {storage.shown(root) or '/'}",
            warnings=warnings,
        )

    def _files(self, notes: list[str]) -> list[str]:
        """A folder stands for what `FOLDER/**/*` matches, so hidden files are left out."""
        found: set[str] = set()
        hidden = 0
        for url in self._urls:
            if not storage.is_folder(url):
                found.update(expand([url]))
                continue
            names = list(storage.walk(url))
            visible = [name for name in names if "/." not in f"/{name}"]
            if not visible:
                raise UsageError(f"{storage.shown(url)} holds no file.")
            hidden += len(names) - len(visible)
            found.update(storage.join(url, name) for name in visible)
        if hidden:
            notes.append(f"Left out {counted(hidden, 'hidden file')}.")
        return sorted(found, key=natural)


def _fixed_folder(url: str) -> str:
    """The deepest folder that holds all that a path or a glob names."""
    if storage.is_folder(url):
        return url.rstrip("/")
    folder = url.rpartition("/")[0]
    while re.search(r"[*?[]", folder) and not storage.is_folder(folder):
        folder = folder.rpartition("/")[0]
    return folder


def _shared_folder(folders: Sequence[str]) -> str:
    start = os.path.commonprefix([f"{folder}/" for folder in folders])  # noqa: RUF071 (commonpath would fold "//")
    if "/" not in start:
        raise UsageError("The files must all be on this machine, or all in one kind of store.")
    return start.rpartition("/")[0]


def _without_wrappers(folders: list[list[str]]) -> list[list[str]]:
    """A folder that holds all the others, as an archive makes one, is no class."""
    while all(len(own) > 1 and own[0] == folders[0][0] for own in folders) and not _split_folders(folders):
        folders = [own[1:] for own in folders]
    return folders


def _split_folders(folders: Sequence[Sequence[str]]) -> tuple[list[str], Array] | None:
    tops = [own[0].lower() if own else "" for own in folders]
    if not set(tops) <= set(SPLIT_WORDS):
        return None
    names = in_order(tops)
    return names, np.array([names.index(top) for top in tops], np.uint8)
