"""Read some records of a database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.packing import Packer, batched
from shardwright.converters.images.records import KEY
from shardwright.converters.lmdb import caffe
from shardwright.converters.lmdb.database import Database
from shardwright.converters.lmdb.keys import ANCHOR_STEP, Field
from shardwright.converters.source import Rows
from shardwright.errors import DataError
from shardwright.execution import watch


@dataclass(frozen=True)
class PerEntry:
    """Each entry is a record, but for those whose keys are `skipped`. `swap` turns bare pixels from BGR to RGB."""

    form: str
    swap: bool
    names: tuple[str, ...]
    skipped: frozenset[bytes]

    @property
    def takes_all(self) -> bool:
        return not self.skipped

    def is_record(self, key: bytes) -> bool:
        return key not in self.skipped

    def record(self, transaction: Any, key: bytes, value: bytes) -> dict[str, Any]:
        record = caffe.record_of(value, self.form, self.names)
        if self.swap and caffe.has_colour_pixels(record):
            record["image"] = record["image"][..., ::-1]
        return record | {KEY: key}


@dataclass(frozen=True)
class PerNumber:
    """Each entry of the first field is a record, with the entries of the other fields that have its number."""

    fields: tuple[Field, ...]
    required: frozenset[Field]
    takes_all = False

    def is_record(self, key: bytes) -> bool:
        return self.fields[0].has(key)

    def record(self, transaction: Any, key: bytes, value: bytes) -> dict[str, Any]:
        first, *others = self.fields
        number = first.number(key)
        record = {first.name: value}
        for field in others:
            own = transaction.get(field.key(number))
            if own is not None:
                record[field.name] = own
            elif field in self.required:
                raise DataError(f"there is no entry {field.key(number).decode()!r} for it")
        return record | {KEY: number}


Layout = PerEntry | PerNumber


@dataclass(frozen=True)
class LMDBPart:
    """`anchors` holds the key of every `ANCHOR_STEP`-th record, from the one at or before the first row."""

    database: Database
    layout: Layout
    rows: Rows
    anchors: tuple[bytes, ...]

    def _seek(self, cursor: Any, position: int, at: int | None = None) -> None:
        """Move to `position`, from the cursor's position `at` if that is near."""
        if at is None or position - at > ANCHOR_STEP:
            cursor.set_key(self.anchors[position // ANCHOR_STEP - self.rows.start // ANCHOR_STEP])
            at = position - position % ANCHOR_STEP
        takes_all = self.layout.takes_all
        for _ in range(position - at):
            while cursor.next():
                if takes_all or self.layout.is_record(cursor.key()):
                    break

    def _records(self, positions: Sequence[int]) -> Iterator[dict[str, Any] | DataError]:
        with self.database.transaction() as transaction:
            cursor, at = transaction.cursor(), None
            for position in positions:
                self._seek(cursor, position, at)
                at = position
                try:
                    yield self.layout.record(transaction, *cursor.item())
                except DataError as error:
                    yield error

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions, packer = self.rows.positions(), Packer()
        for batch in watch.unwatched_between(batched(self._records(positions.tolist()))):
            block = packer.pack(batch, 0)
            rejects = tuple(replace(reject, position=int(positions[reject.position])) for reject in block.rejects)
            yield replace(block, positions=positions[block.positions], rejects=rejects)
            positions = positions[len(batch) :]

    def origin(self, position: int) -> str:
        with self.database.transaction() as transaction:
            cursor = transaction.cursor()
            self._seek(cursor, position)
            key = cursor.key().decode(errors="backslashreplace")
        return f"{storage.shown(self.database.path)}, key {key!r}"
