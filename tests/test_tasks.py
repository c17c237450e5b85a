import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import tasks
from shardwright.validation.report import Example, Problem
from support import assert_same

KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
VALUES = st.recursive(
    KEYS | st.floats(allow_nan=False) | st.sets(KEYS) | st.lists(st.tuples(KEYS, KEYS)).map(Counter),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_plain_values_come_back_with_their_types(value):
    found = tasks.loads(tasks.dumps(value))
    assert (found, type(found)) == (value, type(value))


def test_dataclasses_and_arrays_come_back():
    problem = Problem("shape", "it is odd", examples=(Example("here", record=3),))
    array = np.arange(6, dtype=np.uint16).reshape(2, 3).T
    found = tasks.loads(tasks.dumps([problem, b"x", array]))
    assert found[:2] == [problem, b"x"]
    assert_same(found[2], array)


def test_a_class_that_is_not_loaded_is_never_imported():
    @dataclass
    class Stranger:
        pass

    Stranger.__module__ = "this"
    with pytest.raises(ValueError, match="Stranger"):
        tasks.loads(tasks.dumps(Stranger()))
    assert "this" not in sys.modules


@pytest.mark.parametrize("size", [0, 10, 20, -1])
def test_a_cut_off_result_is_refused(size):
    with pytest.raises(ValueError, match="work file"):
        tasks.loads(tasks.dumps({"a": np.arange(9)})[:size])
