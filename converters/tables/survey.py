"""From spooled rows to features: a pass that observes each block, and the decisions that follow from it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.inference import Observation
from shardwright.converters import imaging
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.scanning import Observations, scan
from shardwright.converters.source import Context, Rows, scan_spans
from shardwright.converters.spool import Spool
from shardwright.converters.tables import cell_observations, image_paths
from shardwright.converters.tables.cell_observations import CellObservation, fits_float32
from shardwright.converters.tables.cell_types import CellTypes, Hints
from shardwright.converters.tables.cells import Reading
from shardwright.converters.tables.files import CSV, JSONL
from shardwright.converters.tables.gathering import Gathered
from shardwright.converters.tables.part import TablePart, Treatment
from shardwright.errors import DataError, UsageError, option
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.images.prepare import Recipe
from shardwright.storage.paths import sorted_classes

_VALUE_BYTES = 4  # About what a parsed cell takes.
_PROBED_PATHS = 20
_MASK_NAME = re.compile(r"mask|annotation|segmentation|label", re.IGNORECASE)


@dataclass
class _TypesResult:
    """What one block holds.

    Attributes:
        classes: The distinct values of each label.
        wide: The columns of JSON numbers that float32 would change.
    """

    observed: Observations
    cells: dict[str, CellObservation] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    wide: list[str] = field(default_factory=list)


def _observe_part(part: TablePart, hints: Hints, untyped: frozenset[str]) -> list[_TypesResult]:
    results = []
    for block in part.blocks():
        result = _TypesResult(Observations.of(block))
        for name, column in block.columns.items():
            if name in part.treatment.labels:
                result.classes[name] = column.values.unique()[: limits.CLASSES + 1].to_pylist()
            elif name in untyped or hints.format not in (CSV, JSONL):
                continue
            elif part.treatment.has_cells(name, column):
                result.cells[name] = cell_observations.observe(
                    column.values, hints.date_format, hints.decimal, is_json=hints.format == JSONL
                )
            elif column.dtype in ("float64", "int64") and not fits_float32(column.values.astype(np.float64)):
                result.wide.append(name)
        results.append(result)
    return results


def _are_ids(labels: set[str], classes: Sequence[str]) -> bool:
    """Whether a column holds ids into declared classes, where it could not hold their names."""
    return all(map(str.isdigit, labels)) and not any(map(str.isdigit, classes))


class TableSurvey:
    """Works out `features`, and the `treatment` that gives them.

    `own_classes` has the class names that the files themselves give, for some labels.
    """

    def __init__(
        self,
        spooled: Spool,
        treatment: Treatment,
        hints: Hints,
        context: Context,
        *,
        images: Collection[str],
        own_classes: Mapping[str, Sequence[str]],
    ) -> None:
        self._spooled, self._hints, self._context = spooled, hints, context
        self.treatment = treatment
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.examples: dict[str, str] = {}
        self.recipes: dict[str, Recipe] = {}
        self.image_stamp = 0
        as_text = {name for name in treatment.sources if context.wanted_dtype(name) in dtypes.STRINGS}
        # A reshape parses the text of one cell by itself.
        reshaped = {name for name in context.reshaped if isinstance(treatment.sources.get(name), str)}
        untyped = frozenset({*as_text, *images, *(reshaped if hints.format == CSV else ())})
        results, seen = self._observe(untyped)
        self.features = {name: seen[name].feature(spooled.observed.records) for name in treatment.sources}
        self.sizes = {
            name: sum(spooled.observed.sizes[column] for column in treatment.columns_of(name)) for name in self.features
        }
        if hints.format in (CSV, JSONL):
            typed = [name for name in self.features if name not in untyped and name not in treatment.labels]
            self._settle_cells(results, typed)
        for name in treatment.labels:
            self._settle_label(name, results, own_classes.get(name))
        for name in self.features:
            wanted = context.wanted_dtype(name)
            if wanted and not seen[name].present and name not in images:
                self.features[name] = context.declared.get(name, Feature(wanted)).retyped(optional=True)

    def part(self, rows: Rows) -> TablePart:
        return TablePart(self._spooled.part(rows), self.treatment)

    def _observe(self, untyped: frozenset[str]) -> tuple[list[_TypesResult], Mapping[str, Observation]]:
        """The pass over the spool, which typed columns that are taken as they are do not need."""
        treatment, spooled = self.treatment, self._spooled
        plain = {name: source for name, source in treatment.sources.items() if isinstance(source, str)}
        is_changed = treatment.labels or treatment.gaps or len(plain) < len(treatment.sources)
        if self._hints.format not in (CSV, JSONL) and not is_changed:
            return [], {name: spooled.observed.features[column] for name, column in plain.items()}
        observe = partial(_observe_part, hints=self._hints, untyped=untyped)
        by_part = self._context.map("Finding types", observe, list(map(self.part, spooled.spans())))
        results = [result for part in by_part for result in part]
        return results, Observations.merged(result.observed for result in results).features

    def _settle_label(self, name: str, results: Sequence[_TypesResult], own_classes: Sequence[str] | None) -> None:
        """The blocks hold the classes' text, unless the column holds ids into the declared classes."""
        found = {label for result in results for label in result.classes.get(name, ())}
        classes = [*(own_classes or ()), *sorted_classes(found.difference(own_classes or ()))]
        declared = self._context.declared.get(name)
        if declared and declared.classes and not own_classes and _are_ids(found, declared.classes):
            classes = list(declared.classes)
            readings = {**self.treatment.readings, name: Reading("int64", ".")}
            self.treatment = replace(self.treatment, readings=readings, labels=self.treatment.labels - {name})
        if not 0 < len(classes) <= limits.CLASSES:
            raise DataError(f"Column {name!r} must have 1 to {limits.CLASSES:,} distinct values to be a label.")
        self.features[name] = self.features[name].retyped(dtype="int64", classes=classes)
        self.sizes[name] = self._spooled.count

    def _settle_cells(self, results: Sequence[_TypesResult], names: Sequence[str]) -> None:
        columns = {
            name: cell_observations.merged([result.cells[name] for result in results if name in result.cells])
            for name in names
            if self.features[name].dtype == "text" and (not self.features[name].shape or self._is_gathered(name))
        }
        types = CellTypes(columns, self._hints, self._context)
        self.notes += types.notes
        self.warnings += types.warnings
        self.examples = {name: column.example for name, column in columns.items() if name not in types.readings}
        for name, reading in types.readings.items():
            self._settle_reading(name, reading, columns[name])
        wide = {name for result in results for name in result.wide}
        for name, reading in types.readings.items():
            if columns[name].fits.get(reading.style) != "float32":
                wide.add(name)
        narrowed = {name: name not in wide for name in names if self._becomes_float32(name, name not in wide)}
        for name in narrowed:
            self.features[name] = self.features[name].retyped(dtype="float32")
        self.treatment = replace(self.treatment, readings=types.readings, narrowed=narrowed)

    def _is_gathered(self, name: str) -> bool:
        return isinstance(self.treatment.sources[name], Gathered)

    def _settle_reading(self, name: str, reading: Reading, column: CellObservation) -> None:
        feature = self.features[name]
        has_gaps = column.gaps > 0 or (column.nans > 0 and reading.dtype not in dtypes.FLOATS)
        if has_gaps and self._is_gathered(name):
            has_gaps = False
            if reading.is_float:
                self.notes.append(f"The gaps among the columns of {name} are NaN.")
        self.features[name] = feature.retyped(dtype=reading.dtype, optional=feature.optional or has_gaps)
        self.sizes[name] = _VALUE_BYTES * self._spooled.count * feature.fixed_size

    def _becomes_float32(self, name: str, fits: bool) -> bool:
        """Decimals in text are float32 if that prints them all back, or if a schema says so. A cast may round."""
        if name in self._context.casts or self.features[name].dtype not in ("float32", "float64"):
            return False
        wanted = self._context.wanted_dtype(name)
        return fits if wanted is None else wanted == "float32"

    def settle_images(
        self, images: Sequence[str], options: ImageOptions, folders: Mapping[str, str], *, found: Collection[str]
    ) -> None:
        """`found` are those of `images` that the user did not name."""
        paths = set()
        for name in images:
            feature = self.features[name]
            if feature.dtype in dtypes.STRINGS and feature.shape:
                raise UsageError(
                    f"{option('image')} needs one path or file a row, and {name!r} is {feature.describe()}."
                )
            if not feature.shape and feature.dtype in ("text", *dtypes.INTEGERS):
                paths.add(name)
                self._require_some_file(name, folders)
        self.treatment = replace(self.treatment, paths=frozenset(paths), folders=folders)
        observed = scan(self._context, self.part, scan_spans(self._spooled.count), only=images, images=images)
        self.image_stamp = observed.image_crc
        for name in images:
            headers = np.concatenate(observed.headers.get(name, [np.array([imaging.UNREADABLE])]))
            # The values of a palette image are class ids, which looking up its colours would lose.
            is_mask = name in found and bool(_MASK_NAME.search(name)) and bool(headers[:, imaging.PALETTE].any())
            feature, self.recipes[name], self.sizes[name] = imaging.image_feature(
                name, headers, options, self._context, mask=is_mask
            )
            self.features[name] = replace(feature, optional=observed.features[name].present < observed.records)

    def _require_some_file(self, name: str, folders: Mapping[str, str]) -> None:
        """Where the first paths all lead nowhere, they start in another folder, and the rows are not at fault."""
        rows = self._spooled.part(Rows.span(0, min(_PROBED_PATHS, self._spooled.count)))
        as_text = replace(self.treatment, labels=frozenset({name}))
        column = next(TablePart(rows, as_text).blocks([name])).columns.get(name)
        paths = [] if column is None else [path for path in column.values.to_pylist() if not storage.is_remote(path)]
        folder = folders[rows.block_of(0).prefix]
        if not paths or image_paths.has_any(folder, paths):
            return
        other = image_paths.folder_with(folder, paths)
        text = f"The paths in {name!r}, such as {paths[0]!r}, lead to no file from {storage.shown(folder)}."
        if other is not None:
            raise DataError(f"{text} Pass {option('image_root', storage.shown(other))}, which has them.")
        if not self._context.budget(self._spooled.count):
            raise DataError(f"{text} Name the folder that they start from with {option('image_root')}.")
