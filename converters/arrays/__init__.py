"""HDF5, netCDF, MAT, Zarr and NumPy files.

Each is opened as a `tree` of arrays (`hdf5`, `zarr_stores`, `numpy_files`). The dialects (`netcdf`, `matlab`,
`anndata`, `sparse`) make `variables` of those, which `contents` lists. `layout` chooses what a record is, or asks. For
the entries of a sample axis, `runs` plans and `rows` reads. `wholes` reads whole groups or files.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import formats, guarding
from shardwright.converters.arrays import files
from shardwright.converters.arrays.choices import FOLDER, ArrayOptions, Choices, closed_names, folder_of, is_among
from shardwright.converters.arrays.files import Inventory
from shardwright.converters.arrays.labels import with_labels
from shardwright.converters.arrays.rows import survey_rows
from shardwright.converters.arrays.runs import Planner, RowPlan
from shardwright.converters.arrays.tree import Findings, Meaning
from shardwright.converters.arrays.variables import KEY
from shardwright.converters.arrays.wholes import survey_wholes
from shardwright.converters.options import (
    KEEP,
    SKIP,
    ImageOptions,
    Parsed,
    Places,
    parse_places,
    positional,
)
from shardwright.converters.source import Context, Source, Survey
from shardwright.errors import UsageError, listing, option, unknown
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.schema.feature import Feature


@dataclass(eq=False, repr=False)
class HDF5(ArrayOptions, ImageOptions, Source):
    """HDF5, netCDF, MAT, Zarr and NumPy files.

    There is a record for each index of the arrays' sample axis, unless whole groups or files are the records.

    >>> np.savez("digits.npz", x=np.zeros((10, 4), "float32"), y=np.arange(10) % 2)
    >>> _ = sw.convert(sw.HDF5("digits.npz", label="y"), "digits")
    >>> data = sw.open("digits")
    >>> len(data), data[0]["x"].shape, data.schema["y"].classes
    (10, (4,), ('0', '1'))
    """

    kind = "hdf5"

    paths: Parsed = positional(
        "Files, stores, folders or globs, joined in natural order; or {name: files} for features side by side.",
        "[NAME=]FILE...",
        many=True,
        parse=parse_places,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_file and (self.per_group is not None or self.axis is not None):
            other = option("axis" if self.per_group is None else "per_group")
            raise UsageError(f"With {option('per_file', True)} each file is taken whole, so {other} does not apply.")
        if self.per_group is not None and not self.per_group.strip("/"):
            raise UsageError(
                f"{option('per_group')} needs a glob of groups. For the root, pass {option('per_file', True)}."
            )

    def survey(self, context: Context) -> Survey:
        choices = Choices(places=self.paths, images=ImageOptions.of(self), **ArrayOptions.of(self).given())
        inventory = files.inventory_of(self.paths)
        urls = inventory.urls
        if storage.is_folder(urls[0]):
            inside = (storage.join(url, name) for url in urls for name in storage.walk(url))
            urls = list(itertools.islice(inside, guarding.FEW_FILES + 1))
        guarding.guard(self, urls, context)
        return _survey(inventory, choices, context)


def survey_numpy(
    places: Places,
    context: Context,
    *,
    features: Mapping[str, str] | None,
    labels: Sequence[str],
    images: Sequence[str],
    image_options: ImageOptions,
    per_file: bool | None,
    constants: Mapping[str, Mapping[str, Any]] | None = None,
) -> Survey:
    """For `Table`. `images` are features that hold pixels or image files, and `constants` are by a file's URL."""
    choices = Choices(
        places=places,
        features=features,
        label=labels,
        images=image_options,
        per_file=per_file,
        pictures=images,
        constants=constants or {},
        is_table=True,
    )
    inventory = files.inventory_of(places)
    for file in inventory.bundles[0].files:
        if "hdf5" not in (found := formats.format_of(file.url)).kinds:
            raise UsageError(
                f"{option('per_file', True)} and NAME=FILE are for NumPy files, and {file.shown} is {found.name}."
            )
    return _survey(inventory, choices, context)


def _plan(inventory: Inventory, choices: Choices, context: Context) -> tuple[Inventory, RowPlan | Choices]:
    inventory = files.side_by_side(inventory, choices, context)
    are_whole = choices.per_file or (choices.per_group and choices.axis is None)
    return inventory, choices if are_whole else Planner(inventory, choices, context).plan()


