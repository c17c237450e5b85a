"""NumPy and TensorFlow give the same batches. TensorFlow's own ops are the oracle for draws and for resizes."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.transforms.backend import SeededDraws
from shardwright.readers.transforms.resampling import METHODS
from support import assert_same, batches, from_dicts, image_bytes, noise, python

SEED = tf.constant([0, 0])
INT64 = st.integers(-(2**63), 2**63 - 1)
seeded = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@settings(seeded, max_examples=30)
@given(INT64, st.lists(INT64, min_size=1, max_size=3), st.integers(1, 23))
def test_draws_are_those_of_tensorflow_s_stateless_ops(key, positions, count):
    draws = SeededDraws(key, positions)
    for row, position in enumerate(positions):
        seed = tf.constant([key, position], tf.int64)
        (uniform,) = draws[row].uniform(lambda drawn, xp: [drawn], count, 2)
        assert_same(uniform, tf.random.stateless_uniform([count, 2], seed).numpy())
        assert_same(
            draws[row].integers(count), tf.random.stateless_uniform([count], seed, 0, 2**31 - 1, tf.int32).numpy()
        )


@settings(seeded, max_examples=60)
@given(st.data(), st.sampled_from(METHODS), st.sampled_from(["uint8", "uint16", "int16", "float32"]), st.booleans())
def test_a_resize_is_within_one_level_of_tensorflow_s(data, method, dtype, antialias):
    axes = data.draw(st.integers(1, 3)) if antialias else 2
    sides = st.tuples(*[st.integers(1, 12 if axes == 3 else 60)] * axes)
    old, new, channels = data.draw(sides), data.draw(sides), data.draw(st.integers(1, 4))
    values = np.random.default_rng(old).integers(0, 2**16, (*old, channels)).astype(dtype)
    resize = T.Resize(new, method) if antialias else T.RandomResizedCrop(new, method=method, scale=(0.5, 1))
    record = {"x": values.reshape(-1, channels)[:, 0] if axes == 1 else values}
    resize.features = ["x"]
    ours, theirs = resize(record, (0, 0))["x"], resize(record, SEED)["x"].numpy()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(np.float64(ours), theirs, rtol=0, atol=1)


@pytest.mark.parametrize("seed", [(0, 0), SEED], ids=["numpy", "tensorflow"])
def test_a_nan_spreads_no_farther_than_the_kernel_and_a_wide_integer_does_not_wrap(seed):
    plane = np.float32(noise(32, 32, 1))
    plane[0, 0] = np.nan
    assert 1 <= np.isnan(T.Resize(16)({"x": plane}, seed)["x"]).sum() <= 16
    assert np.min(T.Resize(3)({"x": np.full((5, 5, 3), 2**31 - 1, np.int32)}, seed)["x"]) > 2**31 - 256


def scene(seed):
    """A scaled pair of a JPEG and a PNG of any size, with a mask, boxes, their labels and points, and some words."""
    rng = np.random.default_rng(seed)
    height, width, count = 20 + seed, 30 - seed, seed % 4
    corners = np.sort(rng.integers(0, 20, (count, 2, 2)), axis=1) + np.array([[0], [2]])
    eyes = np.concatenate([rng.integers(0, 20, (count, 2, 2)) + 0.25, np.full((count, 2, 1), 2)], axis=-1)
    return {
        "small": image_bytes(noise(height, width, 3, seed=seed), "JPEG"),
        "large": image_bytes(noise(2 * height, 2 * width, 3, seed=seed)),
        "mask": noise(height, width, 1, seed=seed) % 3,
        "objects": {"box": np.float32(corners.reshape(count, 4)), "label": np.arange(count), "eyes": np.float32(eyes)},
        "words": np.arange(seed + 1),
        "label": seed % 3 or None,
    }


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("chains"), sw.Feature("uint8", (None, None, 3), kind="image")
    declared = {
        "small": image,
        "large": image,
        "mask": sw.Feature("uint8", (None, None, 1), kind="mask"),
        "objects/box": sw.Feature(kind="boxes"),
        "objects/eyes": sw.Feature("float32", (None, 2, 3), kind="points", swap=[(0, 1)]),
    }
    from_dicts(list(map(scene, range(8))), folder / "scenes", schema=sw.Schema(declared, partial=True))
    scans = [{"scan": np.int16(noise(2, 9, 12, 10, seed=i)), "organs": noise(9, 12, 10, seed=i) % 3} for i in range(4)]
    from_dicts(scans, folder / "scans")
    return folder


@st.composite
def chains(draw, axes):
    """Geometry that ends in a static size, with changes of layout in between, and then changes of values."""
    least, chain, methods = 9 if axes == 3 else 20, [], st.sampled_from(METHODS)
    moves = ["crop", "middle", "resize", "resized crop"]
    for move in [*draw(st.lists(st.sampled_from([*moves, "flip", "turn"]), max_size=3)), draw(st.sampled_from(moves))]:
        size = draw(st.tuples(*[st.integers(5, least)] * axes))
        chain += {
            "crop": [T.RandomCrop(size)],
            "middle": [T.Resize(shorter=least, method=draw(methods))] * (axes == 2) + [T.CenterCrop(size)],
            "resize": [T.Resize(size, draw(methods))],
            "resized crop": [T.RandomResizedCrop(size[-2:], method=draw(methods), antialias=draw(st.booleans()))],
            "flip": [T.RandomFlip(vertical=draw(st.booleans()), depth=axes == 3)],
            "turn": [draw(st.sampled_from([T.ChannelsFirst(), T.ChannelsLast()]))],
        }[move]
        least = min(size) if move in moves else least
    if axes == 3:
        return chain + draw(st.sampled_from([[], [T.Cast("float32")], [T.OneHot(3, features="organs")]]))
    endings = [
        T.BoxFormat("rel_center_xywh"),
        T.Truncate(2),
        T.OneHot(3, features=["label", "mask"]),
        T.Normalize(-1, 1),
    ]
    return chain + draw(st.lists(st.sampled_from(endings), unique=True))


@pytest.mark.slow
@settings(seeded, max_examples=20)
@given(st.data(), st.sampled_from([2, 2, 3]), st.integers(0, 99))
def test_random_chains_give_the_same_batches_in_both(datasets, data, axes, seed):
    chain = data.draw(chains(axes))
    kinds = {
        name: {"kind": kind, "image": "small"} for name, kind in [("objects/box", "boxes"), ("objects/eyes", "points")]
    }
    options = {"kinds": kinds, "pad_value": {"words": -1}} if axes == 2 else {}
    path = datasets / ("scenes" if axes == 2 else "scans")
    reader = sw.Reader(path, batch_size=24, training=True, seed=seed, transforms=chain, **options)
    ours, (theirs,) = next(reader.numpy(start_step=3)), batches(reader.dataset(start_step=3), 1)
    assert ours.keys() == theirs.keys()
    resizes = sum(getattr(transform, "method", "nearest") != "nearest" for transform in chain)
    level = 2 / 255 if any(isinstance(transform, T.Normalize) for transform in chain) else 1
    for name, array in ours.items():
        assert (array.dtype, array.shape) == (theirs[name].dtype, theirs[name].shape)
        room = resizes * level * 1.001 if name in ("small", "large", "scan") else 1e-5 * ("objects/" in name)
        np.testing.assert_allclose(np.float64(array), theirs[name], rtol=0, atol=room, err_msg=name)


@pytest.mark.parametrize("ending", [[], [T.Truncate(9)]], ids=["whole batches", "records"])
def test_values_are_transformed_alike_a_batch_or_a_record_at_a_time(ending):
    from_dicts([{"x": np.arange(1.0, n), "gap": [n, -n] if n > 2 else None, "word": "é" * n} for n in (2, 4)])
    chain = [T.Standardize(mean=2, std=0.5, features=["x", "gap"]), T.Cast("int32", features="x"), *ending]
    reader = sw.Reader("out", batch_size=2, training=False, transforms=chain)
    for (batch,) in (reader.numpy(), batches(reader.dataset())):
        assert_same(batch["x"], np.int32([[-2, 0, 0], [-2, 0, 2]]))
        assert_same(batch["gap"], np.float32([[0, 0], [4, -12]]))
        assert (batch["x__length"].tolist(), batch["word"][0]) == ([1, 3], "éé".encode())


def test_the_last_steps_give_on_stacked_records_what_they_give_on_each():
    from_dicts([{"image": noise(9 + i, 8, 3, seed=i), "x": np.arange(i + 1.0), "gap": i or None} for i in range(3)])
    chain = [
        T.CenterCrop(4),
        T.Standardize(mean=1, std=2, features="x"),
        T.Normalize(mean=[0.1, 0.2, 0.3]),
        T.Standardize(mean=1, std=2, features="gap"),
    ]
    reader = sw.Reader("out", batch_size=3, training=False, transforms=chain)
    stacked, each = next(reader.numpy()), next(reader.numpy(map=lambda record, rng: record))
    assert stacked.keys() == each.keys()
    for name in stacked:
        assert_same(stacked[name], each[name])
    assert_same(stacked["gap"], np.float32([0, 0, 0.5]))


def test_a_record_that_a_transform_cannot_take_is_named():
    from_dicts([{"y": 1}, {"y": 5}])
    with pytest.raises(sw.DataError, match=r"tfrecord, record 1: OneHot has 3 classes, and y holds the id 5"):
        list(sw.Reader("out", batch_size=2, training=False, transforms=T.OneHot(3)).numpy())


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_an_empty_signal_cannot_be_resized(method):
    from_dicts([{"wave": np.ones(length)} for length in (3, 0)])
    reader = sw.Reader("out", batch_size=2, training=False, transforms=T.Resize((4,), method, features="wave"))
    with pytest.raises(sw.DataError, match="record 1: wave is empty"):
        list(reader.numpy())


def test_settings_are_json_that_makes_the_transform_again():
    made = [
        *(
            T.Resize(4),
            T.Resize(shorter=4),
            T.CenterCrop((4, 5)),
            T.RandomCrop(3),
            T.RandomResizedCrop(3, scale=(0.5, 1)),
        ),
        *(T.RandomFlip(swap={"p": [(0, 1)]}), T.ChannelsFirst(), T.ChannelsLast(), T.Cast(np.float16), T.Truncate(2)),
        *(
            T.Normalize(source=(0, 9), mean=np.zeros(3)),
            T.Standardize(std=np.float32(2)),
            T.OneHot(3),
            T.BoxFormat("xywh"),
        ),
    ]
    for transform in made:
        text = json.dumps(transform.settings())
        assert json.dumps(T.BUILT_INS[type(transform).__name__](**json.loads(text)).settings()) == text


@pytest.mark.slow
def test_numpy_and_torch_never_import_tensorflow(datasets):
    pytest.importorskip("torch")
    program = f"""
import sys, shardwright as sw
from shardwright.transforms import *
steps = [RandomResizedCrop(8), RandomFlip(), Standardize(), ChannelsFirst()]
reader = sw.Reader({str(datasets / "scenes")!r}, batch_size=4, training=True, transforms=steps, inputs="small",
                   targets="words", element_weights=True, target="tpu")
x, _, weights = next(reader.numpy())
same, _, _ = next(iter(reader.torch(workers=2)))
print(x.shape, (x == same.numpy()).all(), "tensorflow" in sys.modules)
"""
    assert python("-c", program, timeout=300).strip() == "(4, 3, 8, 8) True False"
