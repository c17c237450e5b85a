"""From spooled rows to features: a pass that profiles each piece, and the decisions that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.scanning import Observations, scan
from shardwright.converters.source import Context, Rows, scan_spans
from shardwright.converters.spool import Spool
from shardwright.converters.tables import profiles
from shardwright.converters.tables.cells import ISO, Reading
from shardwright.converters.tables.part import TablePart, Treatment, is_cells
from shardwright.converters.tables.units import CSV, JSONL
from shardwright.errors import DataError, UsageError
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.images.prepare import Recipe
from shardwright.storage.paths import sorted_classes


@dataclass(frozen=True)
class Hints:
    """What is known of the text before its cells are read."""

    format: str
    delimiter: str
    decimal: str | None
    date_format: str | None


def _profile_part(part: TablePart, hints: Hints, skipped: frozenset[str]) -> list[dict[str, Any]]:
    results = []
    for block in part.blocks():
        found: dict[str, Any] = {"observed": Observations.of(block), "cells": {}, "wide": [], "classes": {}}
        for name, column in block.columns.items():
            if name in part.treatment.labels:
                found["classes"][name] = column.values.unique().to_pylist()[: limits.CLASSES + 1]
            elif name in skipped or hints.format not in (CSV, JSONL):
                continue
            elif is_cells(column):
                found["cells"][name] = profiles.profile(column.values, hints.date_format, numbers=hints.format == CSV)
            elif column.dtype in ("float64", "int64") and not profiles.fits_float32(column.values.astype(np.float64)):
                found["wide"].append(name)
        results.append(found)
    return results


def _are_ids(labels: set[str], classes: Sequence[str]) -> bool:
    """Whether a column holds ids into declared classes, where it could not hold their names."""
    return all(map(str.isdigit, labels)) and not any(map(str.isdigit, classes))


class TableSurvey:
    """Works out `features`, and the `treatment` that gives them."""

    def __init__(
        self, spooled: Spool, treatment: Treatment, hints: Hints, images: Sequence[str], context: Context
    ) -> None:
        self._spooled, self._hints, self._context = spooled, hints, context
        self.treatment = treatment
        self.notes: list[str] = []
        self.image_stamp = 0
        self._id_columns: dict[str, Reading] = {}
        self.recipes: dict[str, Recipe] = {}
        as_text = frozenset(name for name in treatment.sources if context.wanted_dtype(name) in dtypes.STRINGS)
        results: list[dict[str, Any]] = []
        if hints.format in (CSV, JSONL) or treatment.labels or treatment.gaps:
            function = partial(_profile_part, hints=hints, skipped=as_text | frozenset(images))
            results = [
                found
                for part in context.map("Finding types", function, list(map(self.part, spooled.spans())))
                for found in part
            ]
            seen = Observations.merged(found["observed"] for found in results).features
        else:
            seen = {name: spooled.observed.features[source] for name, source in treatment.sources.items()}
        records = spooled.observed.records
        self.features = {name: seen[name].feature(records) for name in treatment.sources}
        self.sizes = {name: spooled.observed.sizes[source] for name, source in treatment.sources.items()}
        for name in treatment.labels:
            self._settle_label(name, {label for found in results for label in found["classes"].get(name, ())})
        self._settle_cells(results, [name for name in self.features if name not in as_text and name not in images])
        for name in self.features:
            if not seen[name].present and context.wanted_dtype(name) and name not in images:
                self.features[name] = context.declared.get(name, Feature(context.wanted_dtype(name) or "")).retyped(
                    optional=True
                )

    def part(self, rows: Rows) -> TablePart:
        return TablePart(self._spooled.part(rows), self.treatment)

    def _settle_label(self, name: str, labels: set[str]) -> None:
        if not 0 < len(labels) <= limits.CLASSES:
            raise DataError(f"Column {name!r} must have 1 to {limits.CLASSES:,} distinct values to be a label.")
        classes = sorted_classes(labels)
        declared = self._context.declared.get(name)
        if declared and declared.classes and _are_ids(labels, declared.classes):
            self._id_columns[name] = Reading("int64", ".")
        # The blocks hold the classes' text, so stored ids need no mapping.
        self.features[name] = self.features[name].retyped(
            dtype="int64", classes=declared.classes if declared and declared.classes else classes
        )
        self.sizes[name] = self._spooled.count

    def _settle_cells(self, results: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
        columns = {
            name: profiles.Options.of([found["cells"][name] for found in results if name in found["cells"]])
            for name in names
            if self.features[name].dtype == "text" and not self.features[name].shape
        }
        mark = self._hints.decimal or profiles.decimal_mark(columns, self._hints.delimiter)
        readings, narrowed = {}, {}
        for name, options in columns.items():
            reading = self._reading(name, options, mark)
            if reading is None:
                if options.remark:
                    self.notes.append(
                        f"Column {name} is text, because {options.remark} are not numbers. "
                        f"Pass --na TEXT if that means a gap, or --cast {name}=float64 to treat such rows as bad."
                    )
                continue
            readings[name] = reading
            gaps = options.gaps + (0 if reading.dtype in dtypes.FLOATS else options.nans)
            self.features[name] = self.features[name].retyped(
                dtype=reading.dtype, optional=self.features[name].optional or gaps > 0
            )
            self.sizes[name] = 4 * self._spooled.count
        wide = {name for found in results for name in found["wide"]}
        for name in names if self._hints.format in (CSV, JSONL) else ():
            fits = (
                (columns[name].fits or {}).get(readings[name].style) == "float32"
                if name in readings
                else name not in wide
            )
            is_decimal = name not in self._context.casts and self.features[name].dtype in ("float32", "float64")
            if is_decimal and (self._context.wanted_dtype(name) or ("float32" if fits else "")) == "float32":
                narrowed[name] = fits
                self.features[name] = self.features[name].retyped(dtype="float32")
        labels = self.treatment.labels.difference(self._id_columns)
        self.treatment = replace(self.treatment, readings=readings | self._id_columns, narrowed=narrowed, labels=labels)

    def _reading(self, name: str, options: profiles.Options, mark: str | None) -> Reading | None:
        wanted = self._context.wanted_dtype(name)
        found = profiles.choose(name, options, mark, self._hints.delimiter)
        if wanted is None:
            return found if options.fits is not None or not options.nans else Reading("float32", ".")
        if wanted.startswith("datetime"):
            is_time = found is not None and dtypes.is_time(found.dtype)
            return Reading(wanted, found.style if found and is_time else self._hints.date_format or ISO)
        if found is not None and dtypes.is_time(found.dtype):
            return found
        return Reading(wanted, found.style if found and found.style in (".", ",") else mark or ".")

    def settle_images(self, images: Sequence[str], options: ImageOptions, folders: Mapping[str, str]) -> None:
        for name in images:
            if self.features[name].dtype in dtypes.STRINGS and self.features[name].shape:
                raise UsageError(
                    f"--image needs one path or file a row, and {name!r} is {self.features[name].describe()}."
                )
        paths = frozenset(name for name in images if self.features[name].dtype == "text")
        self.treatment = replace(self.treatment, paths=paths, folders=folders)
        observed = scan(self._context, self.part, scan_spans(self._spooled.count), only=images, images=images)
        features, self.recipes = observed.infer(options, self._context)
        self.features.update(features)
        self.image_stamp = observed.image_crc
        self.sizes.update(observed.sizes)
