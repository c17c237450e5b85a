"""The tf.data service: start one, and hand a dataset to it."""

import math
import os
import socket
from contextlib import suppress
from typing import Any

import tensorflow as tf

from shardwright.errors import DataError, UsageError
from shardwright.readers.order import Extent

_WINDOWS_A_STRETCH = 4
_EVALUATION_STRETCH_BYTES = 64_000_000


def stretch_steps(extent: Extent, memory: int, batch_size: int, training: bool) -> int:
    """How many steps a service worker is given at a time. Each stretch starts like a resumed job."""
    records = (
        _WINDOWS_A_STRETCH * extent.held_records(memory)
        if training
        else _EVALUATION_STRETCH_BYTES / extent.record_bytes
    )
    return math.ceil(records / batch_size)


def served(dataset: Any, address: str) -> Any:
    # Dynamic sharding deals each stretch to one worker. Without it, every worker would send everything.
    policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
    return dataset.apply(
        tf.data.experimental.service.distribute(
            policy, address if "://" in address else f"grpc://{address}", compression=None
        )
    )


def is_loopback(host: str) -> bool:
    return host == "localhost" or host.removeprefix("::ffff:").startswith("127.") or host.strip("[]") == "::1"


def start(host: str, port: int, workers: int, dispatcher: str | None) -> tuple[str, list[Any]]:
    """Start a dispatcher, unless one is named, and some workers. Give its address, and the servers."""
    service, servers = tf.data.experimental.service, []

    def listening(server: Any, number: int) -> int:
        servers.append(server)
        if is_loopback(host):
            restrict_to_loopback(number)
        return number

    try:
        if dispatcher is None:
            server = service.DispatchServer(service.DispatcherConfig(port=port))
            dispatcher = f"{host}:{listening(server, int(server.target.rpartition(':')[2]))}"
        for _ in range(workers):
            with socket.socket() as probe:  # A worker does not tell its port, so it is given a free one.
                probe.bind(("127.0.0.1", 0))
                free = probe.getsockname()[1]
            config = service.WorkerConfig(dispatcher.removeprefix("grpc://"), f"{host}:{free}", free)
            server = service.WorkerServer(config)
            listening(server, free)
    except (tf.errors.OpError, RuntimeError) as error:
        raise DataError(f"The service could not start on port {port}. Is it in use? ({error})") from error
    return f"grpc://{dispatcher.removeprefix('grpc://')}", servers


def restrict_to_loopback(port: int) -> None:
    """TensorFlow's servers listen on every interface and have no setting for it, so the socket is tied afterwards."""
    if not hasattr(socket, "SO_BINDTODEVICE") or not os.path.isdir("/proc/self/fd"):
        raise UsageError("Only on Linux can the service be kept to loopback. Pass --host to accept that it is open.")
    tied = False
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as own:
                if own.family not in (socket.AF_INET, socket.AF_INET6) or own.getsockname()[1] != port:
                    continue
                if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    tied = True
                elif not is_loopback(own.getpeername()[0]):
                    own.shutdown(socket.SHUT_RDWR)  # It got in before the socket was tied.
    if not tied:
        raise UsageError(
            "This system does not let the service be kept to loopback. Pass --host to accept that it is open."
        )
