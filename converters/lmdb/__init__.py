"""LMDB databases of Caffe Datums, Caffe2 TensorProtos, image files with or without labels, or plain bytes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shardwright import storage
from shardwright.converters import crash_guard
from shardwright.converters.decisions import Decisions
from shardwright.converters.images.file_records import KEY
from shardwright.converters.lmdb.database import Database
from shardwright.converters.lmdb.entries import (
    ANCHOR_STEP,
    DatabaseReading,
    LMDBPart,
    PerNumber,
    ValueOptions,
    anchors_of,
    choose_reading,
    keys_of,
    sample_keys,
)
from shardwright.converters.observations import scan
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    flag,
    positional,
)
from shardwright.converters.source import Context, LeftOut, Rows, Source, Survey, file_stamps, scan_spans
from shardwright.converters.splits import assign_splits, find_splits
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.questions import Answer, OtherSource, Question
from shardwright.schema.dtypes import Array


@dataclass(frozen=True)
class _Contents:
    """What a task finds in a database, with the `questions` that the driver is to ask."""

    reading: DatabaseReading
    anchors: Sequence[bytes]
    count: int
    splits: tuple[list[str], Array] | None
    questions: list[Question]


@dataclass(eq=False, repr=False)
class LMDB(ValueOptions, ImageOptions, Source):
    """A Caffe, Caffe2 or image LMDB.

    Its entries come in key order, each with its `key`. Those with keys such as image-000000001 and label-000000001 make
    one record, with a feature for each name. Bare pixels are read back as RGB, and stay raw unless `encoding` is given.
    Needs the `lmdb` extra.

    A Caffe Datum gives `image` (or `data`, if its shape is no picture's) and `label`. Caffe2's tensors do too where
    they look so, and else have their own names or `tensor_0` and so on; their image layouts are tested only on
    generated databases. An image file is `image`. Anything else is `value`, as bytes, and a pickle is never loaded. The
    kind of value is told from about a hundred entries. Caffe's `convert_imageset` stores bgr, and its CIFAR converter
    rgb.

    >>> import lmdb
    >>> with lmdb.open("notes") as database, database.begin(write=True) as transaction:
    ...     _ = transaction.put(b"first", b"some bytes")
    >>> _ = sw.convert(sw.LMDB("notes", values="bytes"), "out")
    >>> sw.open("out")[0]["value"]
    b'some bytes'
    """

    kind = "lmdb"

    path: Parsed = positional("The database's folder or file, on a local or mounted disk.", "DIR")
    database: str | None = flag("Which one to read, in a file of named databases.", "NAME")

    def __post_init__(self) -> None:
        super().__post_init__()
        if storage.is_remote(self.path):
            raise UsageError("LMDB maps its file into memory, so it must be on a disk. Copy it there first.")
        if KEY in self.names:
            raise UsageError(f"The name {KEY!r} holds each entry's key. Choose another.")

    def survey(self, context: Context) -> Survey:
        self._require_one_file(context)
        database = Database.at(self.path, self.database)
        crash_guard.guard(self, [database.path], context)
        names = crash_guard.run_apart(partial(_inner_names, database), context)
        database = replace(database, name=self._choose_database(names, context))
        contents = crash_guard.run_apart(partial(self._read_contents, database), context)
        context.decisions.questions += contents.questions
        context.decisions.require_answers()
        reading = contents.reading

        def part(rows: Rows) -> LMDBPart:
            own = contents.anchors[rows.start // ANCHOR_STEP : (rows.stop - 1) // ANCHOR_STEP + 1]
            return LMDBPart(database, reading.layout, rows, tuple(own))

        options = ImageOptions.of(self)
        if not reading.images:
            options.require_unused()
        if reading.has_pixels and options.encoding is None:
            options = replace(options, encoding="raw")
        observed = scan(context, part, scan_spans(contents.count), images=reading.images)
        features, recipes = observed.infer(options, context)
        record, texts = f"an entry of {storage.shown(self.path)}", [KEY]
        if isinstance(reading.layout, PerNumber):
            patterns = [field.key(b"N").decode() for field in reading.layout.fields]
            record = f"the entries {listing(patterns)} of {storage.shown(self.path)}"
            texts = [name for name in features if name not in reading.images]
        for name in texts:
            if name not in observed.binary:
                features[name] = features[name].retyped(dtype="text")
        features[KEY] = replace(features.pop(KEY), provenance=True)
        return Survey(
            features,
            contents.count,
            sum(observed.sizes.values()),
            part,
            partial(file_stamps, [database.path]),
            notes=reading.notes,
            recipes=recipes,
            splits=contents.splits,
            record=record,
            left_out=[LeftOut(key.decode(), "the database's own bookkeeping") for key in reading.skipped],
        )

    def _read_contents(self, database: Database, context: Context) -> _Contents:
        context = replace(context, decisions=Decisions())
        with database.transaction() as transaction:
            database.require_sound(transaction)
            sampled = sample_keys(transaction)
            if not sampled:
                raise DataError(f"{storage.shown(database.path)} has no entries.")
            reading = choose_reading(transaction, sampled, ValueOptions.of(self), context)
            is_record = reading.layout.is_record
            anchors, count = anchors_of(filter(is_record, keys_of(transaction)))
            # Keys such as train/0001 and test_0001 tell the splits, or else a name such as val_lmdb does.
            some = [] if isinstance(reading.layout, PerNumber) else _texts(filter(is_record, sampled))
            named = None
            if some and find_splits(some, replace(context, decisions=Decisions())):
                named = find_splits(_texts(filter(is_record, keys_of(transaction))), context)
        named = named or find_splits([os.path.basename(self.path.removesuffix("/data.mdb"))], context)
        splits = assign_splits(named.splits, count // len(named.splits)) if named else None
        return _Contents(reading, anchors, count, splits, context.decisions.questions)

    def _require_one_file(self, context: Context) -> None:
        if not os.path.isdir(self.path) or os.path.isfile(os.path.join(self.path, "data.mdb")):
            return
        folders = [storage.join(self.path, name) for name in sorted(storage.names(self.path))]
        if inner := [storage.shown(own) for own in folders if os.path.isfile(os.path.join(own, "data.mdb"))]:
            raise context.decisions.stop(
                f"{storage.shown(self.path)} is no LMDB, but holds some. Convert each by itself.",
                *(Answer(f"{own} is meant", source=OtherSource(["lmdb", own], f"sw.LMDB({own!r})")) for own in inner),
            )

    def _choose_database(self, names: Sequence[str], context: Context) -> str | None:
        """The database to read, of a file's named ones; None for the main one."""
        if self.database is not None and self.database not in names:
            raise unknown("database", self.database, names)
        if self.database is not None or not names:
            return self.database
        if len(names) > 1:
            raise context.decisions.stop(
                f"{storage.shown(self.path)} keeps its entries in several databases.",
                *(Answer(f"{name} is meant", {"database": name}) for name in names),
            )
        context.decisions.take(f"Read {names[0]}, the file's only named database.", {"database": names[0]})
        return names[0]


def _inner_names(database: Database, context: Context) -> list[str]:
    return database.inner_names()


def _texts(keys: Iterable[bytes]) -> list[str]:
    return [key.decode(errors="replace") for key in keys]
