"""Image files on disk or in a store: find them, read their headers, and serve them as blocks."""

import functools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject
from shardwright.converters.imaging import UNREADABLE, as_row
from shardwright.converters.source import Context, Rows, digest, scan_spans
from shardwright.errors import DataError, UsageError, counted, listing, size_text
from shardwright.format.dtypes import Array
from shardwright.images.header import looks_like_image, read_header

KEY = "key"
# The second line cannot be decoded. Such a file is a bad record, where another kind would just be ignored.
SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
        ".gif",
        ".bmp",
        ".ppm",
        ".pgm",
        ".pbm",
        ".pnm",
        ".pfm",
        ".heic",
        ".heif",
        ".avif",
        ".jxl",
        ".jp2",
        ".exr",
        ".dcm",
        ".psd",
        ".tga",
    ]
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"})
_FILE_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, DataError)
_RECORDS_A_BLOCK = 4096


def as_key(text: str) -> str:
    """macOS spells accents otherwise than the rest, and a file's name need not be UTF-8 at all."""
    return text if text.isascii() else unicodedata.normalize("NFC", os.fsencode(text).decode(errors="backslashreplace"))


def stem(name: str) -> str:
    base, suffix = os.path.splitext(name)
    return base if suffix.lower() in SUFFIXES else name


def pick_images(root: str, names: Iterable[str], notes: list[str], spared: str | None = None) -> list[str]:
    """Those that are images by suffix or by content. Hidden files and the system's own are skipped unsaid."""
    images, others = [], []
    for name in names:
        if any(part.startswith(".") or part.lower() in _CLUTTER for part in name.split("/")):
            continue
        url = storage.join(root, name) if stem(name) == name else None
        if url is None or (storage.is_file(url) and looks_like_image(storage.read(url, 0, 16))):
            images.append(name)
        elif url != spared:
            others.append(name)
    if others:
        notes.append(
            f"Ignored {counted(len(others), 'file')} in {storage.shown(root)}, not images: "
            f"{listing(sorted(others), 5)}."
        )
    return images


def images_under(root: str, notes: list[str], spared: str | None = None) -> list[str]:
    if not storage.is_folder(root):
        raise UsageError(f"There is no folder {storage.shown(root)}.")
    images = pick_images(root, storage.walk(root), notes, spared)
    if not images:
        raise DataError(f"{storage.shown(root)} has no images.")
    return images


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _headers(task: tuple[str, str]) -> tuple[Array, dict[int, str], str]:
    root, joined = task
    rows, errors, stamps = [], {}, []
    for index, name in enumerate(joined.split("\0")):
        url, row = storage.join(root, name), UNREADABLE
        try:
            if name:
                stamps.append((name, stamp := storage.stamp(url)))
                if stamp[0] > limits.RECORD_BYTES:
                    raise DataError(f"the file is over the limit of {size_text(limits.RECORD_BYTES)}")
                with storage.reader(url, stamp[0]) as file:
                    row = as_row(read_header(file), stamp[0])
        except _FILE_ERRORS as error:
            errors[index] = _cause(error)
        rows.append(row)
    return np.array(rows, np.int32), errors, digest(stamps)


@dataclass(frozen=True)
class Listing:
    """One file for each record, by its path under `root`; "" where a record has none."""

    root: str
    names: Sequence[str]

    def shown(self, index: int) -> str:
        return storage.shown(storage.join(self.root, self.names[index]))


def read_headers(listings: Sequence[Listing], problems: dict[int, str], context: Context) -> tuple[list[Array], str]:
    """The headers of each listing, and a stamp of all the files. Unreadable headers are added to `problems`."""
    cuts = [(files, rows) for files in listings for rows in scan_spans(len(files.names))]
    tasks = [(files.root, "\0".join(files.names[rows.start : rows.stop])) for files, rows in cuts]
    results = context.map("Reading headers", _headers, tasks)
    for (files, rows), (_, errors, _) in zip(cuts, results, strict=True):
        for index, cause in errors.items():
            problems.setdefault(
                rows.start + index, cause if len(listings) == 1 else f"{files.shown(rows.start + index)}: {cause}"
            )
    headers_by_place = np.split(np.concatenate([rows for rows, _, _ in results]), len(listings))
    return headers_by_place, digest(stamp for _, _, stamp in results)


@dataclass(frozen=True)
class FileRecords:
    """Records of image files. `problems` are known already; a label of -1 is a missing one."""

    images: Mapping[str, Listing]
    keys: Sequence[str]
    problems: Mapping[int, str]
    labels: Array | None = None

    def origin(self, index: int) -> str:
        return (
            " and ".join(dict.fromkeys(files.shown(index) for files in self.images.values() if files.names[index]))
            or self.keys[index]
        )

    def admit(self, context: Context) -> None:
        context.admit(
            [f"{self.origin(index)}: {self.problems[index]}" for index in sorted(self.problems)], len(self.keys)
        )

    def part(self, rows: Rows) -> "FilePart":
        picked = rows.positions().tolist()
        # One string is far lighter to send than a list of many.
        names = {name: (files.root, "\0".join(files.names[i] for i in picked)) for name, files in self.images.items()}
        problems = {row: self.problems[position] for row, position in enumerate(picked) if position in self.problems}
        labels = None if self.labels is None else self.labels[picked]
        return FilePart(rows, names, "\0".join(self.keys[i] for i in picked), problems, labels)


@dataclass(frozen=True)
class FilePart:
    rows: Rows
    names: Mapping[str, tuple[str, str]]
    keys: str
    problems: Mapping[int, str]
    labels: Array | None

    @functools.cached_property
    def _records(self) -> tuple[FileRecords, Array]:
        images = {name: Listing(root, joined.split("\0")) for name, (root, joined) in self.names.items()}
        return FileRecords(images, self.keys.split("\0"), self.problems, self.labels), self.rows.positions()

    def origin(self, position: int) -> str:
        records, positions = self._records
        return records.origin(int(np.searchsorted(positions, position)))

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        records, positions = self._records
        wanted = {name: files for name, files in records.images.items() if only is None or name in only}
        loaded: dict[int, list[bytes]] = {}
        rejects: list[Reject] = []
        size = 0
        for row, position in enumerate(positions.tolist()):
            try:
                if row in self.problems:
                    raise DataError(self.problems[row])
                loaded[row] = [storage.read(storage.join(files.root, files.names[row])) for files in wanted.values()]
                size += sum(map(len, loaded[row]))
            except _FILE_ERRORS as error:
                rejects.append(Reject(position, _cause(error)))
            # Small files may grow much when they are stored as pixels.
            if size >= BLOCK_BYTES // 4 or len(loaded) >= _RECORDS_A_BLOCK or row == len(positions) - 1:
                rows = np.array(list(loaded), np.int64)
                columns = {
                    name: Column.strings([files[i] for files in loaded.values()], "bytes")
                    for i, name in enumerate(wanted)
                }
                columns[KEY] = Column.strings([records.keys[i] for i in loaded], "text")
                if self.labels is not None:
                    known = self.labels[rows] >= 0
                    columns["label"] = Column.dense(self.labels[rows][known].astype(np.int64), known)
                yield Block(positions[rows], columns, tuple(rejects))
                loaded, rejects, size = {}, [], 0
