"""A real Dask scheduler with two worker processes on loopback, and Beam's portable form."""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import distributed
import numpy as np
import pytest

import shardwright as sw
from helpers import (
    cli,
    convert,
    free_port,
    ids,
    is_listening,
    noise,
    put,
    python,
    save_image,
    tree,
    wait_until,
    write_h5,
)
from shardwright.execution import runner
from shardwright.execution.beam import PipelineOptions, beam


@pytest.fixture
def cluster():
    port, local = free_port(), ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    commands = [[*dask, "scheduler", "--port", str(port), *local]] + [
        [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local]
    ] * 2
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        wait_until(lambda: is_listening(port))
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def sources():
    for index in range(300):
        for name in "ab":
            save_image(f"{name}/{index}.png", noise(4, 4, 3, seed=index))
    for part in range(2):
        put(f"{part}.csv", "n,s\n" + "".join(f"{i / 4},é{i}\n" for i in range(300)))
    hdf5 = sw.HDF5(write_h5("a.h5", x=noise(600, 9), name=np.arange(600).astype("S3")))
    return {"hdf5": hdf5, "pairs": sw.ImagePairs({"a": "a", "b": "b"}), "table": sw.Table("*.csv")}


@pytest.mark.slow
def test_dask_writes_the_embedded_runner_s_bytes(cluster):
    for name, source in sources().items():
        options = {"splits": {"a": 0.8, "b": 0.2}, "shards": 3, "shuffle": name != "pairs"}
        convert(source, f"here-{name}", **options)
        convert(source, f"there-{name}", dask=cluster[0], **options)
        assert tree(f"there-{name}") == tree(f"here-{name}")
    said = cli("convert", "hdf5", "a.h5", "-o", "bad", "--cast", "x=int8", "--dask", cluster[0], status=1).stderr
    assert "a.h5, record 0: feature 'x'" in said


@pytest.mark.slow
def test_a_worker_killed_mid_job_changes_nothing(cluster):
    address, workers = cluster
    source, options = sw.HDF5(write_h5("a.h5", x=noise(600, 100_000) // 8)), {"shards": 20, "compression": "gzip"}
    done_at_kill = []

    def kill():
        wait_until(lambda: len(list(Path("there").glob(".work/job-*/*.done"))) >= 3)
        workers[0].kill()
        done_at_kill.append(len(list(Path("there").glob(".work/job-*/*.done"))))

    killer = threading.Thread(target=kill)
    killer.start()
    convert(source, "there", dask=address, **options)
    killer.join()
    convert(source, "here", **options)
    assert done_at_kill[0] < 20
    assert tree("there") == tree("here")


def test_beam_options_pass_through():
    write_h5("a.h5", id=range(9))
    cli("convert", "hdf5", "a.h5", "-o", "out", "--shards", 3, "--", "--runner=DirectRunner")
    assert ids() == list(range(9))
    assert "Beam refuses" in cli("convert", "hdf5", "a.h5", "-o", "b", "--", "--runner=NoSuch", status=2).stderr


def test_every_stage_translates_to_the_portable_form_and_runs_in_a_fresh_interpreter(monkeypatch):
    stages = []

    def run_elsewhere(self, label, function, tasks, *_):
        pipeline = beam.Pipeline(options=PipelineOptions([], runner="FnApiRunner"))
        runner.chain(pipeline, runner.run_remote, enumerate(map(runner.packed, tasks)), function, os.getcwd())
        portable = pipeline.to_runner_api()
        assert beam.Pipeline.from_runner_api(portable, pipeline.runner, pipeline.options).transforms_stack
        stages.append(label)
        put("work", pickle.dumps((function, tasks)))
        python(
            "-c",
            "import pickle, shardwright.execution.results as p; f, ts = pickle.load(open('work', 'rb')); "
            "open('results', 'wb').write(p.dumps([f(t) for t in ts]))",
        )
        return runner.plain.loads(Path("results").read_bytes())

    found = sources()
    for name, source in found.items():
        convert(source, f"here-{name}", shuffle=name == "hdf5")
    monkeypatch.setattr(runner.Runner, "map", run_elsewhere)
    for name, source in found.items():
        convert(source, f"there-{name}", shuffle=name == "hdf5")
        assert tree(f"there-{name}") == tree(f"here-{name}")
    assert {"Scanning", "Shuffling", "Writing", "Reading headers", "Reading", "Finding types"} == set(stages)
