"""What a conversion reports."""

from dataclasses import dataclass

from shardwright import storage
from shardwright.errors import counted, size_text
from shardwright.format.schema import Schema


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote or, in a dry run, would write.

    Attributes:
        splits, shards: The records and the shards that this conversion added to each split.
        bytes: Their size; an estimate before compression in a dry run.
        rejects: The path of the file that lists the `rejected` records, if there are any.
        notes: What was left out, assumed or normalised.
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
    warnings: tuple[str, ...] = ()
    record: str = ""

    @property
    def records(self) -> int:
        return sum(self.splits.values())

    def __str__(self) -> str:
        verb, size = ("Would write", "about ") if self.dry_run else ("Wrote", "")
        lines = [
            f"{verb} {counted(self.records, 'record')} ({size}{size_text(self.bytes)}) to {storage.shown(self.path)}"
        ]
        width = max(map(len, self.splits))
        for split, records in self.splits.items():
            lines.append(f"  {split:<{width}}  {counted(records, 'record')} in {counted(self.shards[split], 'shard')}")
        if self.rejects:
            total = counted(self.records + self.rejected, "record")
            lines.append(f"Set aside {self.rejected:,} of {total}; see {storage.shown(self.rejects)}")
        return "\n".join(lines)
