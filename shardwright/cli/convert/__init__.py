"""`shardwright convert ...`: a command for each kind of source."""

import click

from shardwright.cli.convert.sources import dataset, detection, files, hdf5, images, lmdb, pairs, table
from shardwright.cli.shell import Group


@click.group(cls=Group, commands=[detection, hdf5, pairs, images, table, lmdb, dataset, files])
def convert() -> None:
    """Convert a source to sharded TFRecords. After a kill, the same command resumes."""
