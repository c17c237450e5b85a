"""manifest.json: the only word on which files make up a dataset."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, Error, UsageError, listing, unknown
from shardwright.format.schema import Schema
from shardwright.format.statistics import Statistics, merge
from shardwright.format.wire.framing import COMPRESSIONS

NAME = "manifest.json"
WORK = ".work"
FORMAT_VERSION = 1
ADOPTED = "adopted"


def check_split_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w{1,64}", name):
        raise UsageError(f"A split's name is made of letters, digits and underscores, unlike {name!r}.")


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


@dataclass(frozen=True)
class Write:
    """One conversion that added shards. `records` came in, of which `rejected` were set aside."""

    id: int
    source: dict[str, Any]
    options: dict[str, Any]
    records: int
    rejected: int = 0
    rejects: str | None = None


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    generation: int
    writes: tuple[Write, ...]
    shards: tuple[Shard, ...]
    statistics: Mapping[str, Statistics] = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + shard.records
        return counts

    def split_named(self, split: str | None) -> str:
        splits = list(self.splits)
        if split is None and len(splits) > 1:
            raise UsageError(f"This dataset has several splits ({listing(splits)}). Name one with split=.")
        if split is not None and split not in splits:
            raise unknown("split", split, splits)
        return split or splits[0]

    def shards_of(self, split: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == split]

    def schema_of(self, split: str) -> Schema:
        """The schema, with an image's size fixed where the whole of this split has one size."""
        features = dict(self.schema)
        for name, summary in self.statistics.get(split, {}).items():
            size = summary.get("max_shape")
            if name in features and features[name].encoding == "image" and size == summary.get("min_shape", ()):
                features[name] = replace(features[name], shape=tuple(size or ()))
        return Schema(features)

    def files(self, *, own: bool = False) -> set[str]:
        """The files that it names; with `own`, only those that shardwright wrote and may delete."""
        adopted = {write.id for write in self.writes if own and write.source.get("kind") == ADOPTED}
        paths = {shard.path for shard in self.shards if shard.write not in adopted}
        paths |= {shard.index for shard in self.shards} | {w.rejects for w in self.writes if w.rejects}
        return {path for path in paths if not own or is_own_name(path)}

    def dumps(self) -> bytes:
        document = {
            "format": "shardwright",
            "format_version": FORMAT_VERSION,
            "generation": self.generation,
            "schema": self.schema.to_json(),
            "writes": [asdict(write) for write in self.writes],
            "shards": [asdict(shard) for shard in self.shards],
            "statistics": self.statistics,
        }
        return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def load(cls, root: str) -> "Manifest":
        manifest = cls.find(root)
        if manifest is not None:
            return manifest
        where = storage.shown(root)
        found = storage.names(root)
        if WORK in found:
            raise DataError(f"{where} holds a conversion that has not finished. Run it again, and it resumes.")
        if not found and not storage.is_file(root):
            raise UsageError(f"There is no dataset at {where}.")
        raise DataError(f"{where} has no {NAME}. For TFRecords from elsewhere, `shardwright adopt` writes one.")

    @classmethod
    def find(cls, root: str) -> "Manifest | None":
        url = storage.join(root, NAME)
        try:
            with storage.explained():
                try:
                    text = storage.read(url)
                except (FileNotFoundError, NotADirectoryError):
                    return None
            return cls._parse(json.loads(text))
        except Error as error:
            raise DataError(f"{storage.shown(url)}: {error}") from error
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise DataError(f"{storage.shown(url)} is damaged: {cause}.") from error

    @classmethod
    def _parse(cls, document: Any) -> "Manifest":
        if not isinstance(document, dict) or document.get("format") != "shardwright":
            raise DataError("this is not a shardwright manifest.")
        if document["format_version"] != FORMAT_VERSION:
            raise DataError(
                f"its format version is {document['format_version']!r}, and this shardwright reads version "
                f"{FORMAT_VERSION}. Upgrade shardwright."
            )
        manifest = cls(
            Schema.from_json(document["schema"], strict=False),
            int(document["generation"]),
            tuple(_build(Write, entry) for entry in document["writes"]),
            tuple(_build(Shard, entry) for entry in document["shards"]),
            {split: merge([found]) for split, found in document.get("statistics", {}).items()},
        )
        writes = {write.id for write in manifest.writes}
        if not manifest.shards or len({shard.path for shard in manifest.shards}) < len(manifest.shards):
            raise ValueError("it lists no shard, or one twice")
        for shard in manifest.shards:
            if shard.compression not in COMPRESSIONS:
                raise unknown("compression", shard.compression, COMPRESSIONS)
            if shard.write not in writes:
                raise ValueError(f"{shard.path} belongs to no write")
        return manifest


def _build(kind: Any, entry: dict[str, Any]) -> Any:
    values = {}
    for member in fields(kind):
        if member.name in entry:
            value = values[member.name] = entry[member.name]
            wanted: Any = getattr(member.type, "__origin__", member.type)
            if not isinstance(value, wanted) or (wanted is int and value < 0):
                raise ValueError(f"{member.name!r} is {value!r}")
    return kind(**values)


def shard_name(split: str, generation: int, number: int) -> str:
    return f"{split}-g{generation}-{number:05d}"


def is_own_name(path: str) -> bool:
    """Whether a path has a form that shardwright gives to its files, inside the dataset's folder."""
    return re.fullmatch(r"(index/|rejects/)?\w+-g\d+-\d+\.(tfrecord|tfrecord\.gz|idx|jsonl)", path) is not None
