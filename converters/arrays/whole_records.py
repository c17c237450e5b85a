"""Sources whose records are whole groups or whole files. They are read once, into the spool."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardwright import limits, storage
from shardwright.blocks.packing import Packer, batch_records
from shardwright.converters import crash_guard, spool
from shardwright.converters.arrays import contents, hdf5
from shardwright.converters.arrays.bundles import Bundle, Inventory, open_bundle
from shardwright.converters.arrays.contents import Attributes, VariableFinder
from shardwright.converters.arrays.request import ArrayRequest, closed_names, is_among, wanted_dtypes
from shardwright.converters.arrays.tree import BadRows, DamagedFile, Tree, Unreadable, WalkFindings
from shardwright.converters.arrays.variables import KEY, ArrayVariable, Variable
from shardwright.converters.observations import scan
from shardwright.converters.options import SKIP
from shardwright.converters.source import Context, LeftOut, Survey
from shardwright.converters.splits import assign_splits, find_splits
from shardwright.errors import DataError, counted, option, size_text, unknown

_GROUPS_A_TASK = 2000
_FEWEST_FILES_A_TASK, _MOST_FILES_A_TASK, _FILE_TASKS = 8, 500, 32


@dataclass(frozen=True)
class _RecordsTask:
    """Some groups of one file or, with no `paths`, some whole files."""

    bundles: Sequence[Bundle]
    paths: Sequence[str]
    spool: str


@dataclass(frozen=True)
class _ReadSettings:
    """`wanted` is as for `ArrayVariable`, and `closed` names the only features that there may be, if any list does."""

    request: ArrayRequest
    wanted: Mapping[str, str]
    closed: frozenset[str] | None


class _RecordReader:
    """Reads records of one open bundle as dicts. A DataError in place of a dict is a bad record."""

    def __init__(self, trees: Sequence[Tree], wishes: _ReadSettings, findings: WalkFindings) -> None:
        self._request, self._closed, self._findings = wishes.request, wishes.closed, findings
        self._finder = VariableFinder(trees, self._request.raw, wishes.wanted, findings, is_whole=True)
        self._attributes = Attributes(trees[0], self._request.per_group, self._request.features, self._request.label)
        self._constants = self._request.constants.get(trees[0].file.url, {})

    def record(self, path: str, key: str) -> dict[str, Any] | DataError:
        features, findings = self._request.features, self._findings
        values = {name: value for name, value in self._attributes.of(path).items() if self._is_welcome(name)}
        variables = self._finder.find_chosen(features, path) if features else self._finder.find_under(path)
        if features and not findings.offered:
            findings.offered.update(
                replace(self._finder, findings=WalkFindings()).find_under(path), self._attributes.offered
            )
        size = sum(_size(array) for variable in variables.values() for array in variable.arrays())
        if size > limits.RECORD_BYTES:
            raise DataError(
                f"{path or 'it'} would be a record of {size_text(size)}, over the limit of "
                f"{size_text(limits.RECORD_BYTES)}. Choose smaller datasets with {option('features')}, "
                "or make each row a record."
            )
        for name, variable in variables.items():
            try:
                if isinstance(variable, ArrayVariable) or self._is_welcome(name):
                    values.update(self._values(name, variable))
            except (Unreadable, BadRows) as error:
                findings.leave_out(LeftOut(name, str(error), variable.stored_size()))
            except OSError as error:
                storage.raise_if_disk_failed(error, name)
                return DataError(f"{name} cannot be read ({error})")
        if KEY in values:  # The record's path takes that name.
            values[f"{KEY}_in_file"] = values.pop(KEY)
            if KEY in findings.strings:
                findings.strings.add(f"{KEY}_in_file")
        return {**self._constants, **values, KEY: key}

    def _values(self, name: str, variable: Variable) -> dict[str, Any]:
        if isinstance(variable, ArrayVariable):
            variable.require_readable()
        if variable.tree.writes_all_chunks and not variable.is_whole(self._findings):
            shape = variable.arrays()[0].shape
            is_blank = shape and all(shape) and variable.written_spans(0) == []
            (self._findings.blank if is_blank else self._findings.unwritten).add(name)
            if is_blank and self._request.unwritten == SKIP:
                return {}
        return variable.whole(name, self._findings)

    def _is_welcome(self, name: str) -> bool:
        """Whether an attribute or a MATLAB cell fits the schema, if one is given."""
        if self._closed is None or is_among(name, self._closed):
            return True
        self._findings.leave_out(LeftOut(name, "the schema has no such feature"))
        return False


def _size(array: Any) -> int:
    """h5py has no dtype for some of HDF5's types."""
    width = array.id.get_type().get_size() if hasattr(array, "id") else array.dtype.itemsize
    return int(math.prod(array.shape or ()) * width)


