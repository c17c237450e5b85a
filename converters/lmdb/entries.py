"""The entries of a database as records: what a sample of them shows a record to be, and reading some by position.

A cursor cannot jump to the n-th entry. So a survey passes over the keys once, and keeps the key of every 256th record
as an anchor, from which a part steps on to its rows.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from shardwright import storage, tasks
from shardwright.blocks.columns import Block
from shardwright.blocks.packing import Packer, batch_records
from shardwright.converters.images.file_records import KEY
from shardwright.converters.lmdb import caffe
from shardwright.converters.lmdb.database import Database
from shardwright.converters.options import SourceOptions, flag
from shardwright.converters.source import Context, Rows
from shardwright.errors import DataError, UsageError, option
from shardwright.questions import Answer

ANCHOR_STEP = 256
_END_ENTRIES, _SPREAD_ENTRIES = 16, 64
# Writers keep the number of samples, or a list of their keys, beside them.
COUNT_KEYS = (b"num-samples", b"num_samples", b"nSamples", b"length", b"__len__")
BOOKKEEPING_KEYS = (*COUNT_KEYS, b"keys", b"__keys__", b"__shape__", b"__meta__")
_FIELD_FIRST = re.compile(rb"(?P<field>[A-Za-z][A-Za-z_-]*?)(?P<mark>[-_/:.]?)(?P<id>\d+)")
_FIELD_LAST = re.compile(rb"(?P<id>\d+)(?P<mark>[-_/:.])(?P<field>[A-Za-z][A-Za-z_-]*)")
_MOST_FIELDS = 16
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_FORM_NAMES = {
    caffe.DATUM: "Caffe Datums",
    caffe.TENSORS: "Caffe2 tensors",
    caffe.IMAGE: "image files",
    caffe.BYTES: "other bytes",
}
_MIXED_SHARE = 0.2  # Fewer values of another form are more likely damaged than meant.


@dataclass(frozen=True)
class KeyPattern:
    """The entries that hold one feature, whose keys are a prefix, a record's number and a suffix."""

    name: str
    prefix: bytes
    suffix: bytes

    @classmethod
    def of(cls, key: bytes) -> "KeyPattern | None":
        match = _FIELD_FIRST.fullmatch(key) or _FIELD_LAST.fullmatch(key)
        if match is None:
            return None
        return cls(match["field"].decode(), key[: match.start("id")], key[match.end("id") :])

    def number(self, key: bytes) -> bytes:
        return key[len(self.prefix) : len(key) - len(self.suffix)]

    def has(self, key: bytes) -> bool:
        return key.startswith(self.prefix) and key.endswith(self.suffix) and self.number(key).isdigit()

    def key(self, number: bytes) -> bytes:
        return self.prefix + number + self.suffix


def keys_of(transaction: Any) -> Iterator[bytes]:
    keys: Iterator[bytes] = transaction.cursor().iternext(values=False)
    return keys


def anchors_of(keys: Iterable[bytes]) -> tuple[list[bytes], int]:
    """Every `ANCHOR_STEP`-th key, and how many keys there are."""
    anchors, count = [], 0
    for count, key in enumerate(keys, 1):
        if count % ANCHOR_STEP == 1:
            anchors.append(key)
    return anchors, count


