"""Installed outside the checkout, with only its declared dependencies."""

import subprocess
import sys

import pytest

from helpers import ROOT, write_h5

READ = """
import shardwright as sw
assert "site-packages" in sw.__file__ and all(getattr(sw, name) for name in sw.__all__)
print(sw.open("out")[2]["x"], next(iter(sw.Reader("out", batch_size=3, training=False).dataset()))["x"].numpy())
"""


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_wheel_and_a_git_url_both_give_a_working_command(tmp_path):
    run("git", "clone", ROOT, "clone")
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone")  # The wheel is built from the sdist.
    run(sys.executable, "-m", "venv", "env")
    write_h5("a.h5", x=[5, 6, 7])
    pip = ["env/bin/python", "-m", "pip"]
    for package in (next((tmp_path / "dist").glob("*.whl")), f"git+{ROOT.resolve().as_uri()}"):
        run(*pip, "install", "--constraint", ROOT / "constraints.txt", package)
        assert run("env/bin/shardwright", "convert", "hdf5", "a.h5", "-o", "out", "--overwrite").startswith(
            "Wrote 3 records"
        )
        assert run("env/bin/shardwright", "validate", "out").startswith("OK")
        assert run("env/bin/python", "-c", READ).strip() == "7 [5 6 7]"
        run(*pip, "uninstall", "--yes", "shardwright")
