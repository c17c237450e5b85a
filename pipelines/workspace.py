"""The `.work` folder of a dataset, and the commit that moves a job's files out of it.

A dataset is whatever its manifest names, so a commit has one moment at which it happens:

1. Write the journal, which lists the files to move and those that become obsolete.
2. Move the new files beside the old ones. No manifest names them yet.
3. Replace the manifest. This is that moment.
4. Delete the obsolete files, the job's folder, and last the journal.

Wherever a job dies, the next one reads the journal. If the manifest is the journal's, it does step 4. If not, it takes
the moved files back, so that the dead job can resume.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from shardwright import storage
from shardwright.errors import DataError, UsageError, listing
from shardwright.format import manifest as manifests
from shardwright.format.manifest import Manifest
from shardwright.storage.lock import locked

_OURS = re.compile(r"(job|scratch|stream)-[0-9a-f]{24,32}|steps|commit\.json\.\w+\.partial")


def _fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Request:
    """What a job was asked to do, and a stamp of its source. By these a rerun knows that all is done."""

    request: str
    stamp: str


@dataclass(frozen=True)
class Journal:
    """A commit that has begun.

    Attributes:
        manifest: A fingerprint of the new manifest.
        moves: Each new file, with its name in the work folder `folder`.
    """

    job: Request | None
    folder: str
    manifest: str
    moves: dict[str, str]
    obsolete: list[str]

    @classmethod
    def load(cls, url: str) -> "Journal":
        try:
            entries = json.loads(storage.read(url))
            job = Request(**entries["job"]) if entries["job"] else None
            journal = cls(
                job, entries["folder"], entries["manifest"], dict(entries["moves"]), list(entries["obsolete"])
            )
            if _OURS.fullmatch(journal.folder):
                return journal
        except (ValueError, KeyError, TypeError):
            pass
        raise DataError(f"{storage.shown(url)} is damaged, or is not shardwright's. Move it away.")


class Workspace:
    """A locked output folder.

    Attributes:
        committed: The journal of a job that was killed after its manifest was in place, if there is one.
        scratch, durable: A folder that goes when this job ends, and one that stays until a job commits.
    """

    def __init__(self, root: str, confirm_lock: Callable[[], None]) -> None:
        self.root = root
        self._confirm_lock = confirm_lock
        self._work = storage.join(root, manifests.WORK)
        self._journal = storage.join(self._work, "commit.json")
        self._manifest_seen = self._manifest_now()
        self.committed = self._recover()
        self.durable = self.folder("steps")
        self.scratch = self.folder(f"scratch-{uuid.uuid4().hex}")

    def folder(self, name: str) -> str:
        return storage.join(self._work, name)

    def _manifest_now(self) -> str | None:
        url = storage.join(self.root, manifests.NAME)
        return _fingerprint(storage.read(url)) if storage.is_file(url) else None

    def _recover(self) -> Journal | None:
        if not storage.is_file(self._journal):
            return None
        journal = Journal.load(self._journal)
        current = Manifest.find(self.root)
        named = current.files() if current else set()
        if journal.manifest == self._manifest_seen:
            self._delete(set(journal.obsolete) - named)
            return journal
        for name, staged in journal.moves.items():
            url = storage.join(self.root, name)
            if name not in named and manifests.is_own_name(name) and storage.is_file(url):
                storage.move(url, storage.join(self.folder(journal.folder), os.path.basename(staged)))
        storage.delete(self._journal)
        return None

    def _delete(self, names: set[str]) -> None:
        has_dali_indexes = bool(names) and storage.is_folder(storage.join(self.root, "dali"))
        for name in filter(manifests.is_own_name, names):
            storage.delete(storage.join(self.root, name))
            if has_dali_indexes and name.startswith("index/"):
                storage.delete(storage.join(self.root, f"dali/{os.path.basename(name)}"))
        storage.delete_if_empty(storage.join(self.root, "rejects"))

    def sweep(self, keep: str = "", kinds: tuple[str, ...] = ("job", "scratch", "commit")) -> list[str]:
        """Delete what earlier jobs left, except the folder `keep`, and tell what that was."""
        spared = (keep, os.path.basename(self.scratch))
        found = [n for n in storage.names(self._work) if _OURS.fullmatch(n) and n.startswith(kinds) and n not in spared]
        for name in found:
            if name.endswith(".partial"):
                storage.delete(self.folder(name))
            else:
                storage.delete_tree(self.folder(name))
        return found

    def resume(self, folder: str) -> None:
        """Make a job's folder ready: drop the files that its killed tasks were writing."""
        for name in storage.names(self.folder(folder)):
            if name.endswith(".partial"):
                storage.delete(storage.join(self.folder(folder), name))

    def commit(
        self,
        folder: str,
        manifest: Manifest,
        moves: Mapping[str, str],
        old: Manifest | None,
        job: Request | None = None,
    ) -> None:
        """Make `manifest` the dataset. `moves` maps each new file to its name in the work folder `folder`."""
        self._require_unchanged()
        self._require_free(moves)
        staged = storage.join(self.folder(folder), manifests.NAME)
        text = manifest.dumps()
        storage.write(staged, text)
        obsolete = (old.files(own=True) if old else set()) - manifest.files()
        journal = Journal(job, folder, _fingerprint(text), dict(moves), sorted(obsolete))
        storage.write(self._journal, json.dumps(asdict(journal)).encode())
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

    def put_back(self, names: Sequence[str]) -> None:
        """Replace files that the manifest names by those of the same base names in `scratch`."""
        self._require_unchanged()
        for name in names:
            storage.move(storage.join(self.scratch, os.path.basename(name)), storage.join(self.root, name))
        for sub in ("index", "."):
            storage.sync_folder(storage.join(self.root, sub))

    def _require_unchanged(self) -> None:
        self._confirm_lock()
        if self._manifest_now() != self._manifest_seen:
            raise DataError(f"{storage.shown(self.root)} was changed by another job meanwhile. Run this one again.")

    def _require_free(self, moves: Mapping[str, str]) -> None:
        present = set(storage.names(self.root))
        for folder in ("index", "rejects"):
            present.update(f"{folder}/{name}" for name in storage.names(storage.join(self.root, folder)))
        if taken := sorted(present & moves.keys()):
            raise UsageError(
                f"{storage.shown(self.root)} has files that no manifest lists, under names that are needed: "
                f"{listing(taken)}. Move them away and run the same command again."
            )

    def finish(self, folder: str) -> None:
        """Forget a committed job. The journal goes last, as it is what tells a rerun that all is done."""
        storage.delete_tree(self.scratch)
        storage.delete_tree(self.folder(folder))
        storage.delete_tree(self.durable)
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
                    if name.startswith("job"):
                        space.resume(name)  # Workers that were stopped could not clean up.
                    storage.delete_if_empty(space.folder(name))
    finally:
        storage.delete_if_empty(work)
        if is_new:
            storage.delete_if_empty(root)
