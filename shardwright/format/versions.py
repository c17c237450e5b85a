"""The versions of a dataset: how a commit numbers, keeps and ends them, and how a user names one.

Every commit makes a version. The newest is manifest.json, whose log lists them all, and each earlier one that is kept
is the manifest of its day, in `versions/`. A version is kept only while the newest has all of its files. So an old
version holds no space but its manifest, and whatever checks or repairs the newest serves them all.
"""

import operator
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, StorageError, UsageError, listing
from shardwright.format.manifest import NAME, VERSIONS, Manifest, Version, is_own_name, version_name

CREATE, APPEND, ADD_SPLIT = "create", "append", "add split"
REPLACE, OVERWRITE, DELETE = "replace", "overwrite", "delete"
_CAUSES = {
    REPLACE: "replaced one of its splits",
    OVERWRITE: "overwrote the dataset",
    DELETE: "deleted records, of which nothing may stay",
}

# Whether an earlier manifest may stay beside a new one, as far as their words go.
MayStay = Callable[[Manifest, Manifest], bool]


def list_versions(manifest: Manifest) -> tuple[Version, ...]:
    """All that are on record, oldest first. A manifest without a log is its dataset's only version."""
    return manifest.log or (Version(manifest.version, CREATE, manifest.splits),)


def load_version(root: str, number: Any = None) -> Manifest:
    """The manifest of a version, or an error that says why there is none. None stands for the newest."""
    return find_version(root, Manifest.load(root), number)


def find_version(root: str, newest: Manifest, number: Any) -> Manifest:
    """As `load_version`, for a caller that has the newest manifest."""
    if number is None:
        return newest
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise UsageError(f"A version is a whole number, not {number!r}.")
    number, where = operator.index(number), storage.shown(root)
    if number == newest.version:
        return newest
    log = {version.number: version for version in list_versions(newest)}
    if number in log and log[number].ended_by is None:
        return _load_kept(root, newest, number)
    kept = [version.number for version in reversed(log.values()) if version.ended_by is None]
    choices = f"The versions that can be read are {listing(kept)}." if kept[1:] else f"Only {kept[0]} can be read."
    if number in log:
        ender = log[log[number].ended_by or newest.version]
        cause = _CAUSES.get(ender.change, "changed some of its shards")
        raise DataError(f"Version {number} of {where} has ended: version {ender.number} {cause}. {choices}")
    if 0 < number < min(log):
        raise DataError(
            f"Version {number} of {where} has ended: a release that keeps no versions changed it. {choices}"
        )
    raise UsageError(f"{where} has no version {number}. {choices}")


def _load_kept(root: str, newest: Manifest, number: int) -> Manifest:
    name = version_name(number)
    manifest, where = Manifest.find(root, name), storage.shown(storage.join(root, name))
    if manifest is None:
        raise DataError(f"{where} is missing, so version {number} cannot be read. A copy must include {VERSIONS}/.")
    if manifest.version != number or not _has_files(newest, manifest):
        raise DataError(f"{where} is not version {number} of this dataset.")
    return manifest


def _has_files(new: Manifest, earlier: Manifest) -> bool:
    """Whether all the shards, indexes and rejects files of an earlier manifest are in a new one, unchanged."""
    shards = {shard.path: shard for shard in new.shards}
    rejects = {None, *(write.rejects for write in new.writes)}
    return all(shards.get(shard.path) == shard for shard in earlier.shards) and all(
        write.rejects in rejects for write in earlier.writes
    )


def continue_log(
    root: str, old: Manifest, new: Manifest, change: str, may_stay: MayStay | None = None
) -> tuple[Manifest, Manifest | None]:
    """`new` as the version that follows `old`, and what is to go into `versions/` of `old`, if that is kept."""
    log, number = list_versions(old), old.version + 1

    def stays(earlier: Manifest) -> bool:
        return _has_files(new, earlier) and (may_stay is None or may_stay(earlier, new))

    def is_kept(version: Version) -> bool:
        if version is log[-1]:
            return stays(old)
        try:
            return stays(_load_kept(root, old, version.number))
        except StorageError:
            raise
        except DataError:  # Nobody can tell what it holds.
            return False

    if may_stay is None and stays(old):  # `old` has the files of all before it, so an append reads none of them.
        entries = list(log)
    else:
        # Even the name of a split may have come from a deleted record.
        entries = [
            version if version.ended_by or is_kept(version) else replace(version, splits={}, ended_by=number)
            for version in log
        ]
    archived = None if entries[-1].ended_by else replace(old, log=log[-1:])
    return replace(new, log=(*entries, Version(number, change, new.splits))), archived


def find_unreadable(root: str, newest: Manifest) -> Iterator[str]:
    """A sentence for each version that is kept, but whose manifest is missing or damaged."""
    for number in newest.kept_versions:
        try:
            _load_kept(root, newest, number)
        except StorageError:
            raise
        except DataError as error:
            yield str(error)


def find_stray_versions(root: str, newest: Manifest) -> list[str]:
    """The manifests of ended versions, as they are left where one copy of a folder is laid over another."""
    found = (f"{VERSIONS}/{name}" for name in storage.names(storage.join(root, VERSIONS)))
    return sorted(set(filter(is_own_name, found)) - newest.files())


@dataclass(frozen=True)
class Address:
    """A dataset or one of its splits, in the newest version or in another."""

    root: str
    split: str | None = None
    version: int | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        """From DATASET[@VERSION][:SPLIT]. A folder with such a name stays a folder."""
        if os.path.basename(url) == NAME:
            return cls(os.path.dirname(url))
        root, split, version = url, None, None
        if ":" in os.path.basename(root) and not storage.is_folder(root):
            root, _, split = root.rpartition(":")
        if re.search(r"@[0-9]{1,18}$", root) and not storage.is_folder(root):
            root, _, digits = root.rpartition("@")
            version = int(digits)
        return cls(url) if root == url else cls(storage.locate(root), split, version)

    def load(self) -> Manifest:
        return load_version(self.root, self.version)

    def __str__(self) -> str:
        dataset = self.root if self.version is None else f"{self.root}@{self.version}"
        return dataset if self.split is None else f"{dataset}:{self.split}"
