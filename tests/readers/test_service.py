import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest

import shardwright as sw
from helpers import batches, convert, noise, write_h5
from shardwright import transforms as T


@contextmanager
def serving(*flags):
    command = [sys.executable, "-m", "shardwright", "serve", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"grpc://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service():
    with serving("--port", "0") as (first, address), serving("--dispatcher", address) as (second, _):
        yield address, [first, second]


@pytest.mark.slow
def test_workers_in_other_processes_send_the_local_batches_once_each(service):
    convert(sw.HDF5(write_h5("a.h5", id=range(50), image=noise(50, 3, 6, 6))), shards=3)
    options = {"batch_size": 8, "target": "tpu", "transforms": [T.RandomCrop(4)], "shuffle_memory": 1000}

    def contents(dataset, count=-1):
        return Counter(batch["id"].tobytes() + batch["image"].tobytes() for batch in batches(dataset, count))

    train = sw.Reader("out", training=True, **options)
    served = contents(train.dataset(service=service[0], worker=(1, 2), start_step=5), 40)
    assert set(served.values()) == {1}
    assert served <= contents(train.dataset(worker=(1, 2), start_step=5), 200)
    held = sw.Reader("out", training=False, **options)
    assert contents(held.dataset(service=service[0])) == contents(held.dataset())
    assert held.dataset(service=service[0]).element_spec == held.dataset().element_spec


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ss"), reason="needs ss, from iproute2")
def test_it_warns_and_its_sockets_take_loopback_only(service):
    for process in service[1]:
        assert "no authentication" in process.stderr.readline()
        ports = [c.laddr.port for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
        table = subprocess.run(["ss", "-Hltn"], capture_output=True, text=True, check=True).stdout
        assert ports
        assert all(f"%lo:{port} " in table for port in ports)
