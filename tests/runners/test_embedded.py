"""With no address, the job server runs the job itself."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import clusters, convert, put, tree, write_h5


@pytest.mark.parametrize("kind", [clusters.Flink, clusters.Spark], ids=lambda kind: kind.__name__)
def test_the_runner_s_name_is_enough(kind):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(20)))
    convert(source, "here", shards=2)
    convert(source, "there", shards=2, beam_options=[f"--runner={kind.__name__}Runner", kind.fetched])
    assert tree("there") == tree("here")


def test_a_failure_that_lasts_is_given_up():
    calls = Path("calls").absolute()

    def fail(task):
        with calls.open("a") as file:
            file.write(".")
        raise sw.StorageError("The disk is full.")

    with pytest.raises(sw.StorageError, match="disk is full"):
        clusters.run_tasks(["--runner=PrismRunner", clusters.Prism.fetched], fail, 1)
    assert calls.read_text() == "..."


def test_workers_on_this_machine_import_what_the_driver_does(monkeypatch):
    monkeypatch.syspath_prepend(Path(put("code/beside.py", "def double(n): return 2 * n")).parent.absolute())
    flags = ["--runner=PrismRunner", clusters.Prism.fetched]
    assert clusters.run_tasks(flags, importlib.import_module("beside").double, 3) == [0, 2, 4]
