"""The `.work` folder of a dataset, and the commit that moves a job's files out of it.

A journal is written before the first file moves. Whatever moment a job dies at, the next one reads the
journal, and finishes the commit if the manifest was replaced, or takes the files back if it was not.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, UsageError, listing
from shardwright.format import manifest as manifests
from shardwright.format.manifest import Manifest
from shardwright.storage.lock import locked

_OURS = re.compile(r"(job|scratch|stream)-[0-9a-f]{24,32}|commit\.json\.\w+\.partial")


def _fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Workspace:
    """A locked output folder.

    Attributes:
        committed: The journal of a job that was killed after its manifest was in place, if there is one.
    """

    def __init__(self, root: str, confirm_lock: Callable[[], None]) -> None:
        self.root = root
        self._confirm_lock = confirm_lock
        self._work = storage.join(root, manifests.WORK)
        self._journal = storage.join(self._work, "commit.json")
        self._manifest_seen = self._manifest_now()
        self.committed = self._recover()
        self.scratch = self.folder(f"scratch-{uuid.uuid4().hex}")

    def folder(self, name: str) -> str:
        return storage.join(self._work, name)

    def _manifest_now(self) -> str | None:
        url = storage.join(self.root, manifests.NAME)
        return _fingerprint(storage.read(url)) if storage.is_file(url) else None

    def _recover(self) -> dict[str, Any] | None:
        if not storage.is_file(self._journal):
            return None
        journal: dict[str, Any] = json.loads(storage.read(self._journal))
        if not _OURS.fullmatch(str(journal.get("folder"))):
            raise DataError(f"{storage.shown(self._journal)} is not shardwright's. Move it away.")
        current = Manifest.find(self.root)
        named = current.files() if current else set()
        if journal["manifest"] == self._manifest_seen:
            self._delete(set(journal["obsolete"]) - named)
            return journal
        for name, staged in journal["moves"].items():
            url = storage.join(self.root, name)
            if name not in named and manifests.is_own_name(name) and storage.is_file(url):
                storage.move(url, storage.join(self.folder(journal["folder"]), os.path.basename(staged)))
        storage.delete(self._journal)
        return None

    def _delete(self, names: set[str]) -> None:
        for name in filter(manifests.is_own_name, names):
            storage.delete(storage.join(self.root, name))
        storage.delete_if_empty(storage.join(self.root, "rejects"))

    def sweep(self, keep: str = "", kinds: tuple[str, ...] = ("job", "scratch", "commit")) -> list[str]:
        """Delete what earlier jobs left, except the folder `keep`, and tell what that was."""
        spared = (keep, os.path.basename(self.scratch))
        found = [n for n in storage.names(self._work) if _OURS.fullmatch(n) and n.startswith(kinds) and n not in spared]
        for name in found:
            storage.delete(self.folder(name)) if name.endswith(".partial") else storage.delete_tree(self.folder(name))
        return found

    def resume(self, folder: str) -> None:
        """Make a job's folder ready: drop the files that its killed tasks were writing."""
        for name in storage.names(self.folder(folder)):
            if name.endswith(".partial"):
                storage.delete(storage.join(self.folder(folder), name))

    def commit(
        self, folder: str, manifest: Manifest, moves: Mapping[str, str], old: Manifest | None, job: Any = None
    ) -> None:
        """Make `manifest` the dataset. `moves` maps each new file to its name in the work folder `folder`."""
        self._confirm_lock()
        if self._manifest_now() != self._manifest_seen:
            raise DataError(f"{storage.shown(self.root)} was changed by another job meanwhile. Run this one again.")
        present = {*storage.names(self.root)}
        present |= {
            f"{sub}/{name}" for sub in ("index", "rejects") for name in storage.names(storage.join(self.root, sub))
        }
        if taken := sorted(present & moves.keys()):
            raise UsageError(
                f"{storage.shown(self.root)} has files that no manifest lists, under names that are needed: "
                f"{listing(taken)}. Move them away and run the same command again."
            )
        staged = storage.join(self.folder(folder), manifests.NAME)
        text = manifest.dumps()
        storage.write(staged, text)
        obsolete = (old.files(own=True) if old else set()) - manifest.files()
        journal = {
            "job": job,
            "folder": folder,
            "manifest": _fingerprint(text),
            "moves": dict(moves),
            "obsolete": sorted(obsolete),
        }
        storage.write(self._journal, json.dumps(journal).encode())
        storage.sync_folder(self._work)
        for name, source in moves.items():
            storage.move(storage.join(self.folder(folder), source), storage.join(self.root, name))
        for sub in ("index", "rejects", "."):
            storage.sync_folder(storage.join(self.root, sub))
        self._confirm_lock()
        storage.move(staged, storage.join(self.root, manifests.NAME))
        storage.sync_folder(self.root)
        self._delete(obsolete)
        self.finish(folder)

    def finish(self, folder: str) -> None:
        """Forget a committed job. The journal goes last, as it is what tells a rerun that all is done."""
        storage.delete_tree(self.scratch)
        storage.delete_tree(self.folder(folder))
        self.sweep()  # Not the folders of streams: they write without the lock, so they may be alive.
        storage.delete(self._journal)


@contextmanager
def workspace(root: str, patience: float = 0) -> Iterator[Workspace]:
    """Lock an output, waiting up to `patience` seconds for another job to end."""
    if storage.is_file(root):
        raise UsageError(f"The output {storage.shown(root)} is a file. Name a folder.")
    is_new = not storage.is_remote(root) and not os.path.exists(root)
    work = storage.join(root, manifests.WORK)
    try:
        with locked(root, storage.join(work, "lock"), patience) as confirm:
            space = Workspace(root, confirm)
            try:
                yield space
            finally:
                storage.delete_tree(space.scratch)
                for name in filter(_OURS.fullmatch, storage.names(work)):
                    storage.delete_if_empty(space.folder(name))
    finally:
        storage.delete_if_empty(work)
        if is_new:
            storage.delete_if_empty(root)
