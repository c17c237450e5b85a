"""Read rows of a dataset in slabs of whole chunks, inflating gzip outside h5py's process-wide lock."""

import itertools
import math
import zlib
from typing import Any

import h5py
import numpy as np

from shardwright.converters.hdf5.fields import Field
from shardwright.converters.hdf5.files import LOCK
from shardwright.format.dtypes import Array

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_SMALLEST_DIRECT_CHUNK = 4096  # Below this, a Python call for each chunk costs more than the lock.


class Slabs:
    """Serves ascending rows below `stop`. It holds one slab, of about `budget` bytes at most."""

    def __init__(self, dataset: Any, field: Field, stop: int, budget: int) -> None:
        self._dataset, self._axis, self._stop = dataset, field.axis or 0, stop
        self._shape, self._chunks, self._dtype = dataset.shape, dataset.chunks, dataset.dtype
        chunk_rows = self._chunks[self._axis] if self._chunks and not self._dtype.hasobject else 1
        self._most = max(1, budget // max(1, field.record_bytes))
        self._band = min(chunk_rows, self._most)
        with LOCK:
            self._filters = _direct_filters(dataset)
        self._start, self._slab = 0, np.zeros(0)

    def take(self, rows: Array) -> Array:
        """The records at `rows`, along a new first axis."""
        pieces = []
        while len(rows):
            if not self._start <= rows[0] < self._start + len(self._slab):
                self._start = int(rows[0])
                reach = rows[np.searchsorted(rows, self._start + self._most) - 1]
                self._slab = self.read(self._start, min(self._stop, (int(reach) // self._band + 1) * self._band))
            held, rows = np.split(rows, [np.searchsorted(rows, self._start + len(self._slab))])
            first, last = held[0] - self._start, held[-1] - self._start
            pieces.append(
                self._slab[first : last + 1] if last - first == len(held) - 1 else self._slab[held - self._start]
            )
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def read(self, start: int, stop: int) -> Array:
        slab = self._inflated(start, stop) if self._filters else None
        if slab is None:
            slab = self._dataset[(slice(None),) * self._axis + (slice(start, stop),)]
        return np.moveaxis(slab, self._axis, 0)

    def _inflated(self, start: int, stop: int) -> Array | None:
        """None where a chunk is unwritten, unfiltered or damaged: h5py knows what to make of those."""
        bounds = [(start, stop) if axis == self._axis else (0, size) for axis, size in enumerate(self._shape)]
        slab = np.empty([high - low for low, high in bounds], self._dtype)
        size, width = math.prod(self._chunks) * self._dtype.itemsize, self._dtype.itemsize
        corners = (range(low - low % step, high, step) for (low, high), step in zip(bounds, self._chunks, strict=True))
        for corner in itertools.product(*corners):
            try:
                with LOCK:
                    skipped, packed = self._dataset.id.read_direct_chunk(corner)
                inflater = zlib.decompressobj()
                data = np.frombuffer(inflater.decompress(packed, size + 1), np.uint8)
            except (OSError, RuntimeError, ValueError, MemoryError, zlib.error):
                return None
            if skipped or len(data) != size or not inflater.eof:
                return None
            if _SHUFFLE in self._filters and width > 1:
                data = np.stack(list(data.reshape(width, -1)), axis=1)
            into, out_of = [], []
            for at, step, (low, high) in zip(corner, self._chunks, bounds, strict=True):
                first, last = max(at, low), min(at + step, high)
                into.append(slice(first - low, last - low))
                out_of.append(slice(first - at, last - at))
            slab[tuple(into)] = data.view(self._dtype).reshape(self._chunks)[tuple(out_of)]
        return slab


def _direct_filters(dataset: Any) -> tuple[int, ...]:
    """The dataset's filters, if its chunks are plain numbers that zlib and NumPy can restore."""
    dtype = dataset.dtype
    if (
        not dataset.chunks
        or dtype.kind not in "iuf"
        or math.prod(dataset.chunks) * dtype.itemsize < _SMALLEST_DIRECT_CHUNK
    ):
        return ()
    properties = dataset.id.get_create_plist()
    filters = tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))
    is_plain = dataset.id.get_type().equal(h5py.h5t.py_create(dtype))
    return filters if is_plain and filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) else ()
