"""`shardwright convert ...`: a command for each kind of source."""

import click

from shardwright.cli.convert.dataset import dataset
from shardwright.cli.convert.detection import detection
from shardwright.cli.convert.files import files
from shardwright.cli.convert.hdf5 import hdf5
from shardwright.cli.convert.images import images, lmdb, pairs
from shardwright.cli.convert.table import table
from shardwright.cli.shell import Group


@click.group(cls=Group, commands=[detection, hdf5, pairs, images, table, lmdb, dataset, files])
def convert() -> None:
    """Convert a source to sharded TFRecords. After a kill, the same command resumes."""
