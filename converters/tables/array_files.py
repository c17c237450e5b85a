"""NumPy files that are one record each."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.blocks.columns import BLOCK_BYTES
from shardwright.blocks.packing import Packer
from shardwright.converters.source import Context, scan_spans
from shardwright.converters.tables import npy
from shardwright.converters.tables.files import damage_explained
from shardwright.converters.tables.findings import BlockSaver, TableBlock
from shardwright.converters.tables.tasks import SpooledTable
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, listing

KEY = "key"
UNNAMED = ""


@dataclass(frozen=True)
class FileRecord:
    """A record's key, and its file for each name that the user gave; a lone file is UNNAMED."""

    key: str
    urls: dict[str, str]

    @property
    def url(self) -> str:
        return next(iter(self.urls.values()))


@dataclass(frozen=True)
class FilesTask:
    records: Sequence[FileRecord]
    scratch: str
    wanted: Wanted


def _keys(urls: Sequence[str]) -> list[str]:
    """Each file's path below the folder that all share."""
    start = len(os.path.commonprefix(list(urls)).rpartition("/")[0]) + 1  # noqa: RUF071 (URLs are no paths)
    return [url[start:].encode(errors="backslashreplace").decode() for url in urls]


def _without_shared_ends(keys: Sequence[str]) -> list[str]:
    """What tells the keys apart, in whole numbers: 12 for img_12_a.npy."""
    start = os.path.commonprefix(list(keys)).rstrip("0123456789")  # noqa: RUF071
    end = os.path.commonprefix([key[len(start) :][::-1] for key in keys]).rstrip("0123456789")  # noqa: RUF071
    return [key[len(start) : len(key) - len(end)] for key in keys]


def records_of(files: Mapping[str, Sequence[str]]) -> list[FileRecord]:
    """Named files are matched by their keys, never by their order."""
    keys = {name: _keys(urls) for name, urls in files.items()}
    shown = next(iter(keys.values()))
    if len(set(map(frozenset, keys.values()))) > 1:
        keys = {name: _without_shared_ends(own) for name, own in keys.items()}
    by_key = {name: dict(zip(keys[name], urls, strict=True)) for name, urls in files.items()}
    for name, own in by_key.items():
        lone = [storage.shown(url) for other in by_key.values() for key, url in other.items() if key not in own]
        if lone:
            raise DataError(f"{listing(lone, 3)} has no partner among the files of {name!r}.")
    matched = next(iter(keys.values()))
    return [
        FileRecord(key, {name: own[match] for name, own in by_key.items()})
        for key, match in zip(shown, matched, strict=True)
    ]


def spool_records(records: Sequence[FileRecord], wanted: Wanted, context: Context) -> SpooledTable:
    tasks = [
        FilesTask(records[rows.start : rows.stop], storage.join(context.scratch, f"files-{rows.start}"), wanted)
        for rows in scan_spans(len(records))
    ]
    blocks = [block for saved in context.map("Reading", _spool, tasks) for block in saved]
    return SpooledTable(records[0].url, storage.shown(records[0].url), blocks)


def _spool(task: FilesTask) -> list[TableBlock]:
    packer, saver, saved = Packer(), BlockSaver(task.wanted), []
    for index, batch in enumerate(_batches(task)):
        block = packer.pack(list(batch.values()), 0)
        saved.append(saver.save(f"{task.scratch}-{index}", block, "", list(batch)))
    return saved


def _batches(task: FilesTask) -> Iterator[dict[str, dict[str, Any] | DataError]]:
    """A few megabytes of records by their origins, with an error in place of each that cannot be read."""
    batch: dict[str, dict[str, Any] | DataError] = {}
    size = 0
    for record in task.records:
        origin = " and ".join(map(storage.shown, record.urls.values()))
        try:
            arrays = _arrays(record, task.wanted)
            batch[origin] = {**arrays, KEY: record.key}
            size += sum(array.nbytes for array in arrays.values())
        except DataError as error:
            batch[origin] = DataError(str(error).rstrip("."))
        if size >= BLOCK_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _arrays(record: FileRecord, wanted: Wanted) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, url in record.urls.items():
        with damage_explained(), npy.open_arrays(url) as arrays:
            npy.require_small(sum(array.header.size for array in arrays.values()))
            for member, array in arrays.items():
                feature = npy.feature_name(member, array.header)
                if name != UNNAMED:
                    feature = name if len(arrays) == 1 else f"{name}/{member}"
                if member == npy.LONE or wanted.takes(feature):
                    npy.require_plain(member, array.header)
                    found.update(npy.leaves(feature, array.whole(), wanted))
                    array.require_end()
    if KEY in found:  # The file's name takes that name.
        found[f"{KEY}_in_file"] = found.pop(KEY)
    return found
