"""Zarr stores of versions 2 and 3 as trees, through the zarr library. Nothing is ever unpickled.

A store is a folder that can be listed; consolidated metadata is not used. Arrays that name their dimensions, as
xarray's do, follow the rules of `netcdf`. Zarr stores no chunk of only the fill value, so only the main array is asked
about records that were never written.
"""

import asyncio
import base64
import json
import math
import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from shardwright import limits, storage
from shardwright.converters.arrays.tree import (
    LONE,
    XARRAY,
    ArrayFile,
    DamagedFile,
    Spans,
    StoredArray,
    StoredGroup,
    Tree,
    Unreadable,
    WalkFindings,
    chunk_spans,
    is_array,
    join_path,
)
from shardwright.converters.source import LeftOut
from shardwright.errors import Error, missing_extra
from shardwright.storage import remote

METADATA = ("zarr.json", ".zarray", ".zgroup")
_DIMENSIONS = "_ARRAY_DIMENSIONS"
_CHUNK_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")


class ZarrArray(StoredArray):
    def __init__(self, array: Any, url: str, path: str) -> None:
        self._array, self.url = array, url
        self.shape, self.dtype = array.shape, array.dtype
        # A shard is what is written or not, and is read most cheaply whole.
        self.chunks = array.shards or array.chunks
        if self.dtype == object:  # Bytes of any length; the library refuses other objects.
            self.dtype = h5py.string_dtype("ascii")
        attributes = _attributes(array)
        names = attributes.get(_DIMENSIONS, getattr(array.metadata, "dimension_names", None))
        group = path.rpartition("/")[0]
        self.dimensions = (
            () if names is None else tuple(join_path(group, str(name)) if name else None for name in names)
        )
        if isinstance(attributes.get("_FillValue"), str):  # xarray writes a float so in version 3.
            with suppress(ValueError, struct.error):
                (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(attributes["_FillValue"]))
        elif _DIMENSIONS in attributes and self.dtype.kind in "iuf" and array.fill_value:
            # In version 2 it writes the array's own fill value. But 0 is only the library's default.
            attributes.setdefault("_FillValue", array.fill_value)
        self.attrs = attributes

    def __getitem__(self, index: Any) -> Any:
        try:
            return np.asarray(self._array[index])
        except (OSError, Error):
            raise
        except Exception as error:  # Each codec has its own errors for a damaged chunk.
            raise OSError(str(error) or type(error).__name__) from error

    @cached_property
    def written_chunks(self) -> list[list[int]]:
        keys = filter(None, map(_CHUNK_KEY.fullmatch, storage.walk(self.url)))
        places = (list(map(int, re.split("[./]", key[1]))) for key in keys)
        return [place for place in places if len(place) == self.ndim]


def _attributes(node: Any) -> dict[str, Any]:
    """JSON's lists become arrays, as HDF5 has them. Those that fit no array, and objects, are passed over."""
    attributes = {}
    for name, value in node.attrs.asdict().items():
        with suppress(ValueError):
            if isinstance(value, str) or name == _DIMENSIONS:
                attributes[name] = value
            elif np.asarray(value).dtype != object:
                attributes[name] = np.asarray(value)[()]
    return attributes


class _Refused(StoredGroup):
    """An array that is not opened. Its one attribute is the reason."""


