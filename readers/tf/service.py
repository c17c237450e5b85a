"""The tf.data service: start one, and hand a dataset to it."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import DataError, UsageError, option

_PROTOCOL = "grpc://"
_OWN_FILES = "/proc/self/fd"


def served(dataset: Any, address: str) -> Any:
    """`dataset`, run by the service at `address`."""
    if "://" not in address:
        address = _PROTOCOL + address
    # Dynamic sharding deals each stretch of steps to one worker. Without it, every worker would send everything.
    policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
    return dataset.apply(tf.data.experimental.service.distribute(policy, address, compression=None))


@dataclass(frozen=True)
class Service:
    """The dispatcher's address, and this process's servers, which run for as long as they are held."""

    address: str
    servers: list[Any]


def start(host: str, port: int, workers: int, dispatcher: str | None) -> Service:
    """Start a dispatcher, unless one is named, and some workers."""
    servers = []
    try:
        if dispatcher is None:
            server, dispatcher = _start_dispatcher(host, port)
            servers.append(server)
        dispatcher = dispatcher.removeprefix(_PROTOCOL)
        servers.extend(_start_worker(host, dispatcher) for _ in range(workers))
    except (tf.errors.OpError, RuntimeError) as error:
        raise DataError(f"The service could not start on port {port}. Is it in use? ({error})") from error
    return Service(_PROTOCOL + dispatcher, servers)


def _start_dispatcher(host: str, port: int) -> tuple[Any, str]:
    service = tf.data.experimental.service
    server = service.DispatchServer(service.DispatcherConfig(port=port))
    port = int(server.target.rpartition(":")[2])  # For port 0, the server has picked one.
    if is_loopback(host):
        restrict_to_loopback(port)
    return server, f"{host}:{port}"


def _start_worker(host: str, dispatcher: str) -> Any:
    with socket.socket() as probe:  # A worker does not tell its port, so it is given a free one.
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    service = tf.data.experimental.service
    server = service.WorkerServer(service.WorkerConfig(dispatcher, f"{host}:{port}", port))
    if is_loopback(host):
        restrict_to_loopback(port)
    return server


def is_loopback(host: str) -> bool:
    return host == "localhost" or host.removeprefix("::ffff:").startswith("127.") or host.strip("[]") == "::1"


def restrict_to_loopback(port: int) -> None:
    """TensorFlow's servers listen on every interface and have no setting for it, so the socket is tied afterwards."""
    advice = f"Pass {option('host')} to accept that it is open."
    if not hasattr(socket, "SO_BINDTODEVICE") or not os.path.isdir(_OWN_FILES):
        raise UsageError(f"Only on Linux can the service be kept to loopback. {advice}")
    is_tied = False
    for own in _own_sockets():
        with own, suppress(OSError):  # Another thread may close a connection at any time.
            if own.family not in (socket.AF_INET, socket.AF_INET6) or own.getsockname()[1] != port:
                continue
            if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                is_tied = True
            elif not is_loopback(own.getpeername()[0]):
                own.shutdown(socket.SHUT_RDWR)  # It got in before the socket was tied.
    if not is_tied:
        raise UsageError(f"This system does not let the service be kept to loopback. {advice}")


def _own_sockets() -> Iterator[socket.socket]:
    """A duplicate of each socket of this process, for the caller to close."""
    for name in os.listdir(_OWN_FILES):
        with suppress(OSError):  # The file may have been closed since it was listed.
            if os.readlink(f"{_OWN_FILES}/{name}").startswith("socket:"):
                yield socket.socket(fileno=os.dup(int(name)))
