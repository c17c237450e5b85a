"""Which version of each dataset a Reader reads.

A step names the same batch only within one version. So where a split has grown, whoever gives a step must also say of
which version: else a resumed run would repeat some records and miss others, in silence.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from shardwright import storage
from shardwright.errors import Placeholder, UsageError, spelled, unknown
from shardwright.format.manifest import Manifest
from shardwright.format.versions import load_version
from shardwright.questions import Answer, ask
from shardwright.readers.order.selection import Selection
from shardwright.storage.paths import Path

# One number for one dataset. A mix has one for each dataset, by its path as the mix gives it.
Versions = int | Mapping[Any, int]
# A dataset's root, and what is read of it.
Read = tuple[str, Manifest, Selection]
Number = TypeVar("Number")


@dataclass(frozen=True)
class Pins:
    """The versions that a user has named. Any other dataset is read in its newest.

    Attributes:
        names: Each dataset's path as it was given, by its root.
        numbers: By root.
    """

    names: Mapping[str, str]
    numbers: Mapping[str, int]
    is_mix: bool

    @classmethod
    def of(cls, path: Path | Mapping[Any, Any], version: Versions | None) -> "Pins":
        paths = list(path) if isinstance(path, Mapping) else [path]
        names = {storage.locate(own): os.fspath(own) for own in paths}
        if isinstance(version, Mapping):
            for own in version:
                if storage.locate(own) not in names:
                    raise unknown("dataset in version=", os.fspath(own), names.values())
            numbers = {storage.locate(own): number for own, number in version.items() if number is not None}
        elif version is not None and len(names) > 1:
            example = dict.fromkeys(names.values(), Placeholder("N"))
            raise UsageError(f"A mix takes a version for each dataset, as in version={example}, not {version!r}.")
        else:
            numbers = {} if version is None else dict.fromkeys(names, version)
        return cls(names, numbers, isinstance(path, Mapping))

    def load(self, root: str) -> Manifest:
        return load_version(root, self.numbers.get(root))

    def report(self, reads: Iterable[Read]) -> int | dict[str, int]:
        """The versions that are read, as `version=` takes them."""
        return self._spell({root: manifest.version for root, manifest, _ in reads})

    def resume(self, saved: Versions | None) -> "Pins":
        """With the versions of a checkpoint for the datasets that have none. A mix may have lost or gained some."""
        if isinstance(saved, Mapping):
            numbers = {storage.locate(own): int(number) for own, number in saved.items()}
        else:  # A run on one dataset may go on as a mix, which then cannot tell whose number this is.
            numbers = {} if saved is None or len(self.names) > 1 else dict.fromkeys(self.names, int(saved))
        known = {root: number for root, number in numbers.items() if root in self.names}
        return Pins(self.names, known | dict(self.numbers), self.is_mix)

    def holds_for(self, reads: Iterable[Read]) -> bool:
        return all(self.numbers.get(root, manifest.version) == manifest.version for root, manifest, _ in reads)

    def require_for_step(self, reads: Iterable[Read]) -> None:
        """Ask, unless each dataset has a named version, or splits that a single write has built."""
        reads = list(reads)
        grown = [
            (root, split)
            for root, manifest, selection in reads
            if root not in self.numbers
            for split in dict.fromkeys(span.shard.split for span in selection.spans)
            if len({shard.write for shard in manifest.shards_of(split) if shard.records}) > 1
        ]
        if not grown:
            return
        root, split = grown[0]
        newest = {root: manifest.version for root, manifest, _ in reads}
        earlier = newest | {root: Placeholder("N") for root, _ in grown}
        kept = spelled(command_line="", python=" Keep `reader.version` with each checkpoint.")
        raise ask(
            f"More than one write has built the split {split} of {storage.shown(root)}, so a step has other records in "
            f"each version. `shardwright log` lists them.{kept}",
            Answer("the run starts now, or has started on the newest version", {"version": self._spell(newest)}),
            Answer("it has started on version N", {"version": self._spell(earlier)}),
        )

    def _spell(self, by_root: Mapping[str, Number]) -> Number | dict[str, Number]:
        if self.is_mix:
            return {self.names[root]: number for root, number in by_root.items()}
        return next(iter(by_root.values()))
