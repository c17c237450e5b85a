"""The `.work` folder of a dataset, and the commit that moves a job's files out of it.

A dataset is whatever its manifest names, so a commit has one moment at which it happens:

1. Write the journal, which lists the files to move and those that become obsolete.
2. Move the new files beside the old ones, among them the old manifest if its version is kept. No manifest names them
   yet. A store copies them, many at once.
3. Replace the manifest. This is that moment.
4. Delete the obsolete files, the job's folder, and last the journal.

Wherever a job dies, the next one reads the journal. If the manifest is the journal's, it does step 4. If not, it takes
the moved files back, so that the dead job can resume.

On a store, a job that has lost its lease may still have copies on their way, to the very names that its successor
uses. So a commit first deletes the files of other jobs, after which those copies can only fail.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from shardwright import storage
from shardwright.errors import DataError, UsageError, listing
from shardwright.format import manifest as manifests
from shardwright.format.manifest import Manifest
from shardwright.format.versions import MayStay, continue_log
from shardwright.storage import credentials
from shardwright.storage.lock import hold_lock

_OURS = re.compile(r"(job|scratch|stream)-[0-9a-f]{24,32}|steps|commit\.json\.\w+\.partial")
_FOLDERS = ("index", "rejects", manifests.VERSIONS)
_STAGED_VERSION = "version.json"
_STAGED_NAME = re.compile(r"\w[\w.-]*")
_FINGERPRINT = re.compile(r"[0-9a-f]{64}")
_TFDS_INFO, _TFDS_KEYS = "dataset_info.json", {"name", "version", "fileFormat", "splits"}  # TFDS itself writes more.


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
            job = None if entries["job"] is None else Request(**entries["job"])
            journal = cls(job, entries["folder"], entries["manifest"], entries["moves"], entries["obsolete"])
            if journal._is_sound():
                return journal
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise DataError(
            f"{storage.shown(url)} is damaged, or is not shardwright's. Move it away.\n"
            "It was the note of a job that ended during its commit. The dataset, if there is one, is whole, but may "
            "already have that job's records: look before you append them again."
        )

    def _is_sound(self) -> bool:
        if not isinstance(self.moves, dict) or not isinstance(self.obsolete, list):
            return False
        texts = [*self.moves.values(), *self.obsolete, *(vars(self.job).values() if self.job else ())]
        return (
            all(isinstance(text, str) for text in texts)
            and all(_STAGED_NAME.fullmatch(name) for name in self.moves.values())
            and _OURS.fullmatch(self.folder) is not None
            and _FINGERPRINT.fullmatch(self.manifest) is not None
        )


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
        self._manifest_seen = self._fingerprint_manifest()
        self._undone: tuple[str, ...] = ()  # The folder of a commit that was taken back.
        self.committed = self._recover()
        self.durable = self.folder("steps")
        self.scratch = self.folder(f"scratch-{uuid.uuid4().hex}")

    def folder(self, name: str) -> str:
        return storage.join(self._work, name)

    def _fingerprint_manifest(self) -> str | None:
        try:
            return _fingerprint(storage.read(storage.join(self.root, manifests.NAME)))
        except FileNotFoundError:
            return None

    def _list_present(self) -> set[str]:
        """The names in the dataset's folders."""
        present = set(storage.names(self.root))
        for folder in present.intersection(_FOLDERS):
            present.update(f"{folder}/{name}" for name in storage.names(storage.join(self.root, folder)))
        return present

    def _urls(self, names: Iterable[str]) -> list[str]:
        return [storage.join(self.root, name) for name in names]

    def _recover(self) -> Journal | None:
        if not storage.is_file(self._journal):
            return None
        journal = Journal.load(self._journal)
        current = Manifest.find(self.root)
        named = current.files() if current else set()
        if journal.manifest == self._manifest_seen:
            self._delete(set(journal.obsolete) - named)
            return journal
        moved = sorted(filter(manifests.is_own_name, (self._list_present() & journal.moves.keys()) - named))
        staged = [storage.join(self.folder(journal.folder), journal.moves[name]) for name in moved]
        storage.place(list(zip(self._urls(moved), staged, strict=True)), self._confirm_lock)
        if storage.is_remote(self.root):
            self._confirm_lock()
            storage.delete_all(self._urls(moved))
        storage.delete(self._journal)
        self._undone = (journal.folder,)
        return None

    def _delete(self, names: set[str]) -> None:
        own = sorted(filter(manifests.is_own_name, names))
        if own and storage.is_folder(storage.join(self.root, "dali")):
            own += [f"dali/{os.path.basename(name)}" for name in own if name.startswith("index/")]
        storage.delete_all(self._urls(own))
        for folder in ("rejects", manifests.VERSIONS):
            storage.delete_if_empty(storage.join(self.root, folder))

    def sweep(self, keep: str = "", kinds: tuple[str, ...] = ("job", "scratch", "commit")) -> list[str]:
        """Delete what earlier jobs left, except the folder `keep`, and tell what that was."""
        self._confirm_lock()  # Else these may be the files of the job that has taken over.
        return self._clear(kinds, spared=(keep, os.path.basename(self.scratch)))

    def _clear(self, kinds: tuple[str, ...], spared: tuple[str, ...]) -> list[str]:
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
        *,
        change: str,
        may_stay: MayStay | None = None,
    ) -> Manifest:
        """Make `manifest` the dataset's next version, and give it with its log.

        Args:
            moves: Each new file, with its name in the work folder `folder`.
            change, may_stay: As for `continue_log`.
        """
        _require_no_secret(manifest)
        self._require_unchanged()
        if storage.is_remote(self.root):
            self._clear(("job", "scratch", *self._undone), spared=(folder, os.path.basename(self.scratch)))
        if old is not None:
            manifest, archived = continue_log(self.root, old, manifest, change, may_stay)
            if archived is not None:
                storage.write(storage.join(self.folder(folder), _STAGED_VERSION), archived.dumps())
                moves = {**moves, manifests.version_name(archived.version): _STAGED_VERSION}
        self._require_free(moves)
        text = manifest.dumps()
        obsolete = (old.files(own=True) if old else set()) - manifest.files()
        journal = Journal(job, folder, _fingerprint(text), dict(moves), sorted(obsolete))
        storage.write(self._journal, json.dumps(asdict(journal)).encode())
        storage.sync_folder(self._work)
        staged = [storage.join(self.folder(folder), source) for source in moves.values()]
        storage.place(list(zip(staged, self._urls(moves), strict=True)), self._confirm_lock)
        for sub in (*_FOLDERS, "."):
            storage.sync_folder(storage.join(self.root, sub))
        storage.delete_all(self._urls(_find_tfds_metadata(self.root, old)))
        self._replace_manifest(folder, text)
        self._delete(obsolete)
        self.finish(folder)
        return manifest

    def _replace_manifest(self, folder: str, text: bytes) -> None:
        url = storage.join(self.root, manifests.NAME)
        if storage.is_remote(url):
            with storage.writer(url, confirm=self._confirm_lock) as file:
                file.write(text)
            return
        staged = storage.join(self.folder(folder), manifests.NAME)  # So a kill leaves no partial file in the dataset.
        storage.write(staged, text)
        self._confirm_lock()
        storage.move(staged, url)
        storage.sync_folder(self.root)

    def put_back(self, names: Sequence[str]) -> None:
        """Replace files that the manifest names by those of the same base names in `scratch`."""
        self._require_unchanged()
        staged = [storage.join(self.scratch, os.path.basename(name)) for name in names]
        storage.place(list(zip(staged, self._urls(names), strict=True)), self._confirm_lock)
        for sub in ("index", "."):
            storage.sync_folder(storage.join(self.root, sub))

    def _require_unchanged(self) -> None:
        self._confirm_lock()
        if self._fingerprint_manifest() != self._manifest_seen:
            raise DataError(f"{storage.shown(self.root)} was changed by another job meanwhile. Run this one again.")

    def _require_free(self, moves: Mapping[str, str]) -> None:
        if taken := sorted(self._list_present() & moves.keys()):
            raise UsageError(
                f"{storage.shown(self.root)} has files that no manifest lists, under names that are needed: "
                f"{listing(taken)}. Move them away and run the same command again."
            )

    def finish(self, folder: str) -> None:
        """Forget a committed job. The journal goes last, as it is what tells a rerun that all is done."""
        # Not the folders of other streams: they write without the lock, so they may be alive.
        self._clear(("job", "scratch", "commit", "steps", folder), spared=())
        with (
            storage.tolerate_failures()
        ):  # The job has succeeded, and to report a failure would invite a second append.
            storage.delete(self._journal)

    def tidy(self) -> None:
        """What is left if this fails goes with the next job."""
        with storage.tolerate_failures():
            for name in filter(_OURS.fullmatch, storage.names(self._work)):
                if self.folder(name) == self.scratch:
                    storage.delete_tree(self.scratch)
                elif name.startswith("job"):
                    self.resume(name)  # Workers that were stopped could not clean up.
                storage.delete_if_empty(self.folder(name))


