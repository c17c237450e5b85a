"""manifest.json: the only word on which files make up a dataset.

A manifest is untrusted input. One that loads has values of the right types, and its own files lie in its folder.
"""

import functools
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from shardwright import storage
from shardwright.codec.framing import COMPRESSIONS
from shardwright.errors import DataError, Error, StorageError, UsageError, listing, option, spelled, unknown
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics, check_statistics, settle
from shardwright.schema.kinds import KINDS
from shardwright.storage import credentials

NAME = "manifest.json"
WORK = ".work"
VERSIONS = "versions"
# An older release would leave the manifests in `versions/` as they are, with all that they tell of deleted records.
_FORMAT_WITH_VERSIONS = 4
FORMAT_VERSIONS = range(1, 1 + max(_FORMAT_WITH_VERSIONS, *(kind.format_version for kind in KINDS.values())))
ADOPTED = "adopted"
ADOPTED_COPY = "adopted_copy"  # The dataset's own copies of adopted shards, less some deleted records.
_OWN_NAME = re.compile(r"(index/|rejects/)?\w+-g\d+-\d+\.(tfrecord|tfrecord\.gz|idx|jsonl)|versions/\d+\.json")
_SPLIT_NAME_BYTES = 200  # A file's name has 255 at most, and we add up to 50 to a split's.


def check_split_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w{1,64}", name):
        raise UsageError(f"A split's name is made of up to 64 letters, digits and underscores, unlike {name!r}.")
    if (size := len(name.encode())) > _SPLIT_NAME_BYTES:
        raise UsageError(f"A split's name may take {_SPLIT_NAME_BYTES} bytes in UTF-8, and {name!r} takes {size}.")


def format_version(schema: Schema) -> int:
    """The oldest version that has all that a schema uses, so that as many releases as possible open the dataset."""
    return max(feature.format_version for feature in schema.values())


@dataclass(frozen=True)
class Shard:
    """One file of records. Paths are relative to the dataset's folder, or absolute for adopted shards."""

    path: str
    index: str
    split: str
    write: int
    records: int
    bytes: int
    compression: str
    checksum: dict[str, str]

    @property
    def contents(self) -> tuple[int, dict[str, str]]:
        """What tells its bytes from those of another shard."""
        return self.bytes, self.checksum


@dataclass(frozen=True)
class Write:
    """One conversion that added shards. `records` came in, of which `rejected` were set aside."""

    id: int
    source: dict[str, Any]
    options: dict[str, Any]
    records: int
    rejected: int = 0
    rejects: str | None = None

    @property
    def is_foreign(self) -> bool:
        """Whether somebody else encoded its records."""
        return self.source.get("kind") in (ADOPTED, ADOPTED_COPY)


@dataclass(frozen=True)
class Version:
    """One commit, and the records of each split after it. Once the version `ended_by` has ended it, it has none."""

    number: int
    change: str
    splits: dict[str, int]
    ended_by: int | None = None


