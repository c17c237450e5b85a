"""HDF5, netCDF, MAT, Zarr and NumPy files.

`bundles` lists the files, and opens each as a `tree` of arrays (`hdf5`, `zarr_stores`, `numpy_files`). The dialects
(`netcdf`, `matlab`, `anndata`, `sparse`) make `variables` of those, which `contents` lists. `layout` chooses what a
record is, or asks. Then `sample_axis` reads rows, or `whole_records` reads groups or files.

A module that only some files need is imported where such a file is met, so that a small conversion starts quickly.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.converters import crash_guard, formats
from shardwright.converters.arrays import bundles
from shardwright.converters.arrays.bundles import Inventory
from shardwright.converters.arrays.name_hints import folder_of
from shardwright.converters.arrays.request import FOLDER, ArrayOptions, ArrayRequest, closed_names, is_among
from shardwright.converters.arrays.sample_axis import RowPlan, RowPlanner, survey_rows
from shardwright.converters.arrays.tree import UnitsAndAxes, WalkFindings
from shardwright.converters.arrays.variables import KEY
from shardwright.converters.class_labels import add_labels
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

    A whole group or file gives its datasets, its attributes as `attrs/NAME`, and its path as `key`. A group also has
    the attributes of the parents that the glob's wildcards match, as `parent/attrs/NAME` where both have one name. The
    array of an .npy file is called `data`, and so is a dataset that the glob itself matches.

    Beside a dataset, `features` may name a group, for all that is in it; `attrs/NAME`; `key`; `../depth`, a dataset of
    the record's parent; or `/masks/*`, with the record's own name in place of the star. `label` may also be `key` or
    `folder`, for a class of each file or folder. A negative `axis` counts from the last.

    Splits are found in the names of files, groups and datasets, in vectors such as `train_idx` or `test_mask`, and in
    robomimic's lists under `mask/`. `X_train` and `X_test` both become `X`. The rows of an episode stay in one split:
    those of a group, of a file such as `episode_7.h5`, or up to an entry of `episode_ends`. To keep any other file
    whole, add `key` to `features`.

    A compound type gives a feature for each member, and an enum that counts from 0 a label. Strings are text if all are
    UTF-8, and else bytes. Stored image files become images. A sparse matrix gives a dense vector for each sample or,
    with `raw`, `NAME/data` and `NAME/indices`. NumPy saves bfloat16 as opaque bytes, which a `cast` to it restores.
    Pickles are never loaded. LZO, references, pandas' own layout, time types and quad floats cannot be read.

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
        request = ArrayRequest(places=self.paths, images=ImageOptions.of(self), **ArrayOptions.of(self).given())
        inventory = bundles.take_inventory(self.paths)
        urls = inventory.urls
        if storage.is_folder(urls[0]):
            inside = (storage.join(url, name) for url in urls for name in storage.walk(url))
            urls = list(itertools.islice(inside, crash_guard.FEW_FILES + 1))
        crash_guard.guard(self, urls, context)
        return _survey(inventory, request, context)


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
    request = ArrayRequest(
        places=places,
        features=features,
        label=labels,
        images=image_options,
        per_file=per_file,
        pictures=images,
        constants=constants or {},
        is_table=True,
    )
    inventory = bundles.take_inventory(places)
    for file in inventory.bundles[0].files:
        if "hdf5" not in (found := formats.format_of(file.url)).kinds:
            raise UsageError(
                f"{option('per_file', True)} and NAME=FILE are for NumPy files, and {file.shown} is {found.name}."
            )
    return _survey(inventory, request, context)


def _plan(inventory: Inventory, request: ArrayRequest, context: Context) -> tuple[Inventory, RowPlan | ArrayRequest]:
    inventory = bundles.bundle_side_by_side(inventory, request, context)
    are_whole = request.per_file or (request.per_group and request.axis is None)
    return inventory, request if are_whole else RowPlanner(inventory, request, context).plan()


def _survey(inventory: Inventory, request: ArrayRequest, context: Context) -> Survey:
    if FOLDER in request.label or FOLDER in context.declared:
        given = request.constants
        folders = {url: {FOLDER: folder_of(url), **given.get(url, {})} for url in inventory.urls}
        request = replace(request, constants=folders)
    if not request.per_file:  # A file that is read once needs no lasting twin.
        inventory = bundles.make_twins(inventory, context)
    inventory, plan = crash_guard.run_apart(partial(_plan, inventory, request), context)
    if isinstance(plan, RowPlan):
        findings = plan.findings
        _decide(findings, plan.features, request, context)
        survey = survey_rows(plan, request, context)
        # The layout has asked about what matters of that.
        left_out = [replace(item, size=0) for item in findings.left_out.values()]
    else:
        from shardwright.converters.arrays.whole_records import survey_whole_records

        survey, findings = survey_whole_records(inventory, plan, context)
        _decide(findings, survey.features, request, context)
        left_out = list(findings.left_out.values())
    for name in request.pictures:
        if name not in survey.features:
            raise unknown("feature", name, survey.features)
    if not findings.images and not request.pictures:
        request.images.require_unused()
    survey = replace(
        survey,
        features=_with_meanings(survey.features, findings, context),
        stamp=partial(bundles.stamp_of, [*inventory.urls, *sorted(findings.linked)]),
        notes=_notes(findings),
        left_out=[*inventory.left_out, *left_out],
    )
    return add_labels(survey, request.label, context)


def _decide(findings: WalkFindings, features: Mapping[str, Feature], request: ArrayRequest, context: Context) -> None:
    """Ask all that the files leave open beyond their layout."""
    decisions = context.decisions
    if findings.dead and not request.features and closed_names(context) is None:
        decisions.ask(
            f"{listing(sorted(findings.dead), 3)} links to a file that cannot be opened. Put that file in its place.",
            Answer("the rest will do", {"features": [name for name in features if name != KEY]}),
        )
    blank = listing(sorted(findings.blank))
    if blank and request.unwritten is None:
        answers = [Answer("the fill value is meant", {"unwritten": KEEP})]
        if not findings.hollow:  # Else no record would be left.
            answers.insert(0, Answer("they are no data", {"unwritten": SKIP}))
        elif rest := [name for name in features if not any(is_among(own, [name]) for own in findings.blank)]:
            without = ["features"] if request.features else []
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


def _notes(findings: WalkFindings) -> list[str]:
    raw = f"({option('raw', True)} keeps stored values)"
    notes = {
        "Parts of {} were never written, and read as the fill value.": findings.unwritten,
        f"Applied netCDF's packing, fill values and valid ranges to {{}} {raw}.": findings.unpacked,
        f"Read {{}} as times {raw}.": findings.times,
    }
    return [text.format(listing(sorted(names))) for text, names in notes.items() if names]


def _with_meanings(features: Mapping[str, Feature], findings: WalkFindings, context: Context) -> dict[str, Feature]:
    """The features with their units and axes, which must be those of the dataset that is added to."""
    changed = dict(features)
    for name, (meaning, place) in findings.meanings.items():
        if name not in features:
            continue
        if declared := context.declared.get(name):
            with naming(place):
                meaning.require_same(name, UnitsAndAxes(declared.units, declared.axes), "the dataset")
        axes = meaning.axes if len(meaning.axes or ()) == len(features[name].shape) else None
        changed[name] = replace(features[name], units=meaning.units, axes=axes)
    return changed
