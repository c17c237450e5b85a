"""Other people's shards: sniff them, index them, and infer their schema."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardwright import limits, storage
from shardwright.blocks.casting import as_text
from shardwright.errors import DataError, UsageError, context, suggestion
from shardwright.execution.runner import Runner
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import ADOPTED, Manifest, Shard, Write
from shardwright.format.names import SHAPE
from shardwright.format.schema import Schema
from shardwright.format.shards import Checksummed, checksum_of
from shardwright.format.wire import framing
from shardwright.format.wire.lists import Lists
from shardwright.format.wire.usual_form import BYTES, FLOAT, INT64, KIND_NAMES, UNSET
from shardwright.format.wire.block_parser import find_lists
from shardwright.images.channels import common_channels
from shardwright.images.header import sniff


@dataclass
class Usage:
    """How the records use one name.

    Attributes:
        kinds: How many records have each kind of list.
        lengths: The lengths that lists have: the two shortest and the longest.
        images: The height, width, channels and dtype of the strings that are JPEG or PNG files.
    """

    kinds: Counter[int] = field(default_factory=Counter)
    lengths: set[int] = field(default_factory=set)
    is_text: bool = True
    strings: int = 0
    images: Counter[tuple[int, int, int, str]] = field(default_factory=Counter)

    def add(self, other: "Usage") -> None:
        self.kinds += other.kinds
        lengths = sorted(self.lengths | other.lengths)
        self.lengths = {*lengths[:2], *lengths[-1:]}
        self.is_text &= other.is_text
        self.strings += other.strings
        self.images.update(other.images)

    @classmethod
    def of(cls, lists: Lists, name: str, is_sound: Any) -> "Usage":
        usage = cls()
        entries = lists.entries[name].where(is_sound[lists.entries[name].rows])
        for kind in set(np.unique(entries.kinds).tolist()) - {UNSET}:
            values, lengths = lists.values(entries.where(entries.kinds == kind), kind)
            usage.kinds[kind] = len(lengths)
            usage.lengths.update(np.unique(lengths).tolist())
            if kind == BYTES and len(values):
                usage.strings = len(values)
                # Raw numbers can be valid UTF-8 by chance, but then they have control characters.
                has_controls = pc.any(pc.match_substring_regex(values, r"[\x00-\x08\x0e-\x1a]")).as_py()
                usage.is_text = not has_controls and not as_text(values)[1].any()
                if not usage.is_text:
                    usage.images.update(filter(None, map(_image_facts, values.to_pylist())))
        return usage

    def feature(self, records: int) -> Feature:
        kind = self.kinds.most_common(1)[0][0] if self.kinds else BYTES
        optional = sum(self.kinds.values()) < records
        if self.lengths <= {0, 1}:  # An empty list is how many writers mark a missing single value.
            shape: tuple[int | None, ...] = ()
            optional |= 0 in self.lengths
        else:
            shape = (None,) if len(self.lengths) > 1 else (min(self.lengths),)
        depths = {dtype for *_, dtype in self.images}
        if kind == BYTES and not shape and len(depths) == 1 and 2 * self.images.total() > self.strings:
            heights, widths, counts, _ = map(set, zip(*self.images, strict=True))
            channels = common_channels(np.array(list(counts)), can_rewrite=False)
            size = tuple(sizes.pop() if len(sizes) == 1 else None for sizes in (heights, widths))
            return Feature(depths.pop(), (*size, channels), kind="image", optional=optional)
        dtype = {FLOAT: "float32", INT64: "int64", BYTES: "text" if self.is_text and self.strings else "bytes"}[kind]
        return Feature(dtype, shape, optional=optional, encoding=KIND_NAMES[kind], stored_shape=False)


def _image_facts(data: bytes) -> tuple[int, int, int, str] | None:
    header = sniff(data)
    if header is None or header.format not in ("JPEG", "PNG"):  # TensorFlow is to decode them as they are.
        return None
    return (*header.stored_size, header.channels, header.dtype)


@dataclass(frozen=True)
class _Surveyed:
    compression: str
    records: int
    examples: int
    size: int
    crc: int
    usages: dict[str, Usage]
    refusal: str | None


def _survey_shard(task: tuple[str, str]) -> _Surveyed:
    """Write the index as far as the shard can be followed. Damage is for the validation that follows."""
    url, index_url = task
    compression = framing.sniff(storage.read(url, 0, framing.HEADER))
    records = examples = 0
    usages: dict[str, Usage] = {}
    refusal = None if compression else f"{storage.shown(url)} is not a TFRecord file, plain, gzip or zlib"
    with storage.reader(url) as file, storage.writer(index_url) as index:
        counted: Any = Checksummed(file)
        index.write(bytes(8))
        try:
            for frames in framing.scan(counted, compression or "none"):
                index.write((frames.offsets[1:] + frames.base).astype("<u8").tobytes())
                lists, is_sound = find_lists(frames), np.ones(len(frames), bool)
                is_sound[frames.damaged()] = is_sound[list(lists.errors)] = False
                for row, error in list(lists.errors.items())[:1]:
                    refusal = refusal or f"{storage.shown(url)}, record {records + row}: {error}"
                for name in lists.entries:
                    if is_sound[lists.entries[name].rows].any():
                        usages.setdefault(name, Usage()).add(Usage.of(lists, name, is_sound))
                if len(usages) > limits.FEATURES:
                    raise DataError(f"{storage.shown(url)} has over {limits.FEATURES:,} features, which is the limit.")
                records, examples = records + len(frames), examples + int(is_sound.sum())
        except framing.Damage as damage:
            refusal = refusal or f"{storage.shown(url)}, record {damage.record}, byte {damage.offset}: {damage}"
        counted.drain()
    return _Surveyed(compression or "none", records, examples, counted.size, counted.crc, usages, refusal)


def draft(splits: Mapping[str, Sequence[str]], folder: str, given: Schema | None, runner: Runner) -> Manifest:
    """A manifest for bare shards, with their indexes in `folder`. It has no statistics or largest shapes yet."""
    members = [(split, url) for split, urls in splits.items() for url in urls]
    if len(members) > limits.SHARDS:
        raise UsageError(f"That is {len(members):,} shards, over the limit of {limits.SHARDS:,}.")
    tasks = [(url, storage.join(folder, f"{number}.idx")) for number, (_, url) in enumerate(members)]
    results: list[_Surveyed] = runner.scan("Reading shards", _survey_shard, tasks)
    usages: dict[str, Usage] = {}
    for result in results:
        for name, usage in result.usages.items():
            usages.setdefault(name, Usage()).add(usage)
    if not usages:
        raise DataError(
            next((f"{result.refusal}." for result in results if result.refusal), "The shards hold no features.")
        )
    examples = sum(result.examples for result in results)
    names = sorted(name for name in usages if not (name.endswith(SHAPE) and name.removesuffix(SHAPE) in usages))
    features = {name: usages[name].feature(examples) for name in names}
    for name, feature in (given or {}).items():
        if name not in features:
            raise DataError(f"The schema has {name!r}, and the shards do not. {suggestion(name, features)}")
        with context(f"Feature {name!r}"):
            features[name] = _as_given(feature, features[name], name + SHAPE in usages, bool(usages[name].kinds))
    shards = tuple(
        Shard(url, index, split, 0, result.records, result.size, result.compression, checksum_of(result.crc))
        for (split, url), (_, index), result in zip(members, tasks, results, strict=True)
    )
    options = {"schema": given.to_json()} if given else {}
    return Manifest(
        Schema(features), 1, (Write(0, {"kind": ADOPTED}, options, sum(s.records for s in shards)),), shards
    )


def _as_given(given: Feature, found: Feature, has_shape: bool, has_kind: bool) -> Feature:
    """The user's dtype and shape, with the encoding that the shards really have."""
    encoding = found.encoding if has_kind else given.encoding
    if encoding in ("bytes_list", "image"):
        is_file = given.is_image and (encoding == "image" or given.encoding == "image")
        encoding = "bytes_list" if given.dtype in dtypes.STRINGS else "image" if is_file else "raw"
    try:
        return replace(given, encoding=encoding, stored_shape=has_shape and bool(given.variable_axes), max_shape=None)
    except UsageError as error:
        raise DataError(f"the shards hold {found.describe()}, which cannot be read as {given.describe()}.") from error
