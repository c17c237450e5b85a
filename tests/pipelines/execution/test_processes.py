"""Real worker processes: forked by the command line, and started afresh by a library call."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import shardwright as sw
from shardwright.cores import available_cores, available_memory, default_workers
from shardwright.pipelines.execution.runner import running
from shardwright.tasks import report
from support import convert, noise, put, python, save_image, tree, wait_until, write_h5

COMMAND = [sys.executable, "-m", "shardwright", "convert"]


def test_tasks_run_in_other_processes_and_come_back_in_order():
    def meet(task):
        put(f"started-{task}", "")
        wait_until(lambda: os.path.exists("started-0") and os.path.exists("started-1"))
        return task, os.getpid()

    with running(2, quiet=True) as runner:
        runner.expect_much_work()
        results = runner.map("Working", meet, range(6))
    workers = {pid for _, pid in results}
    assert [task for task, _ in results] == list(range(6))
    assert len(workers - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, workers))


def test_the_first_task_s_error_wins_and_later_tasks_are_stopped():
    def fail(task):
        if task == 2:
            time.sleep(600)
        if task == 0:
            wait_until(lambda: os.path.exists("failed"))
        put("failed", "")
        raise sw.DataError(f"task {task}")

    with running(3, quiet=True) as runner, pytest.raises(sw.DataError, match="task 0"):
        runner.map("Working", fail, range(5), isolated=True)


def test_what_only_threads_can_share_runs_on_threads():
    lock = threading.Lock()
    with running(2, quiet=True) as runner:
        runner.expect_much_work()
        assert runner.scan("Working", lambda task: report(1) or lock.locked(), range(3)) == [False] * 3


def test_forked_workers_write_the_bytes_of_one_thread():
    for index in range(600):
        save_image(f"pets/{index % 3}/{index}.png", noise(4, 4, 3, seed=index))
    python(*COMMAND[1:], "images", "pets", "-o", "forked", "--workers", 3, "--shards", 5)
    convert(sw.ImageFolder("pets"), "threaded", workers=1, shards=5)
    assert tree("forked") == tree("threaded")


def busy_job():
    write_h5("a.h5", x=noise(600, 100_000) // 8)
    flags = ["--shards", "40", "--compression", "gzip", "--workers", "2"]
    job = subprocess.Popen([*COMMAND, "hdf5", "a.h5", "-o", "out", *flags], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: list(Path("out").glob(".work/job-*/*.done")))
    return job, psutil.Process(job.pid).children()


@pytest.mark.slow
def test_a_worker_that_is_killed_is_named_with_its_rows_and_the_job_resumes():
    job, workers = busy_job()
    assert [worker.net_connections() for worker in workers] == [[], []]
    workers[0].kill()
    said = job.communicate()[1]
    assert job.returncode == 1
    assert "A worker was killed while it worked on a.h5, record " in said
    assert "Resumed" in convert(sw.HDF5("a.h5"), shards=40, compression="gzip").notes[0]
    assert sw.validate("out", against_source=True).ok


HANGS_WITH_THE_GIL = """
import os, re
from shardwright.pipelines.execution.runner import running

def hang(task):
    open(f"worker-{os.getpid()}", "w").close()
    re.match("(a+)+b", "a" * 99)

with running(2) as runner:
    runner.map("Working", hang, [0, 1], isolated=True)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_die_with_their_driver_even_inside_c_code(number):
    driver = subprocess.Popen([sys.executable, put("unguarded.py", HANGS_WITH_THE_GIL)])
    wait_until(lambda: len(list(Path().glob("worker-*"))) == 2)
    driver.send_signal(number)
    assert driver.wait() == -number
    wait_until(lambda: all(is_gone(int(path.name[7:])) for path in Path().glob("worker-*")), 20)


LIMITS = {
    "version 2": {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/pod/memory.max": "900000000\n",
    },
    "version 1": {
        "proc/self/cgroup": "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "900000000\n",
    },
}


@pytest.mark.parametrize("version", LIMITS)
def test_a_container_s_limits_count(version, tmp_path):
    put("proc/meminfo", "MemTotal: 90000000 kB\nMemAvailable: 80000000 kB\n")
    assert default_workers(tmp_path) == len(os.sched_getaffinity(0))
    for path, text in LIMITS[version].items():
        put(path, text)
    assert (available_cores(tmp_path), available_memory(tmp_path)) == (1, 900_000_000)


def test_little_memory_leaves_one_worker(tmp_path):
    put("proc/meminfo", "MemAvailable: 300000 kB\n")
    assert default_workers(tmp_path) == 1


@pytest.mark.slow
def test_the_command_line_spares_optional_libraries_and_a_function_may_still_use_them():
    write_h5("a.h5", id=[1, 2])
    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "hdf5", "a.h5", "-o", "out"], capture_output=True, text=True
    ).stderr.split()
    assert "apache_beam" in loaded
    assert not {"pandas.core", "pymongo.collection", "botocore.session"} & set(loaded)
    put("f.py", "import pyarrow\ndef f(record): return {'n': pyarrow.table({'a': [record['id']]}).to_pandas().a.sum()}")
    python(*COMMAND[1:], "hdf5", "a.h5", "-o", "mapped", "--map", "f.py:f")
    assert [record["n"] for record in sw.open("mapped")] == [1, 2]