def _find_tfds_metadata(root: str, old: Manifest | None) -> list[str]:
    """What `export tfds` wrote for the old shards. TFDS would go on with their list, and the old names of classes."""
    if old is None:
        return []
    try:
        is_ours = set(json.loads(storage.read(storage.join(root, _TFDS_INFO)))) == _TFDS_KEYS
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return []
    labels = [f"{name.replace('/', '.')}.labels.txt" for name, feature in old.schema.items() if feature.classes]
    return [*labels, "features.json", _TFDS_INFO] if is_ours else []


def _require_no_secret(manifest: Manifest) -> None:
    if hidden := [shard.path for shard in manifest.shards if credentials.is_hidden(shard.path)]:
        raise UsageError(
            f"Readers would need the password or the query of {hidden[0]}, and a manifest never holds one. "
            "Download the shards, or keep the credentials in fsspec's configuration."
        )


@contextmanager
def workspace(root: str, patience: float = 0) -> Iterator[Workspace]:
    """Lock an output, waiting up to `patience` seconds for another job to end."""
    if storage.is_file(root):
        raise UsageError(f"The output {storage.shown(root)} is a file. Name a folder.")
    is_new = not storage.is_remote(root) and not os.path.exists(root)
    work = storage.join(root, manifests.WORK)
    storage.require_no_links(work, deep=True)
    for name in (*_FOLDERS, "dali"):
        storage.require_no_links(storage.join(root, name))
    try:
        with hold_lock(root, storage.join(work, "lock"), patience) as confirm:
            space = Workspace(root, confirm)
            try:
                storage.require_placing(space.scratch)
                yield space
            finally:
                space.tidy()
    finally:
        storage.delete_if_empty(work)
        if is_new:
            storage.delete_if_empty(root)
