"""LMDB databases of Caffe Datums, Caffe2 TensorProtos, image files with or without labels, or plain bytes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import guarding, path_splits
from shardwright.converters.images.records import KEY
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.lmdb import caffe, keys
from shardwright.converters.lmdb.database import Database
from shardwright.converters.lmdb.keys import ANCHOR_STEP, Anchors
from shardwright.converters.lmdb.part import LMDBPart, PerNumber
from shardwright.converters.lmdb.reading import Reading, ValueOptions, decide
from shardwright.converters.own_splits import pooled_warning
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Rows, Source, Survey, file_stamps, scan_spans
from shardwright.errors import DataError, UsageError, listing, option, unknown
from shardwright.format.dtypes import Array
from shardwright.storage.paths import Path

_CHANNEL_ORDERS = ("bgr", "rgb")


class LMDB(Source):
    """The entries of a database in key order, each with its `key`. Needs the `lmdb` extra.

    Entries with keys such as image-000000001 and label-000000001 make one record, with a feature for each name.

    Args:
        path: The database's folder or file, on a local or mounted disk.
        channel_order: How bare colour pixels are stored: "bgr", as Caffe's tools write them, or "rgb".
            They are always read back as RGB.
        names: A feature name for each tensor of a Caffe2 record.
        values: Take each entry for a record, and its value for a "datum", "tensors", an "image" or "bytes".
        database: Which database to read, in a file that has named ones.
        channels, resize, encoding: How images are stored. Bare pixels stay raw unless `encoding` is given.
    """

    kind = "lmdb"

    def __init__(
        self,
        path: Path,
        *,
        channel_order: str = "bgr",
        names: Sequence[str] | None = None,
        values: str | None = None,
        database: str | None = None,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        self._url = storage.locate(path)
        self._name = database
        self._values = ValueOptions(values, channel_order.lower(), tuple(names or ()))
        self._options = ImageOptions.parse(channels, resize, encoding)
        if self._values.channel_order not in _CHANNEL_ORDERS:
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
        database = Database.at(self._url, self._name)
        guarding.guard(self, [database.path], context)
        reading, splits = guarding.apart(partial(self._decide, database), context)

        def part(rows: Rows) -> LMDBPart:
            own = reading.anchors.keys[rows.start // ANCHOR_STEP : (rows.stop - 1) // ANCHOR_STEP + 1]
            return LMDBPart(database, reading.layout, rows, tuple(own))

        options = self._options
        if not reading.images:
            options.require_unused()
        if reading.has_pixels and options.encoding is None:
            options = replace(options, encoding="raw")
        observed = scan(context, part, scan_spans(reading.anchors.count), images=reading.images)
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
            reading.anchors.count,
            sum(observed.sizes.values()),
            part,
            partial(file_stamps, [database.path]),
            reading.notes,
            recipes,
            splits,
            record=record,
            warnings=reading.warnings,
            left_out=reading.left_out,
        )

    def _decide(self, database: Database, context: Context) -> tuple[Reading, tuple[list[str], Array] | None]:
        self._check_name(database.inner_names())
        with database.transaction() as transaction:
            database.require_sound(transaction)
            anchors = Anchors.of(transaction)
            if not anchors.count:
                raise DataError(f"{storage.shown(database.path)} has no entries.")
            reading = decide(transaction, anchors, self._values, context)
            return reading, _own_splits(transaction, reading, context)

    def _check_name(self, names: Sequence[str]) -> None:
        if self._name is not None and self._name not in names:
            raise unknown("database", self._name, names)
        if self._name is None and names and self._values.form is None:
            raise DataError(
                f"{storage.shown(self._url)} keeps its entries in named databases: {listing(names)}. Choose one, as "
                f"in {option('database', names[0])}."
            )


def _own_splits(transaction: Any, reading: Reading, context: Context) -> tuple[list[str], Array] | None:
    """From keys such as train/0001 and test_0001."""
    if context.own_splits is None and reading.sampled:
        sampled = _splits_of(reading.sampled)
        if path_splits.are_several(sampled) and all(sampled):
            reading.warnings.append(pooled_warning("keys", filter(None, sampled)))
    if not context.own_splits:
        return None
    splits = _splits_of(list(keys.record_keys(transaction, reading.layout.is_record)))
    if not all(splits):
        raise DataError(
            f"{option('own_splits', True)} needs train, val or test in every key. Name the database's split with "
            f"{option('split')}, or make some with {option('splits')}."
        )
    return path_splits.for_survey(splits)


def _splits_of(record_keys: Sequence[bytes]) -> path_splits.Splits:
    return path_splits.named_by([key.decode(errors="replace") for key in record_keys])
