"""`shardwright.Preprocessing`: a Reader's transforms and their fits, apart from its dataset.

A raw record is encoded as a conversion would store it, and then read by the code of `numpy()`. So there is no second
way to a batch that could differ from the first.

The file is JSON with the Reader's arguments, the schema, the statistics that transforms are planned by, and the fits.
Users store it, so each of its `FORMAT_VERSIONS` always opens. It names built-in transforms, and holds no code.
"""

import functools
import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.blocks.columns import Block
from shardwright.blocks.conform import Rules
from shardwright.blocks.packing import Packer
from shardwright.blocks.stored_images import Recipe, from_pixels
from shardwright.blocks.values import to_array
from shardwright.codec.encoder import frame_block
from shardwright.codec.framing import Frames
from shardwright.errors import DataError, Error, UsageError, context, listing, unknown
from shardwright.format.schema import Schema
from shardwright.format.statistics import check_statistics
from shardwright.readers.batches.arrays import Arrays
from shardwright.readers.batches.batcher import Batcher
from shardwright.readers.batches.fetching import Fetched
from shardwright.readers.chain import check_early, plan_chain
from shardwright.readers.order.mix import TimeScales
from shardwright.readers.outputs import Elements, Outputs, Selection, companions, names_in
from shardwright.readers.preparation import Preparation
from shardwright.readers.transforms import BUILT_INS
from shardwright.readers.transforms.base import Transform
from shardwright.readers.transforms.fits import Fits
from shardwright.readers.transforms.id_tables import FIRST_ID, IdTable
from shardwright.readers.transforms.roles import Types
from shardwright.readers.values import BadValue
from shardwright.schema import dtypes
from shardwright.schema.feature import EXPECTATIONS, Feature, flatten, shape_text
from shardwright.storage.paths import Path

FORMAT = "shardwright preprocessing"
FORMAT_VERSIONS = (1,)
_VALUE_TYPES = {"string": pa.large_binary(), "int64": pa.int64(), "uint64": pa.uint64()}
_NO_EXPECTATIONS: dict[str, Any] = {each.name: each.default for each in fields(Feature) if each.name in EXPECTATIONS}
_MOST_VARIANTS = 64


