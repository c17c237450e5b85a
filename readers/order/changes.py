"""Notice that a dataset has changed under a reader, before any of its new records is handed out.

A dataset that is removed and converted again has shards of the same names. What tells it from the old one is the
manifest, which must still hold the checksum of every shard that is read. So an append changes nothing for a reader.
`tf/stream.py` holds a graph to the same rule.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from shardwright import storage
from shardwright.errors import DataError, StorageError
from shardwright.format import manifest
from shardwright.readers.order.selection import Span

# Seconds between two looks at a manifest. No conversion is over so soon.
_PAUSE, _PAUSE_FOR_STORES = 0.005, 2.0


class Watch:
    """The shards that are read of one dataset."""

    def __init__(self, root: str, spans: Iterable[Span]) -> None:
        self.url = storage.join(root, manifest.NAME)
        self.checksums = {value.encode() for span in spans for value in span.shard.checksum.values()}
        self.message = (
            f"The dataset {storage.shown(root)} has changed while it was being read: some of its records were deleted "
            "or replaced. Open it again to read what it holds now."
        )
        self.pause = _PAUSE_FOR_STORES if storage.is_remote(root) else _PAUSE
        self._stamp: object = None
        self._last_look = 0.0

    def check(self, *, at_once: bool = False) -> None:
        """Call this after a read, and before its records are used."""
        now = time.time()
        if not at_once and 0 <= now - self._last_look < self.pause:
            return
        with storage.explain_errors():
            try:
                stamp = storage.stamp(self.url)
                is_unchanged = stamp == self._stamp or not self.checksums.difference(storage.read(self.url).split(b'"'))
            except FileNotFoundError:
                is_unchanged = False
        if not is_unchanged:
            raise DataError(self.message)
        self._stamp, self._last_look = stamp, now


def watches_of(spans: Iterable[Span]) -> list[Watch]:
    by_root: dict[str, list[Span]] = {}
    for span in spans:
        by_root.setdefault(span.root, []).append(span)
    return [Watch(root, own) for root, own in by_root.items()]


@contextmanager
def blame_changes(watches: Iterable[Watch]) -> Iterator[None]:
    """For a read. Where it fails, a change of the dataset is the truer cause."""
    try:
        yield
    except DataError:
        for watch in watches:
            with suppress(StorageError):
                watch.check(at_once=True)
        raise
    for watch in watches:
        watch.check()
