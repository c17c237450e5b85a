"""Files of any kind, as records that hold their bytes, or that name them for a function to read."""

import os
from dataclasses import dataclass

import numpy as np

from shardwright import limits, storage
from shardwright.converters.images.class_folders import ClassFolders, FolderTree
from shardwright.converters.images.discovery import as_key
from shardwright.converters.images.file_records import (
    KEY,
    LABEL,
    FileColumn,
    FileRecords,
    LabelColumn,
    ValueColumn,
    declared_classes,
    find_copies,
    map_files,
    may_add,
)
from shardwright.converters.listing import list_files
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    positional,
)
from shardwright.converters.source import Context, Source, Survey, digest
from shardwright.converters.splits import assign_splits, find_splits
from shardwright.errors import counted, size_text
from shardwright.schema.feature import Feature
from shardwright.storage.paths import as_urls

PATH, DATA = "path", "data"
_MISSING = -1


@dataclass(eq=False, repr=False)
class Files(ImageOptions, Source):
    """Files of any kind: their bytes or, for a function to read, their paths.

    A record has its file's `path`, its `key` (the path under the folder that all share), and a `label`. Splits and
    classes come from the folders' names, as for images. Unless a function follows, it also has the bytes as `data`.

    >>> from pathlib import Path
    >>> _ = Path("note.txt").write_text("hello")
    >>> _ = sw.convert(sw.Files("*.txt"), "out")
    >>> sw.open("out")[0]["data"]
    b'hello'
    """

    kind = "files"

    paths: Parsed = positional(
        "Files, globs (** goes into any depth) or folders, in natural order.", "GLOB...", many=True, parse=as_urls
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_unused()

    def survey(self, context: Context) -> Survey:
        found = list_files(self.paths)
        files = FileColumn(found.root or "/", found.names)
        named = find_splits(found.names, context, found.root)
        context.decisions.require_answers()
        stamps = map_files("Measuring files", _stamp, files, context)
        sizes, token = np.array([size for size, _ in stamps], np.int64), digest([found.names, stamps])

        paths = [os.fsencode(url).decode(errors="replace") for url in found.urls]
        causes = {row: "its path is not UTF-8; rename it" for row, url in enumerate(found.urls) if url != paths[row]}
        causes |= dict.fromkeys(np.flatnonzero(sizes == _MISSING).tolist(), "it is a link that leads nowhere")
        has_data = not context.feeds_function and may_add(DATA, context)
        if has_data:
            cause = f"the file is over the limit of {size_text(limits.RECORD_BYTES)}"
            causes |= dict.fromkeys(np.flatnonzero(sizes > limits.RECORD_BYTES).tolist(), cause)
        features = {DATA: Feature("bytes")} if has_data else {}
        features |= dict.fromkeys((PATH, KEY), Feature("text", provenance=True))
        columns: dict[str, ValueColumn] = {PATH: ValueColumn([(path,) for path in paths])}
        labels, notes = _find_labels(FolderTree(found.names, named), context), []
        if labels.classes:
            features[LABEL], columns[LABEL] = labels.feature(list(causes)), labels.stored()
            if unlabelled := labels.values.count(None):
                notes.append(f"There is no label for {counted(unlabelled, 'file')} outside the class folders.")
        records = FileRecords({DATA: files}, list(map(as_key, found.names)), causes, columns, reads_files=has_data)
        records.admit(context)
        return Survey(
            features,
            len(paths),
            2 * sum(map(len, paths)) + (int(sizes.sum()) if has_data else 0),
            records.part,
            lambda: token,
            notes=notes,
            splits=assign_splits(named.splits) if named else None,
            record=f"a file under {storage.shown(files.root)}",
            left_out=found.left_out(),
            parents=find_copies(files, sizes, context),
        )


def _find_labels(tree: FolderTree, context: Context) -> LabelColumn:
    """A lone folder is a class here, since a function counts on `label` however few classes it is given."""
    folders = ClassFolders(tree, declared_classes(context))
    if not folders.names:
        folders = ClassFolders(tree, [place.folder[-1] for place in tree.places if place.folder])
    folders.unify_spellings(context.decisions)
    labels = LabelColumn.single(tree.by_file(folders.names))
    return labels.settled(LABEL, context, has_gaps=False) if folders.names else labels


def _stamp(url: str) -> tuple[int, str]:
    try:
        return storage.stamp(url)
    except FileNotFoundError:
        return _MISSING, ""
