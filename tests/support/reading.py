"""Records of every type, and a comparison of batches."""

import itertools

import numpy as np

from shardwright.schema import dtypes
from support import assert_same

DTYPES = [*dtypes.NAMES, "datetime64[ms]"]
SHAPES = [(), (3,), (2, 1, 2), (None,), (None, 2), (2, None), (None, None)]
_STRINGS = {"text": ["", "é\0", "007", "猫" * 50], "bytes": [b"", b"\0", b"\xff\0\0", b"x" * 200]}


def _value(dtype, shape, rng):
    size = int(np.prod(shape))
    if dtype in _STRINGS:
        return np.array([_STRINGS[dtype][i] for i in rng.integers(0, 4, size)], object).reshape(shape)[()]
    kind = dtypes.numpy_dtype(dtype)
    if dtype in ("bool", *dtypes.FLOATS, *dtypes.COMPLEX):
        return np.asarray(rng.integers(-1, 2, shape) * 1.5).astype(kind)[()]
    return np.frombuffer(rng.bytes(size * kind.itemsize), kind).reshape(shape)[()]


def random_records(types, count):
    """A feature f0, f1 and so on for each (dtype, shape, whether it has gaps). Variable axes go from 0 to 3."""
    rng = np.random.default_rng(0)
    records = [{} for _ in range(count)]
    for number, (dtype, shape, has_gaps) in enumerate(types):
        for row, record in enumerate(records):
            sizes = [size or (3 - row - axis * row) % 4 for axis, size in enumerate(shape)]
            record[f"f{number}"] = None if has_gaps and row % 3 == 2 else _value(dtype, sizes, rng)
    return records


def first(batches, count):
    return list(itertools.islice(batches, count))


def assert_same_batches(found, expected):
    """Equal in structure, and in each array's dtype, shape and bits."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[name] for name in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for own, other in zip(found, expected, strict=True):
            assert_same_batches(own, other)
    else:
        assert_same(found, expected)