@dataclass(frozen=True)
class Manifest:
    """A committed dataset. docs/format.md describes each field; `statistics` is by split."""

    schema: Schema
    generation: int
    writes: tuple[Write, ...]
    shards: tuple[Shard, ...]
    statistics: Mapping[str, Statistics] = field(default_factory=dict)
    log: tuple[Version, ...] = ()

    def __post_init__(self) -> None:
        by_split = {
            split: {name: settle(summary) for name, summary in found.items()}
            for split, found in self.statistics.items()
        }
        object.__setattr__(self, "statistics", by_split)

    @property
    def splits(self) -> dict[str, int]:
        """The number of records of each split."""
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + shard.records
        return counts

    @property
    def version(self) -> int:
        """A first commit has no log, nor has one by an older release. Those raise the generation or the write's id."""
        return self.log[-1].number if self.log else self.generation + max(write.id for write in self.writes)

    @property
    def kept_versions(self) -> list[int]:
        """The earlier versions that can still be read."""
        return [version.number for version in self.log[:-1] if version.ended_by is None]

    @property
    def next_generation(self) -> int:
        """That of a commit which removes a shard: its own version, so that `version` goes on rising without a log."""
        return max(self.version, self.generation) + 1

    def split_named(self, split: str | None) -> str:
        """The split that a user means. None stands for the only one."""
        splits = list(self.splits)
        if split is None and len(splits) > 1:
            raise UsageError(f"This dataset has several splits ({listing(splits)}). Name one with {option('split')}.")
        if split is not None and split not in splits:
            raise unknown("split", split, splits)
        return split or splits[0]

    def shards_of(self, split: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == split]

    def schema_of(self, split: str) -> Schema:
        """The schema, with an image's size fixed where the whole of this split has one size."""
        features = dict(self.schema)
        for name, summary in self.statistics.get(split, {}).items():
            is_image_file = name in features and features[name].encoding == "image"
            if is_image_file and "max_shape" in summary and summary["max_shape"] == summary.get("min_shape"):
                features[name] = replace(features[name], shape=tuple(summary["max_shape"]))
        return Schema(features)

    def files(self, *, own: bool = False) -> set[str]:
        """The files that it names; with `own`, only those that shardwright wrote and may delete."""
        shards = self.shards
        if own:
            adopted = {write.id for write in self.writes if write.source.get("kind") == ADOPTED}
            shards = tuple(shard for shard in shards if shard.write not in adopted)
        paths = {shard.path for shard in shards}
        paths |= {shard.index for shard in self.shards}
        paths |= {write.rejects for write in self.writes if write.rejects}
        paths |= set(map(version_name, self.kept_versions))
        if own:
            return set(filter(is_own_name, paths))
        return paths

    def dumps(self) -> bytes:
        document = {
            "format": "shardwright",
            "format_version": max(format_version(self.schema), _FORMAT_WITH_VERSIONS if self.kept_versions else 1),
            "generation": self.generation,
            "schema": self.schema.to_json(),
            "writes": [asdict(write) for write in self.writes],
            "shards": [vars(shard) for shard in self.shards],
            "statistics": self.statistics,
        }
        if self.log:
            document["log"] = [asdict(version) for version in self.log]
        return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def load(cls, root: str) -> "Manifest":
        """The manifest of the dataset at `root`, or an error that says what is there instead."""
        manifest = cls.find(root)
        if manifest is not None:
            return manifest
        where = storage.shown(root)
        found = storage.names(root)
        if WORK in found:
            raise DataError(f"{where} holds a conversion that has not finished. Run it again, and it resumes.")
        if not found and not storage.is_file(root):
            raise UsageError(f"There is no dataset at {where}.")
        adopt = spelled(command_line="`shardwright adopt`", python="sw.adopt")
        raise DataError(f"{where} has no {NAME}. For TFRecords from elsewhere, {adopt} writes one.")

    @classmethod
    def find(cls, root: str, name: str = NAME) -> "Manifest | None":
        """None where `root` has no manifest. One that is damaged is an error."""
        url = storage.join(root, name)
        try:
            with storage.explain_errors():
                try:
                    text = storage.read(url)
                except (FileNotFoundError, NotADirectoryError):
                    return None
            return cls._parse(json.loads(text))
        except StorageError:
            raise
        except Error as error:
            raise DataError(f"{storage.shown(url)}: {error}") from error
        except KeyError as error:
            raise DataError(f"{storage.shown(url)} is damaged: the key {error} is missing.") from error
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise DataError(f"{storage.shown(url)} is damaged: {error}.") from error

    @classmethod
    def _parse(cls, document: Any) -> "Manifest":
        if not isinstance(document, dict) or document.get("format") != "shardwright":
            raise DataError("this is not a shardwright manifest.")
        if document["format_version"] not in FORMAT_VERSIONS:
            raise DataError(
                f"its format version is {document['format_version']!r}, and this shardwright reads up to "
                f"version {FORMAT_VERSIONS[-1]}. Upgrade shardwright."
            )
        schema, statistics = Schema.from_json(document["schema"], strict=False), document.get("statistics", {})
        check_statistics(statistics, schema)
        manifest = cls(
            schema,
            int(document["generation"]),
            tuple(_build(Write, _hide_urls(entry)) for entry in document["writes"]),
            tuple(_build(Shard, entry) for entry in document["shards"]),
            statistics,
            tuple(_build(Version, entry) for entry in document.get("log", ())),
        )
        manifest._check_log()
        manifest._check_shards()
        manifest._check_names()
        return manifest

    def _check_log(self) -> None:
        for place, version in enumerate(self.log):
            if version.number != self.log[0].number + place:
                raise ValueError(f"version {version.number} is out of turn in its log")
            if version.ended_by is not None and not version.number < version.ended_by <= self.version:
                raise ValueError(f"version {version.number} is ended by no later one")
            if not all(isinstance(count, int) for count in version.splits.values()):
                raise ValueError(f"version {version.number} has no counts of records")

    def _check_shards(self) -> None:
        if not self.shards or len({shard.path for shard in self.shards}) < len(self.shards):
            raise ValueError("it lists no shard, or one twice")
        for path in self.files():
            if not path or b"\0" in os.fsencode(path):
                raise ValueError(f"no file can be named {path!r}")
        writes = {write.id for write in self.writes}
        for shard in self.shards:
            if shard.compression not in COMPRESSIONS:
                raise unknown("compression", shard.compression, COMPRESSIONS)
            if not all(isinstance(value, str) for value in shard.checksum.values()):
                raise ValueError(f"the checksum of {shard.path} is no text")
            if shard.write not in writes:
                raise ValueError(f"{shard.path} belongs to no write")

    def _check_names(self) -> None:
        """Jobs make the names of new files from these, so none may lead out of the folder."""
        if self.generation < 0:
            raise ValueError(f"its generation is {self.generation}")
        for split in self.splits:
            if not re.fullmatch(r"\w+", split):
                raise ValueError(f"no split can be named {split!r}")
        adopted = {write.id for write in self.writes if write.source.get("kind") == ADOPTED}
        own = [write.rejects for write in self.writes if write.rejects] + [shard.index for shard in self.shards]
        for shard in self.shards:
            if shard.write not in adopted:
                own.append(shard.path)
            elif ".." in shard.path.split("/") and not storage.is_remote(shard.path):
                raise ValueError(f"the path {shard.path!r} leads out of its folder")
        for path in own:
            if not is_own_name(path):
                raise ValueError(f"it names {path!r}, which is no file that shardwright writes into a dataset's folder")


