"""Installed outside the checkout, with only its declared dependencies."""

import contextlib
import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from support import ROOT, put, write_h5

OPEN = """
import shardwright as sw
assert "site-packages" in sw.__file__
reader = sw.Reader("out", batch_size=3, training=False)
print(sw.open("out")[2]["x"], next(reader.numpy())["x"])
"""
READ = OPEN + 'assert all(getattr(sw, name) for name in sw.__all__); print(next(iter(reader.dataset()))["x"].numpy())'
PIP = [sys.executable, "-m", "pip", "--python", "env/bin/python"]


def run(*command, status=0, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stderr if status else done.stdout


def install(package, **settings):
    run(*PIP, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package, **settings)
    run(*PIP, "check")
    converted = run("env/bin/shardwright", "convert", "hdf5", "a.h5", "-o", "out", "--overwrite")
    assert converted.startswith("Wrote 3 records")
    assert run("env/bin/shardwright", "validate", "out").startswith("OK")


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_without_tensorflow_and_a_wheel_with_it(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    write_h5("a.h5", x=[5, 6, 7])
    install(f"git+{ROOT.resolve().as_uri()}", SHARDWRIGHT_NO_TENSORFLOW="1")
    assert run("env/bin/python", "-c", OPEN).strip() == "7 [5 6 7]"
    assert "This needs TensorFlow" in run("env/bin/python", "-c", OPEN + "reader.dataset()", status=1)
    put("db/data.mdb", bytes(8192))
    advice = run("env/bin/shardwright", "convert", "lmdb", "db", "-o", "other", status=2)
    assert "SHARDWRIGHT_NO_TENSORFLOW=1 pip install '.[lmdb]'" in advice

    run(*PIP, "uninstall", "--yes", "shardwright")
    run("git", "clone", ROOT, "clone")
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone")  # The wheel is built from the sdist.
    (wheel,) = (tmp_path / "dist").glob("*-cp311-abi3-*.whl")
    install(wheel)
    assert run("env/bin/python", "-c", READ).splitlines() == ["7 [5 6 7]", "[5 6 7]"]


@pytest.mark.slow
def test_a_missing_compiler_is_named_with_the_way_to_get_one(tmp_path):
    build = [sys.executable, "setup.py", "build_ext", "--build-lib", tmp_path, "--build-temp", tmp_path]
    with contextlib.chdir(ROOT):
        message = run(*build, status=1, CC="no-such-cc")
    assert "needs a C compiler to install, and 'no-such-cc' was not found" in message
    assert "apt-get install gcc" in message and "Traceback" not in message


def test_the_oldest_pins_are_the_floors():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    optional = [line for name in ("lmdb", "mat", "zarr", "excel", "pbtxt", "s3", "gcs") for line in extras[name]]
    required = re.findall(r'"([\w-]+>=[^"]+)"', (ROOT / "setup.py").read_text())
    assert len(required) > 15
    lines = (ROOT / "constraints-oldest.txt").read_text().replace("tensorflow_cpu", "tensorflow").splitlines()
    pins = {canonicalize_name(name): Version(version) for name, version in (line.split("==") for line in lines)}
    for requirement in map(Requirement, required + optional):
        (floor,) = (clause.version for clause in requirement.specifier if clause.operator == ">=")
        assert pins[requirement.name] == Version(floor), requirement
