"""Whether a dataset's values are all there. Where they are not, HDF5 gives fill values and no error."""

import math
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import h5py

from shardwright.converters.hdf5.files import DAMAGE
from shardwright.converters.hdf5.tree import on_a_store
from shardwright.errors import DataError

_DEEPEST_VIRTUAL = 16


@dataclass
class Backing:
    """What some datasets' values come from.

    Attributes:
        linked: The other files that hold some of them.
        unwritten: The datasets with parts that were never written.
    """

    is_remote: bool
    linked: set[str] = field(default_factory=set)
    unwritten: set[str] = field(default_factory=set)

    def check(self, path: str, dataset: Any, depth: int = 0) -> None:
        """Raises DataError where values are lost."""
        properties = dataset.id.get_create_plist()
        layout = properties.get_layout()
        if layout == h5py.h5d.VIRTUAL:
            self._check_virtual(path, dataset, depth)
        elif properties.get_external_count():
            self._check_external(path, dataset)
        elif layout == h5py.h5d.CHUNKED:
            counts = (math.ceil(size / step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
            if dataset.id.get_num_chunks() < math.prod(counts):
                self.unwritten.add(path)
        elif not dataset.id.get_storage_size() and dataset.size:
            self.unwritten.add(path)

    def _check_external(self, path: str, dataset: Any) -> None:
        if self.is_remote:
            raise DataError(f"{path} keeps its values in {dataset.external[0][0]}. {on_a_store()}")
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix() or b"")
        left = dataset.size * dataset.id.get_type().get_size()
        for name, offset, size in dataset.external:
            needed = min(size, left)
            if not needed:
                continue
            left -= needed
            source = os.path.abspath(os.path.join(prefix, name))
            if not os.path.isfile(source):
                raise DataError(
                    f"{path} keeps its values in {source}, which is missing. "
                    "HDF5 looks for such a file from the current folder."
                )
            if os.path.getsize(source) < offset + needed:
                raise DataError(
                    f"{path} keeps its values in {source}, which has {os.path.getsize(source):,} bytes "
                    f"and needs {offset + needed:,}."
                )
            self.linked.add(source)

    def _check_virtual(self, path: str, dataset: Any, depth: int) -> None:
        if depth > _DEEPEST_VIRTUAL:
            raise DataError(f"{path} is a virtual dataset whose sources lead round in a circle.")
        mapped = 0
        for source in dataset.virtual_sources():
            is_pattern = "%b" in source.file_name + source.dset_name
            if self.is_remote and source.file_name != ".":
                raise DataError(f"{path} is a virtual dataset over {source.file_name}. {on_a_store()}")
            if is_pattern or _is_unlimited(source.vspace):  # It is as long as the sources that exist.
                mapped = dataset.size
            else:
                mapped += source.vspace.get_select_npoints()
            if not is_pattern:
                self._check_source(path, dataset, source, depth)
        if mapped < dataset.size:
            self.unwritten.add(path)

    def _check_source(self, path: str, dataset: Any, source: Any, depth: int) -> None:
        def lost(what: str) -> DataError:
            return DataError(f"{path} is a virtual dataset whose source {what}.")

        with ExitStack() as stack:
            root, name = dataset.file, source.dset_name
            if source.file_name != ".":
                url = _located(source.file_name.replace("%%", "%"), dataset)
                if not os.path.exists(url):
                    raise lost(f"{url} is missing")
                try:
                    root = stack.enter_context(h5py.File(url, "r"))
                except OSError as error:
                    raise lost(f"{url} cannot be opened ({error})") from error
                self.linked.add(url)
                name = f"{url}:{name}"
            try:
                target = root[source.dset_name.replace("%%", "%")]
            except DAMAGE:
                target = None
            if not isinstance(target, h5py.Dataset):
                raise lost(f"{name} is missing")
            if target.file.id != root.id:
                if self.is_remote:
                    raise DataError(f"{path} is a virtual dataset over a link to another file. {on_a_store()}")
                self.linked.add(os.path.abspath(target.file.filename))
            if not _covers(target, source):
                raise lost(f"{name} has the shape {target.shape}, which is less than is taken from it")
            self.check(path, target, depth + 1)


def _located(name: str, dataset: Any) -> str:
    """Where HDF5 finds a virtual dataset's source: the first of these places that has it."""
    places = []
    if os.path.isabs(name):
        places.append(name)
        name = os.path.basename(name)
    folder = os.path.dirname(dataset.file.filename)
    for prefix in filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(":")):
        places.append(os.path.join(prefix.replace("${ORIGIN}", folder), name))
    places += [os.path.join(folder, name), name]
    return os.path.abspath(next(filter(os.path.exists, places), places[0]))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


def _covers(target: Any, source: Any) -> bool:
    if _is_unlimited(source.vspace):
        return True
    if source.src_space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return bool(target.size >= source.vspace.get_select_npoints())
    _, ends = source.src_space.get_select_bounds()
    return len(ends) == target.ndim and all(end < size for end, size in zip(ends, target.shape, strict=True))
