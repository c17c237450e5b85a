"""The command line. Each command imports what it needs as it runs, so that --help is instant."""

import click

from shardwright.cli.change import delete, repair
from shardwright.cli.check import adopt, diff, validate
from shardwright.cli.convert import convert
from shardwright.cli.export import export
from shardwright.cli.inspect import inspect, log
from shardwright.cli.records import records_at
from shardwright.cli.serve import serve
from shardwright.cli.shell import Group
from shardwright.pipelines.execution import own_process


@click.group(
    cls=Group,
    commands=[convert, inspect, log, validate, diff, adopt, delete, repair, export, records_at, serve],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="shardwright")
def main() -> None:
    """Write, check and serve sharded TFRecords.

    Exit status: 0 fine, 1 the data has a problem, 2 the command is wrong.
    """


def run() -> None:
    """`main` as a process of its own."""
    own_process.claim()
    main(prog_name="shardwright")
