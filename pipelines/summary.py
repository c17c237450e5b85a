"""What a conversion reports."""

from dataclasses import KW_ONLY, dataclass, field
from itertools import groupby

from shardwright import storage
from shardwright.errors import counted, listing, size_text
from shardwright.format.schema import Schema
from shardwright.pipelines.destination import describe_splits
from shardwright.schema.feature import Feature

_FEATURE_LINES, _NAMES_IN_A_LINE, _CLASSES_SHOWN, _WIDEST_NAME = 24, 4, 8, 40


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote or, in a dry run, would write.

    Attributes:
        path: The dataset's folder.
        schema: The features of its records.
        splits: The number of records that this conversion added to each split.
        shards: The number of shards that it added to each split.
        bytes: Their size; an estimate before compression in a dry run.
        rejected: How many bad records were set aside.
        rejects: The path of the file that lists them, if there are any.
        notes: What was taken on evidence, left out or normalised.
        record: What one record is, in words.
        splitting: What decided a record's split, in words.
        removed: The splits of the dataset that was there which are replaced or deleted, with their records.

    Example:
        >>> records = sw.Records([{"x": n} for n in range(10)])
        >>> result = sw.convert(records, "data", splits="train=0.8,val=0.2", quiet=True)
        >>> result.splits
        {'train': 8, 'val': 2}
    """

    path: str
    schema: Schema
    splits: dict[str, int]
    shards: dict[str, int]
    bytes: int
    rejected: int = 0
    rejects: str | None = None
    notes: tuple[str, ...] = ()
    dry_run: bool = False
    _: KW_ONLY
    record: str = ""
    splitting: str = ""
    removed: dict[str, int] = field(default_factory=dict)

    @property
    def records(self) -> int:
        """How many were added to all splits."""
        return sum(self.splits.values())

    @property
    def reading(self) -> str:
        """How the source was read, for a person to check: the record, its features, the splits and the notes."""
        lines = [f"One record is {self.record}, with:" if self.record else "Each record has:"]
        lines += _list_features(self.schema)
        if self.splitting:
            lines.append(f"Splits: {listing(list(self.splits))} ({self.splitting}).")
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(lines)

    def __str__(self) -> str:
        if not self.splits:
            return f"Added nothing to {storage.shown(self.path)}, which has these records already"
        size = size_text(self.bytes)
        if self.dry_run:
            lines = [f"Would write {counted(self.records, 'record')} (about {size}) to {storage.shown(self.path)}"]
        else:
            lines = [f"Wrote {counted(self.records, 'record')} ({size}) to {storage.shown(self.path)}"]
        width = max(map(len, self.splits))
        for split, records in self.splits.items():
            lines.append(f"  {split:<{width}}  {counted(records, 'record')} in {counted(self.shards[split], 'shard')}")
        if replaced := {split: count for split, count in self.removed.items() if split in self.splits}:
            lines.append(f"{'Would replace' if self.dry_run else 'Replaced'} {describe_splits(replaced)}")
        if deleted := {split: count for split, count in self.removed.items() if split not in self.splits}:
            lines.append(f"{'Would delete' if self.dry_run else 'Deleted'} {describe_splits(deleted)}")
        if self.rejects:
            total = counted(self.records + self.rejected, "record")
            lines.append(f"Set aside {self.rejected:,} of {total}; see {storage.shown(self.rejects)}")
        return "\n".join(lines)


def _describe_feature(feature: Feature) -> str:
    text = feature.describe()
    if feature.classes:
        text += f": {listing(feature.classes, _CLASSES_SHOWN)}"
    return f"{text}, with gaps" if feature.optional else text


def _list_features(schema: Schema) -> list[str]:
    """A line for each feature, and one for each long run of features that are alike."""
    rows = []
    for text, run in groupby(schema, lambda name: _describe_feature(schema[name])):
        names = list(run)
        if len(names) > _NAMES_IN_A_LINE:
            rows.append((f"{names[0]} ... {names[-1]}", f"{len(names):,} features, each {text}"))
        else:
            rows += [(name, text) for name in names]
    shown = rows[:_FEATURE_LINES]
    width = min(_WIDEST_NAME, max(len(name) for name, _ in shown))
    lines = [f"  {name:<{width}}  {text}" for name, text in shown]
    if len(rows) > len(shown):
        lines.append(f"  ... and others, {len(schema):,} features in all")
    return lines
