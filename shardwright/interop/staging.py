"""What the exports that write new files share: a file for each shard, and a folder that is whole or absent.

The files are written into a hidden folder beside the output, which then takes the output's name in one step. Where a
folder cannot be renamed, as in an object store, they are written into `.work` inside it, and move out one by one.
`.work` goes last, and so marks an export that has not finished.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from shardwright import storage
from shardwright.errors import UsageError, listing
from shardwright.format.manifest import WORK, Manifest, Shard
from shardwright.storage.lock import locked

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
