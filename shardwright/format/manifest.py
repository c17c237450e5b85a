"""What a command is pointed at: a dataset's folder, or bare shards.

A folder of bare shards often holds side files too, such as a label map. They are skipped, but a damaged shard must
never pass for one. So a file is a side file only if its content is plainly something else, and its name is no shard's.

manifest.json: the only word on which files make up a dataset.
"""

import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from shardwright import storage
from shardwright.codec import framing
from shardwright.codec.framing import COMPRESSIONS
from shardwright.errors import DataError, Error, StorageError, UsageError, counted, listing, option, spelled, unknown
from shardwright.format.statistics import Statistics, check_statistics, settle
from shardwright.schema.kinds import KINDS
from shardwright.schema.schema import Schema
from shardwright.storage import credentials
from shardwright.storage.paths import Path, as_urls, expand

NAME = "manifest.json"
WORK = ".work"
FORMAT_VERSIONS = range(1, 1 + max(kind.format_version for kind in KINDS.values()))
ADOPTED = "adopted"
ADOPTED_COPY = "adopted_copy"  # The dataset's own copies of adopted shards, less some deleted records.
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
class Manifest:
    """A committed dataset. docs/format.md describes each field; `statistics` is by split."""

    schema: Schema
    generation: int
    writes: tuple[Write, ...]
    shards: tuple[Shard, ...]
    statistics: Mapping[str, Statistics] = field(default_factory=dict)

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
        if own:
            return set(filter(is_own_name, paths))
        return paths

    def dumps(self) -> bytes:
        document = {
            "format": "shardwright",
            "format_version": format_version(self.schema),
            "generation": self.generation,
            "schema": self.schema.to_json(),
            "writes": [asdict(write) for write in self.writes],
            "shards": [asdict(shard) for shard in self.shards],
            "statistics": self.statistics,
        }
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
    def find(cls, root: str) -> "Manifest | None":
        """None where `root` has no manifest. One that is damaged is an error."""
        url = storage.join(root, NAME)
        try:
            with storage.explained():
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
            tuple(_build(Write, _with_urls_hidden(entry)) for entry in document["writes"]),
            tuple(_build(Shard, entry) for entry in document["shards"]),
            statistics,
        )
        manifest._check_shards()
        manifest._check_names()
        return manifest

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


def _with_urls_hidden(node: Any) -> Any:
    """Version 0.1 stored a source's URL with its password. That is shown nowhere, and goes with the next commit."""
    if isinstance(node, dict):
        return {key: _with_urls_hidden(member) for key, member in node.items()}
    if isinstance(node, list):
        return [_with_urls_hidden(member) for member in node]
    return credentials.hide(node) if isinstance(node, str) and storage.is_remote(node) else node


def _build(entry_class: Any, entry: dict[str, Any]) -> Any:
    """A `Write` or a `Shard` from its JSON. Each value must have its field's type, and unknown keys are ignored."""
    values = {}
    for member in fields(entry_class):
        if member.name not in entry:
            continue
        value = entry[member.name]
        wanted: Any = getattr(member.type, "__origin__", member.type)  # `dict`, for dict[str, str].
        if not isinstance(value, wanted) or (wanted is int and value < 0):
            raise ValueError(f"{member.name!r} is {value!r}")
        values[member.name] = value
    return entry_class(**values)


def shard_name(split: str, generation: int, number: int) -> str:
    return f"{split}-g{generation}-{number:05d}"


def is_own_name(path: str) -> bool:
    """Whether a path has a form that shardwright gives to its files, inside the dataset's folder."""
    return re.fullmatch(r"(index/|rejects/)?\w+-g\d+-\d+\.(tfrecord|tfrecord\.gz|idx|jsonl)", path) is not None


_SIDE_SUFFIXES = (".json", ".txt", ".idx", ".index", ".md", ".html")
_HIDDEN_PREFIXES = (".", "_")
_WILDCARDS = "*?["
_SHARD_NAME = re.compile(r"(\.(tfrecords?|tfrec|tfr|records?)(-\d+)?|-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib))?$", re.I)
_HEAD_BYTES = 4096
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS  # The 32 asks zlib to go by the header.
_LENGTH_HIGH_BYTES = slice(4, 8)


@dataclass(frozen=True)
class BareShards:
    """The files that some paths stand for, and the side files of their folders."""

    urls: list[str]
    skipped: list[str]

    @property
    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        names = listing([storage.shown(url) for url in self.skipped])
        return [f"Skipped {counted(len(self.skipped), 'side file')}: {names}."]


def dataset_root(paths: Path | Iterable[Path]) -> str | None:
    """The folder, if `paths` is one that holds a dataset, an unfinished one, or nothing that could be a shard."""
    url, *others = as_urls(paths)
    if others:
        return None
    if os.path.basename(url) == NAME:
        return os.path.dirname(url)
    with storage.tolerated(retry=False):  # Whoever may read but not list can learn nothing of the folder itself.
        if storage.is_remote(url) and storage.is_file(storage.join(url, NAME)):
            return url
    if storage.is_file(url):
        return None
    if any(wildcard in url for wildcard in _WILDCARDS) and not storage.is_folder(url):
        return None
    names = storage.names(url)
    if NAME in names or WORK in names or any(map(is_own_name, names)):
        return url
    if all(file.endswith(_SIDE_SUFFIXES) for file in _files_in(url)):
        return url
    return None


def find_shards(paths: Path | Iterable[Path]) -> BareShards:
    """Files and globs, whatever they hold; a folder stands for the files in it, less its side files."""
    wanted: list[str] = []
    skipped: list[str] = []
    for url in as_urls(paths):
        if not storage.is_folder(url):
            wanted.append(url)
            continue
        files = _files_in(url)
        shards = _shards_among(files)
        wanted += shards or [url]  # `expand` has the error for a folder.
        skipped += files
    urls = expand(wanted)
    return BareShards(urls, sorted(set(skipped) - set(urls)))


def _files_in(folder: str) -> list[str]:
    urls = [storage.join(folder, name) for name in storage.names(folder) if not name.startswith(_HIDDEN_PREFIXES)]
    return [url for url in urls if storage.is_file(url)]


def _shards_among(files: list[str]) -> list[str]:
    """If none looks like a shard, all are taken, so that reading them says what they are."""
    candidates = [url for url in files if not url.endswith(_SIDE_SUFFIXES)]
    series = {_series(url) for url in candidates if _SHARD_NAME.search(url) or _may_hold_records(url)}
    return [url for url in candidates if _series(url) in series] or candidates


def _series(url: str) -> str:
    """A file's name without its numbers. If part-0 is a shard, then so is part-1, whatever it holds."""
    return re.sub(r"\d+", "0", os.path.basename(url))


def _may_hold_records(url: str) -> bool:
    """Whether a file starts as a shard does, even a damaged one."""
    head = storage.read(url, 0, _HEAD_BYTES)
    compression = framing.sniff(head)
    if compression in ("gzip", "zlib"):
        try:
            head = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, framing.HEADER)
        except zlib.error:
            return _CONTROLS.search(head) is not None  # Some text starts as zlib does, such as "x = 1".
    elif compression is None and not _CONTROLS.search(head):
        return False
    # No record has 4 GB, so these bytes of the first one's length are zero, whether or not its checksum holds.
    return not any(head[_LENGTH_HIGH_BYTES])
