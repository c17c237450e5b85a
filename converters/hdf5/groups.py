"""Survey a source whose records are whole groups or whole files. They are read once, into the spool."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardwright import storage
from shardwright.blocks.packing import Packer, batched
from shardwright.converters import guarding, spool
from shardwright.converters.hdf5 import files, remarks, twins
from shardwright.converters.hdf5.attributes import KEY
from shardwright.converters.hdf5.choices import Choices, closed_names
from shardwright.converters.hdf5.files import File, OpenFile
from shardwright.converters.hdf5.matching import Matches, matching
from shardwright.converters.hdf5.split_views import splits_by_path
from shardwright.converters.hdf5.wholes import Met, Wanted, WholeReader
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Survey, file_stamps
from shardwright.errors import DataError, counted, option, unknown
from shardwright.errors import context as naming
from shardwright.format.feature import Feature

_GROUPS_A_TASK = 2000
_FEWEST_FILES_A_TASK, _MOST_FILES_A_TASK, _FILE_TASKS = 8, 500, 32


@dataclass(frozen=True)
class _GroupsTask:
    file: File
    pattern: str
    paths: list[str]
    spool: str

    @property
    def prefix(self) -> str:
        return f"{self.file.shown}, group "

    @property
    def origins(self) -> list[str]:
        return self.paths

    def records(self, wanted: Wanted, met: Met) -> Iterator[Any]:
        with files.open_file(self.file, raw=wanted.raw) as file, naming(self.file.shown), files.structure():
            reader = WholeReader(file, self.pattern, wanted, met)
            yield from (reader.record(path, path) for path in self.paths)


@dataclass(frozen=True)
class _FilesTask:
    urls: list[str]
    keys: list[str]
    spool: str
    prefix = ""

    @property
    def origins(self) -> list[str]:
        return list(map(storage.shown, self.urls))

    def records(self, wanted: Wanted, met: Met) -> Iterator[Any]:
        for url, key in zip(self.urls, self.keys, strict=True):
            try:
                with twins.for_now(url) as source, files.open_file(source, raw=wanted.raw) as file:
                    yield _file_record(file, source, key, wanted, met)
            except files.Damaged as error:  # One damaged file among many is a bad record.
                yield DataError(error.cause)


def _file_record(file: OpenFile, source: File, key: str, wanted: Wanted, met: Met) -> Any:
    try:
        with naming(source.shown):
            return WholeReader(file, None, wanted, met).record("", key)
    except files.DAMAGE as error:
        raise files.Damaged.at(source.url, f"its structure is damaged ({error})") from error


@dataclass(frozen=True)
class _ReadResult:
    blocks: list[spool.SpooledBlock]
    met: Met


def _read(task: _GroupsTask | _FilesTask, wanted: Wanted) -> _ReadResult:
    met, packer, origins = Met(), Packer(), task.origins
    blocks: list[spool.SpooledBlock] = []
    for batch in batched(task.records(wanted, met)):
        own, origins = origins[: len(batch)], origins[len(batch) :]
        blocks.append(spool.save(f"{task.spool}-{len(blocks)}", packer.pack(batch, 0), task.prefix, own))
    return _ReadResult(blocks, met)


def survey_groups(sources: Sequence[File], pattern: str, choices: Choices, context: Context) -> Survey:
    tasks: list[_GroupsTask] = []
    met = Met()
    found = guarding.apart(lambda _: [_matches(source, pattern) for source in sources], context)
    for source, matches in zip(sources, found, strict=True):
        met.linked |= matches.linked
        for item in [] if choices.features else matches.left_out:
            met.leave_out(item)
        for start in range(0, len(matches.paths), _GROUPS_A_TASK):
            scratch = storage.join(context.scratch, f"groups-{len(tasks)}")
            tasks.append(_GroupsTask(source, pattern, matches.paths[start : start + _GROUPS_A_TASK], scratch))
    paths = [f"{task.file.url}/{path}" for task in tasks for path in task.paths]
    place = sources[0].shown if len(sources) == 1 else counted(len(sources), "file")
    survey = _survey(tasks, "groups", paths, [source.url for source in sources], met, choices, context)
    return replace(survey, record=f"a group {pattern} of {place}")


def _matches(source: File, pattern: str) -> Matches:
    with files.open_file(source) as file, naming(source.shown), files.structure():
        return matching(file, pattern)


def survey_files(urls: Sequence[str], choices: Choices, context: Context) -> Survey:
    keys = _keys(urls)
    step = min(_MOST_FILES_A_TASK, max(_FEWEST_FILES_A_TASK, math.ceil(len(urls) / _FILE_TASKS)))
    tasks: list[_FilesTask] = []
    for start in range(0, len(urls), step):
        scratch = storage.join(context.scratch, f"files-{len(tasks)}")
        tasks.append(_FilesTask(list(urls[start : start + step]), keys[start : start + step], scratch))
    survey = _survey(tasks, "files", urls, urls, Met(), choices, context)
    return replace(survey, record=f"a file, such as {storage.shown(urls[0])}")


def _keys(urls: Sequence[str]) -> list[str]:
    """Each file's path from the folder that all share."""
    folder = os.path.commonprefix(list(urls)).rpartition("/")[0]  # noqa: RUF071 (commonpath would fold a URL's "//")
    return [url[len(folder) + 1 :].encode(errors="backslashreplace").decode() for url in urls]


def _survey(
    tasks: Sequence[_GroupsTask | _FilesTask],
    what: str,
    paths: Sequence[str],
    urls: Sequence[str],
    met: Met,
    choices: Choices,
    context: Context,
) -> Survey:
    """`what` the records are, and the path of each, in which a split may be named."""
    wanted = Wanted(choices.features, choices.labels, choices.raw, dict(context.casts), closed_names(context))
    results = context.map(f"Reading {what}", partial(_read, wanted=wanted), tasks)
    for result in results:
        met.add(result.met)
    spooled = spool.Spool([block for result in results for block in result.blocks])
    context.admit(spooled.problems, spooled.count)

    images = sorted(met.images)
    observed = scan(context, spooled.part, spooled.spans(), images=images) if images else spooled.observed
    features, recipes = observed.infer(choices.images, context)
    if not images:
        choices.images.require_unused()
    _require_chosen(choices.features or {}, features, met)
    for name in (met.strings & features.keys()) - observed.binary - met.images:
        features[name] = features[name].retyped(dtype="text")
    if KEY in features:
        features[KEY] = replace(features[KEY], provenance=True)

    warnings = [remarks.dead_link_warning(sorted(met.dead))] if met.dead else []
    splits = splits_by_path(paths, [1] * len(paths), context, warnings, what)
    advice = f"Choose what to take with {option('features')}."
    return Survey(
        features,
        spooled.count,
        sum(observed.sizes.values()),
        spooled.part,
        partial(file_stamps, [*urls, *sorted(met.linked)]),
        remarks.unwritten_notes(met.unwritten) + remarks.packing_notes(met.packed),
        recipes,
        splits,
        warnings=warnings,
        left_out=[replace(item, advice=advice) for item in met.left_out.values()],
    )


def _require_chosen(chosen: Mapping[str, str], features: Mapping[str, Feature], met: Met) -> None:
    for name, path in chosen.items():
        if name in met.left_out:
            raise DataError(f"{path} cannot be converted: {met.left_out[name].reason}.")
        if not any(f"{known}/".startswith(f"{name}/") for known in features):
            raise unknown("dataset", path, sorted(met.offered))
