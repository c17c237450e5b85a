"""Real worker processes: forked by the command line, and started afresh by a library call."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextvars import Context
from pathlib import Path

import psutil
import pytest

import shardwright as sw
from shardwright.pipelines.execution.runner import running
from shardwright.storage import failures
from shardwright.tasks import Checkpoints, Progress, Stage, report
from support import convert, noise, put, python, save_image, tree, wait_until, write_h5

COMMAND = [sys.executable, "-m", "shardwright", "convert"]


def test_tasks_run_in_other_processes_and_come_back_in_order():
    def meet(task):
        put(f"started-{task}", "")
        wait_until(lambda: len(list(Path().glob("started-*"))) >= 2)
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
        runner.run(Stage("Working", fail, range(5), isolated=True))


def test_what_only_threads_can_share_runs_on_threads():
    lock = threading.Lock()
    with running(2, quiet=True) as runner:
        runner.expect_much_work()
        assert runner.scan("Working", lambda task: report(1) or lock.locked(), range(3)) == [False] * 3
        assert runner.map("Working", lambda task: task.locked(), [lock] * 3) == [False] * 3


PLACES = {"threads": {}, "processes": {}, "cluster": {"beam_options": ["--runner=DirectRunner"]}}


@pytest.fixture(params=["threads", pytest.param("processes", marks=pytest.mark.slow), "cluster"])
def runner(request):
    with running(2, quiet=True, **PLACES[request.param]) as runner:
        runner.scratch = os.path.abspath("scratch")
        if request.param == "processes":
            runner.expect_much_work()
        yield runner


def note_call(task):
    """How often this task has been called, this time included."""
    put(f"calls/{task}/{uuid.uuid4().hex}", "")
    return len(os.listdir(f"calls/{task}"))


def test_only_tasks_without_a_whole_checkpoint_run_again(runner):
    checkpoints = Checkpoints(os.path.abspath("work"), "a", is_whole=lambda result: result != (3, 1))
    stage = Stage("Counting", lambda task: (task, note_call(task)), range(5), checkpoints=checkpoints)
    assert runner.run(stage) == [[(task, 1) for task in range(5)]]
    assert checkpoints.notes == []
    os.remove("work/a-0.done")
    os.truncate("work/a-1.done", 20)
    assert runner.run(stage) == [[(0, 2), (1, 2), (2, 1), (3, 2), (4, 1)]]
    assert runner.run(stage) == [[(0, 2), (1, 2), (2, 1), (3, 2), (4, 1)]]
    assert checkpoints.notes == [f"Resumed: {count} of 5 tasks were already done (counting)." for count in (2, 5)]


def test_a_stage_starts_when_those_before_it_have_ended(runner):
    checked = []
    first = Stage("First", note_call, range(4), check=checked.append)
    last = Stage("Last", lambda task: len(os.listdir("calls")), range(3))
    assert runner.run(first, Stage("Empty", abs, []), last) == [[1] * 4, [], [4] * 3]
    assert checked == [[1] * 4]


def test_a_task_is_tried_again_after_an_outage_and_after_nothing_else(runner):
    def work(task):
        name, error, failures_wanted = task
        if (calls := note_call(name)) <= failures_wanted:
            failures.note_failure(error(name))  # As a library that swallows the exception leaves it.
        return calls

    assert runner.map("Working", work, [("a", failures.Outage, 2), ("b", failures.Outage, 0)]) == [3, 1]
    for name, error, calls in [("lasting", failures.Outage, 3), ("denied", failures.Denied, 1)]:
        with pytest.raises(sw.StorageError, match=f"^{name}$"):  # A job ends at a failure, so each needs a context.
            Context().run(runner.map, "Working", work, [(name, error, 9)])
        assert len(os.listdir(f"calls/{name}")) == calls


def test_a_bad_record_spares_the_tasks_that_have_not_started(runner):
    def work(task):
        note_call(task)
        raise sw.DataError("a bad record")

    with pytest.raises(sw.DataError, match=r"^a bad record$"):
        runner.run(Stage("Working", work, range(50)), Stage("Later", note_call, ["later"]))
    assert len(os.listdir("calls")) <= 4
    assert not os.path.exists("calls/later")


def test_progress_counts_the_records_of_a_retried_task_once():
    def work(task):
        report(5)
        if note_call(task) == 1:
            raise failures.Outage("down")

    class Counting(Progress):
        total = 0

        def advance(self, amount):
            self.total += amount

    with running(1) as runner:
        runner.progress = Counting()
        runner.map("Working", work, [0, 1], [5, 5])
    assert runner.progress.total == 10


def test_a_slow_task_keeps_no_worker_idle():
    """Beam deals tasks to its threads in turn, so with one thread for each worker, task 2 would wait for task 0."""

    def work(task):
        note_call(task)
        wait_until(lambda: task or os.path.exists("calls/2"))

    with running(2, quiet=True) as runner:
        assert runner.map("Working", work, range(4)) == [None] * 4


def test_a_job_on_memory_urls_stays_in_this_process():
    with running(2, urls=["a.h5", "memory://out"], quiet=True) as runner:
        runner.guard(None)
        assert runner.run(Stage("Working", lambda task: os.getpid(), range(2), isolated=True)) == [[os.getpid()] * 2]


def test_a_worker_that_has_died_is_replaced():
    with running(1, quiet=True, use_beam=False) as runner:
        with pytest.raises(sw.DataError, match="exited with status 3"):
            runner.run(Stage("Working", os._exit, [3], isolated=True))
        assert runner.map("Working", abs, [-1]) == [1]


@pytest.mark.slow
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
from shardwright.tasks import Stage

def hang(task):
    open(f"worker-{os.getpid()}", "w").close()
    re.match("(a+)+b", "a" * 99)

with running(2) as runner:
    runner.run(Stage("Working", hang, [0, 1], isolated=True))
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
