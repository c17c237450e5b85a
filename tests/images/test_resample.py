"""The compiled loops against NumPy, with no TensorFlow, so that they also run under sanitizers."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardwright.images import _resample
from shardwright.readers.transforms import resampling
from support import assert_same, noise

seeded = settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 40), st.integers(1, 6))


@seeded
@given(SHAPES, SHAPES, st.integers(1, 3), st.sampled_from(["uint8", "float32"]))
def test_a_resize_is_the_product_with_the_matrices_of_its_taps(old_shape, new_shape, width, dtype):
    rng, old = np.random.default_rng(old_shape), noise(*old_shape).astype(dtype)
    taps, matrices = [], []
    for old_side, new_side in zip(old_shape[:2], new_shape[:2], strict=True):
        own_width = min(width, old_side)
        starts = rng.integers(old_side - own_width + 1, size=new_side, dtype=np.int32)
        weights = np.float32(rng.dirichlet(np.ones(own_width), new_side))
        taps.append((starts.tobytes(), weights.tobytes()))
        matrices.append(np.zeros((new_side, old_side)))
        np.put_along_axis(matrices[-1], starts[:, None] + np.arange(own_width), weights, 1)
    new = np.empty((*new_shape[:2], old_shape[2]), dtype)
    _resample.resample(old, new, *taps)
    expected = np.einsum("yi,xj,ijc->yxc", *matrices, old, optimize=True)
    np.testing.assert_allclose(new, expected, rtol=0, atol=0.501 if dtype == "uint8" else 0.001)


@seeded
@given(SHAPES, st.integers(-3, -1), st.sampled_from(["uint8", "bool", "int16", "complex64", ml_dtypes.bfloat16]))
def test_a_flip_is_numpy_s(shape, axis, dtype):
    values = noise(*shape).astype(dtype)
    assert_same(resampling.reverse(values, axis), np.flip(values, axis))


@seeded
@given(
    SHAPES,
    st.integers(-3, 0),
    st.sampled_from(["uint8", "int16", "float32", "bool"]),
    st.sampled_from(["float32", "float64"]),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([1, -1]),
)
def test_a_change_of_scale_is_numpy_s_to_the_last_bit(shape, axis, dtype, wide, by_channel, step):
    rng, values = np.random.default_rng(shape), noise(*shape).astype(dtype)[:, ::step]
    along_axis = (shape[axis], *[1] * (-axis - 1)) if axis else ()
    origin, factor = (np.asarray(rng.normal(size=along_axis if own else ()), wide) for own in by_channel)
    found = resampling.rescale(values, origin, factor, np.empty(shape, wide))
    assert_same(found, (values.astype(wide) - origin) * factor)


def test_the_compiled_loops_refuse_what_would_reach_outside_an_array():
    old, new, weights = noise(4, 4, 3), noise(1, 1, 3), np.float32([0.5, 0.5]).tobytes()
    inside, outside = ((np.int32([start]).tobytes(), weights) for start in (2, 3))
    for arguments in [(old, new, inside, outside), (old[:, ::-1], new, inside, inside), (old, old, inside, inside)]:
        with pytest.raises(ValueError, match="do not fit"):
            _resample.resample(*arguments)
    with pytest.raises(ValueError, match="whole rows"):
        _resample.mirror(old, new, 12, 3)
    for arguments in [(old, weights, weights, 1), (None, b"", b"", 1), (None, weights, b"", 1), (new, *inside, 0)]:
        with pytest.raises(ValueError, match="do not fit"):
            _resample.rescale(np.zeros(3, np.float32), *arguments)
