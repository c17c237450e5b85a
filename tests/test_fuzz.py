"""The fuzzer runs, and notices faults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

PLANTED = """
import os, runpy
from shardwright.converters.arrays import numpy_files

def fragile(self, *arguments, read=numpy_files.SavedArray.__init__):
    if "worker-" in os.getcwd():
        raise IndexError("planted")
    read(self, *arguments)

numpy_files.SavedArray.__init__ = fragile
runpy.run_module("fuzz", run_name="__main__")
"""


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900, check=False)


@pytest.mark.slow
def test_it_finds_a_planted_fault_and_nothing_else():
    targets = [f"--only={name}" for name in ("npy", "mat73", "tfds", "manifest-arrays")]
    done = run("-c", PLANTED, "work", "0", "--seed=1", "--workers=2", *targets)
    assert done.returncode == 1, done.stderr
    assert "4  cases in 0 s, with 1 findings" in done.stdout, done.stdout
    (finding,) = Path("work/findings").iterdir()
    assert "IndexError: planted" in (finding / "log.txt").read_text()
    assert "=> no fault" in run("-m", "fuzz.replay", finding).stdout
