"""From spooled rows to features: the types, classes and images that follow from what was found in each block."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.inference import Observation
from shardwright.blocks.json_values import explain_json_choice
from shardwright.blocks.labels import GAP, find_classes
from shardwright.blocks.stored_images import Recipe
from shardwright.converters.image_features import UNREADABLE, are_masks, choose_image_feature
from shardwright.converters.observations import scan
from shardwright.converters.options import (
    ImageOptions,
)
from shardwright.converters.source import Rows, scan_spans
from shardwright.converters.spool import Spool
from shardwright.converters.tables import cell_types, columns
from shardwright.converters.tables.cell_types import CellObservation, CellTypes
from shardwright.converters.tables.cells import CellReading
from shardwright.converters.tables.columns import ColumnRequest
from shardwright.converters.tables.feature_blocks import IMAGE_SUFFIXES, ArrayColumns, TablePart, Treatment, find_image
from shardwright.converters.tables.spooling import (
    CELLS,
    JSON_VALUES,
    TYPED_VALUES,
    ColumnFindings,
    ReadAgain,
    SpooledTable,
    WantedColumns,
    is_pattern,
)
from shardwright.errors import DataError, Placeholder, UsageError, listing, option, unknown
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature

_VALUE_BYTES = 4  # About what a parsed cell takes.
_PROBED_PATHS, _MOST_FOLDERS, _MOST_OFFERED = 20, 50, 5
_MANY_COLUMNS = 64
_TRAILING_NUMBER = re.compile(r"\d+$")
_MANY_NUMBERS = re.compile(r"\[?(-?[\d.]+,? ){6}")


class TableFeatures:
    """Works out `features`, and the `treatment` that gives them. `values` tells what the files' values are."""

    def __init__(
        self,
        tables: Sequence[SpooledTable],
        spooled: Spool,
        values: str,
        choices: ColumnRequest,
        wanted: WantedColumns,
        hollow: set[str],
    ) -> None:
        self._tables, self._spooled, self._values = tables, spooled, values
        self._choices, self._wanted, self._context = choices, wanted, choices.context
        self._findings: dict[str, list[ColumnFindings]] = defaultdict(list)
        for column, found in (item for table in tables for block in table.blocks for item in block.findings.items()):
            self._findings[column].append(found)
        self.notes: list[str] = []
        self.recipes: dict[str, Recipe] = {}
        self.image_stamp = 0

        sources = columns.sources_of(spooled, choices, hollow, _row_numbers(tables))
        images = list(dict.fromkeys([*choices.all_images, *columns.hub_images(sources, tables[0], spooled, choices)]))
        self._sources = sources = columns.with_hub_images(sources, images, spooled)
        for name in (*choices.labels, *choices.images, *choices.json):
            if name not in sources:
                raise unknown("column", name, sources)
        self.images = [name for name in images if name in sources]
        self.treatment = Treatment(sources, wanted.notation.gaps, parents=columns.parents_in(spooled))
        seen = {name: self._observation(name) for name in sources}
        self.features = {name: seen[name].feature(spooled.observed.records) for name in sources}
        self.sizes = {name: sum(spooled.observed.sizes[c] for c in self.treatment.columns_of(name)) for name in sources}

        own_labels = [name for name, column in sources.items() if column in tables[0].classes]
        labels = [name for name in dict.fromkeys([*choices.all_labels, *own_labels]) if name in sources]
        whole = [name for name, column in sources.items() if column in wanted.as_json]
        untyped = {*labels, *whole, *self.images}
        untyped.update(name for name in sources if self._context.wanted_dtype(name) in dtypes.STRINGS)
        if values == CELLS:  # A reshape parses the text of one cell by itself.
            untyped.update(name for name in self._context.reshaped if isinstance(sources.get(name), str))
        self._settle_values([name for name in sources if name not in untyped])
        for name in labels:
            self._settle_label(name)
        for name in whole:
            self._settle_json(name)
        for name in sources:
            if (dtype := self._context.wanted_dtype(name)) and not seen[name].present and name not in self.images:
                self.features[name] = self._context.declared.get(name, Feature(dtype)).retyped(optional=True)
            self._add_meaning(name)
        self._point_at_arrays()

    def part(self, rows: Rows) -> TablePart:
        return TablePart(self._spooled.part(rows), self.treatment)

    def _findings_of(self, name: str) -> list[ColumnFindings]:
        return [found for column in self.treatment.columns_of(name) for found in self._findings[column]]

    def _observation(self, name: str) -> Observation:
        """What the feature's values are like once they are treated, but for their dtype."""
        source, observed = self._sources[name], self._spooled.observed
        if isinstance(source, ArrayColumns):
            shape = (len(source.columns),)
            return Observation(observed.records, source.dtype, shape, shape)
        seen = observed.features[source]
        for parent in map(observed.features.__getitem__, self.treatment.parents_of(source)):
            if parent.present and seen.most != ():
                seen = replace(seen.merge(parent), empty=True)
        return replace(seen, present=seen.present - sum(found.gaps for found in self._findings_of(name)))

    def _settle_values(self, names: Sequence[str]) -> None:
        """Read the text of these features as what it is, and store their decimals as narrowly as is exact."""
        mixed, observed = self._wanted.mixed, {}
        for name in names:
            source, feature = self._sources[name], self.features[name]
            has_cells = feature.dtype == "text" and (isinstance(source, ArrayColumns) or not feature.shape)
            if has_cells and (self._values != TYPED_VALUES or source in mixed):
                self._require_alike_members(source)
                observed[name] = cell_types.merge_cell_observations(
                    [found.cells for found in self._findings_of(name) if found.cells]
                )
        quoted = []
        if self._values == JSON_VALUES:
            strings = {name: column for name, column in observed.items() if self._sources[name] not in mixed}
            seen = self._spooled.observed.features.values()
            has_numbers = bool(mixed) or any(column.dtype in ("int64", "uint64", "float64") for column in seen)
            quoted = cell_types.quoted_values(strings, self._context, has_numbers=has_numbers)
        cells = {name: column for name, column in observed.items() if name not in quoted}
        readings = CellTypes(cells, self._wanted.notation, self._context, self._tables[0].delimiter).readings
        self._require_needed_text(readings)
        for name, column in observed.items():
            if name in readings:
                self._settle_reading(name, readings[name], column)
            elif column.example.endswith(IMAGE_SUFFIXES) and "://" not in column.example:
                self.notes.append(f"Column {name} names image files. {option('image', name)} loads them.")
            elif _MANY_NUMBERS.match(column.example):
                reshape = option("reshape", {name: Placeholder("SHAPE")})
                self.notes.append(f"Column {name} lists numbers as text. {reshape}, such as 48x48, makes an array.")
        narrowed = {}
        for name in names:
            fits = self._values != TYPED_VALUES and not any(found.is_wide for found in self._findings_of(name))
            if name in readings:
                fits = self._fits_float32(observed[name], readings[name])
            if self._becomes_float32(name, fits):
                self.features[name] = self.features[name].retyped(dtype="float32")
                narrowed[name] = fits or name in self._context.fixed
                if not fits and narrowed[name]:
                    self._context.decisions.take(f"Rounded {name} to the schema's float32.", changes_data=True)
        self.treatment = replace(self.treatment, readings=readings, narrowed=narrowed)

    @staticmethod
    def _fits_float32(column: CellObservation, reading: CellReading) -> bool:
        dtype = column.fits.get(reading.style)
        return dtype == "float32" or (dtype in (None, *dtypes.INTEGERS) and not column.signs["beyond float32"])

    def _becomes_float32(self, name: str, fits: bool) -> bool:
        """Decimals in text are float32 if that prints them all back, or if a schema says so. A cast may round."""
        context, dtype = self._context, self.features[name].dtype
        if name in context.casts or dtype not in ("float32", "float64"):
            return False
        wanted = context.wanted_dtype(name)
        if self._values == TYPED_VALUES and self._sources[name] not in self._wanted.mixed:
            return (dtype, wanted) == ("float64", "float32") and name in context.fixed
        return fits if wanted is None else wanted == "float32"

    def _require_alike_members(self, source: str | ArrayColumns) -> None:
        if not isinstance(source, ArrayColumns):
            return
        cells = {name: [found.cells for found in self._findings[name] if found.cells] for name in source.columns}
        texts = [name for name, own in cells.items() if any(c.filled for c in own) and not any(c.read for c in own)]
        if texts and any(part.read for own in cells.values() for part in own):
            raise UsageError(
                f"The columns of {source.name!r} cannot make one array, since only some are text: {listing(texts)}. "
                f"A column that is named stays out of it, as with {option('features', texts[:_MOST_OFFERED])}."
            )

    def _require_needed_text(self, readings: Mapping[str, CellReading]) -> None:
        """Have the columns read again of which some cells were spooled as numbers that are not what they mean."""
        lost: set[str] = set()
        for name in self._sources:
            reading = readings.get(name, CellReading("text"))
            enough: set[str | None] = {None, "int64"} if dtypes.family(reading.dtype) == "number" else {None}
            if reading.is_float and reading.style == ".":
                enough.add("float64")
            lost.update(c for c in self.treatment.columns_of(name) if {f.parsed for f in self._findings[c]} - enough)
        if lost:
            raise ReadAgain(replace(self._wanted, unparsed=self._wanted.unparsed | lost))

    def _settle_reading(self, name: str, reading: CellReading, column: CellObservation) -> None:
        feature = self.features[name]
        has_gaps = column.gaps > 0 or (column.nans > 0 and reading.dtype not in dtypes.FLOATS)
        if isinstance(self._sources[name], ArrayColumns):
            if reading.is_float and column.filled + column.nans < feature.fixed_size * self._spooled.observed.records:
                self.notes.append(f"The gaps among the columns of {name} are NaN.")
            has_gaps = False
        optional = feature.optional or has_gaps
        self.features[name] = feature.retyped(dtype=reading.dtype, optional=optional, units=reading.unit or None)
        self.sizes[name] = _VALUE_BYTES * self._spooled.count * feature.fixed_size

    def _settle_label(self, name: str) -> None:
        """The blocks hold the classes' text, unless the column holds ids into the declared classes."""
        spellings: Counter[str] = Counter()
        for found in self._findings_of(name):
            spellings.update(found.spellings)
        source, feature, treatment = self._sources[name], self.features[name], self.treatment
        own = list(dict.fromkeys(item for table in self._tables for item in table.classes.get(str(source), ())))
        declared = self._context.declared[name].classes or () if name in self._context.declared else ()
        classes = find_classes(spellings, declared or own, has_gaps=not feature.shape)
        names = classes.names
        are_numbers = all(text.strip().isdigit() or text in classes.gaps for text in spellings)
        if declared and not own and are_numbers and not any(map(str.isdigit, declared)):
            names = tuple(declared)
            self.treatment = replace(treatment, readings={**treatment.readings, name: CellReading("int64", ".")})
        else:
            spelt = {text: None if number == GAP else names[number] for text, number in classes.ids.items()}
            respelled = {text: new for text, new in spelt.items() if text != new}
            self.treatment = replace(treatment, labels={**treatment.labels, name: respelled})
        if not 0 < len(names) <= limits.CLASSES:
            raise DataError(f"Column {name!r} must have 1 to {limits.CLASSES:,} distinct values to be a label.")
        for text in classes.changes(name):
            self._context.decisions.take(text, changes_data=True)
        if own and name not in self._choices.all_labels:
            other = Answer("the plain ids are wanted", {"cast": {name: "int64"}})
            self._context.decisions.take(f"Took the file's class names for {name}, where -1 is a gap.", other=other)
        optional = feature.optional or bool(classes.gaps)
        self.features[name] = feature.retyped(dtype="int64", classes=names, optional=optional)
        self.sizes[name] = self._spooled.count

    def _settle_json(self, name: str) -> None:
        self.features[name] = Feature("text", kind="json", optional=self.features[name].optional)
        if name not in self._choices.json and name not in self._context.declared:
            self._context.decisions.take(explain_json_choice(name), {"json": [name]})

    def _add_meaning(self, name: str) -> None:
        source, feature = self._sources[name], self.features[name]
        if isinstance(source, ArrayColumns) and feature.shape == (len(source.columns),):
            feature = replace(feature, columns=source.columns)
        own = self.treatment.columns_of(name)
        units = {table.units.get(column) for table in self._tables if table.units for column in own}
        if units - {None} and dtypes.family(feature.dtype) == "number" and not feature.classes:
            if len(units - {None}) > 1 and len(own) == 1:
                raise DataError(f"The files give {name} in several units: {listing(sorted(filter(None, units)))}.")
            feature = replace(feature, units=units.pop() if len(units) == 1 else None)
        self.features[name] = feature

    def _point_at_arrays(self) -> None:
        """For a table with a long run of numbered columns, such as pixel0 to pixel783."""
        runs: dict[str, list[str]] = defaultdict(list)
        for name in self.features if self._choices.features is None else ():
            runs[_TRAILING_NUMBER.sub("", name)].append(name)
        stem, run = max(runs.items(), key=lambda item: len(item[1]), default=("", []))
        others = [name for other, own in runs.items() if other != stem for name in own]
        if len(run) < _MANY_COLUMNS or len(others) > _MANY_COLUMNS or is_pattern(stem):
            return
        apart = [f"first={run[0]}"] if self._tables[0].unnamed.issuperset(run) else others
        choice = option("features", [*apart, f"values={stem}*"])
        self.notes.append(
            f"The {len(run):,} columns from {run[0]} to {run[-1]} are a feature each. {choice} makes an array."
        )

    def settle_images(self, options: ImageOptions, root: str | None) -> None:
        """`root` is the folder that the user says that paths start from."""
        paths = []
        for name in self.images:
            feature = self.features[name]
            if feature.dtype in dtypes.STRINGS and feature.shape:
                raise UsageError(
                    f"{option('image')} needs one path or file a row, and {name!r} is {feature.describe()}."
                )
            if not feature.shape and feature.dtype in ("text", *dtypes.INTEGERS):
                paths.append(name)
        folders: dict[str, str] = {}
        start = 0
        for table in self._tables:
            folder = root or table.url.rpartition("/")[0]
            if paths and table.count:
                rows = Rows.span(start, start + min(_PROBED_PATHS, table.count))
                folder = self._image_folder(paths[0], rows, folder, may_search=root is None)
            folders |= {block.prefix: folder for block in table.blocks}
            start += table.count
        self._context.decisions.require_answers()
        self.treatment = replace(self.treatment, paths=frozenset(paths), folders=folders)
        count = self._spooled.count
        observed = scan(self._context, self.part, scan_spans(count), only=self.images, images=self.images)
        self.image_stamp = observed.image_crc
        for name in self.images:
            headers = np.concatenate(observed.headers.get(name, [np.array([UNREADABLE])]))
            is_mask = are_masks(name, headers, self.part, count, self._context)
            feature, self.recipes[name], self.sizes[name] = choose_image_feature(
                name, headers, options, self._context, mask=is_mask
            )
            self.features[name] = replace(feature, optional=observed.features[name].present < observed.records)

    def _image_folder(self, name: str, rows: Rows, folder: str, *, may_search: bool) -> str:
        """Where a table's first paths all lead nowhere, they start in another folder, and the rows are not at fault."""
        as_text = replace(self.treatment, labels={name: {}})
        texts = [block.columns.get(name) for block in TablePart(self._spooled.part(rows), as_text).blocks([name])]
        cells = (text.strip() for column in texts if column is not None for text in column.values.to_pylist())
        paths = [path for path in cells if path and not storage.is_remote(path)]
        if not paths or _has_any(folder, paths):
            return folder
        near = [other for other in _folders_near(folder) if _has_any(other, paths)] if may_search else []
        text = f"The paths in {name}, such as {paths[0]!r}, lead to no file from {storage.shown(folder)}."
        if len(near) > 1:
            answers = [Answer(f"they start in {own}", {"image_root": own}) for own in map(storage.shown, near)]
            self._context.decisions.ask(text, *answers[:_MOST_OFFERED])
        elif near:
            self._context.decisions.take(f"Found the files of {name} in {storage.shown(near[0])}.")
        elif not self._context.budget(self._spooled.count):
            raise DataError(f"{text} Name the folder that they start from with {option('image_root')}.")
        return near[0] if near else folder