class ZarrTree(Tree):
    """Consolidated metadata is not used, since it goes stale when an array grows."""

    dialect = XARRAY  # Only arrays that name their dimensions are read by its rules.
    writes_all_chunks = False

    def __init__(self, file: ArrayFile) -> None:
        try:
            import zarr
        except ImportError as error:
            raise missing_extra("zarr", "zarr") from error
        self.file, self._zarr = file, zarr
        root = self._open(file.url, LONE)
        if isinstance(root, _Refused):
            raise DamagedFile(f"{file.shown}: {root.attrs['reason']}.")
        self.is_lone = is_array(root)
        self._nodes: dict[str, Any] = {"": StoredGroup(), LONE: root} if self.is_lone else {"": root}

    def _open(self, url: str, path: str) -> Any:
        name = next((name for name in METADATA if storage.is_file(storage.join(url, name))), None)
        if name is None:
            return None
        text = storage.read(storage.join(url, name))
        try:
            if any("pickle" in codec.lower() for codec in _codecs(json.loads(text))):
                return _Refused({"reason": "it holds pickles, which are never loaded"})
            with warnings.catch_warnings(action="ignore"):
                version = 3 if name == "zarr.json" else 2
                if name == ".zgroup" or json.loads(text).get("node_type") == "group":
                    group = self._zarr.open_group(_store(url), mode="r", zarr_format=version, use_consolidated=False)
                    return StoredGroup(_attributes(group))
                array = ZarrArray(self._zarr.open_array(store=_store(url), mode="r", zarr_format=version), url, path)
        except (OSError, Error):
            raise
        except Exception as error:  # Metadata that is damaged, or names a codec or a type that the library lacks.
            return _Refused({"reason": f"the zarr library cannot open it ({error})"})
        if math.prod(array.chunks or ()) * array.dtype.itemsize > 4 * limits.RECORD_BYTES and not array._array.shards:
            return _Refused({"reason": "its chunks are too large to unpack. Save it with smaller ones"})
        return array

    def find(self, path: str) -> Any:
        if path not in self._nodes and not self.is_lone and ".." not in path.split("/"):
            self._nodes[path] = self._open(storage.join(self.file.url, path), path)
        return self._nodes.get(path)

    def children(self, path: str) -> list[str]:
        if self.is_lone:
            return [LONE]
        names = storage.names(storage.join(self.file.url, path) if path else self.file.url)
        return [name for name in names if name not in METADATA and self.find(join_path(path, name)) is not None]

    def walk(self, path: str, findings: WalkFindings, *, aliases: bool = False) -> dict[str, Any]:
        if path.count("/") > limits.NESTING:
            raise DamagedFile(f"its groups nest over {limits.NESTING} deep.")
        if not isinstance(self[path], _Refused):
            return super().walk(path, findings)
        url = storage.join(self.file.url, path)
        findings.leave_out(LeftOut(path, self[path].attrs["reason"], sum(size for _, (size, _) in stamps(url))))
        return {}

    def require_readable(self, array: Any) -> None:
        if len(array.dimensions) not in (0, array.ndim):
            raise Unreadable("it names another number of dimensions than it has")

    def dimensions(self, array: Any) -> tuple[str | None, ...]:
        dimensions: tuple[str | None, ...] = array.dimensions
        return dimensions

    def is_whole(self, path: str, array: Any, findings: WalkFindings) -> bool:
        """A vector that is all zeros for a stretch is usual."""
        counts = (math.ceil(size / step) for size, step in zip(array.shape, array.chunks, strict=True))
        return array.ndim < 2 or len(array.written_chunks) >= math.prod(counts)

    def written_spans(self, array: Any, axis: int) -> Spans:
        starts = {place[axis] * array.chunks[axis] for place in array.written_chunks}
        return chunk_spans(array, axis, (start for start in starts if start < array.shape[axis]))


def _store(url: str) -> Any:
    """A bucket is read through `storage`, which has its credentials, and retries."""
    from zarr.storage import LocalStore, MemoryStore

    def read(key: str, wanted: Any) -> bytes | None:
        file = storage.join(url, key)
        if not storage.is_file(file):
            return None
        if hasattr(wanted, "suffix"):
            return storage.read(file, max(0, storage.size(file) - wanted.suffix))
        return storage.read(file, getattr(wanted, "start", getattr(wanted, "offset", 0)), getattr(wanted, "end", None))

    class Bucket(MemoryStore):  # type: ignore[misc]
        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            data = await asyncio.to_thread(read, key, byte_range)
            return None if data is None else prototype.buffer.from_bytes(data)

    return Bucket(read_only=True) if storage.is_remote(url) else LocalStore(url, read_only=True)


def _codecs(metadata: Any) -> Iterator[str]:
    """The name of every codec at any depth, as shards nest them."""
    if isinstance(metadata, Mapping):
        yield from (str(metadata[key]) for key in ("id", "name") if key in metadata)
        metadata = [value for key, value in metadata.items() if key not in ("attributes", "consolidated_metadata")]
    if isinstance(metadata, list):
        for item in metadata:
            yield from _codecs(item)


def stamps(url: str) -> list[tuple[str, tuple[int, str]]]:
    """The size and the stamp of each file of a store. A bucket gives them with its listing."""
    if not storage.is_remote(url):
        return sorted((name, storage.stamp(storage.join(url, name))) for name in storage.walk(url))
    found = []
    for entry in remote.entries(url):
        name = entry["name"].rstrip("/").rpartition("/")[2]
        if entry["type"] != "directory":
            found.append((name, remote.stamp(entry)))
        elif not url.endswith(entry["name"].rstrip("/")):
            found += [(f"{name}/{own}", stamp) for own, stamp in stamps(storage.join(url, name))]
    return sorted(found)