def sample_keys(transaction: Any) -> list[bytes]:
    """The first keys, some from all over the database, and the last, in order."""
    first = islice(keys_of(transaction), _END_ENTRIES)
    # An odd step does not meet the same one of two alternating kinds of entry each time.
    spread = islice(keys_of(transaction), 0, None, transaction.stat()["entries"] // _SPREAD_ENTRIES | 1)
    last = islice(transaction.cursor().iterprev(values=False), _END_ENTRIES)
    return sorted({*first, *spread, *last})


def fields_of(transaction: Any, sampled: Sequence[bytes]) -> Counter[KeyPattern]:
    """The fields with their numbers of entries, if all keys are like image-001 and label-001; else none."""
    found = {KeyPattern.of(key) for key in sampled if key not in BOOKKEEPING_KEYS}
    if None in found or not 1 < len(found) <= _MOST_FIELDS:
        return Counter()
    counts: Counter[KeyPattern] = Counter()
    field = None
    for key in keys_of(transaction):
        if field is None or not field.has(key):
            field = KeyPattern.of(key)
        if field is not None:
            counts[field] += 1
        if len(counts) > _MOST_FIELDS:
            return Counter()
    return counts


@dataclass(frozen=True)
class PerEntry:
    """Each entry is a record, but for those whose keys are `skipped`. `swap` turns bare pixels from BGR to RGB."""

    form: str
    swap: bool
    names: tuple[str, ...]
    skipped: frozenset[bytes]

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

    fields: tuple[KeyPattern, ...]
    required: frozenset[KeyPattern]

    def is_record(self, key: bytes) -> bool:
        return self.fields[0].has(key)

    def record(self, transaction: Any, key: bytes, value: bytes) -> dict[str, Any]:
        first, *others = self.fields
        number = first.number(key)
        record = {first.name: value}
        for pattern in others:
            own = transaction.get(pattern.key(number))
            if own is not None:
                record[pattern.name] = own
            elif pattern in self.required:
                raise DataError(f"there is no entry {pattern.key(number).decode()!r} for it")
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
        for _ in range(position - at):
            while cursor.next():
                if self.layout.is_record(cursor.key()):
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
        for batch in tasks.unwatched_between(batch_records(self._records(positions.tolist()))):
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


@dataclass(kw_only=True, eq=False, repr=False)
class ValueOptions(SourceOptions):
    """What the user says about the values."""

    channel_order: str | None = flag("How bare colour pixels are stored.", choices=("bgr", "rgb"), parse=str.lower)
    names: Sequence[str] = flag("Caffe2: the name of each tensor, in order.", "NAME", many=True, name="name")
    values: str | None = flag(
        "Take each entry for a record, with a value of this kind.", choices=("datum", "tensors", "image", "bytes")
    )


@dataclass
class DatabaseReading:
    """How a database is read.

    Attributes:
        images: The features that hold image files or, with `has_pixels`, bare pixels.
        skipped: The keys of the database's own bookkeeping, which are in no record.
    """

    layout: Layout
    images: Sequence[str]
    skipped: Sequence[bytes]
    has_pixels: bool = False
    notes: list[str] = field(default_factory=list)


def choose_reading(
    transaction: Any, sampled: Sequence[bytes], options: ValueOptions, context: Context
) -> DatabaseReading:
    is_declared_per_entry = "value" in context.declared or set(context.declared) == {"image", KEY}
    may_join = options.values is None and not options.names and (context.is_partial or not is_declared_per_entry)
    if may_join and (reading := _read_per_number(transaction, sampled)):
        return reading
    return _read_per_entry(transaction, sampled, options, context)


def _bookkeeping(transaction: Any) -> list[bytes]:
    return [key for key in BOOKKEEPING_KEYS if transaction.get(key) is not None]


def _read_per_number(transaction: Any, sampled: Sequence[bytes]) -> DatabaseReading | None:
    """None unless the keys name fields that are parts of records. cat_1 and dog_1, both images, are two records."""
    counts = fields_of(transaction, sampled)
    images: list[KeyPattern] = []
    for own in counts:
        some = list(filter(own.has, sampled)) or islice(filter(own.has, keys_of(transaction)), 1)
        forms = Counter(caffe.form_of(transaction.get(key)) for key in some)
        if forms[caffe.DATUM] or forms[caffe.TENSORS]:
            return None
        if forms[caffe.IMAGE] * 2 >= forms.total():
            images.append(own)
    fields = images + [own for own in counts if own not in images]
    names = {own.name for own in fields}
    if not fields or len(names) < len(fields) or KEY in names:
        return None
    first = fields[0]
    stated = [value for key in COUNT_KEYS if (value := transaction.get(key)) and value.isdigit()]
    is_counted = b"%d" % counts[first] in stated
    if not (is_counted or 0 < len(images) < len(fields)):
        return None

    def has_record(key: bytes) -> bool:
        return any(own.has(key) and transaction.get(first.key(own.number(key))) is not None for own in fields[1:])

    joined = sum(map(has_record, keys_of(transaction)))
    if joined * 2 < counts[first]:
        return None
    required = frozenset(own for own in fields if own in images or own.name == "label")
    reading = DatabaseReading(
        PerNumber(tuple(fields), required), [own.name for own in images], _bookkeeping(transaction)
    )
    if unused := transaction.stat()["entries"] - len(reading.skipped) - counts[first] - joined:
        reading.notes.append(f"Left out the entries that belong to no {first.name}: {unused:,}.")
    if stated and not is_counted:
        reading.notes.append(f"The database says that it has {int(stated[0]):,} samples, and has {counts[first]:,}.")
    return reading


def _read_per_entry(
    transaction: Any, sampled: Sequence[bytes], options: ValueOptions, context: Context
) -> DatabaseReading:
    keys = [key for key in sampled if key not in BOOKKEEPING_KEYS] or sampled
    forms = {key: caffe.form_of(transaction.get(key)) for key in keys}
    form = options.values or _commonest_form(Counter(forms.values()), transaction.stat()["entries"], context)
    if options.names and form != caffe.TENSORS:
        raise UsageError(f"{option('names')} names the tensors of Caffe2 records, and this database has none.")
    example = next((transaction.get(key) for key in keys if form in (forms[key], caffe.BYTES)), None)
    if example is None:
        raise DataError(f"{option('values', form)} finds no {_FORM_NAMES[form]} among the values.")
    first = caffe.record_of(example, form, options.names)
    if caffe.has_colour_pixels(first) and options.channel_order is None:
        context.decisions.ask(
            "The images are bare colour pixels, and no record tells the order of their channels.",
            Answer("they are BGR, as Caffe's convert_imageset and OpenCV write them", {"channel_order": "bgr"}),
            Answer("they are RGB, as Caffe's CIFAR converter and Pillow write them", {"channel_order": "rgb"}),
        )
    # Among plain values, an entry called "length" may be data like any other.
    bookkeeping = _bookkeeping(transaction) if form != caffe.BYTES else []
    skipped = [key for key in bookkeeping if caffe.form_of(transaction.get(key)) != form]
    layout = PerEntry(form, options.channel_order == "bgr", tuple(options.names), frozenset(skipped))
    has_pixels = getattr(first.get("image"), "ndim", 0) == caffe.PICTURE_AXES
    images = ["image"] if has_pixels or isinstance(first.get("image"), bytes) else []
    reading = DatabaseReading(layout, images, skipped, has_pixels)
    if form == caffe.BYTES and options.values is None:
        is_pickle = example.startswith(_PICKLE_STARTS) and example.endswith(b".")
        what = "pickles, which are never loaded" if is_pickle else "neither Caffe records nor images"
        reading.notes.append(f"The values are {what}, so they are stored as bytes.")
    return reading


def _commonest_form(counts: Counter[str], total: int, context: Context) -> str:
    """Of the sampled values, where there are `total` in all. A damaged one looks like plain bytes, which lose a tie."""
    form = max(counts, key=lambda own: (counts[own], own != caffe.BYTES))
    others = counts.total() - counts[form]
    share = others / counts.total()
    if others > 1 and share >= _MIXED_SHARE and share * total > context.budget(total):
        mix = " and ".join(f"{_FORM_NAMES[own]} ({number})" for own, number in counts.items())
        context.decisions.ask(
            f"The sampled values mix {mix}, and the keys do not tell which belong together. To join them, read the "
            "database yourself and pass its records to sw.Records.",
            Answer("each entry is to be kept as it is", {"values": caffe.BYTES}),
        )
    return form
