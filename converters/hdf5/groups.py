"""HDF5 files with one group for each record."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from shardwright import storage
from shardwright.blocks.packing import Packer, batched
from shardwright.converters import spool
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.arrays import left_out_notes
from shardwright.converters.hdf5.fields import STRING, Unreadable, make_field, require_readable, unpadded
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Survey, file_stamps
from shardwright.errors import DataError, UsageError, listing, unknown
from shardwright.images.header import sniff
from shardwright.storage.paths import natural

KEY = "key"
_GROUPS_A_TASK = 2000


@dataclass(frozen=True)
class _Task:
    url: str
    paths: list[str]
    spool: str


class _GroupReader:
    """Reads groups as dicts, and keeps track of what it met."""

    def __init__(
        self, convention: str, features: Mapping[str, str] | None, raw: bool, casts: Mapping[str, str]
    ) -> None:
        self._convention, self._features, self._raw, self._casts = convention, features, raw, casts
        self.left_out: dict[str, str] = {}
        self.linked: set[str] = set()
        self.images: set[str] = set()
        self.strings: set[str] = set()

    def record(self, file: Any, path: str) -> dict[str, Any] | DataError:
        with files.LOCK:
            return self._record(file[path], path)

    def _record(self, node: Any, path: str) -> dict[str, Any] | DataError:
        found = {"data": node} if isinstance(node, h5py.Dataset) else files.walk(node, self.left_out, self.linked)
        for name, reason in list(self.left_out.items()):
            if reason.startswith("it is another name") and isinstance(node.get(name), h5py.Dataset):
                found[name] = node[name]
                del self.left_out[name]
        values: dict[str, Any] = {}
        for name in node.attrs:
            value = files.attribute(node, name)
            if np.asarray(value).dtype.kind in "biufcU":
                values[f"attrs/{name}"] = value
        if self._features:
            values = {new: values[old] for new, old in self._features.items() if old in values}
            found = {new: found[old] for new, old in self._features.items() if old in found}
        for name, dataset in found.items():
            try:
                values.update(self._values(name, dataset))
            except Unreadable as error:
                self.left_out[name] = str(error)
            except OSError as error:
                return DataError(f"{name} cannot be read ({error})")
        if KEY in values:
            raise UsageError(f"The name {KEY!r} holds each group's path. Rename yours with --feature NEW={KEY}.")
        return {**values, KEY: path}

    def _values(self, name: str, dataset: Any) -> Iterator[tuple[str, Any]]:
        require_readable(dataset, self._convention)
        field = make_field(name, name, dataset, None, self._convention, self._casts)
        whole = np.empty((1, *dataset.shape), dataset.dtype)
        whole[0] = dataset[()]
        for leaf in field.leaves:
            column = leaf.column(whole, field.reverse)
            if not len(column.shapes):
                continue
            flat = column.values if column.dtype != "bytes" else np.array(column.values.to_pylist(), object)
            value = flat.reshape(column.shapes[0])[()]
            could_be_image = isinstance(value, bytes) or (value.dtype == np.uint8 and value.ndim == 1)
            if could_be_image and not self._raw and (leaf.name in self.images or sniff(bytes(value))):
                self.images.add(leaf.name)
                value = unpadded(bytes(value))
            elif leaf.form == STRING:
                self.strings.add(leaf.name)
            yield leaf.name, value


def _spool_groups(
    task: _Task, features: Mapping[str, str] | None, raw: bool, casts: Mapping[str, str]
) -> dict[str, Any]:
    chunks: list[spool.SpooledBlock] = []
    with files.open_file(task.url) as file:
        convention = files.convention(task.url, file)
        reader = _GroupReader(files.PLAIN if raw and convention == files.NETCDF else convention, features, raw, casts)
        packer, done = Packer(), 0
        for batch in batched(reader.record(file, path) for path in task.paths):
            labels, done = task.paths[done : done + len(batch)], done + len(batch)
            prefix = f"{storage.shown(task.url)}, group "
            chunks.append(spool.save(f"{task.spool}-{len(chunks)}", packer.pack(batch, 0), prefix, labels))
    names = {"linked": reader.linked, "images": reader.images, "strings": reader.strings}
    return {"chunks": chunks, "left_out": reader.left_out} | {key: sorted(value) for key, value in names.items()}


def _matching(url: str, pattern: str) -> list[str]:
    with files.open_file(url) as file:
        paths = [""]
        for step in pattern.strip("/").split("/"):
            parents = [(path, file.get(path or "/")) for path in paths]
            paths = [
                f"{path}{name}/"
                for path, group in parents
                if isinstance(group, h5py.Group)
                for name in group
                if fnmatch.fnmatchcase(name, step) and not name.startswith("#")
            ]
        kinds = {path[:-1]: type(file.get(path[:-1])) for path in paths}
        if broken := [path for path, kind in kinds.items() if kind is type(None)]:
            raise DataError(f"{storage.shown(url)}: {listing(broken)} links to something that cannot be opened.")
        groups = [path for path, kind in kinds.items() if kind is h5py.Group]
        if not kinds:
            raise UsageError(
                f"{storage.shown(url)}: no group matches {pattern!r}. Its top level has {listing(list(file))}."
            )
    return sorted(groups or kinds, key=natural)


def survey_groups(
    urls: Sequence[str],
    pattern: str,
    features: Mapping[str, str] | None,
    raw: bool,
    options: ImageOptions,
    context: Context,
) -> Survey:
    tasks: list[_Task] = []
    for url in urls:
        paths = _matching(url, pattern)
        for start in range(0, len(paths), _GROUPS_A_TASK):
            scratch = storage.join(context.scratch, f"groups-{len(tasks)}")
            tasks.append(_Task(url, paths[start : start + _GROUPS_A_TASK], scratch))
    results = context.map(
        "Reading groups", partial(_spool_groups, features=features, raw=raw, casts=dict(context.casts)), tasks
    )
    spooled = spool.Spool([chunk for result in results for chunk in result["chunks"]])
    context.admit(spooled.problems, spooled.count)
    linked, images, strings = (
        sorted({n for result in results for n in result[key]}) for key in ("linked", "images", "strings")
    )
    left_out = {path: reason for result in results for path, reason in result["left_out"].items()}
    observed = scan(context, spooled.part, spooled.spans(), images=images) if images else spooled.observed
    found, recipes = observed.infer(options, context)
    if not images:
        options.require_unused()
    for name, path in (features or {}).items():
        if name in left_out:
            raise DataError(f"{path} cannot be converted: {left_out[name]}.")
        if not any(f"{known}/".startswith(f"{name}/") for known in found):
            raise unknown("dataset", path, found)
    for name in set(strings) - observed.binary - set(images):
        found[name] = found[name].retyped(dtype="text")
    found[KEY] = replace(found[KEY], provenance=True)
    stamp = partial(file_stamps, [*urls, *linked])
    return Survey(
        found, spooled.count, sum(observed.sizes.values()), spooled.part, stamp, left_out_notes(left_out), recipes
    )
