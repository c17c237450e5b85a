"""What the user asks of a source of arrays, by its options or by a schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    Places,
    SourceOptions,
    flag,
    switch,
)
from shardwright.converters.source import Context, parse_choices
from shardwright.questions import Answer, OtherSource

FOLDER = "folder"  # The label that the name of a file's folder gives, on request.


@dataclass(kw_only=True, eq=False, repr=False)
class ArrayOptions(SourceOptions):
    """Which arrays to take, and what a record is."""

    features: Parsed = flag(
        "A dataset to take; by default all that share the sample axis.",
        "[NAME=]PATH",
        many=True,
        name="feature",
        parse=parse_choices,
    )
    axis: int | None = flag("The sample axis (0; for MATLAB, its last).", "N", number=True)
    per_group: str | None = flag("Each group that matches is one record; with an axis, its rows are.", "GLOB")
    per_file: bool | None = switch("Whether each file is one record, with its name as `key`.", either=True)
    label: Sequence[str] = flag("A dataset or attribute of class names or numbers.", "NAME", many=True)
    unwritten: str | None = flag("What to do with records that were never written.", choices=("keep", "skip"))
    raw: bool = switch("Keep stored values: no unpacking, no image detection, sparse rows.")


@dataclass(kw_only=True, eq=False, repr=False)
class ArrayRequest(ArrayOptions):
    """All that the user asks of `HDF5`, or of a `Table` of NumPy files.

    Attributes:
        pictures: The features that the user calls images.
        constants: Further features of each file, by its URL.
        is_table: Whether the user called `Table`, which lacks some of these keywords.
    """

    places: Places
    images: ImageOptions
    pictures: Sequence[str] = ()
    constants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    is_table: bool = False

    def answer(self, meaning: str, **options: Any) -> Answer:
        """An answer that the user's source takes, or else one that leads to `HDF5`."""
        if self.is_table and options.get("axis") == 0 and "per_group" not in options:
            del options["axis"]
            options["per_file"] = False
        if self.is_table and options.keys() & {"axis", "per_group"}:
            return Answer(meaning, options, source=replace(self, is_table=False).source_of(self.places))
        return Answer(meaning, options)

    def source_of(self, places: Places) -> OtherSource:
        """The user's kind of source, for other files."""
        shown: Any
        if isinstance(places, Mapping):
            shown = {name: list(map(storage.shown, urls)) for name, urls in places.items()}
            arguments = [f"{name}={path}" for name, paths in shown.items() for path in paths]
        else:
            shown = arguments = list(map(storage.shown, places))
        kind, call = ("table", "Table") if self.is_table else ("hdf5", "HDF5")
        return OtherSource((kind, *arguments), f"sw.{call}({shown!r})")


def wanted_dtypes(context: Context) -> dict[str, str]:
    return {**{name: feature.dtype for name, feature in context.declared.items()}, **context.casts}


def closed_names(context: Context) -> frozenset[str] | None:
    """The only features that the records may have, if a schema or the dataset that is added to lists them all."""
    return frozenset(context.declared) if context.declared and not context.is_partial else None


def is_among(name: str, features: Any) -> bool:
    """Whether a variable gives one of some features, as `table` gives `table/x`."""
    return any(not name or f"{feature}/".startswith(f"{name}/") for feature in features)
