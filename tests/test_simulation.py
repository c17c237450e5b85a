"""The simulation of `make bench-scale` stands in for parts of a job, and so must follow their changes."""

import json
from pathlib import Path

import pytest

from shardwright.format.manifest import Manifest
from support import ROOT, python


@pytest.mark.slow
def test_a_simulated_shuffle_commits_a_manifest_that_a_reader_starts_on():
    script = str(ROOT / "benchmarks/simulation.py")
    driver = json.loads(python(script, "drive", "200000", "splits, shuffle", "manifest.json").splitlines()[-1])
    assert Manifest.load(str(Path.cwd())).splits == {"train": 180_000, "val": 20_000}
    assert driver["shards"] == len(json.loads(Path("manifest.json").read_text())["shards"]) == 288
    assert driver["graph"] > 0 and driver["requests"] > 2 * 288
    assert json.loads(python(script, "train", "numpy", "manifest.json").splitlines()[-1])["requests"] > 0
