"""The same jobs on a standalone Flink, a standalone Spark and Prism."""

import fcntl
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import shardwright as sw
from support import cli, clusters, convert, noise, put, python, tree, wait_until, write_h5


def test_a_conversion_with_steps_splits_and_a_shuffle_gives_the_local_bytes(cluster):
    write_h5("a.h5", id=np.arange(60), x=noise(60, 50))
    put("steps.py", "def repeat(record): return [record] * int(record['id'] % 3)")
    command = ["convert", "hdf5", "a.h5", "--flat-map", "steps.py:repeat", "--splits", "train=0.8,val=0.2", "--shuffle"]
    cli(*command, "--shards", 2, "-o", "here")
    cli(*command, "--shards", 2, "-o", "there", "--", *cluster.flags)
    assert len(sw.open("there", "train")) + len(sw.open("there", "val")) == 60
    assert tree("there") == tree("here")


def test_an_append_from_another_thread_gives_the_local_bytes(cluster):
    first, more = sw.HDF5(write_h5("a.h5", id=np.arange(9))), sw.HDF5(write_h5("b.h5", id=np.arange(9, 30)))
    for out, flags in {"here": [], "there": cluster.flags}.items():
        convert(first, out)
        with ThreadPoolExecutor() as pool:
            pool.submit(convert, more, out, append=True, shards=3, beam_options=flags).result()
    assert len(sw.open("there")) == 30
    assert tree("there") == tree("here")


def test_validate_finds_what_it_finds_here(cluster):
    convert(sw.HDF5(write_h5("a.h5", x=np.arange(60) % 40)), splits="a=0.5,b=0.5", shards=2)
    os.truncate("out/b-g1-00001.tfrecord", 40)
    before, here = tree("out"), sw.validate("out")
    assert "truncated_shard" in {problem.code for problem in here.problems}
    assert sw.validate("out", beam_options=cluster.flags) == here
    assert tree("out") == before


OWN_PIPELINE = """
import sys
import apache_beam as beam
import shardwright as sw

schema = sw.Schema({"id": sw.Feature("int64")})
with beam.Pipeline(argv=sys.argv[2:]) as pipeline:
    doubled = pipeline | sw.ReadDataset("numbers") | beam.Map(lambda record: {"id": 2 * record["id"]})
    doubled | sw.WriteDataset(sys.argv[1], schema, splits="train=0.7,val=0.3", shards=2)
"""


def frames_of(folder, split):
    """In no order, as a PCollection has none. Each of these records takes the same number of bytes."""
    data = b"".join(path.read_bytes() for path in Path(folder).glob(f"{split}-*.tfrecord"))
    return sorted(map(bytes, np.frombuffer(data, np.uint8).reshape(len(sw.open(folder, split)), -1)))


def test_write_dataset_gives_each_split_the_local_records(cluster):
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(50))), "numbers", shards=3)
    environment = ["--environment_type=PROCESS", "--environment_options=process_command=shardwright-worker"]
    python(put("own.py", OWN_PIPELINE), "here", "--runner=BundleBasedDirectRunner")
    python("own.py", "there", *cluster.flags, *([] if isinstance(cluster, clusters.Prism) else environment))
    assert sum(sw.open("there", "train").splits.values()) == 50
    for split in ("train", "val"):
        assert frames_of("there", split) == frames_of("here", split)
    assert sw.validate("there").ok


def test_a_failure_of_storage_is_retried(cluster):
    failed = Path("failed").absolute()

    def work(task):
        if task == 1 and not failed.exists():
            failed.touch()
            raise sw.StorageError("The disk is full.")
        return task

    assert clusters.run_tasks(cluster.flags, work, 3) == [0, 1, 2]
    assert failed.exists()


def test_a_bad_record_stops_the_tasks_that_have_not_started(cluster):
    started = os.path.abspath("started")

    def work(task):
        Path(f"{started}-{task}").touch()
        raise sw.DataError(f"Record {task} is bad.")

    with pytest.raises(sw.DataError, match=r"Record \d+ is bad"):
        clusters.run_tasks(cluster.flags, work, 40)
    assert len(list(Path().glob("started-*"))) < 20


def start_endless_job(cluster):
    """As from a terminal. Gives the driver, and the process that is in the middle of a task."""
    mark = Path("worker").absolute()
    step = f"import os, time\ndef f(record): open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    command = ["convert", "hdf5", write_h5("a.h5", id=[1]), "-o", "out", "--map", put("f.py", step) + ":f"]
    driver = subprocess.Popen(
        [sys.executable, "-m", "shardwright", *command, "--", *cluster.flags],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: (mark.exists() and mark.read_text()) or driver.poll() is not None, clusters.PATIENCE)
    assert driver.poll() is None, driver.communicate()[1]
    return driver, psutil.Process(int(mark.read_text()))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_ctrl_c_ends_the_job_before_the_lock_is_released(cluster):
    driver, worker = start_endless_job(cluster)
    with open("out/.work/lock") as lock:
        os.killpg(driver.pid, signal.SIGINT)
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert cluster.is_idle()
    said = driver.communicate()[1]
    assert (driver.returncode, said.splitlines()[-1]) == (130, "Interrupted. The same command resumes.")
    wait_until(lambda: has_ended(worker), 30)


def test_the_job_server_ends_with_a_driver_that_is_killed(cluster):
    driver, worker = start_endless_job(cluster)
    (server,) = clusters.find_job_servers()
    driver.kill()
    driver.communicate()
    wait_until(lambda: has_ended(server), 60)
    if isinstance(cluster, clusters.Flink):  # Its job needs no client.
        cluster.cancel_last_job()
    wait_until(lambda: has_ended(worker), 60)
