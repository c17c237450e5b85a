"""A past write, planned again from its source, to tell from which position each stored record came.

A plan follows from the source, the recorded options and what was decided, and never from the defaults of the day. So a
split holds the positions that are assigned to it, less the rejects, in the order of the source or of their shuffle
keys, less those that were deleted since. A write of release 0.1 kept no decisions. For it, readings are tried until
one gives its numbers of records.

Of a deleted record the manifest keeps no value, but only its *rank*: its number among those that its write gave to its
split, in stored order and before any delete. The ranks are in the write's `source`, which every version that rewrites
a manifest keeps whole: each as its distance from the one before, in little-endian int64s, deflated and in base64.
"""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters import descriptions
from shardwright.converters.decisions import DECIDED, Decided, Decisions, with_options
from shardwright.converters.source import Source
from shardwright.cores import require_memory
from shardwright.errors import DataError, Error, StorageError, UsageError, counted
from shardwright.format.manifest import Manifest, Shard, Write
from shardwright.format.schema import Schema
from shardwright.pipelines.execution.runner import Runner
from shardwright.pipelines.options import Options
from shardwright.pipelines.plan import Plan, Planner, Site
from shardwright.pipelines.splits.seeded import shuffle_keys
from shardwright.questions import AmbiguityError, answered_by_commands
from shardwright.schema.dtypes import Array

DELETED = "deleted"
_RANK = np.dtype("<i8")
_POSITION_BYTES = 24
_MOST_READINGS = 8
UNRECORDED = "was made by a release that did not record how it read its source"


class OtherCount(DataError):
    """The source, or one of its splits, has not as many records as it had."""


class Unrecorded(DataError):
    """No reading of the source gives what a write stored that kept no decisions. The source may well be the same."""


def _describe_source(write: Write) -> dict[str, Any]:
    return {key: value for key, value in write.source.items() if key != DELETED}


def match_sources_to_writes(manifest: Manifest, sources: Sequence[Source]) -> dict[int, Source]:
    """The write that each source stands for: one that has its very description, or else the next in turn.

    Unless there is a source for every write, those that the manifest can build again need none.
    """
    writes = [write for write in manifest.writes if not write.is_foreign and write.source.get("kind") != "beam"]
    if len(sources) < len(writes):
        writes = [write for write in writes if not descriptions.is_on_record(write.source)]
    found: dict[int, Source] = {}
    others = []
    for source in sources:
        described = json.loads(json.dumps(source.describe()))
        same = [write.id for write in writes if write.id not in found and _describe_source(write) == described]
        if same:
            found[same[0]] = source
        else:
            others.append(source)
    left = [write.id for write in writes if write.id not in found]
    if len(others) > len(left):
        raise UsageError(
            f"This dataset has {counted(len(manifest.writes), 'write')}. Give a source for each, in their order, or "
            "only for those that the manifest cannot build again."
        )
    return found | dict(zip(left, others, strict=False))


def require_source_at(manifest: Manifest, place: str) -> None:
    """Else the sources would be read from their old places, and the user be none the wiser."""
    sources = [write.source for write in manifest.writes if descriptions.is_on_record(write.source)]
    moved = (descriptions.move_source(source, place, is_only=len(manifest.writes) == 1) for source in sources)
    if sources and not any(descriptions.lies_at(source, place) for source in moved):
        raise UsageError(
            f"{storage.shown(place)} has none of this dataset's sources. Name a folder that holds them under the "
            "names that they have in the manifest."
        )


def read_reject_lines(root: str, write: Write) -> list[bytes]:
    return storage.read(storage.join(root, write.rejects)).splitlines() if write.rejects else []


@dataclass(frozen=True)
class Replay:
    """A write and its plan.

    Attributes:
        is_accepted: For each position, whether it was written, and not set aside.
        is_sure: Whether the source is read as it was, so that any difference is a change of the source.
    """

    manifest: Manifest
    write: Write
    plan: Plan
    is_accepted: Array
    is_sure: bool

    @classmethod
    def of(cls, root: str, manifest: Manifest, write: Write, given: Source | str | None, runner: Runner) -> "Replay":
        """`given` is the source, or where the one on record has moved to, or None for that one where it was."""
        require_replayable([write])
        with storage.explain_errors(), answered_by_commands(lambda answers: ""):  # No flag of this command answers.
            return _Readings(root, manifest, write, given, runner).replay()

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(shard.split for shard in self.manifest.shards if shard.write == self.write.id))

    def placed(self, split: str) -> list[tuple[Shard, Array]]:
        """The write's shards of a split, each with the positions of its records in stored order."""
        positions = np.zeros(0, np.int64)
        if split in self.plan.names:
            positions = np.flatnonzero((self.plan.assignment == self.plan.names.index(split)) & self.is_accepted)
        if self.plan.options.shuffle:
            positions = positions[np.argsort(shuffle_keys(positions, self.plan.options.seed))]
        shards = [shard for shard in self.manifest.shards_of(split) if shard.write == self.write.id]
        ends = np.cumsum([shard.records for shard in shards])
        deleted = read_deleted_ranks(self.write, split)
        positions = np.delete(positions, deleted[deleted < len(positions)])
        if len(positions) != ends[-1]:
            raise OtherCount(f"gives it {len(positions):,} records, and it has {ends[-1]:,}")
        return list(zip(shards, np.split(positions, ends[:-1]), strict=True))


def require_replayable(writes: Sequence[Write]) -> None:
    """A replay lists the position of each record of a write."""
    most = max((write.records for write in writes if not write.is_foreign), default=0)
    require_memory("Comparing a write with its source", most, _POSITION_BYTES, "Convert the source again")