class Preprocessing:
    """What a Reader does to a record, for inference. It is `reader.preprocessing`, or is loaded from a file.

    It needs neither the dataset nor TensorFlow. Threads may share one.

    >>> _ = sw.convert(sw.Records({"city": city} for city in ["Oslo", "Lima", "Oslo"]), "trips", quiet=True)
    >>> reader = sw.Reader("trips", batch_size=1, training=False, transforms=sw.transforms.Vocabulary("city"))
    >>> reader.preprocessing.save("prep.json")
    >>> sw.Preprocessing.load("prep.json")([{"city": "Lima"}, {"city": "Rome"}])
    {'city': array([3, 1])}
    """

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation
        self._fits = preparation.fits or Fits()
        self._variants: dict[tuple[frozenset[str], frozenset[str]], Batcher] = {}

    def __call__(self, raw: Mapping[str, Any] | Iterable[Mapping[str, Any]], *, targets: bool = False) -> Any:
        """The Reader's `inputs`, or a dict if it has none: a batch for a list of records, and one row for one record.

        Args:
            raw: A dict of values as `sw.open` gives them. An image may also be a file's bytes, a label its name, and
                a table's vector its columns. Targets may be left out.
            targets: Give (inputs, targets).
        """
        self._require_portable()
        is_one = isinstance(raw, Mapping)
        records = [self._flatten(record) for record in ([raw] if is_one else raw)]
        if not records:
            raise UsageError("A batch needs at least one record.")
        outputs = self._preparation.outputs
        if targets and outputs.targets is None:
            raise UsageError("targets=True needs a Reader with targets=.")
        batch = self._prepare(records, self._find_absent(records, with_targets=targets))
        arranged = _arrange(outputs, batch, len(records), with_targets=targets)
        return _first_row(arranged) if is_one else arranged

    def vocabulary_size(self, feature: str) -> int:
        """The number of a feature's ids, with those of gaps and of unknown values: an embedding's number of rows."""
        return len(self._table(feature))

    def vocabulary(self, feature: str) -> list[Any]:
        """The value of each of a feature's ids, to read a model's answers. The first two are None."""
        values = self._table(feature).values
        if self._preparation.schema[feature].dtype == "text":
            return [None] * FIRST_ID + [_as_text(value) for value in values.to_pylist()]
        return [None] * FIRST_ID + list(values.to_pylist())

    def save(self, path: Path) -> None:
        """Write a JSON file, whole or not at all."""
        self._require_portable()
        content = _describe(self._preparation, self._fits)
        document = {"format": FORMAT, "format_version": FORMAT_VERSIONS[-1], "sha256": _digest(content), **content}
        with storage.explain_errors():
            storage.write(storage.locate(path), json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Preprocessing":
        """Read what `save` wrote."""
        url = storage.locate(path)
        where = storage.shown(url)
        with storage.explain_errors():
            if not storage.is_file(url):
                raise UsageError(f"There is no file at {where}.")
            text = storage.read(url)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{where} is damaged, or is no JSON: {error}.") from None
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise DataError(f"{where} is no file that reader.preprocessing.save has written.")
        if (version := document.pop("format_version", None)) not in FORMAT_VERSIONS:
            raise DataError(
                f"{where} has the format version {version!r}, and this shardwright reads up to version "
                f"{FORMAT_VERSIONS[-1]}. Upgrade shardwright."
            )
        if document.pop("sha256", None) != _digest(document):
            raise DataError(f"{where} is damaged or was edited: it does not match its checksum. Save it again.")
        try:
            preprocessing = cls(_rebuild(document))
            preprocessing._require_portable()
        except (Error, LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise DataError(f"{where} cannot be used ({type(error).__name__}: {error})") from error
        return preprocessing

    def lend_fits(self, targets: Sequence[str]) -> Fits:
        """Its fits, for a Reader that was given this as `fitted`."""
        return replace(self._fits, is_borrowed=True, targets=[*self._fits.targets, *targets])

    def __repr__(self) -> str:
        return f"<shardwright.Preprocessing of {listing(self._asked)}: {list(self._preparation.transforms)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessing, (self._preparation,)

    @property
    def _asked(self) -> list[str]:
        return [name for name in self._preparation.features if name not in self._preparation.unasked]

    def _table(self, feature: str) -> IdTable:
        if feature not in self._fits.tables:
            raise unknown("feature with a Vocabulary", feature, self._fits.tables)
        return self._fits.tables[feature]

    def _require_portable(self) -> None:
        if self._variants:
            return
        for transform in self._preparation.transforms:
            if type(transform) not in BUILT_INS.values():
                raise UsageError(
                    f"{getattr(transform, '__name__', type(transform).__name__)} is code of your own, which cannot be "
                    "saved or run without the Reader. Use a Reader without it, and do its work in your server."
                )
            if isinstance(transform, Transform) and transform.is_random:
                raise UsageError(
                    f"{transform!r} is random, and inference is not. Use the preprocessing of the Reader of evaluation."
                )
        self._find_batcher(frozenset(), frozenset())

    # From raw records to a batch.

    @functools.cached_property
    def _raw_features(self) -> dict[str, Feature]:
        """What a raw value must be. What the dataset expects of its own values does not bind others."""
        features = {}
        for name, stored in self._preparation.features.items():
            feature = replace(stored.writable(), **_NO_EXPECTATIONS)
            features[name] = _of_any_size(feature) if feature.encoding == "image" else feature
        return features

    def _flatten(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, Mapping):
            raise UsageError(f"A record is a dict, and a batch is a list of them. This is a {type(record).__name__}.")
        schema = self._preparation.schema
        flat = flatten(record, whole=[name for name, feature in schema.items() if feature.traits.holds_json])
        for name, feature in self._raw_features.items():
            if name not in flat and feature.columns and flat.keys() >= set(feature.columns):
                flat[name] = [math.nan if flat[column] is None else flat[column] for column in feature.columns]
        if flat.keys() >= self._raw_features.keys() - set(self._fits.targets):
            return flat
        columns = {column for feature in schema.values() for column in feature.columns or ()}
        for name in flat.keys() - schema.keys() - columns:  # A misspelt name must not pass for a gap.
            raise unknown("feature", name, schema)
        return flat

    def _find_absent(self, records: Sequence[Mapping[str, Any]], *, with_targets: bool) -> frozenset[str]:
        """The features that no record has, and that the result can do without."""
        outputs, features = self._preparation.outputs, self._preparation.features
        if outputs.inputs is None:
            spare = {name for name in self._asked if not features[name].optional}
        else:
            needed = set(outputs.names if with_targets else names_in(outputs.inputs))
            spare = {name for name in self._asked if not needed & {name, *companions(name)}}
        return frozenset(name for name in spare if all(record.get(name) is None for record in records))

    def _prepare(self, records: Sequence[Mapping[str, Any]], absent: frozenset[str]) -> Arrays:
        features = {name: feature for name, feature in self._raw_features.items() if name not in absent}
        if not features:
            raise DataError(f"No record has any of the features {listing(self._asked)}.")
        block, frames = _encode(records, features)
        for name in filter(self._preparation.hides_gaps, names_in(self._preparation.outputs.inputs)):
            if (present := block.columns[name].present) is not None and not present.all():
                raise DataError(
                    f"Record {present.argmin()}: feature {name!r} is missing, and the model would take that for a "
                    "real zero. Give it, or give the Reader a pad_value for it."
                )
        resized = frozenset(
            name
            for name, column in block.columns.items()
            if column.encoded
            and any(
                size is not None and (column.shapes[:, axis] != size).any()
                for axis, size in enumerate(self._preparation.features[name].shape)
            )
        )
        batcher, rows = self._find_batcher(absent, resized), np.arange(len(frames))
        fetched = Fetched(rows, [frames.data], np.zeros_like(rows), frames.offsets[:-1], frames.offsets[1:])
        try:
            return batcher.take(batcher.prepare(fetched, rows, np.empty), slice(None))
        except BadValue as error:
            raise DataError(f"Record {error.row}: {error}.") from None

    def _find_batcher(self, absent: frozenset[str], resized: frozenset[str]) -> Batcher:
        """For records that lack some features, or whose images have other sizes than all of the dataset's have."""
        if batcher := self._variants.get((absent, resized)):
            return batcher
        whole = self._preparation
        features = {
            name: replace(feature, shape=feature.shape if name in resized else whole.features[name].shape)
            for name, feature in self._raw_features.items()
        }
        variant = replace(whole, features=features, time_scales=TimeScales(), is_raw=True)
        if absent or resized:
            variant = _leave_out(variant, absent, whole)
            _require_same_result(variant, whole, absent, resized)
        batcher = Batcher(variant, None)
        if len(self._variants) < _MOST_VARIANTS:
            self._variants[absent, resized] = batcher
        return batcher


def _of_any_size(feature: Feature) -> Feature:
    return replace(feature, shape=(None, None, feature.shape[-1]))


def _encode(records: Sequence[Mapping[str, Any]], features: Mapping[str, Feature]) -> tuple[Block, Frames]:
    """The records as a shard would hold them. A float may be rounded to its feature's dtype."""
    given = [{name: record.get(name) for name in features} for record in records]
    for name, feature in features.items():
        if feature.traits.is_picture and any(isinstance(record[name], bytes) for record in given):
            _replace_pixels_by_files(given, name, feature)
    block = Packer(features).pack(given, 0)
    floats = frozenset(name for name, feature in features.items() if feature.dtype in dtypes.FLOATS)
    block, frames = frame_block(block, Rules(features, rounded=floats))
    if block.rejects:
        raise DataError(f"Record {block.rejects[0].position}: {block.rejects[0].reason}.")
    return block, frames


def _replace_pixels_by_files(records: Sequence[dict[str, Any]], name: str, feature: Feature) -> None:
    """Files and pixels cannot share a column."""
    for number, record in enumerate(records):
        if not isinstance(record[name], bytes | None):
            with context(f"Record {number}: feature {name!r}"):
                pixels = np.atleast_3d(to_array(record[name]).array)
                record[name] = from_pixels(pixels, replace(_of_any_size(feature), encoding="image"), Recipe(), [])[0]


def _leave_out(preparation: Preparation, absent: frozenset[str], whole: Preparation) -> Preparation:
    """A preparation without some of its features, and without the transforms that, in `whole`, change only those."""
    gone = {name for feature in absent for name in (feature, *companions(feature))}
    transforms = []
    for transform, step in zip(whole.transforms, plan_chain(whole).steps, strict=True):
        assert isinstance(transform, Transform)
        if step.types.keys() - gone:
            named = transform.features and [name for name in transform.features if name not in gone]
            transforms.append(type(transform)(**transform.settings() | {"features": named}))

    def kept(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name not in gone}

    outputs = preparation.outputs
    return replace(
        preparation,
        features=kept(preparation.features),
        padded_shapes=kept(preparation.padded_shapes),
        pad_values=kept(preparation.pad_values),
        transforms=transforms,
        outputs=Outputs(outputs.inputs, None) if gone & set(outputs.names) else outputs,
    )


def _require_same_result(
    variant: Preparation, whole: Preparation, absent: frozenset[str], resized: frozenset[str]
) -> None:
    """Transforms choose features and sizes by all that a record holds, so what is left may come out otherwise."""

    def result(preparation: Preparation) -> Types:
        return preparation.outputs.used(plan_chain(preparation).padded_types())

    try:
        if result(variant).items() <= result(whole).items():
            return
    except UsageError:
        pass
    needs = [f"{name!r} in the shape {shape_text(whole.features[name].shape)}" for name in sorted(resized)]
    raise DataError(f"To give what the Reader gave, the transforms need {listing(needs or sorted(map(repr, absent)))}.")


def _arrange(outputs: Outputs, batch: Arrays, count: int, *, with_targets: bool) -> Any:
    is_real = np.ones(count, bool)
    if with_targets:
        return outputs.for_evaluation(batch, is_real, 1.0)[:2]
    if outputs.inputs is None:
        return batch
    inputs = Outputs(outputs.inputs, None).for_evaluation(batch, is_real, 1.0)
    return inputs[0] if isinstance(outputs.inputs, tuple) else inputs


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _first_row(value) for name, value in batch.items()}
    return tuple(map(_first_row, batch)) if isinstance(batch, tuple) else batch[0]


# The file. Bytes are stored as text, in which Python's lone surrogates stand for those that are no UTF-8.


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _digest(content: Mapping[str, Any]) -> str:
    """It does not depend on how the JSON is laid out."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _describe(preparation: Preparation, fits: Fits) -> dict[str, Any]:
    outputs, sharing = preparation.outputs, dict[IdTable, list[str]]()
    for name in filter(preparation.features.__contains__, fits.tables):
        sharing.setdefault(fits.tables[name], []).append(name)
    content = {
        "schema": Schema(preparation.schema).to_json(),
        "features": [name for name in preparation.features if name not in preparation.unasked],
        "inputs": _describe_selection(outputs.inputs),
        "targets": _describe_selection(outputs.targets),
        "weighed_axes": {name: elements.variable_axes for name, elements in outputs.elements.items()},
        "transforms": [
            {"name": type(transform).__name__, "settings": transform.settings()}
            for transform in preparation.transforms
            if isinstance(transform, Transform)
        ],
        "pad_to": dict(preparation.pad_to),
        "pad_values": {name: _describe_scalar(value) for name, value in preparation.pad_values.items()},
        "masks": list(preparation.masks),
        "kinds": dict(preparation.kinds),
        "for_tpu": preparation.for_tpu,
        "statistics": preparation.statistics,
        "not_standardized": list(fits.targets),
        "moments": {name: {"mean": mean, "std": std} for name, (mean, std) in fits.moments.items()},
    }
    plain: dict[str, Any] = json.loads(json.dumps(content, default=lambda numbers: numbers.tolist()))
    return plain | {"vocabularies": [_describe_table(table, names) for table, names in sharing.items()]}


def _rebuild(content: Mapping[str, Any]) -> Preparation:
    schema = Schema.from_json(content["schema"])
    check_statistics({"": content["statistics"]}, schema)
    fits = Fits(
        targets=content["not_standardized"],
        is_borrowed=True,
        moments={name: (entry["mean"], entry["std"]) for name, entry in content["moments"].items()},
    )
    for entry in content["vocabularies"]:
        values = list(map(_as_bytes, entry["values"])) if entry["type"] == "string" else entry["values"]
        fits.tables.update(dict.fromkeys(entry["features"], IdTable(pa.array(values, _VALUE_TYPES[entry["type"]]))))
    transforms = []
    for entry in content["transforms"]:
        if entry["name"] not in BUILT_INS:
            raise unknown("transform", entry["name"], BUILT_INS)
        transforms.append(BUILT_INS[entry["name"]](**entry["settings"]))
    preparation = Preparation.of(
        schema,
        features=content["features"],
        outputs=Outputs(
            _rebuild_selection(content["inputs"]),
            _rebuild_selection(content["targets"]),
            {name: Elements(tuple(axes)) for name, axes in content["weighed_axes"].items()},
        ),
        transforms=transforms,
        pad_to=content["pad_to"],
        pad_values={name: _rebuild_scalar(value) for name, value in content["pad_values"].items()},
        masks=content["masks"],
        kinds=content["kinds"],
        statistics=content["statistics"],
        fits=fits,
        seed=0,
        for_tpu=content["for_tpu"],
    )
    check_early(preparation)
    return preparation


def _describe_table(table: IdTable, names: Sequence[str]) -> dict[str, Any]:
    values = table.values.to_pylist()
    return {
        "features": names,
        "type": next(name for name, value_type in _VALUE_TYPES.items() if value_type == table.values.type),
        "values": list(map(_as_text, values)) if table.holds_strings else values,
    }


def _describe_selection(selection: Selection) -> Any:
    return {"tuple": selection} if isinstance(selection, tuple) else selection


def _rebuild_selection(entry: Any) -> Selection:
    selection: Selection = tuple(entry["tuple"]) if isinstance(entry, dict) else entry
    return selection


def _describe_scalar(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return _as_text(value) if isinstance(value, bytes) else value


def _rebuild_scalar(entry: Any) -> Any:
    if isinstance(entry, dict):
        return float(entry["float"])
    return _as_bytes(entry) if isinstance(entry, str) else entry