def _hide_urls(node: Any) -> Any:
    """Version 0.1 stored a source's URL with its password. That is shown nowhere, and goes with the next commit."""
    if isinstance(node, dict):
        return {key: _hide_urls(member) for key, member in node.items()}
    if isinstance(node, list):
        return [_hide_urls(member) for member in node]
    return credentials.hide(node) if isinstance(node, str) and storage.is_remote(node) else node


def _build(entry_class: Any, entry: dict[str, Any]) -> Any:
    """An entry of a list from its JSON. Each value must have its field's type, and unknown keys are ignored."""
    values = {}
    for name, wanted in _list_types(entry_class):
        if name in entry:
            value = values[name] = entry[name]
            if not isinstance(value, wanted) or (wanted is int and value < 0):
                raise ValueError(f"{name!r} is {value!r}")
    return entry_class(**values)


@functools.cache
def _list_types(entry_class: Any) -> list[tuple[str, Any]]:
    """Each field's name and type: `dict`, for dict[str, str]."""
    return [(member.name, getattr(member.type, "__origin__", member.type)) for member in fields(entry_class)]


def shard_name(split: str, generation: int, number: int) -> str:
    return f"{split}-g{generation}-{number:05d}"


def version_name(number: int) -> str:
    return f"{VERSIONS}/{number:05d}.json"


def is_own_name(path: str) -> bool:
    """Whether a path has a form that shardwright gives to its files, inside the dataset's folder."""
    return _OWN_NAME.fullmatch(path) is not None
