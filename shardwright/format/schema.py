"""A schema: the features of a dataset by name, and their JSON form."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from shardwright import limits, storage
from shardwright.errors import DataError, StorageError, UsageError, context, tell, unknown
from shardwright.schema import pbtxt
from shardwright.schema.feature import Feature, check_name, flatten
from shardwright.storage.text import read_text

_KEYS = tuple(field.name for field in fields(Feature))


class Schema(Mapping[str, Feature]):
    """The features of a dataset, as a read-only dict. Nested dicts are flattened with "/".

    A `partial` schema names only some features. A conversion finds the others itself, and `validate` lets them be.

    >>> sw.Schema({"pet": {"age": sw.Feature("int8")}})
    Schema({'pet/age': <Feature int8>})
    >>> sw.Schema.infer([{"clicks": [4, 8]}, {"clicks": [15], "city": "Oslo"}])
    Schema({'clicks': <Feature int64[?]>, 'city': <Feature text, optional>})

    Args:
        features: A `Feature` for each name.
    """

    # These two are set for a schema.pbtxt, which says only roughly what a feature is (see `pbtxt`).
    _is_loose = False
    _unchecked: tuple[str, ...] = ()

    def __init__(self, features: Mapping[str, Any], *, partial: bool = False) -> None:
        if not isinstance(partial, bool):
            raise UsageError(f"'partial' must be true or false, not {partial!r}.")
        self.partial = partial
        self._features: dict[str, Feature] = flatten(features)
        if not 0 < len(self._features) <= limits.FEATURES:
            raise UsageError(f"A schema needs 1 to {limits.FEATURES:,} features, not {len(self._features):,}.")
        for name, feature in self._features.items():
            check_name(name)
            if not isinstance(feature, Feature):
                raise UsageError(f"Feature {name!r}: expected a shardwright.Feature, found {feature!r}.")

    def __getitem__(self, name: str) -> Feature:
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return f"Schema({self._features!r}, partial=True)" if self.partial else f"Schema({self._features!r})"

    def require(self, name: str) -> Feature:
        """The feature that a user named, or an error that suggests the nearest."""
        if name not in self._features:
            raise unknown("feature", name, self)
        return self._features[name]

    @classmethod
    def infer(cls, records: Iterable[Mapping[str, Any]]) -> "Schema":
        """The narrowest schema that holds every one of `records` exactly."""
        from shardwright.blocks.packing import infer_features  # It loads Arrow, which most uses of a schema spare.

        return cls(infer_features(records))

    def to_json(self) -> dict[str, Any]:
        features = {name: _feature_json(feature) for name, feature in self.items()}
        return {"partial": True, "features": features} if self.partial else {"features": features}

    def dumps(self) -> str:
        """JSON with a line for each feature, to read and to edit."""
        lines = [
            f"    {json.dumps(name, ensure_ascii=False)}: {json.dumps(entry, ensure_ascii=False)}"
            for name, entry in self.to_json()["features"].items()
        ]
        start = '{\n  "partial": true,\n' if self.partial else "{\n"
        return start + '  "features": {\n' + ",\n".join(lines) + "\n  }\n}\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON of `dumps` to a file, for `load` or for a conversion's `schema`."""
        storage.write(storage.locate(path), self.dumps().encode())

    @classmethod
    def from_json(cls, document: Any, *, strict: bool = True) -> "Schema":
        """From parsed JSON. With `strict`, as for a file that a person typed, an unknown key is an error."""
        document = _known_entries(document, ("features", "partial"), "features", strict)
        if "features" not in document:
            raise UsageError("the key 'features' is missing.")
        entries = document["features"]
        if not isinstance(entries, dict):
            raise UsageError("'features' must be an object with an entry for each feature.")
        features = {}
        for name, entry in entries.items():
            with context(f"feature {name!r}"):
                features[name] = Feature(**_known_entries(entry, _KEYS, "dtype", strict))
        return cls(features, partial=document.get("partial", False))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, quiet: bool = False) -> "Schema":
        """Read the JSON that `shardwright inspect --print-schema` prints, or a schema.pbtxt.

        The constraints of a schema.pbtxt that do not carry over are listed on stderr, unless `quiet`.
        """
        url = storage.locate(path)
        if not storage.is_file(url):
            raise UsageError(f"There is no schema file at {os.fspath(path)}.")
        try:
            text = read_text(url)
        except StorageError:
            raise
        except DataError as error:
            raise UsageError(str(error)) from error
        with context(os.fspath(path)):
            try:
                if not pbtxt.is_pbtxt(text):
                    return cls.from_json(json.loads(text, object_pairs_hook=_refuse_repeated_keys))
                schema = loose_schema(*pbtxt.loads(text))
            except json.JSONDecodeError as error:
                raise UsageError(
                    f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg})."
                ) from error
            except RecursionError as error:
                raise UsageError("it nests too deep to be a schema.") from error
        tell(
            (f"Of {os.fspath(path)}, this does not carry over: {line}." for line in unchecked_constraints(schema)),
            quiet,
        )
        return schema


def loose_schema(features: Mapping[str, Feature], unchecked: tuple[str, ...] = ()) -> Schema:
    """A schema of what a schema.pbtxt says, which lacks its `unchecked_constraints`."""
    schema = Schema(features)
    schema._is_loose, schema._unchecked = True, unchecked
    return schema


def is_loose(schema: Schema) -> bool:
    return schema._is_loose


def unchecked_constraints(schema: Schema) -> tuple[str, ...]:
    return schema._unchecked


def rounded_features(schema: Schema | None) -> list[str]:
    """The features that a schema.pbtxt declares as FLOAT. That is float32, to which TFX rounds any number."""
    if schema is None or not is_loose(schema):
        return []
    return [name for name, feature in schema.items() if feature.dtype == "float32"]


def fit_schema(schema: Schema, found: Mapping[str, Feature]) -> Schema:
    """A loose schema with the types of the features that it meets. Any other is exact already."""
    if not is_loose(schema):
        return schema
    return Schema(pbtxt.fit_features(schema, found) or schema)


def writable_schema(schema: Schema) -> Schema:
    """The same features as shardwright would store them."""
    if all(feature.is_writable for feature in schema.values()):
        return schema
    return Schema({name: feature.writable() for name, feature in schema.items()}, partial=schema.partial)


def as_schema(schema: "Schema | Mapping[str, Any] | str | os.PathLike[str]", quiet: bool = False) -> Schema:
    if isinstance(schema, Schema):
        return schema
    return Schema(schema) if isinstance(schema, Mapping) else Schema.load(schema, quiet=quiet)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"the key {key!r} stands twice in one object.")
        found[key] = value
    return found


def _known_entries(entry: Any, keys: tuple[str, ...], typical: str, strict: bool) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise UsageError(f"expected an object with the key {typical!r}, found {json.dumps(entry)[:40]}.")
    for key in entry:
        if strict and key not in keys:
            raise unknown("key", key, keys)
    return {key: value for key, value in entry.items() if key in keys}


def _feature_json(feature: Feature) -> dict[str, Any]:
    entry = {}
    for key in _KEYS:
        value = getattr(feature, key)
        if key == "stored_shape":
            wanted = value or feature.needs_stored_shape
        elif key == "max_shape":
            wanted = value is not None and feature.variable_axes > 0
        else:
            wanted = value is not None and value is not False
        if wanted:
            entry[key] = list(value) if isinstance(value, tuple) else value
    return entry