def _survey(inventory: Inventory, choices: Choices, context: Context) -> Survey:
    if FOLDER in choices.label or FOLDER in context.declared:
        given = choices.constants
        folders = {url: {FOLDER: folder_of(url), **given.get(url, {})} for url in inventory.urls}
        choices = replace(choices, constants=folders)
    if not choices.per_file:  # A file that is read once needs no lasting twin.
        inventory = files.with_twins(inventory, context)
    inventory, plan = guarding.apart(partial(_plan, inventory, choices), context)
    if isinstance(plan, RowPlan):
        findings = plan.findings
        _decide(findings, plan.features, choices, context)
        survey = survey_rows(plan, choices, context)
        # The layout has asked about what matters of that.
        left_out = [replace(item, size=0) for item in findings.left_out.values()]
    else:
        survey, findings = survey_wholes(inventory, plan, context)
        _decide(findings, survey.features, choices, context)
        left_out = list(findings.left_out.values())
    for name in choices.pictures:
        if name not in survey.features:
            raise unknown("feature", name, survey.features)
    if not findings.images and not choices.pictures:
        choices.images.require_unused()
    survey = replace(
        survey,
        features=_with_meanings(survey.features, findings, context),
        stamp=partial(files.stamp_of, [*inventory.urls, *sorted(findings.linked)]),
        notes=_notes(findings),
        left_out=[*inventory.left_out, *left_out],
    )
    return with_labels(survey, choices.label, context)


def _decide(findings: Findings, features: Mapping[str, Feature], choices: Choices, context: Context) -> None:
    """Ask all that the files leave open beyond their layout."""
    decisions = context.decisions
    if findings.dead and not choices.features and closed_names(context) is None:
        decisions.ask(
            f"{listing(sorted(findings.dead), 3)} links to a file that cannot be opened. Put that file in its place.",
            Answer("the rest will do", {"features": [name for name in features if name != KEY]}),
        )
    blank = listing(sorted(findings.blank))
    if blank and choices.unwritten is None:
        answers = [Answer("the fill value is meant", {"unwritten": KEEP})]
        if not findings.hollow:  # Else no record would be left.
            answers.insert(0, Answer("they are no data", {"unwritten": SKIP}))
        elif rest := [name for name in features if not any(is_among(own, [name]) for own in findings.blank)]:
            without = ["features"] if choices.features else []
            answers.insert(0, Answer("the rest will do", {"features": rest}, without=without))
        decisions.ask(f"Whole records of {blank} were never written, and would hold only the fill value.", *answers)
    if halves := sorted(findings.halves):
        decisions.ask(
            f"{listing(halves)} holds values of two opaque bytes, which is how NumPy saves bfloat16.",
            Answer("they are bfloat16", {"cast": dict.fromkeys(halves, "bfloat16")}),
            Answer("they are bytes", {"cast": dict.fromkeys(halves, "bytes")}),
        )
    decisions.require_answers()
    if findings.calendars:
        decisions.take(
            f"Kept the numbers of {listing(sorted(findings.calendars))}, with their units, as datetime64 has no such "
            "calendar or step."
        )


def _notes(findings: Findings) -> list[str]:
    raw = f"({option('raw', True)} keeps stored values)"
    notes = {
        "Parts of {} were never written, and read as the fill value.": findings.unwritten,
        f"Applied netCDF's packing, fill values and valid ranges to {{}} {raw}.": findings.unpacked,
        f"Read {{}} as times {raw}.": findings.times,
    }
    return [text.format(listing(sorted(names))) for text, names in notes.items() if names]


def _with_meanings(features: Mapping[str, Feature], findings: Findings, context: Context) -> dict[str, Feature]:
    """The features with their units and axes, which must be those of the dataset that is added to."""
    changed = dict(features)
    for name, (meaning, place) in findings.meanings.items():
        if name not in features:
            continue
        if declared := context.declared.get(name):
            with naming(place):
                meaning.require_same(name, Meaning(declared.units, declared.axes), "the dataset")
        axes = meaning.axes if len(meaning.axes or ()) == len(features[name].shape) else None
        changed[name] = replace(features[name], units=meaning.units, axes=axes)
    return changed
