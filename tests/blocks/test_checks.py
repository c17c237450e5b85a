import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.blocks.checks import cast_numbers, prints_back
from shardwright.schema import dtypes

REAL = ("bool", *dtypes.INTEGERS, "float16", "float32", "float64")
EDGES = [
    0,
    1,
    -1,
    2,
    0.5,
    255,
    256,
    2049,
    65535,
    2**24 + 1,
    2**31,
    2**53 + 1,
    2**63 - 1,
    2**63,
    2**64 - 1,
    2**64,
    -(2**63),
]


@pytest.mark.parametrize("source", REAL)
def test_a_value_is_marked_exactly_when_the_cast_changes_it(source):
    with np.errstate(all="ignore"):
        if source in dtypes.INTEGERS:
            values = np.array([v for v in EDGES if np.iinfo(source).min <= v <= np.iinfo(source).max], source)
        else:
            values = np.array([*map(float, EDGES), math.inf, math.nan]).astype(source)
    for target in REAL:
        cast, wrong = cast_numbers(values, target)
        # Python compares an int with a float exactly.
        changed = [a != b and not (a != a and b != b) for a, b in zip(values.tolist(), cast.tolist(), strict=True)]
        assert wrong.tolist() == changed, target


def test_rounding_allows_lost_digits_but_not_overflow():
    assert cast_numbers(np.array([0.1, 1e300, math.inf]), "float32", rounding=True)[1].tolist() == [False, True, False]


@settings(max_examples=200)
@given(st.floats(allow_nan=False) | st.decimals(-1000, 1000, places=4).map(float))
def test_prints_back_agrees_with_numpy_s_printing(value):
    with np.errstate(over="ignore"):
        assert prints_back(np.array([value]))[0] == (float(str(np.float32(value))) == value)


def test_prints_back_agrees_with_printing_on_shortest_forms_and_their_neighbours():
    rng = np.random.default_rng(0)
    narrow = (rng.normal(size=20_000) * 10.0 ** rng.integers(-20, 9, 20_000)).astype(np.float32)
    values = np.array([float(text) for v in narrow for text in (str(v), f"{v:.6e}", f"{v:.7e}", f"{v:.8e}")])
    assert prints_back(values).tolist() == [float(str(np.float32(value))) == value for value in values]
