"""LMDB databases of Caffe Datums, Caffe2 TensorProtos, image files or plain bytes."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.packing import Packer, batched
from shardwright.converters import caffe
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Rows, Source, Survey, file_stamps, scan_spans
from shardwright.errors import DataError, UsageError, missing_extra, unknown
from shardwright.storage.paths import Path

_ANCHOR_STEP = 256
_SAMPLE = 16
_open: dict[str, list[Any]] = {}
_open_lock = threading.Lock()


@contextmanager
def _cursor(path: str) -> Iterator[Any]:
    """A cursor on the data file. LMDB forbids opening one twice in a process, so threads share it."""
    try:
        import lmdb
    except ImportError as error:
        raise missing_extra("lmdb", "lmdb") from error
    try:
        with _open_lock:
            if path not in _open:
                _open[path] = [lmdb.open(path, subdir=False, readonly=True, lock=False), 0]
            shared = _open[path]
            shared[1] += 1
        try:
            # A page past the end of a cut-off file would kill the process with SIGBUS.
            if (shared[0].info()["last_pgno"] + 1) * shared[0].stat()["psize"] > os.path.getsize(path):
                raise DataError(f"{storage.shown(path)} is cut off.")
            with shared[0].begin() as transaction:
                yield transaction.cursor()
        finally:
            with _open_lock:
                shared[1] -= 1
                if not shared[1]:
                    _open.pop(path)[0].close()
    except lmdb.Error as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise DataError(
            f"{storage.shown(path)} cannot be read as LMDB ({cause}). LevelDB and MiniDB are other formats."
        ) from error


@dataclass(frozen=True)
class _Part:
    """`anchors` holds the key of every `_ANCHOR_STEP`-th record, from the one at or before the first row."""

    path: str
    rows: Rows
    anchors: tuple[bytes, ...]
    form: str
    swap: bool
    names: tuple[str, ...]

    def _seek(self, cursor: Any, position: int, at: int | None = None) -> None:
        """Move to `position`, from the cursor's position `at` if that is near."""
        if at is None or position - at > _ANCHOR_STEP:
            cursor.set_key(self.anchors[position // _ANCHOR_STEP - self.rows.start // _ANCHOR_STEP])
            at = position - position % _ANCHOR_STEP
        for _ in range(position - at):
            cursor.next()

    def _records(self, positions: Sequence[int]) -> Iterator[Any]:
        with _cursor(self.path) as cursor:
            at = None
            for position in positions:
                self._seek(cursor, position, at)
                at = position
                try:
                    yield caffe.record_of(cursor.value(), self.form, self.swap, self.names)[0] | {"key": cursor.key()}
                except DataError as error:
                    yield error

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions, packer = self.rows.positions(), Packer()
        for batch in batched(self._records(positions.tolist())):
            block = packer.pack(batch, 0)
            rejects = tuple(replace(reject, position=int(positions[reject.position])) for reject in block.rejects)
            yield replace(block, positions=positions[block.positions], rejects=rejects)
            positions = positions[len(batch) :]

    def origin(self, position: int) -> str:
        with _cursor(self.path) as cursor:
            self._seek(cursor, position)
            return f"{storage.shown(self.path)}, key {cursor.key().decode(errors='backslashreplace')!r}"


class LMDB(Source):
    """The entries of a database in key order, each with its `key`. Needs the `lmdb` extra.

    Args:
        channel_order: How bare colour pixels are stored: "bgr", as Caffe's tools write them, or "rgb".
            They are always read back as RGB.
        names: A feature name for each tensor of a Caffe2 record.
        channels, resize, encoding: How images are stored. Bare pixels stay raw unless `encoding` is given.
    """

    kind = "lmdb"

    def __init__(
        self,
        path: Path,
        *,
        channel_order: str = "bgr",
        names: Sequence[str] | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._url, self._order, self._names = storage.locate(path), channel_order.lower(), tuple(names or ())
        self._options = ImageOptions.parse(channels, resize, encoding)
        if self._order not in ("bgr", "rgb"):
            raise unknown("channel order", channel_order, ("bgr", "rgb"))
        if storage.is_remote(self._url):
            raise UsageError("LMDB maps its file into memory, so it must be on a disk. Copy it there first.")
        if "key" in self._names:
            raise UsageError("The name 'key' holds each entry's key. Choose another.")

    def arguments(self) -> dict[str, Any]:
        return {
            "path": self._url,
            "channel_order": self._order,
            "names": list(self._names) or None,
            **self._options.arguments(),
        }

    def survey(self, context: Context) -> Survey:
        path = self._url if os.path.isfile(self._url) else os.path.join(self._url, "data.mdb")
        if not os.path.isfile(path):
            raise UsageError(f"There is no LMDB at {storage.shown(self._url)}: it has no data.mdb.")
        with _cursor(path) as cursor:
            sample = list(islice(cursor.iternext(keys=False), _SAMPLE))
            anchors, count = [], 0
            for count, key in enumerate(cursor.iternext(values=False) if cursor.first() else (), 1):
                if count % _ANCHOR_STEP == 1:
                    anchors.append(key)
        if not count:
            raise DataError(f"{storage.shown(path)} has no entries.")
        forms = list(map(caffe.form_of, sample))
        form = Counter(found for found in forms if found != caffe.PLAIN or set(forms) == {found}).most_common(1)[0][0]
        if self._names and form != caffe.TENSORS:
            raise UsageError("--name names the tensors of Caffe2 records, and this database has none.")
        first, is_colour = caffe.record_of(sample[forms.index(form)], form, False, self._names)

        def part(rows: Rows) -> _Part:
            own = anchors[rows.start // _ANCHOR_STEP : (rows.stop - 1) // _ANCHOR_STEP + 1]
            return _Part(path, rows, tuple(own), form, self._order == "bgr", self._names)

        is_pixels = getattr(first.get("image"), "ndim", 0) == 3
        images = ["image"] if is_pixels or isinstance(first.get("image"), bytes) else []
        if not images:
            self._options.require_unused()
        options = replace(self._options, encoding=self._options.encoding or ("raw" if is_pixels else None))
        observed = scan(context, part, scan_spans(count), images=images)
        features, recipes = observed.infer(options, context)
        features["key"] = features["key"].retyped(
            dtype="bytes" if "key" in observed.binary else "text", provenance=True
        )
        notes = ["The values are neither Caffe records nor images, so they are stored as bytes."] * (
            form == caffe.PLAIN
        )
        if is_colour:
            other = "rgb" if self._order == "bgr" else "bgr"
            notes.append(
                f"Took the pixels to be {self._order.upper()}, and stored them as RGB. If that is wrong, "
                f"pass --channel-order {other}."
            )
        return Survey(features, count, sum(observed.sizes.values()), part, partial(file_stamps, [path]), notes, recipes)
