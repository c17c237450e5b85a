"""A real Dask scheduler with two worker processes on loopback, and Beam's portable form."""

import colorsys
import os
import signal
import subprocess
import sys
import threading
import types
import uuid
from functools import partial
from pathlib import Path
from unittest import mock

import distributed
import numpy as np
import pytest

import shardwright as sw
from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.beam import FnApiRunner, beam
from shardwright.pipelines.execution.runner import running
from support import (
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
def test_validate_on_dask_finds_what_it_finds_here(cluster):
    write_h5("a.h5", x=np.arange(60) % 40)
    convert(sw.HDF5("a.h5"), splits="a=0.5,b=0.5", shards=2, shuffle=True)
    write_h5("a.h5", x=np.arange(60) % 41)
    os.truncate("out/b-g1-00001.tfrecord", 40)
    before, here = tree("out"), sw.validate("out", against_source=True)
    assert {problem.code for problem in here.problems} == {"truncated_shard", "duplicate", "source_value"}
    assert sw.validate("out", against_source=True, dask=cluster[0]) == here
    assert tree("out") == before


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


@pytest.mark.slow
def test_steps_give_the_same_bytes_on_dask(cluster):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(8))).flat_map(lambda record: [record] * int(record["id"]))
    options = {"splits": "a=0.5,b=0.5", "shuffle": True}
    convert(source, "here", **options)
    convert(source, "there", dask=cluster[0], **options)
    assert tree("there") == tree("here")


def test_a_failed_scatter_stops_the_gather_of_its_pipeline():
    write_h5("a.h5", x=[1, 300])
    with pytest.raises(sw.DataError, match="record 1: feature 'x'"):
        convert(sw.HDF5("a.h5"), shuffle=True, cast={"x": "uint8"}, beam_options=["--runner=DirectRunner"])