def _read_records(task: _RecordsTask, wishes: _ReadSettings, findings: WalkFindings) -> Iterator[Any]:
    for bundle in task.bundles:
        try:
            with open_bundle(bundle) as trees:
                reader = _RecordReader(trees, wishes, findings)
                for path in task.paths or [""]:
                    with hdf5.hold_lock() if isinstance(trees[0], hdf5.HDF5Tree) else nullcontext():
                        record = reader.record(path, path or bundle.key)
                    if task.paths:
                        yield record
        except DamagedFile as error:
            if task.paths:
                raise
            record = DataError(str(error).removeprefix(f"{bundle.shown}: ").rstrip("."))
        if not task.paths:
            yield record


def _read(task: _RecordsTask, wishes: _ReadSettings) -> tuple[list[spool.SpooledBlock], WalkFindings]:
    findings, packer = WalkFindings(), Packer()
    prefix = f"{task.bundles[0].shown}, group " if task.paths else ""
    origins = list(task.paths) or [bundle.shown for bundle in task.bundles]
    blocks: list[spool.SpooledBlock] = []
    for batch in batch_records(_read_records(task, wishes, findings)):
        own, origins = origins[: len(batch)], origins[len(batch) :]
        blocks.append(spool.save(f"{task.spool}-{len(blocks)}", packer.pack(batch, 0), prefix, own))
    return blocks, findings


def _match_all_groups(
    bundles: Sequence[Bundle], request: ArrayRequest, _: Context
) -> tuple[list[tuple[list[str], Any]], WalkFindings]:
    """For each bundle, the paths of its groups, and their splits if it lists those."""
    found, findings = [], WalkFindings()
    for bundle in bundles:
        with open_bundle(bundle) as trees:
            paths, beside = contents.match_groups(trees[0], request.per_group or "", findings)
            findings.leave_out(*[] if request.features else beside)
            found.append((paths, contents.find_listed_splits(trees[0], paths)))
    return found, findings


def survey_whole_records(inventory: Inventory, request: ArrayRequest, context: Context) -> tuple[Survey, WalkFindings]:
    """The caller adds the stamp and the findings."""
    bundles, findings = inventory.bundles, WalkFindings()
    splits: Sequence[str] | None = None
    if request.per_group:
        matches, findings = crash_guard.run_apart(partial(_match_all_groups, bundles, request), context)
        pieces: list[tuple[Sequence[Bundle], Sequence[str]]] = [
            ([bundle], paths[start : start + _GROUPS_A_TASK])
            for bundle, (paths, _) in zip(bundles, matches, strict=True)
            for start in range(0, len(paths), _GROUPS_A_TASK)
        ]
        if all(listed for _, listed in matches):
            splits = [split for _, listed in matches for split in listed]
        elif found := find_splits([path for paths, _ in matches for path in paths], context):
            splits = found.splits
        counts = [len(paths) for paths, _ in matches]
        place = bundles[0].shown if len(bundles) == 1 else counted(len(bundles), "file")
        record = f"a group {request.per_group} of {place}"
    else:
        step = min(_MOST_FILES_A_TASK, max(_FEWEST_FILES_A_TASK, math.ceil(len(bundles) / _FILE_TASKS)))
        pieces = [(bundles[start : start + step], ()) for start in range(0, len(bundles), step)]
        counts, record = [1] * len(bundles), f"a file, such as {bundles[0].shown}"
    assigned = assign_splits(splits) if splits else None
    if assigned is None and (found := find_splits([bundle.name for bundle in bundles], context, inventory.root)):
        assigned = assign_splits(found.splits, counts)
    context.decisions.require_answers()

    tasks = [
        _RecordsTask(*piece, storage.join(context.scratch, f"wholes-{number}")) for number, piece in enumerate(pieces)
    ]
    wishes = _ReadSettings(request, wanted_dtypes(context), closed_names(context))
    label = "Reading groups" if request.per_group else "Reading files"
    results = context.map(label, partial(_read, wishes=wishes), tasks)
    for _, own in results:
        findings.add(own)
    spooled = spool.Spool([block for blocks, _ in results for block in blocks])
    context.admit(spooled.problems, spooled.count)

    images = sorted({*findings.images, *request.pictures})
    observed = scan(context, spooled.part, spooled.spans(), images=images) if images else spooled.observed
    features, recipes = observed.infer(request.images, context)
    for name, path in (request.features or {}).items():
        if name in findings.left_out:
            raise DataError(f"{path} cannot be converted: {findings.left_out[name].reason}.")
        if not is_among(name, features):
            raise unknown("dataset", path, sorted(findings.offered))
    for name in (findings.strings & features.keys()) - observed.binary - findings.images:
        features[name] = features[name].retyped(dtype="text")
    if KEY in features:
        features[KEY] = replace(features[KEY], provenance=True)
    size = sum(observed.sizes.values())
    lost = max(findings.left_out.values(), key=lambda item: item.size, default=LeftOut("", ""))
    if lost.size > size and features.keys() <= {KEY}:
        raise DataError(f"{bundles[0].shown}: {lost.name} cannot be converted: {lost.reason}.")
    survey = Survey(features, spooled.count, size, spooled.part, str, recipes=recipes, splits=assigned, record=record)
    return survey, findings
