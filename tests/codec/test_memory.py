"""Memory is used again once nothing refers to it, and never before."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from shardwright.codec.memory import Recycler

SHAPE = (256, 128)


def as_torch(array):
    return pytest.importorskip("torch").from_numpy(array)[3:].T


def in_a_cycle(array):
    cycle = [array]
    cycle.append(cycle)
    return cycle


HOLDERS = {
    "array": lambda array: array,
    "view of a view": lambda array: array[1:].T[::2],
    "empty view": lambda array: array[:0],
    "memoryview": lambda array: array[5].data,
    "strided": lambda array: np.lib.stride_tricks.sliding_window_view(array, 2, axis=0),
    "dlpack": np.from_dlpack,
    "arrow": lambda array: pa.array(array.reshape(-1)),
    "cycle": in_a_cycle,
}


@pytest.mark.parametrize(
    "hold",
    [*(pytest.param(hold, id=name) for name, hold in HOLDERS.items()), pytest.param(as_torch, marks=pytest.mark.slow)],
)
def test_whatever_shares_an_array_s_memory_keeps_it(hold):
    memory = Recycler()
    array = memory.empty(SHAPE, np.float32)
    address, holder = array.ctypes.data, hold(array)
    del array
    other = memory.empty(SHAPE, np.float32)
    assert other.ctypes.data != address
    del holder
    gc.collect(1)
    assert memory.empty(SHAPE, np.float32).ctypes.data == address


def test_threads_never_get_the_same_memory():
    memory = Recycler()

    def fill_and_check(number):
        arrays = [memory.take(70_000 + 100 * number) for _ in range(3)]
        for place, array in enumerate(arrays):
            array[:] = (number + place) % 256
        return all((array == (number + place) % 256).all() for place, array in enumerate(arrays))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fill_and_check, range(300)))


def test_blocks_that_are_no_longer_needed_are_let_go():
    memory = Recycler()
    tracemalloc.start()
    try:
        hoard = [memory.take(1 << 20) for _ in range(100)]
        assert tracemalloc.get_traced_memory()[0] > 100 << 20
        del hoard
        for _ in range(100):
            memory.take(1 << 20)
        assert tracemalloc.get_traced_memory()[0] < 3 << 20
    finally:
        tracemalloc.stop()
