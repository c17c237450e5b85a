"""`shardwright serve`."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from shardwright.cli.shell import Command, is_verbose, say
from shardwright.errors import counted
from shardwright.questions import Answer, ask

_STDERR = 2
_LAST_PORT = 65535


@contextmanager
def _hide_native_logs() -> Iterator[None]:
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
@click.option("--trusted-network", is_flag=True, help="Required: whoever can reach the service may use your files.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The one address to listen on, by which others reach this machine; 0.0.0.0 for all.",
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
def serve(trusted_network: bool, host: str, port: int, workers: int, dispatcher: str | None) -> None:
    """Run a tf.data service, to decode off the training host."""
    if not trusted_network:
        raise ask(
            f"TensorFlow's service has no authentication. Whoever can reach {host}, as every user of this machine "
            "can, could read and write files as you.",
            Answer("you trust them all", {"trusted_network": True}),
        )
    from shardwright.readers.relay import BLOCK_SETTING

    os.environ.setdefault(BLOCK_SETTING, "0")  # TensorFlow takes this as it is imported.
    with _hide_native_logs():
        from shardwright.readers.tf import service

        running = service.start(host, port, workers, dispatcher)
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    address = running.address
    say(f"Serving at {address} with {counted(workers, 'worker')}. Read with reader.dataset(service={address!r}).")
    sys.stdout.flush()
    stopped.wait()
    os._exit(0)  # The servers' own shutdown waits for clients that may never leave.
