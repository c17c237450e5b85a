"""The examples in docstrings run, and print what they show."""

import doctest
import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import ROOT


def modules_with_examples():
    for folder, _, names in os.walk(ROOT / "shardwright", followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            if ">>> " in path.read_text():
                yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", sorted(modules_with_examples()))
def test_the_examples_of_a_module(name, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for number, test in enumerate(doctest.DocTestFinder().find(importlib.import_module(name))):
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        test.globs.update(sw=sw, np=np)
        runner.run(test)
    assert runner.tries
    assert not runner.failures
