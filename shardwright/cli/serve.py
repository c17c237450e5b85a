"""`shardwright serve`."""

import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from shardwright.cli.shell import Command, is_verbose, say
from shardwright.errors import counted

_STDERR = 2
_LAST_PORT = 65535
_ALL_INTERFACES = ("0.0.0.0", "::")


@contextmanager
def _native_logs_hidden() -> Iterator[None]:
    """TensorFlow logs as it loads, before it has read any setting that would quiet it."""
    if is_verbose():
        yield
        return
    saved = os.dup(_STDERR)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)


@click.command(cls=Command)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The name by which others reach this machine. Any but loopback opens the ports on all interfaces.",
)
@click.option(
    "--port",
    type=click.IntRange(0, _LAST_PORT),
    default=5050,
    show_default=True,
    help="The dispatcher's port; 0 picks a free one.",
)
@click.option(
    "--workers", type=click.IntRange(0), default=1, show_default=True, help="Workers to start here. One uses all cores."
)
@click.option("--dispatcher", metavar="ADDRESS", help="Join this dispatcher instead of starting one.")
def serve(host: str, port: int, workers: int, dispatcher: str | None) -> None:
    """Run a tf.data service, to decode off the training host."""
    if host in _ALL_INTERFACES:  # Clients are told the workers' host, so it must be one that they can dial.
        host = socket.gethostname()
    from shardwright.readers.routes import BLOCK_SETTING

    os.environ.setdefault(BLOCK_SETTING, "0")  # TensorFlow takes this as it is imported.
    with _native_logs_hidden():
        from shardwright.readers.tf import service

        running = service.start(host, port, workers, dispatcher)
    reach = "any user of this machine" if service.is_loopback(host) else "anyone who can reach this machine"
    click.echo(f"Warning: the service has no authentication, so {reach} can read and write files as you.", err=True)
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    address = running.address
    say(f"Serving at {address} with {counted(workers, 'worker')}. Read with reader.dataset(service={address!r}).")
    sys.stdout.flush()
    stopped.wait()
    os._exit(0)  # The servers' own shutdown waits for clients that may never leave.
