"""A past write, planned again from its source, to tell from which position each stored record came.

A plan follows from the source and the recorded options alone. So a split holds the positions that are assigned to it,
less the rejects, in the order of the source or of their shuffle keys, less the deleted ranks.
"""

import json
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters import registry
from shardwright.converters.source import Source
from shardwright.errors import DataError, UsageError
from shardwright.execution.runner import Runner
from shardwright.format.dtypes import Array
from shardwright.format.manifest import Manifest, Shard, Write
from shardwright.pipelines.deletions import DELETED, deleted_ranks
from shardwright.pipelines.options import Options, parse_casts, parse_shapes, parse_shares
from shardwright.pipelines.plan import Plan
from shardwright.pipelines.planning import Site, make_plan
from shardwright.pipelines.splitting import shuffle_keys

_OPTION_TYPES: dict[str, Any] = {
    **dict.fromkeys(("splits", "cast", "reshape"), dict),
    **dict.fromkeys(("split_by", "split_column"), str),
    **dict.fromkeys(("seed", "shard_size"), int),
    "stratify": str | bool,
}


class OtherCount(DataError):
    """The source, or one of its splits, has not as many records as it had."""


def recorded_source(manifest: Manifest, write: Write, moved_to: str | None) -> Source:
    """The source of a write that `registry.is_on_record`, from where it was or from where it has `moved_to`."""
    described = {key: value for key, value in write.source.items() if key != DELETED}
    if moved_to is not None:
        described = registry.moved(described, moved_to, is_only=len(manifest.writes) == 1)
    return registry.rebuilt(described)


def require_source_at(manifest: Manifest, place: str) -> None:
    """Else the sources would be read from their old places, and the user be none the wiser."""
    sources = [write.source for write in manifest.writes if registry.is_on_record(write.source)]
    moved = (registry.moved(source, place, is_only=len(manifest.writes) == 1) for source in sources)
    if sources and not any(registry.lies_at(source, place) for source in moved):
        raise UsageError(
            f"{storage.shown(place)} has none of this dataset's sources. Name a folder that holds them under the "
            "names that they have in the manifest."
        )


def _recorded_options(manifest: Manifest, write: Write) -> Options:
    """They are checked as a user's are, since a manifest may have been edited."""
    given = dict(write.options)
    for key, parse in (("splits", parse_shares), ("cast", parse_casts), ("reshape", parse_shapes)):
        if isinstance(given.get(key), dict):
            given[key] = parse(given[key])
    for key, kind in _OPTION_TYPES.items():
        if key in given and not isinstance(given[key], kind):
            raise DataError(f"The manifest is damaged: its option {key!r} is {reprlib.repr(given[key])}.")
    return Options(**given, schema=manifest.schema, skip_bad="100%")


def reject_lines(root: str, write: Write) -> list[bytes]:
    return storage.read(storage.join(root, write.rejects)).splitlines() if write.rejects else []


@dataclass(frozen=True)
class Replay:
    """`is_accepted` tells for each position whether it was written, and not set aside."""

    manifest: Manifest
    write: Write
    options: Options
    plan: Plan
    is_accepted: Array

    @classmethod
    def of(cls, root: str, manifest: Manifest, write: Write, source: Source, runner: Runner) -> "Replay":
        options = _recorded_options(manifest, write)
        scratch = storage.join(runner.scratch, f"write-{write.id}")
        with storage.explained():
            plan = make_plan(source, options, None, Site.of(replace(runner, scratch=scratch)))
            lines = reject_lines(root, write)
        if plan.survey.count != write.records:
            raise OtherCount(f"has {plan.survey.count:,} records, and had {write.records:,} when it was converted")
        is_accepted = np.ones(write.records, bool)
        try:
            is_accepted[[json.loads(line)["position"] for line in lines]] = False
        except (ValueError, KeyError, TypeError, IndexError, RecursionError):
            raise DataError(f"{write.rejects} is damaged.") from None
        return cls(manifest, write, options, plan, is_accepted)

    def placed(self, split: str) -> list[tuple[Shard, Array]]:
        """The write's shards of a split, each with the positions of its records in stored order."""
        positions = np.zeros(0, np.int64)
        if split in self.plan.names:
            positions = np.flatnonzero((self.plan.assignment == self.plan.names.index(split)) & self.is_accepted)
        if self.options.shuffle:
            positions = positions[np.argsort(shuffle_keys(positions, self.options.seed))]
        shards = [shard for shard in self.manifest.shards_of(split) if shard.write == self.write.id]
        ends = np.cumsum([shard.records for shard in shards])
        deleted = deleted_ranks(self.write, split)
        positions = np.delete(positions, deleted[deleted < len(positions)])
        if len(positions) != ends[-1]:
            raise OtherCount(f"gives it {len(positions):,} records, and it has {ends[-1]:,}")
        return list(zip(shards, np.split(positions, ends[:-1]), strict=True))