class _Readings:
    """The ways to read the source of one write. Each is the options that are added to the recorded ones."""

    def __init__(self, root: str, manifest: Manifest, write: Write, given: Source | str | None, runner: Runner) -> None:
        self._root, self._manifest, self._write, self._given, self._runner = root, manifest, write, given, runner
        self._decided = Decided.of(write)
        self._readings: list[Mapping[str, Any]] = [self._decided.options]
        self._is_plain = True

    def replay(self) -> Replay:
        if DECIDED in self._write.options:
            return self._replay(self._decided.options, 0)
        errors = []
        for number, reading in enumerate(self._readings):  # Each that fails may add others.
            if number == _MOST_READINGS:
                break
            try:
                replay = self._replay(reading, number)
                for split in replay.splits:
                    replay.placed(split)
                return replace(replay, is_sure=self._is_plain)
            except StorageError:
                raise
            except (Error, TypeError) as error:
                errors.append(error)
        if (self._is_plain and isinstance(errors[0], OtherCount)) or not descriptions.is_there(
            self._build_source({}).describe()
        ):
            raise errors[0]
        reason = f"it {errors[0]}." if isinstance(errors[0], OtherCount) else errors[0]
        raise Unrecorded(f"{UNRECORDED}, and this one reads that otherwise, unless it has changed: {reason}")

    def _build_source(self, reading: Mapping[str, Any]) -> Source:
        if isinstance(self._given, Source):
            return descriptions.tell_decided(self._given, reading)
        described = descriptions.with_decided(_describe_source(self._write), reading)
        if self._given is not None:
            described = descriptions.move_source(described, self._given, is_only=len(self._manifest.writes) == 1)
        return descriptions.rebuild_source(described)

    def _replay(self, reading: Mapping[str, Any], number: int) -> Replay:
        write = self._write
        decided = replace(self._decided, options=dict(reading)).to_json()
        options = Options.from_write(replace(write, options=write.options | {DECIDED: decided}))
        if has_blank_classes(self._manifest.schema):  # The splits may have gone by the names of deleted records.
            options = replace(options, new_classes=True)
        scratch = storage.join(self._runner.scratch, f"write-{write.id}-{number}")
        site = Site.of(replace(self._runner, scratch=scratch))
        planner = Planner(replace(options, schema=self._manifest.schema, skip_bad="100%"), None, site, is_replay=True)
        try:
            plan = planner.plan(self._build_source(reading))
        except AmbiguityError as error:
            raise DataError(" ".join(question.text for question in error.questions)) from None
        finally:
            self._add_readings(reading, planner.decisions)
        if plan.survey.count != write.records:
            self._is_plain &= write.records not in plan.counts  # It may have read only one of the source's splits.
            raise OtherCount(f"has {plan.survey.count:,} records, and had {write.records:,} when it was converted")
        is_accepted = np.ones(write.records, bool)
        try:
            is_accepted[[json.loads(line)["position"] for line in read_reject_lines(self._root, write)]] = False
        except (ValueError, KeyError, TypeError, IndexError, RecursionError):
            raise DataError(f"{write.rejects} is damaged.") from None
        return Replay(self._manifest, write, plan, is_accepted, is_sure=True)

    def _add_readings(self, reading: Mapping[str, Any], decisions: Decisions) -> None:
        """The other side of all that was taken or asked. Release 0.1 pooled the splits of most sources."""
        self._is_plain &= not decisions.taken and not decisions.questions
        answers = [answer for question in decisions.questions for answer in question.answers]
        answers += [decision.other for decision in decisions.taken if decision.other]
        others = [answer.options for answer in answers if not answer.source]
        for other in others if "own_splits" in self._write.options else [{"own_splits": False}, *others]:
            if (joined := with_options(reading, other)) not in self._readings:
                self._readings.append(joined)


# What a delete leaves for a replay.


def name_blank_class(class_id: int) -> str:
    """The name of a class whose last record was deleted."""
    return f"(deleted {class_id})"


def has_blank_classes(schema: Schema) -> bool:
    """Whether the source of a past write may have names that the schema has lost."""
    named = (pair for feature in schema.values() for pair in enumerate(feature.classes or ()))
    return any(name == name_blank_class(class_id) for class_id, name in named)


def read_deleted_ranks(write: Write, split: str) -> Array:
    """In ascending order."""
    try:
        text = write.source.get(DELETED, {}).get(split)
        if text is None:
            return np.zeros(0, np.int64)
        data = zlib.decompressobj().decompress(base64.b64decode(text), _RANK.itemsize * write.records)
        ranks = np.cumsum(np.frombuffer(data, _RANK))
        if ranks[0] >= 0 and (np.diff(ranks) > 0).all():
            return ranks
    except (AttributeError, IndexError, TypeError, ValueError, zlib.error):
        pass
    raise DataError(f"The manifest's list of the records deleted from write {write.id} is damaged.")


def add_deleted(write: Write, split: str, numbers: Array) -> Write:
    """The write after another delete. `numbers` count through the records that it has in the split now."""
    earlier = read_deleted_ranks(write, split)
    kept_before_each = earlier - np.arange(len(earlier))
    ranks = np.union1d(earlier, numbers + np.searchsorted(kept_before_each, numbers, side="right"))
    text = base64.b64encode(zlib.compress(np.diff(ranks, prepend=0).astype(_RANK).tobytes())).decode()
    return replace(write, source=write.source | {DELETED: write.source.get(DELETED, {}) | {split: text}})
