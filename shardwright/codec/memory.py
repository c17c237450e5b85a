"""Memory that is used again once nothing refers to it. A fresh page costs more than filling it does.

An array from a `Recycler` has a `_Loan` as its base. Every view, `memoryview`, Arrow buffer, PyTorch tensor and JAX
array that shares its memory keeps that loan alive, just as it would keep NumPy from freeing the memory. So a block
comes back at the very moment at which it would otherwise be freed, and never before.
"""

import math
import threading
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from shardwright.schema.dtypes import Array

_SMALLEST_BYTES = 1 << 16  # Below this, the C library recycles memory by itself.
_ALIGNMENT = 64  # A cache line, and what JAX needs to take an array without a copy.
_HUGE_PAGE = 1 << 21  # NumPy asks Linux for these, and gets them only where a whole one fits.
_SPARE_SHARE = 8  # A new block is larger by 1 in so many, so that it also fits a next array of about that size.
_VERY_LARGE_BYTES = 1 << 26
_PATIENCE = 64  # A free block is let go when so many arrays have had no use for it.


class Recycler:
    """Gives out uninitialised arrays. Any thread may take one, and any thread may drop one."""

    def __init__(self) -> None:
        # The garbage collector may end a loan in the middle of `take`, so a loan must not need the lock.
        self._returned: deque[Array] = deque(maxlen=_PATIENCE)
        self._free: list[tuple[int, Array]] = []  # Each with the count of `_taken` when it came back, oldest first.
        self._taken = 0
        self._lock = threading.Lock()

    def take(self, size: int) -> Array:
        """`size` bytes."""
        if size < _SMALLEST_BYTES:
            return np.empty(size, np.uint8)
        block = self._find_free(size)
        if block is None:
            alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else _ALIGNMENT
            length = -(-(size + size // _SPARE_SHARE) // alignment) * alignment
            block = np.empty(length + alignment, np.uint8)
            block = block[-block.ctypes.data % alignment :][:length]
        return np.asarray(_Loan(block, size, self._returned))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Like `np.empty`."""
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        return self.take(size).view(dtype).reshape(shape)

    def _find_free(self, size: int) -> Array | None:
        """Of the blocks that fit, the last to have come back: it is the likeliest to be in the processor's cache."""
        with self._lock:
            self._taken += 1
            self._free = [(since, block) for since, block in self._free if self._taken - since <= _PATIENCE]
            while self._returned:
                self._free.append((self._taken, self._returned.popleft()))
            for place in reversed(range(len(self._free))):
                if size <= len(self._free[place][1]) < 2 * size:
                    return self._free.pop(place)[1]
            # A very large record must be gone before the next one takes its memory.
            self._free = [(since, block) for since, block in self._free if len(block) < _VERY_LARGE_BYTES]
        return None


class _Loan:
    """The first bytes of a block, for as long as any array is built on them."""

    def __init__(self, block: Array, size: int, returned: deque[Array]) -> None:
        self._block, self._returned = block, returned
        self.__array_interface__ = block[:size].__array_interface__

    def __del__(self) -> None:
        self._returned.append(self._block)
