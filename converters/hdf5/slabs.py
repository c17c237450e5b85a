"""Read rows of a dataset in slabs of whole chunks, inflating gzip outside h5py's process-wide lock."""

import itertools
import math
import zlib
from typing import Any

import h5py
import numpy as np

from shardwright.converters.hdf5 import lock
from shardwright.format.dtypes import Array

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_SMALLEST_DIRECT_CHUNK = 4096  # Below this, a Python call for each chunk costs more than the lock.


class Slabs:
    """Serves ascending rows below `stop`. It holds one slab, of about `budget` bytes at most."""

    def __init__(self, dataset: Any, axis: int, stop: int, budget: int) -> None:
        self._dataset, self._axis, self._stop = dataset, axis, stop
        self._shape, self._chunks, self._dtype = dataset.shape, dataset.chunks, dataset.dtype
        row_bytes = math.prod(self._shape[:axis] + self._shape[axis + 1 :]) * self._dtype.itemsize
        self._most_rows = max(1, budget // max(1, row_bytes))
        # A slab ends where a band of chunks does, so that no chunk is inflated twice.
        self._band = 1
        if self._chunks and not self._dtype.hasobject:
            self._band = min(self._chunks[axis], self._most_rows)
        self._filters, self._lock = _direct_filters(dataset), lock.held()
        self._start, self._slab = 0, np.zeros(0)

    def take(self, rows: Array) -> Array:
        """The records at `rows`, along a new first axis."""
        taken = []
        while len(rows):
            if not self._start <= rows[0] < self._start + len(self._slab):
                self._load(rows)
            held, rows = np.split(rows, [np.searchsorted(rows, self._start + len(self._slab))])
            first, last = held[0] - self._start, held[-1] - self._start
            if last - first == len(held) - 1:
                taken.append(self._slab[first : last + 1])
            else:
                taken.append(self._slab[held - self._start])
        return taken[0] if len(taken) == 1 else np.concatenate(taken)

    def _load(self, rows: Array) -> None:
        """Read the slab that starts at the first of `rows`."""
        start = int(rows[0])
        last = int(rows[np.searchsorted(rows, start + self._most_rows) - 1])
        band_end = (last // self._band + 1) * self._band
        self._start, self._slab = start, self.read(start, min(self._stop, band_end))

    def read(self, start: int, stop: int) -> Array:
        slab = self._inflated(start, stop) if self._filters else None
        if slab is None:
            slab = self._dataset[(slice(None),) * self._axis + (slice(start, stop),)]
        return np.moveaxis(slab, self._axis, 0)

    def _inflated(self, start: int, stop: int) -> Array | None:
        """None where a chunk is unwritten, unfiltered or damaged: h5py knows what to make of those."""
        bounds = [(start, stop) if axis == self._axis else (0, size) for axis, size in enumerate(self._shape)]
        slab = np.empty([high - low for low, high in bounds], self._dtype)
        corners = (range(low - low % step, high, step) for (low, high), step in zip(bounds, self._chunks, strict=True))
        for corner in itertools.product(*corners):
            chunk = self._chunk(corner)
            if chunk is None:
                return None
            into, out_of = [], []
            for at, step, (low, high) in zip(corner, self._chunks, bounds, strict=True):
                first, last = max(at, low), min(at + step, high)
                into.append(slice(first - low, last - low))
                out_of.append(slice(first - at, last - at))
            slab[tuple(into)] = chunk[tuple(out_of)]
        return slab

    def _chunk(self, corner: tuple[int, ...]) -> Array | None:
        width = self._dtype.itemsize
        size = math.prod(self._chunks) * width
        try:
            with self._lock:
                skipped_filters, packed = self._dataset.id.read_direct_chunk(corner)
            inflater = zlib.decompressobj()
            data = np.frombuffer(inflater.decompress(packed, size + 1), np.uint8)
        except (OSError, RuntimeError, ValueError, MemoryError, zlib.error):
            return None
        if skipped_filters or len(data) != size or not inflater.eof:
            return None
        if _SHUFFLE in self._filters and width > 1:
            data = np.stack(list(data.reshape(width, -1)), axis=1)
        return np.reshape(data.view(self._dtype), self._chunks)


def _direct_filters(dataset: Any) -> tuple[int, ...]:
    """The dataset's filters, if its chunks are plain numbers that zlib and NumPy can restore."""
    dtype = dataset.dtype
    if lock.find() is None or not dataset.chunks or dtype.kind not in "iuf":
        return ()
    if math.prod(dataset.chunks) * dtype.itemsize < _SMALLEST_DIRECT_CHUNK:
        return ()
    with lock.held():
        properties = dataset.id.get_create_plist()
        filters = tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))
        is_plain = dataset.id.get_type().equal(h5py.h5t.py_create(dtype))
    return filters if is_plain and filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) else ()
