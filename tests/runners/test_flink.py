"""What goes wrong on a Flink with two task managers."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import shardwright as sw
from support import cli, clusters, convert, noise, put, tree, wait_until, write_h5


def test_a_worker_s_missing_command_is_explained(flink):
    flags = [*flink.flags, "--environment_options=process_command=no-such-worker"]
    said = cli("convert", "hdf5", write_h5("a.h5", id=[1]), "-o", "out", "--", *flags, status=1).stderr
    assert "Flink could not start a command. Install shardwright on each" in said


def test_a_task_manager_killed_in_mid_job_changes_nothing(flink):
    for part in range(6):
        write_h5(f"{part}.h5", id=np.arange(5) + 5 * part, x=noise(5, 200_000, seed=part))
    busy, go = os.path.abspath("busy"), os.path.abspath("go")

    def wait_for_the_kill(record):
        Path(f"{busy}-{os.getpid()}").touch()
        while not os.path.exists(go):
            time.sleep(0.1)
        return record

    source = sw.HDF5("*.h5").map(wait_for_the_kill)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(convert, source, "there", shards=4, beam_options=flink.flags)
        try:
            wait_until(lambda: job.done() or len(list(Path().glob("busy-*"))) == 2, clusters.PATIENCE)
            killed = flink.last_job()["jid"]
            psutil.Process(int(min(Path().glob("busy-*")).name[5:])).parent().kill()
        finally:
            put(go, "")
        job.result()
    assert flink.ask("overview")["taskmanagers"] == 1
    assert flink.ask(f"jobs/{killed}")["state"] == "FAILED"
    convert(source, "here", shards=4)
    assert tree("there") == tree("here")
