"""What a write keeps of the dataset that is there already: its splits, its rules for them, and its records."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright import storage
from shardwright.converters.decisions import Decided
from shardwright.converters.source import Source
from shardwright.converters.splits import NO_GROUPS
from shardwright.errors import Placeholder, UsageError, counted, listing, option
from shardwright.format.manifest import Manifest, Write
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import checksum_of
from shardwright.pipelines.options import Options
from shardwright.pipelines.splitting import share_bounds
from shardwright.pipelines.staging import Staged
from shardwright.questions import Answer, ask

_PROBES = 8


def kept_part(
    root: str, old: Manifest | None, options: Options, written: Sequence[str] | None = None
) -> Manifest | None:
    """What stays of `old`; None if the write starts a dataset afresh.

    `written` names the splits that the write has, once the source has been surveyed.
    """
    if old is None or options.append:
        return old
    if written is None:
        written = options.split_names if options.names_its_splits else []
    if options.replace or (options.overwrite and options.split):
        return _without(old, written)
    if options.overwrite:
        return None
    if options.names_its_splits and not set(written) & set(old.splits):
        return old
    raise _refusal(root, old, options, written)


def _refusal(root: str, old: Manifest, options: Options, written: Sequence[str]) -> UsageError:
    others = {split: count for split, count in old.splits.items() if split not in (written or options.split_names)}
    ways = []
    if options.split:
        ways.append(f"{option('overwrite', True)} replaces the split {options.split}.")
    elif others:
        ways.append(f"{option('replace', True)} replaces only the splits that are written now.")
        ways.append(f"{option('overwrite', True)} replaces the whole dataset, and so deletes {splits_text(others)}.")
    else:
        ways.append(f"{option('overwrite', True)} replaces the dataset.")
    ways.append(f"{option('append', True)} adds these records.")
    ways.append(f"{option('split', Placeholder('NAME'))} adds them as another split.")
    title = f"{storage.shown(root)} already holds {splits_text(old.splits)}. Choose what to do:"
    return UsageError("\n  ".join([title, *ways]))


def splits_text(splits: dict[str, int]) -> str:
    return listing([f"{split} ({counted(count, 'record')})" for split, count in splits.items()], len(splits))


def _without(old: Manifest, splits: Sequence[str]) -> Manifest | None:
    shards = tuple(shard for shard in old.shards if shard.split not in splits)
    if not shards:
        return None
    used = {shard.write for shard in shards}
    writes = tuple(write for write in old.writes if write.id in used)
    measured = {split: found for split, found in old.statistics.items() if split not in splits}
    return replace(old, shards=shards, writes=writes, statistics=measured)


def removed_splits(old: Manifest | None, kept: Manifest | None) -> dict[str, int]:
    """The splits of `old` that are replaced or deleted, with their records."""
    staying = kept.splits if kept else {}
    return {split: count for split, count in (old.splits if old else {}).items() if split not in staying}


def require_no_loss(root: str, old: Manifest | None, read: Sequence[str | None], options: Options) -> None:
    """For a write that reads some splits of the very dataset that it overwrites. The others would be gone for good."""
    if old is None or not read or None in read or not options.overwrite or options.split:
        return
    lost = {split: count for split, count in old.splits.items() if split not in read}
    if not lost:
        return
    answers = [Answer("the result is a dataset of its own", {"output": f"{storage.shown(root)}-new"})]
    if not (options.names_its_splits and lost.keys() & set(options.split_names)):
        answers.insert(0, Answer("that is to stay", {"replace": True}, without=["overwrite"]))
    raise ask(f"{option('overwrite', True)} would delete {splits_text(lost)}, which the source leaves out.", *answers)


def with_stored_rules(options: Options, kept: Manifest | None) -> Options:
    """An append is split as the dataset was, and a group that is there already must come to the same split."""
    earlier = [Options.of(write) for write in kept.writes if not write.is_foreign] if kept else []
    ruled = [before for before in earlier if before.splits or before.split_at or _column(before)]
    if kept is None or not ruled:
        return options
    last = ruled[-1]
    if options.append and not options.names_its_splits and not options.split_column and not options.own_splits:
        rule = {keyword: getattr(last, keyword) for keyword in ("splits", "split_at", "stratify", "ordered")}
        rule |= {
            "split_column": None if options.own_splits is False else _column(last),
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
        options.fitted(holding),
        Answer(f"each {name} here is a new one", {"split_by": NO_GROUPS}),
    )


def _column(options: Options) -> str | None:
    return options.split_column or options.decided.column or None


def earlier_copy(old: Manifest | None, staged: Staged, options: Options) -> Write | None:
    """The write that has brought the very records that are to be appended, unless they are wanted again."""
    if old is None or not options.append or options.again:
        return None
    checksums = sorted(str(checksum_of(shard.crc)) for shard in staged.shards)
    for write in old.writes:
        own = [shard for shard in old.shards if shard.write == write.id]
        # A write without a digest is told by its shards.
        is_same = Decided.of(write).content == staged.content or sorted(str(s.checksum) for s in own) == checksums
        if is_same and any(shard.records for shard in own):
            return write
    return None


def probes_for(root: str, old: Manifest | None, source: Source, options: Options) -> list[int]:
    """The checksums of a few stored records that came from where this append reads, as from a folder that has grown."""
    if old is None or not options.append or options.again:
        return []
    from shardwright.converters import registry  # It loads every kind of source.

    described = source.describe()
    related = {
        write.id
        for write in old.writes
        if registry.is_on_record(write.source) or "steps" in write.source
        if any(registry.lies_at(described, place) for place in registry.places(write.source))
        or any(registry.lies_at(write.source, place) for place in registry.places(described))
    }
    shards = [shard for shard in old.shards if shard.write in related and shard.records]
    return [int(next(read_frames(root, shard, 0, 1)).checks[0]) for shard in shards[-_PROBES:]]


def partly_there(root: str) -> UsageError:
    return ask(
        f"{storage.shown(root)} has some of these records already, from the same files. They would be doubled, and "
        f"might come to two splits. Append only what is new, or convert all anew with {option('overwrite', True)}.",
        Answer("all of them are to be added", {"again": True}),
    )


def with_content(options: Options, staged: Staged) -> Options:
    return replace(options, decided=replace(options.decided, content=staged.content))
