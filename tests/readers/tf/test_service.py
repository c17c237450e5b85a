import re
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright import transforms as T
from support import asked, batches, cli, convert, noise, numbered, write_h5
from support.reading import assert_same_batches


@contextmanager
def serving(*flags):
    command = [sys.executable, "-m", "shardwright", "serve", "--trusted-network", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"grpc://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service():
    with (
        serving("--port", "0") as (first, address),
        serving("--host", "127.0.0.2", "--dispatcher", address) as (second, _),
    ):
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
    held = sw.Reader("out", training=False, pad=True, **options | {"target": None})
    assert_same_batches(batches(held.dataset(service=service[0])), batches(held.dataset()))
    assert held.dataset(service=service[0]).element_spec == held.dataset().element_spec
    pairs = sw.Reader("out", batch_size=8, training=False, pad=True, inputs="image", targets="id")
    assert_same_batches(batches(pairs.dataset(service=service[0], start_step=2)), batches(pairs.dataset(start_step=2)))


@pytest.mark.slow
def test_it_listens_on_the_named_address_alone(service):
    for process, host, other in zip(service[1], ("127.0.0.1", "127.0.0.2"), ("127.0.0.2", "127.0.0.1"), strict=True):
        places = [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
        assert {place.ip for place in places} == {host}
        for place in places:
            socket.create_connection(place).close()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((other, place.port))


def test_it_starts_only_once_the_network_is_trusted_and_never_on_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as rival:
        port = rival.getsockname()[1]
        (command,) = asked("serve", "--port", port).values()
        assert command == ["serve", "--port", str(port), "--trusted-network"]
        assert f"Port {port} of 127.0.0.1 is in use" in cli(*command, status=1).stderr


@pytest.mark.slow
def test_an_evaluation_whose_worker_is_killed_ends_with_an_error(monkeypatch):
    monkeypatch.setattr("shardwright.readers.tf.graph._NEXT_BATCH_SECONDS", 10)
    numbered(3000)
    held = sw.Reader("out", batch_size=2, training=False)
    with serving("--port", "0", "--workers", "0") as (_, address), serving("--dispatcher", address) as (worker, _):
        # A distributed dataset repeats, so nothing else would notice that a pass was cut short.
        passes = iter(held.distribute(tf.distribute.get_strategy(), service=address))
        found = next(passes)["id"].numpy().tolist()
        worker.kill()
        with pytest.raises(tf.errors.InvalidArgumentError, match="one of its workers has died"):
            for _ in range(held.steps):
                found += next(passes)["id"].numpy().tolist()
    assert found == list(range(len(found)))