def _row_numbers(tables: Sequence[SpooledTable]) -> set[str]:
    """pandas writes its index as a first column with no name, and calls that "Unnamed: 0" once it has read it."""
    unnamed = {name for table in tables if len(table.unnamed) < len(table.names) for name in table.unnamed}
    return unnamed & {"column_1", "__index_level_0__"} | {"Unnamed: 0"}


def _has_any(folder: str, paths: Sequence[str]) -> bool:
    with storage.tolerate_failures():  # It may be somebody else's.
        try:
            return any(find_image(folder, path) for path in paths)
        except ValueError:
            return True
    return False


def _folders_near(folder: str) -> list[str]:
    """On this machine: one or two levels down, one up, and beside it."""

    def subfolders(parent: str) -> list[str]:
        with suppress(OSError), os.scandir(parent) as entries:
            return sorted(entry.path for entry in entries if entry.is_dir() and not entry.name.startswith("."))
        return []

    if storage.is_remote(folder):
        return []
    children, parent = subfolders(folder)[:_MOST_FOLDERS], os.path.dirname(folder)
    grandchildren = [inner for child in children for inner in subfolders(child)]
    return [*children, *grandchildren[:_MOST_FOLDERS], parent, *subfolders(parent)[:_MOST_FOLDERS]]
