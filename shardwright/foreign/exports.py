"""The text indexes with which a DALI pipeline of the user's own reads a dataset.

A dataset as Parquet files: one for each shard, named by its split as in train-00000-of-00004.parquet.

What the exports that write new files share: a file for each shard, and a folder that is whole or absent.

The files are written into a hidden folder beside the output, which then takes the output's name in one step. Where a
folder cannot be renamed, as in an object store, they are written into `.work` inside it, and move out one by one.
`.work` goes last, and so marks an export that has not finished.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet

from shardwright import storage
from shardwright.converters.stored import Address
from shardwright.errors import UsageError, context, listing
from shardwright.format.arrow import arrow_schema, record_batch
from shardwright.format.manifest import WORK, Manifest, Shard
from shardwright.format.shard_reading import intact_blocks
from shardwright.format.shards import require_uncompressed, write_index
from shardwright.pipelines.execution.runner import running
from shardwright.schema.schema import Schema
from shardwright.storage.lock import locked
from shardwright.tasks import report

_MOVING = "moving"  # A file in `.work`, from the first move until after the last.


@dataclass(frozen=True)
class ShardExport:
    shard: Shard
    name: str

    def where(self) -> str:
        return self.shard.path


def shard_exports(manifest: Manifest, only_split: str | None, suffix: str) -> list[ShardExport]:
    """Named by split, as in train-00000-of-00004. Empty shards get no file."""
    tasks = []
    for split in manifest.splits if only_split is None else [manifest.split_named(only_split)]:
        shards = [shard for shard in manifest.shards_of(split) if shard.records]
        for number, shard in enumerate(shards):
            tasks.append(ShardExport(shard, f"{split}-{number:05d}-of-{len(shards):05d}{suffix}"))
    return tasks


def whole_folder(output: str, our_file: re.Pattern[str]) -> AbstractContextManager[str]:
    """Gives a folder whose files become those of `output`. `our_file` matches what a killed export may have left."""
    if storage.is_file(output):
        raise UsageError(f"The output {storage.shown(output)} is a file. Name a folder.")
    return _beside(output) if _can_be_renamed(output) else _inside(output, our_file)


def _can_be_renamed(output: str) -> bool:
    """A folder that is there already may be a mount, a link, or some shell's working directory."""
    return not storage.is_remote(output) and not os.path.lexists(output)


def _require_empty(output: str, found: list[str]) -> None:
    if found:
        raise UsageError(f"{storage.shown(output)} already holds {listing(found, 3)}. Name a new or empty folder.")


@contextmanager
def _work_folder(output: str, work: str) -> Iterator[str]:
    """An empty folder in `work`, which no other export uses meanwhile."""
    files = storage.join(work, "files")
    storage.require_no_links(work, deep=True)
    try:
        with locked(output, storage.join(work, "lock"), patience=0):
            storage.delete_tree(files)
            try:
                yield files
            finally:
                storage.delete_tree(files)
    finally:
        storage.delete_if_empty(work)


@contextmanager
def _beside(output: str) -> Iterator[str]:
    parent, name = os.path.split(output)
    with _work_folder(output, os.path.join(parent, f".{name}{WORK}")) as files:
        yield files
        storage.sync_folder(files)
        storage.move(files, output)
        storage.sync_folder(parent)


@contextmanager
def _inside(output: str, our_file: re.Pattern[str]) -> Iterator[str]:
    work = storage.join(output, WORK)
    marker = storage.join(work, _MOVING)
    with _work_folder(output, work) as files:
        found = [name for name in storage.names(output) if name != WORK]
        moved = list(filter(our_file.fullmatch, found)) if storage.is_file(marker) else []
        _require_empty(output, [name for name in found if name not in moved])
        storage.delete_all([storage.join(output, name) for name in moved])
        yield files
        storage.write(marker, b"")
        storage.place([(storage.join(files, name), storage.join(output, name)) for name in storage.names(files)])
        storage.sync_folder(output)
        for name in storage.names(work):
            if name.startswith(_MOVING):  # Also one that a killed export had begun to write.
                storage.delete(storage.join(work, name))


_ROW_GROUP_BYTES = 32 << 20
_OUR_FILE = re.compile(r"\w+-\d{5,}-of-\d{5,}\.parquet")


def export_parquet(dataset: str, output: str, workers: int | None = None) -> dict[str, int]:
    """Write a dataset, or DATASET:SPLIT, into a new or empty folder. Gives the records of each file, by its name."""
    address = Address.parse(dataset)
    manifest = Manifest.load(address.root)
    tasks = shard_exports(manifest, address.split, ".parquet")
    staging = whole_folder(output, _OUR_FILE)
    with running(workers, in_process="memory://" in dataset + output) as runner, staging as folder:
        runner.expect_bytes(sum(task.shard.bytes for task in tasks))
        write = partial(_write_file, root=address.root, schema=manifest.schema, folder=folder)
        runner.map("Exporting", write, tasks, [task.shard.records for task in tasks])
    return {task.name: task.shard.records for task in tasks}


def _write_file(task: ShardExport, root: str, schema: Schema, folder: str) -> None:
    with (
        storage.writer(storage.join(folder, task.name)) as file,
        pyarrow.parquet.ParquetWriter(file, arrow_schema(schema), write_page_checksum=True) as writer,
    ):
        held: list[pa.RecordBatch] = []
        for _, block in intact_blocks(root, task.shard, schema):
            with context(task.shard.path):
                held.append(record_batch(schema, block))
            if sum(batch.nbytes for batch in held) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held.clear()
            report(len(block))
        if held:
            writer.write_table(pa.Table.from_batches(held))


def export_dali(root: str, folder: str | None = None) -> list[tuple[str, str]]:
    """Write an index for each shard that has records, and give the path of each shard and its index."""
    shards = [shard for shard in Manifest.load(root).shards if shard.records]
    require_uncompressed(shards)
    own_folder = storage.join(root, "dali")
    urls = [storage.join(folder or own_folder, shard.index.rpartition("/")[2]) for shard in shards]
    if folder is None:
        storage.require_no_links(own_folder)
    elif folder != own_folder:
        for shard, url in zip(shards, urls, strict=True):
            _require_free(root, shard, url)
    for shard, url in zip(shards, urls, strict=True):
        write_index(root, shard, url)
    return [(storage.join(root, shard.path), url) for shard, url in zip(shards, urls, strict=True)]


def _require_free(root: str, shard: Shard, url: str) -> None:
    """A dataset's own indexes have the same names, and so have DALI's of any other dataset."""
    if not storage.is_file(url):
        return
    with tempfile.TemporaryDirectory() as scratch:
        fresh = os.path.join(scratch, "index")
        write_index(root, shard, fresh)
        if storage.read(fresh) != storage.read(url):
            raise UsageError(f"{storage.shown(url)} is another index, and would be lost. Name a new folder.")
