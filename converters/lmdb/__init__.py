"""LMDB databases of Caffe Datums, Caffe2 TensorProtos, image files with or without labels, or plain bytes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import guarding
from shardwright.converters.decisions import Decisions
from shardwright.converters.images.features import ImageOptions
from shardwright.converters.images.records import KEY
from shardwright.converters.lmdb import caffe
from shardwright.converters.lmdb.database import Database
from shardwright.converters.lmdb.entries import ANCHOR_STEP, LMDBPart, PerNumber, anchors_of, keys_of, sample
from shardwright.converters.lmdb.layout import Reading, ValueOptions, decide
from shardwright.converters.source import Context, LeftOut, Rows, Source, Survey, file_stamps, scan_spans
from shardwright.converters.splits import assignment, find_splits
from shardwright.converters.surveys import scan
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.questions import Answer, OtherSource, Question
from shardwright.schema.dtypes import Array
from shardwright.storage.paths import Path

_CHANNEL_ORDERS = ("bgr", "rgb")


@dataclass(frozen=True)
class _Contents:
    """What a task finds in a database, with the `questions` that the driver is to ask."""

    reading: Reading
    anchors: Sequence[bytes]
    count: int
    splits: tuple[list[str], Array] | None
    questions: list[Question]


class LMDB(Source):
    """The entries of a database in key order, each with its `key`. Needs the `lmdb` extra.

    Entries with keys such as image-000000001 and label-000000001 make one record, with a feature for each name.

    Args:
        path: The database's folder or file, on a local or mounted disk.
        channel_order: How bare colour pixels are stored: "bgr", as Caffe's tools write them, or "rgb".
            No record tells, so it is asked. They are always read back as RGB.
        names: A feature name for each tensor of a Caffe2 record.
        values: Take each entry for a record, and its value for a "datum", "tensors", an "image" or "bytes".
        database: Which database to read, in a file that has named ones.
        storing: `channels`, `resize`, `shorter_side`, `encoding` and `pages` say how images are stored. Bare
            pixels stay raw unless `encoding` is given.
    """

    kind = "lmdb"

    def __init__(
        self,
        path: Path,
        *,
        channel_order: str | None = None,
        names: Sequence[str] | None = None,
        values: str | None = None,
        database: str | None = None,
        **storing: Any,
    ) -> None:
        self._url = storage.locate(path)
        self._name = database
        self._values = ValueOptions(values, channel_order and channel_order.lower(), tuple(names or ()))
        self._options = ImageOptions.parse(**storing)
        if self._values.channel_order not in (None, *_CHANNEL_ORDERS):
            raise unknown("channel order", channel_order, _CHANNEL_ORDERS)
        if values is not None and values not in caffe.FORMS:
            raise unknown("kind of value", values, caffe.FORMS)
        if storage.is_remote(self._url):
            raise UsageError("LMDB maps its file into memory, so it must be on a disk. Copy it there first.")
        if KEY in self._values.names:
            raise UsageError(f"The name {KEY!r} holds each entry's key. Choose another.")

    def arguments(self) -> dict[str, Any]:
        return {
            "path": self._url,
            "channel_order": self._values.channel_order,
            "names": list(self._values.names) or None,
            "values": self._values.form,
            "database": self._name,
            **self._options.arguments(),
        }

    def survey(self, context: Context) -> Survey:
        self._require_one_file(context)
        database = Database.at(self._url, self._name)
        guarding.guard(self, [database.path], context)
        names = guarding.apart(partial(_inner_names, database), context)
        database = replace(database, name=self._chosen(names, context))
        contents = guarding.apart(partial(self._contents, database), context)
        context.decisions.questions += contents.questions
        context.decisions.require_answers()
        reading = contents.reading

        def part(rows: Rows) -> LMDBPart:
            own = contents.anchors[rows.start // ANCHOR_STEP : (rows.stop - 1) // ANCHOR_STEP + 1]
            return LMDBPart(database, reading.layout, rows, tuple(own))

        options = self._options
        if not reading.images:
            options.require_unused()
        if reading.has_pixels and options.encoding is None:
            options = replace(options, encoding="raw")
        observed = scan(context, part, scan_spans(contents.count), images=reading.images)
        features, recipes = observed.infer(options, context)
        record, texts = f"an entry of {storage.shown(self._url)}", [KEY]
        if isinstance(reading.layout, PerNumber):
            patterns = [field.key(b"N").decode() for field in reading.layout.fields]
            record = f"the entries {listing(patterns)} of {storage.shown(self._url)}"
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

    def _contents(self, database: Database, context: Context) -> _Contents:
        context = replace(context, decisions=Decisions())
        with database.transaction() as transaction:
            database.require_sound(transaction)
            sampled = sample(transaction)
            if not sampled:
                raise DataError(f"{storage.shown(database.path)} has no entries.")
            reading = decide(transaction, sampled, self._values, context)
            is_record = reading.layout.is_record
            anchors, count = anchors_of(filter(is_record, keys_of(transaction)))
            # Keys such as train/0001 and test_0001 tell the splits, or else a name such as val_lmdb does.
            some = [] if isinstance(reading.layout, PerNumber) else _texts(filter(is_record, sampled))
            named = None
            if some and find_splits(some, replace(context, decisions=Decisions())):
                named = find_splits(_texts(filter(is_record, keys_of(transaction))), context)
        named = named or find_splits([os.path.basename(self._url.removesuffix("/data.mdb"))], context)
        splits = assignment(named.splits, count // len(named.splits)) if named else None
        return _Contents(reading, anchors, count, splits, context.decisions.questions)

    def _require_one_file(self, context: Context) -> None:
        if not os.path.isdir(self._url) or os.path.isfile(os.path.join(self._url, "data.mdb")):
            return
        folders = [storage.join(self._url, name) for name in sorted(storage.names(self._url))]
        if inner := [storage.shown(own) for own in folders if os.path.isfile(os.path.join(own, "data.mdb"))]:
            raise context.decisions.stop(
                f"{storage.shown(self._url)} is no LMDB, but holds some. Convert each by itself.",
                *(Answer(f"{own} is meant", source=OtherSource(["lmdb", own], f"sw.LMDB({own!r})")) for own in inner),
            )

    def _chosen(self, names: Sequence[str], context: Context) -> str | None:
        """The database to read, of a file's named ones; None for the main one."""
        if self._name is not None and self._name not in names:
            raise unknown("database", self._name, names)
        if self._name is not None or not names:
            return self._name
        if len(names) > 1:
            raise context.decisions.stop(
                f"{storage.shown(self._url)} keeps its entries in several databases.",
                *(Answer(f"{name} is meant", {"database": name}) for name in names),
            )
        context.decisions.take(f"Read {names[0]}, the file's only named database.", {"database": names[0]})
        return names[0]


def _inner_names(database: Database, context: Context) -> list[str]:
    return database.inner_names()


def _texts(keys: Iterable[bytes]) -> list[str]:
    return [key.decode(errors="replace") for key in keys]
