import subprocess
import sys

import shardwright as sw
from support import free_port, is_listening, wait_until
from support.manual_samples import FACES, faces_h5

SLOW = True
ON_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def start_dask(run, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "dask", *arguments, *ON_LOOPBACK], stderr=subprocess.DEVNULL)
    run.cleanup.callback(process.wait)
    run.cleanup.callback(process.kill)


def set_up(run):
    faces_h5()
    port = free_port()
    address = run.replacements["tcp://127.0.0.1:8786"] = f"tcp://127.0.0.1:{port}"
    start_dask(run, "scheduler", "--port", str(port))
    wait_until(lambda: is_listening(port))
    start_dask(run, "worker", address, "--nthreads", "1", "--no-nanny")


def check(run):
    assert len(sw.open("faces")) == FACES
