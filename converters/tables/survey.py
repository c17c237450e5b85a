"""From spooled rows to features: the decisions that follow from what was found in each block."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.inference import Observation
from shardwright.converters import imaging
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Rows, scan_spans
from shardwright.converters.spool import Spool
from shardwright.converters.tables import cell_observations, image_paths
from shardwright.converters.tables.cell_observations import CellObservation
from shardwright.converters.tables.cell_types import CellTypes, Hints
from shardwright.converters.tables.cells import Reading
from shardwright.converters.tables.files import CSV, JSONL
from shardwright.converters.tables.findings import Findings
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


class ParsedTooSoon(Exception):
    """Some cells of these columns were spooled as numbers, and it turns out that their text is needed."""

    def __init__(self, columns: frozenset[str]) -> None:
        super().__init__(columns)
        self.columns = columns


def _is_enough(parsed: str, reading: Reading | None) -> bool:
    """Whether numbers of the dtype `parsed` are what this reading makes of their cells."""
    if reading is None or dtypes.family(reading.dtype) != "number":
        return False
    return parsed == "int64" or (reading.is_float and reading.style == ".")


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
        findings: Iterable[Mapping[str, Findings]],
        treatment: Treatment,
        hints: Hints,
        context: Context,
        *,
        images: Collection[str],
        own_classes: Mapping[str, Sequence[str]],
    ) -> None:
        self._spooled, self._hints, self._context = spooled, hints, context
        self._findings: dict[str, list[Findings]] = defaultdict(list)
        for in_block in findings:
            for column, found in in_block.items():
                self._findings[column].append(found)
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
        seen = {name: self._observation(name) for name in treatment.sources}
        self.features = {name: seen[name].feature(spooled.observed.records) for name in treatment.sources}
        self.sizes = {
            name: sum(spooled.observed.sizes[column] for column in treatment.columns_of(name)) for name in self.features
        }
        if hints.format in (CSV, JSONL):
            typed = [name for name in self.features if name not in untyped and name not in treatment.labels]
            self._settle_cells(typed)
            self._require_needed_text()
        for name in treatment.labels:
            self._settle_label(name, own_classes.get(name))
        for name in self.features:
            wanted = context.wanted_dtype(name)
            if wanted and not seen[name].present and name not in images:
                self.features[name] = context.declared.get(name, Feature(wanted)).retyped(optional=True)

    def part(self, rows: Rows) -> TablePart:
        return TablePart(self._spooled.part(rows), self.treatment)

    def _found(self, name: str) -> list[Findings]:
        return [found for column in self.treatment.columns_of(name) for found in self._findings[column]]

    def _observation(self, name: str) -> Observation:
        """What the feature's values are like once they are treated, but for their dtype."""
        source, observed = self.treatment.sources[name], self._spooled.observed
        if isinstance(source, Gathered):
            shape = (len(source.columns),)
            return Observation(observed.records, source.dtype, shape, shape)
        seen = observed.features[source]
        missing = sum(found.gaps for found in self._found(name))
        if name in self.treatment.labels:
            missing += sum(found.unlabelled for found in self._found(name))
        for parent in map(observed.features.__getitem__, self.treatment.parents_of(source)):
            if parent.present and seen.most != ():
                seen = replace(seen.merge(parent), empty=True)
        return replace(seen, present=seen.present - missing)

    def _require_needed_text(self) -> None:
        lost = frozenset(
            column
            for name in self.features
            for column in self.treatment.columns_of(name)
            for parsed in {found.parsed for found in self._findings[column]}
            if parsed is not None and not _is_enough(parsed, self.treatment.readings.get(name))
        )
        if lost:
            raise ParsedTooSoon(lost)

    def _settle_label(self, name: str, own_classes: Sequence[str] | None) -> None:
        """The blocks hold the classes' text, unless the column holds ids into the declared classes."""
        found = {label for own in self._found(name) for label in own.classes}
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

    def _settle_cells(self, names: Sequence[str]) -> None:
        columns = {
            name: cell_observations.merged([found.cells for found in self._found(name) if found.cells])
            for name in names
            if self.features[name].dtype == "text" and (not self.features[name].shape or self._is_gathered(name))
        }
        types = CellTypes(columns, self._hints, self._context)
        self.notes += types.notes
        self.warnings += types.warnings
        self.examples = {name: column.example for name, column in columns.items() if name not in types.readings}
        for name, reading in types.readings.items():
            self._settle_reading(name, reading, columns[name])
        wide = {name for name in names if any(found.is_wide for found in self._found(name))}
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
        if self._is_gathered(name):
            cells = feature.fixed_size * self._spooled.observed.records
            if reading.is_float and column.filled + column.nans < cells:
                self.notes.append(f"The gaps among the columns of {name} are NaN.")
            has_gaps = False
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
