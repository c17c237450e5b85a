"""Real training on the batches of `numpy()` and `torch()`, on the CPU."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import ROOT, convert, free_port, python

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
    python(ROOT / "tests/readers/batches/ddp_job.py", 2, 0)
    first, second = torch.load("0.pt"), torch.load("1.pt")
    torch.testing.assert_close(first, second)
    errors = X @ first["weight"].numpy()[0] + first["bias"].item() - Y
    assert first["loss"].item() == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert first["loss"] < Y.var() / 10

    os.remove("0.pt")
    python(ROOT / "tests/readers/batches/ddp_job.py", 1, 5)
    torch.testing.assert_close(torch.load("0.pt"), first)


def on_two_processes(trainer):
    """What each rank found. Their sockets are on loopback."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, ROOT / "tests/readers/batches/trainer_jobs.py", trainer]
    # The stores of PyTorch and JAX listen on every interface, so they get a network that has only loopback.
    starts = " ".join(f'RANK={rank} LOCAL_RANK={rank} timeout 500 "$@" &' for rank in (0, 1))
    isolated = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", f"ip link set lo up; {starts} wait", "sh"]
    done = subprocess.run([*isolated, *command], env=os.environ | shared, capture_output=True, text=True, check=False)
    assert os.path.exists("0.json") and os.path.exists("1.json"), done.stderr[-6000:]
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("trainer", ["accelerate", "lightning", "jax"])
def test_a_trainer_on_two_processes_sees_each_record_once_and_resumes_as_if_unbroken(trainer):
    require(trainer)
    times = np.datetime64("2040-01-01", "ms") + np.arange(len(X))  # Their numbers need over 32 bits.
    records = [{"id": i, "x": X[i], "y": Y[i], "when": times[i]} for i in range(len(X))]
    convert(sw.Records(records[:40]), shards=3)
    convert(sw.Records(records[40:]), split="val")
    ranks = on_two_processes(trainer)

    first, second = (runs.pop("None") for runs in ranks)
    steps = np.concatenate([first["seen"], second["seen"]], axis=1)
    assert np.sort(steps.reshape(3, 40)).tolist() == [list(range(40))] * 3
    assert sorted(first["evaluated"] + second["evaluated"]) == list(range(40, 53))
    errors = X[40:] @ first["weights"][:3] + first["weights"][3] - Y[40:]
    assert first["loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert first["loss"] < Y.var() / 2
    if trainer == "jax":
        assert first["latest"] == times[-1].astype(np.int64)
    for whole, resumed_runs in zip((first, second), ranks, strict=True):
        for name, resumed in resumed_runs.items():
            assert resumed["seen"] == whole["seen"][5 if name == "5" else 7 :], name
            assert resumed["weights"] == whole["weights"], name


@pytest.mark.parametrize(
    ("name", "module", "words"),
    [("pytorch_ddp", "torch", ""), ("jax_devices", "jax", "4 devices"), ("pytorch_photos", "torch", "photos")],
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
