"""What a write does to the dataset that is there already.

Nothing stored is lost or doubled unless an option says so. An append is split by the dataset's own rules, so that a
group never comes to be in two splits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters import descriptions
from shardwright.converters.decisions import Decided
from shardwright.converters.source import Source
from shardwright.converters.splits import NO_GROUPS
from shardwright.errors import Placeholder, UsageError, counted, listing, option
from shardwright.format.manifest import Manifest, Write
from shardwright.format.shard_reading import read_frames
from shardwright.pipelines.options import Options
from shardwright.pipelines.splits.seeded import share_bounds
from shardwright.questions import Answer, ask

_SAMPLED_SHARDS = 8


@dataclass(frozen=True)
class Destination:
    """An output folder, its manifest if it has one, and the options of the write that goes there."""

    root: str
    old: Manifest | None
    options: Options

    def kept(self, written: Sequence[str] | None = None) -> Manifest | None:
        """What stays of `old`; None if the write starts a dataset afresh. Raises if the options do not say.

        `written` names the splits that the write has, once the source has been surveyed.
        """
        old, options = self.old, self.options
        if old is None or options.append:
            return old
        if written is None:
            written = options.split_names if options.names_its_splits else []
        if options.replace or (options.overwrite and options.split):
            return _remove_splits(old, written)
        if options.overwrite:
            return None
        if options.names_its_splits and not set(written) & set(old.splits):
            return old
        raise self._refuse(old, written)

    def _refuse(self, old: Manifest, written: Sequence[str]) -> UsageError:
        options = self.options
        others = {split: count for split, count in old.splits.items() if split not in (written or options.split_names)}
        ways = []
        if options.split:
            ways.append(f"{option('overwrite', True)} replaces the split {options.split}.")
        elif others:
            ways.append(f"{option('replace', True)} replaces only the splits that are written now.")
            ways.append(
                f"{option('overwrite', True)} replaces the whole dataset, and so deletes {describe_splits(others)}."
            )
        else:
            ways.append(f"{option('overwrite', True)} replaces the dataset.")
        ways.append(f"{option('append', True)} adds these records.")
        ways.append(f"{option('split', Placeholder('NAME'))} adds them as another split.")
        title = f"{storage.shown(self.root)} already holds {describe_splits(old.splits)}. Choose what to do:"
        return UsageError("\n  ".join([title, *ways]))

    def removed(self, written: Sequence[str]) -> dict[str, int]:
        """The splits that are replaced or deleted, with their records."""
        kept = self.kept(written)
        staying = kept.splits if kept else {}
        return {split: count for split, count in (self.old.splits if self.old else {}).items() if split not in staying}

    def require_no_loss(self, read: Sequence[str | None]) -> None:
        """For a write that `read`s some splits of the very dataset that it overwrites. The others would be gone."""
        old, options = self.old, self.options
        if old is None or not read or None in read or not options.overwrite or options.split:
            return
        lost = {split: count for split, count in old.splits.items() if split not in read}
        if not lost:
            return
        answers = [Answer("the result is a dataset of its own", {"output": f"{storage.shown(self.root)}-new"})]
        if not (options.names_its_splits and lost.keys() & set(options.split_names)):
            answers.insert(0, Answer("that is to stay", {"replace": True}, without=["overwrite"]))
        raise ask(
            f"{option('overwrite', True)} would delete {describe_splits(lost)}, which the source leaves out.", *answers
        )

    def find_copy(self, content: str, checksums: Sequence[Mapping[str, str]]) -> Write | None:
        """The write that has brought the very records that are to be appended, unless they are wanted again.

        They are told by their `Decided.content` or, for a write without one, by the checksums of their shards.
        """
        if self.old is None or not self.options.append or self.options.again:
            return None
        for write in self.old.writes:
            own = [shard for shard in self.old.shards if shard.write == write.id]
            has_same_shards = sorted(str(shard.checksum) for shard in own) == sorted(map(str, checksums))
            if (Decided.of(write).content == content or has_same_shards) and any(shard.records for shard in own):
                return write
        return None

    def sample_checks(self, source: Source) -> list[int]:
        """The checksums of a few stored records from where this append reads, as from a folder that has grown."""
        old = self.old
        if old is None or not self.options.append or self.options.again:
            return []
        described = source.describe()
        related = {
            write.id
            for write in old.writes
            if descriptions.is_on_record(write.source) or "steps" in write.source
            if any(descriptions.lies_at(described, place) for place in descriptions.places(write.source))
            or any(descriptions.lies_at(write.source, place) for place in descriptions.places(described))
        }
        shards = [shard for shard in old.shards if shard.write in related and shard.records]
        return [int(next(read_frames(self.root, shard, 0, 1)).checks[0]) for shard in shards[-_SAMPLED_SHARDS:]]

    def ask_about_doubles(self) -> UsageError:
        """For an append that has met one of those records."""
        return ask(
            f"{storage.shown(self.root)} has some of these records already, from the same files. They would be "
            "doubled, and might come to two splits. Append only what is new, or convert all anew with "
            f"{option('overwrite', True)}.",
            Answer("all of them are to be added", {"again": True}),
        )


def describe_splits(splits: dict[str, int]) -> str:
    return listing([f"{split} ({counted(count, 'record')})" for split, count in splits.items()], len(splits))


def _remove_splits(old: Manifest, splits: Sequence[str]) -> Manifest | None:
    shards = tuple(shard for shard in old.shards if shard.split not in splits)
    if not shards:
        return None
    used = {shard.write for shard in shards}
    writes = tuple(write for write in old.writes if write.id in used)
    measured = {split: found for split, found in old.statistics.items() if split not in splits}
    return replace(old, shards=shards, writes=writes, statistics=measured)


def inherit_split_rules(options: Options, kept: Manifest | None) -> Options:
    """An append is split as the dataset was, and a group that is there already must come to the same split."""
    earlier = [Options.from_write(write) for write in kept.writes if not write.is_foreign] if kept else []
    ruled = [before for before in earlier if before.splits or before.split_at or _get_split_column(before)]
    if kept is None or not ruled:
        return options
    last = ruled[-1]
    if options.append and not options.names_its_splits and not options.split_column and not options.own_splits:
        rule = {keyword: getattr(last, keyword) for keyword in ("splits", "split_at", "stratify", "ordered")}
        rule |= {
            "split_column": None if options.own_splits is False else _get_split_column(last),
            "split_by": options.split_by or last.split_by,
        }
        options = replace(options, **rule, seed=options.seed or last.seed, is_inherited=True)
    grouped = [before for before in ruled if before.decided.bounds or before.group_feature]
    if not grouped or options.split_by == NO_GROUPS:
        return options
    before = next((before for before in grouped if before.decided.groups == options.split_by), grouped[-1])
    name, shares = before.decided.groups, before.splits or {}
    is_added_to_its_splits = options.append and not shares.keys().isdisjoint(options.split_names)
    if options.split_by != name and not is_added_to_its_splits:
        return options
    is_alike = list(shares.items()) == list((options.splits or {}).items()) and options.seed in (0, before.seed)
    if is_alike and options.split_by in (None, name) and not options.stratify and not options.ordered:
        decided = Decided(groups=name, case=before.decided.case, bounds=before.decided.bounds or share_bounds(shares))
        return replace(options, split_by=before.split_by, seed=before.seed, decided=decided)
    same = {"splits": ",".join(f"{split}={share!r}" for split, share in shares.items()), "seed": before.seed}
    holding = Answer(
        "that is to hold", {**same, "split_by": name}, without=["split", "split_at", "stratify", "ordered"]
    )
    raise ask(
        f"The dataset keeps each {name} in one split, and with these options one could come to be in several.",
        options.trim_answer(holding),
        Answer(f"each {name} here is a new one", {"split_by": NO_GROUPS}),
    )


def _get_split_column(options: Options) -> str | None:
    return options.split_column or options.decided.column or None
