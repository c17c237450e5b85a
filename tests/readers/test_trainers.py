"""Real training on the batches of `numpy()` and `torch()`, on the CPU."""

import importlib.util
import json
import os

import numpy as np
import pytest

import shardwright as sw
from helpers import ROOT, convert, python

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(53, 3)).astype(np.float32)
Y = X @ np.array([1, -2, 3], np.float32)


def require(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")


@pytest.fixture
def line():
    convert(sw.Records({"x": x, "y": y} for x, y in zip(X, Y, strict=True)), shards=3)


def test_two_pytorch_processes_evaluate_exactly_and_resume_as_one(line):
    torch = pytest.importorskip("torch")
    python(ROOT / "tests/readers/ddp_job.py", 2, 0)
    first, second = torch.load("0.pt"), torch.load("1.pt")
    torch.testing.assert_close(first, second)
    errors = X @ first["weight"].numpy()[0] + first["bias"].item() - Y
    assert first["loss"].item() == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert first["loss"] < Y.var() / 10

    os.remove("0.pt")
    python(ROOT / "tests/readers/ddp_job.py", 1, 5)
    torch.testing.assert_close(torch.load("0.pt"), first)


@pytest.mark.parametrize(
    ("name", "module", "words"), [("pytorch_ddp", "torch", ""), ("jax_devices", "jax", "4 devices")]
)
def test_an_example_learns(name, module, words):
    require(module)
    said = python(ROOT / "examples" / f"{name}.py", "work").splitlines()[-1]
    assert words in said
    assert 0.92 < float(said.split()[-1]) <= 1


KERAS = """
import json, os, sys
backend = os.environ["KERAS_BACKEND"]
if backend != "tensorflow":
    sys.modules["tensorflow"] = None
import keras, shardwright as sw

train, val = (sw.Reader("out", batch_size=16, training=mode, inputs="x", targets="y") for mode in (True, False))
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.1), "mse", weighted_metrics=["mae"])
model.fit(train.numpy(), steps_per_epoch=train.steps, epochs=2, shuffle=False, verbose=0)
if backend == "torch":
    model.fit(train.torch(), epochs=2, validation_data=val.torch(), shuffle=False, verbose=0)
scores = model.evaluate(val.numpy(), steps=val.steps, verbose=0)
print(json.dumps([model.get_weights()[0][:, 0].tolist(), *scores]))
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_learns_and_evaluates_exactly_on_each_backend(line, backend):
    require(backend)
    said = python("-c", KERAS, env=os.environ | {"KERAS_BACKEND": backend})
    weights, loss, error = json.loads(said.splitlines()[-1])
    errors = X @ weights - Y
    assert (loss, error) == pytest.approx((np.mean(errors**2), np.mean(np.abs(errors))), rel=1e-3)
    assert loss < Y.var() / 10
