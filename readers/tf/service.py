"""The tf.data service: start one, and hand a dataset to it."""

import ctypes
import errno
import ipaddress
import os
import platform
import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from shardwright.errors import DataError, UsageError, option

_PROTOCOL = "grpc://"
_OWN_FILES = "/proc/self/fd"
_ALL_INTERFACES = ("0.0.0.0", "::")
_DISPATCHER_SECONDS = 60
_EPOLL_CTL_ADD = 1
_EPOLL_EVENT = struct.Struct("=IQ" if platform.machine() == "x86_64" else "@IQ")  # Only there is it packed.


def hand_to_service(dataset: Any, address: str) -> Any:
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
    """Start a dispatcher, unless one is named, and some workers. They listen on the address of `host` alone."""
    host = host.strip("[]")
    address = None if host in _ALL_INTERFACES else _own_address(host, port if dispatcher is None else 0)
    name = socket.gethostname() if address is None else host  # Clients are told to dial the workers by this.
    name = f"[{name}]" if ":" in name else name
    service, servers = tf.data.experimental.service, []

    def add(server: Any, port: int) -> None:
        servers.append(server)
        if address is not None:
            listen_only_on(address, port)

    try:
        if dispatcher is None:
            server = service.DispatchServer(service.DispatcherConfig(port=port))
            port = int(server.target.rpartition(":")[2])  # For port 0, the server has picked one.
            add(server, port)
            dispatcher = f"{name}:{port}"
        else:
            dispatcher = dispatcher.removeprefix(_PROTOCOL)
            _wait_for(dispatcher)
        for _ in range(workers):
            own = _free_port()  # A worker does not tell its port.
            add(service.WorkerServer(service.WorkerConfig(dispatcher, f"{name}:{own}", own)), own)
    except (tf.errors.OpError, RuntimeError) as error:
        raise DataError(f"The service could not start on port {port}. Is it in use? ({error})") from error
    return Service(_PROTOCOL + dispatcher, servers)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _own_address(host: str, port: int) -> str:
    """The address that `host` has on this machine. That is checked before any port is opened."""
    if not os.path.isdir(_OWN_FILES):
        raise UsageError(f"Only on Linux can the service keep to one address. {option('host', '0.0.0.0')} opens all.")
    with suppress(OSError, UnicodeError):
        for family, _, _, _, (address, *_) in sorted(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)):
            with suppress(OSError), socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                try:
                    probe.bind((address, port))
                except OSError as error:  # gRPC would share the port with another service, and half of its clients.
                    if error.errno in (errno.EADDRINUSE, errno.EACCES):
                        raise DataError(f"Port {port} of {host} is in use, or is not for this user.") from None
                    raise
                return str(address)
    raise UsageError(f"{option('host', host)} is no address of this machine.")


def _wait_for(dispatcher: str) -> None:
    """A worker would wait by itself, but with its port open on all interfaces."""
    host, _, port = dispatcher.rpartition(":")
    if not host or not port.isdecimal():
        raise UsageError(f"{option('dispatcher')} is HOST:PORT, unlike {dispatcher!r}.")
    deadline = time.monotonic() + _DISPATCHER_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=5):
            return
        time.sleep(0.5)
    raise DataError(f"No dispatcher has answered at {dispatcher} for {_DISPATCHER_SECONDS} seconds. Start it first.")


def listen_only_on(address: str, port: int) -> None:
    """TensorFlow's servers listen on all interfaces and have no setting for it, so their socket is swapped."""
    listeners = [
        descriptor for descriptor, own in _sockets_at(port) if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    ]
    try:
        for descriptor in listeners:
            _swap_listener(descriptor, address, port)
    except OSError as error:
        raise DataError(f"This system does not let the service keep to {address} ({error}).") from error
    if not listeners:
        raise DataError(f"This system does not let the service keep to {address}: its socket was not found.")
    for _, own in _sockets_at(port):
        reached = ipaddress.ip_address(own.getsockname()[0].removeprefix("::ffff:"))
        if reached != ipaddress.ip_address(address):
            with suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)  # It got in before the swap.


def _swap_listener(descriptor: int, address: str, port: int) -> None:
    """Put a socket that is bound to `address` under the same descriptor, and have gRPC's epoll watch it as before."""
    watches = [
        (epoll, _EPOLL_EVENT.pack(int(events, 16), int(data, 16)))
        for epoll in _descriptors("anon_inode:[eventpoll]")
        for events, data in re.findall(
            rf"tfd:\s+{descriptor} events:\s+(\w+) data:\s+(\w+)", Path(f"{_OWN_FILES}info/{epoll}").read_text()
        )
    ]
    if not watches:
        raise OSError("gRPC does not use epoll")
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as bound:
        for flag in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):  # gRPC's has them too, so both can exist at once.
            bound.setsockopt(socket.SOL_SOCKET, flag, 1)
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound.setblocking(False)
        bound.bind((address, port))
        bound.listen(socket.SOMAXCONN)
        os.dup2(bound.fileno(), descriptor, inheritable=False)
    libc = ctypes.CDLL(None, use_errno=True)
    for epoll, event in watches:
        if libc.epoll_ctl(epoll, _EPOLL_CTL_ADD, descriptor, event):
            raise OSError(os.strerror(ctypes.get_errno()))


def _descriptors(kind: str) -> Iterator[int]:
    for name in os.listdir(_OWN_FILES):
        with suppress(OSError):  # The file may have been closed since it was listed.
            if os.readlink(f"{_OWN_FILES}/{name}").startswith(kind):
                yield int(name)


def _sockets_at(port: int) -> Iterator[tuple[int, socket.socket]]:
    """Each of this process's sockets on a port: its descriptor, and a duplicate that is open until the next."""
    for descriptor in _descriptors("socket:"):
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as own:
            if own.family in (socket.AF_INET, socket.AF_INET6) and own.getsockname()[1] == port:
                yield descriptor, own