class SlowToSubmit(beam.runners.PipelineRunner):
    """A Beam runner whose user presses Ctrl-C before it has given a handle on the job."""

    def run_pipeline(self, pipeline, options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        wait_until(lambda: any(path.read_text() == "stopped" for path in Path("out").glob(".work/*/*/state")))
        return types.SimpleNamespace(
            wait_until_finish=lambda: wait_until(Path("cancelled").exists), cancel=lambda: put("cancelled", "")
        )


def test_an_interrupt_during_the_submission_cancels_the_remote_job(monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(Runner=SlowToSubmit))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        cli("convert", "hdf5", write_h5("a.h5", id=[1]), "-o", "out", "--", "--runner=elsewhere.Runner", status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert Path("cancelled").exists()


class Retrying(FnApiRunner):
    """A Beam runner that, like Flink, runs all tasks again when one has raised."""

    def run_pipeline(self, pipeline, options):
        try:
            return FnApiRunner().run_pipeline(pipeline, options)
        except Exception:
            return FnApiRunner().run_pipeline(pipeline, options)


def test_a_runner_gets_to_retry_a_storage_error_and_finished_tasks_do_not_run_twice(monkeypatch):
    def work(task):
        with open(f"calls-{task}", "a") as calls:
            calls.write("x")
        if len(list(Path().glob("calls-*"))) == 3 and not os.path.exists("failed"):
            put("failed", "")
            raise sw.StorageError("This machine's disk is full.")
        return task

    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(Runner=Retrying))
    with running(beam_options=["--runner=elsewhere.Runner"], quiet=True) as runner:
        runner.scratch = os.path.abspath("scratch")
        assert runner.map("Working", work, range(3)) == [0, 1, 2]
    assert sorted(path.read_text() for path in Path().glob("calls-*")) == ["x", "x", "xx"]


class Upgraded(FnApiRunner):
    """A Beam runner whose workers have another release."""

    def run_pipeline(self, pipeline, options):
        with mock.patch("importlib.metadata.version", lambda name: "99.0"):
            return FnApiRunner().run_pipeline(pipeline, options)


class Lacking(FnApiRunner):
    """A Beam runner whose workers cannot import the user's module."""

    def run_pipeline(self, pipeline, options):
        with mock.patch.dict(sys.modules, {"colorsys": None}):
            return FnApiRunner().run_pipeline(pipeline, options)


@pytest.mark.parametrize(
    ("kind", "message"), [(Upgraded, r"has shardwright 99\.0\. Install"), (Lacking, "lacks what .*colorsys")]
)
def test_a_worker_with_other_packages_stops_the_job_and_says_so(kind, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(Runner=kind))
    with running(beam_options=["--runner=elsewhere.Runner"], quiet=True) as runner:
        runner.scratch = os.path.abspath("scratch")
        with pytest.raises(sw.UsageError, match=message):
            runner.map("Working", partial(colorsys.rgb_to_hsv, 0, 0), range(3))


class Tampering(FnApiRunner):
    """A Beam runner before whose start somebody puts another task in the place of the job's."""

    def run_pipeline(self, pipeline, options):
        (orders,) = Path("scratch").glob("*/tasks-0")
        orders.write_bytes(sending.pack(sending.Assignment("other", None)))
        return FnApiRunner().run_pipeline(pipeline, options)


def test_a_worker_unpickles_only_the_tasks_that_the_driver_wrote(monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(Runner=Tampering))
    with running(beam_options=["--runner=elsewhere.Runner"], quiet=True) as runner:
        runner.scratch = os.path.abspath("scratch")
        with pytest.raises(sw.DataError, match="tasks-0 was changed"):
            runner.map("Working", os.mkdir, ["the job's own folder"])
    assert os.listdir() == ["scratch"]


SEES_GOOGLE = """
import sys
from apache_beam.runners import PipelineRunner

class Runner(PipelineRunner):
    def run_pipeline(self, pipeline, options):
        from apache_beam.internal.gcp import auth
        raise RuntimeError(f"found google.auth: {hasattr(auth, 'google')}")
"""


@pytest.mark.slow
def test_the_command_line_hides_no_library_from_a_cluster_s_runner():
    put("elsewhere.py", SEES_GOOGLE)
    command = [sys.executable, "-m", "shardwright", "convert", "hdf5", write_h5("a.h5", id=[1]), "-o", "out"]
    done = subprocess.run([*command, "--", "--runner=elsewhere.Runner"], capture_output=True, text=True, check=False)
    assert "found google.auth: True" in done.stderr


def test_beam_options_pass_through():
    write_h5("a.h5", id=range(9))
    cli("convert", "hdf5", "a.h5", "-o", "out", "--shards", 3, "--", "--runner=DirectRunner")
    assert ids() == list(range(9))
    assert "Beam refuses" in cli("convert", "hdf5", "a.h5", "-o", "b", "--", "--runner=NoSuch", status=2).stderr


WORKER = """
import sys
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

graph = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


class FreshInterpreterRunner(beam.runners.PipelineRunner):
    """A Beam runner that does what a cluster does: it sends the portable graph to a process that knows nothing else."""

    def run_pipeline(self, pipeline, options):
        environment = beam.transforms.environments.EmbeddedPythonEnvironment.default()
        graph = pipeline.to_runner_api(default_environment=environment)
        python("-c", WORKER, put(f"graphs/{uuid.uuid4().hex}", graph.SerializeToString()))
        return beam.runners.runner.PipelineResult("DONE")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stages"), [("hdf5", 2), ("pairs", 2), ("table", 2)])
def test_every_stage_runs_from_its_portable_form_in_a_fresh_interpreter(name, stages, monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(Runner=FreshInterpreterRunner))
    source, options = sources()[name], {"shuffle": name != "pairs"}
    if name == "table":
        options |= {"splits": "a=0.8,b=0.2", "stratify": "s"}
    convert(source, "here", **options)
    convert(source, "there", beam_options=["--runner=elsewhere.Runner"], **options)
    assert tree("there") == tree("here")
    assert len(os.listdir("graphs")) == stages
